"""A solution, in the format that the file's name promises."""

import json
from collections.abc import Callable
from pathlib import Path

from argrad._files import replacing
from argrad.errors import InputError, require
from argrad.guide._solve import Result


def writer_of(path: Path) -> Callable[[Result, Path], list[str]]:
    """Asked for before the solve, which may be long. A writer returns notes for the user."""
    suffix = path.suffix.lower()
    if suffix in ("", ".sol", ".txt", ".out"):
        return _for_scip
    if suffix == ".json":
        return _as_json
    if suffix not in (".csv", ".tsv", ".xlsx", ".parquet", ".pq"):
        raise InputError(
            f"{path}: a solution cannot be written as {suffix}. End the name in .sol, .json, .csv, "
            ".tsv, .xlsx or .parquet."
        )
    for library in ("pandas", "pyarrow", "openpyxl"):
        require(library, "tables")
    return _as_table


def _for_scip(result: Result, path: Path) -> list[str]:
    lines = [f"solution status: {result.status}", f"objective value: {result.objective!r}"]
    lines += [f"{name} {value!r}" for name, value in (result.solution or {}).items() if value]
    return _write("\n".join(lines), path)


def _as_json(result: Result, path: Path) -> list[str]:
    fields = {key: getattr(result, key) for key in ("status", "objective", "solution")}
    return _write(json.dumps(fields, indent=1), path)


def _write(text: str, path: Path) -> list[str]:
    with replacing(path) as unfinished:
        unfinished.write_text(text + "\n", encoding="utf-8")
    return []


def _as_table(result: Result, path: Path) -> list[str]:
    from argrad._tables import files

    rows = (result.solution or {}).items()
    frame = require("pandas", "tables").DataFrame(rows, columns=["variable", "value"])
    return files.guard_notes(files.write(frame, path))
