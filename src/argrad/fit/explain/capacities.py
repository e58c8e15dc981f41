"""What each plan uses of the problem's limits."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from argrad import problems
from argrad._runtime.answers import Floats
from argrad.fit._rows import Instances


class Capacity(NamedTuple):
    """What each instance's plan uses of a resource, and the limit on that."""

    used: Floats
    limit: Floats


def of_resources(used: Floats, limits: Floats, names: Collection[str]) -> dict[str, Capacity]:
    """From arrays (instances, resources). The `names` are of the columns of weights, if any."""
    limits, count = np.broadcast_to(limits, used.shape), used.shape[1]
    if len(set(names)) != count:
        names = ["capacity" + f" {place + 1}" * (count > 1) for place in range(count)]
    found = {name: Capacity(*own) for name, *own in zip(names, used.T, limits.T, strict=True)}
    return {name: own for name, own in found.items() if np.isfinite(own.limit).any()}


def of_knapsacks(
    problem: problems.Knapsack, rows: Instances, w: Floats, names: Collection[str]
) -> dict[str, Capacity]:
    if rows.is_batch:
        own = rows.problem._instances.arrays
        used = np.add.reduceat(own["weights"] * w, rows.offsets[:-1])
        return of_resources(used, own["capacity"], names)
    weights, limits = (problem._per_row(x, rows.data, len(rows)) for x in problem._data_names)
    used = np.matvec(weights.reshape(len(rows), -1, *problem.shape), rows.wide(w))
    return of_resources(used, limits.reshape(used.shape), names)


def of_constraints(
    model: problems.MILP, data: Mapping[str, Any], w: Floats, skipped: Collection[int] = ()
) -> dict[str, Capacity]:
    """Of the inequalities: the left side at `w`, and the upper side, or else the lower."""
    from argrad.solvers.milp.program import limits  # SciPy is slow to import

    if "entries" in data:
        (places, columns), used = model.matrix.tocoo().coords, np.zeros((len(w), len(model.rhs)))
        np.add.at(used.T, places, (data["entries"] * w[:, columns]).T)
    else:
        used = w @ model.matrix.T
    lower, upper = (np.broadcast_to(x, used.shape) for x in limits(*model._bounds({**data})[:2]))
    sides = np.where(upper < np.inf, upper, lower)
    is_limit = ((lower < upper) & np.isfinite(sides)).any(axis=0)
    names = model.row_names or [f"constraint {place}" for place in range(len(model.rhs))]
    kept = np.setdiff1d(
        np.flatnonzero(is_limit), [*skipped, *[row for row, *_ in model.indicators]]
    )
    kept = kept[np.argsort(~sides[:, kept].any(axis=0), stable=True)]  # a side of 0 only links
    return {names[place]: Capacity(used[:, place], sides[:, place]) for place in kept}
