"""Presolve, cuts, fixings and bounds never exclude a solution that is known."""

import numpy as np
import programs
import pytest
from differential import integer_programs
from known_solutions import Watch
from tours import KINDS, random_matrix

from argrad.problems import MILP, TSP
from benchmarks import families

pytestmark = pytest.mark.slow


@pytest.fixture
def watch(monkeypatch):
    return Watch(monkeypatch)


def watch_integer_program(watch, seed):
    """With every solution of the model as it was given, if it has no rounded data."""
    case = integer_programs.draw(np.random.default_rng([3, seed]))
    if not case.data and not integer_programs.is_rounded(case.problem.matrix.toarray()).any():
        watch.solutions = case.offset + integer_programs.feasible_points(case, 0)
        case.problem.solve_info(case.costs.astype(float))


def test_no_solution_of_an_integer_program_is_excluded(watch):
    for seed in range(150):
        watch_integer_program(watch, seed)
        assert not watch.faults, seed
    assert min(watch.nodes, watch.cuts) > 500


@pytest.mark.parametrize(
    "case",
    [(families.lot_sizing, 2, 8), (families.sequencing, 5)],
    ids=["lots", "jobs"],
)
def test_no_optimum_of_a_mixed_program_is_excluded(watch, case):
    model, draw = case[0](np.random.default_rng(0), *case[1:])
    problem, costs = MILP(**model), draw(6)
    watch.solutions = np.array([programs.solution_by_highs(problem, row) for row in costs])
    watch.tolerance = 1e-8
    problem.solve(costs)
    assert not watch.faults
    assert min(watch.nodes, watch.cuts) > 10


@pytest.mark.parametrize("kind", KINDS)
def test_no_tour_of_the_subset_solver_is_excluded(watch, monkeypatch, kind):
    rng, exact = np.random.default_rng(0), TSP(12)
    monkeypatch.setattr("argrad.problems._tsp._MAX_FOR_HELD_KARP", 0)
    searched = TSP(12)
    for offset in [0, 1e9] * 10:
        matrix = np.round(1000 * random_matrix(kind, 12, rng))
        costs = exact.edge_costs(matrix + offset * (rng.random() < 0.5 or np.sign(matrix)))
        tour = exact.solve(costs, on_failure="nan")
        if not np.isnan(tour).any():
            watch.solutions = tour[None]
            assert costs[searched.solve(costs) > 0].sum() == costs[tour > 0].sum()
    assert not watch.faults
    assert watch.nodes


def test_the_watch_notices_each_kind_of_exclusion(watch):
    """These points are one item too heavy, so the search is right to exclude them."""
    rng = np.random.default_rng(0)
    weights, values = rng.integers(10, 60, (2, 12)), rng.uniform(1, 2, (20, 12))
    weights[0, 0], points = 1000, np.indices([2] * 12).reshape(12, -1).T
    watch.solutions = points[(points @ weights.T <= [1100, 230]).all(axis=1)].astype(float)
    MILP((weights, -np.inf, 170), (0, 1), 1, "max").solve(values)
    steps = {"a presolved bound", "a presolved row or a stored cut", "a cut", "a fixing"}
    assert {fault.split(" excludes")[0] for fault in watch.faults} == steps | {"a pruned node"}
