"""Each kernel against the CPU, by the way that a user's arrays take."""

import re
from contextlib import contextmanager
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from interfaces import ALL, JAX, JIT, SHARDED, TORCH, on
from numpy.testing import assert_allclose, assert_array_equal

import argrad as ag
from argrad._runtime.cuda import batch
from argrad.problems import TSP, Assignment, Knapsack, ShortestPath, TerrainPath, TopK

pytestmark = [pytest.mark.gpu, pytest.mark.filterwarnings("error:argrad's CUDA kernels")]

GRID, TOP = ShortestPath.grid(3, 4), TopK(7, 3)
ACYCLIC = ShortestPath([(9, 4), (9, 7), (4, 7), (4, 2), (7, 2), (9, 2), (2, 30), (7, 30)], 9, 30)
PROBLEMS = {
    "grid": GRID,
    "acyclic": ACYCLIC,
    "terrain": TerrainPath((4, 5)),
    "top k": TOP,
    "knapsack": Knapsack([[7, 6, 5, 4, 4, 3], [3, 5, 6, 4, 2, 3]], [15, 12]),
    "wide assignment": Assignment((3, 4)),
    "tall assignment": Assignment((4, 3)),
    "odd tour": TSP(5),
    "even tour": TSP(6),
}


def named(*names):
    return [interface for interface in ALL if interface.name in names]


@contextmanager
def without_host(device):
    device.counts.clear()
    yield
    assert device.counts["launches"]
    assert not device.counts["host"]


def hard_rows(problem):
    """Ties, sums that tie but for rounding, all scales, forbidden entries and invalid ones."""
    rng = np.random.default_rng(1)
    costs = rng.random((18, *problem.shape))
    costs[:4], costs[4:7] = np.floor(3 * costs[:4]), np.ceil(4 * costs[4:7]) / 10
    costs[7], costs[8], costs[9] = costs[7] * 1e-10, costs[8] * 1e10, costs[9] - 0.5
    forbidden = np.inf if problem.sense == "min" else -np.inf
    costs[10:14] = np.where(costs[10:14] < 0.25, forbidden, costs[10:14])
    costs[14], costs[15] = forbidden, 0.0
    costs[16].flat[1], costs[17].flat[-1] = np.nan, -forbidden
    return costs


@pytest.mark.parametrize(("interface", "dtype"), [(TORCH, np.float32), (JIT, np.float64)])
@pytest.mark.parametrize("name", PROBLEMS)
def test_answers_ties_and_statuses_are_the_cpus(device, name, interface, dtype):
    problem = PROBLEMS[name]
    costs = hard_rows(problem).astype(dtype).reshape(2, 9, *problem.shape)
    wanted = problem.solve_info(costs)
    with without_host(device):
        w, objectives, status, gap = interface.call(device.there(problem.solve_info), costs)
    assert_array_equal(w, wanted.solutions, strict=True)
    assert_array_equal(status, wanted.status, strict=True)
    assert_array_equal(gap, wanted.gap, strict=True)
    assert_allclose(objectives, wanted.objectives, rtol=1e-5)


@on([TORCH, JAX, JIT])
def test_errors_are_the_cpus(device, interface):
    for row in (14, 16):
        costs = hard_rows(GRID)[[0, 1, row, 17]]
        with pytest.raises(ag.ArgradError, match="row 2") as wanted:
            GRID.solve(costs)
        with interface.raises(wanted.type, re.escape(str(wanted.value))):
            interface.call(device.there(GRID.solve), costs)
    lenient = partial(GRID.solve, on_failure="nan")
    with without_host(device):
        found = interface.call(device.there(lenient), costs)
    assert_array_equal(found, lenient(costs))


def test_an_error_among_samples_names_the_callers_row(device):
    with pytest.raises(ag.InfeasibleError, match="row 1 "):
        ag.layers.Perturbed(GRID, samples=2)(device.tensor(hard_rows(GRID)[[0, 14]]))


@on([*ALL[1:], *SHARDED])
def test_a_layers_gradient_under_each_transform(device, interface):
    if interface in SHARDED and not device.is_simulated:
        pytest.skip("its mesh is of CPUs")
    layer = ag.layers.DBB(GRID, lambd=4)
    pred, upstream = np.floor(4 * np.random.default_rng(2).random((2, 2, *GRID.shape)))
    wanted = layer.vjp(pred)[1](upstream)
    with without_host(device):
        found = interface.vjp(device.there(layer), pred, upstream)
    assert wanted.any()
    assert_array_equal(found, wanted)


