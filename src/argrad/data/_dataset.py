"""Features and costs, with the optimal decisions solved once."""

from collections import UserList
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from argrad._bridge import register_collate
from argrad._runtime.files import PathLike
from argrad.errors import InputError, check_count
from argrad.problems import Problem
from argrad.problems.base import check_problem, frozen_copy
from argrad.problems.call import for_rows
from argrad.problems.columns import by_name
from argrad.problems.minimizer import Minimizer
from argrad.problems.precision import FLOAT32_INTEGERS, holds, lost_in
from argrad.problems.wrappers.checkpointed import resumable


class DecisionDataset:
    """Items (x, c, w, z): features, costs, an optimal solution, and its objective, of shape (1,).

    It works with torch's DataLoader, and `batches` serves NumPy and JAX. The solve uses the costs
    as given; floats are then stored as `dtype`. With per-instance `data`, an item has a fifth
    part: a dict of that data, to pass on as `**data`. Solutions are kept in the folder
    `checkpoint` as they come, and those that it has already are not solved again.

    Args:
        problem: What to solve.
        features: Shape (rows, ...).
        costs: Shape (rows, *problem.shape).
        dtype: In which floats are stored.
        checkpoint: A folder, from which labelling resumes.
        **data: Per-instance data, with a row for each instance.

    Example:
        >>> x, c, w, z = ag.data.DecisionDataset(*ag.data.knapsack(100))[:32]
        >>> x.shape, c.shape, w.shape, z.shape
        ((32, 5), (32, 10), (32, 10), (32, 1))
    """

    def __init__(
        self,
        problem: Problem,
        features: Any,
        costs: Any,
        *,
        dtype: Any = "float32",
        checkpoint: PathLike | None = None,
        **data: Any,
    ) -> None:
        check_problem(problem)
        operands, data, _ = by_name(problem, {"costs": costs}, data)
        features, costs = frozen_copy(features, dtype=None), frozen_copy(operands["costs"])
        if data and costs.shape == problem.shape:
            costs = np.broadcast_to(costs, features.shape[:1] + problem.shape)
        if costs.shape[1:] != problem.shape or features.shape[:1] != costs.shape[:1]:
            raise InputError(
                f"features and costs need a row for each instance, and each row of costs the shape "
                f"{problem.shape}, but they have shapes {features.shape} and {costs.shape}."
            )
        if not np.isfinite(features).all():
            row = int(np.argwhere(~np.isfinite(features))[0, 0])
            raise InputError(f"row {row} has a feature that is not finite. Fill it in.", (row,))
        data = {name: frozen_copy(value, dtype=None) for name, value in data.items()}
        solve = for_rows(resumable(problem, checkpoint), "costs", costs, data)
        solutions = solve(solve.signed(costs))

        self.problem = problem
        self.features = _stored(features, dtype) if features.dtype.kind == "f" else features.copy()
        self.costs = _stored(costs, dtype)
        self.solutions = _stored(solutions, _holding(solve, solutions, self.costs.dtype.name))
        self.objectives = _stored(solve.reported(costs, solutions)[:, None], dtype)
        self.data = dict(zip(data, solve.data, strict=True))

    def __len__(self) -> int:
        return len(self.costs)

    def __getitem__(self, index: Any) -> tuple[Any, ...]:
        """One item, or a batch for a slice or an array of indices."""
        arrays = (self.features, self.costs, self.solutions, self.objectives)
        if type(index) is np.ndarray and index.dtype.kind == "i":
            item = tuple([array.take(index, 0) for array in arrays])  # quicker than indexing
        else:
            item = tuple([array[index] for array in arrays])
        if not self.data:
            return item
        return (*item, {name: np.array(array[index]) for name, array in self.data.items()})

    def batches(self, size: int = 32, rng: np.random.Generator | None = None) -> Iterator[Any]:
        """One pass over the items as NumPy batches, shuffled if `rng` is given."""
        order = np.arange(len(self)) if rng is None else rng.permutation(len(self))
        for start in range(0, len(self), check_count("size", size)):
            yield self[order[start : start + size]]

    def __getitems__(self, indices: Sequence[int]) -> Sequence[tuple[Any, ...]]:
        """What a DataLoader calls. Stacking items one by one would cost more than the solves."""
        if type(self).__getitem__ is not DecisionDataset.__getitem__:
            return [self[index] for index in indices]  # a subclass may change each item
        register_collate(_Item, _gather)
        return _Items(self, indices)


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
