"""Reading instances, and writing solutions."""

import gzip
import math

import numpy as np
import pandas as pd
import public_data
import pytest
import vrplib

import argrad as ag
from argrad import routing
from argrad.routing.io import solutions as _solutions
from argrad.routing.io import stops, tsplib

TOUR = "TYPE : TSP\nDIMENSION : 3\nEDGE_WEIGHT_TYPE : EUC_2D\nNODE_COORD_SECTION\n"
TOUR += "1 0 0\n2 1.2 1.2\n3 0 2.5\nEOF\n"
# The depot is the third node, and each section has its own order.
FLEET = """NAME : GEOFF
COMMENT : no EOF here, and no DEMAND_SECTION
TYPE : CVRP
DIMENSION : 4
CAPACITY : 10
VEHICLES : 2
EDGE_WEIGHT_TYPE : EUC_2D
NODE_COORD_SECTION
4 3 4
1 3 0
3 0 0
2 0 5
DEMAND_SECTION
2 10
1 4
4 3
3 0
DEPOT_SECTION
3
-1
"""


@pytest.fixture
def read(tmp_path):
    def from_text(text, name="a.tsp", **options):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return routing.read(tmp_path / name, **options)

    return from_text


@pytest.mark.parametrize(("name", "solutions"), [("tsplib", 9), ("cvrplib", 6)])
def test_published_solutions_have_the_published_lengths(name, solutions):
    for path in public_data.folder(name).glob("*.[tv][sr]p"):
        instance, expected = routing.read(path), public_data.routing(name, path.name)
        apart = ~np.eye(instance.n, dtype=bool)
        np.testing.assert_array_equal(instance.matrix()[apart], expected["distances"][apart])
        best = path.with_suffix(".opt.tour" if name == "tsplib" else ".sol")
        if best.exists():
            order = _solutions.read_solution(instance, best)
            assert instance.lengths(order[None]) == expected["optimum"]
            solutions -= 1
    assert solutions == 0


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ("EUC_2D", [2, 3, 2]),
        ("CEIL_2D", [2, 3, 2]),
        ("MAN_2D", [2, 3, 3]),
        ("MAX_2D", [1, 3, 1]),
        ("ATT", [1, 1, 1]),
    ],
)
def test_each_rule_rounds_its_own_way(read, rule, expected):
    text = TOUR.replace("EUC_2D", rule)
    assert read(text, rounding=True).matrix()[[0, 0, 1], [1, 2, 2]].tolist() == expected
    wider = read(text.replace("2.5", "2.1"), rounding=True)
    assert wider.matrix()[0, 2] == {"CEIL_2D": 3, "ATT": 1}.get(rule, 2)


@pytest.mark.parametrize(
    ("layout", "numbers"),
    {
        "FULL_MATRIX": "9 1 2 3 1 9 4 5 2 4 9 6 3 5 6 9",
        "UPPER_ROW": "1 2 3 4 5 6",
        "LOWER_ROW": "1 2 4 3 5 6",
        "UPPER_COL": "1 2 4 3 5 6",
        "LOWER_COL": "1 2 3 4 5 6",
        "UPPER_DIAG_ROW": "0 1 2 3 0 4 5 0 6 0",
        "LOWER_DIAG_ROW": "0 1 0 2 4 0 3 5 6 0",
        "UPPER_DIAG_COL": "0 1 0 2 4 0 3 5 6 0",
        "LOWER_DIAG_COL": "0 1 2 3 0 4 5 0 6 0",
    }.items(),
)
def test_each_layout_gives_the_same_matrix(read, layout, numbers, tmp_path):
    head = f"DIMENSION: 4\nEDGE_WEIGHT_TYPE: EXPLICIT\nEDGE_WEIGHT_FORMAT: {layout}\n"
    instance = read(f"{head}EDGE_WEIGHT_SECTION\n" + numbers.replace(" 3 ", "\n3 "))
    assert instance.matrix().tolist() == [[0, 1, 2, 3], [1, 0, 4, 5], [2, 4, 0, 6], [3, 5, 6, 0]]
    with pytest.raises(ag.InputError, match="no coordinates"):
        routing.draw(instance, range(4), tmp_path / "a.png")
    with pytest.raises(ag.InputError, match="are due"):
        read(f"{head}EDGE_WEIGHT_SECTION\n{numbers} 7")


