"""The cases of `sweep` for relax, sample and argmin, on inputs unlike those of the suites.

A "plain" peer is the expression that a user would write, which checks no input.
"""

import warnings
from functools import partial

import cvxpy as cp
import jax
import jax.numpy as jnp
import numpy as np
import optax
import ot
import qpax
import scipy.optimize
import scipy.special
import torch
import torchsort
from cvxpylayers.torch import CvxpyLayer
from proxsuite.torch.qplayer import QPFunction

from argrad import argmin, relax, sample
from argrad._bridge import namespace
from benchmarks.sampling import plain_jax
from benchmarks.sweep import SIZES, Case
from benchmarks.transport import ott_plan

KEY, STREAM, TOL = jax.random.key(0), np.random.default_rng(0), 1e-4


def case(name, size, function, *arrays, **options):
    return Case(name, size, " x ".join(map(str, arrays[0].shape)), function, arrays, **options)


def everywhere(function, name="plain"):
    return {framework: {name: function} for framework in ("numpy", "torch", "jax")}


def stream(x):
    return STREAM if isinstance(x, np.ndarray) else KEY if isinstance(x, jax.Array) else None


def softmax(x, axis=-1):
    if isinstance(x, torch.Tensor):
        return x.softmax(axis)
    return (scipy.special if isinstance(x, np.ndarray) else jax.nn).softmax(x, axis)


def still(x):
    return x.detach() if isinstance(x, torch.Tensor) else jax.lax.stop_gradient(x)


def noise(x, *count):
    shape = (*count, *x.shape)
    if isinstance(x, torch.Tensor):
        return -torch.rand(shape, dtype=x.dtype).log_().neg_().log_()
    if isinstance(x, np.ndarray):
        return -np.log(-np.log(STREAM.random(shape))).astype(x.dtype)
    return jax.random.gumbel(KEY, shape, x.dtype)


def draw(x, *count):
    xp, index = namespace(x), (x + noise(x, *count)).argmax(-1)
    return xp.astype(index[..., None] == xp.arange(x.shape[-1]), x.dtype)


def score(y, target=0.3):
    return ((y - target) ** 2).sum(-1) * y[..., 0]


def plain_topk(x):
    scores = x + noise(x)
    if isinstance(x, np.ndarray):
        return np.argsort(-scores)[..., :4]
    return (torch.topk if isinstance(x, torch.Tensor) else jax.lax.top_k)(scores, 4)[1]


def plain_reinmax(x):
    hard = draw(still(x))
    soft = 2 * softmax(still(namespace(x).log(hard + softmax(x / 1.5)) - x) + x) - softmax(x) / 2
    return hard + soft - still(soft)


def plain_rao(x):
    xp, fixed = namespace(x), still(x)
    hard, fresh = draw(fixed), xp.exp(-noise(x, 8))
    p = softmax(fixed)
    scores = -xp.log(fresh * (1 - hard) / (p + 1e-30) + (fresh * hard).sum(-1)[..., None])
    soft = softmax((scores + (x - fixed)) / 0.5).mean(0)
    return hard + soft - still(soft)


def plain_reinforce(x):
    draws = draw(still(x), 4)
    values, logs = score(draws), namespace(x).log((draws * softmax(x)).sum(-1))
    return (values + (values - values.mean(0)) * 4 / 3 * (logs - still(logs))).mean(0)


