"""Dual variables as outputs of `ConvexLayer`, geometric programs, and Moreau's tolerance."""

import pickle
import sys

import cvxpy as cp
import numpy as np
import pytest
import torch
from interfaces import JIT, TORCH, on

import argrad as ag
from argrad.argmin import ConvexLayer

G = np.random.default_rng(0).normal(size=(3, 4))


def quadratic(p):
    x = cp.Variable(4)
    limits = [x >= 0.1, G @ x <= 0.3, cp.sum(x) == p[0], cp.norm1(x - 1) <= 4, cp.NonNeg(1 - x)]
    return cp.Minimize(cp.sum_squares(x - 2 * p)), limits


def maximised(p):
    X, t = cp.Variable((2, 2)), cp.Variable(2)
    limits = [np.array([[0.4, 9], [0.2, 0.1]]) >= X, t == X[0] - p[:2], cp.Zero(X[1, 0] + 1)]
    return cp.Maximize(cp.vec(X, "C") @ p - cp.sum_squares(X) - 1e3 * cp.sum_squares(t)), limits


def second_order(p):
    x = cp.Variable(4)
    limits = [cp.sum_squares(30 * x[:2]) <= 90, cp.SOC(x[2], x[1::2]), cp.norm(x) <= 9]
    return cp.Minimize(cp.sum_squares(x - cp.multiply([1, 1, -0.1, 3], p))), [*limits, x[0] <= 0.2]


def exponential(p):
    x = cp.Variable(4)
    return cp.Maximize(30 * (p @ x + cp.sum(cp.entr(x)))), [cp.sum(9 * x) == 9, x[0] <= 0.05]


def semidefinite(p):
    X = cp.Variable((2, 2), symmetric=True)
    target = cp.reshape(cp.multiply([1, 3, 3, 0.1], p), (2, 2), "C")
    return cp.Minimize(cp.sum_squares(X - target)), [X >> 0, cp.trace(X) <= 1]


def geometric(p):
    """A box of the largest volume. One parameter is both a factor and an exponent."""
    x, power = cp.Variable(3, pos=True), cp.Parameter(pos=True)
    walls = 2 * (x[0] * x[1] + x[0] * x[2]) <= p[0]
    limits = [walls, x[1] ** power * x[2] <= power * p[1], x[1] / x[0] >= p[2] * p[3] / 9]
    return cp.Maximize(cp.prod(x)), [*limits, x[1] == 2 * x[2]]


def monomials(p):
    x = cp.Variable(2, pos=True)
    return cp.Minimize(x[0] / x[1] ** 2), [x[0] >= p[0] * p[1], x[0] * x[1] <= p[2] / p[3]]


EXACT = [quadratic, maximised, second_order, monomials]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("form", [*EXACT, exponential, semidefinite, geometric])
def test_duals_are_cvxpys_and_their_gradients_are_finite_differences(form):
    rng, gp = np.random.default_rng(1), form in (geometric, monomials)
    problem = cp.Problem(*form(cp.Parameter(4, pos=True)))
    parameters = problem.parameters()
    outputs = [x for one in problem.constraints for x in one.dual_variables]
    outputs.insert(1, problem.variables()[0])
    layer = ConvexLayer(problem, parameters, outputs, gp=gp, tolerance=1e-11)
    layer = pickle.loads(pickle.dumps(layer))
    values = [rng.uniform(0.7, 1.4, (3, *p.shape)) for p in parameters]
    tensors = [torch.tensor(value, requires_grad=True) for value in values]
    found = layer(*tensors)
    for row in range(3):
        for p, value in zip(parameters, values, strict=True):
            p.value = value[row]
        problem.solve("CLARABEL", gp=gp, tol_gap_abs=1e-11, tol_gap_rel=1e-11)
        for ours, x in zip(found, outputs, strict=True):
            np.testing.assert_allclose(ours[row].detach().ravel(), np.ravel(x.value), 1e-3, 1e-4)

    h, tolerance = (1e-6, 1e-5) if form in EXACT else (1e-2, 1e-2)
    moves = [rng.normal(size=value.shape) for value in values]
    ends = [layer(*(x + t * move for x, move in zip(values, moves, strict=True))) for t in (h, -h)]
    for ours, above, below in zip(found, *ends, strict=True):
        weights = rng.normal(size=ours.shape)
        gradients = torch.autograd.grad(ours, tensors, torch.tensor(weights), retain_graph=True)
        slope = np.vdot(above - below, weights) / (2 * h)
        along = sum(np.vdot(d.numpy(), move) for d, move in zip(gradients, moves, strict=True))
        assert along == pytest.approx(slope, tolerance, tolerance)


