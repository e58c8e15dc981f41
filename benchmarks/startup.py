"""The time of an import. `commands` has that of each command."""

import subprocess
import sys
from functools import partial

from benchmarks.harness import Race


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], check=True, capture_output=True).returncode


def races():
    pyepo = {"import pyepo": {"": partial(python, "-c", "import pyepo")}}
    yield Race("python -c 'import argrad'", partial(python, "-c", "import argrad"), pyepo)