def test_nodes_go_by_their_ids_and_the_depot_comes_first(read, tmp_path):
    instance = read(FLEET, "a.txt")
    assert instance.ids.tolist() == [3, 1, 2, 4]
    assert instance.points.tolist() == [[[0, 0], [3, 0], [0, 5], [3, 4]]]
    assert (instance.demands.tolist(), instance.vehicles) == ([[0, 4, 10, 3]], 2)
    routing.write(instance, [0, 1, 3, 0, 2, 0], tmp_path / "a.sol")
    assert vrplib.read_solution(tmp_path / "a.sol") == {"routes": [[0, 3], [1]], "cost": 22}
    assert _solutions.read_solution(instance, tmp_path / "a.sol").tolist() == [0, 1, 3, 0, 2]
    routing.write(instance, [0, 1, 3, 0, 2], tmp_path / "a.csv")
    assert pd.read_csv(tmp_path / "a.csv")["node"].tolist() == [3, 1, 4, 3, 2]
    changed = read(FLEET, capacity=20, vehicles=1)
    assert (changed.capacity, changed.vehicles) == (20, 1)


def test_a_tour_file_has_the_ids_and_the_length(tmp_path):
    text = "\ufeffNAME : a\r\nCOMMENT : b\r" + TOUR.replace("\n3 0", "\n7 0").replace("\n", "\r")
    (tmp_path / "a.tsp.gz").write_bytes(gzip.compress(text.encode()))
    routing.write(routing.read(tmp_path / "a.tsp.gz"), [0, 2, 1], tmp_path / "a.tour")
    assert (tmp_path / "a.tour").read_text().splitlines()[1:] == [
        *("COMMENT : Length = 7", "TYPE : TOUR", "DIMENSION : 3", "TOUR_SECTION"),
        *("1", "7", "2", "-1", "EOF"),
    ]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("TYPE : CVRP", "TYPE : PDPTW", "TYPE PDPTW is not supported"),
        ("TYPE : CVRP", "TYPE : VRPTW", "TIME_WINDOW_SECTION is missing"),
        ("TYPE : CVRP", "TYPE : TSP", "no use for CAPACITY"),
        ("VEHICLES", "DISTANCE", "DISTANCE would be ignored"),
        ("VEHICLES", "VEHICLES_MAX_DURATION", "MAX_DURATION would be ignored"),
        ("-1\n", "-1\nTIME_WINDOW_SECTION\n1 0 9\n", "3 numbers, where 12 are due"),
        ("-1\n", "-1\nFIXED_EDGES_SECTION\n1 2\n", "FIXED_EDGES_SECTION would be ignored"),
        ("-1\n", "-1\nEDGE_WEIGHT_SECTION\n1 2\n", "needs EDGE_WEIGHT_TYPE : EXPLICIT"),
        ("VEHICLES", "CAPACITY", "CAPACITY is there twice"),
        ("CAPACITY : 10", "", "CAPACITY is missing"),
        ("VEHICLES : 2", "VEHICLES : 2.5", "VEHICLES must be an integer"),
        ("EUC_2D", "SPECIAL", "SPECIAL is not supported"),
        ("3\n-1", "3\n1\n-1", "DEPOT_SECTION has '3 1'"),
        ("3\n-1", "5\n-1", "DEPOT_SECTION has '5'"),
        ("DIMENSION : 4", "DIMENSION : 5", "12 numbers, where 15 are due"),
        ("DIMENSION : 4", "DIMENSION : 4000000000", "from 1 to 1000000"),
        ("4 3 4", "1 3 4", "has a node 1"),
        ("4 3 4", "5 3 4", "node 5 is not in DEMAND_SECTION"),
        ("4 3 4", "4 3,5 4", "'4 3,5 4', which is not all numbers"),
        ("4 3 4", "4 nan 4", "not all numbers"),
        ("1 4\n", "1 -4\n", r"-4\.0 at node 1:"),
        ("4 3\n3", "4 11\n3", r"node 4 has a demand of 11\.0, above the capacity of 10"),
        ("3 0\nDEPOT", "3 1\nDEPOT", "at node 3, the depot"),
        ("NAME : GEOFF", "stray words", "not a TSPLIB"),
    ],
)
def test_what_would_change_the_problem_is_refused_by_name(read, old, new, message):
    assert old in FLEET
    with pytest.raises(ag.ArgradError, match=f"a.vrp.*{message}"):
        read(FLEET.replace(old, new), "a.vrp")


def test_a_full_matrix_is_read_row_by_row(read):
    head = "DIMENSION: 2\nEDGE_WEIGHT_TYPE: EXPLICIT\nEDGE_WEIGHT_FORMAT: FULL_MATRIX\n"
    instance = read(head + "EDGE_WEIGHT_SECTION\n9999 5\n6 9999")
    assert instance.matrix().tolist() == [[0, 5], [6, 0]]
    assert "differ by direction" in instance.reading
    with pytest.raises(ag.InputError, match="from 1 to 5000"):
        read(head.replace("2", "5001"))


