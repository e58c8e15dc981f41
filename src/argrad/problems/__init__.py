"""What is decided: a feasible set, a sense, and an exact `solve` for batches of costs."""

from typing import TYPE_CHECKING

from argrad._runtime.lazy import on_first_use

if TYPE_CHECKING:
    from argrad._runtime.answers import Status
    from argrad.problems._assignment import Assignment
    from argrad.problems._cvrp import CVRP
    from argrad.problems._embed import embed
    from argrad.problems._knapsack import Knapsack
    from argrad.problems._mapped import Mapped
    from argrad.problems._milp import MILP
    from argrad.problems._oracle import Oracle
    from argrad.problems._portfolio import Portfolio
    from argrad.problems._shortest_path import ShortestPath
    from argrad.problems._spanning_tree import SpanningTree
    from argrad.problems._terrain_path import TerrainPath
    from argrad.problems._top_k import TopK
    from argrad.problems._tsp import TSP
    from argrad.problems.base import Problem, SolveInfo
    from argrad.problems.batch.base import Batch
    from argrad.problems.io.from_model import from_model
    from argrad.problems.io.read import read
    from argrad.problems.two_stage.newsvendor import Newsvendor
    from argrad.problems.two_stage.plan import TwoStage
    from argrad.problems.wrappers.parallel import Parallel
    from argrad.problems.wrappers.solution_pool import SolutionPool
else:
    __getattr__, __dir__ = on_first_use(__name__)

__all__ = [
    "CVRP",
    "MILP",
    "TSP",
    "Assignment",
    "Batch",
    "Knapsack",
    "Mapped",
    "Newsvendor",
    "Oracle",
    "Parallel",
    "Portfolio",
    "Problem",
    "ShortestPath",
    "SolutionPool",
    "SolveInfo",
    "SpanningTree",
    "Status",
    "TerrainPath",
    "TopK",
    "TwoStage",
    "embed",
    "from_model",
    "read",
]
