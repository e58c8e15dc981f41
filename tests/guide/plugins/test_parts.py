"""The parts for heuristics, nodes, cuts and graphs: each runs, learns, and leaves the optimum."""

import itertools
import os
import pickle
import subprocess
import sys
from functools import cache
from unittest import mock

import numpy as np
import pytest
from pyscipopt import SCIP_PARAMSETTING
from scipy import optimize, sparse

from argrad.errors import ArgradError
from argrad.guide import Policy, load, to_scip
from argrad.guide.families import generate
from argrad.guide.plugins import graph, graph_network, heuristic
from argrad.guide.plugins.flip_search import flip_search
from argrad.guide.plugins.part import FallbackWarning, module_of
from argrad.guide.plugins.ranker import as_weights, scores_of
from argrad.problems import MILP

VARIANTS = {"heuristic": 5, "nodes": 3, "cuts": 3, "graph": 2}
EACH = [(kind, place) for kind, count in VARIANTS.items() for place in range(count)]


def lean(problem):
    model = to_scip(problem)
    model.setPresolve(SCIP_PARAMSETTING.FAST)
    model.setSeparating(SCIP_PARAMSETTING.OFF)
    model.setHeuristics(SCIP_PARAMSETTING.OFF)
    model.setParams({"branching/pscost/priority": 100_000, "conflict/enable": False})
    return model


@cache
def samples(kind, seed):
    found, rng = [], np.random.default_rng(seed)
    for problem in generate("auctions", 20, seed, (30, 100)):
        model = lean(problem)
        collect = module_of(kind).record(model, rng)
        model.optimize()
        found += pickle.loads(pickle.dumps(collect()))
    return found


@cache
def parts(kind):
    with mock.patch.object(graph_network, "_EPOCHS", 12):
        return module_of(kind).train(samples(kind, 0), np.random.default_rng(0), 1e9)


def solved(model, kind, part):
    guard = Policy().with_part(kind, part).attach(model)
    model.optimize()
    return guard


def by_highs(problem):
    sign = 1 if problem.sense == "min" else -1
    result = optimize.milp(
        sign * problem.costs,
        integrality=problem.integrality,
        bounds=(problem.lower, problem.upper),
        constraints=(problem.matrix, problem.row_lower, problem.row_upper),
        options={"mip_rel_gap": 0},
    )
    return sign * result.fun


def mixed(scale=1.0):
    """General integers of both signs, a continuous and a free variable, and an equality."""
    rng = np.random.default_rng(1)
    matrix = np.vstack([rng.integers(1, 30, (4, 14)), rng.integers(-3, 4, 14)]).astype(float)
    matrix[:, -1] = 0, 0, 0, 1, 1.5
    return MILP(
        (matrix, [-np.inf] * 4 + [2], [301, 277, 350, 325, 2]),
        bounds=([-2] * 12 + [0, -np.inf], [6] * 12 + [1.5, np.inf]),
        integrality=np.arange(14) < 12,
        sense="max",
        costs=scale * (matrix[:4].mean(axis=0) + rng.uniform(0, 15, 14)),
    )


@cache
def unseen():
    problems = mixed(), generate("independent-set", 1, 0, (70, 5))[0]
    return [(problem, by_highs(problem)) for problem in problems]


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "place"), EACH)
def test_part_runs_on_other_problems_and_again_after_free_transform(kind, place):
    assert len(parts(kind)) == VARIANTS[kind]
    for problem, optimum in unseen():
        model = lean(problem)
        model.setParam("limits/maxorigsol", 0)  # so the second solve starts afresh
        guard = solved(model, kind, parts(kind)[place])
        first = guard.calls[kind]
        assert model.getObjVal() == pytest.approx(optimum)
        model.freeTransform()
        model.optimize()
        assert model.getStatus() == "optimal"
        assert model.getObjVal() == pytest.approx(optimum)
        assert guard.calls[kind] > first > 0
        assert not guard.failures


@pytest.mark.slow
@pytest.mark.parametrize("scale", [1e-4, 1e10])
def test_saved_parts_work_together_at_any_scale(tmp_path, scale):
    policy = Policy()
    for kind in VARIANTS:
        policy = policy.with_part(kind, parts(kind)[0])
    policy.save(tmp_path / "policy")
    model = lean(mixed(scale))
    guard = load(tmp_path / "policy").attach(model)
    model.optimize()
    assert model.getObjVal() == pytest.approx(scale * unseen()[0][1])
    assert all(guard.calls[kind] for kind in VARIANTS)
    assert not guard.failures


@pytest.mark.parametrize("kind", VARIANTS)
def test_scores_of_nan_fall_back(kind):
    part, (problem, optimum) = parts(kind)[0], unseen()[1]
    model = lean(problem)
    broken = part._replace(arrays={name: x * np.nan for name, x in part.arrays.items()})
    with pytest.warns(FallbackWarning, match=f"{kind} part failed .*not finite"):
        guard = solved(model, kind, broken)
    assert model.getStatus() == "optimal"
    assert guard.calls[kind] == 1 + (kind == "nodes")  # the root is selected without a score
    assert model.getObjVal() == pytest.approx(optimum)
    if kind == "nodes":
        assert model.getParam("nodeselection/argrad_nodes/stdpriority") < 0


