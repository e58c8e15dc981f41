"""CVXPY's atoms and Parameters, and what other libraries and files add to linear rows."""

import itertools

import highspy
import numpy as np
import pytest
from enumerated import check_against
from interfaces import JIT, TORCH, on

import argrad as ag
from argrad.problems import MILP, Mapped, from_model, read

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
need = pytest.importorskip
cp = need("cvxpy")
RNG = np.random.default_rng
A = np.array([[1.0, -0.7, 0.4], [0.3, 1.1, -0.9]])
TARGET = np.array([0.4, 1.3, -0.2])
BOX = np.array(list(itertools.product(range(-1, 3), repeat=3)), float)


def by_cvxpy(expression, x, points):
    return np.array([expression.value for x.value in points])


@pytest.mark.parametrize(
    ("term", "row"),
    [
        ("cp.norm1(x - t)", "cp.max(A @ x) <= 1"),
        ("cp.sum(cp.abs(A @ x)) + 3", "cp.sum_largest(x, 2) <= 2"),
        ("2 * cp.sum(cp.pos(x - t)) - cp.min(x)", "cp.norm1(x) <= 3"),
        ("cp.sum_largest(cp.cumsum(x), 2) + t @ x", "cp.minimum(x[0], x[1]) >= x[2] - 1"),
        ("cp.norm_inf(x - t) + cp.max(cp.maximum(x, t))", "cp.FiniteSet(x[0], [-1, 2])"),
        ("cp.sum_squares(A @ x - 1) + cp.norm1(x)", "cp.sum(cp.neg(x)) <= 1"),
    ],
)
@pytest.mark.parametrize("sign", [1, -1])
def test_atoms_over_integers_agree_with_enumeration(term, row, sign):
    x, price = cp.Variable(3, integer=True, bounds=[-1, 2]), cp.Parameter(3)
    term, row = (eval(text, {"cp": cp, "x": x, "A": A, "t": TARGET}) for text in (term, row))
    goal = cp.Minimize(price @ x + term) if sign > 0 else cp.Maximize(price @ x - term)
    problem = from_model(cp.Problem(goal, [row]))
    points = np.array([x.value for x.value in BOX if row.value()])
    pred, costs = RNG(0).normal(0, 3, (2, 2 if problem.whole.quadratic is not None else 6, 3))
    check_against(problem, points, sign * by_cvxpy(term, x, points), pred, costs)


@on([TORCH, JIT])
def test_costs_and_decisions_have_the_shape_of_the_parameter(interface):
    x, c = cp.Variable((2, 3), boolean=True), cp.Parameter((2, 3))
    peak = cp.max(np.array([1.0, 1.7]) @ x)
    problem = from_model(cp.Problem(cp.Minimize(cp.vdot(c, x) + peak), [x.sum(1) == 1]))
    points = np.eye(3)[list(itertools.product(range(3), repeat=2))]
    assert problem.shape == (2, 3)
    check_against(
        problem, points, by_cvxpy(peak, x, points), *RNG(0).random((2, 6, 2, 3)), interface
    )


def battery():
    charge, discharge = (cp.Variable(6, name, bounds=[0, 1]) for name in ("charge", "discharge"))
    price, wear = cp.Parameter(6), cp.Parameter(nonneg=True, value=0.1)
    grid, level = np.linspace(0.5, 1, 6) + charge - discharge, cp.cumsum(0.9 * charge - discharge)
    goal = cp.Minimize(price @ grid + wear * cp.sum(charge + discharge) + 0.5 * cp.max(grid))
    return cp.Problem(goal, [level >= 0, level <= 2]), price, grid


def holdings(term):
    w, mu, gamma = cp.Variable(6, "w"), cp.Parameter(6), cp.Parameter(nonneg=True, value=0.7)
    factors = RNG(2).normal(size=(6, 8))
    risk = eval(term, {"cp": cp, "w": w, "F": factors, "S": factors @ factors.T})
    return cp.Problem(cp.Maximize(mu @ w - gamma * risk), [w.sum() == 1, cp.norm1(w) <= 2]), mu, w


def tariffs():
    x, rate = cp.Variable((4, 2), "x", bounds=[0, 1]), cp.Parameter((2, 3))
    use = x.T @ RNG(3).normal(size=(4, 3))
    goal = cp.vdot(rate, use) + np.array([1, 3]) @ cp.sum_squares(x - 0.3, axis=0)
    return cp.Problem(cp.Minimize(goal + cp.vdot(np.arange(8).reshape(4, 2), x**2))), rate, use


