"""What is decided: a feasible set, a sense, and an exact `solve` for batches of costs."""

from argrad.problems._assignment import Assignment
from argrad.problems._base import Problem, SolveInfo
from argrad.problems._knapsack import Knapsack
from argrad.problems._milp import MILP
from argrad.problems._oracle import Oracle
from argrad.problems._shortest_path import ShortestPath
from argrad.problems._top_k import TopK
from argrad.solvers.answers import Status

__all__ = [
    "MILP",
    "Assignment",
    "Knapsack",
    "Oracle",
    "Problem",
    "ShortestPath",
    "SolveInfo",
    "Status",
    "TopK",
]
