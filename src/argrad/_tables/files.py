"""Tables from and to CSV, TSV, Excel and Parquet files."""

from __future__ import annotations

import csv
import gzip
import itertools
import os
import re
import warnings
import zipfile
import zlib
from collections import Counter
from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from datetime import date, time, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from argrad._runtime.files import PathLike, replacing
from argrad._tables import FORMATS
from argrad._tables.cells import Spelling, Table, as_text, fold, listing, pattern, pd, spell
from argrad._tables.text import USUAL, Dialect, decoded, lines_of
from argrad.errors import ArgradError, InputError, require

if TYPE_CHECKING:
    from pandas import DataFrame, Series

MOST_BYTES = 2**31  # unpacked, for a workbook
MOST_CELLS = 50_000_000
_TOP = 50  # the header is among this many rows
_CHUNK = 200_000  # cells that are Python objects at one time, unless in very wide rows
_BARE = r"[-+\u2212]?[\d.,]*\d\.?([eE][-+]?\d+)?"
_FORMULA = "[\t-\r \x85\xa0\u2000-\u200a\u202f\u3000]*[-=+@]|[\t\r]"

Rows = Iterator[tuple[int, list[Any]]]  # the number that an editor shows, and the cells


def format_of(path: Path, *, to_write: bool = False) -> str:
    suffix = path.suffix.lower()
    if suffix not in FORMATS or (to_write and suffix == ".xlsm"):
        raise InputError(f"{path}: a table's name must end in .csv, .tsv, .xlsx or .parquet.")
    if FORMATS[suffix] == "excel":
        require("openpyxl", "tables")
    return FORMATS[suffix]


def read(source: PathLike | DataFrame, wanted: Sequence[str], spelling: Spelling) -> Table:
    """The header is the row near the top that has most of the `wanted` headings or patterns."""
    if not isinstance(source, str | os.PathLike):
        return _of_frame(source, spelling)
    path = Path(source)
    kind = "text" if path.suffix.lower() in (".zip", ".gz") else format_of(path)
    reader = {"text": _read_text, "excel": _read_excel, "parquet": _read_parquet}[kind]
    try:
        _check_size(path, path.stat().st_size, MOST_BYTES, "bytes")
        table = reader(path, wanted, spelling)
    except ArgradError:
        raise
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror or error}.") from error
    except (
        *(zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError),
        *(LookupError, SyntaxError, TypeError, ValueError),
    ) as error:
        raise InputError(
            f"{path} is not a {path.suffix} file, or is damaged ({error}). Save it again."
        ) from error
    if not len(table.rows):
        raise InputError(f"{path} has no rows under its header.")
    for cells in list(table.cells.values())[:2]:
        is_total = re.fullmatch("(grand )?totals?:?|sum:?", fold(last := spell(cells.iloc[-1])))
        if is_total and (as_text(cells) == last).sum() == 1:
            table.refuse(-1, f"{last!r} looks like a row of totals. Delete it, or rename it.")
    return table


def _check_size(path: Path, size: int, most: int, unit: str) -> None:
    if size > most:
        raise InputError(f"{path} is over the limit of {most:,} {unit}. Use a part of it.")


def _unpacked(path: Path) -> bytes:
    if path.suffix.lower() == ".gz":
        with gzip.open(path) as file:
            runs, size = [], 0
            while run := file.read(2**24):
                _check_size(path, size := size + len(run), MOST_BYTES, "bytes")
                runs.append(run)
        return b"".join(runs)
    if path.suffix.lower() != ".zip":
        return path.read_bytes()
    with zipfile.ZipFile(path) as archive:
        names = [x for x in archive.namelist() if not Path(x).name.startswith("._")]  # of macOS
        tables = [x for x in names if FORMATS.get(Path(x).suffix.lower()) == "text"]
        tables = [x for x in tables if not x.lower().endswith(".txt")] or tables  # as a README is
        if len(tables) != 1 or (member := archive.getinfo(tables[0])).flag_bits & 1:
            raise InputError(
                f"{path} must hold one CSV or TSV file, with no password, and holds "
                f"{listing(names) or 'nothing'}. Unpack it."
            )
        _check_size(path, member.file_size, MOST_BYTES, "bytes")
        return archive.read(member)


