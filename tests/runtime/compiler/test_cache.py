"""Whatever state the cache of compiled code is in, it costs time and nothing else."""

import importlib
import os
import random
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
import pytest
from numba import types
from numba.core import event

import argrad
from argrad._runtime.compiler import cache
from argrad._runtime.jit import c_address, call_address

pytestmark = pytest.mark.slow

KERNELS = """
from argrad._runtime.jit import compiled

@compiled
def item(values, i):
    return values[i]

def triple(x):
    return 3 * x
"""
SCRIPT = """
import numpy as np, kernels
try:
    print(kernels.item(np.arange(9)[:3], 4), len(kernels.item.stats.cache_hits))
except IndexError:
    print("IndexError", len(kernels.item.stats.cache_hits))
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    (tmp_path / "kernels.py").write_text(KERNELS)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(argrad, "__path__", [*argrad.__path__, str(tmp_path)])
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield tmp_path
    forget(tmp_path)


def forget(folder):
    for file in folder.glob("*.py"):
        sys.modules.pop(file.stem, None)
        sys.modules.pop(f"argrad.{file.stem}", None)
    importlib.invalidate_caches()
    cache._read.cache_clear()
    cache._source_digest.cache_clear()


@numba.njit
def call(address, x):
    return call_address(address, (x,))


def compiles(folder):
    """How many of the two kernels a new import compiles. Both must then be right."""
    forget(folder)
    kernels = importlib.import_module("kernels")
    with event.install_recorder("numba:run_pass") as passes:
        assert kernels.item(np.array([4, 5, 6]), 1) == 5
        address = c_address(kernels.triple, types.int64)
    assert call(address, 7) == 21
    return len({found.data["qualname"] for _, found in passes.buffer} & {"item", "triple"})


def start(folder, **variables):
    variables |= {"NUMBA_CACHE_DIR": str(folder / "cache")}
    return subprocess.Popen(
        [sys.executable, "-c", SCRIPT],
        cwd=folder,
        env={"PYTHONPATH": str(Path(argrad.__file__).parents[1])} | os.environ | variables,
        stdout=subprocess.PIPE,
        text=True,
    )


def stored(folder):
    return sorted(path for path in (folder / "cache").rglob("*") if path.is_file())


def garbled(content):
    """In the middle is machine code, which unpickles whatever it holds."""
    middle = len(content) // 3
    return content[:middle] + random.Random(0).randbytes(64) + content[middle + 64 :]


DAMAGES = {
    "empty": lambda content: b"",
    "cut short": lambda content: content[: len(content) // 2],
    "zeros": lambda content: bytes(len(content)),
    "garbled": garbled,
}


@pytest.mark.parametrize("damage", DAMAGES.values(), ids=DAMAGES)
def test_a_damaged_file_is_compiled_again_once(folder, damage):
    assert compiles(folder) == 2
    for file in stored(folder):
        file.write_bytes(damage(file.read_bytes()))
    assert [compiles(folder), compiles(folder)] == [2, 0]


def test_a_file_under_the_name_of_another_is_not_run(folder):
    compiles(folder)
    first, second = stored(folder)
    first.write_bytes(second.read_bytes())
    assert compiles(folder) == 1


def test_a_file_that_can_be_neither_read_nor_replaced_is_done_without(folder):
    compiles(folder)
    for file in stored(folder):
        file.unlink()
        file.mkdir()  # permissions would not bind root
    assert compiles(folder) == 2
    assert not stored(folder)


def test_a_full_disk_stops_no_solve_and_keeps_no_part_of_a_file(folder):
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1024, limits[1]))
    try:
        count = compiles(folder)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (count, stored(folder)) == (2, [])
    assert [compiles(folder), compiles(folder)] == [2, 0]


def test_two_kinds_of_cpu_and_bounds_checks_each_keep_their_own_code(folder):
    """They compile at once. No file is written by two of them, so no order can mix them up."""
    unchecked = {"NUMBA_BOUNDSCHECK": "0"}
    kinds = unchecked, unchecked | {"NUMBA_CPU_NAME": "generic"}, {"NUMBA_BOUNDSCHECK": "1"}
    for hits in "01":
        running = [start(folder, **kind) for kind in kinds]
        said = [process.communicate()[0].split() for process in running]
        assert said == [["4", hits], ["4", hits], ["IndexError", hits]]
        assert len(stored(folder)) == len(kinds)


@pytest.mark.parametrize(
    ("inner", "use"),
    [
        (
            "from argrad._runtime.jit import compiled\n@compiled\ndef number():\n    return {}\n",
            "()",
        ),
        ("number = {}\n", ""),
    ],
    ids=["function", "constant"],
)
def test_a_change_in_another_file_is_noticed_and_replaces_the_old_code(folder, inner, use):
    (folder / "between.py").write_text("from argrad.inner import number\n")
    (folder / "outer.py").write_text(
        "from argrad._runtime.jit import compiled\nfrom argrad.between import number\n"
        f"@compiled\ndef twice():\n    return 2 * number{use}\n"
    )
    for number in (1, 25):
        (folder / "inner.py").write_text(inner.format(number))
        forget(folder)
        assert importlib.import_module("argrad.outer").twice() == 2 * number
    assert sum(file.name.startswith("twice") for file in stored(folder)) == 1
