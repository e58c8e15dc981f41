"""From a model and a table of new instances to decisions."""

import math
import re
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from argrad._console import Report
from argrad._runtime.answers import Floats
from argrad._runtime.files import PathLike
from argrad._tables import files
from argrad._tables.cells import Spelling, Table, listing, pd
from argrad.errors import ArgradError, InputError
from argrad.fit import _stored
from argrad.fit._encoding import Encoding
from argrad.fit._fitted import Fitted
from argrad.fit._model import CHOSEN
from argrad.fit.explain import plan as plans
from argrad.fit.tables import features, output, problems
from argrad.fit.tables.grid import Grid, long, match, wide
from argrad.fit.tables.inputs import OTHERS, Inputs
from argrad.fit.tables.layout import KEY, VERDICT, Layout
from argrad.fit.tables.outcomes import joined
from argrad.fit.tables.outliers import Outlier, outliers
from argrad.fit.tables.output import Plan
from argrad.problems.partial import Partial

if TYPE_CHECKING:
    from pandas import DataFrame

Planner = Callable[[Floats | None], Plan]  # from any `_outcomes`


class Decided(NamedTuple):
    """What the user should be told, the features that are far out of range, and the results."""

    notes: list[str]
    outliers: list[Outlier]
    frame: "DataFrame"
    totals: Report | None
    plan: Plan
    verdict: Sequence[str]  # of the fit's report


def decide(
    model: Path | Fitted,
    path: "PathLike | DataFrame",
    target: Path | None,
    spelling: Spelling,
    keep: Sequence[str] = (),
    outcomes: "PathLike | DataFrame | None" = None,
    margins: bool = False,
    totals: Path | None = None,
) -> Decided:
    """Writes the decisions to `target`, and a row for each instance to `totals`."""
    name = "The model" if isinstance(model, Fitted) else str(model)
    # Not by `load`, since scikit-learn is slow to import.
    with nullcontext(model) if isinstance(model, Fitted) else _stored.reading(model) as fitted:
        stored = fitted.facts["metadata"].get(KEY)
        layout = None if stored is None else Layout.of(stored, name)
    encoding = Encoding(layout.features) if layout and layout.features else fitted.encoding
    if encoding is None:
        raise InputError(f"{name} was fitted on an array, with no names. Use argrad.fit.load.")
    ids, targets = _ids_and_targets(fitted, layout)
    table, notes = files.read(path, [*ids, *encoding.kinds], spelling), list[str]()
    kept = table.matching(keep)
    if outcomes is not None:
        if not targets:
            raise InputError(f"{name} knows no column of outcomes, so it takes no --outcomes.")
        other = files.read(outcomes, [*ids, *targets], spelling)
        own = list(map(other.find, targets))
        if layout and layout.history and all(map(other.has, [*ids, *layout.history.clock])):
            table, layout = joined(table, other, ids, own, []), _caught_up(layout, other)
            notes += other.notes
        else:
            table = joined(table, other, ids, own, notes)
    if layout is None:
        planned = _of_a_python_model(fitted, encoding, table, margins, notes)
    else:
        fitted, inputs = read(fitted, layout, encoding, table, notes)
        planned = partial(_of_a_table, fitted, inputs, margins)
    found = _scored(planned, table, targets if fitted.has_units else [], notes)
    far, warnings = outliers(found.grid, encoding, fitted, layout.made if layout else ())
    frame, count = output.frame(found, kept), len(found.grid)
    notes += warnings
    if target:
        notes += files.guard_notes(files.write(frame, target, table))
        notes.append(f"Decisions for {count:,} instance{'s' * (count > 1)} are in {target}.")
    if totals:
        files.write(output.totals(found), totals, table)
        notes.append(f"Their totals are in {totals}.")
    verdict = fitted.facts["metadata"].get(VERDICT, ())
    return Decided([*table.notes, *notes], far, frame, output.summary(found), found, verdict)


def _ids_and_targets(fitted: Fitted, layout: Layout | None) -> tuple[list[str], list[str]]:
    if layout:
        return [*layout.instance, *layout.item], layout.targets
    ids = [name for own in ("groups", "items") for name in fitted.sources.get(own, ())]
    return ids, fitted.targets or fitted.sources.get("y", [])


