"""Time windows, loads, fleets and one-way roads, against brute force and published optima."""

import itertools

import numpy as np
import public_data
import pytest
from tours import distances, length, shortest

import argrad as ag
from argrad import routing
from argrad.routing import Vehicle
from argrad.routing.io.solutions import read_solution
from argrad.routing.routers import routed

inf = np.inf
LINE = [(0, 0), (3, 0), (6, 0)]


def random_day(seed, unit=1.0, origin=0.0):
    rng, n = np.random.default_rng(seed), 6
    roads = distances(rng.random((n, 2))) * rng.uniform(1, 2, (n, n))
    opens = rng.uniform(0, 3, n)
    windows = np.column_stack([opens, opens + rng.uniform(1, 2, n)])
    windows[0] = 0, 9
    fleet = [
        Vehicle((1.2, 3e6), 2, 0.5, 1.0, (origin, origin + 6 * unit), 3.5 * unit, "van"),
        Vehicle((2.5, 2e6), 2, 0.9, 1.5, (origin + 0.5 * unit, inf), name="truck"),
    ]
    return {
        "demands": rng.random((n, 2)) * [1, 1e6] * (np.arange(n) > 0)[:, None],
        "distances": roads,
        "durations": unit * roads * rng.uniform(0.5, 1, (n, n)),
        "windows": origin + unit * windows,
        "service": unit * rng.uniform(0, 0.3, n),
        "fleet": fleet,
    }


def drive(day, nodes, start):
    """The time at which each service starts, one step after another."""
    times = [start]
    for a, b in itertools.pairwise(nodes):
        times.append(
            max(
                times[-1] + day["service"][a] + day["durations"][a, b],
                day["windows"][b, 0] * (b > 0),
            )
        )
    return np.array(times)


def cost(day, nodes, vehicle):
    closes = np.minimum(
        day["windows"][nodes, 1], np.where(np.equal(nodes, 0), vehicle.shift[1], inf)
    )
    first = max(vehicle.shift[0], day["windows"][0, 0])
    # Setting out later than this would only make the route end later.
    start = max(first, drive(day, nodes, first)[-1] - vehicle.max_duration)
    times = drive(day, nodes, start)
    is_in_time = (times <= closes).all() and times[-1] - start <= vehicle.max_duration * (1 + 1e-9)
    if not is_in_time or (day["demands"][nodes].sum(0) > vehicle.capacity).any():
        return inf
    return vehicle.fixed_cost + vehicle.distance_cost * length(day["distances"], nodes)


def least_cost(day):
    customers, vehicles = range(1, 6), [x for x in day["fleet"] for _ in range(x.count)]
    best = {
        (own, x): min(cost(day, [0, *order, 0], x) for order in itertools.permutations(own))
        for size in customers
        for own in itertools.combinations(customers, size)
        for x in day["fleet"]
    }
    return min(
        sum(
            best.get((tuple(c for c in customers if by[c - 1] == k), x), 0)
            for k, x in enumerate(vehicles)
        )
        for by in itertools.product(range(len(vehicles)), repeat=5)
    )


@pytest.mark.parametrize("seed", range(8))
def test_small_days_are_optimal_in_any_unit_of_time(seed):
    expected = least_cost(random_day(seed))
    day = random_day(seed, *[(1, 0), (1e-6, 0), (3600, 1.7e9), (1, -50)][seed % 4])
    if expected == inf:
        with pytest.raises((ag.InfeasibleError, ag.SolverError)):
            routing.dispatch(**day)
        return
    plan = routing.dispatch(**day)
    assert plan.cost == pytest.approx(expected)
    for route in plan.routes:
        times = drive(day | {"windows": day["windows"] + 99}, route.nodes, route.start[0] + 99) - 99
        np.testing.assert_allclose(route.start, times, rtol=1e-14, atol=1e-12)
        left = [day["demands"][route.nodes[k + 1 :]].sum(0) for k in range(len(route.nodes))]
        np.testing.assert_allclose(route.load, left)


def test_a_window_that_is_just_met_is_kept_and_one_just_missed_is_not():
    durations = [[0, 0.1, 9], [9, 0, 0.1], [1, 9, 0]]
    times = {"durations": durations, "service": 0.1}
    assert routing.dispatch(**times, windows=[(0, 9), (0, 9), (0, 0.3)]).order.tolist() == [0, 1, 2]
    with pytest.raises(
        ag.InfeasibleError, match=r"node 2 closes at 0\.2999, but no .* before 0\.3"
    ):
        routing.dispatch(**times, windows=[(0, 9), (0, 9), (0, 0.2999)])


def test_a_long_wait_counts_towards_the_duration_of_a_route():
    windows, fleet = [(0, inf), (0, 3), (100, inf)], [Vehicle(max_duration=105)]
    assert routing.dispatch(LINE, windows=windows, fleet=fleet).length == 18


def test_the_smallest_of_equally_cheap_vehicles_drives():
    fleet = [Vehicle(9, name="truck"), Vehicle(2, name="van")]
    assert [x.vehicle.name for x in routing.dispatch(LINE, [0, 1, 1], fleet=fleet).routes] == [
        "van"
    ]


