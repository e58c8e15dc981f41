"""Random instances, as in the papers on neural routing."""

from collections.abc import Sequence

import numpy as np

from argrad.errors import InputError, check_choice, check_count
from argrad.routing.instances import MOST_NODES, Instances, gather

PROBLEMS = ("tsp", "cvrp")
_MOST_POINTS = 10**8


def generate(
    problem: str, size: int, count: int, seed: int | Sequence[int] = 0, *, clustered: bool = False
) -> Instances:
    """Random instances in the unit square, as in Nazari et al. (2018).

    Demands are 1 to 9. The capacity is 30, 40 and 50 for 20, 50 and 100 customers.

    Args:
        problem: "tsp" or "cvrp".
        size: Nodes of a tour, or customers beside the depot.
        count: How many instances.
        seed: Of the random draws.
        clustered: Draw the points around 3 to 7 centres, and not uniformly.

    Example:
        >>> ag.routing.generate("cvrp", 20, 8).points.shape
        (8, 21, 2)
    """
    check_choice("problem", problem, PROBLEMS)
    n = check_count("size", size, 1, MOST_NODES - 1) + (problem == "cvrp")
    if n * check_count("count", count, 0) > _MOST_POINTS:
        raise InputError(f"{count} instances of {n} nodes are over {_MOST_POINTS:,} points.")
    rng = np.random.default_rng(seed)
    points = rng.random((count, n, 2))
    if clustered:
        centre = rng.integers(0, rng.integers(3, 8, (count, 1, 1)), (count, n, 1))
        points = np.take_along_axis(rng.random((count, 7, 2)), centre, 1)
        points += rng.normal(0, 0.04, points.shape)
    if problem == "tsp":
        return gather(points)
    demands = rng.integers(1, 10, (count, n)) * (np.arange(n) > 0)
    return gather(points, demands, round(np.interp(size, [10, 20, 50, 100], [20, 30, 40, 50])))
