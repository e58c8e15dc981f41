"""Months, weeks and quarters, as the time of an instance."""

import datetime as dt
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from argrad import InputError
from argrad._tables import files
from argrad._tables.cells import Spelling
from argrad.fit.tables.past import Columns
from argrad.fit.tables.problems import Recipe
from argrad.fit.tables.read import read

MONTHS = [dt.date(2019 + i // 12, 1 + i % 12, 1) for i in range(6, 30)]
QUARTERS = [dt.date(1997 + i // 4, 1 + i % 4 * 3, 1) for i in range(2, 26)]
WEEKS = [dt.date(2020, 10, 5) + dt.timedelta(weeks=i) for i in range(24)]  # with a week 53
YEARS = [dt.date(year, 1, 1) for year in range(1990, 2014)]


def spelled(days, form):
    def one(day):
        own = {"q": (day.month + 2) // 3, "m": day.month, "w": day.isocalendar().week}
        own |= {"next": f"{(day.year + 1) % 100:02}", "end": day + dt.timedelta(6)}
        return day.strftime(form.format(**own))

    return list(map(one, days))


@pytest.fixture
def moments(tmp_path):
    def of(cells):
        pd.DataFrame({"id": "a", "x": cells}).to_csv(tmp_path / "t.csv", index=False)
        return files.read(tmp_path / "t.csv", ["id", "x"], Spelling()).moments("x")

    return of


@pytest.mark.parametrize(
    ("days", "forms"),
    [
        (MONTHS, "%Y-%m|%Y/{m}|%YM%m|%Y.{m}|%Y-P%m|%m/%Y|{m}.%Y|%m%Y|%Y %b|%Y-%B"),
        (MONTHS, "%b-%Y|%B %Y|%b. %Y|%B, %Y|%b%Y|%b-%y|%b '%y|%y-%b|%b%y"),
        (WEEKS, "%G-W%V|%GW%V|%G-W%V-1|%G-%V|%G wk {w}|Week {w}, %G|KW %V/%G|W{w} %G"),
        (WEEKS, "%Y-%m-%d/{end}"),
        (QUARTERS, "%Y-Q{q}|%YQ{q}|Q{q} %Y|q{q}/%y|{q}Q%y|{q}Q %Y|FY%y Q{q}|Quarter {q} of %Y"),
        (YEARS, "FY%Y|FY %y|%Y/{next}|%Y-H1"),
    ],
)
def test_a_period_is_its_first_day_however_it_is_spelled(moments, days, forms):
    for form in forms.split("|"):
        assert moments(spelled(days, form)).astype("datetime64[D]").tolist() == days, form


@pytest.mark.parametrize(
    "cells",
    [
        "201909 201910 202001",
        "2019.09 2019.1 2019.11 2020.01",  # as a spreadsheet shortens October
        "2019.0 2019.25 2019.5 2020.0",
        "Nov-19 Dec-19 Feb-20 Mar-20",
        "998 1999 2000 20191",
    ],
)
def test_numbers_and_gaps_keep_their_order(moments, cells):
    assert (np.diff(moments(cells.split())).astype(float) > 0).all()


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ("Jan-19 Jan-20 Jan-21 Feb-01", "row 2.*may be a day or a year"),
        ("Jan Feb", "row 2.*period with its year"),
        ("W01 W02", "row 2.*period with its year"),
        ("19-01 19-02", "row 2.*period with its year"),
        ("2019-11 2019-12 2019-13", "row 4.*no month"),
        ("2021-W52 2021-W53", "row 3.*no ISO week"),
        ("2019-Q3 2019-Q4 2020-01", "row 4.*no quarter"),
        ("11.2019 12.2019 1.202", "row 4.*period with its year"),
        ("2019-01 2019-02 2019-03-15", "row 4.*2019-03-15"),
    ],
)
def test_a_period_in_doubt_is_named_with_its_row(moments, cells, message):
    with pytest.raises(InputError, match=f"{message}.*Write it as"):
        moments(cells.split())


@pytest.mark.parametrize(
    ("days", "form"),
    [(MONTHS, "%Y-%m"), (MONTHS, "%b-%Y"), (WEEKS, "%G-W%V"), (QUARTERS, "Q{q} %Y")],
)
def test_the_latest_periods_are_held_out_as_their_dates_would_be(days, form, tmp_path):
    def prepared(names):
        table = pd.DataFrame({"when": names, "u": np.arange(24) % 5, "y_a": range(24), "y_b": 0.5})
        table.sample(frac=1, random_state=0).to_csv(tmp_path / "t.csv", index=False)
        columns = Columns(["y_*"], instance=["when"])
        return read(tmp_path / "t.csv", columns, Recipe("top-k", k="1"), Spelling())

    past = prepared(spelled(days, form))
    training, held, _ = past.held_out(0.25, 0)
    assert past.labels[::2][training].tolist() == list(range(len(training)))
    assert past.labels[::2][held].tolist() == list(range(18, 24))
    assert past.inputs.frame.equals(prepared(days).inputs.frame)


@pytest.mark.slow
def test_a_new_process_reads_the_periods_that_pandas_stored_in_parquet(tmp_path):
    months = pd.period_range("2019-12", periods=2, freq="M")
    pd.DataFrame({"x": months}).to_parquet(path := tmp_path / "t.parquet")
    code = "import pathlib, sys; from argrad._tables import cells, files; "
    code += "print(*files.read(pathlib.Path(sys.argv[1]), ['x'], cells.Spelling()).text('x'))"
    said = subprocess.check_output([sys.executable, "-c", code, path], text=True)
    assert said.split() == ["2019-12", "2020-01"]
