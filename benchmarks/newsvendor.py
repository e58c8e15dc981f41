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


def races():
    ag.set_threads(1)
    for integer, rows in (False, 128), (True, 16):
        for resources in 1, 3:
            for count in 10, 30, 100:
                plan, demand = build(PRODUCTS, count, resources, integer, rows * 10 // count * 2)
                settings = INTEGER if integer else LINEAR
                peers = {"Gurobi": {key: gurobi(plan, demand, x) for key, x in settings.items()}}
                limits = "1 capacity" if resources == 1 else f"{resources} capacities"
                name = f"{'whole units, ' * integer}{limits}, {count} scenarios"
                yield Race(name, partial(plan.solve, demand), peers, None, 1e-6, len(demand))
    ag.set_threads(None)
