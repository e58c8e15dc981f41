"""The problem that a table's columns and the command's options describe."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from argrad import problems
from argrad._runtime.answers import Floats, Integers
from argrad._tables.cells import Table, fold, listing, pd, unknown
from argrad._tables.files import MOST_CELLS
from argrad.errors import ArgradError, InfeasibleError, InputError, UnboundedError
from argrad.fit.tables.grid import Grid, called, match, ranked
from argrad.problems import MILP, Problem, TwoStage

if TYPE_CHECKING:
    from pandas import Series

# The options that each problem needs, and those that it may have.
_OPTIONS = {
    "knapsack": (("weight", "capacity"), ()),
    "newsvendor": (("underage", "overage"), ("weight", "capacity", "integer")),
    "top-k": (("k",), ("sense",)),
    "shortest-path": (("source", "sink"), ()),
    "spanning-tree": ((), ("sense",)),
    "assignment": ((), ("sense",)),
}
_FILE_OPTIONS: tuple[tuple[str, ...], ...] = (
    (),
    ("keep_other_costs", "now", "shortage", "surplus", "cvar"),
)

AnyProblem = Problem | TwoStage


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
    underage: str | None = None
    overage: str | None = None
    integer: bool = False
    now: tuple[str, ...] = ()
    shortage: tuple[str, ...] = ()
    surplus: tuple[str, ...] = ()
    cvar: float | None = None

    @property
    def has_stages(self) -> bool:
        return self.problem == "newsvendor" or bool(self.now)

    @property
    def takes_any_items(self) -> bool:
        is_simple = self.problem == "newsvendor" and len(self.capacity) < 2
        return is_simple or self.problem in ("knapsack", "top-k")

    @property
    def is_a_file(self) -> bool:
        return self.problem not in _OPTIONS

    def model_file(self) -> MILP | None:
        """Checks the options too."""
        if self.is_a_file and not Path(self.problem).suffix:
            hint = unknown(self.problem, _OPTIONS)
            raise InputError(f"--problem {self.problem!r} is no built-in or MPS or LP file. {hint}")
        needed, allowed = _OPTIONS.get(self.problem, _FILE_OPTIONS)
        for name, value in list(vars(self).items())[1:]:
            if (name in needed) != bool(value) and name not in allowed:
                verb = "takes no" if value else "needs"
                raise InputError(f"--problem {self.problem} {verb} --{name.replace('_', '-')}.")
        if len(self.weight) != len(self.capacity) and (self.weight or len(self.capacity) > 1):
            raise InputError("Give one --capacity for each --weight, in the same order.")
        if (self.shortage or self.surplus or self.cvar) and not self.now:
            raise InputError("--shortage, --surplus and --cvar need --now: what is fixed first.")
        return problems.read(self.problem) if self.is_a_file else None

    def sign(self, problem: AnyProblem) -> int:
        """What turns the table's target into the problem's costs."""
        return 1 if self.sense in (None, problem.sense) else -1


def arranged(recipe: Recipe, grid: Grid, *, is_any: bool) -> Grid:
    """With all the items, in an order that the table's does not affect; or with any of them."""
    if is_any and recipe.takes_any_items:
        return grid
    grid = _all_pairs(grid) if recipe.problem == "assignment" else grid
    items = grid.squared().items
    keys = [ranked(pd.Series(part).str.lower()) for part in zip(*items, strict=True)]
    order = np.lexsort((ranked(pd.Series(map(repr, items))), *keys[::-1]))
    return grid.picked(order)


def with_lists_in_order(recipe: Recipe, given: Grid, grid: Grid) -> Recipe:
    """A list of numbers follows a wide table's columns, as they were `given`."""

    def ordered(option: str, text: str) -> str:
        if len(numbers := _numbers(text)) < 2:
            return text
        if given.item_columns or len(numbers) != len(grid.items):
            raise InputError(
                f"--{option} lists {len(numbers)} numbers. A wide table takes one for each of its "
                "items, and a long table takes a column."
            )
        return ",".join(repr(numbers[i]) for i in match(grid.items, given.items))

    return replace(
        recipe,
        weight=tuple(ordered("weight", text) for text in recipe.weight),
        underage=recipe.underage and ordered("underage", recipe.underage),
        overage=recipe.overage and ordered("overage", recipe.overage),
    )


