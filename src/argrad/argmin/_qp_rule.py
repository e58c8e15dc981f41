"""The minimiser of a quadratic program as a function with a gradient rule.

If Qu + A'v = g and Au = 0 over the active constraints, a loss with gradient g in x has

    dq = -u,    db = v,    dQ = -(ux' + xu') / 2,    dA = -(yu' + vx').
"""

import math
from functools import lru_cache
from typing import Any

import numpy as np

from argrad import errors
from argrad._arrays import Array, Output, Smooth, backend_of
from argrad.solvers.answers import Status
from argrad.solvers.quadratic.programs import MATRICES, NAMES, Layout, Pattern, Programs
from argrad.solvers.quadratic.state import NOT_CONVEX, NOT_UNIQUE, UNSOLVED

_OPTIMAL = Status.OPTIMAL.value
_FAILURES: dict[int, tuple[type[errors.ArgradError], str]] = {
    Status.INFEASIBLE: (errors.InfeasibleError, "is infeasible: no x meets all its constraints."),
    Status.UNBOUNDED: (
        errors.UnboundedError,
        "is unbounded: the objective falls without end along a direction in which Q has no "
        "curvature. Bound x, or add a multiple of the identity to Q.",
    ),
    NOT_CONVEX: (
        errors.InputError,
        "has a Q that is not positive semidefinite. Build it as a product F @ F.T.",
    ),
    Status.FAILED: (
        errors.SolverError,
        "could not be solved: no answer passed the check of its KKT conditions. Bring the "
        "variables to like scales, or add a multiple of the identity to Q.",
    ),
}


class QuadraticRule(Smooth):
    """Its settings are (job, the places in NAMES of its inputs as digits, *layout).

    The first input is q, with the whole batch's shape, and the others have as many dimensions of
    batch. The object holds what a framework cannot: sparse patterns, and unrounded constants.
    """

    def __init__(self, constants: dict[int, Any], patterns: dict[int, Pattern]) -> None:
        self.constants, self.patterns = constants, patterns

    def forward(self, settings: tuple[Any, ...], *inputs: Array) -> tuple[Array, ...]:
        """x, and the records as integers, which no framework rounds."""
        layout = Layout(*settings[2:])
        outputs = (Output((layout.n,)), Output((2 * layout.width,), integer=True))
        return self.call(settings, inputs, outputs)

    def call(self, settings: Any, arrays: Any, outputs: Any) -> tuple[Array, ...]:
        backend = backend_of(arrays[0])
        if backend.xp is np:
            return self._serve(settings, arrays)
        request = " ".join([str(setting) for setting in settings])
        return tuple(backend.host_call(self, request, arrays, 1, outputs))

    def backward(
        self, settings: tuple[Any, ...], wanted: tuple[bool, ...], *arrays: Array
    ) -> tuple[Array, ...]:
        upstream, *inputs, _, records = arrays
        backend, given = backend_of(upstream), [int(digit) for digit in settings[1]]
        n, first, m = settings[2:5]
        places = [i for i, which in enumerate(given) if which in MATRICES]
        (found,) = self.call(
            ("back", "1" + "".join([settings[1][i] for i in places]), *settings[2:]),
            (upstream, *[inputs[i] for i in places], records),
            (Output((4 * n + 2 * m,)),),
        )
        dq, v = found[..., :n], found[..., n : n + m]
        x, y = found[..., 3 * n + m : 4 * n + m], found[..., 4 * n + m :]
        spans = {3: (n, n + first), 5: (n + first, n + m), 1: (0, n)}
        spans |= {6: (n + m, 2 * n + m), 7: (2 * n + m, 3 * n + m)}
        gradients: list[Array] = []
        for which, like, is_wanted in zip(given, inputs, wanted, strict=True):
            if not is_wanted:
                gradients.append(None)
                continue
            if which in MATRICES:
                rows = slice(0, first) if which == 2 else slice(first, m)
                left = (y[..., rows], -v[..., rows]) if which else (x / 2, dq / 2)
                gradient = _outer_sum(backend.xp, left, (dq, x), like, self.patterns.get(which))
            else:
                gradient = _sum_to(backend.xp, found[..., slice(*spans[which])], like.shape)
            gradients.append(backend.cast(gradient, like.dtype))
        return tuple(gradients)

    def run_on_host(self, request: str, *arrays: Array) -> tuple[Array, ...]:
        return self._serve(_parse(request), arrays)

    def _serve(self, settings: tuple[Any, ...], arrays: Any) -> tuple[Array, ...]:
        job, layout, q = settings[0], Layout(*settings[2:]), arrays[0]
        given = self.constants | dict(zip(map(int, settings[1]), arrays, strict=False))
        batch = q.shape[:-1]
        programs = Programs(layout, batch, [given.get(i) for i in range(8)], self.patterns)
        if job == "back":
            results: Any = (_pull_back(programs, arrays[-1], q.dtype),)
        else:
            records, status = programs.solve(job == "raise")
            if job == "raise" and np.count_nonzero(status != _OPTIMAL):
                raise _failure(programs, status)
            rest = (
                _report(programs, records, status) if job == "info" else (records.view(np.int32),)
            )
            results = (layout.parts(records)[0].astype(q.dtype), *rest)
        return tuple([result.reshape(batch + result.shape[1:]) for result in results])


