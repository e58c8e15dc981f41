"""A scikit-learn estimator that learns to make good decisions, with neither torch nor JAX."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from argrad.fit._regressor import Comparison, DecisionRegressor, Trial, load

__all__ = ["Comparison", "DecisionRegressor", "Trial", "load"]


def __getattr__(name: str) -> Any:
    """On first use: scikit-learn is slow to import, and the demo's training loop needs none."""
    if name in __all__:
        return getattr(import_module("argrad.fit._regressor"), name)
    raise AttributeError(f"module 'argrad.fit' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
