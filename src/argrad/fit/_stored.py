"""An estimator's file. Reading needs no scikit-learn, and checks all before anything runs on it."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from argrad._runtime.files import PathLike, reading_archive, write_archive
from argrad.errors import InputError
from argrad.fit import _copies
from argrad.fit._encoding import Encoding
from argrad.fit._fitted import Fitted
from argrad.fit._forest import Forest
from argrad.fit._model import BASELINES, CHOSEN, Frame, Model
from argrad.fit._rows import Instances
from argrad.problems import Problem
from argrad.problems.base import check_problem
from argrad.problems.io.stored import describe, rebuild

_KIND, _VERSION = "estimator", 3
_PREFIXES = dict(zip((CHOSEN, *BASELINES), ("model", "linear", "mean", "trees"), strict=True))

_PLAIN = ("shape", "columns", "sources", "items", "data", "targets")  # fields, as in the header


def write(path: PathLike, stored: Fitted) -> None:
    try:
        described, arrays = describe(stored.problem)
    except InputError:
        described, arrays = None, {}
    header = {
        "problem": described,
        "sense": stored.problem.sense,
        "variables": stored.problem.shape,
        "features": stored.encoding and stored.encoding.features,
    } | {name: getattr(stored, name) for name in _PLAIN}
    arrays |= {f"seen.{name}": own for name, own in _copies.hashes_of(stored.seen).items()}
    if isinstance(stored.problem, Problem):
        for name, model in stored.models.items():
            if not isinstance(model, Model):
                raise InputError(
                    f"{stored.facts['summary']} is code, which a file does not hold. Fit one that "
                    "can be saved, which is a linear model, a tree, a forest or gradient boosting "
                    "outside any Pipeline; or keep this estimator with pickle."
                )
            arrays |= _to_arrays(_PREFIXES[name], model)
        arrays |= _to_arrays("start", stored.start) if stored.start else {}
    else:
        from argrad.fit.scenarios.stored import to_arrays  # which loads the two-stage solvers

        header["scenarios"], own = to_arrays(stored)
        arrays |= own
    write_archive(path, _KIND, _VERSION, stored.facts | header, arrays)


@contextmanager
def reading(path: PathLike, problem: Any = None) -> Iterator[Fitted]:
    """A given `problem` replaces the stored one. A block that trips on the facts is damage."""
    with reading_archive(path, _KIND, _VERSION) as (header, arrays):
        if problem is None and header["problem"] is None:
            raise InputError(
                f"{path} was fitted on a problem that is code, such as an Oracle, which a file "
                "cannot hold. Pass it: load(path, problem=...)."
            )
        problem = rebuild(header["problem"], arrays) if problem is None else problem
        if is_staged := "scenarios" in header:
            from argrad.fit.scenarios import stored

            problem = stored.checked_plan(problem, header)
        else:
            check_problem(problem)
        if (problem.sense, list(problem.shape)) != (header["sense"], header["variables"]):
            raise InputError(
                f"{path} needs a problem of sense {header['sense']} over shape "
                f"{tuple(header['variables'])}, not {problem}."
            )
        shape, size = tuple(header["shape"]), math.prod(problem.shape)
        width = len(arrays["features.mean" if is_staged else "linear.mean"])
        if shape not in ((width,), (size, width)):
            raise ValueError("its features do not fit its problem")
        x = np.ones((max(size, 1) if len(shape) > 1 else 1, width))
        offsets = np.array([0, len(x)])
        one = Instances(
            problem=problem,
            x=x,
            offsets=offsets,
            is_shared=len(shape) > 1,
            data={},
            keys=np.zeros(len(x), np.int64),
        )
        features = header.get("features")
        if features is None and header["columns"] is not None:  # before version 3, only numbers
            features = [{"column": name, "kind": "number"} for name in header["columns"]]
        encoding = None if features is None else Encoding(features)
        if encoding and len(encoding.names) != width:
            raise ValueError("its columns do not fit its model")
        plain: dict[str, Any] = {name: header.get(name) for name in _PLAIN}
        plain |= {"shape": shape, "sources": dict(plain["sources"] or {})}
        plain |= {"problem": problem, "encoding": encoding}
        plain["seen"] = _copies.hashes_of(_under("seen", arrays))
        plain["facts"] = {"rows": len(arrays["seen.solutions"]) * len(x)} | header
        if is_staged:
            yield stored.from_arrays(plain, arrays, one)
        else:
            models = {name: _from_arrays(prefix, arrays, one) for name, prefix in _PREFIXES.items()}
            start = _from_arrays("start", arrays, one) if "start.mean" in arrays else None
            yield Fitted(**plain, models=models, start=start)


def _under(prefix: str, arrays: Mapping[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
    start = f"{prefix}."
    return {name.removeprefix(start): own for name, own in arrays.items() if name.startswith(start)}


def _to_arrays(prefix: str, model: Model) -> dict[str, NDArray[Any]]:
    arrays = model.frame._asdict() | (model.forest._asdict() if model.forest else {})
    arrays |= {f"weights{i}": array for i, array in enumerate(model.linear + model.network)}
    return {f"{prefix}.{name}": np.asarray(array) for name, array in arrays.items()}


def _from_arrays(prefix: str, arrays: Mapping[str, NDArray[Any]], example: Instances) -> Model:
    """The model must give the costs of the `example`."""
    own: dict[str, Any] = _under(prefix, arrays)
    if not all(a.dtype.kind in "biuf" and np.isfinite(a).all() for a in own.values()):
        raise ValueError(f"the {prefix} holds something other than finite numbers")
    frame = Frame(
        **{x: own[x] if own[x].ndim else own[x].item() for x in Frame._fields if x in own}
    )
    if frame.imputation.shape not in ((0, 0), 2 * frame.mean.shape):
        raise ValueError(f"the {prefix} imputes other features than it has")
    weights = [own[f"weights{i}"] for i in range(sum(x.startswith("weights") for x in own))]
    forest = None
    if "roots" in own:
        forest = Forest(*map(own.__getitem__, Forest._fields))
        forest = forest.checked(frame.width, len(frame.center))
    model = Model(frame, weights[:2], weights[2:], forest)
    with np.errstate(all="ignore"):  # the forest has had its own check
        shape = model._replace(forest=None).predict(example).shape if frame.power > 0 else ()
    is_whole = frame.width or len(frame.center) == math.prod(shape) + len(frame.keys)
    if shape != (len(example.x), example.outputs) or not is_whole:
        raise ValueError(f"the {prefix} does not fit its problem")
    return model
