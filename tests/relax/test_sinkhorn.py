"""Plans and their gradients: against closed forms, POT, linear programs and finite differences."""

from functools import partial

import backends
import jax
import jax.numpy as jnp
import numpy as np
import ot
import pytest
import torch
from interfaces import ALL, JIT, NUMPY, SHARDED, TORCH, USUAL, on, to_numpy
from scipy import optimize

import argrad as ag
from argrad._bridge import _jax, _torch
from argrad.relax import _sinkhorn_host, entropic_cost, sinkhorn
from argrad.solvers.transport import batches, state

INF = np.inf
C = np.array([[1.0, 3], [2, 5]])
SWAP = np.array([[0.0, 1], [1, 0]])
close = partial(np.testing.assert_allclose, rtol=0, atol=1e-6)


def instance(seed, shape):
    """A cost, sums of total 2, and an upstream gradient."""
    rng = np.random.default_rng(seed)
    a, b = (2 * rng.dirichlet(np.full(side, 3.0), shape[:-2]) for side in shape[-2:])
    return rng.random(shape), a, b, rng.normal(size=shape)


def gradients(function, *arrays):
    tensors = [torch.tensor(x, requires_grad=True) for x in arrays]
    return [x.numpy() for x in torch.autograd.grad(function(*tensors).sum(), tensors)]


def least_squares_gradient(plan, upstream, epsilon):
    """The implicit gradient, from a dense fit of x_i + y_j."""
    (n, m), roots = plan.shape, np.sqrt(plan.ravel())
    design = roots[:, None] * constraints(n, m).T
    misfit = (
        design @ np.linalg.lstsq(design, roots * upstream.ravel())[0] - roots * upstream.ravel()
    )
    return (roots * misfit).reshape(n, m) / epsilon


def constraints(n, m):
    return np.vstack([np.kron(np.eye(n), np.ones(m)), np.kron(np.ones(n), np.eye(m))])


def linear_program(cost, a, b):
    bounds = [(0, None if x < INF else 0) for x in cost.ravel()]
    prices = np.nan_to_num(cost.ravel(), posinf=0)
    return optimize.linprog(prices, A_eq=constraints(*cost.shape), b_eq=np.r_[a, b], bounds=bounds)


@pytest.mark.parametrize("iterations", [None, 60])
@pytest.mark.parametrize(
    ("epsilon", "corner", "value"), [(1, 0.377541, 2.051846), (0.5, 0.268941, 3.686738)]
)
def test_the_reference_values(epsilon, corner, value, iterations):
    plan = [[corner, 1 - corner], [1 - corner, corner]]
    close(sinkhorn(C, epsilon, iterations=iterations), plan)
    close(entropic_cost(C, epsilon, iterations=iterations), value)
    close(gradients(lambda c: entropic_cost(c, epsilon, iterations=iterations), C)[0], plan)


def test_truncation_fits_the_rows_and_then_the_columns():
    close(sinkhorn(C, 1, iterations=1)[:, 0], [0.480, 0.520], atol=5e-4)
    close(sinkhorn(C, 1, iterations=2)[:, 0], [0.383, 0.617], atol=5e-4)


def steps(cost, a, b, epsilon, count):
    """Truncated Sinkhorn in torch's own operations."""
    log_plan, log_a, log_b = cost / -epsilon, a.log(), (b * a.sum() / b.sum()).log()
    for _ in range(count):
        log_plan = (log_plan.log_softmax(1) + log_a[:, None]).log_softmax(0) + log_b
    return log_plan.exp()


@pytest.mark.parametrize(("dtype", "atol"), [(np.float64, 1e-9), (np.float32, 1e-5)])
@pytest.mark.parametrize("shape", [(7, 9), (22, 37), (5, 48)])
@pytest.mark.parametrize("epsilon", [0.3, 0.02, 3e-4])  # plain scaling underflows at the last
def test_truncation_takes_the_steps_of_the_log_domain(epsilon, shape, dtype, atol):
    *arrays, upstream = instance(12, shape)
    arrays[0][:, 0] += 2
    arrays[0][1, 2:-2] = INF
    arrays[1][1] *= 20  # that row cannot fit, so the scalings drift for ever
    arrays[2] *= arrays[1].sum() / 2
    arrays = [x.astype(np.float32).astype(float) for x in arrays]

    def ours(cost, a, b):
        return sinkhorn(cost, epsilon, a, b, iterations=count) * torch.tensor(upstream)

    def theirs(cost, a, b):
        return steps(cost, a, b, epsilon, count) * torch.tensor(upstream)

    for count in (3, 70):  # noqa: B007
        given = [x.astype(dtype) for x in arrays]
        close(TORCH.call(ours, *given), TORCH.call(theirs, *arrays), atol=atol)
        for pair in zip(gradients(ours, *given), gradients(theirs, *arrays), strict=True):
            close(*pair, atol=3 * atol * max(abs(pair[1]).max(), 0.1 / epsilon))


