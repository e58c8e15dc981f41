"""Projection onto the convex hull of listed points, by another method than argrad's."""

import numpy as np
from scipy import linalg, optimize


def nearest(points, target):
    """The hull's nearest point, and the matrix that projects onto the face that it exposes."""
    flat = points.reshape(len(points), -1)
    offsets = flat - target.ravel()
    # The least |offsets' u|^2 + (1 - sum(u))^2 over u >= 0 is at a multiple of the weights.
    system = np.vstack([offsets.T, np.ones(len(flat))])
    weights = optimize.nnls(system, np.eye(len(system))[-1], maxiter=10_000)[0]
    w = weights @ flat / weights.sum()
    slopes = (flat - w) @ (w - target.ravel())
    tied = flat[slopes < 1e-9]
    basis = linalg.orth((tied - tied[0]).T)
    w = tied[0] + basis @ (basis.T @ (target.ravel() - tied[0]))
    return w.reshape(target.shape), basis @ basis.T
