"""Raw solves of terrain paths, spanning trees and portfolios, as in the suite `solves`."""

import clarabel
import gurobipy
import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

import argrad as ag
from benchmarks.harness import Race
from benchmarks.solves import ours


def terrain_dijkstra(costs):
    near = [
        sparse.diags_array([1.0] * 3, offsets=[-1, 0, 1], shape=(n, n)) for n in costs.shape[1:]
    ]
    graph = sparse.kron(*near, "csr") - sparse.eye_array(costs[0].size)

    def length(own):
        graph.data = own[graph.indices]  # an arc costs what its head does
        return own[0] + csgraph.dijkstra(graph, indices=0, return_predecessors=True)[0][-1]

    return lambda: [length(own) for own in costs.reshape(len(costs), -1)]


def terrain_races(rng):
    for side, rows in [(12, 128), (30, 32), (200, 4)]:
        costs = rng.uniform(0.1, 1, (rows, side, side))
        run = ours(ag.problems.TerrainPath(side), costs)
        peers = {"SciPy Dijkstra": {"": terrain_dijkstra(costs)}}
        yield Race(f"terrain {side}x{side}", run, peers, units=rows)


def kruskal(edges, costs):
    """For sorted edges, which is how SciPy stores them."""
    graph = sparse.csr_array((costs[0], tuple(edges.T.astype(np.int32))), (edges.max() + 1,) * 2)
    return lambda: [csgraph.minimum_spanning_tree(graph).data.sum() for graph.data in costs]


def tree_races(rng):
    graphs = {f"{n}x{n} grid": ag.problems.ShortestPath.grid(n, n).arcs for n in (10, 300)}
    graphs |= {f"complete on {n}": np.column_stack(np.triu_indices(n, 1)) for n in (20, 500)}
    for name, edges in graphs.items():
        edges = np.unique(edges, axis=0)
        costs = rng.uniform(0.1, 1, (128 if len(edges) < 1000 else 4, len(edges)))
        run, peers = ours(ag.problems.SpanningTree(edges), costs), {"": kruskal(edges, costs)}
        yield Race(f"spanning tree, {name}", run, {"SciPy": peers}, units=len(costs))


def gurobi(problem, returns):
    """One persistent model, with the risk scaled to 1 for the sake of its tolerances."""
    gurobipy.setParam("OutputFlag", 0)
    model = gurobipy.Model()
    model.Params.Threads, model.ModelSense = 1, gurobipy.GRB.MAXIMIZE
    w = model.addMVar(problem.shape)
    model.addConstr(w.sum() == 1)
    model.addConstr(w @ (problem.covariance / problem.risk) @ w <= 1)

    def solve(row):
        w.Obj = row
        model.optimize()
        return row @ w.X

    return lambda: [solve(row) for row in returns]


def conic(problem, returns):
    """One persistent Clarabel solver, on the Cholesky factor of the covariance."""
    (n,), settings = problem.shape, clarabel.DefaultSettings()
    settings.verbose, settings.max_threads = False, 1
    root = np.linalg.cholesky(problem.covariance / problem.risk).T
    matrix = sparse.csc_array(np.vstack([np.ones(n), -np.eye(n), np.zeros(n), root]))
    sides = np.r_[1, np.zeros(n), 1, np.zeros(n)]
    cones = [clarabel.ZeroConeT(1), clarabel.NonnegativeConeT(n), clarabel.SecondOrderConeT(n + 1)]
    linear = sparse.csc_array((n, n))
    solver = clarabel.DefaultSolver(linear, -returns[0], matrix, sides, cones, settings)

    def solve(row):
        solver.update(q=-row)
        return row @ solver.solve().x

    return lambda: [solve(row) for row in returns]


def portfolio_races(rng):
    for assets, rows in [(10, 32), (50, 32), (200, 4), (500, 2)]:
        problem, _, returns = ag.data.portfolio(rows, assets=assets, seed=rng)
        returns = returns.astype(float)
        peers = {"Clarabel": {"": conic(problem, returns)}}
        if assets <= 200:  # the most that Gurobi's free licence takes
            peers["Gurobi"] = {"": gurobi(problem, returns)}
        name = f"portfolio of {assets}"
        yield Race(name, ours(problem, returns), peers, tolerance=1e-4, units=rows)


def races():
    ag.set_threads(1)
    for group in (terrain_races, tree_races, portfolio_races):
        yield from group(np.random.default_rng(0))
    ag.set_threads(None)