def build(recipe: Recipe, grid: Grid) -> AnyProblem:
    """A built-in one, with the data of the first instance. Without `items`, it is of any size."""
    every = data(recipe, grid)
    first = {name: array[0] for name, array in every.items()}
    if recipe.problem == "newsvendor":
        if not grid.items:  # numbers, which are for any products
            first["weights"] = None
        names = list(map(", ".join, grid.items)) or None
        return problems.Newsvendor(**first, integer=recipe.integer, names=names)
    if recipe.problem == "knapsack":
        return problems.Knapsack(first["weights"] if grid.items else None, first["capacity"])
    if recipe.problem == "top-k":
        return problems.TopK(len(grid.items) or None, int(every["k"].max()))
    if recipe.problem == "assignment":
        return _assignment(grid)
    nodes, ends = _graph(grid)
    if recipe.problem == "shortest-path":
        return problems.ShortestPath(ends, **first)
    try:
        return problems.SpanningTree(ends)
    except InputError as error:
        raise InputError(_with_names(str(error), nodes)) from error


def reworded(error: ArgradError, recipe: Recipe, grid: Grid, index: int) -> ArgradError:
    """An error about the grid's instance `index`, in the table's own terms."""
    if not (found := re.match(r"(?:row|instance) \S+ (.*)", str(error))):
        return error
    fault = re.split(r" Pass on_failure| Number \d+ is the instance", found[1])[0]
    fault = re.sub(r"\b(shortage|surplus)=", r"--\1", fault)
    if recipe.problem == "shortest-path" and isinstance(error, InfeasibleError | UnboundedError):
        fault = _with_names(fault, _graph(grid)[0]).partition(" `decide`")[0]
    row = grid.table.rows[grid.firsts[index]]
    return type(error)(f"{grid.table.name}, row {row}: {grid.instance(index)} {fault}")


def data(recipe: Recipe, grid: Grid) -> dict[str, Any]:
    """A built-in problem's arrays. Without `items`, those of the items are flat."""
    found: dict[str, Any] = {}
    if recipe.capacity:
        found["weights"] = _stacked([_of_items(grid, "weight", x) for x in recipe.weight or ["1"]])
        found["capacity"] = _stacked([of_instances(grid, "capacity", x) for x in recipe.capacity])
    if recipe.underage and recipe.overage:
        found["underage"] = _of_items(grid, "underage", recipe.underage)
        found["overage"] = _of_items(grid, "overage", recipe.overage)
    if recipe.k is not None:
        k = of_instances(grid, "k", recipe.k)
        most = grid.sizes if grid.is_wide else np.bincount(grid.which)
        if (bad := k % 1 > 0).any():
            grid.refuse(bad.argmax(), f"has k = {k[bad][0]:g}, which must be a whole number.")
        found["k"] = np.minimum(k, most).astype(np.int64)
    if recipe.source is not None and recipe.sink is not None:
        found |= {"source": _node(grid, recipe.source), "target": _node(grid, recipe.sink)}
    return found


def sources(recipe: Recipe, grid: Grid) -> dict[str, list[str]]:
    """The data that is read from columns alone, with those."""
    given = {"weights": recipe.weight, "capacity": recipe.capacity}
    given |= {x: (own,) for x in ("k", "underage", "overage") if (own := getattr(recipe, x))}
    return {
        name: list(map(grid.table.find, own))
        for name, own in given.items()
        if own and all(grid.table.has(text) and not _numbers(text) for text in own)
    }


