"""Without the private APIs of torch and JAX, the slower public ways give the same results."""

import importlib
import re
import sys
from pathlib import Path

import cases
import jax
import numpy as np
import pytest
import torch
from interfaces import ALL, JAX, TORCH, on

import argrad as ag
from argrad._bridge import _jax, _torch

PRED, COSTS = np.random.default_rng(0).uniform(1, 2, (2, 6, 4))
TORCH_NAMES = [
    (torch._C, "_are_functorch_transforms_active"),
    (torch._C, "_len_torch_dispatch_stack"),
    (torch._C, "_is_tracing"),
    (torch._C._functorch, "is_legacy_batchedtensor"),
    (torch.autograd.forward_ad, "_current_level"),
    (torch, "_disable_dynamo"),
]


def each_kind_of_rule(pred, costs):
    problem = cases.diamond()
    spo_plus = ag.losses.SPOPlus(problem, "none")(pred, costs)
    through = (ag.layers.DBB(problem, 3)(pred) * costs).sum(-1)
    plan = ag.relax.sinkhorn(pred.reshape(*pred.shape[:-1], 2, 2), 0.5, iterations=3)
    return spo_plus + through + plan[..., 0, 0] + problem.solve_info(pred).objectives


def check(interface, expected):
    np.testing.assert_allclose(interface.call(each_kind_of_rule, PRED, COSTS), expected[0])
    np.testing.assert_allclose(interface.gradient(each_kind_of_rule, PRED, COSTS), expected[1])
    with interface.raises(ag.InputError, "has a cost of NaN"):
        interface.call(cases.diamond().solve, PRED * np.nan)


@pytest.fixture(scope="module")
def expected():
    return each_kind_of_rule(PRED, COSTS), TORCH.gradient(each_kind_of_rule, PRED, COSTS)


@pytest.fixture
def without(monkeypatch):
    """Loads the file of private APIs while some are gone. torch itself then gets them back."""

    def load(names):
        with monkeypatch.context() as renamed:
            for home, name in names:
                renamed.delattr(home, name)
            importlib.reload(_torch.private)

    yield load
    importlib.reload(_torch.private)


@on([one for one in ALL if one.name in ("torch", "torch vmap(grad)")])
@pytest.mark.parametrize(
    "names", [TORCH_NAMES[:1], TORCH_NAMES[1:2], TORCH_NAMES[4:5], TORCH_NAMES]
)
def test_torch_takes_the_way_of_a_transformed_call(expected, without, interface, names):
    without(names)
    assert not _torch.is_plain((torch.ones(1),))
    check(interface, expected)
    costs = torch.tensor(COSTS, requires_grad=True)
    with pytest.raises(ag.DerivativeError, match="costs requires a gradient"):
        each_kind_of_rule(torch.tensor(PRED), costs)


def test_a_data_loader_stacks_the_items_itself(monkeypatch):
    from torch.utils.data._utils import collate

    monkeypatch.setattr(collate, "default_collate_fn_map", dict(collate.default_collate_fn_map))
    for kind in [x for x in collate.default_collate_fn_map if "argrad" in repr(x)]:
        del collate.default_collate_fn_map[kind]
    monkeypatch.setitem(sys.modules, collate.__name__, None)
    ag._bridge.register_collate.cache_clear()
    dataset = ag.data.DecisionDataset(cases.diamond(), PRED, COSTS, dtype="float64")
    (batch,) = torch.utils.data.DataLoader(dataset, len(PRED))
    ag._bridge.register_collate.cache_clear()
    for found, right in zip(batch, dataset[:], strict=True):
        np.testing.assert_array_equal(found, right)


@on([JAX, *[one for one in ALL if one.name == "jax jit(vmap(grad))"]])
@pytest.mark.parametrize("gone", ["jax.extend.core", "jax.experimental.buffer_callback"])
def test_jax_falls_back_to_pure_callback(monkeypatch, expected, interface, gone):
    private = _jax.private
    monkeypatch.setitem(sys.modules, gone, None)
    if gone == "jax.extend.core":
        none = private.primitive("none", eager=max, compiled=max, shapes=max, batched=max)
        monkeypatch.setattr(_jax.calls, "_primitive", none)
        monkeypatch.setattr(_jax.reference, "_primitive", none)
    else:
        monkeypatch.setattr(private, "buffer_callback", private._find(gone, "buffer_callback"))
    calls, callback = [], jax.pure_callback
    monkeypatch.setattr(jax, "pure_callback", lambda *x, **y: calls.append(1) or callback(*x, **y))
    check(interface, expected)
    assert calls or interface is JAX  # an eager call needs no callback


def test_one_file_for_each_framework_names_its_private_apis():
    private = re.compile(
        r"\b(torch|jax|forward_ad)(\.\w+)*\._[a-zA-Z]|jax\.(experimental|extend|interpreters)"
    )
    source = Path(ag.__file__).parent
    files = [file for file in source.rglob("*.py") if private.search(file.read_text("utf-8"))]
    found = {file.relative_to(source).as_posix() for file in files}
    assert found == {"_bridge/_torch/private.py", "_bridge/_jax/private.py"}
