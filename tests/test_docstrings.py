"""A public docstring lists its parameters, and has an example that runs on `ag` and `np` alone."""

import ast
import dataclasses
import doctest
import enum
import inspect
import re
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


def public():
    """Every function and class that a namespace exports, by its public name."""
    spaces = [ag, *(x for name in ag.__all__ if inspect.ismodule(x := getattr(ag, name)))]
    found = {f"{x.__name__}.{name}": getattr(x, name) for x in spaces for name in x.__all__}
    return {name: x for name, x in found.items() if callable(x)}


def is_a_plain_value(thing):
    """Errors, enumerations and named tuples are caught or returned: nobody calls them."""
    return inspect.isclass(thing) and issubclass(thing, BaseException | enum.Enum | tuple)


def omissions(thing):
    if is_a_plain_value(thing):
        return []
    text = thing.__doc__ or ""
    if dataclasses.is_dataclass(thing) and text.startswith(f"{thing.__name__}("):
        text = ""  # the one that `dataclass` makes up
    if inspect.isclass(thing) and "__init__" in vars(thing):
        text += "\n" + (thing.__init__.__doc__ or "")
    # An entry is "name:", "name (type):", "a, b:" or "**name:", at the start of a line.
    entries = re.findall(r"^\s+((?:\*{0,2}\w+, )*\*{0,2}\w+)(?: \(.*?\))?:", text, re.MULTILINE)
    listed = set(re.findall(r"\w+", " ".join(entries)))
    wanted = [name for name in inspect.signature(thing).parameters if not name.startswith("_")]
    found = []
    if missing := [name for name in wanted if name not in listed]:
        found.append(f"does not list {', '.join(missing)}")
    if ">>> " not in text:
        found.append("has no example")
    return found


@pytest.mark.parametrize("name", public())
def test_a_public_docstring_lists_its_parameters_and_has_an_example(name):
    assert not omissions(public()[name])


def test_an_unlisted_parameter_and_a_missing_example_are_found():
    def f(a, b, c):
        """Of c.

        Args:
            a, b: Numbers.
        """

    assert omissions(f) == ["does not list c", "has no example"]
