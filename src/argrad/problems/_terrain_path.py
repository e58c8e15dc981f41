"""The cheapest way across a map."""

from functools import cached_property

from argrad._runtime.answers import Status
from argrad._runtime.batch import Kernel
from argrad.problems.base import Problem, check_sides
from argrad.problems.on_gpu import OnGpu
from argrad.problems.request import Data
from argrad.solvers.feasibility import is_trail
from argrad.solvers.graph.terrain import terrain_path


class TerrainPath(Problem):
    """The cheapest path of cells from the first corner to the last (Vlastelica et al., 2020).

    Costs and solutions are (..., rows, columns). A step goes to any of the 8 neighbours. Each cell
    on the path, both ends included, adds its cost and is 1 in the solution. Of equally cheap paths,
    one with the fewest cells is chosen. A cost of +inf is a wall, though a diagonal step may pass
    between two. The `cost_floor` is 0: in `solve`, a negative cost between the ends is an error.

    Args:
        shape: (rows, columns), or n for a square.

    Example:
        >>> ag.problems.TerrainPath((2, 3)).solve([[1.0, 9, 9], [9, 1, 1]])
        array([[1., 0., 0.],
               [0., 1., 1.]])
    """

    cost_floor = 0.0
    _on_gpu = OnGpu()

    def __init__(self, shape: int | tuple[int, int]) -> None:
        rows, columns = sides = check_sides(shape, "a terrain")
        room = 2 * (rows + 2) * (columns + 2)
        kernel = Kernel(terrain_path, rows * columns, table=[sides], reals=room, integers=room)
        self._define((sides,), sides, "min", _kernel=kernel)

    @cached_property
    def _checker(self) -> Kernel:
        return Kernel(is_trail, self._size, table=[self.shape], integers=self._size)

    def _explain(self, status: Status, data: Data) -> str:
        if status == Status.INFEASIBLE:
            return "is infeasible: every path between the corners has a cell of infinite cost."
        cell = 1 + int(data["costs"][1:-1].argmin())
        which = f"{data['costs'][cell]:g} at {list(divmod(cell, self.shape[1]))}"
        return f"has a negative cost of {which}: cells cost 0 or more. `decide` lifts them to 0."
