"""What every layer and loss promises. A new method gets these checks by a line in METHODS."""

import pickle
from collections.abc import Callable
from functools import partial
from itertools import chain, product
from typing import NamedTuple

import cases
import formulas
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from formulas import SAMPLES
from interfaces import ALL, JAX, JIT, NUMPY, SHARDED, TORCH, USUAL, torch_compile

import argrad as ag
from argrad._bridge import _jax, _numpy, _torch
from argrad.layers import AIMLE, DBB, IMLE, NID, AdaptiveStep, Layer, Perturbed, Regularized
from argrad.losses import (
    NCE,
    PG,
    CaVE,
    ContrastiveMAP,
    FenchelYoung,
    Ranking,
    ScoreFunction,
    SPOPlus,
)


class Method(NamedTuple):
    """`expected(solve, p, c)` is the paper's (output, gradient) for one row, minimising.

    For a layer, c is the gradient that arrives; for a loss, the true costs.
    """

    build: Callable
    expected: Callable
    is_curved: bool = True
    is_pooled: bool = False


def loss(kind, expected, /, *, is_curved=True, **settings):
    build = partial(kind, **settings, reduction="none")
    return Method(build, expected, is_curved, kind in (NCE, ContrastiveMAP, Ranking))


def fenchel_young(layer, *settings):
    return lambda problem, reduction: FenchelYoung(layer(problem, *settings), reduction=reduction)


NOISE = {"sigma": 0.5, "samples": SAMPLES}
STEADY = AdaptiveStep(0.75, rate=0)
METHODS = {
    "DBB": Method(DBB, formulas.dbb_auto),
    "DBB 3": Method(partial(DBB, lambd=3), partial(formulas.dbb, lambd=3)),
    "NID": Method(partial(NID, projection=None), lambda solve, p, d: (solve(p), -d)),
    "NID norm": Method(NID, formulas.nid_norm),
    "Regularized": Method(
        partial(Regularized, strength=2), partial(formulas.regularized, strength=2)
    ),
    "Perturbed": Method(partial(Perturbed, **NOISE), partial(formulas.perturbed, sigma=0.5)),
    "Perturbed multiplicative": Method(
        partial(Perturbed, **NOISE, noise="multiplicative", variance_reduction=False),
        partial(formulas.perturbed_multiplicative, sigma=0.5),
    ),
    "IMLE": Method(partial(IMLE, **NOISE, lambd=3), partial(formulas.imle, lambd=3)),
    "IMLE auto": Method(partial(IMLE, samples=SAMPLES), formulas.imle_auto),
    "IMLE two-sided": Method(
        partial(IMLE, **NOISE, lambd=3, two_sided=True),
        partial(formulas.imle, lambd=3, two_sided=True),
    ),
    "AIMLE": Method(
        partial(AIMLE, **NOISE, step=STEADY),
        lambda s, p, d: formulas.imle(s, p, d, 0.75 * np.linalg.norm(p) / np.linalg.norm(d)),
    ),
    "SPO+": loss(SPOPlus, formulas.spo_plus, is_curved=False),
    "FY": loss(fenchel_young(Perturbed, 0.5, SAMPLES), formulas.fenchel_young),
    "FY multiplicative": loss(
        fenchel_young(Perturbed, 0.5, SAMPLES, "multiplicative"),
        partial(formulas.fenchel_young, is_multiplicative=True),
    ),
    "FY regularized": loss(
        fenchel_young(Regularized, 2), partial(formulas.fenchel_young_regularized, strength=2)
    ),
    "PG": loss(PG, partial(formulas.pg, step=5), is_curved=False, step=5),
    "PG auto": loss(PG, formulas.pg_auto),
    "PG two-sided": loss(
        PG, partial(formulas.pg, step=5, two_sided=True), is_curved=False, step=5, two_sided=True
    ),
    "NCE": loss(NCE, formulas.nce, is_curved=False),
    "ContrastiveMAP": loss(ContrastiveMAP, formulas.contrastive_map, is_curved=False),
    "listwise": loss(Ranking, partial(formulas.listwise, tau=2), tau=2),
    "pointwise": loss(Ranking, formulas.pointwise, kind="pointwise"),
    "pairwise": loss(
        Ranking,
        partial(formulas.pairwise, margin=0.3),
        is_curved=False,
        kind="pairwise",
        margin=0.3,
    ),
    "CaVE": loss(CaVE, partial(formulas.cave_with_margin, margin=0.2)),
    "ScoreFunction": loss(ScoreFunction, partial(formulas.score_function, sigma=0.5), **NOISE),
}

