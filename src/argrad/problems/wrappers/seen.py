"""The memory of a `SolutionPool`."""

import hashlib

import numpy as np

from argrad._bridge import Array
from argrad._runtime.answers import Floats, Integers
from argrad.problems.request import Data
from argrad.solvers.polytope.cheapest import cheapest
from argrad.solvers.polytope.pool_losses import KINDS, compare, keys_of

MAX_SOLUTIONS, MAX_NUMBERS = 2**16, 2**23
_NOTHING = np.zeros((0, 0))


class Seen:
    """Distinct solutions, each tagged with its data. The one longest unused makes way."""

    def __init__(self, size: int) -> None:
        self.capacity = max(1, min(MAX_SOLUTIONS, MAX_NUMBERS // size))
        self.solutions = np.zeros((0, size))
        self.tags = np.zeros(0, np.int64)
        self.keys: Integers = np.zeros(0, np.int64)  # each a hash of a tag and a solution
        self.last_used = np.zeros(0, np.int64)
        self.places: dict[int, int] = {}  # by key
        self.clock = 0

    def __setstate__(self, state: dict[str, object]) -> None:
        """The keys are made again, so that a pickle does not depend on how they are hashed."""
        vars(self).update(state)
        self.keys = keys_of(np.ascontiguousarray(self.solutions), self.tags)
        self.places = {key: place for place, key in enumerate(self.keys[: len(self)].tolist())}

    def __len__(self) -> int:
        return len(self.places)

    def add(self, solutions: Floats, tags: Integers) -> None:
        solutions = np.ascontiguousarray(solutions, np.float64)
        for row, key in enumerate(keys_of(solutions, tags).tolist()):
            place = self.places.get(key)
            if place is None:
                self.places[key] = place = self._make_room()
                self.solutions[place] = solutions[row] + 0.0  # -0.0 is 0.0
                self.tags[place], self.keys[place] = tags[row], key
            self.touch(place)

    def _make_room(self) -> int:
        if len(self) == self.capacity:
            place = int(self.last_used.argmin())
            return self.places.pop(int(self.keys[place]))
        if len(self) == len(self.tags):
            rows = min(2 * len(self) + 1, self.capacity)
            self.solutions, self.tags, self.keys, self.last_used = (
                np.resize(x, (rows, *x.shape[1:])) for x in self._arrays()
            )
        return len(self)

    def touch(self, places: int | Integers) -> None:
        self.clock += 1
        self.last_used[places] = self.clock

    def compare(
        self, kind: str, setting: float, rows: tuple[Array, ...], forbidden: Array
    ) -> tuple[Floats, Floats]:
        """A loss of `pool_losses`, once the rows' true solutions and decisions have joined."""
        forbidden = _NOTHING if forbidden is None else 1.0 * forbidden
        arguments = (KINDS.index(kind), setting, rows, forbidden)
        self.clock += 1
        found = compare(*arguments, self._arrays(), len(self.places), self.clock)
        if len(found[0]):
            return found
        self.add(rows[2], rows[4])
        self.add(rows[3], rows[4])
        return compare(*arguments, self._arrays(), len(self.places), 0)

    def _arrays(self) -> tuple[Array, Array, Array, Array]:
        return self.solutions, self.tags, self.keys, self.last_used

    def best(self, costs: Floats, tags: Integers) -> Integers:
        """For each row, the place of the cheapest solution that it may use, or -1."""
        return cheapest(costs, tags, self.solutions[: len(self)], self.tags)


def tags_of(data: Data, rows: int) -> Integers:
    """A number for each row, which is the same for the same data, and 0 for none."""
    if not data:
        return np.zeros(rows, np.int64)
    names = sorted(data)
    layout = np.array(repr([(name, data[name].dtype.str, data[name].shape[1:]) for name in names]))
    digests = [_digest(layout, *[data[name][row] for name in names]) for row in range(rows)]
    return np.array(digests, np.int64)


def _digest(*arrays: Array) -> int:
    content = b"".join(array.tobytes() for array in arrays)
    return int.from_bytes(hashlib.blake2b(content, digest_size=8).digest(), signed=True)
