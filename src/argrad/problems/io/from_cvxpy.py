"""CVXPY problems, over exactly the user's variables.

CVXPY's own reductions add, drop and reorder variables. So each expression is copied onto plain
stand-ins, and its coefficients are its gradient there.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from argrad._runtime.answers import Floats
from argrad.errors import InputError
from argrad.problems.io.parts import Parts, matrix_of, refuse

if TYPE_CHECKING:
    from cvxpy import Expression, Problem, Variable
    from scipy.sparse import csr_array

# The range of `constraint.expr`.
_RANGES = {
    "Equality": (0.0, 0.0),
    "Zero": (0.0, 0.0),
    "Inequality": (-np.inf, 0.0),
    "NonPos": (-np.inf, 0.0),
    "NonNeg": (0.0, np.inf),
}


def of_cvxpy(problem: Problem) -> Parts:
    import cvxpy
    from scipy import sparse

    variables, objective = problem.variables(), problem.objective.expr
    if not variables:
        raise InputError("The model has no variables.")
    lower, upper, integer = np.concatenate([_domain(x) for x in variables], axis=1)
    coefficients = _Coefficients(variables)
    symmetric = [x == x.T for x in variables if x.attributes["symmetric"] and x.ndim == 2]
    blocks, sides = [matrix_of([], len(lower))], [np.empty((2, 0))]
    row_names: list[str] = []
    for place, constraint in enumerate([*problem.constraints, *symmetric]):
        kind, where = type(constraint).__name__, f"constraint {place}"
        if kind not in _RANGES:
            refuse(f"the {kind} {where}")
        _check_affine(constraint.expr, where)
        matrix, constant = coefficients(constraint.expr, where)
        side = np.array([np.where(np.isinf(b), b, -constant) for b in _RANGES[kind]])
        # CVXPY holds x >= 5 as 5 - x <= 0, but whoever sets its side by name means the 5.
        is_turned = constraint.label and constraint.args[1:] and constraint.args[0].is_constant()
        blocks.append(-matrix if is_turned else matrix)
        sides.append(0.0 - side[::-1] if is_turned else side)
        entries = np.reshape(_entries(constraint.label or "", constraint.shape), constraint.shape)
        row_names += [name if constraint.label else "" for name in entries.ravel("F").tolist()]
    _check_affine(objective, "the objective")
    costs, offset = None, 0.0
    if all(parameter.value is not None for parameter in objective.parameters()):
        matrix, (offset,) = coefficients(objective, "the objective")
        costs = matrix.toarray()[0]
    return Parts(
        [name for x in variables for name in _entries(x.name(), x.shape)],
        (lower, upper),
        integer,
        sparse.vstack(blocks),
        np.hstack(sides),
        isinstance(problem.objective, cvxpy.Maximize),
        costs,
        offset,
        row_names,
    )


def _entries(name: str, shape: tuple[int, ...]) -> list[str]:
    return [f"{name}[{','.join(map(str, at))}]" if at else name for at in np.ndindex(shape)]


def _check_affine(expression: Expression, where: str) -> None:
    if expression.is_complex():
        refuse(f"complex numbers in {where}", "Use real ones")
    if not expression.is_affine():
        # The arguments of an indicator are constraints, which have no curvature.
        while inner := [
            x for x in expression.args if hasattr(x, "curvature") and not x.is_affine()
        ]:
            expression = inner[0]
        refuse(
            f"the non-affine atom {type(expression).__name__} in {where}",
            "If it is piecewise linear, like abs or max, give it a variable and linear constraints",
        )


def _value(expression: Expression, where: str) -> Floats:
    for parameter in expression.parameters():
        if parameter.value is None:
            raise InputError(
                f"The Parameter {parameter.name()} in {where} has no value. Give it one: only the "
                "objective may be left open."
            )
    return _dense(expression.value)


def _dense(value: Any) -> Floats:
    return np.asarray(value.toarray() if hasattr(value, "toarray") else value, dtype=float)


def _domain(x: Variable) -> Floats:
    """The lower bounds, upper bounds and integrality of a variable's entries."""
    attributes = x.attributes
    for key in ("complex", "imag", "hermitian", "PSD", "NSD"):
        if attributes[key]:
            refuse(f"the {key} variable {x.name()}")
    if attributes["symmetric"] and x.ndim > 2:
        refuse(f"the stack of symmetric matrices {x.name()}", "State the symmetry as constraints")
    shape = x.shape or (1,)
    bounds: Any = x.bounds or (-np.inf, np.inf)
    lower, upper = (
        np.broadcast_to(
            _value(b, f"the bounds of {x.name()}") if hasattr(b, "parameters") else _dense(b), shape
        )
        for b in bounds
    )

    def marked(index: Any) -> NDArray[np.bool_]:
        mask = np.zeros(shape, dtype=bool)
        if len(index):
            mask[tuple(index)] = True
        return mask

    def discrete(given: Any) -> NDArray[np.bool_]:
        """True, False, a list of entries, or a tuple with the positions along each axis."""
        if isinstance(given, bool):
            return np.full(shape, given)
        return marked(given if isinstance(given, tuple) else np.transpose(given))

    binary, zero = discrete(attributes["boolean"]), np.zeros(shape, dtype=bool)
    if attributes["diag"]:
        zero = ~np.eye(shape[-1], dtype=bool)
    elif attributes["sparsity"]:
        zero = ~marked(attributes["sparsity"])
    lower = np.maximum(lower, np.where(binary | zero | x.is_nonneg(), 0.0, -np.inf))
    upper = np.minimum(upper, np.where(zero | x.is_nonpos(), 0.0, np.where(binary, 1.0, np.inf)))
    return np.reshape([lower, upper, binary | discrete(attributes["integer"])], (3, -1))


