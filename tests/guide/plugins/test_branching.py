import functools
import warnings

import numpy as np
import pyscipopt
import pytest
from scipy import sparse

import argrad as ag
from argrad.guide import Policy, to_scip
from argrad.guide.plugins import branching, features
from argrad.guide.plugins.ranker import scores_of, train_ranker
from argrad.guide.plugins.strong import FIRST, Rule, candidates, strong_gains

K = ([[7, 6, 5, 4, 4, 3], [3, 5, 6, 4, 2, 3]], [15, 12], [12, 11, 9, 8, 7, 5])


def knapsack(weights, capacity, values):
    return ag.problems.MILP((weights, -np.inf, capacity), (0, 1), 1, "max", costs=values)


def bare(problem):
    model = to_scip(problem)
    for turn in (model.setPresolve, model.setSeparating, model.setHeuristics):
        turn(pyscipopt.SCIP_PARAMSETTING.OFF)
    return model


@functools.cache
def learned():
    """On set covers of 30 columns."""
    rng, samples = np.random.default_rng(0), []
    for _ in range(12):
        covers = rng.random((60, 30)).argsort(axis=1) < 4
        model = bare(ag.problems.MILP((covers, 1, np.inf), (0, 1), 1, costs=rng.uniform(1, 2, 30)))
        own = branching.record(model, rng)
        model.optimize()
        samples += own()
    return [Policy().with_part("branching", x) for x in branching.train(samples, rng, 10)]


def at_nodes(model, look, nodes=12):
    seen = []
    Rule(lambda model, lp: seen.append(look(model, lp))).include(model, "look", FIRST)
    model.setParams({"limits/nodes": nodes, "branching/pscost/priority": 20_000})
    model.optimize()
    assert seen
    return seen


def mixed(seed, cost_scale=1.0, row_scale=1.0):
    """General integers, continuous variables, ranges and an equality."""
    rng = np.random.default_rng(seed)
    matrix = rng.uniform(-1, 3, (8, 20)) * (rng.random((8, 20)) < 0.6)
    middle, width = matrix @ rng.integers(0, 4, 20), np.r_[0, rng.uniform(1, 3, 7)]
    matrix[0, -1] = 1
    rows = row_scale * matrix, row_scale * (middle - width), row_scale * (middle + width)
    return ag.problems.MILP(
        rows, (0, 5), np.arange(20) < 16, costs=cost_scale * rng.normal(size=20)
    )


@pytest.mark.parametrize("seed", range(4))
def test_the_one_pivot_estimate_follows_scips_own_tableau_and_bounds_the_children(seed):
    def look(model, lp):
        variables, (matrix, at) = candidates(model), lp.read(model)
        basis, rows = model.getLPBasisInd(), model.getLPRowsData()
        chosen = np.array([x.getCol().getLPPos() for x in variables])
        table = features.features(
            matrix, at, np.array(basis), chosen, np.ones((2, len(chosen))), 1e6
        )
        others = [*lp.columns, *rows]
        way = np.array([{"lower": 1, "upper": -1}.get(x.getBasisStatus(), 0) for x in others])
        way *= np.r_[at.lower < at.upper, matrix.row_lower < matrix.row_upper]
        prices = abs(np.r_[[model.getColRedCost(x) for x in lp.columns], at.duals])
        expected = []
        for j in chosen:
            r = basis.index(j)
            moves = way * np.r_[-np.array(model.getLPBInvARow(r)), model.getLPBInvRow(r)]
            for sign, distance in ((-1, at.x[j] % 1), (1, 1 - at.x[j] % 1)):
                able = sign * moves > 1e-6
                expected.append(distance * (prices[able] / abs(moves[able])).min(initial=np.inf))
        ours = 1e6 * table[:, features._SIZES : features._SIZES + 2]
        return ours.ravel(), expected, strong_gains(model, variables).ravel()

    ours, expected, gains = np.hstack(at_nodes(bare(mixed(seed)), look))
    plain = (expected > 0.02) & (expected < 1)  # the estimate is smoothed at both ends
    assert plain.sum() > 10
    assert np.median(abs(ours[plain] / expected[plain] - 1)) < 0.1
    assert np.corrcoef(ours[plain], expected[plain])[0, 1] > 0.98
    assert np.mean(expected[plain] <= gains[plain] + 1e-6) > 0.95


def test_the_cached_matrix_follows_cuts_and_restarts():
    def look(model, lp):
        matrix, at = lp.read(model)
        rows = model.getLPRowsData()
        a = sparse.csr_array((matrix.values, matrix.columns, matrix.starts), (len(rows), len(at.x)))
        activity = [model.getRowLPActivity(row) - row.getConstant() for row in rows]
        reduced = [model.getColRedCost(x) for x in lp.columns]
        errors = abs(a @ at.x - activity).max(), abs(matrix.costs - at.duals @ a - reduced).max()
        return max(errors), len(rows), model.getNRuns()

    model = to_scip(ag.guide.generate("knapsack", size=(5, 40))[0])
    model.setParams({"separating/gomory/freq": 1, "presolving/subrestartfac": 0.02})
    model.setParams({"separating/maxroundsroot": 2, "limits/autorestartnodes": 20})
    errors, heights, runs = zip(*at_nodes(model, look, 60), strict=True)
    assert max(errors) < 1e-6
    assert len(set(heights)) > 2
    assert len(set(runs)) > 1


