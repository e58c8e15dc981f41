"""Lets a backward pass on the host reuse what its forward pass worked out."""

import threading
from collections.abc import Hashable
from typing import Any

from argrad._bridge._values import Array

_MAX_BYTES, _MAX_ENTRIES = 2**27, 64


def fingerprint(*arrays: Array) -> tuple[Hashable, ...]:
    return tuple((x.shape, x.dtype, x.tobytes()) for x in arrays)


class Recent:
    """Work of any type or size cannot travel through a traced program, so it waits here.

    This never affects an answer: whoever finds nothing does the work again.
    """

    def __init__(self) -> None:
        self._entries: list[tuple[Hashable, object, int]] = []
        self._lock = threading.Lock()

    def keep(self, key: Hashable, work: object, nbytes: int) -> None:
        with self._lock:
            entries = self._entries
            entries.append((key, work, nbytes))
            while len(entries) > _MAX_ENTRIES or sum(e[2] for e in entries) > _MAX_BYTES:
                del entries[0]

    def take(self, key: Hashable) -> Any:
        """The work, now the caller's alone, or None."""
        with self._lock:
            for place in reversed(range(len(self._entries))):
                if self._entries[place][0] == key:
                    return self._entries.pop(place)[1]
        return None
