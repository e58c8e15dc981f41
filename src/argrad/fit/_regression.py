"""Stages that fit a linear part by least squares, to the costs or to a transform of them.

A stage takes rows, a model to start from and a generator. It yields successive checkpoints, of
which validation picks one, and it learns from the given rows alone.
"""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from argrad._runtime.answers import Floats
from argrad._runtime.network import Weights
from argrad.fit import _blanks
from argrad.fit._model import Frame, Model, blocks
from argrad.fit._rows import Rows

_POWERS = (1.0, 0.5, 0.25, 0.125)
_PENALTIES = np.logspace(-8, 3, 34)  # for standardised inputs, over the number of rows
_SAMPLE = 50_000  # costs that choose a transform, or rows that give correlations or a gain


def mean_costs(rows: Rows, *_: object) -> Iterator[Model]:
    """Each item's own mean, also where the items would share a model: a frame with no inputs."""
    target, weights = np.broadcast_arrays(rows.target, rows.cell_weights + 1e-300)
    if not rows.is_ragged:
        target, weights = rows.wide(target), rows.wide(weights)
    center, keys, none = np.average(target, 0, weights), np.zeros(0, np.int64), np.zeros(0)
    if rows.keys is not None:
        keys, which, counts = np.unique(rows.keys, return_inverse=True, return_counts=True)
        totals, sizes = (np.bincount(which, own[:, 0]) for own in (weights * target, weights))
        recurs = (counts > 1) & (sizes > 1e-100)
        center, keys = np.r_[totals[recurs] / sizes[recurs], center], keys[recurs]
    yield Model(
        Frame(none, none, center, np.ones(len(center)), keys=keys), _zeros(0, len(center)), []
    )


def blank(rows: Rows, *_: object) -> Iterator[Model]:
    """Standardised, and with nothing learned."""
    frame = _aimed(standardised(rows), rows)
    yield Model(frame, _zeros(frame.width, len(frame.center)), [])


def least_squares(rows: Rows, *_: object) -> Iterator[Model]:
    yield _fitter(standardised(rows), rows)(1.0, -1)


def ridge(rows: Rows, *_: object) -> Iterator[Model]:
    """Stronger penalties than the error asks for, as when the features drift."""
    fit = _fitter(standardised(rows), rows)
    return (fit(1.0, -1, penalty) for penalty in (0.1, 1.0, 10.0))


def transformed(rows: Rows, *_: object) -> Iterator[Model]:
    """Costs often grow as a product, and so does their noise. A root makes both nearer a sum."""
    frame = standardised(rows)._replace(relative=rows.is_shared)
    model = _fitter(frame, rows)(*(transform := _best_transform(frame, rows)))
    other = _reweighted(model, rows)
    yield model if other is model else min(model, other, key=partial(_error, rows))
    if rows.is_shared and rows.has_noisy_regret:
        yield _fitter(frame._replace(relative=False), rows)(*transform)


def calibrated(model: Model, rows: Rows) -> Model:
    """The mean of a root is not the root of the mean. With relative noise, a factor mends that."""
    frame = model.frame
    if frame.power == 1:
        return model
    if len(rows.x) > 2 * _SAMPLE:  # since each checkpoint of a long fit comes here
        count = 1 + len(rows) * _SAMPLE // len(rows.x)
        rows = rows[np.random.default_rng(0).choice(len(rows), count, replace=False)]
    true, fitted = (
        (rows.cell_weights * abs(costs)).sum(axis=0) for costs in (rows.target, model.predict(rows))
    )
    factor = np.divide(true, fitted, out=np.ones_like(true), where=fitted > 0)
    return model._replace(frame=frame._replace(gain=frame.gain * factor))


