import pickle
import sys

import cvxpy as cp
import jax
import numpy as np
import pytest
import torch
from interfaces import ALL, JIT, NUMPY, SHARDED, TORCH, on
from scipy import sparse

import argrad as ag
from argrad.argmin import ConvexLayer, _canonical
from argrad.solvers.qp import programs

RNG = np.random.default_rng(0)
G, TALL, SQUARE = RNG.normal(size=(5, 4)), RNG.normal(size=(6, 4)), RNG.normal(size=(4, 4))


def least_squares():
    x, F, g = cp.Variable(4, nonneg=True), cp.Parameter((6, 4)), cp.Parameter(6)
    weight = cp.Parameter(nonneg=True)
    return cp.Minimize(cp.sum_squares(F @ x - g) + weight * cp.norm1(x - 0.1)), [], [x]


def every_argument():
    x, Q, q = cp.Variable(4), cp.Parameter((4, 4), PSD=True), cp.Parameter(4)
    A, b, E, e = cp.Parameter((5, 4)), cp.Parameter(5, pos=True), cp.Parameter(4), cp.Parameter()
    top = cp.Parameter(4, nonneg=True)
    limits = [A @ x <= b, E @ x == e / 50, 2 * x <= top, x >= -top, x <= 0.5]
    return cp.Minimize(cp.quad_form(x, Q) + 5 * q @ x), limits, [x]


def portfolio():
    w, mean, aversion = cp.Variable(4), cp.Parameter(4), cp.Parameter(nonneg=True)
    gain = mean @ w - aversion * cp.sum_squares(TALL @ w - 0.1)
    return cp.Maximize(gain), [cp.sum(w) == 1, w >= 0], [w]


def slack_norms():
    """No auxiliary variable of these constraints is unique."""
    x, p = cp.Variable(4), cp.Parameter(4)
    limits = [cp.norm1(x) <= 50, cp.max(x) <= 40, cp.abs(G @ x) <= 60, cp.sum(cp.pos(x)) <= 0.7]
    return cp.Minimize(cp.sum_squares(x - p)), limits, [x]


def tight_norms():
    x, p, radius = cp.Variable(4), cp.Parameter(4), cp.Parameter(nonneg=True)
    cost = cp.sum(cp.huber(x - 2 * p, 3)) + 0.1 * cp.norm_inf(x) + 0.1 * cp.sum_largest(x, 2)
    return cp.Minimize(cost + cp.sum_squares(x) / 10), [cp.norm1(x) <= radius], [x]


def matrices():
    X, Y, Z = (
        cp.Variable((2, 3)),
        cp.Variable((3, 3), symmetric=True),
        cp.Variable((3, 3), diag=True),
    )
    P, S, s = cp.Parameter((2, 3)), cp.Parameter((3, 3), symmetric=True), cp.Variable()
    D = cp.Parameter((3, 3), diag=True)
    cost = cp.sum_squares(X - P) + cp.sum_squares(Y - S @ G[:3, :3]) + cp.sum_squares(Z - D - Y)
    return cp.Minimize(cost + s**2), [X[0] <= s, X[1, 2] == Y[0, 1]], [Y, X, s, Z]


def bounded():
    top, p = cp.Parameter(4, nonneg=True), cp.Parameter(4, bounds=[-9, 9])
    x, y = cp.Variable(4, bounds=[-0.2, top]), cp.Variable(2, nonpos=True)
    return cp.Minimize(cp.sum_squares(x - p) + cp.sum_squares(y - x[:2])), [], [x, y]


def linear():
    x, b = cp.Variable(4), cp.Parameter(5, nonneg=True)
    return cp.Minimize(SQUARE[0] @ x), [G @ x <= b, cp.abs(x) <= 2], [x]


def long_chain():
    x, p, weight = cp.Variable(170), cp.Parameter(170), cp.Parameter(nonneg=True)
    return cp.Minimize(cp.sum_squares(x - p) + weight * cp.sum_squares(cp.diff(x))), [x >= 0], [x]


