"""The QP layer: known answers, gradients, transforms and errors."""

import ctypes
import queue
import signal
from functools import partial

import clarabel
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from interfaces import ALL, JAX, JIT, NUMPY, SHARDED, TORCH, USUAL, on
from quadratic_programs import maros_meszaros, objective, random_program, reference, violation
from scipy import sparse
from waiting import until

import argrad as ag
from argrad._runtime.answers import STALLED
from argrad._runtime.threads import cancellation, one_thread
from argrad.argmin import Sparse, _qp, qp, qp_info
from argrad.problems import Status
from argrad.solvers.qp import fallback, kernel, programs, sparse_kernel
from argrad.solvers.qp.programs import Programs

EYE, ROW, Q_ONES = np.eye(2), np.ones((1, 2)), -np.ones(2)
M, HALF = np.array([[0.5, -0.5], [-0.5, 0.5]]), np.full(2, 0.5)
EAGER = [NUMPY, TORCH, JAX, JIT]


@pytest.fixture(params=["dense", "sparse", "Clarabel"])
def path(request, monkeypatch):
    """Sends every program one way. The dense kernel may then pass none on."""
    if request.param == "dense":
        monkeypatch.delattr(fallback, "InteriorPoint")
    else:
        monkeypatch.setattr(_qp, "MAX_DENSE", 0)
        monkeypatch.setattr(_qp, "MAX_SPARSE", 0)
    if request.param != "sparse":
        monkeypatch.setattr(programs, "MAX_DENSITY", -1)
    return request.param


def close(actual, expected, tolerance=1e-12):
    np.testing.assert_allclose(actual, expected, tolerance, tolerance)


def solve_and_differentiate(interface, Q, q, A, b, equal=False):
    """x, dx/dq and dx/db, with a row of the batch for each entry of x."""
    Q, q, A, b = (np.stack([np.array(x, float)] * 2) for x in (Q, q, A, b))

    def layer(Q, q, A, b):
        return qp(Q, q, A_eq=A, b_eq=b) if equal else qp(Q, q, A, b)

    def seeded(both, seed, Q, A):
        return layer(Q, both[..., :2], A, both[..., 2:]) * seed

    x = interface.call(layer, Q, q, A, b)[0]
    if interface is NUMPY:
        interface = TORCH
    jacobian = interface.gradient(seeded, np.hstack((q, b)), EYE, Q, A)
    return x, jacobian[:, :2], jacobian[:, 2:].sum(1)


TWICE = [[1, 1], [1, 1], [0, 0]]
KNOWN = [  # Q, q, A, b, whether the rows are equalities; x, dx/dq, dx/db
    (EYE, Q_ONES, ROW, [2], False, [1, 1], -M, HALF),
    (EYE, Q_ONES, ROW, [2 + 1e-7], False, [1, 1], -EYE, [0, 0]),
    (EYE, Q_ONES, ROW, [2 - 1e-7], False, [1 - 5e-8] * 2, -M, HALF),
    (EYE, Q_ONES, TWICE, [1, 1, 0], False, HALF, -M, HALF),
    (EYE, Q_ONES, TWICE, [1, 1, 0], True, HALF, -M, HALF),
    (np.diag([1, 0]), [-2, -1], ROW, [3], False, [1, 2], -2 * M, [0, 1]),
    (np.diag([1, 0]), [-2, -1], ROW, [3], True, [1, 2], -2 * M, [0, 1]),
    (0 * EYE, [-1, -2], [[1, 1], [-1, 0]], [3, -1], False, [1, 2], 0 * M, [-1, 2]),
]


@on(USUAL)
def test_weak_dependent_and_singular_cases(interface):
    for *program, x, dq, db in KNOWN:
        for found, known in zip(
            solve_and_differentiate(interface, *program), (x, dq, db), strict=True
        ):
            close(found, known)


@pytest.mark.slow
def test_all_paths_know_those_cases_at_any_scale(path):
    for Q, q, A, b, equal, *known in KNOWN:
        for s, t in (
            (1, 1),
            (1e6, 1),
            (1e-6, 1),
            (1, 1e6),
            (1, 1e-6),
            (1e-10, 1e10),
            (1e10, 1e-10),
        ):
            scaled = (s * Q, np.multiply(s, q), np.multiply(t, A), np.multiply(t, b))
            x, dq, db = solve_and_differentiate(TORCH, *scaled, equal)
            for found, expected in zip((x, dq * s, db * t), known, strict=True):
                close(found, expected, 1e-10)


