"""Successive halving (Jamieson and Talwalkar 2016) among policies, with slow runs capped."""

import math
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from argrad import stats
from argrad.guide._policy import Policy
from argrad.guide._solve import Result
from argrad.guide._workers import Workers, run
from argrad.problems import MILP

SHIFT = 0.01  # seconds, added to each time before its logarithm
CAP = 2.5  # times the best so far: a slower run is stopped
_MIN_SPEEDUP = 1.03
_MIN_TRIALS = 4
_PASSES = 4  # over the instances, at most, in each round


class Outcome(NamedTuple):
    """The best challenger, and the incumbent's time over its own. None if that is unknown."""

    winner: int
    speedup: stats.PairedRatio | None
    instances: int
    fault: str = ""
    nodes: int = 0  # the most in a run of the winner or the incumbent

    @property
    def is_faster(self) -> bool:
        """A one-sided test at 10%: a false positive costs little, and there are few instances."""
        gain = self.speedup
        return gain is not None and gain.ratio > _MIN_SPEEDUP and gain.p_value < 0.2


def successive_halving(
    workers: Workers, policies: Sequence[Policy], instances: Sequence[MILP], deadline: float
) -> Outcome:
    """The last policy is the incumbent, which is never dropped. The clock is `time.monotonic`."""
    incumbent = len(policies) - 1
    alive, faults = list(range(len(policies))), dict[int, str]()
    trials: list[tuple[int, dict[int, float]]] = []  # an instance, and log seconds by policy
    nodes = [0] * len(policies)
    started, span = 0, max(deadline - time.monotonic(), 0.0)

    def total(k: int) -> float:
        return math.inf if k in faults else sum(logs[k] for _, logs in trials)

    def outcome() -> Outcome:
        best = min((k for k in alive if k != incumbent), key=total)
        own = sorted({i for i, _ in trials})
        if best in faults or len(own) < 2:
            return Outcome(best, None, len(own), faults.get(best, ""))
        # Runs on one instance are not independent, so they count as one.
        logs = [
            np.mean([(x[incumbent], x[best]) for j, x in trials if j == i], axis=0) for i in own
        ]
        return Outcome(
            best,
            stats.paired_ratio(*np.exp(logs).T),
            len(own),
            nodes=max(nodes[best], nodes[incumbent]),
        )

    def is_significant() -> bool:
        _, gain, count, *_ = outcome()
        return len(alive) == 2 and count >= 4 and gain is not None and gain.p_value < 0.005

    def tasks(end: float) -> Iterator[tuple[tuple[int, list[int]], tuple[object, ...]]]:
        nonlocal started
        for _ in range(_PASSES * len(instances)):
            order = sorted((k for k in alive if k not in faults), key=total)
            # A verdict on the rest of a part's time is worth some of the next part's.
            last = end if len(trials) >= _MIN_TRIALS else deadline + span / 2
            if time.monotonic() > last or len(order) < 2 or is_significant():
                return
            seed, i = divmod(started, len(instances))
            started += 1
            limit = span / 8 + 0.1  # one hard instance must not take all the time
            yield (i, order), (instances[i], [policies[k] for k in order], limit, seed)

    for rounds in range(math.ceil(math.log2(incumbent)) + 1, 0, -1):
        end = (now := time.monotonic()) + 0.9 * (deadline - now) / rounds
        for (i, order), results in workers.each(_trial, tasks(end)):
            if results is None:
                continue
            for k, result in zip(order, results, strict=True):
                nodes[k] = max(nodes[k], int(result.nodes))
                if k != incumbent and result.contradicts(results[order.index(incumbent)]):
                    faults[k] = "it gave another optimum"
                elif k != incumbent and result.failures:
                    faults[k] = f"it failed ({next(iter(result.failures.values()))})"
            trials.append(
                (i, {k: math.log(x.seconds + SHIFT) for k, x in zip(order, results, strict=True)})
            )
        challengers = sorted((k for k in alive if k != incumbent), key=total)
        alive = [*challengers[: (len(challengers) + 1) // 2], incumbent]
    return outcome()


def _trial(problem: MILP, policies: list[Policy], limit: float, seed: int) -> list[Result] | None:
    """All on one instance. None if neither of the first two solves it in `limit` seconds."""
    results, best = [], math.inf
    for policy in policies:
        allowed = limit if best == math.inf else CAP * best + 0.05
        results.append(result := run(problem, policy, allowed, seed))
        if result.is_decided:
            best = min(best, result.seconds)
        elif best == math.inf and len(results) >= 2:
            return None
    return results
