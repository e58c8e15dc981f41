"""The kernels that match rows to columns, each with the workspace that it needs."""

from argrad._runtime.batch import Kernel
from argrad.solvers.graph.assignment import assignment
from argrad.solvers.graph.greedy_matching import greedy_matching


def matching_kernel(method: str, rows: int, columns: int) -> Kernel:
    """`method` is "exact" or "greedy"."""
    size, longer, table = rows * columns, max(rows, columns), [[rows, columns]]
    if method == "greedy":
        return Kernel(greedy_matching, size, table=table, integers=2 * (rows + columns))
    reals = 7 * longer + 40 + size * (rows > columns)
    return Kernel(assignment, size, table=table, reals=reals, integers=3 * longer)