@pytest.mark.slow
def test_truncation_has_every_derivative():
    cost, a, _, upstream = instance(13, (3, 4))

    def ours(cost, a=a):
        return entropic_cost(cost, 0.3, a, iterations=2) + sinkhorn(cost, 0.3, a, iterations=2)

    def theirs(cost):
        plan = steps(cost, torch.tensor(a), torch.ones(4).double(), 0.3, 2)
        return (plan * (cost + 0.3 * (plan.log() - 1))).sum() + plan

    x, jacobian = torch.tensor(cost), torch.autograd.functional.jacobian
    inputs = x.clone().requires_grad_(), torch.tensor(a, requires_grad=True)
    assert torch.autograd.gradgradcheck(ours, inputs, fast_mode=True)
    close(jacobian(ours, x, vectorize=True), first := jacobian(theirs, x))
    close(torch.func.jvp(ours, (x,), (x,))[1], np.tensordot(first, cost))
    second = torch.autograd.functional.hvp(lambda x: theirs(x)[0, 0], x, torch.tensor(upstream))[1]

    @jax.jit
    def in_jax(x):
        slope = jax.grad(lambda x: jax.lax.map(ours, x[None])[0, 0, 0])
        return jax.jvp(ours, (x,), (x,))[1], jax.grad(lambda x: (slope(x) * upstream).sum())(x)

    for found, expected in zip(in_jax(cost), (np.tensordot(first, cost), second), strict=True):
        close(found, expected)


@pytest.mark.slow
def test_a_truncated_value_has_both_derivatives_where_the_plan_is_tiny():
    """The plan's entries run from 1 to below the least float32."""
    cost = np.float32([[0, 60, 1, 86], [1, 0, 200, 45], [INF, 1, 0, 75], [30, 92, 2, 0]])
    value = partial(entropic_cost, epsilon=1.0, iterations=3)
    moves, wide = 1e-5 * np.eye(16).reshape(16, 4, 4), cost.astype(float)
    first = [value(wide + h) - value(wide - h) for h in moves]
    second = [TORCH.gradient(value, wide + h) - TORCH.gradient(value, wide - h) for h in moves]
    close(JIT.gradient(value, cost).ravel(), np.divide(first, 2e-5), atol=1e-5)
    for found in (
        jax.jit(jax.hessian(value))(cost),
        jax.jit(jax.jacrev(jax.grad(value)))(cost),
        torch.autograd.functional.hessian(value, torch.tensor(cost)),
    ):
        close(np.reshape(found.tolist(), (16, 4, 4)), np.divide(second, 2e-5), atol=1e-5)


def test_truncation_takes_a_constant_under_jit():
    constant = jnp.asarray(C, float)
    close(jax.jit(lambda: sinkhorn(constant, 1, iterations=1))(), sinkhorn(C, 1, iterations=1))


@pytest.mark.parametrize("shape", [(1, 1), (1, 5), (5, 1), (7, 7), (9, 33), (41, 16), (150, 150)])
@pytest.mark.parametrize("epsilon", [1, 0.03])
def test_the_plan_and_its_value_agree_with_pot(shape, epsilon):
    cost, a, b, _ = instance(0, shape)
    plan = ot.sinkhorn(a, b, cost, epsilon, stopThr=1e-13, numItermax=10**5)
    np.testing.assert_allclose(sinkhorn(cost, epsilon, a, b), plan, rtol=1e-7)
    value = np.sum(plan * (cost + epsilon * (np.log(plan) - 1)))
    close(entropic_cost(cost, epsilon, a, b), value, atol=1e-10)


def test_sums_that_are_left_out_are_equal():
    cost, a, b, _ = instance(1, (3, 6))
    for sums, rows, columns in [((), 1, 0.5), ((a,), a, 2 / 6), ((None, b), 2 / 3, b)]:
        plan = sinkhorn(cost, 0.1, *sums)
        close(plan.sum(1), rows)
        close(plan.sum(0), columns)


