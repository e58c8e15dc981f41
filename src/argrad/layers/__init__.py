"""Decisions with a useful gradient, for any problem."""

from argrad.layers._base import Layer
from argrad.layers._dbb import DBB
from argrad.layers._nid import NID
from argrad.layers._regularized import Regularized

__all__ = ["DBB", "NID", "Layer", "Regularized"]
