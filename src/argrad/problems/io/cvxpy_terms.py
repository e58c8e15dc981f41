"""The coefficients of CVXPY's affine expressions, over exactly the variables that are given.

CVXPY's own matrices add, drop and reorder variables. So each expression is copied onto plain
stand-ins, and its coefficients are its gradient there.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from argrad._runtime.answers import Floats, Integers
from argrad.errors import InputError
from argrad.problems.io.parts import refuse

if TYPE_CHECKING:
    from cvxpy import Expression, Parameter, Variable
    from scipy.sparse import csr_array

_GROUPS = 17  # of entries that are probed together; prime, so that it divides no period
_HUGE = 2.0**200  # a Parameter this large swamps what is added to it, and scales without rounding


def replaced(node: Any, by_id: Mapping[int, Any]) -> Any:
    """A copy of an expression or a constraint, with stand-ins for some parts, by their `id()`."""
    if id(node) in by_id or not node.args:
        return by_id.get(id(node), node)
    args, kind = [replaced(x, by_id) for x in node.args], type(node).__name__
    if kind == "real":  # it has no gradient
        return args[0]
    copy: Any = node.copy(args)
    # The value of upper_tri lacks an axis of its shape, and would broadcast wrongly.
    return copy.reshape(copy.shape, order="F") if kind == "upper_tri" else copy


def value_of(expression: Expression, where: str) -> Floats:
    for parameter in expression.parameters():
        if parameter.value is None:
            raise InputError(
                f"The Parameter {parameter.name()} in {where} has no value. Give it one: only "
                "one that multiplies variables in the objective, and nothing else, is predicted."
            )
    return dense(expression.value)


def dense(value: Any) -> Floats:
    return np.asarray(value.toarray() if hasattr(value, "toarray") else value, dtype=float)


class Coefficients:
    """Gives (A, b) such that an affine expression is A @ x + b, with x in C order."""

    def __init__(self, variables: Sequence[Variable]) -> None:
        import cvxpy

        self.stand_ins = {id(x): cvxpy.Variable(x.shape) for x in variables}
        self.columns, self.width = {}, 0
        for x in self.stand_ins.values():
            self.columns[x.id] = self.width + np.arange(x.size).reshape(x.shape)
            self.width += x.size
        self.probe = np.random.default_rng(0).uniform(1, 2, self.width)

    def __call__(self, expression: Expression, where: str) -> tuple[csr_array, Floats]:
        from scipy import sparse

        expression = replaced(expression, self.stand_ins)

        def at(point: Floats) -> Floats:
            for x in expression.variables():
                x.value = point[self.columns[x.id]]
            return value_of(expression, where).ravel(order="F")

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

    def bilinear(
        self, objective: Expression, parameters: Sequence[Parameter]
    ) -> tuple[csr_array, Floats]:
        """(M, c) such that the objective is (M @ p + c) @ [*x, 1], with p in C order too."""
        import cvxpy
        from scipy import sparse

        def costs(given: Parameter | None, values: Any = None) -> Floats:
            own = {id(p): cvxpy.Constant(np.zeros(p.shape)) for p in parameters}
            if given is not None:
                own[id(given)] = cvxpy.Constant(np.reshape(values, given.shape))
            matrix, constant = self(replaced(objective, own), "the objective")
            return np.append(matrix.toarray(), constant)

        def block(p: Parameter, at: Integers) -> csr_array:
            """The part of M that the entries `at` of p have."""

            def slope(values: Any) -> Floats:
                own = np.zeros(p.size)
                own[at] = _HUGE * values
                return (costs(p, own) - base) / _HUGE

            # If each cost has one of them, then two probes find it, and a third confirms that.
            sums, other = slope(1.0), np.random.default_rng(0).uniform(1, 2, len(at))
            (rows,) = sums.nonzero()
            found = slope(np.arange(len(at)))[rows] / sums[rows] if at[1:].size else 0 * rows
            columns = at[np.clip(np.rint(found), 0, len(at) - 1).astype(int)]
            guess = sparse.csr_array((sums[rows], (rows, columns)), (len(base), p.size))
            if len(at) == 1 or np.allclose(guess[:, at] @ other, slope(other), 1e-13, 0):
                return guess
            step = min(len(at), _GROUPS)
            return sum(block(p, at[start::step]) for start in range(step))

        base = costs(None)
        blocks = [block(p, np.arange(p.size)) for p in parameters]
        return sparse.hstack([sparse.csr_array((len(base), 0)), *blocks], "csr"), base
