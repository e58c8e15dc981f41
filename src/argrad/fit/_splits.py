"""Held-out instances and validation folds that respect time, and keep copies together."""

import math
from dataclasses import dataclass

import numpy as np

from argrad._runtime.answers import Floats, Integers
from argrad.fit import _times

_ENOUGH = 1000  # instances to validate on; with fewer in a fold, there are more folds
_MOST_COSTS = 250_000  # that the search looks at, unless in fewer than _ENOUGH instances
_BY_ERROR, _BY_ERROR_IN_ALL = 60_000, 100_000  # costs, in one fold and in all together

Fold = tuple[Integers, Integers]  # the rows to train on, and those to validate on


@dataclass(frozen=True)
class Dependence:
    """How instances are related. A copy has the time of the earliest instance of its group."""

    groups: Integers  # the same number for an instance and its copies
    times: Floats | None = None  # None if the instances have no order
    memory: int = 0  # see _times.memory

    @classmethod
    def of(cls, outcomes: Floats, groups: Integers, times: Floats | None) -> "Dependence":
        if times is None:
            return cls(groups)
        earliest = np.full(groups.max() + 1, np.inf)
        np.minimum.at(earliest, groups, times)
        distinct = cls(groups, earliest[groups]).distinct
        return cls(
            groups, earliest[groups], _times.memory(outcomes[distinct], earliest[groups][distinct])
        )

    def __getitem__(self, rows: Integers | slice) -> "Dependence":
        times = None if self.times is None else self.times[rows]
        return Dependence(self.groups[rows], times, self.memory)

    @property
    def gap(self) -> int:
        """The moments to leave between training and testing."""
        return max(self.memory - 1, 0)

    @property
    def distinct(self) -> Integers:
        """The first row of each group, in order of time."""
        rows = np.sort(np.unique(self.groups, return_index=True)[1])
        return rows if self.times is None else rows[np.argsort(self.times[rows], stable=True)]

    def blocks(self, rng: np.random.Generator) -> tuple[Integers, Integers]:
        """The rows in order of time or at random, and in that order the numbers of their blocks.

        A block is a moment, or else a group of copies. No split may cut one.
        """
        if self.times is not None:
            order, keys = np.argsort(self.times, stable=True), np.sort(self.times)
        else:
            order = rng.permutation(len(self.groups))
            _, first, group = np.unique(self.groups[order], return_index=True, return_inverse=True)
            order, keys = order[np.argsort(first[group], stable=True)], np.sort(first[group])
        return order, np.unique(keys, return_inverse=True)[1]


def most_instances(size: int, by_error: bool = False) -> int:
    """That a search looks at, if each has `size` costs. See `folds`."""
    if by_error:
        return max(_BY_ERROR // size, _ENOUGH // 10)
    return max(_MOST_COSTS // size, _ENOUGH)


def holdout(
    dependence: Dependence, fraction: float, rng: np.random.Generator
) -> tuple[Integers, int, int]:
    """An order of the rows, the end of those to train on, and the start of those held out."""
    order, blocks = dependence.blocks(rng)
    if (start := len(order) - round(fraction * len(order))) == len(order):
        return order, start, start
    block = min(max(blocks[start], 1), blocks[-1])
    end, start = np.searchsorted(blocks, [block - min(dependence.gap, block // 3), block])
    return (order, int(end), int(start)) if block else (order, len(order), len(order))


def folds(
    dependence: Dependence,
    size: int,
    fraction: float,
    rng: np.random.Generator,
    by_error: bool = False,
) -> list[Fold]:
    """For instances of `size` costs. By time, a fold trains on earlier moments, up to a gap.

    A search that goes `by_error` learns from each cost, and so needs fewer instances.
    """
    most = most_instances(size, by_error)
    order, blocks = (own[-most:] for own in dependence.blocks(rng))
    by_time, count = dependence.times is not None, len(order)
    if blocks[0] == blocks[-1]:  # one moment, or copies of one instance
        groups = dependence.groups if by_time else np.arange(len(dependence.groups))
        return folds(Dependence(groups), size, fraction, rng, by_error)
    held = min(max(round(fraction * count), 1), count - 1)
    room = (0.6 if by_time else 1.0) / fraction  # by time, 40% are only trained on
    affordable = (_BY_ERROR_IN_ALL if by_error else 4 * _MOST_COSTS) // (count * size)
    wanted = min(math.ceil(_ENOUGH / held), int(room + 1e-9), (count - 1) // held + 1, affordable)
    is_distinct = np.zeros(len(dependence.groups), bool)
    is_distinct[dependence.distinct] = True
    found, end = [], count
    for fold in range(1, max(wanted, 1) + 1):
        block = max(blocks[max(count - fold * held, 0)], blocks[0] + (fold == 1))
        gap = min(dependence.gap, (block - blocks[0]) // 3)
        stop, start = np.searchsorted(blocks, [block - gap, block])
        training = order[:stop] if by_time else np.r_[order[:stop], order[end:]]
        validation = order[start:end][is_distinct[order[start:end]]]
        if len(training) and len(validation):
            found.append((training, validation))
        end = min(end, int(start))
    return found
