"""The memory of a `SolutionPool`."""

import hashlib
from typing import Any

import numpy as np

from argrad.solvers.answers import Floats, Integers
from argrad.solvers.digests import row_digests

MOST_SOLUTIONS, MOST_NUMBERS = 2**16, 2**23
SCORES_AT_ONCE = 2**20


class Seen:
    """Distinct solutions, each tagged with its data. The one longest unused makes way."""

    def __init__(self, size: int) -> None:
        self.capacity = max(1, min(MOST_SOLUTIONS, MOST_NUMBERS // size))
        self.solutions = np.zeros((0, size))
        self.tags = np.zeros(0, np.int64)
        self.last_used = np.zeros(0, np.int64)
        self.places: dict[int, int] = {}  # by the digest of a tag and a solution
        self.clock = 0

    def __len__(self) -> int:
        return len(self.places)

    def add(self, solutions: Floats, tags: Integers) -> Integers:
        """Returns their places, which hold if there are no more than `capacity`."""
        keys = row_digests(np.ascontiguousarray(solutions, np.float64), tags).tolist()
        places = np.array([self.places.get(key, -1) for key in keys], np.int64)
        if places.min(initial=0) == 0:
            self.touch(places)
            return places
        self.touch(places[places >= 0])
        for row in np.flatnonzero(places < 0).tolist():
            place = self.places.get(keys[row])
            if place is None:
                self.places[keys[row]] = place = self._make_room()
                self.solutions[place], self.tags[place] = solutions[row] + 0.0, tags[row]
            places[row] = place
            self.touch(place)
        return places

    def _make_room(self) -> int:
        if len(self) == self.capacity:
            place = int(self.last_used.argmin())
            own = slice(place, place + 1)
            return self.places.pop(row_digests(self.solutions[own], self.tags[own]).item())
        if len(self) == len(self.tags):
            rows = min(2 * len(self) + 1, self.capacity)
            self.solutions, self.tags, self.last_used = (
                np.resize(x, (rows, *x.shape[1:]))
                for x in (self.solutions, self.tags, self.last_used)
            )
        return len(self)

    def touch(self, places: Any) -> None:
        self.clock += 1
        self.last_used[places] = self.clock

    def usable(self, tags: Integers, forbidden: Any) -> Any:
        """For each row and solution, whether it has the row's tag and no `forbidden` variable."""
        usable = tags[:, None] == self.tags[: len(self)]
        if forbidden is not None and (columns := forbidden.any(axis=0)).any():
            usable &= (1.0 * forbidden[:, columns]) @ abs(
                self.solutions[: len(self), columns]
            ).T == 0
        return usable

    def best(self, costs: Floats, tags: Integers) -> Integers:
        """For each row, the place of the cheapest solution that it may use, or -1."""
        places = np.full(len(costs), -1)
        if not len(self):
            return places
        solutions, block = self.solutions[: len(self)], SCORES_AT_ONCE // len(self)
        for start in range(0, len(costs), block):
            rows = slice(start, start + block)
            finite = np.isfinite(costs[rows])
            with np.errstate(over="ignore", invalid="ignore"):
                scores = np.where(finite, costs[rows], 0.0) @ solutions.T
            usable = self.usable(tags[rows], ~finite) & np.isfinite(scores)
            if not finite.all():
                usable &= (costs[rows] > -np.inf).all(axis=1, keepdims=True)
            cheapest = np.where(usable, scores, np.inf).argmin(axis=1)
            places[rows] = np.where(usable.any(axis=1), cheapest, -1)
        return places


def tags_of(data: dict[str, Any], rows: int) -> Integers:
    """A number for each row, which is the same for the same data, and 0 for none."""
    if not data:
        return np.zeros(rows, np.int64)
    names = sorted(data)
    layout = np.array(repr([(name, data[name].dtype.str, data[name].shape[1:]) for name in names]))
    digests = [_digest(layout, *[data[name][row] for name in names]) for row in range(rows)]
    return np.array(digests, np.int64)


def _digest(*arrays: Any) -> int:
    content = b"".join(array.tobytes() for array in arrays)
    return int.from_bytes(hashlib.blake2b(content, digest_size=8).digest(), signed=True)
