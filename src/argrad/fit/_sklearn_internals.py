"""Gradient boosting by scikit-learn, whose histogram trees have no public view.

This is the one use of its private API. Where that is gone, the exact booster serves, slower.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from sklearn.ensemble import GradientBoostingRegressor, HistGradientBoostingRegressor

from argrad._runtime.answers import Floats, Integers
from argrad.fit._forest import Forest, joined, of_nodes, of_sklearn_trees

_ROUNDS = (25, 50, 100, 200)
_MANY = 50_000  # rows, which cost as much to bin as to boost, and each `fit` bins them again
_NONE = np.zeros(0, np.int64)


def boosted_forests(
    x: Floats,
    y: Floats,
    weights: Floats | None,
    seed: int,
    leaves: int = 31,
    imputed: Integers = _NONE,
) -> Iterator[Forest]:
    """The forest after each of successively more rounds, for one output `y`.

    The last columns of `x` flag the blanks of the `imputed` ones. A tree may split on such a column
    as it is, or on its filled cells alone, and send the blanks to either side.
    """
    flags = x[:, x.shape[1] - len(imputed) :] > 0
    both = np.hstack([x, np.where(flags, np.nan, x[:, imputed])]) if len(imputed) else x
    quick = HistGradientBoostingRegressor(
        max_leaf_nodes=leaves, early_stopping=False, warm_start=True, random_state=seed
    )
    exact = GradientBoostingRegressor(
        max_depth=None,
        max_leaf_nodes=leaves,
        min_samples_leaf=20,
        warm_start=True,
        random_state=seed,
    )
    for rounds in _ROUNDS:
        if rounds > getattr(quick, "n_iter_", 0):
            quick.set_params(max_iter=_ROUNDS[-1] if len(x) > _MANY else rounds)
            quick.fit(both, y, weights)
        try:
            yield of_histogram_boosting(quick, rounds, imputed)
        except (AttributeError, KeyError, TypeError, ValueError):
            exact.set_params(n_estimators=rounds).fit(x, y, weights)
            start = float(exact.init_.predict(x[:1])[0])
            yield of_sklearn_trees(exact.estimators_[:, 0], exact.learning_rate, start)


def of_histogram_boosting(
    fitted: HistGradientBoostingRegressor, rounds: int, imputed: Integers = _NONE
) -> Forest:
    width = fitted.n_features_in_ - len(imputed)
    trees = [_tree(predictor.nodes, width, imputed) for (predictor,) in fitted._predictors[:rounds]]
    trees[0].values[:] += fitted._baseline_prediction.item()
    return joined(trees)


def _tree(nodes: NDArray[np.void], width: int, imputed: Integers) -> Forest:
    """A split on a column with NaN, past `width`, becomes one on the flag and one on the value."""
    copies = 1 + ((nodes["feature_idx"] >= width) & (nodes["is_leaf"] == 0))
    firsts, nodes = copies.cumsum() - copies, nodes.repeat(copies)
    features, left, right = nodes["feature_idx"], firsts[nodes["left"]], firsts[nodes["right"]]
    thresholds, at = nodes["num_threshold"].clip(max=np.finfo(float).max), firsts[copies > 1]
    right[at] = np.where(nodes["missing_go_to_left"][at], left[at], right[at])
    left[at], thresholds[at] = at + 1, 0.5
    features[at], features[at + 1] = features[at] - len(imputed), imputed[features[at] - width]
    return of_nodes(nodes["is_leaf"] > 0, features, thresholds, (left, right), nodes["value"])
