"""From a model and a table of new instances to decisions."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from argrad._runtime.answers import Floats, Integers
from argrad._tables import files
from argrad._tables.cells import Spelling, Table, listing, pd
from argrad.errors import ArgradError, InputError
from argrad.fit import _stored
from argrad.fit._encoding import Encoding
from argrad.fit._fitted import Fitted
from argrad.fit._model import CHOSEN
from argrad.fit._reader import forbidding
from argrad.fit.tables import features, output, problems
from argrad.fit.tables.grid import Grid, long, match, wide
from argrad.fit.tables.inputs import OTHERS, Inputs
from argrad.fit.tables.layout import KEY, Layout
from argrad.fit.tables.outcomes import joined
from argrad.fit.tables.outliers import Outlier, outliers
from argrad.fit.tables.output import Plan
from argrad.problems.partial import Partial, sides

if TYPE_CHECKING:
    from pandas import DataFrame


class Decided(NamedTuple):
    """What the user should be told, and the features that are far out of range."""

    notes: list[str]
    outliers: list[Outlier]


def decide(
    model: Path,
    path: Path,
    target: Path,
    spelling: Spelling,
    keep: Sequence[str] = (),
    outcomes: Path | None = None,
) -> Decided:
    """Writes the decisions to `target`."""
    with _stored.reading(model) as fitted:  # scikit-learn is slow to import
        stored = fitted.facts["metadata"].get(KEY)
        layout = None if stored is None else Layout.of(stored, str(model))
    encoding = Encoding(layout.features) if layout and layout.features else fitted.encoding
    if encoding is None:
        raise InputError(f"{model} was fitted on an array, with no names. Use argrad.fit.load.")
    if outcomes and not (layout and layout.history):
        raise InputError(f"{model} was fitted without --known-after, so it takes no --outcomes.")
    ids = [*layout.instance, *layout.item] if layout else []
    table, notes = files.read(path, [*ids, *encoding.kinds], spelling), list[str]()
    kept = table.matching(keep)
    if layout is None:
        found = _of_a_python_model(fitted, encoding, table, notes)
    else:
        if outcomes:
            other = files.read(outcomes, [*ids, *layout.targets], spelling)
            table = joined(table, other, ids, list(map(other.find, layout.targets)), notes)
        fitted, inputs = read(fitted, layout, encoding, table, notes)
        found = plan(fitted, inputs)
    far, warnings = outliers(found.grid, encoding, fitted, layout.made if layout else ())
    notes += warnings + files.guard_notes(files.write(output.frame(found, kept), target, table))
    done = f"Decisions for {len(found.grid):,} instances are in {target}."
    return Decided([*table.notes, *notes, done], far)


def read(
    fitted: Fitted, layout: Layout, encoding: Encoding, table: Table, notes: list[str]
) -> tuple[Fitted, Inputs]:
    """The new instances, and the model as it applies to their items."""
    for column in layout.known:
        table.find(column)
    if not layout.item:
        grid = wide(table, layout.instance, layout.items)
    elif _has_new_items(grid := long(table, layout.instance, layout.item), layout, fitted, notes):
        template = problems.build(layout.recipe, grid)
        fitted = replace(fitted, problem=template, shape=(0, fitted.shape[-1]), items=None)
    elif layout.items:
        grid = grid.arranged(layout.items, "the model")
        notes += grid.absences
    past: dict[str, Floats] = {}
    if layout.history:
        blank = np.full(len(table.rows), np.nan)
        own = [
            table.numbers_or_nan(table.find(x)) if table.has(x) else blank for x in layout.targets
        ]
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


def plan(fitted: Fitted, inputs: Inputs, instances: Integers | None = None) -> Plan:
    """For some instances in rising order, by default all."""
    grid, layout, problem = inputs.grid, inputs.layout, fitted.problem
    instances = np.arange(len(grid)) if instances is None else instances
    data = sorted({*inputs.own_data, *fitted.data})
    offered = inputs.padded(grid.offered, True)
    X, given = inputs.arguments(instances, data, offered=offered)
    if layout.features:
        X, given = _encoded(X, layout), {x: inputs.data[x][instances] for x in data}
        given["offered"] = offered.reshape(len(grid), -1)[instances]
    is_offered = given.pop("offered")
    try:
        if isinstance(problem, Partial):
            ids = {x: given[x] for x in ("groups", "items") if x in given}
            pred = np.reshape(fitted.predict(X, **ids), (len(instances), -1))
            pred = np.where(is_offered.reshape(pred.shape), pred, forbidding(problem))
            return _whole(problem, pred, inputs, instances)
        if not is_offered.all() and not layout.recipe.now:
            shape = (len(X), *problem.shape) if "groups" not in given else -1
            given["offered"] = is_offered.reshape(shape)
        w = np.asarray(fitted.decide(X, **given))
    except ArgradError as error:
        if not error.index:
            raise
        raise problems.reworded(error, layout.recipe, grid, instances[error.index[0]]) from error
    if layout.recipe.now:
        return Plan(grid, None, list(getattr(problem, "now", ())), w.reshape(len(instances), -1))
    return Plan(grid, w.ravel(), [], np.zeros((len(instances), 0)))


def _whole(problem: Partial, pred: Floats, inputs: Inputs, instances: Integers) -> Plan:
    """With the variables whose costs are not predicted."""
    data = {name: inputs.data[name][instances] for name in inputs.own_data}
    w = problem.whole.decide(problem.whole_costs(pred, data), **sides(data))
    rest = np.setdiff1d(np.arange(problem.whole.shape[0]), problem.index)
    names = [(problem.whole.names or ())[place] for place in rest]
    return Plan(inputs.grid, w[:, problem.index].ravel(), names, w[:, rest])


def _encoded(X: "DataFrame", layout: Layout) -> Floats:
    """For the layouts 1 and 2. A shared model of a `Partial` has a last item with a flag."""
    is_other = np.asarray(X[OTHERS] > 0) if layout.others else np.zeros(len(X), bool)
    x = Encoding(layout.features or []).encode(X[~is_other])
    x = x.reshape(-1, len(layout.items), x.shape[1]) if layout.shared else x
    if layout.others:
        x = np.pad(x, ((0, 0), (0, 1), (0, 1)))
        x[:, -1] = [*layout.others, 1.0]
    return x


def _of_a_python_model(fitted: Fitted, encoding: Encoding, table: Table, notes: list[str]) -> Plan:
    """It finds its ids and data under the names that they had in `fit`."""
    instance, item = (fitted.sources.get(name, []) for name in ("groups", "items"))
    lacking = [name for name in fitted.data if name not in fitted.sources]
    lacking += ["groups"] * (len(fitted.shape) > 1 and not instance)
    if lacking := lacking + ["items"] * bool(fitted.items and not item):
        raise InputError(
            f"The model got {lacking[0]}= as an array, so no column is known to hold it. Fit it "
            "with the name of a column, or use argrad.fit.load."
        )
    cells = features.again(table, encoding.kinds, encoding, notes)
    data = {name: fitted.sources[name] for name in fitted.data}
    cells |= {x: pd.Series(table.numbers(table.find(x))) for own in data.values() for x in own}
    X, now = pd.DataFrame(cells), list(getattr(fitted.problem, "now", ()))
    if not instance:
        w = fitted.decide(X, **data)
        names = getattr(w, "columns", None if now else fitted.targets)
        w = np.reshape(np.asarray(w), (len(X), -1))
        names = now or getattr(fitted.problem, "names", None) if names is None else names
        names = list(map(str, range(w.shape[1]) if names is None else names))
        return Plan(wide(table, [], [()]), None, names, w)
    grid = long(table, instance, item)
    ids = {"items": pd.DataFrame({x: table.text(x) for x in grid.item_columns})} if item else {}
    w = np.asarray(fitted.decide(X, groups=grid.which, **ids, **data))
    if w.ndim > 1:  # the first stage of a model, which has no entry for each row
        return Plan(grid, None, now, w)
    return Plan(grid, w[grid.places], [], np.zeros((len(grid), 0)))
