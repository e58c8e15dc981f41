"""Smooth stand-ins for matching, sorting, ranking and selection."""

from argrad.relax._sinkhorn import entropic_cost, sinkhorn
from argrad.relax._sorting import soft_rank, soft_sort, soft_topk, sparsemax

__all__ = ["entropic_cost", "sinkhorn", "soft_rank", "soft_sort", "soft_topk", "sparsemax"]