# Every method runs in NumPy and eager torch. Tracing is slow, so each test says which go further.
EAGER = [NUMPY, TORCH]
TRACED = [interface for interface in ALL if interface not in EAGER]
# These go through every transform.
CORE = ["DBB", "DBB 3", "NID", "NID norm", "Regularized", "SPO+"]
# These differ from another entry in a setting alone.
VARIANTS = [
    *("DBB 3", "NID", "Perturbed multiplicative", "IMLE two-sided"),
    *("FY multiplicative", "FY regularized", "PG two-sided", "pointwise", "pairwise"),
]
LOSSES = list(METHODS)[list(METHODS).index("SPO+") :]
DTYPES = ["float64", "float32", "bfloat16", "float16"]
BATCHES = [(), (0,), (2, 3), (2, 0)]


def without(names, unwanted):
    return [name for name in names if name not in unwanted]


def each(arguments, *groups):
    """Parametrizes by the rows of all groups, each once. A row starts with a method's name."""
    rows = [
        pytest.param(
            METHODS[name], *rest, id="-".join([name, *(str(getattr(x, "name", x)) for x in rest)])
        )
        for name, *rest in dict.fromkeys(chain(*groups))
    ]
    return pytest.mark.parametrize(arguments, rows)


@pytest.fixture(autouse=True)
def fixed_noise(monkeypatch):
    """The real draws are tested beside each method."""
    for backend, xp in [(_numpy, np), (_torch, torch), (_jax, jnp)]:
        for name, draw in [
            ("uniform", formulas.fixed_uniforms),
            ("normal", formulas.fixed_normals),
        ]:
            monkeypatch.setattr(
                backend, name, lambda x, _, xp=xp, draw=draw: draw(xp, x.shape, x.dtype)
            )


def build(method, problem, candidates=None):
    """A pool starts with every solution, so that no row depends on another."""
    return method.build(
        ag.problems.SolutionPool(problem, 0, candidates) if method.is_pooled else problem
    )


def labels(built, c, **options):
    if isinstance(built, FenchelYoung | NCE | ContrastiveMAP | CaVE):
        return {"solutions": built.problem.solve(c, **options)}
    return {"costs": c}


def output_of(built, p, c, **options):
    if isinstance(built, Layer):
        return built(p, **options)
    return built(p, **labels(built, c, **options), **options)


def scored(built, p, c, **options):
    output = output_of(built, p, c, **options)
    return output * c if isinstance(built, Layer) else output


def grid():
    problem = ag.problems.ShortestPath.grid(3, 3)
    return problem, cases.simple_paths(problem.arcs, 0, 8)


PROBLEMS = {
    "grid": grid,
    "knapsack": lambda: (cases.small_knapsack(), cases.packings(cases.WEIGHTS, cases.CAPACITY)),
    "milp": lambda: (cases.knapsack_milp(), cases.packings(cases.WEIGHTS, cases.CAPACITY)),
    "assignment": lambda: (ag.problems.Assignment((2, 3)), cases.matchings(2, 3)),
    "directed tour": lambda: (ag.problems.TSP(4, directed=True), cases.circuits(4)),
    "top k": lambda: (ag.problems.TopK(4, 1), np.eye(4)),
    "oracle": lambda: (ag.problems.Oracle(lambda c: np.eye(4)[c.argmax()], 4, "max"), np.eye(4)),
}


def draw(problem, batch, dtype=np.float64):
    rng = np.random.default_rng(5)
    return [rng.uniform(low, 3, batch + problem.shape).astype(dtype) for low in (0.5, -1)]


def expect(method, problem, candidates_of_row, p, c, has_data=False):
    sign = 1 if problem.sense == "min" else -1
    is_layer = isinstance(method.build(problem), Layer)
    batch = p.shape[: p.ndim - len(problem.shape)]
    output, gradient = np.zeros(p.shape if is_layer else batch), np.zeros(p.shape)
    for row in np.ndindex(batch):

        def solve(costs, row=row):
            return cases.best(candidates_of_row(row), costs)

        solve.candidates = solve.pool = candidates_of_row(row)
        own_p, own_c = p[row].astype(float), c[row].astype(float)
        if has_data:  # a row's pool holds only what was found for its own data
            solve.pool = np.unique([solve(sign * own_p), solve(sign * own_c)], axis=0)
        output[row], gradient[row] = method.expected(
            solve, sign * own_p, own_c if is_layer else sign * own_c
        )
    return output, sign * gradient


