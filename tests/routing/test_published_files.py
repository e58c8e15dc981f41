"""TSPLIB and CVRPLIB files as people publish them, and the formats that output names promise."""

import gzip
import itertools
import math
import re

import numpy as np
import public_data
import pytest
import vrplib
from typer.testing import CliRunner

import argrad as ag
from argrad import cli, routing
from argrad.routing import routers
from argrad.routing.io import solutions

SIDES = [[0, 3, 5, 4], [3, 0, 4, 5], [5, 4, 0, 3], [4, 5, 3, 0]]  # the best tour is 14 long
HEAD = ["NAME : a", "COMMENT : Größe: NODE_COORD_SECTION, 3 x 4", "TYPE : TSP", "DIMENSION : 4"]
POINTS = [*HEAD, "EDGE_WEIGHT_TYPE : EUC_2D", "NODE_COORD_SECTION\n1 0 0\n2 3 0\n3 3 4\n4 0 4"]
MATRIX = [*HEAD, "EDGE_WEIGHT_TYPE : EXPLICIT", "EDGE_WEIGHT_FORMAT : FULL_MATRIX"]
MATRIX += ["EDGE_WEIGHT_SECTION\n0 3 5 4\n3 0 4 5\n5 4 0 3\n4 5 3 0"]
TOUR = "\n".join([*POINTS, "EOF", ""])
DEMANDS = "DEMAND_SECTION\n1 0\n2 1\n3 1\n4 1"
FLEET = TOUR.replace("TSP", f"CVRP\nCAPACITY : 3\n{DEMANDS}")


@pytest.fixture
def read(tmp_path):
    def from_text(text, name="a.tsp", **options):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return routing.read(tmp_path / name, **options)

    return from_text


def with_points(points, weights="EUC_2D"):
    lines = (" ".join(map(str, [i, *x])) for i, x in enumerate(np.asarray(points).tolist(), 1))
    head = f"DIMENSION : {len(points)}\nEDGE_WEIGHT_TYPE : {weights}\nNODE_COORD_SECTION\n"
    return head + "\n".join(lines)


def run(*words):
    done = CliRunner().invoke(cli.app, list(map(str, words)), catch_exceptions=False)
    return " ".join(done.stdout.split())


def respelled(parts, rng):
    """In another order and case, with other colons, spaces and ends."""
    colon, end = rng.choice([":", " : ", "\t:\t", " ", " = "]), rng.choice(["\n", " \r\n\n ", "\r"])
    text = "\n".join(parts[i].replace(" : ", colon) for i in rng.permutation(len(parts)))
    text = text.replace("_SECTION\n", rng.choice(["_SECTION\n", "_SECTION :\n", "_SECTION "]))
    text += rng.choice(["", "\nEOF", "\nEOF\nthanks", "\nEND\n", "\n\x1a"])
    return rng.choice([str.upper, str.lower, str.title])(text).replace("\n", end)


@pytest.mark.parametrize("parts", [POINTS, MATRIX])
def test_keys_may_come_in_any_order_and_spelling(read, parts):
    rng = np.random.default_rng(0)
    for _ in range(100):
        assert read(text := respelled(parts, rng)).matrix().tolist() == SIDES, text


@pytest.mark.parametrize("name", ["tsplib", "cvrplib"])
def test_a_public_file_is_the_same_in_any_order_and_spelling(read, name):
    rng = np.random.default_rng(0)
    for path in sorted(public_data.folder(name).glob("*.[tv][sr]p")):
        parts = re.split(r"\s*\n(?=[A-Z])", path.read_text().split("EOF")[0].strip())
        clean, other = routing.read(path), read(respelled(parts, rng))
        for field in ("rule", "data", "demands", "capacity", "ids"):
            np.testing.assert_array_equal(getattr(other, field), getattr(clean, field))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("TSP", "TSP\nVEHICLES : 1"),
        ("TYPE : TSP", "SALESMEN : 1"),
        ("TSP", "TSP (from a drill)\nCAPACITY : 0\nBEST_KNOWN : 14\nSERVICE_TIME : 0.0"),
        ("EOF", f"CAPACITY : 3\n{DEMANDS}\nDEPOT_SECTION\n1\n-1"),
        ("EOF", "-1\nFIXED_EDGES_SECTION\n-1\nTOUR_SECTION\n1 2 3 4 -1"),
        ("TYPE : TSP", "which runs on to http://a.example\nend of it\nDIMENSION : 4"),
        ("EUC_2D", '"EUC_2D"\n# a remark\nEDGE_WEIGHT_FORMAT : FUNCTION'),
        ("EDGE_WEIGHT_TYPE", "Edge weight type"),
        ("2 3 0", "0002\t3.00000e+00 +0."),
    ],
)
def test_what_leaves_the_tour_as_it_is_is_accepted(read, old, new):
    instance = read(TOUR.replace(old, new), "a.vrp")
    assert (instance.matrix().tolist(), instance.demands) == (SIDES, None)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("TSP", "TSP\nVEHICLES : 2", "one vehicle, not 2. Delete"),
        ("TSP", "TOUR", "It is a solution"),
        ("TSP", "SOP", "TYPE SOP is not supported"),
        ("TYPE : TSP", "DISTANCE 9", "DISTANCE would be ignored"),
        ("EUC_2D", "XRAY1", "List the distances"),
        ("EDGE_WEIGHT_TYPE : EUC_2D", "", "EDGE_WEIGHT_TYPE is missing.*one of EUC_2D"),
        ("4 0 4\nEOF", "", "9 numbers, where 12 are due: an id and 2 more"),
        ("3 3 4", "three 3 4", "'THREE 3 4' is not a TSPLIB"),
    ],
)
def test_what_cannot_be_solved_has_its_remedy(read, old, new, message):
    with pytest.raises(ag.InputError, match=message):
        read(TOUR.replace(old, new))


