"""These tests run in Numba's CUDA simulator, or on a real GPU with NUMBA_ENABLE_CUDASIM=0."""

import os
import threading
from collections import Counter
from contextlib import nullcontext
from importlib.util import find_spec

import backends
import jax
import numba
import numpy as np
import pytest
import torch

from argrad._bridge import _jax, _torch
from argrad._bridge._jax.gpu import JaxGpu
from argrad._bridge._torch.gpu import TorchGpu
from argrad.problems import on_gpu
from argrad.problems.host_calls import ProblemCall

if not find_spec("numba_cuda"):
    pytest.skip("numba-cuda has no wheel for this platform", allow_module_level=True)
os.environ.setdefault("NUMBA_ENABLE_CUDASIM", "1")  # before anything imports numba.cuda
numba.config.reload_config()
_ONE_LAUNCH = threading.Lock()  # the simulator's limit


class SimulatedTorch(TorchGpu):
    def _queue(self):
        return None, 0

    def _kept(self, constant):
        return constant


class SimulatedJax(JaxGpu):
    platform = "cpu"

    def locate(self, context, buffers):
        return None, 0, *[np.asarray(buffer).ctypes.data for buffer in buffers]


_SIMULATED = {_torch: SimulatedTorch(torch.device("cpu")), _jax: SimulatedJax(None)}


class Device:
    """Counts the "launches" of kernels, and the solves that go to the "host"."""

    def __init__(self):
        self.is_simulated = bool(numba.config.ENABLE_CUDASIM)
        self.name = "cpu" if self.is_simulated else "cuda"
        self.counts = Counter()

    def tensor(self, array):
        return torch.tensor(array, device=self.name)

    def there(self, f):
        """f, with tensors moved to the device and back. JAX's arrays are there by default."""

        def moved(*arrays):
            if not isinstance(arrays[0], torch.Tensor):
                return f(*arrays)
            results = f(*[x.to(self.name) for x in arrays])
            return tuple(y.cpu() for y in results) if isinstance(results, tuple) else results.cpu()

        return moved


@pytest.fixture
def device(monkeypatch):
    """With no GPU, the frameworks' CPU arrays count as the simulator's."""
    from argrad._runtime.cuda import driver

    device, start, flatten = Device(), driver.start, ProblemCall.flatten
    if device.is_simulated:
        for backend, gpu in _SIMULATED.items():
            backends.replace(monkeypatch, backend, "on_cpu", lambda x: False)
            backends.replace(monkeypatch, backend, "gpu_of", lambda x, gpu=gpu: gpu)
    else:
        assert torch.cuda.is_available()
        assert jax.default_backend() != "cpu"

    def counted_start(*arguments):
        with _ONE_LAUNCH if device.is_simulated else nullcontext():
            device.counts["launches"] += 1
            start(*arguments)

    def counted_flatten(call, arrays):
        device.counts["host"] += 1
        return flatten(call, arrays)

    monkeypatch.setattr(driver, "start", counted_start)
    monkeypatch.setattr(ProblemCall, "flatten", counted_flatten)
    monkeypatch.setattr(on_gpu, "_has_failed", False)
    monkeypatch.setenv("ARGRAD_CUDA", "1")  # or these small batches would take the host path
    return device
