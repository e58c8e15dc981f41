"""Batches of different instances, each beside the same problems built one by one."""

from functools import cache

import numpy as np

from argrad.problems import MILP, TSP, Assignment, Batch, Knapsack, Oracle, ShortestPath, TopK


def random_arcs(rng, nodes, is_cyclic):
    """A chain from the first node to the last, and as many other arcs again, shuffled."""
    chain = np.column_stack([np.arange(nodes - 1), np.arange(1, nodes)])
    others = np.array([rng.choice(nodes, 2, replace=False) for _ in range(nodes)])
    return rng.permutation(np.vstack([chain, others if is_cyclic else np.sort(others)]))


def from_graphs(graphs):
    ptr = np.cumsum([0, *[x.arcs.max() + 1 for x in graphs]])
    edge_index = np.vstack([x.arcs + first for x, first in zip(graphs, ptr, strict=False)]).T
    ends = np.array([[x.source, x.target] for x in graphs]).T + ptr[:-1]
    return Batch.from_edges(edge_index, ptr, *ends)


def paths(rng, count):
    """Cyclic graphs, acyclic ones and grids in turn."""
    graphs = [
        ShortestPath.grid(2 + i % 2, n // 2)
        if i % 3 == 2
        else ShortestPath(random_arcs(rng, n, i % 3 == 0), 0, n - 1)
        for i, n in enumerate(rng.integers(4, 10, count).tolist())
    ]
    return from_graphs(graphs), graphs


def knapsacks(rng, count, resources=()):
    weights = [rng.uniform(1, 5, (*resources, n)) for n in rng.integers(2, 10, count)]
    capacity = np.array([0.45 * x.sum(-1) for x in weights])
    offsets = np.cumsum([0, *[x.shape[-1] for x in weights]])
    flat = np.concatenate(weights, -1)
    batch = Batch.from_offsets(Knapsack(), offsets, weights=flat, capacity=capacity)
    return batch, list(map(Knapsack, weights, capacity))


def top_ks(rng, count):
    sizes = rng.integers(1, 9, count)
    batch = Batch.from_offsets(TopK(k=3), np.cumsum([0, *sizes]))
    return batch, [TopK(n, min(n, 3)) for n in sizes]


def assignments(rng, count):
    sizes = rng.integers(2, 5, (count, 2))
    return Batch.from_sizes(Assignment, sizes), [Assignment(tuple(x)) for x in sizes]


def tours(rng, count):
    sizes = rng.integers(4, 8, count)
    return Batch.from_sizes(TSP, sizes), list(map(TSP, sizes))


def mixed(rng, count):
    """Both senses, with and without a floor, compiled or not."""
    problems = [
        MILP([(np.array([[2.0, 3, 4, 1]]), -np.inf, 5)], (0, 1), True, "max"),
        Oracle(lambda c: np.eye(3)[c.argmin()], 3, "min"),
        *[x for family in (paths, knapsacks, assignments) for x in family(rng, count // 3)[1]],
    ][:count]
    return Batch(problems), problems


FAMILIES = {
    "paths": paths,
    "knapsacks": knapsacks,
    "two resources": lambda rng, count: knapsacks(rng, count, (2,)),
    "top k": top_ks,
    "assignments": assignments,
    "tours": tours,
    "mixed": mixed,
}


@cache
def family(name, count=64):
    return FAMILIES[name](np.random.default_rng(count), count)


def parts(problems, x):
    """A flat array (..., size) in the shape of each problem."""
    stops = np.cumsum([np.prod(problem.shape) for problem in problems])
    pairs = zip(problems, np.split(x, stops[:-1], -1), strict=True)
    return [y.reshape(y.shape[:-1] + problem.shape) for problem, y in pairs]


def joined(problems, arrays):
    """The results of a loop, in the layout of a batch."""
    pairs = zip(problems, arrays, strict=True)
    return np.concatenate([x.reshape(*x.shape[: -len(p.shape)], -1) for p, x in pairs], -1)
