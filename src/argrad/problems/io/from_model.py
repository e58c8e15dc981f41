"""A problem from a model of another library, which is not imported before one arrives."""

from collections.abc import Callable, Sequence
from functools import cache
from importlib import import_module
from typing import Any, cast

import numpy as np

from argrad.errors import InputError
from argrad.problems._mapped import Mapped
from argrad.problems._milp import MILP
from argrad.problems.io import from_ortools
from argrad.problems.io.from_cvxpy import of_cvxpy
from argrad.problems.io.parts import Parts, in_order, matrix_of, of_highs, quadratic_of, refuse

_GUROBI_EXTRAS = {
    "NumQConstrs": "a quadratic constraint",
    "NumPWLObjVars": "a piecewise-linear objective",
    "NumScenarios": "several scenarios",
    "IsMultiObj": "a list of objectives (setObjectiveN)",
}
_SCIP_PLUGINS = {"constraints": "constraint handler", "pricers": "pricer", "benders": "Benders"}
_PYOMO_PLAIN = {
    *("Block", "Var", "Constraint", "Objective", "Expression", "Param", "Set", "SetOf", "RangeSet"),
    *("Suffix", "BuildAction", "BuildCheck", "BooleanVar", "Port", "ExternalFunction"),
    "SOSConstraint",
}


def from_model(
    model: object, *, predict: Any = None, time_limit: float | None = None, gap: float = 0.0
) -> MILP | Mapped:
    """The problem of another library's model, as it is now.

    Args:
        model: Of CVXPY, highspy, PySCIPOpt, gurobipy, Pyomo, PuLP or OR-Tools, with n variables.
        predict: For CVXPY, the Parameter that is predicted, or a list of those. By default, those
            that multiply variables in the objective; if some of them have no value, only these.
        time_limit: Seconds for each solve, as in `MILP`.
        gap: The relative optimality gap, as in `MILP`.

    Returns:
        A `MILP` for costs `(..., n)` in the order of its `names`. Its `costs`, `quadratic` and
        `offset` are the model's objective. For a CVXPY model that has helper variables, or
        predictions other than one cost for each variable, a `Mapped` of that MILP.

    Example:
        >>> import cvxpy as cp
        >>> x, price = cp.Variable(2, integer=True), cp.Parameter(2)
        >>> model = cp.Problem(cp.Maximize(price @ x - cp.norm1(x - 1)), [x >= 0, x <= 3])
        >>> ag.problems.from_model(model).solve([0.5, 2.0])
        array([1., 3.])
    """
    parts = _parts(model, predict)
    whole = parts.problem(time_limit, gap)
    return Mapped(whole, **parts.mapped) if parts.mapped else whole


def whole_model(model: object) -> MILP:
    """With a cost for every variable, helpers included."""
    return _parts(model, (), True).problem(None, 0.0)


def _parts(model: object, predict: Any, is_optional: bool = False) -> Parts:
    for kind in type(model).__mro__:
        package = kind.__module__.partition(".")[0]
        name = kind.__module__.rpartition(".")[2] + "." if package == "ortools" else ""
        adapter = _ADAPTERS.get((package, name + kind.__name__))
        if adapter and package == "cvxpy":
            return of_cvxpy(cast(Any, model), predict)
        if adapter and (is_optional or predict is None):
            return adapter(model)
        if adapter:
            raise InputError("predict= is for CVXPY's Parameters. For other models, see Mapped.")
    known = ", ".join(".".join(key) for key in _ADAPTERS)
    raise InputError(
        f"from_model takes one of {known}, not {type(model).__name__}. For a file, use read."
    )


