"""Each estimator against its paper's formula, finite differences, or the exact gradient."""

import dataclasses
from functools import partial

import jax
import numpy as np
import pytest
import torch
from interfaces import ALL, JAX, JIT, NUMPY, SHARDED, TORCH, on, torch_compile
from randomness import assert_frequencies, counts, seeded
from scipy import special

import argrad as ag
from argrad._bridge import namespace

S = ag.sample
LOGITS, VALUES = np.array([1.0, 0, -np.inf, -1]), np.array([1.0, -2, 7, 3])
P = special.softmax(LOGITS)
EXACT = P * (VALUES - P @ VALUES)
SAMPLERS = [
    (S.gumbel_softmax, {}),
    (S.gumbel_softmax, {"hard": True}),
    (S.gumbel_rao, {"samples": 3}),
    (S.reinmax, {}),
]


def jacobian(p):
    return np.diag(p) - np.outer(p, p)


def assert_same_mean(rows, others):
    """Within five standard errors."""
    others = np.broadcast_to(others, rows.shape)
    error = np.sqrt((rows.var(0) + others.var(0)) / len(rows))
    np.testing.assert_array_less(abs(rows.mean(0) - others.mean(0)), 5 * error + 1e-12)


def drawing(interface):
    """torch.vmap must be told to draw anew for each row."""
    vmap = partial(torch.vmap, randomness="different")
    changes = {
        "torch vmap": {"inner": vmap},
        "torch vmap(grad)": {"outer": vmap},
        "torch compile(vmap)": {"inner": lambda f: torch_compile(vmap(f))},
    }
    return dataclasses.replace(interface, **changes.get(interface.name, {}))


# These repeat transforms that others make too, so they share the functions between them.
HALVES = {
    **dict.fromkeys(["torch compile(grad)", "jax vmap", "jax grad(jit)"], (0, 2, 4, 6)),
    **dict.fromkeys(["torch compile(vmap)", "jax jit(vmap(grad))"], (1, 3, 5, 7)),
}


def everything(columns, x, values, tau, seeds):
    """Each function on its own slice of x, so that one compilation serves all."""
    xp, rng = namespace(x), None
    if isinstance(x, np.ndarray):
        rng = np.random.default_rng(0)
    elif not isinstance(x, torch.Tensor):  # torch.compile cannot ask for a jax.Array
        rng = jax.random.key(seeds.reshape(-1)[0], impl="rbg")  # the quickest to compile

    def f(y):
        return (y * xp.broadcast_to(values, y.shape)).sum(-1)

    functions = [
        lambda x: f(S.gumbel_softmax(x, tau, rng=rng)),
        lambda x: f(S.gumbel_softmax(x, 0.5, True, rng)),
        lambda x: f(S.gumbel_rao(x, 0.5, 2, rng)),
        lambda x: f(S.reinmax(x, rng=rng)),
        lambda x: S.reinforce(f, x, 3, "leave-one-out", rng),
        lambda x: S.expectation(f, x),
        lambda x: S.straight_through(S.gumbel_max(x, rng), x[..., 0]),
        lambda x: S.straight_through(S.gumbel_topk(x, 2, rng)[..., 0], x[..., 1]),
    ]
    return xp.stack([functions[k](x[..., k, :]) for k in columns], axis=-1)


@on(ALL + SHARDED[:1])
def test_draws_and_gradients_under_every_transform(interface):
    rows, interface = 4000, drawing(interface)
    arrays = [np.tile(x, (rows, *[1] * x.ndim)) for x in (np.tile(LOGITS, (8, 1)), VALUES)]
    arrays += [np.full((rows, 1), 0.5), np.arange(rows)]
    soft = special.softmax((LOGITS + np.random.default_rng(1).gumbel(size=(rows, 4))) / 0.5, 1)
    torch.manual_seed(0)
    columns = HALVES.get(interface.name, tuple(range(8)))
    # Elsewhere, to spare a compilation, the gradients vouch for the draws.
    if interface in (NUMPY, TORCH, JAX, JIT):
        found = interface.call(partial(everything, columns), *arrays)
        assert_same_mean(found[:, 0], soft @ VALUES)
        for column in (1, 2, 3):
            assert_frequencies((found[:, column, None] == VALUES).sum(0), P)
        assert_same_mean(found[:, 4], P @ VALUES)
        np.testing.assert_allclose(found[:, 5], P @ VALUES)
        for column in (6, 7):
            assert_frequencies(counts(found[:, column].astype(int), 4), P)
    if interface.grad:
        found = interface.gradient(partial(everything, columns), *arrays)
        pathwise = soft * (VALUES - (soft @ VALUES)[:, None]) / 0.5
        means = [*[pathwise] * 3, *[EXACT] * 3, *np.eye(4)[:2]]
        for column in columns:
            assert_same_mean(found[:, column], means[column])
            assert column > 4 or found[:, column, 0].std() > 0.01
        assert not found[..., 2].any()


