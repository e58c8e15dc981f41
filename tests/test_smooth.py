"""A function with its own gradient rule, under every transform."""

import jax
import numpy as np
import pytest
import torch
from interfaces import ALL, NUMPY, SHARDED, on

import argrad as ag
from argrad._bridge import Output, Smooth, backend_of


class Power(Smooth):
    """a ** power * b, on the host. The slope in a is kept for the way back."""

    def run_on_host(self, request, a, b):
        power = float(request)
        return a**power * b, power * a ** (power - 1) * b

    def forward(self, settings, a, b):
        outputs = (Output(tuple(a.shape[-1:])),) * 2
        return backend_of(a).host_call(self, str(settings[0]), (a, b), 1, outputs)

    def backward(self, settings, wanted, upstream, a, b, y, slope):
        return upstream * slope, upstream * y / b if wanted[1] else None


POWER = Power()
A, B = np.random.default_rng(0).uniform(1, 2, (2, 4, 3))


def cube_times(a, b):
    return backend_of(a).apply(POWER, (3.0,), (a, b))[0]


@on(ALL + SHARDED)
def test_the_value_and_the_gradient_in_each_input(interface):
    if interface not in SHARDED or "grad(" in interface.name:
        np.testing.assert_allclose(interface.call(cube_times, A, B), A**3 * B)
    if interface is not NUMPY:
        np.testing.assert_allclose(interface.gradient(cube_times, A, B), 3 * A**2 * B)
        np.testing.assert_allclose(interface.gradient(lambda b, a: cube_times(a, b), B, A), A**3)


@pytest.mark.parametrize(
    ("jacrev", "array"), [(jax.jacrev, jax.numpy.array), (torch.func.jacrev, torch.tensor)]
)
def test_a_jacobian_is_right_and_a_second_derivative_raises(jacrev, array):
    a, b = array(A[0]), array(B[0])
    np.testing.assert_allclose(jacrev(cube_times)(a, b), np.diag(3 * A[0] ** 2 * B[0]))
    with pytest.raises(ag.DerivativeError):
        jacrev(jacrev(cube_times))(a, b)
