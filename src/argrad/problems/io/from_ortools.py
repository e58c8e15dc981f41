"""Models of OR-Tools, from the protocol buffers that each of its interfaces exports."""

from importlib import import_module
from typing import Any

import numpy as np

from argrad.problems.io.parts import Parts, matrix_of, quadratic_of, refuse

_NO_LIMIT = 2**62  # CP-SAT has the ends of int64, less a constant
# Of the number of true literals. That of bool_and is all of them.
_COUNTS = {"bool_or": (1, None), "at_most_one": (None, 1), "exactly_one": (1, 1)}


def of_solver(solver: Any) -> Parts:
    """pywraplp."""
    solver.ExportModelToProto(
        proto := import_module("ortools.linear_solver.linear_solver_pb2").MPModelProto()
    )
    return _of_proto(proto)


def of_builder(model: Any) -> Parts:
    """model_builder."""
    return _of_proto(model.export_to_proto())


def _of_proto(model: Any) -> Parts:
    rows, variables, indicators = list(model.constraint), model.variable, []
    row_names = [row.name for row in rows]
    if model.HasField("quadratic_objective"):
        refuse("a quadratic objective in an MPModelProto", "State it in MathOpt")
    for general in model.general_constraint:
        if (kind := general.WhichOneof("general_constraint")) != "indicator_constraint":
            refuse(f"the {kind} {general.name}")
        indicator = general.indicator_constraint
        indicators.append((len(rows), indicator.var_index, indicator.var_value))
        rows.append(indicator.constraint)
        row_names.append(general.name)
    return Parts(
        [x.name or f"x{j}" for j, x in enumerate(variables)],
        ([x.lower_bound for x in variables], [x.upper_bound for x in variables]),
        [x.is_integer for x in variables],
        matrix_of([zip(x.var_index, x.coefficient, strict=True) for x in rows], len(variables)),
        ([row.lower_bound for row in rows], [row.upper_bound for row in rows]),
        model.maximize,
        [x.objective_coefficient for x in variables],
        model.objective_offset,
        row_names,
        indicators=indicators,
    )


def of_math_opt(given: Any) -> Parts:
    model = given.export_model()
    variables, linear, objective = model.variables, model.linear_constraints, model.objective
    for extra in ("quadratic_constraints", "second_order_cone_constraints", "auxiliary_objectives"):
        if len(getattr(model, extra)):
            refuse(extra.replace("_", " "))
    if len(model.sos1_constraints) or len(model.sos2_constraints):
        refuse("an SOS of expressions")
    column, n = {key: j for j, key in enumerate(variables.ids)}, len(variables.ids)

    def terms(vector: Any) -> list[tuple[int, float]]:
        return [(column[key], a) for key, a in zip(vector.ids, vector.values, strict=True)]

    def triples(matrix: Any) -> Any:
        return zip(matrix.row_ids, matrix.column_ids, matrix.coefficients, strict=True)

    by_id: dict[int, list[tuple[int, float]]] = {key: [] for key in linear.ids}
    for i, j, a in triples(model.linear_constraint_matrix):
        by_id[i].append((column[j], a))
    rows, row_names = list(by_id.values()), list(linear.names) or [""] * len(by_id)
    lower, upper, indicators = list(linear.lower_bounds), list(linear.upper_bounds), []
    for _, one in sorted(model.indicator_constraints.items()):
        if one.HasField("indicator_id"):  # else MathOpt ignores it
            indicators.append((len(rows), column[one.indicator_id], int(not one.activate_on_zero)))
            rows.append(terms(one.expression))
            lower.append(one.lower_bound)
            upper.append(one.upper_bound)
            row_names.append(one.name)
    products = [(column[i], column[j], a) for i, j, a in triples(objective.quadratic_coefficients)]
    return Parts(
        [name or f"x{j}" for j, name in enumerate(variables.names or [""] * n)],
        (list(variables.lower_bounds), list(variables.upper_bounds)),
        list(variables.integers),
        matrix_of(rows, n),
        (lower, upper),
        objective.maximize,
        matrix_of([terms(objective.linear_coefficients)], n).toarray()[0],
        objective.offset,
        row_names,
        quadratic_of(products, n),
        indicators,
    )


def of_cp_sat(given: Any) -> Parts:
    """A negative reference r stands for the variable ~r: negated, or in a literal, 1 less it."""
    model = import_module("ortools.sat.cp_model_pb2").CpModelProto()
    import_module("google.protobuf.text_format").Parse(str(given.Proto()), model)
    names = [x.name or f"x{j}" for j, x in enumerate(model.variables)]
    if model.assumptions:
        refuse("assumptions", "Fix those variables")

    def terms(references: Any, coefficients: Any) -> list[tuple[int, float]]:
        pairs = zip(references, coefficients, strict=True)
        return [(r, a) if r >= 0 else (~r, -a) for r, a in pairs]

    def interval(domain: Any, owner: str) -> list[int | None]:
        if len(domain) != 2:
            refuse(f"a domain with gaps for {owner}, as != gives")
        return [None if abs(side) >= _NO_LIMIT else side for side in domain]

    rows, sides, indicators = [], [], []
    for i, row in enumerate(model.constraints):
        kind, owner = row.WhichOneof("constraint"), f"constraint {row.name or i}"
        if kind == "linear":
            rows.append(terms(row.linear.vars, row.linear.coeffs))
            sides.append(interval(row.linear.domain, owner))
        elif kind in (*_COUNTS, "bool_and"):
            literals = getattr(row, kind).literals
            negated, counts = sum(r < 0 for r in literals), _COUNTS.get(kind, (len(literals), None))
            rows.append(terms(literals, [1] * len(literals)))
            sides.append([None if count is None else count - negated for count in counts])
        else:
            refuse(f"the {kind} {owner}")
        indicators += [(i, max(r, ~r), int(r >= 0)) for r in row.enforcement_literal]
    if model.HasField("floating_point_objective"):
        objective = model.floating_point_objective
        factor, maximize = 1.0, objective.maximize
    else:
        objective = model.objective
        factor, maximize = objective.scaling_factor or 1.0, objective.scaling_factor < 0
        if objective.domain:
            refuse("a domain for its objective")
    bounds = [interval(x.domain, name) for x, name in zip(model.variables, names, strict=True)]
    return Parts(
        names,
        [[pair[side] for pair in bounds] for side in (0, 1)],
        np.ones(len(names)),
        matrix_of(rows, len(names)),
        [[pair[side] for pair in sides] for side in (0, 1)],
        maximize,
        factor * matrix_of([terms(objective.vars, objective.coeffs)], len(names)).toarray()[0] + 0,
        factor * objective.offset + 0,
        [row.name for row in model.constraints],
        indicators=indicators,
    )
