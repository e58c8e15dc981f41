from functools import partial

import jax
import numpy as np
import pytest
import torch
from interfaces import ALL, JIT, NUMPY, TORCH, on
from torch.utils._python_dispatch import TorchDispatchMode

import argrad as ag
from argrad.argmin import Sparse, qp, unrolled_qp

RNG = np.random.default_rng(0)
FACTOR, Q_BATCH = RNG.normal(size=(3, 4, 4)), RNG.normal(size=(3, 4))
Q = FACTOR @ FACTOR.mT / 4 + np.eye(4)
ROWS = (RNG.normal(size=(3, 5, 4)), np.full(5, 0.2), np.ones((1, 4)), np.full(1, 0.1))
BOX = (np.full(4, -0.3), np.full((3, 4), 0.4))


@on(ALL)
def test_the_gradient_is_that_of_the_steps_taken(interface):
    # Q = I has L = 2 ** (1 / 4), so a free x is -q (1 - (1 - 1 / L) ** steps).
    share, q = 1 - (1 - 2**-0.25) ** 2, np.array([[-0.5, -2, 0.3, -0.1]] * 2)
    q[1, 3] = 0  # which leaves x on its bound, and still free

    def f(q):
        return unrolled_qp(np.eye(4), q, lower=0, upper=1, steps=2)

    if interface in (NUMPY, TORCH, JIT):  # elsewhere the gradient shows which x are clipped
        np.testing.assert_allclose(interface.call(f, q), (-q * share).clip(0, 1))
    if interface is not NUMPY:
        np.testing.assert_allclose(interface.gradient(f, q), [[-share, 0, 0, -share]] * 2)


@on([NUMPY, TORCH, JIT])
@pytest.mark.parametrize("rows", [(None,) * 4, ROWS], ids=["box", "rows"])
def test_many_steps_reach_the_implicit_answer(interface, rows):
    def unrolled(q):
        return unrolled_qp(Q, q, *rows, *BOX, steps=100) ** 2

    def exact(q):
        return qp(Q, q, *rows, *BOX) ** 2

    np.testing.assert_allclose(interface.call(unrolled, Q_BATCH), exact(Q_BATCH), atol=1e-9)
    if interface is not NUMPY:
        right = TORCH.gradient(exact, Q_BATCH)
        np.testing.assert_allclose(interface.gradient(unrolled, Q_BATCH), right, atol=1e-8)


def test_a_few_steps_are_feasible_and_pass_gradcheck_in_every_argument():
    arguments = [torch.tensor(x, requires_grad=True) for x in (Q, Q_BATCH, *ROWS, *BOX)]
    assert torch.autograd.gradcheck(lambda *x: unrolled_qp(*x, steps=3), arguments, fast_mode=True)
    x = unrolled_qp(Q, Q_BATCH, *ROWS, *BOX, steps=1)
    assert (ROWS[0] @ x[..., None]).max() <= 0.2 + 1e-12
    np.testing.assert_allclose(x.sum(1), 0.1)


@pytest.mark.slow
def test_a_box_has_second_derivatives():
    def f(Q, q, lower, upper):
        return unrolled_qp(Q, q, lower=lower, upper=upper, steps=3)

    arguments = [torch.tensor(x, requires_grad=True) for x in (Q, Q_BATCH, *BOX)]
    assert torch.autograd.gradgradcheck(f, arguments, fast_mode=True)
    hessian = jax.jit(jax.hessian(lambda own: f(own, Q_BATCH, *BOX).sum()))(Q[0])
    right = torch.func.hessian(lambda own: f(own, Q_BATCH, *BOX).sum())(torch.tensor(Q[0]))
    np.testing.assert_allclose(hessian, right, atol=1e-12)


@pytest.mark.parametrize("own", [Q, Q[0], Q[:1], Q[:2, None]], ids=["own", "shared", "1", "2x1"])
def test_the_compiled_steps_are_those_that_torch_would_take(own):
    def f(Q, q, lower, upper):
        return unrolled_qp(Q, q, lower=lower, upper=upper, steps=7)

    arguments = [
        torch.tensor(x, requires_grad=True) for x in (own, Q_BATCH, np.array(0.05), BOX[1])
    ]
    right, pull_back = torch.func.vjp(f, *arguments)  # a transform takes the reference form
    x, weights = f(*arguments), right.detach().cos()
    torch.testing.assert_close(x, right, atol=1e-14, rtol=0)
    torch.testing.assert_close(torch.autograd.grad(x, arguments, weights), pull_back(weights))
    assert torch.autograd.gradcheck(f, arguments, fast_mode=True, check_batched_grad=True)