def ball():
    x, p, A = cp.Variable(4), cp.Parameter(4), cp.Parameter((4, 4))
    radius = cp.Parameter(nonneg=True)
    return cp.Minimize(cp.sum_squares(x - 3 * p)), [cp.norm(A @ x) <= radius], [x]


def groups():
    """Cones at their tips, on their edges and slack, among linear rows."""
    x, p, weight = cp.Variable(12), cp.Parameter(12), cp.Parameter(nonneg=True)
    norms = cp.sum(cp.norm(cp.reshape(x, (2, 6), order="F"), axis=0))
    limits = [cp.norm(x) <= 99, cp.sum_squares(G @ x[:4] - 0.1) <= 1, x >= -0.3, x[4] == x[6]]
    return cp.Minimize(cp.sum_squares(x - p) + (1 + weight) * norms), limits, [x]


def risk_limit():
    w, mean = cp.Variable(4, nonneg=True), cp.Parameter(4)
    return cp.Maximize(mean @ w), [cp.sum(w) == 1, cp.norm(w - 0.2) <= 0.4], [w]


def total_variation():
    x, p = cp.Variable(90), cp.Parameter(90)
    return cp.Minimize(cp.sum_squares(x - p) + cp.norm1(cp.diff(x))), [cp.sum(x) == 0], [x]


def entropy():
    x, p = cp.Variable(4), cp.Parameter(4)
    return cp.Maximize(p @ x + cp.sum(cp.entr(x))), [cp.sum(x) == 1], [x]


def semidefinite():
    X, S = cp.Variable((3, 3), PSD=True), cp.Parameter((3, 3), symmetric=True)
    return cp.Minimize(cp.sum_squares(X - S)), [], [X]


def power_cones():
    x, p = cp.Variable(3), cp.Parameter(3)
    limits = [
        cp.PowCone3D(x[0] + 2, x[1] + 2, x[2] + 3, 0.3),
        cp.geo_mean(x + 3, approx=False) >= 3,
    ]
    return cp.Minimize(cp.sum_squares(x - p)), limits, [x]


def diagonal_in_a_cone():
    X, D = cp.Variable((2, 2), symmetric=True), cp.Parameter((2, 2), diag=True)
    return cp.Minimize(cp.sum_squares(X - 1)), [X << D], [X]


def declared():
    """Parameters that may not be 0, or not move in every entry or direction."""
    x, N = cp.Variable(3), cp.Parameter((3, 3), NSD=True)
    a, b = cp.Parameter(3, bounds=[0.125, 9]), cp.Parameter(3, nonpos=True)
    S = cp.Parameter((3, 3), sparsity=([0, 2], [1, 2]))
    gain = cp.quad_form(x, N) - cp.sum_squares(x - 0.1 * a - 1e3) + 0.3 * cp.sum(S @ x)
    return cp.Maximize(gain), [x <= 1e3 + b, x >= [0, -np.inf, 0]], [x]


QPS = [least_squares, every_argument, portfolio, slack_norms, tight_norms, matrices, bounded]
QPS += [linear, long_chain, total_variation, declared]
SOCPS = [ball, groups, risk_limit]
OTHER_CONES = [entropy, semidefinite, power_cones, diagonal_in_a_cone]


def build(form):
    objective, constraints, variables = form()
    problem = cp.Problem(objective, constraints)
    return problem, variables, ConvexLayer(problem, problem.parameters(), variables)


