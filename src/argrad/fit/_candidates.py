"""What the estimator tries, from the simplest on."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from argrad import layers, losses
from argrad.errors import InputError, check_choice, require
from argrad.fit import _regression, _training, _trees
from argrad.fit._descent import Method
from argrad.fit._model import Model
from argrad.fit._rows import Rows
from argrad.fit._training import Builder

BASELINES = LEAST_SQUARES, MEAN_COSTS, BLIND_TREES = "least squares", "mean costs", "blind trees"
SQUARED_ERROR = "squared_error"


class Candidate(NamedTuple):
    """A stage, which goes on from the best of the earlier candidates named in `starts`."""

    name: str
    stage: Callable[[Rows, Any, np.random.Generator], Iterator[Model]]
    may_win: bool = True
    starts: tuple[str, ...] = ()
    patience: int = 4  # models in a row that may fail to improve


_METHODS: dict[str, tuple[str, Builder]] = {
    "spo+": ("SPO+", lambda rows: losses.SPOPlus(rows.problem)),
    "dbb": ("DBB", lambda rows: layers.DBB(rows.problem)),
    "nid": ("NID", lambda rows: layers.NID(rows.problem, projection="norm")),
}
_WITH_COSTS, _WITHOUT_COSTS = ("spo+", "dbb"), ("dbb",)
_STEPS = (0.01, 0.1)


def candidates(model: str, method: Any, rows: Rows) -> list[Candidate]:
    check_choice("model", model, ("auto", "linear", "network", "trees"))
    methods, may_be_blind = _methods(method, rows), method in ("auto", SQUARED_ERROR)
    is_open, is_plain = may_be_blind and model == "auto", model in ("auto", "linear")
    lines = [Candidate("ridge", _regression.ridge)]
    if rows.costs is not None:
        lines.append(Candidate("least squares on a root", _regression.root_line))
    if model != "linear":
        lines.append(Candidate("transformed least squares", _regression.transformed))
    found = [Candidate(LEAST_SQUARES, _regression.least_squares)]
    found += [Candidate(MEAN_COSTS, _regression.mean_costs), *lines]
    found = [own._replace(may_win=may_be_blind and is_plain) for own in found]
    found.append(Candidate(BLIND_TREES, _trees.blind_trees, is_open, patience=1))
    starts = (LEAST_SQUARES, *(own.name for own in lines))
    regressions = tuple(name for name in starts if name != "least squares on a root")

    if model in ("auto", "network"):
        found.append(Candidate("network", _training.network, may_be_blind, regressions))
        starts = (*starts, "network") if is_plain else ("network",)
    if is_open:
        found.append(Candidate("trees", _trees.blind_trees, True, regressions, patience=1))
    train = _training.trained
    if model == "trees":
        require("lightgbm", "trees")
        train, starts = _trees.boosted, ("LightGBM",)
        found.append(Candidate(starts[0], partial(train, None, 0.05), may_be_blind, regressions))
    return found + [
        Candidate(f"{name} (step {step})", partial(train, builder, step), starts=starts)
        for name, builder in methods
        for step in _STEPS
    ]


def _methods(method: Any, rows: Rows) -> list[tuple[str, Builder]]:
    if isinstance(method, Method):
        own, ours = method.problem, rows.problem
        if (own.shape, own.sense) != (ours.shape, ours.sense):
            raise InputError(f"method is for {own}, but the problem is {ours}. Build it for that.")
        return [(type(method).__name__, lambda _: method)]
    check_choice("method, unless a layer or a loss,", method, ("auto", SQUARED_ERROR, *_METHODS))
    usual = _WITHOUT_COSTS if rows.costs is None else _WITH_COSTS
    return [_METHODS[name] for name in {"auto": usual, SQUARED_ERROR: ()}.get(method, (method,))]
