"""Learned settings, branching, heuristics, node selection and cuts for SCIP."""

from typing import TYPE_CHECKING

from argrad._runtime.lazy import on_first_use

if TYPE_CHECKING:
    from argrad.guide._compare import Comparison, compare
    from argrad.guide._learn import learn
    from argrad.guide._model import to_scip
    from argrad.guide._policy import Policy, load
    from argrad.guide._solve import Result, solve
    from argrad.guide.families import generate
    from argrad.guide.plugins.part import FallbackWarning
else:
    __getattr__, __dir__ = on_first_use(__name__)

__all__ = [
    "Comparison",
    "FallbackWarning",
    "Policy",
    "Result",
    "compare",
    "generate",
    "learn",
    "load",
    "solve",
    "to_scip",
]