def levelled(model: Model, rows: Rows) -> Model:
    """With all costs shifted until its decisions are as large as the observed ones, on average.

    Taking only the surest items would agree with them more often, and leave a knapsack half empty.
    """
    sample, frame, problem = rows[:: max(1, len(rows) // 200)], model.frame, rows.problem
    pred = model.predict(sample)
    step, shift = float(abs(pred).max()), 0.0
    for _ in range(0 if problem.cost_floor is not None else 8):
        surplus = (sample.decide(pred + shift, "nan") - sample.solutions).sum()
        if abs(surplus) <= 0.01 * abs(sample.solutions).sum():
            break
        is_short = surplus < 0  # an unbounded decision is NaN, and too large
        shift += step if is_short == (problem.sense == "max") else -step
        step /= 2
    return model._replace(frame=frame._replace(center=frame.center + shift))


def _error(rows: Rows, model: Model) -> float:
    """The absolute error, which tells transforms apart with far less noise than regret does."""
    return float((rows.cell_weights * abs(model.predict(rows) - rows.target)).sum())


def _reweighted(model: Model, rows: Rows) -> Model:
    """Fitted again for a variance that grows as the mean: a root makes too much of small costs.

    Each output needs its own factorisation, with no penalty, so this is for few features only.
    """
    frame = model.frame
    if frame.power >= 0.5 or rows.is_shared or frame.width > min(len(rows) / 20, 50):
        return model
    x = np.column_stack([frame.inputs(rows), np.ones(len(rows))])
    weights = abs(model.predict(rows)) ** (1 - 2 * frame.power) * rows.cell_weights
    pairs = zip(weights.T, frame.outputs(rows.x, rows.target).T, strict=True)
    fits = np.array([np.linalg.lstsq((x.T * w) @ x, (w * z) @ x, 1e-10)[0] for w, z in pairs])
    return calibrated(model._replace(linear=[fits[:, :-1].T, fits[:, -1]]), rows)


def _best_transform(frame: Frame, rows: Rows) -> tuple[float, int]:
    """The power and the multiplier."""
    if rows.costs is None:
        return 1.0, -1
    multipliers = []
    if frame.relative:  # a feature that is above 0, and differs between the items of an instance
        varies = (rows.x != rows.x[rows.offsets[:-1].repeat(rows.sizes)]).any(axis=0)
        present = rows.x if rows.known is None else rows.x[~np.isinf(rows.costs[:, 0])]
        multipliers = np.flatnonzero(varies & (present.min(axis=0, initial=np.inf) > 0)).tolist()
    sample = rows[:: max(1, min(rows.costs.size // _SAMPLE, len(rows) // 500))]
    fit = _fitter(frame, sample)

    def error(transform: tuple[float, int]) -> float:
        return _error(sample, fit(*transform))

    likely = sorted(multipliers, key=lambda column: error((0.5, column)))[:2]
    return min(((power, own) for own in (-1, *likely) for power in _POWERS), key=error)


def standardised(rows: Rows) -> Frame:
    """By the cells that are filled. Features that are always blank together share one flag."""
    x = rows.x
    counts = np.maximum(len(x) - (is_blank := np.isnan(x)).sum(axis=0), 1)
    mean = sum(np.nansum(x[own], axis=0, dtype=np.float64) for own in blocks(x)) / counts
    deviation = np.sqrt(sum(np.nansum((x[own] - mean) ** 2, axis=0) for own in blocks(x)) / counts)
    varies = (deviation > 1e-13 * abs(mean)) & (np.fmax.reduce(x) > np.fmin.reduce(x))
    scale = np.divide(1, deviation, out=np.zeros_like(mean), where=varies)
    partly = np.flatnonzero(is_blank.any(axis=0) & ~is_blank.all(axis=0))
    patterns = {np.packbits(is_blank[:, place]).tobytes(): place for place in partly}
    flagged = np.array(sorted(patterns.values()), np.int64)
    frame = Frame(mean, scale, np.zeros(rows.outputs), np.ones(rows.outputs), flagged=flagged)
    if len(flagged) and len(mean) <= _blanks.MOST_FEATURES:
        sample = (x[:: 1 + len(x) // _SAMPLE] - mean) * scale
        return frame._replace(imputation=_blanks.imputation(sample))
    return frame


def _aimed(frame: Frame, rows: Rows) -> Frame:
    """With the mean and standard deviation that standardise the target."""
    target = frame.transformed(rows.x, rows.target)
    center = target.mean(axis=0)
    deviation = float(np.sqrt(np.mean((target - center) ** 2)))
    return frame._replace(center=center, spread=deviation or float(abs(center).max()) or 1.0)


def _zeros(width: int, outputs: int) -> Weights:
    return [np.zeros((width, outputs)), np.zeros(outputs)]


def _fitter(frame: Frame, rows: Rows) -> Callable[..., Model]:
    """Ridge regression for any power and multiplier. Outputs with gaps are each on their own."""
    x = frame.inputs(rows)
    solvers = [_ridge(x, own if own.any() else own + 1) for own in rows.cell_weights.T]

    def fit(power: float, multiplier: int, penalty: float | None = None) -> Model:
        own = _aimed(frame._replace(power=power, multiplier=multiplier), rows)
        parts = np.hsplit(own.outputs(rows.x, rows.target), len(solvers))
        fits = (solve(z, penalty) for solve, z in zip(solvers, parts, strict=True))
        return calibrated(Model(own, list(map(np.hstack, zip(*fits, strict=True))), []), rows)

    return fit


def _ridge(x: Floats, weights: Floats) -> Callable[[Floats, float | None], Weights]:
    """For any outputs and penalty, from one factorisation.

    Generalised cross-validation (Golub, Heath and Wahba 1979) picks the penalty.
    """
    shares = weights / weights.sum()
    mean, roots = sum(shares[own] @ x[own] for own in blocks(x)), np.sqrt(shares)[:, None]

    def scaled() -> Iterator[tuple[slice, Floats]]:
        return ((own, (x[own] - mean) * roots[own]) for own in blocks(x))

    if x.shape[1] > len(x):
        singular, axes = np.linalg.svd((x - mean) * roots, full_matrices=False)[1:]
        variances, axes = singular**2, axes.T
    else:
        variances, axes = np.linalg.eigh(sum(part.T @ part for _, part in scaled()))
    variances, axes = variances[variances > 1e-10], axes[:, variances > 1e-10]
    kept = variances / (variances + _PENALTIES[:, None])
    # A factor of 1.4 guards against too small a penalty when rows are few (Kim and Gu 2004).
    freedom = np.maximum(1 - (1.4 * kept.sum(axis=1) + 1) * (shares @ shares), 1e-9)

    def solve(z: Floats, penalty: float | None) -> Weights:
        level = shares @ z
        z = (z - level) * roots
        moments = axes.T @ sum(part.T @ z[place] for place, part in scaled())
        if penalty is None:
            explained = (kept * (2 - kept)) @ ((moments**2).sum(axis=1) / variances)
            errors = np.maximum((z**2).sum() - explained, 1e-14)
            penalty = _PENALTIES[np.argmin(errors / freedom**2)]
        matrix = axes @ (moments / (variances + penalty)[:, None])
        return [matrix, level - mean @ matrix]

    return solve
