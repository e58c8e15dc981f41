"""The examples, and each page's Python blocks in order, run as written."""

import re
import runpy
from pathlib import Path

import jax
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
