"""Terrain paths, spanning trees and portfolios, through each interface."""

import pickle

import numpy as np
import pytest
from interfaces import USUAL, on

import argrad as ag


@pytest.fixture(params=["terrain", "spanning_tree", "portfolio"])
def case(request):
    problem, _, costs = getattr(ag.data, request.param)(4)
    return problem, costs.astype(float)


@on(USUAL)
def test_every_interface_gives_the_same_solutions_and_gradients(interface, case):
    problem, costs = case
    solutions = problem.solve(costs)
    np.testing.assert_array_equal(interface.call(problem.solve, costs), solutions)
    singles = interface.call(problem.solve, costs.astype(np.float32))
    np.testing.assert_array_equal(singles, solutions.astype(np.float32), strict=True)
    if not interface.per_row:
        loss, pred = ag.losses.SPOPlus(problem, reduction="sum"), costs[::-1].copy()
        expected = 2 * (solutions - problem.decide(2 * pred - costs))
        if problem.cost_floor is not None:
            expected[(2 * pred < costs) & (expected > 0)] = 0
        gradient = interface.loss_gradient(loss, pred, costs, solutions)
        np.testing.assert_allclose(gradient, expected if problem.sense == "min" else -expected)


@pytest.mark.parametrize("scale", [2.0**-300, 2.0**300])
def test_the_scale_of_the_costs_does_not_matter(case, scale):
    problem, costs = case
    np.testing.assert_array_equal(problem.solve(scale * costs), problem.solve(costs))


def test_a_tie_is_settled_alike_in_any_batch_and_after_pickling(case):
    problem, _ = case
    costs = np.random.default_rng(0).integers(0, 3, (60, *problem.shape))
    alone = [problem.solve(own) for own in costs]
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(problem)).solve(costs), alone)
