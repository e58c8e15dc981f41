"""CVXPY's canonical form of a problem, as arrays that are affine in the parameters."""

import warnings
from contextlib import nullcontext
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from argrad._native import compiled
from argrad.errors import ArgradError, InputError
from argrad.solvers.answers import Floats, Integers
from argrad.solvers.quadratic.programs import Pattern

SYMMETRIC = ("symmetric", "PSD", "NSD")
_NOT_DPP = (
    "The problem breaks CVXPY's DPP rules. Pass a product of parameters as one parameter, and "
    "write quad_form(x - p, F.T @ F) as sum_squares(F @ (x - p))."
)


def require(name: str) -> Any:
    try:
        return import_module(name)
    except ImportError as error:
        raise ArgradError(f'ConvexLayer needs {name}: pip install "argrad[cvxpy]".') from error


class Terms(NamedTuple):
    """Entry (row, column) of a matrix gains weight * theta[source].

    theta is all parameters, each flattened in C order, and then a 1.
    """

    row: Integers
    column: Integers
    source: Integers
    weight: Floats

    def only(self, kept: Any) -> "Terms":
        return Terms(*(field[kept] for field in self))

    def block(self, rows: Integers, columns: Integers, factors: Any = 1.0) -> "Terms":
        """These rows and columns, numbered anew, with each row times its factor."""
        row, column = _places(self.row, rows), _places(self.column, columns)
        row, column, source, weight = Terms(row, column, *self[2:]).only((row >= 0) & (column >= 0))
        return Terms(row, column, source, weight * np.broadcast_to(factors, len(rows))[row])


def _places(indices: Integers, chosen: Integers) -> Integers:
    table = np.full(max(indices.max(initial=0), chosen.max(initial=0)) + 1, -1)
    table[chosen] = np.arange(len(chosen))
    return table[indices]


class Affine:
    """A vector or matrix as a function of the values, which are (rows or 1, size) each.

    A sparse matrix is the vector of its entries at `pattern`.
    """

    def __init__(
        self, terms: Terms, shape: tuple[int, ...], starts: Integers, is_sparse: bool = False
    ) -> None:
        width = (*shape, 1)[1]
        entry, self.pattern = terms.row * width + terms.column, None
        if is_sparse:
            places, entry = np.unique(entry, return_inverse=True)
            self.pattern, shape = (
                Pattern(*np.divmod(places, width), (shape[0], width)),
                places.shape,
            )
        owner = np.searchsorted(starts, terms.source, side="right") - 1
        fixed = owner == len(starts) - 1
        self.constant = np.zeros(shape)
        np.add.at(self.constant.reshape(-1), entry[fixed], terms.weight[fixed])
        self.parameters, self._parts = np.unique(owner[~fixed]).tolist(), []
        for p in self.parameters:
            kept = np.flatnonzero(owner == p)
            kept = kept[np.argsort(entry[kept], stable=True)]
            own = terms.only(kept)
            self._parts.append((p, own._replace(source=own.source - starts[p]), entry[kept]))

    def __call__(self, values: list[Floats]) -> Any:
        """With a batch dimension only if a value that enters has one."""
        if not self._parts:
            return self.constant
        rows = max(len(values[p]) for p in self.parameters)
        out = np.empty((rows, *self.constant.shape))
        out[:] = self.constant
        for p, terms, entry in self._parts:
            _scatter(out.reshape(rows, -1), entry, terms.weight, values[p], terms.source)
        return out if rows > 1 else out[0]

    def pull(self, gradients: list[Any], left: Floats, right: Floats | None = None) -> None:
        """Add to the wanted gradients. This array's own is `left`, or left right' for a matrix."""
        for p, terms, _ in self._parts:
            if gradients[p] is not None:
                other = np.ones((len(left), 1)) if right is None else right
                _gather(gradients[p], *terms, *map(np.ascontiguousarray, (left, other)))


class Selection:
    """A sparse matrix and its transpose, on a batch of vectors, without SciPy's cost per call."""

    def __init__(self, matrix: Any) -> None:
        listed = sparse.coo_array(matrix)
        self._terms = listed.row.astype(np.int64), listed.data, listed.col.astype(np.int64)
        self._shape = listed.shape

    def __call__(self, x: Floats, way: int = 1) -> Floats:
        to, weight, source = self._terms[::way]
        out = np.zeros((len(x), self._shape[::way][0]))
        _scatter(out, to, weight, np.ascontiguousarray(x), source)
        return out

    def pull(self, upstream: Floats) -> Floats:
        return self(upstream, -1)


@compiled
def _scatter(out: Floats, entry: Integers, weight: Floats, x: Floats, source: Integers) -> None:
    for r in range(len(out)):
        target, own = out[r], x[min(r, len(x) - 1)]
        for k in range(len(entry)):
            target[np.uint64(entry[k])] += weight[k] * own[np.uint64(source[k])]


@compiled
def _gather(
    out: Floats,
    row: Integers,
    column: Integers,
    source: Integers,
    weight: Floats,
    left: Floats,
    right: Floats,
) -> None:
    for r in range(len(out)):
        target, u, v = out[r], left[r], right[r]
        for k in range(len(row)):
            product = u[np.uint64(row[k])] * v[np.uint64(column[k])]
            target[np.uint64(source[k])] += weight[k] * product


