"""Arrays over a mesh with explicit axes, which is what `jax.make_mesh` gives."""

from contextlib import nullcontext

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from functions import FUNCTIONS, SAMPLERS
from jax.sharding import AxisType, NamedSharding, PartitionSpec

from argrad.argmin import unrolled_qp

pytestmark = pytest.mark.slow

X = np.random.default_rng(0).random((4, 4), np.float32)
ROWS, COLUMNS = PartitionSpec("devices"), PartitionSpec(None, "devices")
ROW_BY_ROW = ["gumbel_topk", "gumbel_softmax", "reinmax", "sparsemax", "embed", "DBB", "Perturbed"]


def mesh():
    return jax.make_mesh((2,), ("devices",), (AxisType.Explicit,))


def sharded(spec):
    return jax.device_put(X, NamedSharding(mesh(), spec))


def with_gradient(f):
    return jax.value_and_grad(lambda x: (f(x).astype(x.dtype) ** 2).sum())


@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_types_agree_whichever_dimension_is_split(name):
    with jax.set_mesh(mesh()):
        for spec in (ROWS, COLUMNS):
            gradient = jax.eval_shape(with_gradient(FUNCTIONS[name]), sharded(spec))[1]
            assert gradient.shape == X.shape


@pytest.mark.parametrize("spec", [ROWS, COLUMNS])
def test_unrolled_steps_are_those_of_one_device(spec):
    f = jax.jit(with_gradient(lambda q: unrolled_qp(np.eye(4) + 1, -q, lower=0.0, steps=3)))
    expected = f(jnp.asarray(X))
    with jax.set_mesh(mesh()):
        np.testing.assert_allclose(f(sharded(spec))[1], expected[1], 1e-5)


@pytest.mark.parametrize("name", ROW_BY_ROW)
@pytest.mark.parametrize("is_current", [False, True])
def test_a_result_stays_split_by_rows_also_under_vmap(name, is_current):
    with jax.set_mesh(mesh()) if is_current else nullcontext():
        for f in (FUNCTIONS[name], jax.vmap(FUNCTIONS[name])):
            result = jax.jit(f).trace(sharded(ROWS)).jaxpr.out_avals[0]
            assert result.sharding.spec[0] == "devices"


@pytest.mark.parametrize("name", [*list(SAMPLERS)[1:4], "reinmax", "sinkhorn", "SPOPlus", "embed"])
def test_values_and_gradients_are_those_of_one_device(name):
    f = jax.jit(with_gradient(FUNCTIONS[name]))
    expected = f(jnp.asarray(X))
    with jax.set_mesh(mesh()):
        found = f(sharded(ROWS))
    for ours, right in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, right, rtol=1e-5, atol=1e-5)


def test_an_eager_call_needs_no_current_mesh():
    f = FUNCTIONS["gumbel_topk"]
    np.testing.assert_array_equal(f(sharded(COLUMNS)), f(jnp.asarray(X)))