def sampling(size, rows, n):
    """Heavy tails, with a fifth of the categories masked."""
    rng = np.random.default_rng(0)
    x = rng.standard_t(3, (rows, n)).astype(np.float32)
    x[:, 4:][rng.random((rows, n - 4)) < 0.2] = -np.inf
    finite, own = np.maximum(x, -30), torch.nn.functional.gumbel_softmax

    def drawn(function, *arguments, **options):
        return lambda x, *given: function(x, *given, *arguments, rng=stream(x), **options)

    def trained(function):
        return {"torch": {"plain": function}, "jax": {"plain": function}}

    peers = everywhere(lambda x, tau: softmax((x + noise(x)) / tau))
    peers["torch"] = {"torch's own": own}
    ours, tau = drawn(sample.gumbel_softmax), np.array(0.5, np.float32)
    yield case("gumbel_softmax, tau an array", size, ours, x, tau, peers=peers)
    peers = {
        "torch": {"torch's own": partial(own, tau=0.5, hard=True, dim=0)},
        "jax": {"plain": lambda x: plain_jax(x.T, 0.5, True, KEY).T},
    }
    ours = drawn(sample.gumbel_softmax, 0.5, True, axis=0)
    yield case("gumbel_softmax, hard, axis 0", size, ours, x.T.copy(), peers=peers)
    ours, peers = drawn(sample.gumbel_softmax, 0.5), {"torch's own": partial(own, tau=0.5)}
    half = x.astype(np.float16)
    yield case("gumbel_softmax, float16", size, ours, half, peers={"torch": peers})
    peers = everywhere(lambda x: (x + noise(x)).argmax(-1))
    peers["torch"]["multinomial"] = lambda x: x.softmax(-1).multinomial(1)
    yield case("gumbel_max", size, drawn(sample.gumbel_max), x, gradient=False, peers=peers)
    ours, peers = drawn(sample.gumbel_topk, 4), everywhere(plain_topk)
    yield case("gumbel_topk, 4", size, ours, x, gradient=False, peers=peers)
    ours, peers = drawn(sample.gumbel_rao, 0.5, 8), trained(plain_rao)
    yield case("gumbel_rao, 8 samples", size, ours, finite, peers=peers)
    ours, peers = drawn(sample.reinmax, 1.5), trained(plain_reinmax)
    yield case("reinmax", size, ours, finite, peers=peers)
    ours = drawn(partial(sample.reinforce, score), 4, "leave-one-out")
    yield case("reinforce, 4 samples", size, ours, x, peers=trained(plain_reinforce))

    def plain_mean(x, target):
        xp = namespace(x)
        every = xp.broadcast_to(xp.eye(n, dtype=x.dtype)[:, None], (n, *x.shape))
        return (softmax(x) * score(every, target).T).sum(-1)

    def mean(x, target):
        return sample.expectation(partial(score, target=target), x)

    options = {"peers": everywhere(plain_mean), "tolerance": 1e-4}
    yield case("expectation", size, mean, x, softmax(finite), **options)
    peers = trained(lambda soft, hard: hard + (soft - still(soft)))
    arrays = finite, finite.round()
    yield case(
        "straight_through", size, lambda x, y: sample.straight_through(y, x), *arrays, peers=peers
    )

    def measure(x):
        estimator = sample.reinforce.value_and_grad if type(x) is np.ndarray else sample.reinforce
        found = sample.bias_and_spread(estimator, score, x, 200, stream(x))
        return namespace(x).asarray(found.bias)

    yield case(
        "bias_and_spread",
        size,
        measure,
        x[: rows // 8],
        gradient=False,
        interfaces=("numpy", "torch", "jax"),
    )


def plain_sparsemax(x):
    ordered = x.sort(descending=True).values
    levels = (ordered.cumsum(-1) - 1) / torch.arange(1, x.shape[-1] + 1)
    return (x - levels.amax(-1, keepdim=True)).relu()


def sorting(size, rows, n):
    rng = np.random.default_rng(0)
    heavy = rng.standard_t(2, (rows, n)).astype(np.float32)
    tied, mask = rng.integers(1, 6, (n, rows)).astype(np.float32), rng.random((rows, n)) < 0.8

    def theirs(function):
        return {"torch": {"torchsort": function}}

    ours = partial(relax.soft_rank, strength=0.01, axis=0)
    peers = theirs(lambda x: torchsort.soft_rank(x.T.contiguous(), "l2", 0.01).T)
    yield case("soft_rank, ties, axis 0", size, ours, tied, peers=peers, tolerance=1e-3)

    def padded(x, mask):
        return torchsort.soft_sort(x.where(mask, 1e3), "l2", 1.0)

    def masked(x, mask):
        return relax.soft_sort(x, mask=mask)

    yield case("soft_sort, masked", size, masked, heavy, mask, peers=theirs(padded))
    ours = partial(relax.soft_topk, k=3, regularization="entropic")
    yield case("soft_topk, entropic", size, ours, heavy)
    simplex = jax.vmap(optax.projections.projection_simplex)
    peers = {"torch": {"plain": plain_sparsemax}, "jax": {"optax": simplex}}
    yield case("sparsemax", size, relax.sparsemax, heavy, peers=peers, tolerance=1e-3)
    ours = partial(relax.soft_rank, strength=0.01, method="transport")
    yield case("soft_rank, transport", size, ours, heavy[: rows // 8, : int(10 * n**0.5)])


def matching(size, n, m):
    """Two clouds of points with uneven weights, and a batch of square scores."""
    rng = np.random.default_rng(0)
    cost = ot.dist(rng.normal(size=(n, 3)), rng.standard_t(5, (m, 3)))
    a, b = (rng.dirichlet(np.full(count, 2.0)) for count in (n, m))
    arrays = [x.astype(np.float32) for x in (cost / cost.max(), a, b)]

    def ours(function, cost, a, b, **options):
        return function(cost, 0.02, a, b, **options)

    def pot(cost, a, b, **options):
        return ot.sinkhorn(a, b, cost, 0.02, **{"stopThr": TOL / m**0.5, "warn": False} | options)

    def pot_value(cost, a, b):
        with torch.no_grad():
            plan = pot(cost, a, b)
        return (plan * (cost + 0.02 * (namespace(plan).log(plan + 1e-37) - 1))).sum()

    peers = {"numpy": {"POT": pot}, "torch": {"POT": pot}}
    fast = {"lse_mode": False, "threshold": TOL, "implicit_diff": None, "max_iterations": 100}
    peers["jax"] = {"OTT": jax.jit(lambda cost, *sums: ott_plan(cost, 0.02, *sums, **fast))}
    plan = partial(ours, relax.sinkhorn, tol=TOL)
    yield case("sinkhorn", size, plan, *arrays, peers=peers, tolerance=1e-4)
    peers = {"numpy": {"POT": pot_value}, "torch": {"POT": pot_value}}
    value = partial(ours, relax.entropic_cost, tol=TOL)
    yield case("entropic_cost", size, value, *arrays, peers=peers, tolerance=1e-3)

    def plain_steps(cost, a, b):
        kernel, v = namespace(cost).exp(cost / -0.02), 1 + 0 * b
        for _ in range(20):
            u = a / (kernel @ v)
            v = b / (u @ kernel)
        return u[:, None] * kernel * v

    steps = partial(ours, relax.sinkhorn, iterations=20)
    options = {"peers": everywhere(plain_steps), "tolerance": 1e-4}
    yield case("sinkhorn, 20 iterations", size, steps, *arrays, **options)

    logits = rng.standard_t(3, (8, n // 2, n // 2)).astype(np.float32)

    def pot_draw(x):
        cost, options = -(x + noise(x)), {"tol": TOL / n**0.5, "grad": "autodiff"}
        return ot.solve_batch(cost, 1.0, method="sinkhorn", **options).plan

    def permutation(x):
        return relax.gumbel_sinkhorn(x, hard=True, rng=stream(x), tol=TOL)

    peers = {"torch": {"POT": pot_draw}}
    yield case("gumbel_sinkhorn, hard", size, permutation, logits, peers=peers)

    def assign(plans):
        found = [scipy.optimize.linear_sum_assignment(x, True)[1] for x in np.asarray(plans)]
        return namespace(plans).asarray(np.array(found))

    peers, plans = {"numpy": {"SciPy": assign}, "torch": {"SciPy": assign}}, softmax(logits)
    ours = relax.round_to_permutation
    yield case("round_to_permutation", size, ours, plans, gradient=False, peers=peers)


@jax.jit  # or else each eager call would compile the loop
def jax_steps(x, Q, q):
    return jax.lax.fori_loop(0, 50, lambda _, x: (x - x @ Q - q).clip(-1, 1), x)


def programs(size, rows, n):
    """A banded Q with a condition of up to 4e4, equality rows and a box."""
    rng = np.random.default_rng(0)
    steps = np.diff(np.eye(n), axis=0)
    Q, A = steps.T @ steps + 1e-4 * np.eye(n), rng.normal(size=(n // 4, n))
    arrays = rng.standard_t(3, (rows, n)), Q, A, A @ rng.uniform(-0.5, 0.5, n)
    box, ones = np.vstack((np.eye(n), -np.eye(n))), np.ones(2 * n)

    def ours(function, q, Q, A, b):
        return function(Q, q, A_eq=A, b_eq=b, lower=-1, upper=1)

    def prox(q, Q, A, b, layer=QPFunction(eps=1e-6), eye=torch.eye(n).double()):  # noqa: B008
        return layer(Q, q, A, b, eye, -eye.diag(), eye.diag())[0]

    def interior(q, Q, A, b):
        return jax.vmap(lambda q: qpax.solve_qp_primal(Q, q, A, b, box, ones))(q)

    peers = {"torch": {"proxsuite": prox}, "jax": {"qpax": jax.jit(interior)}}
    solve = partial(ours, argmin.qp)
    yield case("qp", size, solve, *arrays, peers=peers, tolerance=0.05)
    yield case("qp_info", size, lambda *x: ours(argmin.qp_info, *x).x, *arrays, gradient=False)

    def plain_steps(q, Q):
        xp, x = namespace(q), 0 * q
        bound = abs(Q).sum(-1).max()
        Q, q = Q / bound, q / bound
        if xp is jnp:
            return jax_steps(x, Q, q)
        for _ in range(50):
            x = (x - x @ Q - q).clip(-1, 1)
        return x

    def unrolled(q, Q):
        return argmin.unrolled_qp(Q, q, lower=-1, upper=1, steps=50)

    peers = everywhere(plain_steps)
    yield case("unrolled_qp, 50 steps", size, unrolled, *arrays[:2], peers=peers)

    x, q = cp.Variable(n), cp.Parameter(n)
    forms = {
        "total variation": (cp.norm1(cp.diff(x)), [cp.sum(x) == 0]),
        "a ball": (0, [cp.norm(steps @ x) <= 1]),
    }
    for name, (cost, constraints) in forms.items():
        problem = cp.Problem(cp.Minimize(cp.sum_squares(x) / 2 + q @ x + cost), constraints)
        layer = argmin.ConvexLayer(problem, [q], [x])
        # Moreau's other method gives zeros for the longest total variation.
        theirs = CvxpyLayer(problem, [q], [x], "MOREAU", solver_args={"solver": "ipm"})
        peers = {"torch": {"cvxpylayers": lambda q, f=theirs: f(q)[0]}}
        options = {"peers": peers, "tolerance": 1e-2}
        yield case(f"ConvexLayer, {name}", size, lambda q, f=layer: f(q)[0], arrays[0], **options)


def cases():
    warnings.simplefilter("ignore")  # the peers' overflows
    for family, shapes in {
        sampling: [(8, 6), (128, 50), (400, 160)],
        sorting: [(8, 6), (64, 100), (64, 1000)],
        matching: [(8, 12), (100, 150), (300, 500)],
        programs: [(1, 4), (16, 40), (16, 128)],
    }.items():
        with jax.enable_x64(family is programs):
            for size, shape in zip(SIZES, shapes, strict=True):
                yield from family(size, *shape)
