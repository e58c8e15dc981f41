import cases
import numpy as np
import public_data
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize

import argrad as ag
from argrad.problems import Knapsack, Status
from argrad.solvers.knapsack import solver as knapsack_solver

KINDS = ["real", "whole", "decimal", "correlated", "subset sum", "equal", "sparse", "wild"]


def instance(rng, kind, resources, items):
    weights, values = rng.uniform(1, 9, (resources, items)), rng.uniform(-1, 9, items)
    if kind == "whole":
        weights, values = np.floor(weights / 2), np.round(values / 2)
    elif kind == "decimal":
        weights, values = weights.round(1), values.round(1)
    elif kind == "correlated":
        values = weights.mean(0) + 1
    elif kind == "subset sum":
        values = weights.sum(0)
    elif kind == "equal":
        values = np.full(items, 0.1)
    elif kind == "sparse":
        weights *= rng.random(weights.shape) < 0.4
    elif kind == "wild":
        weights, values = weights * 10.0 ** rng.integers(-6, 6, weights.shape), values**9
    return weights, np.round(weights.sum(1) * rng.uniform(0, 0.9, resources), 1), values


def optimum_by_highs(weights, capacity, values):
    constraints, options = (weights, -np.inf, capacity), {"mip_rel_gap": 0}
    found = optimize.milp(
        -values, constraints=constraints, integrality=1, bounds=(0, 1), options=options
    )
    return values @ found.x.round()


def check(problem, values, optimum, tolerance=1e-12):
    # With data, even a tiny knapsack is searched rather than looked up in its list.
    for data in [{}, {"capacity": problem.capacity}][: 1 + (len(values) <= 16)]:
        info = problem.solve_info(values, **data)
        assert info.status == Status.OPTIMAL
        assert np.isin(info.solutions, (0, 1)).all()
        assert not info.solutions[values <= 0].any()
        assert (problem.weights @ info.solutions <= problem.capacity * (1 + 1e-13)).all()
        assert info.objectives == pytest.approx(optimum, rel=tolerance)


@pytest.mark.slow
@settings(max_examples=400)
@given(st.integers(0, 2**32), st.sampled_from(KINDS), st.integers(1, 4), st.integers(1, 18))
def test_agrees_with_brute_force(seed, kind, resources, items):
    weights, capacity, values = instance(np.random.default_rng(seed), kind, resources, items)
    optimum = (cases.packings(weights, capacity) @ values).max()
    check(Knapsack(weights, capacity), values, optimum)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["real", "whole", "decimal", "equal", "sparse"])
@pytest.mark.parametrize(("resources", "items"), [(1, 300), (2, 32), (3, 50), (6, 40)])
def test_agrees_with_highs(kind, resources, items):
    rng = np.random.default_rng(items)
    for _ in range(5):
        weights, capacity, values = instance(rng, kind, resources, items)
        check(
            Knapsack(weights, capacity), values, optimum_by_highs(weights, capacity, values), 1e-9
        )


