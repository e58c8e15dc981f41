import itertools

import numpy as np
import pytest

import argrad as ag
from argrad.cli._guide import Family
from argrad.guide.families import FAMILIES
from argrad.guide.instances import distinct, write

SMALL = {
    "set-cover": (10, 14),
    "auctions": (6, 14),
    "facility-location": (4, 6),
    "independent-set": (14, 3),
    "knapsack": (3, 14),
}


def test_the_command_offers_every_family():
    assert list(Family) == list(FAMILIES) == list(SMALL)


@pytest.mark.parametrize("family", [x for x in SMALL if x != "facility-location"])
def test_scip_finds_the_optimum_that_enumeration_does(family):
    points = np.array(list(itertools.product((0, 1), repeat=14)))
    for problem in ag.guide.generate(family, 3, size=SMALL[family]):
        activity = points @ problem.matrix.T
        fits = ((activity >= problem.row_lower) & (activity <= problem.row_upper)).all(axis=1)
        best = {"min": min, "max": max}[problem.sense](points[fits] @ problem.costs)
        result = ag.guide.solve(problem)
        assert result.objective == pytest.approx(best)
        assert list(result.solution.values()) @ problem.costs == pytest.approx(best)


def test_facility_location_serves_everyone_from_open_sites():
    (problem,) = ag.guide.generate("facility-location", size=(4, 6))
    x = np.array(list(ag.guide.solve(problem).solution.values()))
    assert x @ problem.costs == pytest.approx(problem.solve(problem.costs) @ problem.costs)
    shares = x[4:].reshape(4, 6)
    assert shares.sum(axis=0) == pytest.approx(1)
    assert not shares[x[:4] == 0].any()


def test_the_usual_sizes_have_their_published_structure():
    (cover,), (stable,) = ag.guide.generate("set-cover"), ag.guide.generate("independent-set")
    assert cover.matrix.shape == (500, 1000)
    assert cover.matrix.nnz == pytest.approx(25_000, rel=0.03)
    assert (cover.matrix.sum(axis=1).min() >= 2) & (cover.matrix.sum(axis=0).min() >= 1)
    together = (stable.matrix.T @ stable.matrix).toarray()
    assert np.count_nonzero(np.triu(together, 1)) == 4 * (500 - 4)
    assert np.triu(together, 1).max() == 1


@pytest.mark.parametrize("family", SMALL)
def test_an_instance_follows_its_seed_and_place_and_survives_a_file(family, tmp_path):
    three, two, other = (
        ag.guide.generate(family, count, seed, SMALL[family])
        for count, seed in ((3, 0), (2, 0), (2, 1))
    )
    for place, problem in enumerate(three):
        write(problem, tmp_path / f"{place}.mps")
    assert list(distinct(tmp_path)) == list(distinct(three))
    assert list(distinct(two)) == list(distinct(three))[:2]
    assert not distinct(other).keys() & distinct(three).keys()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("sudoku",), "family must be one of"),
        (("knapsack", 0), "count"),
        (("knapsack", 1, -1), "seed"),
        (("knapsack", 1, 0, (5,)), "two numbers"),
        (("set-cover", 1, 0, (10**5, 10**5)), "at most 100,000,000"),
        (("independent-set", 1, 0, (4, 4)), "cannot link"),
    ],
)
def test_impossible_families_are_refused(arguments, words):
    with pytest.raises(ag.InputError, match=words):
        ag.guide.generate(*arguments)