def test_the_reference_values_on_an_interval(path):
    q = np.array([[-0.5], [-2], [0.3], [0]])
    info = qp_info([[1]], q, lower=0, upper=1)
    close(info.x[:, 0], [0.5, 1, 0, 0])
    close(info.multipliers.upper[:, 0], [0, 1, 0, 0])
    close(info.multipliers.lower[:, 0], [0, 0, 0.3, 0])
    assert info.active.lower[:, 0].tolist() == [False, False, True, True]
    assert info.degenerate.tolist() == [False, False, False, True]
    close(TORCH.gradient(lambda q: qp([[1]], q, lower=0, upper=1), q)[:, 0], [-1, 0, 0, 0])


FAILURES = [
    (ag.UnboundedError, "row 2 is unbounded", {"Q": np.diag([1.0, 0]), "b": [np.inf]}),
    (ag.InputError, "row 2 has a Q that is not positive semi", {"Q": [[1, 2], [2, 1]]}),
    (ag.InfeasibleError, "row 2 is infeasible", {"b": [-1]}),
    (ag.InputError, "row 2 has nan in q", {"q": [np.nan, 0]}),
    (ag.InputError, "row 2 has inf in A_ub", {"A": [[np.inf, 0]]}),
    (ag.InputError, "row 2 has -inf in b_ub", {"b": [-np.inf]}),
]


def with_fault(fault):
    good = {"q": Q_ONES, "Q": EYE, "A": ROW, "b": [1.0]}
    return [np.array([x, x, fault.get(name, x)], float) for name, x in good.items()]


@on(USUAL)
def test_a_failure_names_its_row(interface):
    for error, text, fault in FAILURES:
        with interface.raises(error, text):
            interface.call(lambda q, Q, A, b: qp(Q, q, A, b, lower=0), *with_fault(fault))


@pytest.mark.parametrize(("error", "text", "fault"), FAILURES)
def test_a_failed_row_can_be_nan_with_no_gradient(path, error, text, fault):
    q, Q, A, b = with_fault(fault)
    with pytest.raises(error, match=text):
        qp(Q, q, A, b, lower=0)
    assert (qp_info(Q, q, A, b, lower=0).status == Status.OPTIMAL).tolist() == [True, True, False]
    close(qp(Q, q, A, b, lower=0, on_failure="nan"), [HALF, HALF, [np.nan] * 2])
    gradient = TORCH.gradient(lambda b: qp(Q, q, A, b, lower=0, on_failure="nan"), b)
    close(gradient, [[1], [1], [0]])


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        ({"Q": np.eye(3)}, r"Q must have shape \(..., 2, 2\)"),
        ({"Q": None}, "Q must be an array"),
        ({"A_ub": ROW}, "b_ub is None"),
        ({"A_eq": ROW, "b_eq": [1, 2]}, r"b_eq must be a number or have shape \(..., 1\)"),
        ({"q": np.ones((3, 2)), "lower": np.ones((2, 2))}, "do not broadcast"),
        ({"Q": Sparse([1.0], [2], [0], (2, 2))}, "within its shape"),
        ({"on_failure": "skip"}, "on_failure"),
    ],
)
def test_bad_arguments_are_refused(arguments, text):
    with pytest.raises(ag.InputError, match=text):
        qp(**{"Q": EYE, "q": Q_ONES} | arguments)


@on(EAGER)
def test_dtypes_and_batch_shapes(interface):
    def layer(q):
        return qp(EYE.tolist(), q, [[1, 1]], 1.0)

    x = interface.call(layer, np.array([[-1, -1], [-1e6, 0]], np.float32))
    assert x.dtype == np.float32
    assert x.tolist() == [[0.5, 0.5], [500000.5, -499999.5]]
    for dtype, result in ((np.float16, np.float16), (np.int32, np.float64)):
        x = interface.call(layer, -np.ones((3, 1, 2), dtype))
        assert (x.dtype, x.tolist()) == (result, [[[0.5, 0.5]]] * 3)
    assert interface.call(layer, np.ones((0, 2))).shape == (0, 2)
    if interface is not NUMPY:
        close(interface.gradient(lambda Q, q: qp(Q, q), EYE, np.ones((0, 2))), 0 * EYE)