def splitmix_uniforms(seeds, n):
    """Each row's first n numbers, as in Steele et al. 2014."""
    states = np.uint64(seeds[..., :1] * 2.0**62) ^ np.uint64(seeds[..., 1:] * 2.0**38)
    z = states + np.arange(1, n + 1, dtype=np.uint64) * 0x9E3779B97F4A7C15
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9
    z = (z ^ z >> 27) * 0x94D049BB133111EB
    return (((z ^ z >> 31) >> 12) + 0.5) / 2**52


@pytest.mark.parametrize(("rows", "axis"), [(3, -1), (3, 0), (200, -1), (200, 1)])
@pytest.mark.parametrize("hard", [False, True])
@pytest.mark.parametrize("kind", ["number", "tensor", "learned", "strided", "half"])
def test_gumbel_softmax_is_the_plain_expression_with_the_same_noise(rows, axis, hard, kind):
    x, upstream = torch.randn(2, rows, 5, 2, generator=seeded("torch", 1))
    x[0, 0, 0] = -np.inf
    x = {"strided": x.mT.contiguous().mT, "half": x.half()}.get(kind, x).requires_grad_()
    tau = torch.tensor(0.7, requires_grad=kind == "learned")
    moved = x.float().clip(min=-1e3).movedim(axis, -1)
    seeds = torch.rand((*moved.shape[:-1], 2), generator=seeded("torch")).numpy()
    noise = -np.log(-np.log(splitmix_uniforms(seeds, moved.shape[-1])))
    soft = ((moved + torch.tensor(noise).float()) / tau).softmax(-1).movedim(-1, axis)
    y = S.gumbel_softmax(x, 0.7 if kind == "number" else tau, hard, seeded("torch"), axis=axis)
    torch.testing.assert_close(y, (soft == soft.amax(axis, True) if hard else soft).to(x.dtype))
    inputs, upstream = (x, tau)[: 1 + tau.requires_grad], upstream.to(x.dtype)
    found, expected = (torch.autograd.grad(z, inputs, upstream.to(z.dtype)) for z in (y, soft))
    torch.testing.assert_close(found, expected, rtol=2e-3, atol=1e-5)


def smooth_functions(framework):
    def soft(x, tau):
        return S.gumbel_softmax(x, tau, rng=seeded(framework))

    def mean(x, tau):
        return S.expectation(lambda y: (y[..., 0] + 2 * y[..., 1]) * tau[None, :, 0] ** 2, x)

    return [soft, lambda x, tau: soft(x, 0.7) * tau, mean]


@pytest.mark.slow
def test_two_orders_of_derivative_in_both_modes_agree_with_finite_differences():
    arrays = (np.array([[1.0, 0, -1], [0.3, 0.2, -1e9]]), np.array([[0.5], [2.0]]))
    for function in smooth_functions("torch"):
        inputs = [torch.tensor(x, requires_grad=True) for x in arrays]
        assert torch.autograd.gradcheck(function, inputs, check_forward_ad=True)
        assert torch.autograd.gradgradcheck(function, inputs)
    soft, _, mean = smooth_functions("jax")

    @jax.jit
    def derivatives(t):
        """Along a line through the logits and tau; the second by forward over reverse mode."""

        def total(t):
            x, tau = arrays[0] + t * np.arange(3.0)[None], arrays[1] + t
            return soft(x, tau)[:, 0].sum() + mean(x, tau).sum()

        (value, slope), (_, curvature) = jax.jvp(jax.value_and_grad(total), (t,), (1.0,))
        return value, slope, curvature

    differences = np.subtract(derivatives(1e-5), derivatives(-1e-5)) / 2e-5
    np.testing.assert_allclose(derivatives(0.0)[1:], differences[:2], 1e-6)