def test_missing_and_oversized_files_are_refused(read, tmp_path, monkeypatch):
    with pytest.raises(ag.InputError, match="cannot be read"):
        routing.read(tmp_path / "missing.tsp")
    monkeypatch.setattr(tsplib, "MOST_BYTES", 20)
    with pytest.raises(ag.InputError, match="limit of 20 bytes"):
        read(TOUR)
    monkeypatch.setattr(stops, "MOST_FOR_MATRIX", 1)
    with pytest.raises(ag.InputError, match="2 places, over the limit of 1"):
        read("lat,lon\n1,2\n3,4", "a.csv")


@pytest.mark.parametrize(
    "text",
    [
        "x,y\n1.5,-2\n1.5,-2\n3,4\n",
        "Stops of 2024\n\nname;Y (m);X_coord\na;-2;1,5\nb;-2;1,5\n\nc;4;3\n",
        "1.5,-2\n1.5,-2\n3,4",
        "\n1,5;-2\n1,5;-2\n3;4",
        " 1.5e+00   -2\n 1.5e+00   -2\n3 4 \n",
    ],
)
def test_tables_are_read_with_or_without_a_header(read, text):
    assert read(text, "a.csv").data.tolist() == [[[1.5, -2], [1.5, -2], [3, 4]]]


def test_latitude_and_longitude_give_great_circles(read):
    instance = read("lng,lat\n179.5,0\n-179.5,0\n0,90\n-0.5,0\n179.5,1e-7", "a.csv")
    degree = 6371.0088 * math.pi / 180
    np.testing.assert_allclose(instance.matrix()[0] / degree, [0, 1, 90, 180, 1e-7], rtol=1e-7)
    fiji = read("lng,lat\n179.5,0\n-179.5,0", "a.csv").points[0]
    np.testing.assert_allclose(fiji[1] - fiji[0], [degree, 0])


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("a,b\n1,2", {}, "needs the columns x and y.*'a', 'b'"),
        ("1,2,3\n4,5,6", {}, "needs the columns x and y"),
        ("0,1\n4.5,6", {}, "row 1: 0 and 1 may be"),
        ("x,y,lat,lon\n1,2,3,4", {}, "one such pair"),
        ("lat,latitude,lon\n1,2,3", {}, "both 'lat' and 'latitude'"),
        ("lat,lon\n1,2\n120,3", {}, "row 3: latitude 120"),
        ("1,2\n3,four", {}, "row 2: column 'y' holds 'four'"),
        ("1,2\n3,4,5", {}, "row 2: there are 3 cells"),
        ("x,y,demand\n1,2,0", {}, "need both"),
        ("x,y\n1,2", {"capacity": 3}, "need both"),
        ("x,y\n1,2", {"vehicles": 3}, "both demands and capacity"),
        ("x,y,demand\n1,2,1", {"capacity": 3}, "at row 2, the depot"),
        ("x,y,demand\n1,2,0\n\n3,4,5", {"capacity": 3}, "row 4 has a demand of 5"),
    ],
)
def test_a_doubtful_table_is_refused(read, text, options, message):
    with pytest.raises(ag.ArgradError, match=message):
        read(text, "a.csv", **options)


@pytest.mark.parametrize("ending", ["csv", "xlsx", "parquet"])
def test_a_table_comes_back_in_the_order_of_the_visits(read, tmp_path, ending):
    text = "stop,x,y,demand\n007,0,0,0\n=A1,3,0,4\nb,0,5,10\nc,3,4,3"
    instance, path = read(text, "a.csv", capacity=10), tmp_path / f"out.{ending}"
    assert "'stop'" in instance.reading
    notes = routing.write(instance, [0, 3, 1, 0, 2, 0], path)
    cells = routing.read(path, capacity=10, ignore=["load"]).table.cells
    assert list(cells)[:7] == ["route", "stop_", "row", "stop", "x", "y", "demand"]
    assert [list(map(int, cells[x])) for x in ("route", "stop_", "row")] == [
        *([1, 1, 1, 2, 2], [0, 1, 2, 0, 1], [2, 5, 3, 2, 4])
    ]
    assert list(cells["stop"]) == ["007", "c", "'" * len(notes) + "=A1", "007", "b"]
    assert len(notes) == (ending == "csv")


def test_only_a_feasible_order_is_written_and_never_over_the_input(read, tmp_path):
    instance = read(FLEET)
    for order in ([0, 1, 2, 3], [0, 1, 0, 2], [0, 1.5, 3, 0, 2], [0, 1, 0, 2, 0, 3], []):
        with pytest.raises(ag.InputError):
            routing.write(instance, order, tmp_path / "a.sol")
    with pytest.raises(ag.InputError, match="would overwrite"):
        routing.write(instance, [0, 1, 3, 0, 2], tmp_path / "a.tsp")
    assert [x.read_text() for x in tmp_path.iterdir()] == [FLEET]
