"""What a batch holds: offsets, and arrays with an entry for each item or for each instance."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from argrad._bridge import Array
from argrad._bridge.shapes import Shape
from argrad._runtime.answers import Floats, Integers
from argrad._runtime.ragged import RaggedKernel
from argrad.problems.base import Problem
from argrad.problems.request import Data


class Traits(NamedTuple):
    """What a compiled graph may depend on. `data` has each name, and its shape for one instance.

    That of "weights" leaves out the items, which lie end to end.
    """

    sense: str
    data: tuple[tuple[str, Shape], ...] = ()
    time_limit: float | None = None
    has_fixed: bool = False
    is_exact: bool = True
    is_pooled: bool = False
    has_integers: bool = False
    largest: float = 0.0
    has_known_bounds: bool = True


class Instances:
    """The base of each kind. An instance of no items, and any item past the last, is padding.

    `arrays` are int32 or float64. Those named in `per_item` have a row for each of `size` items,
    and the others one for each instance.
    """

    per_item: ClassVar[tuple[str, ...]] = ()

    def __init__(self, traits: Traits, offsets: Integers, size: int, arrays: Data) -> None:
        self.traits, self.offsets, self.size, self.arrays = traits, offsets, size, arrays
        self.sizes = offsets[1:] - offsets[:-1]

    # What a kind fills in.

    def problem(self, place: int) -> Problem:
        """One instance, standing alone."""
        raise NotImplementedError

    def kernel(self, is_check: bool) -> RaggedKernel:
        """The solver, or else the check of labels. What it leaves unsolved goes to `group`."""
        raise NotImplementedError

    def labels(self) -> Integers:
        """Equal for instances that can be rows of one problem."""
        return self.sizes

    def group(self, places: Integers, given: Data) -> tuple[Problem, Data]:
        """Instances of one label as a problem and its per-instance data, where `given` wins."""
        raise NotImplementedError

    def floors(self) -> Floats | None:
        """The cost floor of each, with -inf for none. None if this kind never has one."""
        return None

    def signs(self) -> Floats:
        """If their senses are mixed: 1 for each that minimises, and -1 for the others."""
        raise NotImplementedError

    def plain_arrays(self) -> Data:
        """Numbers alone, which `from_plain` takes."""
        return self.arrays

    @classmethod
    def from_plain(cls, traits: Traits, offsets: Integers, size: int, arrays: Data) -> Self:
        return cls(traits, offsets, size, arrays)

    # What all share.

    @cached_property
    def solver(self) -> RaggedKernel:
        return self.kernel(False)

    @cached_property
    def checker(self) -> RaggedKernel:
        return self.kernel(True)

    def groups(self, places: Integers) -> Iterator[Integers]:
        """Those that are not empty, split by label, in the order of each group's first."""
        if len(places := places[self.sizes[places] > 0]):
            labels = self.labels()[places]
            order = labels.argsort(stable=True)
            parts = np.split(places[order], np.flatnonzero(np.diff(labels[order])) + 1)
            yield from sorted(parts, key=lambda part: int(part[0]))

    def positions(self, places: Integers) -> Integers:
        """Of the items of these instances, in their order."""
        return ranges(self.offsets[places], self.sizes[places])

    def take(self, places: Integers) -> Self:
        items = self.positions(places) if self.per_item else places
        own = {
            n: x.take(items if n in self.per_item else places, 0) for n, x in self.arrays.items()
        }
        offsets = offsets_of(self.sizes[places])
        return type(self)(self.traits, offsets, int(offsets[-1]), own)

    def padded(self, size: int, count: int) -> Self:
        own = {n: longer(x, size if n in self.per_item else count) for n, x in self.arrays.items()}
        offsets = offsets_of(longer(self.sizes, count))
        return type(self)(self.traits, offsets, size, own)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.traits, self.offsets, self.size, self.arrays)


def offsets_of(sizes: Array) -> Integers:
    offsets = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=offsets[1:])
    return offsets


def ranges(starts: Integers, sizes: Integers) -> Integers:
    """start, start + 1, ... for each start and size in turn."""
    offsets = offsets_of(sizes)
    places: Integers = np.arange(offsets[-1]) + (starts - offsets[:-1]).repeat(sizes)
    return places


def longer(x: Array, length: int) -> Array:
    """With rows of zeros at the end."""
    y = np.zeros((length, *x.shape[1:]), x.dtype)
    y[: len(x)] = x
    return y


def rounded_up(size: int) -> int:
    """To a power of 2, or 1.5 times one: few shapes, and at most a third of padding."""
    power = 1 << (max(size, 4) - 1).bit_length()
    return power * 3 // 4 if size <= power * 3 // 4 else power
