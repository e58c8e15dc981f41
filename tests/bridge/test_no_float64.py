"""Apple's MPS has no float64. The meta device stands in for it, made to refuse as it does."""

import numpy as np
import pytest
import torch
from functions import COSTS, FUNCTIONS, TOP
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import argrad as ag


class NoFloat64(TorchDispatchMode):
    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        results = operator(*args, **kwargs or {})
        for x in tree_leaves(results):
            if isinstance(x, torch.Tensor) and x.is_meta and x.dtype is torch.float64:
                raise TypeError(f"{operator} made a float64 tensor on the device")
        return results


@pytest.mark.parametrize("name", FUNCTIONS)
def test_numpy_constants_beside_a_tensor_make_no_float64(name):
    x = torch.empty(4, 4, device="meta", requires_grad=True)
    with NoFloat64():
        y = FUNCTIONS[name](x)
        if y.requires_grad:
            y.sum().backward()
    assert y.is_meta


@pytest.mark.parametrize(
    "function",
    [
        TOP.solve,
        lambda x: TOP.solve_info(x).objectives,
        lambda x: ag.losses.SPOPlus(TOP)(x, x, x),
        lambda x: ag.metrics.normalized_regret(TOP, x, COSTS),
        lambda x: ag.problems.embed(x, np.ones(6), [0, 1, 2, 3]),
        ag.problems.TSP(4).edge_costs,
        lambda x: ag.relax.sinkhorn(x, 1.0, x[0]),
        ag.relax.soft_rank,
        ag.sample.gumbel_softmax,
    ],
)
def test_integers_give_float32(function):
    with NoFloat64():
        assert function(torch.empty(4, 4, dtype=torch.int64, device="meta")).dtype is torch.float32


def test_the_stand_in_refuses_float64():
    with NoFloat64(), pytest.raises(TypeError, match="float64"):
        torch.ones(1, dtype=torch.float64).to("meta")
