"""A table's instances as the arguments of the estimator, in the same way to fit and to decide."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from argrad._runtime.answers import Floats, Integers
from argrad._tables.cells import pd
from argrad.fit._reader import forbidding
from argrad.fit.tables import model_files, problems
from argrad.fit.tables.features import Cells, categories
from argrad.fit.tables.grid import Grid
from argrad.fit.tables.layout import Layout
from argrad.fit.tables.problems import AnyProblem
from argrad.problems.partial import Partial

if TYPE_CHECKING:
    from pandas import DataFrame

OTHERS = "(other costs)"  # the last item of a `Partial`, and the feature that marks it
_BY_ITEM = ("weights", "underage", "overage")


@dataclass(frozen=True)
class Inputs:
    """`cells` are for each row of the table, and `past` for each place of the grid."""

    grid: Grid
    layout: Layout
    problem: AnyProblem
    cells: Cells
    past: dict[str, Floats]

    @cached_property
    def has_others(self) -> bool:
        return isinstance(self.problem, Partial) and self.problem._size > len(self.grid.items)

    @cached_property
    def data(self) -> dict[str, Any]:
        """The problem's arrays: a row for each instance, or without `items` for each weight."""
        grid, recipe, problem = self.grid, self.layout.recipe, self.problem
        if recipe.is_a_file:
            taken = self.layout.targets if self.layout.features is None else grid.table.cells
            return model_files.data(problem, grid, taken)
        found = problems.data(recipe, grid)
        if not grid.items:
            return found
        return {x: own.reshape(-1, *np.shape(getattr(problem, x))) for x, own in found.items()}

    @cached_property
    def own_data(self) -> list[str]:
        """The names of that which differs from the problem's in some instance."""
        return [
            name for name, own in self.data.items() if (own != getattr(self.problem, name)).any()
        ]

    @cached_property
    def frame(self) -> "DataFrame":
        """The features, with a row for each instance, or if they share a model for each item."""
        grid = self.grid
        if not self.layout.shared:
            own = {x: grid.per_instance(grid.table.find(x), self.cells[x]) for x in self.cells}
            return pd.DataFrame(own, range(len(grid)))
        rows = self.padded(grid.places, -1)
        columns = {x: own.array.take(rows, allow_fill=True) for x, own in self.cells.items()}
        columns |= {name: self.padded(own, np.nan) for name, own in self.past.items()}
        if self.layout.identity:
            columns[self.layout.identity] = categories(pd.Series(self._names)).array[self._items]
        if self.has_others:
            columns[OTHERS] = self.padded(np.zeros(len(grid.places)), 1.0)
        return pd.DataFrame(columns, range(len(rows)), copy=False)

    @cached_property
    def _names(self) -> list[str]:
        return [*map(", ".join, self.grid.items or self.grid.present), *[OTHERS] * self.has_others]

    @cached_property
    def _items(self) -> Integers:
        """For each row of a shared frame, a place in `_names`."""
        return self.padded(self.grid.item_of_places, len(self.grid.items))

    def padded(self, values: NDArray[Any], other: float) -> NDArray[Any]:
        """From a value for each place to one for each of the problem's variables."""
        if not self.has_others:
            return values
        own = values.reshape(len(self.grid), -1)
        return np.pad(own, ((0, 0), (0, 1)), constant_values=other).ravel()

    def outcomes(self, labels: Floats) -> Floats:
        """From the target of each place to the problem's `y`."""
        recipe, problem = self.layout.recipe, self.problem
        if not recipe.now:  # whose absent variables have bounds of 0
            labels = np.where(self.grid.offered, recipe.sign(problem) * labels, forbidding(problem))
        return self.padded(labels, getattr(problem, "unit", 0.0))

    def arguments(
        self, instances: Integers, data: list[str], **by_item: NDArray[Any]
    ) -> tuple["DataFrame", dict[str, Any]]:
        """X and the keywords, for some instances in rising order. `by_item` are `padded`."""
        grid, size = self.grid, math.prod(self.problem.shape)
        given: dict[str, Any] = {name: self.data[name] for name in data}
        if not self.layout.shared:
            given |= {name: own.reshape(len(grid), size) for name, own in by_item.items()}
            return self.frame.iloc[instances], {x: own[instances] for x, own in given.items()}
        which = np.arange(len(grid)).repeat(grid.sizes + self.has_others)
        rows = slice(None) if len(instances) == len(grid) else np.isin(which, instances)
        for name, own in given.items():
            if name in _BY_ITEM and not grid.items:
                by_item[name] = own
            else:  # by id, which no count of rows can be mistaken for
                given[name] = dict(zip(instances.tolist(), own[instances], strict=True))
        given |= {name: own[rows] for name, own in (by_item | {"groups": which}).items()}
        if self.layout.recurs:
            own = getattr(self.problem, "uncertain" if self.layout.recipe.now else "names", None)
            names = own if own and grid.items else self._names
            given["items"] = pd.Categorical.from_codes(self._items[rows], names)
        return self.frame.iloc[rows], given
