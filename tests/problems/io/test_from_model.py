"""Models of six libraries, and the files that those write, against brute force."""

import itertools
import pickle
from types import SimpleNamespace

import highspy
import numpy as np
import pytest

import argrad as ag
from argrad.problems import from_model, read

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")
need = pytest.importorskip


def random_model(seed):
    """A range, an equality and an inequality. x0 is binary; x3 is continuous and in no row."""
    rng = np.random.default_rng(seed)
    lower, upper = [0, -2, 0, 1], [1, 3, 4, 2]
    a = np.column_stack([rng.integers(1, 5, (3, 3)) * rng.choice([-1, 1], (3, 3)), [0, 0, 0]])
    b = a @ rng.integers(lower, upper)
    box = np.array(list(itertools.product(*map(range, lower, np.add(upper, 1)))))
    slack = box @ a.T - b
    points = box[(abs(slack[:, 0]) <= 3) & (slack[:, 1] <= 2) & (slack[:, 2] == 0)]
    costs = (rng.integers(1, 9, 4) * rng.choice([-1, 1], 4)).tolist()
    return SimpleNamespace(
        columns=list(zip(range(4), lower, upper, "BIIC", strict=True)),
        rows=lambda x: [dot(row, x) - int(rhs) for row, rhs in zip(a.tolist(), b, strict=True)],
        objective=lambda x: dot(costs, x) + 7.5,
        maximize=bool(seed % 2),
        costs=costs,
        points=points,
    )


def dot(numbers, x):
    return sum(number * x[j] for j, number in enumerate(numbers) if number)


def in_gurobi(m):
    model = need("gurobipy").Model()
    model.Params.OutputFlag = 0
    x = [model.addVar(lo, hi, vtype=kind, name=f"x[{j}]") for j, lo, hi, kind in m.columns]
    r = m.rows(x)
    for row in (r[0] >= -3, r[0] <= 3, r[1] <= 2, r[2] == 0):
        model.addConstr(row)
    model.setObjective(m.objective(x), -1 if m.maximize else 1)
    return model, x, model.write, model.optimize


def in_scip(m):
    model = need("pyscipopt").Model()
    model.hideOutput()
    x = [model.addVar(f"x{j}", kind, lo, hi) for j, lo, hi, kind in m.columns]
    r = m.rows(x)
    model.addConss([need("pyscipopt").ExprCons(r[0], -3, 3), r[1] <= 2, r[2] == 0])
    model.setObjective(m.objective(x), "maximize" if m.maximize else "minimize")
    return model, x, lambda path: model.writeProblem(path, verbose=False), model.optimize


def in_highs(m):
    model = highspy.Highs()
    model.silent()
    kinds = {"C": highspy.HighsVarType.kContinuous}
    x = [
        model.addVariable(lo, hi, type=kinds.get(kind, highspy.HighsVarType.kInteger), name=f"x{j}")
        for j, lo, hi, kind in m.columns
    ]
    r = m.rows(x)
    model.addConstrs([r[0] == [-3, 3], r[1] <= 2, r[2] == 0])
    sense = highspy.ObjSense.kMaximize if m.maximize else highspy.ObjSense.kMinimize
    model.setObjective(m.objective(x), sense)
    return model, x, model.writeModel, model.presolve


def in_pulp(m):
    pulp = need("pulp")
    model = pulp.LpProblem("m", pulp.LpMaximize if m.maximize else pulp.LpMinimize)
    kinds = {"B": "Binary", "I": "Integer", "C": "Continuous"}
    x = [model.add_variable(f"x{j}", lo, hi, kinds[kind]) for j, lo, hi, kind in m.columns]
    r = m.rows(x)
    for row in (r[0] >= -3, r[0] <= 3, r[1] <= 2, r[2] == 0):
        model += row
    model.setObjective(m.objective(x))
    return model, x, lambda path: getattr(model, f"write{path.split('.')[-1].upper()}")(path), None


def in_pyomo(m):
    pyo = need("pyomo.environ")
    model, kinds = pyo.ConcreteModel(), {"B": pyo.Binary, "I": pyo.Integers, "C": pyo.Reals}
    x = model.x = pyo.Var(range(4))
    for j, lo, hi, kind in m.columns:
        x[j].domain, x[j].bounds = kinds[kind], (lo, hi)
    r, model.rows = m.rows(x), pyo.ConstraintList()
    for row in ((-3, r[0], 3), r[1] <= 2, r[2] == 0):
        model.rows.add(row)
    model.goal = pyo.Objective(expr=m.objective(x), sense=-1 if m.maximize else 1)
    labels = {"symbolic_solver_labels": True}
    return model, x, lambda path: model.write(path, io_options=labels), None


