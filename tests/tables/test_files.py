"""Files as people save them, and as we write them."""

import csv
import datetime as dt
import gzip
import zipfile
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import pytest

from argrad import InputError
from argrad._tables import files
from argrad._tables.cells import Spelling, as_text


@pytest.fixture
def read(tmp_path):
    def read(text, name="t.csv", **spelling):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return files.read(tmp_path / name, ["id", "x"], Spelling(**spelling))

    return read


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("id,x\na,1234.5\nb,-0.25", [2, 3]),
        ("\ufeffID ; X\r\na;1.234,5\r\n;\r\n\r\nb;-0,25\r\n", [2, 5]),
        ("Sales, by id, in euros, 2024\n\nid\tx\t\na\t1 234,5 €\t\nb\t\u221225%\t\n", [4, 5]),
        ('sep=,\nid,x,note\na,"$1,234.50","two\nlines"\nid,x,note\nb,(0.25)\n', [3, 6]),
        ("```csv\nid,x\na,1234.5\nb,-0.25\n```", [3, 4]),
        ("id|x\ra|1.2345E+03\rb|.25-\r", [2, 3]),
    ],
)
def test_the_same_numbers_however_they_are_saved(read, text, rows):
    table = read(text)
    assert list(table.text(table.find("id"))) == ["a", "b"]
    assert table.kind(table.find("x")) == "number"
    assert table.numbers(table.find("x")).tolist() == [1234.5, -0.25]
    assert table.rows.tolist() == rows


@pytest.mark.parametrize("cell", ["\uff17\uff15", "1\u06623.5"])
def test_digits_of_another_script_are_refused_and_never_dropped(read, cell):
    with pytest.raises(InputError, match=r"row 3: .* not a finite number"):
        read(f"id;x\na;7\nb;{cell}").numbers("x")


@pytest.mark.parametrize("mark", ".,")
def test_a_mark_in_doubt_is_asked_for_unless_another_column_shows_it(read, mark):
    with pytest.raises(InputError, match=r"row 3: column 'x' holds '1,234'.*--decimal"):
        read("id;x\na;7\nb;1,234").numbers("x")
    wanted = [7, 1234 if mark == "." else 1.234]
    assert read("id;x\na;7\nb;1,234", decimal=mark).numbers("x").tolist() == wanted
    assert read(f"id;x;y\na;7;0{mark}5\nb;1,234;1").numbers("x").tolist() == wanted


@pytest.mark.parametrize(
    "cells",
    [
        "2024-02-01|2024-02-13 18:30",
        "2024/2/1|2024-02-13T18:30:00+05:00",
        "01/02/2024|13/02/2024 18:30",
        "2/1/24|2/13/24 6:30 PM",
        "1 February 2024|Tue, Feb 13, 2024 18:30",
        "01-Feb-24|13.02.2024 18:30:00",
    ],
)
def test_the_same_dates_however_they_are_spelled(read, cells):
    table = read("id;x\na;{}\nb;{}".format(*cells.split("|")))
    assert table.kind("x") == "date"
    assert table.dates("x").tolist() == [dt.datetime(2024, 2, 1), dt.datetime(2024, 2, 13, 18, 30)]


def test_a_spreadsheets_day_numbers_are_dates_only_under_such_a_heading(read):
    table = read("id,x,Due date\na,45323,45323\nb,45335,45335.75")
    assert (table.kind("x"), table.kind("Due date")) == ("number", "date")
    assert table.dates("Due date").tolist() == [
        dt.datetime(2024, 2, 1),
        dt.datetime(2024, 2, 13, 18),
    ]


