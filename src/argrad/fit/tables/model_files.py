"""A table's columns as the numbers of a model file: variables' costs, and constraints' sides."""

import functools
import re
import shlex
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from argrad._runtime.answers import Floats
from argrad._tables.cells import fold, listing, unknown
from argrad.errors import InputError
from argrad.fit.tables.grid import Grid
from argrad.fit.tables.problems import AnyProblem, Recipe
from argrad.problems import MILP, TwoStage
from argrad.problems.names import Names
from argrad.problems.partial import Partial

COSTS, RHS = "costs", "rhs"


class Entry(NamedTuple):
    """The cost of a variable, or the right-hand side of a constraint."""

    kind: str
    place: int


class Source(NamedTuple):
    """A column, which in a long table may hold a number for each `item`."""

    column: str
    item: int | None = None


class Entries:
    """Finds those of a model by name. Case counts only where it tells two apart."""

    def __init__(self, model: MILP) -> None:
        self.names = {COSTS: list(model.names or ()), RHS: list(model.row_names or ())}
        self._exact = {kind: Names(own) for kind, own in self.names.items()}
        self._folded = {kind: Names(map(fold, own)) for kind, own in self.names.items()}

    def find(self, name: str, *kinds: str) -> Entry | None:
        """The first of `kinds` that has one entry of this name."""
        for names, key in ((self._exact, name), (self._folded, fold(name))):
            for kind in kinds:
                if len(places := names[kind].find(key)) == 1:
                    return Entry(kind, places[0])
                if places:  # such as the two rows that Pyomo writes for a range
                    own = listing(self.names[kind][place] for place in places)
                    raise InputError(
                        f"{name!r} may mean any of {own} in the model. Spell it as one of these, "
                        "or rename it if it means none."
                    )
        return None

    def name(self, entry: Entry) -> str:
        return self.names[entry.kind][entry.place]


def arranged(
    model: MILP, path: str, grid: Grid, columns: Sequence[str]
) -> tuple[Grid, list[Entry]]:
    """With the items in the model's order, and what each stands for. `columns` are the target's."""
    grid = grid.squared()
    if len(grid.items[0]) != 1:
        raise InputError("With a model file, one --item column, or one *, names the variables.")
    entries, found = Entries(model), list[Entry]()
    for place, (name,) in enumerate(grid.items):
        whole = f"{columns[0]}[{name}]" if grid.item_columns else columns[place]
        # So demand_fish is that constraint, although its item is named as the variable fish.
        entry = entries.find(whole, RHS) if whole != name else None
        entry = entry or entries.find(name, COSTS) or entries.find(whole, COSTS)
        if (entry := entry or entries.find(name, RHS)) is None:
            hint = unknown(name, [*entries.names[COSTS], *entries.names[RHS]])
            if all(re.fullmatch(r"[xX]_?\d+", x) for x in entries.names[COSTS]):
                hint += " Pyomo writes your names only with symbolic_solver_labels=True."
            both = " or ".join(map(repr, dict.fromkeys([name, whole])))
            fault = f"{path} has no variable or constraint {both}. {hint}"
            if grid.item_columns:
                grid.table.refuse((grid.what == place).argmax(), fault)
            raise InputError(f"{grid.table.name}, in the header: {fault}")
        found.append(entry)
    _refuse_twins(grid, entries, found)
    order = sorted(range(len(found)), key=found.__getitem__)
    return grid.picked(np.array(order)), sorted(found)


def known(
    model: MILP, grid: Grid, taken: Collection[str], predicted: Collection[Entry]
) -> dict[Source, Entry]:
    """The columns, but for those `taken`, that are named as an entry which is not `predicted`.

    In a long table, the column supply also holds the side of each constraint supply[item].
    """
    entries, skipped = Entries(model), {*grid.instance_columns, *grid.item_columns, *taken}
    named: dict[Source, Entry | None] = {}
    for column in (x for x in grid.table.cells if x not in skipped):
        named[Source(column)] = entry = entries.find(column, RHS, COSTS)
        for item, (name,) in enumerate(grid.items if grid.item_columns and not entry else ()):
            named[Source(column, item)] = entries.find(f"{column}[{name}]", RHS)
    found = {source: x for source, x in named.items() if x and x not in predicted}
    _refuse_twins(grid, entries, list(found.values()))
    return found


def _refuse_twins(grid: Grid, entries: Entries, found: list[Entry]) -> None:
    if len(set(found)) < len(found):
        twice = entries.name(max(found, key=found.count))
        raise InputError(f"{grid.table.name} spells {twice!r} in two ways. Use one.")


def numbers(model: MILP, grid: Grid, columns: dict[Source, Entry]) -> dict[str, Floats]:
    """Each instance's costs and right-hand sides, if `columns` give some."""
    own = {RHS: model.rhs, COSTS: np.zeros(model.shape) if model.costs is None else model.costs}
    found = {kind: np.tile(own[kind], (len(grid), 1)) for kind, _ in columns.values()}
    of_rows = functools.cache(grid.table.numbers)
    for (column, item), (kind, place) in columns.items():
        if item is None:
            found[kind][:, place] = grid.numbers(column)
        else:  # an item with no row keeps the file's side
            rows = grid.places[item :: len(grid.items)]
            found[kind][rows >= 0, place] = of_rows(column)[rows[rows >= 0]]
    return found


