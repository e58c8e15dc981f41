"""Seeded newsvendors against their extensive form in HiGHS. Ours gets them in awkward units."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.optimize import milp

from argrad.problems import Newsvendor


class Case(NamedTuple):
    scenarios: np.ndarray
    probabilities: np.ndarray
    underage: np.ndarray
    overage: np.ndarray
    weights: np.ndarray
    capacity: np.ndarray
    integer: bool

    def cost(self, orders):
        excess = orders - self.scenarios
        costs = np.maximum(-excess, 0) @ self.underage + np.maximum(excess, 0) @ self.overage
        return np.average(costs, weights=self.probabilities)


def draw(seed):
    rng = np.random.default_rng(seed)
    n, count, resources = rng.integers(1, 20), rng.integers(1, 24), rng.choice([1, 1, 2, 3, 5, 9])
    integer = seed % 3 == 0

    def either(*options):
        return options[rng.integers(len(options))]

    def sparsely(x):
        return x * (rng.random(x.shape) < either(1, 1, 0.9, 0.4))

    def wide(*shape):
        return 10 ** rng.uniform(-2, 2, shape)

    size = count, n
    scenarios = either(rng.integers(-2, 9, size), rng.normal(8, 6, size), wide(*size), wide(n))
    probabilities = sparsely(either(np.ones(count), np.ones(count), rng.random(count), wide(count)))
    probabilities[0] += not probabilities.any()
    underage, overage = (sparsely(either(np.full(n, x), rng.random(n), wide(n))) for x in (9, 1))
    shape = min(resources, 3) if integer else resources, n
    kinds = np.ones(shape), rng.integers(1, 4, shape), rng.random(shape).round(1), wide(*shape)
    weights = sparsely(either(*kinds, rng.random(shape)))
    scenarios = np.broadcast_to(scenarios, size).astype(float)
    capacity = weights @ abs(scenarios).mean(0) * rng.uniform(0, 1.5, len(weights))
    capacity = either(capacity, capacity.round())
    capacity[rng.random(len(capacity)) < 0.05] = either(0, np.inf)
    return Case(scenarios, probabilities, underage, overage, weights, capacity, integer)


def extensive_form(case):
    """The best orders. Each scenario and product has a variable for its shortage."""
    (count, n), odds = case.scenarios.shape, case.probabilities / case.probabilities.sum()
    orders = sparse.kron(np.ones((count, 1)), sparse.eye(n))
    matrix = sparse.bmat([[orders, sparse.eye(count * n)], [sparse.csr_array(case.weights), None]])
    lower = np.append(case.scenarios, np.full(len(case.capacity), -np.inf))
    upper = np.append(np.full(count * n, np.inf), case.capacity)
    return milp(
        1e3 * np.append(case.overage, np.outer(odds, case.underage + case.overage)),
        constraints=(matrix, lower, upper),
        integrality=np.append(np.full(n, case.integer), np.zeros(count * n)),
        options={"mip_rel_gap": 0},
    ).x[:n]


def faults(seed):
    case, rng = draw(seed), np.random.default_rng([seed, 1])
    (resources, n), span = case.weights.shape, 9 * (seed % 2)
    money, odds = 10.0 ** rng.integers(-span, span + 1, 2)
    room = 10.0 ** rng.integers(-span, span + 1, resources)
    units = np.ones(n) if case.integer else 10.0 ** rng.integers(-span, span + 1, n)
    prices = case.underage * money / units, case.overage * money / units
    limits = case.weights * room[:, None] / units, case.capacity * room
    plan = Newsvendor(*prices, *limits, case.integer)
    orders = plan.solve(case.scenarios * units, case.probabilities * odds) / units
    theirs = extensive_form(case)
    ours, best = case.cost(orders), case.cost(theirs.round() if case.integer else theirs)
    checks = {
        f"costs {ours}, not {best}": abs(ours - best) <= 1e-8 * max(case.cost(0 * orders), 1),
        "has a negative order": (orders >= 0).all(),
        "exceeds a capacity": (case.weights @ orders <= case.capacity * (1 + 1e-11)).all(),
        "has a fractional order": not case.integer or not (orders % 1).any(),
    }
    return [fault for fault, holds in checks.items() if not holds]