@pytest.mark.parametrize(
    "build",
    [
        battery,
        tariffs,
        lambda: holdings("cp.quad_form(w - 1 / 6, S)"),
        lambda: holdings("cp.sum_squares(F.T @ w) + cp.norm1(w - 0.1)"),
        lambda: holdings("cp.norm(F.T @ w) ** 2 + (cp.norm(cp.vstack([w, 1 - w]), 2, 0) ** 2)[1]"),
        lambda: holdings("cp.sum(cp.huber(F.T @ w, 0.5)) + cp.sum(cp.square(cp.pos(w)))"),
    ],
)
def test_a_continuous_model_agrees_with_its_own_solve(build):
    model, parameter, decision = build()
    problem, (p, c) = from_model(model), RNG(0).normal(1, 1, (2, *parameter.shape))
    sign, own = 1 if problem.sense == "min" else -1, problem.variables(p)

    def optimum(costs):
        parameter.value = costs
        return model.solve(solver="CLARABEL", tol_gap_abs=1e-10, tol_gap_rel=1e-10), decision.value

    (best, w), (moved, v), (reached, u) = optimum(c), optimum(2 * p - c), optimum(p)
    for x in model.variables():
        np.testing.assert_allclose(own[x.name()], x.value, atol=1e-5)
    loss, gradient = ag.losses.SPOPlus(from_model(model, predict=parameter)).value_and_grad(p, c, w)
    assert loss == pytest.approx(sign * (best + 2 * np.vdot(p - c, w) - moved), abs=1e-4)
    np.testing.assert_allclose(gradient, 2 * sign * (w - v), atol=1e-4)
    np.testing.assert_allclose(problem.solve(p), u, atol=1e-5)
    assert problem.solve_info(c).objectives == pytest.approx(best, abs=1e-7)
    lost = sign * (reached + np.vdot(c - p, u) - best)
    assert ag.metrics.regret(problem, p, c) == pytest.approx(lost, abs=1e-5)


def test_a_large_square_keeps_its_helper_and_stays_sparse():
    w, mu, loadings = cp.Variable(1500), cp.Parameter(1500), RNG(0).normal(size=(2, 1500)) / 40
    goal = cp.Minimize(mu @ w + cp.sum_squares(loadings @ w) + cp.sum_squares(w[:9]))
    problem = from_model(cp.Problem(goal, [w >= 0]))
    assert (problem.shape, problem.whole.quadratic.nnz) == ((1500,), 11)


def test_a_plain_mean_variance_model_is_a_milp_whose_decisions_are_the_weights():
    w, mu = cp.Variable(3, "w", nonneg=True), cp.Parameter(3, value=[1.0, 2, 0])
    model = cp.Problem(cp.Minimize(cp.quad_form(w, A.T @ A + np.eye(3)) - mu @ w), [w.sum() == 1])
    problem, _ = from_model(model), model.solve(solver="CLARABEL")
    assert (type(problem), problem.sense, problem.names[0]) == (MILP, "max", "w[0]")
    np.testing.assert_allclose(problem.solve(problem.costs), w.value, atol=1e-6)


def test_with_no_parameter_each_of_the_users_variables_has_a_cost():
    x, y = cp.Variable(3, "x", integer=True, bounds=[-1, 2]), cp.Variable(name="y", bounds=[0, 1])
    limit = (cp.norm1(x) + y <= 3).set_label("limit")
    model = cp.Problem(cp.Minimize(2 * (-TARGET @ x - y + cp.abs(x[1] - 0.5))), [limit])
    problem = from_model(model)
    assert problem.names == ("x[0]", "x[1]", "x[2]", "y")
    assert problem.costs.tolist() == [*(-2 * TARGET), -2]
    assert problem.solve_info(problem.costs).objectives == pytest.approx(model.solve("SCIPY"))
    assert problem.solve(problem.costs, rhs={"limit": 1}) == pytest.approx([0, 1, 0, 0], abs=1e-9)


def test_which_parameters_are_predicted():
    x, (a, b) = cp.Variable(2, bounds=[0, 1]), (cp.Parameter(2, name) for name in "ab")
    fee, cap = cp.Parameter(name="fee", nonneg=True, value=1), cp.Parameter(name="cap", value=1)
    goal = cp.Minimize(a @ x + b @ x[::-1] + fee * cp.norm1(x) + cap * x[0])
    model = cp.Problem(goal, [x.sum() <= cap])
    assert from_model(model).names == ("a[0]", "a[1]", "b[0]", "b[1]")
    b.value = [3, 4]
    assert from_model(model).fixed[:2].tolist() == [5, 3]
    a.value = [1, 2]
    assert from_model(model).costs.tolist() == [1, 2, 3, 4]
    assert from_model(model, predict=b).mapping.toarray()[:2].tolist() == [[0, 1], [1, 0]]
    assert from_model(model, predict=[]).costs.tolist() == [6, 5]
    for wrong, message in [(fee, "not linear in fee"), (cap, "in no constraint"), (x, "takes")]:
        with pytest.raises(ag.InputError, match=message):
            from_model(model, predict=wrong)
    with pytest.raises(ag.InputError, match="Parameter p in the objective has no value"):
        from_model(cp.Problem(cp.Minimize(cp.exp(cp.Parameter(2, "p")) @ x)))


