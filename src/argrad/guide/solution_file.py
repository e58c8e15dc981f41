"""A solution, in the format that the file's name promises."""

import json
from collections.abc import Callable
from pathlib import Path

from argrad._runtime.files import replacing
from argrad._tables.suffixes import check_suffix
from argrad.errors import require
from argrad.guide._solve import Result

_TABLES = ".csv", ".tsv", ".xlsx", ".parquet", ".pq"


def writer_of(path: Path) -> Callable[[Result, Path], list[str]]:
    """Asked for before the solve, which may be long. A writer returns notes for the user."""
    check_suffix(path, "a solution", ".sol", ".txt", ".json", *_TABLES)
    suffix = path.suffix.lower()
    if suffix not in _TABLES:
        return _as_json if suffix == ".json" else _for_scip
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