def goal(recipe: Recipe, problem: AnyProblem, targets: Sequence[str]) -> str:
    """A sentence for the user."""
    most = "most" if (recipe.sense or problem.sense) == "max" else "least"
    if isinstance(problem, TwoStage) and recipe.now:
        mean = "on average"
        if recipe.cvar:
            mean = f"over the worst {100 * (1 - recipe.cvar):.4g}% of the outcomes"
        return f"The goal is the {most} objective {mean}. Fixed now: {listing(problem.now, 8)}."
    if recipe.has_stages:
        return f"The goal is the least cost of ordering more or less than {listing(targets, 3)}."
    return f"The goal is the {most} total of {listing(targets, 3)}." * bool(targets)


def _stacked(resources: list[Floats]) -> Floats:
    return np.stack(resources, axis=1) if len(resources) > 1 else resources[0]


def _numbers(text: str) -> list[float]:
    try:
        return [float(part) for part in text.split(",")]
    except ValueError:
        return []


def _stated(option: str, text: str, most: float) -> list[float]:
    """Empty if `text` names columns."""
    numbers = _numbers(text)
    if not all(0 <= x < np.inf for x in numbers) or len(numbers) > most:
        raise InputError(f"--{option} {text} must be a column, or a number such as 12.5.")
    return numbers


def check_not_negative(table: Table, column: str, values: Floats) -> Floats:
    if (values < 0).any():
        place = (values < 0).argmax()
        table.refuse(place, f"column {column!r} holds {values[place]:g}, but needs 0 or more.")
    return values


def of_instances(grid: Grid, option: str, text: str) -> Floats:
    """From a number, or from the column that `text` names."""
    if numbers := _stated(option, text, 1):
        return np.full(len(grid), numbers[0])
    column = grid.table.find(text)
    check_not_negative(grid.table, column, grid.table.numbers_or_nan(column))
    return grid.numbers(column)


def _of_items(grid: Grid, option: str, text: str) -> Floats:
    if numbers := _stated(option, text, np.inf):
        values = np.resize(numbers, len(grid.places))
    else:
        table = grid.table
        columns = [check_not_negative(table, x, table.numbers(x)) for x in grid.columns_of(text)]
        values = grid.per_item(columns, 0.0)
    return values.reshape(len(grid), -1) if grid.items else values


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
        return np.full(len(grid), place)
    if not table.has(text):
        hint = unknown(text, [*nodes, *table.cells])
        raise InputError(f"{table.name} has no node or column {text!r}. {hint}")
    codes, names = pd.factorize(table.text(column := table.find(text)))
    places = match([(name,) for name in names], known)[codes]
    if places.min() < 0:
        name = names[codes[places.argmin()]]
        table.refuse(places.argmin(), f"{name!r} is not a node. {unknown(name, nodes)}")
    return np.asarray(grid.per_instance(column, places))


def _with_names(message: str, nodes: list[str]) -> str:
    return re.sub(r"node (\d+)", lambda found: repr(nodes[int(found[1])]), message)


def _all_pairs(grid: Grid) -> Grid:
    """For an assignment. In a long table, a pair with no row is not on offer."""
    sides = [side[~side.str.lower().duplicated()] for side in _ends(grid.squared(), exactly=True)]
    if len(sides[0]) * len(sides[1]) * len(grid) > MOST_CELLS or not grid.item_columns:
        return grid
    return grid.arranged(list(itertools.product(*sides)), "the assignment")


def _assignment(grid: Grid) -> Problem:
    sides = [side[~side.str.lower().duplicated()] for side in _ends(grid, exactly=True)]
    if len(sides[0]) * len(sides[1]) != len(grid.items):
        have = {(a.lower(), b.lower()) for a, b in grid.items}
        pairs = ((a, b) for a in sides[0] for b in sides[1] if (a.lower(), b.lower()) not in have)
        if (pair := next(pairs, None)) is None:
            raise InputError(f"{grid.table.name} has names that differ only in case. Rename them.")
        grid.refuse(0, f"lacks the pair {called(pair)}. An assignment needs them all.")
    return problems.Assignment((len(sides[0]), len(sides[1])))
