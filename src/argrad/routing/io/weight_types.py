"""TSPLIB's edge weight types, with those that LKH and Concorde add. Most round to integers."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from argrad._runtime.answers import Floats
from argrad.routing.instances import MOST_FOR_MATRIX, MOST_NODES
from argrad.routing.io.source import central_angles, flat_map
from argrad.solvers.tsp import distances

_RADIUS = 6378.388  # the format's, in km


class WeightType(NamedTuple):
    metric: str  # as SciPy calls it, or "sphere"
    rounded: Callable[[Floats], Floats] | None
    width: int = 2  # of a node's coordinates
    scale: float = 1.0


def _nearest(lengths: Floats) -> Floats:
    return np.asarray(np.floor(lengths + 0.5))


def _next(lengths: Floats) -> Floats:
    return np.floor(lengths + 1)


def _tenths(lengths: Floats) -> Floats:
    return np.floor(10 * lengths) / 10


_FLAT = {
    "EUC": WeightType("euclidean", _nearest),
    "CEIL": WeightType("euclidean", np.ceil),
    "FLOOR": WeightType("euclidean", np.floor),
    "EXACT": WeightType("euclidean", None),
    "MAN": WeightType("cityblock", _nearest),
    "MAX": WeightType("chebyshev", _nearest),
}
TYPES = {
    **{f"{name}_{d}D": own._replace(width=d) for d in (2, 3) for name, own in _FLAT.items()},
    "DIMACS": WeightType("euclidean", _tenths),
    "ATT": WeightType("euclidean", np.ceil, scale=10**-0.5),
    "GEO": WeightType("sphere", _next, scale=_RADIUS),
    "GEOM": WeightType("sphere", _next, scale=1000 * _RADIUS),
}


def _rule(name: str, rounding: bool) -> int | None:
    """The rule of `distances` that needs no matrix, if there is one."""
    if rounding:
        return getattr(distances, name, None)
    metric, _, width, _ = TYPES[name]
    return distances.EUCLIDEAN if metric == "euclidean" and width == 2 else None


def most_nodes(name: str, rounding: bool) -> int:
    return MOST_FOR_MATRIX if _rule(name, rounding) is None else MOST_NODES


def _degrees(name: str, coordinates: Floats) -> Floats:
    return (distances.in_degrees(coordinates) if name == "GEO" else coordinates).T


def on_a_map(name: str, coordinates: Floats) -> Floats:
    """For pictures and networks."""
    if TYPES[name].metric == "sphere":
        return flat_map(*_degrees(name, coordinates))
    return coordinates[:, :2]


def geometry(name: str, coordinates: Floats, rounding: bool) -> dict[str, Any]:
    """The arguments for `gather`."""
    from_points, (metric, rounded, _, scale) = _rule(name, rounding), TYPES[name]
    if from_points is not None:
        return {"coordinates": coordinates * (1 if rounding else scale), "rule": from_points}
    from scipy.spatial.distance import cdist

    if metric == "sphere":
        matrix = scale * central_angles(*_degrees(name, coordinates))
    else:
        matrix = cdist(coordinates, coordinates, metric)
    matrix = rounded(matrix) if rounding and rounded else matrix
    return {"coordinates": coordinates[:, :2], "distances": matrix}


def lost_spacing(name: str, coordinates: Floats) -> float | None:
    """The usual distance to a node's nearest neighbour, if rounding would wipe it out.

    Integer coordinates were made for the rounding, however close they lie.
    """
    if not (coordinates % 1).any():
        return None
    if TYPES[name].metric == "sphere":
        coordinates = on_a_map(name, coordinates) / _RADIUS
    coordinates = coordinates * TYPES[name].scale
    n, axes = len(coordinates), np.ascontiguousarray(coordinates.T)
    gaps = []
    for place in coordinates[:: -(-n // max(25, 2**18 // n))]:  # a sample, if there are many
        squares = sum((axis - own) ** 2 for axis, own in zip(axes, place, strict=True))
        gaps.append(np.min(squares, where=squares > 0, initial=np.inf) ** 0.5)
    # The median too, since a few far nodes lift the mean.
    return float(np.median(gaps)) if np.mean(gaps) < 1 or np.median(gaps) < 0.25 else None