def test_jax_in_32_bits_rounds_neither_constants_nor_factors():
    with jax.enable_x64(False):
        layer = jax.jit(jax.jacrev(lambda q: qp(EYE, q, ROW, np.array([2 + 1e-9]))))
        close(layer(-jnp.ones(2)), -EYE)


def test_a_singular_q_that_was_rounded_to_float32_is_still_convex(path):
    rng = np.random.default_rng(0)
    F, q = rng.normal(size=(8, 6, 2)), rng.normal(size=6)
    x = qp((F @ F.mT).astype(np.float32), q, lower=-1, upper=1)
    close(x, qp(F @ F.mT, q, lower=-1, upper=1), 1e-4)


def general_program(rank, batches):
    """With a few constraints of each kind active."""
    rng, n = np.random.default_rng(3), 6
    shapes = [(n, rank), (n,), (4, n), (4,), (1, n), (1,), (n,), (n,)]
    F, q, A, b, E, e, low, high = (
        rng.normal(size=a + b) for a, b in zip(batches, shapes, strict=True)
    )
    return F, 4 * q, A, 0.2 + abs(b), E, e / 20, -0.2 - abs(low), 0.2 + abs(high)


@pytest.mark.slow
@pytest.mark.parametrize("rank", [0, 3, 8])
@pytest.mark.parametrize(
    "batches", [[(), (3,)] * 4, [(2,)] * 8, [(2, 1), (), (2,), (1,), (1, 2), (2, 2), (), (2, 1)]]
)
def test_gradcheck_in_every_argument(path, rank, batches):
    tensors = [torch.tensor(x, requires_grad=True) for x in general_program(max(rank, 1), batches)]
    assert torch.autograd.gradcheck(
        lambda F, *rest: qp(rank * F @ F.mT, *rest), tensors, fast_mode=True
    )


def test_only_the_symmetric_part_of_q_counts(path):
    Q, q = torch.tensor([[2.0, 3], [-1, 4]]).double().requires_grad_(), torch.ones(2).double()
    close(qp(Q, q).detach(), np.linalg.solve([[2, 1], [1, 4]], -q))
    assert torch.autograd.gradcheck(lambda Q: qp(Q, q), Q)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("jacrev", "array"), [(jax.jacrev, jnp.array), (torch.func.jacrev, torch.tensor)]
)
def test_the_jacobian_of_a_box_qp_matches_finite_differences(path, jacrev, array):
    rng, step = np.random.default_rng(0), 1e-5 * np.eye(30)
    F, q = rng.normal(size=(30, 30)), rng.normal(size=30)

    def layer(q):
        return qp(F @ F.T / 30 + 0.5 * np.eye(30), q, lower=0, upper=1)

    assert 10 < np.isin(layer(q), (0, 1)).sum() < 25
    close(jacrev(layer)(array(q)), (layer(q + step) - layer(q - step)).T / 2e-5, 1e-8)
    with pytest.raises(ag.DerivativeError):
        jacrev(jacrev(layer))(array(q))


@on(ALL + SHARDED)
def test_every_transform_gives_the_gradient_in_all_arguments(interface):
    F, *rest = general_program(8, [(2,)] * 8)
    arguments = (F @ F.mT, *rest)
    flat = np.hstack([x.reshape(2, -1) for x in arguments])
    edges = np.cumsum([0] + [x[0].size for x in arguments]).tolist()
    spans = list(zip(edges, edges[1:], [x.shape[1:] for x in arguments], strict=False))

    def layer(flat):
        return qp(*[flat[..., i:j].reshape(flat.shape[:-1] + shape) for i, j, shape in spans]) ** 2

    if interface in USUAL:  # elsewhere the gradient of the square vouches for x
        close(interface.call(layer, flat), layer(flat))
    if interface is not NUMPY:
        step = 1e-6 * np.eye(flat.shape[1])[:, None]
        slopes = (layer(flat + step) - layer(flat - step)).sum(-1).T / 2e-6
        close(interface.gradient(layer, flat), slopes, 1e-7)


@on([interface for interface in ALL if "vmap" in interface.name])
def test_a_mapped_argument_may_lack_the_batch_of_another(interface):
    def layer(Q, q):
        return qp(Q, q, lower=-0.5)

    Q, q = np.array([EYE, 4 * EYE]), np.arange(12.0).reshape(2, 3, 2) / 8
    close(interface.call(layer, Q, q), np.maximum(-q / [[[1]], [[4]]], -0.5))