def draw(parameter, rng, batch=()):
    value, has = rng.normal(size=batch + parameter.shape), parameter.attributes
    if has["PSD"] or has["NSD"]:
        return value @ value.mT if has["PSD"] else -value @ value.mT
    if has["symmetric"]:
        return value + value.mT
    if has["sparsity"]:
        return value * sparse.coo_array(([1, 1], has["sparsity"]), parameter.shape).toarray()
    if has["nonpos"]:
        return -abs(value) - 0.2
    if has["diag"]:
        return value * np.eye(parameter.shape[0])
    is_positive = parameter.is_nonneg() or (has["bounds"] and has["bounds"][0] > 0)
    return np.asarray(abs(value) + 0.2) if is_positive else value


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning", "ignore:.*sparse CVXPY")
@pytest.mark.parametrize("form", [*QPS, *SOCPS, *OTHER_CONES])
@pytest.mark.parametrize("shared", [0, 1])
def test_values_are_cvxpys_and_gradients_are_finite_differences(form, shared):
    (problem, variables, layer), rng = build(form), np.random.default_rng(shared)
    parameters = problem.parameters()
    assert layer.is_qp == (form in QPS)
    batches = [() if i % 2 == shared and len(parameters) > 1 else (3,) for i in range(9)]
    values = [draw(p, rng, batch) for p, batch in zip(parameters, batches, strict=False)]
    found = pickle.loads(pickle.dumps(layer))(*values)
    for row in range(3):
        for p, value in zip(parameters, values, strict=True):
            p.value = value[row] if value.ndim > p.ndim else value
        problem.solve("CLARABEL", ignore_dpp=True, tol_gap_abs=1e-11, tol_gap_rel=1e-11)
        for ours, x in zip(found, variables, strict=True):
            right = x.value.toarray() if x.attributes["diag"] else x.value
            np.testing.assert_allclose(ours[row], right, atol=1e-6 if layer.is_qp else 2e-4)

    weights = [rng.normal(size=x.shape) for x in found]
    tensors = [torch.tensor(value, requires_grad=True) for value in values]
    sum(
        (x * torch.tensor(d)).sum() for x, d in zip(layer(*tensors), weights, strict=True)
    ).backward()
    h, tolerance = (1e-6, 1e-6) if form in QPS + SOCPS else (1e-3, 1e-2)
    for i, p in enumerate(parameters):
        move = draw(p, rng, batches[i])
        ends = [layer(*values[:i], values[i] + t * move, *values[i + 1 :]) for t in (h, -h)]
        slope = sum(np.vdot(a - b, d) for a, b, d in zip(*ends, weights, strict=True)) / (2 * h)
        assert np.vdot(tensors[i].grad, move) == pytest.approx(slope, tolerance, tolerance)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*sparse CVXPY")
@pytest.mark.parametrize(
    "form", [least_squares, every_argument, matrices, bounded, declared, ball, semidefinite]
)
def test_a_layer_is_the_same_without_the_internals_of_cvxpy(form, monkeypatch):
    with monkeypatch.context() as patch:
        patch.delattr(_canonical, "_probe")
        (problem, variables, layer), rng = build(form), np.random.default_rng(0)
    monkeypatch.setitem(sys.modules, "cvxpy.reductions.cvx_attr2constr", None)
    probed = ConvexLayer(problem, problem.parameters(), variables)
    assert all(p.value is None for p in problem.parameters())
    values = [torch.tensor(draw(p, rng, (2,)), requires_grad=True) for p in problem.parameters()]

    def answers(layer):
        found = layer(*values)
        return *found, *torch.autograd.grad(sum(x.sin().sum() for x in found), values)

    torch.testing.assert_close(answers(probed), answers(layer), atol=1e-10, rtol=1e-10)


def projection(cone=False):
    """Onto the box or the ball of a radius."""
    x, p, radius = cp.Variable(3), cp.Parameter(3, name="p"), cp.Parameter(name="radius")
    limits = [cp.norm(x) <= radius] if cone else [x <= radius, x >= -radius]
    return ConvexLayer(cp.Problem(cp.Minimize(cp.sum_squares(x - p)), limits), [p, radius], [x])


POINTS, RADII = RNG.normal(size=(4, 3)), np.array([0.3, 0.5, 0.9, 5.0])


