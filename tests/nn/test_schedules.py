"""A setting that is an array gives what the same number does, from one compilation."""

from functools import partial

import formulas
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from formulas import SAMPLES
from interfaces import ALL, JIT, SHARDED, on, torch_compile

import argrad as ag
from argrad._bridge import _jax, _numpy, _torch
from argrad.layers import AIMLE, DBB, IMLE, NID, AdaptiveStep, Layer, Perturbed, Regularized
from argrad.losses import PG, CaVE, FenchelYoung, Ranking, ScoreFunction

TOP = ag.problems.TopK(4, 1)
POOL = ag.problems.SolutionPool(TOP, 0, np.eye(4))
RAGGED = ag.problems.Batch([ag.problems.TopK(2, 1)] * 2)
PLAN = ag.problems.Newsvendor([3.0] * 4, [1.0] * 4)
P, C = np.random.default_rng(1).uniform(1, 2, (2, 6, 4))
VALUES = 0.125, 0.75
SETTINGS = {
    "DBB lambd": partial(DBB, TOP),
    "Perturbed sigma": partial(Perturbed, TOP, samples=SAMPLES, noise="multiplicative"),
    "IMLE lambd": partial(IMLE, TOP, sigma=0.3, samples=SAMPLES),
    "AIMLE sigma": partial(AIMLE, TOP, samples=SAMPLES, step=AdaptiveStep(0.3, rate=0)),
    "Regularized strength": partial(Regularized, TOP),
    "Batch strength": partial(Regularized, RAGGED),
    "FenchelYoung strength": lambda strength: FenchelYoung(Regularized(TOP, strength)),
    "PG step": partial(PG, TOP),
    "CaVE margin": partial(CaVE, TOP),
    "Ranking tau": partial(Ranking, POOL),
    "ScoreFunction sigma": partial(ScoreFunction, TOP, samples=SAMPLES),
    "TwoStage sigma": partial(ScoreFunction, PLAN, samples=SAMPLES),
}
# Dynamo is slow, so it gets one of each way: in a rule, in a loss, in a host call, in a tuple.
COMPILED = "AIMLE sigma", "FenchelYoung strength", "Ranking tau", "TwoStage sigma"


@pytest.fixture(autouse=True)
def fixed_noise(monkeypatch):
    draws = {"uniform": formulas.fixed_uniforms, "normal": formulas.fixed_normals}
    for backend, xp in [(_numpy, np), (_torch, torch), (_jax, jnp)]:
        for name, draw in draws.items():
            monkeypatch.setattr(backend, name, lambda x, _, xp=xp, f=draw: f(xp, x.shape, x.dtype))


def built(name, value):
    return SETTINGS[name](**{name.split()[1]: value})


def score(call, method, p, c):
    if isinstance(method, Layer):
        return (call(p) * c).sum()
    return call(p, c, TOP.solve(c)) if isinstance(method, FenchelYoung | CaVE) else call(p, c)


def by_torch(call, method):
    p = torch.tensor(P, requires_grad=True)
    (value := score(call, method, p, torch.tensor(C))).backward()
    return np.append(p.grad, value.item())


def expected(name):
    """For each of VALUES as a plain number, which the contract checks against the papers."""
    first, second = (by_torch(method := built(name, x), method) for x in VALUES)
    assert not np.allclose(first, second)
    return zip(VALUES, (first, second), strict=True)


@pytest.mark.slow
@pytest.mark.parametrize("name", SETTINGS)
def test_under_jax_jit_one_trace_serves_every_value(name):
    traces = []

    @jax.jit
    def objective(p, value):
        traces.append(value)
        return score(method := built(name, value), method, p, jnp.asarray(C))

    for value, right in expected(name):
        found, gradient = jax.value_and_grad(objective)(P, np.float32(value))
        np.testing.assert_allclose(np.append(gradient, found), right, atol=1e-9)
    assert len(traces) == 1


@pytest.mark.slow
@pytest.mark.parametrize("name", COMPILED)
def test_under_torch_compile_one_graph_serves_every_value(name):
    module, wanted = ag.nn.Module(built(name, 0.5)), list(expected(name))
    by_torch(compiled := torch_compile(module), module.method)
    for value, right in wanted:
        setattr(module, name.split()[1], value)
        with torch.compiler.set_stance("fail_on_recompile"):
            np.testing.assert_allclose(by_torch(compiled, module.method), right, atol=1e-9)
        np.testing.assert_array_equal(by_torch(module, module.method), right)


@on([x for x in ALL + SHARDED if x.name.endswith(("(grad)", "scan")) and "compile" not in x.name])
@pytest.mark.parametrize("kind", [DBB, Regularized])
def test_a_setting_may_come_from_the_arguments_of_a_transform(interface, kind):
    def output(p, c, values):
        return kind(TOP, values.reshape(-1)[0])(p) * c

    found = interface.gradient(output, P, C, np.full_like(P, 0.75))
    np.testing.assert_allclose(found, kind(TOP, 0.75).vjp(P)[1](C), atol=1e-12)


def test_a_tensor_is_read_at_each_call():
    layer = Regularized(TOP, strength := torch.tensor(5.0))
    strength.fill_(0.5)
    np.testing.assert_array_equal(layer(P), Regularized(TOP, 0.5)(P))
    strength.fill_(0)
    with pytest.raises(ag.InputError, match="strength must be a finite number, above 0"):
        layer(P)


@pytest.mark.slow
def test_vmap_over_a_setting_is_right_or_raises():
    def gradient(kind, value):
        return jax.grad(lambda p: (kind(TOP, value)(p) * C).sum())(P)

    found = jax.vmap(partial(gradient, DBB))(jnp.array(VALUES))
    np.testing.assert_allclose(found, [DBB(TOP, x).vjp(P)[1](C) for x in VALUES])
    with pytest.raises(ag.InputError, match="one value of each setting"):
        jax.vmap(partial(gradient, Regularized))(jnp.array(VALUES))


@pytest.mark.slow
@pytest.mark.parametrize("value", [-0.5, 1.0, np.nan])
def test_a_traced_value_out_of_range_raises(value):
    with JIT.raises(ag.InputError, "margin must be a finite number, 0 or more and below 1"):
        JIT.call(lambda p, x: CaVE(TOP, x)(p, solutions=TOP.solve(C)), P, value)


def test_a_setting_has_no_gradient():
    with pytest.raises(ag.DerivativeError, match="sigma"):
        Perturbed(TOP, torch.tensor(1.0, requires_grad=True))(torch.tensor(P))
    with pytest.raises(ag.DerivativeError, match="step"):
        jax.grad(lambda x: PG(TOP, x)(jnp.asarray(P), C))(0.5)


@pytest.mark.slow
def test_the_margin_of_nid_follows_a_schedule_from_zero(monkeypatch):
    monkeypatch.undo()
    key = jax.random.key(0)
    traced = jax.jit(lambda p, margin: NID(TOP, margin=margin)(p, rng=key))
    np.testing.assert_array_equal(traced(P, 0.0), TOP.solve(P))
    np.testing.assert_array_equal(traced(P, 9.0), NID(TOP, margin=9)(jnp.asarray(P), rng=key))
    assert (traced(P, 9.0) != TOP.solve(P)).any()
