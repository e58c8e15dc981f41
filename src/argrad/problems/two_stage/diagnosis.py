"""Finds the constraint or variable that is to blame for a failure, and says it by name."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from argrad._runtime.answers import Floats, Integers, Status
from argrad.problems.two_stage.stages import Stages
from argrad.solvers.milp.program import Constraints, Program
from argrad.solvers.milp.solver import LinearSolver
from argrad.solvers.two_stage.extensive import ExtensiveForm
from argrad.solvers.two_stage.program import Numbers, TwoStageProgram

ROUNDING, FLOOR = 1e-6, 1e-9  # what a decision may be off by, relative and absolute
_SECONDS = 10.0  # for each search for a cause


def checked(
    program: TwoStageProgram, known: Numbers, decision: Floats
) -> tuple[Floats, NDArray[np.bool_]]:
    """The decisions, rid of rounding errors; and where they fail: each variable, then A's rows.

    An integer variable adds next to no tolerance to a row, so a big M excuses nothing.
    """
    n1, m1, given = program.first_columns, program.first_rows, decision.astype(np.float64)
    integer = program.integer[:n1]
    x = np.clip(given, known.lower[..., :n1], known.upper[..., :n1])
    x = np.where(integer, np.rint(given), x)
    is_off = abs(x - given) > ROUNDING * np.where(integer, 1.0, abs(given)) + FLOOR
    is_off |= (x < known.lower[..., :n1] - FLOOR) | (x > known.upper[..., :n1] + FLOOR)
    activity, slack = _activity(program, known, x)
    is_broken = activity + slack < known.row_lower[..., :m1]
    is_broken |= activity - slack > known.row_upper[..., :m1]
    return x, np.hstack([is_off, is_broken])


def _activity(program: TwoStageProgram, known: Numbers, x: Floats) -> tuple[Floats, Floats]:
    """Of A's rows, and how far rounding may have moved it."""
    starts = program.matrix.indptr[: program.first_rows + 1]
    columns = program.matrix.indices[: (count := starts[-1])]
    entries = known.entries[..., :count]
    by_row = sparse.csr_array((np.ones(count), np.arange(count), starts), (len(starts) - 1, count))
    error = np.where(program.integer[: x.shape[1]], FLOOR * abs(x), ROUNDING * abs(x) + FLOOR)
    terms, errors = entries * x[:, columns], abs(entries) * error[:, columns]
    return (by_row @ terms.T).T, (by_row @ errors.T).T + FLOOR


def of_decision(stages: Stages, known: Numbers, decision: Floats) -> str:
    """For one that `checked` does not pass."""
    program, n1 = stages.program, len(decision)
    x, faults = checked(program, known, decision[None])
    at, remedy = int(faults.argmax()), "Pass a feasible decision, as solve gives for the same data."
    if at < n1:
        kind = "an integer" if program.integer[at] else "a number"
        return (
            f"has a decision with {stages.columns[at]} = {decision[at]:.9g}, which must be {kind} "
            f"from {known.lower[at]:g} to {known.upper[at]:g}. {remedy}"
        )
    row, activity = at - n1, _activity(program, known, x)[0][0]
    is_low = activity[row] < known.row_lower[row]
    side = f"least {known.row_lower[row]:.9g}" if is_low else f"most {known.row_upper[row]:.9g}"
    return (
        f"has a decision that breaks the constraint {stages.rows[row]}: its left side is "
        f"{activity[row]:.9g}, and must be at {side}. {remedy}"
    )