def test_a_plan_at_a_tiny_epsilon_solves_the_linear_program_or_there_is_none():
    outcomes = set()
    for seed in range(150):
        rng = np.random.default_rng(seed)
        n, m = rng.integers(2, 9, 2)
        cost = np.where(rng.random((n, m)) < 0.35, INF, rng.integers(0, 10, (n, m)))
        a, b = rng.multinomial(12, np.ones(n) / n), rng.multinomial(12, np.ones(m) / m)
        exact, scale = linear_program(cost, a, b), 10.0 ** rng.choice([-10, 0, 10])
        solve = partial(sinkhorn, cost * scale, scale * 10.0 ** rng.choice([-2, -6, -20]), a, b)
        outcomes.add(exact.status)
        if exact.status == 2:
            with pytest.raises(ag.InfeasibleError):
                solve()
            continue
        plan = solve()
        np.testing.assert_allclose(np.r_[plan.sum(1), plan.sum(0)], np.r_[a, b], rtol=1.1e-9)
        close(plan[plan > 0] @ cost[plan > 0], exact.fun)
    assert outcomes == {0, 2}


def test_ties_are_shared_at_any_epsilon():
    cost = np.random.default_rng(0).integers(0, 3, (12, 12))
    close(sinkhorn(cost, 1e-30), sinkhorn(cost, 0.01))


def test_a_huge_cost_acts_as_a_forbidden_pair():
    cost = instance(2, (30, 30))[0]
    masked = np.random.default_rng(2).random(cost.shape) < 0.6
    close(*[sinkhorn(np.where(masked, x, cost), 0.001) for x in (1e30, INF)])


def test_tiny_sums_are_met_to_the_same_relative_error():
    x = np.linspace(0, 1, 100)
    a, b = (ot.datasets.make_1D_gauss(100, mean, 6) for mean in (25, 70))
    plan = sinkhorn((x[:, None] - x) ** 2, 1e-4, a, b)
    assert b.min() < 1e-30
    np.testing.assert_allclose(np.r_[plan.sum(1), plan.sum(0)], np.r_[a, b], rtol=1.1e-9)


@pytest.mark.parametrize("shape", [(4, 6), (6, 4)])
@pytest.mark.parametrize("iterations", [None, 3])
@pytest.mark.parametrize("function", [sinkhorn, entropic_cost])
def test_gradients_agree_with_finite_differences(function, iterations, shape):
    cost, a, b, _ = instance(3, shape)
    cost[0, 1] = INF
    cost, a, b = (torch.tensor(x, requires_grad=True) for x in (cost, a, b))
    f = partial(function, epsilon=0.1, iterations=iterations)
    check = partial(torch.autograd.gradcheck, eps=5e-6, atol=1e-4, rtol=1e-4)
    assert check(lambda c, a, b: f(c, row_sums=a, col_sums=b), (cost, a, b))
    assert check(lambda a: f(cost.detach(), row_sums=a), (a,))
    assert check(lambda b: f(cost.detach(), col_sums=b), (b,))


@pytest.mark.parametrize("side", [0, 1])
def test_the_gradient_in_a_sum_of_zero_is_the_slope_from_above(side):
    cost, *sums, upstream = instance(4, (4, 5))
    sums[side][:2] = 0, sums[side][:2].sum()
    found = gradients(
        lambda *x: sinkhorn(torch.tensor(cost), 0.2, *x) * torch.tensor(upstream), *sums
    )
    before = sinkhorn(cost, 0.2, *sums, tol=1e-13)
    sums[side][0] = 1e-7
    slope = np.sum((sinkhorn(cost, 0.2, *sums, tol=1e-13) - before) * upstream) / 1e-7
    close(found[side][0], slope, atol=1e-5)


@pytest.mark.parametrize("epsilon", [0.1, 3e-3, 3e-4, 1e-6])
@pytest.mark.parametrize("n", [8, 40])
def test_the_gradient_stays_right_as_the_support_falls_into_blocks(n, epsilon):
    rng = np.random.default_rng(5)
    groups, upstream = np.arange(n) // 4, rng.normal(size=(n, n))
    cost = 0.02 * (groups[:, None] != groups) + epsilon * rng.normal(size=(n, n))
    found = TORCH.gradient(lambda c, d: sinkhorn(c, epsilon) * d, cost, upstream)
    expected = least_squares_gradient(sinkhorn(cost, epsilon), upstream, epsilon)
    close(found * epsilon, expected * epsilon, atol=1e-9)