def _of_gurobi(model: Any) -> Parts:
    from scipy import sparse

    model.update()  # as optimize does; until then Gurobi hides edits, even from a copy
    for attribute, what in _GUROBI_EXTRAS.items():
        if model.getAttr(attribute):
            refuse(what)
    rows, indicators, conditional = list[Any](), [], []
    for general in model.getGenConstrs():
        codes = import_module("gurobipy").GRB
        labels = {getattr(codes, key): key for key in dir(codes) if key.startswith("GENCONSTR_")}
        kind = labels[general.GenConstrType].removeprefix("GENCONSTR_").lower()
        if kind != "indicator":
            refuse(f"the {kind} constraint {general.GenConstrName}")
        switch, value, row, sense, side = model.getGenConstrIndicator(general)
        indicators.append((model.NumConstrs + len(rows), switch.index, value))
        rows.append([(row.getVar(i).index, row.getCoeff(i)) for i in range(row.size())])
        conditional.append((side - row.getConstant(), sense, general.GenConstrName))
    if model.Params.LazyConstraints:
        refuse("lazy constraints from a callback (LazyConstraints=1)", "Add them all, and unset it")
    names, types, lower, upper, costs, senses, rhs = map(
        model.getAttr, ("VarName", "VType", "LB", "UB", "Obj", "Sense", "RHS")
    )
    for kind, word in {"S": "continuous", "N": "integer"}.items():
        if kind in types:
            refuse(f"the semi-{word} variable {names[types.index(kind)]}")
    kinds, (lower, upper) = np.array(types, "U1"), np.array([lower, upper])
    kinds[[j for _, j, _ in indicators]] = "B"  # as Gurobi takes it, whatever its type
    sides = [*zip(rhs, senses, model.getAttr("ConstrName"), strict=True), *conditional]
    sets = [model.getSOS(one) for one in model.getSOSs()]
    blocks = [model.getA()] * bool(rhs) + [matrix_of(rows, len(names))]
    return Parts(
        names,
        np.where(kinds == "B", [np.maximum(lower, 0), np.minimum(upper, 1)], [lower, upper]),
        kinds != "C",
        sparse.vstack(blocks, "csr"),
        _sides([x[0] for x in sides], [x[1] for x in sides], at_most="<", at_least=">"),
        model.ModelSense < 0,
        costs,
        model.ObjCon,
        [name for *_, name in sides],
        model.getQ() if model.NumQNZs else None,
        indicators,
        [
            (kind, [x.index for x in in_order(zip(*members, strict=True))])
            for kind, *members in sets
        ],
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
    given: dict[str, list[Any]] = {"indicator": [], "SOS1": [], "SOS2": []}
    constraints = list[Any]()
    for row in model.getConss(transformed=False):
        if not (row.isLinearType() or row.getConshdlrName() in given):
            refuse(f"the {row.getConshdlrName()} constraint {row.name}")
        if not row.isChecked():
            refuse(f"the constraint {row.name} with check=False", "Remove it, or have it checked")
        given.get(row.getConshdlrName(), constraints).append(row)
    # An indicator is a linear row with a slack variable, which SCIP has added.
    slacks = {model.getSlackVarIndicator(one).getIndex(): one for one in given["indicator"]}
    # SCIP lists variables by type.
    variables = sorted(model.getVars(transformed=False), key=lambda x: x.getIndex())
    variables = [x for x in variables if x.getIndex() not in slacks]
    column = {x.getIndex(): j for j, x in enumerate(variables)}

    def place(x: Any, row: Any) -> int:
        if x.getIndex() not in column:
            refuse(f"the negated variable {x.name} in {row.name}", "Write it as 1 - x")
        return column[x.getIndex()]

    rows, row_names, indicators = [], [row.name for row in constraints], []
    for i, row in enumerate(constraints):
        terms = [*zip(model.getConsVars(row) or [], model.getConsVals(row) or [], strict=True)]
        rows.append([(place(x, row), a) for x, a in terms if x.getIndex() not in slacks])
        for one in [slacks[x.getIndex()] for x, _ in terms if x.getIndex() in slacks]:
            switch, row_names[i] = model.getConsVars(one)[0], one.name
            is_negated = switch.getStatus() == "NEGATED"  # then only its name leads back
            key = switch.name.removesuffix("_neg") if is_negated else place(switch, one)
            indicators.append((i, key, int(not is_negated)))
    sets = [(kind, one) for kind in (1, 2) for one in given[f"SOS{kind}"]]
    return Parts(
        [x.name for x in variables],
        ([x.getLbOriginal() for x in variables], [x.getUbOriginal() for x in variables]),
        [x.vtype() != "CONTINUOUS" for x in variables],
        matrix_of(rows, len(variables)),
        ([model.getLhs(row) for row in constraints], [model.getRhs(row) for row in constraints]),
        model.getObjectiveSense() == "maximize",
        [x.getObj() for x in variables],
        model.getObjoffset(original=True),
        row_names,
        indicators=indicators,
        sos=[(kind, [place(x, one) for x in model.getConsVars(one) or []]) for kind, one in sets],
    )


def _of_pulp(model: Any) -> Parts:
    if hasattr(model, "has_sos") and model.has_sos():
        refuse("an SOS constraint of PuLP 4", "Write the model to an LP file, and read that")
    sets = [(kind, x) for kind in (1, 2) for x in getattr(model, f"sos{kind}", {}).values()]
    listed = {hash(x): x for own in (model.variables(), *[x for _, x in sets]) for x in own}
    # A solve leaves __dummy, held at 0, in a model whose objective had no variable.
    variables = [x for x in listed.values() if x.name != "__dummy"]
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
        sos=[(kind, in_order(terms(members))) for kind, members in sets],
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

    products: list[tuple[int, int, float]] = []

    def linear(owner: Any, expression: Any) -> tuple[list[tuple[int, float]], float]:
        is_objective = owner.ctype is core.Objective
        try:
            form = standard.generate_standard_repn(expression, quadratic=is_objective)
        except ValueError as error:
            raise InputError(f"{owner.name} cannot be evaluated: {error}") from error
        if form.nonlinear_expr is not None:
            refuse(f"a nonlinear term in {owner.name}", "Only the objective may be quadratic")
        for (x, y), a in zip(form.quadratic_vars, form.quadratic_coefs, strict=True):
            products.append((column(x), column(y), a))
        places = map(column, form.linear_vars)
        return list(zip(places, form.linear_coefs, strict=True)), form.constant

    costs, offset = linear(objectives[0], objectives[0].expr) if objectives else ([], 0.0)
    rows, lower, upper = [], [], []
    for row in constraints:
        terms, constant = linear(row, row.body)
        rows.append(terms)
        lower.append(None if row.lb is None else row.lb - constant)
        upper.append(None if row.ub is None else row.ub - constant)
    sets = [(x.level, [*map(column, in_order(x.get_items()))]) for x in active(core.SOSConstraint)]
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
        quadratic_of(products, len(variables)),
        sos=sets,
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
    ("ortools", "pywraplp.Solver"): from_ortools.of_solver,
    ("ortools", "model_builder.Model"): from_ortools.of_builder,
    ("ortools", "model.Model"): from_ortools.of_math_opt,
    ("ortools", "cp_model.CpModel"): from_ortools.of_cp_sat,
}
