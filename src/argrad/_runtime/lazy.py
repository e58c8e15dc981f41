"""Namespaces that import a member on its first use, so that a job loads only what it needs."""

import ast
import sys
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any


def on_first_use(package: str) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """The `__getattr__` and `__dir__` of a package that imports under `if TYPE_CHECKING`.

    Those lines say where each member is, so type checkers and Python cannot disagree.
    """
    own = vars(sys.modules[package])
    tree = ast.parse(Path(own["__file__"]).read_bytes())
    lines = [line for block in tree.body if isinstance(block, ast.If) for line in block.body]
    imports = [line for line in lines if isinstance(line, ast.ImportFrom)]
    homes = {alias.name: str(line.module) for line in imports for alias in line.names}

    def member(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return own.setdefault(name, getattr(import_module(homes[name]), name))

    return member, lambda: own["__all__"]
