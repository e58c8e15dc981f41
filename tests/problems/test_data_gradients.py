"""Gradients in the sides, bounds and matrix of a linear program, against finite differences."""

from itertools import cycle, product

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from interfaces import ALL, JAX, JIT, SHARDED, TORCH, USUAL, on
from linear_programs import BOUNDS, KINDS, draw, in_units
from scipy import sparse
from scipy.optimize import milp

import argrad as ag
from argrad.layers import Regularized
from argrad.problems import MILP

NAMES = {"names": ["x", "y"], "row_names": ["demand"]}
LP, COSTS = MILP(([[1, 1]], 2, np.inf), (0, 10), **NAMES), np.array([1, 1.5])
WAYS = {"solve": lambda problem: problem.solve, "Regularized": Regularized}
each_way = pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)


def as_problem(program, sense="min"):
    sides = program.matrix, program.row_lower, program.row_upper
    return MILP([sides], (program.lower, program.upper), sense=sense)


def slope_along(f, data, moves):
    """By autograd; and by differences to either side, which agree if there is a derivative."""
    live = {name: torch.tensor(x, requires_grad=True) for name, x in data.items()}
    f(**live).backward()
    ours = sum(float((live[name].grad.numpy() * move).sum()) for name, move in moves.items())
    at = [f(**{k: x + t * moves[k] for k, x in data.items()}) for t in (-1e-6, 0, 1e-6)]
    return ours, *(np.diff(np.array(at, float)) / 1e-6)


def compare(way, seed, kind, spread=0):
    """Whether a derivative exists along a random move that keeps a solution feasible."""
    rng = np.random.default_rng(seed)
    program, costs = draw(rng, kind)
    rows, columns = (10.0 ** rng.uniform(-spread, spread, n) for n in program.matrix.shape)
    program, d = in_units(program, rows, columns), rng.normal(size=len(costs)) / columns
    sign = (-1) ** seed
    problem, costs = as_problem(program, "min" if sign > 0 else "max"), sign * costs / columns
    decide = way(problem)
    x, shift = decide(costs), rng.normal(size=len(costs)) * columns
    change = problem.matrix.copy()
    change.data *= rng.normal(size=change.nnz) * (kind in ("generic", "free"))
    sides = problem.matrix @ shift + change @ x
    if kind in ("generic", "free"):
        sides += rng.normal(size=len(rows)) * rows * (program.row_lower < program.row_upper)
    moves = dict(zip(BOUNDS, (sides, sides, shift, shift), strict=True)) | {"entries": change.data}

    def f(**data):
        w = decide(costs, on_failure="nan", **data)
        return w @ (torch.tensor(d) if torch.is_tensor(w) else d)

    ours, left, right = slope_along(f, {k: getattr(problem, k) for k in moves}, moves)
    if has_slope := left == pytest.approx(right, rel=1e-3, abs=1e-3):
        assert ours == pytest.approx((left + right) / 2, rel=1e-3, abs=1e-3), (seed, kind)
    return has_slope


@pytest.mark.slow
@each_way
@pytest.mark.parametrize("kind", KINDS)
def test_the_gradient_is_the_finite_difference(way, kind):
    spreads = (0, 4 if way is not Regularized else 1)  # whose penalty has units
    assert sum(compare(way, seed, kind, spreads[seed % 4 > 1]) for seed in range(8)) >= 6


@pytest.mark.slow
@pytest.mark.parametrize(
    ("interface", "way"),
    [*product(USUAL[1:], WAYS), *zip(ALL[len(USUAL) :] + SHARDED, cycle(WAYS), strict=False)],
    ids=lambda x: getattr(x, "name", x),
)
def test_more_demand_is_met_under_every_transform(interface, way):
    f, costs = WAYS[way](LP), np.tile(COSTS, (4, 1))
    gradient = interface.gradient(lambda d, c: f(c, rhs=d), [[2.0], [3], [-1], [12]], costs)
    assert gradient == pytest.approx(np.array([[1], [1], [0], [1]]))


@on([TORCH, JAX, JIT])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_by_name_and_shared_by_a_batch(interface, dtype):
    """With a x + y >= d and x <= u: y = d - a u in the first row, and x = d / a in the second."""

    def f(given, costs):
        d, a, u = given
        data = {"rhs": {"demand": d}, "matrix": {("demand", "x"): a}}
        return LP.solve(costs, upper={"x": u * costs[:, 1]}, **data)

    costs = np.array([[0.1, 1], [0.1, 9]], dtype)
    gradient = interface.gradient(f, np.array([2.1, 0.7, 1.1], dtype), costs)
    assert gradient.dtype == dtype
    assert gradient == pytest.approx([1 + 1 / 0.7, -1.1 - 2.1 / 0.7**2, 1 - 0.7], rel=1e-5)


