"""Instances that are problems of any kind, each an object."""

from collections import deque
from collections.abc import Sequence
from typing import Self

import numpy as np

from argrad._bridge import find_object
from argrad._bridge.shapes import Shape
from argrad._runtime.answers import Floats, Integers
from argrad._runtime.ragged import RaggedKernel, plans_of
from argrad.errors import InputError
from argrad.problems.base import Problem
from argrad.problems.batch.instances import Instances, Traits, offsets_of
from argrad.problems.request import Data
from argrad.problems.solvable import Solvable

# A compiled graph knows problems by key, and may run after its caller has let go of them.
recently_traced: deque[object] = deque(maxlen=32)


class Listed(Instances):
    """`arrays["problems"]` holds them, with 0 for padding."""

    @classmethod
    def of(cls, distinct: Sequence[Problem], which: Integers | slice = slice(None)) -> Self:
        problems = np.empty(len(distinct), object)
        problems[:] = distinct
        offsets = offsets_of(np.array([x._size for x in distinct], np.int64)[which])
        return cls(_traits(distinct), offsets, int(offsets[-1]), {"problems": problems[which]})

    def problem(self, place: int) -> Problem:
        found: Problem = self.arrays["problems"][place]
        return found

    def kernel(self, is_check: bool) -> RaggedKernel:
        problems = self.arrays["problems"].tolist()
        kernels = [
            (x._unwrapped._checker if is_check else x._kernel) if x else None for x in problems
        ]
        return RaggedKernel(plans_of(kernels, self.offsets), self.offsets, kernels)

    def labels(self) -> Integers:
        return np.array([id(x) for x in self.arrays["problems"].tolist()])

    def group(self, places: Integers, given: Data) -> tuple[Problem, Data]:
        return self.problem(places[0]), given

    def floors(self) -> Floats:
        floors = [x.cost_floor if x else None for x in self.arrays["problems"].tolist()]
        return np.array([-np.inf if floor is None else floor for floor in floors], float)

    def signs(self) -> Floats:
        return np.array([-1.0 if x and x.sense == "max" else 1.0 for x in self.arrays["problems"]])

    def plain_arrays(self) -> Data:
        return {
            "keys": np.array([x and x.host_key for x in self.arrays["problems"].tolist()], float)
        }

    @classmethod
    def from_plain(cls, traits: Traits, offsets: Integers, size: int, arrays: Data) -> Self:
        problems = np.empty(len(offsets) - 1, object)
        problems[:] = [key and find_object(key) for key in arrays["keys"].astype(np.int64).tolist()]
        if [x and x._size for x in problems] != np.diff(offsets).tolist():
            raise InputError("The arrays of this Batch were changed, and no longer fit together.")
        return cls(traits, offsets, size, {"problems": problems})


def _traits(problems: Sequence[Problem]) -> Traits:
    senses = {x.sense for x in problems} or {"min"}
    for flag, what in (("_has_fixed", "a fixed term"), ("_is_pooled", "a pool with a share")):
        flags = [getattr(x, flag) for x in problems]
        if any(flags) and not all(flags):
            raise InputError(
                f"Problem {flags.index(True)} has {what} and problem {flags.index(False)} has "
                "none, so they train by different rules. Put them in two batches."
            )
    return Traits(
        senses.pop() if len(senses) == 1 else "mixed",
        _shared_data([x._unwrapped for x in problems]),
        has_fixed=any(x._has_fixed for x in problems[:1]),
        is_pooled=any(x._is_pooled for x in problems[:1]),
        is_exact=all(x._is_exact for x in problems),
        has_integers=any(x._integers is not None for x in problems),
        largest=2.0 ** np.ceil(np.log2(max([1.0, *[x._largest for x in problems]]))).item(),
        has_known_bounds=all(x._has_known_bounds for x in problems),
    )


def _shared_data(problems: Sequence[Solvable]) -> tuple[tuple[str, Shape], ...]:
    """The data that all take, in one shape but for the number of weights."""
    shared = []
    for name in problems[0]._data_names if problems else ():
        shapes = {x._data_shapes.get(name) for x in problems}
        if name == "weights":
            shapes = {shape and shape[:-1] for shape in shapes}
        if len(shapes) == 1 and (shape := shapes.pop()) is not None:
            shared.append((name, shape))
    return tuple(shared)