def _read_text(path: Path, wanted: Sequence[str], spelling: Spelling) -> Table:
    encodings = (spelling.encoding,) if spelling.encoding else USUAL
    text, dialect = decoded(path, _unpacked(path), encodings, "tables")

    def rows(lines: Iterable[str], separator: str, strict: bool) -> Rows:
        reader, ended = csv.reader(lines, delimiter=separator, skipinitialspace=True), 0
        try:
            for cells in reader:
                if reader.line_num > ended + 1 and strict:
                    _check_quotes(path, ended + 1, cells, separator)
                yield ended + 1, cells
                ended = reader.line_num
        except csv.Error as error:
            if strict:
                message = f"{path}, row {ended + 1}: {error}. Is a quote left open?"
                raise InputError(message) from error

    top = list(itertools.islice(lines := lines_of(text), _TOP))
    headers = {mark: _header(rows(top, mark, False), wanted, spelling) for mark in ",;\t| "}
    if headers[" "][2]:  # spaces part bare numbers only
        del headers[" "]
    separator = max(headers, key=headers.__getitem__)
    every = rows(itertools.chain(top, lines), separator, True)
    has_hint = top[0].strip('"\r\n') == f"sep={separator}"
    dialect = replace(dialect, separator=separator, has_hint=has_hint)
    return _collect(path, every, headers[separator][2], dialect, spelling)


def _check_quotes(path: Path, row: int, cells: list[str], separator: str) -> None:
    """A stray quote makes one cell of the rows after it."""
    for cell in cells:
        later = cell.splitlines()[1:]
        if any(line.count(separator) >= max(len(cells) - 1, 2) for line in later):
            raise InputError(f"{path}, row {row}: a quote is left open. Close or delete it.")


def _read_excel(path: Path, wanted: Sequence[str], spelling: Spelling) -> Table:
    with zipfile.ZipFile(path) as archive:
        _check_size(path, sum(x.file_size for x in archive.infolist()), MOST_BYTES, "bytes")

    def rows(sheet: Any) -> Rows:
        sheet.reset_dimensions()  # some programs state them wrongly
        return ((row, list(map(_shown, cells))) for row, cells in enumerate(sheet.iter_rows(), 1))

    load = require("openpyxl", "tables").load_workbook
    with (
        warnings.catch_warnings(action="ignore", category=UserWarning),  # of styles and the like
        closing(load(path, read_only=True, data_only=True)) as book,
    ):
        sheets = {sheet.title: sheet for sheet in book.worksheets}
        names = [name for name, sheet in sheets.items() if sheet.sheet_state == "visible"]
        if spelling.sheet is not None:
            names = [name for name in sheets if fold(name) == fold(spelling.sheet)]
        if not names:
            raise InputError(f"{path} has no sheet {spelling.sheet!r}, only {listing(sheets)}.")
        headers = {name: _header(rows(sheets[name]), wanted, spelling) for name in names}
        best = max(headers, key=headers.__getitem__)
        if len(rivals := [x for x in names if headers[x][0] == headers[best][0] > 0]) > 1:
            raise InputError(f"{path} has the columns on {listing(rivals)}. Pick one by --sheet.")
        return _collect(path, rows(sheets[best]), headers[best][2], None, spelling)


def _shown(cell: Any) -> Any:
    value = cell.value
    if type(value) is int and re.fullmatch("00+", cell.number_format):
        return str(value).zfill(len(cell.number_format))
    return "" if value is None else value


def _read_parquet(path: Path, wanted: Sequence[str], spelling: Spelling) -> Table:
    # Until pandas has handed Arrow a period, Arrow reads one as a count of periods since 1970.
    require("pyarrow", "tables").array(pd.array([], "period[M]"))
    with path.open("rb") as file:
        source = require("pyarrow.parquet", "tables").ParquetFile(file)
        count, names = source.metadata.num_rows, source.schema_arrow.names
        _check_size(path, count * len(names), MOST_CELLS, "cells")
        return _of_arrow(path, source.read(), spelling)


def _of_frame(frame: DataFrame, spelling: Spelling) -> Table:
    try:
        table = _of_arrow("The DataFrame", require("pyarrow", "tables").table(frame), spelling)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"Pass a file, or a DataFrame with one type in a column: {error}"
        ) from error
    if not len(table.rows):
        raise InputError("The DataFrame has no rows.")
    return table


