"""A MILP of which only some costs are unknown, as a problem that any method can train on."""

import numpy as np

from argrad._bridge import Array
from argrad._runtime.answers import Answers, Floats, Integers, Status
from argrad.problems._milp import MILP
from argrad.problems.base import Problem, frozen_copy
from argrad.problems.precision import FLOAT32_INTEGERS
from argrad.problems.request import Data, Request


class Partial(Problem):
    """The variables of `whole` at `index`. The others keep their `whole.costs`.

    Methods rescale costs, and regret must count the others too. So if those cost anything, one last
    variable stands for them all: its true cost is `unit`, and its value is what they cost, in
    units. The size of its predicted cost sets the scale of the other predictions.
    """

    whole: MILP
    index: Integers
    unit: float
    _kept: Floats
    _has_constant_sum = False

    def __init__(self, whole: MILP, index: Array, unit: float) -> None:
        index, kept = frozen_copy(index, np.int64), np.array(whole.costs, np.float64) / unit
        kept[index] = 0.0
        self._define(
            *((whole, index, unit), (len(index) + bool(kept.any()),), whole.sense),
            whole=whole,
            index=index,
            unit=unit,
            _kept=kept,
            _is_exact=whole._is_exact,
            _integers=np.append(whole._integers[index], [False] * bool(kept.any())) == 1,
            _largest=max(whole._largest, FLOAT32_INTEGERS),
        )

    @property
    def names(self) -> tuple[str, ...] | None:
        names = self.whole.names
        return names and (*[names[place] for place in self.index], "other costs")[: self._size]

    def whole_costs(self, costs: Floats, sign: float = 1.0) -> Floats:
        """A cost for each variable of `whole`, from a flat batch."""
        full: Floats = sign * abs(costs[:, -1:]) * self._kept
        full[:, self.index] = costs[:, : len(self.index)]
        return full

    def _serve(self, costs: Floats, data: Data, request: Request) -> Answers:
        full = self.whole_costs(costs, (-1) ** (self.sense == "max"))
        answers = self.whole._serve(full, {}, request)
        w = answers.solutions
        both = np.column_stack([w[:, self.index], w @ self._kept])
        answers.solutions = both[:, : self._size].astype(costs.dtype)
        return answers

    def _explain(self, status: Status, data: Data) -> str:
        return self.whole._explain(status, {})
