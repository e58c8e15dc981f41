"""From a table of past instances to a fitted estimator, and a report on held-out ones."""

import re
import shlex
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from argrad._console import Report
from argrad._runtime.answers import Floats, Integers
from argrad._tables import files
from argrad._tables.cells import Spelling, Table, listing
from argrad.errors import ArgradError, InputError
from argrad.fit import _copies, _views
from argrad.fit._executor import on_executor
from argrad.fit._leaks import Guard, LeakError
from argrad.fit._model import CHOSEN
from argrad.fit._reader import Reader
from argrad.fit._regressor import DecisionRegressor, _Past
from argrad.fit._regressor import _weighted as weighted
from argrad.fit._report import compare
from argrad.fit._rows import Rows
from argrad.fit._search import Choice
from argrad.fit._splits import Dependence, holdout, most_instances
from argrad.fit.tables import features, problems
from argrad.fit.tables.grid import Grid, long, starred, wide
from argrad.fit.tables.order import related
from argrad.fit.tables.problems import Recipe
from argrad.problems.partial import Partial

_FEWEST = 5  # instances to train on


@dataclass(frozen=True)
class Columns:
    """Each field is the option of `argrad fit` with that name."""

    target: str | None = None
    chosen: str | None = None
    sample_weight: str | None = None
    time: str | None = None
    split: str = "auto"
    instance: Sequence[str] = ()
    item: Sequence[str] = ()
    feature: Sequence[str] = ()
    ignore: Sequence[str] = ()
    categorical: Sequence[str] = ()
    known: Sequence[str] = ()


class Encoded(NamedTuple):
    """The features of all instances, by encodings that were learned from some."""

    x: Floats
    layout: dict[str, Any]  # for JSON


class Prepared(NamedTuple):
    """The instances as arrays: `training` to learn from, a gap, and from `held` on the held-out."""

    rows: Rows  # with the features as the training instances encode them
    dependence: Dependence
    training: int
    held: int
    layout: dict[str, Any]
    encode: Callable[[int], Encoded]  # by what so many instances teach
    known: set[str]  # the columns that are known before the decision
    notes: list[str]
    reader: Reader


class Trained(NamedTuple):
    """The result of the search, on the training instances."""

    estimator: DecisionRegressor  # not fitted yet
    choice: Choice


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
    known = set(table.matching(columns.known))
    kinds = _feature_kinds(grid, columns, grid.columns_of(label))
    labels = grid.per_item(label)
    dependence, source, is_guess = related(
        grid, labels, kinds, columns.time, bool(columns.target), columns.split
    )
    order, training, held = _split(dependence, labels, fraction, seed)
    if training < _FEWEST:
        raise InputError(
            f"{table.name} has {len(order)} instances, which leaves {training} to train on"
            f"{' before those held out' if source else ''}. Give it {_FEWEST} or more."
        )
    grid, labels, dependence = (
        replace(grid, places=grid.places[order]),
        labels[order],
        dependence[order],
    )

    problem = problems.build(recipe, grid, model, labels[:training])
    data = problems.own_data(recipe, grid, problem)
    notes = [
        *table.notes,
        f"{path}: {len(labels):,} instances of {len(grid.items):,} items, of which "
        f"{len(labels) - held:,} instances are held out"
        f"{f', the latest by {source}' if source else ' at random'}.",
    ]
    if held > training:
        notes.append(
            f"The outcomes of neighbouring moments are correlated, so a gap of "
            f"{held - training:,} before those is left out of the report's training."
        )
    if is_guess:
        notes.append("If they are only sorted, and have no order in time, pass --split random.")
    if copies := len(labels) - len(dependence.distinct):
        notes.append(f"{copies:,} instances repeat another, and stay on its side of every split.")
    notes.append(f"The items are {listing(map(', '.join, grid.items), 8)}.")
    if columns.target:
        goal = "most" if (recipe.sense or problem.sense) == "max" else "least"
        notes.append(f"The goal is the {goal} total of {label!r}.")
    has_others = isinstance(problem, Partial) and problem._size > len(grid.items)
    if has_others and columns.chosen:
        raise InputError(f"With --chosen, list each variable with a cost in {recipe.problem}.")
    with_item = not columns.feature and not {*grid.item_columns} & {*table.matching(columns.ignore)}

    def encode(count: int, notes: list[str] | None = None) -> Encoded:
        past, notes = labels[:count], [] if notes is None else notes
        learned, is_shared = features.learn(grid, kinds, with_item, past, notes)
        x = features.encode(grid, learned, is_shared, notes, past)
        notes += features.summary(learned)
        others = x[:count].mean(axis=(0, 1)).tolist() if has_others and is_shared else None
        layout = {"version": features.VERSION, "recipe": asdict(recipe), "items": grid.items}
        layout |= {"instance": grid.instance_columns, "item": grid.item_columns}
        layout |= {"features": learned, "shared": is_shared, "others": others}
        return Encoded(features.with_others(x, others), layout)

    x, layout = encode(training, notes)
    signed = labels * (recipe.sign(problem) if columns.target else 1)
    if has_others and isinstance(problem, Partial):
        signed = np.column_stack([signed, np.full(len(signed), problem.unit)])
    weights = None
    if columns.sample_weight:
        column = table.find(columns.sample_weight)
        weights = grid.per_instance(column, problems.amounts(grid, column))
    costs, solutions = (signed, None) if columns.target else (None, signed)
    try:
        problem = on_executor(problem, executor)
        data = {**data, "y": costs, "solutions": solutions, "sample_weight": weights}
        reader, rows, _ = Reader.learn(problem, x, data, checkpoint)
    except ArgradError as error:
        if columns.chosen and error.index:
            fault = "that are no decision of this problem. Costs go in --target."
            grid.refuse(error.index[0], f"has values in {label!r} {fault}")
        raise problems.reworded(error, recipe, grid) from error
    return Prepared(rows, dependence, training, held, layout, encode, known, notes, reader)


