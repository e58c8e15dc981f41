"""Indicator constraints and special ordered sets (Beale and Tomlin, 1970)."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from argrad._runtime.answers import Floats

Indicators = tuple[tuple[int, int, int], ...]  # a row holds only while a variable has a value
Sets = tuple[tuple[int, tuple[int, ...]], ...]  # how many neighbours may be nonzero, among which


class Logic(NamedTuple):
    indicators: Indicators
    sos: Sets

    def linear_at(self, x: Floats, bounds: list[Floats]) -> list[Floats]:
        """Row lower, row upper, lower and upper for a batch, with the choices that x has made.

        Rows whose indicator is off lose their sides, and each set keeps its largest window.
        """
        row_lower, row_upper, lower, upper = (
            np.array(np.broadcast_to(b, (len(x), b.shape[-1]))) for b in bounds
        )
        if self.indicators:
            rows, variables, values = np.array(self.indicators).T
            is_off = np.zeros(row_lower.shape, bool)
            np.logical_or.at(is_off.T, rows, (np.rint(x[:, variables]) != values).T)
            row_lower[is_off], row_upper[is_off] = -np.inf, np.inf
        is_zero: NDArray[np.bool_] = np.zeros(x.shape, bool)
        for width, members in self.sos:
            size, place = abs(x[:, members]), np.arange(len(members))
            if len(members) > width:
                start = (size if width == 1 else size[:, 1:] + size[:, :-1]).argmax(1)[:, None]
                is_zero[:, members] |= (place < start) | (place >= start + width)
        lower[is_zero], upper[is_zero] = np.fmax(lower[is_zero], 0), np.fmin(upper[is_zero], 0)
        return [row_lower, row_upper, lower, upper]
