import numpy as np
import pytest

import argrad as ag


@pytest.mark.parametrize("noise", [0, 0.5, 1.5])
def test_the_expected_values_of_a_knapsack_are_the_mean_of_the_rounded_ones(noise):
    problem, x, expected = ag.data.knapsack(20_000, noise=noise, expected=True)
    same, same_x, drawn = ag.data.knapsack(20_000, noise=noise)
    np.testing.assert_array_equal(x, same_x)
    np.testing.assert_array_equal(problem.weights, same.weights)
    for part in np.array_split(np.argsort(expected, axis=None), 10):
        errors = (drawn - expected).ravel()[part]
        assert abs(errors.mean()) <= 4 * errors.std() / np.sqrt(len(part))