def _of_arrow(path: Path | str, source: Any, spelling: Spelling) -> Table:
    cells, count = {}, source.num_rows
    for heading, column in zip(_headings(path, source.column_names), source.columns, strict=True):
        if heading and not heading.startswith("__index_level_"):
            cells[heading] = column.to_pandas(integer_object_nulls=True)  # floats round ids
            if column.type.num_fields:  # lists and records
                cells[heading] = cells[heading].map(str)
    return Table(str(path), cells, np.arange(1, count + 1), None, None, spelling)


def _header(rows: Rows, wanted: Sequence[str], spelling: Spelling) -> tuple[int, int, int]:
    """Of the likeliest header: the wanted headings it has, its width, and minus its number.

    The number is 0 if there is none.
    """
    plain = {fold(name) for name in wanted}
    patterns = [pattern(name) for name in wanted if "*" in name]
    best = (0, 0, 0)
    for row, cells in itertools.islice(rows, _TOP):
        names = [name for cell in cells if (name := spell(cell).strip())]
        if spelling.corner and names and not spell(cells[0]).strip():
            names.append(spelling.corner)
        is_first = not best[1] and 0 < len(names) == len(spelling.headings)
        if is_first and all(re.fullmatch(_BARE, name) for name in names):
            return len(names), len(names), 0
        found = len(plain & set(map(fold, names)))
        found += sum(any(map(one.fullmatch, names)) for one in patterns)
        best = max(best, (found, len(names), -row))
    return best


def _headings(path: Path | str, cells: list[object], where: str = "") -> list[str]:
    headings = [spell(cell).strip() for cell in cells]
    for heading, count in Counter(filter(None, headings)).items():
        if count > 1:
            raise InputError(f"{path}{where}: {count} columns are called {heading!r}. Rename one.")
    return headings


