"""What a command prints: notes and tables, or one JSON object."""

import json
import math
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext, redirect_stdout
from numbers import Integral, Real
from typing import Any

from argrad._console.report import Report
from argrad._console.text import UNLIMITED, printable, rendered
from argrad.errors import ArgradError


class Show:
    """Prints, and keeps in `found` what it has printed."""

    def __init__(self) -> None:
        self.found: dict[str, Any] = {"tables": {}, "notes": []}

    def __call__(self, *parts: str | Report, name: str = "report", **values: object) -> None:
        """Notes and tables. A table's `name`, and the `values`, are for JSON alone."""
        self.found.update(values)
        for part in parts:
            if isinstance(part, Report):
                self.found["tables"][name] = part.as_dict()
            elif part:
                self.found["notes"].append(part)
            own = part.parts() if isinstance(part, Report) else (printable(part),)
            # A pipe gets whole lines, so that no path or number is broken.
            _write(rendered(own, sys.stdout, None if sys.stdout.isatty() else UNLIMITED))


@contextmanager
def output(as_json: bool) -> Iterator[Show]:
    """All that a command says. With `as_json` that goes to stderr, and then as JSON to stdout."""
    with _all_to_stderr() if as_json else nullcontext():
        yield (show := Show())
    if as_json:
        _write(json.dumps(_for_json(show.found), indent=1, allow_nan=False) + "\n")


@contextmanager
def _all_to_stderr() -> Iterator[None]:
    """Also what workers and compiled libraries print, as SCIP does on Ctrl-C."""
    sys.stdout.flush()
    stdout = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(stdout, 1)
        os.close(stdout)


def _write(text: str) -> None:
    encoding = sys.stdout.encoding or "utf-8"
    try:
        sys.stdout.write(text.encode(encoding, "backslashreplace").decode(encoding))
        sys.stdout.flush()
    except OSError as error:
        raise ArgradError(f"The output cannot be written: {error.strerror or error}.") from error


def _for_json(value: object) -> object:
    """JSON has no NaN or infinity, so those are null."""
    value = value._asdict() if hasattr(value, "_asdict") else value
    if isinstance(value, Mapping):
        return {key: _for_json(own) for key, own in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_for_json, value))
    if isinstance(value, Real) and not isinstance(value, bool):
        number = int(value) if isinstance(value, Integral) else float(value)
        return number if math.isfinite(number) else None
    return os.fspath(value) if isinstance(value, os.PathLike) else value