@pytest.mark.parametrize(("sampler", "options"), SAMPLERS)
@pytest.mark.parametrize("tau", [0.6, [[0.6]], [[0.5, 1.0, 2.0]]], ids=["number", "one", "each"])
@pytest.mark.parametrize("is_learned", [False, True])
def test_eager_torch_and_a_transform_agree_on_two_orders(sampler, options, tau, is_learned):
    x, upstream = torch.randn(2, 4, 3, dtype=float, generator=seeded("torch"))
    x[2, 1] = -np.inf
    tau = torch.tensor(tau, dtype=float)

    def loss(x, given):
        own = given if is_learned and sampler is not S.reinmax else tau
        y = sampler(x, own, axis=0, rng=seeded("torch"), **options)
        return (y * upstream).sum() ** 2 + given.sum() ** 2

    def norm(gradients):
        return sum((gradient**2).sum() for gradient in gradients)

    first = torch.func.grad(loss, (0, 1))
    second = torch.func.grad(lambda *inputs: norm(first(*inputs)), (0, 1))
    inputs = x.clone().requires_grad_(), tau.clone().requires_grad_()
    torch.testing.assert_close(torch.autograd.grad(loss(*inputs), inputs), first(x, tau))
    recorded = torch.autograd.grad(loss(*inputs), inputs, create_graph=True)
    torch.testing.assert_close(torch.autograd.grad(norm(recorded), inputs), second(x, tau))


@pytest.mark.parametrize(("sampler", "options"), SAMPLERS)
def test_batched_gradients_and_a_later_edit_of_the_logits_leave_the_jacobian(sampler, options):
    def run(x):
        logits = x + 0
        y = sampler(logits, 0.5, rng=seeded("torch"), **options)
        logits[0] = -np.inf
        return y

    x = torch.tensor(LOGITS)
    expected = torch.func.jacfwd(run, randomness="same")(x)
    for vectorize in (False, True):
        torch.testing.assert_close(
            torch.autograd.functional.jacobian(run, x, vectorize=vectorize), expected
        )


@pytest.mark.parametrize(("sampler", "options"), SAMPLERS)
def test_an_edit_of_the_sample_leaves_its_gradient(sampler, options):
    x = torch.tensor(LOGITS, requires_grad=True)
    y, pullback = sampler.vjp(x, 0.5, rng=seeded("torch"), **options)
    expected = pullback(VALUES)
    y *= torch.tensor(VALUES)
    torch.testing.assert_close(torch.autograd.grad(y.sum(), x)[0], expected)
    torch.testing.assert_close(pullback(VALUES), expected)


@on([TORCH, JIT])
def test_a_masked_category_leaves_the_gradient_of_tau_alone(interface):
    def loss(tau, x):
        return S.gumbel_rao(x, tau, rng=seeded(interface.framework))[0]

    masks = ([-np.inf, np.finfo(np.float32).min], [-90, -90])
    found, expected = (
        interface.gradient(loss, np.float32(0.3), np.float32([0, 1, *mask])) for mask in masks
    )
    assert found == pytest.approx(expected, rel=1e-5)
    assert found != 0


@pytest.mark.parametrize(("sampler", "options"), SAMPLERS[2:])
def test_array_operations_give_the_gradients_of_the_kernel(sampler, options, monkeypatch):
    def joint():
        y, pullback = sampler.vjp(logits, np.full((8000, 1), 0.7), rng=seeded("numpy"), **options)
        return y[:, :, None] * pullback(np.broadcast_to(VALUES, y.shape))[:, None]

    logits = np.tile(LOGITS, (8000, 1))
    compiled = joint()
    monkeypatch.setattr("argrad.sample._draws._MAX_CATEGORIES", 0)
    assert_same_mean(joint(), compiled)