def test_failure_within_a_dive_ends_the_probing(monkeypatch):
    def fail(at):
        raise RuntimeError(f"probing: {at.model.inProbing()}")

    part, (problem, optimum) = parts("heuristic")[3], unseen()[1]
    monkeypatch.setattr(heuristic._AtRoot, "offer", fail)
    model = lean(problem)
    with pytest.warns(FallbackWarning, match="probing: True"):
        solved(model, "heuristic", part)
    assert model.getStatus() == "optimal"
    assert model.getObjVal() == pytest.approx(optimum)


def test_graph_without_torch_says_so_and_falls_back(monkeypatch):
    part, (problem, optimum) = parts("graph")[1], unseen()[0]
    monkeypatch.setitem(sys.modules, "torch", None)
    graph.check(part)
    model = lean(problem)
    with pytest.warns(FallbackWarning, match=r"argrad\[torch\]"):
        solved(model, "graph", part)
    assert model.getObjVal() == pytest.approx(optimum)
    with pytest.raises(ArgradError, match="needs torch"):
        graph.train(samples("graph", 0), np.random.default_rng(0), 1)


@pytest.mark.parametrize("kind", VARIANTS)
def test_too_few_samples_give_no_part_and_a_damaged_part_is_refused(kind):
    module, part = module_of(kind), parts(kind)[0]
    assert module.train(samples(kind, 0)[:2], np.random.default_rng(0), 1) == []
    with pytest.raises(ValueError, match="shapes"):
        module.check(part._replace(arrays={**part.arrays, "0": part.arrays["0"][1:]}))
    with pytest.raises(ValueError, match="None"):
        module.check(part._replace(options=dict.fromkeys(part.options)))


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "gain"), [("nodes", 1.1), ("cuts", 1.5), ("graph", 1.5)])
def test_first_choice_has_more_of_the_signal_than_a_random_one(kind, gain):
    weights = as_weights(parts(kind)[0].arrays)

    def first(x):
        if kind == "graph":
            return graph_network.scores(weights, graph.BLOCKS, x).argmax()
        return scores_of(weights, x).argmax()

    chosen, random = np.mean([(y[first(x)], y.mean()) for x, y in samples(kind, 1)], axis=0)
    assert chosen > gain * random


@pytest.mark.slow
def test_prediction_is_nearer_the_optimum_than_the_lp_is():
    features, high, _ = zip(*samples("heuristic", 1), strict=True)
    features, high = np.concatenate(features), np.concatenate(high)
    chances = 1 / (1 + np.exp(-scores_of(as_weights(parts("heuristic")[0].arrays), features)))

    def surprise(p):
        return -np.log(np.where(high, p, 1 - p).clip(1e-3)).mean()

    assert surprise(chances) < 0.9 * min(surprise(features[:, 0]), surprise(high.mean()))


@pytest.mark.slow
def test_each_heuristic_finds_a_good_solution_at_the_root():
    problem = generate("set-cover", 1, 1, (200, 200))[0]
    (alone := lean(problem)).setParam("limits/totalnodes", 1)
    alone.optimize()
    assert not alone.getNSols()
    optimum = by_highs(problem)
    for part in parts("heuristic"):
        (model := lean(problem)).setParam("limits/totalnodes", 1)
        solved(model, "heuristic", part)
        assert model.getPrimalbound() <= 1.05 * optimum, part.label


def test_restart_drops_columns_even_with_presolve_off():
    model = lean(generate("set-cover", 1, 1, (200, 200))[0])
    model.setPresolve(SCIP_PARAMSETTING.OFF)
    solved(model, "heuristic", parts("heuristic")[0])
    assert model.getNRuns() > 1
    assert model.getNVars() < 150


def test_long_search_keeps_to_the_time_limit(monkeypatch):
    part, asked = parts("heuristic")[0], []
    monkeypatch.setattr(heuristic, "flip_search", lambda *arguments: asked.append(arguments[-1]))
    model = lean(unseen()[1][0])
    model.setParam("limits/time", 2)
    solved(model, "heuristic", part._replace(options={**part.options, "effort": 10**12}))
    assert 0 < asked[0] <= 0.5 * heuristic._WORK_A_SECOND


def test_flip_search_agrees_with_brute_force():
    rng, every = np.random.default_rng(0), np.array(list(itertools.product((0, 1), repeat=8)))
    optimal = []
    for _ in range(100):
        matrix = rng.integers(-5, 6, (4, 8)) * (rng.random((4, 8)) < 0.6) * 1.0
        sides, costs = rng.integers(-4, 6, 4) * 1.0, rng.integers(-9, 10, 8) * 1.0
        least = (every @ costs)[(every @ matrix.T <= sides).all(axis=1)].min(initial=np.inf)
        given = sparse.csr_array(matrix), sides, costs, rng.random(8) < 0.5
        assert flip_search(*given, least - 0.5, 2e4) is None
        if (x := flip_search(*given, 1e20, 2e4)) is not None:
            assert (matrix @ x <= sides).all()
        optimal.append((np.inf if x is None else costs @ x) == least)
    assert np.mean(optimal) > 0.9


def test_model_that_outlives_the_modules_does_not_crash_the_exit():
    program = """if True:
        import os, pyscipopt
        from argrad.guide.plugins.plugin import spare_at_exit
        from argrad.guide.plugins.strong import Rule
        os.kept = pyscipopt.Model()
        Rule(print).include(os.kept, "rule", 0)
        spare_at_exit(os.kept)
    """
    environment = {**os.environ, "PYTHONMALLOC": "debug"}
    subprocess.run([sys.executable, "-c", program], env=environment, check=True, timeout=60)