class _Coefficients:
    """Gives (A, b) such that an affine expression is A @ x + b, with x in C order."""

    def __init__(self, variables: list[Variable]) -> None:
        import cvxpy

        self.stand_ins = {id(x): cvxpy.Variable(x.shape) for x in variables}
        self.columns, self.width = {}, 0
        for x in self.stand_ins.values():
            self.columns[x.id] = self.width + np.arange(x.size).reshape(x.shape)
            self.width += x.size
        self.probe = np.random.default_rng(0).uniform(1, 2, self.width)

    def _copy(self, expression: Expression) -> Any:
        if not expression.args:
            return self.stand_ins.get(id(expression), expression)
        args, kind = [self._copy(x) for x in expression.args], type(expression).__name__
        if kind == "real":  # it has no gradient
            return args[0]
        copy: Any = expression.copy(args)
        # The value of upper_tri lacks an axis of its shape, and would broadcast wrongly.
        return copy.reshape(copy.shape, order="F") if kind == "upper_tri" else copy

    def __call__(self, expression: Expression, where: str) -> tuple[csr_array, Floats]:
        from scipy import sparse

        expression = self._copy(expression)

        def at(point: Floats) -> Floats:
            for x in expression.variables():
                x.value = point[self.columns[x.id]]
            return _value(expression, where).ravel(order="F")

        constant, probed = at(np.broadcast_to(0.0, self.width)), at(self.probe)
        matrix = sparse.csr_array((expression.size, self.width))
        for x, gradient in expression.grad.items():  # in Fortran order, a row for each entry of x
            part = sparse.coo_array(
                gradient if sparse.issparse(gradient) else np.array(gradient, ndmin=2)
            )
            columns = self.columns[x.id].ravel(order="F")[part.row]
            matrix += sparse.csr_array((part.data, (part.col, columns)), shape=matrix.shape)
        # A few atoms pass for affine without being so, or have a wrong gradient.
        rows = ~np.isinf(constant)
        error = np.abs((matrix @ self.probe + constant)[rows] - probed[rows])
        if not (error <= 1e-6 * (abs(matrix) @ self.probe + np.abs(constant) + 1)[rows]).all():
            refuse(f"NaN or an atom without linear coefficients in {where}")
        return matrix, constant
