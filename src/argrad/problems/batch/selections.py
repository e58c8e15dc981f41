"""Top-k and knapsack instances, from a template, offsets and flat data."""

from functools import lru_cache
from typing import Self

import numpy as np

from argrad._bridge import Array, as_numpy
from argrad._bridge.shapes import Shape
from argrad._runtime import ragged
from argrad._runtime.answers import Integers
from argrad._runtime.ragged import RaggedKernel
from argrad.errors import InputError
from argrad.problems._knapsack import Knapsack, knapsack_fault
from argrad.problems._top_k import TopK
from argrad.problems.base import Problem
from argrad.problems.batch.instances import Instances, Traits
from argrad.problems.request import Data
from argrad.solvers.feasibility import is_packing, is_subset
from argrad.solvers.knapsack.ragged import models_of, rows_of
from argrad.solvers.knapsack.solver import short_search
from argrad.solvers.sorting.top_k import least_k


class TopKs(Instances):
    """`arrays["k"]` is at most each one's size."""

    @classmethod
    def of(cls, template: TopK, offsets: Integers, *, k: Array = None) -> Self:
        k = _per_instance("k", template.k if k is None else k, len(offsets) - 1, ())
        if (faults := ~((k >= 0) & (k == np.rint(k)))).any():
            place = int(faults.argmax())
            message = f"instance {place} has k = {k[place]}, which must be an integer of 0 or more."
            raise InputError(message, (place,))
        arrays = {"k": np.minimum(k, np.diff(offsets), dtype=np.float64)}
        return cls(Traits("max", (("k", ()),)), offsets, int(offsets[-1]), arrays)

    def problem(self, place: int) -> Problem:
        return _top_k(int(self.sizes[place]), int(self.arrays["k"][place]))

    def kernel(self, is_check: bool) -> RaggedKernel:
        plans, k = ragged.new_plans(self.offsets), self.arrays["k"]
        plans[:, ragged.KERNEL] = ragged.address_of(is_subset if is_check else least_k)
        plans[:, ragged.REALS], plans[:, ragged.DATA_SIZE] = 2 * self.sizes, 1
        plans[:, ragged.DATA] = k.ctypes.data + 8 * np.arange(len(k))
        return RaggedKernel(plans, self.offsets, k)

    def group(self, places: Integers, given: Data) -> tuple[Problem, Data]:
        size = int(self.sizes[places[0]])
        return _top_k(size, 0), {"k": np.minimum(given.get("k", self.arrays["k"][places]), size)}


class Knapsacks(Instances):
    """`arrays` has the weights (items, resources) and the capacity (instances, resources)."""

    per_item = ("weights",)

    @classmethod
    def of(
        cls, template: Knapsack, offsets: Integers, *, weights: Array = None, capacity: Array = None
    ) -> Self:
        count, size = len(offsets) - 1, int(offsets[-1])
        capacity = template.capacity if capacity is None else capacity
        if weights is None or capacity is None:
            raise InputError(
                f"Pass the knapsacks' {'weights' if weights is None else 'capacity'}=."
            )
        weights = as_numpy(weights)
        if weights.ndim not in (1, 2) or weights.shape[-1] != size or 0 in weights.shape[:-1]:
            raise InputError(
                f"weights must be ({size},) or (resources, {size}), with the items of all "
                f"instances end to end, not {weights.shape}."
            )
        own = weights.shape[:-1]
        capacity = _per_instance("capacity", capacity, count, own)
        by_item = np.atleast_2d(weights).T
        by_instance = capacity.reshape(count, by_item.shape[1])
        # Only these can be at fault.
        odd = np.flatnonzero(~((by_item >= 0) & (by_item < 2**53)).all(1))
        is_odd = ~((by_instance >= 0) & ((by_instance < 2**53) | (by_instance == np.inf))).all(1)
        is_odd[offsets.searchsorted(odd, "right") - 1] = True
        for i in np.flatnonzero(is_odd).tolist():
            if fault := knapsack_fault(weights[..., offsets[i] : offsets[i + 1]], capacity[i]):
                raise InputError(f"instance {i} {fault}", (i,))
        traits = Traits("max", (("weights", own), ("capacity", own)), template.time_limit)
        arrays = {
            "weights": np.array(by_item, float, order="C"),
            "capacity": np.array(by_instance, float, order="C"),
        }
        return cls(traits, offsets, size, arrays)

    def problem(self, place: int) -> Problem:
        own = self._data(np.array([place]))
        return Knapsack(own["weights"][0], own["capacity"][0], self.traits.time_limit)

    def kernel(self, is_check: bool) -> RaggedKernel:
        weights, offsets = self.arrays["weights"], self.offsets
        data: Array = rows_of(weights, self.arrays["capacity"], offsets, not is_check)
        plans, resources = ragged.new_plans(offsets), weights.shape[1]
        search, steps = short_search(resources, self.traits.time_limit)
        table = np.array(steps, np.uint32)
        if not is_check:
            data = models_of(data, offsets, resources)
        plans[:, ragged.KERNEL] = ragged.address_of(is_packing if is_check else search)
        plans[:, ragged.TABLE : ragged.DATA] = table.ctypes.data, *table.shape
        starts = resources * (offsets[:-1] + np.arange(len(plans)))
        plans[:, ragged.DATA] = data.ctypes.data + 8 * starts
        plans[:, ragged.DATA_SIZE] = resources * (self.sizes + 1)
        plans[:, ragged.INTEGERS] = self.sizes
        return RaggedKernel(plans, offsets, (data, table))

    def group(self, places: Integers, given: Data) -> tuple[Problem, Data]:
        own = self._data(places)
        return _knapsack(own["weights"].shape[1:], self.traits.time_limit), own | given

    def _data(self, places: Integers) -> Data:
        own, weights = self.traits.data[0][1], self.arrays["weights"][self.positions(places)]
        weights = weights.reshape(len(places), -1, weights.shape[1]).mT
        return {
            "weights": weights.reshape(len(places), *own, -1),
            "capacity": self.arrays["capacity"][places].reshape(len(places), *own),
        }


_top_k = lru_cache(maxsize=1024)(TopK)


@lru_cache(maxsize=1024)
def _knapsack(shape: Shape, time_limit: float | None) -> Knapsack:
    """To be given weights and a capacity at each call."""
    return Knapsack(np.ones(shape), 0, time_limit)


def _per_instance(name: str, value: Array, count: int, own: Shape) -> Array:
    x = as_numpy(value)
    if x.shape not in ((), (1,), own, (count, *own)):
        shared = f"shape {own}" if own else "a number"
        raise InputError(
            f"{name} has shape {x.shape}. Pass shape {(count, *own)} for one per instance, or "
            f"{shared} for one shared by the batch."
        )
    return np.broadcast_to(x.squeeze() if x.size == 1 else x, (count, *own))
