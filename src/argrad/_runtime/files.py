"""Writing a file whole or not at all, and the container of argrad's stored formats."""

import io
import json
import os
import uuid
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from argrad.errors import ArgradError, InputError

PathLike = str | os.PathLike[str]
MOST_BYTES = 2**31  # of an archive, unpacked
_HEADER = "header.json"
_CHUNK = 2**18  # bytes
_IN_USE = 5, 32  # Windows' ERROR_ACCESS_DENIED and ERROR_SHARING_VIOLATION
_DAMAGE: tuple[type[Exception], ...] = (
    *(zipfile.BadZipFile, zlib.error, EOFError, MemoryError, RuntimeError),
    *(LookupError, TypeError, ValueError, AttributeError),
)


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """A new file with the suffix of `path`, which takes its place if the block succeeds."""
    target = Path(path).resolve()
    unfinished = target.parent / f".{uuid.uuid4().hex}{target.suffix}"
    try:
        unfinished.touch()
        yield unfinished
        with unfinished.open("rb+") as file:
            os.fsync(file.fileno())
        if target.exists():
            unfinished.chmod(target.stat().st_mode & 0o777)
        unfinished.replace(target)
    except OSError as error:
        reason = error.strerror or error
        if getattr(error, "winerror", None) in _IN_USE:
            reason = "it is read-only, or open in another program such as Excel"
        raise _unwritable(path, reason) from error
    finally:
        if unfinished.exists():
            with suppress(OSError):
                unfinished.chmod(0o600)  # Windows does not delete a read-only file
            unfinished.unlink()


def read_past(file: io.BufferedIOBase, limit: int) -> bytes:
    """All of a file, or else just over `limit` bytes. `read(limit)` would claim that memory."""
    chunks = iter(partial(file.read, _CHUNK), b"")
    return b"".join(islice(chunks, limit // _CHUNK + 1))


def check_writable(path: PathLike, *inputs: PathLike) -> None:
    """Refuse before a long job what `replacing` would refuse after it, and the job's `inputs`."""
    target = Path(path).resolve()
    for other in map(Path, inputs):
        is_linked = target.exists() and other.exists() and target.samefile(other)
        if is_linked or target == other.resolve():
            raise InputError(f"Writing {path} would overwrite {other}. Choose another path.")
    if target.is_dir():
        raise _unwritable(path, "it is a folder")
    if not target.parent.is_dir() or not os.access(target.parent, os.W_OK):
        raise _unwritable(path, "its folder is missing or read-only")


def checked_folder(folder: PathLike, name: str) -> Path:
    """It is made if need be, so that a bad one is refused before any work."""
    try:
        (path := Path(folder).resolve()).mkdir(parents=True, exist_ok=True)
    except (OSError, TypeError) as error:
        reason = getattr(error, "strerror", None) or "it is not a path"
        raise InputError(
            f"{name} must name a folder, but {folder} cannot be one: {reason}."
        ) from error
    if not os.access(path, os.W_OK):
        raise _unwritable(folder, "it is read-only")
    return path


def _unwritable(path: PathLike, reason: object) -> InputError:
    return InputError(f"{path} cannot be written: {reason}. Choose another path.")


def stamped(header: Mapping[str, object], kind: str, version: int) -> str:
    return json.dumps({"format": f"argrad {kind}", "version": version, **header}, indent=1)


def read_stamped(path: PathLike, text: str | bytes, kind: str, version: int) -> dict[str, Any]:
    """The header that `stamped` wrote, if it is of a `kind` up to `version`."""
    header: dict[str, Any] = json.loads(text)
    if header["format"] != f"argrad {kind}":
        raise InputError(
            f"{path} holds an {header['format']}, not an argrad {kind}. Pass the {kind}'s file."
        )
    if header["version"] > version:
        raise InputError(
            f"{path} has format version {header['version']}, but this argrad reads up to "
            f"{version}. Upgrade argrad."
        )
    return header


def write_archive(
    path: PathLike, kind: str, version: int, header: Mapping[str, object], arrays: Mapping[str, Any]
) -> None:
    """A zip file of `header.json`, and of NAME.npy for each array. Nothing is pickled."""
    import numpy as np  # here, so that the command starts quickly

    members = {_HEADER: stamped(header, kind, version).encode()}
    for name, array in arrays.items():
        np.save(buffer := io.BytesIO(), array, allow_pickle=False)
        members[f"{name}.npy"] = buffer.getvalue()
    if sum(map(len, members.values())) > MOST_BYTES:
        raise InputError(f"A stored {kind} takes at most {MOST_BYTES >> 30} GiB.")
    with replacing(path) as unfinished, zipfile.ZipFile(unfinished, "w") as archive:
        for name, content in members.items():  # with no date, so that equal content is equal bytes
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)


@contextmanager
def reading_archive(
    path: PathLike, kind: str, version: int
) -> Iterator[tuple[dict[str, Any], dict[str, Any]]]:
    """The header and arrays of a `kind`, up to `version`. A block that trips on them is damage."""
    import numpy as np

    with damage_in(path, kind):
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MOST_BYTES:
                raise ValueError(f"it unpacks to over {MOST_BYTES >> 30} GiB")
            header = read_stamped(path, archive.read(_HEADER), kind, version)
            arrays = {  # each is read whole first, since only its end checks its checksum
                name.removesuffix(".npy"): np.load(
                    io.BytesIO(archive.read(name)), allow_pickle=False
                )
                for name in archive.namelist()
                if name != _HEADER
            }
        yield header, arrays


@contextmanager
def damage_in(path: PathLike, kind: str, *more: type[Exception]) -> Iterator[None]:
    """Around the reading of a stored `kind`: an error, `more` included, is the file's fault."""
    try:
        yield
    except ArgradError:
        raise
    except OSError as error:
        raise InputError(
            f"{path} cannot be read: {error.strerror or error}. Pass the file of an argrad {kind}."
        ) from error
    except _DAMAGE + more as error:
        cause = f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"
        raise InputError(
            f"{path} is not an argrad {kind}, or is damaged ({cause}). Copy or make it again."
        ) from error
