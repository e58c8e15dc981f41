"""The examples, and each page's Python blocks in order, run as written."""

import re
import runpy
from pathlib import Path

import jax
import numpy as np
import public_data
import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.fixture(autouse=True)
def jax_as_users_have_it():
    with (
        jax.enable_x64(False),
        jax.numpy_dtype_promotion("standard"),
        jax.numpy_rank_promotion("allow"),
    ):
        yield


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_prints_what_it_says_and_links_to_what_exists(page, capsys):
    text = page.read_text()
    code = "".join(re.findall(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE))
    exec(compile(code, page.name, "exec"), {})
    promised = re.findall(r"^ *print\(.*\)  # (.*)$", code, re.MULTILINE)
    assert capsys.readouterr().out.splitlines() == promised
    for target in re.findall(r"\]\((?!http)([^)#]+)", text):
        assert (page.parent / target).exists(), target


@pytest.mark.parametrize("name", ["train_torch.py", "train_jax.py"])
def test_the_standard_loop_learns(name):
    regrets = runpy.run_path(str(ROOT / "examples" / name))["regrets"]
    assert list(regrets) == ["DBB", "NID"]
    assert all(after < 0.08 < before for before, after in regrets.values())


def test_training_through_the_solver_halves_the_regret_on_the_energy_data():
    public_data.folder("icon_energy")
    regrets = runpy.run_path(str(ROOT / "examples/energy_knapsack.py"))["regrets"]
    assert np.mean(regrets["least squares"]) == pytest.approx(0.11, abs=0.01)
    assert np.mean(regrets["DBB"]) < 0.06
    assert np.mean(regrets["SPO+"]) < 0.06


def test_no_model_strays_far_from_the_best_route_in_los_angeles():
    public_data.folder("uber_la")
    example = runpy.run_path(str(ROOT / "examples/la_routes.py"))
    regrets, test = example["regrets"], example["test"]
    assert list(regrets) == ["mean times", "ridge", "DBB", "SPO+"]
    usual = example["problem"].solve(example["seconds"][:550].mean(0))
    lost = example["seconds"][735:] @ usual - test.objectives[:, 0]
    assert regrets["mean times"].mean() == pytest.approx(lost.mean(), abs=0.01)
    assert all(len(own) == 37 and own.mean() < 1.5 * lost.mean() for own in regrets.values())