def _caught_up(layout: Layout, other: Table) -> Layout:
    """With the outcomes of instances that need not be in the table to decide for."""
    assert layout.history
    if layout.item:
        grid = long(other, layout.instance, layout.item)
    else:
        grid = wide(other, layout.instance, layout.items)
    labels = grid.per_item(list(_outcomes(other, layout.targets)), np.nan)
    return replace(layout, history=layout.history.features(grid, labels, [], keeps_all=True)[1])


def _scored(planned: Planner, table: Table, targets: list[str], notes: list[str]) -> Plan:
    """A plan needs no outcomes, so a fault in those does not stop it."""
    try:
        if np.isfinite(outcomes := _outcomes(table, targets)).any():
            return planned(outcomes)
    except ArgradError as error:
        notes.append(f"The plans are not scored. {error}")
    return planned(None)


def _outcomes(table: Table, targets: list[str]) -> Floats:
    """(targets, rows), with NaN for a blank or for a column that is not there."""
    blank = np.full(len(table.rows), np.nan)
    return np.array(
        [table.numbers_or_nan(table.find(x)) if table.has(x) else blank for x in targets]
    )


def read(
    fitted: Fitted, layout: Layout, encoding: Encoding, table: Table, notes: list[str]
) -> tuple[Fitted, Inputs]:
    """The new instances, and the model as it applies to their items."""
    for column in layout.known:
        table.find(column)
    if not layout.item:
        grid = wide(table, layout.instance, layout.items)
    elif _has_new_items(grid := long(table, layout.instance, layout.item), layout, fitted, notes):
        template: Any = problems.build(layout.recipe, grid)
        fitted = replace(fitted, problem=template, shape=(0, fitted.shape[-1]), items=None)
    elif layout.items:
        grid = grid.arranged(layout.items, "the model")
        notes += grid.absences
    past: dict[str, Floats] = {}
    if layout.history:
        own = list(_outcomes(table, layout.targets))
        past, _ = layout.history.features(grid, grid.per_item(own, np.nan), notes)
    kinds = {x: kind for x, kind in encoding.kinds.items() if x not in layout.made}
    cells = features.again(table, kinds, encoding, notes, is_literal=layout.features is not None)
    return fitted, Inputs(grid, layout, fitted.problem, cells, past)


def _has_new_items(grid: Grid, layout: Layout, fitted: Fitted, notes: list[str]) -> bool:
    """And whether the model, which had the same ones throughout, can value those too."""
    if not (layout.items and layout.recipe.takes_any_items and layout.features is None):
        return False
    if not (is_new := match(grid.present, layout.items) < 0).any():
        return False
    new = listing((", ".join(grid.present[item]) for item in np.flatnonzero(is_new)), 5)
    if not (layout.shared and fitted.models[CHOSEN].frame.width):
        grid.table.refuse(
            is_new[grid.what].argmax(),
            f"the model has no item {new}, and it found nothing to tell items apart but their "
            "ids. Fit again with past rows of the new ones, or with features of the items.",
        )
    notes.append(f"New items, which go by their features alone: {new}.")
    return True


def _of_a_table(fitted: Fitted, inputs: Inputs, margins: bool, outcomes: Floats | None) -> Plan:
    grid, layout, problem = inputs.grid, inputs.layout, fitted.problem
    instances, data = np.arange(len(grid)), sorted({*inputs.own_data, *fitted.data})
    name, labels = "offered", inputs.padded(grid.offered | bool(layout.recipe.now), True)
    if outcomes is not None:
        name, labels = "y", inputs.outcomes(grid.per_item(list(outcomes), np.nan))
    X, given = inputs.arguments(instances, data, **{name: labels})
    if layout.features:
        X, given = _encoded(X, layout), {x: inputs.data[x] for x in data} | {name: labels}
    given[name] = given[name].reshape(-1 if "groups" in given else (len(X), *problem.shape))
    if name == "offered" and labels.all():
        del given[name]
    try:
        found = plans.planned(fitted, X, *plans.read(fitted, X, given), given, margins)
    except ArgradError as error:
        if not error.index:
            raise
        raise problems.reworded(error, layout.recipe, grid, error.index[0]) from error
    is_real, sign = (
        inputs.padded(np.ones(len(grid.places), bool), False),
        layout.recipe.sign(problem),
    )
    weights = [x for x in layout.recipe.weight if not re.fullmatch(r"[\d.,\s]+", x)]
    if len({*weights}) == len(found.capacities):
        names = [x.strip("*_ ") for x in weights]
        found = found._replace(capacities=dict(zip(names, found.capacities.values(), strict=False)))
    values = {x: sign * own.ravel()[is_real] for x, own in _values(found).items()}
    w, items = np.asarray(found.decision), list(map("_".join, grid.items))
    plan = Plan(grid, None, [], np.zeros((len(grid), 0)), items, values, found, sign)
    if layout.recipe.now:
        return plan._replace(others=list(getattr(problem, "now", ())), rest=w)
    if isinstance(problem, Partial):
        others = np.delete(problem.whole.names or (), problem.index).tolist()
        plan = plan._replace(others=others, rest=np.asarray(found.others))
    return plan._replace(own=w.ravel()[is_real])


