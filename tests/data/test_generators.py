import numpy as np
import pytest

import argrad as ag


def test_without_noise_a_cost_is_the_stated_polynomial_of_a_zero_one_mix():
    _, x, costs = ag.data.shortest_path(200, degree=3, noise=0)
    mixed = np.cbrt(costs.astype(float) * 3.5**3 - 1) - 3
    mixing = np.linalg.lstsq(x / np.sqrt(5), mixed)[0]
    np.testing.assert_allclose(mixing, mixing.round().clip(0, 1), atol=1e-3)
    assert mixing.mean() == pytest.approx(0.5, abs=0.15)


def test_the_noise_is_a_uniform_factor_of_the_given_half_width():
    factor = ag.data.shortest_path().costs / ag.data.shortest_path(noise=0).costs
    assert np.quantile(factor, [0, 0.25, 1]) == pytest.approx([0.5, 0.75, 1.5], abs=0.01)


def test_the_standard_knapsack():
    problem, x, values = ag.data.knapsack()
    assert (x.shape, values.shape, problem.weights.shape) == ((1000, 5), (1000, 10), (3, 10))
    assert problem.capacity.tolist() == [20] * 3
    assert 3 <= problem.weights.min() < problem.weights.max() < 8
    assert (values == np.ceil(values)).all()
    assert values.min() == 1


@pytest.mark.parametrize("generator", [ag.data.shortest_path, ag.data.knapsack])
def test_a_seed_fixes_the_data(generator):
    np.testing.assert_array_equal(generator(seed=3).costs, generator(seed=3).costs)
    assert (generator(seed=3).costs != generator(seed=4).costs).any()
