"""Measured tables. A study is a module here with a function `run(seed) -> Report`.

If it has independent parts, `run` also takes `each`, which works like `map` and may make the calls
on a cluster. Times that are compared must come from one call, and so from one machine.
"""

import inspect
from collections.abc import Callable, Iterable
from concurrent.futures import Executor
from functools import partial
from importlib import import_module
from pkgutil import iter_modules
from typing import Any

from argrad._console import Report
from argrad._runtime.workers.executors import checked_executor
from argrad._runtime.workers.subprocesses import map_in_subprocesses
from argrad.errors import check_choice

__all__ = ["Report", "run"]

Each = Callable[..., Iterable[Any]]


def run(name: str, seed: int = 0, *, executor: Executor | None = None) -> Report:
    """Run a study, as `argrad study` does.

    Args:
        name: "methods", "estimators", "sinkhorn", "argmin", "branching" or "routing".
        seed: Of its data and its training.
        executor: Where its independent parts run. A study with none runs whole on one worker.

    Example:
        >>> report = ag.studies.run("methods")  # doctest: +SKIP
        >>> ag.plot.save(report.draw, "methods.png")  # doctest: +SKIP
    """
    modules = [module.name for module in iter_modules(__path__)]
    check_choice("name", name, [x for x in modules if x != "demo" and not x.startswith("_")])
    study: Callable[..., Report] = import_module(f"{__name__}.{name}").run
    if executor is None:
        return study(seed)
    each = partial(map_in_subprocesses, checked_executor(executor))
    if "each" in inspect.signature(study).parameters:
        return study(seed, each)
    report: Report = each(study, [seed])[0]
    return report
