"""What a framework asks of a problem. Each call takes a batch, and then its per-instance data."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from argrad._bridge import Array, Arrays, Attempt, Gpu, HostCall, Output, namespace
from argrad._bridge.shapes import Shape
from argrad._runtime.answers import Answers, Floats, Status
from argrad.errors import ArgradError, row_name
from argrad.problems.failures import settle_failures
from argrad.problems.on_gpu import GpuKernel, KernelData, fills_gpu, trusted, whole_numbers
from argrad.problems.precision import check_held
from argrad.problems.request import Data, Request
from argrad.problems.solvable import Solvable


@dataclass(frozen=True)
class ProblemCall(HostCall):
    problem: Solvable
    request: Request

    @property
    def rank(self) -> int:
        return len(self.problem.shape)

    @property
    def mixes_rows(self) -> bool:
        """Whether a row's result depends on the others, as in a pool."""
        return False

    def on(self, problem: Solvable, request: Request) -> Self:
        """The same call for a problem that is part of a batch."""
        return replace(self, problem=problem, request=request)

    def flatten(self, arrays: Arrays) -> tuple[Shape, Floats, Data]:
        """The batch dimensions, and the first array and the data with one dimension for those."""
        x, problem = arrays[0], self.problem
        batch, flat, data = x.shape[: -len(problem.shape)], x.reshape(-1, problem._size), {}
        for place, (name, rank) in enumerate(self.request.data_ranks, 1):
            array = arrays[place]
            own = array.shape[array.ndim - rank :]
            array = array if array.shape == batch + own else np.broadcast_to(array, batch + own)
            data[name] = array.reshape(len(flat), *own)
        return batch, flat, data

    def shaped_like(self, x: Floats, solutions: Floats) -> Floats:
        """Flat solutions in the shape and dtype of x, which must hold their integers."""
        solutions = solutions.reshape(x.shape)
        if solutions.dtype == x.dtype:
            return solutions
        if self.problem._integers is not None:
            check_held(x.dtype.name, solutions, self.problem._integers, self.rank)
        return solutions.astype(x.dtype)


def drop_sample(error: ArgradError) -> None:
    """The last batch dimension was of samples, which the caller knows nothing of."""
    if error.index:
        name, error.index = row_name(error.index), error.index[:-1]
        error.args = (str(error).replace(name, row_name(error.index), 1),)


@dataclass(frozen=True)
class Solve(ProblemCall):
    """Minimisers of the costs. For the purpose "info", the status and gap of each row too."""

    def outputs(self, shape: Shape) -> tuple[Output, ...]:
        is_info = self.request.purpose == "info"
        return (Output(shape), Output(integer=True), Output()) if is_info else (Output(shape),)

    def __call__(self, *arrays: Array) -> Arrays:
        problem, request = self.problem, self.request
        batch, costs, data = self.flatten(arrays)
        if problem._integers is not None:
            costs = costs.astype(np.float64, copy=False)  # and so are the answers
        try:
            answers = problem._serve(costs, data, request)
            if request.purpose == "info":
                return self._with_info(arrays[0], batch, answers)
            if not answers.all_optimal:
                settle_failures(problem, request, batch, costs, data, answers)
            return (self.shaped_like(arrays[0], answers.solutions),)
        except ArgradError as error:
            if request.has_samples:
                drop_sample(error)
            raise

    def _with_info(self, x: Floats, batch: Shape, answers: Answers) -> Arrays:
        gap = np.where(answers.status == Status.OPTIMAL, 0.0, np.inf).astype(x.dtype)
        gap[list(answers.gaps)] = list(answers.gaps.values())
        w = self.shaped_like(x, answers.solutions)
        return w, answers.status.reshape(batch), gap.reshape(batch)

    def c_function(self) -> tuple[int, int] | None:
        if self.request.data_ranks or self.request.purpose == "info":
            return None
        kernel = self.problem._kernel
        return kernel.c_function() if kernel else None

    def on_gpu(self, gpu: Gpu, rows: int) -> Attempt | None:
        support = self.problem._on_gpu if fills_gpu(rows) else None
        if support is None or (self.request.data_ranks and support.kernel_data is None):
            return None
        assert self.problem._kernel is not None
        kernel = trusted(self.problem._kernel, gpu, partial(support.trials, self.problem._size))
        return partial(self._launch, kernel, support.kernel_data) if kernel else None

    def _launch(
        self, kernel: GpuKernel, kernel_data: KernelData | None, x: Array, *arrays: Array
    ) -> tuple[Arrays, Array]:
        """A row that fails is NaN. Where that will not do, the host words the error."""
        xp, batch, gpu = namespace(x), tuple(x.shape[: -self.rank]), kernel.gpu
        data = {
            name: xp.broadcast_to(gpu.put(whole_numbers(array)), batch).reshape(-1)
            for (name, _), array in zip(self.request.data_ranks, arrays, strict=True)
        }
        costs = x.reshape(-1, self.problem._size)
        w, status = kernel.solve(costs, kernel_data(gpu, data) if kernel_data and data else None)
        w, status = w.reshape(x.shape), status.reshape(batch)
        is_optimal = status == Status.OPTIMAL.value
        if self.request.purpose == "info":
            gap = xp.where(is_optimal, xp.zeros_like(status, dtype=x.dtype), np.inf)
            return (w, status, gap), None
        return (w,), None if self.request.on_failure == "nan" else is_optimal.all()


@dataclass(frozen=True)
class FixedTerm(ProblemCall):
    """For each solution, the term of the objective that has no predicted cost."""

    def outputs(self, shape: Shape) -> tuple[Output, ...]:
        return (Output(),)

    def __call__(self, *arrays: Array) -> Arrays:
        batch, w, data = self.flatten(arrays)
        return (self.problem._fixed_part(w, data).astype(w.dtype).reshape(batch),)


@dataclass(frozen=True)
class CheckHeld(ProblemCall):
    """A zero for each solution, or an error if `dtype` would round one of its integers."""

    dtype: str

    def outputs(self, shape: Shape) -> tuple[Output, ...]:
        return (Output(),)

    def __call__(self, *arrays: Array) -> Arrays:
        check_held(self.dtype, w := arrays[0], self.problem._integers, self.rank)
        return (np.zeros(w.shape[: -self.rank], w.dtype),)
