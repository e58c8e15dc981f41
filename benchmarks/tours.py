"""TSP and CVRP on NumPy arrays, one thread each, per instance. The answer is each objective."""

import itertools
import math
from functools import partial

import gurobipy
import numpy as np
import torch
from gurobipy import GRB

import argrad as ag
from benchmarks.harness import Race
from benchmarks.solves import ours

BARE = {"Presolve": 0, "Heuristics": 0, "Cuts": 0}  # these often cost a small model more time
MOST_KEPT = 500  # rows; a free licence takes 2000 rows and 2000 variables


class Gurobi:
    """One persistent model with no gap, of which only the objective changes.

    A set of customers holds at most its size, less the vehicles that it needs, in edges. These
    rows are added when a solution breaks them ("lazy"), then also kept for the later instances of
    a run ("kept"), or all at the start ("full").
    """

    def __init__(self, problem, rows, params):
        gurobipy.setParam("OutputFlag", 0)
        self.model = model = gurobipy.Model()
        self.rows, self.n, self.edges = rows, problem.n, problem.edges.tolist()
        for name, value in {"MIPGap": 0, "MIPGapAbs": 0, "Threads": 1, **params}.items():
            model.setParam(name, value)
        model.Params.LazyConstraints = int(rows != "full")
        self.is_tsp = isinstance(problem, ag.problems.TSP)
        self.shares = [0] * self.n if self.is_tsp else (problem.demands / problem.capacity).tolist()
        uses = [1 if self.is_tsp or i else 2 for i, _ in self.edges]
        self.x = [model.addVar(ub=most, vtype="I") for most in uses]
        self.by_ends = dict(zip(map(tuple, self.edges), self.x, strict=True))
        depot, *others = (
            gurobipy.quicksum(x for ends, x in self.by_ends.items() if node in ends)
            for node in range(self.n)
        )
        for degree in others:
            model.addConstr(degree == 2)
        if self.is_tsp:
            model.addConstr(depot == 2)
        else:
            used = model.addVar(self.needed(range(self.n)), problem.vehicles, vtype="I")
            model.addConstr(depot == 2 * used)
        if rows == "full":
            # For a tour, a set and the rest give the same row.
            nodes = range(0 if self.is_tsp else 1, self.n)
            for size in range(2, self.n // 2 + 1 if self.is_tsp else self.n):
                for inside in itertools.combinations(nodes, size):
                    twin = self.is_tsp and 2 * size == self.n and 0 in inside
                    if not twin and (size > 2 or self.needed(inside) > 1):
                        model.addConstr(self.row(inside))
        self.found, self.kept = [], []

    def needed(self, inside):
        return max(1, math.ceil(sum(self.shares[node] for node in inside) - 1e-9))

    def row(self, inside):
        x = [self.by_ends[ends] for ends in itertools.combinations(inside, 2)]
        return gurobipy.LinExpr([1.0] * len(x), x) <= len(inside) - self.needed(inside)

    def separate(self, model, where):
        if where != GRB.Callback.MIPSOL:  # polling comes even if it is not asked for
            return
        part, cycles = [[node] for node in range(self.n)], set()
        for (i, j), value in zip(self.edges, model.cbGetSolution(self.x), strict=True):
            if value > 0.5 and (i or self.is_tsp):
                if part[i] is part[j]:
                    cycles.add(i)
                    continue
                part[i] += part[j]
                for node in part[j]:
                    part[node] = part[i]
        parts = sorted({tuple(sorted(nodes)) for nodes in part}, key=len)
        for inside in parts[:-1] if self.is_tsp else parts:
            if not cycles.isdisjoint(inside) or self.needed(inside) > 1:
                model.cbLazy(self.row(inside))
                self.found.append(inside)

    def solve(self, costs):
        self.model.setAttr("Obj", self.x, costs.tolist())
        if self.rows == "full":
            self.model.optimize()
        else:
            self.model.optimize(self.separate, wheres=[GRB.Callback.MIPSOL])
        objective = costs @ np.round(self.model.getAttr("X", self.x))
        if self.rows == "kept":
            new = sorted(set(self.found), key=len)[: MOST_KEPT - len(self.kept)]
            self.kept += [self.model.addConstr(self.row(inside)) for inside in new]
        self.found.clear()
        return objective

    def run(self, costs):
        # Training never repeats a batch, so no run may start with the rows that these costs need.
        self.model.update()
        self.model.remove(self.kept)
        self.kept.clear()
        return [self.solve(own) for own in costs]


class DirectedGurobi(Gurobi):
    """An assignment model. "pairs" starts with the rows for two nodes, and is lazy for the rest."""

    def __init__(self, problem, rows, params):
        super().__init__(ag.problems.TSP(problem.n), rows, params)
        model, nodes = self.model, range(problem.n)
        model.update()
        model.remove(model.getVars() + model.getConstrs())
        self.edges = list(itertools.permutations(nodes, 2))
        self.by_ends = model.addVars(self.edges, vtype="B")
        self.x = list(self.by_ends.values())
        for node in nodes:
            model.addConstr(self.by_ends.sum(node, "*") == 1)
            model.addConstr(self.by_ends.sum("*", node) == 1)
        for inside in itertools.combinations(nodes, 2) if rows == "pairs" else ():
            model.addConstr(self.row(inside))

    def row(self, inside):
        x = [self.by_ends[ends] for ends in itertools.permutations(inside, 2)]
        return gurobipy.LinExpr([1.0] * len(x), x) <= len(inside) - 1

    def solve(self, costs):
        """Returns the solution."""
        super().solve(costs)
        return np.round(self.model.getAttr("X", self.x))


def spo_race(name, problem, pred, costs):
    """SPO+ and its gradient: ours through torch, and Gurobi's by the formula in NumPy."""
    loss, is_arc = ag.losses.SPOPlus(problem, reduction="sum"), ~np.eye(problem.n, dtype=bool)
    best = problem.solve(costs)
    p, c, w = torch.tensor(pred, requires_grad=True), torch.tensor(costs), torch.tensor(best)

    def with_torch():
        return torch.autograd.grad(loss(p, c, w), p)[0].numpy()[:, is_arc]

    def by_formula(model):
        return 2 * (best[:, is_arc] - model.run((2 * pred - costs)[:, is_arc]))

    settings = {}
    for rows in ["lazy", "kept", "pairs"]:
        for suffix, params in [("", {}), (", bare", BARE)]:
            settings[rows + suffix] = partial(by_formula, DirectedGurobi(problem, rows, params))
    return Race(name, with_torch, {"Gurobi": settings}, units=len(costs))


def race(name, problem, costs):
    settings = {}
    for rows in ["lazy", "kept", "full"][: 3 if problem.n <= 12 else 2]:
        for suffix, params in [("", {}), (", bare", BARE)]:
            model = Gurobi(problem, rows, params)
            settings[rows + suffix] = lambda model=model: model.run(costs)
    return Race(name, ours(problem, costs), {"Gurobi": settings}, tolerance=1e-6, units=len(costs))


def euclidean(problem, rows, rng):
    points = rng.random((rows, problem.n, 2))
    return problem.edge_costs(np.linalg.norm(points[:, :, None] - points[:, None], axis=-1))


def tsp_races(rng):
    for n, rows in [(10, 128), (20, 64), (50, 16), (62, 16)]:
        problem = ag.problems.TSP(n)
        yield race(f"TSP {n}, Euclidean", problem, euclidean(problem, rows, rng))
        yield race(f"TSP {n}, uniform costs", problem, rng.random((rows, *problem.shape)))


def directed_races(rng):
    """Roads are up to 30% longer than straight lines, and predictions up to 10% off."""
    for n, rows in [(20, 32), (44, 8)]:
        points = rng.random((rows, n, 2))
        straight = np.linalg.norm(points[:, :, None] - points[:, None], axis=-1)
        roads = straight * rng.uniform(1, 1.3, straight.shape)
        for kind, costs in [("roads", roads), ("uniform costs", rng.random(roads.shape))]:
            problem = ag.problems.TSP(n, directed=True)
            pred = costs * rng.uniform(0.9, 1.1, costs.shape)
            yield spo_race(f"directed TSP {n}, {kind}, SPO+", problem, pred, costs)


def cvrp_races(rng):
    for n, rows in [(8, 64), (12, 16), (16, 4)]:
        demands = np.r_[0, rng.integers(1, 10, n - 1)]
        for kind, loads in [("tight", n / 4), ("loose", 1.25)]:
            capacity = math.ceil(demands.sum() / loads)
            problem = ag.problems.CVRP(demands, capacity, math.ceil(loads) + 1)
            costs = euclidean(problem, rows, rng)
            if (n, kind) != (16, "tight"):  # Gurobi would take longer than all the rest together
                yield race(f"CVRP {n}, {kind}", problem, costs)


def races():
    ag.set_threads(1)
    for group in (tsp_races, directed_races, cvrp_races):
        yield from group(np.random.default_rng(0))
    ag.set_threads(None)
