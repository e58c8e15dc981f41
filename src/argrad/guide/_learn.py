"""Learning a policy within a budget: each part is trained, and kept only if it pays."""

import itertools
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from importlib.util import find_spec
from typing import Any

import numpy as np

from argrad._console import progress
from argrad.errors import InputError, check_choice, check_count, check_positive
from argrad.guide._instances import Instances, distinct
from argrad.guide._part import KINDS, SETTINGS, Part, module_of
from argrad.guide._policy import Policy
from argrad.guide._race import CAP, Outcome, race
from argrad.guide._workers import Workers, record
from argrad.problems import MILP

LEAST_INSTANCES, _MOST_USED = 6, 200
_SHARES = dict(zip(KINDS, (29, 18, 15, 19, 6, 5, 8), strict=True))


def learn(
    instances: Instances,
    minutes: float = 10.0,
    *,
    parts: Iterable[str] = KINDS,
    seed: int = 0,
    verbose: bool = True,
) -> Policy:
    """A policy for instances like these: a folder of MPS or LP files, or a list of files or MILPs.

    It takes up to about `minutes` on all cores. Two fifths of the instances are kept from training,
    and decide which of the `parts` are used.
    """
    began, seconds = time.monotonic(), 60 * check_positive("minutes", minutes)
    wanted = [parts] if isinstance(parts, str) else list(parts)
    for kind in wanted:
        check_choice("each of parts", kind, KINDS)
    kinds = [kind for kind in KINDS if kind in wanted]
    rng = np.random.default_rng(check_count("seed", seed, 0))
    with Workers() as workers, progress(verbose) as on_progress:
        found = distinct(instances, _MOST_USED)
        if len(found) < LEAST_INSTANCES:
            raise InputError(
                f"Learning needs at least {LEAST_INSTANCES} different instances, and does best "
                f"with 50 or more, but got {len(found)}."
            )
        problems = [problem for _, problem in found.values()]
        problems = [problems[i] for i in rng.permutation(len(problems))]
        cut = max(3, 2 * len(problems) // 5)
        validation, training = problems[:cut], problems[cut:]
        policy, notes = Policy(seen=tuple(found)), {}
        for place, kind in enumerate(kinds):
            if kind == "graph" and find_spec("torch") is None:
                notes[kind] = 'Not tried: it needs pip install "argrad[torch]".'
                continue
            if kind == "retuning" and not set(policy.used).difference(SETTINGS):
                notes[kind] = "Not tried: no learned part is in use."
                continue
            on_progress(f"Learning: {kind}", min((time.monotonic() - began) / seconds, 1.0))
            if time.monotonic() < began + seconds:
                workers.warm_up(kind)
            start = time.monotonic()
            share = _SHARES[kind] / sum(_SHARES[later] for later in kinds[place:])
            own = max(share * (began + seconds - start), 0.0)
            rivals = _rivals(workers, kind, policy, training, own, rng) if own else []
            if not rivals:
                notes[kind] = "Not used: its solves gave too little to learn from in the time."
                continue
            on_progress(f"Validating: {kind}", min((time.monotonic() - began) / seconds, 1.0))
            policies = [policy.with_part(kind, part) for part in rivals]
            validation = [validation[i] for i in rng.permutation(cut)]
            outcome = race(workers, [*policies, policy], validation, start + own)
            notes[kind] = _note(outcome)
            best = policies[outcome.winner]
            policy = best if outcome.pays else best.using(*policy.used)
    return replace(policy, notes=notes)


def _rivals(
    workers: Workers,
    kind: str,
    policy: Policy,
    training: Sequence[MILP],
    seconds: float,
    rng: np.random.Generator,
) -> list[Part]:
    """They take a little over half of the part's `seconds`, and leave the rest to the race."""
    if kind in SETTINGS:
        from argrad.guide import _settings, _tuning

        found = _tuning.search(workers, policy, training, time.monotonic() + 0.6 * seconds, rng)
        return [_settings.part_of(choices) for choices in found]
    end = time.monotonic() + 0.45 * seconds

    def tasks() -> Iterator[tuple[None, tuple[Any, ...]]]:
        for problem in itertools.islice(itertools.cycle(training), 3 * len(training)):
            if (left := end - time.monotonic()) <= 0:
                return
            limit = min(left, max(seconds * workers.count / 25, 1.0))  # many instances get a turn
            yield None, (problem, policy, limit, int(rng.integers(2**16)), kind)

    samples = [sample for _, own in workers.each(record, tasks()) for sample in own]
    return list(module_of(kind).train(samples, rng, 0.15 * seconds))


def _note(outcome: Outcome) -> str:
    if outcome.fault:
        return f"Not used: {outcome.fault}."
    if outcome.speedup is None:
        return "Not used: too few validation instances were solved in the time. Give more minutes."
    ratio, low, high, _ = outcome.speedup
    return (
        f"{'Used' if outcome.pays else 'Not used'}: {ratio:.2f}x [{low:.2f}, {high:.2f}] as fast "
        f"as without it, on {outcome.instances} validation instances, with runs capped at {CAP}x."
    )
