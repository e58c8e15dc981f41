"""A large offset or a big M must not hide the small costs. Objectives are compared exactly."""

import itertools
from fractions import Fraction

import cases
import numpy as np
import pytest

from argrad import relax
from argrad.problems import CVRP, Assignment, ShortestPath, SpanningTree, TerrainPath, TopK

ROWS = 20


def listed_paths(arcs, target):
    return ShortestPath(arcs, 0, target), cases.simple_paths(arcs, 0, target)


def grid():
    return listed_paths(ShortestPath.grid(3, 10).arcs.tolist(), 29)


def acyclic():
    return listed_paths([(i, i + step) for i in range(11) for step in (1, 2)][:-1], 11)


def cyclic():
    arcs = ShortestPath.grid(2, 10).arcs.tolist()
    return listed_paths([*arcs, *((i + 10, i) for i in range(1, 9, 2))], 19)


def terrain():
    """On two rows, a best path has one cell in each column."""
    top = cases.subsets(9)
    top = top[(top[:, 0] == 1) & (top[:, -1] == 0)]
    return TerrainPath((2, 9)), np.hstack([top, 1 - top])


def assignment(rows, columns):
    return Assignment((rows, columns)), cases.matchings(rows, columns).reshape(-1, rows * columns)


def tree():
    edges, every = np.array(list(itertools.combinations(range(5), 2))), cases.subsets(10)
    incidence = np.eye(5)[edges[:, 0]] - np.eye(5)[edges[:, 1]]
    spans = np.linalg.matrix_rank(every[:, :, None] * incidence) == 4
    return SpanningTree(edges), every[spans & (every.sum(1) == 4)]


def top_k():
    return TopK(12, 10), cases.subsets(12)[cases.subsets(12).sum(1) == 10]


def routes():
    problem, plans = CVRP([0, *[1] * 5], 3, 2), []
    for order, cut in itertools.product(itertools.permutations(range(1, 6)), (2, 3)):
        uses, stops = np.zeros((6, 6)), [0, *order[:cut], 0, *order[cut:], 0]
        np.add.at(uses, (stops[:-1], stops[1:]), 1)
        plans.append((uses + uses.T)[np.triu_indices(6, 1)])
    return problem, np.unique(plans, axis=0)


PROBLEMS = {
    **{build.__name__: build for build in (grid, acyclic, cyclic, terrain, tree, top_k, routes)},
    "square": lambda: assignment(6, 6),
    "wide": lambda: assignment(4, 6),
    "tall": lambda: assignment(6, 4),
}


def families(rng, size, may_be_negative):
    def draw(*options):
        return rng.choice(options, (ROWS, size))

    small = draw(0.0, 1.0, 2.0, 3.0, 4.0)
    for offset in (1e9, 1e12, 4e15):
        yield f"offset {offset:g}", offset + small
    yield "offset, in small units", (1e9 + small) * 2.0**-50
    yield "offset with fractions", 1e14 + small / 64
    yield "several offsets", 1e12 * draw(0, 1, 2, 5) + small
    yield "nine orders", np.rint(10 ** rng.uniform(0, 9, small.shape))
    for big in (1e9, 1e18, 1e30, np.finfo(float).max):
        yield f"big M {big:g}", np.where(draw(True, False), big, small)
        if may_be_negative:
            yield f"big M of either sign {big:g}", np.where(small < 2, draw(big, -big), small)
    yield "sums that overflow", (1 + small) * 2.0**1021


@pytest.mark.slow
@pytest.mark.parametrize("name", PROBLEMS)
def test_the_answer_is_exactly_the_best_of_all(name):
    problem, every = PROBLEMS[name]()
    sign, wrong = 1 if problem.sense == "min" else -1, []
    rng, every = np.random.default_rng(0), every.astype(np.int64)
    listed = every.astype(object)
    for family, costs in families(rng, every.shape[1], problem.cost_floor is None):
        solutions = problem.solve(costs.reshape(-1, *problem.shape), on_failure="nan")
        for row, w in zip(sign * costs, solutions.reshape(ROWS, -1), strict=True):
            exact = np.array([int(Fraction(x) * 2**50) for x in row], object)
            is_listed = (every == w).all(axis=1).any()
            if not is_listed or w.astype(int).astype(object) @ exact > (listed @ exact).min():
                wrong.append(family)
    assert not wrong, {family: wrong.count(family) for family in wrong}


@pytest.mark.parametrize("size", [12, 300])
@pytest.mark.parametrize("offset", [1e9, -1e15])
@pytest.mark.parametrize("regularization", ["quadratic", "entropic"])
def test_ranks_and_memberships_ignore_a_common_offset(size, offset, regularization):
    x = np.random.default_rng(0).integers(0, 40, (ROWS, size)) / 8
    for soft, k in [(relax.soft_rank, ()), (relax.soft_topk, (1,)), (relax.soft_topk, (5,))]:
        moved, unmoved = (soft(y, *k, regularization=regularization) for y in (x + offset, x))
        np.testing.assert_allclose(moved, unmoved, atol=1e-12)
