"""Values, totals, capacities and margins, against enumeration and against solving again."""

from dataclasses import replace
from pathlib import Path

import cases
import numpy as np
import pandas as pd
import pytest

import argrad as ag
from argrad.fit import DecisionRegressor
from argrad.fit._candidates import candidates
from argrad.fit._regression import ridge
from argrad.problems import MILP, Knapsack, Newsvendor, Oracle, ShortestPath, TopK, TwoStage
from argrad.problems.partial import Partial

QUICK = {"model": "linear", "method": "squared_error", "validation_fraction": 0.6, "known": True}
WEIGHTS, ARCS = np.array([3.0, 2, 4, 1, 9]), [(0, 1), (1, 3), (0, 2), (2, 3), (1, 2), (2, 1)]
ROWS = np.array([[2.0, 1, 3, 1], [1, 3, 1, 2]])
GRID = np.indices((4, 4, 4, 4)).reshape(4, -1).T * 1.0


def data(size, count=40, scale=1.0):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(count, 3))
    return x, scale * (5 + x @ rng.normal(size=(3, size)) + rng.normal(0, 0.3, (count, size)))


def of_the_list(solutions):
    def solve(costs):
        return solutions[(solutions @ costs + solutions[:, 0] ** 2).argmin()]

    return Oracle(solve, 4, "min", fixed=lambda w: w[0] ** 2)


FEASIBLE = GRID[(GRID @ ROWS.T <= [7, 8]).all(axis=1)]
KINDS = {
    "top-k": (TopK(5, 2), [w for w in cases.subsets(5) if sum(w) == 2]),
    "knapsack": (Knapsack(WEIGHTS, 6), cases.packings(WEIGHTS, 6)),
    "path": (ShortestPath(ARCS, 0, 3), cases.simple_paths(ARCS, 0, 3)),
    "assignment": (ag.problems.Assignment(3), np.reshape(cases.matchings(3, 3), (6, 9))),
    "integers": (MILP((ROWS, -np.inf, [7, 8]), (0, 3), 1, sense="max"), FEASIBLE),
    "fixed term": (of_the_list(FEASIBLE[FEASIBLE.sum(axis=1) > 2]), FEASIBLE[FEASIBLE.sum(1) > 2]),
}


def enumerated(problem, every, values, w):
    """The nearest point at which a solution with another entry ties with w."""
    sign, fixed = (-1) ** (problem.sense == "max"), problem._has_fixed
    losses = sign * (every - w) @ values + fixed * (every[:, 0] ** 2 - w[0] ** 2)
    found = []
    for value, change in zip(values, (every - w).T, strict=True):
        ties = -sign * losses[change != 0] / change[change != 0]
        ties = ties[value + ties >= (-np.inf if problem.cost_floor is None else 0)]
        found.append(min(ties, key=abs, default=np.inf))
    return found


@pytest.mark.parametrize("scale", [1e-6, 1, 1e7])
@pytest.mark.parametrize("kind", KINDS)
def test_margins_and_totals_are_those_of_enumeration(kind, scale):
    problem, every = KINDS[kind]
    every = np.array(every, float)
    x, y = data(every.shape[1], scale=1 if problem._has_fixed else scale)
    model = DecisionRegressor(problem, **QUICK).fit(x[:32], y[:32])
    plan = model.plan(x[32:], y[32:], margins=True)
    np.testing.assert_array_equal(plan.decision, model.decide(x[32:]))
    values, w, margins = (np.reshape(own, (8, -1)) for own in (plan.predicted, *plan[:3:2]))
    wanted = [enumerated(problem, every, *pair) for pair in zip(values, w, strict=True)]
    np.testing.assert_allclose(margins, wanted, rtol=1e-7)
    fixed = problem._has_fixed * w[:, 0] ** 2
    np.testing.assert_allclose(plan.total, np.vecdot(values, w) + fixed)
    np.testing.assert_allclose(plan.actual, np.vecdot(y[32:], w) + fixed)
    totals = y[32:] @ every.T + problem._has_fixed * every[:, 0] ** 2
    np.testing.assert_allclose(plan.best, getattr(totals, problem.sense)(axis=1))
    assert not plan.seen.any()
    assert model.plan(x[:8], y[:8]).seen.all()


def assert_flips(decide, values, margins, w):
    """Just past its margin an item's decision changes. Just short, either way, it stays."""
    assert np.isfinite(margins).any()
    for item in np.flatnonzero(~np.isnan(margins)):
        step, margin = np.arange(len(values)) == item, min(margins[item], 1e4)
        for share in (0.999, -0.999, 1.001):
            new = decide(values + share * margin * step)[item]
            assert np.isclose(new, w[item]) == (share < 1 or np.isinf(margins[item]))


