"""CVXPY's atoms, restated by its own reductions as linear rows and squares."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from argrad.errors import InputError
from argrad.problems.io.cvxpy_terms import replaced
from argrad.problems.io.parts import refuse

if TYPE_CHECKING:
    from cvxpy import Constraint, Expression, Parameter, Problem, Variable

# The range of `constraint.expr`.
RANGES = {
    "Equality": (0.0, 0.0),
    "Zero": (0.0, 0.0),
    "Inequality": (-np.inf, 0.0),
    "NonPos": (-np.inf, 0.0),
    "NonNeg": (0.0, np.inf),
}
_ALLOWED = "Atoms may be piecewise linear, and in the objective also quadratic"


class Square(NamedTuple):
    """A quadratic form in `argument`, for which `stand_in` stands in the objective."""

    stand_in: Variable
    argument: Expression
    matrix: Any
    owners: Any  # for each entry of the argument, its entry of the stand-in, in Fortran order


def predicted(problem: Problem, chosen: Any) -> list[Parameter]:
    """Those `chosen`, or else the Parameters that multiply variables and do nothing else.

    If any of those has no value, the others are settings.
    """
    objective = problem.objective.expr
    bounds = [b for x in problem.variables() for b in x.bounds or () if hasattr(b, "parameters")]
    elsewhere = {id(p) for part in (*problem.constraints, *bounds) for p in part.parameters()}
    costs = [p for p in objective.parameters() if id(p) not in elsewhere]
    if chosen is None:
        costs = [p for p in costs if _multiplies(objective, p) and _is_linear(objective, [p])]
        chosen = [p for p in costs if p.value is None] or costs
    chosen = list(chosen) if isinstance(chosen, list | tuple) else [chosen]
    if len({id(p) for p in chosen} & set(map(id, costs))) < len(chosen):
        raise InputError(
            "predict takes Parameters that are in the objective and in no constraint or bound, "
            f"each once, not {chosen!r}. For one in a constraint, see rhs= and TwoStage."
        )
    if not _is_linear(objective, chosen):
        raise InputError(
            f"The objective is not linear in {', '.join(p.name() for p in chosen)}. A prediction "
            "may multiply an affine expression, but no other prediction and no atom such as abs: "
            "give that a variable of its own. Name what is predicted with predict=."
        )
    return list(chosen)


def _has(node: Any, parameters: list[Parameter]) -> bool:
    return not set(map(id, parameters)).isdisjoint(map(id, node.parameters()))


def _adds(node: Any) -> bool:
    return type(node).__name__ in ("AddExpression", "Hstack", "Vstack", "Concatenate")


def _multiplies(node: Any, p: Parameter) -> bool:
    """Whether a product has p in one factor and a variable in another."""
    factors = [x for x in node.args if _has(x, [p])]
    if not _adds(node) and node.variables() and any(not x.variables() for x in factors):
        return True
    return any(_multiplies(x, p) for x in factors)


def _is_linear(node: Any, parameters: list[Parameter]) -> bool:
    import cvxpy

    if not _has(node, parameters):
        return True
    if node.is_affine():  # then swap the roles
        swap: dict[int, Any] = {id(x): cvxpy.Constant(np.ones(x.shape)) for x in node.variables()}
        swap |= {id(p): cvxpy.Variable(p.shape) for p in parameters}
        return bool(replaced(node, swap).is_affine())
    is_scaled = any(_has(x, parameters) and not x.variables() for x in node.args)
    is_passed_on = _adds(node) or (node.is_atom_affine() and not is_scaled)
    return is_passed_on and all(_is_linear(x, parameters) for x in node.args)


def linear_rows(constraint: Constraint, where: str) -> list[Constraint]:
    """Equivalent ones that are linear, with any helper variables. The last is its own."""
    import cvxpy
    from cvxpy.reductions.discrete2mixedint.valinvec2mixedint import Valinvec2mixedint

    kind, alone = type(constraint).__name__, cvxpy.Problem(cvxpy.Minimize(0), [constraint])
    if kind == "FiniteSet":
        rows = Valinvec2mixedint().apply(alone)[0].constraints
        return [row for own in rows for row in linear_rows(own, where)]
    if kind not in RANGES:
        refuse(f"the {kind} {where}")
    if constraint.expr.is_affine():
        return [constraint]
    return list(_reduced(alone, constraint.expr, where).constraints)


def linear_objective(
    objective: Expression, sign: int
) -> tuple[Expression, list[Square], list[Constraint]]:
    """An affine one, with stand-ins for its squares, and the rows of its helper variables.

    `sign` is 1 for a minimum, and -1 for a maximum.
    """
    import cvxpy

    if objective.is_affine():
        return objective, [], []
    objective = replaced(objective, dict(_squared_norms(objective)))
    reduced = _reduced(cvxpy.Problem(cvxpy.Minimize(sign * objective)), objective, "the objective")
    squares = dict(_squares(reduced.objective.expr))
    linear = replaced(reduced.objective.expr, {key: x.stand_in for key, x in squares.items()})
    return sign * linear, list(squares.values()), list(reduced.constraints)


def _squared_norms(node: Any) -> Any:
    """`norm(x) ** 2` is quadratic, but CVXPY would restate its root as a cone."""
    from cvxpy.atoms.affine.sum import sum as total
    from cvxpy.atoms.pnorm import Pnorm

    for x in node.args:
        is_norm = isinstance(x, Pnorm) and x.p == 2
        if is_norm and type(node).__name__.lower().startswith("power") and node.p.value == 2:
            yield id(node), total(x.args[0] ** 2, x.axis, x.keepdims)
        else:
            yield from _squared_norms(x)


def _squares(node: Any) -> Any:
    import cvxpy

    if type(node).__name__ != "SymbolicQuadForm":
        for x in node.args:
            yield from _squares(x)
        return
    argument = node.args[0]
    owners = np.arange(argument.size) % node.size
    for entry, block in enumerate(getattr(node, "block_indices", None) or ()):
        owners[block] = entry
    yield id(node), Square(cvxpy.Variable(node.shape), argument, node.P.value, owners)


def _reduced(problem: Problem, expression: Expression, where: str) -> Problem:
    from cvxpy.reductions.dcp2cone.dcp2cone import Dcp2Cone

    if not problem.is_dcp():
        refuse(f"an expression that is not convex by the rules of DCP in {where}")
    reduced: Problem = Dcp2Cone(quad_obj=True).apply(problem)[0]
    if not all(type(x).__name__ in RANGES and x.expr.is_affine() for x in reduced.constraints):
        allowed = "is_pwl" if problem.constraints else "is_qpwa"
        # The arguments of an indicator are constraints, which have no curvature.
        while inner := [x for x in expression.args if not getattr(x, allowed, lambda: True)()]:
            expression = inner[0]
        refuse(f"the atom {type(expression).__name__} in {where}", _ALLOWED)
    return reduced
