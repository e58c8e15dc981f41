import json
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import numpy as np
import pytest
from cases import CAPACITY, WEIGHTS, best, diamond, diamond_milp, packings, small_knapsack

import argrad as ag
from argrad._runtime.files import reading_archive, write_archive
from argrad.problems.io import stored
from argrad.problems.partial import Partial

P = ag.problems
MODEL = """Maximize
 obj: 0.1 é + 2 y - z + 7
Subject To
 a: é + 2 y + z <= 4.5
 b: é - z >= -1
Bounds
 -3 <= z <= 3
 é <= 2
General
 y
End
"""


def extended():
    logic = {"indicators": [(0, 2, 0)], "sos": [(1, [1, 0])]}
    return P.MILP(([[1, 1, 0]], 1, 2), (0, 1), [0, 0, 1], quadratic=np.diag([1, 2, 0]), **logic)


MAKERS = {
    "assignment": lambda: P.Assignment((2, 3)),
    "cvrp": lambda: P.CVRP([0, 1.5, 2, 1], np.inf, 2),
    "knapsack": small_knapsack,
    "knapsack, one resource": lambda: P.Knapsack([0.1, 0.2, 0.3], 0.4, time_limit=Fraction(7, 2)),
    "mapped": lambda: P.Mapped(P.TopK(3, 1), [[1, 0], [-1, 2], [0, 1]], costs=[1, 2], names="ab"),
    "mapped milp": lambda: P.Mapped(extended(), [[1], [-1], [0]], [0, 1, 2], (1, 1), 4),
    "milp": diamond_milp,
    "milp, extended": lambda: extended(),
    "milp, no rows": lambda: P.MILP([], ([0, -1], [1, 2])),
    "portfolio": lambda: P.Portfolio([[2.0, 0.5], [0.5, 1.0]], 1.25),
    "shortest path": lambda: diamond((1, 2), (2, 1)),
    "shortest path, large nodes": lambda: P.ShortestPath([(2**60, 5), (2**60 + 1, 5)], 2**60, 5),
    "spanning tree": lambda: P.SpanningTree([(7, 8), (8, 9), (7, 9)]),
    "terrain path": lambda: P.TerrainPath((2, 3)),
    "top k": lambda: P.TopK(5, 2),
    "tsp": lambda: P.TSP(5),
    "tsp, directed": lambda: P.TSP(5, directed=True, time_limit=60),
}


def through_a_file(problem, folder, damage=lambda header, arrays: None):
    header, arrays = stored.describe(problem)
    json.dumps(header, allow_nan=False)
    damage(header, arrays)
    write_archive(folder / "p", "problem", 1, {"problem": header}, arrays | {"other": np.ones(1)})
    with reading_archive(folder / "p", "problem", 1) as (header, arrays):
        return stored.rebuild(header["problem"], arrays)


def public(problem):
    found = {name: x for name, x in vars(problem).items() if not name.startswith(("_", "host"))}
    found |= {name: public(x) for name, x in found.items() if isinstance(x, P.Problem)}
    return {name: x.toarray() if hasattr(x, "toarray") else x for name, x in found.items()}


@pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
def test_a_problem_comes_back_the_same(make, tmp_path):
    problem = make()
    again = through_a_file(problem, tmp_path)
    assert type(again) is type(problem)
    np.testing.assert_equal(public(again), public(problem))
    costs = np.random.default_rng(0).random((4, *problem.shape))
    np.testing.assert_array_equal(again.solve(costs), problem.solve(costs))


def test_every_built_in_kind_is_tried():
    offered = {getattr(P, name) for name in P.__all__}
    kinds = {x for x in offered if isinstance(x, type) and issubclass(x, P.Problem)}
    rest = {P.Problem, P.Batch, P.Oracle, P.Parallel, P.SolutionPool}
    assert kinds - rest == {type(make()) for make in MAKERS.values()}


