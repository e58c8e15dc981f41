"""The ways from a framework to the host, beyond what the contract test covers."""

import gc
import weakref
from dataclasses import dataclass, field

import cases
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from interfaces import torch_compile

import argrad as ag
from argrad._bridge._jax import xla
from argrad.problems.host_calls import Solve

COSTS = np.array([[1.0, 1, 2, 2], [2, 2, 1, 1]])
BEST = [cases.UPPER, cases.LOWER]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_quick_batch_under_jit_never_enters_python(monkeypatch, dtype):
    problem = cases.diamond()
    solve = jax.jit(problem.solve)
    for _ in range(5):  # the first calls time the kernel, and may compile it
        solve(COSTS.astype(dtype))
    monkeypatch.setattr(Solve, "__call__", None)
    assert solve(COSTS.astype(dtype)).tolist() == BEST


@pytest.mark.slow
def test_an_eager_vmap_compiles_nothing_after_its_first_call(caplog):
    gradient = jax.vmap(jax.grad(ag.losses.SPOPlus(cases.diamond())))
    arrays = (COSTS, COSTS, np.array(BEST, float))
    with jax.log_compiles():
        jax.clear_caches()
        gradient(*arrays)
        assert "Compiling" in caplog.text
        caplog.clear()
        gradient(*arrays)
        assert "Compiling" not in caplog.text


def test_jit_works_where_xla_refuses_the_c_function(monkeypatch):
    monkeypatch.setattr(xla, "is_available", lambda: False)
    assert jax.jit(cases.diamond().solve)(COSTS).tolist() == BEST


def test_the_callback_for_other_devices_gives_the_same_answers(monkeypatch):
    monkeypatch.setattr(jax.lax, "platform_dependent", lambda *x, cpu, default: default(*x))
    solutions, objectives, *_ = jax.jit(jax.vmap(cases.diamond().solve_info))(COSTS)
    assert (solutions.tolist(), objectives.tolist()) == (BEST, [2, 2])


def test_a_compiled_program_keeps_its_problem_alive_and_then_lets_it_go():
    problem = cases.diamond()
    alive = weakref.ref(problem)
    compiled = jax.jit(problem.solve).lower(COSTS).compile()
    del problem
    jax.clear_caches()
    gc.collect()
    assert alive() is not None
    assert [compiled(COSTS).tolist() for _ in range(5)] == [BEST] * 5
    del compiled
    jnp.ones(1).block_until_ready()  # JAX frees Python objects at its next call
    jax.clear_caches()
    gc.collect()
    assert alive() is None


@pytest.mark.slow
def test_a_compiled_backward_pass_outlives_its_problem():
    pred = torch.tensor(COSTS, requires_grad=True)
    w = torch_compile(lambda layer, p: layer(p))(ag.layers.DBB(cases.diamond(), 4), pred)
    gc.collect()
    w[:, 0].sum().backward()
    assert pred.grad[0].tolist() == [-0.25, -0.25, 0.25, 0.25]


@pytest.mark.slow
def test_a_compiled_layer_keeps_every_setting():
    @dataclass(frozen=True)
    class Scaled(ag.layers.Layer):
        factors: list
        scale: float = field(default=1.0, kw_only=True)

        def pullback(self, solve, c, w, d):
            return -d * self.scale * self.factors[0]

    pred = torch.tensor(COSTS, requires_grad=True)
    torch_compile(Scaled(cases.diamond(), [2.0], scale=3.0))(pred).sum().backward()
    assert pred.grad.unique().tolist() == [-6]


def test_a_mean_over_samples_may_be_changed_in_place_before_backward():
    layer, gradients = ag.layers.Perturbed(cases.diamond()), []
    for multiply in (torch.Tensor.mul, torch.Tensor.mul_):
        pred = torch.tensor(COSTS, requires_grad=True)
        multiply(layer(pred, rng=torch.Generator().manual_seed(0)), 2)[:, 0].sum().backward()
        gradients.append(pred.grad)
    assert gradients[0].any()
    assert torch.equal(*gradients)


def test_changing_the_prediction_in_place_before_backward_is_caught():
    pred = torch.tensor(COSTS, requires_grad=True) * 1
    w = ag.layers.DBB(cases.diamond())(pred)
    pred.mul_(2)
    with pytest.raises(RuntimeError, match="inplace"):
        w.sum().backward()


def test_strided_and_broadcast_arrays_are_read_as_they_mean():
    loss, pred = ag.losses.SPOPlus(cases.diamond(), "none"), np.array([1.0, 1, 3, 3])
    costs = np.asfortranarray([[1.0, 1, 2, 2], [4, 4, 1, 2]])
    assert loss(np.broadcast_to(pred, (2, 4)), costs, np.asfortranarray(BEST, float)).tolist() == [
        0,
        13,
    ]
    assert loss(torch.tensor(pred).expand(2, 4), torch.from_numpy(costs)).tolist() == [0, 13]
    assert loss(pred.astype(">f8"), costs[1]) == 13


def test_autocast_and_inference_mode():
    model, layer = torch.nn.Linear(2, 4), ag.layers.NID(cases.diamond(), None)
    with torch.autocast("cpu", torch.bfloat16):
        w = layer(model(torch.ones(3, 2)))
    w.sum().backward()
    assert (w.dtype, model.bias.grad.tolist()) == (torch.bfloat16, [-3] * 4)
    with torch.inference_mode():
        assert layer(torch.tensor(COSTS)).tolist() == BEST


def test_a_tensor_on_another_device_gets_its_result_there():
    pred = torch.empty(2, 4, device="meta", requires_grad=True)
    ag.layers.DBB(cases.diamond())(pred).sum().backward()
    assert (pred.grad.device.type, pred.grad.shape) == ("meta", (2, 4))


@pytest.mark.parametrize("x64", [False, True])
def test_jax_transforms_may_be_fed_numpy_arrays(x64):
    layer, loss = ag.layers.NID(cases.diamond(), None), ag.losses.SPOPlus(cases.diamond(), "sum")
    ones = np.ones((2, 4))
    with jax.enable_x64(x64):
        assert jax.grad(lambda p: layer(p).sum())(COSTS).tolist() == (-ones).tolist()
        pullback = jax.vjp(layer, COSTS)[1]
        assert pullback(ones)[0].tolist() == (-ones).tolist()
        assert jax.vmap(pullback)(ones[None])[0].tolist() == [(-ones).tolist()]
        assert jax.grad(loss)(COSTS, COSTS[::-1]).tolist() == [[-2, -2, 2, 2], [2, 2, -2, -2]]


def test_jax_may_recompute_the_forward_pass():
    layer = jax.checkpoint(ag.layers.DBB(cases.diamond(), 4))
    assert jax.grad(lambda p: layer(p)[0, 0])(COSTS)[0].tolist() == [-0.25, -0.25, 0.25, 0.25]


def test_a_layer_refuses_forward_mode():
    layer, pred = ag.layers.DBB(cases.diamond()), torch.tensor(COSTS)
    with pytest.raises(NotImplementedError, match="jvp"):
        torch.func.jvp(layer, (pred,), (pred,))
    with pytest.raises((TypeError, ag.DerivativeError), match=r"forward-mode|comes from a rule"):
        jax.jvp(layer, (COSTS,), (COSTS,))
