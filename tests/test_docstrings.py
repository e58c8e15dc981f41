"""The `>>>` examples of the docstrings run, with nothing in scope but `ag` and `np`."""

import ast
import doctest
from pathlib import Path

import jax
import numpy as np
import pytest

import argrad as ag

SOURCE = Path(ag.__file__).parent
WITH_EXAMPLES = [x for x in sorted(SOURCE.rglob("*.py")) if ">>> " in x.read_text("utf-8")]


def failures(path):
    """Doctest's account of each example that fails. Reading the source finds inherited and
    decorated objects too, which doctest's own finder can miss."""
    runner = doctest.DocTestRunner(
        verbose=False, optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    )
    found = []
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        match node:
            case ast.Expr(ast.Constant(str(text))):
                scope, line = {"ag": ag, "np": np}, node.lineno - 1
                test = doctest.DocTestParser().get_doctest(text, scope, path.stem, str(path), line)
                runner.run(test, out=found.append)
    return found


@pytest.mark.parametrize("path", WITH_EXAMPLES, ids=lambda x: x.relative_to(SOURCE).as_posix())
def test_the_examples_print_what_they_say(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with (  # JAX as users have it
        jax.enable_x64(False),
        jax.numpy_dtype_promotion("standard"),
        jax.numpy_rank_promotion("allow"),
    ):
        found = failures(path)
    assert not found, "".join(found)


def test_a_wrong_example_is_found_and_docstrings_share_no_names(tmp_path):
    path = tmp_path / "module.py"
    path.write_text(
        '"""\n>>> x = np.ones(2)\n>>> ag.problems.TopK(2, 1).shape == x.shape\nTrue\n"""\n'
        'class A:\n    def f(self):\n        """\n        >>> 1 + 1\n        3\n'
        '        >>> x\n        """\n'
    )
    wrong, unknown = failures(path)
    assert "line 9" in wrong
    assert "NameError" in unknown
