"""Decisions with their values, their totals, and what they came to."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from argrad import problems
from argrad._runtime.answers import Floats
from argrad.errors import InputError
from argrad.fit import _copies
from argrad.fit._fitted import Fitted
from argrad.fit._groups import Layout
from argrad.fit._reader import Arguments, looked_up
from argrad.fit._rows import Instances, Rows, numbers
from argrad.fit.explain import capacities, margins
from argrad.fit.explain.capacities import Capacity
from argrad.fit.explain.values import in_units
from argrad.problems.call import for_rows
from argrad.problems.columns import arranged, as_fitted, in_order
from argrad.problems.partial import Partial, sides
from argrad.problems.wrappers.wrapper import innermost


class Plan(NamedTuple):
    """What `DecisionRegressor.plan` gives. A field is None if it does not apply.

    Attributes:
        decision: as from `decide`.
        predicted: each item's value in the units of `y`, shaped as from `predict`. The decision is
            optimal for these. NaN if the item is not on offer.
        margin: the least change in that value, up or down, at which the item's decision changes;
            inf if there is none.
        ids: of the instances, in the order of the fields below.
        total: the predicted objective of each plan.
        capacities: by name, what each plan has `used` of a resource, and its `limit`.
        actual: what each plan came to. NaN if that needs an outcome which is blank.
        best: the optimum in hindsight. NaN if any outcome is blank.
        seen: whether `fit` saw the instance, so that its `actual` flatters the model.
        others: the decisions for the variables of a model file whose costs are known.

    Example:
        >>> problem, x, values = ag.data.knapsack(60)
        >>> model = ag.fit.DecisionRegressor(problem, method="squared_error", epochs=1)
        >>> plan = model.fit(x[:50], values[:50]).plan(x[50:], values[50:])
        >>> bool((plan.actual <= plan.best).all())
        True
    """

    decision: Any
    predicted: Any
    margin: Any
    ids: list[Any]
    total: Floats | None
    capacities: dict[str, Capacity]
    actual: Floats | None = None
    best: Floats | None = None
    seen: NDArray[np.bool_] | None = None
    others: Floats | None = None


def read(fitted: Fitted, X: Any, given: Arguments) -> tuple[Instances, Layout]:
    """With the outcomes, if `given` has any."""
    if not len(X):
        raise InputError("X has no rows. Pass at least one instance.")
    if given.get("y") is None:
        return fitted.read(X, given)
    if given.get("offered") is not None:
        raise InputError("With y, leave out offered: an infinite y marks what is not on offer.")
    return fitted.rows(X, given)


def planned(
    fitted: Fitted, X: Any, rows: Instances, layout: Layout, given: Arguments, has_margins: bool
) -> Plan:
    """For the `rows` that were `read`."""
    if has_margins and not fitted.has_units:
        raise InputError(
            "This model learned from decisions alone, so its values have no units in which to give "
            "a margin. Fit it on outcomes."
        )
    is_scored = given.get("y") is not None
    with layout.naming():
        if isinstance(fitted.problem, problems.Problem):
            found = _of_costs(fitted, rows, fitted.on_offer(rows, layout, given), has_margins)
        else:
            from argrad.fit.explain import staged  # which loads the two-stage solvers

            found = Plan(**staged.fields(fitted, rows, has_margins, is_scored), ids=[])
    is_present = layout.scattered(np.ones(len(rows.x) * rows.outputs)) > 0

    def per_item(values: Floats | None) -> Any:
        own = None if values is None else fitted.per_item(X, layout, values)
        return own if own is None or is_present.all() else np.where(is_present, own, np.nan)

    if is_scored and isinstance(rows, Rows):
        seen = _copies.recognised(fitted.seen, *fitted.fingerprints(rows))[1]
        found = found._replace(seen=seen)
    places = range(len(rows)) if layout.kept is None else layout.kept
    return found._replace(
        decision=fitted.per_decision(X, layout, found.decision),
        predicted=per_item(found.predicted),
        margin=per_item(found.margin),
        ids=[layout.groups.ids[place] if layout.groups else place for place in places],
    )


def with_made(fitted: Fitted, X: Any, rows: Rows, layout: Layout, solutions: Any) -> Rows:
    """With what the decisions that were really made came to, even if they broke a capacity."""
    w, free = looked_up(X, {"solutions": solutions})["solutions"], rows
    problem: Any = fitted.problem
    if hasattr(problem, "underage"):
        unlimited = np.full((len(rows), *problem.capacity.shape), np.inf)
        free = replace(rows, data=rows.data | {"capacity": unlimited})
    if hasattr(problem, "model"):  # whose decisions are not its items
        w = arranged(problem.now, {"solutions": w})["solutions"]
        layout = Layout((len(rows), len(problem.now)), rows.offsets)
    elif layout.groups is None:
        w = in_order(problem, "solutions", as_fitted(problem, "solutions", w, fitted.targets))
    w = numbers("solutions", w, np.nan).astype(float)
    if len(w) != layout.shape[0] or w.size != np.prod(layout.shape):
        raise InputError(f"solutions has shape {w.shape}. Pass that of a decision, {layout.shape}.")
    return replace(rows, made=free.came_to(layout.gathered(w.ravel(), 0.0)))


def _of_costs(fitted: Fitted, rows: Instances, pred: Floats, has_margins: bool) -> Plan:
    """With the fields of the items as (rows, outputs)."""
    solve = for_rows(rows.problem, "X", rows.shaped(pred), rows.data)
    data = {name: own for (name, _), own in zip(solve.data_ranks, solve.data, strict=True)}
    rows, kind, others, limits = replace(rows, data=data), innermost(fitted.problem), None, {}
    if isinstance(kind, Partial):
        whole = kind.whole.decide(kind.whole_costs(rows.wide(pred), data), **sides(data))
        w, others = rows.flat(kind.shown(whole, data)), np.delete(whole, kind.index, axis=1)
        limits = capacities.of_constraints(kind.whole, sides(data), whole)
    else:
        w = rows.decide(pred)
    # The names go first, since to ask for a class imports its solver.
    if "weights" in kind._data_names and isinstance(kind, problems.Knapsack):
        limits = capacities.of_knapsacks(kind, rows, w, fitted.sources.get("weights", ()))
    elif "entries" in kind._data_names and isinstance(kind, problems.MILP):
        limits = capacities.of_constraints(kind, data, rows.wide(w))
    found = Plan(w, None, None, [], None, limits, others=others)
    if fitted.has_units:
        values = in_units(fitted, rows, pred, w)
        found = found._replace(
            predicted=np.where(np.isinf(values), np.nan, values),
            margin=margins.of_costs(fitted.problem, rows, values, w) if has_margins else None,
            total=rows.objectives(values, w),
        )
    if not isinstance(rows, Rows):
        return found
    is_blank = rows.totals(np.isnan(np.asarray(rows.costs))) > 0
    best = np.where(is_blank, np.nan, rows.came_to(rows.solutions))
    return found._replace(actual=rows.came_to(w), best=best)
