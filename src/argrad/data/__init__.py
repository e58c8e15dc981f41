"""Datasets of costs with their optimal decisions, and the standard synthetic data."""

from argrad.data._dataset import DecisionDataset
from argrad.data._generators import (
    Synthetic,
    cvrp,
    knapsack,
    portfolio,
    shortest_path,
    spanning_tree,
    tsp,
)
from argrad.data._terrain import terrain

__all__ = [
    "DecisionDataset",
    "Synthetic",
    "cvrp",
    "knapsack",
    "portfolio",
    "shortest_path",
    "spanning_tree",
    "terrain",
    "tsp",
]
