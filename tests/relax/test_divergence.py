"""The Sinkhorn divergence: against POT, closed forms and finite differences."""

import tracemalloc
from functools import partial

import numpy as np
import ot
import pytest
import torch
from interfaces import ALL, JIT, SHARDED, TORCH, on

import argrad as ag
from argrad.relax import sinkhorn_divergence
from argrad.solvers.transport import clouds

close = partial(np.testing.assert_allclose, rtol=0, atol=1e-7)


@pytest.fixture(params=["stored", "lazy"])
def _storage(request, monkeypatch):
    if request.param == "lazy":
        monkeypatch.setattr(clouds, "MAX_STORED", 0)
        monkeypatch.setattr(clouds, "_BLOCK", 1)


def instance(n, m, d, *batch):
    rng = np.random.default_rng(0)
    x, y = rng.random((*batch, n, d)), rng.random((*batch, m, d)) ** 2
    return x, y, rng.dirichlet(np.full(n, 3), batch), rng.dirichlet(np.full(m, 3), batch)


@pytest.mark.usefixtures("_storage")
@pytest.mark.parametrize(("shape", "epsilon"), [((5, 37, 1), 0.5), ((42, 19, 3), 0.05)])
def test_the_value_agrees_with_pot(shape, epsilon):
    x, y, a, b = instance(*shape)
    pairs = (x, y, a, b), (x, x, a, a), (y, y, b, b)
    values = [ot.solve_sample(*one, reg=epsilon, tol=1e-10, max_iter=9999).value for one in pairs]
    close(sinkhorn_divergence(x, y, epsilon, a, b, debias=False), values[0])
    expected = np.dot(values, [1, -0.5, -0.5])
    close(sinkhorn_divergence(x, y, epsilon, a, b), expected)
    close(sinkhorn_divergence(x.astype(np.float32), y, epsilon, a, b), expected, atol=1e-6)


@pytest.mark.usefixtures("_storage")
@pytest.mark.parametrize(("dtype", "atol"), [(np.float64, 1e-7), (np.float32, 1e-3)])
@pytest.mark.parametrize("epsilon", [100, 0.1, 1e-4])
def test_a_shift_costs_its_square(epsilon, dtype, atol):
    x, shift = (np.round(64 * instance(30, 1, 2)[0]) / 64 + 1e4).astype(dtype), [3, 0.5]
    function = partial(sinkhorn_divergence, y=x, epsilon=epsilon)
    close(function(x), 0, atol=atol)
    close(function(x + dtype(shift)), 9.25, atol=atol)
    close(15 * TORCH.gradient(function, x + dtype(shift)), [shift] * 30, atol=atol)


@pytest.mark.usefixtures("_storage")
@pytest.mark.parametrize("debias", [True, False])
def test_gradients_agree_with_finite_differences(debias):
    def function(x, y, a, b):
        return sinkhorn_divergence(x, y[0], 0.1, 3 * a, b, 1e-12, debias=debias)

    inputs = [torch.tensor(x, requires_grad=True) for x in instance(18, 5, 2, 2)]
    assert torch.autograd.gradcheck(function, inputs, fast_mode=True, atol=1e-7, rtol=1e-6)


@pytest.mark.usefixtures("_storage")
def test_a_weight_of_zero_is_padding_and_has_the_slope_from_above():
    x, y, a, _ = instance(6, 4, 2)
    a[:2], x[0] = 0, np.nan
    value = sinkhorn_divergence(x[2:], y, 0.1, a[2:])
    close(sinkhorn_divergence(x, y, 0.1, a), value)
    slope = (sinkhorn_divergence(x, y, 0.1, a + 1e-10 * np.eye(6)[1]) - value) / 1e-10
    close(TORCH.gradient(partial(sinkhorn_divergence, x, y, 0.1), a)[1], slope, atol=1e-4)
    assert not TORCH.gradient(lambda x: sinkhorn_divergence(x, y, 0.1, a), x)[:2].any()


@on(ALL[1:] + SHARDED)
def test_every_transform(interface):
    def function(x, y, b):
        return sinkhorn_divergence(x, y, 0.2, y_weights=b)

    x, y, _, b = instance(3, 4, 1, 2)
    gaps = [function(x + h, y, b) - function(x - h, y, b) for h in 1e-5 * np.eye(3)[..., None]]
    close(interface.gradient(function, x, y, b)[..., 0], np.transpose(gaps) / 2e-5, atol=1e-6)


def test_large_clouds_store_no_matrix(monkeypatch):
    monkeypatch.setattr(clouds, "MAX_STORED", 10**6)
    x, y, _, _ = instance(2000, 2000, 2)
    sinkhorn_divergence(x[:2], y[:2], 1)
    tracemalloc.start()
    sinkhorn_divergence(x, y, 1, tol=1e-2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * 2000**2


@on([TORCH, JIT])
def test_a_failure_names_its_row_or_gives_nan(interface):
    x, y, a, _ = instance(3, 4, 2, 4)
    x[1, 0], a[2], a[3] = np.inf, 0, -a[3]

    def function(x, y, a, on_failure="nan"):
        return sinkhorn_divergence(x, y, 1, a, on_failure=on_failure)

    close(interface.call(function, x, y, a), [function(x[0], y[0], a[0]), *[np.nan] * 3])
    assert interface.gradient(function, x, y, a).any(axis=(1, 2)).tolist() == [1, 0, 0, 0]
    with interface.raises(ag.InputError, "clouds of row 1 must have finite points"):
        interface.call(partial(function, on_failure="raise"), x, y, a)


@pytest.mark.parametrize(
    ("shapes", "text"),
    [
        ([(3,), (4,)], "must have the shapes"),
        ([(3, 2), (4, 1)], "must have the shapes"),
        ([(2, 3, 1), (5, 4, 1)], "must broadcast"),
        ([(3, 1), (4, 1), (4,)], "x has 3 points"),
    ],
)
def test_wrong_shapes_are_refused(shapes, text):
    x, y, *weights = map(np.ones, shapes)
    with pytest.raises(ag.InputError, match=text):
        sinkhorn_divergence(x, y, 1, *weights)