@on([TORCH, JIT])
def test_the_optimum_has_the_duals_also_beside_a_forbidden_or_failed_row(interface):
    costs = [[1, 1.5], [np.inf, 1.5], [np.nan, 1], [1, 1.5]]
    rhs = [[2.0], [2], [2], [99]]
    gradient = interface.gradient(lambda d, c: LP.solve_info(c, rhs=d).objectives, rhs, costs)
    assert gradient.ravel().tolist() == [1, 1.5, 0, 0]
    gradient = interface.gradient(lambda x: LP.solve_info(COSTS, lower=x).objectives, [0.0, 0])
    assert gradient.tolist() == [0, 0.5]


@each_way
def test_a_failed_row_gets_none_and_the_costs_keep_theirs(way):
    f = way(ag.problems.SolutionPool(LP, 1.0))
    c, d = (torch.tensor(x, requires_grad=True) for x in ([[1, 1.5]] * 2, [[2.0], [99]]))
    f(c, rhs=d, on_failure="nan")[0, 0].backward()
    assert d.grad.ravel().tolist() == pytest.approx([0.5 if way is Regularized else 1, 0])
    if way is Regularized:
        assert c.grad.tolist() == [pytest.approx([-0.5, 0.5]), [0, 0]]


def test_a_regularized_portfolio_has_a_gradient_in_its_risk():
    layer = Regularized(ag.problems.Portfolio(np.diag([1.0, 2, 4]), 1.0))

    def f(risk):
        return layer(np.array([1.0, 2, 4]), risk=risk)[2]

    for risk in (0.9, 9.0):
        ours, left, right = slope_along(f, {"risk": np.array(risk)}, {"risk": 1.0})
        assert ours == pytest.approx((left + right) / 2, abs=1e-4)
        assert (ours > 0.1) == (risk < 1)


@each_way
def test_a_second_derivative_raises(way):
    with pytest.raises(ag.DerivativeError):
        jax.hessian(lambda a: way(LP)(COSTS, entries=a).sum())(jnp.ones(2))


@pytest.mark.slow
@pytest.mark.parametrize("has_integers", [False, True])
def test_each_instance_has_its_own_matrix(has_integers):
    rng = np.random.default_rng(0)
    A = rng.integers(0, 9, (20, 3, 8)) * 10.0 ** rng.integers(-3, 4, (20, 1, 1))
    b, values = A.sum(-1) / 2.9, rng.uniform(1, 9, (20, 8))
    problem = MILP((np.ones((3, 8)), -np.inf, 1), (0, 2), has_integers * (np.arange(8) < 6), "max")
    data = {"entries": A.reshape(20, -1), "rhs": b}
    w = problem.solve(values, **data)
    for row in range(20):
        rows = sparse.csr_array(A[row] / b[row][:, None].clip(1e-9)), -np.inf, 1
        known = {"integrality": problem.integrality, "options": {"mip_rel_gap": 0}}
        best = milp(-values[row], constraints=rows, bounds=(0, 2), **known)
        assert w[row] @ values[row] == pytest.approx(-best.fun, rel=1e-6)
        alone = problem.solve(values[row], **{name: x[row] for name, x in data.items()})
        assert np.array_equal(alone, w[row])
    assert ag.metrics.regret(problem, values, values, w, **data).max() < 1e-9
    with pytest.raises(ag.InputError, match="row 1 is not a solution"):
        ag.metrics.regret(problem, values, values, np.r_[w[:1], 0 * w[1:] + 2], **data)


def test_a_dataset_takes_entries_by_name():
    given = {"matrix": {("demand", "x"): [2.0, 4]}}
    dataset = ag.data.DecisionDataset(LP, np.ones((2, 1)), np.tile(COSTS, (2, 1)), **given)
    assert dataset[1][2].tolist() == [0.5, 0]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"matrix": np.ones((1, 2))}, r"mapping from pairs.*entries=A"),
        ({"matrix": {("demand", "z"): 1}}, "no variable 'z'"),
        ({"matrix": {"demand": 1}}, "not a pair"),
        ({"matrix": {(0, 2): 1}}, "index 2, but the model has 2 variables"),
        ({"matrix": {(0, 0): 1, ("demand", "x"): 2}}, "twice"),
        ({"matrix": {}, "entries": [1, 1]}, "not both"),
        ({"entries": [[1, 1], [1, np.nan]]}, "row 1 has NaN or an infinity in its matrix"),
    ],
)
def test_a_misuse_is_named(data, message):
    with pytest.raises(ag.InputError, match=message):
        LP.solve(COSTS, **data)
