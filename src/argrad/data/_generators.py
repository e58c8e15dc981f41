"""The synthetic data of Elmachtoub and Grigas (2022), and its knapsack form (Tang and Khalil 2024).

cost = ((B x / sqrt(features) + 3) ** degree + 1) / 3.5 ** degree * U(1 - noise, 1 + noise),
for standard normal features x and a fixed matrix B of fair coin flips.
"""

from typing import Any, NamedTuple

import numpy as np

from argrad._runtime.answers import Floats
from argrad.errors import check_count, check_positive
from argrad.problems import (
    CVRP,
    TSP,
    Assignment,
    Knapsack,
    Portfolio,
    Problem,
    ShortestPath,
    SpanningTree,
    TopK,
)


class Synthetic(NamedTuple):
    """The arguments of a `DecisionDataset`, with float32 arrays."""

    problem: Problem
    features: Floats
    costs: Floats


def shortest_path(
    rows: int = 1000,
    *,
    grid: tuple[int, int] = (5, 5),
    features: int = 5,
    degree: int = 4,
    noise: float = 0.5,
    seed: Any = 0,
) -> Synthetic:
    """Arc costs on a grid. Split one draw for training and testing: another seed has another B.

    Args:
        rows: How many instances to draw.
        grid: Its rows and columns of nodes.
        features: How many each instance has.
        degree: Of the polynomial from the features to the costs.
        noise: Each cost is multiplied by U(1 - noise, 1 + noise).
        seed: Of `np.random.default_rng`.

    Example:
        >>> problem, x, costs = ag.data.shortest_path(100)
        >>> x.shape, costs.shape
        ((100, 5), (100, 40))
    """
    problem = ShortestPath.grid(*grid)
    x, costs = _draw(np.random.default_rng(seed), rows, features, problem.shape[0], degree, noise)
    return Synthetic(problem, x, costs.astype(np.float32))


def knapsack(
    rows: int = 1000,
    *,
    items: int = 10,
    resources: int = 3,
    capacity: float | None = None,
    features: int = 5,
    degree: int = 4,
    noise: float = 0.5,
    seed: Any = 0,
    expected: bool = False,
) -> Synthetic:
    """Item values: 5 times the costs, rounded up. Weights are 3.00 to 7.99.

    Args:
        rows: How many instances to draw.
        items: How many there are.
        resources: How many weights each item has.
        capacity: Of each resource, by default 2 per item.
        features: How many each instance has.
        degree: Of the polynomial from the features to the costs.
        noise: Each cost is multiplied by U(1 - noise, 1 + noise).
        seed: Of `np.random.default_rng`.
        expected: Whether the values are their means given the features.

    Example:
        >>> problem, x, costs = ag.data.knapsack(100)
        >>> x.shape, costs.shape
        ((100, 5), (100, 10))
    """
    rng = np.random.default_rng(seed)
    shape = (check_count("resources", resources), check_count("items", items))
    weights = rng.integers(300, 800, shape) / 100
    problem = Knapsack(weights, 2.0 * items if capacity is None else capacity)
    if not expected or not check_positive("noise", noise, or_zero=True):
        x, costs = _draw(rng, rows, features, items, degree, noise)
        return Synthetic(problem, x, np.ceil(5 * costs).astype(np.float32))
    x, means = _draw(rng, rows, features, items, degree, 0.0)
    ends = 5 * np.multiply.outer([1 - noise, 1 + noise], means)
    low, high = np.ceil(ends) * (ends - (np.ceil(ends) - 1) / 2)  # the integral of ceil from 0
    return Synthetic(problem, x, ((high - low) / (ends[1] - ends[0])).astype(np.float32))


