import runpy
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

import argrad as ag
from argrad.problems import Status, TerrainPath

AROUND = np.ones((3, 3))


def least_cost(costs):
    """By relaxing every cell until nothing changes."""
    far, before = np.full(costs.shape, np.inf), None
    far[0, 0] = costs[0, 0]
    while not np.array_equal(far, before):
        near = ndimage.minimum_filter(far, 3, mode="constant", cval=np.inf)
        far, before = np.minimum(far, near + costs), far
    return far[-1, -1]


def joins_the_corners(path):
    return (
        np.isin(path, (0, 1)).all()
        and path[0, 0] == path[-1, -1] == ndimage.label(path, AROUND)[1] == 1
    )


@given(st.integers(0, 2**32), st.integers(1, 9), st.integers(1, 9))
def test_the_path_is_the_cheapest_and_of_those_the_shortest(seed, rows, columns):
    values = [0, 0, 0, 1, 2, 9, np.inf]
    costs = np.random.default_rng(seed).choice(values, (6, rows, columns))
    info = TerrainPath((rows, columns)).solve_info(costs)
    for own, path, objective, status in zip(costs, *info[:3], strict=True):
        least = least_cost(1000 * own + 1)
        assert status == (Status.OPTIMAL if least < np.inf else Status.INFEASIBLE)
        if least < np.inf:
            assert joins_the_corners(path)
            assert 1000 * objective + path.sum() == least


def test_a_large_map_with_costs_of_many_sizes():
    costs = np.random.default_rng(0).lognormal(0, 3, (70, 45))
    info = TerrainPath((70, 45)).solve_info(costs)
    assert joins_the_corners(info.solutions)
    assert info.objectives == pytest.approx(least_cost(costs), rel=1e-12)


def test_a_path_may_have_to_turn_back():
    maze = ["o#.oo.", "o#o##o", "o#o##o", ".o.##o"]
    cells = np.array([list(row) for row in maze])
    path = TerrainPath((4, 6)).solve(np.where(cells == "#", np.inf, 1))
    np.testing.assert_array_equal(path, cells == "o")


@pytest.mark.parametrize("end", [1e30, -5])
def test_the_ends_count_but_do_not_change_the_path(end):
    info = TerrainPath(3).solve_info([[end, 2, 9], [1, 9, 9], [9, 1, end]])
    assert info.solutions.tolist() == [[1, 0, 0], [1, 0, 0], [0, 1, 1]]
    assert info.objectives == 2 * end + 2


def test_a_negative_cost_is_an_error_that_decide_lifts_away():
    costs = np.ones((2, 4, 4))
    costs[1] = -1
    costs[1, 2, 3] = -2.5
    with pytest.raises(ag.InputError, match=r"row 1 has a negative cost of -2.5 at \[2, 3\]"):
        TerrainPath(4).solve(costs)
    np.testing.assert_array_equal(TerrainPath(4).decide(costs), [np.eye(4)] * 2)


def test_a_wall_across_the_map_is_an_error():
    with pytest.raises(ag.InfeasibleError, match="every path between the corners"):
        TerrainPath((3, 2)).solve([[1, 1], [np.inf, np.inf], [1, 1]])


@pytest.mark.parametrize("shape", [0, (2, 2, 2), (3, 2.5), 10**5])
def test_a_bad_shape_is_named(shape):
    with pytest.raises(ag.InputError, match="shape"):
        TerrainPath(shape)


@pytest.mark.slow
def test_a_network_learns_the_terrain_from_paths_alone():
    results = runpy.run_path(str(Path(__file__).parents[2] / "examples/terrain_cnn.py"))["results"]
    optimal, regret = results.pop("trained network")
    assert optimal > 0.7
    assert regret < 0.01
    assert all(share < 0.3 and lost > 0.15 for share, lost in results.values())
