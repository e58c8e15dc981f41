"""Every block of code in the manual runs, or is parsed where it cannot; and the site builds."""

import importlib
import json
import re
import runpy
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
import typer
from typer.testing import CliRunner

import argrad as ag
from argrad import cli

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
FENCED = re.compile(r"^ *```(\w*)\n(.*?)^ *```", re.DOTALL | re.MULTILINE)
# Budgets for a test. They come last in a command, and so win over its own.
TINY = {
    "fit": "--model linear --method squared_error",
    "guide generate": "--count 6 --size 5 10",
    "guide learn": "--minutes 1e-9",
    "route solve": "--seconds 0.02",
    "route compare": "--seconds 0.02",
    "route train": "--minutes 1e-4 --size 5 --batch 2 --width 16 --layers 1",
}
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@pytest.fixture(autouse=True)
def jax_as_users_have_it():
    with (
        jax.enable_x64(False),
        jax.numpy_dtype_promotion("standard"),
        jax.numpy_rank_promotion("allow"),
    ):
        yield


@pytest.fixture
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def blocks(page, language):
    return "".join(code for own, code in FENCED.findall(page.read_text()) if own == language)


def commands(page):
    lines = blocks(page, "sh").replace("\\\n", "").splitlines()
    return list(filter(None, (shlex.split(line, comments=True) for line in lines)))


def parse(command, words):
    """Raises for a command, option or value that the program would refuse."""
    while hasattr(command, "commands"):
        command, words = command.commands[words[0]], words[1:]
    command.make_context("", list(words))


def results(name):
    """The JSON of each of argrad's commands on a page, in turn."""
    found = []
    for program, *words in commands(ROOT / name):
        if program == "argrad" and words[0] != "study":  # which has tests of its own
            tiny = TINY.get(words[0]) or TINY.get(" ".join(words[:2]), "")
            words = [word.replace("100x500", "5x10") for word in words]
            done = CliRunner().invoke(cli.app, [*words, *tiny.split(), "--json"])
            assert done.exit_code == 0, (words, done.output, done.exception)
            found.append(json.loads(done.stdout, parse_constant=pytest.fail))
    return found


@every_page
def test_a_page_prints_what_it_says(page, capsys):
    code = blocks(page, "python")
    exec(compile(code, page.name, "exec"), {})
    promised = re.findall(r"^ *print\(.*\)  # (.*)$", code, re.MULTILINE)
    assert capsys.readouterr().out.splitlines() == promised


@every_page
def test_a_page_has_no_code_that_goes_unchecked(page):
    text = page.read_text()
    known = {
        "python",
        "sh",
        "text",
        *["py"] * (page.name == "cluster.md"),
    }  # test_cluster runs that one
    assert {language for language, _ in FENCED.findall(text)} <= known
    assert not re.findall(r"^    (?:argrad|pip|make|python|import) .*", FENCED.sub("", text), re.M)
    for program, *words in commands(page):
        if program == "argrad":
            parse(typer.main.get_command(cli.app), words)
        elif program == "dask":
            parse(importlib.import_module(f"distributed.cli.dask_{words[0]}").main, words[1:])
        elif program == "make":
            assert f"\n{words[0]}:" in (ROOT / "Makefile").read_text()
        elif program == "python":
            assert words[0] == "-m"
            assert importlib.util.find_spec(words[1])
        else:
            assert program in ("pip", "git", "cd")
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    for names in re.findall(r'pip install "(?:\.|argrad)\[(.*?)\]', text):
        assert set(names.split(",")) <= set(project["optional-dependencies"])
    if page.name == "install.md":
        assert all(f"`{extra}`" in text for extra in project["optional-dependencies"])