@pytest.mark.slow
def test_an_annealed_number_for_tau_compiles():
    compiled, x = torch_compile(lambda x, tau: S.gumbel_softmax(x, tau)), torch.randn(3, 4)
    for tau in (1.0, 0.5, 0.25):
        torch.manual_seed(0)
        torch.testing.assert_close(compiled(x, tau), S.gumbel_softmax(x, tau, rng=seeded("torch")))


@on([TORCH])
@pytest.mark.parametrize(("sampler", "options"), SAMPLERS)
@pytest.mark.parametrize("tau", [0.6, np.array([[0.5, 1.0, 2.0]])], ids=["number", "array"])
def test_vjp_is_what_the_framework_computes(interface, sampler, options, tau):
    def arguments():
        return {"tau": tau, "axis": 0, "rng": seeded(interface.framework), **options}

    x, upstream = np.random.default_rng(0).normal(size=(2, 4, 3))
    expected = interface.gradient(lambda x, d: sampler(x, **arguments()) * d, x, upstream)
    found = interface.call(lambda x, d: sampler.vjp(x, **arguments())[1](d), x, upstream)
    np.testing.assert_allclose(found, expected, atol=1e-12)


@pytest.mark.parametrize("tau", [1.0, 1.5])
def test_reinmax_follows_its_formula_and_is_exact_for_a_quadratic(tau):
    rng, logits = np.random.default_rng(0), np.array([0.5, 0, -1, 1])
    matrix, p = rng.normal(size=(4, 4)), special.softmax(logits)
    y, pullback = S.reinmax.vjp(np.tile(logits, (200, 1)), tau, rng)
    slopes = y @ (matrix + matrix.T) + VALUES
    each = pullback(slopes)[y.argmax(0)]  # an estimate for each category
    for k, slope in enumerate(slopes[y.argmax(0)]):
        midpoint = (np.eye(4)[k] + special.softmax(logits / tau)) / 2
        np.testing.assert_allclose(each[k], (2 * jacobian(midpoint) - jacobian(p) / 2) @ slope)
    assert np.allclose(p @ each, jacobian(p) @ (matrix.diagonal() + VALUES)) == (tau == 1)


def test_gumbel_rao_has_the_mean_of_straight_through_for_each_draw():
    rng, logits = np.random.default_rng(0), np.tile(LOGITS, (20_000, 1))
    upstream = np.broadcast_to(VALUES, logits.shape)
    joint = [
        y[:, :, None] * pullback(upstream)[:, None]
        for y, pullback in (
            S.gumbel_rao.vjp(logits, 0.5, 8, rng),
            S.gumbel_softmax.vjp(logits, 0.5, True, rng),
        )
    ]
    assert_same_mean(*joint)


@on([NUMPY, TORCH])
@pytest.mark.parametrize("baseline", [None, 2, np.linspace(0, 1, 5000), "leave-one-out"])
def test_reinforce_is_unbiased_and_follows_its_formula(interface, baseline):
    seen = []

    def f(y):
        seen.append(np.asarray(y))
        return y[..., 0] - 2 * y[..., 1] + 7 * y[..., 2] + 3 * y[..., 3]

    def run(x, function=S.reinforce):
        return function(f, x, 3, baseline, seeded(interface.framework))

    logits = np.tile(LOGITS, (5000, 1))
    value, gradient = interface.call(partial(run, function=S.reinforce.value_and_grad), logits)
    draws, values = seen[0], seen[0] @ VALUES
    others = (values.sum(0) - values) / 2
    gains = values - (others if isinstance(baseline, str) else 0 if baseline is None else baseline)
    np.testing.assert_allclose(value, values.mean(0), atol=1e-12)
    np.testing.assert_allclose(gradient, (gains[..., None] * (draws - P)).mean(0), atol=1e-12)
    assert_same_mean(gradient, EXACT)
    np.testing.assert_array_equal(interface.call(run, logits), value)
    if interface.grad:
        np.testing.assert_allclose(interface.gradient(run, logits), gradient, atol=1e-12)


