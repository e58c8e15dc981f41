"""The problem that a table's columns and the command's options describe."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from argrad import problems
from argrad._runtime.answers import Floats, Integers
from argrad._tables.cells import fold, listing, pd, unknown
from argrad.errors import ArgradError, InfeasibleError, InputError, UnboundedError
from argrad.fit.tables.grid import Grid, called, match, ranked
from argrad.problems import MILP, Problem
from argrad.problems.partial import Partial

if TYPE_CHECKING:
    from pandas import Series

# The options that each problem needs, and those that it may have.
_OPTIONS = {
    "knapsack": (("weight", "capacity"), ()),
    "top-k": (("k",), ("sense",)),
    "shortest-path": (("source", "sink"), ()),
    "spanning-tree": ((), ("sense",)),
    "assignment": ((), ("sense",)),
}
_FILE_OPTIONS: tuple[tuple[str, ...], ...] = ((), ("keep_other_costs",))


@dataclass(frozen=True)
class Recipe:
    """Each field is the option of `argrad fit` with that name."""

    problem: str
    weight: tuple[str, ...] = ()
    capacity: tuple[str, ...] = ()
    k: str | None = None
    source: str | None = None
    sink: str | None = None
    sense: str | None = None
    keep_other_costs: bool = False

    def model_file(self) -> MILP | None:
        """Checks the options too."""
        if self.problem not in _OPTIONS and not Path(self.problem).suffix:
            hint = unknown(self.problem, _OPTIONS)
            raise InputError(f"--problem {self.problem!r} is no built-in or MPS or LP file. {hint}")
        needed, allowed = _OPTIONS.get(self.problem, _FILE_OPTIONS)
        for name, value in list(vars(self).items())[1:]:
            if (name in needed) != bool(value) and name not in allowed:
                verb = "takes no" if value else "needs"
                raise InputError(f"--problem {self.problem} {verb} --{name.replace('_', '-')}.")
        if len(self.weight) != len(self.capacity):
            raise InputError("Give one --capacity for each --weight, in the same order.")
        return None if self.problem in _OPTIONS else problems.read(self.problem)

    def sign(self, problem: Problem) -> int:
        """What turns the table's target into the problem's costs."""
        return 1 if self.sense in (None, problem.sense) else -1


def arranged(recipe: Recipe, grid: Grid, model: MILP | None) -> Grid:
    """With the items in the problem's order."""
    if model is None:
        keys = [ranked(pd.Series(part).str.lower()) for part in zip(*grid.items, strict=True)]
        order = np.lexsort((ranked(pd.Series(map(repr, grid.items))), *keys[::-1]))
        return grid.arranged([grid.items[place] for place in order], "the table")
    if len(grid.items[0]) != 1:
        raise InputError("With a model file, one --item column, or one *, names the variables.")
    names = [(name,) for name in model.names or ()]
    grid = grid.arranged(names, recipe.problem, every=False)
    if len(grid.items) < len(names) and not recipe.keep_other_costs:
        others = [name for (name,) in sorted(set(names) - set(grid.items))]
        raise InputError(
            f"{grid.table.name} has no item for these variables of {recipe.problem}: "
            f"{listing(others)}. Add them, or pass --keep-other-costs to use the file's costs."
        )
    return grid


def with_listed_weights(recipe: Recipe, given: Grid, grid: Grid) -> Recipe:
    """A list of weights follows a wide table's columns, which `arranged` has put in order."""
    weights = list(recipe.weight)
    for place, text in enumerate(weights):
        if len(numbers := _numbers(text)) > 1:
            if given.item_columns or len(numbers) != len(grid.items):
                raise InputError(
                    f"--weight lists {len(numbers)} numbers. A wide table takes one for each of "
                    f"its {len(grid.items)} items, and a long table takes a column."
                )
            weights[place] = ",".join(repr(numbers[i]) for i in match(grid.items, given.items))
    return replace(recipe, weight=tuple(weights))


def build(recipe: Recipe, grid: Grid, model: MILP | None, target: Floats) -> Problem:
    """With the data of the first instance."""
    if model is not None:
        index = match(grid.items, [(name,) for name in model.names or ()])
        if len(index) == model.shape[0]:
            return model
        return Partial(model, index, float(abs(target).mean()) or 1.0)
    first = {name: array[0] for name, array in _data(recipe, grid).items()}
    if recipe.problem == "knapsack":
        return problems.Knapsack(**first)
    if recipe.problem == "top-k":
        return problems.TopK(len(grid.items), int(first["k"]))
    if recipe.problem == "assignment":
        return _assignment(grid)
    nodes, ends = _graph(grid)
    if recipe.problem == "shortest-path":
        return problems.ShortestPath(ends, **first)
    try:
        return problems.SpanningTree(ends)
    except InputError as error:
        raise InputError(_with_names(str(error), nodes)) from error


def own_data(recipe: Recipe, grid: Grid, problem: Problem) -> dict[str, Any]:
    """That which differs from the problem's in some instance."""
    data = _data(recipe, grid)
    return {name: x for name, x in data.items() if (x != getattr(problem, name)).any()}


