"""A digest of plain data, which is the same in every process and every release."""

import hashlib

import numpy as np


def digest(value: object) -> str:
    """Of numbers, text, bytes, arrays, and lists, tuples and dicts of those. Never of code.

    Stored files are found and checked by it, so it must never change.
    """
    return _digest(value).hex()


def _digest(x: object) -> bytes:
    if x is None or type(x) in (bool, int, float, str):
        return _hash(ascii(x).encode())
    if type(x) is bytes:
        return _hash(b"bytes", x)
    parts: list[object]
    if isinstance(x, list | tuple | dict):
        parts = list(x.items() if isinstance(x, dict) else x)
    elif isinstance(x, np.ndarray | np.generic) and not x.dtype.hasobject:
        parts = [str(x.dtype), x.shape, x.tobytes()]
    else:
        raise TypeError(f"a {type(x).__name__} is not plain data")
    return _hash(type(x).__name__.encode(), *map(_digest, parts))


def _hash(*parts: bytes) -> bytes:
    total = hashlib.blake2b(digest_size=16)
    for part in parts:
        total.update(len(part).to_bytes(8, "little"))
        total.update(part)
    return total.digest()
