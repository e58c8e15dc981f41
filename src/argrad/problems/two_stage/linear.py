"""The hooks of a two-stage problem whose model is a MILP."""

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from argrad._runtime.answers import Answers, Floats, Status
from argrad.errors import InputError
from argrad.problems._milp import MILP
from argrad.problems.request import Data
from argrad.problems.two_stage import diagnosis
from argrad.problems.two_stage.batches import Valued, among_invalid, once, scattered, taken
from argrad.problems.two_stage.stages import Stages
from argrad.solvers.two_stage import gradients
from argrad.solvers.two_stage.extensive import ExtensiveSolver, copy_rows, held
from argrad.solvers.two_stage.program import Fields, Numbers, Recourse, of_rows, placed

if TYPE_CHECKING:
    from argrad.solvers.two_stage.solver import CompiledSolver

MAX_SIZE = 50_000_000  # rows, columns and entries of one instance's extensive form
_FLOAT32 = 2.0**-23


class LinearStages:
    def __init__(self, model: MILP, stages: Stages) -> None:
        self.stages, self.program = stages, stages.program
        self._sign, self._offset = 1.0 if model.sense == "min" else -1.0, model.offset
        self._extensive = ExtensiveSolver(self.program)

    @cached_property
    def _solver(self) -> "ExtensiveSolver | CompiledSolver":
        if self.program.integer[self.program.first_columns :].any():
            return self._extensive
        from argrad.solvers.two_stage.solver import CompiledSolver  # Numba is slow to import

        return CompiledSolver(self._extensive)

    def _known(self, data: Data) -> Numbers:
        numbers = self.program.numbers
        for name, x in data.items():
            numbers = placed(numbers, self.stages.data[name], x[0] if len(once(x)) == 1 else x)
        return numbers

    def first_stage(self, scenarios: Floats, probabilities: Floats, data: Data) -> Answers:
        matrix, known = self.program.matrix, self._known(data)
        each = sum(matrix.shape) + matrix.nnz - int(matrix.indptr[self.program.first_rows])
        if (count := int(np.count_nonzero(once(probabilities), axis=1).max())) * each > MAX_SIZE:
            raise InputError(
                f"An instance has {count:,} scenarios, but this model can take {MAX_SIZE // each:,}"
                f" ({MAX_SIZE:,} rows, columns and entries in all). Pass a sample of them."
            )
        (rows,) = np.nonzero(_are_valid(known, len(scenarios)))
        arrays = [_wide(taken(x, rows)) for x in (scenarios, probabilities)]
        found = self._solver.first_stage(*arrays, of_rows(known, rows))  # type: ignore[call-arg, arg-type]
        return among_invalid(found, rows, len(scenarios))

    def recourse(
        self, decision: Floats, outcome: Floats, data: Data, with_gradients: bool
    ) -> Valued:
        program, known, count = self.program, self._known(data), len(decision)
        n1, (x, faults) = program.first_columns, diagnosis.checked(program, known, decision)
        (rows,) = np.nonzero(_are_valid(known, count) & ~faults.any(1))
        known, outcome = of_rows(known, rows), _wide(taken(outcome, rows))
        found = self._completed(x[rows], outcome, known, with_gradients, decision.itemsize < 8)
        numbers, w = placed(known, program.uncertain, outcome), found.answers.solutions
        values = self._sign * (numbers.costs * w).sum(1) + self._offset
        slopes: Data = {}
        if with_gradients:
            each = gradients.of_least_cost(program, numbers, found)
            slopes = {"decision": each.lower[:, :n1] + each.upper[:, :n1]}
            each.lower[:, :n1] = each.upper[:, :n1] = 0.0
            slopes["outcome"] = gradients.gathered(each, program.uncertain, outcome.shape[1])
            slopes |= self._of_data(each, data)
        found.answers.solutions = w[:, n1:]
        return Valued(
            scattered(values, rows, count),
            among_invalid(found.answers, rows, count),
            {name: scattered(self._sign * d, rows, count) for name, d in slopes.items()},
        )

    def _completed(
        self, x: Floats, outcome: Floats, known: Numbers, with_duals: bool, is_coarse: bool = False
    ) -> Recourse:
        """Rounding may cost a decision its recourse, or in float32 a unit of an integer one."""
        n1, integer = self.program.first_columns, self.program.integer

        def within(rows: NDArray[np.intp], relative: float, absolute: float = 0.0) -> Recourse:
            give = (relative * abs(x[rows]) + absolute) * ~integer[:n1]
            own = (outcome[rows], of_rows(known, rows), with_duals)
            return self._extensive.recourse_within(x[rows] - give, x[rows] + give, *own)

        if is_coarse and integer[n1:].any() and not integer[:n1].all():
            found = within(np.arange(len(x)), _FLOAT32)
        else:
            found = self._solver.recourse(x, outcome, known, with_duals)
        if len(rows := np.flatnonzero(found.answers.status == Status.INFEASIBLE)):
            again = within(rows, diagnosis.ROUNDING, diagnosis.FLOOR)
            copy_rows(again.answers, found.answers, rows)
            if found.duals is not None:
                found.duals[rows] = again.duals
        return found

    def pullback(
        self,
        upstream: Floats,
        decision: Floats,
        scenarios: Floats,
        probabilities: Floats,
        data: Data,
    ) -> Data:
        def recourse(x: Floats, outcome: Floats, known: Numbers) -> Floats:
            return self._completed(x, outcome, known, False).answers.solutions

        slopes = {name: np.zeros(x.shape) for name, x in ({"scenarios": scenarios} | data).items()}
        given = (upstream, decision, _wide(scenarios), probabilities, self._known(data))
        for rows, kept, each in gradients.of_decision(self._extensive, recourse, *given):
            own = gradients.gathered(each, self.program.uncertain, scenarios.shape[2])
            slopes["scenarios"][kept] = own
            for name, d in self._of_data(Fields(*[x.sum(1) for x in each]), data).items():
                slopes[name][rows] = d
        return slopes

    def _of_data(self, each: Numbers, data: Data) -> Data:
        places = self.stages.data
        return {
            name: gradients.gathered(each, places[name], x.shape[1]) for name, x in data.items()
        }

    def explain_solve(
        self, status: Status, scenarios: Floats, probabilities: Floats, data: Data
    ) -> str:
        known = self._known({name: x[None] for name, x in data.items()})
        if status == Status.INVALID_DATA:
            return self._invalid(data)
        (kept,) = probabilities.nonzero()
        each = placed(known, self.program.uncertain, scenarios[kept])
        form = self._extensive.form(len(kept), self.program.cvar)
        numbers = form.numbers(each, probabilities[kept])
        return diagnosis.Diagnosis(self.stages, form, numbers, kept).of(status)

    def explain_objective(
        self, status: Status, decision: Floats, outcome: Floats, data: Data
    ) -> str:
        known = self._known({name: x[None] for name, x in data.items()})
        if status == Status.INVALID_DATA:
            return self._invalid(data) or diagnosis.of_decision(self.stages, known, decision)
        x = diagnosis.checked(self.program, known, decision[None])[0][0]
        numbers = held(self.program, placed(known, self.program.uncertain, outcome), x, x)
        return diagnosis.Diagnosis(self.stages, self._extensive.form(1, 0.0), numbers).of(status)

    def _invalid(self, data: Data) -> str:
        for name, x in data.items():
            places = self.stages.data[name]
            for faults, place in zip(_faults(self._known({name: x[None]})), places, strict=True):
                for at in place.of[faults[place.at]]:
                    return (
                        f"has {x[at]} at {name}[{at}]. Pass a number there. Only a limit that "
                        "does not apply may be infinite."
                    )
        return ""


def _wide(x: Floats) -> Floats:
    return x if x.dtype == np.float64 else np.broadcast_to(once(x).astype(np.float64), x.shape)


def _faults(known: Numbers) -> list[NDArray[np.bool_]]:
    sides = [known.lower, -known.upper, known.row_lower, -known.row_upper]
    return [~(x < np.inf) for x in (abs(known.costs), *sides, abs(known.entries))]


def _are_valid(known: Numbers, count: int) -> NDArray[np.bool_]:
    is_valid = np.ones(count, bool)
    for faults in _faults(known):
        is_valid &= ~faults.any(-1)
    return is_valid
