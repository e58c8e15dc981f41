"""A model in each library, and each way in which that library writes it.

A builder returns the library's model, and functions by the ending of the file that each writes.
Run as `python -m writers.libraries LIBRARY FOLDER COUNT`, which needs that library alone.
"""

import sys
from functools import partial
from importlib import import_module
from pathlib import Path

from writers.models import INF, random_model

WITH_SEMI = "gurobi", "cplex", "docplex", "xpress", "highs"


def finite(side, otherwise=None):
    return side if abs(side) < INF else otherwise


def limits(one):
    return finite(one.lower, -1e20), finite(one.upper, 1e20)


def total(terms, x, start=0):
    return sum((a * x[j] for j, a in terms.items()), start)


def objective(m, x, start=0):
    return total({j: c.cost for j, c in enumerate(m.columns) if c.cost}, x, start) + m.offset


def one_sided(row):
    """(name, sense, side) for libraries without ranges."""
    if row.lower == row.upper:
        return [(row.name, 0, row.lower)]
    both = [(row.name, 1, row.lower), (row.name + "_" * (row.lower > -INF), -1, row.upper)]
    return [one for one in both if abs(one[2]) < INF]


def in_pulp(m):
    pulp = import_module("pulp")
    model = pulp.LpProblem("m", pulp.LpMaximize if m.maximize else pulp.LpMinimize)
    kinds = {"B": "Binary", "I": "Integer", "C": "Continuous"}
    x = [
        model.add_variable(c.name, finite(c.lower), finite(c.upper), kinds[c.kind])
        for c in m.columns
    ]
    for row in m.rows:
        for name, sense, b in one_sided(row):
            left = total(row.terms, x, pulp.lpSum([]))
            model += (left == b if sense == 0 else left >= b if sense > 0 else left <= b), name
    model.setObjective(objective(m, x, pulp.lpSum([])))
    return model, {
        "lp": model.writeLP,
        "mps": model.writeMPS,
        "objsense.mps": partial(model.writeMPS, with_objsense=True),
        "renamed.mps": partial(model.writeMPS, rename=True),
    }


def in_pyomo(m):
    pyo = import_module("pyomo.environ")
    model, kinds = pyo.ConcreteModel(), {"B": pyo.Binary, "I": pyo.Integers, "C": pyo.Reals}
    x = [pyo.Var(domain=kinds[c.kind], bounds=(c.lower, c.upper)) for c in m.columns]
    for column, variable in zip(m.columns, x, strict=True):
        model.add_component(column.name.replace("name", "name_"), variable)
    for row in m.rows:
        if one_sided(row):
            left = total(row.terms, x, 0 * x[0])
            ranged = finite(row.lower), left, finite(row.upper)
            rule = left == row.lower if row.lower == row.upper else ranged
            model.add_component(row.name.replace("name", "name_"), pyo.Constraint(expr=rule))
    model.goal = pyo.Objective(expr=objective(m, x), sense=-1 if m.maximize else 1)

    def write(kind, **options):
        return lambda path: model.write(path, kind, io_options=options)

    return model, {
        "lp": write("lp", symbolic_solver_labels=True),
        "mps": write("mps", symbolic_solver_labels=True),
        "renamed.lp": write("lp"),
        "renamed.mps": write("mps"),
        "v1.lp": write("lp_v1"),
    }


def in_ortools(m):
    solver = import_module("ortools.linear_solver.pywraplp").Solver.CreateSolver("SCIP")
    x = [solver.Var(c.lower, c.upper, c.kind != "C", c.name) for c in m.columns]
    for row in m.rows:
        own = solver.RowConstraint(row.lower, row.upper, row.name)
        for j, a in row.terms.items():
            own.SetCoefficient(x[j], a)
    (solver.Maximize if m.maximize else solver.Minimize)(objective(m, x))

    def write(export, *options):
        return lambda path: Path(path).write_text(export(*options), encoding="utf-8")

    return solver, {
        "lp": write(solver.ExportModelAsLpFormat, False),
        "mps": write(solver.ExportModelAsMpsFormat, False, False),
        "renamed.lp": write(solver.ExportModelAsLpFormat, True),
        "renamed.mps": write(solver.ExportModelAsMpsFormat, True, True),
    }


