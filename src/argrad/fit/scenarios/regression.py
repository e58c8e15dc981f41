"""Fits a `Forecast`, and predicts the training outcomes out of sample."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy
from sklearn.linear_model import Ridge, RidgeCV
from sklearn.model_selection import PredefinedSplit, cross_val_predict

from argrad._runtime.answers import Floats, Integers
from argrad.fit.scenarios.forecast import Basis, Cells, Features, Forecast, Located, Support

FEWEST = 10  # outcomes of an item, for statistics of its own
_FOLDS = 5
_MOST_FEATURES = 48  # of an instance, that each of its items gets
_MOST_VALUES = 12  # of a feature, for each to get a dummy variable
_PENALTIES = np.array([1e-3, 0.3, 10, 30, 100, 300, 1000, 3000, 1e4, 1e7])  # in cells
_POWERS = (0.0, 0.25, 0.5, 0.75, 1.0)
_SLOW = 0.15  # the novelty below which a feature is held back no further
_ALIKE = 0.4  # a correlation with the outcome, from which a feature may be in its unit


class History(NamedTuple):
    """Cells with their outcomes. A blank one is 0, and has no weight."""

    cells: Cells
    y: Floats
    weights: Floats
    items: int
    has_one_unit: bool  # whether an error matters as much in one item as in another

    def means(self, values: Floats, fewest: int = 1) -> Floats:
        """For each item. One with fewer outcomes gets the mean of all."""
        weights = np.where(np.isnan(values), 0, self.weights)
        totals, sums, counts = (
            np.bincount(self.cells.item, own, self.items + 1)
            for own in (weights, weights * np.nan_to_num(values), weights > 0)
        )
        pooled = np.full(self.items + 1, sums.sum() / (totals.sum() or 1))
        return np.asarray(np.divide(sums, totals, pooled, where=counts >= fewest))

    def by_item(self) -> Iterator[Integers]:
        order = np.argsort(self.cells.item, stable=True)
        return iter(np.split(order, np.searchsorted(self.cells.item[order], range(1, self.items))))

    def complete(self) -> Integers:
        """As `Cells.complete`, of the instances with some outcome."""
        cells = self.cells.complete(self.items)
        return np.asarray(cells[self.weights[cells].any(axis=1)])

    def importance(self, scale: Floats) -> Floats:
        """Weights under which errors in units of `scale` add up as the errors themselves do."""
        if not self.has_one_unit:
            scale = scale / self.means(scale)[self.cells.item]
        return np.asarray(self.weights * scale / np.mean(self.weights * scale))


def fitted(history: History) -> tuple[Forecast, Located]:
    cells, y, item = history.cells, history.y, history.cells.item
    features, x = _features(history)
    deviation = _positive(history.means(abs(y - history.means(y)[item]), 2), features.size)
    fits = []
    for basis in _bases(history, x, features.size, deviation):
        level = basis.level(x, item)
        design, target = basis.design(x, level), (y - basis.center[item]) / level
        location, z = _hierarchical(history, design, target, history.importance(level))
        errors = abs(z - target) * level / deviation[item]
        fits.append(
            (errors @ history.importance(deviation[item]), basis, level, design, location, z)
        )
    _, basis, level, design, location, z = min(fits, key=lambda own: own[0])
    forecast = Forecast(features, basis, _support(history), location, deviation, 0.0, location)

    def scaled(power: float) -> tuple[float, Forecast, Located]:
        """With the negative log-likelihood of Laplace errors."""
        own = forecast._replace(power=power)
        at = own.located(cells, x, level, design, z, 0 * z)
        errors = abs(y - at.mean) / at.scale
        spread = np.maximum(history.means(errors, FEWEST), 1e-6)
        at = at._replace(scale=at.scale * spread[item])
        unlikely = (np.log(at.scale) + errors / spread[item]) @ history.importance(deviation[item])
        return float(unlikely), own._replace(spread=deviation * spread), at

    _, forecast, at = min(map(scaled, _POWERS), key=lambda own: own[0])
    excess = np.minimum(abs(y - at.mean) / at.scale, 10) - 1
    dispersion, factor = _hierarchical(history, design, excess, history.importance(at.scale), 2)
    forecast = forecast._replace(dispersion=dispersion)
    return forecast, forecast.located(cells, x, level, design, z, factor)


def _folds(instance: Integers) -> Integers:
    """In runs, since an instance's neighbours in time tell much about it."""
    return np.asarray(instance // max(instance.max() // (12 * _FOLDS), 1) % _FOLDS)


def _positive(values: Floats, sizes: Floats) -> Floats:
    return np.where(values > 1e-9 * sizes, values, 1e-3 * sizes)


def _features(history: History) -> tuple[Features, Floats]:
    cells, none = history.cells, np.zeros(0)
    size = history.means(abs(history.y))
    size = np.where(size > 0, size, 1e-3 * size[-1] or 1.0)
    kept, mean, regression, summary = np.arange(cells.x.shape[1]), none, none, None
    if not cells.is_shared and len(kept) > _MOST_FEATURES:
        is_there = ~np.isnan(cells.x)
        mean = np.nansum(cells.x, axis=0) / np.maximum(is_there.sum(axis=0), 1)
        x = np.nan_to_num(cells.x - mean)
        scale = 1 / np.where(np.ptp(x, axis=0) > 0, x.std(axis=0), np.inf)
        y = np.where(history.weights > 0, history.y - history.means(history.y)[cells.item], 0)
        x, y = x * scale, y.reshape(len(x), -1)
        weights = history.weights.reshape(y.shape).max(axis=1)
        penalties = len(x) * np.logspace(-4, 3, 15)
        choice = RidgeCV(penalties, fit_intercept=False, alpha_per_target=True).fit(x, y, weights)
        ridge = Ridge(choice.alpha_, fit_intercept=False)
        folds = PredefinedSplit(_folds(np.arange(len(x))))
        summary = cross_val_predict(ridge, x, y, cv=folds, params={"sample_weight": weights})
        summary = summary.reshape(y.shape)
        regression = choice.coef_.reshape(y.shape[1], -1).T * scale[:, None]
        relevance = abs(x.T @ y / np.maximum(y.std(axis=0), 1e-300)).max(axis=1)
        kept = np.sort(np.argsort(-relevance, stable=True)[: min(_MOST_FEATURES, len(x) // 10 + 1)])
    columns = (cells.x[:, j] if cells.is_shared else cells.x[cells.instance, j] for j in kept)
    fill = np.column_stack([history.means(own.astype(float)) for own in columns])
    features = Features(kept, mean, regression, fill, size)
    return features, features.of(cells, summary)


def _bases(history: History, x: Floats, size: Floats, deviation: Floats) -> Iterator[Basis]:
    """Each item standardised; and for outcomes that are never negative, relative to a level."""
    y, item, none = history.y, history.cells.item, np.zeros(0, int)
    yield _basis(history, x, history.means(y), deviation, none, np.zeros(0))
    if y.min() < 0:
        return
    centred = x - history.weights @ x / history.weights.sum()
    outcome = y - np.average(y, weights=history.weights)
    norms = np.sqrt((history.weights @ centred**2) * (history.weights @ outcome**2))
    is_alike = (history.weights * outcome) @ centred > _ALIKE * norms
    is_alike[-1] = True
    relative = np.flatnonzero(is_alike & (x.min(axis=0) >= 0) & (x.max(axis=0) > 0))
    roots, units = np.sqrt(history.importance(size[item])) / size[item], x[:, relative].mean(axis=0)
    design = np.column_stack([x[:, relative] / units * size[-1], y]) * roots[:, None]
    triangle = np.asarray(np.linalg.qr(design, "r"))
    weights = scipy.optimize.lsq_linear(triangle[:, :-1], triangle[:, -1], (0, np.inf), "bvls").x
    yield _basis(
        history,
        x,
        0 * size,
        0.1 * size,
        relative,
        weights / units * size[-1],
    )


def _basis(
    history: History, x: Floats, center: Floats, floor: Floats, relative: Integers, weights: Floats
) -> Basis:
    basis = Basis(center, floor, relative, weights, *[np.zeros(0)] * 6)  # type: ignore[arg-type]
    ratios = basis.ratios(x, basis.level(x, history.cells.item))
    low, high = np.full((2, ratios.shape[1]), np.finfo(float).max) * [[-1], [1]]
    # A level near 0 makes wild ratios.
    low[relative], high[relative] = np.quantile(ratios[:, relative], [0.002, 0.998], axis=0)
    dummies = []
    for j, column in enumerate(ratios.T):
        values = np.unique(column[:: 1 + len(x) // 997])
        values = np.unique(column) if len(values) <= _MOST_VALUES else values
        if len(values) <= _MOST_VALUES or j == x.shape[1]:  # no trend goes on from two years
            low[j], high[j] = column.min(), column.max()
        if 2 < len(values) <= _MOST_VALUES and j < x.shape[1] - 1:
            dummies += [(j, np.float32(value)) for value in values]
    np.clip(ratios, low, high, out=ratios)
    mean, deviation = ratios.mean(axis=0), ratios.std(axis=0)
    scale = 1 / np.where(deviation > 1e-9 * abs(mean), deviation, np.inf)
    # A slow feature, such as the month, has few independent values, and fits any passing drift.
    # Cross-validation in runs cannot tell, so a smaller scale holds it back.
    novelty = _novelty((ratios - mean) * scale, history.cells.instance)
    categories, values = np.reshape([own for own in dummies if novelty[own[0]] > _SLOW], (-1, 2)).T
    scale *= np.clip(novelty, _SLOW, 1)
    return Basis(*basis[:4], low, high, mean, scale, categories.astype(int), values)


def _novelty(z: Floats, instance: Integers) -> Floats:
    """One less the autocorrelation of each standardised column's mean in successive instances."""
    _, starts, counts = np.unique(instance, return_index=True, return_counts=True)
    means = np.add.reduceat(z, starts) / counts[:, None]
    steps, squares = (np.diff(means, axis=0) ** 2).sum(axis=0), len(means) * means.var(axis=0)
    return np.asarray(np.divide(steps, 2 * squares, np.ones(len(steps)), where=squares > 1e-9))


def _support(history: History) -> Support:
    y = history.y
    is_signed, is_above_0, is_above_1, is_fraction = (
        history.means(own.astype(float), FEWEST) > 0 for own in (y < 0, y > 0, y > 1, y % 1 != 0)
    )
    most = np.finfo(float).max
    is_share = ~is_signed & ~is_above_1 & (not history.has_one_unit)  # such as a yield
    upper = np.where(is_signed & ~is_above_0, 0.0, np.where(is_share, 1.0, most))
    return Support(np.where(is_signed, -most, 0.0), upper, ~is_fraction)


def _hierarchical(
    history: History, design: Floats, target: Floats, weights: Floats, weakest: int = 0
) -> tuple[Floats, Floats]:
    """Coefficients for each item, shrunk toward those of all; and predictions out of sample."""
    folds, penalties = _folds(history.cells.instance), _PENALTIES[weakest:]
    coefficients, predictions = np.zeros((history.items + 1, design.shape[1])), 0 * target
    for groups in ([np.arange(len(target))], list(history.by_item()))[: min(history.items, 2)]:
        left, guesses = target - predictions, np.zeros((len(target), len(penalties)))
        fits = np.zeros((len(groups), len(penalties), design.shape[1]))
        for group, own in enumerate(groups):
            fits[group], guesses[own] = _ridge(
                design[own], left[own], weights[own], folds[own], penalties
            )
        # Squared errors would choose by a few outliers, and absolute ones would favour 0.
        errors = abs(guesses - left[:, None])
        usual = 3 * np.average(errors.min(axis=1), weights=weights)
        best = np.argmin(
            weights @ np.where(errors < usual, errors**2, usual * (2 * errors - usual))
        )
        coefficients[: len(groups) if len(groups) > 1 else None] += fits[:, best]
        predictions = predictions + guesses[:, best]
    return coefficients, predictions


def _ridge(
    design: Floats, target: Floats, weights: Floats, folds: Integers, penalties: Floats
) -> tuple[Floats, Floats]:
    """For each penalty, the coefficients, and each fold's predictions by the other folds."""
    width, parts = design.shape[1], [np.flatnonzero(folds == fold) for fold in range(_FOLDS)]
    moments = np.zeros((_FOLDS + 1, width + 1, width + 1))
    for fold, own in enumerate(parts):
        both = np.column_stack([design[own], target[own]]) * np.sqrt(weights[own, None])
        moments[fold] = both.T @ both
    moments = moments.sum(axis=0) - moments
    variances, axes = np.linalg.eigh(moments[:, :-1, :-1])
    shrunk = (axes.mT @ moments[:, :-1, -1:]) / (np.maximum(variances, 0)[..., None] + penalties)
    fits, predictions = axes @ shrunk, np.zeros((len(target), len(penalties)))
    for fit, own in zip(fits, parts, strict=False):
        predictions[own] = design[own] @ fit
    return fits[-1].T, predictions