@on(ALL + SHARDED)
def test_every_transform(interface):
    layer, inside = projection(), abs(POINTS) < RADII[:, None]

    def f(radius, p):
        return layer(p, radius)[0]

    if interface not in SHARDED:
        right = POINTS.clip(-RADII[:, None], RADII[:, None])
        np.testing.assert_allclose(interface.call(f, RADII, POINTS), right)
    if interface is not NUMPY:
        right = (np.sign(POINTS) * ~inside).sum(1)
        np.testing.assert_allclose(interface.gradient(f, RADII, POINTS), right, atol=1e-12)


@on([TORCH, JIT])
def test_a_cone_has_its_closed_form_gradient(interface):
    layer, norms = projection(cone=True), np.linalg.norm(POINTS, axis=1)
    gradient = interface.gradient(lambda radius, p: layer(p, radius)[0], RADII, POINTS)
    np.testing.assert_allclose(gradient, POINTS.sum(1) / norms * (norms > RADII), atol=1e-12)


@pytest.mark.parametrize("margin", [1e-5, -1e-5])
def test_the_gradient_of_a_ball_is_exact_near_its_edge(margin):
    layer, way = projection(cone=True), np.array([0.6, 0.8, 0])
    jacobian = torch.func.jacrev(lambda p: layer(p, 1.0)[0])(torch.tensor(way * (1 + margin)))
    right = (np.eye(3) - np.outer(way, way)) / (1 + margin) if margin > 0 else np.eye(3)
    np.testing.assert_allclose(jacobian, right, atol=1e-9)


def test_a_cone_program_with_many_minimisers_still_has_some_gradient():
    x, p = cp.Variable(3), cp.Parameter(2)
    problem = cp.Problem(cp.Minimize(cp.sum_squares(x[:2] - p)), [cp.norm(x) <= 9])
    layer = ConvexLayer(problem, [p], [x])
    np.testing.assert_allclose(TORCH.gradient(lambda p: layer(p)[0], np.ones(2)), 1, atol=1e-3)


@pytest.mark.parametrize("odd", [-1.0, 9.0], ids=["infeasible", "many minimisers"])
def test_a_row_of_cones_stays_exact_beside_one_that_goes_to_moreau(odd):
    x, p, radius = cp.Variable(3), cp.Parameter(2), cp.Parameter()
    problem = cp.Problem(cp.Minimize(cp.sum_squares(x[:2] - p)), [cp.norm(x) <= radius])
    layer = ConvexLayer(problem, [p, radius], [x])
    points = torch.tensor([[3.0, 4.0]] * 3, dtype=torch.float64, requires_grad=True)
    (found,) = layer(points, np.array([1.0, odd, 2.0]), on_failure="nan")
    (found[:, 0] + found[:, 2]).sum().backward()
    np.testing.assert_allclose(found[::2].detach(), [[0.6, 0.8, 0], [1.2, 1.6, 0]], atol=1e-11)
    np.testing.assert_allclose(points.grad[::2], [[0.128, -0.096], [0.256, -0.192]], atol=1e-11)
    np.testing.assert_allclose(points.grad[1], [odd > 0, 0], atol=1e-3)
    assert found[1].isnan().all() == (odd < 0)