def in_cvxpy(m):
    cp = need("cvxpy")
    x = [
        cp.Variable(name=f"x{j}", boolean=kind == "B", integer=kind == "I", bounds=[lo, hi])
        for j, lo, hi, kind in m.columns
    ]
    r, goal = m.rows(x), (cp.Maximize if m.maximize else cp.Minimize)(m.objective(x))
    return cp.Problem(goal, [r[0] >= -3, r[0] <= 3, r[1] <= 2, r[2] == 0]), x, None, None


WRITERS = [in_gurobi, in_scip, in_highs, in_pulp, in_pyomo]


def check(problem, m, offset=7.5):
    """Returns the order in which the problem has the variables."""
    order = [int(name.strip("x[]()")) for name in problem.names]
    assert problem.sense == ("max" if m.maximize else "min")
    assert (problem.costs.tolist(), problem.offset) == ([m.costs[j] for j in order], offset)
    assert problem.integrality.tolist() == [j < 3 for j in order]
    costs = np.random.default_rng(0).normal(size=(4, 4))
    best = (np.argmax if m.maximize else np.argmin)(costs @ m.points[:, order].T, axis=1)
    np.testing.assert_allclose(problem.solve(costs), m.points[best][:, order], atol=1e-9)
    return order


@pytest.mark.slow
@pytest.mark.parametrize("build", [*WRITERS, in_cvxpy])
@pytest.mark.parametrize("seed", range(4))
def test_a_model_keeps_its_points_objective_and_order_before_and_after_a_solve(build, seed):
    m = random_model(seed)
    model, _, _, solve = build(m)
    assert check(pickle.loads(pickle.dumps(from_model(model))), m) == [0, 1, 2, 3]
    if solve:
        solve()
    assert check(from_model(model), m) == [0, 1, 2, 3]
    assert from_model(model, time_limit=2).time_limit == 2


@pytest.mark.parametrize("build", WRITERS)
@pytest.mark.parametrize("kind", ["mps", "lp"])
@pytest.mark.parametrize("seed", range(2))
def test_a_file_that_a_library_wrote_is_its_model(build, kind, seed, tmp_path):
    m = random_model(seed)
    build(m)[2](path := str(tmp_path / f"m.{kind}"))
    check(read(path), m, offset=0 if build is in_pulp else 7.5)  # PuLP leaves out the constant


def semicontinuous(model, x):
    x[3].VType = "S"


def two_objectives(model, x):
    model.setObjectiveN(x[0] + 0, 0)
    model.setObjectiveN(x[1] + 0, 1)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda m, x: m.setObjective(x[1] * x[2]), "not convex"),
        (lambda m, x: m.addConstr(x[1] * x[2] <= 1), "quadratic constraint"),
        (lambda m, x: m.addGenConstrMax(x[3], x[:2]), "(max|general) constraint"),
        (lambda m, x: m.setPWLObj(x[3], [0, 1, 2], [0, 2, 1]), "piecewise"),
        (lambda m, x: m.setAttr("NumScenarios", 2), "scenarios"),
        (semicontinuous, r"semi-continuous variable x\[3\]"),
        (two_objectives, "objectives"),
    ],
)
def test_what_gurobi_adds_is_refused_in_the_model_and_its_files(change, message, tmp_path):
    model, x, write, _ = in_gurobi(random_model(0))
    change(model, x)
    with pytest.raises(ag.InputError, match=message):
        from_model(model)
    for path in (tmp_path / "m.mps", tmp_path / "m.lp"):
        write(str(path))
        with pytest.raises(ag.InputError, match=message):
            read(path)


def handler(model, x):
    model.includeConshdlr(need("pyscipopt").Conshdlr(), "subtours", "", needscons=False)


def pyomo_part(make):
    return lambda model, x: model.add_component("extra", make(need("pyomo.environ"), x))


