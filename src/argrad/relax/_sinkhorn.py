"""Entropic optimal transport (Cuturi 2013)."""

import math
from dataclasses import dataclass

import numpy as np

from argrad._bridge import (
    Array,
    Arrays,
    Backend,
    DType,
    ReferenceRule,
    Rule,
    backend_of,
    namespace,
    unify,
)
from argrad._bridge.shapes import broadcasts, joint_batch
from argrad.errors import InputError, check_choice, check_count, check_positive
from argrad.relax import _sinkhorn_reference as reference
from argrad.relax._log_domain import log_sum_exp
from argrad.relax._sinkhorn_host import Request, on_host
from argrad.solvers.transport.batches import Settings

MAX_ENTRIES = 400_000_000
Penalty = float | tuple[float | None, float | None] | None


def sinkhorn(
    cost: Array,
    epsilon: float,
    row_sums: Array | None = None,
    col_sums: Array | None = None,
    tol: float | None = None,
    iterations: int | None = None,
    *,
    unbalanced: Penalty = None,
    on_failure: str = "raise",
) -> Array:
    """The plan P with these sums that minimises <cost, P> + epsilon * sum(P (log P - 1)).

    Args:
        cost: `(..., n, m)`. `+inf` forbids a pair.
        epsilon: The weight of the entropy, in the units of the cost: a plain number above 0.
        row_sums: `(n,)` or `(..., n)`. Sums that are left out are equal, with the total of the
            others. With neither, each row sums to 1.
        col_sums: `(m,)` or `(..., m)`.
        tol: Every sum is met within this relative error, or the call raises. By default 1e-9 in
            float64, and else 1e-6.
        iterations: Fit the rows and then the columns so many times, whatever error remains. The
            gradient is then that of those steps, and not implicit.
        unbalanced: A weight rho. The sums then need not be met, nor have equal totals, and the
            objective gains rho * KL(sums of P | given sums) for each side. A pair gives the rows
            and the columns their own, and None in it keeps that side's sums.
        on_failure: `"raise"`, or `"nan"` for NaN in an instance that has no plan.

    Returns:
        The plans, `(..., n, m)`, with a gradient in the cost and in both sums.

    Example:
        >>> ag.relax.sinkhorn(np.array([[0.0, 1.0], [1.0, 0.0]]), epsilon=0.5).round(2)
        array([[0.88, 0.12],
               [0.12, 0.88]])
    """
    options = tol, iterations, unbalanced, on_failure
    backend, dtype, settings, inputs = _prepare(cost, epsilon, row_sums, col_sums, *options)
    if not settings.iterations:
        return backend.cast(backend.with_vjp(_Plan(settings), *inputs)[0], dtype)
    return backend.cast(_after_steps(settings, inputs, is_value=False), dtype)


def entropic_cost(
    cost: Array,
    epsilon: float,
    row_sums: Array | None = None,
    col_sums: Array | None = None,
    tol: float | None = None,
    iterations: int | None = None,
    *,
    unbalanced: Penalty = None,
    on_failure: str = "raise",
) -> Array:
    """<cost, P> + epsilon * sum(P (log P - 1)), at the plan P of `sinkhorn`.

    Args:
        cost: `(..., n, m)`. `+inf` forbids a pair.
        epsilon: The weight of the entropy.
        row_sums: `(n,)` or `(..., n)`, as for `sinkhorn`.
        col_sums: `(m,)` or `(..., m)`.
        tol: The largest relative error of a sum.
        iterations: Take the plan after so many steps.
        unbalanced: The weight of the KL penalties on the sums, which the value then includes.
        on_failure: `"raise"`, or `"nan"` for NaN in an instance that has no plan.

    Returns:
        The values, `(...)`. The gradient is P in the cost, and the dual potentials in the sums.

    Example:
        >>> ag.relax.entropic_cost(np.array([[[1.0, 3.0], [2.0, 5.0]]]), epsilon=1.0).round(3)
        array([2.052])
    """
    options = tol, iterations, unbalanced, on_failure
    backend, dtype, settings, inputs = _prepare(cost, epsilon, row_sums, col_sums, *options)
    if not settings.iterations:
        return backend.cast(backend.with_vjp(_Value(settings), *inputs)[0], dtype)
    return backend.cast(_after_steps(settings, inputs, is_value=True), dtype)


