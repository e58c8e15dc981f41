"""What must take the host path does, and a kernel at fault is never believed."""

import sys
import warnings

import numpy as np
import pytest
from interfaces import ALL, JIT, TORCH, on
from numpy.testing import assert_allclose, assert_array_equal

import argrad as ag
from argrad.problems import Assignment, TopK
from argrad.problems.host_calls import Solve
from argrad.solvers.sorting import top_k

pytestmark = pytest.mark.gpu
COSTS = np.random.default_rng(0).random((3, 9))


def hide_numba_cuda(monkeypatch):
    monkeypatch.setitem(sys.modules, "numba_cuda", None)
    return r'pip install "argrad\[cuda\]"'


def break_the_compiler(monkeypatch):
    def fail(_):
        raise OSError("no libnvvm")

    monkeypatch.setattr("argrad._runtime.cuda.driver._compiled", fail)
    return "no libnvvm"


def break_ties_otherwise(monkeypatch):
    from argrad._runtime.cuda import driver

    def nudged(costs, data, table, chosen, reals, integers):
        for j in range(len(costs)):
            costs[j] -= 1e-12 * j
        return least_k(costs, data, table, chosen, reals, integers)

    least_k, compiled = driver.for_device(top_k.least_k), driver._compiled.__wrapped__
    monkeypatch.setattr(
        driver, "for_device", lambda _: nudged if driver.IS_SIMULATED else driver.cuda.jit(nudged)
    )
    monkeypatch.setattr(driver, "_compiled", compiled)
    return "least_k disagrees with the CPU"


@on([TORCH, JIT])
@pytest.mark.parametrize("fault", [hide_numba_cuda, break_the_compiler, break_ties_otherwise])
def test_a_fault_gives_the_host_path_and_one_warning(device, monkeypatch, interface, fault):
    problem, other = TopK(9, 4), Assignment((1, 9))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        with pytest.warns(UserWarning, match=fault(monkeypatch)):
            found = interface.call(device.there(problem.solve), COSTS)
        interface.call(device.there(problem.solve), COSTS)
        interface.call(device.there(other.solve), COSTS[:, None])
    assert not [warning for warning in caught if "CUDA" in str(warning.message)]
    # Once a trial has timed a kernel, its batches may go straight from XLA into it.
    assert device.counts["host"] >= (2 if interface is TORCH else 1)
    assert_array_equal(found, problem.solve(COSTS))


@pytest.mark.filterwarnings("error:argrad's CUDA kernels")
def test_the_switch_and_the_size_limit_choose_the_host_in_silence(device, monkeypatch):
    TopK(16_385, 2).solve(device.tensor(np.zeros(16_385)))
    monkeypatch.setenv("ARGRAD_CUDA", "0")
    TopK(9, 4).solve(device.tensor(COSTS))
    assert device.counts == {"host": 2}


ALONE_AND_MAPPED = "torch", "torch vmap", "jax", "jax jit", "jax vmap", "jax jit(vmap(grad))"


@on([one for one in ALL if one.name in ALONE_AND_MAPPED])
@pytest.mark.parametrize(("batch", "way"), [((27, 37), "host"), ((25, 40), "launches")])
def test_a_batch_of_under_1000_rows_takes_the_host_path(device, monkeypatch, interface, batch, way):
    problem, costs = TopK(2, 1), np.random.default_rng(0).random((*batch, 2))
    monkeypatch.setattr(Solve, "c_function", lambda _: None)  # or XLA would skip the count
    monkeypatch.delenv("ARGRAD_CUDA")
    found = interface.call(device.there(problem.solve), costs)
    assert_array_equal(found, costs == costs.max(axis=-1, keepdims=True))
    assert list(device.counts) == [way]


@on([TORCH, JIT])
@pytest.mark.filterwarnings("error:argrad's CUDA kernels")
def test_a_small_batch_needs_no_compiler(device, monkeypatch, interface):
    hide_numba_cuda(monkeypatch)
    monkeypatch.delenv("ARGRAD_CUDA")
    for function in (TopK(9, 4).solve, ag.relax.round_to_permutation):
        assert_array_equal(interface.call(device.there(function), COSTS), function(COSTS))


def test_soft_sorting_pools_a_small_batch_on_the_host(device, monkeypatch):
    ag.relax.soft_rank(device.tensor(COSTS))  # with the trial on the device
    monkeypatch.delenv("ARGRAD_CUDA")
    device.counts.clear()
    assert_allclose(ag.relax.soft_rank(device.tensor(COSTS)).cpu(), ag.relax.soft_rank(COSTS))
    assert not device.counts["launches"]
