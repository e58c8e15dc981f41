"""Gradients through discrete decisions, in PyTorch and JAX."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from argrad.errors import (
    ArgradError,
    DerivativeError,
    InfeasibleError,
    InputError,
    SolverError,
    TimeLimitError,
    UnboundedError,
)

if TYPE_CHECKING:
    from argrad import (
        argmin,
        data,
        fit,
        guide,
        layers,
        losses,
        metrics,
        nn,
        plot,
        problems,
        relax,
        routing,
        sample,
        stats,
        studies,
    )
    from argrad._runtime.threads import set_threads

__version__ = "0.7.0"
__all__ = [
    "ArgradError",
    "DerivativeError",
    "InfeasibleError",
    "InputError",
    "SolverError",
    "TimeLimitError",
    "UnboundedError",
    "argmin",
    "data",
    "fit",
    "guide",
    "layers",
    "losses",
    "metrics",
    "nn",
    "plot",
    "problems",
    "relax",
    "routing",
    "sample",
    "set_threads",
    "stats",
    "studies",
]


def __getattr__(name: str) -> Any:
    """Load a namespace on first use, so that `import argrad` costs nothing."""
    if name == "set_threads":
        return import_module("argrad._runtime.threads").set_threads
    if name in __all__:
        return import_module(f"argrad.{name}")
    raise AttributeError(f"module 'argrad' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
