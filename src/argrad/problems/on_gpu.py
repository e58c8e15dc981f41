"""Solves on a CUDA device, with kernels that have first agreed with the CPU on that device."""

import os
import threading
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from argrad._bridge import Array, Gpu, backend_of, namespace
from argrad._runtime.answers import Floats
from argrad._runtime.cuda.batch import MAX_WORDS, Launch, Sizes
from argrad.errors import require
from argrad.problems.request import Data

if TYPE_CHECKING:
    from argrad._runtime.batch import Kernel

Trial = tuple[Floats, Array]  # costs, and data as `GpuKernel.solve` takes it
KernelData = Callable[[Gpu, Data], Array]
TRIAL_ROWS = 6
MIN_ROWS = 1000  # an estimate: no GPU has been timed

_lock = threading.Lock()
_kernels: "WeakKeyDictionary[Kernel, dict[Gpu, GpuKernel]]" = WeakKeyDictionary()
_has_failed = False  # after one fault, no kernel is trusted


class OnGpu(NamedTuple):
    """How a problem's kernel runs on a device."""

    # From a call's data, an int32 a row, to the kernel's. Without it, such calls go to the host.
    kernel_data: KernelData | None = None
    trial_data: Array = None  # the kernel's, for TRIAL_ROWS

    def trials(self, size: int) -> list[Trial]:
        """What a device must solve as the CPU does, before it is trusted."""
        with_data = [] if self.trial_data is None else [(trial_costs(size), self.trial_data)]
        return [(trial_costs(size), None), *with_data]


class _Start(Launch):
    """A launch as `Gpu.launch` takes it."""

    def __call__(self, device: int | None, stream: int, *addresses: int) -> None:
        from argrad._runtime.cuda import driver  # it needs numba-cuda

        driver.start(self, device, stream, addresses)


class GpuKernel:
    def __init__(self, kernel: "Kernel", gpu: Gpu) -> None:
        self.gpu, self._sizes = gpu, Sizes.of(kernel)
        self._function, _, table, data = kernel.parts()
        self._table, self._data = constant(table), constant(data)

    def solve(self, costs: Array, data: Array = None) -> tuple[Array, Array]:
        """The solutions and the status of a flat batch that is not empty. Nothing waits.

        `data` replaces the default: NumPy's float64 for all rows, or int32 with a row for each.
        """
        is_shared = data is None or data.dtype == np.float64
        launch = _Start(self._function, self._sizes, len(costs), costs.itemsize, not is_shared)
        if is_shared:
            data = self._data if data is None else data.view(np.int32)
        w, status = self.gpu.launch(launch, (costs, self._table, data), launch.scratch_bytes)
        return w, status


def constant(array: Array) -> Array:
    """Its bytes, as read-only int32: JAX would round wider numbers. It is never empty."""
    return np.frombuffer(array.tobytes() or bytes(8), np.int32)


def fills_gpu(rows: int) -> bool:
    """A row gets one of the GPU's slow threads, so the CPU is likely to win on a small batch."""
    return rows >= MIN_ROWS or os.environ.get("ARGRAD_CUDA") == "1"


def trusted(kernel: "Kernel", gpu: Gpu, trials: Callable[[], list[Trial]]) -> GpuKernel | None:
    """The kernel on this device, or None if the work must be done in another way."""
    global _has_failed
    if _has_failed or os.environ.get("ARGRAD_CUDA") == "0":
        return None
    if found := _kernels.get(kernel, {}).get(gpu):
        return found
    if Sizes.of(kernel).words > MAX_WORDS:
        return None
    # A new thread is outside whatever trace or transform the caller is in.
    with _lock, ThreadPoolExecutor(1) as outside:
        if _has_failed:
            return None
        try:
            require("numba_cuda", "cuda")
            found = GpuKernel(kernel, gpu)
            outside.submit(_compare, kernel, found, trials()).result()
        except Exception as error:
            _has_failed = True
            warnings.warn(
                "argrad's CUDA kernels are off, so solves copy their arrays to the CPU and back. "
                f"{type(error).__name__}: {error} (ARGRAD_CUDA=0 chooses this without a warning.)",
                stacklevel=2,
            )
            return None
        _kernels.setdefault(kernel, {})[gpu] = found
    return found


def _compare(kernel: "Kernel", on_gpu: GpuKernel, trials: list[Trial]) -> None:
    for costs, data in trials:
        for dtype in (np.float32, np.float64):
            x = on_gpu.gpu.commit(costs.astype(dtype))
            to_numpy = backend_of(x).to_numpy
            solutions, status = map(to_numpy, on_gpu.solve(x, data))
            wanted = kernel.solve(to_numpy(x), None if data is None else np.atleast_2d(data))
            is_same = np.array_equal(solutions, wanted.solutions, equal_nan=True)
            if not is_same or not np.array_equal(status, wanted.status):
                raise ArithmeticError(f"{kernel.parts()[0].__name__} disagrees with the CPU.")


def trial_costs(size: int) -> Floats:
    """Rows of either sign, with ties, with forbidden entries and with a NaN."""
    costs = np.random.default_rng(0).random((TRIAL_ROWS, size))
    costs[1] -= 0.7
    costs[2], costs[3] = np.floor(3 * costs[2]), -np.floor(3 * costs[3])
    costs[4, costs[4] > 0.9], costs[5, -1] = np.inf, np.nan
    return costs


def whole_numbers(x: Array) -> Array:
    """As int32, with -1 for whatever is not a whole number from 0 up that fits."""
    xp = namespace(x)
    with np.errstate(invalid="ignore"):
        whole = xp.astype(x, xp.int32)
    return xp.where((xp.astype(whole, x.dtype) == x) & (whole >= 0), whole, -1)
