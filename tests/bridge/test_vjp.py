"""A function with its own gradient rule, under every transform."""

from dataclasses import dataclass

import jax
import numpy as np
import pytest
import torch
from interfaces import ALL, NUMPY, SHARDED, on

import argrad as ag
from argrad._bridge import HostCall, Output, Rule, backend_of


@dataclass(frozen=True)
class PowerAndSlope(HostCall):
    power: float

    def outputs(self, shape):
        return Output(shape), Output(shape)

    def __call__(self, a, b):
        return a**self.power * b, self.power * a ** (self.power - 1) * b


@dataclass(frozen=True)
class Power(Rule):
    """a ** power * b, on the host. The slope in a is kept for the backward pass."""

    power: float

    def forward(self, a, b):
        return backend_of(a).call_host(PowerAndSlope(self.power), a, b)

    def backward(self, upstream, inputs, outputs, wanted):
        (_, b), (y, slope) = inputs, outputs
        return upstream * slope, upstream * y / b if wanted[1] else None


A, B = np.random.default_rng(0).uniform(1, 2, (2, 4, 3))


def cube_times(a, b):
    return backend_of(a).with_vjp(Power(3.0), a, b)[0]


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
