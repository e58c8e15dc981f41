"""The cases of `sweep` for functions of files, models and whole jobs, which take no framework.

The peer of a reader only reads; ours also checks, and builds a problem. Where no library does the
same job, the peer is named "floor": the part of the work that another library does for us.
"""

import pickle
import tempfile
from functools import partial
from pathlib import Path

import cvxpy as cp
import gurobipy
import highspy
import numpy as np
import pulp
import pyomo.environ as pyomo
import pyscipopt
import pyvrp
import vrplib
from pyomo.repn.plugins.standard_form import LinearStandardFormCompiler
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.ensemble import RandomForestRegressor

from argrad import data, fit, guide, plot, problems, routing, stats
from benchmarks.commands import clustered
from benchmarks.sweep import SIZES, Case

GUROBI = gurobipy.Env(params={"OutputFlag": 0})
POLICY = Path(__file__).parents[1] / "tests/guide/version-1.policy"


def timetable(rng, n):
    """Whole and real variables, in rows of 3 to 12 entries with sides of each kind."""
    rows = np.repeat(np.arange(n // 2), rng.integers(3, 13, n // 2))
    entries = rng.integers(1, 30, len(rows)) / 4, (rows, rng.integers(n, size=len(rows)))
    matrix = sparse.csr_array(entries, (n // 2, n))
    level, kind = matrix @ rng.integers(2, size=n), np.arange(n // 2) % 8
    sides = np.where(kind < 4, level, -np.inf), np.where(kind % 7 < 1, level, level + 9)
    sides[1][(kind > 0) & (kind < 4)] = np.inf
    names = [f"shift_{j // 24}_{j % 24}" for j in range(n)]
    options = {"integrality": np.arange(n) % 10 == 0, "costs": rng.normal(size=n).round(3)}
    return problems.MILP([(matrix, *sides)], (0, 5), names=names, **options)


def on_highs(path):
    highs = highspy.Highs()
    highs.silent()
    highs.readModel(str(path))
    return highs


def on_scip(path):
    model = pyscipopt.Model()
    model.hideOutput()
    model.readProblem(str(path))
    return model


def in_pyomo(problem):
    model, a = pyomo.ConcreteModel(), problem.matrix
    model.x = x = pyomo.Var(range(a.shape[1]), bounds=(0, 5))
    model.cost = pyomo.Objective(expr=sum(c * x[j] for j, c in enumerate(problem.costs.tolist())))
    model.rows = pyomo.ConstraintList()
    for columns, values, b in zip((a := a.tolil()).rows, a.data, problem.rhs.tolist(), strict=True):
        model.rows.add(sum(v * x[j] for j, v in zip(columns, values, strict=True)) <= b)
    return model


def models(rng, pick, folder):
    problem = timetable(rng, n := pick(20, 2000, 20_000))
    shape, mps = f"{n} variables", folder / "model.mps"
    readers = {"HiGHS": on_highs, "SCIP": on_scip, "Gurobi": partial(gurobipy.read, env=GUROBI)}
    for path in (mps, folder / "model.lp"):
        guide.to_scip(problem).writeProblem(str(path), verbose=False)
        peers = {name: partial(read, str(path)) for name, read in readers.items()}
        yield f"problems.read, {path.suffix}", shape, partial(problems.read, path), peers

    x = cp.Variable(n, bounds=[0, 5])
    rows = [problem.matrix @ x <= problem.rhs]
    convex, highs, scip = (
        cp.Problem(cp.Minimize(problem.costs @ x), rows),
        on_highs(mps),
        on_scip(mps),
    )
    gurobi, abstract = readers["Gurobi"](str(mps)), in_pyomo(problem)
    _, lp = pulp.LpProblem.fromMPS(str(mps))
    exports = {
        "CVXPY": (convex, lambda: cp.Problem(convex.objective, rows).get_problem_data("HIGHS")),
        "highspy": (highs, lambda: highs.getLp().a_matrix_.value_),
        "PySCIPOpt": (scip, lambda: [scip.getValsLinear(row) for row in scip.getConss()]),
        "gurobipy": (gurobi, lambda: (gurobi.getA(), gurobi.getAttr("VarName"))),
        "Pyomo": (abstract, lambda: LinearStandardFormCompiler().write(abstract)),
        "PuLP": (lp, lp.toDict),
    }
    for name, (model, export) in exports.items():
        yield f"from_model, {name}", shape, partial(problems.from_model, model), {"floor": export}
    arrays = problem._arguments
    yield (
        *("MILP, pickled and back", shape, lambda: pickle.loads(pickle.dumps(problem))),
        {"floor": lambda: pickle.loads(pickle.dumps(arrays))},
    )
    yield "guide.to_scip", shape, partial(guide.to_scip, problem), {"SCIP": partial(on_scip, mps)}


def guiding(rng, pick, folder):
    size = pick((5, 20), (50, 500), (160, 1600))
    for family in ("set-cover", "auctions", "facility-location", "independent-set", "knapsack"):
        own = (size[1] * pick(1, 1, 3), 3) if family == "independent-set" else size
        make = partial(guide.generate, family, 1, 7, own)
        parts = make()[0]._arguments
        yield f"guide.generate, {family}", str(own), make, {"floor": partial(problems.MILP, *parts)}

    policy, path = guide.load(POLICY), folder / "solved.mps"
    guide.to_scip(timetable(rng, n := pick(20, 100, 1000))).writeProblem(str(path), verbose=False)
    plain = {"SCIP": lambda: on_scip(path).optimize()}
    yield "guide.solve", f"{n} variables", partial(guide.solve, path), plain
    new = partial(on_scip, path)
    yield "Policy.attach", f"{n} variables", lambda: policy.attach(new()), {"floor": new}
    if pick(False, True, False):  # a policy has one size
        yield "guide.load", "all parts", partial(guide.load, POLICY), unpickling(policy, folder)
        save = partial(policy.save, folder / "a.policy")
        yield "Policy.save", "all parts", save, pickling(policy, folder)


def pickling(value, folder):
    return {"floor": lambda: (folder / "pickle").write_bytes(pickle.dumps(value))}


def unpickling(value, folder):
    pickling(value, folder)["floor"]()
    return {"floor": lambda: pickle.loads((folder / "pickle").read_bytes())}


def estimator(rng, pick, folder):
    problem, x, costs = data.spanning_tree(rows := pick(30, 300, 3000), seed=7)
    shape, model = f"{rows} x {costs.shape[1]}", fit.DecisionRegressor(problem, verbose=False)
    forest = RandomForestRegressor(32, min_samples_leaf=5, random_state=0).fit(x, costs)
    model.set_params(method="squared_error", epochs=4).fit(x, costs)
    again = {"floor": partial(forest.fit, x, costs)}
    yield "DecisionRegressor.fit, squared error", shape, partial(model.fit, x, costs), again
    yield "predict", shape, partial(model.predict, x), {"forest": partial(forest.predict, x)}
    two_stage = {"forest": lambda: problem.solve(forest.predict(x))}
    yield "DecisionRegressor.decide", shape, partial(model.decide, x), two_stage
    new, truth = x + 0.1, costs[::-1]
    both = {"forest": lambda: (problem.solve(forest.predict(new)), problem.solve(truth))}
    yield "score", shape, partial(model.score, new, truth), both
    yield "report", shape, partial(model.report, new, truth), {"floor": both["forest"]}
    model.save(path := folder / "a.model")
    yield "DecisionRegressor.save", shape, partial(model.save, path), pickling(model, folder)
    yield "fit.load", shape, partial(fit.load, path), unpickling(model, folder)
    difference = partial(stats.paired_difference, *costs.T[:2])
    yield "paired_difference", str(rows), difference, {"floor": (costs[:, 0] - costs[:, 1]).std}


def route_files(rng, pick, folder):
    (path := folder / "stops.vrp").write_text(clustered(rng, n := pick(10, 1000, 10_000)))
    theirs = partial(vrplib.read_instance, path, compute_edge_weights=False)
    yield "routing.read", f"{n} stops", partial(routing.read, path), {"vrplib": theirs}

    one, out = routing.read(path), folder / "plan.sol"
    order, points = routing.nearest_neighbour(one), one.data[0]

    def written():
        routes = [x[1:].tolist() for x in np.split(order, np.flatnonzero(order == 0)) if x[1:].size]
        length = np.linalg.norm(points[order] - points[np.roll(order, 1)], axis=1).round().sum()
        vrplib.write_solution(out, routes, {"Cost": length})

    yield (
        "routing.write",
        f"{n} stops",
        partial(routing.write, one, order, out),
        {"vrplib": written},
    )
    if pick(False, True, False):
        line = partial(plot.save, lambda x: x.subplots().plot(*points[order].T), folder / "a.png")
        draw = partial(routing.draw, one, order, folder / "a.png")
        yield "routing.draw", f"{n} stops", draw, {"floor": line}

    few = points[: (n := pick(10, 200, 630))]
    head = f"TYPE: TSP\nDIMENSION: {n}\nEDGE_WEIGHT_TYPE: EXPLICIT\nEDGE_WEIGHT_FORMAT: FULL_MATRIX"
    np.savetxt(path, cdist(few, few), "%.1f", header=f"{head}\nEDGE_WEIGHT_SECTION", comments="")
    yield "routing.read, a matrix", f"{n} x {n}", partial(routing.read, path), {"vrplib": theirs}


def greedy_tour(points):
    left, tour = np.zeros(len(points)), [0]
    for _ in points[1:]:
        left[tour[-1]] = np.inf
        tour.append((((points - points[tour[-1]]) ** 2).sum(1) + left).argmin())
    return tour


def on_pyvrp(path, seconds):
    instance = pyvrp.read(path, "round")
    return pyvrp.solve(instance, pyvrp.stop.MaxRuntime(seconds), collect_stats=False)


def routers(rng, pick, folder):
    rows, n = pick((2, 10), (100, 100), (100, 1000))
    make, shape = partial(routing.generate, "tsp", n, rows, 7, clustered=True), f"{rows} x {n}"
    yield "routing.generate", shape, make, {"floor": partial(rng.normal, size=(rows, n, 2))}
    batch = make()
    orders, points = routing.nearest_neighbour(batch), batch.data[0]

    def lengths():
        path = np.take_along_axis(batch.data, orders[..., None], 1)
        return np.linalg.norm(path - np.roll(path, 1, 1), axis=2).sum(1)

    yield "Instances.lengths", shape, partial(batch.lengths, orders), {"plain": lengths}
    yield "Instances.matrix", str(n), batch.matrix, {"SciPy": partial(cdist, points, points)}
    walk = partial(routing.nearest_neighbour, points)
    yield "nearest_neighbour", str(n), walk, {"plain": partial(greedy_tour, points)}
    # `benchmarks.search` and `benchmarks.routers` weigh these against peers by their lengths too.
    yield "routing.search", str(n), partial(routing.search, points), {"floor": walk}
    few = points[: pick(6, 20, 60)]
    exact, lkh = (partial(routing.solve, few, router=name) for name in ("exact", "lkh"))
    yield "routing.solve, exact", str(len(few)), exact, {"LKH": lkh}

    (path := folder / "fleet.vrp").write_text(clustered(rng, n))
    ours = lambda: routing.solve(routing.read(path), router="pyvrp", seconds=0.01)  # noqa: E731
    yield "routing.solve, 10 ms of PyVRP", str(n), ours, {"PyVRP": partial(on_pyvrp, path, 0.01)}

    router, some = routing.load("tsp20"), rng.beta(2, 5, (pick(1, 10, 100), 30, 2))
    search = {"floor": partial(routing.search, some)}
    yield "Router.solve", f"{len(some)} x 30", partial(router.solve, some), search
    if pick(False, True, False):  # so has a router
        weights, save = router.network.state_dict(), partial(router.save, folder / "a.router")
        yield "routing.load", "tsp20", partial(routing.load, "tsp20"), unpickling(weights, folder)
        yield "Router.save", "tsp20", save, pickling(weights, folder)


def cases():
    for area in (models, guiding, estimator, route_files, routers):
        for place, size in enumerate(SIZES):
            with tempfile.TemporaryDirectory() as folder:
                rng, pick = np.random.default_rng(7), lambda *sizes, place=place: sizes[place]
                for name, shape, ours, peers in area(rng, pick, Path(folder)):
                    options = {"peers": {"numpy": peers}, "interfaces": ("numpy",)}
                    yield Case(name, size, shape, ours, (), gradient=False, **options)