@on([*USUAL, *[interface for interface in ALL if interface.name == "torch compile"]])
def test_info_under_transforms(interface):
    def layer(q):
        info = qp_info(EYE, q, ROW, 2)
        return info.multipliers.ub, info.active.ub, info.degenerate, info.status

    found = interface.call(layer, np.array([[-2.0, -2], [-1, -1], [0, 0], [np.nan, 0]]))
    close(found[0][:, 0], [1, 0, 0, np.nan])
    assert found[1][:, 0].tolist() == [True, True, False, False]
    assert found[2].tolist() == [False, True, False, False]
    assert found[3].tolist() == [Status.OPTIMAL] * 3 + [Status.INVALID_DATA]


@pytest.mark.slow
@pytest.mark.parametrize("rank", [0, 8])
def test_the_multipliers_and_x_of_info_pass_gradcheck(path, rank):
    def layer(F, *rest):
        info = qp_info(rank * F @ F.mT, *rest)
        return info.x, *info.multipliers

    tensors = [torch.tensor(x, requires_grad=True) for x in general_program(8, [(), (2,)] * 4)]
    assert torch.autograd.gradcheck(layer, tensors, fast_mode=True)


@on([JAX, JIT, TORCH])
def test_a_multiplier_has_a_gradient_unless_it_is_one_of_many(interface):
    def layer(b):
        return qp_info(EYE, Q_ONES, np.ones((2, 2)), b).multipliers.ub[..., :1]

    close(interface.gradient(layer, np.array([[1.0, 5]])), [[-0.5, 0]])  # y = 1 - b / 2
    with interface.raises(ag.DerivativeError, "many minimisers or multipliers"):
        interface.gradient(layer, np.ones((1, 2)))


def test_dependent_inequalities_are_degenerate_and_spare_equalities_are_not(path):
    assert qp_info(EYE, Q_ONES, TWICE[:2], [1, 1]).degenerate
    assert not qp_info(EYE, Q_ONES, A_eq=TWICE, b_eq=[1, 1, 0]).degenerate


def test_a_loss_has_a_gradient_only_if_it_is_the_same_for_all_minimisers(path):
    def layer(q):
        return qp(np.ones((2, 2)), q)

    assert qp_info(np.ones((2, 2)), Q_ONES).degenerate
    close(TORCH.gradient(layer, Q_ONES).sum(), -1)  # x0 + x1 = -q0 = -q1
    with pytest.raises(ag.DerivativeError, match="many minimisers"):
        TORCH.gradient(lambda q: layer(q)[0], Q_ONES)


@on([TORCH, JAX, JIT])
def test_sparse_matrices_give_the_gradients_of_dense_ones(path, interface):
    F, q, A, b, E, e, *_ = general_program(8, [(), (3,)] * 4)
    A[abs(A) < 0.4] = 0
    Q, (rows, columns) = F @ F.T, A.nonzero()

    def layer(values, q):
        A_ub = Sparse(values, rows, columns, A.shape)
        return qp(sparse.csr_matrix(Q), q, A_ub, b, sparse.coo_array(E), e)

    dense = TORCH.gradient(lambda A: qp(Q, q, A, b, E, e), A)
    assert dense.any()
    close(interface.gradient(layer, A[rows, columns], q), dense[rows, columns], 1e-10)


def test_a_large_sparse_program_meets_its_kkt_conditions_and_finite_differences(monkeypatch):
    monkeypatch.delattr(fallback, "InteriorPoint")
    n, rng = 3000, np.random.default_rng(0)
    Q = sparse.diags_array([-1.0, 2.5, -1.0], offsets=[-1, 0, 1], shape=(n, n))
    A, (q, way, seed) = sparse.eye_array(n) + sparse.eye_array(n, k=3), rng.normal(size=(3, n))
    b = rng.uniform(0, 1, n)
    x, _, y, _, degenerate = qp_info(Q, q, A, b, lower=-0.5)
    close(Q @ x + q + A.T @ y.ub - y.lower, 0)
    close(np.minimum(y.ub, b - A @ x), 0)
    close(np.minimum(y.lower, x + 0.5), 0)
    assert not degenerate
    ahead = qp(Q, q + 1e-7 * way, A, b, lower=-0.5)
    gradient = TORCH.gradient(lambda q, seed: qp(Q, q, A, b, lower=-0.5) * seed, q, seed)
    close(gradient @ way, (ahead - x) @ seed / 1e-7, 1e-6)


