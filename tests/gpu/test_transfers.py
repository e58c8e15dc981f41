"""Counts what makes the host wait for a device, and what is copied between them."""

from collections import Counter
from contextlib import contextmanager
from functools import partial

import backends
import numpy as np
import pytest
import torch
from interfaces import JAX
from numpy.testing import assert_array_equal
from torch.utils._python_dispatch import TorchDispatchMode

import argrad as ag
from argrad._bridge import _jax, _torch
from argrad.problems import Knapsack, ShortestPath, TopK

pytestmark = pytest.mark.gpu
TOP = TopK(5, 2)
_WAITS = ("_local_scalar_dense", "is_nonzero", "equal", "nonzero", "masked_select", "_unique2")


class Operations(TorchDispatchMode):
    def __init__(self, counts):
        super().__init__()
        self.counts = counts

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        name = operator.overloadpacket.__name__
        indices = args[1] if name in ("index", "index_put", "index_put_") else ()
        if name in _WAITS or any(x is not None and x.dtype == torch.bool for x in indices):
            self.counts["waits"] += 1
        return operator(*args, **kwargs or {})


@pytest.fixture
def transfers(monkeypatch):
    def counting(counts, name, function):
        return lambda *arguments, **options: (
            counts.update([name]) or function(*arguments, **options)
        )

    @contextmanager
    def count():
        counts = Counter()
        with monkeypatch.context() as patch, Operations(counts):
            backends.replace(patch, _torch, "is_eager", lambda: True)  # in spite of the mode
            backends.replace(patch, _torch, "to_numpy", counting(counts, "down", _torch.to_numpy))
            for backend in (_torch, _jax):
                backends.replace(
                    patch, backend, "from_numpy", counting(counts, "up", backend.from_numpy)
                )
            yield counts

    return count


def step(function, x):
    y = function(x.requires_grad_())
    if y.requires_grad:
        (y * y.flip(-1)).sum().backward()


def draw(device, *shape):
    return device.tensor(np.random.default_rng(0).random(shape))


@pytest.mark.parametrize(("on_failure", "wanted"), [("raise", {"waits": 2}), ("nan", {})])
@pytest.mark.parametrize("layer", [ag.layers.DBB(TOP), ag.layers.IMLE(TOP, samples=2)], ids=repr)
def test_a_solve_copies_nothing_and_waits_for_one_flag_at_most(
    device, transfers, layer, on_failure, wanted
):
    x = draw(device, 2, 5)
    TOP.solve(x)  # the first use is checked
    with transfers() as counts:
        step(partial(layer, on_failure=on_failure, k=device.tensor([1, 3])), x)
    assert counts == wanted


@pytest.mark.parametrize(
    ("problem", "data"),
    [
        (ShortestPath([(0, 1), (1, 0), (1, 2)], 0, 2), {}),
        (ag.problems.SpanningTree([(0, 1), (1, 2), (0, 2)]), {}),
        (ag.problems.Oracle(lambda c: np.eye(3)[c.argmin()], 3, "min"), {}),
        (Knapsack(np.arange(1, 18), 20), {}),
        (Knapsack([1, 2, 3], 3), {"capacity": 4}),
    ],
    ids=["cycle", "tree", "oracle", "large knapsack", "own capacity"],
)
def test_other_problems_make_one_copy_each_way(device, transfers, problem, data):
    x = draw(device, 2, *problem.shape)
    with transfers() as counts:
        found = problem.solve(x, **data)
    assert counts == {"down": 1 + len(data), "up": 1}
    assert not device.counts["launches"]
    assert_array_equal(found.cpu(), problem.solve(x.cpu().numpy(), **data))
    with transfers() as counts:
        JAX.call(partial(problem.solve, **data), x.cpu().numpy())
    assert counts == {"up": 1}


SAMPLERS = {
    "gumbel_max": (ag.sample.gumbel_max, 2),
    "gumbel_topk": (partial(ag.sample.gumbel_topk, k=2), 3),
    "gumbel_softmax": (partial(ag.sample.gumbel_softmax, hard=True), 2),
    "gumbel_rao": (ag.sample.gumbel_rao, 2),
    "reinmax": (ag.sample.reinmax, 2),
    "reinforce": (partial(ag.sample.reinforce, lambda y: y[..., 0], samples=4), 2),
    "expectation": (partial(ag.sample.expectation, lambda y: y[..., 0]), 2),
    "unrolled sinkhorn": (partial(ag.relax.sinkhorn, epsilon=0.1, iterations=20), 3),
    "gumbel_sinkhorn": (partial(ag.relax.gumbel_sinkhorn, hard=True, iterations=20), 5),
    "soft_rank": (ag.relax.soft_rank, 1),
}


@pytest.mark.parametrize(("function", "checks"), SAMPLERS.values(), ids=SAMPLERS)
def test_samplers_and_relaxations_wait_only_for_their_checks(device, transfers, function, checks):
    x = draw(device, 3, 3)
    function(x)
    with transfers() as counts:
        step(function, x)
    assert counts == {"waits": checks}


def test_sinkhorn_looks_at_the_device_once_in_several_iterations(device, transfers, monkeypatch):
    iterations, repeat = [], _torch.repeat
    monkeypatch.setattr(_torch, "repeat", lambda *x: iterations.append(x[2]) or repeat(*x))
    with transfers() as counts:
        step(partial(ag.relax.sinkhorn, epsilon=0.01), draw(device, 2, 20, 20))
    assert list(counts) == ["waits"]
    assert 4 * counts["waits"] <= sum(iterations)