class Diagnosis:
    """For one extensive form. `scenarios` numbers those in it; None is an outcome, after x."""

    def __init__(
        self,
        stages: Stages,
        form: ExtensiveForm,
        numbers: Numbers,
        scenarios: Integers | None = None,
    ) -> None:
        self._stages, self._form, self._scenarios = stages, form, scenarios
        self._model, self._costs = form.constraints(numbers), numbers.costs

    def of(self, status: Status) -> str:
        if status == Status.UNBOUNDED:
            return self._unbounded()
        return self._crossed() or self._broken() or "is infeasible: no point meets its constraints."

    def _named(self, at: int, names: tuple[str, ...], first: int) -> tuple[str, str]:
        """A row or column of the form: its name, and " in scenario 3" or nothing."""
        if at < first:
            return names[at], ""
        scenario, own = divmod(at - first, len(names) - first)
        where = "" if self._scenarios is None else f" in scenario {self._scenarios[scenario]}"
        return names[first + own], where

    def _column(self, at: int) -> tuple[str, str]:
        return self._named(at, self._stages.columns, self._stages.program.first_columns)

    def _crossed(self) -> str:
        model, scaled = self._model, Program.scaled(self._model)
        for at in np.flatnonzero(scaled.lower > scaled.upper).tolist():
            name, where = self._column(at)
            return (
                f"is infeasible: no value of {name} lies from {model.lower[at]:g} to "
                f"{model.upper[at]:g}{where}. Correct these bounds."
            )
        return ""

    def _broken(self) -> str:
        """Lets ever more rows give way: the uncertain ones, the second stage's, and then all."""
        model, stages, count = self._model, self._stages, self._form.count
        m, m1 = len(stages.rows), stages.program.first_rows
        uncertain = (stages.touched + (m - m1) * np.arange(count)[:, None]).ravel()
        every = np.arange(m1 + count * (m - m1))
        for rows in (uncertain, every[m1:], every):
            if (found := _least_violation(model, rows)) is None:
                continue
            row, shortage = found
            name, where = self._named(row, stages.rows, m1)
            miss = (
                f"falls {shortage:.6g} short" if shortage > 0 else f"is {-shortage:.6g} too large"
            )
            if row < m1:
                return (
                    f"is infeasible in its first stage: at best, the left side of {name} {miss}. "
                    "Correct the model or the data."
                )
            price = "shortage" if shortage > 0 else "surplus"
            return (
                f"has no feasible recourse{where}: at best, the left side of the constraint {name} "
                f"{miss}. Let it give way at a price, with {price}={{{name!r}: price}}, or add a "
                "variable to the model that makes up the difference."
            )
        return ""

    def _unbounded(self) -> str:
        """Names the variable that gains most along a ray."""
        model, stages, n1 = self._model, self._stages, self._stages.program.first_columns
        sides = [np.where(np.isfinite(x), 0.0, x) for x in (model.row_lower, model.row_upper)]
        box = [np.where(np.isfinite(x), 0.0, np.sign(x)) for x in (model.lower, model.upper)]
        cone = Constraints(model.matrix, *sides, *box, np.zeros_like(model.integer))  # type: ignore[call-arg]
        ray, size = _minimum(cone, self._costs), n1 + self._form.count * (len(stages.columns) - n1)
        if ray is None:
            return "is unbounded: its objective improves without end. Bound the variables."
        # Under CVaR the costs stand in the last rows, with the opposite sign.
        is_cvar = bool(self._form.cvar)
        costs = -model.matrix[-self._form.count :].sum(0) if is_cvar else self._costs
        at = int((costs * ray)[:size].argmin())
        name, where = self._column(at)
        return (
            f"{'is unbounded' if at < n1 else 'has an unbounded recourse'}{where}: its objective "
            f"improves without end as {name} {'grows' if ray[at] > 0 else 'falls'}. Bound that "
            "variable, or correct the costs."
        )


def _least_violation(model: Constraints, rows: Integers) -> tuple[int, float] | None:
    """The row that falls short most (below 0: is too large), if only these rows may give way."""
    (m, n), count = model.matrix.shape, len(rows)
    slack = sparse.csr_array((np.ones(count), (rows, np.arange(count))), (m, count))
    elastic = replace(
        model,
        matrix=sparse.hstack([model.matrix, slack, -slack], format="csr"),
        lower=np.append(model.lower, np.zeros(2 * count)),
        upper=np.append(model.upper, np.full(2 * count, np.inf)),
        integer=np.append(model.integer, np.zeros(2 * count, bool)),
    )
    x = _minimum(elastic, np.append(np.zeros(n), np.ones(2 * count))) if count else None
    if x is None or not (shortages := x[n : n + count] - x[n + count :]).any():
        return None
    at = int(abs(shortages).argmax())
    return int(rows[at]), float(shortages[at])


def _minimum(model: Constraints, costs: Floats) -> Floats | None:
    x: Floats = LinearSolver(Program.scaled(model), costs, _SECONDS).solve(costs[None]).solutions[0]
    return None if np.isnan(x).any() else x
