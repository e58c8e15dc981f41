"""Learning a policy within a budget: each part is trained, and used only if it is faster."""

import time
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from importlib.util import find_spec

import numpy as np

from argrad._console import progress
from argrad._runtime.files import PathLike
from argrad.errors import InputError, check_choice, check_count, check_positive
from argrad.guide._halving import CAP, Outcome, successive_halving
from argrad.guide._jobs import Stage, job
from argrad.guide._policy import Policy
from argrad.guide._workers import Workers, record
from argrad.guide.instances import Instances, distinct
from argrad.guide.plugins.part import KINDS, SETTINGS, Part, module_of
from argrad.problems import MILP
from argrad.problems.wrappers.checkpointed import identity

LEAST_INSTANCES, _MOST_USED = 6, 200
_BUDGET_SHARES = dict(zip(KINDS, (29, 18, 15, 19, 6, 5, 8), strict=True))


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
    """Learn a policy that speeds SCIP up on instances like these.

    Two fifths of the instances are held out for validation, which decides the parts to use.

    Args:
        instances: A folder of MPS or LP files, or a list of files or of `MILP`s with `costs`.
        minutes: The time budget, on the wall clock.
        parts: What to try, of "settings", "branching", "heuristic", "retuning", "nodes", "cuts"
            and "graph".
        seed: Of the split and the training. Measured times vary, so policies may still differ.
        verbose: Show progress on a terminal.
        executor: Where the solves run; by default, a process on each core.
        checkpoint: A folder. The same call resumes from it, with the minutes that were left.

    Example:
        >>> past = ag.guide.generate("knapsack", count=6, size=(2, 10))
        >>> list(ag.guide.learn(past, minutes=0.001, parts=["settings"]).notes)
        ['settings']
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
        run_key = job(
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
            stage = Stage(checkpoint, job(run_key, kind, policy.parts, policy.used), kind)
            deadline -= stage.spent  # in an earlier run
            if "verdict" not in stage.found:
                if time.monotonic() < deadline:
                    workers.warm_up(kind)
                start = stage.resume()
                share = _BUDGET_SHARES[kind] / sum(_BUDGET_SHARES[later] for later in kinds[place:])
                own = max(share * (deadline - start), 0.0)
                rng = np.random.default_rng([seed, place + 1])
                if "candidates" not in stage.found:
                    made = _candidates(workers, stage, policy, training, own, rng) if own else []
                    stage.keep("candidates", made)
                tell(f"Validating: {kind}")
                shuffled = [validation[i] for i in rng.permutation(cut)]
                stage.keep("verdict", _verdict(workers, stage, policy, shuffled, start + own))
            notes[kind], winner, is_faster, nodes = stage.found["verdict"]
            most_nodes = max(most_nodes, nodes)
            if winner is not None:
                best = policy.with_part(kind, winner)
                policy = best if is_faster else best.using(*policy.used)
    budget = most_nodes, max(int(problem.matrix.nnz) for problem in validation)
    return replace(policy, notes=notes, reach=budget)


def _candidates(
    workers: Workers,
    stage: Stage,
    policy: Policy,
    training: Sequence[MILP],
    seconds: float,
    rng: np.random.Generator,
) -> list[Part]:
    """They take a little over half of the part's `seconds`, and leave the rest to validation."""
    if stage.kind in SETTINGS:
        from argrad.guide import _tuning
        from argrad.guide.plugins import settings

        found = _tuning.search(workers, policy, training, stage.start + 0.6 * seconds, rng)
        return [settings.part_of(choices) for choices in found]
    end = stage.start + 0.45 * seconds
    seeds = rng.integers(2**16, size=3 * len(training)).tolist()

    def tasks() -> Iterator[tuple[int, tuple[object, ...]]]:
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
    """A note, the best candidate, whether it is faster, and the most nodes seen."""
    if not (candidates := stage.found["candidates"]):
        return "Not used: its solves gave too little to learn from in the time.", None, False, 0
    policies = [policy.with_part(stage.kind, part) for part in candidates]
    outcome = successive_halving(workers, [*policies, policy], validation, deadline)
    return _note(outcome), candidates[outcome.winner], outcome.is_faster, outcome.nodes


def _note(outcome: Outcome) -> str:
    if outcome.fault:
        return f"Not used: {outcome.fault}."
    if outcome.speedup is None:
        return "Not used: too few validation instances were solved in the time. Give more minutes."
    ratio, low, high, _ = outcome.speedup
    word = "Used" if outcome.is_faster else "Not used"
    return (
        f"{word}: {ratio:.2f}x [{low:.2f}, {high:.2f}] as fast "
        f"as without it, on {outcome.instances} validation instances, with runs capped at {CAP}x."
    )