def test_entries_that_the_forbidden_ones_force_to_zero_are_zero():
    cost, _, _, upstream = instance(6, (60, 60))
    groups = np.random.default_rng(6).permutation(60) // 3
    inside, function = groups[:, None] == groups, lambda c, d: sinkhorn(c, 0.1) * d
    staircase, blocks = np.where(groups[:, None] > groups, INF, cost), np.where(inside, cost, INF)
    assert not sinkhorn(staircase, 0.1)[~inside].any()
    close(sinkhorn(staircase, 0.1), sinkhorn(blocks, 0.1))
    expected = least_squares_gradient(sinkhorn(blocks, 0.1), upstream, 0.1)
    close(TORCH.gradient(function, staircase, upstream), expected)


def test_the_logarithm_of_a_forbidden_entry_does_not_spoil_the_gradient():
    cost = np.array([[INF, 0, 1], [1, INF, 0], [0, 1, INF]])
    found = TORCH.gradient(lambda c: sinkhorn(c, 1).log()[0, 1], cost)
    close(found, TORCH.gradient(lambda c: sinkhorn(c, 1)[0, 1].log(), cost))


@on(ALL + SHARDED)
def test_every_transform(interface):
    cost, a, b, upstream = instance(7, (2, 3, 4))

    def function(a, cost, b, upstream):
        cost = cost * a[..., None]  # so that one gradient passes through both
        plans = sinkhorn(cost, 0.3, a, b)
        if "compile" not in interface.name or interface.per_row:
            plans = plans + sinkhorn(cost, 0.3, a, b, iterations=2)
        return (plans * upstream).sum((-2, -1)) + entropic_cost(cost, 0.3, a, b)

    if interface is NUMPY:
        return close(function(a, cost, b, upstream)[1], function(a[1], cost[1], b[1], upstream[1]))
    steps = 1e-6 * np.eye(3)
    expected = [
        (function(a + h, cost, b, upstream) - function(a - h, cost, b, upstream)) for h in steps
    ]
    close(
        interface.gradient(function, a, cost, b, upstream), np.transpose(expected) / 2e-6, atol=1e-4
    )
    return None


def corner(function):
    return lambda *arrays: function(*arrays)[..., 0, 0]


def hard_cases():
    """(cost, epsilon, sums, plan, dP00/dC00)"""
    single, p, q = partial(np.array, dtype=np.float32), 0.880797, 0.731059
    sums = single([0.7, 0.3]), single([0.4, 0.6])
    yield single([[1, 2], [3, 1]]), 1e-4, sums, [[0.4, 0.3], [0, 0.3]], 0
    for cost in (SWAP, SWAP + 1e6, single(SWAP + 1e6)):
        yield cost, 0.5, (), [[p, 1 - p], [1 - p, p]], -0.104994
    plan = [[p, 1 - p], [1 - p, p], [0, 0]]
    yield np.r_[SWAP, [[5, 5]]], 0.5, (np.array([1.0, 1, 0]),), plan, -0.104994
    cost = np.array([[INF, 0, 1], [1, INF, 0], [0, 1, INF]])
    yield cost, 1, (), np.select([cost == 0, cost == 1], [q, 1 - q]), 0


def check_hard_case(interface, cost, epsilon, sums, plan, slope):
    def function(cost, *sums):
        return sinkhorn(cost, epsilon, *sums)

    arrays = [x[None] for x in (cost, *sums)]
    found = interface.call(function, *arrays)[0]
    assert found.dtype == cost.dtype
    close(found, plan, atol=2e-6)
    assert not found[np.equal(plan, 0)].any()
    if interface.grad:
        gradient = interface.gradient(corner(function), *arrays)[0]
        close(gradient[0, 0], slope, atol=2e-6 / epsilon)
        assert np.isfinite(gradient).all()
        assert not gradient[np.equal(plan, 0)].any()


@on(USUAL)
def test_the_hard_inputs(interface):
    for case in hard_cases():
        check_hard_case(interface, *case)


def test_the_unrolled_version_keeps_zeros_exact():
    for cost, epsilon, sums, plan, _ in list(hard_cases())[1:]:
        function = partial(sinkhorn, epsilon=epsilon, row_sums=(*sums, None)[0], iterations=30)
        close(function(cost), plan)
        gradient = TORCH.gradient(lambda c, f=function: f(c)[1, 0], cost)
        assert np.isfinite(gradient).all()
        assert not gradient[np.equal(plan, 0)].any()


