"""Datasets of costs with their optimal decisions, and the standard synthetic data."""

from typing import TYPE_CHECKING

from argrad._runtime.lazy import on_first_use

if TYPE_CHECKING:
    from argrad.data._dataset import DecisionDataset
    from argrad.data._generators import (
        Synthetic,
        assignment,
        cvrp,
        knapsack,
        portfolio,
        shortest_path,
        spanning_tree,
        top_k,
        tsp,
    )
    from argrad.data._terrain import terrain
    from argrad.data._units import normalize_costs
else:
    __getattr__, __dir__ = on_first_use(__name__)

__all__ = [
    "DecisionDataset",
    "Synthetic",
    "assignment",
    "cvrp",
    "knapsack",
    "normalize_costs",
    "portfolio",
    "shortest_path",
    "spanning_tree",
    "terrain",
    "top_k",
    "tsp",
]