def test_dates_in_doubt_or_at_odds_are_named(read):
    text = "id,x\na,01/01/2024\nb,01/02/2024"
    with pytest.raises(InputError, match=r"row 3.*'01/02/2024'.*--dates"):
        read(text).dates("x")
    assert [read(text, dates=x).dates("x")[1].item().month for x in ("dmy", "mdy")] == [2, 1]
    for other in ("13/02/2024", "02/30/2024"):
        with pytest.raises(InputError, match=f"row 3.*{other}.*no real date"):
            read(f"id,x\na,02/13/2024\nb,{other}").dates("x")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,x\na,1\n\nb,\n", "row 4: column 'x' is empty"),
        ("id,x\na,1\nb,n/a\nc,#N/A", "row 3: column 'x' holds 'n/a'.*2 such cells"),
        ("id,x\na,1\nb,2\nc,1O", "row 4: column 'x' holds '1O'"),
        ("id;x\na;1.5\nb;2.5\nc;3,5", "row 4: column 'x' holds '3,5'.*mark '.'"),
        ("id,x\na,1\nb,2\nc,1e999", "row 4.*not a finite number"),
        ("id,x\na,1\nb,2,5", "row 3: there are 3 cells under 2 headings"),
        ('id,x,note\na,1,"oh\nb,2,fine\nc,3,fine', "row 2: a quote is left open"),
        ("id,x\na,1\nTotal,1", "row 3: 'Total' looks like a row of totals"),
        ("title\nid,x,x\na,1,2", "row 2: 2 columns are called 'x'"),
        ("id,xs\na,1", "row 1: there is no column 'x'. Did you mean 'xs'"),
        ("id,x\n", "no rows"),
        ("", "is empty"),
        ("id,x\nŤ,1".encode("cp1250"), "--encoding"),
        (b"\xef\xbb\xbfid,x\n\xe9,1", "not utf-8 text"),
        ("id,x\na\0,1", "row 2: there is a NUL"),
        ("id,x\na,1".encode("utf-16-le"), "--encoding"),
    ],
)
def test_a_fault_is_named_with_its_row(read, text, message):
    def use(table):
        assert table.kind(table.find("x")) == "number"
        table.numbers("x")

    with pytest.raises(InputError, match=message):
        use(read(text))


@pytest.mark.parametrize(
    ("start", "encoding", "separator"),
    [
        *(("", "utf-8", ","), ("\ufeff", "utf-8", ";"), ("", "cp1252", ";")),
        *(
            ("\ufeff", "utf-16-le", "\t"),
            ("\ufeff", "utf-16-be", ","),
            ("sep=|\r\n", "cp1252", "|"),
        ),
    ],
)
def test_text_needs_no_option_and_is_written_as_it_came(read, tmp_path, start, encoding, separator):
    content = (start + "id,x\r\nCafé \u2013 5 €,1\r\nGröße,2\r\n".replace(",", separator)).encode(
        encoding
    )
    table = read(content)
    assert list(table.text("id")) == ["Café \u2013 5 €", "Größe"]
    assert ("cp1252, which gives 'Café" in "".join(table.notes)) == (encoding == "cp1252")
    files.write(pd.DataFrame(table.cells), tmp_path / "out.csv", table)
    assert (tmp_path / "out.csv").read_bytes() == content


def test_an_accent_that_the_table_lacked_still_shows_in_excel(read, tmp_path):
    frame, path = pd.DataFrame({"id": ["Łé"], "x": [0.5]}), tmp_path / "out.csv"
    files.write(frame, tmp_path / "t.xlsx")
    workbook = files.read(tmp_path / "t.xlsx", ["id"], Spelling())
    for source in (workbook, read("id,x\na,1"), read("id\tx\na\t1".encode("utf-16"), "t.txt")):
        files.write(frame, path, source)
        assert path.read_bytes() == "id,x\r\nŁé,0.5\r\n".encode("utf-8-sig")
    with pytest.raises(InputError, match=r"has no 'Ł'\. Write \.xlsx"):
        files.write(frame, path, read("id,x\né,1".encode("cp1252")))


def test_a_long_table_loses_no_row_between_runs_of_text(read):
    table = read("id,x\r\n" + "".join(f'"{"a" * 999}\nb",{i}\r\n' for i in range(2500)))
    assert table.numbers("x").tolist() == list(range(2500))


def test_encodings_damage_and_limits(read, monkeypatch):
    assert list(read("id,x\nŁ,1".encode("cp1250"), encoding="cp1250").text("id")) == ["Ł"]
    for name in ("t.xlsx", "t.parquet"):
        with pytest.raises(InputError, match="damaged"):
            read("id,x\na,1", name)
    with pytest.raises(InputError, match="must end in"):
        read("", "t.xls")
    monkeypatch.setattr(files, "MOST_CELLS", 3)
    with pytest.raises(InputError, match="limit of 3 cells"):
        read("id,x\na,1\nb,2")


