"""Minimisers of convex programs, with their true gradients."""

from argrad.argmin._convex import ConvexLayer
from argrad.argmin._qp import QPInfo, Sparse, qp, qp_info
from argrad.argmin.unrolled import unrolled_qp

__all__ = ["ConvexLayer", "QPInfo", "Sparse", "qp", "qp_info", "unrolled_qp"]