def test_a_two_stage_plan_takes_the_helpers_as_recourse():
    order, short = cp.Variable(name="order", nonneg=True), cp.Variable(name="short")
    demand = (order + short == 0).set_label("demand")
    model = cp.Problem(cp.Minimize(9 * cp.pos(short) + cp.neg(short)), [demand])
    plan = ag.problems.TwoStage(model, ["order"], ["demand"])
    assert plan.solve(np.arange(1.0, 16)[:, None]) == pytest.approx([14])


# One model in each library: x and y in 0..2, a binary b, and what `parts` names.
POINTS = np.array(list(itertools.product(range(3), range(3), range(2), range(3))), float)


def expected(parts):
    x, y, b, z = POINTS.T
    allowed = x + y + z <= 4
    allowed &= np.where(b == 1, x + 2 * y == 2, x >= 1) if "indicator" in parts else True
    allowed &= (y * z == 0) if "sos" in parts else True
    fixed = (x * x - x * y + 0.7 * y * y) * ("quadratic" in parts)
    return POINTS[allowed], fixed[allowed]


def check(problem, parts):
    (points, fixed), order = expected(parts), ["xybz".index(name) for name in problem.names]
    assert problem.costs.tolist() == [[1, 0, 2, -1][j] for j in order]
    check_against(problem, points[:, order], fixed, *RNG(5).normal(-1, 2, (2, 2, 4)))
    is_admitted = ~np.isnan(problem._admitted(POINTS[:, order], {}, False)[:, 0])
    np.testing.assert_array_equal(POINTS[is_admitted], points)


def in_gurobi():
    model = need("gurobipy").Model()
    model.Params.OutputFlag = 0
    x, y, b, z = (model.addVar(ub=2, vtype="B" if n == "b" else "I", name=n) for n in "xybz")
    model.setObjective(x + 2 * b - z + x * x - x * y + 0.7 * y * y)
    model.addConstr(x + y + z <= 4)
    model.addConstr((b == 1) >> (x + 2 * y + 1 == 3))
    model.addConstr((b == 0) >> (x >= 1))
    model.addSOS(2, [x, y, z], [2, 1, 3])
    return model, model.write, "quadratic indicator sos"


def in_scip():
    model = need("pyscipopt").Model()
    model.hideOutput()
    x, y, b, z = (model.addVar(n, "I", ub=2) if n != "b" else model.addVar(n, "B") for n in "xybz")
    model.setObjective(x + 2 * b - z)
    model.addCons(x + y + z <= 4)
    model.addConsIndicator(x + 2 * y <= 2, b)
    model.addConsIndicator(x + 2 * y >= 2, b)
    model.addConsIndicator(x >= 1, b, activeone=False)
    model.addConsSOS2([x, y, z], [2, 1, 3], "s")
    return model, lambda path: model.writeProblem(path, verbose=False), "indicator sos"


def in_pyomo():
    pyo = need("pyomo.environ")
    m = pyo.ConcreteModel()
    for name in "xybz":
        m.add_component(name, pyo.Var(domain=pyo.Integers, bounds=(0, 1 + (name != "b"))))
    m.goal = pyo.Objective(expr=m.x + 2 * m.b - m.z + (m.x - m.y / 2) ** 2 + 0.45 * m.y**2)
    m.row = pyo.Constraint(expr=m.x + m.y + m.z <= 4)
    m.s = pyo.SOSConstraint(rule=lambda m: ([m.x, m.y, m.z], [2, 1, 3]), sos=2)
    return m, lambda x: m.write(x, io_options={"symbolic_solver_labels": True}), "quadratic sos"


def in_highs():
    model = highspy.Highs()
    model.silent()
    x, y, b, z = (model.addIntegral(0, 1 + (n != "b"), name=n) for n in "xybz")
    model.addConstr(x + y + z <= 4)
    model.setObjective(x + 2 * b - z)
    model.passHessian(4, 3, 1, [0, 2, 3, 3, 3], [0, 1, 1], [2.0, -1.0, 1.4])
    return model, model.writeModel, "quadratic"


def in_pulp():
    pulp = need("pulp")
    if not hasattr(model := pulp.LpProblem("m"), "sos2"):
        pytest.skip("PuLP 4 does not show its sets")
    x, y, b, z = (model.add_variable(n, 0, 1 + (n != "b"), "Integer") for n in "xybz")
    model += x + 2 * b - z
    model += x + y + z <= 4
    model.sos2["s"] = {x: 2, y: 1, z: 3}
    return model, lambda path: path.endswith("lp") and model.writeLP(path), "sos"