@pytest.mark.parametrize(
    ("terms", "order", "message"),
    [
        ({"windows": [(0, 99), (0, 4), (0, 99)]}, [0, 2, 1], "late at node 1"),
        ({"windows": [(0, 22), (0, 99), (15, 99)], "service": 1}, [0, 2, 1], "late at node 0"),
        ({"demands": [(0, 0), (1, 2), (1, 2)], "capacity": (5, 3)}, [0, 1, 2], "overloads"),
        ({"fleet": [Vehicle(max_duration=13)], "service": 1}, [0, 1, 2], "too long"),
        (
            {"demands": [0, 2, 2], "fleet": [Vehicle(4, 1), Vehicle(1, 5)]},
            [0, 1, 0, 2],
            "needs other or more vehicles",
        ),
    ],
)
def test_a_plan_that_breaks_a_term_is_neither_written_nor_returned(
    terms, order, message, tmp_path, monkeypatch
):
    instance = routing.dispatch(LINE, **terms).instance
    with pytest.raises(ag.InputError, match=message):
        routing.write(instance, order, tmp_path / "plan.csv")
    monkeypatch.setattr("argrad.routing._classical.on_pyvrp", lambda *_: [order[1:]])
    with pytest.raises(ag.SolverError, match=message):
        routing.dispatch(instance)


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ({"windows": [(0, 9), (5, 4), (0, 9)]}, "node 1 that opens at 5 and closes at 4"),
        ({"windows": [(0, 11), (0, 9), (0, 9)]}, "node 2 takes every vehicle past its hours"),
        ({"windows": [(0, 99), (7, 7), (6, 6)]}, "found no feasible route.*more vehicles"),
        ({"service": [0, np.nan, 0]}, "service of nan at node 1"),
        ({"durations": -np.ones((3, 3)), "distances": np.ones((3, 3))}, "from node 0 to 1"),
        (
            {"demands": [(0, 0), (1, 1), (5, 5)], "fleet": [Vehicle((9, 1)), Vehicle((1, 9))]},
            "no vehicle holds",
        ),
        (
            {"demands": [0, 2, 2], "fleet": [Vehicle(3, 1)]},
            "4 in all, and the fleet holds demand 3",
        ),
        ({"demands": [(0, 0), (1, 1), (1, 1)], "capacity": 5}, "each of the 2 columns"),
        ({"fleet": [Vehicle()], "vehicles": 2}, "Drop capacity and vehicles"),
    ],
)
def test_terms_that_cannot_hold_are_named(terms, message):
    with pytest.raises(ag.ArgradError, match=message):
        routing.dispatch(LINE, **terms)


@pytest.mark.parametrize("router", ["auto", "exact", "pyvrp"])
@pytest.mark.parametrize("n", [3, 7])
def test_one_way_tours_are_optimal_beside_closed_roads(router, n):
    matrices = np.random.default_rng(0).normal(size=(3, n, n))
    matrices[:, 1, 2] = 1e12
    orders = routing.solve(distances=matrices, router=router)
    for matrix, order in zip(matrices, orders, strict=True):
        assert length(matrix, order) == pytest.approx(shortest(matrix, range(1, n)))


def test_a_one_way_tour_with_no_proof_is_not_called_exact():
    rng = np.random.default_rng(0)
    roads = distances(rng.random((300, 2))) * rng.uniform(1, 1.3, (300, 300))
    instance = routing.dispatch(distances=roads, seconds=0.01).instance
    assert routed(instance, "auto", 0.01, False, 0)[1] == "branch and cut"


@pytest.mark.parametrize("options", [{"router": "search"}, {"router": "lkh"}, {"polish": True}])
def test_other_routers_refuse_what_they_would_ignore(options):
    with pytest.raises(ag.InputError, match="only symmetric"):
        routing.solve(distances=np.tri(4), **options)
    with pytest.raises(ag.InputError, match="no time windows"):
        routing.solve(routing.dispatch(LINE, windows=[(0, 13), (0, 4), (0, 9)]).instance, **options)


@pytest.mark.parametrize(("name", "optimum"), [("C101", 827.3), ("R101", 1637.7), ("RC208", 776.1)])
def test_solomons_optimal_routes_are_feasible_at_their_published_length(name, optimum):
    path = public_data.folder("vrptw") / f"{name}.txt"
    instance = routing.read(path)
    order = read_solution(instance, path.with_suffix(".sol"))
    assert instance.lengths(order[None]) == pytest.approx(optimum)
    with pytest.raises(ag.InputError, match="late"):
        instance.checked(np.roll(order[::-1], 1)[None], ag.InputError)


def test_the_published_directed_tours_are_proved():
    found = routing.compare(public_data.folder("atsp"), ["exact"], seconds=60)
    assert found.lengths["exact"].tolist() == [39, 6905, 1286]


SOLOMON = """T3

VEHICLE
NUMBER     CAPACITY
  2         10

CUSTOMER
CUST NO.  XCOORD.   YCOORD.    DEMAND   READY TIME  DUE DATE   SERVICE   TIME

    0      0   0   0    0   50   0
    1      1   1   4   20   30   2
    2      0   3   4    0    5   2
"""
VRPLIB = """TYPE : VRPTW
DIMENSION : 3
CAPACITY : 10
SERVICE_TIME : 2
EDGE_WEIGHT_TYPE : EUC_2D
NODE_COORD_SECTION
1 1 1
2 0 0
3 0 3
DEMAND_SECTION
1 4
2 0
3 4
TIME_WINDOW_SECTION
3 0 5
2 0 50
1 20 30
DEPOT_SECTION
2
-1
"""


@pytest.mark.parametrize("text", [SOLOMON, VRPLIB])
def test_files_with_time_windows_give_the_same_timetable(text, tmp_path):
    (tmp_path / "a.txt").write_text(text)
    (route,) = routing.dispatch(routing.read(tmp_path / "a.txt")).routes
    assert route.nodes.tolist() == [0, 2, 1, 0]
    assert route.arrival == pytest.approx([2, 5, 9.2, 23.4])
    exact = routing.dispatch(routing.read(tmp_path / "a.txt", rounding=False))
    assert exact.length == pytest.approx(3 + 5**0.5 + 2**0.5)
