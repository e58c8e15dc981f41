"""CVXPY's canonical form of a problem, as arrays that are affine in the parameters."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from argrad._runtime.answers import Floats
from argrad.argmin._affine import Terms, offsets
from argrad.argmin._attributes import is_symmetric
from argrad.argmin._cvxpy_internals import read_tensors
from argrad.errors import InputError, require

if TYPE_CHECKING:
    from cvxpy import Constraint, Expression, Parameter, Problem, Variable

_NOT_DPP = (
    "The problem breaks CVXPY's DPP rules. Pass a product of parameters as one parameter, and "
    "write quad_form(x - p, F.T @ F) as sum_squares(F @ (x - p))."
)
_STEP = 2.0**40  # of a probe: so long that the rounding of the constant terms does not show


class Canonical:
    """Minimise x'Px / 2 + q'x, with Ax + b in Clarabel's cones: zero, nonnegative, then others.

    The last column of `A` is b. The variables, in C order, are `outputs` times x plus `duals` times
    the multipliers of the rows.
    """

    def __init__(
        self, problem: Problem, parameters: Sequence[Parameter], variables: Sequence[Variable]
    ) -> None:
        cvxpy = require("cvxpy", "cvxpy")
        _check_convex(problem)
        # The rows of one more constraint tell where CVXPY has put the variables, and those in which
        # a shift of a constraint shows tell where it has put that.
        self.starts, places, own = offsets(parameters), offsets(variables), problem.variables()
        marker, shift = cvxpy.Parameter(places[-1]), cvxpy.Parameter(places[-1])
        shifts, entries = dict[int, Any](), []
        for x, start in zip(variables, places, strict=False):
            is_primal = any(x is other for other in own)
            entries.append(x.reshape((x.size,), order="C") if is_primal else np.zeros(x.size))
            shifts[x.id] = shifts.get(x.id, 0) + shift[start : start + x.size].reshape(x.shape, "C")
        constraints = [_shifted(one, shifts) for one in problem.constraints]
        marked = cvxpy.Problem(problem.objective, [*constraints, cvxpy.hstack(entries) == marker])
        leaves = [*parameters, marker, shift]
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # advice on speed, about work that is done once
            try:
                data = marked.get_problem_data("CLARABEL", enforce_dpp=True)[0]
            except cvxpy.DPPError as error:
                raise InputError(_NOT_DPP) from error
            try:
                P, q, A = read_tensors(marked, leaves)
            except (ImportError, AttributeError, KeyError, TypeError):
                P, q, A = _probe(*copy.deepcopy((marked, leaves)))
        (m, n), self.dims, last = data["A"].shape, data["dims"], self.starts[-1]
        marks = A.only((A.source >= last) & (A.source < last + places[-1]))
        marks = marks.only(np.argsort(marks.source))
        found = A.block(marks.row, np.arange(n), -1 / marks.weight)
        self.outputs = sparse.csr_array((found.weight, found[:2]), (places[-1], n))
        A = A.block(np.setdiff1d(np.arange(m), marks.row), np.arange(n + 1))
        entry = A.source - last - places[-1]
        is_shift = (entry >= 0) & (entry < places[-1])
        listed = A.weight[is_shift], (entry[is_shift], A.row[is_shift])
        self.duals, A = sparse.csr_array(listed, (places[-1], m - places[-1])), A.only(~is_shift)
        self.P, self.q, self.A = (x._replace(source=np.minimum(x.source, last)) for x in (P, q, A))
        self.n, self.m, self.equalities = n, m - len(marks.row), self.dims.zero - len(marks.row)
        curved = m - self.dims.zero - self.dims.nonneg
        self.is_qp = not curved
        # The lengths of the other cones, if all are of second order.
        self.cones = tuple(map(int, self.dims.soc)) if sum(self.dims.soc) == curved else ()
        is_used = np.isin(found.column, np.concatenate((P.row, q.row, A.column)))
        owners = np.searchsorted(places, np.r_[found.row[is_used], entry[is_shift]], "right") - 1
        for i in np.setdiff1d(np.arange(len(variables)), owners):
            name = variables[i].name()
            raise InputError(f"The variable {name} has no effect on the problem: leave it out.")


def _shifted(constraint: Constraint, shifts: dict[int, Expression]) -> Any:
    """With its arguments shifted, so that each unit of a shift gains the dual variable's value."""
    cvxpy, duals = require("cvxpy", "cvxpy"), constraint.dual_variables
    sign = -1 if isinstance(constraint, cvxpy.Zero | cvxpy.NonPos) else 1
    arguments = list(constraint.args)
    for at, dual in enumerate(duals, len(arguments) - len(duals)):  # of <= and ==, the right side
        if dual.id in shifts:
            arguments[at] = arguments[at] + sign * shifts[dual.id]
    return constraint.copy(arguments)


