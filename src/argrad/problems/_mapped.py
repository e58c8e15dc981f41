"""A problem whose costs are a linear map of the predictions."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from argrad._bridge import Array, Arrays, Output, as_numpy
from argrad._bridge.shapes import Shape
from argrad._runtime.answers import Answers, Floats, Status
from argrad.errors import InputError
from argrad.problems._milp import MILP, checked_objective
from argrad.problems.base import Problem, check_problem, check_shape, frozen_copy
from argrad.problems.call import prepare
from argrad.problems.columns import names_of
from argrad.problems.completion import Completion
from argrad.problems.host_calls import ProblemCall
from argrad.problems.precision import FLOAT32_INTEGERS
from argrad.problems.request import Data, Request
from argrad.problems.wrappers.solution_pool import SolutionPool
from argrad.problems.wrappers.wrapper import innermost

if TYPE_CHECKING:
    from scipy.sparse import csr_array


class Mapped(Problem):
    """The problem `whole`, with the costs `mapping @ pred + fixed`.

    A decision has the shape of the predictions. For a solution x of `whole` it is `x @ mapping`:
    the amount that each prediction multiplies. The rest of the objective is a fixed term, which
    losses and metrics count. Per-instance data is that of `whole`, but for a MILP's matrix.

    Args:
        whole: Any problem with n variables.
        mapping: Dense or sparse, of shape (n, k), for k predictions.
        fixed: The part of each variable's cost that is known. It has the shape of `whole`.
        shape: That of the predictions, if not (k,).
        constant: Is added to the objective.
        costs: The model's own values of the predictions.
        names: A name for each prediction. Any Series or DataFrame is matched to these.
        blocks: Pairs (name, shape) that cut a solution of `whole` into its `variables`.

    Example:
        >>> trade = ag.problems.MILP(([[1, 1]], 0, 1), bounds=(0, 1), sense="max")  # sell or buy
        >>> net = ag.problems.Mapped(trade, [[1], [-1]], fixed=[-2, -2])  # one price, and a fee
        >>> net.solve([[5.0], [1.0], [-5.0]]).tolist()
        [[1.0], [0.0], [-1.0]]
    """

    whole: Problem
    mapping: "csr_array"
    fixed: Floats
    constant: float
    costs: Floats | None
    names: tuple[str, ...] | None
    blocks: tuple[tuple[str, Shape], ...]
    _transposed: "csr_array"
    _inverse: "csr_array"  # from a decision, the variables that it shows; 0 for the others
    _shows_all: bool
    _shows_fixed: bool  # whether those are all that the fixed term needs

    def __init__(
        self,
        whole: Problem,
        mapping: Any,
        fixed: ArrayLike | None = None,
        shape: int | Shape | None = None,
        constant: float = 0.0,
        costs: ArrayLike | None = None,
        names: Sequence[str] | None = None,
        blocks: Iterable[tuple[str, Shape]] | None = None,
    ) -> None:
        _check_whole(whole)
        mapping, fixed = _checked_map(whole, mapping, fixed)
        if not isinstance(constant, Real) or not math.isfinite(constant):
            raise InputError(f"constant must be a finite number, not {constant!r}.")
        if isinstance(whole, Mapped):
            composed = whole.mapping @ mapping, whole.mapping @ fixed + whole.fixed
            whole, constant, blocks = whole.whole, constant + whole.constant, whole.blocks
            mapping, fixed = _checked_map(whole, *composed)
        plain: Any = innermost(whole)
        n, k = mapping.shape
        if math.prod(shape := check_shape(k if shape is None else shape)) != k:
            raise InputError(f"mapping has {k} columns, which do not fill the shape {shape}.")
        if (names := None if names is None else tuple(names)) and (len(names),) != shape:
            raise InputError(f"There are {len(names)} names for predictions of shape {shape}.")
        blocks = tuple([(x, tuple(own)) for x, own in blocks or [("x", whole.shape)]])
        if sum([math.prod(own) for _, own in blocks]) > n:
            raise InputError(f"The blocks {blocks} need more than the {n} variables of {whole!r}.")
        inverse, is_milp = _inverse(mapping), isinstance(plain, MILP)
        is_shown, counts = np.diff(inverse.indptr) > 0, fixed != 0
        if plain._has_fixed:
            counts |= np.diff(plain.quadratic.indptr) > 0 if is_milp else True
        if not (is_milp or is_shown[counts].all()):
            raise InputError(
                f"The fixed term depends on variable {(counts & ~is_shown).argmax()}, which a "
                "decision does not show, since no column of mapping has that variable alone. "
                "State the problem as a MILP, or make the known costs one more column of mapping, "
                "whose true cost is 1."
            )
        is_integer = np.broadcast_to(True if whole._integers is None else whole._integers, n)
        # With names of its own, bounds that are given by name would land in the wrong places.
        dropped = ("entries", "lower", "upper")[: 3 if names else 1] if is_milp else ()
        data = tuple([name for name in plain._data_names if name not in dropped])
        has_floor = whole.cost_floor == 0 and (mapping.data >= 0).all() and (fixed >= 0).all()
        costs, fixed = checked_objective(costs, 0.0, shape), frozen_copy(fixed)
        self._define(
            (whole, mapping, fixed, shape, constant, costs, names, blocks),
            *(shape, whole.sense),
            **{name: getattr(plain, name) for name in data},
            whole=whole,
            mapping=mapping,
            fixed=fixed,
            constant=float(constant),
            costs=costs,
            names=names,
            row_names=getattr(plain, "row_names", None),
            blocks=blocks,
            cost_floor=0.0 if has_floor else None,
            _transposed=mapping.T.tocsr(),
            _inverse=inverse,
            _shows_all=bool(is_shown.all()),
            _shows_fixed=bool(is_shown[counts].all()),
            _data_names=data,
            _has_fixed=bool(counts.any() or constant),
            _is_plain_data=whole._is_plain_data,
            _is_exact=whole._is_exact,
            _is_convex=plain._is_convex,
            _integers=(abs(inverse) == 1).T @ is_integer,
            _largest=max(whole._largest, FLOAT32_INTEGERS),
        )

    def solve(self, costs: Array, *, on_failure: str = "raise", **data: Array) -> Array:
        """As `Problem.solve`. The costs of a matrix may also be flat, and so is then the result.

        Example:
            >>> corner = ag.problems.Mapped(ag.problems.TopK(4, 1), np.eye(4), shape=(2, 2))
            >>> corner.solve([1.0, 5, 2, 3]).tolist()
            [0.0, 1.0, 0.0, 0.0]
        """
        if len(self.shape) > 1:
            shape = tuple(costs.shape if hasattr(costs, "shape") else np.shape(costs))
            if shape[-1:] == (self._size,) and shape[-len(self.shape) :] != self.shape:
                flat = costs if hasattr(costs, "reshape") else np.asarray(costs)
                matrices = flat.reshape(shape[:-1] + self.shape)
                return super().solve(matrices, on_failure=on_failure, **data).reshape(shape)
        return super().solve(costs, on_failure=on_failure, **data)

    def whole_costs(self, pred: Array) -> Array:
        """`mapping @ pred + fixed`, as `whole` takes it. It has no gradient.

        Example:
            >>> pair = ag.problems.Mapped(ag.problems.TopK(2, 1), [[1], [-1]])
            >>> pair.whole_costs([3.0]).tolist()
            [3.0, -3.0]
        """
        _, _, (pred,), solve, _ = prepare(self, {"pred": pred}, "raise", {})
        (costs,) = solve.call(_WholeCosts(self, solve.request()), solve.lift(solve.signed(pred)))
        return solve.signed(costs)

    def variables(self, pred: Array, **options: Array) -> dict[str, Array]:
        """The model's own variables for these predictions, by name, each in its shape.

        Args:
            pred: (..., *shape).
            **options: As for `decide`.

        Example:
            >>> pair = ag.problems.Mapped(ag.problems.TopK(2, 1), [[1], [-1]])
            >>> pair.variables([-3.0])
            {'x': array([0., 1.])}
        """
        x, found, start = self.whole.decide(self.whole_costs(pred), **options), {}, 0
        batch = tuple(x.shape[: -len(self.whole.shape)])
        for name, shape in self.blocks:
            own = x.reshape(*batch, self.whole._size)[..., start : start + math.prod(shape)]
            found[name], start = own.reshape(batch + shape), start + math.prod(shape)
        return found

    def _whole_costs(self, costs: Floats) -> Floats:
        """Both to be minimised. An infinite cost forbids each variable that it drives."""
        is_forbidden, fixed = costs == np.inf, self.fixed if self.sense == "min" else -self.fixed
        full = (self.mapping @ np.where(is_forbidden, 0.0, costs).T).T + fixed
        if is_forbidden.any():
            full[(abs(self.mapping) @ is_forbidden.T).T > 0] = np.inf
        full[~(costs > -np.inf).all(1)] = np.nan
        return np.ascontiguousarray(full)

    def _shown(self, x: Floats) -> Floats:
        """The decisions, for solutions of `whole`."""
        w = np.ascontiguousarray((self._transposed @ x.T).T)
        w[np.isnan(x[:, 0])] = np.nan
        return w

    def _serve(self, costs: Floats, data: Data, request: Request) -> Answers:
        answers = self.whole._serve(self._whole_costs(costs), data, request)
        x, w = answers.solutions, self._shown(answers.solutions)
        if self._completion:
            rows = (costs < np.inf).all(1)  # else x may not be the cheapest way to w
            own = {name: array[rows] for name, array in data.items()}
            self._completion.remember(w[rows], own, self._value(x[rows], own))
        answers.solutions = w.astype(costs.dtype, copy=False)
        return answers

    def _value(self, x: Floats, data: Data) -> Floats:
        """The fixed term, to be minimised, for solutions of `whole`."""
        linear = (x @ self.fixed + self.constant) * (1 if self.sense == "min" else -1)
        return linear + self.whole._fixed_part(x, data) if self.whole._has_fixed else linear

    @cached_property
    def _completion(self) -> Completion | None:
        plain = innermost(self.whole)
        if self._shows_all or not isinstance(plain, MILP):
            return None
        return Completion(plain, self._transposed, self.fixed, self._value)

    def _fixed_part(self, w: Floats, data: Data) -> Floats:
        w = w.astype(np.float64, copy=False)
        if self._shows_fixed or not self._completion:
            return np.where(np.isnan(w[:, 0]), np.nan, self._value((self._inverse @ w.T).T, data))
        return self._completion.values(w, data, is_half=False)

    def _admitted(self, w: Floats, data: Data, is_half: bool) -> Floats:
        plain, w = innermost(self.whole), super()._admitted(w, data, is_half).astype(np.float64)
        if self._completion:
            values = self._completion.values(w, data, is_half)
            return np.where(np.isnan(values)[:, None], np.nan, w)
        if isinstance(plain, MILP):
            return self._shown(plain._admitted((self._inverse @ w.T).T, data, is_half))
        return w

    def _explain(self, status: Status, data: Data) -> str:
        (costs,) = self._whole_costs(data["costs"][None])
        return self.whole._explain(status, data | {"costs": costs})

    def _data_shape(self, name: str, shape: Shape, batch: Shape) -> Shape:
        if innermost(self.whole)._data_names:
            return super()._data_shape(name, shape, batch)
        return self.whole._data_shape(name, shape, batch)

    def _largest_with(self, data: Data) -> float:
        return max(self._largest, self.whole._largest_with(data))

    def __repr__(self) -> str:
        return f"<Mapped: {self.sense} over shape {self.shape}, into {self.whole!r}>"


@dataclass(frozen=True)
class _WholeCosts(ProblemCall):
    problem: Mapped

    def outputs(self, shape: Shape) -> tuple[Output, ...]:
        return (Output(self.problem.whole.shape),)

    def __call__(self, *arrays: Array) -> Arrays:
        batch, costs, _ = self.flatten(arrays)
        full = self.problem._whole_costs(costs).astype(costs.dtype)
        return (full.reshape(batch + self.problem.whole.shape),)


def _check_whole(whole: Problem) -> None:
    check_problem(whole)
    if whole._is_batch or whole._is_template or isinstance(whole, SolutionPool):
        raise InputError(
            f"Mapped takes one problem with its items, not {whole!r}. Map first, and put the "
            "result in the Batch or the SolutionPool."
        )


def _checked_map(whole: Problem, mapping: Any, fixed: Any) -> tuple["csr_array", Floats]:
    from scipy import sparse

    if names_of(mapping) or names_of(fixed):
        raise InputError("Mapped goes by position. Pass .to_numpy(), in the order of whole.names.")
    mapping, n = mapping if sparse.issparse(mapping) else as_numpy(mapping), whole._size
    if mapping.ndim != 2 or mapping.shape[0] != n:
        raise InputError(
            f"mapping has shape {mapping.shape}. It needs a row for each of the {n} variables, "
            "and a column for each prediction."
        )
    mapping = sparse.csr_array(mapping, dtype=np.float64, copy=True)
    mapping.sum_duplicates()
    mapping.eliminate_zeros()
    fixed = np.zeros(n) if fixed is None else frozen_copy(fixed)
    if fixed.shape not in (whole.shape, (n,)):
        raise InputError(f"fixed has shape {fixed.shape}, but the costs have {whole.shape}.")
    if not (np.isfinite(mapping.data).all() and np.isfinite(fixed).all()):
        raise InputError("mapping and fixed must be finite, but hold NaN or an infinity.")
    mapping.data.setflags(write=False)
    return mapping, fixed.ravel()


def _inverse(mapping: "csr_array") -> "csr_array":
    """For each variable that some column has alone, one over the first such entry."""
    from scipy import sparse

    listed = mapping.tocoo()
    alone = np.flatnonzero(np.bincount(listed.col, minlength=mapping.shape[1])[listed.col] == 1)
    at = alone[np.unique(listed.row[alone], return_index=True)[1]]
    return sparse.csr_array((1 / listed.data[at], (listed.row[at], listed.col[at])), mapping.shape)
