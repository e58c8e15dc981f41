"""Programs made from others. Those come from `Programs.select`, with each argument written out."""

import numpy as np

from argrad._runtime.answers import Floats, Integers
from argrad.solvers.qp.plan import A_EQ, A_UB, B_EQ, B_UB, HESSIAN, LINEAR, LOWER, UPPER
from argrad.solvers.qp.programs import MATRICES, Arrays, Mask, Pattern, Programs, Scaling
from argrad.solvers.qp.state import BALANCED, DENSE


@np.errstate(all="ignore")  # what overflows fails its check
def rescaled(programs: Programs, scaling: Scaling) -> Programs:
    (factors, gain), (_, first, m), given = scaling, programs.layout[:3], programs.arrays
    columns = factors[:, m:]
    arrays: Arrays = {which: given[which] / columns for which in (LOWER, UPPER)}
    row_factors = gain * columns, factors[:, :first], factors[:, first:m]
    for which, rows in zip(MATRICES, row_factors, strict=True):
        if pattern := programs.patterns.get(which):
            arrays[which] = given[which] * rows[:, pattern.rows] * columns[:, pattern.columns]
        else:
            arrays[which] = given[which] * rows[:, :, None] * columns[:, None, :]
        arrays[which + 1] = given[which + 1] * rows
    return Programs(programs.layout, programs.batch, arrays, programs.patterns, BALANCED)


def densified(programs: Programs) -> Programs:
    """For the dense kernel alone."""
    arrays = programs.arrays | {which: programs.dense(which) for which in programs.patterns}
    return Programs(programs.layout._replace(dense=1), programs.batch, arrays, {}, DENSE)


def near_constraints(programs: Programs, limit: Floats) -> Programs:
    """With no objective, and no inequality or bound that is looser than `limit`."""
    given = programs.arrays
    arrays = {which: np.zeros_like(given[which]) for which in (HESSIAN, LINEAR)}
    for which, sign in ((B_UB, 1), (LOWER, -1), (UPPER, 1)):
        arrays[which] = np.where(sign * given[which] > limit, sign * np.inf, given[which])
    return programs.replace(arrays)


def with_equalities(programs: Programs, held: Mask, levels: Floats, keeps_others: bool) -> Programs:
    """With the constraints that are `held` as equalities, at their `levels`.

    The last m rows are the old ones, with zeros for an inequality that is not held.
    """
    (n, first, m), given, patterns = programs.layout[:3], programs.arrays, dict(programs.patterns)
    arrays = given | {B_EQ: np.where(held[:, :m], levels[:, :m], 0.0)}
    if A_UB in patterns or A_EQ in patterns:
        (ub, *of_ub), (eq, rows, columns) = (_listed(programs, which) for which in (A_UB, A_EQ))
        patterns[A_EQ] = Pattern(np.r_[of_ub[0], first + rows], np.r_[of_ub[1], columns], (m, n))
        arrays[A_EQ] = np.hstack((ub * held[:, of_ub[0]], eq))
    else:
        arrays[A_EQ] = np.concatenate((given[A_UB] * held[:, :first, None], given[A_EQ]), 1)
    for which, none in ((LOWER, -np.inf), (UPPER, np.inf)):
        arrays[which] = np.where(held[:, m:], levels[:, m:], given[which] if keeps_others else none)
    if keeps_others:
        arrays[B_UB] = np.where(held[:, :first], np.inf, given[B_UB])
    else:
        del arrays[A_UB], arrays[B_UB]
        first, _ = 0, patterns.pop(A_UB, None)
    layout = programs.layout._replace(inequalities=first, m=first + m)
    return Programs(layout, programs.batch, arrays, patterns)


def _listed(programs: Programs, which: int) -> tuple[Floats, Integers, Integers]:
    """A matrix's entries, rows and columns."""
    array = programs.arrays[which]
    if pattern := programs.patterns.get(which):
        return array, pattern.rows, pattern.columns
    rows, columns = np.nonzero(array.any(0))
    return array[:, rows, columns], rows, columns