def chain(rng, rows, n=100):
    """Sparse in dense arrays, with a Q for each row."""
    steps = np.diff(np.eye(n), axis=0)
    Q = rng.uniform(0.5, 2, (rows, 1, 1)) * steps.T @ steps + np.eye(n)
    return (
        Q,
        3 * rng.normal(size=(rows, n)),
        steps,
        np.full(n - 1, 0.3),
        np.ones((1, n)),
        [1],
        -1,
        1,
    )


def test_dense_arrays_with_few_entries_go_to_the_sparse_kernel_unnoticed(monkeypatch):
    Q, q, A, *rest = chain(np.random.default_rng(0), 3)

    def answers():
        tensors = [torch.tensor(x, requires_grad=True) for x in (Q, q, A)]
        x = qp(*tensors, *rest)
        return x.detach(), *torch.autograd.grad(x.sin().sum(), tensors)

    with monkeypatch.context() as patch:
        patch.setattr(programs, "MAX_DENSITY", -1)
        expected = answers()
    for module, name in (
        (kernel, "solve_rows"),
        (kernel, "adjoint_rows"),
        (fallback, "InteriorPoint"),
    ):
        monkeypatch.delattr(module, name)
    for found, right in zip(answers(), expected, strict=True):
        close(found, right, 1e-10)  # the gradients in the zeros too


def test_the_dense_kernel_takes_over_a_tie_or_a_failure(monkeypatch):
    monkeypatch.delattr(fallback, "InteriorPoint")
    q, upper = np.tile(np.linspace(-1, 1, 200), (3, 1)), np.array([[1.0], [1], [-1]])
    q[1, 170] = 0  # an interior point would stop halfway, where there is no gradient

    def layer(upper):
        return qp(np.zeros((200, 200)), q, lower=0, upper=upper, on_failure="nan")

    close(layer(upper), np.where(upper > 0, q < 0, np.nan))
    close(TORCH.gradient(layer, upper), [[100], [100], [0]])


def test_maros_meszaros(path):
    for name, program, optimum, constant in maros_meszaros():
        x = qp(*program)
        assert objective(program, x) + constant == pytest.approx(optimum, 1e-6, 1e-9), name
        assert violation(program, x) < 1e-7, name


@pytest.mark.slow
def test_random_programs_agree_with_clarabel(path):
    seen = set()
    for seed in range(200 if path == "dense" else 100):
        program = random_program(seed)
        (status, x), info = reference(*program), qp_info(*program)
        assert status in (None, info.status), seed
        seen.add(status)
        if status == Status.OPTIMAL:
            Q, q, A_ub, _, A_eq, *_ = program
            y = info.multipliers
            close(objective(program, info.x), objective(program, x), 1e-6)
            close(Q @ info.x + q + y.ub @ A_ub + y.eq @ A_eq - y.lower + y.upper, 0, 1e-8)
            assert violation(program, info.x) < 1e-9, seed
    assert seen >= {Status.OPTIMAL, Status.INFEASIBLE, Status.UNBOUNDED}


@pytest.mark.parametrize("tiny", [1e-12, 1e-19, 1e-30])
def test_a_tiny_regulariser_changes_neither_the_minimum_nor_a_gradient(tiny):
    for seed in range(40):
        Q, q, *rest = program = random_program(seed)
        info, damped = qp_info(*program), Q + tiny * np.eye(len(q))
        if info.status == Status.OPTIMAL:
            close(objective(program, qp(damped, q, *rest)), objective(program, info.x), 1e-8)
        if info.status == Status.OPTIMAL and not info.degenerate:
            layers = [lambda q, Q=Q, rest=rest: qp(Q, q, *rest) for Q in (Q, damped)]
            close(*[TORCH.gradient(layer, q) for layer in layers], 1e-6)


def test_huge_bounds_that_stand_in_for_none_cost_no_accuracy(path):
    q = np.array([1.0, 2, -1])
    x = qp(
        np.zeros((3, 3)),
        q,
        [[-1, -1, 0], [0, -1, 0], [0, 0, 1]],
        [1, 2, 3],
        lower=-1e15,
        upper=1e15,
    )
    close(x, [1, -2, 3])


