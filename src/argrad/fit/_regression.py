"""Stages that fit a linear part by least squares, to the costs or to a transform of them.

A stage takes rows, a model to start from and a generator. It yields successive checkpoints, of
which validation picks one, and it learns from the given rows alone.
"""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from argrad._runtime.answers import Floats
from argrad._runtime.network import Weights
from argrad.fit._model import Frame, Model, blocks, flat
from argrad.fit._rows import Rows

_POWERS = (1.0, 0.5, 0.25, 0.125)
_PENALTIES = np.logspace(-8, 3, 34)  # for standardised inputs, over the number of rows
_SAMPLE = 50_000  # costs that choose a transform


def mean_costs(rows: Rows, *_: object) -> Iterator[Model]:
    """Each item's own mean, also where the items would share a model: a frame with no inputs."""
    size, none = rows.target.shape[1], np.zeros(0)
    center = np.average(rows.target, 0, rows.weights)
    yield Model(Frame(none, none, center, np.ones(size)), _zeros(0, size), [])


def blank(rows: Rows, *_: object) -> Iterator[Model]:
    """Standardised, and with nothing learned."""
    frame = _aimed(_standardised(rows), rows)
    yield Model(frame, _zeros(frame.width, len(frame.center)), [])


def least_squares(rows: Rows, *_: object) -> Iterator[Model]:
    yield _fitter(_standardised(rows), rows)(1.0, -1)


def ridge(rows: Rows, *_: object) -> Iterator[Model]:
    """Stronger penalties than the error asks for, as when the features drift."""
    fit = _fitter(_standardised(rows), rows)
    return (fit(1.0, -1, penalty) for penalty in (0.1, 1.0, 10.0))


def transformed(rows: Rows, *_: object) -> Iterator[Model]:
    """Costs often grow as a product, and so does their noise. A root makes both nearer a sum."""
    frame = _standardised(rows)._replace(relative=rows.x.ndim == 3)
    model = _fitter(frame, rows)(*_best_transform(frame, rows))
    yield min(model, _reweighted(model, rows), key=partial(_error, rows))


def calibrated(model: Model, rows: Rows) -> Model:
    """The mean of a root is not the root of the mean. With relative noise, a factor mends that."""
    frame = model.frame
    if frame.power == 1:
        return model
    true, fitted = (
        (rows.weights @ abs(costs)).reshape(-1, len(frame.gain)).sum(axis=0)
        for costs in (rows.target, model.predict(rows.x))
    )
    factor = np.divide(true, fitted, out=np.ones_like(true), where=fitted > 0)
    return model._replace(frame=frame._replace(gain=frame.gain * factor))


