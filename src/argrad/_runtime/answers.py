"""What every solver returns."""

from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Integers = NDArray[np.integer[Any]]


class Status(IntEnum):
    """How the solve of one instance ended."""

    # Kernels cache these numbers on disk: add to them, never renumber. FAILED is 0 because that
    # is what a compiled C function returns when it raises.
    FAILED = 0
    OPTIMAL = 1
    INFEASIBLE = 2
    UNBOUNDED = 3
    TIME_LIMIT = 4
    INVALID_COSTS = 5
    INVALID_DATA = 6
    WITHIN_GAP = 8  # not proved optimal, but as near as the caller asked for


STALLED = 7  # a kernel gave up and left its best solution; another solver takes over
INTEGRALITY = 1e-3  # how far a label's integer may be from a whole number


class Answer(NamedTuple):
    """One instance. `solution` is None where there is none; `cause` explains a failure."""

    status: Status
    solution: Floats | None = None
    gap: float = 0.0
    cause: Exception | None = None


class Answers:
    """A batch. Rows without a solution hold NaN."""

    def __init__(self, costs: Floats) -> None:
        self.solutions = np.empty(costs.shape, costs.dtype)
        self.status = np.empty(len(costs), np.int32)
        self.all_optimal = True  # once False it stays so, even if another solver mends the row
        self.gaps: dict[int, float] = {}
        self.causes: dict[int, Exception] = {}

    def record(self, row: int, answer: Answer) -> None:
        self.status[row] = answer.status
        self.solutions[row] = np.nan if answer.solution is None else answer.solution
        if answer.status != Status.OPTIMAL:
            self.all_optimal = False
        if answer.gap:
            self.gaps[row] = answer.gap
        if answer.cause is not None:
            self.causes[row] = answer.cause


def are_valid(costs: Floats) -> bool:
    """+inf forbids a variable; NaN and -inf mean nothing."""
    return bool((costs > -np.inf).all())
