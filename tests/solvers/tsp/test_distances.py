import math

import numpy as np
import pytest

from argrad.solvers.tsp import distances
from argrad.solvers.tsp.kd_tree import space_of

PLAIN = {
    distances.EUCLIDEAN: math.hypot,
    distances.EUC_2D: lambda x, y: int(math.hypot(x, y) + 0.5),
    distances.CEIL_2D: lambda x, y: math.ceil(math.hypot(x, y)),
    distances.ATT: lambda x, y: math.ceil(math.hypot(x, y) / 10**0.5),
    distances.MAN_2D: lambda x, y: int(abs(x) + abs(y) + 0.5),
    distances.MAX_2D: lambda x, y: int(max(abs(x), abs(y)) + 0.5),
}


@pytest.mark.parametrize("rule", [*PLAIN, distances.MATRIX])
def test_matrices_and_lengths_follow_the_rule_from_block_to_block(monkeypatch, rule):
    monkeypatch.setattr(distances, "_BLOCK", 50)
    rng = np.random.default_rng(rule)
    points, orders = rng.normal(0, 50, (5, 9, 2)), rng.integers(9, size=(5, 2, 11))
    apart = PLAIN.get(rule, math.hypot)
    expected = np.array([[[apart(*(p - q)) for q in own] for p in own] for own in points], float)
    data = expected + np.eye(9) if rule == distances.MATRIX else points
    np.testing.assert_allclose(distances.matrix_of(rule, data[3]), expected[3])
    lengths = expected[np.arange(5)[:, None, None], orders, np.roll(orders, 1, -1)].sum(-1)
    np.testing.assert_allclose(distances.cycle_lengths(rule, data, orders), lengths)
    assert distances.cycle_lengths(rule, data[:0], orders[:0]).shape == (0, 2)


def test_the_search_sees_the_distances_on_the_globe_that_are_reported():
    places = np.random.default_rng(0).uniform(-80, 80, (30, 2)).round(2)
    space, _ = space_of(distances.GEO, places, np.arange(30))
    assert space[-900:].tolist() == distances.matrix_of(distances.GEO, places).ravel().tolist()
