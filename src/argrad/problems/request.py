"""The options of one solve, as a problem's solver sees them."""

from typing import Literal, NamedTuple, TypeAlias

from argrad._bridge import Array

# A pool may answer a "training" solve, or a "perturbed" one, whose costs a gradient has moved.
# With "info", no row raises.
Purpose: TypeAlias = Literal["solve", "training", "perturbed", "info"]
DataRanks: TypeAlias = tuple[tuple[str, int], ...]
Data: TypeAlias = dict[str, Array]  # per-instance arrays by name

INCUMBENT, UNMOVED = (
    "the incumbent",
    "the unmoved costs",
)  # what a pool gets beside the caller's data


class Request(NamedTuple):
    purpose: Purpose
    on_failure: str
    data_ranks: DataRanks = ()  # each data array's name, and its dimensions for one instance
    has_samples: bool = False  # as the last batch dimension, which an error must not name


EVERY_ROW = Request("info", "nan")
