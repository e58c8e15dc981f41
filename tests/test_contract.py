"""What every layer and loss promises. A new method gets these checks by a line in METHODS."""

import pickle
from collections.abc import Callable
from typing import NamedTuple

import cases
import hulls
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from interfaces import ALL, JAX, JIT, NUMPY, SHARDED, TORCH, USUAL, on, torch_compile

import argrad as ag
from argrad.layers import DBB, NID, Layer, Regularized
from argrad.losses import SPOPlus


class Method(NamedTuple):
    """`expected(solve, p, c)` is the paper's (output, gradient) for one row, minimising.

    For a layer, c is the gradient that arrives; for a loss, the true costs.
    """

    build: Callable
    expected: Callable


def dbb(solve, p, d, lambd):
    return solve(p), (solve(p + lambd * d) - solve(p)) / lambd


def nid_norm(solve, p, d):
    norm = np.linalg.norm(p)
    return solve(p), -(d - p * np.vdot(p, d) / norm**2) / norm


def regularized(solve, p, d, strength):
    w, face = hulls.nearest(solve.candidates, -p / strength)
    return w, -(face @ d.ravel()).reshape(d.shape) / strength


def spo_plus(solve, p, c):
    difference = solve(c) - solve(2 * p - c)
    return np.vdot(2 * p - c, difference), 2 * difference


METHODS = {
    "DBB": Method(DBB, lambda s, p, d: dbb(s, p, d, abs(p).sum() / abs(d).sum() / 2)),
    "DBB 3": Method(lambda problem: DBB(problem, 3), lambda s, p, d: dbb(s, p, d, 3)),
    "NID": Method(NID, lambda solve, p, d: (solve(p), -d)),
    "NID norm": Method(lambda problem: NID(problem, "norm"), nid_norm),
    "Regularized": Method(
        lambda problem: Regularized(problem, 2), lambda s, p, d: regularized(s, p, d, 2)
    ),
    "SPO+": Method(lambda problem: SPOPlus(problem, reduction="none"), spo_plus),
}
every_method = pytest.mark.parametrize("method", METHODS.values(), ids=METHODS)


def grid():
    problem = ag.problems.ShortestPath.grid(3, 3)
    return problem, cases.simple_paths(problem.arcs, 0, 8)


PROBLEMS = {
    "grid": grid,
    "knapsack": lambda: (cases.small_knapsack(), cases.packings(cases.WEIGHTS, cases.CAPACITY)),
    "milp": lambda: (cases.knapsack_milp(), cases.packings(cases.WEIGHTS, cases.CAPACITY)),
    "assignment": lambda: (ag.problems.Assignment((2, 3)), cases.matchings(2, 3)),
    "top k": lambda: (ag.problems.TopK(4, 1), np.eye(4)),
    "oracle": lambda: (ag.problems.Oracle(lambda c: np.eye(4)[c.argmax()], 4, "max"), np.eye(4)),
}


def draw(problem, batch, dtype=np.float64):
    rng = np.random.default_rng(5)
    return [rng.uniform(low, 3, batch + problem.shape).astype(dtype) for low in (0.5, -1)]


def expect(method, problem, candidates_of_row, p, c):
    sign = 1 if problem.sense == "min" else -1
    is_layer = isinstance(method.build(problem), Layer)
    batch = p.shape[: p.ndim - len(problem.shape)]
    output, gradient = np.zeros(p.shape if is_layer else batch), np.zeros(p.shape)
    for row in np.ndindex(batch):

        def solve(costs, row=row):
            return cases.best(candidates_of_row(row), costs)

        solve.candidates = candidates_of_row(row)
        own_p, own_c = p[row].astype(float), c[row].astype(float)
        output[row], gradient[row] = method.expected(
            solve, sign * own_p, own_c if is_layer else sign * own_c
        )
    return output, sign * gradient


