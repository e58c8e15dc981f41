"""A scikit-learn estimator that learns to make good decisions, with neither torch nor JAX."""

from typing import TYPE_CHECKING

from argrad._runtime.lazy import on_first_use

if TYPE_CHECKING:
    from argrad.fit._past import PastFeatures, past_features
    from argrad.fit._regressor import Comparison, DecisionRegressor, Plan, Trial, load
    from argrad.fit.tables.frames import decide_table
else:
    __getattr__, __dir__ = on_first_use(__name__)

__all__ = [
    "Comparison",
    "DecisionRegressor",
    "PastFeatures",
    "Plan",
    "Trial",
    "decide_table",
    "load",
    "past_features",
]
