"""Building a batch, taking parts of it, its solves and regrets, and its errors."""

import pickle
import runpy
from itertools import product
from pathlib import Path

import jax
import numpy as np
import pytest
import torch
from batches import FAMILIES, family, joined, parts
from interfaces import JIT, NUMPY, TORCH, on

import argrad as ag
from argrad.problems import TSP, Assignment, Batch, Knapsack, Oracle, SolutionPool, TopK
from argrad.problems.io.stored import describe, rebuild

families = pytest.mark.parametrize("name", FAMILIES)


def draw(batch, rows=(), seed=0):
    return np.random.default_rng(seed).uniform(0.1, 3, (*rows, *batch.shape))


def loop(problems, f, *arrays):
    return list(map(f, problems, *[parts(problems, x) for x in arrays]))


@families
@pytest.mark.parametrize(
    ("rows", "dtype"), [((), "float64"), ((2, 3), "float32"), ((0,), "float64")]
)
def test_solutions_and_their_info_are_those_of_a_loop(name, rows, dtype):
    batch, problems = family(name)
    c = draw(batch, rows).astype(dtype)
    info, each = batch.solve_info(c), loop(problems, lambda x, c: x.solve_info(c), c)
    assert info.solutions.dtype == dtype
    assert np.array_equal(batch.solve(c), info.solutions)
    assert [x.tolist() for x in parts(problems, info.solutions)] == [x[0].tolist() for x in each]
    for field in (1, 2, 3):
        np.testing.assert_allclose(info[field], np.stack([x[field] for x in each], -1), rtol=1e-6)


@pytest.mark.parametrize("name", ["paths", "top k", "assignments", "tours", "mixed"])
def test_ties_go_as_they_do_in_a_loop(name):
    batch, problems = family(name)
    p = np.random.default_rng(0).integers(-1, 2, (3, *batch.shape)).astype(float)
    assert np.array_equal(
        batch.decide(p), joined(problems, loop(problems, lambda x, p: x.decide(p), p))
    )


@families
@pytest.mark.parametrize(
    ("interface", "ties"), [(NUMPY, "worst"), (TORCH, "solver"), (JIT, "worst")]
)
def test_regret_is_that_of_each_instance(name, interface, ties):
    batch, problems = family(name)
    p, c = draw(batch, (2,), 1), draw(batch, (2,))
    p = p.round() - 1 if ties == "worst" else p
    each = loop(problems, lambda x, p, c: ag.metrics.regret(x, p, c, ties=ties), p, c)
    found = interface.call(lambda p, c: ag.metrics.regret(batch, p, c, ties=ties), p, c)
    np.testing.assert_allclose(found, np.stack(each, -1), atol=1e-12)
    optima = abs(batch.solve_info(c).objectives).sum()
    ratio = ag.metrics.normalized_regret(batch, p, c, batch.solve(c), ties=ties)
    assert 0 < ratio == pytest.approx(found.sum() / optima)


@families
def test_a_selection_is_the_batch_of_those_instances(name):
    batch, problems = family(name)
    c, mask = draw(batch), np.arange(64) % 5 == 0
    w = batch.solve(c)
    for index in ([40, 3, 3, -1], slice(60, None), mask, torch.tensor([5, 2]), []):
        own, part = (
            batch.positions(index),
            pickle.loads(pickle.dumps(batch[index])) if name != "mixed" else batch[index],
        )
        assert len(part) == len(np.arange(64)[index])
        assert np.array_equal(part.solve(c[own]), w[own])
    for place, (problem, y) in enumerate(zip(batch, parts(problems, c), strict=True)):
        assert np.array_equal(problem.solve(y), batch.split(w)[place])
    with pytest.raises(IndexError):
        batch[[64]]


def test_a_selection_of_graphs_has_its_own_edge_list():
    batch, graphs = family("paths")
    part = batch[[7, 2]]
    first = graphs[7].arcs.max() + 1
    assert np.array_equal(part.edge_index.T, np.vstack([graphs[7].arcs, graphs[2].arcs + first]))
    assert part.sources.tolist() == [0, first]
    assert part.targets.tolist() == (part.ptr[1:] - 1).tolist()
    nodes = batch.node_positions([7, 2])
    assert np.array_equal(nodes[part.edge_index], batch.edge_index[:, batch.positions([7, 2])])