def observe(interface, built, p, c, **data):
    """The output, and the gradient for p."""
    names, arrays, is_layer = list(data), (p, c, *data.values()), isinstance(built, Layer)

    def output(p, c, *rest):
        return output_of(built, p, c, **dict(zip(names, rest, strict=True)))

    def score(p, c, *rest):
        return scored(built, p, c, **dict(zip(names, rest, strict=True)))

    if interface is not NUMPY:
        gradient = interface.gradient(score, *arrays)
    elif is_layer:
        gradient = built.vjp(p, **data)[1](c)
    else:
        gradient = built.value_and_grad(p, **labels(built, c, **data), **data)[1]
    return interface.call(output, *arrays), gradient


def check(interface, method, name, batch, dtype=np.float64):
    problem, candidates = PROBLEMS[name]()
    p, c = draw(problem, batch, dtype)
    observed = observe(interface, build(method, problem, candidates), p, c)
    tolerance = max(8 * float(jnp.finfo(dtype).eps), 1e-13)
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
    assert listed == public - {Layer, AdaptiveStep, ag.losses.Loss}


@each(
    "method, interface, dtype",
    product(METHODS, EAGER, DTYPES),
    product(CORE, [JIT], DTYPES),
    product(["DBB", "Regularized", "SPO+"], TRACED + SHARDED, ["float32"]),
    product(["DBB 3"], TRACED + SHARDED, ["bfloat16"]),
    product(["NID norm"], TRACED + SHARDED, ["float16"]),
    product(["NID"], TRACED + SHARDED, ["float64"]),
)
def test_every_transform_and_dtype_gives_the_papers_gradient(interface, method, dtype):
    check(interface, method, "grid", (6,), jnp.dtype(dtype))


@each(
    "method, interface, batch",
    product(METHODS, EAGER, BATCHES),
    product(CORE, [JIT], BATCHES),
    product(["DBB", "SPO+"], TRACED, BATCHES),
    product(["Regularized"], TRACED, [(2, 0)]),
)
def test_any_batch_dimensions(interface, method, batch):
    # A transform over rows takes the first dimension, which torch.vmap needs to be filled.
    check(interface, method, "assignment", (2, *batch) if interface.per_row else batch)


@each("method, interface", product(METHODS, EAGER), product(CORE, USUAL))
@pytest.mark.parametrize("name", ["knapsack", "milp", "top k", "oracle", "directed tour"])
def test_every_kind_of_problem(interface, method, name):
    check(interface, method, name, (8,))


@each(
    "method, interface",
    product(METHODS, EAGER),
    product(without(METHODS, VARIANTS), TRACED + SHARDED),
)
def test_per_instance_data_reaches_both_passes(interface, method):
    problem = cases.small_knapsack()
    p, c = draw(problem, (6,))
    capacity = np.random.default_rng(0).integers(5, 20, (6, 2))
    observed = observe(interface, method.build(problem), p, c, capacity=capacity)
    expected = expect(
        method, problem, lambda i: cases.packings(cases.WEIGHTS, capacity[i]), p, c, has_data=True
    )
    assert expected[1].any()
    for ours, right in zip(observed, expected, strict=True):
        np.testing.assert_allclose(ours, right, atol=1e-12)


@each("method, interface", product(METHODS, EAGER), product([*CORE, "Perturbed"], [JIT]))
def test_one_instance_is_broadcast_against_a_batch_of_data(interface, method):
    problem, capacity = cases.small_knapsack(), np.random.default_rng(0).integers(5, 20, (6, 2))
    p, c = draw(problem, ())
    many = [np.tile(x, (6, 1)) for x in (p, c)]
    built = method.build(problem)
    upstream = many[1] if isinstance(built, Layer) else c
    output, gradient = observe(interface, built, p, upstream, capacity=capacity)
    expected = expect(
        method, problem, lambda i: cases.packings(cases.WEIGHTS, capacity[i]), *many, has_data=True
    )
    assert (output.shape, gradient.shape) == (expected[0].shape, p.shape)
    np.testing.assert_allclose(output, expected[0], atol=1e-12)
    np.testing.assert_allclose(gradient, expected[1].sum(0), atol=1e-12)


def _dual(f, x):
    with torch.autograd.forward_ad.dual_level():
        return f(torch.autograd.forward_ad.make_dual(x, x))


def _of_rows(vmap, f):
    return lambda x: vmap(f)(x[None]).sum()


