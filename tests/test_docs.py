"""Every block of code in the manual runs, or is parsed where it cannot; and the site builds."""

import importlib
import io
import re
import runpy
import subprocess
import sys
import tarfile
import tomllib
from contextlib import ExitStack
from pathlib import Path

import griffe
import jax
import matplotlib
import numpy as np
import pandas as pd
import pytest
import torch
import typer
from matplotlib import pyplot
from typer.testing import CliRunner

import argrad as ag
from argrad import cli
from benchmarks.loopback import Loopback
from docs.site import tutorials
from docs.site.tutorials import FENCED, TUTORIALS, follow, run_command

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
RELEASE = "70d57c8"  # 0.5.0
SCHEDULER = "tcp://HOST:8786"  # as the manual writes it
# Budgets for a test. They come last in a command, and so win over its own.
TINY = {
    "fit": "--model linear --method squared_error",
    "backtest": "--model linear --method squared_error",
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
    return tutorials.commands(blocks(page, "sh"))


def promised(page):
    """What the comments beside its calls of `print` say."""
    return re.findall(r"^ *print\(.*\)  # (.*)$", blocks(page, "python"), re.MULTILINE)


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
            for option, *values in (x.split() for x in re.findall(r"--\S+(?: [^-]\S*)*", tiny)):
                at = words.index(option) if option in words else len(words)
                words[at : at + 1 + len(values)] = [option, *values]
            found.append(run_command(words))
    return found


@pytest.mark.parametrize("page", [x for x in PAGES if x not in TUTORIALS], ids=lambda x: x.name)
def test_a_page_prints_what_it_says(page, capsys):
    exec(compile(blocks(page, "python"), page.name, "exec"), {})
    assert capsys.readouterr().out.splitlines() == promised(page)


@pytest.fixture
def tutorial(in_an_empty_folder, capsys):
    """Follows a tutorial, which must print what it says, and draw the pictures that it shows."""

    def run(name):
        page = ROOT / "docs" / name
        with torch.random.fork_rng(), matplotlib.rc_context({"backend": "agg"}):
            found = follow(page)
            pyplot.close("all")
        assert capsys.readouterr().out.splitlines() == promised(page)
        shown = re.findall(r"\(figures/(.*?)\)", page.read_text())
        assert sorted(shown) == sorted(x.name for x in Path().glob("*.png"))
        return found

    return run


def test_in_the_first_tutorial_each_way_to_train_learns(tutorial):
    scope, _ = tutorial("tutorial-network.md")
    for name in ("with_costs", "with_paths", "two_stage"):
        assert scope[name][-1] < scope[name][0] / 3, name


def test_the_second_tutorial_plans_by_the_weather_and_takes_more_constraints(tutorial):
    scope, (fitted, _) = tutorial("tutorial-table.md")
    verdicts = {row["model"]: row["this model is"] for row in fitted["tables"]["report"]["rows"]}
    assert verdicts["mean costs"] == "better"
    plan = scope["plan"]
    hours = plan.groupby(["forecast", "place"]).booked.sum()
    assert hours["dry", "outdoors"] > hours["dry", "indoors"]
    assert hours["rain", "outdoors"] < hours["rain", "indoors"]

    Path("workshop.lp").write_text(blocks(ROOT / "docs/own-constraints.md", "text"))
    results("docs/own-constraints.md")
    done = pd.read_csv("plan.csv").pivot(index="day", columns="job", values="decision")
    assert (done @ scope["jobs"].set_index("job").hours <= 16).all()
    assert (done.roof + done.gutter <= 1).all()
    assert (done.tiles <= done.wiring).all()
    assert (done.locks == 1).all()


def python_of(text):
    return [code for language, code in FENCED.findall(text) if language in ("python", "py")]


def released_programs():
    """The Python of each page of the released manual, unless today's page runs the same first."""
    command = ["git", "archive", RELEASE, "README.md", "docs/*.md"]
    try:
        archive = subprocess.run(command, cwd=ROOT, capture_output=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError):
        reason = f"needs git, and the commit {RELEASE} in its history"
        return [pytest.param("", marks=pytest.mark.skip(reason=reason))]
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        pages = {x.name: files.extractfile(x).read().decode() for x in files if x.isfile()}
    found = []
    for name, text in pages.items():
        old, today = (
            python_of(text),
            python_of(x.read_text() if (x := ROOT / name).exists() else ""),
        )
        if old != today[: len(old)]:
            found.append(pytest.param("".join(old), id=name))
    return found


@pytest.mark.usefixtures("in_an_empty_folder")
@pytest.mark.parametrize("code", released_programs())
def test_a_program_of_the_released_manual_still_runs(code, capsys):
    """What it prints may differ, since defaults have changed."""
    with ExitStack() as stack:
        if SCHEDULER in code:
            cluster = stack.enter_context(Loopback(Path.cwd()))
            _, address = cluster.scheduler()
            cluster.worker(address)
            code = code.replace(SCHEDULER, address)
        exec(compile(code, "released", "exec"), {})
    assert len(capsys.readouterr().out.splitlines()) >= len(re.findall(r"^ *print\(", code, re.M))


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
    """Those of tables.md run in fit/tables/test_commands.py."""
    (demand, luck), (day, job) = np.random.default_rng(0).random((2, 60)), np.divmod(range(60), 3)
    past = {"day": day, "job": job, "hours": 3 + job, "demand": demand, "profit": luck + 6 * demand}
    pd.DataFrame(past).to_csv("past.csv", index=False)
    CliRunner().invoke(cli.app, "guide generate knapsack --count 6 --size 2 5 -o past_models")
    Path("stops.csv").write_text("x,y\n0,0\n3,4\n3,0\n")
    fitted, _, routed = results("README.md")
    assert routed["length"] == 12
    ours, *baselines = fitted["tables"]["report"]["rows"]
    for row in baselines:
        change = row["change [95% interval]"]
        assert change["value"] == pytest.approx(100 * (ours["regret"] - row["regret"]))
    decided = run_command(["decide", "plan.model", "past.csv", "-o", "plan.csv"])
    assert len(pd.read_csv(decided["output"])) == 60
    for done in (*results("docs/backtest.md"), *results("docs/html-report.md")):
        assert "mean costs" in Path(done["page"]).read_text()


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


def test_the_site_shows_a_docstring_s_arguments_and_example():
    source = '''
def f(x):
    """Doubles.

    Args:
        x: A number.

    Example:
        >>> f(1)
        2
    """
'''
    extensions = griffe.load_extensions(ROOT / "docs/site/docstrings.py")
    module = griffe.visit("m", Path("m.py"), source, extensions=extensions)
    sections = module["f"].docstring.parse("google", warnings=False)
    assert [section.kind.value for section in sections] == ["text", "parameters", "examples"]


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
