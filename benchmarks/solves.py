"""Raw solves on NumPy arrays, one thread each, per instance. The answer is each objective."""

import gurobipy
import numpy as np
from scipy import optimize, sparse
from scipy.sparse import csgraph

import argrad as ag
from benchmarks.harness import Race


def ours(problem, costs):
    flat = costs.reshape(len(costs), -1)
    return lambda: np.einsum("bi,bi->b", flat, problem.solve(costs).reshape(flat.shape))


def gurobi(problem, values):
    """One persistent model with no gap, of which only the objective changes."""
    gurobipy.setParam("OutputFlag", 0)
    model = gurobipy.Model()
    model.Params.MIPGap, model.Params.Threads, model.ModelSense = 0, 1, gurobipy.GRB.MAXIMIZE
    x = model.addMVar(problem.shape, vtype="B")
    model.addConstr(np.atleast_2d(problem.weights) @ x <= problem.capacity)

    def solve(row):
        x.Obj = row
        model.optimize()
        return row @ x.X.round()

    return lambda: [solve(row) for row in values]


def knapsack_races(rng):
    cases = [(10, 3, ""), (32, 2, ""), (50, 3, ""), (50, 3, "correlated"), (200, 3, "")]
    for items, resources, kind in [*cases, (48, 1, ""), (1000, 1, ""), (1000, 1, "correlated")]:
        rows = 32 if items <= 50 and not kind else 4
        problem, _, values = ag.data.knapsack(rows, items=items, resources=resources)
        values = values + rng.uniform(-0.5, 0.5, values.shape)  # predictions are not whole numbers
        if kind:
            values = problem.weights.mean(0) + rng.uniform(0, 1, values.shape)
        name = f"knapsack {items}x{resources} {kind}".strip()
        peers = {"Gurobi": {"": gurobi(problem, values)}}
        yield Race(name, ours(problem, values), peers, units=rows)


def assignment_races(rng):
    for shape, rows in [((10, 10), 256), ((50, 50), 32), ((500, 500), 4), ((100, 30), 32)]:
        costs = rng.random((rows, *shape))

        def scipy_loop(costs=costs):
            matchings = np.zeros(costs.shape)
            for matching, own in zip(matchings, costs, strict=True):
                matching[optimize.linear_sum_assignment(own)] = 1
            return np.einsum("bij,bij->b", costs, matchings)

        run = ours(ag.problems.Assignment(shape), costs)
        name = "assignment {}x{}".format(*shape)
        yield Race(name, run, {"SciPy loop": {"": scipy_loop}}, units=rows)


def top_k_races(rng):
    for n, k in [(20, 5), (1000, 10), (1000, 500)]:
        values = rng.random((256, n))

        def partition(values=values, k=k):
            chosen = np.zeros(values.shape)
            np.put_along_axis(chosen, np.argpartition(values, -k)[:, -k:], 1, axis=1)
            return np.einsum("bi,bi->b", values, chosen)

        peers = {"NumPy argpartition": {"": partition}}
        yield Race(f"top {k} of {n}", ours(ag.problems.TopK(n, k), values), peers, units=256)


def road_races(rng):
    for side, rows in [(10, 32), (100, 4)]:
        one_way = ag.problems.ShortestPath.grid(side, side).arcs
        arcs = np.unique(np.vstack([one_way, one_way[:, ::-1]]), axis=0)
        costs = rng.uniform(0.1, 1, (rows, len(arcs)))
        graph = sparse.csr_array((costs[0], tuple(arcs.T.astype(np.int32))))

        def dijkstra(costs=costs, graph=graph):
            lengths = []
            for graph.data in costs:
                lengths.append(csgraph.dijkstra(graph, indices=0, return_predecessors=True)[0][-1])
            return lengths

        run = ours(ag.problems.ShortestPath(arcs, 0, side * side - 1), costs)
        name = f"path, {side}x{side} two-way streets"
        yield Race(name, run, {"SciPy Dijkstra": {"": dijkstra}}, units=rows)


def races():
    ag.set_threads(1)
    for group in (knapsack_races, assignment_races, top_k_races, road_races):
        yield from group(np.random.default_rng(0))
    ag.set_threads(None)
