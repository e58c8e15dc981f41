"""What the plug-ins share."""

from __future__ import annotations

import atexit
import ctypes
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import ArrayLike

from argrad._runtime.answers import Floats
from argrad.guide.plugins.part import Part
from argrad.guide.plugins.ranker import as_weights

if TYPE_CHECKING:
    from pyscipopt import Model

_GUIDED: WeakValueDictionary[int, Model] = WeakValueDictionary()


def spare_at_exit(model: Model) -> None:
    """Late in Python's exit, PySCIPOpt frees a model's plug-ins before the model, and crashes."""
    _GUIDED[id(model)] = model


@atexit.register
def _never_free() -> None:
    for model in _GUIDED.values():
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(model))


def layer_shapes(sizes: Sequence[int]) -> list[tuple[int, ...]]:
    return [shape for pair in pairwise(sizes) for shape in (pair, pair[1:])]


def check_part(part: Part, shapes: Sequence[tuple[int, ...]], options: Mapping[str, type]) -> None:
    weights = as_weights(part.arrays)
    if [x.shape for x in weights] != shapes or any(x.dtype != np.float32 for x in weights):
        raise ValueError(f"the weights of {part.label!r} are not float32 of shapes {shapes}")
    for name, kind in options.items():
        if not isinstance(value := part.options[name], kind):
            raise ValueError(f"{name} of {part.label!r} is {value!r}, not {kind.__name__}")


def soft_labels(gains: ArrayLike) -> Floats | None:
    """Targets for `train_ranker`, which sum to 1. None if all the gains are equal."""
    x = np.asarray(gains, np.float64)
    return x / x.sum() if x.max() > x.min() else None
