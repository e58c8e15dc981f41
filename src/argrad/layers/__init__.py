"""Decisions with a useful gradient, for any problem."""

from argrad.layers._aimle import AIMLE, AdaptiveStep
from argrad.layers._base import Layer
from argrad.layers._dbb import DBB
from argrad.layers._imle import IMLE
from argrad.layers._nid import NID
from argrad.layers._perturbed import Perturbed
from argrad.layers._regularized import Regularized

__all__ = ["AIMLE", "DBB", "IMLE", "NID", "AdaptiveStep", "Layer", "Perturbed", "Regularized"]
