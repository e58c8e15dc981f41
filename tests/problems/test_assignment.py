import cases
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment

import argrad as ag
from argrad.problems import Assignment, Status


@given(st.integers(0, 2**32), st.integers(1, 5), st.integers(1, 5), st.booleans())
def test_agrees_with_all_matchings(seed, rows, columns, tied):
    rng = np.random.default_rng(seed)
    costs = rng.normal(size=(20, rows, columns)).round(0 if tied else 15)
    costs[rng.random(costs.shape) < 0.3] = np.inf
    info, every = Assignment((rows, columns)).solve_info(costs), cases.matchings(rows, columns)
    for row, own in enumerate(costs):
        least = cases.objectives(every, own).min()
        assert info.status[row] == (Status.INFEASIBLE if least == np.inf else Status.OPTIMAL)
        if least < np.inf:
            assert info.solutions[row].tolist() in every.tolist()
            assert info.objectives[row] == pytest.approx(least, abs=1e-12)


@pytest.mark.parametrize("shape", [(200, 200), (70, 150), (150, 70)])
def test_agrees_with_scipy_on_random_tied_and_badly_scaled_costs(shape):
    rng = np.random.default_rng(0)
    plain = rng.random(shape)
    product = np.outer(*map(np.arange, shape))  # the worst case: every path is long
    costs = np.stack([plain, np.floor(5 * plain), product, np.where(plain > 0.5, 1e15, plain)])
    expected = [own[linear_sum_assignment(own)].sum() for own in costs]
    np.testing.assert_allclose(Assignment(shape).solve_info(costs).objectives, expected, 1e-12)


def test_one_number_gives_a_square_and_three_are_refused():
    assert Assignment(3).shape == (3, 3)
    with pytest.raises(ag.InputError, match="rows, columns"):
        Assignment((2, 2, 2))


def test_no_full_matching_is_an_error():
    with pytest.raises(ag.InfeasibleError, match="the instance is infeasible"):
        Assignment(2).solve([[1, np.inf], [2, np.inf]])
