"""The Sinkhorn divergence between point clouds (Genevay et al. 2018; Feydy et al. 2019)."""

from dataclasses import dataclass

import numpy as np

from argrad._bridge import Array, Arrays, HostCall, Output, Rule, backend_of, unify
from argrad._bridge.shapes import Shape, joint_batch
from argrad.errors import NAN_REMEDY, InputError, check_choice, check_positive, index_at, row_name
from argrad.relax._sinkhorn import blank, check_tol
from argrad.relax._sinkhorn_host import fail
from argrad.solvers.transport import clouds
from argrad.solvers.transport.batches import Settings
from argrad.solvers.transport.state import BAD_COST, BAD_SUMS

MAX_POINTS = 1_000_000


def sinkhorn_divergence(
    x: Array,
    y: Array,
    epsilon: float,
    x_weights: Array | None = None,
    y_weights: Array | None = None,
    tol: float | None = None,
    *,
    debias: bool = True,
    on_failure: str = "raise",
) -> Array:
    """OT(x, y) - OT(x, x) / 2 - OT(y, y) / 2, which is 0 for equal clouds and else positive.

    OT is the minimum of sum(P_ij |x_i - y_j|^2) + epsilon * KL(P | a b') over the plans P whose
    sums are the weights a and b. For large clouds no matrix is stored.

    Args:
        x: `(..., n, d)`, a point in each row.
        y: `(..., m, d)`. The batch dimensions of all arguments broadcast.
        epsilon: In the units of a squared distance: a plain number above 0.
        x_weights: `(..., n)`, equal by default. They are scaled to sum to 1, and 0 is padding.
        y_weights: `(..., m)`.
        tol: The largest relative error of a plan's sum, as for `sinkhorn`.
        debias: If False, OT(x, y) alone.
        on_failure: `"raise"`, or `"nan"` for NaN in an instance that fails.

    Returns:
        The values, `(...)`, with a gradient in the points and in the weights.

    Example:
        >>> x = np.array([[[0.0, 0.0], [1.0, 0.0]]])
        >>> ag.relax.sinkhorn_divergence(x, x + [0, 3], epsilon=0.1).round(6)
        array([9.])
    """
    check_choice("on_failure", on_failure, ("raise", "nan"))
    weights = [w for w in (x_weights, y_weights) if w is not None]
    backend, (x, y, *weights), _ = unify((x, y, *weights))
    xp, shapes = backend.xp, (tuple(x.shape), tuple(y.shape))
    if not all(len(s) > 1 and 0 < s[-2] <= MAX_POINTS and 0 < s[-1] == x.shape[-1] for s in shapes):
        raise InputError(
            f"x and y must have the shapes (..., n, d) and (..., m, d), with 1 to {MAX_POINTS:,} "
            f"points each, not {shapes[0]} and {shapes[1]}. For numbers, pass x[..., None]."
        )
    dtype, x = backend.float_dtype(x), backend.widen(x)
    y, *weights = [backend.cast(backend.widen(one), x.dtype) for one in (y, *weights)]
    if weights:
        a = xp.ones_like(x[..., 0]) if x_weights is None else _checked("x", weights[0], x)
        b = xp.ones_like(y[..., 0]) if y_weights is None else _checked("y", weights[-1], y)
        weights = [a, b]
    parts = [(one, tuple(one.shape[:-2])) for one in (x, y)]
    parts += [(one, tuple(one.shape[:-1])) for one in weights]
    batch: Shape = ()
    for _, own in parts:
        if (joint := joint_batch(batch, own)) is None:
            found = ", ".join(str(own) for _, own in parts)
            raise InputError(f"The batch dimensions of the clouds must broadcast, but are {found}.")
        batch = joint
    inputs = tuple(
        one if own == batch else xp.broadcast_to(one, (*batch, *one.shape[len(own) :]))
        for one, own in parts
    )
    epsilon, tol = check_positive("epsilon", epsilon), check_tol(tol, x)
    settings = Settings(epsilon, tol, 1e-5, 0, on_failure=on_failure)
    rule = _Divergence(_Solve(settings, y.shape[-2], bool(debias), bool(weights)))
    return backend.cast(backend.with_vjp(rule, *backend.aligned(inputs, len(batch)))[0], dtype)