@pytest.mark.usefixtures("in_an_empty_folder")
def test_the_commands_of_the_readme_run():
    """Those of tables.md run in fit/test_table_commands.py."""
    demand, (day, job) = np.random.default_rng(0).random(60), np.divmod(np.arange(60), 3)
    past = {"day": day, "job": job, "hours": 3 + job, "demand": demand, "profit": 1 + 6 * demand}
    pd.DataFrame(past).to_csv("past.csv", index=False)
    CliRunner().invoke(cli.app, "guide generate knapsack --count 6 --size 2 5 -o past_models")
    Path("stops.csv").write_text("x,y\n0,0\n3,4\n3,0\n")
    fitted, _, routed = results("README.md")
    assert routed["length"] == 12
    ours, *baselines = fitted["tables"]["report"]["rows"]
    for row in baselines:
        change = row["change [95% interval]"]
        assert change["value"] == pytest.approx(100 * (ours["regret"] - row["regret"]))
    done = CliRunner().invoke(cli.app, "decide plan.model past.csv -o plan.csv --json")
    assert len(pd.read_csv(json.loads(done.stdout)["output"])) == 60


@pytest.mark.usefixtures("in_an_empty_folder")
def test_the_commands_of_guiding_run(monkeypatch):
    monkeypatch.setenv("ARGRAD_THREADS", "1")
    _, new, learned, compared, solved = results("docs/guide.md")
    assert (learned["used"], compared["disagreements"]) == ([], [])
    assert compared["tables"]["report"]["rows"][1]["speed-up"] == {"value": 1, "low": 1, "high": 1}
    problem = ag.problems.read(new["files"][0])
    assert solved["objective"] == pytest.approx(problem.solve(problem.costs) @ problem.costs)
    assert all(Path(x).exists() for x in (compared["figure"], solved["output"]))


@pytest.mark.usefixtures("in_an_empty_folder")
def test_the_commands_of_routing_run():
    square = "DIMENSION : 4\nEDGE_WEIGHT_TYPE : EUC_2D\nNODE_COORD_SECTION\n"
    square += "1 0 0\n2 3 0\n3 0 4\n4 3 4\n"
    demands = "DEMAND_SECTION\n1 0\n2 1\n3 1\n4 1\nDEPOT_SECTION\n1\n-1\n"
    Path("X-n101-k25.vrp").write_text(f"TYPE : CVRP\nCAPACITY : 1\n{square}{demands}")
    Path("instances").mkdir()
    for name in ("berlin52", "instances/a", "instances/b"):
        Path(f"{name}.tsp").write_text(square)
    pd.DataFrame({"x": [0, 3, 0], "y": [0, 0, 4], "demand": [0, 9, 9]}).to_excel("stops.xlsx")
    (trained,) = results("docs/routing.md")
    assert trained["tables"]["report"]["rows"][-1]["instances seen"] >= 2
    *solved, _, compared = results("docs/route.md")
    assert [(x["length"], x["vehicles"]) for x in solved] == [(14, None), (24, 3), (12, 1)]
    gaps = {row["router"]: row["gap %"] for row in compared["tables"]["report"]["rows"]}
    assert gaps[compared["best"]] == 0


def test_the_site_builds_with_every_link_and_public_name(tmp_path):
    build = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path]
    done = subprocess.run(build, cwd=ROOT, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert "make demo" in (tmp_path / "index.html").read_text()
    assert "optax" in (tmp_path / "repository/examples/train_jax.py.html").read_text()
    for space in (x for name in ag.__all__ if hasattr(x := getattr(ag, name), "__all__")):
        page = (tmp_path / f"api/{space.__name__.removeprefix('argrad.')}.html").read_text()
        for name in space.__all__:
            assert f'id="{space.__name__}.{name}"' in page
            assert not (getattr(space, name).__doc__ or f"{name}(").startswith(f"{name}("), name


def test_the_architecture_lists_the_layers_that_imports_obey():
    tool = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]
    _main, *layers = tool["importlinter"]["contracts"][0]["layers"]
    table = (ROOT / "docs/architecture.md").read_text().partition("\n## ")[0]
    rows = [re.findall(r"\w+", row) for row in re.findall(r"^\| (`.*?) \|", table, re.MULTILINE)]
    assert rows == [layer.split(" | ") for layer in layers]


def test_a_new_method_takes_under_30_lines():
    assert FENCED.search((ROOT / "docs/own-method.md").read_text())[2].count("\n") < 30


@pytest.mark.parametrize("name", ["train_torch.py", "train_jax.py"])
def test_the_standard_loop_learns(name):
    regrets = runpy.run_path(str(ROOT / "examples" / name))["regrets"]
    assert list(regrets) == ["DBB", "NID"]
    assert all(after < 0.08 < before for before, after in regrets.values())
