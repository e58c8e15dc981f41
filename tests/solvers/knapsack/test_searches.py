from types import FunctionType

import numpy as np
import pytest
from differential import knapsacks
from numba.core.dispatcher import Dispatcher

from argrad._runtime.answers import Answer
from argrad.problems import Knapsack, Status
from argrad.solvers.knapsack import branch_and_bound, expanding_core, solver
from argrad.solvers.knapsack import highs as knapsack_highs
from argrad.solvers.milp import highs

SEARCHES = [(expanding_core, "expand_core"), (branch_and_bound, "branch_and_bound")]


@pytest.mark.slow
def test_seeded_models_agree_with_exact_dynamic_programming():
    assert [fault for seed in range(200) for fault in knapsacks.faults(seed)] == []


def interpreted(module, name, **changes):
    """The function as plain Python, with other values for the module's globals."""
    names = vars(module) | {"is_past": lambda _: False}
    for key, value in vars(module).items():
        if isinstance(value, Dispatcher):
            function = value.py_func
            is_own = function.__module__ == module.__name__
            names[key] = FunctionType(function.__code__, names) if is_own else function
    names.update(changes)
    return names[name]


def beyond_float64(seed, items):
    """The optimum fills the knapsack, and meets a bound that float64 cannot hold."""
    rng = np.random.default_rng(seed)
    weights, known = rng.integers(2**53, 2**54, items), rng.integers(0, 2, items) | (seed % 2)
    known[:2] = 0, 1
    return 3 * weights, np.append(weights @ known, weights), known


@pytest.mark.parametrize(("module", "name"), SEARCHES)
def test_the_optimum_is_never_excluded_but_would_be_without_the_margin(module, name):
    instances = [beyond_float64(seed, 8) for seed in range(60)]
    for safe in (getattr(module, name), interpreted(module, name)):
        assert not any(knapsacks.excludes(safe, *instance) for instance in instances)
    unsafe = interpreted(module, name, _ROUNDING=0.0)
    assert any(knapsacks.excludes(unsafe, *instance) for instance in instances)


@pytest.mark.parametrize("magnitude", [2**20, 2**45, 2**55])
def test_the_cardinality_bound_holds_when_it_is_met_exactly(magnitude):
    for seed in range(20):
        rng = np.random.default_rng(seed)
        weights = np.sort(rng.integers(magnitude // 2, magnitude, 20))
        profits, known = weights + magnitude // 10, np.r_[:9, 10]
        bound = expanding_core._cardinality_bound(profits, weights, weights[known].sum(), 10, 1.0)
        assert 0 <= bound - profits[known].sum() <= 1e-12 * bound


def improved(weights, capacity, profits, chosen):
    chosen, model = np.array(chosen, float), np.array([capacity, *weights])
    headroom = knapsack_highs.improve(np.array(profits), model, True, highs.Limits(), chosen)
    return headroom == 0, chosen.tolist()


def test_highs_may_not_overfill_by_less_than_it_can_see():
    weights = [5 * 10**11, 5 * 10**11 + 1, 9 * 10**11]
    assert improved(weights, 10**12, [2, 2, 3], [0, 0, 0]) == (True, [0, 0, 1])


def test_highs_finds_a_gain_of_less_than_it_can_see():
    profits = [10**15 + 1, 10**15 + 3, 10**15 + 2, 2 * 10**15 + 4]
    assert improved([1, 1, 1, 2], 2, profits, [0, 0, 0, 1]) == (True, [0, 1, 1, 0])


def test_a_verdict_of_highs_that_the_incumbent_refutes_is_no_proof(monkeypatch):
    monkeypatch.setattr(highs, "minimize", lambda *_: Answer(Status.OPTIMAL, np.eye(3)[0]))
    assert improved([1, 1, 1], 1, [1, 2, 3], [0, 1, 0]) == (False, [0, 1, 0])


@pytest.mark.parametrize("largest", [10**3, 10**12])
def test_a_few_nodes_of_highs_give_a_true_bound(largest):
    rng = np.random.default_rng(0)
    weights = rng.integers(1, largest, (4, 24))
    profits, capacity = weights.sum(0) + rng.integers(largest, size=24), weights.sum(1) // 2
    optimum, chosen = Knapsack(weights, capacity).solve(profits) @ profits, np.zeros(24)
    limits, model = highs.Limits(nodes=1), np.append(capacity, weights)
    headroom = knapsack_highs.improve(profits, model, True, limits, chosen)
    gap = knapsack_highs.gap(-1.0 * profits, profits, model, chosen, headroom)
    assert 0 < headroom < np.inf
    assert optimum <= profits @ chosen + headroom
    assert optimum <= profits @ chosen * (1 + gap) < 1.1 * optimum


def test_without_a_proof_from_highs_branch_and_bound_goes_to_the_end(monkeypatch):
    monkeypatch.setattr(solver, "_SEARCH_SECONDS", (0, 0))
    monkeypatch.setattr(highs, "minimize", lambda *_: Answer(Status.FAILED))
    problem = Knapsack([[7, 6, 5, 4, 4, 3], [3, 5, 6, 4, 2, 3]], [15, 12])
    assert problem.solve([12, 11, 9, 8, 7, 5], capacity=[15, 12]).tolist() == [1, 0, 0, 1, 1, 0]
    monkeypatch.setattr(solver, "branch_and_bound", lambda *_: False)  # as if it were too large
    assert problem.solve_info([12, 11, 9, 8, 7, 5], capacity=[15, 12]).status == Status.FAILED


@pytest.mark.slow
def test_a_time_limit_ends_the_last_search_with_a_true_gap():
    rng = np.random.default_rng(0)
    weights = rng.integers(10**11, 10**12, (3, 80))
    values, capacity = weights.sum(0), weights @ rng.integers(0, 2, 80)
    Knapsack(weights, capacity, time_limit=0.01).solve_info(values)  # it compiles
    info = Knapsack(weights, capacity, time_limit=1).solve_info(values)
    assert info.status == Status.TIME_LIMIT
    assert info.objectives < capacity.sum() <= info.objectives * (1 + info.gap)