def levelled(model: Model, rows: Rows) -> Model:
    """With all costs shifted until its decisions are as large as the observed ones, on average.

    Taking only the surest items would agree with them more often, and leave a knapsack half empty.
    """
    sample, frame, problem = rows[:: max(1, len(rows) // 200)], model.frame, rows.problem
    pred = model.predict(sample.x).reshape(sample.solutions.shape)
    step, shift = float(abs(pred).max()), 0.0
    for _ in range(0 if problem.cost_floor is not None else 8):
        decisions = problem.solve(pred + shift, on_failure="nan", **sample.data)
        surplus = (decisions - sample.solutions).sum()
        if abs(surplus) <= 0.01 * abs(sample.solutions).sum():
            break
        is_short = surplus < 0  # an unbounded decision is NaN, and too large
        shift += step if is_short == (problem.sense == "max") else -step
        step /= 2
    return model._replace(frame=frame._replace(center=frame.center + shift))


def row_weights(rows: Rows) -> Floats:
    """For each row of the flat inputs."""
    return np.repeat(rows.weights, rows.x.shape[1] if rows.x.ndim == 3 else 1)


def _error(rows: Rows, model: Model) -> float:
    """The absolute error, which tells transforms apart with far less noise than regret does."""
    return float((rows.weights @ abs(model.predict(rows.x) - rows.target)).sum())


def _reweighted(model: Model, rows: Rows) -> Model:
    """Fitted again for a variance that grows as the mean: a root makes too much of small costs.

    Each output needs its own factorisation, with no penalty, so this is for few features only.
    """
    frame = model.frame
    if frame.power >= 0.5 or rows.x.ndim == 3 or frame.width > min(len(rows) / 20, 50):
        return model
    x = np.column_stack([frame.inputs(rows.x), np.ones(len(rows))])
    weights = abs(model.predict(rows.x)) ** (1 - 2 * frame.power) * rows.weights[:, None]
    pairs = zip(weights.T, frame.outputs(rows.x, rows.target).T, strict=True)
    fits = np.array([np.linalg.lstsq((x.T * w) @ x, (w * z) @ x, 1e-10)[0] for w, z in pairs])
    return calibrated(model._replace(linear=[fits[:, :-1].T, fits[:, -1]]), rows)


def _best_transform(frame: Frame, rows: Rows) -> tuple[float, int]:
    """The power and the multiplier."""
    if rows.costs is None:
        return 1.0, -1
    multipliers = []
    if frame.relative:  # a feature that is above 0, and differs between the items of an instance
        varies = np.ptp(rows.x, axis=1).any(axis=0)
        multipliers = np.flatnonzero(varies & (rows.x.min(axis=(0, 1)) > 0)).tolist()
    sample = rows[:: max(1, min(rows.costs.size // _SAMPLE, len(rows) // 500))]
    fit = _fitter(frame, sample)

    def error(transform: tuple[float, int]) -> float:
        return _error(sample, fit(*transform))

    likely = sorted(multipliers, key=lambda column: error((0.5, column)))[:2]
    return min(((power, own) for own in (-1, *likely) for power in _POWERS), key=error)


def _standardised(rows: Rows) -> Frame:
    x = flat(rows.x)
    mean = x.mean(axis=0, dtype=np.float64)
    deviation = np.sqrt(sum(((x[own] - mean) ** 2).sum(axis=0) for own in blocks(x)) / len(x))
    varies = deviation > 1e-13 * abs(mean)
    scale = np.divide(1, deviation, out=np.zeros_like(mean), where=varies & (np.ptp(x, 0) > 0))
    outputs = 1 if rows.x.ndim == 3 else rows.problem._size
    return Frame(mean, scale, np.zeros(outputs), np.ones(outputs))


def _aimed(frame: Frame, rows: Rows) -> Frame:
    """With the mean and standard deviation that standardise the target."""
    target = frame.transformed(rows.x, rows.target).reshape(-1, len(frame.center))
    center = target.mean(axis=0)
    deviation = float(np.sqrt(np.mean((target - center) ** 2)))
    return frame._replace(center=center, spread=deviation or float(abs(center).max()) or 1.0)


def _zeros(width: int, outputs: int) -> Weights:
    return [np.zeros((width, outputs)), np.zeros(outputs)]


def _fitter(frame: Frame, rows: Rows) -> Callable[..., Model]:
    """Ridge regression for any power and multiplier, from one factorisation.

    Generalised cross-validation (Golub, Heath and Wahba 1979) picks the penalty.
    """
    x, shares = flat(frame.inputs(rows.x)), row_weights(rows)
    shares = shares / shares.sum()
    mean, roots = sum(shares[own] @ x[own] for own in blocks(x)), np.sqrt(shares)[:, None]

    def scaled() -> Iterator[tuple[slice, Floats]]:
        return ((own, (x[own] - mean) * roots[own]) for own in blocks(x))

    if frame.width > len(x):
        singular, axes = np.linalg.svd((x - mean) * roots, full_matrices=False)[1:]
        variances, axes = singular**2, axes.T
    else:
        variances, axes = np.linalg.eigh(sum(part.T @ part for _, part in scaled()))
    variances, axes = variances[variances > 1e-10], axes[:, variances > 1e-10]
    kept = variances / (variances + _PENALTIES[:, None])
    # A factor of 1.4 guards against too small a penalty when rows are few (Kim and Gu 2004).
    freedom = np.maximum(1 - (1.4 * kept.sum(axis=1) + 1) * (shares @ shares), 1e-9)

    def fit(power: float, multiplier: int, penalty: float | None = None) -> Model:
        own = _aimed(frame._replace(power=power, multiplier=multiplier), rows)
        z = own.outputs(rows.x, rows.target)
        level = shares @ z
        z = (z - level) * roots
        moments = axes.T @ sum(part.T @ z[place] for place, part in scaled())
        if penalty is None:
            explained = (kept * (2 - kept)) @ ((moments**2).sum(axis=1) / variances)
            errors = np.maximum((z**2).sum() - explained, 1e-14)
            penalty = _PENALTIES[np.argmin(errors / freedom**2)]
        matrix = axes @ (moments / (variances + penalty)[:, None])
        return calibrated(Model(own, [matrix, level - mean @ matrix], []), rows)

    return fit