@lru_cache(256)
def _parse(request: str) -> tuple[Any, ...]:
    job, given, *layout = request.split()
    return job, given, *map(int, layout)


def _sum_to(xp: Any, gradient: Array, shape: tuple[int, ...]) -> Array:
    axes = tuple([axis for axis, size in enumerate(shape) if size != gradient.shape[axis]])
    return xp.sum(gradient, axis=axes, keepdims=True) if axes else gradient


def _outer_sum(xp: Any, left: Any, right: Any, like: Array, pattern: Pattern | None) -> Array:
    """The sum of two outer products, and over the rows that share the matrix `like`."""
    if pattern:
        i, j = pattern[:2]
        entries = left[0][..., i] * right[0][..., j] + left[1][..., i] * right[1][..., j]
        return _sum_to(xp, entries, like.shape)
    batch = left[0].shape[:-1]
    shared = [axis for axis, size in enumerate(batch) if size != like.shape[axis]]
    sides = [xp.concat((a[..., None, :], b[..., None, :]), axis=-2) for a, b in (left, right)]
    if shared:
        order = (*[a for a in range(len(batch)) if a not in shared], *shared, -2, -1)
        terms = 2 * math.prod([batch[axis] for axis in shared])
        sides = [
            xp.reshape(
                xp.permute_dims(side, tuple([axis % side.ndim for axis in order])),
                (*like.shape[:-2], terms, side.shape[-1]),
            )
            for side in sides
        ]
    return sides[0].mT @ sides[1]


def _pull_back(programs: Programs, packed: Array, dtype: Any) -> Array:
    """For each row: -u, v, the gradients in lower and upper, x and y. Zeros if it has failed."""
    layout = programs.layout
    records = packed.reshape(programs.rows, 2 * layout.width)
    records = (records if records.strides[1] == 4 else records.copy()).view(np.float64)
    gradients, status = programs.pull_back(records)
    if np.count_nonzero(status == NOT_UNIQUE):
        index = _index(int(np.argmax(status == NOT_UNIQUE)), programs.batch)
        raise errors.DerivativeError(
            f"{errors.row_name(index)} has many minimisers, and the loss differs among them, so "
            "it has no gradient. Add a small multiple of the identity to Q.",
            index,
        )
    (x, y, side), n, m = layout.parts(records), layout.n, layout.m
    at_upper = gradients[:, n + m :] * (side[:, m:] > 0)
    gradients[:, n + m :] -= at_upper
    found = np.concatenate((gradients, at_upper, x, y[:, :m]), axis=1, dtype=dtype)
    found[records[:, 0] == UNSOLVED] = 0
    return found


def _report(programs: Programs, records: Array, status: Array) -> tuple[Array, ...]:
    """The status, y, side and degeneracy of each row."""
    layout, (_, q, *_, lower, upper) = programs.layout, programs.arrays
    x, y, side = layout.parts(records)
    weak = ((side != 0) & (y == 0)).reshape(*programs.batch, y.shape[1])
    weak[..., layout.inequalities : layout.m] = False
    if lower is not None and upper is not None:
        weak[..., layout.m :] &= lower != upper
    degenerate = weak.any(-1).reshape(len(x)) | programs.are_singular(records)
    status = np.where(status == NOT_CONVEX, Status.INVALID_DATA, status)
    return y.astype(q.dtype), *[part.astype(np.int32) for part in (status, side, degenerate)]


def _index(row: int, batch: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(int(i) for i in np.unravel_index(row, batch))


def _failure(programs: Programs, status: Array) -> errors.ArgradError:
    row = int(np.argmax(status != _OPTIMAL))
    kind, reason = _FAILURES.get(status[row]) or (errors.InputError, _invalid(programs, row))
    index = _index(row, programs.batch)
    remedy = 'Pass on_failure="nan" to get NaN for such rows.'
    return kind(f"{errors.row_name(index)} {reason} {remedy}", index)


def _invalid(programs: Programs, row: int) -> str:
    from argrad.solvers.quadratic.sparse import find_invalid

    which, value = find_invalid(programs.instance(row)) or (0, np.inf)
    return (
        f"has {value} in {NAMES[which]}: all numbers must be finite, except -inf in lower and "
        "+inf in b_ub and upper."
    )