# Each differentiates f at x.
DERIVATIVES = {
    "torch backward": lambda f, x: f(x.requires_grad_()).backward(),
    "torch grad": lambda f, x: torch.func.grad(f)(x),
    "torch grad(vmap)": lambda f, x: torch.func.grad(_of_rows(torch.vmap, f))(x),
    "torch backward(vmap)": lambda f, x: _of_rows(torch.vmap, f)(x.requires_grad_()),
    "torch jvp": lambda f, x: torch.func.jvp(f, (x,), (x,)),
    "torch jacfwd(vmap)": lambda f, x: torch.func.jacfwd(_of_rows(torch.vmap, f))(x),
    "torch jacfwd(grad)": lambda f, x: torch.func.jacfwd(
        lambda y: torch.func.grad(lambda z: z * f(y))(torch.ones(()))
    )(x),
    "torch dual": _dual,
    "jax grad": lambda f, x: jax.grad(f)(x),
    "jax jvp": lambda f, x: jax.jvp(f, (x,), (x,)),
    "jax jit(grad)": lambda f, x: jax.jit(jax.grad(f))(x),
    "jax grad(jit)": lambda f, x: jax.grad(jax.jit(f))(x),
    "jax grad(vmap)": lambda f, x: jax.grad(_of_rows(jax.vmap, f))(x),
}


@each("method, derivative", product(METHODS, DERIVATIVES))
def test_an_argument_with_no_gradient_rule_raises_if_it_needs_one(method, derivative):
    problem = cases.small_knapsack()
    built, (p, c) = method.build(problem), draw(problem, (2,))
    arguments = {"capacity": np.array(cases.CAPACITY), "weights": np.array(cases.WEIGHTS)}
    if not isinstance(built, Layer):
        arguments |= {"costs": c, "solutions": problem.solve(c)}
    convert = jnp.asarray if derivative.startswith("jax") else torch.tensor
    p, given = convert(p), {name: convert(1.0 * x) for name, x in arguments.items()}
    for name, x in given.items():

        def f(x, name=name):
            return built(p, **(given | {name: x})).sum()

        with pytest.raises(ag.DerivativeError, match=rf"{name} requires a gradient.*pass .*{name}"):
            DERIVATIVES[derivative](f, x.clone())


@pytest.mark.slow
@each("method", product(CORE))
def test_inductor_compiles_a_method_built_inside_the_graph(method):
    problem, candidates = grid()
    p, c = draw(problem, (6,), np.float32)

    def total(p, c):
        return scored(method.build(problem), p, c).sum()

    gradient = TORCH.gradient(torch_compile(total, "inductor"), p, c)
    expected = expect(method, problem, lambda _: candidates, p, c)[1]
    np.testing.assert_allclose(gradient, expected, atol=1e-5)


@pytest.mark.slow
@each("method", product([*CORE, "FY regularized"]))
def test_one_compiled_function_tells_problems_and_batch_sizes_apart(method):
    def total(p, c, built):
        return scored(built, p, c).sum()

    compiled = torch_compile(total)
    for k, rows in [(1, 5), (2, 5), (3, 7), (1, 9)]:
        problem = ag.problems.TopK(4, k)
        candidates = cases.subsets(4)[cases.subsets(4).sum(1) == k]
        p, c = draw(problem, (rows,))
        x = torch.tensor(p, requires_grad=True)
        compiled(x, torch.tensor(c), method.build(problem)).backward()
        expected = expect(method, problem, lambda _, own=candidates: own, p, c)[1]
        np.testing.assert_allclose(x.grad, expected, atol=1e-12)


@each("method", product(METHODS))
def test_a_method_is_an_immutable_picklable_value(method):
    problem, candidates = grid()
    built = build(method, problem, candidates)
    with pytest.raises(AttributeError):
        built.problem = None
    p, c = draw(problem, (6,))
    gradient = observe(NUMPY, pickle.loads(pickle.dumps(built)), p, c)[1]
    expected = expect(method, problem, lambda _: candidates, p, c)[1]
    np.testing.assert_allclose(gradient, expected, atol=1e-12)


@each("method, interface", product(METHODS, EAGER), product(CORE, USUAL))
def test_a_wrong_shape_is_an_error_that_names_both(interface, method):
    with interface.raises(ag.InputError, r"shape \((4, )?3,?\).*shape \(4,\)"):
        observe(interface, method.build(cases.diamond()), np.ones((4, 3)), np.ones((4, 3)))


@each("method, interface", product(METHODS, EAGER), product([*CORE, "Perturbed"], USUAL))
def test_a_nan_prediction_is_an_error_that_names_the_row(interface, method):
    p = np.array([[1, 1, 2, 2], [1, 1, np.nan, 2]])
    with interface.raises(ag.InputError, "row 1 has a cost of NaN"):
        observe(interface, method.build(cases.diamond()), p, np.ones((2, 4)))


