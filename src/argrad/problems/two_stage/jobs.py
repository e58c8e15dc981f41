"""What can be asked of a two-stage problem, and its gradients, on a flat NumPy batch."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from argrad._bridge.shapes import Shape
from argrad._runtime.answers import Answers, Floats, Integers, Status
from argrad.problems.failures import settle
from argrad.problems.request import Data, Request
from argrad.problems.two_stage.batches import Valued, among_invalid, once, scattered, taken
from argrad.problems.two_stage.hooks import Staged
from argrad.solvers.milp import NO_LIMIT

_ROUNDING = 1e-7  # of a regret, relative to the two objectives


@dataclass(frozen=True)
class Instances:
    """`arrays` are by name, with the operands and the data, and have a row for each instance."""

    plan: Staged
    on_failure: str
    batch: Shape
    arrays: Data

    def value(self, job: str) -> Floats:
        """Of "solve", "objective" or "recourse". "regret" gives that, and the best objective."""
        arrays = self.arrays
        if job == "solve":
            return self._decide(arrays["scenarios"], self._probabilities())
        if job != "regret":
            valued = self._evaluate(arrays["decision"])
            return valued.values if job == "objective" else valued.answers.solutions
        got = self._evaluate(self.value("solve")).values
        best = self._evaluate(self._decide(*self._hindsight(), "(with its outcome known) ")).values
        lost = self._sign * (got - best)
        lost[(lost <= 0) & (lost >= -_ROUNDING * (1 + abs(got) + abs(best)))] = 0.0
        return np.column_stack([lost, best])

    def gradients(self, job: str, upstream: Floats, wanted: set[str]) -> Data:
        """For each instance. One that is left out is 0, and so is that of a row that failed."""
        if job == "objective":
            return self._of_objective(self.arrays["decision"], upstream)
        sample = self.arrays["scenarios"], self._probabilities()
        decision = self._decide(*sample)
        if job == "solve":
            return self._of_decision(upstream, decision, *sample)
        parts = [self._of_both(self._sign * upstream[:, 0], decision, sample, wanted, "scenarios")]
        if wanted - {"scenarios"}:
            sample, weight = self._hindsight(), upstream[:, 1] - self._sign * upstream[:, 0]
            if self.on_failure == "nan":
                weight = np.where(np.isnan(self.value(job)[:, 0]), 0.0, weight)
            parts.append(self._of_both(weight, self._decide(*sample), sample, wanted, "outcome"))
        return _added(parts)

    @property
    def _sign(self) -> float:
        return 1.0 if self.plan.sense == "min" else -1.0

    @property
    def _count(self) -> int:
        return len(next(iter(self.arrays.values())))

    def _data(self, rows: Integers) -> Data:
        names = self.plan._data_names
        return {name: taken(x, rows) for name, x in self.arrays.items() if name in names}

    def _data_of(self, row: int) -> Data:
        return {name: x[row] for name, x in self._data(np.arange(self._count)).items()}

    def _hindsight(self) -> tuple[Floats, Floats]:
        return self.arrays["outcome"][:, None], np.broadcast_to(1.0, (self._count, 1))

    def _probabilities(self) -> Floats:
        """Scaled to add up to 1. NaN for a row where they cannot be."""
        shape = self.arrays["scenarios"].shape[:2]
        if "probabilities" not in self.arrays:
            return np.broadcast_to(1 / shape[1], shape)
        weights = once(self.arrays["probabilities"]).astype(np.float64)
        total = weights.sum(1, keepdims=True)
        is_valid = (weights.min(1, keepdims=True) >= 0) & (total > 0) & (total < np.inf)
        return np.broadcast_to(weights / np.where(is_valid, total, np.nan), shape)

    def _settle(self, answers: Answers, explain: Callable[[Status, int], str]) -> None:
        if not answers.all_optimal or (answers.status != Status.OPTIMAL).any():
            settle(Request("solve", self.on_failure), self.batch, answers, explain)

    def _decide(self, scenarios: Floats, probabilities: Floats, given: str = "") -> Floats:
        plan, count = self.plan, self._count
        is_missing = ~_are_finite(once(scenarios)) & (once(probabilities) != 0)
        is_valid = ~is_missing.any(1) & ~np.isnan(once(probabilities)[:, 0])
        data = self._data(np.arange(count))
        if all(len(once(x)) == 1 for x in (scenarios, probabilities, *data.values())):
            count = 1  # all instances have the same decision
        (rows,) = np.nonzero(np.broadcast_to(is_valid, count))
        found = Answers(np.empty((0, len(plan.now))))
        if len(rows):
            own = taken(scenarios, rows), taken(probabilities, rows), self._data(rows)
            found = plan._first_stage(*own)
        answers = among_invalid(found, rows, count)

        def explain(status: Status, row: int) -> str:
            if np.isnan(probabilities[row, 0]):
                return (
                    "has probabilities that are negative, not finite or all 0. Pass weights of 0 "
                    "or more, of which one is above 0."
                )
            for scenario in np.flatnonzero(is_missing[row % len(is_missing)]):
                return _not_finite(f"scenario {scenario}", scenarios[row, scenario], plan.uncertain)
            own = scenarios[row], probabilities[row], self._data_of(row)
            return given + plan._explain_solve(status, *own)

        self._settle(answers, explain)
        return (
            answers.solutions if count == self._count else answers.solutions.repeat(self._count, 0)
        )

    def _evaluate(self, decision: Floats, with_gradients: bool = False) -> Valued:
        plan, count, outcome = self.plan, self._count, self.arrays["outcome"]
        (rows,) = np.nonzero(_are_finite(decision) & _are_finite(outcome))
        values, found, slopes = Valued(np.empty(0), Answers(np.empty((0, len(plan.later)))), {})
        if len(rows):
            own = taken(decision, rows), taken(outcome, rows), self._data(rows)
            values, found, slopes = plan._recourse(*own, with_gradients)
        # The value goes first: it tells whether a row has an answer, even with no recourse.
        found.solutions = np.column_stack([values, found.solutions])
        answers = among_invalid(found, rows, count)

        def explain(status: Status, row: int) -> str:
            return (
                _not_finite("its decision", decision[row], plan.now)
                or _not_finite("its outcome", outcome[row], plan.uncertain)
                or plan._explain_objective(status, decision[row], outcome[row], self._data_of(row))
            )

        self._settle(answers, explain)
        values, answers.solutions = answers.solutions[:, 0], answers.solutions[:, 1:]
        return Valued(
            values, answers, {name: scattered(d, rows, count) for name, d in slopes.items()}
        )

    def _of_objective(self, decision: Floats, upstream: Floats) -> Data:
        values, _, slopes = self._evaluate(decision, with_gradients=True)
        is_solved = ~np.isnan(values)
        return {name: np.where(is_solved, upstream * d.T, 0.0).T for name, d in slopes.items()}

    def _of_decision(
        self, upstream: Floats, decision: Floats, scenarios: Floats, probabilities: Floats
    ) -> Data:
        (rows,) = np.nonzero(~np.isnan(decision[:, 0]) & upstream.any(1))
        if not len(rows):
            return {}
        own = [taken(x, rows) for x in (upstream, decision, scenarios, probabilities)]
        slopes = self.plan._pullback(*own, self._data(rows))  # type: ignore[call-arg, arg-type]
        return {name: scattered(d, rows, self._count, 0.0) for name, d in slopes.items()}

    def _of_both(
        self,
        upstream: Floats,
        decision: Floats,
        sample: tuple[Floats, Floats],
        wanted: set[str],
        source: str,
    ) -> Data:
        """Of the objective of a decision, which was made for the operand `source`."""
        direct = self._of_objective(decision, upstream)
        if "decision" not in direct or not wanted & {source, *self.plan._data_names}:
            return direct
        through = self._of_decision(direct["decision"], decision, *sample)
        if "scenarios" in through:
            through[source] = through.pop("scenarios").reshape(self.arrays[source].shape)
        return _added([direct, through])


def _added(parts: list[Data]) -> Data:
    names = {name for part in parts for name in part}
    return {name: sum(part[name] for part in parts if name in part) for name in names}


def _are_finite(x: Floats) -> NDArray[np.bool_]:
    """Along the last axis, and to a solver too."""
    if x.min() > -NO_LIMIT and x.max() < NO_LIMIT:
        return np.ones(x.shape[:-1], bool)
    return np.asarray((abs(x) < NO_LIMIT).all(-1))


def _not_finite(what: str, x: Floats, names: tuple[str, ...]) -> str:
    for at in np.flatnonzero(~(abs(x) < NO_LIMIT)):
        return f"has {x[at]} for {names[at]} in {what}. Pass a finite number below {NO_LIMIT:g}."
    return ""
