"""What the estimator tries, from the simplest on."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterator
from copy import deepcopy
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone

from argrad import layers, losses
from argrad.errors import InputError, check_choice, require
from argrad.fit import _own, _regression, _training, _trees
from argrad.fit._model import LEAST_SQUARES, MEAN_COSTS, TWO_STAGE_TREES
from argrad.fit._rows import Rows
from argrad.fit._training import Builder
from argrad.fit.descent import Method

SQUARED_ERROR = "squared_error"
_MODELS = ("auto", "linear", "network", "trees")
_MANY = 50_000  # rows, on which a long run on guessed costs is not worth its time


class Candidate(NamedTuple):
    """A stage, which goes on from the best of the earlier candidates named in `starts`."""

    name: str
    stage: Callable[[Any, Any, np.random.Generator], Iterator[Any]]
    may_win: bool = True
    starts: tuple[str, ...] = ()
    patience: int = 4  # epochs that may pass without a gain
    every: int = 1  # epochs between two looks at the validation rows
    rank: int = 0  # of several that validate about as well, the first of the lowest rank wins
    is_two_stage: bool = True  # or else it trains through the solver


def _fenchel_young(rows: Rows) -> Method:
    sigma = 0.3 * float(rows.target.std(axis=0).mean()) or 1.0
    return losses.FenchelYoung(layers.Perturbed(rows.problem, sigma, samples=3))


def _built(kind: Callable[..., Method], rows: Rows, **settings: Any) -> Method:
    return kind(rows.problem, **settings)


# No lambdas, since a fitted estimator keeps its candidates and can be pickled.
_METHODS: dict[str, tuple[str, Builder]] = {
    "spo+": ("SPO+", partial(_built, losses.SPOPlus)),
    "pg": ("PG", partial(_built, losses.PG, step=0.05, two_sided=True)),
    "fenchel_young": ("Fenchel-Young", _fenchel_young),
    "dbb": ("DBB", partial(_built, layers.DBB)),
    "nid": ("NID", partial(_built, layers.NID)),
}


def candidates(model: Any, method: Any, rows: Rows) -> list[Candidate]:
    """The baselines are always among them, but win only where `model` and `method` allow it."""
    models = list(model) if isinstance(model, list | tuple) else [model]
    names, own = ([x for x in models if isinstance(x, str) == is_name] for is_name in (True, False))
    is_known = len(names) < 2 and {*names} <= {*_MODELS} and all(map(_own.is_regressor, own))
    if not (models and is_known):
        raise InputError(
            f"model must be one of {', '.join(map(repr, _MODELS))}, or a scikit-learn regressor, "
            f"or a list of regressors with at most one of those names, not {model!r}."
        )
    if own and method not in ("auto", SQUARED_ERROR):
        raise InputError(
            f"{type(own[0]).__name__} cannot be trained through the solver. Leave method out."
        )
    found = _built_in(names[0], method, rows) if names else _built_in("linear", SQUARED_ERROR, rows)
    found = [candidate._replace(may_win=candidate.may_win and bool(names)) for candidate in found]
    counts = Counter[str]()
    for regressor in own:
        counts[name := type(regressor).__name__] += 1
        stage = partial(_own.fitted, clone(regressor))
        found.append(Candidate(f"{name} {counts[name]}".removesuffix(" 1"), stage))
    return found


def _built_in(model: str, method: Any, rows: Rows) -> list[Candidate]:
    methods, is_blind = _methods(method, rows), method in ("auto", SQUARED_ERROR)
    is_open = is_blind and model == "auto"
    regressions = {LEAST_SQUARES: _regression.least_squares, "ridge": _regression.ridge}
    if model != "linear":
        regressions["transformed least squares"] = _regression.transformed
    starts = tuple(regressions)
    found = [
        Candidate(name, stage, is_blind and model in ("auto", "linear"))
        for name, stage in (regressions | {MEAN_COSTS: _regression.mean_costs}).items()
    ]
    found.append(Candidate(TWO_STAGE_TREES, _trees.two_stage_trees, is_open, patience=1))
    if is_pooled := is_open and rows.is_shared and rows.has_noisy_regret:
        found.insert(-1, Candidate("averaged trees", _trees.paired, starts=starts, patience=1))
    if is_open:
        found.append(Candidate("trees", _trees.two_stage_trees, starts=starts, patience=1))
    if is_pooled:
        found.append(Candidate("small trees", _trees.small_trees, patience=1))
    train, pace = _training.trained, (6, 2)
    if model == "trees":
        require("lightgbm", "trees")
        train, pace = _trees.boosted, (3, 1)
        found.append(Candidate("LightGBM", partial(train, None, 0.5), is_blind, starts, *pace))
        starts = ("LightGBM",)
    elif model != "linear":
        found.append(Candidate("network", _training.network, is_blind, starts))
        if is_pooled:
            found.append(Candidate("averaging with trees", _trees.averaged, True, ("network",), 1))
        starts = (*starts, "network") if model == "auto" else ("network",)
    elif method == "auto" and rows.costs is not None:
        stage = partial(_training.smoothed, _METHODS["spo+"][1], 0.1)
        found.append(
            Candidate("SPO+ on smoothed costs", stage, starts=starts, every=30, is_two_stage=False)
        )
    # Observed decisions give no scale to start from, so there is further to go.
    steps = (0.1, 0.5) if rows.costs is None else (0.02, 0.1)
    is_brief = model == "trees" or (rows.is_partial and len(rows.x) > _MANY)
    for (name, builder), step in itertools.product(methods, steps):
        # PG's gradient is sparse, so its regret wanders for some epochs before it falls.
        own = (20, 10) if name == "PG" and not is_brief else pace
        stage = partial(train, builder, step)
        found.append(
            Candidate(f"{name} at step {step}", stage, True, starts, *own, is_two_stage=False)
        )
    return found


def _copied(method: Method, rows: Rows) -> Method:
    """Each run gets a copy, since a method may have state, as AIMLE does."""
    own = method.problem
    return deepcopy(method, {id(own): rows.problem if rows.is_ragged else own})


def _methods(method: Any, rows: Rows) -> list[tuple[str, Builder]]:
    if isinstance(method, Method):
        own, ours = method.problem, rows.problem
        if own.sense != ours.sense or (own.shape != ours.shape and not rows.is_ragged):
            raise InputError(f"method is for {own}, but the problem is {ours}. Build it for that.")
        found: list[tuple[str, Builder]] = [(method.__name__, partial(_copied, method))]
    else:
        names = ("auto", SQUARED_ERROR, *_METHODS)
        check_choice("method, unless a layer or a loss,", method, names)
        usual = ("fenchel_young", "dbb") if rows.costs is None else ("spo+", "pg")
        found = [_METHODS[own] for own in {"auto": usual, SQUARED_ERROR: ()}.get(method, (method,))]
    for name, builder in found:
        if rows.costs is None and getattr(builder(rows), "_needs", None) == "costs":
            raise InputError(f'{name} needs the costs. From solutions alone, use method="auto".')
    return found