def test_a_model_file_keeps_its_names_objective_and_limits(tmp_path):
    (tmp_path / "m.lp").write_text(MODEL, encoding="utf-8")
    problem = P.read(tmp_path / "m.lp", time_limit=2.5, gap=0.01)
    again = through_a_file(problem, tmp_path)
    assert (again.names, again.sense, again.offset) == (("é", "y", "z"), "max", 7)
    assert (again.costs.tolist(), again.time_limit, again.gap) == ([0.1, 2, -1], 2.5, 0.01)
    np.testing.assert_equal(public(again), public(problem))
    costs = P.embed(np.array([-5.0]), again.costs, [again.names.index("y")])
    assert again.solve(costs).tolist() == [2, 0, -3]


@pytest.mark.parametrize("sense", ["min", "max"])
def test_a_partial_problem_keeps_the_other_costs_at_any_scale(sense, tmp_path):
    rng = np.random.default_rng(0)
    own, index = rng.normal(size=6), [4, 0, 2]
    whole = P.MILP((WEIGHTS, -np.inf, CAPACITY), (0, 1), 1, sense, costs=own)
    part = through_a_file(Partial(whole, index, 3.0), tmp_path)
    pred, costs = rng.normal(size=(2, 30, 3))
    full_pred, full = (P.embed(x, own, index) for x in (pred, costs))
    every = packings(WEIGHTS, CAPACITY)
    lost = abs(((best(every, full_pred, sense) - best(every, full, sense)) * full).sum(axis=1))
    pred, costs = (np.column_stack([x, np.full(30, 3.0)]) for x in (pred, costs))
    assert lost.any()
    np.testing.assert_allclose(ag.metrics.regret(part, 1e-9 * pred, costs), lost, atol=1e-12)


@pytest.mark.parametrize(
    "make",
    [
        lambda model: P.TwoStage(model, "y", ["b", ("a", "z")], shortage={"b": 3}, cvar=0.25),
        lambda model: P.TwoStage(model, ["z", "y"], ["é", ("upper", "y")], surplus=2),
        lambda _: P.Newsvendor([9, 4], 1, [[1, 2]], [5], integer=True, names=["é", "b"]),
        lambda _: P.Newsvendor(9, 1),
    ],
)
def test_a_two_stage_plan_comes_back_the_same(make, tmp_path):
    (tmp_path / "m.lp").write_text(MODEL, encoding="utf-8")
    plan = make(P.read(tmp_path / "m.lp"))
    again, scenarios = through_a_file(plan, tmp_path), np.random.default_rng(0).random((4, 3, 2))
    assert type(again) is type(plan)
    np.testing.assert_equal(public(again) | {"model": 0}, public(plan) | {"model": 0})
    np.testing.assert_equal(
        *[ag.metrics.regret(x, scenarios, [0.3, 0.6], on_failure="nan") for x in (again, plan)]
    )


def test_a_wrapper_is_stored_as_its_inner_problem(tmp_path):
    with ThreadPoolExecutor(1) as executor:
        wrapped = P.SolutionPool(P.Parallel(P.TopK(4, 3), executor), 0.5)
        again = through_a_file(wrapped, tmp_path)
    assert (type(again), again.k) == (P.TopK, 3)


def test_code_cannot_be_stored():
    class Mine(P.TopK):
        pass

    for problem in (P.Oracle(lambda c: c < 0, (3,), "min"), Mine(3, 1)):
        with pytest.raises(ag.InputError, match="cannot be stored"):
            stored.describe(problem)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda header, arrays: header.update(kind="Oracle"), "'Oracle'. Upgrade"),
        (lambda header, arrays: arrays.pop("problem.lower"), "damaged"),
        (lambda header, arrays: arrays["problem.columns"].fill(10**9), "damaged"),
    ],
)
def test_damage_is_named(damage, message, tmp_path):
    with pytest.raises(ag.InputError, match=message):
        through_a_file(diamond_milp(), tmp_path, damage)
