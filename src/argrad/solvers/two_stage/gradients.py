"""Derivatives of a two-stage linear program in its numbers, from duals and optimal bases."""

from collections.abc import Callable, Iterator

import numpy as np
from scipy import sparse

from argrad._runtime.answers import Floats, Integers
from argrad.solvers.milp.scaling import rows_of_entries
from argrad.solvers.two_stage.extensive import ExtensiveSolver
from argrad.solvers.two_stage.program import (
    Fields,
    Numbers,
    Placements,
    Recourse,
    TwoStageProgram,
    of_rows,
    placed,
)


def gathered(gradients: Numbers, placements: Placements, size: int) -> Floats:
    """The gradient for the values that `placed` took, from that for its result."""
    total = np.zeros((*gradients.lower.shape[:-1], size))
    for field, place in zip(gradients, placements, strict=True):
        total[..., place.of] += place.factor * field[..., place.at]  # within a field, none repeats
    return total


def of_least_cost(program: TwoStageProgram, numbers: Numbers, recourse: Recourse) -> Numbers:
    """For a flat batch. That in x is the sum of those in its two bounds."""
    matrix, w, duals = program.matrix, recourse.answers.solutions, recourse.duals
    assert duals is not None
    each, count = duals[:, rows_of_entries(matrix)], matrix.nnz
    by_column = sparse.csr_array(
        (np.ones(count), matrix.indices, np.arange(count + 1)), (count, matrix.shape[1])
    )
    reduced = numbers.costs - (each * numbers.entries) @ by_column
    sides = [bound(x, 0.0) for x in (reduced, duals) for bound in (np.maximum, np.minimum)]
    return Fields(*[w, *sides, -each * w[:, matrix.indices]])


def of_decision(
    extensive: ExtensiveSolver,
    recourse: Callable[[Floats, Floats, Numbers], Floats],
    upstream: Floats,
    decision: Floats,
    scenarios: Floats,
    probabilities: Floats,
    known: Numbers,
) -> Iterator[tuple[Integers, tuple[Integers, Integers], Numbers]]:
    """Of upstream'x: for each group of instances, those in each kept scenario's numbers.

    The basis is one of the `decision` that was given, whichever solver found it. `recourse`
    completes that to each scenario's (x, y).
    """
    from argrad.solvers.milp.sensitivity import pull_back

    program = extensive.program
    for form, rows, kept in extensive.groups(probabilities):
        outcomes, weights, repeated = scenarios[kept], probabilities[kept], rows.repeat(form.count)
        each = placed(of_rows(known, rows[:, None]), program.uncertain, outcomes)
        flat = outcomes.reshape(len(repeated), -1)
        solutions = recourse(decision[repeated], flat, of_rows(known, repeated))
        point = form.point(solutions.reshape(*weights.shape, -1), each.costs, weights)
        numbers, wanted = form.numbers(each, weights), np.zeros_like(point)
        wanted[:, : program.first_columns] = upstream[rows]
        found = pull_back(form.constraints(numbers), numbers.costs, point, wanted, numbers.entries)
        sides = (found.lower, found.upper, found.row_lower, found.row_upper)
        yield (
            rows,
            kept,
            form.pull_back(Fields(point, *sides, found.entries(form.rows, form.columns))),
        )
