"""Stops, roads and fleets as dispatchers write them."""

from datetime import datetime, time, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import argrad as ag
from argrad import routing

inf = np.inf
STOPS = "name,zone\nHub,1\nA,2\nB,1\n"
ROADS = [[0, 1, 2], [3, 0, 4], [5, 6, 0]]


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(stops, **options):
    """An option that has several lines is a file's text."""
    for name, text in ({"path": stops} | options).items():
        if "\n" in str(text):
            options[name] = Path(f"{name}.csv")
            options[name].write_text(text, encoding="utf-8")
    return routing.read(**options)


def one_stop(headings, cells, **options):
    return read(f"x;y;{headings}\n0;0\n0;0;{cells}\n", **{"speed": 30} | options)


@pytest.mark.parametrize(
    ("headings", "cells", "expected"),
    [
        ("tw_start;tw_end", "08:30;17:00", (510, 1020)),
        ("Ready Time;Due Date", "8:30 AM;5 p.m.", (510, 1020)),
        ("windowOpen;windowClose", "0830;1700", (510, 1020)),
        ("earliest;latest", "8h30;17.00 Uhr", (510, 1020)),
        ("earliest (h);latest (h)", "8,5;17", (510, 1020)),
        ("open_min;close_min", "510;1020", (510, 1020)),
        ("earliest;latest", "12am;12:30:30", (0, 750.5)),
        ("earliest;latest", "22:00;26:00", (1320, 1560)),
        ("opens;deadline", "n/a;noon", (0, 720)),
        ("Time window", "08:30 \u2013 17:00", (510, 1020)),
        ("delivery slot", "8-17", (480, 1020)),
        ("window", "1-3pm", (780, 900)),
        ("window", "11 to 1pm", (660, 780)),
        ("window", "20:00-00:00", (1200, 1440)),
        ("window", "before 10:00", (0, 600)),
        ("window", "after 2pm", (840, inf)),
        ("window", "Anytime", (0, inf)),
        ("window", "2026-03-02 08:30-17:00", (510, 1020)),
        ("earliest;latest", "2026-03-02T22:00;2026-03-03T02:00", (1320, 1560)),
    ],
)
def test_windows_as_people_write_them(headings, cells, expected):
    assert one_stop(headings, cells).terms.windows[1] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("heading", "cell"),
    [
        *[("service", x) for x in ("90", "90 min", "1h30", "1 h 30 min", "1,5 hours", "1:30")],
        *[("service (s)", "5400"), ("Service_time_h", "1,5"), ("duration", "01:30:00")],
    ],
)
def test_service_times_as_people_write_them(heading, cell):
    assert one_stop(heading, cell).terms.service == pytest.approx([0, 90])


def test_a_workbooks_own_times_and_the_dates_of_the_plan():
    book = pytest.importorskip("openpyxl").Workbook()
    book.active.append(["x", "y", "earliest", "latest", "service"])
    book.active.append([0, 0, time(7), timedelta(hours=26), None])
    book.active.append([30, 0, datetime(2026, 3, 2, 23, 30), None, time(0, 5)])
    book.save("stops.xlsx")
    instance = routing.read("stops.xlsx", speed=60)
    assert instance.terms.windows.tolist() == [[420, 1560], [1410, inf]]
    routing.write(instance, [0, 1], "plan.xlsx")
    stop = pd.read_excel("plan.xlsx").iloc[1]
    assert (stop["arrival"], stop["route_end"]) == ("2026-03-02 23:30", "2026-03-03 00:05")


def test_bare_numbers_in_the_plane_share_the_unit_of_distance():
    instance = read("x,y,ready,due,service\n0,0,0,99,0\n3,4,7,9,2\n")
    assert routing.dispatch(instance).routes[0].arrival.tolist() == [2, 7, 14]