def _after_steps(settings: Settings, inputs: Arrays, is_value: bool) -> Array:
    """The truncated plan, or its objective."""
    backend = backend_of(inputs[0])
    xp = backend.xp
    if settings.on_failure == "nan":  # a row at fault is solved with ones in its place
        found = reference.faults(settings, *map(backend.stop_gradient, inputs))
        failed = xp.any(xp.stack([flags for flags, _ in found]), axis=0)
        inputs = tuple(blank(failed, x, 1 / x.shape[-1]) for x in inputs)
        result = _after_steps(settings._replace(on_failure="raise"), inputs, is_value)
        return blank(failed, result, math.nan)
    if settings.is_unbalanced:
        plan = reference.truncated_plan(settings, *inputs)
    else:
        plan = backend.with_vjp(_Truncated(settings), *inputs)[0]
    if not is_value:
        return plan
    is_used = plan > xp.finfo(plan.dtype).tiny
    terms = plan * (xp.where(is_used, inputs[0], 0.0) + settings.epsilon * (_log(plan) - 1))
    for axis, rho in ((-1, settings.row_rho), (-2, settings.col_rho)):
        if rho < math.inf:
            given = reference.full_sums(settings, *inputs)[axis == -2]
            sent = xp.sum(plan, axis=axis, keepdims=True)
            kl = sent * (_log(sent) - _log(given) - 1) + given
            terms = terms + kl * (rho / plan.shape[axis])
    return xp.sum(terms, axis=(-2, -1))


def _log(x: Array) -> Array:
    """0 for 0. The derivatives of a plain log would form x^2, which underflows."""
    backend = backend_of(x)
    xp = backend.xp
    used = xp.where(x > xp.finfo(x.dtype).tiny, x, 1.0)
    held = backend.stop_gradient(used)
    return xp.log(held) + xp.log1p((used - held) / held)


def blank(failed: Array, x: Array, value: float) -> Array:
    """x, with this value throughout each instance that failed."""
    return namespace(x).where(failed[(..., *[None] * (x.ndim - failed.ndim))], value, x)


def check_tol(tol: float | None, x: Array) -> float:
    default = 1e-9 if x.dtype.itemsize == 8 else 1e-6
    return default if tol is None else check_positive("tol", tol)


def _check_penalties(unbalanced: Penalty) -> tuple[float, float]:
    pair = unbalanced if isinstance(unbalanced, tuple | list) else (unbalanced, unbalanced)
    if len(pair) != 2:
        raise InputError(f"unbalanced must be a number or (rows, columns), not {unbalanced!r}.")
    rows, columns = (
        math.inf
        if x is None or (isinstance(x, float) and x == math.inf)
        else check_positive("unbalanced", x)
        for x in pair
    )
    return rows, columns


def check_matrices(name: str, shape: tuple[int, ...]) -> None:
    if len(shape) < 2 or not 0 < shape[-2] * shape[-1] <= MAX_ENTRIES:
        raise InputError(
            f"{name} must have the shape (..., rows, columns), with 1 to {MAX_ENTRIES:,} entries "
            f"in a matrix, not {tuple(shape)}."
        )


def _prepare(
    cost: Array,
    epsilon: float,
    row_sums: Array | None,
    col_sums: Array | None,
    tol: float | None,
    iterations: int | None,
    unbalanced: Penalty,
    on_failure: str,
) -> tuple[Backend, DType, Settings, tuple[Array, ...]]:
    """The backend, the result's dtype, the settings, and a cost with both sums or neither."""
    given = [x for x in (row_sums, col_sums) if x is not None]
    backend, (cost, *given), _ = unify((cost, *given))
    check_matrices("cost", cost.shape)
    dtype, cost = backend.float_dtype(cost), backend.widen(cost)
    (cost,) = backend.aligned((cost,), cost.ndim - 2)
    check_choice("on_failure", on_failure, ("raise", "nan"))
    # Totals may differ by what rounding explains.
    slack = 1e-2 if given and any(backend.float_dtype(x).itemsize == 2 for x in given) else 1e-5
    iterations = 0 if iterations is None else check_count("iterations", iterations)
    epsilon, tol = check_positive("epsilon", epsilon), check_tol(tol, cost)
    rhos = _check_penalties(unbalanced)
    settings = Settings(epsilon, tol, slack, iterations, *rhos, on_failure=on_failure)
    if not given:
        return backend, dtype, settings, (cost,)
    xp, (n, m) = backend.xp, cost.shape[-2:]
    given = [backend.cast(backend.widen(x), cost.dtype) for x in given]
    for sums in given:
        batch = joint_batch(tuple(cost.shape[:-2]), tuple(sums.shape[:-1]))
        if batch and batch != tuple(cost.shape[:-2]):
            cost = xp.broadcast_to(cost, (*batch, n, m))
    a = None if row_sums is None else _per_instance("row_sums", given[0], cost, n)
    b = None if col_sums is None else _per_instance("col_sums", given[-1], cost, m)
    if a is None:
        a = xp.ones_like(cost[..., 0]) * xp.sum(b, axis=-1, keepdims=True) / n
    if b is None:
        b = xp.ones_like(cost[..., 0, :]) * xp.sum(a, axis=-1, keepdims=True) / m
    return backend, dtype, settings, backend.aligned((cost, a, b), cost.ndim - 2)