def _values(found: plans.Plan) -> dict[str, Floats]:
    both = {"predicted": found.predicted, "margin": found.margin}
    return {name: np.asarray(own) for name, own in both.items() if own is not None}


def _encoded(X: "DataFrame", layout: Layout) -> Floats:
    """For the layouts 1 and 2. A shared model of a `Partial` has a last item with a flag."""
    is_other = np.asarray(X[OTHERS] > 0) if layout.others else np.zeros(len(X), bool)
    x = Encoding(layout.features or []).encode(X[~is_other])
    x = x.reshape(-1, len(layout.items), x.shape[1]) if layout.shared else x
    if layout.others:
        x = np.pad(x, ((0, 0), (0, 1), (0, 1)))
        x[:, -1] = [*layout.others, 1.0]
    return x


def _of_a_python_model(
    fitted: Fitted, encoding: Encoding, table: Table, margins: bool, notes: list[str]
) -> Planner:
    """It finds its ids and data under the names that they had in `fit`."""
    instance, item = (fitted.sources.get(name, []) for name in ("groups", "items"))
    lacking = [name for name in fitted.data if name not in fitted.sources]
    lacking += ["groups"] * (len(fitted.shape) > 1 and not instance)
    if lacking := lacking + ["items"] * bool(fitted.items and instance and not item):
        raise InputError(
            f"The model got {lacking[0]}= as an array, so no column is known to hold it. Fit it "
            "with the name of a column, or use argrad.fit.load."
        )
    cells = features.again(table, encoding.kinds, encoding, notes)
    data = {name: fitted.sources[name] for name in fitted.data}
    cells |= {x: pd.Series(table.numbers(table.find(x))) for own in data.values() for x in own}
    X, now = pd.DataFrame(cells), list(getattr(fitted.problem, "now", ()))
    grid, given = wide(table, [], [()]), dict[str, Any](data)
    if instance:
        given["groups"] = (grid := long(table, instance, item)).which
    if item:
        given["items"] = pd.DataFrame({x: table.text(x) for x in grid.item_columns})

    def planned(outcomes: Floats | None) -> Plan:
        own = given.copy()
        if outcomes is not None:
            own["y"] = (
                pd.DataFrame(outcomes.T, columns=fitted.targets) if fitted.targets else outcomes[0]
            )
        rows, layout = plans.read(fitted, X, own)
        found = plans.planned(fitted, X, rows, layout, own, margins)
        w, values = np.asarray(found.decision), _values(found)
        items = _names(found.predicted, fitted, math.prod(fitted.problem.shape))
        if not instance:
            w = w.reshape(len(X), -1)
            names = (
                now
                if hasattr(fitted.problem, "model")
                else _names(found.decision, fitted, w.shape[1])
            )
            return Plan(grid, None, names, w, items, values, found)
        if w.ndim > 1:  # the first stage of a model, which has no entry for each row
            values = {x: layout.gathered(own) for x, own in values.items()}
            return Plan(grid, None, now, w, items, values, found)
        values = {x: own[grid.places] for x, own in values.items()}
        return Plan(grid, w[grid.places], [], np.zeros((len(grid), 0)), [], values, found)

    return planned


def _names(result: Any, fitted: Fitted, count: int) -> list[str]:
    """Of the columns of a result that has one for each item."""
    problem = fitted.problem
    known = fitted.targets or fitted.items or getattr(problem, "names", None)
    known = known or getattr(problem, "uncertain", None) or range(count)
    return list(map(str, getattr(result, "columns", known)))
