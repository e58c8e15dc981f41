"""General models as `MILP`, one thread each, per instance. The answer is each objective."""

import gurobipy
import highspy
import numpy as np

import argrad as ag
from benchmarks import families
from benchmarks.harness import Race
from benchmarks.solves import ours

LINEAR = [
    (families.grid, 5),
    (families.grid, 12),
    (families.transport, 10, 20),
    (families.production, 30, 60),
]
MIXED = [
    (families.facility_location, 10, 20),
    (families.facility_location, 20, 40),
    (families.set_cover, 100, 60),
    (families.lot_sizing, 1, 60),
    (families.lot_sizing, 5, 12),
    (families.sequencing, 8),
    (families.slots, 6, 11),
    (families.assignment, 4, 15),
    (families.knapsack, 10, 3),
]
LARGE = [
    (families.grid, 50),
    (families.transport, 100, 200),
    (families.production, 300, 600),
    (families.facility_location, 30, 120),
    (families.lot_sizing, 20, 15),
    (families.assignment, 5, 40),
]
LINEAR_SETTINGS = {"default": {}, "primal": {"Method": 0}, "dual": {"Method": 1}}
MIXED_SETTINGS = {
    "default": {},
    "no heuristics": {"Heuristics": 0},
    "bare": {"Presolve": 0, "Heuristics": 0, "Cuts": 0},
    "cuts only": {"Presolve": 0, "Heuristics": 0},
}


def gurobi(problem, costs, settings):
    """One persistent model with no gap, of which only the objective changes."""
    gurobipy.setParam("OutputFlag", 0)
    model = gurobipy.Model()
    for name, value in {"MIPGap": 0, "MIPGapAbs": 0, "Threads": 1, **settings}.items():
        model.setParam(name, value)
    kinds = np.where(problem.integrality, "I", "C")
    x = model.addMVar(problem.shape, problem.lower, problem.upper, vtype=kinds)
    senses = np.where(problem.row_upper < np.inf, "<", ">")
    senses[problem.row_lower == problem.row_upper] = "="
    model.addMConstr(problem.matrix, x, senses, problem.rhs)
    variables = x.tolist()

    def solve(row):
        model.setAttr("Obj", variables, row.tolist())
        model.optimize()
        return row @ model.getAttr("X", variables)

    return lambda: [solve(row) for row in costs]


def plain_highs(problem, costs, warm):
    """One persistent model with no gap; if `warm`, each solve starts where the last one ended."""
    highs, matrix = highspy.Highs(), problem.matrix
    for name, value in {"output_flag": False, "threads": 1, "mip_rel_gap": 0.0}.items():
        highs.setOptionValue(name, value)
    highs.passModel(
        *(*matrix.shape[::-1], matrix.nnz, highspy.MatrixFormat.kRowwise, 1, 0.0, costs[0]),
        *(problem.lower, problem.upper, problem.row_lower, problem.row_upper),
        *(matrix.indptr, matrix.indices, matrix.data, problem.integrality.astype(np.int32)),
    )

    def solve(row):
        if not warm:
            highs.clearSolver()
        highs.changeColsCost(len(row), np.arange(len(row)), row)
        highs.run()
        return row @ highs.getSolution().col_value

    return lambda: [solve(row) for row in costs]


def build(case, rows):
    family, *sizes = case
    model, draw = family(np.random.default_rng(0), *sizes)
    name = f"{family.__name__.replace('_', ' ')} {'x'.join(map(str, sizes))}"
    return name, ag.problems.MILP(**model), draw(rows)


def races():
    ag.set_threads(1)
    for case in LINEAR + MIXED:
        rows, settings = (64, LINEAR_SETTINGS) if case in LINEAR else (12, MIXED_SETTINGS)
        name, problem, costs = build(case, rows)
        if case[0] is families.lot_sizing:  # without cuts, a solve takes minutes
            settings = {key: value for key, value in settings.items() if key != "bare"}
        peers = {"Gurobi": {key: gurobi(problem, costs, value) for key, value in settings.items()}}
        yield Race(name, ours(problem, costs), peers, tolerance=1e-6, units=rows)
    for case in LARGE:
        name, problem, costs = build(case, 3)
        ways = {"cold": False} if problem.integrality.any() else {"cold": False, "warm": True}
        peers = {"HiGHS": {way: plain_highs(problem, costs, warm) for way, warm in ways.items()}}
        yield Race(f"large {name}", ours(problem, costs), peers, tolerance=1e-6, units=3)
    ag.set_threads(None)