@pytest.mark.parametrize("build", [in_gurobi, in_scip, in_pyomo, in_highs, in_pulp])
def test_a_model_and_its_files_keep_what_is_not_linear(build, tmp_path):
    model, write, parts = build()
    check(problem := from_model(model), parts)
    for name in ("m.lp", "m.mps"):
        write(str(tmp_path / name))
    for again in map(read, tmp_path.iterdir()):
        order = [again.names.index(name) for name in problem.names]
        points = POINTS[:, ["xybz".index(name) for name in again.names]]
        is_admitted = ~np.isnan(again._admitted(points, {}, False)[:, 0])
        np.testing.assert_array_equal(POINTS[is_admitted], expected(parts)[0])
        if "quadratic" in parts:
            found = again.quadratic.toarray()[order][:, order]
            np.testing.assert_allclose(found, problem.quadratic.toarray())


def test_pyomos_mps_file_has_a_heading_for_each_set(tmp_path):
    model, write, parts = in_pyomo()
    model.t = need("pyomo.environ").SOSConstraint(rule=lambda m: ([m.x, m.b], [1, 2]), sos=1)
    write(str(tmp_path / "m.mps"))
    problem, points = read(tmp_path / "m.mps"), expected(parts)[0]
    every = POINTS[:, ["xybz".index(name) for name in problem.names]]
    is_admitted = ~np.isnan(problem._admitted(every, {}, False)[:, 0])
    np.testing.assert_array_equal(POINTS[is_admitted], points[points[:, 0] * points[:, 2] == 0])


def in_pywraplp():
    model = need("ortools.linear_solver.pywraplp").Solver.CreateSolver("CP_SAT")
    x, y, b, z = (model.IntVar(0, 1 + (n != "b"), n) for n in "xybz")
    model.Add(x + y + z <= 4)
    model.Minimize(x + 2 * b - z)
    return model, ""


def in_model_builder():
    model = need("ortools.linear_solver.python.model_builder").Model()
    x, y, b, z = (model.new_int_var(0, 1 + (n != "b"), n) for n in "xybz")
    model.add_enforced(x + 2 * y == 2, b, True)
    model.add(x + y + z <= 4)
    model.add_enforced(x >= 1, b, False)
    model.minimize(x + 2 * b - z)
    return model, "indicator"


def in_math_opt():
    model = need("ortools.math_opt.python.mathopt").Model()
    model.delete_variable(model.add_variable())
    x, y, b, z = (model.add_integer_variable(lb=0, ub=1 + (n != "b"), name=n) for n in "xybz")
    model.add_linear_constraint(x + y + z <= 4)
    model.add_indicator_constraint(indicator=b, implied_constraint=x + 2 * y == 2)
    model.add_indicator_constraint(indicator=b, activate_on_zero=True, implied_constraint=x >= 1)
    model.minimize(x + 2 * b - z + x * x - x * y + 0.7 * y * y)
    return model, "quadratic indicator"


@pytest.mark.parametrize("build", [in_pywraplp, in_model_builder, in_math_opt])
def test_a_model_of_or_tools(build):
    model, parts = build()
    check(from_model(model), parts)


@pytest.mark.parametrize("weight", [2, 2.5])
def test_a_model_of_cp_sat_has_the_solutions_that_it_lists_itself(weight):
    sat = need("ortools.sat.python.cp_model")
    model, listed = sat.CpModel(), []
    own = a, b, c, d, x = *(model.new_bool_var(n) for n in "abcd"), model.new_int_var(-1, 2, "x")
    model.add(x + a >= 2).only_enforce_if([b, ~c])
    model.add_bool_or([a, ~b, d])
    model.add_at_most_one([a, c, ~d])
    model.add_exactly_one([b, d]).only_enforce_if(~a)
    model.add_implication(c, b)
    model.add(x - 2 * d <= 1)

    class Each(sat.CpSolverSolutionCallback):
        def on_solution_callback(self):
            listed.append([self.value(one) for one in own])

    solver = sat.CpSolver()
    solver.parameters.enumerate_all_solutions = True
    solver.solve(model, Each())
    model.maximize(weight * x - 3 * ~a + 1)
    problem, _ = from_model(model), solver.solve(model)
    assert problem.solve_info(problem.costs).objectives + problem.offset == solver.objective_value
    check_against(problem, listed, np.zeros(len(listed)), *RNG(0).normal(size=(2, 4, 5)))
    model.add_all_different([a, x])
    with pytest.raises(ag.InputError, match="all_diff constraint 6"):
        from_model(model)


def test_predict_is_for_cvxpy_alone():
    with pytest.raises(ag.InputError, match=Mapped.__name__):
        from_model(in_highs()[0], predict=["x"])
