"""Features and costs, with the optimal decisions solved once."""

from collections import UserList
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, cast

import numpy as np

import argrad.data._ragged as _ragged
from argrad._bridge import register_collate
from argrad._bridge.shapes import Shape
from argrad._runtime.files import PathLike
from argrad.errors import InputError, check_count
from argrad.problems import Problem
from argrad.problems.base import check_problem, frozen_copy
from argrad.problems.call import for_rows
from argrad.problems.columns import by_name
from argrad.problems.minimizer import Minimizer
from argrad.problems.precision import FLOAT32_INTEGERS, holds, lost_in
from argrad.problems.request import Data
from argrad.problems.wrappers.checkpointed import resumable

if TYPE_CHECKING:
    from argrad.problems import Batch


class DecisionDataset:
    """Items (x, c, w, z): features, costs, an optimal solution, and its objective, of shape (1,).

    It works with torch's DataLoader, and `batches` serves NumPy and JAX. The solve uses the costs
    as given; floats are then stored as `dtype`. With no costs, an item is (x, w). It has one more
    part if there is per-instance `data`: a dict to pass on as `**data`. For a `Batch`, that part is
    the `Batch` of the chosen instances, and their rows of x, c and w lie end to end.

    Args:
        problem: What to solve, or a `Batch` of all instances.
        features: Shape (rows, ...). For a `Batch`, a row for each cost; or a dict of arrays with
            a row for each of its "items" (costs), "nodes" or "instances", under those keys.
        costs: Shape (rows, *problem.shape), or that of the `Batch`.
        solutions: Decisions in that shape. They are checked to be feasible, and nothing is solved.
        dtype: In which floats are stored.
        checkpoint: A folder that keeps solutions as they come, from which labelling resumes.
        **data: Per-instance data, with a row for each instance.

    Example:
        >>> x, c, w, z = ag.data.DecisionDataset(*ag.data.knapsack(100))[:32]
        >>> x.shape, c.shape, w.shape, z.shape
        ((32, 5), (32, 10), (32, 10), (32, 1))
    """

    costs: Any = None
    objectives: Any = None

    def __init__(
        self,
        problem: Problem,
        features: Any,
        costs: Any = None,
        *,
        solutions: Any = None,
        dtype: Any = "float32",
        checkpoint: PathLike | None = None,
        **data: Any,
    ) -> None:
        check_problem(problem)
        given = {k: x for k, x in [("costs", costs), ("solutions", solutions)] if x is not None}
        if not given:
            raise InputError("A DecisionDataset needs costs, or past decisions as solutions=.")
        given, data, _ = by_name(problem, given, data)
        labels = {name: frozen_copy(x) for name, x in given.items()}
        if problem._is_batch:
            _ragged.check(cast("Batch", problem), features, labels, data)
        else:
            rows = np.shape(features)
            labels = {name: _rows(problem, name, x, rows, data) for name, x in labels.items()}
        if problem._is_batch and isinstance(features, Mapping):
            self.features: Any = {level: _features(x, dtype) for level, x in features.items()}
        else:
            self.features = _features(features, dtype)

        data = {name: frozen_copy(value, dtype=None) for name, value in data.items()}
        first, costs = next(iter(labels)), labels.get("costs")
        solver = resumable(problem, checkpoint if solutions is None else None)
        solve = for_rows(solver, first, labels[first], data)
        if solutions is None:
            solutions = solve(solve.signed(costs))
        else:
            solutions = solve.checked(labels["solutions"], given["solutions"])

        self.problem = problem
        if costs is not None:
            self.costs = _stored(costs, dtype)
            self.objectives = _stored(solve.reported(costs, solutions)[:, None], dtype)
        name = _stored(np.zeros(0), dtype).dtype.name
        self.solutions = _stored(solutions, _holding(solve, solutions, name))
        self.data = dict(zip(data, solve.data, strict=True))

    def __len__(self) -> int:
        return len(cast("Batch", self.problem) if self.problem._is_batch else self.solutions)

    def __getitem__(self, index: Any) -> tuple[Any, ...]:
        """One item, or a batch for a slice or an array of indices."""
        arrays = self._arrays()
        if self.problem._is_batch:
            return _ragged.select(cast("Batch", self.problem), arrays, index)
        if type(index) is np.ndarray and index.dtype.kind == "i":
            item = tuple([array.take(index, 0) for array in arrays])  # quicker than indexing
        else:
            item = tuple([array[index] for array in arrays])
        if not self.data:
            return item
        return (*item, {name: np.array(array[index]) for name, array in self.data.items()})

    def _arrays(self) -> tuple[Any, ...]:
        if self.costs is None:
            return self.features, self.solutions
        return self.features, self.costs, self.solutions, self.objectives

    def batches(
        self, size: int = 32, rng: np.random.Generator | None = None, *, pad: bool = False
    ) -> Iterator[Any]:
        """One pass over the items as NumPy batches.

        Args:
            size: The number of instances in each.
            rng: Shuffles them.
            pad: For the instances of a `Batch`: adds zeros, as `Batch.padded` does, so that all
                batches of the pass have one shape, which `jax.jit` compiles once.
        """
        order = np.arange(len(self)) if rng is None else rng.permutation(len(self))
        starts = range(0, len(self), check_count("size", size))
        batches = (self[order[start : start + size]] for start in starts)
        if not pad:
            return batches
        if not self.problem._is_batch:
            raise InputError("pad=True is for the instances of a Batch. These have one size.")
        lengths = _ragged.longest(cast("Batch", self.problem), self.features, order, size)
        return (_ragged.padded(item, lengths) for item in batches)

    def __getitems__(self, indices: Sequence[int]) -> Sequence[tuple[Any, ...]]:
        """What a DataLoader calls. Stacking items one by one would cost more than the solves."""
        if type(self).__getitem__ is not DecisionDataset.__getitem__:
            return [self[index] for index in indices]  # a subclass may change each item
        register_collate(_Item, _gather)
        return _Items(self, indices)


