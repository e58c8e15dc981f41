"""Small problems, and all their solutions by brute force."""

import itertools

import numpy as np

from argrad.problems import MILP, Knapsack, ShortestPath

DIAMOND_ARCS = [(0, 1), (1, 3), (0, 2), (2, 3)]
UPPER, LOWER = [1, 1, 0, 0], [0, 0, 1, 1]
WEIGHTS, CAPACITY = np.array([[7, 6, 5, 4, 4, 3], [3, 5, 6, 4, 2, 3]]), np.array([15, 12])


def diamond(*more_arcs):
    return ShortestPath([*DIAMOND_ARCS, *more_arcs], 0, 3)


def diamond_milp():
    balance = [-1, 0, 0, 1]
    incidence = [[(head == v) - (tail == v) for tail, head in DIAMOND_ARCS] for v in range(4)]
    return MILP((incidence, balance, balance), (0, 1), 1)


def small_knapsack():
    return Knapsack(WEIGHTS, CAPACITY)


def knapsack_milp(weights=WEIGHTS, capacity=CAPACITY):
    return MILP((np.atleast_2d(weights), -np.inf, capacity), (0, 1), 1, "max")


def on_highs(problem):
    """The same MILP, solved as a large one is."""
    problem._solver._made.update({("search", varying): None for varying in (False, True)})
    return problem


def subsets(n):
    return (np.arange(2**n)[:, None] >> np.arange(n) & 1).astype(float)


def packings(weights, capacity):
    weights = np.atleast_2d(weights)
    every = subsets(weights.shape[1])
    return every[(every @ weights.T <= np.asarray(capacity) * (1 + 1e-14)).all(axis=1)]


def simple_paths(arcs, source, target):
    def extend(node, seen, used):
        if node == target:
            yield np.isin(np.arange(len(arcs)), used)
            return
        for arc, (tail, head) in enumerate(arcs):
            if tail == node and head not in seen:
                yield from extend(head, {*seen, head}, [*used, arc])

    return np.array(list(extend(source, {source}, [])), float).reshape(-1, len(arcs))


def matchings(rows, columns):
    if rows > columns:
        return matchings(columns, rows).transpose(0, 2, 1)
    return np.eye(columns)[list(itertools.permutations(range(columns), rows))]


def circuits(n):
    """The directed tours, as matrices."""
    orders = np.array([(0, *rest) for rest in itertools.permutations(range(1, n))])
    return np.eye(n)[np.take_along_axis(np.roll(orders, -1, 1), orders.argsort(), 1)]


def objectives(candidates, costs):
    """Of each candidate, for one instance. An unused infinite cost counts for nothing."""
    terms = np.where(candidates != 0, costs, 0) * candidates
    return terms.sum(axis=tuple(range(1, terms.ndim)))


def best(candidates, costs, sense="min"):
    """The optimal candidate for each instance of a batch."""
    scores = np.tensordot(costs, candidates.T.swapaxes(0, candidates.ndim - 2), candidates.ndim - 1)
    return candidates[scores.argmin(-1) if sense == "min" else scores.argmax(-1)]
