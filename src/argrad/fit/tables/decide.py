"""From a table of new instances to a table of decisions, with the user's own ids."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from argrad._runtime.answers import Floats
from argrad._tables import files
from argrad._tables.cells import Spelling, as_text, pd
from argrad.errors import ArgradError, InputError
from argrad.fit import _stored
from argrad.fit._model import LEAST_SQUARES
from argrad.fit.tables import problems
from argrad.fit.tables.features import LAYOUT, VERSION, encode, with_others
from argrad.fit.tables.grid import Grid, long, wide
from argrad.fit.tables.outliers import Outlier, outliers
from argrad.fit.tables.problems import Recipe
from argrad.problems.partial import Partial

if TYPE_CHECKING:
    from pandas import DataFrame


def decide(
    model: Path, path: Path, output: Path, spelling: Spelling
) -> tuple[list[str], list[Outlier]]:
    """Returns what the user should be told, and the features that are far out of range."""
    with _stored.reading(model) as fitted:  # scikit-learn is slow to import
        problem, models, seen, facts = fitted.problem, fitted.models, fitted.seen, fitted.facts
        if (layout := facts["metadata"].get(LAYOUT)) is None:
            raise InputError(f"{model} was not made by `argrad fit`. Use argrad.fit.load.")
        if layout["version"] > VERSION:
            raise InputError(f"{model} is from a later argrad. Upgrade argrad.")
        recipe, features, notes = Recipe(**layout["recipe"]), layout["features"], list[str]()
    wanted = [*layout["instance"], *layout["item"], *filter(None, (x["column"] for x in features))]
    table = files.read(path, wanted, spelling)
    items = list(map(tuple, layout["items"]))
    if layout["item"]:
        grid = long(table, layout["instance"], layout["item"]).arranged(items, "the model")
    else:
        grid = wide(table, layout["instance"], items)
    x = encode(grid, features, layout["shared"], notes)
    samples = len(seen["solutions"]) * (problem._size if layout["shared"] else 1)
    far, warnings = outliers(grid, features, models[LEAST_SQUARES].frame, samples)
    data = problems.own_data(recipe, grid, problem)
    pred = fitted.predict(with_others(x, layout["others"]))
    pred, others = pred.reshape(len(x), *problem.shape), []
    try:
        if isinstance(problem, Partial):
            rest = np.setdiff1d(np.arange(problem.whole.shape[0]), problem.index)
            others = [(problem.whole.names or ())[place] for place in rest]
            w = problem.whole.decide(problem.whole_costs(pred))[:, np.r_[problem.index, rest]]
        else:
            w = problem.decide(pred, **data).reshape(len(pred), -1)
    except ArgradError as error:
        raise problems.reworded(error, recipe, grid) from error
    w = w.astype(np.int64) if (w % 1 == 0).all() and abs(w).max() < 2**53 else w + 0.0
    frame = (_long if layout["item"] else _wide)(grid, w, others)
    notes += files.guard_notes(files.write(frame, output, table))
    done = f"Decisions for {len(w):,} instances are in {output}."
    return [*table.notes, *notes, *warnings, done], far


def _long(grid: Grid, w: Floats, others: list[str]) -> "DataFrame":
    """The table's own rows, then those of a model file's other variables."""
    frame = pd.DataFrame(
        {x: grid.table.cells[x] for x in grid.instance_columns + grid.item_columns}
    )
    name, own = files.free_name("decision", frame), np.empty(len(frame), w.dtype)
    own[grid.places] = w[:, : len(grid.items)]
    frame[name] = own
    if not others:
        return frame
    (item,), order = grid.item_columns, np.argsort(firsts := grid.places.min(axis=1))
    frame[item] = as_text(frame[item])
    more = frame.iloc[np.repeat(firsts[order], len(others))].copy()
    more[item], more[name] = others * len(w), w[order, len(grid.items) :].ravel()
    return pd.concat([frame, more], ignore_index=True)


def _wide(grid: Grid, w: Floats, others: list[str]) -> "DataFrame":
    table = grid.table
    ids = {x: table.cells[x] for x in grid.instance_columns} or {"row": pd.Series(table.rows)}
    names = dict.fromkeys(ids)
    for name in (*map("_".join, grid.items), *others):
        names[files.free_name(f"decision_{name}", names)] = None
    decisions = pd.DataFrame(w[np.argsort(grid.places[:, 0])], columns=list(names)[len(ids) :])
    return pd.concat([pd.DataFrame(ids), decisions], axis=1)
