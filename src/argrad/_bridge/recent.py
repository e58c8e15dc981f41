"""Lets a backward pass on the host reuse what its forward pass worked out."""

import threading
from typing import Any

from argrad._bridge._values import Array

_MOST_BYTES, _MOST_ENTRIES = 2**27, 64


def fingerprint(*arrays: Array) -> tuple[Any, ...]:
    return tuple((x.shape, x.dtype, x.tobytes()) for x in arrays)


class Recent:
    """Work of any type or size cannot travel through a traced program, so it waits here.

    This never affects an answer: whoever finds nothing does the work again.
    """

    def __init__(self) -> None:
        self._entries: list[tuple[Any, Any, int]] = []
        self._lock = threading.Lock()

    def keep(self, key: Any, work: Any, nbytes: int) -> None:
        with self._lock:
            entries = self._entries
            entries.append((key, work, nbytes))
            while len(entries) > _MOST_ENTRIES or sum(e[2] for e in entries) > _MOST_BYTES:
                del entries[0]

    def take(self, key: Any) -> Any:
        """The work, now the caller's alone, or None."""
        with self._lock:
            for place in reversed(range(len(self._entries))):
                if self._entries[place][0] == key:
                    return self._entries.pop(place)[1]
        return None