def test_a_workbook_is_read_as_it_shows(tmp_path):
    book, path = openpyxl.Workbook(), tmp_path / "t.xlsx"
    book.active.append(["Read me"])
    sheet = book.create_sheet("Data")
    for row in (["Title"], [], [None, "id", "x"], [None, 7, 1.125], [], [None, "b", 2.5]):
        sheet.append(row)
    sheet["B4"].number_format = "000"
    book.save(path)
    table = files.read(path, ["id", "x"], Spelling())
    assert (list(table.text("id")), table.rows.tolist()) == (["007", "b"], [4, 6])
    assert table.numbers("x").tolist() == [1.125, 2.5]
    sheet["C6"] = "2,5"  # typed as text, beside a true number
    book.copy_worksheet(sheet)
    book.save(path)
    with pytest.raises(InputError, match="--sheet"):
        files.read(path, ["id"], Spelling())
    table = files.read(path, ["id"], Spelling(sheet="data copy"))
    assert table.numbers("x").tolist() == [1.125, 2.5]


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".xlsx", ".parquet"])
def test_ids_come_back_as_they_were(suffix, tmp_path):
    frame = pd.DataFrame(
        {
            "id": ["007", 'a,"b"\n;é '],
            "big": [2**63 - 1, -5],
            "day": pd.to_datetime(["2024-02-01", "1850-01-02"]),
            "zoned": pd.to_datetime(["2024-02-01 08:00+01:00"] * 2),
            "exact": [Decimal("1.10"), Decimal("12345678901234567.80")],
            "mixed": [1, "#N/A"],
            "real": [0.1, 1e-20],
        }
    )
    path = tmp_path / f"t{suffix}"
    assert files.write(frame, path) == 0
    table = files.read(path, ["id"], Spelling())
    for name in frame:
        assert list(as_text(table.cells[name])) == list(as_text(frame[name]))


def test_text_never_becomes_a_formula(read, tmp_path):
    frame = pd.DataFrame({"=A1": ["=1+1", "@x", " -2+3", "-2"], "n": np.arange(4) - 0.5})
    assert files.write(frame, tmp_path / "t.csv", read("id;x\na;0,5")) == 4
    assert list(csv.reader((tmp_path / "t.csv").read_text().splitlines(), delimiter=";")) == [
        *(["'=A1", "n"], ["'=1+1", "-0,5"], ["'@x", "0,5"], ["' -2+3", "1,5"], ["-2", "2,5"])
    ]
    files.write(frame, tmp_path / "t.xlsx")
    cells = openpyxl.load_workbook(tmp_path / "t.xlsx").active["A"]
    assert [(x.value, x.data_type) for x in cells] == [(x, "s") for x in ("=A1", *frame["=A1"])]
    before = (tmp_path / "t.xlsx").read_bytes()
    with pytest.raises(InputError, match="Excel cannot hold"):
        files.write(pd.DataFrame({"id": ["\a"]}), tmp_path / "t.xlsx")
    assert (tmp_path / "t.xlsx").read_bytes() == before
    assert len(list(tmp_path.iterdir())) == 2


@pytest.mark.parametrize("blank", ["", " ", "NA", "nan", "NULL", "#N/A", "\\N"])
def test_a_blank_is_a_missing_number_or_date(read, blank):
    table = read(f"id;x;due\na;{blank};{blank}\nb;1.234,5;13/02/2024\nc;{blank};{blank}")
    assert (table.kind("x"), table.kind("due")) == ("number", "date")
    np.testing.assert_array_equal(table.numbers_or_nan("x"), [np.nan, 1234.5, np.nan])
    assert table.dates_or_nat("due").tolist() == [None, dt.datetime(2024, 2, 13), None]
    with pytest.raises(InputError, match="row 2: column 'x'"):
        table.numbers("x")


@pytest.mark.parametrize("cell", ["-", "inf", "#DIV/0!", "1O"])
def test_what_may_not_be_a_blank_is_named_among_blanks(read, cell):
    with pytest.raises(InputError, match="row 5: column 'x' holds"):
        read(f"id,x\na,\nb,1\nc,2\nd,{cell}").numbers_or_nan("x")


def test_a_packed_table_is_read_if_it_is_the_only_one(read, tmp_path):
    assert read(gzip.compress(b"id,x\na,1.5"), "t.csv.gz").numbers("x").tolist() == [1.5]
    with zipfile.ZipFile(path := tmp_path / "packed.zip", "w") as archive:
        for name in ("README.txt", "__MACOSX/._t.csv"):
            archive.writestr(name, "no table")
        archive.writestr("t.csv", "id,x\na,1.5")
    assert read(path.read_bytes(), "t.zip").numbers("x").tolist() == [1.5]
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("other.csv", "id,x\na,2")
    with pytest.raises(InputError, match=r"must hold one.*'other.csv'"):
        read(path.read_bytes(), "t.zip")
