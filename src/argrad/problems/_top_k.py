"""Choosing the k best."""

from functools import cached_property

import numpy as np

from argrad._bridge import Array
from argrad._runtime.answers import Status
from argrad._runtime.batch import Kernel
from argrad.errors import check_count
from argrad.problems.base import MAX_VARIABLES, Problem
from argrad.problems.on_gpu import TRIAL_ROWS, OnGpu
from argrad.problems.request import Data
from argrad.solvers.feasibility import is_subset
from argrad.solvers.sorting.top_k import least_k


class TopK(Problem):
    """Choose exactly `k` of `n` items, for the greatest value. Ties go to the lowest index.

    Values and solutions are (..., n). A value of -inf forbids an item. Data: `k`.

    Args:
        n: The number of items. Without it this is a template, for `Batch.from_offsets`.
        k: How many to choose, from 0 to n.

    Example:
        >>> ag.problems.TopK(4, k=2).solve([3.0, 1, 4, 1])
        array([1., 0., 1., 0.])
    """

    k: int
    _data_names = ("k",)

    def __init__(self, n: int | None = None, k: int | None = None) -> None:
        if n is None:
            k = check_count("k", k, least=0)
            self._define((n, k), (0,), "max", k=k, _is_template=True)
            return
        n = check_count("n", n, most=MAX_VARIABLES)
        k = check_count("k", k, least=0, most=n)
        self._define((n, k), (n,), "max", k=k, _kernel=Kernel(least_k, n, data=[k], reals=2 * n))

    def _kernel_data(self, data: Data, rows: int) -> Array:
        return data["k"][:, None]

    @cached_property
    def _on_gpu(self) -> OnGpu:
        k = np.linspace([self._size], -1, TRIAL_ROWS).astype(np.int32)
        return OnGpu(lambda _, data: data["k"][:, None], k)

    @cached_property
    def _checker(self) -> Kernel:
        return Kernel(is_subset, self._size, data=[self.k])

    def _explain(self, status: Status, data: Data) -> str:
        k = data.get("k", self.k)
        if status == Status.INVALID_DATA:
            return f"has k = {k}, which must be an integer from 0 to {self.shape[0]}."
        return f"is infeasible: fewer than k = {k} items have a value above -inf."
