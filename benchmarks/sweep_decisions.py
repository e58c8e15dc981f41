"""Problems, layers, losses, metrics and data for `sweep`, on inputs that no other suite has.

Those are ties, whole numbers, heavy tails, correlated costs, road-like graphs, rectangles and
per-instance data. The 10x input has ten times the variables. PyEPO gets SciPy's assignment solver,
which is many times quicker than its own Gurobi models.
"""

import io
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stdout
from functools import cache, partial

import gurobipy
import jax
import numpy as np
import pyepo
import torch
from scipy import optimize, sparse, spatial, stats
from scipy.sparse import csgraph

import argrad as ag
from argrad import layers, losses, problems
from benchmarks import families, methods, models, solves, structures, tours
from benchmarks.sweep import INTERFACES, SIZES, Case

METHODS = {
    "DBB": methods.Method(layers.DBB, "DBB", "layer", 2),
    "NID": methods.Method(layers.NID, "NID", "layer", 1),
    "Regularized": methods.Method(layers.Regularized, "RFWO", "layer", 50),
    "SPOPlus": methods.Method(losses.SPOPlus, "SPOPlus", "all", 1),
    **methods.METHODS,
}


def roads(rng, nodes):
    """The edges of a planar graph, about three at a node, and their lengths."""
    points = rng.random((nodes, 2))
    corners = np.sort(spatial.Delaunay(points).simplices)
    edges = np.unique(corners[:, [0, 1, 1, 2, 0, 2]].reshape(-1, 2), axis=0)
    lengths = np.linalg.norm(points[edges[:, 0]] - points[edges[:, 1]], axis=1)
    tree = csgraph.minimum_spanning_tree(sparse.csr_array((lengths, edges.T), (nodes, nodes)))
    kept = (tree[edges[:, 0], edges[:, 1]] > 0) | (rng.random(len(edges)) < 0.25)
    return edges[kept], lengths[kept]


def streets(rng, nodes, rows):
    """Two-way roads with heavy-tailed delays, and the two ends of a trip for each row."""
    edges, lengths = roads(rng, nodes)
    arcs, order = np.unique(np.vstack([edges, edges[:, ::-1]]), axis=0, return_index=True)
    costs = np.tile(lengths, 2)[order] * rng.lognormal(0, 1, (rows, len(arcs)))
    return problems.ShortestPath(arcs, 0, nodes - 1), costs, *rng.integers(nodes, size=(2, rows))


def clustered(rng, problem, rows):
    """Rounded distances between points in four clusters."""
    centres = 100 * rng.random((rows, 4, 2))
    points = centres[:, rng.integers(4, size=problem.n)] + rng.normal(0, 4, (rows, problem.n, 2))
    return np.linalg.norm(points[:, :, None] - points[:, None], axis=-1).round()


def scipy_paths(problem, search=csgraph.dijkstra):
    graph = sparse.csr_array((np.ones(problem.shape), problem.arcs.T.astype(np.int32)))
    graph.resize((problem.arcs.max() + 1,) * 2)

    def lengths(costs, source=problem.source, target=problem.target):
        trips = zip(costs, *(np.broadcast_to(x, len(costs)) for x in (source, target)), strict=True)
        return [
            search(graph, indices=s, return_predecessors=True)[0][t] for graph.data, s, t in trips
        ]

    return lengths


def scipy_matching(costs):
    matching = np.zeros_like(costs)
    matching[optimize.linear_sum_assignment(costs)] = 1
    return matching


def scipy_matchings(costs):
    return np.array([scipy_matching(own) for own in costs])


def later(build, *arguments):
    """A peer of another suite, which holds its own costs. It is built when first called."""
    built = cache(lambda: build(*arguments))
    return lambda *_: built()()


