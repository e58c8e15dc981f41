"""From a table of the past to instances, a problem and outcomes."""

from pathlib import Path

import numpy as np

from argrad._runtime.answers import Floats
from argrad._tables import files
from argrad._tables.cells import Spelling, Table, listing
from argrad.errors import InputError
from argrad.fit.tables import features, model_files, order, problems
from argrad.fit.tables.features import Features
from argrad.fit.tables.grid import Grid, Item, long, starred, wide
from argrad.fit.tables.history import History
from argrad.fit.tables.inputs import OTHERS, Inputs
from argrad.fit.tables.layout import Layout
from argrad.fit.tables.outcomes import joined
from argrad.fit.tables.past import Columns, Past
from argrad.fit.tables.problems import AnyProblem, Recipe
from argrad.problems import MILP


def read(path: Path, columns: Columns, recipe: Recipe, spelling: Spelling) -> Past:
    """Any fault of a cell or an option is an error here, with its row."""
    _check(columns, recipe)
    model, notes = recipe.model_file(), list[str]()
    given, sources = _grid(path, columns, recipe, model, spelling, notes)
    ids = given.instance_columns + given.item_columns
    if clash := set(ids) & set(sources):
        raise InputError(f"The column {listing(clash)} cannot be both an id and the target.")
    clock = None if columns.split == "random" else order.stated(given, columns.time)
    clock = clock or (order.likeliest(given) if columns.known_after else None)
    return _past(given, sources, columns, recipe, model, clock, notes)


def _past(
    given: Grid,
    sources: list[str],
    columns: Columns,
    recipe: Recipe,
    model: MILP | None,
    clock: order.Order | None,
    notes: list[str],
) -> Past:
    table, predicted, options = given.table, list[model_files.Entry](), (sources, columns, recipe)
    found = Features.of(given, _kinds(given, columns, sources, clock), notes)

    if model is None:
        grid = problems.arranged(recipe, given, is_any=_has_new_items(given, recipe, columns))
        recipe = problems.with_lists_in_order(recipe, given, grid)
    else:
        grid, predicted = model_files.arranged(model, recipe.problem, given, sources)
    if not grid.item_columns:
        sources = list(map(dict(zip(given.items, sources, strict=True)).__getitem__, grid.items))
    labels = _labels(grid, columns, sources, notes)
    known = {} if model is None else model_files.known(model, grid, sources, predicted)
    problem: AnyProblem
    if model is None:
        problem = problems.build(recipe, grid)
    else:
        unit = float(np.nanmean(abs(labels))) or 1.0
        problem = model_files.build(recipe, model, grid, predicted, known, unit)
        notes += model_files.describe(model, predicted, known.values())
    notes.append(problems.goal(recipe, problem, sources if columns.target else []))

    past, history = dict[str, Floats](), None
    if columns.known_after:
        past, history = History.of(grid, columns.known_after, clock).features(grid, labels, notes)
    is_shared = bool(past or not grid.items or found.by_instance & found.by_item)
    # With an output for each item, what is the same in all instances has nothing to add.
    cells = {x: own for x, own in found.cells.items() if is_shared or x in found.by_instance}
    if not cells and not past:
        raise InputError(
            f"{table.name} has no feature: a column, other than the ids and the target, that "
            "differs between instances and is known before the decision. Add one, or learn from "
            "earlier outcomes with --known-after."
        )
    recurs = bool(grid.items or np.bincount(grid.what).max() > 1)
    identity = _identity(grid, columns) if is_shared and recurs else None
    given_columns = list(dict.fromkeys(source.column for source in known))
    layout = Layout(
        *(recipe, grid.instance_columns, grid.item_columns, grid.items, is_shared, sources),
        *(given_columns, identity, [*past, *filter(None, [identity]), OTHERS], history, recurs),
    )
    inputs = Inputs(grid, layout, problem, cells, past)
    if inputs.has_others and columns.chosen:
        raise InputError(f"With --chosen, list each variable with a cost in {recipe.problem}.")
    notes += (grid.lookalikes if recurs else []) + _describe(inputs)
    weights = None
    if columns.sample_weight:
        weights = problems.of_instances(grid, "sample-weight", table.find(columns.sample_weight))
    dependence, clock = order.related(
        *(grid, labels, list(found.cells.values()), clock),
        are_costs=not columns.chosen,
        is_random=columns.split == "random",
    )

    def until(time: float) -> Past:
        assert clock
        is_kept = clock.times <= time
        own = clock._replace(times=clock.times[is_kept])
        return _past(given.only(is_kept), *options, model, own, [])

    return Past(inputs, columns, labels, weights, dependence, clock, [*table.notes, *notes], until)


def _check(columns: Columns, recipe: Recipe) -> None:
    if bool(columns.target) == bool(columns.chosen):
        raise InputError("Pass --target, for outcomes, or --chosen, for decisions.")
    if columns.item and not columns.instance:
        raise InputError("With --item, pass --instance too: the column that groups the rows.")
    if columns.item and len(columns.target) > 1:
        raise InputError("A long table, with --item, has one --target column.")
    if columns.chosen and recipe.has_stages:
        raise InputError("This problem learns from outcomes. Pass --target, and not --chosen.")
    if (columns.time or columns.known_after) and columns.split == "random":
        option = "--time" if columns.time else "--known-after"
        raise InputError(f"{option} orders the instances, and --split random does not. Pass one.")


