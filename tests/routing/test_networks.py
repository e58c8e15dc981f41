"""The networks, the environments and the decoding loop, mostly with untrained weights."""

import itertools
import math

import jax.numpy as jnp
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import argrad as ag
from argrad.routing import Design, Router, generate
from argrad.routing.instances import gather
from argrad.routing.neural import networks
from argrad.routing.neural.decoding import _sample, roll_out
from argrad.routing.neural.environments import Nodes, start_rollouts
from argrad.routing.neural.networks import new_network

CPU = torch.device("cpu")
KINDS = list(itertools.product(["tsp", "cvrp"], ["pomo", "pointer"]))


def untrained(problem, method="pomo", seed=0):
    design = Design(problem, 5, method, width=8, layers=1, heads=2, hidden=8)
    return Router(design, new_network(design, seed))


def length(points, order):
    return sum(
        math.dist(points[a], points[b]) for a, b in zip(order, np.roll(order, 1), strict=True)
    )


def routes(order):
    return [list(run) for is_out, run in itertools.groupby(order, bool) if is_out]


@pytest.mark.parametrize("n", [6, 30])  # with the table of all pairs, and without
@pytest.mark.parametrize("problem", ["tsp", "cvrp"])
@torch.no_grad()
def test_scores_are_those_of_the_attention_model_as_published(monkeypatch, problem, n):
    monkeypatch.setattr(networks, "_HAS_BFLOAT16", False)
    network, nodes = untrained(problem).network, Nodes.of(generate(problem, n, 2), CPU)
    layer, x = network.layers[0], network.embed(nodes.features())

    def attend(q, k, v, mask=None):
        q, k, v = (a.unflatten(-1, (2, 4)).transpose(1, 2) for a in (q, k, v))
        mixed = torch.nn.functional.scaled_dot_product_attention(q, k, v, mask)
        return mixed.transpose(1, 2).flatten(2)

    x = x + layer.combine(attend(*layer.project(layer.before_attention(x)).chunk(3, -1)))
    x = network.norm(x + layer.narrow(layer.widen(layer.before_hidden(x)).relu()))
    queries, keys, values, targets = network.project(x).chunk(4, -1)
    rollouts, rows = start_rollouts(nodes, 3, 3), torch.arange(2)[:, None]
    scores = network.scorer(network.encode(nodes), rollouts)
    while rollouts.has_choice():
        query = queries[rows, rollouts.current] + network.home(x[rows, rollouts.home])
        query += network.whole(x.mean(1, keepdim=True))
        if problem == "cvrp":
            query += rollouts.room[..., None] * network.room
        expected = attend(query, keys, values, rollouts.penalty[:, None]) @ targets.mT / 8**0.5
        torch.testing.assert_close(scores(), expected, rtol=1e-4, atol=1e-5)
        rollouts.move((expected + rollouts.penalty).argmax(-1))


@pytest.mark.parametrize(("problem", "method"), KINDS)
@torch.no_grad()
def test_each_feasible_route_is_drawn_as_often_as_its_likelihood_says(problem, method):
    points = np.random.default_rng(0).random((4, 2))
    fleet = ([0, 1, 2, 2], 3) if problem == "cvrp" else ()
    network, nodes = untrained(problem, method).network, Nodes.of(gather(points, *fleet), CPU)
    for weight in network.parameters():
        weight *= 0.5  # so that no route is too rare to be seen
    rng = torch.Generator().manual_seed(0)
    orders, log_chance = roll_out(
        network, network.encode(nodes), start_rollouts(nodes, 20000, 1), rng
    )
    _, first, counts = np.unique(orders[0], axis=0, return_index=True, return_counts=True)
    # Three customers go alone in 6 orders; or 1 shares with either other, in 2 x 2 orders.
    assert len(counts) == (6 if problem == "tsp" else 6 + 2 * 4)
    chances = log_chance[0, first].exp().numpy()
    assert chances.sum() == pytest.approx(1, 1e-5)
    assert (np.abs(counts - 20000 * chances) < 4 * np.sqrt(20000 * chances)).all()


def test_a_barred_node_is_never_drawn_whatever_the_random_number(monkeypatch):
    p = torch.tensor([[[0, 0.3, 0, 0.6999999, 0]]])
    for mark, node in [(0.0, 1), (0.5, 3), (1 - 2**-24, 3)]:
        monkeypatch.setattr(torch, "rand", lambda *shape, mark=mark, **_: torch.full(shape, mark))
        assert _sample(p, None).item() == node


@pytest.mark.slow
@pytest.mark.parametrize(("problem", "method"), KINDS)
@settings(max_examples=20)
@given(st.integers(1, 9), st.sampled_from([0, 1e-150, 1, 1e140]), st.integers(0, 1000))
def test_every_route_is_feasible_and_more_effort_is_never_longer(problem, method, n, scale, seed):
    rng, router = np.random.default_rng(seed), untrained(problem, method, seed)
    points = rng.integers(-2, 3, (3, n, 2)) * scale
    tenths = rng.integers(0, 4, (3, n)) * (np.arange(n) > 0)
    fleet = (tenths / 10, 0.3) if problem == "cvrp" else ()
    efforts = [(1, 1, 0), (1, 8, 0), (1, 8, 300)], [(None, 1, 0), (None, 8, 0)]
    for rising in efforts:
        found = [
            router.solve(points, *fleet, starts=a, symmetries=b, samples=c) for a, b, c in rising
        ]
        for row in range(3):
            lengths = [length(points[row], orders[row]) for orders in found]
            assert all(b <= a * (1 + 1e-12) for a, b in itertools.pairwise(lengths))
            for order in (orders[row] for orders in found):
                assert order[0] == 0
                assert sorted(order[order > 0]) == list(range(1, n))
                assert len(order) == (max(1, 2 * n - 2) if fleet else n)
                assert not fleet or all(tenths[row, route].sum() <= 3 for route in routes(order))