@on(USUAL)
def test_a_failure_names_its_row_and_cause(interface):
    costs = np.zeros((2, 3, 3))
    costs[1, :2, 1:] = INF
    with interface.raises(ag.InfeasibleError, "infeasible for row 1"):
        interface.call(lambda c: sinkhorn(c, 1), costs)
    with interface.raises(ag.InputError, r"row 1 have different totals, 1 and 1\.1\."):
        sums = [[0.5, 0.5]] * 2, [[0.5, 0.5], [0.5, 0.6]]
        interface.call(lambda c, a, b: sinkhorn(c, 1, a, b), [C, C], *sums)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", [(3, 9, 5), (2, 5, 9), (300, 9, 9)])
def test_jit_gives_the_same_plans(shape, dtype):
    costs, function = instance(11, shape)[0].astype(dtype), partial(sinkhorn, epsilon=0.005)
    close(JIT.call(function, costs), function(costs), atol=1e-37)  # XLA flushes subnormals
    close(function(costs), function(costs.astype(float)), atol=1e-4)


def test_totals_may_differ_by_rounding():
    sums = np.array([0.1, 0.2, 0.7])
    close(sinkhorn(np.eye(3), 1, sums.astype(np.float32), sums).sum(0), sums)
    close(sinkhorn(np.eye(3), 1, sums.astype(np.float16), sums).sum(0), sums, atol=1e-3)


@pytest.mark.parametrize("iterations", [None, 2])
@pytest.mark.parametrize(
    ("arguments", "error", "text"),
    [
        (([C, C * np.nan], 1), ag.InputError, "cost of row 1 has NaN"),
        (([[0, -INF], [0, 0]], 1), ag.InputError, "-inf"),
        (([[0, INF], [0, INF]], 1), ag.InfeasibleError, "infeasible"),
        ((C, 0), ag.InputError, "epsilon"),
        ((C[0], 1), ag.InputError, r"shape .* not \(2,\)"),
        ((np.ones((2, 0)), 1), ag.InputError, "entries"),
        ((np.broadcast_to(1.0, (30_000, 30_000)), 1), ag.InputError, "400,000,000"),
        ((C, 1, [1, 1, 1]), ag.InputError, r"row_sums has shape \(3,\)"),
        ((C, 1, [3, -1]), ag.InputError, "negative"),
        ((C, 1, [1, 1], [np.nan, 1]), ag.InputError, "not finite"),
        ((C, 1, [1, 1], [1, 2]), ag.InputError, "different totals"),
        ((C, 1, None, None, -1), ag.InputError, "tol"),
    ],
)
def test_bad_input_is_refused(arguments, error, text, iterations):
    with pytest.raises(ag.ArgradError, match=text) as caught:
        sinkhorn(*arguments, iterations=iterations)
    assert iterations or caught.type is error


def test_a_gradient_whose_linear_system_does_not_converge_is_refused():
    cost, _, _, upstream = instance(0, (1, 6, 6))
    plan = sinkhorn(cost, 0.1)
    settings = [batches.Settings(0.1, tol, 0.0, 0) for tol in (1e-13, 0.0)]
    statuses = [batches.gradients(one, plan, upstream, [])[3] for one in settings]
    assert statuses == [state.SOLVED, state.NOT_CONVERGED]


def test_a_tolerance_that_cannot_be_met_raises():
    costs = np.stack([np.zeros((16, 16)), instance(8, (16, 16))[0]])
    with pytest.raises(ag.SolverError, match="tol=1e-20 for row 1") as caught:
        sinkhorn(costs, 0.1, tol=1e-20)
    assert caught.value.index == (1,)


@on([NUMPY, TORCH, JIT])
def test_dtypes_and_empty_batches(interface):
    function = partial(sinkhorn, epsilon=1)
    for dtype, result in [(np.float16,) * 2, (jnp.bfloat16,) * 2, (np.int64, np.float64)]:
        found = interface.call(function, C.astype(dtype))
        assert found.dtype == result
        close(found[0, 0].astype(float), 0.377541, atol=2e-3)
    assert interface.call(function, np.ones((0, 2, 3))).shape == (0, 2, 3)
    assert interface.call(partial(entropic_cost, epsilon=1), np.ones((0, 2, 3))).shape == (0,)
    assert not interface.call(partial(function, row_sums=[0, 0]), C).any()
    if interface.grad:
        assert interface.gradient(function, np.ones((0, 2, 3))).shape == (0, 2, 3)