def _grid(
    path: Path,
    columns: Columns,
    recipe: Recipe,
    model: MILP | None,
    spelling: Spelling,
    notes: list[str],
) -> tuple[Grid, list[str]]:
    """As the table has it, and the target's column, or in a wide table each item's."""
    ids, labels = [*columns.instance, *columns.item], columns.labels
    wanted = [*(model.names or ()), *(model.row_names or ())] if model else []
    wanted = [*ids, *(wanted if "*" in labels else labels)]
    table = files.read(path, wanted, spelling)
    source = files.read(columns.outcomes, wanted, spelling) if columns.outcomes else table
    items: dict[Item, str] = {}
    if columns.item:
        items[()] = source.find(labels[0])
    for label in () if columns.item else labels:
        own = starred(source, label)
        if label == "*":
            own = {x: own[x] for x in _meant_by_a_star(list(own), table, source, recipe, model)}
        if twice := [own[x] for x in own if items.get(x, own[x]) != own[x]]:
            raise InputError(f"{source.name}: two targets name the item of {twice[0]!r}. Keep one.")
        items |= own
    if len({len(item) for item in items}) > 1:
        raise InputError("Each --target needs the same number of *, or else one * or none.")
    sources = list(items.values())
    if source is not table:
        table = joined(table, source, ids, sources, notes)
    if columns.item:
        return long(table, columns.instance, columns.item), sources
    return wide(table, columns.instance, list(items)), sources


def _meant_by_a_star(
    items: list[Item], table: Table, source: Table, recipe: Recipe, model: MILP | None
) -> list[Item]:
    if model is None:
        found = [item for item in items if source is not table and not table.has(item[0])]
    else:
        kinds = (model_files.COSTS, model_files.RHS)[: 1 + recipe.has_stages]
        entries = model_files.Entries(model)
        found = [item for item in items if entries.find(item[0], *kinds)]
    if not found:
        raise InputError(
            "'*' means the columns of --outcomes, or those that are named as the variables of a "
            f"model file, or with --now as its constraints. {source.name} has none."
        )
    return found


def _has_new_items(grid: Grid, recipe: Recipe, columns: Columns) -> bool:
    """If most items are in most instances, the baselines and the checks can follow each one."""
    if not grid.item_columns:
        return False
    if recipe.has_stages or (columns.chosen and grid.is_ragged):
        return True
    return bool(len(grid.which) < len(grid) * (grid.what.max() + 1) / 2)


def _labels(grid: Grid, columns: Columns, sources: list[str], notes: list[str]) -> Floats:
    table = grid.table
    parse = table.numbers if columns.chosen else table.numbers_or_nan
    labels = grid.per_item(list(map(parse, sources)), np.nan)
    if not np.isfinite(labels).any():
        raise InputError(f"{table.name}: {listing(sources)} has no number. Fill in the outcomes.")
    is_empty = np.isnan(labels.reshape(-1, len(sources))).all(axis=0)
    if is_empty.any():
        notes.append(
            f"There is no outcome at all in {listing(np.array(sources)[is_empty].tolist())}."
        )
    if (blanks := np.isnan(labels[grid.offered])).any():
        notes.append(f"{blanks.sum():,} of {len(blanks):,} targets are blank: not observed.")
    notes += grid.absences
    return labels


def _kinds(
    grid: Grid, columns: Columns, labels: list[str], clock: order.Order | None
) -> dict[str, str]:
    """Of the columns that may be features. The item's id is added later."""
    table, ids = grid.table, {*grid.instance_columns, *grid.item_columns}
    barred = {*labels, *table.matching(filter(None, [columns.sample_weight]))}
    categorical, ignored = (set(table.matching(x)) for x in (columns.categorical, columns.ignore))
    exact = {table.find(name) for name in columns.feature if "*" not in name}
    # Beside the time, an id names a series, such as a shop.
    series = set(grid.instance_columns) - set(clock.columns) if clock and clock.is_dated else set()
    kinds = {}
    for column in table.matching(columns.feature) or table.cells:
        if column in ignored or (features.is_a_row_number(column) and column not in exact):
            continue
        if column in ids and table.kind(column) == "date":
            kinds[column] = "date"  # the calendar is known beforehand, and does not name the row
        elif column not in barred | (ids - series):
            kinds[column] = "category" if column in categorical | series else table.kind(column)
        elif column in exact:
            raise InputError(
                f"--feature {column!r} is an id, the target or the sample weight, which would "
                "leak into the model. Leave it out."
            )
    return kinds


def _identity(grid: Grid, columns: Columns) -> str | None:
    """A name for the item's id as a feature, if it is to be one."""
    is_ignored = set(grid.item_columns) & set(grid.table.matching(columns.ignore))
    if columns.feature or is_ignored:
        return None
    if len(grid.item_columns) == 1 and grid.table.kind(grid.item_columns[0]) != "date":
        return grid.item_columns[0]
    return files.free_name(", ".join(grid.item_columns) or "item", grid.table.cells)


def _describe(inputs: Inputs) -> list[str]:
    layout, names = inputs.layout, {"f": "number", "M": "date"}
    kinds = {x: names.get(own.dtype.kind, "category") for x, own in inputs.cells.items()}
    lines = features.summary(kinds | ({layout.identity: "category"} if layout.identity else {}))
    if history := layout.history:
        lines.append(
            f"  Lags, means and deviations of each item's outcomes, in the order of "
            f"{listing(history.clock)}, up to {history.known_after} before the instance."
        )
    items = [f"The items are {listing(map(', '.join, layout.items), 8)}."] * bool(layout.items)
    return [*items, "The features:", *lines, *features.blanks(inputs.cells)]