def observe(interface, built, p, c, **data):
    """The output, and the gradient for p."""
    names, arrays, is_layer = list(data), (p, c, *data.values()), isinstance(built, Layer)

    def output(p, c, *rest):
        own = dict(zip(names, rest, strict=True))
        return built(p, **own) if is_layer else built(p, c, **own)

    def scored(p, c, *rest):
        return output(p, c, *rest) * c if is_layer else output(p, c, *rest)

    if interface is not NUMPY:
        gradient = interface.gradient(scored, *arrays)
    elif is_layer:
        gradient = built.vjp(p, **data)[1](c)
    else:
        gradient = built.value_and_grad(p, c, **data)[1]
    return interface.call(output, *arrays), gradient


def check(interface, method, name, batch, dtype=np.float64):
    problem, candidates = PROBLEMS[name]()
    p, c = draw(problem, batch, dtype)
    observed = observe(interface, method.build(problem), p, c)
    tolerance = 8 * float(jnp.finfo(dtype).eps)
    expected = expect(method, problem, lambda _: candidates, p, c)
    for ours, right in zip(observed, expected, strict=True):
        assert (ours.shape, ours.dtype) == (right.shape, dtype)
        scale = 1 + np.abs(right).max(initial=0)
        np.testing.assert_allclose(ours.astype(float), right, atol=tolerance * scale)
    if np.prod(batch) > 4:
        assert expected[1].any()


def test_every_public_method_is_listed():
    public = {getattr(module, name) for module in (ag.layers, ag.losses) for name in module.__all__}
    listed = {type(method.build(cases.diamond())) for method in METHODS.values()}
    assert listed == public - {Layer, ag.losses.Loss}


@on(ALL + SHARDED)
@every_method
@pytest.mark.parametrize("dtype", [np.float64, np.float32, jnp.bfloat16, np.float16])
def test_every_transform_and_dtype_gives_the_papers_gradient(interface, method, dtype):
    check(interface, method, "grid", (6,), dtype)


@on(ALL)
@every_method
@pytest.mark.parametrize("batch", [(), (0,), (2, 3), (2, 0)], ids=str)
def test_any_batch_dimensions(interface, method, batch):
    # A transform over rows takes the first dimension, which torch.vmap needs to be filled.
    check(interface, method, "assignment", (2, *batch) if interface.per_row else batch)


@on(USUAL)
@every_method
@pytest.mark.parametrize("name", ["knapsack", "milp", "top k", "oracle"])
def test_every_kind_of_problem(interface, method, name):
    check(interface, method, name, (8,))


@on(ALL + SHARDED)
@every_method
def test_per_instance_data_reaches_both_passes(interface, method):
    problem = cases.small_knapsack()
    p, c = draw(problem, (6,))
    capacity = np.random.default_rng(0).integers(5, 20, (6, 2))
    observed = observe(interface, method.build(problem), p, c, capacity=capacity)
    expected = expect(method, problem, lambda i: cases.packings(cases.WEIGHTS, capacity[i]), p, c)
    for ours, right in zip(observed, expected, strict=True):
        np.testing.assert_allclose(ours, right, atol=1e-12)


@every_method
def test_inductor_compiles_a_method_built_inside_the_graph(method):
    problem, candidates = grid()
    p, c = draw(problem, (6,), np.float32)
    is_layer = isinstance(method.build(problem), Layer)

    def total(p, c):
        built = method.build(problem)
        return (built(p) * c if is_layer else built(p, c)).sum()

    gradient = TORCH.gradient(torch_compile(total, "inductor"), p, c)
    expected = expect(method, problem, lambda _: candidates, p, c)[1]
    np.testing.assert_allclose(gradient, expected, atol=1e-5)


@every_method
def test_one_compiled_function_tells_problems_and_batch_sizes_apart(method):
    def total(p, c, built):
        return (built(p) * c if isinstance(built, Layer) else built(p, c)).sum()

    compiled = torch_compile(total)
    for k, rows in [(1, 5), (2, 5), (3, 7), (1, 9)]:
        problem = ag.problems.TopK(4, k)
        candidates = cases.subsets(4)[cases.subsets(4).sum(1) == k]
        p, c = draw(problem, (rows,))
        x = torch.tensor(p, requires_grad=True)
        compiled(x, torch.tensor(c), method.build(problem)).backward()
        expected = expect(method, problem, lambda _, own=candidates: own, p, c)[1]
        np.testing.assert_allclose(x.grad, expected, atol=1e-12)


