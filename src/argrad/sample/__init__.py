"""Categorical draws, and estimates of the gradient of an expectation over them."""

from argrad.sample._straight_through import straight_through

__all__ = ["straight_through"]
