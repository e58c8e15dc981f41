"""The minimiser of a quadratic program as a function with a gradient rule.

If Qu + A'v = g and Au = h over the active constraints, a loss with gradients g in x and h in y has

    dq = -u,    db = v,    dQ = -(ux' + xu') / 2,    dA = -(yu' + vx').
"""

import math
from dataclasses import dataclass
from functools import lru_cache
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from argrad import errors
from argrad._bridge import Array, HostCall, HostObject, Output, Rule, backend_of
from argrad._bridge.shapes import Shape, sum_to
from argrad._runtime.answers import Floats, Integers, Status
from argrad.argmin._arguments import product
from argrad.solvers.qp.gradients import are_singular, pull_back
from argrad.solvers.qp.plan import LINEAR, LOWER, UPPER
from argrad.solvers.qp.programs import MATRICES, NAMES, Arrays, Layout, Pattern, Programs
from argrad.solvers.qp.solver import solve
from argrad.solvers.qp.state import HEAD, NOT_CONVEX

_OPTIMAL = Status.OPTIMAL.value
_FAILURES: dict[int, tuple[type[errors.ArgradError], str]] = {
    Status.INFEASIBLE: (errors.InfeasibleError, "is infeasible: no x meets all its constraints."),
    Status.UNBOUNDED: (
        errors.UnboundedError,
        "is unbounded: the objective decreases without limit along a direction in which Q has no "
        "curvature. Bound x, or add a multiple of the identity to Q.",
    ),
    NOT_CONVEX: (
        errors.InputError,
        "has a Q that is not positive semidefinite. Build it as a product F @ F.T.",
    ),
    Status.FAILED: (
        errors.SolverError,
        "could not be solved: no answer passed the check of its KKT conditions. It is too "
        "ill-conditioned: add a small multiple of the identity to Q, lower a huge penalty, or "
        "write inf for a huge bound that stands in for none.",
    ),
}


class Settings(NamedTuple):
    """What a call fixes."""

    job: str  # "raise" or "nan", as `on_failure`; "info"; or "adjoint"
    given: tuple[int, ...]  # for each input, its place in NAMES
    layout: Layout


class HostData(HostObject):
    """What a framework cannot hold: sparse patterns, and constants that it would round."""

    def __init__(self, constants: Arrays, patterns: dict[int, Pattern]) -> None:
        self.constants, self.patterns = constants, patterns


@dataclass(frozen=True)
class QuadraticRule(Rule):
    """Its first input is q, with the shape of the whole batch."""

    settings: Settings
    held: HostData

    def forward(self, *inputs: Array) -> tuple[Array, ...]:
        return _solve(self.settings, self.held, *inputs)

    def backward(
        self,
        upstream: Array,
        inputs: tuple[Array, ...],
        outputs: tuple[Array, ...],
        wanted: tuple[bool, ...],
    ) -> tuple[Array, ...]:
        (job, _, layout), (adjoint, places, parts) = self.settings, _adjoint_of(self.settings)
        backend, n = backend_of(upstream), layout.n
        g, *h = (upstream[..., :n], upstream[..., n:]) if job == "info" else (upstream,)
        (pairs,) = _solve(adjoint, self.held, g, *[inputs[i] for i in places], *h, outputs[-1])
        gradients: list[Array] = []
        for x, is_wanted, (which, index) in zip(inputs, wanted, parts, strict=True):
            if not is_wanted:
                gradient = None
            elif which not in MATRICES:
                gradient = sum_to(pairs[index], x.shape)
            elif pattern := self.held.patterns.get(which):
                terms = pairs[index][..., pattern.rows] * pairs[..., pattern.columns]
                gradient = sum_to(terms.sum(-2), x.shape)
            else:
                grouped = _group(backend.xp, pairs, x.shape[:-2])
                gradient = product(grouped[index].mT, grouped[..., :n])
            gradients.append(backend.cast(gradient, x.dtype) if is_wanted else None)
        return tuple(gradients)


def _solve(settings: Settings, held: HostData, *inputs: Array) -> tuple[Array, ...]:
    backend, arrays = backend_of(inputs[0]), list(inputs)
    if backend.xp is not np:
        # vmap puts a dimension before all others, so each input needs all of the batch's.
        for i, which in enumerate(settings.given):
            rank = inputs[0].ndim + (which in MATRICES and which not in held.patterns)
            arrays[i] = arrays[i][(None,) * (rank - arrays[i].ndim)]
    return backend.call_host(_Solve(settings, held), *arrays)


