"""What the plug-ins share."""

import atexit
import ctypes
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray

from argrad.guide.plugins.part import Part
from argrad.guide.plugins.ranker import as_weights

_GUIDED: WeakValueDictionary[int, Any] = WeakValueDictionary()


def spare_at_exit(model: Any) -> None:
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


def shares_of(gains: Any) -> NDArray[Any] | None:
    """Labels for `train_ranker`. None if there is nothing to tell the rivals apart."""
    gains = np.asarray(gains, np.float64)
    return gains / gains.sum() if gains.max() > gains.min() else None
