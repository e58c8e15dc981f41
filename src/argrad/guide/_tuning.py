"""The search for settings, which gives successive halving its candidates.

One solve's time is too noisy to judge one change by. So each run changes many parameters at once,
and a Bayesian linear model of the log time separates their effects. The next run's settings are
the best under a draw from its posterior (Thompson sampling).
"""

import math
import time
from collections.abc import Iterator, Sequence

import numpy as np
from scipy import linalg

from argrad._runtime.answers import Floats
from argrad.guide._halving import CAP, SHIFT
from argrad.guide._policy import Policy
from argrad.guide._solve import Result
from argrad.guide._workers import Workers, run
from argrad.guide.plugins.settings import LEAN, PARAMETERS, Choices, part_of
from argrad.problems import MILP

_CHOICES = [(name, choice) for name, choices in PARAMETERS.items() for choice in choices]
_NOISE = 0.3  # the standard deviation of a log time
_INFLUENTIAL = ("cuts", "pairs", "branching", "heuristics")  # may have large effects
_EXPLORATION = 0.7  # the scale of a draw, in posterior standard deviations
_RUNS_EACH = 12  # on an instance, on average, before another joins
_MOST_RUNS = 2000
_HALF_LIFE = 150  # runs: effects depend on other parameters, so old runs count for less
_INITIAL_DESIGN: tuple[Choices, ...] = (
    LEAN,
    LEAN | {"pairs": "deferred"},
    LEAN | {"cuts": "combinatorial"},
    LEAN | {"branching": "pseudocost", "heuristics": "diving"},
    {"cuts": "root", "branching": "short"},
)


class _Surrogate:
    def __init__(self, likely: Choices, fixed: Sequence[str]) -> None:
        self.runs: list[tuple[int, Floats, float]] = []  # instance, choices as 0 or 1, log time
        self._prior_mean = np.where(_encoded(likely), -0.2, 0.05)
        self._prior_std = np.array(
            [
                1e-3 if name in fixed else 0.35 if name in _INFLUENTIAL else 0.15
                for name, _ in _CHOICES
            ]
        )

    def posterior(self) -> tuple[Floats, Floats, dict[int, float]]:
        """The effects' mean, the Cholesky factor of their precision, and the intercepts."""
        precision, total = np.diag(self._prior_std**-2), self._prior_mean / self._prior_std**2
        weights = 0.5 ** (np.arange(len(self.runs))[::-1] / _HALF_LIFE)
        centres = {}
        for i in {i for i, _, _ in self.runs}:
            own = [r for r, (j, _, _) in enumerate(self.runs) if j == i]
            table = np.array([np.append(*self.runs[r][1:]) for r in own])
            centres[i] = np.average(table, 0, weights[own])
            table -= centres[i]
            products = (table.T * weights[own]) @ table / _NOISE**2
            precision, total = precision + products[:-1, :-1], total + products[:-1, -1]
        factor = linalg.cholesky(precision)
        mean = linalg.cho_solve((factor, False), total)
        return mean, factor, {i: x[-1] - x[:-1] @ mean for i, x in centres.items()}


def search(
    workers: Workers,
    policy: Policy,
    instances: Sequence[MILP],
    deadline: float,
    rng: np.random.Generator,
) -> list[Choices]:
    """The most promising settings for `policy`, the likeliest first."""
    initial, fixed, current = _INITIAL_DESIGN, list[str](), {}
    if "settings" in policy.used:  # the LP stays as it is, since the learned parts know it so
        current = policy.parts["settings"].options
        fixed = ["cuts", "pairs"] + ["branching"] * ("branching" in policy.used)
        lean = {name: x for name, x in LEAN.items() if name not in fixed}
        initial = lean | {name: x for name, x in current.items() if name in fixed}, current
    model, too_hard = _Surrogate(initial[0], fixed), set[int]()
    longest = (deadline - time.monotonic()) * workers.count / 25  # so that there are many runs

    def tasks() -> Iterator[tuple[tuple[int, list[Choices], bool], tuple[object, ...]]]:
        fresh = iter(range(len(instances)))
        for seed in range(min(_MOST_RUNS, 4 * _RUNS_EACH * len(instances))):
            if (left := deadline - time.monotonic()) <= 0:
                return
            mean, factor, intercepts = model.posterior()
            usable = [i for i in intercepts if i not in too_hard]
            i = next(fresh, None) if seed >= _RUNS_EACH * (len(usable) - 2) else None
            if i is not None or not usable:
                i = int(rng.integers(len(instances))) if i is None else i
                own = list(initial) if len(usable) < 2 else [_best(mean)]
                limit = longest if usable else longest * (1 + len(too_hard))
            else:
                seconds = np.exp([intercepts[i] + _encoded(_best(mean)) @ mean for i in usable])
                pick = rng.choice(len(usable), p=seconds**-0.5 / (seconds**-0.5).sum())
                deviation = linalg.solve_triangular(factor, rng.normal(size=len(mean)))
                i, own, limit = (
                    usable[pick],
                    [_best(mean + _EXPLORATION * deviation)],
                    CAP * seconds[pick],
                )
            yield (i, own, i in usable), (instances[i], policy, own, min(limit, left), seed)

    for (i, own, was_known), results in workers.each(_run_each, tasks()):
        if not was_known and not any(result.is_decided for result in results):
            too_hard.add(i)
        elif time.monotonic() < deadline:  # a later run may have been cut short
            for choices, result in zip(own, results, strict=True):
                seconds = result.seconds * (1 if result.is_decided else 1.4)
                model.runs.append((i, _encoded(choices), math.log(seconds + SHIFT)))

    mean, factor, _ = model.posterior()
    deviation = np.sqrt(np.diag(linalg.cho_solve((factor, False), np.eye(len(mean)))))
    # The model knows no interactions, so the best run's settings also get their chance.
    intercept = {i: np.mean([t for j, _, t in model.runs if j == i]) for i, _, _ in model.runs}
    best_runs = sorted(model.runs, key=lambda x: x[2] - intercept[x[0]] + x[1] @ mean)[:1]
    found = [_best(mean), _best(mean + deviation), *(_best(0.5 - x) for _, x, _ in best_runs)]
    found += initial[:1] if fixed else ()
    return [x for place, x in enumerate(found) if x != current and x not in found[:place]]


def _run_each(
    problem: MILP, policy: Policy, candidates: list[Choices], limit: float, seed: int
) -> list[Result]:
    results = []
    for choices in candidates:
        results.append(run(problem, policy.with_part("settings", part_of(choices)), limit, seed))
        limit = min(limit, CAP * results[-1].seconds + 0.05)
    return results


def _encoded(choices: Choices) -> Floats:
    return np.array([choices.get(name) == choice for name, choice in _CHOICES], np.float64)


def _best(effects: Floats) -> Choices:
    """For each parameter the choice that saves most, if any saves time."""
    paired = zip(effects.tolist(), _CHOICES, strict=True)
    return dict(choice for effect, choice in sorted(paired, reverse=True) if effect < 0)