def reworded(error: ArgradError, recipe: Recipe, grid: Grid) -> ArgradError:
    """An error about an instance of the grid, in the table's own terms."""
    if not error.index or not (found := re.match(r"row \d+ (.*?) Pass on_failure", str(error))):
        return error
    fault = found[1]
    if recipe.problem == "shortest-path" and isinstance(error, InfeasibleError | UnboundedError):
        fault = _with_names(fault, _graph(grid)[0]).partition(" `decide`")[0]
    row = grid.table.rows[grid.places[error.index[0]].min()]
    return type(error)(f"{grid.table.name}, row {row}: {grid.instance(error.index[0])} {fault}")


def _data(recipe: Recipe, grid: Grid) -> dict[str, Any]:
    """The problem's arrays, with a row for each instance."""
    if recipe.problem == "knapsack":
        weights = [_amounts(grid, "weight", text, by_item=True) for text in recipe.weight]
        capacity = [_amounts(grid, "capacity", text) for text in recipe.capacity]
        return {"weights": np.stack(weights, axis=1), "capacity": np.stack(capacity, axis=1)}
    if recipe.k is not None:
        k = _amounts(grid, "k", recipe.k)
        if (bad := (k % 1 > 0) | (k > len(grid.items))).any():
            rule = f"must be a whole number, at most the {len(grid.items)} items"
            grid.refuse(bad.argmax(), f"has k = {k[bad][0]:g}, which {rule}.")
        return {"k": k.astype(np.int64)}
    if recipe.source is not None and recipe.sink is not None:
        return {"source": _node(grid, recipe.source), "target": _node(grid, recipe.sink)}
    return {}


def _numbers(text: str) -> list[float]:
    try:
        return [float(part) for part in text.split(",")]
    except ValueError:
        return []


def amounts(grid: Grid, column: str) -> Floats:
    """A number of 0 or more for each row of the table."""
    values = grid.table.numbers(column)
    if (values < 0).any():
        place = (values < 0).argmax()
        grid.table.refuse(place, f"column {column!r} holds {values[place]:g}, but needs 0 or more.")
    return values


def _amounts(grid: Grid, option: str, text: str, *, by_item: bool = False) -> Floats:
    """From numbers, or from the columns that `text` names."""
    count = len(grid.places)
    if numbers := _numbers(text):
        if not all(0 <= x < np.inf for x in numbers) or (len(numbers) > 1 and not by_item):
            raise InputError(f"--{option} {text} must be a column, or a number such as 12.5.")
        return np.broadcast_to(numbers, (count, len(grid.items)) if by_item else count)
    if by_item:
        return np.hstack([amounts(grid, column)[grid.places] for column in grid.columns_of(text)])
    column = grid.table.find(text)
    return np.asarray(grid.per_instance(column, amounts(grid, column)))


def _ends(grid: Grid, *, exactly: bool = False) -> list["Series"]:
    if len(grid.items[0]) < 2 or (exactly and len(grid.items[0]) > 2):
        raise InputError(
            "This problem's items are pairs. Name both ends: --item FROM --item TO in a long "
            "table, or a pattern with two *, such as 'cost_*_*', in a wide one."
        )
    return [pd.Series(part) for part in zip(*grid.items, strict=True)][:2]


def _graph(grid: Grid) -> tuple[list[str], Integers]:
    """The nodes' names, and the two ends of each item."""
    codes, nodes = pd.factorize(pd.concat(_ends(grid)), sort=True)
    if (is_twin := nodes.map(fold).duplicated(keep=False)).any():
        raise InputError(
            f"{grid.table.name}: the nodes {listing(nodes[is_twin])} differ only in case or "
            "spacing. Spell them alike, or rename one."
        )
    return list(nodes), codes.reshape(2, -1).T


def _node(grid: Grid, text: str) -> Integers:
    """From a node's name, or from a column of them."""
    table, nodes = grid.table, _graph(grid)[0]
    known = [(node,) for node in nodes]
    if (place := match([(text,)], known)[0]) >= 0:
        if table.has(text):
            raise InputError(f"{text!r} is both a node and a column. Rename the column.")
        return np.full(len(grid.places), place)
    if not table.has(text):
        hint = unknown(text, [*nodes, *table.cells])
        raise InputError(f"{table.name} has no node or column {text!r}. {hint}")
    codes, names = pd.factorize(table.text(column := table.find(text)))
    places = match([(name,) for name in names], known)[codes]
    if places.min() < 0:
        name = names[codes[places.argmin()]]
        table.refuse(places.argmin(), f"{name!r} is not a node. {unknown(name, nodes)}")
    return grid.per_instance(column, places)


def _with_names(message: str, nodes: list[str]) -> str:
    return re.sub(r"node (\d+)", lambda found: repr(nodes[int(found[1])]), message)


def _assignment(grid: Grid) -> Problem:
    sides = [side[~side.str.lower().duplicated()] for side in _ends(grid, exactly=True)]
    if len(sides[0]) * len(sides[1]) != len(grid.items):
        have = {(a.lower(), b.lower()) for a, b in grid.items}
        pairs = ((a, b) for a in sides[0] for b in sides[1] if (a.lower(), b.lower()) not in have)
        if (pair := next(pairs, None)) is None:
            raise InputError(f"{grid.table.name} has names that differ only in case. Rename them.")
        grid.refuse(0, f"lacks the pair {called(pair)}. An assignment needs them all.")
    return problems.Assignment((len(sides[0]), len(sides[1])))