@pytest.mark.parametrize(
    ("build", "change", "message"),
    [
        (in_gurobi, lambda m, x: m.setParam("LazyConstraints", 1), "callback"),
        (in_scip, handler, "constraint handler plug-in subtours"),
        (in_scip, lambda m, x: m.addCons(x[1] * x[2] <= 1, "q"), "nonlinear constraint q"),
        (in_scip, lambda m, x: m.addConsCardinality(x, 2), "cardinality"),
        (in_scip, lambda m, x: m.addCons(x[1] <= 0, check=False), "check=False"),
        (in_pyomo, pyomo_part(lambda p, x: p.Constraint(expr=x[1] ** 2 <= 1)), "term in extra"),
        (in_pyomo, pyomo_part(lambda p, x: p.Objective(expr=x[1])), "goal, extra"),
        (in_pyomo, pyomo_part(lambda p, x: p.Var(domain=p.RangeSet(0, 6, 2))), "domain"),
    ],
)
def test_what_is_not_linear_is_refused_by_name(build, change, message):
    model, x, *_ = build(random_model(0))
    change(model, x)
    with pytest.raises(ag.InputError, match=message):
        from_model(model)


def test_other_things_and_empty_models_are_refused():
    with pytest.raises(ag.InputError, match="not str"):
        from_model("model.lp")
    with pytest.raises(ag.InputError, match="abstract"):
        from_model(need("pyomo.environ").AbstractModel())
    for empty in (
        *(highspy.Highs(), need("gurobipy").Model(), need("pyscipopt").Model()),
        *(need("pulp").LpProblem(), need("pyomo.environ").ConcreteModel()),
    ):
        with pytest.raises(ag.InputError, match="no variables"):
            from_model(empty)


def test_a_gurobi_range_brings_its_own_variable_and_a_binary_stays_binary():
    model = need("gurobipy").Model()
    x, y = model.addVar(name="x"), model.addVar(-4, 9, vtype="B", name="y")
    assert from_model(model).upper.tolist() == [np.inf, 1]
    model.addRange(x + y, 2, 5, "r")
    problem = from_model(model)
    assert list(problem.names) == [v.VarName for v in model.getVars()]
    assert problem.solve([[-1, -2, 0], [1, 2, 0]])[:, :2].tolist() == [[4, 1], [2, 0]]


def test_scip_keeps_the_order_of_creation_and_its_special_rows():
    model = need("pyscipopt").Model()
    model.hideOutput()
    z, a, b = model.addVar("z", lb=None), model.addVar("same", "B"), model.addVar("same", "B")
    model.addConsKnapsack([a, b], [2, 3], 4)
    model.addCons(z <= a + 2 * b)
    model.presolve()
    problem = from_model(model)
    assert (list(problem.names), problem.lower[0]) == (["z", "same", "same"], -np.inf)
    assert problem.solve([-1, 0, 0]).tolist() == [2, 0, 1]


def test_pyomo_honours_fixed_variables_and_inactive_blocks():
    pyo = need("pyomo.environ")
    m = pyo.ConcreteModel()
    m.off = pyo.Block()
    m.off.used, m.off.unused = pyo.Var(bounds=(0, 1)), pyo.Var()
    m.x, m.k = pyo.Var(domain=pyo.NonNegativeReals), pyo.Var()
    m.again = pyo.Reference(m.x)
    m.off.row = pyo.Constraint(expr=m.x**2 <= 0)
    m.row = pyo.Constraint(expr=m.k * m.x + m.k <= 8 + 2 * m.off.used)
    m.off.deactivate()
    m.k.fix(2)
    problem = from_model(m)
    assert (list(problem.names), problem.costs.tolist()) == (["x", "k", "off.used"], [0, 0, 0])
    assert problem.solve([-1, 1, 0]).tolist() == [4, 2, 1]
    assert (m.k.fixed, m.x.value) == (True, None)


def test_pulp_needs_no_objective():
    pulp = need("pulp")
    model = pulp.LpProblem()
    model += model.add_variable("a", 0) + model.add_variable("b", 0) <= 3
    assert from_model(model).solve([-1, 0]).tolist() == [3, 0]
    model.fixObjective()  # as a solve does
    assert list(from_model(model).names) == ["a", "b"]


def test_cvxpy_entries_are_in_c_order_and_open_costs_are_none():
    cp = need("cvxpy")
    x, c, cap = cp.Variable((2, 3), "x", boolean=True), cp.Parameter((2, 3)), cp.Parameter(name="k")
    model = cp.Problem(cp.Minimize(cp.vdot(c, x)), [x.sum(1) == 1, x.sum(0) <= cap, x <= np.inf])
    with pytest.raises(ag.InputError, match="Parameter k in constraint 1"):
        from_model(model)
    cap.value = 1
    problem, costs = from_model(model, predict=[]), np.array([[5.0, 1, 4], [3, 1, 9]])
    assert (problem.costs, problem.names[1], x.value) == (None, "x[0,1]", None)
    assert problem.solve(costs.ravel()).tolist() == [0, 1, 0, 1, 0, 0]
    c.value = costs
    assert from_model(model, predict=[]).costs.tolist() == costs.ravel().tolist()


