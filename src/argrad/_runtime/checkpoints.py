"""Checkpoints: the finished work of a long job, on disk, so that it can resume after a kill."""

import uuid
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from argrad._runtime.files import PathLike, checked_folder, reading_archive, write_archive
from argrad.errors import InputError

_KIND, VERSION = "piece", 1


class Checkpoint:
    """The results of one `job`, which is a digest of its inputs. Without a folder, it is empty.

    A result, or piece, is made of numbers, text, arrays, lists, tuples, dicts and the named tuples
    `types`. Each gets a new file, so nothing is ever overwritten, and jobs may share a folder.
    """

    def __init__(self, folder: PathLike | None, job: str, types: Sequence[type] = ()) -> None:
        self._job, self._types = job, {cls.__name__: cls for cls in (tuple, list, *types)}
        self._folder = None if folder is None else checked_folder(folder, "checkpoint") / job

    def __iter__(self) -> Iterator[Any]:
        for path in sorted(self._folder.glob("[!.]*.piece")) if self._folder else ():
            try:
                with reading_archive(path, _KIND, VERSION) as (header, arrays):
                    if header["job"] != self._job:
                        raise InputError(f"{path} belongs to another job. Move it.")
                    piece = self._decoded(header["piece"], arrays)
            except InputError as error:
                reason = str(error).rpartition(". ")[0]  # less the remedy
                warnings.warn(f"{reason}. It is skipped, and its work redone.", stacklevel=2)
            else:
                yield piece

    def save(self, piece: object) -> None:
        if self._folder is None:
            return
        found: dict[int, tuple[str, NDArray[Any]]] = {}  # by id: a shared array is written once
        header = {"job": self._job, "piece": _encoded(piece, found)}
        path = checked_folder(self._folder, "checkpoint") / f"{uuid.uuid4().hex}.piece"
        write_archive(path, _KIND, VERSION, header, dict(found.values()))

    def _decoded(self, x: Any, arrays: dict[str, Any]) -> Any:
        if not isinstance(x, dict):
            return x
        ((kind, content),) = x.items()
        if kind == "array":
            return arrays[content]
        if kind == "dict":
            return {name: self._decoded(value, arrays) for name, value in content.items()}
        cls, members = self._types[kind], [self._decoded(member, arrays) for member in content]
        return cls(members) if cls in (tuple, list) else cls(*members)


def _encoded(x: object, arrays: dict[int, tuple[str, NDArray[Any]]]) -> object:
    if isinstance(x, np.ndarray):
        return {"array": arrays.setdefault(id(x), (str(len(arrays)), x))[0]}
    if isinstance(x, dict):
        return {"dict": {name: _encoded(value, arrays) for name, value in x.items()}}
    if isinstance(x, tuple | list):
        return {type(x).__name__: [_encoded(member, arrays) for member in x]}
    return x.item() if isinstance(x, np.generic) else x
