"""Did learning help? A policy against SCIP's defaults, on instances that it has not seen."""

from __future__ import annotations

import math
import random
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from argrad import stats
from argrad._console import Interval, Report, progress
from argrad._runtime.answers import Floats
from argrad._runtime.checkpoints import Checkpoint
from argrad._runtime.files import PathLike
from argrad.errors import InputError, check_positive
from argrad.guide._halving import SHIFT
from argrad.guide._jobs import job
from argrad.guide._policy import Policy
from argrad.guide._solve import Result, checked, solve_on_highs
from argrad.guide._workers import Workers, run
from argrad.guide.instances import Instances, distinct
from argrad.problems import MILP
from argrad.problems.wrappers.checkpointed import identity

if TYPE_CHECKING:
    from matplotlib.figure import Figure

DEFAULTS, POLICY, SETTINGS, HIGHS = "SCIP's defaults", "policy", "settings alone", "HiGHS"


def compare(
    instances: Instances,
    policy: Policy,
    *,
    time_limit: float = 300.0,
    parts: bool = False,
    highs: bool = False,
    verbose: bool = True,
    executor: Executor | None = None,
    checkpoint: PathLike | None = None,
) -> Comparison:
    """Solve each instance with SCIP's defaults and with the policy, and compare the times.

    Args:
        instances: A folder of MPS or LP files, or a list of files or of `MILP`s with `costs`.
            Those that the policy was trained on are left out.
        policy: From `learn` or `load`.
        time_limit: CPU seconds for each solve.
        parts: Add an ablation: the settings alone, and with each other part, used or not.
        highs: Add HiGHS, with one thread and no gap.
        verbose: Show progress on a terminal.
        executor: Where the solves run; by default, a process on each core.
        checkpoint: A folder. Instances that are finished there are not solved again.

    Example:
        >>> new = ag.guide.generate("knapsack", count=2, size=(2, 10))
        >>> ag.guide.compare(new, ag.guide.Policy()).disagreements
        []
    """
    limit, policy = check_positive("time_limit", time_limit), checked(policy)
    found, seen = distinct(instances), set(policy.seen)
    unseen = [entry for digest, entry in found.items() if digest not in seen]
    if len(unseen) < 2:
        raise InputError(
            f"A comparison needs at least 2 instances that the policy was not learned from, but "
            f"{len(unseen)} of these {len(found)} are new. Keep some back from learning."
        )
    base = tuple(kind for kind in policy.used if kind == "settings")
    solvers: dict[str, tuple[str, ...] | None] = {DEFAULTS: (), POLICY: policy.used}
    if parts and base:
        solvers[SETTINGS] = base
    for kind in policy.parts if parts else ():
        if kind not in base:
            solvers[f"+ {kind}"] = (*base, kind)
    if highs:
        solvers[HIGHS] = None
    # Equal policies are run once.
    unique = list(dict.fromkeys(solvers.values()))
    policies = [None if used is None else policy.using(*used) for used in unique]
    names = [identity(x) if checkpoint else str(i) for i, (_, x) in enumerate(unseen)]
    pieces = Checkpoint(checkpoint, job("compare", policy.parts, unique, limit), [Result])
    done: dict[tuple[str, int], Result] = {}
    for name, order, runs in pieces:
        done |= {(name, k): result for k, result in zip(order, runs, strict=True)}
    # Times from different machines are no pair, so where there may be several an instance is one
    # task. Each instance has another order.
    together, shuffler = len(unique) if executor or checkpoint else 1, random.Random(0)
    tasks = []
    for name, (_, problem) in zip(names, unseen, strict=True):
        shuffled = shuffler.sample(range(len(unique)), len(unique))
        for start in () if (name, 0) in done else range(0, len(unique), together):
            order = shuffled[start : start + together]
            tasks.append(((name, order), (problem, [policies[k] for k in order], limit)))
    with Workers(executor) as workers, progress(verbose) as on_progress:
        for count, ((name, order), runs) in enumerate(workers.each(_run, iter(tasks)), 1):
            pieces.save((name, order, runs))
            done |= {(name, k): result for k, result in zip(order, runs, strict=True)}
            on_progress("Solving", count / len(tasks))
    results = {
        solver: [done[name, unique.index(used)] for name in names]
        for solver, used in solvers.items()
    }
    return Comparison([name for name, _ in unseen], results, limit, len(found) - len(unseen))


def _run(problem: MILP, policies: list[Policy | None], limit: float) -> list[Result]:
    return [
        solve_on_highs(problem, limit) if x is None else run(problem, x, limit) for x in policies
    ]


