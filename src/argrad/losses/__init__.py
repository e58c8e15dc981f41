"""Losses that score predicted costs by the decisions they lead to."""

from argrad.losses._base import Loss
from argrad.losses._fenchel_young import FenchelYoung
from argrad.losses._pg import PG
from argrad.losses._spo_plus import SPOPlus

__all__ = ["PG", "FenchelYoung", "Loss", "SPOPlus"]