def _rows(problem: Problem, name: str, x: Any, features: Shape, data: Data) -> Any:
    """Instances that differ in their data may share their costs."""
    if data and name == "costs" and x.shape == problem.shape:
        x = np.broadcast_to(x, features[:1] + problem.shape)
    if x.shape[1:] != problem.shape or features[:1] != x.shape[:1]:
        raise InputError(
            f"features and {name} need a row for each instance, and each row of {name} the shape "
            f"{problem.shape}, but they have shapes {features} and {x.shape}."
        )
    return x


def _features(given: Any, dtype: Any) -> Any:
    x = frozen_copy(given, dtype=None)
    if not np.isfinite(x).all():
        row = int(np.argwhere(~np.isfinite(x))[0, 0])
        raise InputError(f"row {row} has a feature that is not finite. Fill it in.", (row,))
    return _stored(x, dtype) if x.dtype.kind == "f" else x.copy()


def _holding(solve: Minimizer, solutions: Any, dtype: str) -> str:
    """`dtype`, or a wider one if that would round their integers."""
    if (integers := solve.problem._integers) is None:
        return dtype
    is_wide_enough = holds(dtype, min(solve.largest(), FLOAT32_INTEGERS))
    choices = (dtype if is_wide_enough else "float32", "float32", "float64")
    return next(x for x in choices if not lost_in(x, solutions, integers).any())


def _stored(array: Any, dtype: Any) -> Any:
    try:
        with np.errstate(over="raise"):
            return array.astype(dtype, "C", casting="same_kind")
    except (FloatingPointError, TypeError) as error:
        raise InputError(f'The numbers do not fit {dtype}. Pass dtype="float64".') from error


class _Item(tuple[Any, ...]):
    """A tuple whose type sends torch's default collation to `_gather`."""


class _Items(UserList[Any]):
    """The list of a batch's items, which is built only if a collate_fn looks past the first."""

    def __init__(self, items: Any = None, indices: Sequence[int] | None = None) -> None:
        self.dataset, self.indices = items, indices
        if indices is None:
            super().__init__(items)

    @cached_property
    def data(self) -> list[Any]:  # type: ignore[override]
        indices, self.indices = self.indices or (), None
        return [self.dataset[index] for index in indices]

    def __getitem__(self, place: Any) -> Any:
        if self.indices is not None and place == 0:
            return _Item(self.dataset[self.indices[0]])
        return super().__getitem__(place)


def _gather(items: Any) -> tuple[Any, ...] | None:
    """The whole batch by one indexing of each array, if the items are still as they came."""
    if isinstance(items, _Items) and items.indices is not None:
        return items.dataset[np.asarray(items.indices)]  # type: ignore[no-any-return]
    return None
