"""The same for a two-stage problem, whose values are means over the scenarios."""

from typing import Any

import numpy as np

from argrad._runtime.answers import Floats, Integers
from argrad.fit._model import CHOSEN
from argrad.fit.explain import capacities, margins
from argrad.fit.explain.capacities import Capacity
from argrad.fit.scenarios.model import RESIDUAL
from argrad.fit.scenarios.outcomes import Outcomes
from argrad.problems import Newsvendor

_FIRST, _LAST = 1e-5, 100.0  # moves, as shares of the size of an item's scenarios


def fields(fitted: Any, rows: Any, has_margins: bool, is_scored: bool) -> dict[str, Any]:
    """Those of a `Plan`, with an entry for each cell where they are of the items."""
    model = fitted.models[CHOSEN]
    # Scenarios that were trained through the solver are made to decide on, and forecast nothing.
    forecast = fitted.models[RESIDUAL] if fitted.is_trained else model
    parts = []
    for start, own in rows.blocks(max(model.size, forecast.size)):
        with own.naming(start):
            w = own.solve(scenarios := model.scenarios(own.cells))
        likely = scenarios if forecast is model else forecast.scenarios(own.cells)
        part = _expected(own, w, own.padded(likely).mT)
        part["decision"] = own.unpadded(w) if own.is_ragged else w
        part["predicted"] = np.where(np.isinf(own.solutions.ravel()), np.nan, likely.mean(axis=1))
        if has_margins:
            part["margin"] = _margins(own, scenarios, w)
        if is_scored:
            part |= {"actual": own.came_to(part["decision"]), "best": _best(own)}
        parts.append(part)
    found: dict[str, Any] = {name: np.concatenate([x[name] for x in parts]) for name in parts[0]}
    limits = _capacities(rows, found.pop("use"), fitted.sources.get("weights", ()))
    return {"margin": None, "capacities": limits} | found


def _expected(rows: Outcomes, w: Floats, scenarios: Floats) -> dict[str, Floats]:
    """The mean objective, and the `use`: of each resource, or else the mean of each variable."""
    plan, data = rows.plan, rows.known_data
    each = {name: own[:, None] for name, own in data.items()} | {"on_failure": "nan"}
    total = plan.objective(w[:, None], scenarios, **each).mean(axis=1)
    if isinstance(plan, Newsvendor):
        return {"total": total, "use": np.matvec(plan.sized(w)._all(data)[2], w)}
    both = np.hstack([w, plan.recourse(w[:, None], scenarios, **each).mean(axis=1)])
    now, size = plan._arguments[1], plan.model.shape[0]
    order = np.concatenate([now, np.setdiff1d(np.arange(size), now)])
    return {"total": total, "use": both[:, np.argsort(order)]}


def _capacities(rows: Outcomes, use: Floats, names: list[str]) -> dict[str, Capacity]:
    if isinstance(plan := rows.plan, Newsvendor):
        return capacities.of_resources(use, plan.sized(np.empty(1))._all(rows.data)[3], names)
    uncertain = [key[1] for key in plan._arguments[2] if key[0] in ("rhs", "matrix")]
    return capacities.of_constraints(plan.model, rows.data, use, uncertain)


def _best(rows: Outcomes) -> Floats:
    outcome = rows.padded(rows.solutions.ravel())
    is_known, found = ~np.isnan(outcome).any(axis=1), np.full(len(rows), np.nan)
    if is_known.any():
        data = {name: own[is_known] for name, own in rows.known_data.items()}
        w = rows.plan.solve(outcome[is_known, None], on_failure="nan", **data)
        own = rows[np.flatnonzero(is_known)]
        found[is_known] = own.came_to(own.unpadded(w) if own.is_ragged else w)
    return found


def _margins(rows: Outcomes, scenarios: Floats, w: Floats) -> Floats:
    """All of an item's scenarios move together, until its order changes, or else any of `now`."""
    instance, padded = rows.cells.instance, rows.padded(scenarios)
    within = np.arange(len(instance)) - rows.outputs * rows.offsets[instance]
    data = rows.known_data

    def probe(cells: Integers, moves: Floats) -> tuple[margins.Mask, Floats]:
        which, own = instance[cells], (np.arange(len(cells)), within[cells])
        moved = padded[which]
        moved[own] += moves[:, None]
        new = rows.plan.solve(moved.mT, on_failure="nan", **{x: data[x][which] for x in data})
        each = margins.differs(new, w[which])
        is_changed = np.asarray(each[own] if isinstance(rows.plan, Newsvendor) else each.any(1))
        # A continuous decision follows the least move.
        return is_changed, np.where(is_changed & (abs(moves) <= _FIRST * sizes[cells]), 0, np.nan)

    sizes, found = abs(scenarios).max(axis=1), np.full(len(instance), np.nan)
    sizes = np.where(sizes > 0, sizes, sizes.max() or 1.0)
    cells, step = np.flatnonzero(~np.isinf(rows.solutions)), max(margins.BLOCK // padded[0].size, 1)
    for block in np.split(cells, range(step, len(cells), step)):
        own = sizes[block]
        found[block] = margins.nearest(
            probe, block, np.outer([1, -1], _FIRST * own), 2, _LAST * own
        )
    return found