def solving(name, size, problem, costs, peers, tolerance=1e-6, **data):
    """A peer may give solutions or objectives. `peers` are NumPy's, unless they name interfaces."""

    def solve(costs, *arrays):
        return problem.solve(costs, **dict(zip(data, arrays, strict=True)))

    def objectives(answer):
        answer = np.asarray(answer)
        return answer if answer.ndim == 1 else (answer * costs).reshape(len(costs), -1).sum(1)

    shape, peers = (
        " x ".join(map(str, costs.shape)),
        peers if "numpy" in peers else {"numpy": peers},
    )
    arrays, call = (costs, *data.values()), solve if data else problem.solve
    return Case(
        name, size, shape, call, arrays, False, None, peers, INTERFACES, tolerance, objectives
    )


def graph_cases(rng, size, rows, pick):
    problem, costs, source, target = streets(rng, pick(20, 400, 4000), rows)
    peers = {"SciPy": scipy_paths(problem)}
    yield solving(
        "ShortestPath, roads, own ends", size, problem, costs, peers, source=source, target=target
    )

    height = costs.mean() * rng.random(problem.arcs.max() + 1)
    climbs = costs[:2] + height[problem.arcs] @ [-1, 1]
    peers = {"SciPy": scipy_paths(problem, csgraph.johnson)}
    yield solving("ShortestPath, negative arcs", size, problem, climbs, peers)

    stages, width = pick((3, 3), (12, 8), (30, 16))
    stage, i, j = np.indices((stages, width, width)).reshape(3, -1)
    arcs = np.column_stack([stage * width + i, (stage + 1) * width + j])
    problem = problems.ShortestPath(arcs, 0, arcs.max())
    costs = 1.0 * rng.integers(1, 4, (rows, len(arcs)))
    yield solving(
        "ShortestPath, stages, ties", size, problem, costs, {"SciPy": scipy_paths(problem)}
    )

    problem = problems.TerrainPath(pick((3, 5), (10, 40), (32, 125)))
    costs = rng.choice([1.0, 1.0, 2.0, 50.0], (rows, *problem.shape))
    peers = {"SciPy": later(structures.terrain_dijkstra, costs)}
    yield solving("TerrainPath, ties", size, problem, costs, peers)

    problem = problems.SpanningTree(roads(rng, pick(10, 400, 4000))[0])
    costs = 1.0 * rng.integers(1, 4, (rows, *problem.shape))
    peers = {"SciPy": later(structures.kruskal, problem.edges, costs)}
    yield solving("SpanningTree, roads, ties", size, problem, costs, peers)


def choice_cases(rng, size, rows, pick):
    wide, n = pick((3, 5), (20, 30), (64, 96)), pick(4, 25, 80)
    for kind, costs in {
        "wide, ties": 1.0 * rng.integers(0, 4, (rows, *wide)),
        "tall, heavy tails": rng.standard_cauchy((rows, *wide[::-1])),
        "products": rng.random((rows, n, 1)) * rng.random((rows, 1, n)),
    }.items():
        problem = problems.Assignment(costs.shape[1:])
        yield solving(f"Assignment, {kind}", size, problem, costs, {"SciPy": scipy_matchings})

    n, k = pick((10, 3), (1000, 20), (10_000, 200))

    def partition(values):
        chosen = np.zeros_like(values)
        np.put_along_axis(chosen, np.argpartition(values, -k)[:, -k:], 1, axis=1)
        return chosen

    def by_xla(x):
        return jax.numpy.zeros_like(x).at[np.arange(rows)[:, None], jax.lax.top_k(x, k)[1]].set(1)

    peers = {
        "numpy": {"NumPy": partition},
        "torch": {
            "torch": lambda x: torch.zeros_like(x).scatter_(1, x.topk(k, sorted=False)[1], 1)
        },
        "jax": {"JAX": by_xla},
    }
    tails, ratings = np.float32(rng.pareto(1.5, (rows, n))), 1.0 * rng.integers(1, 6, (rows, n))
    problem = problems.TopK(n, k)
    yield solving("TopK, heavy tails, float32", size, problem, tails, peers, 1e-5)
    yield solving("TopK, ratings", size, problem, ratings, peers)

    def ranks(values, k):
        return 1.0 * (values >= np.sort(values)[np.arange(rows), n - k, None])

    own = rng.integers(1, n, rows)
    yield solving("TopK, own k", size, problem, rng.normal(size=(rows, n)), {"NumPy": ranks}, k=own)