def train(ready: Prepared, **settings: Any) -> Trained:
    """Searches on the training instances. `settings` are the estimator's."""
    split = "auto" if ready.dependence.times is None else "time"
    estimator = DecisionRegressor(ready.rows.problem, split=split, **settings)
    rows = ready.rows[: ready.training]
    used = weighted(rows)
    dependence = ready.dependence[: ready.training][used]
    with estimator._working() as on_progress:
        guard, remedy = _guard(ready)
        estimator._check_settings()
        try:
            choice = estimator._search(rows[used], dependence, guard, on_progress)
        except LeakError as error:
            fault = str(error).partition(" Drop from X")[0]
            raise InputError(
                f"{re.sub('[Ff]eature ', '', fault)} {remedy(error.columns)}"
            ) from error
    return Trained(estimator, choice)


def on_all(ready: Prepared, trained: Trained) -> DecisionRegressor:
    """The chosen candidate, with its encodings and its weights learned from all instances."""
    (estimator, choice), rows, layout = trained, ready.rows, ready.layout
    with estimator._working() as on_progress:
        on_progress("Fitting on all instances", 0.0)
        if ready.training < len(rows):
            x, layout = ready.encode(len(rows))
            rows = replace(rows, x=x.reshape(-1, x.shape[-1]))
        rows = rows[weighted(rows)]
        seen = _copies.signature(*_views.fingerprints(rows, slice(None)))
        shape = (rows.items, rows.x.shape[-1])[not rows.is_shared :]
        past = _Past(replace(ready.reader, shape=shape), rows, seen, ready.dependence, None)
        estimator._adopt(choice, past).metadata_[features.LAYOUT] = layout
    return estimator


def report(ready: Prepared, trained: Trained) -> tuple[Report | None, list[str]]:
    """On the held-out instances, of the chosen candidate as the training instances fit it."""
    dependence = ready.dependence[ready.held :]
    if len(dependence.distinct) < 2:
        return None, ["There is no report: it needs 2 distinct held-out instances or more."]
    past, held = ready.rows[: ready.training], ready.rows[ready.held :]
    with trained.estimator._working() as on_progress:
        on_progress("Fitting for the report", 0.0)
        past = past[weighted(past)][-most_instances(past.problem._size) :]
        models = trained.choice.fitted(past)
    names = features.names(ready.layout["features"])
    summary = trained.choice.summary(models[CHOSEN], names)
    note = (
        f"The report measures the same method on the held-out instances, fitted on "
        f"{len(past):,} training instances alone."
    )
    held = replace(held, weights=np.ones(len(held)))
    return compare(models, held, dependence, summary, []), [note]


def _guard(ready: Prepared) -> tuple[Guard, Callable[[list[Any]], str]]:
    """The calendar is known beforehand, and so is what is no column, such as an item's mean."""
    origins = [one for one in ready.layout["features"] for _ in range(features.width(one))]
    names = [one["column"] or "" for one in origins]
    names += [""] * (ready.rows.x.shape[-1] - len(names))
    unknown = {one["column"] for one in origins if one["kind"] in ("number", "category")}

    def remedy(columns: list[Any]) -> str:
        own = list(map(shlex.quote, columns))
        ignore, known = (
            " ".join(f"{option} {name}" for name in (own if len(own) <= 12 else ["COL"]))
            for option in ("--ignore", "--known")
        )
        return (
            f"Leave out what is not known before the decision ({ignore}), "
            f"or confirm that it is ({known})."
        )

    known = {i for i, name in enumerate(names) if name not in unknown - ready.known}
    return Guard(names, known), remedy


def _grid(table: Table, columns: Columns, label: str, variables: Sequence[str]) -> Grid:
    if columns.item:
        return long(table, columns.instance, columns.item)
    items = list(starred(table, label))
    if label == "*":
        names = {name.lower() for name in variables}
        if not (items := [item for item in items if item[0].lower() in names]):
            raise InputError(f"'*' means the variables of a model file, and {table.name} has none.")
    return wide(table, columns.instance, items)


def _split(
    dependence: Dependence, labels: Floats, fraction: float, seed: int
) -> tuple[Integers, int, int]:
    """As `holdout`, with a gap that the held-out outcomes have no say in."""
    order, _, held = holdout(dependence, fraction, np.random.default_rng(seed))
    past = dependence[order[:held]]
    if held >= _FEWEST:
        dependence = replace(
            dependence, memory=Dependence.of(labels[order[:held]], past.groups, past.times).memory
        )
    return holdout(dependence, fraction, np.random.default_rng(seed))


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
    return kinds
