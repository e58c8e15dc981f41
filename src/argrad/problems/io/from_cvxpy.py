"""CVXPY problems: the user's variables, and then any helpers that restate the atoms."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from argrad._runtime.answers import Floats
from argrad.errors import InputError
from argrad.problems.io.cvxpy_atoms import RANGES, Square, linear_objective, linear_rows, predicted
from argrad.problems.io.cvxpy_terms import Coefficients, dense, replaced, value_of
from argrad.problems.io.parts import Parts, matrix_of, refuse

if TYPE_CHECKING:
    from cvxpy import Constraint, Parameter, Problem, Variable
    from scipy.sparse import csr_array

_MOST_PRODUCTS = 2_000_000  # entries of a square that is multiplied out


def of_cvxpy(problem: Problem, predict: Any = None) -> Parts:
    import cvxpy
    from scipy import sparse

    if not (own := problem.variables()):
        raise InputError("The model has no variables.")
    for x in own:
        _domain(x)  # which refuses some kinds, before a reduction stumbles on them
    parameters, goal = predicted(problem, predict), problem.objective.expr
    sign = -1 if isinstance(problem.objective, cvxpy.Maximize) else 1
    is_open = any(p.value is None for p in goal.parameters())
    if is_open and predict is not None and not parameters and goal.is_affine():
        goal = None  # the caller's costs are the whole objective
    objective = cvxpy.Constant(0) if goal is None else _settled(goal, "the objective", parameters)
    objective, squares, helper_rows = linear_objective(objective, sign)
    symmetric = [x == x.T for x in own if x.attributes["symmetric"] and x.ndim == 2]
    rows: list[tuple[Constraint, str, str]] = []
    for place, constraint in enumerate([*problem.constraints, *symmetric]):
        where = f"constraint {place}"
        *others, last = linear_rows(_settled(constraint, where), where)
        rows.append((last, constraint.label or "", where))
        helper_rows += others
    squares, helper_rows = _multiplied_out(squares, helper_rows, own)
    rows += [(row, "", "an atom") for row in helper_rows]
    used: list[Any] = [
        objective,
        *helper_rows,
        *[row for row, *_ in rows],
        *[x.argument for x in squares],
    ]
    found = {id(x): x for x in (*own, *[x for part in used for x in part.variables()])}
    stand_ins = {id(x.stand_in): x.stand_in for x in squares}
    variables = [x for key, x in found.items() if key not in stand_ins]
    lower, upper, integer = np.concatenate([_domain(x) for x in variables], axis=1)
    coefficients, n = Coefficients(variables), len(lower)
    matrix, sides, row_names = _rows(rows, coefficients)
    mapping, base = Coefficients([*variables, *stand_ins.values()]).bilinear(objective, parameters)
    quadratic, linear, constant = _quadratic(squares, base[n:-1], coefficients)
    names = [name for x in own for name in _entries(x.name(), x.shape)]
    k, fixed, offset = len(names), base[:n] + linear, base[-1] + constant
    parts = Parts(
        [*names, *_entries("helper", (n - k,))],
        *((lower, upper), integer, matrix, sides, sign < 0),
        *(None if goal is None else fixed, offset, row_names, quadratic),
    )
    view = {"constant": offset, "blocks": [(x.name(), x.shape) for x in own]}
    if parameters:
        return _predicting(parts, parameters, mapping[:n], mapping[[-1]], view)
    if n == k and not linear.any():
        return parts
    shown = sparse.eye_array(n, k)
    fixed = np.append(linear[:k], fixed[k:])
    view |= {"mapping": shown, "fixed": fixed, "costs": base[:k], "names": names}
    return parts._replace(mapped=view)


def _predicting(
    parts: Parts, parameters: list[Parameter], mapping: csr_array, alone: csr_array, view: Any
) -> Parts:
    """`alone` has what the Parameters multiply besides variables."""
    from scipy import sparse

    if (
        mapping.nnz and (mapping.data < 0).all()
    ):  # the same problem, whose decisions are then not negated
        quadratic = None if parts.quadratic is None else -parts.quadratic
        parts = parts._replace(maximize=not parts.maximize, quadratic=quadratic)
        parts = parts._replace(costs=0.0 - parts.costs, offset=0.0 - parts.offset)
        mapping, alone = -mapping, -alone
    if alone.nnz:  # a variable that is held at 1
        mapping, n = sparse.vstack([mapping, alone], "csr"), len(parts.names) + 1
        parts = parts._replace(
            names=[*parts.names, "one"],
            bounds=np.column_stack([parts.bounds, [1, 1]]),
            integer=np.append(parts.integer, 0),
            costs=np.append(parts.costs, 0),
        )
        parts.matrix.resize((parts.matrix.shape[0], n))
        parts.quadratic.resize((n, n))
    fixed, values, first = parts.costs, None, parameters[0]
    if all(p.value is not None for p in parameters):
        values = np.concatenate([dense(p.value).ravel() for p in parameters])
    parts = parts._replace(costs=None if values is None else mapping @ values + fixed)
    (n, k), is_single = mapping.shape, len(parameters) == 1
    is_identity = n == k and not (mapping != sparse.eye_array(n)).nnz and not fixed.any()
    if is_identity and is_single and first.ndim < 2:
        return parts
    shape = (first.shape or (1,)) if is_single else (k,)
    names = None if is_single else [x for p in parameters for x in _entries(p.name(), p.shape)]
    view = view | {"mapping": mapping, "fixed": fixed, "shape": shape, "constant": parts.offset}
    costs = None if values is None else values.reshape(shape)
    return parts._replace(mapped=view | {"costs": costs, "names": names})


def _settled(node: Any, where: str, kept: Sequence[Parameter] = ()) -> Any:
    """With each Parameter at its present value, but for those that are `kept`."""
    import cvxpy

    rest = [p for p in node.parameters() if id(p) not in map(id, kept)]
    if any(leaf.is_complex() for leaf in (*node.parameters(), *node.constants())):
        refuse(f"complex numbers in {where}", "Use real ones")
    values = {id(p): cvxpy.Constant(value_of(p, where)) for p in rest}
    return replaced(node, values) if values else node


def _rows(
    rows: list[tuple[Constraint, str, str]], coefficients: Coefficients
) -> tuple[csr_array, Floats, list[str]]:
    """From each linear constraint, its label, and its place for a message."""
    from scipy import sparse

    blocks, sides = [matrix_of([], coefficients.width)], [np.empty((2, 0))]
    row_names: list[str] = []
    for constraint, label, where in rows:
        matrix, constant = coefficients(constraint.expr, where)
        side = np.array(
            [np.where(np.isinf(b), b, -constant) for b in RANGES[type(constraint).__name__]]
        )
        # CVXPY holds x >= 5 as 5 - x <= 0, but whoever sets its side by name means the 5.
        is_turned = label and constraint.args[1:] and constraint.args[0].is_constant()
        blocks.append(-matrix if is_turned else matrix)
        sides.append(0.0 - side[::-1] if is_turned else side)
        entries = np.reshape(_entries(label, constraint.shape), constraint.shape)
        row_names += [name if label else "" for name in entries.ravel("F").tolist()]
    return sparse.vstack(blocks, "csr"), np.hstack(sides), row_names


def _multiplied_out(
    squares: list[Square], rows: list[Constraint], own: list[Variable]
) -> tuple[list[Square], list[Constraint]]:
    """CVXPY gives a square's argument a helper variable. A small square is quicker without."""
    from scipy import sparse

    equations = {id(x.args[1]): x for x in rows if type(x).__name__ == "Equality"}
    for key in map(id, own):
        equations.pop(key, None)
    dropped = set()
    for place, square in enumerate(squares):
        equation = equations.get(id(square.argument))
        if equation is not None and equation.args[0].shape == square.argument.shape:
            inner, form = equation.args[0], sparse.csr_array(square.matrix) != 0
            matrix, _ = Coefficients(inner.variables())(inner, "the objective")
            counts = np.diff(matrix.indptr).astype(float)
            if min(counts @ form @ counts, matrix.shape[1] ** 2) <= _MOST_PRODUCTS + form.nnz:
                squares[place] = square._replace(argument=inner)
                dropped.add(id(equation))
    return squares, [x for x in rows if id(x) not in dropped]


def _quadratic(
    squares: list[Square], weights: Floats, coefficients: Coefficients
) -> tuple[csr_array, Floats, float]:
    """Q, q and r of their weighted sum x'Qx + q'x + r. The weights are in C order."""
    from scipy import sparse

    n = coefficients.width
    total, linear, constant = sparse.csr_array((n, n)), np.zeros(n), 0.0
    for stand_in, argument, matrix, owners in squares:
        own, weights = weights[: stand_in.size].reshape(stand_in.shape), weights[stand_in.size :]
        form = sparse.diags_array(own.ravel("F")[owners]) @ sparse.csr_array(matrix)
        a, b = coefficients(argument, "the objective")
        total, linear = total + a.T @ form @ a, linear + a.T @ ((form + form.T) @ b)
        constant += b @ form @ b
    return sparse.csr_array(total), linear, constant


def _entries(name: str, shape: tuple[int, ...]) -> list[str]:
    return [f"{name}[{','.join(map(str, at))}]" if at else name for at in np.ndindex(shape)]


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
            value_of(b, f"the bounds of {x.name()}") if hasattr(b, "parameters") else dense(b),
            shape,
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
