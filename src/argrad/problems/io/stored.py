"""A problem as plain data, for an archive. A stored name only ever picks a row of `_KINDS`."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from argrad import problems
from argrad.errors import InputError
from argrad.problems._milp import MILP
from argrad.problems.base import Problem, check_problem
from argrad.problems.partial import Partial
from argrad.problems.two_stage.hooks import Staged
from argrad.problems.wrappers.wrapper import innermost

_PREFIX = "problem."  # of the arrays' names, which share an archive with others
_MILP_PARTS = (
    *("values", "columns", "starts", "row_lower", "row_upper", "lower", "upper", "integrality"),
    *("time_limit", "gap", "costs", "offset"),
)
# The class, and a name for each number or array that makes it.
_KINDS: dict[str, tuple[str, tuple[str, ...]]] = {
    "assignment": ("Assignment", ("shape",)),
    "cvrp": ("CVRP", ("demands", "capacity", "vehicles")),
    "knapsack": ("Knapsack", ("weights", "capacity", "time_limit")),
    "mapped": ("Mapped", ()),  # the parts of its whole, and arrays "mapping.*"
    "milp": ("MILP", _MILP_PARTS),
    # A kind of its own, or a release that knows only the above would solve another problem.
    "milp, extended": ("MILP", _MILP_PARTS),
    "newsvendor": ("Newsvendor", ("underage", "overage", "weights", "capacity", "integer")),
    "partial": ("Partial", ("index", "unit")),  # after the parts of its MILP
    "portfolio": ("Portfolio", ("covariance", "risk")),
    "shortest path": ("ShortestPath", ("arcs", "source", "target")),
    "spanning tree": ("SpanningTree", ("edges",)),
    "terrain path": ("TerrainPath", ("shape",)),
    "top k": ("TopK", ("n", "k")),
    "tsp": ("TSP", ("n", "directed", "time_limit")),
    "two stage": ("TwoStage", ()),  # the parts of its MILP, and the rest in the header
}
_TEMPLATES = {"top k": ("n",), "knapsack": ("weights", "capacity")}  # what those may lack


def describe(problem: Problem | Staged) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
    """A header for JSON, and arrays named "problem.*". A wrapper is stored as what it wraps."""
    if not isinstance(problem, Staged):
        check_problem(problem)
        problem = innermost(problem)
    kind = next((kind for kind, (name, _) in _KINDS.items() if name == type(problem).__name__), "")
    if not kind or type(problem) is not _class_of(kind):
        raise InputError(
            f"{problem!r} cannot be stored: it is code, and a stored file holds only data. State "
            "it as a MILP or another built-in problem."
        )
    header: dict[str, Any] = {"kind": kind}
    values, arrays = problem._arguments, dict[str, Any]()
    if isinstance(problem, Partial):
        (header["whole"], arrays), values = describe(problem.whole), values[1:]
    elif kind == "mapped":
        whole, mapping, fixed, shape, constant, costs, names, blocks = values
        (header["whole"], arrays), values = describe(whole), ()
        header |= {"shape": shape, "constant": float(constant), "blocks": blocks}
        header["names"] = names and list(map(str, names))
        arrays |= _sparse_parts("mapping", mapping) | {f"{_PREFIX}mapping.fixed": fixed}
        arrays |= {} if costs is None else {f"{_PREFIX}mapping.costs": costs}
    elif kind == "newsvendor":
        values, header["names"] = values[:-1], values[-1] and list(values[-1])
    elif kind == "tsp":
        values = tuple(getattr(problem, name) for name in _KINDS[kind][1])
    elif kind == "two stage":
        model, now, uncertain, shortage, surplus, cvar = values
        (header["model"], arrays), values = describe(model), ()
        header |= {"now": now, "uncertain": uncertain, "cvar": cvar}
        header |= {"shortage": list(shortage.items()), "surplus": list(surplus.items())}
    elif isinstance(problem, MILP):
        header["sense"] = problem.sense
        if problem._extended:
            header |= {"kind": "milp, extended", "indicators": problem.indicators}
            header["sos"] = problem.sos
        if problem.quadratic is not None:
            arrays = _sparse_parts("quadratic", problem.quadratic)
            header["quadratic"] = True
        for key in ("names", "row_names"):
            header[key] = (names := getattr(problem, key)) and list(map(str, names))
        values = (problem.matrix.data, problem.matrix.indices, problem.matrix.indptr)
        values += tuple(getattr(problem, name) for name in _MILP_PARTS[3:])
    given = zip(_KINDS[kind][1], values, strict=True)
    return header, arrays | {_PREFIX + name: _plain(x) for name, x in given if x is not None}


def rebuild(header: Mapping[str, Any], arrays: Mapping[str, Any]) -> Any:
    """The problem or plan that `describe` took apart. Other arrays are ignored."""
    if header["kind"] not in _KINDS:
        raise InputError(f"The stored problem is a {header['kind']!r}. Upgrade argrad to read it.")
    cls, (_, names) = _class_of(header["kind"]), _KINDS[header["kind"]]
    optional = ("time_limit", "costs", "directed", *_TEMPLATES.get(header["kind"], ()))
    values: list[Any] = [
        arrays.get(_PREFIX + name) if name in optional else arrays[_PREFIX + name] for name in names
    ]
    values = [x if x is None or x.ndim else x.item() for x in values]
    if cls is Partial:
        values.insert(0, rebuild(header["whole"], arrays))
    elif header["kind"] == "mapped":
        whole, own = rebuild(header["whole"], arrays), f"{_PREFIX}mapping."
        mapping = _sparse("mapping.", arrays, (whole._size, math.prod(header["shape"])))
        values = [whole, mapping, arrays[own + "fixed"], header["shape"], header["constant"]]
        values += arrays.get(own + "costs"), header["names"], header["blocks"]
    elif header["kind"] == "newsvendor":
        values.append(header["names"])
    elif header["kind"] == "two stage":
        values = [rebuild(header["model"], arrays), header["now"], map(tuple, header["uncertain"])]
        prices = {name: dict(header[name]) for name in ("shortage", "surplus")}
        return cls(*values, cvar=header["cvar"], **prices)
    return _milp(header, arrays, *values[3:]) if cls is MILP else cls(*values)


def _class_of(kind: str) -> Any:
    """By name, so that no other kind is imported."""
    return Partial if kind == "partial" else getattr(problems, _KINDS[kind][0])


def _plain(value: object) -> NDArray[Any]:
    array = np.array(value)
    return array.astype(np.float64) if array.dtype == object else array  # such as a Fraction


def _sparse_parts(name: str, matrix: Any) -> dict[str, NDArray[Any]]:
    parts = zip(_MILP_PARTS, (matrix.data, matrix.indices, matrix.indptr), strict=False)
    return {f"{_PREFIX}{name}.{part}": x for part, x in parts}


def _sparse(prefix: str, arrays: Mapping[str, Any], shape: tuple[int, int]) -> Any:
    from scipy import sparse  # slow to import

    parts = tuple([arrays[_PREFIX + prefix + part] for part in _MILP_PARTS[:3]])
    matrix = sparse.csr_array(parts, shape=shape)
    matrix.check_format(full_check=True)  # or a damaged index would be followed out of bounds
    return matrix


def _milp(header: Mapping[str, Any], arrays: Mapping[str, Any], *parts: Any) -> MILP:
    row_lower, row_upper, lower, upper, kinds, time_limit, gap, costs, offset = parts
    matrix = _sparse("", arrays, (len(row_lower), n := len(lower)))
    return MILP(
        *([(matrix, row_lower, row_upper)], (lower, upper), kinds, header["sense"], time_limit),
        *(gap, costs, offset, header["names"], header.get("row_names")),
        _sparse("quadratic.", arrays, (n, n)) if header.get("quadratic") else None,
        *(header.get("indicators", ()), header.get("sos", ())),
    )