@on([NUMPY, TORCH, JIT])
def test_the_data_of_a_call_overrides_that_of_each_instance(interface):
    batch, problems = family("two resources")
    rng, c = np.random.default_rng(0), draw(batch, (3,))
    weights, capacity = rng.uniform(1, 5, (2, *batch.shape)), rng.uniform(3, 9, (3, 64, 2))
    each = [
        x.solve(own_c, weights=own, capacity=capacity[:, i])
        for i, (x, own_c, own) in enumerate(
            zip(problems, parts(problems, c), parts(problems, weights), strict=True)
        )
    ]
    for own in (batch, Batch(problems)):
        found = interface.call(
            lambda c, x, own=own: own.solve(c, weights=weights, capacity=x), c, capacity
        )
        assert np.array_equal(found, joined(problems, each))


def test_top_k_takes_all_of_an_instance_with_too_few_items():
    batch = Batch.from_offsets(TopK(k=2), [0, 1, 1, 4], k=[5, 1, 1])
    assert batch.solve([-1.0, 1, 3, 2]).tolist() == [1, 0, 1, 0]
    assert batch.solve([-1.0, 1, 3, 2], k=[2, 2, 2]).tolist() == [1, 0, 1, 1]


def test_the_mean_is_over_instances_and_leaves_out_padding():
    batch = family("knapsacks")[0]
    p, c = draw(batch, (2,), 1), draw(batch, (2,))
    values, gradient = ag.losses.SPOPlus(batch, "none").value_and_grad(p, c)
    padded = batch.padded(instances=80)
    wide = [np.pad(x, [(0, 0), (0, padded.shape[0] - x.shape[1])]) for x in (p, c)]
    for own, arrays in [(batch, (p, c)), (padded, wide)]:
        mean, slope = ag.losses.SPOPlus(own).value_and_grad(*arrays)
        assert mean == pytest.approx(values.mean())
        np.testing.assert_allclose(slope[:, : p.shape[1]], gradient / 128)


@pytest.mark.parametrize("projection", ["mean", "std"])
def test_nid_projects_each_instance_and_names_one_whose_sum_varies(projection):
    batch, problems = family("assignments")
    p, d = draw(batch), draw(batch, seed=1)
    each = loop(problems, lambda x, p, d: ag.layers.NID(x, projection).vjp(p)[1](d), p, d)
    np.testing.assert_allclose(
        ag.layers.NID(batch, projection).vjp(p)[1](d), joined(problems, each), atol=1e-12
    )
    with pytest.raises(ag.InputError, match="does not hold for instance 1"):
        ag.layers.NID(Batch([TopK(2, 1), Knapsack([1, 1], 1)]), projection)(np.ones(4))


def test_each_instance_answers_from_its_own_pool():
    pools = [SolutionPool(TopK(3, 1), 1, solutions=[w]) for w in np.eye(3)[:2]]
    p = np.array([1.0, 2, 3, 1, 2, 3])
    assert ag.layers.DBB(Batch(pools))(p).tolist() == [1, 0, 0, 0, 1, 0]
    assert Batch(pools).solve(p).tolist() == [0, 0, 1, 0, 0, 1]


def test_fixed_terms_count_in_each_instance():
    def oracle(n, sense):
        toll, pick = np.arange(n), np.argmin if sense == "min" else np.argmax
        return Oracle(lambda c: np.eye(n)[pick(c + toll)], n, sense, fixed=lambda w: w @ toll)

    problems = [oracle(n, sense) for n, sense in product([3, 5], ["min", "max"])]
    batch = Batch(problems)
    p, c = 4 * draw(batch, (5,), 1), 4 * draw(batch, (5,))
    for f in [
        lambda x, p, c: ag.metrics.regret(x, p, c),
        lambda x, p, c: ag.losses.SPOPlus(x, "none")(p, c),
        lambda x, p, c: ag.losses.PG(x, reduction="none")(p, c),
        lambda x, p, c: x.solve_info(c).objectives,
    ]:
        np.testing.assert_allclose(
            f(batch, p, c), np.stack(loop(problems, f, p, c), -1), atol=1e-12
        )
    with pytest.raises(ag.InputError, match="Problem 0 has a fixed term and problem 1 has none"):
        Batch([problems[0], TopK(2, 1)])


@on([NUMPY, JIT])
def test_a_failure_names_the_instance(interface):
    edge_index = [[0, 2, 3, 5], [1, 3, 2, 6]]
    batch = Batch.from_edges(edge_index, [0, 2, 5, 7], [0, 2, 6], [1, 4, 5])
    info = batch.solve_info(np.ones(4))
    assert np.array_equal(info.solutions, [1, np.nan, np.nan, np.nan], equal_nan=True)
    assert info.status.tolist() == [1, 6, 2]
    with interface.raises(ag.InfeasibleError, "instance 1 is infeasible: there is no path from"):
        interface.call(batch[[0, 2]].solve, np.ones(2))


