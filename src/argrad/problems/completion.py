"""The fixed term of a decision that shows only a part of a MILP's solution."""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from argrad._runtime.answers import Floats
from argrad.problems._milp import MILP
from argrad.problems.precision import looks_half
from argrad.problems.request import EVERY_ROW, Data
from argrad.problems.wrappers.seen import tags_of

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_MOST_REMEMBERED = 2**19  # decisions: about 50 MB
# Relative errors of a decision: from a solver of ours, float32, another solver, half precision.
_OURS, _FLOAT32, _LABEL, _HALF = 1e-10, 2.0**-23, 1e-5, 2.0**-7


class Completion:
    """The least `value` of a solution x of `whole` with `shown @ x = w`.

    An optimum has that least value for its own w, so the solves that `remember` theirs spare this
    one. `fixed` is the linear part of the value, in the sense of `whole`.
    """

    def __init__(
        self,
        whole: MILP,
        shown: "csr_array",
        fixed: Floats,
        value: Callable[[Floats, Data], Floats],
    ) -> None:
        self._whole, self._shown, self._fixed, self._value = whole, shown, fixed, value
        self._known: dict[int, float] = {}

    def remember(self, w: Floats, data: Data, values: Floats) -> None:
        """Also under w as float32 would return it."""
        known = self._known = self._known if len(self._known) < _MOST_REMEMBERED else {}
        tags, is_solved = tags_of(data, len(w)).tolist(), ~np.isnan(values)
        with np.errstate(over="ignore"):
            keys = zip(_keys(w, tags), _keys(w.astype(np.float32), tags), strict=True)
        for (key, rounded), value, kept in zip(keys, values.tolist(), is_solved, strict=True):
            if kept:
                known[key] = value
                known.setdefault(rounded, value)

    def values(self, w: Floats, data: Data, is_half: bool) -> Floats:
        """NaN where there is no such solution."""
        keys, known = _keys(w, tags_of(data, len(w)).tolist()), self._known
        values = np.array([known.get(key, np.nan) for key in keys])
        # A wide margin would make w look cheaper, but one too narrow may force a dear integer on.
        for margin in (0.0, _OURS, _LABEL, _HALF):
            rows = np.flatnonzero(np.isnan(values) & np.isfinite(w).all(1))
            if not len(rows) or (margin == _HALF and not (is_half or looks_half(w[rows]))):
                break
            own = {name: x[rows] for name, x in data.items()}
            values[rows] = self._least(w[rows], own, margin)
            self.remember(w[rows], own, values[rows])
        return values

    def _least(self, w: Floats, data: Data, margin: float) -> Floats:
        with np.errstate(over="ignore"):
            is_rounded = (w.astype(np.float32) == w) & (w.astype(np.float16) != w)
        size = abs(w).max(1, keepdims=True) if margin else abs(w)
        slack = np.where(is_rounded, max(margin, _FLOAT32), margin) * size
        row_lower, row_upper, lower, upper = (
            np.broadcast_to(x, (len(w), x.shape[-1])) for x in self._whole._bounds(data)
        )
        sides = {"row_lower": [row_lower, w - slack], "row_upper": [row_upper, w + slack]}
        own = {name: np.hstack(x) for name, x in sides.items()} | {"lower": lower, "upper": upper}
        costs = np.tile(self._fixed if self._whole.sense == "min" else -self._fixed, (len(w), 1))
        return self._value(self._pinned._serve(costs, own, EVERY_ROW).solutions, data)

    @cached_property
    def _pinned(self) -> MILP:
        whole = self._whole
        rows = [(whole.matrix, whole.row_lower, whole.row_upper), (self._shown, -np.inf, np.inf)]
        return whole._replace(constraints=rows, costs=self._fixed, row_names=None)


def _keys(w: Floats, tags: list[int]) -> list[int]:
    rows = np.add(w, 0.0, dtype=np.float64, order="C")  # with no -0.0
    return [hash((tag, row.tobytes())) for tag, row in zip(tags, rows, strict=True)]
