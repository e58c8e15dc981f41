"""A MILP from a model of another library. None is imported before one of its models arrives."""

from collections.abc import Callable, Sequence
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

from argrad.errors import InputError
from argrad.problems._milp import MILP
from argrad.problems.io.from_cvxpy import of_cvxpy
from argrad.problems.io.parts import Parts, matrix_of, of_highs, refuse

_GUROBI_EXTRAS = {
    "NumQNZs": "a quadratic objective",
    "NumQConstrs": "a quadratic constraint",
    "NumSOS": "an SOS constraint",
    "NumPWLObjVars": "a piecewise-linear objective",
    "NumScenarios": "several scenarios",
    "IsMultiObj": "a list of objectives (setObjectiveN)",
}
_SCIP_PLUGINS = {"constraints": "constraint handler", "pricers": "pricer", "benders": "Benders"}
_PYOMO_PLAIN = {
    *("Block", "Var", "Constraint", "Objective", "Expression", "Param", "Set", "SetOf", "RangeSet"),
    *("Suffix", "BuildAction", "BuildCheck", "BooleanVar", "Port", "ExternalFunction"),
}


def from_model(model: object, *, time_limit: float | None = None, gap: float = 0.0) -> MILP:
    """The MILP of another library's model, as it is now. Whatever is not linear is refused.

    Args:
        model: Of CVXPY, highspy, PySCIPOpt, gurobipy, Pyomo or PuLP, with n variables.
        time_limit: Seconds for each solve, as in `MILP`.
        gap: The relative optimality gap, as in `MILP`.

    Returns:
        A `MILP` for costs `(..., n)` in the order of its `names`. Its `costs` and `offset` are the
        model's objective.

    Example:
        >>> import cvxpy as cp
        >>> x = cp.Variable(2, boolean=True, name="x")
        >>> problem = ag.problems.from_model(cp.Problem(cp.Maximize(x[0]), [cp.sum(x) <= 1]))
        >>> problem.solve([1.0, 3.0])
        array([0., 1.])
    """
    for kind in type(model).__mro__:
        if adapter := _ADAPTERS.get((kind.__module__.partition(".")[0], kind.__name__)):
            return adapter(model).problem(time_limit, gap)
    known = ", ".join(".".join(key) for key in _ADAPTERS)
    raise InputError(
        f"from_model takes one of {known}, not {type(model).__name__}. For a file, use read."
    )


def _of_gurobi(model: Any) -> Parts:
    model.update()  # as optimize does; until then Gurobi hides edits, even from a copy
    for attribute, what in _GUROBI_EXTRAS.items():
        if model.getAttr(attribute):
            refuse(what)
    for general in model.getGenConstrs():
        codes = import_module("gurobipy").GRB
        labels = {getattr(codes, key): key for key in dir(codes) if key.startswith("GENCONSTR_")}
        kind = labels[general.GenConstrType].removeprefix("GENCONSTR_").lower()
        refuse(f"the {kind} constraint {general.GenConstrName}")
    if model.Params.LazyConstraints:
        refuse("lazy constraints from a callback (LazyConstraints=1)", "Add them all, and unset it")
    names, types, lower, upper, costs, senses, rhs = map(
        model.getAttr, ("VarName", "VType", "LB", "UB", "Obj", "Sense", "RHS")
    )
    for kind, word in {"S": "continuous", "N": "integer"}.items():
        if kind in types:
            refuse(f"the semi-{word} variable {names[types.index(kind)]}")
    kinds, (lower, upper) = np.array(types, "U1"), np.array([lower, upper])
    return Parts(
        names,
        np.where(kinds == "B", [np.maximum(lower, 0), np.minimum(upper, 1)], [lower, upper]),
        kinds != "C",
        model.getA() if rhs else matrix_of([], len(names)),
        _sides(rhs, senses, at_most="<", at_least=">"),
        model.ModelSense < 0,
        costs,
        model.ObjCon,
        model.getAttr("ConstrName"),
    )


@cache
def _usual_parameters() -> frozenset[str]:
    return frozenset(import_module("pyscipopt").Model().getParams())


def _of_scip(model: Any) -> Parts:
    """The original problem, whatever presolving has made of it."""
    # A plug-in needs no constraint to change the feasible set, but it always has parameters.
    for key in model.getParams().keys() - _usual_parameters():
        group, _, rest = key.partition("/")
        if group in _SCIP_PLUGINS:
            refuse(f"the {_SCIP_PLUGINS[group]} plug-in {rest.rpartition('/')[0]}")
    # SCIP lists variables by type.
    variables = sorted(model.getVars(transformed=False), key=lambda x: x.getIndex())
    column = {x.getIndex(): j for j, x in enumerate(variables)}
    constraints, rows = model.getConss(transformed=False), []
    for row in constraints:
        if not row.isLinearType():
            refuse(f"the {row.getConshdlrName()} constraint {row.name}")
        if not row.isChecked():
            refuse(f"the constraint {row.name} with check=False", "Remove it, or have it checked")
        members = model.getConsVars(row) or []
        places: list[Any] = [column.get(x.getIndex()) for x in members]
        if None in places:
            name = members[places.index(None)].name
            refuse(f"the negated variable {name} in {row.name}", "Write it as 1 - x")
        rows.append(zip(places, model.getConsVals(row) or [], strict=True))
    return Parts(
        [x.name for x in variables],
        ([x.getLbOriginal() for x in variables], [x.getUbOriginal() for x in variables]),
        [x.vtype() != "CONTINUOUS" for x in variables],
        matrix_of(rows, len(variables)),
        ([model.getLhs(row) for row in constraints], [model.getRhs(row) for row in constraints]),
        model.getObjectiveSense() == "maximize",
        [x.getObj() for x in variables],
        model.getObjoffset(original=True),
        [row.name for row in constraints],
    )


