"""Costs for routing problems, and tours by brute force."""

import itertools

import numpy as np

KINDS = ["euclidean", "negative", "tied", "clustered", "forbidden"]


def distances(points):
    points = np.asarray(points, float)
    return np.linalg.norm(points[..., None, :] - points[..., None, :, :], axis=-1)


def random_matrix(kind, n, rng):
    if kind in ("euclidean", "clustered"):
        centres = rng.random((4, 2))[rng.integers(4, size=n)] * 30 * (kind == "clustered")
        return distances(centres + rng.random((n, 2)))
    matrix = rng.integers(3, size=(n, n)) * 1.0 if kind == "tied" else rng.normal(size=(n, n))
    if kind == "forbidden":
        matrix[rng.random((n, n)) > min(0.6, 5 / n)] = np.inf
    return np.triu(matrix, 1) + np.triu(matrix, 1).T


def length(matrix, tours):
    return matrix[tours, np.roll(tours, -1, axis=-1)].sum(-1)


def shortest(matrix, customers):
    """Of all orders of the customers, from node 0 and back."""
    orders = np.array([(0, *order) for order in itertools.permutations(customers)])
    return length(matrix, orders).min()