def _per_instance(name: str, sums: Array, cost: Array, count: int) -> Array:
    shape, own = (*cost.shape[:-2], count), tuple(sums.shape)
    if own[-1:] != (count,) or not broadcasts(own, shape):
        raise InputError(
            f"{name} has shape {own}, but the cost has {tuple(cost.shape)}. Pass shape {shape}, or "
            f"{(count,)} for sums that the batch shares."
        )
    return sums if own == shape else namespace(cost).broadcast_to(sums, shape)


def _for_equal_totals(x: Array, y: Array, b: Array) -> tuple[Array, Array]:
    """Only x_i + y_j is fixed. The column sums are scaled to the rows' total, so b'y is 0."""
    xp = namespace(x)
    total = xp.sum(b, axis=-1, keepdims=True)
    mean = xp.sum(y * (b / xp.where(total > 0, total, 1.0)), axis=-1, keepdims=True)
    return x + mean, y - mean


def _for_penalties(settings: Settings, x: Array, y: Array, plan: Array, *sums: Array) -> Arrays:
    """The gradients in the sums, from the fit x_i + y_j. At a sum of 0 they are given as 0."""
    xp, sent = namespace(plan), [namespace(plan).sum(plan, axis=axis) for axis in (-1, -2)]
    # Weak penalties barely fix the split of x_i + y_j, so it is set from its own equation.
    share = 1 / (1 + settings.row_rho / settings.col_rho)
    shift = (1 - share) * xp.sum(sent[1] * y, axis=-1) - share * xp.sum(sent[0] * x, axis=-1)
    mass = xp.sum(sent[0], axis=-1)
    shift = (shift / xp.where(mass > 0, mass, 1.0))[..., None]
    sides = zip((x + shift, y - shift), sent, sums, strict=True)
    return tuple(fit * (own / xp.where(given > 0, given, 1.0)) for fit, own, given in sides)


def _first_mass(logits: Array, gains: Array, is_open: Array, axis: int) -> Array:
    """The derivative in a sum of 0: its first mass spreads as a softmax."""
    xp = namespace(logits)
    logits = xp.where(is_open, logits, -math.inf)
    shares = xp.exp(logits - log_sum_exp(logits, axis))
    return xp.sum(shares * xp.where((shares > 0) & xp.isfinite(gains), gains, 0.0), axis=axis)


def _is_for_host(settings: Settings, x: Array) -> bool:
    """On a device too under vmap or compile, where torch cannot end a loop by a tensor's value."""
    backend = backend_of(x)
    return bool(settings.is_unbalanced or backend.on_cpu(x) or not backend.is_plain(()))


def _solve(request: Request, *inputs: Array) -> tuple[Array, ...]:
    if _is_for_host(request.settings, inputs[0]):
        return on_host(request, *inputs)
    return reference.solve(request.settings, *inputs)


@dataclass(frozen=True)
class _Converged(Rule):
    """An instance that failed has a result of NaN, and adds nothing to any gradient."""

    settings: Settings

    def backward(
        self, upstream: Array, inputs: Arrays, outputs: Arrays, wanted: tuple[bool, ...]
    ) -> Arrays:
        if self.settings.on_failure == "raise":
            return self._gradients(upstream, inputs, outputs, wanted)
        xp, batch_rank = namespace(upstream), inputs[0].ndim - 2
        failed = xp.isnan(outputs[0][(..., *[0] * (outputs[0].ndim - batch_rank))])
        given = [tuple(blank(failed, x, 0.0) for x in xs) for xs in ((upstream,), inputs, outputs)]
        return self._gradients(given[0][0], given[1], given[2], wanted)

    def _gradients(
        self, upstream: Array, inputs: Arrays, outputs: Arrays, wanted: tuple[bool, ...]
    ) -> Arrays:
        raise NotImplementedError


