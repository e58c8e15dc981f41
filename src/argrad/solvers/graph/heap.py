"""A binary heap in two arrays. Of two equal keys, the lower item comes first."""

import numpy as np

from argrad._runtime.answers import Floats, Integers
from argrad._runtime.jit import step

_ONE = np.uint64(1)  # an unsigned index needs no check for counting from the end


@step
def _precedes(key: float, item: int, other_key: float, other_item: int) -> bool:
    return key < other_key if key != other_key else item < other_item


@step
def push(keys: Floats, items: Integers, size: int, key: float, item: int) -> None:
    """Add to a heap of `size` entries."""
    place = np.uint64(size)
    while place:
        parent = (place - _ONE) >> _ONE
        if not _precedes(key, item, keys[parent], items[parent]):
            break
        keys[place], items[place] = keys[parent], items[parent]
        place = parent
    keys[place], items[place] = key, item


@step
def pop_min(keys: Floats, items: Integers, size: int) -> None:
    """Remove entry 0, to leave `size` entries."""
    place, child, last = np.uint64(0), _ONE, np.uint64(size)
    while child < last:
        right = child + _ONE
        child += np.uint64(_precedes(keys[right], items[right], keys[child], items[child]))
        keys[place], items[place] = keys[child], items[child]
        place, child = child, child + child + _ONE
    push(keys, items, np.int64(place), keys[last], items[last])  # type: ignore[arg-type]