def test_a_matrix_needs_its_layout_unless_it_is_full(read):
    assert read("\n".join([*HEAD, MATRIX[-1]])).matrix().tolist() == SIDES
    upper = "\n".join([*HEAD, "EDGE_WEIGHT_SECTION\n0 3 5 4 0 4 5 0 3 0"])
    with pytest.raises(ag.InputError, match="EDGE_WEIGHT_FORMAT is missing"):
        read(upper)
    with pytest.raises(ag.InputError, match="unequal numbers on the diagonal"):
        read(upper + "\nEDGE_WEIGHT_FORMAT : LOWER_DIAG_ROW")


@pytest.mark.parametrize("name", ["a.tsp", "a.txt"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252", "cp850"])
def test_the_encoding_of_a_comment_does_not_matter(read, name, encoding):
    assert read(TOUR.replace("öß", "ü").encode(encoding), name).matrix().tolist() == SIDES


def arc(a, b):
    """In km on TSPLIB's globe, by the haversine."""
    (p, q), (r, s) = np.radians(a), np.radians(b)
    half = math.sin((p - r) / 2) ** 2 + math.cos(p) * math.cos(r) * math.sin((q - s) / 2) ** 2
    return 2 * 6378.388 * math.asin(half**0.5)


FORMULAS = {
    "EUC": (math.dist, round),
    "CEIL": (math.dist, math.ceil),
    "FLOOR": (math.dist, math.floor),
    "EXACT": (math.dist, float),
    "MAN": (lambda a, b: abs(a - b).sum(), round),
    "MAX": (lambda a, b: abs(a - b).max(), round),
    "ATT": (lambda a, b: math.dist(a, b) / 10**0.5, math.ceil),
    "GEO": (lambda *ends: arc(*(x // 1 + x % 1 * 100 / 60 for x in ends)), math.ceil),
    "GEOM": (lambda a, b: 1000 * arc(a, b), math.ceil),
}


@pytest.mark.parametrize(
    "weights",
    [*(f"{x}_{d}D" for x in list(FORMULAS)[:6] for d in (2, 3)), "ATT", "GEO", "GEOM"],
)
def test_each_weight_type_follows_its_formula_with_and_without_rounding(read, weights):
    points = 80 * np.random.default_rng(0).random((6, 3 if "3D" in weights else 2))
    points -= 0.4 * (points % 1)  # under 60 minutes
    distance, rounded = FORMULAS[weights.split("_")[0]]
    text = with_points(points, weights) + "\nDEPOT_SECTION\n3\n-1"
    points = points[[2, 0, 1, 3, 4, 5]]
    true = [[distance(a, b) for b in points] for a in points]
    np.testing.assert_allclose(read(text, rounding=False).matrix(), true, rtol=1e-12)
    np.testing.assert_allclose(read(text).matrix(), np.vectorize(rounded)(true), rtol=1e-12)


def test_points_in_the_unit_square_are_solved_only_without_rounding(tmp_path):
    points = np.random.default_rng(0).random((7, 2))
    (path := tmp_path / "a.tsp").write_text(with_points(points))
    line = "route", "solve", path, "-o", tmp_path / "a.tour"
    with pytest.raises(ag.InputError, match=r"EUC_2D rounds each distance.*--no-rounding"):
        run(*line)
    tours = points[[(0, *x, 0) for x in itertools.permutations(range(1, 7))]]
    best = np.linalg.norm(np.diff(tours, axis=1), axis=2).sum(1).min()
    assert f"not rounded. Length {best:.3f} " in run(*line, "--no-rounding")
    assert set(routing.read(path, rounding=True).matrix().ravel()) == {0, 1}
    assert "exact 1 0.000" in run("route", "compare", tmp_path, "--router=exact", "--no-rounding")


@pytest.mark.parametrize(
    ("weights", "placed"),
    [
        *((x, lambda p: p) for x in ("CEIL_2D", "MAN_2D", "MAX_2D", "ATT")),
        ("EUC_3D", lambda p: np.c_[p, p[::-1, 0]]),
        ("EUC_2D", lambda p: 10 * p),
        ("ATT", lambda p: 30 * p),
        ("EUC_2D", lambda p: 1e6 + p),
        ("EUC_2D", lambda p: np.r_[p, p]),
        ("EUC_2D", lambda p: np.r_[p, [[900, 900]]]),
        ("GEO", lambda p: 48 + p / 50),
    ],
)
def test_any_rounding_that_would_decide_the_route_is_refused(read, weights, placed):
    with pytest.raises(ag.InputError, match=f"{weights} rounds"):
        read(with_points(placed(np.random.default_rng(0).random((50, 2))), weights))


def test_decimal_degrees_are_not_taken_for_minutes(read):
    text = with_points([[48.85, 2.35], [51.51, -0.13], [52.52, 13.41], [41.9, 12.5]], "GEO")
    with pytest.raises(ag.InputError, match=r"over 60.*GEOM"):
        read(text)
    assert read(text, rounding=True).n == 4


def test_twin_nodes_and_integer_grids_bear_the_rounding(read):
    points = 100 * np.random.default_rng(0).random((50, 2))
    assert read(with_points(np.r_[points, points])).n == 100
    assert read(with_points([[0, 0], [0, 1], [1, 1]])).matrix()[0].tolist() == [0, 1, 1]


@pytest.mark.parametrize(
    "text",
    [
        "NAME: a\nTYPE: TOUR\nTOUR_SECTION\n1\n2\n3\n4\n-1\n1 3 2 4 -1\n-1\nEOF",
        "tour_section:\n1 2 3 4 1\ndimension 4",
        "LENGTH : 14\nTOUR_SECTION\n0 1 2 3 -1",
    ],
)
def test_a_tour_file_is_read_in_its_usual_forms(read, tmp_path, text):
    (path := tmp_path / "A.opt.tour.gz").write_bytes(gzip.compress(text.encode()))
    assert solutions.read_solution(read(TOUR), path).tolist() == [0, 1, 2, 3]
    assert routing.compare(tmp_path, ["nearest-neighbour"], verbose=False).known == [14]


@pytest.mark.parametrize("text", [TOUR, FLEET])
def test_one_vehicle_gives_one_route_in_a_sol_file(read, tmp_path, text):
    instance = read(text.replace("EOF", "VEHICLES : 1"), "a.vrp")
    routing.write(instance, routing.solve(instance), path := tmp_path / "a.sol")
    found = vrplib.read_solution(path)
    assert found["cost"] == 14
    assert found["routes"] in ([[1, 2, 3]], [[3, 2, 1]])


def test_a_tour_in_a_sol_file_starts_at_the_first_node(read, tmp_path):
    routing.write(read("x,y\n0,0\n3,0\n3,4", "a.csv", vehicles=1), [2, 0, 1], tmp_path / "a.sol")
    assert vrplib.read_solution(tmp_path / "a.sol") == {"routes": [[1, 2]], "cost": 12}


@pytest.mark.parametrize(
    "line",
    [
        *(
            f"route solve a.vrp -o out.{x}"
            for x in ("tour", "json", "XLS", "xlsm", "sol.gz", "png")
        ),
        *("route train -o out.pt", "route train -o out.csv", "study all --figure out.png"),
        *(f"fit a.csv --problem top-k -o out.{x}" for x in ("xlsx", "csv", "pkl", "json")),
        "decide a.model a.csv -o out.json",
    ],
)
def test_a_name_that_promises_another_format_is_refused_before_the_work(
    line, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delattr(routers, "routed")
    (tmp_path / "a.vrp").write_text(FLEET, "utf-8")
    with pytest.raises(ag.InputError, match=r"out\..*( name)"):
        run(*line.split())
    assert [x.name for x in tmp_path.iterdir()] == ["a.vrp"]
