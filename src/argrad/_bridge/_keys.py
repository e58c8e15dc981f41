"""Objects that a graph cannot hold, and so names by a key."""

import hashlib
import pickle
import secrets
import weakref
from types import SimpleNamespace
from typing import Self

from argrad.errors import InputError

_KEY_BITS = 52  # torch's reasoning about a symbolic integer may pass through floats
_objects: "weakref.WeakValueDictionary[int, HostObject]" = weakref.WeakValueDictionary()


class HostObject:
    """Has data, code or state that stays on the host, such as a problem.

    A graph may be saved, and run in another process. So its `host_key` is random, unless all that
    it depends on is known.
    """

    host_key: int

    def __new__(cls, *_args: object, **_kwargs: object) -> Self:
        self = super().__new__(cls)
        self.__dict__["host_key"] = key = secrets.randbits(_KEY_BITS)
        _objects[key] = self
        return self

    def _key_by(self, content: object) -> Self:
        """Take the key of all objects of this type and content. The first serves a graph."""
        total, kind = hashlib.blake2b(), (type(self).__module__, type(self).__qualname__)
        pickle.dump((kind, content), SimpleNamespace(write=total.update), protocol=4)
        key = int.from_bytes(total.digest()) % 2**_KEY_BITS
        first = _objects.setdefault(key, self)
        self.__dict__.update(host_key=key, _keeps_alive=None if first is self else first)
        return self


def find(key: int) -> HostObject:
    found = _objects.get(key)
    if found is None:
        raise InputError(
            "A compiled or loaded graph calls a problem that this process does not have. Keep a "
            "reference to the problem for as long as the graph runs. For a saved graph, first "
            "build the same module here, and call it once; if another version of argrad saved it, "
            "export it again. A graph with an Oracle, a pool, a Parallel or a ConvexLayer runs "
            "only in the process that made it."
        )
    return found
