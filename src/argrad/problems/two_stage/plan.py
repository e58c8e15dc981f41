"""A decision under uncertainty, with recourse."""

import os
import sys
from collections.abc import Mapping
from functools import partial
from numbers import Real
from typing import Any, ClassVar, TypeAlias

import numpy as np

from argrad._bridge import Array
from argrad.errors import InputError
from argrad.problems._milp import MILP
from argrad.problems.base import Problem, frozen_copy
from argrad.problems.columns import as_mapping, completed, names_of
from argrad.problems.names import some
from argrad.problems.two_stage.calls import run
from argrad.problems.two_stage.hooks import Staged
from argrad.problems.two_stage.selection import KINDS, Selection

Price: TypeAlias = float | Mapping[str, float] | Mapping[int, float] | None


class TwoStage(Staged):
    """Fix some variables now, and the rest once the outcome is known.

    Immutable, picklable and safe across threads. It is not a `Problem`: it takes scenarios for any
    of a model's numbers, where a `Problem` takes costs.

    Args:
        model: A MILP with its `costs`, the path of an LP or MPS file, or a model for `from_model`.
        now: The variables that are fixed first: names, patterns with * and ?, or indices.
        uncertain: The k numbers of an outcome, in order. A constraint's name, pattern or index is
            its right-hand side, and a variable's name or pattern its cost. The others are tuples:
            ("costs", variable), ("lower", variable), ("upper", variable) and, for the matrix,
            (constraint, variable).
        shortage: The price of each unit by which a constraint's left side falls below its
            right-hand side. A number is for all constraints that have an uncertain number; a
            mapping is from names, patterns or indices.
        surplus: The same, for each unit by which the left side rises above it.
        cvar: A level from 0 to below 1. With 0.9, `solve` optimises the mean of the worst tenth.

    Attributes:
        shape: (k,), that of one outcome.
        now, later, uncertain: The names of a decision's, a recourse's and an outcome's entries.

    Per-instance data, for the numbers that are known: `rhs`, of shape (..., m); `costs`, `lower`
    and `upper`, (..., n). Each may be a table, or a mapping from some names to values of shape
    (...). `matrix` is such a mapping from pairs (constraint, variable); as an array, pass
    `entries`, (..., nnz), in the order of `model.matrix.data`.

    Example:
        >>> model = ag.problems.MILP(([[1]], 0, np.inf), costs=[1], row_names=["demand"])
        >>> plan = ag.problems.TwoStage(model, now=[0], uncertain=["demand"], shortage=2)
        >>> plan.solve([[10], [20], [30]])
        array([20.])
    """

    model: MILP
    cvar: float | None
    _selection: Selection
    _unread: dict[str, set[int]]
    _data_names: ClassVar[tuple[str, ...]] = ("rhs", "costs", "lower", "upper", "entries")

    def __init__(
        self,
        model: object,
        now: object,
        uncertain: object,
        *,
        shortage: Price = None,
        surplus: Price = None,
        cvar: float | None = None,
    ) -> None:
        from argrad.problems.two_stage.linear import LinearStages  # SciPy is slow to import
        from argrad.problems.two_stage.prices import Rows
        from argrad.problems.two_stage.stages import Stages

        if cvar is not None and not (isinstance(cvar, Real) and 0 <= cvar < 1):
            raise InputError(
                "cvar must be a level from 0 to below 1, such as 0.9 for the mean of the worst "
                f"tenth, not {cvar!r}."
            )
        model, cvar = _as_milp(model), None if cvar is None else float(cvar)
        selection = Selection(model)
        first, picks = selection.now(now), selection.uncertain(uncertain)
        rows = Rows(model, selection, first, picks)
        prices, kinds = rows.prices(shortage, surplus), {pick.kind for pick in picks}
        if model.costs is None and "costs" not in kinds and not any(prices):
            raise InputError("The model has no objective. Give it one: MILP(..., costs=).")
        stages = Stages(model, selection, first, picks, rows, prices, cvar or 0.0)
        integer, n1 = stages.program.integer, len(first)
        # Equal plans get one key only if their equal strings are one object to pickle.
        keys = [(sys.intern(kind), *[at for at in places if at >= 0]) for kind, *places in picks]
        flat_in = () if cvar else ("costs", "scenarios") if kinds == {"costs"} else ("costs",)
        self._define(
            *((model, first, keys, *prices, cvar), (len(picks),), model.sense),
            model=model,
            now=stages.columns[:n1],
            later=stages.columns[n1:],
            uncertain=tuple(map(selection.label, picks)),
            cvar=cvar,
            rhs=model.rhs,
            costs=frozen_copy(np.zeros(model.shape)) if model.costs is None else model.costs,
            lower=model.lower,
            upper=model.upper,
            entries=model.matrix.data,
            _selection=selection,
            _unread=stages.unread,
            _linear=LinearStages(model, stages),
            _has_integers=(bool(integer[:n1].any()), bool(integer[n1:].any())),
            _is_named=(model.names is not None, selection.are_named(picks)),
            _flat_in=("probabilities", *flat_in),
        )

    def solve(
        self,
        scenarios: Array,
        probabilities: Array = None,
        *,
        on_failure: str = "raise",
        **data: Array,
    ) -> Array:
        """The decision that is best on average over the scenarios, or by CVaR.

        With no integers, it is differentiable in the scenarios and the data.

        Args:
            scenarios: (..., S, k), in NumPy, torch or JAX, or a table with a row for each.
            probabilities: (..., S), by default equal. They are scaled to add up to 1. A scenario
                with probability 0 is left out.
            on_failure: As for `Problem.solve`.
            **data: The known numbers, for the whole batch or for each instance.

        Returns:
            (..., len(now)), in float32 or float64 as the arguments are.

        Example:
            >>> model = ag.problems.MILP(([[1]], 0, np.inf), costs=[1])
            >>> plan = ag.problems.TwoStage(model, [0], [0], shortage=2)
            >>> plan.solve([[10], [20], [30]], [[0.6, 0.4, 0], [0.1, 0.1, 0.8]]).tolist()
            [[10.0], [30.0]]
        """
        operands = {"scenarios": scenarios, "probabilities": probabilities}
        return run(self.sized(scenarios), "solve", operands, on_failure, data)

    def objective(
        self, decision: Array, outcome: Array, *, on_failure: str = "raise", **data: Array
    ) -> Array:
        """What a decision comes to, after the best recourse for the outcome.

        With no integers in the recourse, it is differentiable in all its arguments.

        Args:
            decision: (..., len(now)). It must meet the constraints of the first stage.
            outcome: (..., k).
            on_failure: As for `Problem.solve`.
            **data: The known numbers, as for `solve`.

        Returns:
            (...), in the model's sense and with its offset. Prices always count against it.

        Example:
            >>> model = ag.problems.MILP(([[1]], 0, np.inf), costs=[1])
            >>> ag.problems.TwoStage(model, [0], [0], shortage=2).objective([20], [[10], [30]])
            array([20., 40.])
        """
        operands = {"decision": decision, "outcome": outcome}
        return run(self.sized(outcome), "objective", operands, on_failure, data)

    def recourse(
        self, decision: Array, outcome: Array, *, on_failure: str = "raise", **data: Array
    ) -> Array:
        """The best values of the other variables, and then each priced shortage and surplus.

        Args:
            decision: (..., len(now)).
            outcome: (..., k).
            on_failure: As for `Problem.solve`.
            **data: The known numbers, as for `solve`.

        Returns:
            (..., len(later)), with no gradient.

        Example:
            >>> model = ag.problems.MILP(([[1]], 0, np.inf), costs=[1], row_names=["demand"])
            >>> plan = ag.problems.TwoStage(model, [0], [0], shortage=2)
            >>> plan.later, plan.recourse([20], [30])
            (('shortage[demand]',), array([10.]))
        """
        operands = {"decision": decision, "outcome": outcome}
        return run(self.sized(outcome), "recourse", operands, on_failure, data)

    def _by_position(self, name: str, x: Array) -> tuple[str, Array]:
        selection = self._selection
        if name in ("rhs", "costs", "lower", "upper") and names_of(x):
            x = as_mapping(x) if selection.has_names[name != "rhs"] else x
        if not isinstance(x, Mapping) or name not in KINDS:
            return name, x
        places, own = selection.of_data(name, list(x)), "entries" if name == "matrix" else name
        for key, place in zip(x, places, strict=True):
            if place in self._unread[own] and len(places) < self._data_shapes[own][0]:
                raise InputError(
                    f"{name} has {key!r}, which is uncertain, or a constraint with no finite "
                    "side. Leave it out: this number would have no effect."
                )
        return own, completed(name, x, places, getattr(self, own))

    def __reduce__(self) -> tuple[Any, ...]:
        if type(self).__init__ is not TwoStage.__init__:
            return super().__reduce__()
        options = dict(zip(("shortage", "surplus", "cvar"), self._arguments[3:], strict=True))
        return partial(type(self), **options), self._arguments[:3]

    def __repr__(self) -> str:
        return (
            f"<{type(self).__name__}: {self.sense}; now {some(list(self.now))}; "
            f"uncertain {some(list(self.uncertain))}>"
        )


def _as_milp(model: object) -> MILP:
    from argrad.problems.io.from_model import whole_model
    from argrad.problems.io.read import read

    if isinstance(model, Problem | Staged) and not isinstance(model, MILP):
        raise InputError(
            f"TwoStage needs a model's rows and columns, which {model!r} does not show. State it "
            "as a MILP."
        )
    if not isinstance(model, MILP):
        model = read(model) if isinstance(model, str | os.PathLike) else whole_model(model)
    model._refuse_extended("TwoStage", "Restate that with linear constraints.")
    return model