def _checked(name: str, weights: Array, points: Array) -> Array:
    if tuple(weights.shape[-1:]) != (points.shape[-2],):
        raise InputError(
            f"{name}_weights has shape {tuple(weights.shape)}, but {name} has {points.shape[-2]} "
            "points. Pass a weight for each."
        )
    return weights


@dataclass(frozen=True)
class _Solve(HostCall):
    """From x, y and perhaps both weights: the value, and its gradient in each."""

    settings: Settings
    m: int
    debias: bool
    has_weights: bool

    rank = 2

    def outputs(self, shape: Shape) -> tuple[Output, ...]:
        weights = (Output(shape[:1]), Output((self.m,))) if self.has_weights else ()
        return Output(), Output(shape), Output((self.m, shape[1])), *weights

    def __call__(self, *arrays: Array) -> Arrays:
        batch, dtype = arrays[0].shape[:-2], arrays[0].dtype
        flat = [one.reshape(-1, *one.shape[len(batch) :]) for one in arrays]
        rows = len(flat[0])
        results = [np.empty(rows, dtype), *[np.empty(one.shape, dtype) for one in flat]]
        status = np.empty(rows, np.int32)
        size = max(1, clouds.MAX_STORED // max(flat[0].shape[1], self.m) ** 2)
        for part in (slice(start, start + size) for start in range(0, rows, size)):
            with np.errstate(all="ignore"):  # of a row that fails
                status[part], *found = self._solve(*[one[part] for one in flat])
                for result, own in zip(results, found, strict=False):
                    result[part] = own
        if np.count_nonzero(status):
            if self.settings.on_failure == "raise":
                row = status.nonzero()[0][0]
                self._fail(status[row], index_at(row, batch))
            for result in results:
                result[status != 0] = np.nan
        return tuple(one.reshape(batch + one.shape[1:]) for one in results)

    def _solve(self, x: Array, y: Array, *weights: Array) -> Arrays:
        """The statuses, the values and the four gradients."""
        settings, dtype = self.settings, x.dtype
        a, b = [w.astype(float) for w in weights] or [np.ones(p.shape[:2]) for p in (x, y)]
        totals = a.sum(axis=1, keepdims=True), b.sum(axis=1, keepdims=True)
        if weights:  # padding may hold anything
            x, y = (
                np.where(a[..., None] == 0, _finite(x), x),
                np.where(b[..., None] == 0, _finite(y), y),
            )
        a, b = a / abs(totals[0]), b / abs(totals[1])
        centre = a[:, None] @ x  # far from 0, a product would lose the digits of the distances
        both = clouds.cloud(x - centre, a), clouds.cloud(y - centre, b)
        value, *slopes, status = clouds.transport(settings, *both, dtype)
        symmetric = settings._replace(is_symmetric=True)
        for own, slope in zip(both, slopes, strict=True) if self.debias else ():
            bias, side, _, other = clouds.transport(symmetric, own, own, dtype)
            value, status = value - bias / 2, np.where(status, status, other)
            for total, part in zip(slope, side, strict=True):
                total -= part
        in_weights = [
            (slope.weights - np.vecdot(own.weights, slope.weights)[:, None]) / total
            for slope, own, total in zip(slopes, both, totals, strict=True)
            if weights
        ]
        return status, value, slopes[0].points, slopes[1].points, *in_weights

    def _fail(self, status: int, index: tuple[int, ...]) -> None:
        if status in (BAD_COST, BAD_SUMS):
            raise InputError(
                f"The clouds of {row_name(index)} must have finite points, and finite weights that "
                f"are not negative and not all 0. {NAN_REMEDY}",
                index,
            )
        fail(status, self.settings, index)


def _finite(x: Array) -> Array:
    return np.where(np.isfinite(x), x, 0)


@dataclass(frozen=True)
class _Divergence(Rule):
    """By the envelope theorem, the gradients need only the plans and potentials."""

    call: _Solve

    def forward(self, *inputs: Array) -> Arrays:
        return backend_of(inputs[0]).call_host(self.call, *inputs)

    def backward(
        self, upstream: Array, inputs: Arrays, outputs: Arrays, wanted: tuple[bool, ...]
    ) -> Arrays:
        value, *slopes = outputs
        found = [upstream[(..., *[None] * (x.ndim - value.ndim))] * x for x in slopes]
        if self.call.settings.on_failure == "nan":
            return tuple(blank(value != value, x, 0.0) for x in found)
        return tuple(found)
