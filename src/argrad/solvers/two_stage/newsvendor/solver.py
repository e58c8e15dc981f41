"""Solves batches of newsvendor instances, and differentiates their orders."""

from collections import defaultdict
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from argrad._runtime.answers import STALLED, Answers, Floats, Integers, Status
from argrad._runtime.jit import compiled, step
from argrad._runtime.pacing import run_rows
from argrad.solvers.knapsack.solver import KnapsackSolver
from argrad.solvers.two_stage.newsvendor.segments import (
    Segments,
    Sorting,
    allocate_segments,
    list_segments,
)
from argrad.solvers.two_stage.newsvendor.simplex import (
    ROUNDING,
    Simplex,
    allocate_simplex,
    find_limits,
    maximize,
)
from argrad.solvers.two_stage.newsvendor.whole_units import list_bundles, round_if_whole

_NS_PER_ENTRY = 8
_KNAPSACKS_AT_ONCE = 256


class Instances(NamedTuple):
    """Valid data. The first axis of each array has an entry for each row, or one for all."""

    scenarios: Floats  # (rows, scenarios, products)
    probabilities: Floats  # (rows, scenarios)
    underage: Floats  # (rows, products)
    overage: Floats  # (rows, products)
    weights: Floats  # (rows, resources, products)
    capacity: Floats  # (rows, resources)


def solve(instances: Instances, rows: int, integer: bool) -> tuple[Answers, Integers]:
    """The orders, and each row's basis: a product, or a slack counted on from the products."""
    is_single = instances.scenarios.dtype == np.float32
    kinds = (np.float32 if is_single else np.float64, *[np.float64] * 5)
    batch = Instances(*map(_for_kernel, instances, kinds))
    answers = Answers(np.empty((rows, batch.underage.shape[1])))
    bases = np.empty((rows, batch.capacity.shape[1]), np.int64)

    def work(start: int, stop: int, _deadline_at: int) -> int:
        _solve_rows(batch, integer, start, stop, answers.solutions, bases, answers.status)
        return stop

    if rows:
        run_rows(work, rows, batch.scenarios[0].size * _NS_PER_ENTRY * (1 + bases.shape[1]), 4)
    fractional = np.flatnonzero(answers.status == STALLED)
    for start in range(0, len(fractional), _KNAPSACKS_AT_ONCE):
        _pack(batch, fractional[start : start + _KNAPSACKS_AT_ONCE], answers)
    answers.all_optimal = bool((answers.status == Status.OPTIMAL).all())
    return answers, bases


def pull_back(
    upstream: Floats, instances: Instances, orders: Floats, bases: Integers
) -> dict[str, Floats]:
    """The gradients of `upstream @ orders`, with a row for each instance.

    A nonbasic order follows the scenario that it equals, or several in equal shares, and the basic
    ones take up the difference. Prices and probabilities move an order only by jumps.
    """
    (rows, products), resources = orders.shape, bases.shape[1]
    slacks = np.broadcast_to(np.eye(resources), (rows, resources, resources))
    weights = np.broadcast_to(instances.weights, (rows, resources, products))
    basic = np.take_along_axis(np.concatenate([weights, slacks], 2), bases[:, None], 2)
    padded = np.hstack([upstream, np.zeros((rows, resources))])
    duals = np.linalg.solve(basic.mT, np.take_along_axis(padded, bases, 1)[..., None])
    padded[:, :products] -= (duals * weights).sum(1)
    np.put_along_axis(padded, bases, 0.0, 1)
    is_followed = instances.scenarios == orders[:, None]
    is_followed &= instances.probabilities[..., None] > 0
    shares = padded[:, :products] * (orders > 0) / np.maximum(is_followed.sum(1), 1)
    return {
        "scenarios": np.multiply(is_followed, shares[:, None], dtype=instances.scenarios.dtype),
        "weights": -duals * orders[:, None],
        "capacity": duals[..., 0],
    }


def _for_kernel(x: Floats, dtype: type) -> Floats:
    """Numba would compile again for each mix of writable and read-only arrays."""
    view: Floats = np.ascontiguousarray(x if x.strides[0] else x[:1], dtype).view()
    view.setflags(write=False)
    return view


