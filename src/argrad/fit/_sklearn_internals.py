"""Gradient boosting by scikit-learn, whose histogram trees have no public view.

This is the one use of its private API. Where that is gone, the exact booster serves, slower.
"""

from collections.abc import Iterator

from sklearn.ensemble import GradientBoostingRegressor, HistGradientBoostingRegressor

from argrad._runtime.answers import Floats
from argrad.fit._forest import Forest, joined, of_nodes, of_sklearn_trees

_ROUNDS = (25, 50, 100, 200)
_MANY = 50_000  # rows, which cost as much to bin as to boost, and each `fit` bins them again


def boosted_forests(
    x: Floats, y: Floats, weights: Floats | None, seed: int, leaves: int = 31
) -> Iterator[Forest]:
    """The forest after each of successively more rounds, for one output `y`."""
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
            quick.set_params(max_iter=_ROUNDS[-1] if len(x) > _MANY else rounds).fit(x, y, weights)
        try:
            yield of_histogram_boosting(quick, rounds)
        except (AttributeError, KeyError, TypeError, ValueError):
            exact.set_params(n_estimators=rounds).fit(x, y, weights)
            start = float(exact.init_.predict(x[:1])[0])
            yield of_sklearn_trees(exact.estimators_[:, 0], exact.learning_rate, start)


def of_histogram_boosting(fitted: HistGradientBoostingRegressor, rounds: int) -> Forest:
    trees = [
        of_nodes(
            *(nodes["is_leaf"] > 0, nodes["feature_idx"], nodes["num_threshold"]),
            *((nodes["left"], nodes["right"]), nodes["value"]),
        )
        for nodes in (predictor.nodes for (predictor,) in fitted._predictors[:rounds])
    ]
    trees[0].values[:] += fitted._baseline_prediction.item()
    return joined(trees)
