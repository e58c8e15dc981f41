"""`TwoStage` against Gurobi on the extensive form, one thread each, per instance.

Gurobi keeps one model, and gets only the numbers that change, worked out beforehand. The answers
that are compared are each instance's mean cost, or its CVaR.
"""

from functools import partial

import gurobipy
import numpy as np

import argrad as ag
from argrad.solvers.two_stage.extensive import ExtensiveForm, held
from argrad.solvers.two_stage.program import of_rows, placed
from benchmarks import recourse_models
from benchmarks.harness import Race

LINEAR = {
    "primal": {"Method": 0},
    "dual": {"Method": 1},
    "dual, presolved": {"Method": 1, "LPWarmStart": 0},
}
INTEGER = {
    "default": {},
    "no heuristics": {"Heuristics": 0},
    "bare": {"Presolve": 0, "Cuts": 0, "Heuristics": 0},
}


def gurobi(form, numbers, settings):
    """A run solves each row of `numbers`, and returns a list of the optimal values."""
    batch, first = len(numbers.costs), form.constraints(of_rows(numbers, 0))
    gurobipy.setParam("OutputFlag", 0)
    model = gurobipy.Model()
    for name, value in {"MIPGap": 0, "MIPGapAbs": 0, "Threads": 1, **settings}.items():
        model.setParam(name, value)
    costs, kinds = (
        of_rows(numbers, 0).costs,
        np.where(first.integer & (first.lower < first.upper), "I", "C"),
    )
    x = model.addMVar(len(costs), first.lower, first.upper, costs, kinds)
    senses = np.where(first.row_upper < np.inf, "<", ">")
    senses[first.row_lower == first.row_upper] = "="
    sides = np.where(numbers.row_upper < np.inf, numbers.row_upper, numbers.row_lower)
    rows = model.addMConstr(first.matrix, x, senses, np.atleast_2d(sides)[0])
    rows, x = np.array(rows.tolist()), np.array(x.tolist())

    def changing(values):
        values = np.broadcast_to(values, (batch, values.shape[-1]))
        at = np.flatnonzero((values != values[0]).any(axis=0))
        return at, values[:, at].tolist()

    fields = {"Obj": (x, numbers.costs), "LB": (x, numbers.lower), "UB": (x, numbers.upper)}
    fields["RHS"] = rows, sides
    changes = [(name, owners, *changing(values)) for name, (owners, values) in fields.items()]
    changes = [(name, list(owners[at]), values) for name, owners, at, values in changes if len(at)]
    at, entries = changing(numbers.entries)
    places = list(zip(rows[form.rows[at]], x[form.columns[at]], strict=True))
    now = list(x[: form.program.first_columns])

    def solve(instance):
        for name, owners, values in changes:
            model.setAttr(name, owners, values[instance])
        for (row, column), entry in zip(places, entries[instance], strict=True):
            model.chgCoeff(row, column, entry)
        model.optimize()
        model.getAttr("X", now)
        return model.ObjVal

    return lambda: [solve(instance) for instance in range(batch)]


def build(family, size, batch, count):
    rng = np.random.default_rng(0)
    plan, typical = family(size, rng)
    return plan, recourse_models.scenarios(typical, rng, batch, count)


def one_by_one(plan, scenarios):
    return np.array([plan.solve(own) for own in scenarios])


def solve_race(name, plan, scenarios, call=ag.problems.TwoStage.solve):
    program, (batch, count, _) = plan._linear.program, scenarios.shape
    form = ExtensiveForm(program, count, program.cvar)
    each = placed(program.numbers, program.uncertain, scenarios)
    numbers = form.numbers(each, np.full((batch, count), 1 / count))
    linear = LINEAR | ({"barrier": {"Method": 2}} if count > 10 else {})  # it wins only with many
    settings = INTEGER if program.integer.any() else linear
    peers = {"Gurobi": {key: gurobi(form, numbers, x) for key, x in settings.items()}}

    def value(result):
        if isinstance(result, list):
            return result
        costs = np.sort(plan.objective(result[:, None], scenarios))
        return costs[:, round(count * program.cvar) :].mean(axis=1)

    return Race(name, partial(call, plan, scenarios), peers, None, 1e-6, batch, value)


def objective_race(name, plan, scenarios):
    """The first scenario of each instance is its outcome."""
    program, x, outcomes = plan._linear.program, plan.solve(scenarios), scenarios[:, 0]
    numbers = held(program, placed(program.numbers, program.uncertain, outcomes), x, x)
    numbers = numbers._replace(costs=np.broadcast_to(numbers.costs, numbers.lower.shape))
    form = ExtensiveForm(program, 1, 0.0)
    peers = {"Gurobi": {key: gurobi(form, numbers, LINEAR[key]) for key in ("primal", "dual")}}
    return Race(name, partial(plan.objective, x, outcomes), peers, None, 1e-6, len(x))


def races():
    ag.set_threads(1)
    for family, (small, middle, large) in recourse_models.SIZES.items():
        name = family.__name__
        for count, batch in (10, 64), (30, 32), (100, 8):
            yield solve_race(
                f"small {name}, {count} scenarios", *build(family, small, batch, count)
            )
        for size, count in (middle, 30), (large, 10):
            yield solve_race(f"large {name}, {count} scenarios", *build(family, size, 8, count))
        yield objective_race(f"objective of {name}", *build(family, middle, 256, 2))
    for family in recourse_models.production, recourse_models.ramping:
        alone = build(family, 9, 16, 10)
        yield solve_race(f"a call for each, small {family.__name__}", *alone, one_by_one)
    whole = partial(recourse_models.production, integer=True)  # a knapsack, with a large tree
    for size, batch in (9, 16), (30, 2):
        race = solve_race(f"production of {size} in whole units", *build(whole, size, batch, 30))
        del race.peers["Gurobi"]["bare"]  # slower here, and the row is long enough
        yield race
    ag.set_threads(None)