@pytest.mark.parametrize("baseline", [None, "leave-one-out"])
def test_reinforce_is_unbiased_in_the_parameters_of_f_and_in_second_derivatives(baseline):
    def derivatives(function):
        x, w = (torch.tensor(np.tile(x, (20_000, 1)), requires_grad=True) for x in (LOGITS, VALUES))
        value = function(lambda y: (y * w).sum(-1) ** 2, x)
        first = torch.autograd.grad(value.sum(), (x, w), create_graph=True)
        second = torch.autograd.grad(first[0][:, 0].sum(), (x, w))
        return torch.cat(first + second, 1).detach().numpy()

    exact = derivatives(S.expectation)
    np.testing.assert_allclose(exact[0, :8], [*jacobian(P) @ VALUES**2, *2 * P * VALUES])
    sampled = partial(S.reinforce, samples=2, baseline=baseline, rng=seeded("torch"))
    assert_same_mean(derivatives(sampled), exact)


def test_a_baseline_gets_no_gradient():
    baseline, logits = torch.ones(2, requires_grad=True), torch.zeros(2, 3, requires_grad=True)
    S.reinforce(lambda y: y[..., 0], logits, baseline=baseline).sum().backward()
    assert baseline.grad is None


def test_each_row_meets_its_own_data_and_f_never_meets_a_masked_category():
    logits, data = np.random.default_rng(0).uniform(1, 2, (2, 3, 3, 3))
    logits[1, 2, 0], data[1, 2, 0] = -np.inf, 0
    p, table = special.softmax(logits, -1), 1 / np.where(data > 0, data, 1)
    value, gradient = S.expectation.value_and_grad(lambda y: 1 / (y * data).sum(-1), logits)
    np.testing.assert_allclose(value, (p * table).sum(-1))
    np.testing.assert_allclose(gradient, p * (table - value[..., None]))
    sampled = S.reinforce(lambda y: 1 / (y * data).sum(-1), logits, 4000, rng=seeded("numpy"))
    np.testing.assert_allclose(sampled, value, atol=0.015)


@on([NUMPY, TORCH, JIT])
def test_many_categories_reach_f_in_parts_and_none_is_masked(interface):
    logits, data = np.random.default_rng(0).uniform(1, 2, (2, 30, 110))
    logits[:, ::7], data[:, ::7] = -np.inf, 0
    p, table = special.softmax(logits, -1), 1 / np.where(data > 0, data, 1)

    def mean(x, data):
        return S.expectation.value_and_grad(lambda y: 1 / (y * data[None]).sum(-1), x)

    value, gradient = interface.call(mean, logits, data)
    np.testing.assert_allclose(value, (p * table).sum(-1))
    np.testing.assert_allclose(gradient, p * (table - value[:, None]), atol=1e-15)


@on([NUMPY, TORCH, JAX, JIT, *[one for one in ALL if one.name == "torch func.grad"]])
def test_straight_through_is_exactly_hard_whatever_soft_is(interface):
    hard, soft = np.float32([0.1, 1, 0, 3]), np.float32([1e8, 0.3, np.inf, np.nan])
    np.testing.assert_array_equal(interface.call(S.straight_through, hard, soft), hard)
    assert interface.call(S.straight_through, hard > 0, soft).dtype == np.float32
    if interface.grad:
        gradient = interface.gradient(lambda x: S.straight_through(x.round(), x**2), VALUES)
        np.testing.assert_array_equal(gradient, 2 * VALUES)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"f": lambda y: y.sum()}, "a number for each vector"),
        ({"f": LOGITS}, "f must be a function"),
        ({"baseline": "mean"}, "leave-one-out"),
        ({"baseline": "leave-one-out"}, "samples must be an integer of at least 2"),
        ({"baseline": np.ones((2, 1))}, r"in shape \(2,\)"),
        ({"baseline": [0, np.nan]}, "baseline of row 1"),
    ],
)
def test_reinforce_names_a_bad_argument(options, message):
    with pytest.raises(ag.InputError, match=message):
        S.reinforce(**{"f": lambda y: y[..., 0], "logits": np.zeros((2, 3)), **options})


def test_too_many_categories_to_list_are_refused():
    with pytest.raises(ag.InputError, match="use reinforce"):
        S.expectation(lambda y: y[..., 0], np.zeros(50_000))