@step
def _own(x: Floats, row: int) -> int:
    return min(row, len(x) - 1)


@compiled
def _allocate(batch: Instances, integer: bool) -> tuple[Floats, Segments, Sorting, Simplex]:
    (_, scenarios, products), resources = batch.scenarios.shape, batch.capacity.shape[1]
    segments, sorting = allocate_segments(products + resources, scenarios, integer)
    return np.empty(products), segments, sorting, allocate_simplex(products, resources)


@step
def _relax(
    batch: Instances, row: int, integer: bool, space: tuple[Floats, Segments, Sorting, Simplex]
) -> bool:
    limits, segments, sorting, simplex = space
    d, p, u, o, w, c = batch
    demand, prices = (d[_own(d, row)], p[_own(p, row)]), (u[_own(u, row)], o[_own(o, row)])
    weights, capacity = w[_own(w, row)], c[_own(c, row)]
    find_limits(weights, capacity, integer, limits)
    list_segments(*demand, *prices, limits, integer, sorting, segments)
    return maximize(weights, capacity, segments, simplex)


@compiled
def _solve_rows(
    batch: Instances,
    integer: bool,
    start: int,
    stop: int,
    orders: Floats,
    bases: Integers,
    status: Integers,
) -> None:
    """A row that is left with a fractional order gets the status STALLED."""
    space = _allocate(batch, integer)
    simplex, w, c = space[3], batch.weights, batch.capacity
    for row in range(start, stop):
        is_solved = _relax(batch, row, integer, space)
        status[row] = Status.OPTIMAL.value if is_solved else Status.FAILED.value
        for j in range(orders.shape[1]):
            orders[row, j] = simplex.values[j] if is_solved else np.nan
        for i in range(bases.shape[1]):
            bases[row, i] = simplex.basis[i]
        weights, capacity = w[_own(w, row)], c[_own(c, row)]
        if (
            integer
            and is_solved
            and not round_if_whole(weights, capacity, simplex.values, orders[row])
        ):
            status[row] = STALLED


@compiled
def _bundles(batch: Instances, row: int, integer: bool, least: Floats) -> Floats:
    """Padded with empty ones to a multiple of 32, so that many rows have one size."""
    _, segments, _, simplex = space = _allocate(batch, integer)
    _relax(batch, row, integer, space)
    count = list_bundles(segments, simplex, least, np.empty((3, 1)))
    bundles = np.zeros((3, 32 * (1 + count // 32)))
    list_bundles(segments, simplex, least, bundles)
    return bundles


@lru_cache(maxsize=64)
def _knapsacks(resources: int, items: int) -> KnapsackSolver:
    return KnapsackSolver(np.zeros((resources, items)), np.zeros(resources), None)


def _pack(batch: Instances, fractional: Integers, answers: Answers) -> None:
    """Finish these rows, each as a knapsack of the bundles above its least orders."""
    by_size: dict[int, dict[int, Floats]] = defaultdict(dict)
    for row in fractional.tolist():
        bundles = _bundles(batch, row, True, answers.solutions[row])
        by_size[bundles.shape[1]][row] = bundles
    for size, group in by_size.items():
        rows, (owners, units, profits) = list(group), np.stack(list(group.values()), 1)
        weights, capacity = (x.take(rows, 0, mode="clip") for x in batch[-2:])
        orders, owners = answers.solutions[rows], owners.astype(np.int64)
        loads = np.take_along_axis(weights, owners[:, None], 2) * units[:, None]
        room = np.maximum(capacity * ROUNDING - (weights * orders[:, None]).sum(2), 0)
        packed = _knapsacks(capacity.shape[1], size).solve(-profits, (loads, room))
        np.add.at(orders, (np.arange(len(rows))[:, None], owners), units * packed.solutions)
        answers.solutions[rows], answers.status[rows] = orders, packed.status
        answers.causes |= {rows[at]: cause for at, cause in packed.causes.items()}
