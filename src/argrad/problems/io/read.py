"""A MILP from an MPS or LP file, through HiGHS's reader."""

import gzip
import os
import re
import tempfile
import zlib
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from argrad._runtime.files import read_past
from argrad.errors import InputError
from argrad.problems._milp import MILP
from argrad.problems.io.lp_text import LPText
from argrad.problems.io.model_text import Text
from argrad.problems.io.mps_text import MPSText
from argrad.problems.io.parts import Parts, of_highs

if TYPE_CHECKING:
    from highspy import Highs

MOST_BYTES = 500_000_000

_FORMATS = {"mps": MPSText, "lp": LPText}
# HiGHS would take these for parts of a name.
_TYPESET = {
    "[\xa0\u2000-\u200a\u202f]": " ",
    "[\u200b\ufeff]": "",
    r"\u2212|(?<!\w)[\u2010-\u2014]": "-",
    "\u2264": "<=",
    "\u2265": ">=",
}
_OPTIONS = {
    "log_to_console": False,
    "small_matrix_value": 1e-12,  # the least that HiGHS allows
    "large_matrix_value": np.inf,
    "infinite_cost": np.inf,
}
# Every other warning means that something was dropped or guessed.
_HARMLESS = re.compile("the coefficients are summed")
_FIX = {
    "mps": "Correct that entry. The lines of one variable stand together.",
    "lp": "Correct that line. If a tool wrote it, have it write MPS, which allows more names.",
}
# Gurobi, OR-Tools and Pyomo write a constant as the cost of a variable held at 1. PuLP fills an
# empty expression with one held at 0.
_CONSTANTS = {"Constant": 1.0, "ONE_VAR_CONSTANT": 1.0, "__dummy": 0.0}


def read(
    path: str | os.PathLike[str], *, time_limit: float | None = None, gap: float = 0.0
) -> MILP:
    """The MILP in an MPS or LP file, with any quadratic objective, indicators and SOS.

    Args:
        path: Ends in `.mps` (fixed or free format) or `.lp`, and then in `.gz` if it is gzipped.
        time_limit: Seconds for each solve, as in `MILP`.
        gap: The relative optimality gap, as in `MILP`.

    Returns:
        A `MILP` for costs `(..., n)` in the order of its `names`. Its `costs` and `offset` are the
        file's objective.

    Example:
        >>> import pathlib, tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     path = pathlib.Path(folder, "model.lp")
        ...     _ = path.write_text("max\\n x + 2 y\\nst\\n x + y <= 1\\nend")
        ...     problem = ag.problems.read(path)
        >>> problem.solve(problem.costs)
        array([0., 1.])
    """
    if not isinstance(path, str | os.PathLike):
        raise InputError(
            f"read takes a path, not {type(path).__name__}. For a model, use from_model."
        )
    try:
        return _without_constants(_parts(Path(path))).problem(time_limit, gap)
    except (InputError, OSError, EOFError, zlib.error) as error:
        raise InputError(f"Cannot read {os.fspath(path)}: {error}") from error


def _parts(path: Path) -> Parts:
    name = path.name.lower()
    kind = name.removesuffix(".gz").rpartition(".")[2]
    if kind not in _FORMATS:
        raise InputError("Its name must end in .mps, .lp, .mps.gz or .lp.gz.")
    with gzip.open(path) if name.endswith(".gz") else path.open("rb") as file:
        is_large = path.stat().st_size > MOST_BYTES
        if is_large or len(data := read_past(file, MOST_BYTES)) > MOST_BYTES:
            raise InputError(f"It is over the limit of {MOST_BYTES:,} bytes, unpacked.")
    text = _FORMATS[kind](_plain(data))
    try:
        parts = text.with_logic(text.amend(of_highs(_load(text, kind))))
    except InputError as error:
        raise InputError(text.restore(str(error))) from None
    names, row_names = (
        text.restore("\n".join(map(str, own))).split("\n")[: len(own)]
        for own in (parts.names, parts.row_names)
    )
    parts = parts._replace(names=names, row_names=row_names)
    lower, upper = parts.bounds
    for j in np.flatnonzero((upper < 0) & (lower == 0)).tolist():
        raise InputError(
            f"{parts.names[j]} has the upper bound {upper[j]:g}, below the default lower bound of "
            "0. Solvers differ on what that means: state its lower bound."
        )
    return parts


def _plain(data: bytes) -> str:
    """With a keyboard's line ends, spaces and signs, wherever it was saved or pasted from."""
    from bs4.dammit import UnicodeDammit

    # Latin-1 takes any bytes, and so ends the search before the library would start to guess.
    text = UnicodeDammit(data, user_encodings=["utf-8", "cp1252", "latin-1"]).unicode_markup
    if not text:
        raise InputError("It is empty. Write the model again.")
    if "\0" in text:
        raise InputError("It has NUL bytes, as in UTF-16 with no mark. Save it as UTF-8 text.")
    text = text.replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")
    if not text.isascii():
        for typeset, typed in _TYPESET.items():
            text = re.sub(typeset, typed, text)
    return text


def _load(text: Text, kind: str) -> "Highs":
    import highspy

    highs, log = highspy.Highs(), []
    for option, value in _OPTIONS.items():
        highs.setOptionValue(option, value)
    highs.cbLogging.subscribe(lambda event: log.append(event.message))
    handle, copy = tempfile.mkstemp(f".{kind}")
    try:
        with open(handle, "w", encoding="utf-8") as file:
            file.write(text.content)
        failed = highs.readModel(copy) == highspy.HighsStatus.kError
    finally:
        Path(copy).unlink()
    complaints = [x for x in log if x.startswith(("ERROR", "WARNING")) and not _HARMLESS.search(x)]
    if failed or complaints:
        first = next((x for x in complaints if x.startswith("ERROR")), "".join(complaints[:1]))
        said = " ".join(first.partition(":")[2].split()).replace(f"{copy}:", "line ")
        raise InputError(f"HiGHS cannot take it as written. Its reader says: {said}. {_FIX[kind]}")
    return highs


def _without_constants(parts: Parts) -> Parts:
    for name in filter(parts.names.__contains__, _CONSTANTS):
        value, j = _CONSTANTS[name], parts.names.index(name)
        bounds, sides = np.array(parts.bounds), np.array(parts.sides)
        column = parts.matrix[:, [j]].toarray()[:, 0]
        if parts.quadratic is not None and abs(parts.quadratic + parts.quadratic.T)[[j]].nnz:
            continue
        own_rows = (column == 1) & (abs(parts.matrix).sum(axis=1) == 1)
        if (bounds[:, j] == value).all() or (sides[:, own_rows] == value).all(axis=0).any():
            kept = np.arange(len(parts.names)) != j
            parts = parts._replace(
                names=[*parts.names[:j], *parts.names[j + 1 :]],
                bounds=bounds[:, kept],
                integer=parts.integer[kept],
                matrix=parts.matrix[:, kept],
                sides=sides - value * column,
                costs=parts.costs[kept],
                quadratic=None if parts.quadratic is None else parts.quadratic[kept][:, kept],
                offset=parts.offset + value * parts.costs[j],
            )
    return parts
