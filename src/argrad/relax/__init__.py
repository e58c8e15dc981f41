"""Differentiable relaxations of matching, sorting, ranking and selection."""

from argrad.relax._divergence import sinkhorn_divergence
from argrad.relax._gumbel_sinkhorn import gumbel_sinkhorn
from argrad.relax._rounding import round_to_permutation
from argrad.relax._sinkhorn import entropic_cost, sinkhorn
from argrad.relax._sorting import soft_rank, soft_sort, soft_topk, sparsemax

__all__ = [
    "entropic_cost",
    "gumbel_sinkhorn",
    "round_to_permutation",
    "sinkhorn",
    "sinkhorn_divergence",
    "soft_rank",
    "soft_sort",
    "soft_topk",
    "sparsemax",
]
