"""CVXPY's canonical form of a problem, as arrays that are affine in the parameters."""

import warnings
from contextlib import nullcontext
from typing import Any

import numpy as np
from scipy import sparse

from argrad._runtime.answers import Integers
from argrad.argmin._affine import Terms
from argrad.errors import InputError, require

SYMMETRIC = ("symmetric", "PSD", "NSD")
_NOT_DPP = (
    "The problem breaks CVXPY's DPP rules. Pass a product of parameters as one parameter, and "
    "write quad_form(x - p, F.T @ F) as sum_squares(F @ (x - p))."
)


class Canonical:
    """Minimise x'Px / 2 + q'x, with Ax + b in a cone: first zero, then nonnegative, then others.

    The last column of `A` is b. `outputs` is the matrix from x to all the variables, in C order.
    """

    def __init__(self, problem: Any, parameters: Any, variables: Any, solver: str) -> None:
        scope = require("cvxpy.utilities.scopes", "cvxpy").quad_form_dpp_scope
        with nullcontext() if problem.is_dpp() else scope(), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # advice on speed, about work that is done once
            try:
                data, chain, _ = problem.get_problem_data(solver, enforce_dpp=True)
            except require("cvxpy", "cvxpy").error.DPPError as error:
                raise InputError(_NOT_DPP) from error
        self.program = program = data["param_prob"]
        self.n, dims = int(program.x.size), data["dims"]
        self.m = program.A.shape[0] // (self.n + 1) if program.A is not None else 0
        self.equalities, self.is_qp = int(dims.zero), dims.zero + dims.nonneg == self.m
        is_socp = dims.zero + dims.nonneg + sum(dims.soc) == self.m
        self.cones = tuple(map(int, dims.soc)) if is_socp else ()  # if all are of second order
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
        lowered = require("cvxpy.reductions.cvx_attr2constr", "cvxpy").lower_value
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
        recover = require("cvxpy.reductions.cvx_attr2constr", "cvxpy").recover_value_for_leaf
        full = recover(x, index.reshape(own.shape, order="F"), project=False)
        full = full.toarray() if sparse.issparse(full) else np.asarray(full)
        return np.asarray(full.ravel().round() - 1, np.int64)


def checked_copy(problem: Any, parameters: Any, variables: Any) -> Any:
    """The same problem, with a cache of its own."""
    cvxpy = require("cvxpy", "cvxpy")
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
