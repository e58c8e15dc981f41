"""An estimator's file. Reading needs no scikit-learn, and checks all before anything runs on it."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from argrad._runtime.answers import Floats
from argrad._runtime.files import PathLike, reading_archive, write_archive
from argrad.errors import InputError
from argrad.fit import _copies
from argrad.fit._forest import Forest
from argrad.fit._model import BASELINES, CHOSEN, Frame, Model
from argrad.problems import Problem
from argrad.problems.base import check_problem
from argrad.problems.io.stored import describe, rebuild

_KIND, _VERSION = "estimator", 2
_PREFIXES = dict(zip((CHOSEN, *BASELINES), ("model", "linear", "mean", "trees"), strict=True))


class Stored(NamedTuple):
    """`seen` is of the training rows, and `facts` has whatever JSON can hold."""

    problem: Problem
    models: dict[str, Model]
    seen: _copies.Signature
    facts: dict[str, Any]


def write(path: PathLike, stored: Stored) -> None:
    try:
        described, arrays = describe(stored.problem)
    except InputError:
        described, arrays = None, {}
    header = {
        "problem": described,
        "sense": stored.problem.sense,
        "variables": stored.problem.shape,
    }
    arrays |= {f"seen.{name}": own for name, own in _copies.hashes_of(stored.seen).items()}
    for name, model in stored.models.items():
        arrays |= _to_arrays(_PREFIXES[name], model)
    write_archive(path, _KIND, _VERSION, header | stored.facts, arrays)


@contextmanager
def reading(path: PathLike, problem: Problem | None = None) -> Iterator[Stored]:
    """A given `problem` replaces the stored one. A block that trips on the facts is damage."""
    with reading_archive(path, _KIND, _VERSION) as (header, arrays):
        if problem is None and header["problem"] is None:
            raise InputError(
                f"{path} was fitted on a problem that is code, such as an Oracle, which a file "
                "cannot hold. Pass it: load(path, problem=...)."
            )
        problem = rebuild(header["problem"], arrays) if problem is None else problem
        check_problem(problem)
        if (problem.sense, list(problem.shape)) != (header["sense"], header["variables"]):
            raise InputError(
                f"{path} needs a problem of sense {header['sense']} over shape "
                f"{tuple(header['variables'])}, not {problem}."
            )
        if header["shape"] not in ([width := len(arrays["linear.mean"])], [problem._size, width]):
            raise ValueError("its features do not fit its problem")
        example = np.ones((1, *header["shape"]))
        models = {
            name: _from_arrays(prefix, arrays, example, problem._size)
            for name, prefix in _PREFIXES.items()
        }
        yield Stored(problem, models, _copies.hashes_of(_under("seen", arrays)), header)


def _under(prefix: str, arrays: Mapping[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
    start = f"{prefix}."
    return {name.removeprefix(start): own for name, own in arrays.items() if name.startswith(start)}


def _to_arrays(prefix: str, model: Model) -> dict[str, NDArray[Any]]:
    arrays = model.frame._asdict() | (model.forest._asdict() if model.forest else {})
    arrays |= {f"weights{i}": array for i, array in enumerate(model.linear + model.network)}
    return {f"{prefix}.{name}": np.asarray(array) for name, array in arrays.items()}


def _from_arrays(
    prefix: str, arrays: Mapping[str, NDArray[Any]], example: Floats, size: int
) -> Model:
    """The model must turn the features `example` of one instance into `size` costs."""
    own = _under(prefix, arrays)
    if not all(a.dtype.kind in "biuf" and np.isfinite(a).all() for a in own.values()):
        raise ValueError(f"the {prefix} holds something other than finite numbers")
    frame = Frame._make(own[name] if own[name].ndim else own[name].item() for name in Frame._fields)
    weights = [own[f"weights{i}"] for i in range(sum(x.startswith("weights") for x in own))]
    forest = None
    if "roots" in own:
        forest = Forest(*map(own.__getitem__, Forest._fields))
        forest = forest.checked(frame.width, len(frame.center))
    model = Model(frame, weights[:2], weights[2:], forest)
    with np.errstate(all="ignore"):  # the forest has had its own check
        if not frame.power > 0 or model._replace(forest=None).predict(example).shape != (1, size):
            raise ValueError(f"the {prefix} does not fit its problem")
    return model
