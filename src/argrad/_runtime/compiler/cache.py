"""Compiled code on disk, which may cost time and nothing else.

Numba's own files carry no checksum, so damage raises on every run or gets executed. And it numbers
them through an index with no lock, so one kind of CPU can be handed the code of another. Here a
file is named after what it holds, and starts with a digest of itself and of its source.
"""

import hashlib
import pickle
import re
import sys
import uuid
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np

from argrad._runtime.compiler.llvm import Signature
from argrad._runtime.compiler.numba_internals import Function, cfunc, dumps, njit

# Numba's key leaves out the bounds checks. Kernels also read that setting as they are imported.
_ENVIRONMENT = (
    *(sys.implementation.cache_tag, getattr(sys, "abiflags", "")),
    *(numba.__version__, llvmlite.__version__, np.__version__, numba.config.BOUNDSCHECK),
)
_IMPORT = re.compile(rb"^from (argrad[\w.]*) import", re.MULTILINE)
_DIGEST_SIZE = hashlib.sha256().digest_size


def cached_function(function: Function, **options: object) -> Function:
    """`numba.njit`, with the cache."""
    return njit(function, _Files, **options)


def cached_c_function(function: Function, signature: Signature, **options: object) -> Any:
    """`numba.cfunc`, with the cache."""
    return cfunc(function, signature, _Files, **options)


class _Files:
    """A file for each of a function's keys, which Numba makes of the signature and the CPU."""

    def __init__(self, folder: Path, function: Function) -> None:
        self._folder, self._function = folder, function
        self._source = _source_digest(function.__module__)

    def load(self, key: object) -> object:
        path = self._path(key)
        content = memoryview(path.read_bytes())
        if content[:_DIGEST_SIZE] != self._digest(path, content[_DIGEST_SIZE:]):
            return None
        saved_key, code = pickle.loads(content[_DIGEST_SIZE:])
        return code if saved_key == key else None  # two types can print alike

    def save(self, key: object, code: object) -> None:
        path, pickled = self._path(key), dumps((key, code))
        unfinished = path.with_name(f"{uuid.uuid4().hex}.tmp")
        try:
            unfinished.write_bytes(self._digest(path, pickled) + pickled)
            unfinished.replace(path)
        finally:
            unfinished.unlink(missing_ok=True)

    def _path(self, key: object) -> Path:
        """The source has no part in the name, so that new code replaces the old."""
        function = self._function
        identity = function.__module__, function.__qualname__, key
        text = repr((identity, _ENVIRONMENT, numba.config.BOUNDSCHECK))
        name = function.__name__.strip("<>")
        return self._folder / f"{name}-{hashlib.sha256(text.encode()).hexdigest()[:20]}.nbc"

    def _digest(self, path: Path, pickled: bytes | memoryview) -> bytes:
        digest = hashlib.sha256(self._source + path.name.encode())
        digest.update(pickled)
        return digest.digest()


@cache
def _source_digest(module: str) -> bytes:
    """Of a module and the files of ours that it imports from, however indirectly.

    Compiled code holds copies of their functions and constants, but Numba watches one file only.
    """
    modules = [module]
    for name in modules:
        modules += [imported for imported in _read(name)[1] if imported not in modules]
    return hashlib.sha256(b"".join(_read(name)[0] for name in modules)).digest()


@cache
def _read(module: str) -> tuple[bytes, list[str]]:
    """The digest of a module's file, and the modules of ours that it imports from."""
    source = Path(str(sys.modules[module].__file__)).read_bytes()
    imported = {name.decode() for name in _IMPORT.findall(source)}
    return hashlib.sha256(source).digest(), sorted(imported & sys.modules.keys())