def _probe(problem: Problem, parameters: Sequence[Parameter]) -> list[Terms]:
    """As `read_tensors`, by the documented API: one evaluation for each entry of a parameter."""

    def evaluate() -> sparse.csr_array:
        """P and q, above A and b."""
        data = problem.get_problem_data("CLARABEL")[0]
        q, b = data["c"][:, None], data["b"][:, None]
        P = data.get("P", sparse.csr_array((len(q), len(q))))
        return sparse.block_array([[P, q], [-data["A"], b]], format="csr")

    def terms(matrix: sparse.csr_array, source: int) -> Terms:
        listed = matrix.tocoo()
        row, column = np.array(listed.coords, np.int64)
        found = Terms(row, column, np.full(listed.nnz, source), listed.data)
        return found.only(~np.isnan(found.weight) & (found.weight != 0))  # inf - inf is no change

    starts, origins = offsets(parameters), [_project(p, np.zeros(p.shape)) for p in parameters]
    for p, origin in zip(parameters, origins, strict=True):
        p.value = origin
    constant, parts = evaluate(), []
    for p, origin, start in zip(parameters, origins, starts, strict=False):
        is_definite = p.attributes["PSD"] or p.attributes["NSD"]
        sign = -1 if p.is_nonpos() or p.attributes["NSD"] else 1
        # Far enough inside the cone that a step off the diagonal stays there.
        p.value = base = origin + (4 * sign * _STEP * np.eye(p.shape[-1]) if is_definite else 0)
        before = evaluate()
        for entry, value, length in _steps(p, base, sign):
            p.value = value
            parts.append(terms(slope := (evaluate() - before) / length, start + entry))
            if origin.flat[entry]:
                slope.data[np.isnan(slope.data)] = 0
                constant = constant - origin.flat[entry] * slope
        p.value = origin
    whole = Terms(*map(np.concatenate, zip(*parts, terms(constant, starts[-1]), strict=True)))
    x, (height, width) = np.arange(constant.shape[1] - 1), constant.shape
    rows = np.arange(len(x), height)
    return [whole.block(x, x), whole.block(x, x[-1:] + 1), whole.block(rows, np.arange(width))]


def _steps(p: Parameter, base: Floats, sign: int) -> Iterator[tuple[int, Floats, float]]:
    """For each entry that the attributes let move: its index, a valid value, and the distance."""
    for entry in range(p.size):
        step = np.zeros(p.shape)
        step.flat[entry] = sign * _STEP
        step = step + step.mT if is_symmetric(p) else step
        for value in (_project(p, base + step), _project(p, base - step)):
            if length := (value - base).sum():
                yield entry, value, length
                break


def _project(p: Parameter, value: Floats) -> Floats:
    projected = p.project(value, strict=False)
    return np.asarray(projected.toarray() if sparse.issparse(projected) else projected, float)


def checked_outputs(
    problem: Problem, parameters: Sequence[Parameter], variables: Sequence[Variable | Constraint]
) -> list[Variable]:
    """The variables, with each constraint as its dual variable."""
    if not isinstance(problem, require("cvxpy", "cvxpy").Problem):
        raise InputError(f"Expected a cvxpy.Problem, not {type(problem).__name__}.")
    duals = [x for one in problem.constraints for x in (one, *one.dual_variables)]
    for name, given in (("parameters", parameters), ("variables", variables)):
        own = {id(leaf): leaf.name() for leaf in getattr(problem, name)()}
        ids = [id(leaf) for leaf in given] if isinstance(given, list | tuple) else []
        if name == "parameters":
            fits, share = sorted(ids) == sorted(own), "each once"
        else:
            fits, share = set(ids) <= {*own, *map(id, duals)}, "or its constraints, for their duals"
        if not ids or not fits:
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
    outputs = [getattr(x, "dual_variables", [x]) for x in variables]
    if any(len(parts) > 1 for parts in outputs):
        raise InputError(
            "A cone constraint has a dual variable for each of its arguments. Pass those that you "
            "want, such as *constraint.dual_variables."
        )
    return [x for (x,) in outputs]


def _check_convex(problem: Problem) -> None:
    if not problem.is_dcp():
        remedy = "pass gp=True, as it is geometric" if problem.is_dgp() else "see problem.is_dcp()"
        raise InputError(f"The problem is not convex by CVXPY's DCP rules: {remedy}.")
    if not problem.is_dpp() and not problem.is_dpp(quad_form_dpp="qp"):  # type: ignore[call-arg]
        raise InputError(_NOT_DPP)
