"""Which numbers `ScoreFunction` predicts, and their place in one flat vector for each instance."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from argrad._bridge import Array, Arrays, as_numpy, constant, unify
from argrad._bridge.shapes import Shape, broadcasts
from argrad.errors import InputError
from argrad.problems import MILP
from argrad.problems.entries import entry_places
from argrad.problems.solvable import Solvable
from argrad.problems.two_stage.selection import Selection

Scale = float | tuple[Any, ...]  # an array as nested tuples, which can be hashed


class Part(NamedTuple):
    """One predicted array: all of it, or the entries `at` these indices, a tuple for each axis."""

    name: str
    at: tuple[tuple[int, ...], ...] = ()
    mask_shape: Shape | None = None

    @property
    def key(self) -> str:
        """Its name among the arrays of a call."""
        return "entries" if self.name == "matrix" and self.at else self.name

    @property
    def place(self) -> Any:
        """The index of its entries in a batch."""
        return (..., *self.at)

    def shape(self, whole: Shape) -> Shape:
        """Of its prediction, if one instance of the array has the shape `whole`."""
        if not self.at:
            return whole
        fits = len(self.at) == len(whole) and self.mask_shape in (None, whole)
        if not fits or any(max(own) >= side for own, side in zip(self.at, whole, strict=True)):
            raise InputError(
                f"The entries that predicts picks do not fit {self.name}, whose shape for one "
                f"instance is {whole}. Pass a mask of that shape, or indices within it."
            )
        return (len(self.at[0]),)


def parts_of(problem: Solvable, predicts: object) -> tuple[Part, ...]:
    names = [predicts] if isinstance(predicts, str) else predicts
    if isinstance(names, tuple | list) and all(isinstance(name, str) for name in names):
        pairs: list[tuple[str, Any]] = [(name, None) for name in names]
    else:
        pairs = list(predicts.items()) if isinstance(predicts, Mapping) else []
    parts = tuple([_part(problem._unwrapped, name, picked) for name, picked in pairs])
    if not parts or len({part.key for part in parts}) < len(parts):
        raise InputError(
            'predicts must be a name such as "rhs", a tuple of different names, or a mapping from '
            f"names to the entries that are predicted, not {predicts!r}."
        )
    return parts


def _part(problem: Solvable, name: str, picked: Any) -> Part:
    if picked is None and not (name == "matrix" and isinstance(problem, MILP)):
        return Part(name)
    shape = None
    if isinstance(problem, MILP) and name != "entries":
        places = np.array(_in_model(problem, name, picked), np.int64)[:, None]
    elif (given := as_numpy(picked)).dtype == bool:
        places, shape = np.argwhere(given), given.shape
    else:
        places = given if given.ndim == 2 else given.reshape(-1, 1)
    is_once = len(np.unique(places, axis=0)) == len(places)
    if not places.size or places.dtype.kind not in "iu" or not is_once or places.min() < 0:
        raise InputError(
            f"predicts must pick one or more entries of {name}, by a boolean mask or by indices "
            f"from 0, each once; not {picked!r}."
        )
    return Part(name, tuple(map(tuple, places.T.tolist())), shape)


def _in_model(model: MILP, name: str, picked: Any) -> list[int]:
    """By names, patterns, indices or a mask, as `TwoStage` takes them."""
    selection = Selection(model)
    if name != "matrix":
        axis = selection.variables if name in ("costs", "lower", "upper") else selection.constraints
        is_array = hasattr(picked, "tolist")
        return axis.places("predicts", picked.tolist() if is_array else picked)
    pairs = [picked] if isinstance(picked, tuple) else picked
    if not isinstance(pairs, list) or not all(isinstance(x, tuple) and len(x) == 2 for x in pairs):
        raise InputError(
            'Say which entries of the matrix are predicted: predicts={"matrix": [(constraint, '
            'variable), ...]}, or predicts="entries" for all that it stores.'
        )
    picks = selection.uncertain([("matrix", *pair) for pair in pairs])
    return entry_places(model, [(pick.row, pick.column) for pick in picks])


def one_each(parts: tuple[Part, ...], name: str, given: Any) -> Arrays:
    """The argument `name`, as a value for each part."""
    names = [part.name for part in parts]
    if isinstance(given, Mapping) and set(given) == set(names):
        return tuple([given[own] for own in names])
    if len(parts) == 1 and not isinstance(given, Mapping):
        return (given,)
    if not isinstance(given, tuple | list) or len(given) != len(parts):
        raise InputError(
            f"{name} must have an array for each of {', '.join(names)}: a tuple in that order, or "
            "a mapping from those names."
        )
    return tuple(given)


def joined(pred: Arrays, shapes: list[Shape], batch: Shape, like: Array) -> Array:
    """The predictions side by side, (*batch, size)."""
    backend, arrays, _ = unify(pred, (like,))
    flat = []
    for x, shape in zip(arrays, shapes, strict=True):
        if tuple(x.shape) != batch + shape:
            raise InputError(
                f"pred has shape {tuple(x.shape)}, but what it predicts has shape {batch + shape} "
                "for this batch. They must be equal: nothing is broadcast. To predict only some "
                "entries, name them: predicts={name: entries}."
            )
        flat.append(x.reshape((*batch, math.prod(shape))))
    return backend.xp.concat(flat, axis=-1) if len(flat) > 1 else flat[0]


def split(flat: Array, shapes: list[Shape]) -> list[Array]:
    """The reverse of `joined`."""
    parts, start = [], 0
    for shape in shapes:
        stop = start + math.prod(shape)
        parts.append(flat[..., start:stop].reshape((*flat.shape[:-1], *shape)))
        start = stop
    return parts


def checked_scale(sigma: object) -> Scale:
    if isinstance(sigma, float | int) and not isinstance(sigma, bool) and 0 < sigma < math.inf:
        return float(sigma)  # with no NumPy, which torch.compile would trace
    try:
        scale = np.array(as_numpy(constant("sigma", sigma)), np.float64)
    except InputError:
        scale = np.zeros(())
    if not scale.size or not (np.isfinite(scale) & (scale > 0)).all():
        raise InputError(
            f'sigma must be a finite number above 0, an array of such, or "auto", not {sigma!r}.'
        )
    return _nested(scale)


def _nested(x: Array) -> Scale:
    return tuple(map(_nested, x)) if x.ndim else float(x)


def check_fits(scale: Scale, shape: Shape) -> None:
    sides: Shape = ()
    while isinstance(scale, tuple):
        sides, scale = (*sides, len(scale)), scale[0]
    if not broadcasts(sides, shape):
        raise InputError(
            f"sigma has shape {sides}, but the prediction for one instance has shape {shape}. Pass "
            "a number, or a scale for each entry."
        )