class Canonical:
    """Minimise x'Px / 2 + q'x, with Ax + b in a cone: first zero, then nonnegative, then others.

    The last column of `A` is b. `outputs` is the matrix from x to all the variables, in C order.
    """

    def __init__(self, problem: Any, parameters: Any, variables: Any, solver: str) -> None:
        scope = require("cvxpy.utilities.scopes").quad_form_dpp_scope
        with nullcontext() if problem.is_dpp() else scope(), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # advice on speed, about work that is done once
            try:
                data, chain, _ = problem.get_problem_data(solver, enforce_dpp=True)
            except require("cvxpy").error.DPPError as error:
                raise InputError(_NOT_DPP) from error
        self.program = program = data["param_prob"]
        self.n, dims = int(program.x.size), data["dims"]
        self.m = program.A.shape[0] // (self.n + 1) if program.A is not None else 0
        self.equalities, self.is_qp = int(dims.zero), dims.zero + dims.nonneg == self.m
        self.starts = np.cumsum([0, *(p.size for p in parameters)])
        self._theta = self._parameter_map(parameters, chain.compose_param_id_map())
        renamed = chain.compose_var_id_map()
        places = np.concatenate([self._entries(x, renamed) for x in variables])
        (filled,) = np.nonzero(places >= 0)  # the others are zero by an attribute
        self.outputs = sparse.csr_array(
            (np.ones(len(filled)), (filled, places[filled])), (len(places), self.n)
        )

    def terms(self, tensor: Any, height: int) -> Terms:
        """From one of CVXPY's tensors, whose rows are a matrix's entries in Fortran order."""
        if tensor is None or not height:
            none = np.zeros(0, np.int64)
            return Terms(none, none, none, np.zeros(0))
        product = sparse.coo_array(sparse.csc_array(tensor) @ self._theta)
        product.eliminate_zeros()
        column, row = np.divmod(product.row.astype(np.int64), height)
        return Terms(row, column, product.col.astype(np.int64), product.data)

    def _parameter_map(self, parameters: Any, renamed: dict[int, list[int]]) -> Any:
        """The matrix from theta to CVXPY's own vector, which leaves out what attributes imply."""
        lowered = require("cvxpy.reductions.cvx_attr2constr").lower_value
        last, columns = self.program.total_param_size, self.program.param_id_to_col
        rows, sources = [np.array([last, last])], [self.starts[[-1, -1]]]
        for p, start in zip(parameters, self.starts, strict=False):
            name = renamed.get(p.id, [p.id])[0]
            if name not in columns:
                continue
            index = start + np.arange(p.size).reshape(p.shape)
            is_symmetric = any(p.attributes[kind] for kind in SYMMETRIC)
            for half in (index, index.swapaxes(-1, -2) if is_symmetric else index):
                sources.append(np.ravel(lowered(p, half) if name != p.id else half, order="F"))
                rows.append(columns[name] + np.arange(sources[-1].size))
        places = (np.concatenate(rows), np.concatenate(sources))
        return sparse.csc_array(
            (np.full(len(places[0]), 0.5), places), (last + 1, self.starts[-1] + 1)
        )

    def _entries(self, x: Any, renamed: dict[int, list[int]]) -> Integers:
        name = renamed.get(x.id, [x.id])[0]
        if name not in self.program.var_id_to_col:
            raise InputError(f"The variable {x.name()} has no effect on the problem: leave it out.")
        own = self.program.id_to_var[name]
        index = 1.0 + self.program.var_id_to_col[name] + np.arange(own.size)
        recover = require("cvxpy.reductions.cvx_attr2constr").recover_value_for_leaf
        full = recover(x, index.reshape(own.shape, order="F"), project=False)
        full = full.toarray() if sparse.issparse(full) else np.asarray(full)
        return np.asarray(full.ravel().round() - 1, np.int64)


def checked_copy(problem: Any, parameters: Any, variables: Any) -> Any:
    """The same problem, with a cache of its own."""
    cvxpy = require("cvxpy")
    if not isinstance(problem, cvxpy.Problem):
        raise InputError(f"Expected a cvxpy.Problem, not {type(problem).__name__}.")
    for name, given in (("parameters", parameters), ("variables", variables)):
        own = {id(leaf): leaf.name() for leaf in getattr(problem, name)()}
        ids = [id(leaf) for leaf in given] if isinstance(given, list | tuple) else []
        fits = sorted(ids) == sorted(own) if name == "parameters" else set(ids) <= set(own)
        if not ids or not fits:
            share = "each once" if name == "parameters" else "or some of them"
            raise InputError(
                f"{name} must be a list, not empty, of the problem's own ({', '.join(own.values())}"
                f"), {share}, not {given!r}."
            )
    for leaf in (*problem.variables(), *parameters):
        if leaf.is_complex():
            raise InputError(f"{leaf.name()} is complex. Give its two parts as real arrays.")
    if problem.is_mixed_integer():
        raise InputError(
            "The problem has integer variables, so its solution has no useful derivative. Pass it "
            "to problems.from_model, and that to a layer such as Regularized or DBB."
        )
    if not problem.is_dcp():
        raise InputError("The problem is not convex by CVXPY's DCP rules: see problem.is_dcp().")
    if not problem.is_dpp() and not problem.is_dpp(quad_form_dpp="qp"):
        raise InputError(_NOT_DPP)
    return cvxpy.Problem(problem.objective, problem.constraints)