def test_a_cone_solver_is_used_again_only_after_its_gradient(monkeypatch):
    monkeypatch.setattr(programs, "MAX_DENSITY", -1)  # so that Moreau gets it
    layer, points = projection(cone=True), torch.tensor(POINTS)
    norms = np.linalg.norm(POINTS, axis=1)
    for _ in range(2):
        radii = [torch.tensor(scale * RADII, requires_grad=True) for scale in (1, 0.1)]
        sum(
            (layer(k * points, radius)[0].sum() for k, radius in zip((1, -1), radii, strict=True))
        ).backward()
        for k, radius in zip((1, -1), radii, strict=True):
            right = k * POINTS.sum(1) / norms * (norms > radius.detach().numpy())
            np.testing.assert_allclose(radius.grad, right, atol=1e-4)
    (x,) = pickle.loads(pickle.dumps(layer))(POINTS, RADII)
    np.testing.assert_allclose(x, layer(POINTS, RADII)[0], atol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize(("kit", "array"), [(jax, jax.numpy.array), (torch.func, torch.tensor)])
def test_a_shared_matrix_gets_each_rows_own_gradient_under_vmap(kit, array):
    x, F, g = cp.Variable(4), cp.Parameter((4, 4)), cp.Parameter(4)
    layer = ConvexLayer(cp.Problem(cp.Minimize(cp.sum_squares(F @ x - g))), [F, g], [x])
    gradient = kit.grad(lambda F, g: layer(F, g)[0].sum())
    found = kit.vmap(gradient, (None, 0))(array(SQUARE), array(G))
    inverse = np.linalg.inv(SQUARE)
    np.testing.assert_allclose(found, -inverse.sum(0)[:, None] * (G @ inverse.T)[:, None], 1e-7)
    with pytest.raises(ag.DerivativeError):
        kit.jacrev(gradient)(array(SQUARE), array(G[0]))


@on([NUMPY, TORCH, JIT])
@pytest.mark.parametrize("batch", [(), (0,), (2, 2)], ids=str)
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_batches_and_dtypes_with_a_plain_number(interface, batch, dtype):
    layer, p = projection(), RNG.normal(size=(*batch, 3)).astype(dtype)
    x = interface.call(lambda p: layer(p, 0.5)[0], p)
    assert x.dtype == dtype
    np.testing.assert_array_equal(x, p.clip(-0.5, 0.5))
    if interface is not NUMPY:
        np.testing.assert_allclose(interface.gradient(lambda p: layer(p, 0.5)[0], p), abs(p) < 0.5)


@on([TORCH, JIT])
@pytest.mark.parametrize("cone", [False, True])
@pytest.mark.parametrize(
    ("bad", "error", "text"),
    [(-1, ag.InfeasibleError, "row 2 is infeasible"), (np.nan, ag.InputError, "row 2 has nan in")],
)
def test_a_failed_row_raises_or_is_nan_with_no_gradient(interface, cone, bad, error, text):
    layer, radii = projection(cone), np.array([9, 9, bad, 9.0])
    with interface.raises(error, text):
        interface.call(lambda p, r: layer(p, r)[0], POINTS, radii)

    def f(p, r):
        return layer(p, r, on_failure="nan")[0]

    fine = np.broadcast_to(radii[:, None] > 0, POINTS.shape)
    right = np.where(fine, POINTS, np.nan)
    np.testing.assert_allclose(interface.call(f, POINTS, radii), right, atol=1e-6)
    np.testing.assert_allclose(interface.gradient(f, POINTS, radii), fine, atol=1e-6)


def test_slack_constraints_leave_the_gradient_alone_at_their_kinks():
    x, p = cp.Variable(3), cp.Parameter(3)
    problem = cp.Problem(cp.Minimize(cp.sum_squares(x - p)), [cp.norm1(x) <= 99, cp.max(x) <= 9])
    jacobian = torch.func.jacrev(ConvexLayer(problem, [p], [x]))
    for point in ([1.5, 0, 1.5], [0.0, 0, 0], [1.0, -2, 3]):
        np.testing.assert_allclose(jacobian(torch.tensor(point))[0], np.eye(3), atol=1e-6)


@pytest.mark.parametrize("scale", [1e-10, 1e-5, 1e10])
def test_a_cone_at_any_scale(scale):
    layer, p = projection(cone=True), scale * np.array([3.0, 4, 0])
    np.testing.assert_allclose(layer(p, scale)[0] / scale, [0.6, 0.8, 0], atol=1e-10)
    gradient = TORCH.gradient(lambda p: layer(p, scale)[0][0], p)
    np.testing.assert_allclose(gradient, [0.128, -0.096, 0], atol=1e-10)


def test_without_moreau_a_layer_works_or_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "moreau", None)
    point = np.array([3.0, 4, 0])
    np.testing.assert_allclose(projection()(point, 1.0)[0], [1, 1, 0])
    layer = projection(cone=True)
    gradient = TORCH.gradient(lambda p: layer(p, 1.0)[0][0], point)
    np.testing.assert_allclose(gradient, [0.128, -0.096, 0], atol=1e-10)
    with pytest.raises(ag.SolverError, match=r"row 1 is infeasible.*pip install moreau"):
        layer(point, [1.0, -1.0])
    with pytest.raises(ag.ArgradError, match="pip install moreau"):
        build(entropy)


