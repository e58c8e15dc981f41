"""A CUDA device of torch's: its current stream, and memory from its caching allocator."""

import weakref
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from argrad._bridge._values import Array, Arrays


class TorchGpu:
    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._constants: dict[int, Tensor] = {}

    def put(self, x: Array) -> Tensor:
        if isinstance(x, Tensor) or x.flags.writeable:
            # Host arrays here are never pinned, so the driver has read them when this returns.
            return torch.as_tensor(x, device=x.device).to(self.device, non_blocking=True)
        if id(x) not in self._constants:
            # This copy waits, so any stream may read it.
            self._constants.setdefault(id(x), self.commit(x))
            weakref.finalize(x, self._constants.pop, id(x), None)
        return self._kept(self._constants[id(x)])

    def commit(self, x: Array) -> Tensor:
        return torch.from_numpy(np.array(x)).to(self.device)

    def launch(self, start: Callable[..., None], inputs: Arrays, scratch_bytes: int) -> Arrays:
        x, *rest = [self.put(array).contiguous() for array in inputs]
        y, status = x.new_empty(x.shape), x.new_empty(len(x), dtype=torch.int32)
        # Freed on return, but only for work that comes later on the same stream.
        scratch = x.new_empty(scratch_bytes, dtype=torch.uint8)
        start(*self._queue(), *[array.data_ptr() for array in (x, *rest, y, status, scratch)])
        return y, status

    def _queue(self) -> tuple[int | None, int]:
        return self.device.index, torch.cuda.current_stream(self.device).cuda_stream

    def _kept(self, constant: Tensor) -> Tensor:
        """It must outlive this stream's work, even if its owner does not."""
        constant.record_stream(torch.cuda.current_stream(self.device))
        return constant
