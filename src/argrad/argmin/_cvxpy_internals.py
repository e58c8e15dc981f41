"""All that argrad uses of CVXPY's undocumented API. `_canonical` probes where this fails."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from argrad.argmin._affine import Terms, offsets
from argrad.argmin._attributes import is_symmetric

if TYPE_CHECKING:
    from cvxpy import Parameter, Problem


def read_tensors(problem: Problem, parameters: Sequence[Parameter]) -> list[Terms]:
    """P, q and [A b] of `Canonical`, from the tensors that CVXPY keeps for a DPP problem."""
    from cvxpy.reductions.cvx_attr2constr import lower_value

    data, chain, _ = problem.get_problem_data("CLARABEL")
    program, renamed, starts = data["param_prob"], chain.compose_param_id_map(), offsets(parameters)
    # The map from theta to CVXPY's own vector, which leaves out what attributes imply.
    last, columns = program.total_param_size, program.param_id_to_col
    rows, sources = [np.array([last, last])], [starts[[-1, -1]]]
    for p, start in zip(parameters, starts, strict=False):
        if (name := renamed.get(p.id, [p.id])[0]) in columns:
            index = start + np.arange(p.size).reshape(p.shape)
            for half in (index, index.mT if is_symmetric(p) else index):
                sources.append(np.ravel(lower_value(p, half) if name != p.id else half, order="F"))
                rows.append(columns[name] + np.arange(sources[-1].size))
    places = (np.concatenate(rows), np.concatenate(sources))
    theta = sparse.csr_array((np.full(len(places[0]), 0.5), places), (last + 1, starts[-1] + 1))

    def terms(tensor: sparse.sparray | None, height: int) -> Terms:
        """A row of the tensor is an entry of the matrix, in Fortran order. Most are empty."""
        listed = sparse.coo_array((0, last + 1) if tensor is None else tensor)
        entries, kept = np.unique(listed.row.astype(np.int64), return_inverse=True)
        short = sparse.csr_array((listed.data, (kept, listed.col)), (len(entries), last + 1))
        (product := (short @ theta).tocsc().tocoo()).eliminate_zeros()
        column, row = np.divmod(entries[product.row], height)
        return Terms(row, column, product.col.astype(np.int64), product.data)

    m, n = data["A"].shape
    return [terms(program.P, n), terms(program.q, n + 1), terms(program.A, m)]