def in_gurobi(m):
    gurobi = import_module("gurobipy")
    model = gurobi.Model(env=gurobi.Env(params={"OutputFlag": 0}))
    x = [model.addVar(c.lower, c.upper, vtype=c.kind, name=c.name) for c in m.columns]
    for row in m.rows:
        left = total(row.terms, x, gurobi.LinExpr())
        if len(sides := one_sided(row)) == 2:
            model.addRange(left, row.lower, row.upper, row.name)
        else:
            _, sense, side = sides[0] if sides else (row.name, -1, INF)
            model.addLConstr(left, "=><"[sense], side, row.name)
    model.setObjective(objective(m, x), -1 if m.maximize else 1)
    return model, dict.fromkeys(["lp", "mps", "mps.gz"], model.write)


def in_cplex(m):
    model = import_module("cplex").Cplex()
    for stream in ("log", "results", "warning", "error"):
        getattr(model, f"set_{stream}_stream")(None)
    names, lower, upper, kinds, costs = map(list, zip(*m.columns, strict=True))
    model.variables.add(costs, lower, upper, "".join(kinds) * (set(kinds) != {"C"}), names)
    for row in m.rows:
        sides = one_sided(row) or [(row.name, -1, 1e20)]
        sense, width = ("R", row.upper - row.lower) if sides[1:] else ("EGL"[sides[0][1]], 0)
        terms = [list(row.terms), list(row.terms.values())]
        model.linear_constraints.add([terms], sense, [sides[0][2]], [width], [row.name])
    model.objective.set_sense(-1 if m.maximize else 1)
    model.objective.set_offset(m.offset)
    return model, {
        "lp": model.write,
        "mps": model.write,
        "renamed.lp": lambda path: model.write(path, "rlp"),
        "renamed.mps": lambda path: model.write(path, "rew"),
    }


def in_docplex(m):
    model = import_module("docplex.mp.model").Model()
    kinds = {"B": model.binary_vartype, "I": model.integer_vartype, "C": model.continuous_vartype}
    kinds |= {"S": model.semicontinuous_vartype, "N": model.semiinteger_vartype}
    x = [model.var(kinds[c.kind], *limits(c), c.name) for c in m.columns]
    for row in m.rows:
        left = total(row.terms, x, model.linear_expr())
        if len(sides := one_sided(row)) == 2:
            model.add_range(row.lower, left, row.upper, row.name)
        elif sides:
            _, sense, b = sides[0]
            model.add(left == b if sense == 0 else left >= b if sense > 0 else left <= b, row.name)
    model.set_objective("max" if m.maximize else "min", objective(m, x))
    return model, {"lp": model.export_as_lp, "mps": model.export_as_mps}


def in_xpress(m):
    xp = import_module("xpress")
    model, kinds = xp.problem(), {"B": xp.binary, "I": xp.integer, "C": xp.continuous}
    kinds |= {"S": xp.semicontinuous, "N": xp.semiinteger}
    model.controls.outputlog = 0
    x = [
        model.addVariable(c.name, 0, c.upper, threshold=c.lower, vartype=kinds[c.kind])
        if c.kind in "SN"
        else model.addVariable(c.name, *limits(c), vartype=kinds[c.kind])
        for c in m.columns
    ]
    for row in m.rows:
        lower, upper = limits(row)
        left = total(row.terms, x, 0 * x[0])
        model.addConstraint(xp.constraint(body=left, name=row.name, lb=lower, ub=upper))
    model.setObjective(objective(m, x), sense=xp.maximize if m.maximize else xp.minimize)
    return model, {
        "lp": lambda path: model.writeProb(path, "l"),
        "mps": lambda path: model.writeProb(path, ""),
        "renamed.lp": lambda path: model.writeProb(path, "ls"),
        "renamed.mps": lambda path: model.writeProb(path, "so"),
    }