@pytest.mark.parametrize(
    ("headings", "cells", "options", "message"),
    [
        ("earliest;latest", "480;720", {}, "row 3.*'480'.*--time-unit"),
        ("earliest;latest", "8.30;9", {"time_unit": "h"}, "write 08:30"),
        ("earliest;latest", "22:00;02:00", {}, "row 3 that opens at 22:00.*26:00"),
        ("latest", "8:75", {}, "'8:75', which is not a time"),
        ("due date", "2026-03-02", {}, "not a date with a time of day"),
        ("window", "10:00", {}, "not one window"),
        ("window", "8:00-12:00, 14:00-17:00", {}, "row 3"),
        ("window;latest", "8-9;9", {}, "both 'window' and 'latest'"),
        ("window;service", "8:00-9:00;5", {"time_unit": "s"}, "'service'.*End the heading"),
        ("service (min)", "5:30", {}, "write it as 00:05:00"),
        ("window", "8:00-9:00", {"speed": None}, "--speed"),
        ("demand;weight", "1;2", {"capacity": 5}, "'weight' may limit.*--ignore 'weight'"),
        ("demand (kg);demand (m3)", "1;2", {"capacity": 5}, r"'demand \(m3\)' may limit"),
        ("Zeitfenster", "8-12", {}, "'Zeitfenster' may limit"),
        ("notes", "ring before 10:00", {}, "'notes' may limit"),
        ("pickup;priority;driver", "1;2;Al", {}, "'pickup', 'priority', 'driver' may limit"),
        ("Cartons;Hazmat;Tail lift", "1;Y;Y", {}, "'Cartons', 'Hazmat', 'Tail lift' may limit"),
        ("job", "Pick-up", {}, "'job' may limit"),
        ("Delivery date", "2026-03-02\n1;1;2026-03-03", {}, "'Delivery date' may limit"),
        ("demand", "1", {"fleet": "capacity,status\n5,ok\n5,workshop\n"}, "'status' may limit"),
        ("von", "8:00", {"columns": {"erliest": "von"}}, "Did you mean 'earliest'"),
        ("demand", "1", {"fleet": "capacity,max km\n5,80\n"}, "'max km' may limit"),
        ("demand", "1", {"fleet": "capacity,Anzahl\n5,2\n"}, "'Anzahl' may limit"),
        ("demand (kg)", "1", {"fleet": "capacity (t)\n5\n"}, r"'capacity \(t\)' may limit"),
        ("weight (kg)", "1", {"fleet": "payload (t)\n5\n"}, r"'payload \(t\)' may limit"),
        ("weight;pallets", "1;2", {"fleet": "capacity\n5\n"}, "must limit one column"),
        ("demand;kg", "1;2", {"fleet": "capacity\n5\n"}, "'kg' may limit"),
        ("demand", "1", {"fleet": "name,count\nvan,2\n"}, "'demand' may limit"),
    ],
)
def test_what_is_doubtful_or_would_be_ignored_is_refused(headings, cells, options, message):
    with pytest.raises(ag.InputError, match=message):
        one_stop(headings, cells, **options)


def test_columns_are_named_or_ignored_by_option():
    columns = {"x": "Ost", "y": "Nord", "latest": "bis", "demand": "Menge"}
    text = "Ost,Nord,Menge,bis,priority\n0,0,0,,1\n3,4,2,9:00,2\n"
    instance = read(text, capacity=5, speed=60, columns=columns, ignore=["Priority"])
    assert (instance.terms.windows[1, 1], instance.demands.tolist()) == (540, [[0, 2]])
    assert "do not affect the route: 'priority'" in instance.reading


@pytest.mark.parametrize(
    ("load", "limit"),
    [("Weight (kg)", "Payload"), ("Weight", "Payload (kg)"), ("Pallets", "Capacity")],
)
def test_a_payload_limits_the_weight_and_a_bare_capacity_the_only_load(load, limit):
    instance = one_stop(load, "3", fleet=f"type,{limit}\nvan,5\n")
    assert (instance.terms.loads[1].tolist(), instance.terms.fleet[0].capacity) == ([3], (5,))
    assert f"{limit!r} limits {load!r}" in instance.reading