def test_features_ignore_the_scale_of_costs_and_rows():
    def first(problem):
        return at_nodes(bare(problem), lambda m, lp: branching._features(m, lp, candidates(m)), 1)

    np.testing.assert_allclose(first(mixed(0)), first(mixed(0, 1e4, 64)), atol=1e-3)


@pytest.mark.parametrize("hidden", [(), (16,)])
def test_a_ranker_finds_the_feature_that_decides(hidden):
    rng = np.random.default_rng(0)
    tables = rng.normal(size=(300, 8, 4)) * [1, 100, 0.01, 0] + 5
    lists = [(x, np.eye(8)[x[:, 2].argmin()]) for x in tables]
    weights = train_ranker(lists[:200], hidden, rng, steps=400)
    assert np.mean([best[scores_of(weights, x).argmax()] for x, best in lists[200:]]) > 0.85


@pytest.mark.slow
def test_a_policy_from_small_set_covers_solves_a_larger_knapsack():
    j = np.arange(60)
    problem = knapsack([10 + 29 * j % 41, 10 + 17 * j % 43], 600, 20 + 37 * j % 53)
    assert [x.parts["branching"].label for x in learned()] == ["network", "linear"]
    for policy in learned():
        guard = policy.attach(model := bare(problem))
        model.optimize()
        assert (model.getStatus(), round(model.getObjVal(), 6)) == ("optimal", 1247)
        assert guard.calls["branching"] > 0
        assert not guard.failures


@pytest.mark.slow
def test_a_learned_rule_needs_fewer_nodes_than_most_fractional():
    def nodes(problem, policy):
        policy.attach(model := bare(problem))
        model.setParam("branching/mostinf/priority", 20_000)
        model.optimize()
        return model.getNTotalNodes()

    problems = ag.guide.generate("auctions", 6, size=(60, 250))
    ours, theirs = ([nodes(x, policy) for x in problems] for policy in (learned()[1], Policy()))
    assert ag.stats.paired_ratio(ours, theirs).ratio < 0.8


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["raises", "NaN"])
def test_a_failing_policy_falls_back_and_says_so(fault, monkeypatch, capsys):
    policy = learned()[0]
    guard = policy.attach(model := bare(knapsack(*K)))
    policy.attach(strict := bare(knapsack(*K)))
    broken = {"raises": lambda *_: 1 / 0, "NaN": lambda *_: np.full((2, features.COUNT), np.nan)}
    monkeypatch.setattr(branching, "features", broken[fault])
    with pytest.warns(ag.guide.FallbackWarning, match="branching part failed.*falls back"):
        model.optimize()
    assert (model.getStatus(), round(model.getObjVal(), 6)) == ("optimal", 27)
    assert guard.calls == {"branching": 1}
    assert list(guard.failures) == ["branching"]

    with warnings.catch_warnings(record=True) as told:
        warnings.simplefilter("error")
        strict.optimize()
    assert strict.getObjVal() == pytest.approx(27)
    assert "falls back" in "".join(str(x.message) for x in told) + capsys.readouterr().err


@pytest.mark.parametrize(
    ("place", "words"),
    [(2, "objective coefficient of x2 is NaN"), (0, "coefficient of x2 in room is NaN")],
)
def test_a_nan_is_named_before_the_solve(place, words):
    model, numbers = pyscipopt.Model(), np.array([*K[0], K[2]], float)
    numbers[place, 2] = np.nan
    x = [model.addVar(f"x{j}", "B", obj=value) for j, value in enumerate(numbers[2])]
    model.addCons(sum(x * numbers[0]) <= 15, "room")
    with pytest.raises(ag.InputError, match=words):
        Policy().attach(model)


def test_a_model_can_be_changed_and_solved_again():
    (problem,) = ag.guide.generate("knapsack", size=(3, 25))
    guard = learned()[0].attach(model := bare(problem))
    model.optimize()
    calls = guard.calls["branching"]
    with pytest.raises(ag.InputError, match="before the solve"):
        Policy().attach(model)
    model.freeTransform()
    model.chgRhs(model.getConss()[0], 2000)
    model.optimize()
    rhs = np.r_[2000, problem.rhs[1:]]
    assert model.getObjVal() == pytest.approx(problem.solve(problem.costs, rhs=rhs) @ problem.costs)
    assert guard.calls["branching"] > calls
