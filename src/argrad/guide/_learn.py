"""Learning a policy within a budget: each part is trained, and kept only if it pays."""

import time
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from importlib.util import find_spec
from typing import Any

import numpy as np

from argrad._console import progress
from argrad._runtime.files import PathLike
from argrad.data.labels import identity
from argrad.errors import InputError, check_choice, check_count, check_positive
from argrad.guide._jobs import Stage, job
from argrad.guide._policy import Policy
from argrad.guide._race import CAP, Outcome, race
from argrad.guide._workers import Workers, record
from argrad.guide.instances import Instances, distinct
from argrad.guide.plugins.part import KINDS, SETTINGS, Part, module_of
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
    executor: Executor | None = None,
    checkpoint: PathLike | None = None,
) -> Policy:
    """A policy for instances like these: a folder of MPS or LP files, or a list of files or MILPs.

    It takes up to about `minutes` on all cores, or on `executor`. Two fifths of the instances are
    kept from training, and decide which of the `parts` are used. Finished work is kept in the
    folder `checkpoint`, and the same call goes on from it with the minutes that were left.
    """
    seconds = 60 * check_positive("minutes", minutes)
    deadline = time.monotonic() + seconds
    wanted = [parts] if isinstance(parts, str) else list(parts)
    for kind in wanted:
        check_choice("each of parts", kind, KINDS)
    kinds = [kind for kind in KINDS if kind in wanted]
    rng = np.random.default_rng(check_count("seed", seed, 0))
    with Workers(executor) as workers, progress(verbose) as on_progress:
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
        policy, notes, most_nodes = Policy(seen=tuple(found)), {}, 0
        whole = job(
            "learn", [identity(x) for x in problems if checkpoint], seconds, kinds, int(seed)
        )

        def tell(doing: str) -> None:
            on_progress(doing, min(1 - (deadline - time.monotonic()) / seconds, 1.0))

        for place, kind in enumerate(kinds):
            if kind == "graph" and find_spec("torch") is None:
                notes[kind] = 'Not tried: it needs pip install "argrad[torch]".'
                continue
            if kind == "retuning" and not set(policy.used).difference(SETTINGS):
                notes[kind] = "Not tried: no learned part is in use."
                continue
            tell(f"Learning: {kind}")
            stage = Stage(checkpoint, job(whole, kind, policy.parts, policy.used), kind)
            deadline -= stage.spent  # in an earlier run
            if "verdict" not in stage.found:
                if time.monotonic() < deadline:
                    workers.warm_up(kind)
                start = stage.resume()
                share = _SHARES[kind] / sum(_SHARES[later] for later in kinds[place:])
                own = max(share * (deadline - start), 0.0)
                rng = np.random.default_rng([seed, place + 1])
                if "rivals" not in stage.found:
                    made = _rivals(workers, stage, policy, training, own, rng) if own else []
                    stage.keep("rivals", made)
                tell(f"Validating: {kind}")
                shuffled = [validation[i] for i in rng.permutation(cut)]
                stage.keep("verdict", _verdict(workers, stage, policy, shuffled, start + own))
            notes[kind], winner, pays, nodes = stage.found["verdict"]
            most_nodes = max(most_nodes, nodes)
            if winner is not None:
                best = policy.with_part(kind, winner)
                policy = best if pays else best.using(*policy.used)
    reach = most_nodes, max(int(problem.matrix.nnz) for problem in validation)
    return replace(policy, notes=notes, reach=reach)


def _rivals(
    workers: Workers,
    stage: Stage,
    policy: Policy,
    training: Sequence[MILP],
    seconds: float,
    rng: np.random.Generator,
) -> list[Part]:
    """They take a little over half of the part's `seconds`, and leave the rest to the race."""
    if stage.kind in SETTINGS:
        from argrad.guide import _tuning
        from argrad.guide.plugins import settings

        found = _tuning.search(workers, policy, training, stage.start + 0.6 * seconds, rng)
        return [settings.part_of(choices) for choices in found]
    end = stage.start + 0.45 * seconds
    seeds = rng.integers(2**16, size=3 * len(training)).tolist()

    def tasks() -> Iterator[tuple[int, tuple[Any, ...]]]:
        for turn in [turn for turn in range(len(seeds)) if turn not in stage.found]:
            if (left := end - time.monotonic()) <= 0:
                return
            limit = min(left, max(seconds * workers.count / 25, 1.0))  # many instances get a turn
            yield turn, (training[turn % len(training)], policy, limit, seeds[turn], stage.kind)

    for turn, own in workers.each(record, tasks()):
        stage.keep(turn, own)
    samples = [sample for turn in range(len(seeds)) for sample in stage.found.get(turn, ())]
    return list(module_of(stage.kind).train(samples, rng, 0.15 * seconds))


def _verdict(
    workers: Workers, stage: Stage, policy: Policy, validation: Sequence[MILP], deadline: float
) -> tuple[str, Part | None, bool, int]:
    """A note, the best of the rivals, whether it pays, and the most nodes seen."""
    if not (rivals := stage.found["rivals"]):
        return "Not used: its solves gave too little to learn from in the time.", None, False, 0
    policies = [policy.with_part(stage.kind, part) for part in rivals]
    outcome = race(workers, [*policies, policy], validation, deadline)
    return _note(outcome), rivals[outcome.winner], outcome.pays, outcome.nodes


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
