"""From a table of past instances to a fitted estimator, and a report on held-out ones."""

import re
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from argrad._console import Report
from argrad._runtime.answers import Floats
from argrad._tables import files
from argrad._tables.cells import Spelling, Table, listing
from argrad.errors import ArgradError, InputError
from argrad.fit._executor import on_executor
from argrad.fit._regressor import DecisionRegressor
from argrad.fit._rows import Rows, checked_rows
from argrad.fit.tables import features as _table_features
from argrad.fit.tables import problems
from argrad.fit.tables.features import LAYOUT, VERSION, with_others
from argrad.fit.tables.grid import Grid, long, starred, wide
from argrad.fit.tables.problems import Recipe
from argrad.problems import Problem
from argrad.problems.partial import Partial

_FEWEST = 5  # instances to train on


@dataclass(frozen=True)
class Columns:
    """Each field is the option of `argrad fit` with that name."""

    target: str | None = None
    chosen: str | None = None
    sample_weight: str | None = None
    time: str | None = None
    instance: Sequence[str] = ()
    item: Sequence[str] = ()
    feature: Sequence[str] = ()
    ignore: Sequence[str] = ()
    categorical: Sequence[str] = ()


class Prepared(NamedTuple):
    """The instances as arrays. The first `training` are for that, and the rest are held out."""

    problem: Problem
    x: Floats
    labels: dict[str, Floats]  # "y" or "solutions"
    data: dict[str, Any]
    weights: Floats | None
    training: int
    by_time: bool
    layout: dict[str, Any]
    notes: list[str]
    checkpoint: Path | None


def prepare(
    path: Path,
    columns: Columns,
    recipe: Recipe,
    spelling: Spelling,
    fraction: float,
    seed: int,
    executor: Executor | None = None,
    checkpoint: Path | None = None,
) -> Prepared:
    """Reads and checks everything, so that no fault of the table waits for training to end."""
    if (label := columns.target or columns.chosen) is None or (columns.target and columns.chosen):
        raise InputError("Pass one of --target, for costs or values, and --chosen, for decisions.")
    if columns.item and not columns.instance:
        raise InputError("With --item, pass --instance too: the column that groups the rows.")
    model = recipe.model_file()
    variables = () if model is None else model.names or ()
    wanted = variables if label == "*" else [label]
    table = files.read(path, [*wanted, *columns.instance, *columns.item], spelling)
    given = _grid(table, columns, label, variables)
    grid = problems.arranged(recipe, given, model)
    recipe = problems.with_listed_weights(recipe, given, grid)
    grid, training = _split(grid, columns.time, fraction, seed)

    labels = grid.per_item(label)
    problem = problems.build(recipe, grid, model, labels[:training])
    data = problems.own_data(recipe, grid, problem)
    notes = [
        *table.notes,
        f"{path}: {len(labels):,} instances of {len(grid.items):,} items, of which "
        f"{len(labels) - training:,} instances are held out"
        f"{', the latest' if columns.time else ' at random'}.",
        f"The items are {listing(map(', '.join, grid.items), 8)}.",
    ]
    if columns.target:
        goal = "most" if (recipe.sense or problem.sense) == "max" else "least"
        notes.append(f"The goal is the {goal} total of {label!r}.")
    kinds = _feature_kinds(grid, columns, grid.columns_of(label))
    with_item = not columns.feature and not {*grid.item_columns} & {*table.matching(columns.ignore)}
    past = labels[:training]
    features, is_shared = _table_features.learn(grid, kinds, with_item, past, notes)
    x = _table_features.encode(grid, features, is_shared, notes, past)
    notes += _table_features.summary(features)
    layout: dict[str, Any] = {"version": VERSION, "recipe": asdict(recipe), "items": grid.items}
    layout |= {"instance": grid.instance_columns, "item": grid.item_columns}
    layout |= {"features": features, "shared": is_shared, "others": None}

    labels = labels * (recipe.sign(problem) if columns.target else 1)
    if isinstance(problem, Partial) and problem._size > len(grid.items):
        if columns.chosen:
            raise InputError(f"With --chosen, list each variable with a cost in {recipe.problem}.")
        labels = np.column_stack([labels, np.full(len(labels), problem.unit)])
        layout["others"] = x[:training].mean(axis=(0, 1)).tolist() if is_shared else None
        x = with_others(x, layout["others"])
    named = {"y" if columns.target else "solutions": labels}
    problem = on_executor(problem, executor)
    try:
        checked_rows(problem, x, named.get("y"), named.get("solutions"), None, data, checkpoint)
    except ArgradError as error:
        if columns.chosen and error.index:
            fault = "that are no decision of this problem. Costs go in --target."
            grid.refuse(error.index[0], f"has values in {label!r} {fault}")
        raise problems.reworded(error, recipe, grid) from error
    weights = None
    if columns.sample_weight:
        column = table.find(columns.sample_weight)
        weights = grid.per_instance(column, problems.amounts(grid, column))[:training]
    by_time = bool(columns.time)
    return Prepared(problem, x, named, data, weights, training, by_time, layout, notes, checkpoint)


