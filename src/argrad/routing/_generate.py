"""Random instances, as in the papers on neural routing."""

from typing import Any

import numpy as np

from argrad.errors import InputError, check_choice, check_count
from argrad.routing.instances import MOST_NODES, Instances, gather

PROBLEMS = ("tsp", "cvrp")
_MOST_POINTS = 10**8


def generate(
    problem: str, size: int, count: int, seed: Any = 0, *, clustered: bool = False
) -> Instances:
    """`count` instances of "tsp" with `size` nodes, or of "cvrp" with a depot and `size` customers.

    Points are uniform in the unit square, or else normal around 3 to 7 centres in it. Demands are
    1 to 9. The capacity is 30, 40 and 50 for 20, 50 and 100 customers (Nazari et al. 2018).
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