@every_method
def test_a_method_is_an_immutable_picklable_value(method):
    problem, candidates = grid()
    built = method.build(problem)
    with pytest.raises(AttributeError):
        built.problem = None
    p, c = draw(problem, (6,))
    gradient = observe(NUMPY, pickle.loads(pickle.dumps(built)), p, c)[1]
    np.testing.assert_allclose(gradient, expect(method, problem, lambda _: candidates, p, c)[1])


@on(USUAL)
@every_method
def test_a_wrong_shape_is_an_error_that_names_both(interface, method):
    with interface.raises(ag.InputError, r"shape \((4, )?3,?\).*shape \(4,\)"):
        observe(interface, method.build(cases.diamond()), np.ones((4, 3)), np.ones((4, 3)))


@on(USUAL)
@every_method
def test_a_nan_prediction_is_an_error_that_names_the_row(interface, method):
    p = np.array([[1, 1, 2, 2], [1, 1, np.nan, 2]])
    with interface.raises(ag.InputError, "row 1 has a cost of NaN"):
        observe(interface, method.build(cases.diamond()), p, np.ones((2, 4)))


@on([TORCH, JAX, JIT])
@every_method
def test_a_failed_row_on_request_is_nan_and_has_no_gradient(interface, method):
    problem, candidates = grid()
    p, c = draw(problem, (6,))
    output, gradient = expect(method, problem, lambda _: candidates, p, c)
    p[2, 0], output[2], gradient[2] = np.nan, np.nan, 0
    built = method.build(problem)

    def f(p, c):
        if isinstance(built, Layer):
            return built(p, on_failure="nan") * c
        return built(p, c, on_failure="nan")

    expected = output * c if isinstance(built, Layer) else output
    np.testing.assert_allclose(interface.call(f, p, c), expected, atol=1e-12)
    np.testing.assert_allclose(interface.gradient(f, p, c), gradient, atol=1e-12)


@on([NUMPY, TORCH, JIT])
@every_method
def test_negative_predictions_on_a_cyclic_graph_are_lifted_and_still_learn(interface, method):
    problem = cases.diamond((1, 2), (2, 1))
    p, c = np.array([[-1.0, 1, 0.5, 1.5, -2, -2]]), np.array([[9.0, 9, 0.1, 0.1, 0.2, 0.2]])
    output, gradient = observe(interface, method.build(problem), p, c)
    if isinstance(method.build(problem), DBB | NID):
        assert output.tolist() == [[1, 1, 0, 0, 0, 0]]
    assert gradient[0, 0] < 0  # descent raises the cost that is below the floor


@on([NUMPY, TORCH, JIT])
@every_method
def test_no_gradient_sinks_a_cost_that_is_below_the_floor(interface, method):
    p, c = np.random.default_rng(0).uniform(-1, 1, (2, 50, 3, 3))
    built = method.build(ag.problems.TerrainPath(3))
    _, gradient = observe(interface, built, p, c if isinstance(built, Layer) else abs(c))
    assert gradient[p < 0].min() < gradient[p < 0].max() == 0 < gradient[p > 0].max()


@every_method
@pytest.mark.parametrize("hessian", ["torch", "torch.func", "jax reverse", "jax forward"])
def test_a_second_derivative_is_right_or_raises(method, hessian):
    problem, candidates = grid()
    built, (p, c) = method.build(problem), draw(problem, ())
    convert = jnp.asarray if hessian.startswith("jax") else torch.tensor

    def f(root):
        pred = root * root
        return (built(pred) * convert(c)).sum() if isinstance(built, Layer) else built(pred, c)

    second = {
        "torch": lambda x: torch.autograd.functional.hessian(f, x),
        "torch.func": torch.func.jacrev(torch.func.grad(f)),
        "jax reverse": jax.jacrev(jax.grad(f)),
        "jax forward": jax.hessian(f),
    }[hessian]
    if isinstance(built, Layer):
        with pytest.raises(ag.DerivativeError, match="no derivative of its own"):
            second(convert(np.sqrt(p)))
    else:
        gradient = expect(method, problem, lambda _: candidates, p, c)[1]
        assert gradient.any()
        np.testing.assert_allclose(second(convert(np.sqrt(p))), np.diag(2 * gradient))