@dataclass(frozen=True)
class _Solve(HostCall):
    """x and what the job adds, or for "adjoint" the pairs that gradients are made of."""

    settings: Settings
    held: HostData

    def outputs(self, shape: Shape) -> tuple[Output, ...]:
        job, _, layout = self.settings
        n, m, flag = layout.n, layout.m, Output(integer=True)
        if job == "adjoint":
            return (Output((2, m + 3 * n)),)
        records = Output((2 * layout.width,), integer=True)  # no framework rounds integers
        if job == "info":
            return Output((m + 2 * n,)), flag, Output((m + n,), integer=True), flag, records
        return Output((n,)), records

    def __call__(self, *arrays: Array) -> tuple[Array, ...]:
        job, given, layout = self.settings
        batch, dtype = arrays[0].shape[:-1], arrays[0].dtype
        named = self.held.constants | dict(zip(given, arrays, strict=False))
        programs = Programs(layout, batch, named, self.held.patterns)
        if job == "adjoint":
            pairs = _pull_back(programs, *arrays[len(given) :][::-1])
            results: tuple[Array, ...] = (pairs.astype(dtype, copy=False),)
        else:
            records, status = solve(programs, job == "raise")
            if job == "raise" and status is not None:
                raise _failure(programs, status)
            point = records[:, HEAD : HEAD + layout.n + (job == "info") * (layout.m + layout.n)]
            flags = _report(programs, records, status) if job == "info" else ()
            results = (point.astype(dtype), *flags, records.view(np.int32))
        if len(batch) == 1:
            return results
        return tuple([result.reshape(batch + result.shape[1:]) for result in results])


@lru_cache(256)
def _adjoint_of(settings: Settings) -> tuple[Settings, list[int], list[tuple[int, Any]]]:
    """The settings of the adjoint solve, and the places of the inputs that it may need.

    Last, for each input, its place in NAMES and the index of its part of the pairs.
    """
    _, given, (n, first, m, *_) = settings
    edges, parts = (n, 2 * n, 2 * n + first, 2 * n + m, 3 * n + m), []
    for which in given:
        part = slice(0, n) if which == LINEAR else slice(*edges[which // 2 : which // 2 + 2])
        row = () if which in MATRICES else (int(which not in (LINEAR, LOWER)),)
        parts.append((which, (..., *row, part)))
    places = [i for i, which in enumerate(given) if which in MATRICES]
    needed = tuple([which for which in given if which in (LINEAR, *MATRICES)])
    return Settings("adjoint", needed, settings.layout), places, parts


def _group(xp: ModuleType, pairs: Array, own: tuple[int, ...]) -> Array:
    """Stack the pairs of the rows that share a matrix, so that one product sums over them."""
    *batch, _, width = pairs.shape
    if not own:
        return pairs.reshape((2 * math.prod(batch), width))
    shared = list(range(len(batch) - len(own)))
    shared += [axis for axis, size in enumerate(own, len(shared)) if size != batch[axis]]
    kept = [axis for axis in range(len(batch)) if axis not in shared]
    pairs = xp.permute_dims(pairs, (*kept, *shared, len(batch), len(batch) + 1))
    return pairs.reshape((*own, 2 * math.prod([batch[axis] for axis in shared]), width))


def _pull_back(programs: Programs, packed: Floats, h: Floats | None = None) -> Floats:
    records = packed.reshape(programs.rows, packed.shape[-1])
    records = (records if records.strides[1] == 4 else records.copy()).view(np.float64)
    h = None if h is None else h.reshape(len(records), h.shape[-1])
    pairs, flat = pull_back(programs, records, h)
    if flat:
        index = errors.index_at(flat[0], programs.batch)
        raise errors.DerivativeError(
            f"{errors.row_name(index)} has many minimisers or multipliers, and the loss differs "
            "among them, so it has no gradient. Add a small multiple of the identity to Q; for "
            "multipliers, remove the constraints that repeat others.",
            index,
        )
    return pairs


def _report(programs: Programs, records: Floats, status: Integers | None) -> tuple[Integers, ...]:
    """The status, side and degeneracy of each row."""
    layout, arrays = programs.layout, programs.arrays
    _, y, side = layout.parts(records)
    weak = ((side != 0) & (y == 0)).reshape(*programs.batch, y.shape[1])
    weak[..., layout.inequalities : layout.m] = False
    weak[..., layout.m :] &= arrays.get(LOWER, -np.inf) != arrays.get(UPPER, np.inf)
    degenerate = weak.any(-1).reshape(len(y))
    degenerate |= are_singular(programs, records, ~degenerate)
    status = np.full(len(y), _OPTIMAL) if status is None else status
    status[status == NOT_CONVEX] = Status.INVALID_DATA
    return tuple([x.astype(np.int32) for x in (status, side, degenerate)])


def _failure(programs: Programs, status: Integers) -> errors.ArgradError:
    row = int(np.argmax(status != _OPTIMAL))
    kind, reason = _FAILURES.get(status[row]) or (errors.InputError, _invalid(programs, row))
    index = errors.index_at(row, programs.batch)
    return kind(f"{errors.row_name(index)} {reason} {errors.NAN_REMEDY}", index)


def _invalid(programs: Programs, row: int) -> str:
    from argrad.solvers.qp.fallback import find_invalid

    which, value = find_invalid(programs.instance(row)) or (0, np.inf)
    return (
        f"has {value} in {NAMES[which]}: all numbers must be finite, except -inf in lower and "
        "+inf in b_ub and upper."
    )