def _collect(
    path: Path, rows: Rows, start: int, dialect: Dialect | None, spelling: Spelling
) -> Table:
    """From row -`start` on. Empty rows, repeats of the header and unnamed columns are left out."""
    rows = itertools.chain([(0, list(spelling.headings))], rows)
    header_row, header = next(((row, cells) for row, cells in rows if row == -start), (0, []))
    if not header:
        raise InputError(f"{path} is empty, at least in its first {_TOP} rows.")
    headings, width = _headings(path, header, f", row {header_row}"), len(header)
    filled = [place for place, heading in enumerate(headings) if heading]
    last = filled[-1]
    if filled[0]:
        headings[filled[0] - 1] = spelling.corner
    parts: list[list[Series]] = [[] for _ in headings]
    numbers: list[int] = []
    separator = dialect.separator if dialect else None

    def kept() -> Iterator[list[object]]:
        for row, cells in rows:
            if cells == header or _is_blank(cells):
                continue
            if len(cells) == 1 and cells[0] == "```":  # the end of a table pasted from Markdown
                continue
            if separator and len(cells) > last + 1 and not _is_blank(cells[last + 1 :]):
                raise InputError(
                    f"{path}, row {row}: there are {len(cells)} cells under {last + 1} headings. "
                    f"Put quotes around a cell that holds {separator!r}, or add a heading."
                )
            numbers.append(row)
            yield cells if len(cells) == width else (cells + [""] * width)[:width]

    # One flat list, since a list for each row would keep the garbage collector busy.
    every, count = itertools.chain.from_iterable(kept()), width * max(_CHUNK // width, 200)
    while chunk := list(itertools.islice(every, count)):
        _check_size(path, len(numbers) * width, MOST_CELLS, "cells")
        for place, part in enumerate(parts):
            part.append(pd.Series(chunk[place::width], dtype="str" if separator else object))
    named = [(name, part) for name, part in zip(headings, parts, strict=True) if name and part]
    columns = {name: _joined(part) for name, part in named}
    return Table(str(path), columns, np.array(numbers), header_row, dialect, spelling)


def _is_blank(cells: list[object]) -> bool:
    return not any(map(str.strip, map(str, cells)))


def _joined(parts: list[Series]) -> Series:
    return pd.concat(parts, ignore_index=True).infer_objects()


def write(frame: DataFrame, path: Path, source: Table | None = None) -> int:
    """Text is saved as the `source` was.

    Returns how many cells got an apostrophe, without which a spreadsheet would run them.
    """
    kind, guarded = format_of(path, to_write=True), 0
    with replacing(path) as unfinished:
        if kind == "parquet":
            mixed = [x for x in frame if pd.api.types.infer_dtype(frame[x]).startswith("mixed")]
            frame = frame.copy()
            frame[mixed] = frame[mixed].apply(as_text) if mixed else frame[mixed]
            frame.to_parquet(unfinished, index=False)
        elif kind == "excel":
            _write_excel(frame, path, unfinished)
        else:
            guarded = _write_text(frame, path, unfinished, source)
    return guarded


def guard_notes(guarded: int) -> list[str]:
    """What to tell the user of the count from `write`."""
    note = (
        f"{guarded:,} cells would run as formulas in a spreadsheet, and now start with an "
        "apostrophe. An .xlsx or .parquet file keeps them as they were."
    )
    return [note] if guarded else []


def free_name(name: str, taken: Container[str]) -> str:
    """For a new column."""
    return free_name(f"{name}_", taken) if name in taken else name


def _write_text(frame: DataFrame, path: Path, unfinished: Path, source: Table | None) -> int:
    dialect, decimal = Dialect(), None
    if source and source.dialect:
        dialect, decimal = source.dialect, source.mark
    elif source and format_of(Path(source.name)) == "excel":
        dialect = Dialect(has_bom=None)
    dialect = dialect.saved_as(path.suffix.lower(), decimal)
    separator = dialect.separator
    mark = "." if separator == "," else decimal or ("," if separator == ";" else ".")
    columns, guarded = [], 0
    for name, cells in frame.items():
        text = as_text(cells)
        if cells.dtype.kind == "f":
            text = text.str.replace(".", mark)
        text = pd.concat([pd.Series([name], dtype="str"), text], ignore_index=True)
        is_risky = text.str.match(_FORMULA) & ~text.str.fullmatch(r"[-+]?[0-9.,]+(e[-+]?[0-9]+)?")
        columns.append(text.where(~is_risky, "'" + text))
        guarded += int(is_risky.sum())
    if (has_bom := dialect.has_bom) is None:
        has_bom = not all(text.str.isascii().all() for text in columns)
    whole = pd.concat(columns, axis=1, ignore_index=True)
    try:
        with unfinished.open("w", encoding=dialect.encoding, newline="") as file:
            file.write("\ufeff" * has_bom + f"sep={separator}\r\n" * dialect.has_hint)
            whole.to_csv(file, sep=separator, header=False, index=False, lineterminator="\r\n")
    except UnicodeEncodeError as error:
        raise InputError(
            f"{path}: {dialect.encoding}, the table's encoding, has no "
            f"{error.object[error.start]!r}. Write .xlsx instead, or save the table as CSV UTF-8."
        ) from error
    return guarded


def _write_excel(frame: DataFrame, path: Path, unfinished: Path) -> None:
    excel = require("openpyxl", "tables")
    instead = "Write .csv or .parquet instead."
    if len(frame) >= 2**20 or frame.shape[1] > 2**14:
        rows, columns = frame.shape
        raise InputError(f"{path}: {rows:,} rows by {columns:,} do not fit on a sheet. {instead}")
    for name, cells in frame.items():
        text = pd.concat([pd.Series([name], dtype="str"), as_text(cells)])
        if (bad := text.str.contains(r"[\x00-\x08\x0b-\x1f]") | (text.str.len() >= 2**15)).any():
            raise InputError(f"{path}: Excel cannot hold {text[bad].iloc[0][:40]!r}. {instead}")
    book = excel.Workbook(write_only=True)
    sheet = book.create_sheet("decisions")

    def cell(value: object) -> Any:
        if pd.isna(value) or value == "":
            return None
        if _excel_keeps(value):
            return value
        text = excel.cell.WriteOnlyCell(sheet, spell(value))
        text.data_type = "s"  # never a formula or an error
        return text

    for row in itertools.chain([frame.columns], frame.itertuples(index=False, name=None)):
        sheet.append(list(map(cell, row)))
    book.save(unfinished)


def _excel_keeps(value: object) -> bool:
    """It has 15 digits, no time zones, no microseconds and no years before 1900."""
    if isinstance(value, int | float):
        return abs(value) < 10**15
    if not isinstance(value, date | time | timedelta) or getattr(value, "tzinfo", None):
        return False
    is_fine = getattr(value, "microsecond", 0) or getattr(value, "nanosecond", 0)
    return not is_fine and getattr(value, "year", 1900) >= 1900
