"""Finds a stop whose coordinates are probably wrong, since it lies far from all the others."""

from collections.abc import Callable, Iterator

import numpy as np

from argrad._runtime.answers import Floats
from argrad.routing.io.source import EARTH_RADIUS, unit_vectors

# In radii of the main cluster: where a gap sets stops apart from it, and how far from all others
# a stop must be if a typing error would explain it, if none would, and if it is the depot.
_GAP, _EXPLAINED, _UNEXPLAINED, _DEPOT = 2.5, 4.0, 20.0, 300.0
_NEAR_KM, _FAR_KM = 100.0, 500.0  # no land is within the second of latitude 0, longitude 0
_PROJECTED = 1e5  # coordinates this large are metres on a map, whose origin is no place
_MOST_LONE = 100  # more stops than this are a region
_GEOCODE = "a failed geocode"


def far_stop(points: Floats, is_globe: bool) -> tuple[int, float, str] | None:
    """The first suspect's place, its distance from the main cluster, and any likely cause.

    `points` is (n, 2), as latitude and longitude if `is_globe`. The first may be a distant depot.
    """
    distinct, places = np.unique(points + 0.0, axis=0, return_index=True)
    embed: Callable[[Floats], Floats] = _on_globe if is_globe else np.asarray
    x, n = embed(distinct), len(distinct)
    if n < 4:
        return None
    center = np.median(x, axis=0)
    radii = np.linalg.norm(x - center, axis=1)
    ordered = np.sort(radii)[max(2, n // 2) :]
    # The main cluster may end at any gap. With none, only (0, 0) on the globe is a suspect.
    for radius in (*ordered[:-1][ordered[1:] > _GAP * ordered[:-1]][::-1], np.inf):
        (suspects,) = np.nonzero((radii > radius) | (is_globe & ~distinct.any(1)))
        unit = radius * (1 + 20 / n)  # a few stops may huddle by chance
        are_few = np.count_nonzero(places[suspects]) <= max(1, n // 20)  # else, a tour of a region
        for at in suspects[np.argsort(places[suspects])] if len(suspects) <= _MOST_LONE else ():
            distances = np.linalg.norm(x - x[at], axis=1)
            distances[at] = np.inf
            nearest, is_depot = distances.min(), places[at] == 0  # a second town has neighbours
            repairs = _repairs(distinct[at], is_globe)
            causes = (y for y, z in repairs if np.linalg.norm(embed(z) - center) <= 1.5 * radius)
            cause = next(causes, "") if distinct[at].any() else _GEOCODE
            if not cause:
                least = max(_UNEXPLAINED * unit, _FAR_KM * is_globe)
                is_far = are_few and not is_depot and nearest > least
            elif is_globe:
                is_far = nearest > _FAR_KM if cause == _GEOCODE else radii[at] > _NEAR_KM
            else:
                is_far = nearest > (
                    max(_DEPOT * radius, _PROJECTED) if is_depot else _EXPLAINED * unit
                )
            if is_far:
                away = distances[radii <= radius].min()
                if is_globe:  # from the chord to the arc
                    away = 2 * EARTH_RADIUS * np.arcsin(min(away / (2 * EARTH_RADIUS), 1.0))
                return int(places[at]), float(away), cause
    return None


def _on_globe(points: Floats) -> Floats:
    return EARTH_RADIUS * unit_vectors(*points.T)


def _repairs(given: Floats, is_globe: bool) -> Iterator[tuple[str, Floats]]:
    """Each typing error, with the point that would then have been meant."""
    yield "latitude and longitude swapped" if is_globe else "x and y swapped", given[::-1]
    for signs in ([-1, 1], [1, -1], [-1, -1]):
        yield "a lost sign", given * signs
    for factor in 10.0 ** np.r_[-8:0, 1:4]:
        for factors in ([factor, 1], [1, factor], [factor, factor]):
            if abs(point := given * factors).max() <= 180 or not is_globe:
                yield "a misplaced decimal mark", point
