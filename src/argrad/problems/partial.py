"""A MILP of which only some costs are unknown, as a problem that any method can train on."""

import numpy as np

from argrad._bridge import Array
from argrad._runtime.answers import Answers, Floats, Integers, Status
from argrad.problems._milp import MILP
from argrad.problems.base import Problem, frozen_copy
from argrad.problems.precision import FLOAT32_INTEGERS
from argrad.problems.request import Data, Request

_LEAST_SCALE = 1e-6


class Partial(Problem):
    """The variables of `whole` at `index`. The others keep their costs, and any quadratic term.

    Methods rescale costs, and regret must count the others too. So if those cost anything, one last
    variable stands for them all: its true cost is `unit`, and its value is what they cost, in
    units. The size of its predicted cost sets the scale of the other predictions.

    Per-instance data: `rhs`, and `other_costs`, which stands in for `whole.costs`.
    """

    whole: MILP
    index: Integers
    unit: float
    rhs: Floats
    other_costs: Floats
    _data_names = ("rhs", "other_costs")
    _has_constant_sum = False

    def __init__(self, whole: MILP, index: Array, unit: float) -> None:
        index, kept = frozen_copy(index, np.int64), np.array(whole.costs, np.float64)
        kept[index] = 0.0
        has_others = bool(kept.any()) or whole._has_fixed
        self._define(
            *((whole, index, unit), (len(index) + has_others,), whole.sense),
            whole=whole,
            index=index,
            unit=unit,
            rhs=whole.rhs,
            other_costs=frozen_copy(kept),
            _is_exact=whole._is_exact,
            _integers=np.append(whole._integers[index], [False] * has_others) == 1,
            _largest=max(whole._largest, FLOAT32_INTEGERS),
        )

    @property
    def names(self) -> tuple[str, ...] | None:
        names = self.whole.names
        return names and (*[names[place] for place in self.index], "other costs")[: self._size]

    def _kept(self, data: Data) -> Floats:
        kept = np.array(data.get("other_costs", self.other_costs), np.float64) / self.unit
        kept[..., self.index] = 0.0
        return kept

    def whole_costs(self, costs: Floats, data: Data, sign: float = 1.0) -> Floats:
        """A cost for each variable of `whole`, from a flat batch."""
        scale = abs(costs[:, -1:]) if self._size > len(self.index) else np.zeros((len(costs), 1))
        own = costs[:, : len(self.index)]
        if self.whole._has_fixed:  # it cannot be rescaled, so all else is
            largest = abs(own).max(1, keepdims=True, where=np.isfinite(own), initial=0.0)
            scale = np.maximum(scale, _LEAST_SCALE * largest)
            own, scale = own * self.unit / np.where(scale == 0, 1.0, scale), self.unit + 0 * scale
        full: Floats = sign * scale * self._kept(data)
        full[:, self.index] = own
        return full

    def shown(self, w: Floats, data: Data) -> Floats:
        """The decisions, from a flat batch of solutions of `whole`."""
        others = np.vecdot(w, self._kept(data))
        if self.whole._has_fixed:
            others += (-1) ** (self.sense == "max") * self.whole._fixed_part(w, data) / self.unit
        return np.column_stack([w[:, self.index], others])[:, : self._size]

    def _serve(self, costs: Floats, data: Data, request: Request) -> Answers:
        full = self.whole_costs(costs, data, (-1) ** (self.sense == "max"))
        answers = self.whole._serve(full, sides(data), request)
        answers.solutions = self.shown(answers.solutions, data).astype(costs.dtype)
        return answers

    def _explain(self, status: Status, data: Data) -> str:
        return self.whole._explain(status, sides(data))


def sides(data: Data) -> Data:
    """What the whole MILP takes of a Partial's data."""
    return {"rhs": data["rhs"]} if "rhs" in data else {}
