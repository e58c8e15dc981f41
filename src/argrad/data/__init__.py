"""Datasets of costs with their optimal decisions, and the standard synthetic data."""

from argrad.data._dataset import DecisionDataset
from argrad.data._generators import Synthetic, knapsack, shortest_path

__all__ = ["DecisionDataset", "Synthetic", "knapsack", "shortest_path"]