@each("method, interface", product(METHODS, [TORCH]), product(CORE, [JAX, JIT]))
def test_a_failed_row_on_request_is_nan_and_has_no_gradient(interface, method):
    problem, candidates = grid()
    p, c = draw(problem, (6,))
    output, gradient = expect(method, problem, lambda _: candidates, p, c)
    p[2, 0], output[2], gradient[2] = np.nan, np.nan, 0
    built = build(method, problem, candidates)
    f = partial(scored, built, on_failure="nan")
    expected = output * c if isinstance(built, Layer) else output
    np.testing.assert_allclose(interface.call(f, p, c), expected, atol=1e-12)
    np.testing.assert_allclose(interface.gradient(f, p, c), gradient, atol=1e-12)


@each(
    "method, interface",
    product(LOSSES, [NUMPY]),
    product(["SPO+", "FY"], [JIT]),
)
def test_a_variable_that_the_true_costs_forbid_is_not_on_offer(interface, method):
    """However good it is predicted to be, the loss is that of a prediction which forbids it."""
    problem, _ = grid()
    p, c = draw(problem, (6,))
    p[:, 3], c[:, 3] = -9, np.inf
    w, forbidding = problem.solve(c), np.where(c == np.inf, c, p)
    values, gradient = method.build(problem).value_and_grad(forbidding, c, w)
    assert np.isfinite(values).all()
    assert gradient.any()
    assert not gradient[:, 3].any()
    np.testing.assert_allclose(interface.call(method.build(problem), p, c, w), values, atol=1e-12)
    found = interface.loss_gradient(method.build(problem), p, c, w)
    np.testing.assert_allclose(found, gradient, atol=1e-12, equal_nan=False)


# Five samples miss the other paths, and one-sided PG looks only at paths that are worse still.
@each(
    "method, interface",
    product(
        without(METHODS, ["Perturbed", "Perturbed multiplicative", "ScoreFunction", "PG"]), EAGER
    ),
    product(CORE, [JIT]),
)
def test_negative_predictions_on_a_cyclic_graph_are_lifted_and_still_learn(interface, method):
    problem = cases.diamond((1, 2), (2, 1))
    p, c = np.array([[-1.0, 1, 0.5, 1.5, -2, -2]]), np.array([[9.0, 9, 0.1, 0.1, 0.2, 0.2]])
    output, gradient = observe(interface, method.build(problem), p, c)
    if isinstance(method.build(problem), DBB | NID):
        assert output.tolist() == [[1, 1, 0, 0, 0, 0]]
    assert gradient[0, 0] < 0  # descent raises the cost that is below the floor


@each(
    "method, interface",
    product(without(METHODS, ["Perturbed multiplicative"]), EAGER),  # no factor moves a cost of 0
    product(CORE, [JIT]),
)
def test_no_gradient_sinks_a_cost_that_is_below_the_floor(interface, method):
    p, c = np.random.default_rng(0).uniform(-1, 1, (2, 50, 3, 3))
    built = method.build(ag.problems.TerrainPath(3))
    _, gradient = observe(interface, built, p, c if isinstance(built, Layer) else abs(c))
    assert gradient[p < 0].min() < gradient[p < 0].max() == 0 < gradient[p > 0].max()


@each(
    "method, hessian",
    product(METHODS, ["torch"]),
    product([*CORE, "IMLE", "PG", "listwise"], ["torch.func", "jax reverse", "jax forward"]),
)
def test_a_second_derivative_is_right_or_raises(method, hessian):
    problem, candidates = grid()
    built, (p, c) = build(method, problem, candidates), draw(problem, ())
    convert = jnp.asarray if hessian.startswith("jax") else torch.tensor

    def f(root):
        return scored(built, root * root, convert(c)).sum()

    second = {
        "torch": lambda x: torch.autograd.functional.hessian(f, x),
        "torch.func": torch.func.jacrev(torch.func.grad(f)),
        "jax reverse": jax.jacrev(jax.grad(f)),
        "jax forward": jax.hessian(f),
    }[hessian]
    if method.is_curved:
        with pytest.raises(ag.DerivativeError, match="no derivative of its own"):
            second(convert(np.sqrt(p)))
    else:
        gradient = expect(method, problem, lambda _: candidates, p, c)[1]
        assert gradient.any()
        np.testing.assert_allclose(second(convert(np.sqrt(p))), np.diag(2 * gradient), atol=1e-12)
