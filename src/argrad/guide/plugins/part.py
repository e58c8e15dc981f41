"""A part of a policy, and what keeps its failure from ending a solve.

Each kind of part has a module with these functions, in which `model` is a `pyscipopt.Model`:

- `attach(part, model, guard)` includes its plug-ins.
- `warm_up()`, if there is one, does the imports and compilation that a process needs once.
- `check(part)` raises ValueError or KeyError if a stored part does not have the shapes it needs.
- `record(model, rng)` prepares a model, whose policy so far is attached, to yield samples. It
  returns a function that gives their list after the solve, which may have met a time limit.
- `train(samples, rng, seconds)` gives candidate parts, the best guess first, in about that time.

Settings have `_tuning.search` in place of the last two.
"""

import warnings
from collections.abc import Callable
from importlib import import_module
from types import ModuleType
from typing import Any, NamedTuple, TypeVar

from argrad._runtime.answers import Floats
from argrad.errors import require

Result = TypeVar("Result")
# In the order of learning.
KINDS = ("settings", "branching", "heuristic", "retuning", "nodes", "cuts", "graph")
# The second is tuned with the learned parts in place, and replaces the first.
SETTINGS = ("settings", "retuning")


class Part(NamedTuple):
    """`options` can be written as JSON. `label` says in a few words which variant it is."""

    label: str
    options: dict[str, Any]
    arrays: dict[str, Floats]


def module_of(kind: str) -> ModuleType:
    require("pyscipopt", "scip")
    return import_module(f"argrad.guide.plugins.{'settings' if kind in SETTINGS else kind}")


def warm_up(*kinds: str) -> None:
    """So that no solve, and no budget for learning a part, pays for it."""
    for kind in kinds:
        getattr(module_of(kind), "warm_up", lambda: None)()


class FallbackWarning(UserWarning):
    """A learned part failed, and SCIP's own rule took over."""


class Guard:
    """For one model: how often each part was called, and why any has been disabled."""

    def __init__(self) -> None:
        self.calls: dict[str, int] = {}
        self.failures: dict[str, str] = {}

    def run(self, kind: str, work: Callable[..., Result], *arguments: object) -> Result | None:
        """None if the part fails or has failed. SCIP would turn an exception into a lost solve."""
        if kind in self.failures:
            return None
        self.calls[kind] = self.calls.get(kind, 0) + 1
        try:
            return work(*arguments)
        except Exception as error:
            self.failures[kind] = f"{type(error).__name__}: {error}"
            message = (
                f"The policy's {kind} part failed ({self.failures[kind]}). The solve falls back to "
                "SCIP's own rule, and its result is still exact."
            )
            try:
                warnings.warn(message, FallbackWarning, stacklevel=2)
            except FallbackWarning:  # a filter has made it an error, which must not reach SCIP
                warnings.showwarning(message, FallbackWarning, __file__, 0)
            return None
