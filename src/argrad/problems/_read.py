"""A MILP from an MPS or LP file, through HiGHS's reader."""

import gzip
import os
import re
import tempfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from argrad.errors import InputError
from argrad.problems._milp import MILP
from argrad.problems._model_text import Text, lp_text, mps_text
from argrad.problems._parts import Parts, of_highs

MOST_CHARACTERS = 500_000_000

_FORMATS = {"mps": mps_text, "lp": lp_text}
_OPTIONS = {
    "log_to_console": False,
    "small_matrix_value": 1e-12,  # the least that HiGHS allows
    "large_matrix_value": np.inf,
    "infinite_cost": np.inf,
}
# Every other warning means that something was dropped or guessed.
_HARMLESS = re.compile("the coefficients are summed")
# Gurobi and Pyomo write the objective's constant as the cost of a variable held at 1.
_CONSTANTS = ("Constant", "ONE_VAR_CONSTANT")


def read(
    path: str | os.PathLike[str], *, time_limit: float | None = None, gap: float = 0.0
) -> MILP:
    """The MILP in an MPS (fixed or free) or LP file, which may be gzipped.

    `.names` gives the order of the variables, and `.costs` and `.offset` the file's objective.
    Whatever is not linear is refused by name.
    """
    if not isinstance(path, str | os.PathLike):
        raise InputError(
            f"read takes a path, not {type(path).__name__}. For a model, use from_model."
        )
    try:
        return _without_constant(_parts(Path(path))).problem(time_limit, gap)
    except (InputError, OSError, EOFError, zlib.error) as error:
        raise InputError(f"Cannot read {os.fspath(path)}: {error}") from error


def _parts(path: Path) -> Parts:
    name = path.name.lower()
    kind = name.removesuffix(".gz").rpartition(".")[2]
    if kind not in _FORMATS:
        raise InputError("Its name must end in .mps, .lp, .mps.gz or .lp.gz.")
    opener: Any = gzip.open if name.endswith(".gz") else open
    with opener(path, "rt", encoding="utf-8-sig", errors="replace") as file:
        if path.stat().st_size > MOST_CHARACTERS or (
            len(content := file.read(MOST_CHARACTERS + 1)) > MOST_CHARACTERS
        ):
            raise InputError(f"It is over the limit of {MOST_CHARACTERS:,} characters, unpacked.")
    if "\0" in content[:100]:
        raise InputError("It is UTF-16, or no text at all. Save it as UTF-8.")
    text = _FORMATS[kind](content)
    try:
        parts = text.amend(of_highs(_load(text, kind)))
    except InputError as error:
        raise InputError(text.restore(str(error))) from None
    for variable in (x for x in parts.names if "\ufffd" in x):
        raise InputError(f"The name {variable} is not UTF-8. Save the file as UTF-8.")
    lower, upper = parts.bounds
    for j in np.flatnonzero((upper < 0) & (lower == 0)).tolist():
        raise InputError(
            f"{parts.names[j]} has the upper bound {upper[j]:g}, below the default lower bound of "
            "0. Solvers differ on what that means: state its lower bound."
        )
    return parts


def _load(text: Text, kind: str) -> Any:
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
        raise InputError(f"HiGHS cannot take it as written. Its reader says: {said}")
    return highs


def _without_constant(parts: Parts) -> Parts:
    one = np.array([name in _CONSTANTS for name in parts.names], dtype=bool)
    if not one.any():
        return parts
    bounds = np.array(parts.bounds)
    # It is held by its bounds, or by a row of its own.
    own_row = (np.array(parts.sides) == 1).all(axis=0) & (abs(parts.matrix).sum(axis=1) == 1)
    one &= (bounds == 1).all(axis=0) | ((parts.matrix == 1).T @ own_row)
    return parts._replace(
        names=[name for name, gone in zip(parts.names, one, strict=True) if not gone],
        bounds=bounds[:, ~one],
        integer=np.array(parts.integer)[~one],
        matrix=parts.matrix[:, ~one],
        sides=np.array(parts.sides) - parts.matrix @ one,
        costs=parts.costs[~one],
        offset=parts.offset + parts.costs @ one,
    )
