"""A file is replaced whole or left as it was, on every platform."""

import io
import sys
import tracemalloc
from contextlib import nullcontext, suppress

import pytest

import argrad as ag
from argrad._runtime.files import read_past, replacing


@pytest.fixture
def plan(tmp_path):
    (path := tmp_path / "plän 计划.csv").write_text("old")
    return path


def contents(folder):
    return [path.read_text() for path in folder.iterdir()]


def test_an_interrupted_write_leaves_the_old_file_and_no_other(plan):
    def write():
        with replacing(plan) as unfinished:
            unfinished.write_text("new")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write()
    assert contents(plan.parent) == ["old"]


def test_an_open_file_is_replaced_or_on_windows_named_as_open(plan):
    refuses = sys.platform == "win32"
    with (
        plan.open(),
        pytest.raises(ag.InputError, match="open in another") if refuses else nullcontext(),
        replacing(plan) as unfinished,
    ):
        unfinished.write_text("new")
    assert contents(plan.parent) == ["old" if refuses else "new"]


def test_a_read_only_file_stays_so_and_gets_no_neighbour(plan):
    plan.chmod(0o444)
    with plan.open(), suppress(ag.InputError), replacing(plan) as unfinished:  # Windows refuses
        unfinished.write_text("new")
    assert [path.stat().st_mode & 0o777 for path in plan.parent.iterdir()] == [0o444]


@pytest.mark.parametrize("limit", [0, 5, 2**18 - 1, 2**18, 2**20])
def test_a_file_is_read_whole_up_to_the_limit_and_then_soon_left(limit):
    assert len(read_past(io.BytesIO(bytes(limit)), limit)) == limit
    assert limit < len(read_past(io.BytesIO(bytes(2**22)), limit)) < 2**21


def test_reading_a_small_file_takes_little_memory_whatever_the_limit(plan):
    tracemalloc.start()
    with plan.open("rb") as file:
        content, peak = read_past(file, 10**9), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert content == b"old"
    assert peak < 10**6
