"""Imports are most of a short command's time, so each loads only what its path needs."""

import subprocess
import sys
from contextlib import chdir

import pytest
from installs.features import FIT, write_inputs
from typer.testing import CliRunner

import argrad as ag
from argrad import cli

NEVER = {"torch", "jax", "sklearn", "scipy.optimize", "scipy.stats", "matplotlib", "rich"}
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
        ("guide generate knapsack --count 1 -o new", "numba highspy pandas"),
        ("guide solve models/0.lp --policy a.policy", "numba scipy.linalg scipy.special pandas"),
        ("route solve a.vrp -o a.sol --seconds 0.01", "numba scipy highspy pandas"),
        (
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