@pytest.mark.parametrize("shape", [(3, 100, 11, 11), (2, 1, 330, 330)])
def test_a_row_depends_on_itself_alone_on_any_number_of_threads(shape):
    costs = instance(9, shape)[0]
    ag.set_threads(3)
    try:
        np.testing.assert_array_equal(sinkhorn(costs, 0.01)[-1, -1], sinkhorn(costs[-1, -1], 0.01))
    finally:
        ag.set_threads(None)


def test_a_call_that_outlasts_the_callers_patience_is_done_again_by_the_pool(monkeypatch):
    cost = instance(14, (330, 330))[0]
    calls = [partial(sinkhorn, cost, 0.003, iterations=count) for count in (None, 40)]
    expected = [call() for call in calls]
    monkeypatch.setattr("argrad.solvers.transport.batches.PATIENCE_NS", 0)
    np.testing.assert_array_equal([call() for call in calls], expected)


def test_a_second_derivative_raises_unless_unrolled():
    with pytest.raises(ag.DerivativeError):
        jax.jacrev(jax.grad(partial(entropic_cost, epsilon=0.5)))(jnp.array(SWAP))
    unrolled = torch.func.grad(partial(entropic_cost, epsilon=0.5, iterations=80))
    close(torch.func.jacrev(unrolled)(torch.tensor(SWAP))[0, 0, 0, 0], -0.104994)


@pytest.fixture
def host_jobs(monkeypatch):
    """Pretend that the arrays are on a device, and list what reaches the host all the same."""
    jobs, serve = [], _sinkhorn_host._serve
    for backend in (_jax, _torch):
        backends.replace(monkeypatch, backend, "on_cpu", lambda x: False)
    monkeypatch.setattr(_sinkhorn_host, "_serve", lambda *x: jobs.append(x[0]) or serve(*x))
    return jobs


@pytest.mark.slow
@pytest.mark.parametrize(("dtype", "atol"), [(np.float64, 1e-6), (np.float32, 2e-3)])
@pytest.mark.parametrize("epsilon", [1, 0.02, 0.001])
def test_a_device_gives_the_same_without_the_host(request, epsilon, dtype, atol):
    cost, a, b, upstream = (x.astype(dtype) for x in instance(10, (3, 12, 20)))
    cost[:, 0, :3], a[:, 1], a[:, 2] = INF, 0, a[:, 1] + a[:, 2]

    def function(cost, a, b):
        plan = sinkhorn(cost, epsilon, a, b)
        return (plan * torch.tensor(upstream)).sum() + entropic_cost(cost, epsilon, a, b).sum()

    plan, expected = sinkhorn(cost, epsilon, a, b), gradients(function, cost, a, b)
    jobs = request.getfixturevalue("host_jobs")
    close(to_numpy(sinkhorn(torch.tensor(cost), epsilon, a, b)), plan, atol=atol / 100)
    for found, wanted in zip(gradients(function, cost, a, b), expected, strict=True):
        close(found, wanted, atol=atol)
    assert not jobs


def test_the_hard_inputs_on_a_device(host_jobs):
    for case in hard_cases():
        check_hard_case(TORCH, *case)
    assert not host_jobs


@on([x for x in ALL if x.name in ("torch vmap", "torch func.grad", "jax jit(vmap(grad))")])
def test_transforms_on_a_device(interface, host_jobs):
    found = interface.gradient(corner(partial(sinkhorn, epsilon=0.5)), [SWAP, C])
    close(found[:, 0, 0], [-0.104994, -0.268941 * 0.731059])


def test_ties_that_a_device_would_blur_go_to_the_host(host_jobs):
    cost, a, b, _ = instance(12, (5, 5))
    cost = np.floor(3 * cost)
    close(sinkhorn(torch.tensor(cost), 1e-20, a, b), sinkhorn(cost, 0.01, a, b))


@on([TORCH, JIT])
def test_the_host_finishes_what_a_device_cannot(interface, host_jobs, monkeypatch):
    monkeypatch.setattr("argrad.relax._sinkhorn_reference._MAX_STEPS", 0)
    close(interface.call(partial(sinkhorn, epsilon=0.5), [SWAP, C])[:, 0, 0], [0.880797, 0.268941])
    assert len(host_jobs) == 1
    with TORCH.raises(ag.InfeasibleError, "infeasible"):
        TORCH.call(partial(sinkhorn, epsilon=1), [[0, INF, INF], [0, INF, INF], [0, 0, 0]])
