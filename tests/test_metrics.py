import cases
import numpy as np
import pytest
from cases import LOWER, UPPER
from interfaces import ALL, JAX, JIT, NUMPY, TORCH, USUAL, on

import argrad as ag
from argrad.metrics import normalized_regret, regret

inf = np.inf
TRUE, PREDICTED = [[1.0, 1, 2, 2], [4, 4, 1, 2]], [[1.0, 1, 3, 3]] * 2


@on(ALL)
@pytest.mark.parametrize("solutions", [(), ([UPPER, LOWER],)])
def test_regret_is_one_number_for_each_instance(interface, solutions):
    problem = cases.diamond()
    assert interface.call(lambda *x: regret(problem, *x), PREDICTED, TRUE, *solutions).tolist() == [
        0,
        5,
    ]


@on(USUAL)
def test_no_decision_takes_what_the_true_costs_forbid(interface):
    problem = cases.diamond((0, 3))
    pred, costs = [[1, 1, 3, 3, 4], [inf, 1, 3, 3, 4]], [[inf, 1, 2, 3, 6]] * 2
    assert interface.call(lambda *x: regret(problem, *x), pred, costs).tolist() == [1, 1]


def test_regret_when_maximising_with_data_agrees_with_brute_force():
    rng = np.random.default_rng(0)
    (pred, values), capacity = rng.normal(1, 1, (2, 30, 6)), rng.uniform(5, 20, (30, 2))
    expected = []
    for p, v, own in zip(pred, values, capacity, strict=True):
        every = cases.packings(cases.WEIGHTS, own)
        expected.append((every @ v).max() - cases.best(every, p, "max") @ v)
    ours = regret(cases.small_knapsack(), pred, values, capacity=capacity)
    np.testing.assert_allclose(ours, expected, atol=1e-12)


@pytest.mark.parametrize("score", [regret, lambda problem, *x: ag.losses.SPOPlus(problem)(*x)])
@pytest.mark.parametrize("bad", [np.nan, -inf])
def test_an_impossible_true_cost_is_an_error_even_with_solutions(score, bad):
    with pytest.raises(ag.InputError, match=f"(?i)row 1 has a cost of {bad}"):
        score(cases.diamond(), PREDICTED, [[1, 1, 2, 2], [1, 1, 2, bad]], [UPPER, UPPER])


def test_predictions_are_lifted_and_true_costs_are_not():
    problem = cases.diamond((1, 2), (2, 1))
    assert regret(problem, [1, 1, 5, 5, -1, -1], [1, 1, 5, -4, 9, 9]) == 1


@on([NUMPY, TORCH, JAX, JIT])
@pytest.mark.parametrize(
    ("costs", "expected"),
    [
        (TRUE, 5 / (2 + 3)),
        ([[-1.0, -1, 2, 2], [4, 4, 1, 2]], 5 / (2 + 3)),
        ([[0.0] * 4] * 2, 0),
        ([[1.0, 0, 0, 0]] * 2, inf),
    ],
)
def test_normalized_regret_divides_by_the_sum_of_absolute_optima(interface, costs, expected):
    problem = cases.diamond()
    assert interface.call(lambda *x: normalized_regret(problem, *x), PREDICTED, costs) == expected


@on(USUAL)
@pytest.mark.parametrize("score", [regret, normalized_regret])
def test_a_decision_that_beats_the_label_is_an_error(interface, score):
    with interface.raises(ag.InputError, "regret of row 1 is below zero"):
        interface.call(lambda *x: score(cases.diamond(), *x), TRUE, TRUE, [UPPER, UPPER])


@on([NUMPY, TORCH, JIT])
def test_only_rounding_is_clipped(interface):
    def lost(costs):
        return interface.call(lambda *x: regret(ag.problems.TopK(2, 1), *x), costs, costs, [1.0, 0])

    assert lost(np.float32([1, 1 + 2**-23])) == 0
    assert lost([1, 1 + 2**-52]) == 0
    assert lost([1e9, 1e9 + 3]) == -3


def test_a_label_that_the_costs_forbid_is_an_error():
    with pytest.raises(ag.InputError, match="below zero"):
        regret(cases.diamond(), [2, 2, 1, 1], [inf, 1, 2, 2], UPPER)
