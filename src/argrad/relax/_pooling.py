"""Projection onto the permutahedron on a CUDA device: the framework sorts, and a kernel pools."""

import math
from functools import lru_cache, partial
from typing import Any

import numpy as np

from argrad._bridge import Array, Attempt, Gpu, Host, Output, backend_of
from argrad._runtime.batch import Kernel
from argrad.problems.on_gpu import GpuKernel, Trial, fills_gpu, trial_costs, trusted
from argrad.solvers.sorting.permutahedron import RANK, SORT, pool_sorted


def can_pool(x: Array) -> bool:
    gpu = backend_of(x).gpu_of(x)
    return gpu is not None and _on(gpu, int(x.shape[-1])) is not None


def pool(values: Array, task: int, entropic: bool, scale: float) -> tuple[Array, Array]:
    """For ascending rows: the result, and whether each entry is in the block of the one before."""
    backend, n = backend_of(values), int(values.shape[-1])
    request = f"{n} {task:d} {entropic:d} {scale!r}"
    twice = backend.xp.concat([values, values], axis=-1)
    (both,) = backend.host_call(_POOLING, request, (twice,), 1, (Output((2 * n,)),))
    return both[..., :n], both[..., n:] > 0


@lru_cache(256)
def _kernel(n: int) -> Kernel:
    return Kernel(pool_sorted, 2 * n, data=[0, 0, 0], reals=4 * n, integers=n + 1)


def _on(gpu: Gpu, n: int) -> GpuKernel | None:
    return trusted(_kernel(n), gpu, partial(_trials, n))


def _trials(n: int) -> list[Trial]:
    rows = np.tile(np.sort(trial_costs(n)[1:5]), 2)
    settings = [(SORT, 0, 0.1), (SORT, 1, 0.1), (RANK, 0, 10 / 3), (math.ceil(n / 2), 1, 10 / 3)]
    return [(rows, np.array(data)) for data in settings]


def _parse(request: str) -> tuple[int, Any]:
    n, *data = request.split()
    return int(n), np.array(data, np.float64)


class _Pooling(Host):
    def run_on_host(self, request: str, *arrays: Array) -> tuple[Array, ...]:
        (n, data), (x,) = _parse(request), arrays
        return (_kernel(n).solve(x.reshape(-1, 2 * n), data[None]).solutions.reshape(x.shape),)

    def on_gpu(self, request: str, gpu: Gpu, rows: int) -> Attempt | None:
        n, data = _parse(request)
        if not fills_gpu(rows) or (kernel := _on(gpu, n)) is None:
            return None
        return lambda x: ((kernel.solve(x.reshape(-1, 2 * n), data)[0].reshape(x.shape),), None)


_POOLING = _Pooling()