@dataclass(frozen=True)
class Comparison:
    """What `compare` returns. Print it, or read `verdict` and `speedups`.

    Attributes:
        instances: Their names.
        results: For each solver, a `Result` for each instance.
        time_limit: CPU seconds for each solve.
        left_out: How many instances were skipped because the policy was trained on them.

    Example:
        >>> new = ag.guide.generate("knapsack", count=2, size=(2, 10))
        >>> list(ag.guide.compare(new, ag.guide.Policy()).speedups)
        [('policy', "SCIP's defaults")]
    """

    instances: list[str]
    results: dict[str, list[Result]]
    time_limit: float
    left_out: int = 0

    def seconds(self, name: str) -> Floats:
        """A run that was stopped counts as the time limit."""
        times = [x.seconds if x.is_decided else math.inf for x in self.results[name]]
        return np.minimum(times, self.time_limit)

    def _baseline(self, name: str) -> str:
        return SETTINGS if name.startswith("+") and SETTINGS in self.results else DEFAULTS

    @cached_property
    def speedups(self) -> dict[tuple[str, str], stats.PairedRatio]:
        """For (a, b), how many times faster a is than b. The p values have Holm's correction."""
        pairs = [(name, self._baseline(name)) for name in self.results if name != DEFAULTS]
        pairs += [(POLICY, SETTINGS)] * (SETTINGS in self.results)
        ratios = [stats.paired_ratio(self.seconds(b), self.seconds(a), SHIFT) for a, b in pairs]
        corrected = stats.holm([ratio.p_value for ratio in ratios]).tolist()
        return {
            pair: ratio._replace(p_value=p)
            for pair, ratio, p in zip(pairs, ratios, corrected, strict=True)
        }

    @property
    def disagreements(self) -> list[str]:
        """The instances on which two solvers' answers cannot both be right."""
        rows = zip(self.instances, zip(*self.results.values(), strict=True), strict=True)
        return [name for name, row in rows if any(a.contradicts(b) for a in row for b in row)]

    @property
    def verdict(self) -> str:
        if wrong := self.disagreements:
            return f"The optima differ on {', '.join(wrong)}: trust no time until you know why."
        words = f"The policy is {self._in_words(DEFAULTS)} SCIP's defaults"
        if SETTINGS in self.results:
            words += f", and {self._in_words(SETTINGS)} its own settings with SCIP's rules"
        return f"{words}; no optima differ."

    def _in_words(self, other: str) -> str:
        ratio, low, high, p = self.speedups[POLICY, other]
        if p >= 0.05:
            return "not measurably different from"
        if ratio > 1:
            return f"{ratio:.3g}x [{low:.3g}, {high:.3g}] faster than"
        return f"{1 / ratio:.3g}x [{1 / high:.3g}, {1 / low:.3g}] slower than"

    @property
    def report(self) -> Report:
        columns = {"solver": "", "seconds": ".3g", "total": ".3g", "nodes": ".0f", "wins": "d"}
        columns |= {"timeouts": "d", "speed-up": ".3g", "Holm p": ".1g"}
        fastest = np.min([self.seconds(name) for name in self.results], axis=0)
        rows, failures = [], dict[str, str]()
        for name, results in self.results.items():
            seconds, nodes = self.seconds(name), [x.nodes for x in results]
            row: list[Any] = [name, stats.sgm(seconds, SHIFT), seconds.sum()]
            row.append(None if name == HIGHS else stats.sgm(nodes, 10))
            row.append(int(((seconds == fastest) & (seconds < self.time_limit)).sum()))
            row.append(int((seconds >= self.time_limit).sum()))
            gain = self.speedups.get((name, self._baseline(name)))
            row += [Interval.of(gain), gain.p_value] if gain else [None] * 2
            rows.append(tuple(row))
            for result in results:
                failures |= result.failures
        setting = f"{len(self.instances)} instances, with a limit of {self.time_limit:g} s each."
        if self.left_out:
            setting += f" {self.left_out} more are left out: the policy was learned from them."
        beside = "; after a +, over the settings alone" * (SETTINGS in self.results)
        reading = [
            f"Seconds (CPU) and nodes are geometric means, shifted by {SHIFT} and 10. A timeout "
            "counts as the limit. Speed-ups are paired by instance, with 95% intervals, and are "
            f"over the defaults{beside}.",
            *(f"In some runs, {k} failed: {why}" for k, why in failures.items()),
            self.verdict,
        ]
        return Report(setting, columns, rows, "\n".join(reading), self.draw)

    def draw(self, figure: Figure) -> None:
        """The performance profile of Dolan and More (2002), on a Matplotlib figure."""
        axes, every = figure.subplots(), np.array([self.seconds(x) for x in self.results])
        ratios = (every + SHIFT) / (every.min(axis=0) + SHIFT)
        for name, factors, seconds in zip(self.results, ratios, every, strict=True):
            solved = np.sort(factors[seconds < self.time_limit])
            shares = np.r_[0 : len(solved) + 1, len(solved)] / len(factors)
            steps, width = np.r_[1, solved, 1.2 * ratios.max()], 3 if name == POLICY else 1.5
            axes.step(steps, shares, where="post", label=name, linewidth=width)
        axes.set(xscale="log", xlabel="time over that of the fastest", ylim=(0, 1.02))
        axes.set(ylabel="share of the instances solved", title="Performance profile")
        figure.legend(loc="outside right center")

    def __str__(self) -> str:
        return str(self.report)