def in_scip(m):
    scip = import_module("pyscipopt")
    model = scip.Model()
    model.hideOutput()
    x = [model.addVar(c.name, c.kind, finite(c.lower), finite(c.upper)) for c in m.columns]
    for row in m.rows:
        model.addCons(scip.ExprCons(total(row.terms, x, scip.Expr()), *limits(row)), row.name)
    model.setObjective(objective(m, x, scip.Expr()), "maximize" if m.maximize else "minimize")
    write = partial(model.writeProblem, verbose=False)
    renamed = partial(write, genericnames=True)
    return model, {"lp": write, "mps": write, "renamed.lp": renamed, "renamed.mps": renamed}


def in_glpk(m):
    glpk = import_module("swiglpk")
    glpk.glp_term_out(0)
    model = glpk.glp_create_prob()

    def typed(lower, upper):
        kinds = [glpk.GLP_FR, glpk.GLP_LO, glpk.GLP_UP, glpk.GLP_DB]
        kind = glpk.GLP_FX if lower == upper else kinds[(lower > -INF) + 2 * (upper < INF)]
        return kind, finite(lower, 0), finite(upper, 0)

    glpk.glp_add_cols(model, len(m.columns))
    for j, c in enumerate(m.columns, 1):
        glpk.glp_set_col_name(model, j, c.name)
        glpk.glp_set_col_kind(model, j, glpk.GLP_CV if c.kind == "C" else glpk.GLP_IV)
        glpk.glp_set_col_bnds(model, j, *typed(c.lower, c.upper))
        glpk.glp_set_obj_coef(model, j, c.cost)
    rows = list(filter(one_sided, m.rows))  # it would write a free row in place of the objective
    glpk.glp_add_rows(model, len(rows))
    for i, row in enumerate(rows, 1):
        places, values = glpk.intArray(len(row.terms) + 1), glpk.doubleArray(len(row.terms) + 1)
        for k, (j, a) in enumerate(row.terms.items(), 1):
            places[k], values[k] = j + 1, a
        glpk.glp_set_row_name(model, i, row.name)
        glpk.glp_set_row_bnds(model, i, *typed(row.lower, row.upper))
        glpk.glp_set_mat_row(model, i, len(row.terms), places, values)
    glpk.glp_set_obj_coef(model, 0, m.offset)
    glpk.glp_set_obj_dir(model, glpk.GLP_MAX if m.maximize else glpk.GLP_MIN)
    return model, {
        "lp": partial(glpk.glp_write_lp, model, None),
        "mps": partial(glpk.glp_write_mps, model, glpk.GLP_MPS_FILE, None),
        "fixed.mps": partial(glpk.glp_write_mps, model, glpk.GLP_MPS_DECK, None),
    }


def in_highs(m):
    highspy = import_module("highspy")
    model = highspy.Highs()
    model.silent()
    for c in m.columns:
        kind = highspy.HighsVarType("CISN".index(c.kind.replace("B", "I")))
        model.addVariable(c.lower, c.upper, c.cost, kind, c.name)
    for i, row in enumerate(m.rows):
        terms = list(row.terms), list(row.terms.values())
        model.addRow(row.lower, row.upper, len(row.terms), *terms)
        model.passRowName(i, row.name)
    model.changeObjectiveOffset(m.offset)
    model.changeObjectiveSense(highspy.ObjSense(-1 if m.maximize else 1))
    return model, dict.fromkeys(["lp", "mps"], model.writeModel)


def write_all(library, folder, seeds):
    """Files named SEED.ENDING. A library may decline a model with odd names, and no other."""
    for seed in seeds:
        if (model := random_model(seed)).has_semi and library not in WITH_SEMI:
            continue
        try:
            for ending, write in globals()[f"in_{library}"](model)[1].items():
                write(str(Path(folder, f"{seed}.{ending}")))
        except Exception:
            if model.plain:
                raise
            for path in Path(folder).glob(f"{seed}.*"):
                path.unlink()


if __name__ == "__main__":
    write_all(sys.argv[1], sys.argv[2], range(int(sys.argv[3])))
