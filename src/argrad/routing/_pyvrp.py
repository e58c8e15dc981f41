"""An instance in PyVRP's terms. It takes integers, and has one range of penalties for all limits.

So each load and the time are scaled to one size. They are rounded so that no feasible plan is lost,
and by less than our own check allows.
"""

import math
import warnings
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from argrad._runtime.answers import Floats, Integers
from argrad.routing.instances import Instances
from argrad.routing.terms import Terms

_COST_BITS, _RATE_BITS = (
    34,
    10,
)  # of the dearest leg or vehicle; of a cost for each unit of distance
_TIME_BITS = 43  # of the horizon: PyVRP allows durations up to 2**44
_PENALTIES = 0.01, 1000  # for a whole capacity or horizon too much, in dearest legs
_NEVER = 2**63 - 1


def not_negative(one: Instances) -> Floats:
    """The distances, with the same best routes. A big M that dwarfs the rest is made smaller."""
    matrix = one.matrix()
    # Every plan has two edges at each node but the depot, so a node penalty changes no choice.
    toll = np.full(one.n, -matrix.min())
    toll[0] *= one.demands is None
    matrix += toll + toll[:, None]
    np.fill_diagonal(matrix, 0)
    enough = 2 * one.n * matrix.max(where=matrix < matrix.max(), initial=0.0)
    return np.minimum(matrix, enough) if enough else matrix


def integer_loads(demands: Floats, capacities: Floats, bits: int) -> tuple[Integers, Integers]:
    """Up to 2**bits, such that what fits still does, and no more than rounding besides."""
    capacities = np.minimum(capacities, 2 * demands.sum())
    shift = bits - math.frexp(capacities.max())[1]
    capacities = np.ldexp(capacities, shift) * (1 + 2**-49)
    demands = np.minimum(np.ldexp(demands, shift), capacities.max())
    return demands.astype(np.int64), capacities.astype(np.int64)


def _costs(one: Instances) -> tuple[Integers, list[dict[str, Any]]]:
    """The distances, and the costs of each kind of vehicle."""
    matrix, fleet = not_negative(one), one.all_terms.fleet
    rates, fixed = np.transpose([(x.distance_cost, x.fixed_cost) for x in fleet])
    rates = rates if rates.any() or fixed.any() else rates + 1
    shift = _COST_BITS - math.frexp(max(matrix.max() * rates.max(), fixed.max()))[1]
    unit = rates.max() / 2**_RATE_BITS if np.ptp(rates) else rates.max()
    kinds = [
        {"unit_distance_cost": round(rate / (unit or 1)), "fixed_cost": round(math.ldexp(x, shift))}
        for rate, x in zip(rates, fixed, strict=True)
    ]
    return np.rint(np.ldexp(matrix * unit, shift)).astype(np.int64), kinds


def _add_times(terms: Terms, nodes: list[dict[str, Any]], kinds: list[dict[str, Any]]) -> Integers:
    """Returns the durations."""
    assert terms.durations is not None
    origin, horizon = terms.span
    shift = _TIME_BITS - math.frexp(horizon)[1]

    def lasting(time: Any) -> Any:  # what is longer than the horizon breaks any limit that follows
        return np.minimum(np.ldexp(time, shift), 2.0 ** (_TIME_BITS + 1)).astype(np.int64)

    def limit(time: float) -> int:
        return int(lasting(time + terms.tolerance / 8)) + 1 if time <= horizon else _NEVER

    for node, (opens, closes), service in zip(nodes, terms.windows, terms.service, strict=True):
        node.update(tw_early=lasting(opens - origin), tw_late=limit(closes - origin))
        node.update(service_duration=lasting(service))
    for kind, vehicle in zip(kinds, terms.fleet, strict=True):
        start, end = np.subtract(vehicle.shift, origin)
        kind.update(tw_early=lasting(start), tw_late=limit(end))
        kind.update(shift_duration=limit(vehicle.max_duration))
    durations: Integers = lasting(terms.durations)
    durations[0, 1:] = lasting(terms.service[0] + terms.durations[0, 1:])
    return durations


def on_pyvrp(one: Instances, seconds: float | None, seed: int) -> list[list[int]] | None:
    """The customers of each route."""
    vrp, n, terms = import_module("pyvrp"), one.n, one.all_terms
    bits = _TIME_BITS if terms.span[1] else min(52, 61 - n.bit_length())
    (matrix, kinds), nodes = _costs(one), [dict[str, Any](delivery=[]) for _ in range(n)]
    for kind, vehicle in zip(kinds, terms.fleet, strict=True):
        kind.update(num_available=min(vehicle.count or n, n - 1), capacity=[])
    for load in zip(terms.loads.T, np.transpose([x.capacity for x in terms.fleet]), strict=True):
        demands, capacities = integer_loads(*load, bits)
        for node, demand in zip(nodes, demands.tolist(), strict=True):
            node["delivery"].append(demand)
        for kind, capacity in zip(kinds, capacities.tolist(), strict=True):
            kind["capacity"].append(capacity)
    durations = _add_times(terms, nodes, kinds) if terms.span[1] else np.zeros_like(matrix)
    data = vrp.ProblemData(
        [vrp.Location(0, 0) for _ in range(n)],
        [vrp.Client(node, **nodes[node]) for node in range(1, n)],
        [vrp.Depot(0)],
        [vrp.VehicleType(**kind) for kind in kinds],
        [matrix],
        [durations],
    )
    # Its own penalties, and its weight of waiting, suit costs, loads and times of like size.
    low, high = np.ldexp(_PENALTIES, _COST_BITS - bits)
    pace = matrix.mean() * max(x["unit_distance_cost"] for x in kinds) / (durations.mean() or 1)
    params = vrp.SolveParams(
        penalty=vrp.PenaltyParams(min_penalty=low, max_penalty=high),
        neighbourhood=vrp.search.NeighbourhoodParams(weight_wait_time=0.2 * pace),
    )
    run = partial(vrp.solve, data, seed=seed % 2**32, collect_stats=False, params=params)
    rounds = vrp.stop.MaxIterations(min(100 * n, 50_000))
    with warnings.catch_warnings(action="ignore", category=vrp.exceptions.PenaltyBoundWarning):
        best = run(vrp.stop.MaxRuntime(seconds) if seconds else rounds).best
        if not best.is_feasible() and kinds[0]["num_available"] == n - 1:
            # A vehicle for each customer is usually feasible, but a worse start than its own.
            alone = vrp.Solution(data, [[client] for client in range(n - 1)])
            best = run(vrp.stop.MaxIterations(100), initial_solution=alone).best
    if not best.is_feasible():
        return None
    return [[x.idx + 1 for x in route if x.is_client()] for route in best.routes()]
