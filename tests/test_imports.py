"""What may import what. Imports are most of a short command's time, so each loads few."""

import re
import shutil
import subprocess
import sys
from contextlib import chdir
from pathlib import Path

import pytest
from installs.features import FIT, write_inputs
from typer.testing import CliRunner

import argrad as ag
from argrad import cli

ROOT = Path(__file__).parents[1]
NEVER = {"torch", "jax", "sklearn", "scipy.optimize", "scipy.stats", "matplotlib"}
LISTING = """
import sys, argrad.cli
try:
    argrad.cli.main()
finally:
    print(*sys.modules)
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    with chdir(path := tmp_path_factory.mktemp("inputs")):
        write_inputs()
        ag.guide.Policy().save("a.policy")
        fit = f"{FIT} --model linear --method squared_error --test-fraction 0"
        assert CliRunner().invoke(cli.app, fit).exit_code == 0
    return path


@pytest.mark.slow
@pytest.mark.parametrize(
    ("line", "unwanted"),
    [
        ("guide generate knapsack --count 1 -o new", "numba highspy pandas rich"),
        (
            "guide solve models/0.lp --policy a.policy",
            "numba scipy.linalg scipy.special pandas rich",
        ),
        ("route solve a.vrp -o a.sol --seconds 0.01", "numba scipy highspy pandas rich"),
        (  # which prints a table
            "decide a.model past.csv -o plan.csv",
            "highspy scipy.sparse argrad.losses argrad.solvers.graph.paths argrad.solvers.knapsack",
        ),
    ],
)
def test_a_command_loads_no_library_that_it_does_not_use(folder, line, unwanted):
    command = [sys.executable, "-c", LISTING, *line.split()]
    loaded = set(subprocess.check_output(command, cwd=folder, text=True).split())
    assert "numpy" in loaded
    assert not loaded & {*NEVER, *unwanted.split()}


@pytest.mark.parametrize("name", ["problems", "data", "fit", "guide", "routing"])
def test_a_lazy_namespace_has_its_members_and_no_others(name):
    namespace = getattr(ag, name)
    assert dir(namespace) == sorted(namespace.__all__)
    assert all(namespace.__getattr__(x) is getattr(namespace, x) for x in namespace.__all__)
    with pytest.raises(AttributeError, match=f"'argrad.{name}' has no attribute 'missing'"):
        _ = namespace.missing


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "line", "contract"),
    [
        ("solvers/extra.py", "import argrad.metrics", "Imports point down"),
        ("layers/extra.py", "import torch", "Only the bridge knows the frameworks"),
        ("losses/extra.py", "import argrad.layers._dbb", "Private modules stay in their package"),
        ("layers/_dbb.py", "def f(): from argrad.layers import NID", "No cycle among files"),
        ("layers/_dbb.py", "if TYPE_CHECKING: import argrad.layers", "No cycle among files"),
    ],
)
def test_each_import_contract_refuses_what_breaks_it(tmp_path, file, line, contract):
    pytest.importorskip("importlinter")
    unwanted = shutil.ignore_patterns("__pycache__", "weights")
    shutil.copytree(ROOT / "src/argrad", tmp_path / "argrad", ignore=unwanted)
    with (tmp_path / "argrad" / file).open("a") as source:
        print(line, file=source)
    lint = (
        "import sys; from importlinter.cli import lint_imports;"
        f"sys.path.insert(0, {str(tmp_path)!r}); lint_imports(no_cache=True)"
    )
    told = subprocess.check_output([sys.executable, "-c", lint], cwd=ROOT, encoding="utf-8")
    assert re.findall(r"^(.*) BROKEN", told, re.MULTILINE) == [contract]
