import numpy as np
import pytest
from scipy.spatial.distance import squareform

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


def test_a_spanning_tree_has_the_usual_costs_on_a_complete_graph():
    problem, _, costs = ag.data.spanning_tree(20, nodes=4)
    assert problem.edges.tolist() == [[0, 1], [0, 2], [0, 3], [1, 2], [1, 3], [2, 3]]
    np.testing.assert_array_equal(costs, ag.data.shortest_path(20, grid=(1, 7)).costs)


def test_an_assignment_and_top_k_have_the_usual_costs():
    usual = ag.data.shortest_path(20, grid=(1, 10)).costs
    matching, chosen = ag.data.assignment(20, size=3), ag.data.top_k(20, items=9, k=2)
    np.testing.assert_array_equal(matching.costs, usual.reshape(20, 3, 3))
    np.testing.assert_array_equal(chosen.costs, usual)
    assert matching.problem.solve(matching.costs).sum() == 3 * 20
    assert chosen.problem.solve(chosen.costs).sum() == 2 * 20


@pytest.mark.parametrize("generator", [ag.data.tsp, ag.data.cvrp])
def test_routing_costs_add_distances_in_a_plane(generator):
    _, x, costs = generator(50, degree=1, noise=0)
    constant = np.linalg.lstsq(np.c_[np.ones(50), x], costs)[0][0]
    squares, centre = squareform(constant - 4 / 3.5) ** 2, np.eye(10) - 0.1
    spreads = np.linalg.eigvalsh(-centre @ squares @ centre / 2)  # classical scaling
    assert (abs(spreads) > 1e-4).sum() == (spreads > 0.1).sum() == 2


def test_the_fleet_is_as_asked():
    problem = ag.data.cvrp(1, customers=5, capacity=30, vehicles=2).problem
    assert (len(problem.demands), problem.capacity, problem.vehicles) == (6, 30, 2)


def test_returns_scatter_about_the_stated_polynomial_with_the_portfolios_covariance():
    problem, x, returns = ag.data.portfolio(40_000, assets=6, degree=3, noise=2)
    mean = ag.data.portfolio(40_000, assets=6, degree=3, noise=0).costs.astype(float)
    mixing = np.linalg.lstsq(x / np.sqrt(5), (np.cbrt(mean) - 0.1 ** (1 / 3)) / 0.05)[0]
    np.testing.assert_allclose(mixing, mixing.round().clip(0, 1), atol=1e-3)
    np.testing.assert_allclose(np.cov((returns - mean).T), problem.covariance, atol=1e-5)
    assert np.linalg.matrix_rank(problem.covariance - 0.02**2 * np.eye(6), 1e-12) == 4
    equal = np.full(6, 1 / 6)
    assert problem.risk == pytest.approx(2.25 * equal @ problem.covariance @ equal)


def test_a_tile_shows_the_kind_of_its_cell_and_kinds_form_regions():
    _, images, costs = ag.data.terrain(30, grid=(9, 14), tile=3, noise=0)
    assert images.shape == (30, 3, 27, 42)
    assert np.unique(costs).tolist() == [1, 2, 4, 7, 10]
    tiles = [images[b, :, 3 * i :, 3 * j :][:, :3, :3].ravel() for b, i, j in np.ndindex(30, 9, 14)]
    assert len(np.unique(tiles, axis=0)) == len(np.unique(np.c_[tiles, costs.ravel()], axis=0)) == 5
    assert (costs[:, 1:] == costs[:, :-1]).mean() > 0.6  # 0.2 if cells were independent
    noisy = ag.data.terrain(30, grid=(9, 14), tile=3).features
    assert (noisy - images).std() == pytest.approx(0.1, rel=0.05)
    assert (noisy.min(), noisy.max()) == (0, 1)


generators = pytest.mark.parametrize(
    "generator",
    [
        getattr(ag.data, name)
        for name in ag.data.__all__
        if name.islower() and name != "normalize_costs"
    ],
)


@generators
def test_a_seed_fixes_the_data(generator):
    np.testing.assert_equal(generator(9, seed=3)[1:], generator(9, seed=3)[1:])
    assert (generator(9, seed=3).costs != generator(9, seed=4).costs).any()


@generators
@pytest.mark.parametrize("rows", [0, 3])
def test_the_data_makes_a_dataset(generator, rows):
    data = generator(rows)
    assert data.features.dtype == data.costs.dtype == np.float32
    assert len(ag.data.DecisionDataset(*data)) == rows


@generators
@pytest.mark.parametrize("name", ["rows", "noise"])
def test_a_bad_argument_is_named(generator, name):
    with pytest.raises(ag.InputError, match=f"{name} must be .* not -1"):
        generator(**{name: -1})
