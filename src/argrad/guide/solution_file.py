"""A solution, in the format that the file's name promises."""

import json
from pathlib import Path

from argrad._runtime.files import replacing
from argrad._tables.suffixes import check_suffix
from argrad.errors import require
from argrad.guide._solve import Result

_TABLES = ".csv", ".tsv", ".xlsx", ".parquet", ".pq"


def check_solution_path(path: Path) -> None:
    """Refuse before a long solve what `write_solution` would refuse after it."""
    check_suffix(path, "a solution", ".sol", ".txt", ".json", *_TABLES)
    for library in ("pandas", "pyarrow", "openpyxl") if path.suffix.lower() in _TABLES else ():
        require(library, "tables")


def write_solution(result: Result, path: Path) -> list[str]:
    """Returns notes for the user."""
    suffix, rows = path.suffix.lower(), (result.solution or {}).items()
    if suffix in _TABLES:
        from argrad._tables import files

        frame = require("pandas", "tables").DataFrame(rows, columns=["variable", "value"])
        return files.guard_notes(files.write(frame, path))
    if suffix == ".json":
        fields = {key: getattr(result, key) for key in ("status", "objective", "solution")}
        lines = [json.dumps(fields, indent=1)]
    else:  # SCIP's format
        lines = [f"solution status: {result.status}", f"objective value: {result.objective!r}"]
        lines += [f"{name} {value!r}" for name, value in rows if value]
    with replacing(path) as unfinished:
        unfinished.write_text("\n".join([*lines, ""]), encoding="utf-8")
    return []