def test_a_fleets_capacities_find_their_loads():
    fleet = "Vehicle,Qty,capacity_m3,Max weight (kg),shift start,max hours,plate\n"
    fleet += "van,2,8,1000,6:00,8,F-AB\nbus,0,1,1,,,F-CD\n"
    terms = one_stop("weight_kg;demand (m3)", "100;2", fleet=fleet).terms
    assert terms.loads[1].tolist() == [2, 100]
    assert terms.fleet == (routing.Vehicle((8, 1000), 2, 0, 1, (360, inf), 480, "van"),)


@pytest.mark.parametrize(
    "text",
    [
        ",Hub,A,B\nHub,0,1,2\nA,3,0,4\nB,5,6,0\n",
        "km;b;Far;a;hub\nA;4;9;-;3\nFar;;;;\nHub;2;9;1;\nB;x;9;6;5\n",
        "Hub,A,B\n0,1,2\n3,0,4\n5,6,0\n",
        "0 1 2\n3 0 4\n5 6 0\n",
        ",0,1,2\n0,0,1,2\n1,3,0,4\n2,5,6,0\n",
        "to,from,km\nA,Hub,1\nB,Hub,2\nHub,A,3\nB,A,4\nHub,B,5\nA,B,6\nA,A,0\nFar,A,9\nA,B,6\n",
    ],
)
def test_each_form_of_roads_gives_the_same_matrix(text):
    assert read(STOPS, distances=text).matrix().tolist() == ROADS


@pytest.mark.parametrize(
    ("unit", "rate", "cost"),
    [("miles", "km", 32.18688), ("km", "mile", 20 / 1.609344), ("miles", "mile", 20)],
)
def test_a_cost_of_distance_follows_the_unit_of_the_roads(unit, rate, cost):
    roads, fleet = f"{unit},Hub,A\nHub,0,4\nA,6,0\n", f"type,cost per {rate}\nvan,2\n"
    plan = routing.dispatch(read("name,zone\nHub,1\nA,2\n", distances=roads, fleet=fleet))
    assert (plan.length, plan.cost) == pytest.approx((10, cost))


def test_a_cost_for_each_mile_needs_lengths_that_are_distances():
    stops, fleet = "name,lat,lon\nHub,0,0\nA,0,1\n", "type,cost per mile\nvan,1\n"
    assert routing.dispatch(read(stops, fleet=fleet)).cost == pytest.approx(2 * 69.09, abs=0.02)
    with pytest.raises(ag.InputError, match="only durations"):
        read(stops, fleet=fleet, durations="minutes,Hub,A\nHub,0,4\nA,6,0\n")


def test_pairs_may_hold_both_ways_and_carry_times_and_stops_may_share_a_place():
    pairs = "origin,destination,meters,seconds\nHub,A,1000,90\nB,Hub,2000,120\nA,B,4000,300\n"
    instance = read(f"{STOPS}A,3\n", distances=pairs)
    assert instance.matrix()[3].tolist() == [1, 0, 4, 0]
    assert instance.terms.durations[2].tolist() == [2, 5, 0, 5]
    assert "both ways" in instance.reading


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"distances": ",Hub,A\nHub,0,1\nA,3,0\n"}, "row 4: 'B' is not in"),
        ({"distances": ",P,Q,R\nP,0,1,2\nQ,3,0,4\nR,5,6,0\n"}, "which no column"),
        ({"distances": ",Hub,A,B\nHub,0,1,2\nA,3,0,\nB,5,6,0\n"}, "row 3.*empty"),
        ({"distances": "1,2,3\n0,1,2\n3,0,4\n5,6,0\n"}, "4 rows of numbers for 3 stops"),
        ({"distances": "from,to,km\nHub,A,1\nA,Hub,1\nA,B,2\n"}, "no row from 'Hub' to 'B'"),
        ({"distances": "from,to,km\nHub,A,1\nHub,B,1\nA,B,2\nA,B,3\n"}, "row 4: this pair"),
        ({"durations": "0,1,2\n3,0,4\n5,6,0\n"}, "--time-unit"),
    ],
)
def test_roads_with_a_hole_or_no_unit_are_refused(options, message):
    with pytest.raises(ag.InputError, match=message):
        read(STOPS, **options)
