"""Every way to call argrad. Tests pass NumPy arrays in and get NumPy arrays back."""

import os
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

IS_THOROUGH = bool(os.environ.get("ARGRAD_EVERY_TRANSFORM"))


def to_torch(array):
    if array.dtype == jnp.bfloat16:
        return torch.tensor(array.astype(np.float32)).bfloat16()
    return torch.tensor(array)


def to_numpy(array):
    if isinstance(array, torch.Tensor):
        if array.dtype == torch.bfloat16:
            return array.detach().float().numpy().astype(jnp.bfloat16)
        array = array.detach()
    return np.asarray(array)


def _backward(f):
    def gradient(x, *rest):
        x = x.clone().requires_grad_()
        f(x, *rest).backward()
        return x.grad

    return gradient


def torch_compile(f, backend="aot_eager"):
    torch.compiler.reset()
    return torch.compile(f, fullgraph=True, backend=backend)


def _scan(f):
    return lambda *arrays: jax.lax.scan(lambda _, row: (None, f(*row)), None, arrays)[1]


def _shard_map(f):
    rows = jax.sharding.PartitionSpec("rows")
    mesh = jax.sharding.Mesh(jax.devices("cpu"), rows)
    return jax.jit(jax.shard_map(f, mesh=mesh, in_specs=rows, out_specs=rows))


def _same(f):
    return f


@dataclass(frozen=True)
class Interface:
    """`inner` transforms a function before `grad` differentiates it, and `outer` after."""

    name: str
    grad: Callable | None = None
    inner: Callable = _same
    outer: Callable = _same
    per_row: bool = False

    @property
    def framework(self):
        return self.name.split()[0]

    def _run(self, f, arrays):
        convert = {"numpy": np.asarray, "torch": to_torch, "jax": jnp.asarray}[self.framework]
        kind = {"numpy": np.ndarray | np.generic, "torch": torch.Tensor, "jax": jax.Array}
        results = self.outer(f)(*[convert(np.asarray(array)) for array in arrays])
        assert all(isinstance(x, kind[self.framework]) for x in jax.tree.leaves(results))
        return jax.tree.map(to_numpy, results)

    def call(self, f, *arrays):
        """f must treat the rows of the first dimension apart."""
        return self._run(self.inner(f), arrays)

    def gradient(self, f, *arrays):
        """Of the sum of f, in the first array."""
        inner = self.inner(f)
        return self._run(self.grad(lambda *x: inner(*x).sum()), arrays)

    def vjp(self, layer, pred, upstream):
        if self.grad is None:
            return layer.vjp(np.asarray(pred))[1](np.asarray(upstream))
        return self.gradient(lambda p, d: layer(p) * d, pred, upstream)

    def loss_gradient(self, loss, *arrays):
        if self.grad is None:
            return loss.value_and_grad(*map(np.asarray, arrays))[1]
        return self.gradient(loss, *arrays)

    @contextmanager
    def raises(self, error, match):
        """Inside a compiled XLA program an error keeps its name and text, but not its type."""
        with pytest.raises((error, jax.errors.JaxRuntimeError, ValueError), match=match) as caught:
            yield
        if caught.type is not error and ("jit" in self.name or "scan" in self.name):
            assert error.__name__ in str(caught.value)
        else:
            assert caught.type is error


NUMPY = Interface("numpy")
TORCH = Interface("torch", _backward)
JAX = Interface("jax", jax.grad)
JIT = Interface("jax jit", jax.grad, outer=jax.jit)
COMPILED = Interface("torch compile", _backward, inner=torch_compile)
USUAL = [
    NUMPY,
    TORCH,
    Interface("torch vmap", _backward, inner=torch.vmap, per_row=True),
    JAX,
    JIT,
    Interface("jax vmap", jax.grad, inner=jax.vmap, per_row=True),
]
ALL = [
    *USUAL,
    Interface("torch func.grad", torch.func.grad),
    Interface("torch vmap(grad)", torch.func.grad, outer=torch.vmap, per_row=True),
    COMPILED,
    Interface("torch compile(grad)", torch.func.grad, outer=torch_compile),
    Interface(
        "torch compile(vmap)", _backward, lambda f: torch_compile(torch.vmap(f)), per_row=True
    ),
    Interface("jax grad(jit)", jax.grad, inner=jax.jit),
    Interface("jax jit(vmap(grad))", jax.grad, outer=lambda f: jax.jit(jax.vmap(f)), per_row=True),
    Interface("jax scan", jax.grad, inner=_scan, per_row=True),
]

SHARDED = [
    Interface("jax grad(shard_map)", jax.grad, inner=_shard_map),
    Interface("jax shard_map(grad)", jax.grad, outer=_shard_map),
]


def on(interfaces):
    return pytest.mark.parametrize("interface", interfaces, ids=lambda interface: interface.name)