def test_a_linear_program_has_margins_up_to_where_it_is_unbounded():
    rows = np.array([[1.0, 2, 1, -1], [3, 1, 2, 0]])
    problem = MILP((rows, [4, 5], np.inf), row_names=["protein", "energy"])
    (x, y), rhs = data(4), np.array([4.0, 5]) + np.arange(40)[:, None] % 3
    model = DecisionRegressor(problem, **QUICK).fit(x, y + 3, rhs=rhs)
    plan = model.plan(x[:4], margins=True, rhs=rhs[:4])
    for i in range(4):
        own = plan.predicted[i], plan.margin[i], plan.decision[i]
        assert_flips(lambda c, i=i: problem.decide(c, rhs=rhs[i], on_failure="nan"), *own)
    np.testing.assert_allclose(plan.capacities["energy"].used, plan.decision @ rows[1])
    np.testing.assert_allclose(plan.capacities["energy"].limit, rhs[:4, 1])


def test_known_costs_count_in_the_total_and_set_the_scale():
    whole = MILP((ROWS, -np.inf, [7, 8]), (0, 3), 1, sense="max", costs=[0, 0, 0, 5.0])
    x, y = data(3)
    y = np.column_stack([y, np.full(40, 4.0)])
    model = DecisionRegressor(
        Partial(whole, [0, 1, 2], 4.0), **QUICK | {"method": "spo+"}, epochs=3
    )
    plan = model.fit(x, y).plan(x[:6], margins=True)
    values = np.column_stack([plan.predicted[:, :3], np.full(6, 5.0)])
    w = np.column_stack([plan.decision[:, :3], plan.others])
    np.testing.assert_allclose(plan.total, (values @ FEASIBLE.T).max(axis=1))
    wanted = [enumerated(whole, FEASIBLE, *pair)[:3] for pair in zip(values, w, strict=True)]
    np.testing.assert_allclose(plan.margin[:, :3], wanted, rtol=1e-7)


@pytest.mark.parametrize("kind", ["top-k", "knapsack"])
def test_ragged_instances_in_any_order_with_blank_outcomes(kind):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"day": rng.integers(0, 30, 160), "size": rng.random(160)})
    X["hours"], y = rng.integers(1, 6, 160), 2 + 5 * X["size"].to_numpy() + rng.random(160)
    problem, own = (
        (TopK(k=3), {}) if kind == "top-k" else (Knapsack(capacity=4), {"weights": "hours"})
    )
    model = DecisionRegressor(problem, **QUICK, split="random").fit(X, y, groups="day", **own)
    y[:20], y[20:25] = np.nan, -np.inf
    plan = model.plan(X, y, margins=True)
    assert np.isnan(plan.predicted).tolist() == np.isinf(y).tolist()
    np.testing.assert_array_equal(plan.decision, model.decide(X, offered=~np.isinf(y)))
    for place, day in enumerate(plan.ids):
        at = np.flatnonzero((X.day == day) & ~np.isinf(y))
        w, hours = plan.decision[at], X.hours.to_numpy()[at]
        every = np.array([v for v in cases.subsets(len(at)) if sum(v) == min(3, len(at))])
        if kind == "knapsack":
            every = cases.packings(hours, 4)
            assert [x[place] for x in plan.capacities["hours"]] == [w @ hours, 4]
        np.testing.assert_allclose(
            plan.margin[at], enumerated(problem, every, plan.predicted[at], w)
        )
        np.testing.assert_allclose(plan.actual[place], y[at][w > 0].sum())  # NaN if one is blank
        np.testing.assert_allclose(plan.best[place], (every @ y[at]).max())
    assert 0 < np.isnan(plan.actual).sum() < np.isnan(plan.best).sum()


@pytest.mark.parametrize("kind", ["top-k", "knapsack"])
def test_values_keep_their_units_although_regret_sees_no_scale(kind, tmp_path):
    (problem, _), (x, y) = KINDS[kind], data(5, 200, 100)
    model = DecisionRegressor(problem, **QUICK | {"method": "nid"}, epochs=3).fit(x, y)
    chosen, error = model._fitted.models["this model"], abs(model.predict(x) - y).mean()
    frame = chosen.frame._replace(center=chosen.frame.center - 900 * (kind == "top-k"))
    model._fitted.models["this model"] = chosen._replace(frame=frame._replace(gain=frame.gain / 50))
    model.save(tmp_path / "m")
    plan = ag.fit.load(tmp_path / "m").plan(x, y)
    assert abs(model.predict(x) - y).mean() > 400
    assert abs(plan.predicted - y).mean() < 1.1 * error < 60
    np.testing.assert_allclose(plan.total.mean(), plan.actual.mean(), rtol=0.01)
    np.testing.assert_array_equal(problem.decide(plan.predicted), model.decide(x))