def radius_price():
    """The dual is 2 (|p| - radius), where that is positive."""
    x, p, radius = cp.Variable(2), cp.Parameter(2), cp.Parameter()
    ball = cp.norm(x) <= radius
    return ConvexLayer(cp.Problem(cp.Minimize(cp.sum_squares(x - p)), [ball]), [p, radius], [ball])


@on([TORCH, JIT])
@pytest.mark.parametrize("scale", [1e-6, 1.0, 1e6])
def test_a_constraint_alone_gives_its_dual_in_any_units(interface, scale):
    layer, points = radius_price(), scale * np.array([[3.0, 4], [0.3, 0.4]])
    np.testing.assert_allclose(layer(points, scale)[0] / scale, [8, 0], atol=1e-9)
    gradient = interface.gradient(lambda p: layer(p, scale)[0], points)
    np.testing.assert_allclose(gradient, [[1.2, 1.6], [0, 0]], atol=1e-9)


def test_duals_need_neither_moreau_nor_the_internals_of_cvxpy(monkeypatch):
    monkeypatch.setitem(sys.modules, "moreau", None)
    monkeypatch.setitem(sys.modules, "cvxpy.reductions.cvx_attr2constr", None)
    layer = radius_price()
    gradient = TORCH.gradient(lambda p: layer(p, 1.0)[0], np.array([3.0, 4]))
    np.testing.assert_allclose(gradient, [1.2, 1.6], atol=1e-9)


def test_a_dual_that_is_not_unique_has_no_gradient():
    x, p = cp.Variable(2), cp.Parameter(2)
    limits = [cp.sum(x) == 1, cp.sum(2 * x) == 2]
    layer = ConvexLayer(cp.Problem(cp.Minimize(cp.sum_squares(x - p)), limits), [p], limits[:1])
    with pytest.raises(ag.DerivativeError, match="repeat others"):
        TORCH.gradient(lambda p: layer(p)[0], np.ones(2))


def test_a_geometric_row_with_a_bad_value_raises_or_is_nan():
    x, p = cp.Variable(pos=True), cp.Parameter(pos=True, name="p")
    layer = ConvexLayer(cp.Problem(cp.Minimize(x + p / x)), [p], [x], gp=True)
    values = np.array([4.0, 0, 9])
    with pytest.raises(ag.InputError, match="row 1 has 0 in the parameter p"):
        layer(values)
    np.testing.assert_allclose(layer(values, on_failure="nan")[0], [2, np.nan, 3], 1e-3)
    gradient = TORCH.gradient(lambda p: layer(p, on_failure="nan")[0], values)
    np.testing.assert_allclose(gradient, [1 / 4, 0, 1 / 6], 1e-2)


def test_the_tolerance_sets_the_error_of_a_softmax():
    x, p, scores = cp.Variable(4), cp.Parameter(4), 2 * G
    problem = cp.Problem(cp.Maximize(p @ x + cp.sum(cp.entr(x))), [cp.sum(x) == 1])
    right = np.exp(scores) / np.exp(scores).sum(1, keepdims=True)
    loose, usual, tight = (
        abs(ConvexLayer(problem, [p], [x], tolerance=tolerance)(scores)[0] - right).max()
        for tolerance in (1e-3, 1e-8, 1e-12)
    )
    assert 10 * tight < usual < loose / 10 < 1e-2


def test_refusals_name_the_remedy():
    x, p = cp.Variable(2, pos=True), cp.Parameter(pos=True)
    cone, volume = cp.SOC(p, x), cp.Problem(cp.Maximize(x[0] * x[1]), [cp.sum(x) <= p])
    ball = cp.Problem(cp.Minimize(x[0] - x[1]), [cone])
    for problem, outputs, options, text in [
        (volume, [x], {}, "pass gp=True"),
        (ball, [x], {"gp": True}, "not a parametrised geometric"),
        (ball, [cone], {}, "dual_variables"),
        (ball, [x >= 0], {}, "variables must be"),
        (ball, [x], {"tolerance": 0.0}, "tolerance must be"),
    ]:
        with pytest.raises(ag.InputError, match=text):
            ConvexLayer(problem, [p], outputs, **options)
