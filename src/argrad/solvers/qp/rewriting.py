"""Programs made from others. Those come from `Programs.select`, with each argument written out."""

from typing import Any

import numpy as np

from argrad._runtime.answers import Floats, Integers
from argrad.solvers.qp.programs import MATRICES, Pattern, Programs, Units
from argrad.solvers.qp.state import BALANCED, DENSE


@np.errstate(all="ignore")  # what overflows fails its check
def in_units(programs: Programs, units: Units) -> Programs:
    (factors, gain), (_, first, m), given = units, programs.layout[:3], programs.arrays
    columns = factors[:, m:]
    arrays = {6: given[6] / columns, 7: given[7] / columns}
    for which, rows in zip(
        MATRICES, (gain * columns, factors[:, :first], factors[:, first:m]), strict=True
    ):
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
    arrays = {which: np.zeros_like(given[which]) for which in (0, 1)}
    for which, sign in ((3, 1), (6, -1), (7, 1)):
        arrays[which] = np.where(sign * given[which] > limit, sign * np.inf, given[which])
    return programs.having(arrays)


def holding(programs: Programs, held: Any, levels: Floats, keeps_others: bool) -> Programs:
    """With the constraints that are `held` as equalities, at their `levels`.

    The last m rows are the old ones, with zeros for an inequality that is not held.
    """
    (n, first, m), given, patterns = programs.layout[:3], programs.arrays, dict(programs.patterns)
    arrays = given | {5: np.where(held[:, :m], levels[:, :m], 0.0)}
    if 2 in patterns or 4 in patterns:
        (ub, *of_ub), (eq, rows, columns) = (_listed(programs, which) for which in (2, 4))
        patterns[4] = Pattern(np.r_[of_ub[0], first + rows], np.r_[of_ub[1], columns], (m, n))
        arrays[4] = np.hstack((ub * held[:, of_ub[0]], eq))
    else:
        arrays[4] = np.concatenate((given[2] * held[:, :first, None], given[4]), 1)
    for which, none in ((6, -np.inf), (7, np.inf)):
        arrays[which] = np.where(held[:, m:], levels[:, m:], given[which] if keeps_others else none)
    if keeps_others:
        arrays[3] = np.where(held[:, :first], np.inf, given[3])
    else:
        del arrays[2], arrays[3]
        first, _ = 0, patterns.pop(2, None)
    layout = programs.layout._replace(inequalities=first, m=first + m)
    return Programs(layout, programs.batch, arrays, patterns)


def _listed(programs: Programs, which: int) -> tuple[Floats, Integers, Integers]:
    """A matrix's entries, rows and columns."""
    array = programs.arrays[which]
    if pattern := programs.patterns.get(which):
        return array, pattern.rows, pattern.columns
    rows, columns = array.any(0).nonzero()
    return array[:, rows, columns], rows, columns