def _of_pulp(model: Any) -> Parts:
    if model.has_sos() if hasattr(model, "has_sos") else model.sos1 or model.sos2:
        refuse("an SOS constraint")
    # A solve leaves __dummy, held at 0, in a model whose objective had no variable.
    variables = [x for x in model.variables() if x.name != "__dummy"]
    # PuLP 4 makes a new object at each mention of a variable, with the same hash.
    column = {hash(x): j for j, x in enumerate(variables)}

    def terms(expression: Any) -> list[tuple[int, float]]:
        return [(column[hash(x)], a) for x, a in expression.items() if x.name != "__dummy"]

    rows = model.constraints() if callable(model.constraints) else list(model.constraints.values())
    objective = import_module("pulp").lpSum([] if model.objective is None else [model.objective])
    return Parts(
        [x.name for x in variables],
        ([x.lowBound for x in variables], [x.upBound for x in variables]),
        [x.cat != "Continuous" for x in variables],
        matrix_of([terms(row) for row in rows], len(variables)),
        _sides([-row.constant for row in rows], [row.sense for row in rows], -1, 1),
        model.sense < 0,
        matrix_of([terms(objective)], len(variables)).toarray()[0],
        objective.constant,
        [row.name for row in rows],
    )


def _of_pyomo(model: Any) -> Parts:
    core, standard = import_module("pyomo.core"), import_module("pyomo.repn")
    if not model.parent_component().is_constructed():
        raise InputError("The Pyomo model is abstract. Pass model.create_instance(data).")

    def active(kind: Any) -> list[Any]:
        return list(model.component_data_objects(kind, active=True))

    for component in model.component_objects(active=True):
        kind = component.ctype.__name__
        if kind not in _PYOMO_PLAIN and active(component.ctype):
            refuse(f"the {kind} {component.name}", "Deactivate it, or transform it to linear rows")
    objectives, constraints = active(core.Objective), active(core.Constraint)
    if len(objectives) > 1:
        refuse(f"several objectives ({', '.join(x.name for x in objectives)})", "Keep one active")
    columns: dict[int, tuple[int, Any]] = {}

    def column(x: Any) -> int:
        """A Reference lists a variable again, and a row may use one of an inactive block."""
        return columns.setdefault(id(x), (len(columns), x))[0]

    for x in active(core.Var):
        column(x)

    def linear(owner: Any, expression: Any) -> tuple[list[tuple[int, float]], float]:
        try:
            form = standard.generate_standard_repn(expression, quadratic=False)
        except ValueError as error:
            raise InputError(f"{owner.name} cannot be evaluated: {error}") from error
        if not form.is_linear():
            refuse(f"a quadratic or other nonlinear term in {owner.name}")
        places = map(column, form.linear_vars)
        return list(zip(places, form.linear_coefs, strict=True)), form.constant

    costs, offset = linear(objectives[0], objectives[0].expr) if objectives else ([], 0.0)
    rows, lower, upper = [], [], []
    for row in constraints:
        terms, constant = linear(row, row.body)
        rows.append(terms)
        lower.append(None if row.lb is None else row.lb - constant)
        upper.append(None if row.ub is None else row.ub - constant)
    variables = [x for _, x in columns.values()]
    for x in variables:
        if x.fixed and x.value is None:
            raise InputError(f"{x.name} is fixed, but has no value. Give it one.")
        if not (x.fixed or x.is_integer() or x.is_continuous()):
            refuse(f"the variable {x.name} with the domain {x.domain}")
    return Parts(
        [x.name for x in variables],
        [[x.value if x.fixed else x.bounds[side] for x in variables] for side in (0, 1)],
        [x.is_integer() and not x.fixed for x in variables],
        matrix_of(rows, len(variables)),
        (lower, upper),
        bool(objectives) and not objectives[0].is_minimizing(),
        matrix_of([costs], len(variables)).toarray()[0],
        offset,
        [row.name for row in constraints],
    )


def _sides(
    rhs: Sequence[float], senses: Sequence[object], at_most: object, at_least: object
) -> list[list[float | None]]:
    return [
        [None if sense == open_side else b for b, sense in zip(rhs, senses, strict=True)]
        for open_side in (at_most, at_least)
    ]


_ADAPTERS: dict[tuple[str, str], Callable[[Any], Parts]] = {
    ("cvxpy", "Problem"): of_cvxpy,
    ("highspy", "Highs"): of_highs,
    ("pyscipopt", "Model"): _of_scip,
    ("gurobipy", "Model"): _of_gurobi,
    ("pyomo", "BlockData"): _of_pyomo,
    ("pulp", "LpProblem"): _of_pulp,
}