@pytest.mark.parametrize("kind", ["top-k", "knapsack"])
def test_totals_are_not_shrunk_by_a_penalty_that_regret_chose(kind):
    (problem, _), (x, y) = KINDS[kind], data(5, 200, 100)
    model = DecisionRegressor(problem, **QUICK).fit(x, y)
    fitted = model._fitted
    *_, fitted.models["this model"] = ridge(fitted.rows(x, {"y": y})[0])
    fitted.facts["trials"] = [("ridge", True)]
    plan = model.plan(x, y)
    inputs = np.column_stack([x, np.ones(len(x))])
    values = inputs @ np.linalg.lstsq(inputs, y)[0] * plan.decision
    wanted = values.sum(axis=1)
    np.testing.assert_allclose(plan.total, wanted, atol=5)
    assert abs((model.predict(x) * plan.decision).sum(axis=1) - wanted).max() > 50
    np.testing.assert_array_equal(problem.decide(plan.predicted), model.decide(x))


def test_a_candidate_is_known_by_its_name_to_train_through_the_solver():
    (problem, _), (x, y) = KINDS["top-k"], data(5)
    fitted = DecisionRegressor(problem, **QUICK).fit(x, y)._fitted
    rows = fitted.rows(x, {"y": y})[0]
    for own in (one for model in ("auto", "linear") for one in candidates(model, "auto", rows)):
        named = replace(fitted, facts={"trials": [(own.name, True)]})
        assert named.is_trained != own.is_two_stage


@pytest.mark.parametrize("kind", ["linear", "network", "trees", "shared"])
def test_a_file_of_version_1_has_values_for_which_its_decisions_are_optimal(kind):
    model = ag.fit.load(Path(__file__).parent / "stored" / f"{kind}.argrad")
    plan = model.plan(model.metadata_["x"])
    np.testing.assert_array_equal(
        model.problem.decide(plan.predicted), model.metadata_["decisions"]
    )


def test_a_model_of_decisions_has_no_values():
    (problem, _), (x, y) = KINDS["knapsack"], data(5)
    model = DecisionRegressor(problem, **QUICK).fit(x, solutions=problem.solve(y))
    plan = model.plan(x)
    assert (plan.predicted, plan.total) == (None, None)
    np.testing.assert_array_equal(plan.capacities["capacity"].used, plan.decision @ WEIGHTS)
    with pytest.raises(ag.InputError, match="no units"):
        model.plan(x, margins=True)


def test_a_newsvendor_has_the_mean_cost_of_its_scenarios():
    (x, y), problem = data(3, 60), Newsvendor([9, 4, 2], 1, [1, 2, 1], 18, integer=True)
    model = DecisionRegressor(problem, **QUICK, n_scenarios=10).fit(x[:50], y[:50])
    y[50, 1] = np.nan
    plan, scenarios = model.plan(x[50:], y[50:], margins=True), model.scenarios(x[50:])
    w = model.decide(x[50:])

    def cost(excess):
        return np.maximum(excess, -excess * [9, 4, 2]).sum(axis=-1)

    np.testing.assert_array_equal(plan.decision, w)
    np.testing.assert_allclose(plan.predicted, scenarios.mean(axis=1))
    np.testing.assert_allclose(plan.total, cost(w[:, None] - scenarios).mean(axis=1))
    np.testing.assert_allclose(plan.actual, cost(w - y[50:]))
    np.testing.assert_allclose(plan.capacities["capacity"].used, w @ [1, 2, 1])
    assert np.isnan(plan.best).tolist() == [True] + [False] * 9
    for i in range(3):
        assert_flips(
            lambda move, i=i: problem.solve(scenarios[i] + move), 0 * w[i], plan.margin[i], w[i]
        )


def test_a_two_stage_model_opens_a_plant_when_demand_has_moved_by_its_margin():
    # A plant costs 12 and makes up to 20 at 1 each. What it does not make is bought at 3.
    rows = ([[1, 0, 1], [1, -20, 0]], [0, -np.inf], [np.inf, 0])
    names = {"names": ["make", "open", "buy"], "row_names": ["demand", "room"]}
    milp = MILP(rows, (0, [np.inf, 1, np.inf]), [0, 1, 0], costs=[1, 12, 3], **names)
    (x, y), problem = data(1, 40), TwoStage(milp, ["open"], ["demand"])
    model = DecisionRegressor(problem, **QUICK, n_scenarios=5).fit(x, y + 1)
    plan = model.plan(x[:3], y[:3], margins=True)
    demand, is_open = plan.predicted[:, 0], plan.decision[:, 0]
    assert set(is_open) == {0, 1}
    np.testing.assert_allclose(plan.margin[:, 0], 6 - demand, atol=1e-4)
    np.testing.assert_allclose(plan.total, np.minimum(12 + demand, 3 * demand))
    np.testing.assert_allclose(plan.actual, np.where(is_open, 12 + y[:3, 0], 3 * y[:3, 0]))
    np.testing.assert_allclose(plan.best, np.minimum(12 + y[:3, 0], 3 * y[:3, 0]))
    assert list(plan.capacities) == ["room"]
    np.testing.assert_allclose(plan.capacities["room"].used, is_open * (demand - 20), atol=1e-9)