@families
def test_a_label_that_is_no_solution_names_the_instance(name):
    batch = family(name)[0]
    c = draw(batch)
    w = batch.solve(c)
    w[batch.offsets[9]] = 0.5
    with pytest.raises(ag.InputError, match="solutions: instance 9 is not a solution"):
        ag.losses.SPOPlus(batch)(c, c, w)


def test_a_label_that_is_not_optimal_names_the_instance():
    batch, c = Batch.from_offsets(TopK(k=1), [0, 2, 4]), np.array([1.0, 2, 1, 2])
    with pytest.raises(ag.InputError, match="regret of instance 1 is below zero"):
        ag.metrics.regret(batch, c, c, [0, 1, 1, 0])


@pytest.mark.parametrize("template", [TopK(k=3), Knapsack(), Knapsack(capacity=[2, 3])])
def test_a_template_is_stored_and_refuses_to_solve(template):
    copy = rebuild(*describe(template))
    assert copy._is_template
    assert repr(copy._arguments) == repr(template._arguments)
    with pytest.raises(ag.InputError, match="is a template"):
        copy.solve([1.0, 2, 3])


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Batch(TopK(3, 1)), "takes a list of problems"),
        (lambda: Batch([TopK(k=1)]), "Use Batch.from_offsets"),
        (lambda: Batch([TopK(2, 1)]).solve(np.ones(3)), r"this Batch has shape \(2,\)"),
        (lambda: SolutionPool(Batch([TopK(2, 1)]), 0.5), "wrap each of its own"),
        (lambda: Batch.from_offsets(TopK(3, 1), [0, 3]), "with no number of items"),
        (lambda: Batch.from_offsets(TopK(k=1), [3, 5]), "must start at 0"),
        (lambda: Batch.from_offsets(TopK(k=1), [0, 2, 4], k=[1, 0.5]), "instance 1 has k = 0.5"),
        (lambda: Batch.from_offsets(TopK(k=1), [0, 2], weights=[1, 1]), "has no data 'weights'"),
        (lambda: Batch.from_offsets(Knapsack(), [0, 2], weights=[1, 1]), "capacity="),
        (lambda: Batch.from_offsets(Knapsack(capacity=1), [0, 3], weights=[1]), r"must be \(3,\)"),
        (
            lambda: Batch.from_offsets(Knapsack(capacity=1), [0, 1, 3], weights=[1, 1, np.nan]),
            r"instance 1 has a weight of nan at \[1\]",
        ),
        (lambda: Batch.from_sizes(TSP, [5, 2]), "number of nodes in a tour"),
        (lambda: Batch.from_sizes(Assignment(2), [2]), "Pass the class"),
        (lambda: Batch.from_edges([[0, 1], [1, 2]], [0, 2, 4], [0, 2], [1, 3]), "Edge 1, from"),
        (lambda: Batch.from_edges([[2, 0], [3, 1]], [0, 2, 4], [0, 2], [1, 3]), "graph by graph"),
        (lambda: Batch.from_edges([[0, 2], [1, 3]], [0, 2, 4], [0, 0], [1, 1]), "nodes 2 to 3"),
        (lambda: Batch.from_edges([[0], [1]], [0, 2, 4], [0, 2], [1, 3]), "instance 1.*no edge"),
    ],
)
def test_bad_input_is_an_error_that_names_the_cause(build, message):
    with pytest.raises(ag.InputError, match=message):
        build()


def test_under_jit_each_new_batch_gets_its_own_answers_from_one_compilation():
    whole, traces = family("paths")[0], []

    @jax.jit
    def solve(batch, c):
        traces.append(None)
        return batch.solve(c)

    for places in ([0, 1, 2], [2, 1, 0], [2, 1, 0], [5, 9]):
        batch = whole[places].padded(96, 3)
        assert np.array_equal(solve(batch, draw(batch)), batch.solve(draw(batch)))
    assert len(traces) == 1


@pytest.mark.slow
def test_a_graph_network_learns_from_paths_and_routes_larger_graphs(monkeypatch):
    monkeypatch.setattr("sys.argv", ["graph_network.py", "--quick"])
    with torch.random.fork_rng():
        scope = runpy.run_path(str(Path(__file__).parents[3] / "examples/graph_network.py"))
    trained, *others = map(np.array, reversed(scope["results"].values()))
    assert all((trained < other / 10).all() for other in others)
