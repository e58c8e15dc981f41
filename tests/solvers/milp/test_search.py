"""The compiled simplex and search, against HiGHS. HiGHS must not be what gave the answer."""

import ctypes
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import programs
import pytest

from argrad._runtime.answers import STALLED
from argrad._runtime.compiler.bounds_checks import real_address
from argrad._runtime.jit import step
from argrad.problems import MILP, TSP, Knapsack, Status
from argrad.solvers.milp import highs
from argrad.solvers.milp.solver import LinearSolver
from argrad.solvers.milp.state import LP
from benchmarks import families


@pytest.mark.slow
@pytest.mark.parametrize("mixed", [False, True], ids=["linear", "mixed"])
@pytest.mark.parametrize("kind", programs.KINDS)
def test_random_programs_agree_with_highs_at_any_scale(kind, mixed):
    bounded, stalled = 0, 0
    for seed in range(80):
        rng = np.random.default_rng([seed, mixed, programs.KINDS.index(kind)])
        program = programs.draw(rng, kind, mixed, largest=25 if seed % 10 == 0 else 12)
        (m, n), spread = program.matrix.shape, 3 * (seed % 2)
        units = np.where(program.integer, 1, 10 ** rng.uniform(-spread, spread, n))
        problem = program.rescaled(100 ** rng.uniform(-spread, spread, m), units).problem()
        costs = programs.draw_costs(rng, 2, n)
        info = problem.solve_info(costs * units)
        status, optima = zip(*(programs.by_highs(program, row) for row in costs), strict=True)
        assert tuple(info.status) == status, seed
        np.testing.assert_allclose(info.objectives, optima, 1e-6, 1e-6, err_msg=f"seed {seed}")
        own = problem._kernel.solve(costs * units).status[info.status != Status.UNBOUNDED]
        bounded, stalled = (
            bounded + len(own),
            stalled + np.isin(own, (STALLED, Status.FAILED)).sum(),
        )
    assert stalled <= bounded / 100


def build(family, *sizes, rows=4):
    model, draw = family(np.random.default_rng(0), *sizes)
    problem, costs = MILP(**model), draw(rows)
    return (
        problem,
        costs,
        [programs.by_highs(programs.as_program(problem), row)[1] for row in costs],
    )


@pytest.mark.parametrize(
    "case",
    [
        (families.grid, 12),
        (families.transport, 10, 20),
        (families.production, 30, 60),
        (families.facility_location, 6, 12),
        (families.set_cover, 60, 40),
        (families.lot_sizing, 1, 24),
        (families.lot_sizing, 3, 8),
        (families.sequencing, 6),
        (families.slots, 6, 11),
        (families.assignment, 4, 15),
        (families.knapsack, 30, 3),
    ],
    ids=lambda case: case[0].__name__,
)
def test_textbook_models_need_no_help(case):
    problem, costs, optima = build(*case)
    answers = problem._kernel.solve(costs)
    assert answers.all_optimal
    np.testing.assert_allclose((costs * answers.solutions).sum(axis=1), optima, 1e-7)


def test_large_trees_end_at_the_optimum_of_the_knapsack_solver():
    model, draw = families.knapsack(np.random.default_rng(0), 60, 4)
    problem, costs = MILP(**model), draw(40)
    costs[::2] = np.floor(20 * costs[::2])
    answers = problem._kernel.solve(costs)
    assert answers.all_optimal
    expected = Knapsack(problem.matrix.toarray(), problem.rhs).solve_info(-costs).objectives
    np.testing.assert_allclose(-(costs * answers.solutions).sum(axis=1), expected, 1e-12)


@pytest.mark.parametrize(
    "case", [(families.grid, 6), (families.lot_sizing, 3, 6), (families.slots, 5, 9)]
)
@pytest.mark.parametrize("noise", [1e-7, 0.3])
def test_a_damaged_tableau_gives_no_wrong_answer(case, noise):
    problem, costs, optima = build(*case, rows=8)
    prepared, rng = problem._solver._prepared(varying=False), np.random.default_rng(0)
    fields = [LP.read(start.lp) for start in prepared._starts if start.lp > 0]
    assert fields
    for lp in fields:
        tableau = np.ctypeslib.as_array(
            (ctypes.c_double * (lp.rows * lp.stride)).from_address(real_address(lp.T))
        )
        tableau *= rng.uniform(1 - noise, 1 + noise, len(tableau))
    np.testing.assert_allclose(problem.solve_info(costs).objectives, optima, 1e-8)


@step
def _nearest_to_half(lp):
    best = lp.job.fractional[0]
    for e in range(lp.job.choices):
        r = lp.job.fractional[e]
        if abs(lp.value[r] % 1 - 0.5) < abs(lp.value[best] % 1 - 0.5):
            best = r
    return best


def most_fractional(address):
    return 2 * _nearest_to_half(LP(address))


def test_another_branching_rule_gives_another_tree_and_the_same_optimum():
    problem, costs, optima = build(families.knapsack, 30, 3)
    other = LinearSolver(problem._solver.program, rule=most_fractional)
    answers = other.kernel.solve(costs)
    assert answers.all_optimal
    np.testing.assert_allclose((costs * answers.solutions).sum(axis=1), optima, 1e-9)
    prepared = [solver._prepared(varying=False) for solver in (other, problem._solver)]
    assert len({p.search_once(costs[0]).job.nodes for p in prepared}) == 2


def test_highs_finds_the_same_tours_as_the_search():
    problem, rng = TSP(16), np.random.default_rng(0)
    points = rng.random((3, 16, 2)) / 10 + rng.random((3, 4, 2)).repeat(4, axis=1)
    costs = problem.edge_costs(np.linalg.norm(points[:, None] - points[:, :, None], axis=-1))
    expected = problem._kernel.solve(costs).solutions
    costs[2, :14] = np.inf
    with ThreadPoolExecutor(1) as own_thread:  # other tests may have run HiGHS on this one
        *found, blocked = own_thread.map(problem._solver._on_highs, costs)
    np.testing.assert_array_equal([answer.solution for answer in found], expected[:2])
    assert blocked.status == Status.INFEASIBLE


def test_highs_leaves_a_basis_that_does_not_suit_the_costs():
    problem, costs, optima = build(families.production, 30, 60, rows=1)
    program, limits = problem._solver.program, highs.Limits()
    typical = np.where(np.arange(60) < 2, -100.0, 1.0)
    with ThreadPoolExecutor(1) as own_thread:
        start = own_thread.submit(highs.best_start, program, typical, limits).result()
        answer = own_thread.submit(highs.minimize, program, costs[0], limits, start).result()
    assert start.basis is not None
    assert start.pivots < np.count_nonzero(answer.solution) - 2
    assert costs[0] @ answer.solution == pytest.approx(optima[0])
