"""Namespaces that import a member on its first use, so that a job loads only what it needs."""

import re
import sys
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

_IMPORT = re.compile(r"^    from (argrad\S*) import (\([^)]*|.*)", re.MULTILINE)


def on_first_use(package: str) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """The `__getattr__` and `__dir__` of a package that imports under `if TYPE_CHECKING`.

    Those lines say where each member is, so type checkers and Python cannot disagree.
    """
    own = vars(sys.modules[package])
    lines = _IMPORT.findall(Path(own["__file__"]).read_text("utf-8"))
    homes = {name: home for home, names in lines for name in re.findall(r"\w+", names)}

    def member(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return own.setdefault(name, getattr(import_module(homes[name]), name))

    return member, lambda: own["__all__"]
