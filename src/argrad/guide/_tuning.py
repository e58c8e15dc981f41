"""The search for settings, which gives the race its challengers.

One solve's time is too noisy to judge one change by. So each run changes many knobs at once, and a
Bayesian linear model of the log time takes their effects apart. The next run's settings are the
best under a draw from that model (Thompson sampling).
"""

import math
import time
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from scipy import linalg

from argrad._runtime.answers import Floats
from argrad.guide._policy import Policy
from argrad.guide._race import CAP, SHIFT
from argrad.guide._workers import Workers, run
from argrad.guide.plugins.settings import KNOBS, LEAN, Choices, part_of
from argrad.problems import MILP

_CHOICES = [(knob, choice) for knob, choices in KNOBS.items() for choice in choices]
_NOISE = 0.3  # the standard deviation of a log time
_WEIGHTY = ("cuts", "pairs", "branching", "heuristics")  # knobs that may have large effects
_BOLDNESS = 0.7  # of a draw, against the model's own doubt
_RUNS_EACH = 12  # on an instance, on average, before another joins
_MOST_RUNS = 2000
_MEMORY = 150  # runs: effects depend on the other knobs, so old runs count for less
_OPENINGS: tuple[Choices, ...] = (
    LEAN,
    LEAN | {"pairs": "deferred"},
    LEAN | {"cuts": "combinatorial"},
    LEAN | {"branching": "pseudocost", "heuristics": "diving"},
    {"cuts": "root", "branching": "short"},
)


class _Model:
    def __init__(self, likely: Choices, settled: Sequence[str]) -> None:
        self.runs: list[tuple[int, Floats, float]] = []  # instance, choices as 0 or 1, log time
        self._expected = np.where(_encoded(likely), -0.2, 0.05)
        self._doubt = np.array(
            [
                1e-3 if knob in settled else 0.35 if knob in _WEIGHTY else 0.15
                for knob, _ in _CHOICES
            ]
        )

    def posterior(self) -> tuple[Floats, Floats, dict[int, float]]:
        """The effects' mean, the Cholesky factor of their precision, and each instance's level."""
        precision, total = np.diag(self._doubt**-2), self._expected / self._doubt**2
        weights = 0.5 ** (np.arange(len(self.runs))[::-1] / _MEMORY)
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
    openings, settled, current = _OPENINGS, list[str](), {}
    if "settings" in policy.used:  # the LP stays as it is, since the learned parts know it so
        current = policy.parts["settings"].options
        settled = ["cuts", "pairs"] + ["branching"] * ("branching" in policy.used)
        lean = {knob: x for knob, x in LEAN.items() if knob not in settled}
        openings = lean | {knob: x for knob, x in current.items() if knob in settled}, current
    model, too_hard = _Model(openings[0], settled), set[int]()
    longest = (deadline - time.monotonic()) * workers.count / 25  # so that there are many runs

    def tasks() -> Iterator[tuple[Any, tuple[Any, ...]]]:
        fresh = iter(range(len(instances)))
        for seed in range(min(_MOST_RUNS, 4 * _RUNS_EACH * len(instances))):
            if (left := deadline - time.monotonic()) <= 0:
                return
            mean, factor, levels = model.posterior()
            usable = [i for i in levels if i not in too_hard]
            i = next(fresh, None) if seed >= _RUNS_EACH * (len(usable) - 2) else None
            if i is not None or not usable:
                i = int(rng.integers(len(instances))) if i is None else i
                own = list(openings) if len(usable) < 2 else [_best(mean)]
                limit = longest if usable else longest * (1 + len(too_hard))
            else:
                seconds = np.exp([levels[i] + _encoded(_best(mean)) @ mean for i in usable])
                pick = rng.choice(len(usable), p=seconds**-0.5 / (seconds**-0.5).sum())
                doubt = linalg.solve_triangular(factor, rng.normal(size=len(mean)))
                i, own, limit = usable[pick], [_best(mean + _BOLDNESS * doubt)], CAP * seconds[pick]
            yield (i, own, i in usable), (instances[i], policy, own, min(limit, left), seed)

    for (i, own, was_known), results in workers.each(_run_each, tasks()):
        if not was_known and not any(result.is_decided for result in results):
            too_hard.add(i)
        elif time.monotonic() < deadline:  # a later run may have been cut short
            for choices, result in zip(own, results, strict=True):
                seconds = result.seconds * (1 if result.is_decided else 1.4)
                model.runs.append((i, _encoded(choices), math.log(seconds + SHIFT)))

    mean, factor, _ = model.posterior()
    doubt = np.sqrt(np.diag(linalg.cho_solve((factor, False), np.eye(len(mean)))))
    # The model knows no interactions, so the best run's settings also get their chance.
    level = {i: np.mean([t for j, _, t in model.runs if j == i]) for i, _, _ in model.runs}
    luckiest = sorted(model.runs, key=lambda x: x[2] - level[x[0]] + x[1] @ mean)[:1]
    found = [_best(mean), _best(mean + doubt), *(_best(0.5 - x) for _, x, _ in luckiest)]
    found += openings[:1] if settled else ()
    return [x for place, x in enumerate(found) if x != current and x not in found[:place]]


def _run_each(
    problem: MILP, policy: Policy, rivals: list[Choices], limit: float, seed: int
) -> list[Any]:
    results = []
    for choices in rivals:
        results.append(run(problem, policy.with_part("settings", part_of(choices)), limit, seed))
        limit = min(limit, CAP * results[-1].seconds + 0.05)
    return results


def _encoded(choices: Choices) -> Floats:
    return np.array([choices.get(knob) == choice for knob, choice in _CHOICES], np.float64)


def _best(effects: Floats) -> Choices:
    """For each knob the choice that saves most, if any saves time."""
    paired = zip(effects.tolist(), _CHOICES, strict=True)
    return dict(choice for effect, choice in sorted(paired, reverse=True) if effect < 0)
