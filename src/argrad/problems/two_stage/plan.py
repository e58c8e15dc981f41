"""A decision under uncertainty, with recourse."""

import os
from collections.abc import Mapping
from functools import partial
from numbers import Real
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from argrad._bridge import Array, as_numpy
from argrad._runtime.answers import Answers, Floats, Status
from argrad.errors import InfeasibleError, InputError, index_at, row_name
from argrad.problems._milp import MILP
from argrad.problems.request import Data
from argrad.problems.solvable import Solvable
from argrad.problems.two_stage.selection import Selection, some
from argrad.problems.two_stage.stages import Splitter, Stages
from argrad.solvers.two_stage.extensive import ExtensiveSolver
from argrad.solvers.two_stage.program import Numbers, placed

Price: TypeAlias = float | Mapping[str | int, float] | None


class Valued(NamedTuple):
    """A flat batch of decisions, after the outcome."""

    values: Floats  # in the model's sense, with its offset
    answers: Answers  # the status, and the recourse: the variables of `later`
    gradients: Data  # of the values, if asked for: in "decision", "outcome" and each of the data


class TwoStage(Solvable):
    """Fix some variables now, and the rest once the outcome is known.

    Args:
        model: A MILP, the path of an LP or MPS file, or a model that `from_model` takes.
        now: The variables that are fixed first: names, patterns with * and ?, or indices.
        uncertain: The numbers of an outcome, in order.
        shortage: The price of each unit by which a constraint's left side falls short.
        surplus: The price of each unit by which it is too large.
        cvar: A level from 0 to below 1.

    Example:
        >>> model = ag.problems.MILP(([[1]], 0, np.inf), costs=[1])
        >>> plan = ag.problems.TwoStage(model, now=[0], uncertain=[0], shortage=4)
        >>> plan.solve([[10], [20], [30]])
        array([30.])
    """

    model: MILP
    now: tuple[str, ...]
    later: tuple[str, ...]
    uncertain: tuple[str, ...]
    cvar: float | None
    _stages: Stages
    _solver: ExtensiveSolver
    _data_names = ("rhs", "costs", "lower", "upper")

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
        model = _as_milp(model)
        if cvar is not None and not (isinstance(cvar, Real) and 0 <= cvar < 1):
            raise InputError(
                f"cvar must be a level from 0 to below 1, such as 0.9 for the mean of the worst "
                f"tenth, not {cvar!r}."
            )
        selection = Selection(model)
        first, picks = selection.now(now), selection.uncertain(uncertain)
        splitter = Splitter(model, selection, first, picks)
        prices = splitter.prices(shortage, surplus)
        stages = splitter.stages(*prices, float(cvar or 0))
        keys = [(kind, *[at for at in places if at >= 0]) for kind, *places in picks]
        self._define(
            *((model, first, keys, *prices, cvar), (len(picks),), model.sense),
            model=model,
            now=stages.columns[: len(first)],
            later=stages.columns[len(first) :],
            uncertain=tuple(map(selection.label, picks)),
            cvar=cvar,
            rhs=model.rhs,
            costs=np.zeros(model.shape) if model.costs is None else model.costs,
            lower=model.lower,
            upper=model.upper,
            _stages=stages,
            _solver=ExtensiveSolver(stages.program),
        )

    def solve(self, scenarios: Array, probabilities: Array = None, **data: Array) -> Array:
        """The best decision for these scenarios."""
        scenarios = as_numpy(scenarios).astype(np.float64)
        batch, (count, k) = scenarios.shape[:-2], scenarios.shape[-2:]
        weights = np.ones(count) if probabilities is None else as_numpy(probabilities)
        batch = np.broadcast_shapes(batch, weights.shape[:-1])
        scenarios = np.broadcast_to(scenarios, (*batch, count, k)).reshape(-1, count, k)
        weights = np.broadcast_to(weights, (*batch, count)).reshape(-1, count)
        weights = weights / weights.sum(1, keepdims=True)
        answers = self._first_stage(scenarios, weights, self._flat(data, batch))
        return _checked(answers, batch).reshape(*batch, len(self.now))

    def objective(self, decision: Array, outcome: Array, **data: Array) -> Array:
        """What the decision came to, after the best recourse."""
        both = [as_numpy(x).astype(np.float64) for x in (decision, outcome)]
        batch = np.broadcast_shapes(*[x.shape[:-1] for x in both])
        both = [np.broadcast_to(x, (*batch, x.shape[-1])).reshape(-1, x.shape[-1]) for x in both]
        valued = self._recourse(both[0], both[1], self._flat(data, batch))
        _checked(valued.answers, batch)
        return valued.values.reshape(batch)

    def _regret(self, scenarios: Array, outcome: Array, data: Data) -> Array:
        probabilities, data = data.get("probabilities"), dict(data)
        data.pop("probabilities", None)
        got = self.objective(self.solve(scenarios, probabilities, **data), outcome, **data)
        best = self.objective(self.solve(as_numpy(outcome)[..., None, :], **data), outcome, **data)
        return np.maximum(got - best if self.sense == "min" else best - got, 0.0)

    def _flat(self, data: Data, batch: tuple[int, ...]) -> Data:
        shapes = {name: self._data_shape(name, (), batch) for name in data}
        return {
            name: np.broadcast_to(as_numpy(x), batch + shapes[name])
            .astype(np.float64)
            .reshape(-1, *shapes[name])
            for name, x in data.items()
        }

    # The hooks, on flat batches of float64. `data` has a row for each instance.

    def _first_stage(self, scenarios: Floats, probabilities: Floats, data: Data) -> Answers:
        """For scenarios (batch, S, k), whose probabilities add up to 1. Some may be 0."""
        return self._solver.first_stage(scenarios, probabilities, self._known(data))

    def _recourse(
        self, decision: Floats, outcome: Floats, data: Data, with_gradients: bool = False
    ) -> Valued:
        program, known = self._stages.program, self._known(data)
        answers, _ = self._solver.recourse(decision, outcome, known)
        costs = placed(known, program.uncertain, outcome).costs
        sign = 1.0 if self.sense == "min" else -1.0
        values = sign * (costs * answers.solutions).sum(1) + self.model.offset
        answers.solutions = answers.solutions[:, len(self.now) :]
        return Valued(values, answers, {})

    def _known(self, data: Data) -> Numbers:
        numbers = self._stages.program.numbers
        for name, x in data.items():
            numbers = placed(numbers, self._stages.data[name], x)
        return numbers

    def __reduce__(self) -> tuple[Any, ...]:
        if type(self).__init__ is not TwoStage.__init__:
            return super().__reduce__()
        options = dict(zip(("shortage", "surplus", "cvar"), self._arguments[3:], strict=True))
        return partial(type(self), **options), self._arguments[:3]

    def __repr__(self) -> str:
        return (
            f"<{type(self).__name__}: {self.sense}, with {some(self.now)} fixed before "
            f"{some(self.uncertain)} {'is' if len(self.uncertain) == 1 else 'are'} known>"
        )


def _checked(answers: Answers, batch: tuple[int, ...]) -> Floats:
    for row in np.flatnonzero(~np.isin(answers.status, (Status.OPTIMAL, Status.WITHIN_GAP))):
        index, status = index_at(row, batch), Status(answers.status[row])
        raise InfeasibleError(f"{row_name(index)} is {status.name.lower()}.", index)
    return answers.solutions


def _as_milp(model: object) -> MILP:
    from argrad.problems.io.from_model import from_model
    from argrad.problems.io.read import read

    if isinstance(model, MILP):
        return model
    return read(model) if isinstance(model, str | os.PathLike) else from_model(model)