@pytest.mark.parametrize("kind", KINDS)
def test_the_most_items_that_are_enumerated_agree_with_pairing_the_halves(kind):
    rng = np.random.default_rng(0)
    for items in (20, 22):
        weights, capacity, values = instance(rng, kind, 2, items)
        half, sums = cases.subsets(items // 2), np.vstack([values, weights])
        first, second = (part @ half.T for part in np.hsplit(sums, 2))
        gain, *loads = first[:, :, None] + second[:, None]
        fits = (loads[0] <= capacity[0] + 1e-14) & (loads[1] <= capacity[1] + 1e-14)
        check(Knapsack(weights, capacity), values, gain[fits].max())


@pytest.mark.slow
@pytest.mark.parametrize("digits", [0, 2, 15])
def test_searches_that_need_several_passes_agree_with_highs(digits):
    rng = np.random.default_rng(digits)
    weights = rng.integers(1, 10, (5, 90)) * (rng.random((5, 90)) < 0.4)
    problem = Knapsack(weights, weights.sum(1) // 2)
    for values in rng.uniform(1, 6, (3, 90)).round(digits):
        check(problem, values, optimum_by_highs(weights, problem.capacity, values), 1e-9)


def optimum_by_halves(weights, capacity, values):
    """Horowitz and Sahni: every subset of one half, with the best of the other that fits."""
    half = cases.subsets(len(values) // 2)
    (w1, w2), (v1, v2) = (x.reshape(2, -1) @ half.T for x in (weights, values))
    order = np.argsort(w2)
    partner = np.searchsorted(w2[order], capacity - w1, side="right") - 1
    return (v1 + np.maximum.accumulate(v2[order])[partner])[partner >= 0].max()


@pytest.mark.slow
@pytest.mark.parametrize("offset", [0, 1e-3, 1, -0.5])
@pytest.mark.parametrize("seed", range(5))
def test_real_correlated_items_agree_with_meeting_in_the_middle(offset, seed):
    weights = np.random.default_rng(seed).uniform(1, 9, 36)
    capacity = weights.sum() * (0.3 + seed / 10)
    optimum = optimum_by_halves(weights, capacity, weights + offset)
    check(Knapsack(weights, capacity), weights + offset, optimum, 2e-12)


@pytest.mark.slow
@pytest.mark.parametrize("offset", [0, 100, -100])
@pytest.mark.parametrize("seed", range(3))
def test_long_searches_agree_with_a_table_of_capacities(offset, seed):
    rng = np.random.default_rng(seed)
    weights = 3 * rng.integers(40, 1500, 200) + (np.arange(200) == 0)
    values, capacity = weights + offset + 0.0, 3 * int(weights.sum() / 7) + 2
    table = np.zeros(capacity + 1)
    for weight, value in zip(weights, values, strict=True):
        table[weight:] = np.maximum(table[weight:], table[:-weight] + value)
    check(Knapsack(weights, capacity), values, table[-1], 0)


@pytest.mark.parametrize(("items", "offset"), [(50, 0), (200, 0), (200, 10)])
def test_large_real_correlated_instances_come_close_to_their_closed_form_bound(items, offset):
    weights = np.random.default_rng(0).uniform(1, 100, items)
    most_items, lightest = 2 * items // 3, np.sort(weights)
    capacity = lightest[:most_items].sum() + lightest[most_items] / 2  # room for countless swaps
    check(Knapsack(weights, capacity), weights + offset, capacity + offset * most_items, 1e-10)


@pytest.mark.slow
@pytest.mark.parametrize("resources", [1, 3])
@pytest.mark.parametrize("seconds", [(0, 0), (0, 20)], ids=["HiGHS", "long search"])
def test_a_stalled_search_hands_over(monkeypatch, resources, seconds):
    monkeypatch.setattr(knapsack_solver, "_SEARCH_SECONDS", seconds)
    monkeypatch.setattr(knapsack_solver, "_FEW_NODES", 1)
    rng = np.random.default_rng(0)
    weights = rng.uniform(3, 8, (resources, 17))
    values = weights.mean(0) + rng.uniform(0, 0.01, (4, 17))
    values[:, 0] = -np.inf
    capacity = weights.sum(1) * rng.uniform(0.4, 0.5, (4, 1))
    problem = Knapsack(weights, capacity[0])
    assert not problem._kernel.solve(-values).all_optimal
    expected = [
        cases.objectives(cases.packings(weights, c), v).max()
        for c, v in zip(capacity, values, strict=True)
    ]
    np.testing.assert_allclose(problem.solve_info(values, capacity=capacity).objectives, expected)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["pisinger", "orlib_mknap"])
def test_reaches_the_published_optima(name):
    instances = list(public_data.knapsacks(name))
    assert len(instances) >= 8
    for _, values, weights, capacity, optimum in instances:
        check(Knapsack(weights, capacity), values, optimum, 1e-6 if optimum % 1 else 0)


@pytest.mark.slow
def test_hard_published_instances_are_optimal_or_say_that_they_are_not():
    proved = 0
    for _, values, weights, capacity, optimum in public_data.knapsacks("jooken_knapsack"):
        info = Knapsack(weights, capacity, time_limit=15).solve_info(values)
        assert info.status in (Status.OPTIMAL, Status.TIME_LIMIT)
        assert weights @ info.solutions <= capacity
        assert info.objectives <= optimum <= info.objectives * (1 + info.gap)
        proved += info.status == Status.OPTIMAL
    assert proved >= 2


@pytest.mark.parametrize("shape", [(2,), (2, 2)])
def test_decimals_fit_as_on_paper_and_integers_exactly(shape):
    assert Knapsack(np.broadcast_to([0.1, 0.2], shape), 0.3).solve([1, 2]).tolist() == [1, 1]
    large = np.broadcast_to([10**15, 10**15 + 1], shape)
    assert Knapsack(large, 2 * 10**15).solve([1, 2]).tolist() == [0, 1]
    assert Knapsack(large, np.inf).solve([1, 2]).tolist() == [1, 1]


@pytest.mark.parametrize("resources", [1, 2])
@pytest.mark.parametrize(
    ("weights", "capacity", "expected"),
    [
        ([2**53, 1, 1], 2**53, [1, 0, 0]),
        ([1e18, 1, 1], 1e18, [1, 0, 0]),
        ([1e300, 1, 1], 1e300, [1, 0, 0]),
        ([1e14, 1, 1], 1e14 + 0.875, [1, 0, 0]),
        ([1e8, 2e-6, 1e-6], 100_000_000.000002, [1, 1, 0]),
        ([28, 1, 1], 0.29 * 100, [1, 1, 0]),
        ([1e-7, 2e-7, 1e-7], 3e-7, [1, 1, 0]),
        ([5e-324, 1e-323, 5e-324], 1.5e-323, [1, 1, 0]),
        ([1e308, 7e307, 7e307], 1.75e308, [1, 1, 0]),
        (np.float32([0.1, 0.2, 0.05]), 0.3, [1, 0, 1]),
    ],
)
def test_rounding_neither_lets_a_unit_in_nor_keeps_one_out(resources, weights, capacity, expected):
    problem = Knapsack([weights] * resources, capacity)
    assert problem.solve([9, 2, 1]).tolist() == expected
    assert problem.solve([9, 2, 1], capacity=problem.capacity).tolist() == expected


def test_integers_that_float64_would_round_are_refused_unless_all_fit():
    for weights, capacity in [([2**53 + 1, 1], 2**53), ([2**53, 1], 2**53 + 1)]:
        with pytest.raises(ag.InputError, match="float64 would round"):
            Knapsack(weights, capacity)
        with pytest.raises(ag.InputError, match=r"row 1 .* float64 would round"):
            Knapsack([1, 1], 1).solve(
                np.ones((2, 2)), weights=[[1, 1], weights], capacity=[1, capacity]
            )
    assert Knapsack([1, 2], 2**63 - 1).solve([1, 1]).tolist() == [1, 1]
    assert Knapsack([1, 2], 1).solve([1, 1], capacity=2**63 - 1).tolist() == [1, 1]


@pytest.mark.slow
@pytest.mark.parametrize("resources", [1, 3])
@pytest.mark.parametrize("offset", [1e9, 1e15])
def test_a_common_offset_ranks_packings_by_count_and_then_by_the_rest(resources, offset):
    rng = np.random.default_rng(0)
    weights, rest = rng.integers(1, 100, (resources, 60)), rng.integers(0, 5, 60)
    capacity = weights.sum(1) // 3
    x = Knapsack(weights, capacity).solve(offset + rest)
    assert (weights @ x <= capacity).all()
    assert (1000 + rest) @ x == optimum_by_highs(weights, capacity, 1000 + rest)


def test_an_unlimited_resource_is_ignored():
    weights, capacity, values = instance(np.random.default_rng(0), "real", 3, 17)
    capacity[1] = np.inf
    check(Knapsack(weights, capacity), values, (cases.packings(weights, capacity) @ values).max())


@pytest.mark.parametrize("own", [(), (2,)])
def test_weights_and_capacity_may_differ_by_instance(own):
    rng = np.random.default_rng(0)
    weights, capacity = rng.random((2, 3, *own, 8)), rng.uniform(1, 3, (2, 3, *own))
    values = rng.random((2, 3, 8))
    solutions = Knapsack(weights[0, 0], 1).solve(values, weights=weights, capacity=capacity)
    for row in np.ndindex(2, 3):
        expected = cases.best(cases.packings(weights[row], capacity[row]), values[row], "max")
        np.testing.assert_array_equal(solutions[row], expected)


@pytest.mark.parametrize("weights", [[1, 2], [[1, 2], [2, 1]]])
def test_bad_data_fails_its_row_alone(weights):
    problem, values = Knapsack(weights, 2), np.ones((3, 2))
    capacity = np.multiply.outer([2, -1, np.nan], np.ones(problem.capacity.shape))
    status = problem.solve_info(values, capacity=capacity).status
    assert status.tolist() == [Status.OPTIMAL, Status.INFEASIBLE, Status.INVALID_DATA]
    with pytest.raises(ag.InfeasibleError, match=r"row 1 .* capacity of \[?-1"):
        problem.solve(values, capacity=capacity)
    with pytest.raises(ag.InputError, match="row 2 has a weight of -1"):
        problem.solve(values, weights=np.multiply.outer([1, 1, -1], weights))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([1, -2], 3), r"weight of -2.0 at \[1\]"),
        (([1, np.nan], 3), "weight of nan"),
        (([1, 2], -1), "capacity of -1"),
        (([1, 2], [3, 4]), r"capacity of shape \(\), not \(2,\)"),
        (([[1, 2]] * 3, [3, 4]), r"capacity of shape \(3,\)"),
        (([], 3), "weights must be"),
        (([1, 2], 3, 0), "time_limit"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(ag.InputError, match=message):
        Knapsack(*arguments)