@on([TORCH, JAX, JIT])
def test_a_loss_with_data_for_each_instance(device, interface):
    pred, costs = np.random.default_rng(3).random((2, 3, 7))
    loss = partial(ag.losses.SPOPlus(TOP), k=np.array([1, 5, 2]))
    wanted = loss.func.value_and_grad(pred, costs, **loss.keywords)[1]
    with without_host(device):
        assert_allclose(interface.gradient(device.there(loss), pred, costs), wanted)


@on(named("torch", "torch vmap", "jax", "jax jit(vmap(grad))"))
@pytest.mark.parametrize(
    ("problem", "name", "values", "shared"),
    [
        (TOP, "k", [0, 7, 2, 8, -1, 2**32 + 1], {}),
        (TOP, "k", [1, 2.5, np.nan, np.inf, 2 + 1e-12, 3], {}),
        (GRID, "source", [0, 5, 11, 3, 12, -1], {"target": 10}),
        (ACYCLIC, "target", [2.0, 7, 9, 30, 5, 31], {}),
    ],
)
def test_data_on_the_device_or_on_the_host(device, interface, problem, name, values, shared):
    def solve(costs, own):
        return problem.solve(costs, on_failure="nan", **{name: own}, **shared)

    costs = hard_rows(problem)[:6]
    wanted = solve(costs, np.array(values))
    with without_host(device):
        assert_array_equal(interface.call(device.there(solve), costs, values), wanted)


@on([TORCH, JIT])
@pytest.mark.parametrize("dtype", [np.float16, jnp.bfloat16, np.int64])
def test_other_dtypes(device, interface, dtype):
    costs = hard_rows(TOP)[:2].astype(dtype)
    wanted = TOP.solve(costs)
    with without_host(device):
        assert_array_equal(interface.call(device.there(TOP.solve), costs), wanted, strict=True)


def test_jax_without_64_bits(device):
    problem, costs = PROBLEMS["knapsack"], hard_rows(PROBLEMS["knapsack"])[:3].astype(np.float32)
    wanted = problem.solve(costs), TOP.solve(np.ones((2, 7)), k=[1, 2**32 + 1], on_failure="nan")
    with jax.enable_x64(False), without_host(device):
        assert_array_equal(JIT.call(problem.solve, costs), wanted[0])
        solve = partial(TOP.solve, k=[1, 2**32 + 1], on_failure="nan")
        assert_array_equal(JIT.call(solve, np.ones((2, 7), np.float32)), wanted[1])


@on([TORCH, JAX, JIT])
def test_no_batch_and_an_empty_one(device, interface):
    costs = hard_rows(GRID)[0]
    assert_array_equal(interface.call(device.there(GRID.solve), costs), GRID.solve(costs))
    assert interface.call(device.there(TOP.solve), np.ones((2, 0, 7))).shape == (2, 0, 7)


def test_a_strided_tensor(device):
    costs = np.random.default_rng(4).random((GRID.shape[0], 6))
    assert_array_equal(GRID.solve(device.tensor(costs).T[::2]).cpu(), GRID.solve(costs.T[::2]))


@pytest.mark.parametrize(("budget", "threads"), [(1, 32), (64 * 28, 64)])
def test_scratch_is_bounded_and_threads_take_several_rows(device, monkeypatch, budget, threads):
    costs = np.floor(4 * np.random.default_rng(5).random((70, 7)))
    costs[::9, 0] = np.nan  # a failed row must leave nothing behind for the thread's next
    monkeypatch.setattr(batch, "_SCRATCH_WORDS", budget)
    launch = batch.Launch(print, batch.Sizes(7, 14, 0, 1, 0, 1), 10**9, 8, False)
    assert (launch.threads, launch.scratch_bytes) == (threads, 8 * 28 * threads)
    found = TOP.solve(device.tensor(costs), on_failure="nan")
    assert_array_equal(found.cpu(), TOP.solve(costs, on_failure="nan"))


@on([TORCH, JIT])
def test_rounding_to_a_permutation(device, interface):
    plans = np.random.default_rng(8).random((3, 3, 3))
    with without_host(device):
        found = interface.call(device.there(ag.relax.round_to_permutation), plans)
    assert_array_equal(found, ag.relax.round_to_permutation(plans))
    with interface.raises(ag.InputError, "row 0 has NaN"):
        interface.call(device.there(ag.relax.round_to_permutation), plans * np.nan)


def test_the_current_stream_orders_a_solve(device):
    if device.is_simulated:
        pytest.skip("the simulator has no streams")
    costs = np.random.default_rng(9).random((4096, *GRID.shape))
    x, source = device.tensor(0 * costs), device.tensor(costs)
    GRID.solve(x)
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**8)  # a launch on any other stream would overtake the copy
        found = GRID.solve(x.copy_(source), on_failure="nan").cpu()
    assert_array_equal(found, GRID.solve(costs))