def test_jax_does_not_unroll_the_steps():
    def length(steps):
        return len(str(jax.make_jaxpr(lambda q: unrolled_qp(Q, q, steps=steps))(Q_BATCH)))

    assert length(900) < 1.1 * length(10)


@on([NUMPY, TORCH, JIT])
@pytest.mark.parametrize(("scale", "dtype"), [(1e-10, np.float32), (1e10, np.float32), (1, "f2")])
def test_scale_and_dtype_change_nothing(interface, scale, dtype):
    arrays = [(scale * x).astype(dtype) for x in (Q, Q_BATCH)]
    x = interface.call(lambda Q, q: unrolled_qp(Q, q, lower=0, steps=5), *arrays)
    assert x.dtype == dtype
    right = unrolled_qp(Q, Q_BATCH, lower=0, steps=5)
    np.testing.assert_allclose(x, right, atol=8 * np.finfo(dtype).eps)
    assert interface.call(lambda q: unrolled_qp(Q[0], q), arrays[1][:0]).shape == (0, 4)


@on([NUMPY, JIT])
@pytest.mark.parametrize(
    ("change", "error", "text"),
    [
        ({"Q": Q * [[[1]], [[-1]], [[1]]]}, ag.InputError, "row 1 .* not positive semidefinite"),
        ({"Q": Q + np.diag([np.inf, 0, 0, 0])}, ag.InputError, "row 0 has inf in Q"),
        ({"q": Q_BATCH * [[1], [np.nan], [1]]}, ag.InputError, "row 1 has nan in q"),
        ({"lower": [[0], [2], [0]], "upper": 1}, ag.InfeasibleError, "row 1"),
        ({"A_eq": np.ones((1, 4)), "b_eq": [9], "upper": 1}, ag.InfeasibleError, "row 0"),
    ],
)
def test_bad_input_raises_as_in_qp(interface, change, error, text):
    given = {"Q": Q, "q": Q_BATCH} | change
    with interface.raises(error, text):
        interface.call(lambda q: unrolled_qp(**given | {"q": q}, steps=2), given["q"])


@pytest.mark.slow
@pytest.mark.parametrize("rows", [(), (None, None, np.ones((1, 20)), 1.0)], ids=["box", "equality"])
@pytest.mark.parametrize("transform", [lambda f: f, torch.vmap], ids=["plain", "vmap"])
def test_autocast_changes_neither_the_steps_nor_their_gradients(rows, transform):
    rng = np.random.default_rng(0)
    F, q = (torch.tensor(rng.normal(size=shape)).float() for shape in ((20, 20), (3, 20)))
    Q = F @ F.T / 20 + torch.eye(20) / 10

    def answers():
        own = Q.clone().requires_grad_(), q.clone().requires_grad_()
        x = transform(lambda q: unrolled_qp(own[0], q, *rows, lower=-3, steps=100))(own[1])
        return x, *torch.autograd.grad((x.sin() + qp(*own, *rows).sin()).sum(), own)

    right = answers()
    with torch.autocast("cpu", torch.bfloat16):
        found = answers()
    torch.testing.assert_close(found, right, atol=1e-3, rtol=1e-3)


class NoDoubles(TorchDispatchMode):
    """The meta device stands in for Apple's MPS."""

    def __torch_dispatch__(self, function, _types, arguments=(), options=None):
        result = function(*arguments, **options or {})
        for x in result if isinstance(result, list | tuple) else [result]:
            if isinstance(x, torch.Tensor) and x.is_meta and x.dtype == torch.float64:
                raise TypeError(f"{function} made a float64 tensor on the device")
        return result


@pytest.mark.parametrize("rows", [(None,) * 4, ROWS], ids=["box", "rows"])
@pytest.mark.parametrize("layer", [qp, partial(unrolled_qp, steps=2)], ids=["qp", "unrolled"])
@pytest.mark.parametrize("place", [0, 1, 7])
def test_float64_constants_work_beside_a_tensor_on_a_device_without_float64(layer, rows, place):
    arguments = [Q, Q_BATCH, *rows, *BOX]
    arguments[place] = own = torch.empty(arguments[place].shape, device="meta", requires_grad=True)
    with NoDoubles():
        x = layer(*arguments)
        x.sum().backward()
    assert (x.is_meta, x.dtype, x.shape, own.grad.shape) == (True, own.dtype, (3, 4), own.shape)


@on([TORCH, JIT])
def test_the_entries_of_a_sparse_row_alone_may_need_a_gradient(interface):
    def f(values):
        return unrolled_qp(np.eye(2), [-1, -1], Sparse(values, [0, 0], [0, 1], (1, 2)), 1, steps=30)

    # x = a / |a|^2 + 1 - a sum(a) / |a|^2 for the row a.
    np.testing.assert_allclose(interface.gradient(f, np.ones(2)), -0.5)