@pytest.mark.parametrize(
    "attributes",
    [
        *({key: True} for key in ("nonneg", "nonpos", "symmetric", "diag", "boolean", "integer")),
        {"integer": [(0, 0), (1, 2)]},
        {"boolean": ((0, 0), (1, 2))},
        {"sparsity": [(0, 2), (1, 1)]},
        {"bounds": [-np.arange(9).reshape(3, 3) / 7, None]},
    ],
    ids=lambda attributes: next(iter(attributes)),
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_cvxpy_attributes_give_the_optimum_of_its_own_solve(attributes):
    cp = need("cvxpy")
    x, rng = cp.Variable((3, 3), **attributes), np.random.default_rng(1)
    rows = [x <= rng.uniform(1, 3, (3, 3)), x >= -2.5, cp.cumsum(x, axis=1)[0] <= [2, 1, 3]]
    model = cp.Problem(cp.Maximize(cp.vdot(rng.normal(size=(3, 3)), x) + 2), rows)
    problem = from_model(model)
    found = problem.costs @ problem.solve(problem.costs) + problem.offset
    assert found == pytest.approx(model.solve(solver="SCIPY"), abs=1e-6)


@pytest.mark.parametrize(
    "atom",
    [
        *("x.T", "x[::-1, 1:]", "x[[1, 0], [2, 2]]", "w @ x", "x.T @ w", "cp.sum(x, axis=0)"),
        *("cp.cumsum(x, axis=1)", "cp.diff(x, axis=1)", "cp.kron(w, x)", "cp.trace(x[:, :2])"),
        *("cp.reshape(x, (3, 2), order='C')", "cp.hstack([x, w])", "cp.diag(x[0])", "x / 4 + s"),
        *("cp.multiply(w[:, :1], x)", "cp.convolve(w[0], x[0])", "cp.mean(x)", "s", "x - x"),
        *("cp.upper_tri(x.T @ np.ones((2, 3)))", "cp.real(x)", "0.1 * s + 0.2 * s - 0.3 * s"),
        *("cp.sum(t, axis=1) + x[:, :2]", "cp.transpose(t, (2, 0, 1))", "t[1] + x.T", "t + s"),
    ],
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_cvxpy_rows_are_the_values_of_the_expression(atom):
    cp, rng = need("cvxpy"), np.random.default_rng(0)
    known = {"x": cp.Variable((2, 3)), "s": cp.Variable(), "t": cp.Variable((2, 3, 2))}
    expression = eval(atom, {"cp": cp, "np": np, "w": rng.normal(size=(2, 2)), **known})
    model = cp.Problem(cp.Minimize(0), [expression <= 1])
    problem = from_model(model)
    for x in model.variables():
        x.value = rng.normal(size=x.shape)
    point = np.concatenate([np.ravel(x.value) for x in model.variables()])
    rows = problem.matrix @ point - problem.row_upper
    np.testing.assert_allclose(rows, np.ravel(expression.value, order="F") - 1, atol=1e-12)


def test_cvxpy_refuses_atoms_cones_and_attributes_by_name():
    cp = need("cvxpy")
    x = cp.Variable(2)
    for goal, rows, message in [
        (cp.norm1(x) + cp.sum(2 * cp.exp(x)), [], "atom exp in the objective"),
        (cp.norm2(x), [], "atom Pnorm.* in the objective"),
        (0, [x >= 0, cp.sum_squares(x) <= 1], "atom quad_over_lin in constraint 1"),
        (0, [cp.abs(x) >= 1], "not convex by the rules of DCP in constraint 0"),
        (0, [cp.real(1j * x) <= 1], "complex"),
        (0, [cp.SOC(x[0], x)], "SOC constraint 0"),
        (cp.trace(cp.Variable((2, 2), "P", PSD=True)), [], "PSD variable P"),
        (0, [x <= np.nan * cp.Constant(1)], "NaN"),
    ]:
        with pytest.raises(ag.InputError, match=message):
            from_model(cp.Problem(cp.Minimize(goal), rows))