def test_an_infinite_bound_is_none_and_an_unbounded_row_raises():
    np.testing.assert_allclose(projection()(POINTS, np.inf)[0], POINTS)
    x, c = cp.Variable(nonneg=True), cp.Parameter()
    with pytest.raises(ag.UnboundedError, match="row 1"):
        ConvexLayer(cp.Problem(cp.Minimize(c * x)), [c], [x])([1, -1])


def test_an_ill_conditioned_least_squares_keeps_its_accuracy():
    F, right = np.vander(np.linspace(0, 1, 20), 8), RNG.normal(size=8)
    x, g = cp.Variable(8), cp.Parameter(20)
    layer = ConvexLayer(cp.Problem(cp.Minimize(cp.sum_squares(F @ x - g))), [g], [x])
    np.testing.assert_allclose(layer(F @ right)[0], right, atol=1e-7)


@pytest.mark.parametrize(
    ("attribute", "value", "text"),
    [
        ({"nonneg": True}, [[1, -2], [0, 1]], r"-2 at \[0, 1\] .* declared nonneg"),
        ({"neg": True}, [[-1, -2], [0, -1]], r"0 at \[1, 0\] .* declared neg"),
        ({"symmetric": True}, [[1, 2], [0, 1]], "declared symmetric"),
        ({"PSD": True}, [[1, 2], [2, 1]], "negative curvature .* declared PSD"),
        ({"diag": True}, [[1, 2], [0, 1]], "outside its declared pattern"),
        ({"bounds": [0, 1]}, [[1, 2], [0, 1]], "in its bounds"),
    ],
)
def test_a_value_must_keep_its_declared_attribute(attribute, value, text):
    X, P = cp.Variable((2, 2)), cp.Parameter((2, 2), **attribute)
    layer = ConvexLayer(cp.Problem(cp.Minimize(cp.sum_squares(X - P))), [P], [X])
    with pytest.raises(ag.InputError, match=text):
        layer(value)


def test_what_cannot_be_a_layer_is_refused_with_the_reason():
    x, k, p, other = cp.Variable(), cp.Variable(integer=True), cp.Parameter(), cp.Parameter()
    y = cp.Variable(name="y")
    for cost, parameters, variables, text in [
        (x**2 + p * p * x, [p], [x], "DPP"),
        (cp.quad_form(x - p * np.ones(2), np.eye(2) + 1), [p], [x], "DPP"),
        (p * x - x**2, [p], [x], "not convex"),
        ((k - p) ** 2, [p], [k], "integer"),
        ((x - p) ** 2, [p, other], [x], "parameters must be"),
        ((x - p) ** 2, [p], [k], "variables must be"),
        ((x - p) ** 2 + 0 * y, [p], [x, y], "y has no effect"),
        ((x - p) ** 2, [p], x, "variables must be a list"),
    ]:
        with pytest.raises(ag.InputError, match=text):
            ConvexLayer(cp.Problem(cp.Minimize(cost)), parameters, variables)
    for values, text in [
        ((POINTS,), "each of p, radius, but got 1"),
        ((POINTS.T, 1), r"p has shape \(3, 4\)"),
        ((POINTS, [1, 2]), "radius do not broadcast"),
    ]:
        with pytest.raises(ag.InputError, match=text):
            projection()(*values)