def build(
    recipe: Recipe,
    model: MILP,
    grid: Grid,
    predicted: list[Entry],
    given: dict[Source, Entry],
    unit: float,
) -> AnyProblem:
    """`given` are the columns of known numbers, and `unit` is the size of a predicted cost."""
    if recipe.now:
        prices = {x: _prices(x, getattr(recipe, x)) for x in ("shortage", "surplus")}
        try:
            return TwoStage(
                model, recipe.now, list(map(tuple, predicted)), **prices, cvar=recipe.cvar
            )
        except InputError as error:
            raise InputError(re.sub(r"^(?=now|shortage|surplus|cvar)", "--", str(error))) from error
    if any(kind == RHS for kind, _ in predicted):
        raise _needs_now(model, recipe.problem, predicted)
    names, covered = model.names or (), {*predicted, *given.values()}
    others = [x for j, x in enumerate(names) if Entry(COSTS, j) not in covered]
    if others and not recipe.keep_other_costs:
        raise InputError(
            f"{grid.table.name} has no item for these variables of {recipe.problem}: "
            f"{listing(sorted(others))}. Add them, or pass --keep-other-costs to use the "
            "file's costs."
        )
    if len(predicted) == len(names):
        return model
    if (costs := numbers(model, grid, given).get(COSTS)) is not None:
        model = model._replace(costs=costs[abs(costs).argmax(axis=0), np.arange(len(names))])
    return Partial(model, [place for _, place in predicted], unit)


def data(problem: AnyProblem, grid: Grid, taken: Collection[str]) -> dict[str, Floats]:
    """With a row for each instance, from the columns that are not `taken` for something else."""
    model, own = _parts(problem)
    found = numbers(model, grid, given := known(model, grid, taken, own))
    if isinstance(problem, Partial) and COSTS in found:
        found["other_costs"] = found.pop(COSTS)
        found["other_costs"][:, problem.index] = 0.0
        if found["other_costs"].any() and not problem.other_costs.any():
            columns = listing(x.column for x in given if given[x].kind == COSTS)
            raise InputError(
                f"{grid.table.name} has the costs {columns}, but the model learned with no costs "
                "beside its targets, and so on no fixed scale. Fit with them, or drop them."
            )
    if isinstance(problem, TwoStage) and not grid.offered.all():
        is_absent = np.zeros((len(grid), model.shape[0]), bool)
        for place in np.flatnonzero(~grid.offered):
            index, item = divmod(place, len(own))
            if own[item].kind == RHS:
                fault = f"has no row for the constraint {grid.items[item][0]!r}."
                grid.refuse(index, f"{fault} Add it, with a blank target if that is unknown.")
            is_absent[index, own[item].place] = True
        found["lower"] = np.where(is_absent, np.maximum(model.lower, 0), model.lower)
        found["upper"] = np.where(is_absent, np.minimum(model.upper, 0), model.upper)
    return found


def _parts(problem: AnyProblem) -> tuple[MILP, list[Entry]]:
    """The file's model, and its entries that are predicted."""
    if isinstance(problem, TwoStage):
        return problem.model, [Entry(*key) for key in problem._arguments[2]]
    if isinstance(problem, Partial):
        return problem.whole, [Entry(COSTS, int(place)) for place in problem.index]
    assert isinstance(problem, MILP)
    return problem, [Entry(COSTS, place) for place in range(problem.shape[0])]


def _prices(option: str, texts: Sequence[str]) -> float | dict[str, float] | None:
    try:
        prices = {name: float(price) for name, _, price in (x.rpartition("=") for x in texts)}
    except ValueError:
        prices = {}
    if len(prices) < len(texts) or ("" in prices and len(texts) > 1):
        raise InputError(
            f"--{option} takes one number, or for each constraint or pattern NAME=NUMBER, and not "
            f"{listing(texts)}."
        )
    return prices.pop("") if "" in prices else prices or None


def describe(model: MILP, predicted: Sequence[Entry], given: Collection[Entry]) -> list[str]:
    """Which numbers of the model come from the table."""
    entries, titles = Entries(model), {COSTS: "costs", RHS: "right-hand sides"}
    notes = [
        f"The {role} {title} are those of {listing(names, 8)}."
        for role, own in (("predicted", predicted), ("known", given))
        for kind, title in titles.items()
        if (names := [entries.name(x) for x in own if x.kind == kind])
    ]
    covered = {*predicted, *given}
    if rest := [x for i, x in enumerate(entries.names[RHS]) if Entry(RHS, i) not in covered]:
        notes.append(f"These have no column, and keep the file's sides: {listing(rest, 8)}.")
    return notes


def _needs_now(model: MILP, path: str, predicted: Sequence[Entry]) -> InputError:
    """A plan for one forecast of a constraint's side would break it, or waste, on most days."""
    rows = [place for kind, place in predicted if kind == RHS]
    free = np.setdiff1d(np.arange(model.shape[0]), model.matrix[rows].nonzero()[1])
    names, sides = (
        [(model.names or ())[j] for j in free],
        [(model.row_names or ())[i] for i in rows],
    )
    example = " ".join(f"--now {shlex.quote(name)}" for name in names[:12])
    return InputError(
        f"The targets {listing(sides, 4)} are constraints of {path}, so their right-hand sides are "
        "not known when you decide. Name the variables that are fixed before then with --now, "
        "which takes patterns; the others follow once the outcome is known. "
        + (
            f"Those in none of these constraints are: {example}{' ...' * (len(names) > 12)}"
            if names
            else "If a constraint may then be missed, add its price: --shortage or --surplus."
        )
    )
