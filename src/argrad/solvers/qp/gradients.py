"""The adjoint of a solve: Qu + A'v = g and Au = h, on the active constraints.

The kernels reuse their factors. A row that has none, or whose u fails its check, is solved as what
that system also is: the program min u'Qu / 2 - g'u, with the active constraints as equalities.
"""

import numpy as np

from argrad._runtime.answers import STALLED, Floats, Status
from argrad.solvers.qp.plan import LINEAR, LOWER, UPPER, scatter_gradients
from argrad.solvers.qp.programs import Mask, Programs, are_optimal, probe
from argrad.solvers.qp.rewriting import rescaled, with_equalities
from argrad.solvers.qp.solver import in_parts, solve
from argrad.solvers.qp.state import BY_KERNEL, UNSOLVED

_OPTIMAL = Status.OPTIMAL.value


def pull_back(
    programs: Programs, records: Floats, h: Floats | None = None
) -> tuple[Floats, list[int]]:
    """With g in the place of q: what `write_gradients` writes, and the rows that have none.

    h is the gradient in the multipliers. With no cones, it needs the program above.
    """
    has_cones = bool(programs.layout.cones)
    gradients, status = programs.run_adjoints(records, h if has_cones else None)
    if h is not None and not has_cones:
        status[h.any(1)] = STALLED
    if are_optimal(status):
        return gradients, []
    doubtful, flat = np.flatnonzero((status != _OPTIMAL) & (records[:, 0] != UNSOLVED)), []
    if has_cones:
        return gradients, doubtful.tolist()
    for rows in in_parts(programs, doubtful):
        side = programs.layout.parts(records)[2][rows]
        face = _face(programs.select(rows), side, 0.0 if h is None else h[rows].astype(float))
        found, codes = solve(face, False)
        u, v, _ = face.layout.parts(found)
        scatter_gradients(gradients, records, rows, -u, v)
        if codes is not None:  # a g that is not finite leaves NaN, as in any framework
            flat += rows[(codes != _OPTIMAL) & (codes != Status.INVALID_DATA)].tolist()
    gradients[flat] = 0.0
    return gradients, flat


def are_singular(programs: Programs, records: Floats, wanted: Mask) -> Mask:
    """Of the `wanted` rows, those with many minimisers or with dependent active inequalities."""
    layout, singular = programs.layout, np.zeros(programs.rows, bool)
    (n, first, m), wanted = layout[:3], wanted & (records[:, 0] != UNSOLVED)
    # The dense kernel's working set is independent, so only a flat direction is left to find.
    if (is_dense := records[:, 0] == BY_KERNEL).any():
        status = programs.replace({LINEAR: probe(n)}).run_adjoints(records)[1]
        wanted &= ~is_dense | (status != _OPTIMAL)
    for rows in in_parts(programs, np.flatnonzero(wanted)):
        some, side = programs.select(rows), layout.parts(records)[2][rows]
        some = rescaled(some, some.scaling())
        shifts = (side != 0) * probe(m + n)
        shifts[:, first:m] = 0.0
        shifts[:, m:] *= some.arrays[LOWER] < some.arrays[UPPER]
        codes = solve(_face(some.replace({LINEAR: probe(n)}), side, shifts), False)[1]
        singular[rows] = False if codes is None else codes != _OPTIMAL
    return singular


def _face(programs: Programs, side: Floats, levels: Floats | float) -> Programs:
    negated = programs.replace({LINEAR: -programs.arrays[LINEAR]})
    return with_equalities(
        negated, side != 0, np.broadcast_to(levels, side.shape), keeps_others=False
    )
