"""`argrad route solve` and `argrad route compare`."""

import shutil
from pathlib import Path

import public_data
import pytest
import vrplib
from typer.testing import CliRunner

import argrad as ag
from argrad import cli

STOPS = "name,x,y,demand\ndepot,0,0,0\na,3,0,4\nb,0,5,10\nc,3,4,3\n"


@pytest.fixture(autouse=True)
def in_a_folder_with_stops(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("$a^$.csv").write_text(STOPS)


def route(line, *more):
    done = CliRunner().invoke(cli.app, ["route", *line.split(), *more], catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return " ".join(done.stdout.split())


@pytest.mark.slow
def test_a_table_gives_routes_and_a_picture():
    printed = route("solve $a^$.csv -o out.csv --capacity 10 --vehicles 2 --picture out.png")
    assert "The depot is row 2" in printed
    assert "Length 22 for 4 nodes, vehicles used: 2, by exact: optimal." in printed
    assert Path("out.csv").read_text().splitlines()[:2] == [
        *("route,stop,row,name,x,y,demand,load,distance,route_length", "1,0,2,depot,0,0,0,7,0,12")
    ]
    assert Path("out.png").read_bytes().startswith(b"\x89PNG")


def test_a_dispatchers_tables_give_a_timetable():
    Path("stops.csv").write_text(
        "Kunde;kg;m3;Zeit;service\nHof;;;7:00-12:00;\nA;600;0,1;9-10am;10\nB;500;0,2;by 08:00;5\n"
    )
    Path("km.csv").write_text(",B,A,Hof\nHof,10,20,0\nA,9,0,21.004\nB,0,5,11\n")
    Path("fleet.csv").write_text("type,kg,m3,fixed cost\nvan,1000,1,50\ntruck,2000,1,90\n")
    line = "solve stops.csv --distances km.csv --fleet fleet.csv --speed 30 --column window=Zeit -o"
    printed = route(line, "plan.csv")
    assert "1 truck 2 36 1100 0.3 07:40 09:52 126" in printed
    assert "Length 36 for 3 nodes, vehicles used: 1, cost 126, by pyvrp" in printed
    assert [x.split(";", 8)[8] for x in Path("plan.csv").read_text().split("\n")[:4]] == [
        "vehicle;arrival;start;departure;load_kg;load_m3;distance;route_length;route_end",
        "truck;07:40;07:40;07:40;1100;0,3;0;36;09:52",
        "truck;08:00;08:00;08:05;600;0,1;10;36;09:52",
        "truck;08:15;09:00;09:10;0;0;15;36;09:52",
    ]
    with pytest.raises(ag.InputError, match="would overwrite"):
        route(line, "km.csv")


@pytest.mark.slow
def test_public_files_give_standard_solutions():
    route("solve -o out.tour --seconds 60", str(public_data.folder("tsplib") / "att48.tsp"))
    *nodes, _, _ = Path("out.tour").read_text().split("TOUR_SECTION")[1].split()
    nodes, matrix = [int(x) - 1 for x in nodes], public_data.routing("tsplib", "att48.tsp")
    assert matrix["distances"][nodes, nodes[1:] + nodes[:1]].sum() == 10628

    path = public_data.folder("cvrplib") / "P-n16-k8.vrp"
    assert "not proved" in route("solve -o out.sol --router pyvrp --polish", str(path))
    found, data = vrplib.read_solution("out.sol"), public_data.routing("cvrplib", path.name)
    length = sum(data["distances"][[0, *x], [*x, 0]].sum() for x in found["routes"])
    assert length == found["cost"] == 450


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("-o $a^$.csv", "would overwrite"),
        ("-o model --router model", "would overwrite"),
        ("-o out.png", "must end in .csv"),
        ("-o missing/out.csv", "cannot be written"),
        ("-o out.csv --picture out.csv", "the ending of out.csv"),
        ("-o out.csv --router best", "not 'best'"),
        ("-o out.csv --vehicles 0", "vehicles must be"),
    ],
)
def test_a_refusal_leaves_the_folder_as_it_was(options, message):
    with pytest.raises(ag.InputError, match=message):
        route(f"solve $a^$.csv --capacity 10 {options}")
    assert [x.read_text() for x in Path().iterdir()] == [STOPS]


@pytest.mark.slow
def test_compare_prints_a_row_for_each_router_and_draws():
    shutil.copy("$a^$.csv", "b.csv")
    printed = route("compare . --capacity 10 --router exact --router search --figure gaps.svg")
    assert "Instances: 2, of which 0" in printed
    assert "exact 2 0.000" in printed
    assert "search 2 0.000" in printed
    assert "<svg" in Path("gaps.svg").read_text()