@dataclass(frozen=True)
class _Plan(_Converged):
    """The converged plan, with its implicit gradient."""

    def forward(self, *inputs: Array) -> Arrays:
        return _solve(Request("potentials" if inputs[1:] else "plan", self.settings), *inputs)

    def _gradients(
        self, upstream: Array, inputs: Arrays, outputs: Arrays, wanted: tuple[bool, ...]
    ) -> Arrays:
        plan, (epsilon, tol, *_) = outputs[0], self.settings
        finer = self.settings._replace(tol=min(max(tol / 100, 1e-13), 1e-6), on_failure="raise")
        if _is_for_host(finer, plan):
            gradient, x, y = on_host(Request("gradients", finer), upstream, plan)
        else:
            gradient, x, y = reference.pull_back(finer, upstream, plan)
        if not any(wanted[1:]):
            return (gradient, None, None)[: len(wanted)]
        if finer.is_unbalanced:
            return gradient, *_for_penalties(finer, x, y, plan, *inputs[1:])
        xp, (cost, a, b), (_, f, g) = namespace(plan), inputs, outputs
        if type(cost) is not np.ndarray or not (a.all() and b.all()):
            logits, gains = (g[..., None, :] - cost) / epsilon, upstream - y[..., None, :]
            empty_x = _first_mass(logits, gains, b[..., None, :] > 0, -1)
            logits, gains = (f[..., None] - cost) / epsilon, upstream - x[..., None]
            empty_y = _first_mass(logits, gains, a[..., None] > 0, -2)
            x, y = xp.where(a > 0, x, empty_x), xp.where(b > 0, y, empty_y)
        return gradient, *_for_equal_totals(x, y, b)


@dataclass(frozen=True)
class _Value(_Converged):
    """The dual value, whose error is of second order in that of the sums."""

    def forward(self, *inputs: Array) -> Arrays:
        settings = self.settings
        plan, f, g = _solve(Request("potentials", settings), *inputs)
        xp = namespace(plan)
        if settings.on_failure == "nan":  # infinite sums would make NumPy warn
            inputs = inputs[0], *[blank(xp.isnan(f[..., 0]), x, 0.0) for x in inputs[1:]]
        a, b = reference.full_sums(settings, *inputs)
        f, g = _slope(f, settings.row_rho), _slope(g, settings.col_rho)
        mass = xp.sum(plan if settings.is_unbalanced else a, axis=(-2, -1))
        value = xp.sum(a[..., 0] * f, axis=-1) + xp.sum(b[..., 0, :] * g, axis=-1)
        return value - settings.epsilon * mass, plan, f, g

    def _gradients(
        self, upstream: Array, inputs: Arrays, outputs: Arrays, wanted: tuple[bool, ...]
    ) -> Arrays:
        (_, *sums), (_, plan, f, g) = inputs, outputs
        upstream, xp = upstream[..., None], namespace(plan)
        if not sums:
            return (upstream[..., None] * plan,)
        if not self.settings.is_unbalanced:
            f, g = _for_equal_totals(f, g, sums[1])
        slopes = zip(sums, (f, g), strict=True)
        return upstream[..., None] * plan, *[xp.where(s > 0, upstream * x, 0.0) for s, x in slopes]


def _slope(potential: Array, rho: float) -> Array:
    """Of the value, in a sum."""
    if rho == math.inf:
        return potential
    xp = namespace(potential)
    return -rho * xp.expm1(potential / -rho)


@dataclass(frozen=True)
class _Truncated(ReferenceRule):
    """The plan after a fixed number of steps."""

    settings: Settings

    def reference(self, *inputs: Array) -> Array:
        return reference.truncated_plan(self.settings, *inputs)

    def forward(self, *inputs: Array) -> Arrays:
        return on_host(Request("plan", self.settings), *inputs)

    def backward(
        self, upstream: Array, inputs: Arrays, outputs: Arrays, wanted: tuple[bool, ...]
    ) -> Arrays:
        return on_host(Request("gradients", self.settings), upstream, *inputs)[: len(inputs)]
