"""Kernels run on public APIs alone, when the private ones of Numba and CPython are gone."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import argrad

SCRIPT = """
from __future__ import annotations
import builtins, ctypes, time
import numba, numpy as np

def without_internals(name, names=None, *rest, plain=builtins.__import__, **options):
    if name.startswith(("numba.core", "numba.np")) and names["__name__"].startswith("argrad"):
        raise ImportError(name)
    return plain(name, names, *rest, **options)

builtins.__import__, pythonapi, ctypes.pythonapi = without_internals, ctypes.pythonapi, object()
from argrad._runtime.jit import compiled, now, step
from argrad._runtime.memory import Reals, Struct
ctypes.pythonapi = pythonapi
import argrad as ag

class Sum(Struct):
    total: float
    terms: Reals

@step
def add(s, i):
    s.total += s.terms[i]

@compiled
def run(address):
    add(Sum(address), 1)
    return now()

packed = Sum.pack(total=1.0, terms=[2.0, 4.0])
assert time.perf_counter_ns() <= run(packed.address) <= time.perf_counter_ns()
assert Sum.read(packed.address).total == 5
assert ag.problems.Assignment(2).solve(np.array([[3.0, 1], [1, 3]])).tolist() == [[0, 1], [1, 0]]
"""


@pytest.mark.slow
def test_kernels_run_without_private_apis(tmp_path):
    variables = {"NUMBA_CACHE_DIR": str(tmp_path), "NUMBA_BOUNDSCHECK": "1"}
    subprocess.run([sys.executable, "-c", SCRIPT], env=os.environ | variables, check=True)
    assert not list(tmp_path.rglob("*.nbc"))


def test_one_file_imports_the_internals_of_numba():
    internals = re.compile(r"^\s*(from|import) numba\.(core|np|cpython)\b", re.MULTILINE)
    files = Path(argrad.__file__).parent.rglob("*.py")
    found = [file.name for file in files if internals.search(file.read_text("utf-8"))]
    assert found == ["numba_internals.py"]
