"""Flat batches in which an array that all rows share is a view, and stays one."""

from typing import NamedTuple

import numpy as np

from argrad._runtime.answers import Answers, Floats, Integers, Status
from argrad.problems.request import Data


class Valued(NamedTuple):
    """Decisions, after the outcome."""

    values: Floats  # in the model's sense, with its offset
    answers: Answers  # the status, and the recourse: the variables of `later`
    gradients: Data  # of the values, if asked for: in "decision", "outcome" and the data


def once(x: Floats) -> Floats:
    """The rows of x, or only the first if they are all one."""
    return x[:1] if x.strides[0] == 0 else x


def taken(x: Floats, rows: Integers) -> Floats:
    """Some rows, in order."""
    return x[: len(rows)] if len(rows) == len(x) or x.strides[0] == 0 else x[rows]


def scattered(part: Floats, rows: Integers, count: int, fill: float = np.nan) -> Floats:
    """The inverse of `taken`."""
    if len(rows) == count:
        return part
    whole = np.full((count, *part.shape[1:]), fill)
    whole[rows] = part
    return whole


def among_invalid(part: Answers, rows: Integers, count: int) -> Answers:
    """The answers for a whole batch, whose other rows have invalid data."""
    if len(rows) == count:
        return part
    whole = Answers(np.empty((count, 0)))
    whole.solutions, whole.all_optimal = scattered(part.solutions, rows, count), False
    whole.status[:] = Status.INVALID_DATA
    whole.status[rows] = part.status
    whole.causes = {int(rows[at]): cause for at, cause in part.causes.items()}
    return whole
