"""`Newsvendor` against its extensive form in Gurobi, one thread each, for each instance."""

from functools import partial

import gurobipy
import numpy as np

import argrad as ag
from argrad.problems import Newsvendor
from benchmarks.harness import Race

PRODUCTS = 19  # with 100 scenarios, the most that pip's licence takes
LINEAR = {
    "dual": {"Method": 1, "Presolve": 0},
    "primal": {"Method": 0, "Presolve": 0},
    "cold": {"LPWarmStart": 0},
}
INTEGER = {"default": {}, "bare": {"Presolve": 0, "Cuts": 0, "Heuristics": 0}}


def build(products, scenarios, resources, integer, rows):
    """Demand that differs by instance, and capacities that hold about its mean."""
    rng = np.random.default_rng(0)
    means = rng.uniform(20, 80, products)
    demand = means * rng.lognormal(0, 0.2, (rows, 1, products))
    demand = demand * rng.gamma(8, 1 / 8, (rows, scenarios, products))
    weights = rng.uniform(0.5, 2, (resources, products)).round(2)
    prices = rng.uniform(3, 9, products), rng.uniform(0.5, 2, products)
    return Newsvendor(*prices, weights, weights @ means, integer), demand


def gurobi(plan, demand, settings):
    """One persistent model, of which only the right-hand sides change. It has no variables for the
    surplus, which follows from the order and the shortage.
    """
    gurobipy.setParam("OutputFlag", 0)
    model, (_, count, products) = gurobipy.Model(), demand.shape
    for name, value in {"MIPGap": 0, "MIPGapAbs": 0, "Threads": 1, **settings}.items():
        model.setParam(name, value)
    orders = model.addMVar(products, obj=plan.overage, vtype="I" if plan.integer else "C")
    short = model.addMVar((count, products), obj=(plan.underage + plan.overage) / count)
    rows = [row for own in model.addConstr(short + orders >= 0).tolist() for row in own]
    model.addConstr(plan.weights @ orders <= plan.capacity)
    variables = orders.tolist()

    def solve(scenarios):
        model.setAttr("RHS", rows, scenarios.ravel().tolist())
        model.optimize()
        return model.getAttr("X", variables)

    return lambda: np.array([solve(scenarios) for scenarios in demand])


def one_by_one(plan, demand):
    return np.array([plan.solve(scenarios) for scenarios in demand])


def race(name, case, call=Newsvendor.solve):
    plan, demand = build(PRODUCTS, *case)
    settings = INTEGER if plan.integer else LINEAR
    peers = {"Gurobi": {key: gurobi(plan, demand, x) for key, x in settings.items()}}
    return Race(name, partial(call, plan, demand), peers, None, 1e-6, len(demand))


def races():
    ag.set_threads(1)
    for resources, limits in (1, "1 capacity"), (3, "3 capacities"):
        for count, rows in (10, 256), (30, 64), (100, 16):
            yield race(f"a batch, {limits}, {count} scenarios", (count, resources, False, rows))
        yield race(f"whole units, {limits}, 10 scenarios", (10, resources, True, 32))
    yield race("a call for each, 1 capacity, 10 scenarios", (10, 1, False, 64), one_by_one)
    plan, demand = Newsvendor(6, 1), build(105, 900, 1, False, 16)[1]
    peers = {"np.quantile": {"": partial(np.quantile, demand, 6 / 7, 1, method="inverted_cdf")}}
    yield Race(
        "105 products, no capacity, 900 scenarios", partial(plan.solve, demand), peers, units=16
    )
    ag.set_threads(None)