def assignment(
    rows: int = 1000,
    *,
    size: int = 6,
    features: int = 5,
    degree: int = 4,
    noise: float = 0.5,
    seed: Any = 0,
) -> Synthetic:
    """The costs of giving each of `size` jobs to each of as many workers: (rows, size, size).

    Args:
        rows: How many instances to draw.
        size: How many jobs, and workers.
        features: How many each instance has.
        degree: Of the polynomial from the features to the costs.
        noise: Each cost is multiplied by U(1 - noise, 1 + noise).
        seed: Of `np.random.default_rng`.

    Example:
        >>> problem, x, costs = ag.data.assignment(100)
        >>> x.shape, costs.shape
        ((100, 5), (100, 6, 6))
    """
    problem = Assignment((check_count("size", size), size))
    x, costs = _draw(np.random.default_rng(seed), rows, features, size * size, degree, noise)
    return Synthetic(problem, x, costs.reshape(rows, size, size).astype(np.float32))


def top_k(
    rows: int = 1000,
    *,
    items: int = 20,
    k: int = 5,
    features: int = 5,
    degree: int = 4,
    noise: float = 0.5,
    seed: Any = 0,
) -> Synthetic:
    """The values of items, of which k are chosen.

    Args:
        rows: How many instances to draw.
        items: How many there are.
        k: How many are chosen.
        features: How many each instance has.
        degree: Of the polynomial from the features to the costs.
        noise: Each cost is multiplied by U(1 - noise, 1 + noise).
        seed: Of `np.random.default_rng`.

    Example:
        >>> problem, x, costs = ag.data.top_k(100)
        >>> x.shape, costs.shape
        ((100, 5), (100, 20))
    """
    problem = TopK(check_count("items", items), k)
    x, values = _draw(np.random.default_rng(seed), rows, features, items, degree, noise)
    return Synthetic(problem, x, values.astype(np.float32))


def spanning_tree(
    rows: int = 1000,
    *,
    nodes: int = 10,
    features: int = 5,
    degree: int = 4,
    noise: float = 0.5,
    seed: Any = 0,
) -> Synthetic:
    """Edge costs on a complete graph, in the order of np.triu_indices(nodes, 1).

    Args:
        rows: How many instances to draw.
        nodes: Of the graph.
        features: How many each instance has.
        degree: Of the polynomial from the features to the costs.
        noise: Each cost is multiplied by U(1 - noise, 1 + noise).
        seed: Of `np.random.default_rng`.

    Example:
        >>> problem, x, costs = ag.data.spanning_tree(100)
        >>> x.shape, costs.shape
        ((100, 5), (100, 45))
    """
    pairs = np.triu_indices(check_count("nodes", nodes, least=2, most=10_000), 1)
    problem = SpanningTree(np.column_stack(pairs))
    x, costs = _draw(np.random.default_rng(seed), rows, features, problem.shape[0], degree, noise)
    return Synthetic(problem, x, costs.astype(np.float32))


def tsp(
    rows: int = 1000,
    *,
    nodes: int = 10,
    features: int = 5,
    degree: int = 4,
    noise: float = 0.5,
    seed: Any = 0,
) -> Synthetic:
    """Edge costs: the usual ones, plus the distance between fixed points of the unit square.

    Args:
        rows: How many instances to draw.
        nodes: Of the tour.
        features: How many each instance has.
        degree: Of the polynomial from the features to the costs.
        noise: Each cost is multiplied by U(1 - noise, 1 + noise).
        seed: Of `np.random.default_rng`.

    Example:
        >>> problem, x, costs = ag.data.tsp(100)
        >>> x.shape, costs.shape
        ((100, 5), (100, 45))
    """
    return _on_a_map(TSP(nodes), np.random.default_rng(seed), rows, features, degree, noise)