@pytest.mark.parametrize(
    ("demands", "capacity", "count"),
    [([0.1, 0.2], 0.3, 1), ([0, 0], 0, 1), ([5, 5], np.inf, 1), ([2**40, 1], 2**40, 2)],
)
def test_a_vehicle_is_filled_to_the_brim_and_no_further(demands, capacity, count):
    order = untrained("cvrp").solve([[0, 0], [9, 0], [9, 1]], [0, *demands], capacity, samples=200)
    assert len(routes(order)) == count


def test_a_limit_on_vehicles_is_kept_or_named():
    points, router = [[0, 0], [5, 0], [5, 1], [-5, 0], [-5, 1]], untrained("cvrp")
    assert len(routes(router.solve(points, [0, 2, 2, 1, 1], 3, samples=500))) == 3
    assert len(routes(router.solve(points, [0, 2, 2, 1, 1], 3, 2, samples=500))) == 2
    with pytest.raises(ag.SolverError, match="no plan for row 1 with 3 vehicles"):
        router.solve([points] * 2, [[0, 1, 1, 1, 1], [0, 2, 2, 2, 2]], 3, 3)


def test_a_tour_does_not_depend_on_units_numbering_or_its_batch():
    router, points = untrained("tsp"), generate("tsp", 9, 300).points
    orders = router.solve(points)
    mixed = np.random.default_rng(0).permutation(9)
    for row in (0, 299):
        other = mixed[router.solve(points[row, mixed] * 1e-7 + 5)]
        assert length(points[row], other) == pytest.approx(length(points[row], orders[row]))


@pytest.mark.parametrize("batch", [(), (0,), (2, 3)])
@pytest.mark.parametrize("kind", [np.asarray, torch.tensor, jnp.asarray])
def test_orders_have_the_kind_and_batch_of_the_coordinates(kind, batch):
    points = np.random.default_rng(0).random((*batch, 5, 2), np.float32)
    orders = untrained("tsp").solve(kind(points))
    assert type(orders) is type(kind(points))
    np.testing.assert_array_equal(orders, untrained("tsp").solve(points), strict=True)
    assert orders.shape == (*batch, 5)


@pytest.mark.parametrize(("problem", "method"), KINDS)
def test_no_tensor_follows_the_default_device_or_dtype_or_moves_the_global_seed(problem, method):
    design, instances = untrained(problem, method).design, generate(problem, 5, 3)
    before = torch.get_rng_state()
    torch.set_default_dtype(torch.float64)
    try:
        with torch.device("meta"):
            orders = ag.routing.train(design, steps=1, batch=2).solve(instances, samples=2)
    finally:
        torch.set_default_dtype(torch.float32)
    assert orders.shape == (3, instances.width)
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize("problem", ["tsp", "cvrp"])
def test_a_network_that_gives_nan_is_an_error_and_no_route(problem):
    router = untrained(problem)
    router.network.embed.weight.data[:] = np.nan
    with pytest.raises(ag.SolverError, match="misses or repeats"):
        router.solve(generate(problem, 6, 2))


@pytest.mark.parametrize(
    ("problem", "arguments", "options", "message"),
    [
        ("tsp", [[[[0, 0]], [[np.nan, 0]]]], {}, r"row 1 has node 0 at \[nan, 0.0\]"),
        ("tsp", [np.zeros((5, 3))], {}, r"\(..., nodes, 2\), not \(5, 3\)"),
        ("tsp", [np.zeros((1001, 2))], {}, "at most 1000 nodes, not 1001"),
        ("tsp", [gather(distances=np.ones((3, 3)))], {}, "not distances alone"),
        ("tsp", [np.zeros((2, 2)), [0, 1], 1], {}, 'load one such as "cvrp20"'),
        ("tsp", [np.zeros((2, 2))], {"symmetries": 9}, "symmetries must be .* from 1 to 8"),
        ("cvrp", [np.zeros((2, 2))], {}, "takes demands and a capacity"),
        ("cvrp", [np.zeros((3, 2)), [1, 1], 5], {}, "with the depot's 0 first"),
        ("cvrp", [np.zeros((2, 2)), [0, -1], 5], {}, "demand of -1.0 at node 1"),
    ],
)
def test_bad_input_is_named(problem, arguments, options, message):
    with pytest.raises(ag.InputError, match=message):
        untrained(problem).solve(*arguments, **options)


@pytest.mark.parametrize(
    ("order", "fault"),
    [
        ([0, 1, 2, 0, 4, 0], "outside 0 to 3"),
        ([0, 1, 2, 0, 2, 0], "misses or repeats"),
        ([1, 2, 0, 3, 0, 0], "does not start at the depot"),
        ([0, 1, 2, 3, 0, 0], "overloads"),
        ([0, 1, 0, 2, 0, 3], "over 2 vehicles"),
    ],
)
def test_the_check_of_routes_finds_each_fault(order, fault):
    instances = gather(np.zeros((2, 4, 2)), [0, 1, 1, 1], 2, 2)
    with pytest.raises(ag.SolverError, match=f"row 1 .*{fault}"):
        instances.checked(np.array([[0, 1, 2, 0, 3, 0], order]))
