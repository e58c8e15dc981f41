"""The comparison of routers, and the study."""

import sys

import numpy as np
import pytest
from scipy import stats

import argrad as ag
from argrad import plot, routing
from argrad.routing.instances import gather
from argrad.studies import routing as study

NAN = np.nan


def comparison(lengths, known, failures=()):
    lengths = {name: np.array(x, float) for name, x in lengths.items()}
    seconds = {name: np.full(len(known), 1e-3 * (9 - i)) for i, name in enumerate(lengths)}
    names = [f"i{i}" for i in range(len(known))]
    return routing.Comparison(names, lengths, seconds, np.array(known), dict(failures), 1)


def test_gaps_are_to_the_least_length_and_the_best_router_solves_all():
    lengths = {
        "a": [110, 210, 300],
        "b": [101, 202, 300],
        "c": [NAN, 200, 300],
        "d": [NAN, NAN, 300],
    }
    found = comparison(lengths, [100, NAN, 330], {"c": "Too large.", "e": "Not here."})
    assert found.best == "b"
    low, high = stats.ttest_rel([10, 5, 0], [1, 1, 0]).confidence_interval()
    assert found.report.cells()[0][:5] == [
        *("a", "3", "5.000", "9.00", f"+4.333 [{low:+.3f}, {high:+.3f}]")
    ]
    assert found.rows[2][:3] == ("c", 2, 0)
    assert found.rows[3][4:] == (None, None)
    assert found.notes == [
        "Failed at times, c: Too large.",
        "No result, e: Not here.",
        "A route is shorter than the folder's own for i2.",
    ]
    assert comparison({"slow": [0, 1], "quick": [0, 1]}, [NAN, NAN]).best == "quick"


@pytest.mark.parametrize(
    ("learned", "words"),
    [([100, 100.1, 100], "beat"), ([104, 104.1, 104], "lose to"), ([100, 104, 102], "do not")],
)
def test_the_verdict_follows_the_paired_test(learned, words):
    found = comparison({"search, learned": learned, "search, nearest": [102] * 3}, [100] * 3)
    assert found.verdict.startswith(f"Learned candidates {words}")


def test_a_router_that_fails_on_one_row_keeps_the_others():
    points = [(0, 0), (3, 0), (0, 5), (3, 4)]
    batch = gather([points] * 3, [[0, 4, 10, 3], [0, 6, 6, 6], [0, 1, 1, 1]], 10, 2)
    found = routing.compare(batch, ["exact", "lkh"], verbose=False)
    np.testing.assert_allclose(found.lengths["exact"], [22, NAN, 12 + 10**0.5])
    assert "cannot be packed" in str(found)
    assert "No result, lkh" in str(found)


def test_known_lengths_come_from_the_list_or_from_solutions(tmp_path):
    head = "DIMENSION : 4\nEDGE_WEIGHT_TYPE : EUC_2D\nNODE_COORD_SECTION\n"
    for name in "abc":
        (tmp_path / f"{name}.tsp").write_text(head + "1 0 0\n2 3 0\n3 0 4\n4 3 4")
    (tmp_path / "d.csv").write_text("0,0\n3,4")
    (tmp_path / "optima.csv").write_text("file,optimum\na.tsp,7")
    (tmp_path / "b.opt.tour").write_text("TOUR_SECTION\n1 2 3 4 -1")
    found = routing.compare(tmp_path, ["exact"])
    assert found.instances == ["a.tsp", "b.tsp", "c.tsp", "d.csv"]
    np.testing.assert_array_equal(found.known, [7, 16, NAN, NAN])
    assert found.gaps("exact").tolist() == [100, 0, 0, 0]
    (tmp_path / "c.opt.tour").write_text("TOUR_SECTION\n1 2 2 4 -1")
    with pytest.raises(ag.InputError, match=r"c\.opt\.tour does not fit"):
        routing.compare(tmp_path, ["exact"])


def test_what_cannot_be_compared_is_refused(tmp_path):
    tours, plans = routing.generate("tsp", 5, 1), routing.generate("cvrp", 5, 1)
    for given, routers, message in [
        (tmp_path, None, "has 0"),
        (tmp_path / "missing", None, "not a folder"),
        ([tours, plans], None, "all tours"),
        ([], None, "one instance or more"),
        (tours, ["best"], "not 'best'"),
        (tours, ["pyvrp"], "No router solved"),
    ]:
        with pytest.raises(ag.InputError, match=message):
            routing.compare(given, routers)


@pytest.mark.slow
def test_the_study_runs_every_router_and_names_those_it_skips(monkeypatch, tmp_path):
    monkeypatch.setattr(study, "SETS", {"7": (7, True, 3, 2, 0.05)})
    monkeypatch.setattr(study, "LARGE", (30, 2))
    monkeypatch.delenv("ARGRAD_DATA", raising=False)
    monkeypatch.setitem(sys.modules, "elkai", None)
    report = study.run(0)
    assert [row[0] for row in report.rows if row[1] is None] == ["TSP 7:", "CVRP 7:"]
    names = {row[0].strip() for row in report.rows}
    assert {"nearest-neighbour", "search, learned", "search, nearest", "exact", "pyvrp"} <= names
    ways = ("greedy", "sampled", "8 symmetries", "polished")
    assert {f"{model}, {way}" for model in routing.SHIPPED for way in ways} <= names
    assert {x for x in names if "multi-start" in x} == {"tsp20, multi-start", "cvrp20, multi-start"}
    assert [row[2] for row in report.rows if row[0] == " exact"] == [0, 0]
    for words in ("No result, lkh: This needs elkai", "tsplib, cvrplib", "TSP 30: Learned"):
        assert words in report.reading
    plot.save(report.draw, tmp_path / "study.svg")