def cvrp(
    rows: int = 1000,
    *,
    customers: int = 9,
    capacity: float = 20,
    vehicles: int | None = None,
    features: int = 5,
    degree: int = 4,
    noise: float = 0.5,
    seed: Any = 0,
) -> Synthetic:
    """Edge costs as for `tsp`, and fixed demands of 1 to 9.

    Args:
        rows: How many instances to draw.
        customers: How many there are, besides the depot.
        capacity: Of a vehicle.
        vehicles: The most that may be used. By default there is no limit.
        features: How many each instance has.
        degree: Of the polynomial from the features to the costs.
        noise: Each cost is multiplied by U(1 - noise, 1 + noise).
        seed: Of `np.random.default_rng`.

    Example:
        >>> problem, x, costs = ag.data.cvrp(100)
        >>> x.shape, costs.shape
        ((100, 5), (100, 45))
    """
    rng = np.random.default_rng(seed)
    demands = np.r_[0, rng.integers(1, 10, check_count("customers", customers))]
    problem = CVRP(demands, capacity, customers if vehicles is None else vehicles)
    return _on_a_map(problem, rng, rows, features, degree, noise)


def portfolio(
    rows: int = 1000,
    *,
    assets: int = 50,
    factors: int = 4,
    features: int = 5,
    degree: int = 4,
    noise: float = 1.0,
    seed: Any = 0,
) -> Synthetic:
    """Returns of (0.05 B x / sqrt(features) + 0.1 ** (1 / degree)) ** degree + L f + 0.01 noise e.

    f and e are standard normal, and the fixed loadings L are uniform within 0.0025 noise of 0. The
    covariance is that of the last two terms, and the risk is 2.25 times that of equal weights.

    Args:
        rows: How many instances to draw.
        assets: How many there are.
        factors: How many entries f has.
        features: How many each instance has.
        degree: Of the polynomial from the features to the costs.
        noise: The scale of the shocks.
        seed: Of `np.random.default_rng`.

    Example:
        >>> problem, x, costs = ag.data.portfolio(100)
        >>> x.shape, costs.shape
        ((100, 5), (100, 50))
    """
    rng = np.random.default_rng(seed)
    shape = (
        check_count("assets", assets, most=Portfolio.MAX_ASSETS),
        check_count("factors", factors),
    )
    x, signal = _signal(rng, rows, features, assets, degree, noise)
    loadings = noise * np.hstack([rng.uniform(-0.0025, 0.0025, shape), 0.01 * np.eye(assets)])
    covariance = loadings @ loadings.T
    shocks = rng.standard_normal((rows, factors + assets)) @ loadings.T
    returns = (0.05 * signal + 0.1 ** (1 / degree)) ** degree + shocks
    return Synthetic(Portfolio(covariance, 2.25 * covariance.mean()), x, returns.astype(np.float32))


def _on_a_map(
    problem: TSP | CVRP,
    rng: np.random.Generator,
    rows: int,
    features: int,
    degree: int,
    noise: float,
) -> Synthetic:
    one, other = rng.random((problem.n, 2))[problem.edges.T]
    x, costs = _draw(rng, rows, features, problem.shape[0], degree, noise)
    return Synthetic(problem, x, (costs + np.linalg.norm(one - other, axis=1)).astype(np.float32))


def _draw(
    rng: np.random.Generator, rows: int, features: int, size: int, degree: int, noise: float
) -> tuple[Floats, Floats]:
    x, signal = _signal(rng, rows, features, size, degree, noise)
    mean = ((signal + 3) ** degree + 1) / 3.5**degree
    return x, mean * rng.uniform(1 - noise, 1 + noise, mean.shape)


def _signal(
    rng: np.random.Generator, rows: int, features: int, size: int, degree: int, noise: float
) -> tuple[Floats, Floats]:
    """Checks the arguments that all share. Returns x and B x / sqrt(features)."""
    check_count("rows", rows, least=0)
    check_count("degree", degree)
    check_positive("noise", noise, or_zero=True)
    mixing = rng.integers(0, 2, (check_count("features", features), size))
    x = rng.standard_normal((rows, features), dtype=np.float32)
    return x, x @ mixing / np.sqrt(features)
