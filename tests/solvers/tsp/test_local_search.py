import itertools

import numpy as np
import pytest
from tours import distances, length, random_matrix

from argrad._runtime.threads import Cancellation
from argrad.solvers.tsp.distances import EUC_2D, EUCLIDEAN, MAN_2D, MATRIX, MAX_2D, matrix_of
from argrad.solvers.tsp.kd_tree import neighbours, space_of
from argrad.solvers.tsp.local_search import lin_kernighan

NEVER = Cancellation()


def shortened(matrix, start, kicks, deepest=30, penalty=0.0):
    space, _ = space_of(MATRIX, matrix, np.arange(len(matrix)))
    tour, penalty = np.array(start), penalty + np.zeros(len(matrix))
    near = neighbours(space, 6, 1)
    lin_kernighan(space, tour, near, penalty, deepest, kicks, 1, 2**62, NEVER.deadline_at)
    assert sorted(tour) == list(range(len(matrix)))
    return tour


@pytest.mark.parametrize("kind", ["euclidean", "negative", "tied", "clustered", "rounded"])
def test_more_kicks_never_give_a_longer_tour(kind):
    rng = np.random.default_rng(0)
    for n in [*range(4, 40), 300]:
        matrix = random_matrix(kind.replace("rounded", "tied"), n, rng)
        if kind == "rounded":
            matrix = np.array([0.1, 0.1 + 2e-17, 1e15 / 3])[matrix.astype(int)]
        start, penalty = rng.permutation(n), rng.normal(size=n) * 0.03 * (n % 2)
        last = length(matrix, start)
        for kicks in (0, 5, 50):
            found = length(matrix, shortened(matrix, start, kicks, penalty=penalty))
            assert found <= last + 1e-12 * abs(last)
            last = found


def test_every_start_ends_at_the_polygon_of_points_on_a_circle():
    angles = 2 * np.pi * np.arange(7) / 7
    matrix = distances(np.column_stack([np.cos(angles), np.sin(angles)]))
    for order in itertools.permutations(range(1, 7)):
        found = length(matrix, shortened(matrix, [0, *order], 0))
        assert found == pytest.approx(14 * np.sin(np.pi / 7))


def test_chains_of_steps_beat_single_steps():
    matrix = random_matrix("euclidean", 500, np.random.default_rng(0))
    single, chained = (length(matrix, shortened(matrix, range(500), 0, d)) for d in (1, 30))
    assert chained < 0.99 * single


@pytest.mark.parametrize("rule", [EUCLIDEAN, EUC_2D, MAN_2D, MAX_2D])
def test_the_tree_finds_the_nearest_of_all_and_of_each_quadrant(rule):
    rng = np.random.default_rng(rule)
    for n, side in [(7, 100), (9, 3), (100, 6), (333, 1000)]:
        points = rng.integers(side, size=(n, 2)) * 1.5
        space, names = space_of(rule, points, np.arange(n))
        points = points[names]
        matrix, offsets = matrix_of(rule, points), (points - points[:, None]) @ [1, 1j]
        quadrant = np.where(offsets == 0, -1, np.angle(offsets) // (np.pi / 2) % 4)
        for node, row in enumerate(neighbours(space, 5, 1)):
            listed = row[row >= 0]
            assert len({node, *listed}) == 1 + len(listed)
            assert matrix[node, listed[:5]].tolist() == sorted(matrix[node])[1:6]
            for q in set(quadrant[node]) - {-1}:
                within = np.where(quadrant[node] == q, matrix[node], np.inf)
                assert within[listed].min() == within.min()
