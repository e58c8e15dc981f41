import itertools

import numba
import numpy as np
import public_data
import pytest
from tours import distances, length, random_matrix

from argrad.solvers.local_search import nearest_neighbour, scratch_size, short_tour


@numba.njit
def searched(matrix, tour, kicks, from_nearest):
    if from_nearest:
        nearest_neighbour(matrix, tour)
    start = tour.copy()
    return start, short_tour(matrix, tour, kicks, np.full(scratch_size(len(tour)), -7))


@pytest.mark.parametrize("kind", ["euclidean", "negative", "tied", "clustered", "rounded"])
def test_more_kicks_never_give_a_longer_tour(kind):
    rng = np.random.default_rng(0)
    for n in [*range(3, 40), 300]:
        matrix = random_matrix(kind.replace("rounded", "tied"), n, rng)
        if kind == "rounded":
            matrix = np.array([0.1, 0.1 + 2e-17, 1e15 / 3])[matrix.astype(int)]
        start = rng.permutation(n)
        last = length(matrix, start)
        for kicks in (0, 5, 50):
            tour = start.copy()
            _, found = searched(matrix, tour, kicks, False)
            assert sorted(tour) == list(range(n))
            assert found == pytest.approx(length(matrix, tour))
            assert found <= last + 1e-12 * abs(last)
            last = found


def test_every_start_ends_at_the_polygon_of_points_on_a_circle():
    angles = 2 * np.pi * np.arange(7) / 7
    matrix = distances(np.column_stack([np.cos(angles), np.sin(angles)]))
    for order in itertools.permutations(range(1, 7)):
        _, found = searched(matrix, np.array([0, *order]), 0, False)
        assert found == pytest.approx(14 * np.sin(np.pi / 7))


def test_nearest_neighbour_takes_the_nearest():
    matrix = distances([[0], [7], [-2], [1], [-20]])
    assert searched(matrix, np.zeros(5, int), 0, True)[0].tolist() == [0, 3, 2, 1, 4]


@pytest.mark.parametrize("name", ["ulysses22", "bayg29", "att48", "berlin52", "kroA100"])
def test_kicks_reach_published_optima(name):
    instance = public_data.routing("tsplib", f"{name}.tsp")
    matrix = instance["distances"]
    assert searched(matrix, np.arange(len(matrix)), 2000, True)[1] == instance["optimum"]
