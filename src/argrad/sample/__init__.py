"""Categorical draws, and estimates of the gradient of an expectation over them."""

from argrad.sample._expectation import expectation, reinforce
from argrad.sample._measure import Measurement, bias_and_spread
from argrad.sample._relaxed import gumbel_rao, gumbel_softmax, reinmax
from argrad.sample._straight_through import straight_through
from argrad.sample.gumbel import gumbel_max, gumbel_topk

__all__ = [
    "Measurement",
    "bias_and_spread",
    "expectation",
    "gumbel_max",
    "gumbel_rao",
    "gumbel_softmax",
    "gumbel_topk",
    "reinforce",
    "reinmax",
    "straight_through",
]