def train(ready: Prepared, **settings: Any) -> DecisionRegressor:
    part = slice(ready.training)
    arrays: Any = {name: array[part] for name, array in (ready.labels | ready.data).items()}
    split = "time" if ready.by_time else "random"
    estimator = DecisionRegressor(ready.problem, split=split, **settings)
    estimator.fit(ready.x[part], sample_weight=ready.weights, checkpoint=ready.checkpoint, **arrays)
    estimator.metadata_[LAYOUT] = ready.layout
    return estimator


def report(ready: Prepared, estimator: DecisionRegressor) -> tuple[Report | None, list[str]]:
    """A held-out copy of a training instance would flatter the model, and is left out."""
    (labels,) = ready.labels.values()
    prints = Rows(ready.problem, ready.x, None, labels, labels, {}).fingerprints(labels)
    is_copy = np.isin(prints[ready.training :], prints[: ready.training])
    notes = [f"{is_copy.sum():,} held-out instances repeat a training one, and are left out."]
    notes *= bool(is_copy.any())
    if len(rest := ready.training + np.flatnonzero(~is_copy)) < 2:
        return None, [*notes, "There is no report: it needs 2 held-out instances or more."]
    arrays = {name: array[rest] for name, array in (ready.labels | ready.data).items()}
    found = estimator.report(ready.x[rest], **arrays)
    names = _table_features.names(ready.layout["features"])
    setting = re.sub(r"feature (\d+)", lambda place: names[int(place[1])], found.setting)
    return found._replace(setting=setting), notes


def _grid(table: Table, columns: Columns, label: str, variables: Sequence[str]) -> Grid:
    if columns.item:
        return long(table, columns.instance, columns.item)
    items = list(starred(table, label))
    if label == "*":
        names = {name.lower() for name in variables}
        if not (items := [item for item in items if item[0].lower() in names]):
            raise InputError(f"'*' means the variables of a model file, and {table.name} has none.")
    return wide(table, columns.instance, items)


def _split(grid: Grid, time: str | None, fraction: float, seed: int) -> tuple[Grid, int]:
    """With the instances to train on first, and their number."""
    count = len(grid.places)
    training = count - round(fraction * count)
    if time is None:
        order = np.random.default_rng(seed).permutation(count)
    else:
        moments = grid.table.moments(grid.table.find(time))[grid.places].min(axis=1)
        order = np.argsort(moments, stable=True)
        if training < count:  # one moment is never on both sides
            training = int(np.searchsorted(moments[order], moments[order[training]]))
    if training < _FEWEST:
        raise InputError(
            f"{grid.table.name} has {count} instances, which leaves {training} to train on"
            f"{' before those held out' if time else ''}. Give it {_FEWEST} or more."
        )
    return replace(grid, places=grid.places[order]), training


def _feature_kinds(grid: Grid, columns: Columns, labels: list[str]) -> dict[str, str]:
    table = grid.table
    ids = {*grid.instance_columns, *grid.item_columns}
    barred = {*labels, *table.matching(filter(None, [columns.sample_weight]))}
    if clash := ids & set(labels):
        raise InputError(f"The column {listing(clash)} cannot be both an id and the target.")
    categorical, ignored = (set(table.matching(x)) for x in (columns.categorical, columns.ignore))
    exact = {table.find(name) for name in columns.feature if "*" not in name}
    kinds = {}
    for column in table.matching(columns.feature) or table.cells:
        if column in ignored:
            continue
        if column in barred or (column in ids and table.kind(column) != "date"):
            if column in exact:
                raise InputError(
                    f"--feature {column!r} is an id, the target or the sample weight, which would "
                    "leak into the model. Leave it out."
                )
            continue
        if column in ids:  # the calendar of a day is known beforehand, and does not name the row
            kinds[column] = "date"
        else:
            kinds[column] = "category" if column in categorical else table.kind(column)
    targets = {
        table.numbers(x).tobytes(): x for x in labels if len(np.unique(table.numbers(x))) > 2
    }
    for column in (name for name, kind in kinds.items() if kind == "number"):
        values = table.numbers(column, "Correct it, or pass --categorical or --ignore.")
        if twin := targets.get(values.tobytes()):
            raise InputError(f"{column!r} is a copy of the target {twin!r}. Pass --ignore for it.")
    return kinds