def test_a_row_in_doubt_is_solved_again_and_keeps_its_gradient(monkeypatch):
    F, q, *rest = general_program(8, [(), (3,)] * 4)

    def answers():
        return qp(F @ F.T, q, *rest), TORCH.gradient(lambda q: qp(F @ F.T, q, *rest) ** 2, q)

    def doubt_row_1(batch, function, check, outputs, cost):
        run(batch, function, check, outputs, cost)
        if function is kernel.solve_rows and batch.rows == 3:
            outputs[0][1], outputs[1][1] = np.nan, STALLED

    expected, run = answers(), Programs._run
    monkeypatch.setattr(Programs, "_run", doubt_row_1)
    close(answers(), expected)


def test_a_row_of_a_threaded_batch_has_the_answer_that_it_has_alone():
    rng = np.random.default_rng(0)
    F, q, A = rng.normal(size=(40, 30)), rng.normal(size=(32, 40)), rng.normal(size=(80, 40))
    q[5] = np.nan
    alone = [qp(F @ F.T, row, A, 1, lower=-1, upper=1, on_failure="nan") for row in q]
    np.testing.assert_array_equal(qp(F @ F.T, q, A, 1, lower=-1, upper=1, on_failure="nan"), alone)


@pytest.mark.slow
def test_a_long_solve_yields_to_ctrl_c(path, monkeypatch):
    """The signal comes when a thread of the pool is about to call its solver, which then quits."""
    gave_up, solver_class = queue.Queue(), clarabel.DefaultSolver

    def interrupt():
        signal.raise_signal(signal.SIGINT)
        until(lambda: not ctypes.c_int64.from_address(cancellation().deadline_at).value)

    def interrupted(solve_rows, plan, sizes, start, stop, deadline_at):
        if cancellation():
            interrupt()
        reached = solve_rows(plan, sizes, start, stop, deadline_at)
        if cancellation():
            gave_up.put(reached == start)
        return reached

    class Interrupted:
        def __init__(self, *arguments):
            self.solver = solver_class(*arguments)
            self.set_termination_callback = self.solver.set_termination_callback

        def solve(self):
            interrupt()
            gave_up.put(str(self.solver.solve().status) == "CallbackTerminated")

    monkeypatch.setattr(clarabel, "DefaultSolver", Interrupted)
    for module in (kernel, sparse_kernel):
        monkeypatch.setattr(module, "solve_rows", partial(interrupted, module.solve_rows))
    rng = np.random.default_rng(0)
    q, A = rng.normal(size=(2000, 200)), rng.normal(size=(1000, 200))
    with pytest.raises(KeyboardInterrupt), one_thread():
        qp(np.eye(200), q, A, 1e-3)
    assert gave_up.get(timeout=300)


def test_a_list_of_tensors_that_need_a_gradient_is_refused_with_its_remedy():
    one = torch.ones((), requires_grad=True)
    with pytest.raises(ag.InputError, match=r"torch\.stack"):
        qp(np.eye(2), [one, one])
    with pytest.raises(ag.InputError, match=r"torch\.stack"):
        qp(torch.eye(2), torch.ones(2), lower=[one, 0])
    with pytest.raises(ag.InputError, match=r"jnp\.stack"):
        jax.grad(lambda x: qp(np.eye(2), [x, x]).sum())(1.0)


@pytest.mark.filterwarnings("ignore:Sparse .* tensor support")
@pytest.mark.parametrize(
    ("layout", "batch"), [(torch.sparse_coo, ()), (torch.sparse_coo, (2,)), (torch.sparse_csr, ())]
)
def test_a_sparse_tensor_gives_the_answer_and_gradient_of_a_dense_one(layout, batch):
    rows = torch.tensor([[[1.0, 0, 2], [0, 3, 0]], [[0, 1, 1], [2, 0, 0]]], dtype=torch.float64)
    rows, q = rows if batch else rows[0], -torch.arange(1.0, 4, dtype=torch.float64)
    dense, listed = rows.clone().requires_grad_(), rows.to_sparse(layout=layout).requires_grad_()
    right = ag.argmin.qp(torch.eye(3), q, dense, 1.0)
    found = ag.argmin.qp(torch.eye(3).to_sparse(layout=layout), q, listed, 1.0)
    (right.sin().sum() + found.sin().sum()).backward()
    torch.testing.assert_close(found, right)
    torch.testing.assert_close(listed.grad.to_dense(), dense.grad * (rows != 0))