def search_cases(rng, size, rows, pick):
    few, items = pick(1, 4, 2), pick(8, 60, 600)
    weights = rng.integers(1, 100, items)
    problem = problems.Knapsack(weights, weights.sum() // 3)
    values = 1.0 * weights + rng.integers(9, 12, (few, items))
    peers = {"Gurobi": later(solves.gurobi, problem, values)}
    yield solving("Knapsack, whole, correlated", size, problem, values, peers)
    own = rng.integers(1, 100, (rows, items))
    values, data = rng.pareto(2, own.shape), {"weights": own, "capacity": own.sum(1) // 4}
    yield solving("Knapsack, own weights", size, problem, values, {}, **data)

    items = pick(6, 20, 200)
    weights = rng.integers(1, 10, (5, items)) * (rng.random((5, items)) < 0.4)
    problem = problems.Knapsack(weights, weights.sum(1) // 2)
    real = rng.uniform(1, 6, (few, items))
    for kind, values in {"ties": np.floor(real), "real": real}.items():
        peers = {"Gurobi": later(solves.gurobi, problem, values)}
        yield solving(f"Knapsack, 5 sparse resources, {kind}", size, problem, values, peers)

    def lazily(problem, costs):
        return partial(tours.Gurobi(problem, "lazy", tours.BARE).run, costs)

    demands = np.r_[0, rng.choice([1, 2, 7], pick(3, 6, 11))]
    fleet = problems.CVRP(demands, max(7, demands.sum() // 2), 4)
    for problem in (problems.TSP(pick(5, 18, 56)), fleet):
        costs = problem.edge_costs(clustered(rng, problem, few))
        peers = {"Gurobi": later(lazily, problem, costs)}
        yield solving(f"{type(problem).__name__}, clusters, whole", size, problem, costs, peers)

    assets = pick(4, 30, 300)
    covariance = np.cov(rng.standard_t(4, (assets, 2 * assets)) + 2 * rng.normal(size=2 * assets))
    problem = problems.Portfolio(covariance, covariance.mean())
    returns = rng.standard_t(2, (few, assets))
    peers = {"Clarabel": later(structures.conic, problem, returns)}
    yield solving("Portfolio, one market, heavy tails", size, problem, returns, peers, 1e-4)

    edges = roads(rng, pick(8, 60, 600))[0]
    ends = sparse.csr_array((np.ones(edges.size), (np.arange(edges.size) // 2, edges.ravel())))
    cover = problems.MILP((ends, 1, np.inf), (0, 1), 1)
    flows = problems.MILP(**families.transport(rng, *pick((2, 3), (4, 40), (12, 130)))[0])
    for name, problem, costs, settings in [
        ("vertex cover, ties", cover, 1.0 * rng.integers(1, 4, (few, *cover.shape)), "MIXED"),
        ("transport, heavy tails", flows, rng.pareto(1, (few, *flows.shape)), "LINEAR"),
    ]:
        peers = {
            f"Gurobi ({label})": later(models.gurobi, problem, costs, setting)
            for label, setting in getattr(models, f"{settings}_SETTINGS").items()
        }
        yield solving(f"MILP, {name}", size, problem, costs, peers)


class PeerAssignment(pyepo.model.opt.optModel):
    def __init__(self, shape):
        self.shape = shape
        super().__init__()

    def _getModel(self):
        return None, range(np.prod(self.shape))

    def setObj(self, c):
        self.costs = np.asarray(c).reshape(self.shape)

    def solve(self):
        w = scipy_matching(self.costs)
        return w.ravel(), np.vdot(w, self.costs)


def learning(name, size, method, arrays, peers=None, **data):
    """`arrays` are predictions, costs and solutions."""
    key, is_layer = jax.random.key(0), isinstance(method, layers.Layer)

    def call(pred, costs, solutions, *own):
        given = dict(zip(data, own, strict=True), rng=key if isinstance(pred, jax.Array) else None)
        return method(pred, **given) if is_layer else method(pred, costs, solutions, **given)

    def on_numpy(pred, costs, solutions, *_):
        if is_layer:
            return method.vjp(pred, **data)[1](costs)
        return method.value_and_grad(pred, costs, solutions, **data)[1]

    shape, arrays = " x ".join(map(str, arrays[0].shape)), (*arrays, *data.values())
    return Case(name, size, shape, call, arrays, True, on_numpy, peers or {})


def pyepo_call(method, solutions):
    options = {"processes": 1}
    if method.is_pooled:
        options["dataset"] = methods._Solved(solutions.reshape(len(solutions), -1))
    if method.theirs in ("RFY", "RFWO"):
        options["max_iter"] = methods._FRANK_WOLFE_STEPS
    built = getattr(pyepo.func, method.theirs)(PeerAssignment(solutions.shape[1:]), **options)

    def call(*arrays):
        p, c, w = (x.flatten(1) for x in arrays)
        if method.label == "all":
            return built(p, c, w, (c * w).sum(1, keepdim=True))
        return (
            built(p) if method.label == "layer" else built(p, c if method.label == "costs" else w)
        )

    return call


def method_cases(rng, size, rows, pick):
    problem = problems.Assignment(pick((2, 3), (6, 10), (20, 30)))
    costs = rng.lognormal(0, 1.5, (rows, *problem.shape))
    arrays = (costs * rng.lognormal(0, 0.5, costs.shape), costs, problem.solve(costs))
    for name, method in METHODS.items():
        is_slow = size == "10x" and ("Regularized" in name or name == "CaVE")
        own = [x[:4] for x in arrays] if is_slow else arrays
        # PyEPO's CaVE needs each instance's binding constraints.
        peers = {} if name == "CaVE" else {"torch": {"PyEPO": pyepo_call(method, own[2])}}
        yield learning(f"{name}, assignment", size, method.ours(problem), own, peers)
    pool = problems.SolutionPool(problem, 0.9, arrays[2])
    yield learning("SPOPlus, SolutionPool", size, losses.SPOPlus(pool), arrays)
    yield learning("DBB, SolutionPool", size, layers.DBB(pool), arrays)

    problem, costs, source, target = streets(rng, pick(10, 100, 1000), rows)
    ends = {"source": source, "target": target}
    arrays = (costs + rng.normal(0, costs.mean(), costs.shape), costs, problem.solve(costs, **ends))
    for method in (losses.SPOPlus(problem), losses.NCE(problem)):
        yield learning(f"{method.__name__}, roads, own ends", size, method, arrays, **ends)

    problem, _, values = ag.data.knapsack(rows, items=pick(6, 32, 320), resources=2)
    arrays = (values + np.float32(rng.normal(size=values.shape)), values, problem.solve(values))
    if size != "10x":  # each of its many turns is a search
        yield learning("Regularized, knapsack", size, layers.Regularized(problem), arrays)


def other_cases(rng, size, rows, pick):
    shape = pick((2, 3), (6, 10), (20, 30))
    problem, (pred, costs) = problems.Assignment(shape), rng.lognormal(0, 1.5, (2, rows, *shape))

    def case(name, function, *arrays, peer=None, gradient=False, interfaces=INTERFACES):
        peers, text = {"numpy": peer or {}}, " x ".join(map(str, arrays[0].shape))
        return Case(name, size, text, function, arrays, gradient, None, peers, interfaces, 1e-6)

    def regret(pred, costs):
        return ((scipy_matchings(pred) - scipy_matchings(costs)) * costs).sum((1, 2))

    loop = {"SciPy": scipy_matchings}
    yield case("regret", partial(ag.metrics.regret, problem), pred, costs, peer={"SciPy": regret})
    yield case("normalized_regret", partial(ag.metrics.normalized_regret, problem), pred, costs)
    yield case("decide", problem.decide, pred, peer=loop)
    yield case("solve_info", lambda c: problem.solve_info(c).solutions, costs)
    yield case("Oracle", problems.Oracle(scipy_matching, shape).solve, costs)
    yield case(
        "Oracle, batched", problems.Oracle(scipy_matchings, shape, batched=True).solve, costs
    )
    with ThreadPoolExecutor(1) as threads:
        yield case(
            "Parallel", problems.Parallel(problem, threads).solve, costs, interfaces=["numpy"]
        )

    fixed = rng.random(pick(6, 1000, 10_000))
    index = rng.permutation(len(fixed))[: len(fixed) // 3]
    embed = partial(problems.embed, fixed=fixed, index=index)

    def assigned(pred):
        full = np.tile(fixed, (rows, 1))
        full[:, index] = pred
        return full

    some, peer = rng.random((rows, len(index))), {"unchecked NumPy": assigned}
    yield case("embed", embed, some, peer=peer, gradient=True)
    tour = problems.TSP(pick(5, 18, 56))
    matrix = clustered(rng, tour, rows)
    yield case("edge_costs", tour.edge_costs, matrix, gradient=True)
    ring = np.isin(np.diff(tour.edges)[:, 0], (1, tour.n - 1))
    yield case("tour", tour.tour, np.tile(1.0 * ring, (rows, 1)))

    only = partial(case, interfaces=["numpy"])
    many = pick(10, 2000, 20_000)
    features, costs = rng.normal(size=(many, 8)), rng.lognormal(0, 1.5, (many, 6, 10))
    build = partial(ag.data.DecisionDataset, problems.Assignment((6, 10)), features)
    yield only("DecisionDataset", lambda c: build(c).solutions, costs, peer=loop)
    built = cache(partial(build, costs))
    yield only("DecisionDataset.batches", lambda _: list(built().batches(32, rng)), costs)
    for name in (
        "shortest_path",
        "knapsack",
        "spanning_tree",
        "tsp",
        "cvrp",
        "portfolio",
        "terrain",
    ):
        draw = partial(getattr(ag.data, name), many // 10)
        yield only(f"data.{name}", lambda _, draw=draw: draw(), draw().costs)

    edges = roads(rng, pick(10, 1000, 10_000))[0]
    yield only("new ShortestPath", lambda arcs: problems.ShortestPath(arcs, *arcs[0]), edges)
    yield only("new SpanningTree", problems.SpanningTree, edges)
    covariance = np.cov(rng.normal(size=(pick(4, 150, 470), 1000)))
    yield only("new Portfolio", lambda c: problems.Portfolio(c, c.mean()), covariance)

    a, b = rng.lognormal(0, 2, (2, many))
    peer = {"SciPy": lambda a, b: stats.ttest_rel(np.log(a), np.log(b)).pvalue}
    yield only("paired_ratio", lambda a, b: ag.stats.paired_ratio(a, b).p_value, a, b, peer=peer)
    yield only("sgm", ag.stats.sgm, a, peer={"SciPy": stats.gmean})
    yield only("holm", ag.stats.holm, rng.random(many))


def cases():
    with redirect_stdout(io.StringIO()):  # Gurobi's banner would break the table
        gurobipy.setParam("OutputFlag", 0)
    for group in (graph_cases, choice_cases, search_cases, method_cases, other_cases):
        for place, size in enumerate(SIZES):
            rows = 1 if size == "tiny" else 32
            yield from group(np.random.default_rng(0), size, rows, lambda *by, i=place: by[i])
