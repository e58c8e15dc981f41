"""Whole processes, with the compiled code already on disk."""

import subprocess
import sys
from functools import partial

from benchmarks.harness import Race


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], check=True, capture_output=True).returncode


def races():
    pyepo = {"import pyepo": {"": partial(python, "-c", "import pyepo")}}
    yield Race("python -c 'import argrad'", partial(python, "-c", "import argrad"), pyepo)
    imports = partial(python, "-c", "import numba, scipy.special, scipy.linalg, typer, rich.table")
    yield Race("argrad demo", partial(python, "-m", "argrad", "demo"), floor=imports)
