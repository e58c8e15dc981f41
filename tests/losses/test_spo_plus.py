import cases
import jax
import numpy as np
import pytest
import torch
from cases import LOWER, UPPER
from hypothesis import given
from hypothesis import strategies as st
from interfaces import ALL, JAX, JIT, NUMPY, SHARDED, TORCH, USUAL, on

import argrad as ag
from argrad.losses import SPOPlus

inf = np.inf
TRUE, PREDICTED = np.array([[1.0, 1, 2, 2], [4, 4, 1, 2]]), np.array([[1.0, 1, 3, 3]] * 2)


@on(USUAL)
@pytest.mark.parametrize("p", [1, inf])
def test_an_arc_that_the_true_costs_forbid_drops_out(interface, p):
    loss = SPOPlus(cases.diamond((0, 3)), "none")
    pred, costs = [[p, 1.0, 3, 3, 4]], [[inf, 1, 2, 3, 6]]
    assert interface.call(loss, pred, costs).tolist() == [5]
    assert interface.loss_gradient(loss, pred, costs).tolist() == [[0, 0, 2, 2, -2]]


@on([NUMPY, TORCH, JAX, JIT])
@pytest.mark.parametrize(
    ("reduction", "value", "share"), [("none", [0, 13], 1), ("sum", 13, 1), ("mean", 6.5, 0.5)]
)
@pytest.mark.parametrize("solutions", [(), ([UPPER, LOWER],)])
def test_reductions(interface, reduction, value, share, solutions):
    loss, arrays = SPOPlus(cases.diamond(), reduction), (PREDICTED, TRUE, *solutions)
    assert interface.call(loss, *arrays).tolist() == value
    expected = share * np.array([[0, 0, 0, 0], [-2, -2, 2, 2]])
    np.testing.assert_array_equal(interface.loss_gradient(loss, *arrays), expected)
    both = interface.call(loss.value_and_grad, *arrays)
    assert (both[0].tolist(), both[1].tolist()) == (value, expected.tolist())


@on([NUMPY, TORCH, JIT])
def test_the_mean_over_no_rows_is_zero(interface):
    assert interface.call(SPOPlus(cases.diamond()), *np.ones((3, 0, 4))) == 0


@on(SHARDED)
def test_solutions_are_checked_on_each_shard(interface):
    gradient = interface.gradient(SPOPlus(cases.diamond(), "none"), PREDICTED, TRUE, [UPPER, LOWER])
    assert gradient.tolist() == [[0, 0, 0, 0], [-2, -2, 2, 2]]


@on(ALL)
@pytest.mark.parametrize("diamond", [cases.diamond, cases.diamond_milp])
def test_costs_in_place_of_solutions_are_refused(interface, diamond):
    loss = SPOPlus(diamond(), "none")
    solutions = np.array([UPPER, LOWER], float)
    assert interface.call(loss, PREDICTED, TRUE, solutions).tolist() == [0, 13]
    with interface.raises(ag.InputError, "solutions: (row 0|the instance) is not a solution"):
        interface.loss_gradient(loss, PREDICTED, solutions, TRUE)


@pytest.mark.parametrize("optima", [[2, 3], [[2], [3]]])
def test_objectives_in_place_of_solutions_do_not_broadcast(optima):
    with pytest.raises(ag.InputError, match=r"solutions has shape \(2,.*pred has shape \(2, 4\)"):
        SPOPlus(cases.diamond())(PREDICTED, TRUE, optima)


@on([NUMPY, TORCH, JIT])
def test_failed_solutions_pass_only_on_request(interface):
    loss, solutions = SPOPlus(cases.diamond(), "none"), [[np.nan] * 4, LOWER]
    values = interface.call(lambda *x: loss(*x, on_failure="nan"), PREDICTED, TRUE, solutions)
    np.testing.assert_array_equal(values, [np.nan, 13])
    with interface.raises(ag.InputError, "solutions: row 0"):
        interface.call(loss, PREDICTED, TRUE, solutions)


@on([NUMPY, TORCH, JIT])
def test_float64_costs_keep_their_precision_beside_float32_predictions(interface):
    pred, costs = np.float32([1, 1, 2, 2]), np.array([1 + 1e-9, 1, 1, 1])
    gradient = interface.loss_gradient(SPOPlus(cases.diamond()), pred, costs)
    np.testing.assert_array_equal(gradient, np.float32([-2, -2, 2, 2]), strict=True)


@given(st.integers(0, 2**32))
def test_it_is_a_convex_upper_bound_on_regret_that_is_zero_at_the_truth(seed):
    problem = cases.small_knapsack()
    loss = SPOPlus(problem, "none")
    a, b, c = np.random.default_rng(seed).normal(1, 2, (3, 20, 6))
    value, gradient = loss.value_and_grad(a, c)
    assert (value >= ag.metrics.regret(problem, a, c) - 1e-12).all()
    assert (loss(b, c) >= value + (gradient * (b - a)).sum(1) - 1e-12).all()
    assert not loss(c, c).any()


def test_forward_mode_gives_the_same_slope():
    loss, direction = SPOPlus(cases.diamond(), "sum"), np.arange(8.0).reshape(2, 4)
    expected = 2 * (6 + 7 - 4 - 5)
    assert jax.jvp(lambda p: loss(p, TRUE), (PREDICTED,), (direction,))[1] == expected
    pred, direction = torch.tensor(PREDICTED), torch.tensor(direction)
    assert torch.func.jvp(lambda p: loss(p, TRUE), (pred,), (direction,))[1] == expected
    with torch.autograd.forward_ad.dual_level():
        dual = loss(torch.autograd.forward_ad.make_dual(pred, direction), TRUE)
        assert torch.autograd.forward_ad.unpack_dual(dual).tangent == expected
