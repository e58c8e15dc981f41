"""Penalised marginals and `on_failure`: against POT, closed forms and finite differences."""

from functools import partial

import numpy as np
import ot
import pytest
import torch
from interfaces import JAX, JIT, NUMPY, TORCH, USUAL, on

import argrad as ag
from argrad.relax import entropic_cost, sinkhorn

INF = np.inf
PENALTIES = [0.7, (0.05, 20.0), (None, 0.5), (2.0, INF)]
close = partial(np.testing.assert_allclose, rtol=0, atol=1e-7)


def instance(shape):
    rng = np.random.default_rng(0)
    a, b = rng.random(shape[:-1]) + 0.1, 3 * rng.random((*shape[:-2], shape[-1])) + 0.1
    return rng.random(shape), a, b, rng.normal(size=shape)


def pair(unbalanced):
    return [x or INF for x in np.broadcast_to(np.array(unbalanced, object), 2)]


def objective(plan, cost, epsilon, a, b, unbalanced):
    value = (plan * (cost + epsilon * (np.log(plan) - 1))).sum()
    for sent, given, rho in zip((plan.sum(1), plan.sum(0)), (a, b), pair(unbalanced), strict=True):
        value += rho * (sent * np.log(sent / given) - sent + given).sum() if rho < INF else 0
    return value


@pytest.mark.filterwarnings("ignore:If reg_type")
@pytest.mark.parametrize("unbalanced", PENALTIES)
@pytest.mark.parametrize(("shape", "epsilon"), [((9, 21), 0.3), ((30, 7), 0.01)])
def test_the_plan_and_its_value_agree_with_pot(shape, epsilon, unbalanced):
    cost, a, b, _ = instance(shape)
    options = {"reg_type": "entropy", "stopThr": 1e-13, "numItermax": 20_000}
    plan = ot.sinkhorn_unbalanced(a, b, cost, epsilon, pair(unbalanced), **options)
    for iterations in (None, 80) if epsilon > 0.1 else (None,):
        ours = {"unbalanced": unbalanced, "iterations": iterations}
        close(sinkhorn(cost, epsilon, a, b, **ours), plan)
        value = objective(plan, cost, epsilon, a, b, unbalanced)
        close(entropic_cost(cost, epsilon, a, b, **ours), value)
    single = sinkhorn(cost.astype(np.float32), epsilon, a, b, unbalanced=unbalanced)
    close(single, plan, atol=1e-4)


@pytest.mark.parametrize("unbalanced", PENALTIES)
@pytest.mark.parametrize("function", [sinkhorn, entropic_cost])
@pytest.mark.parametrize("iterations", [None, 3])
def test_gradients_agree_with_finite_differences(iterations, function, unbalanced):
    def call(cost, a, b):
        return function(cost, 0.2, a, b, 1e-13, iterations, unbalanced=unbalanced)

    inputs = [torch.tensor(x, requires_grad=True) for x in instance((2, 3, 5))[:3]]
    assert torch.autograd.gradcheck(call, inputs, fast_mode=True, atol=1e-7, rtol=1e-6)


@on(USUAL[1:])
def test_every_interface(interface):
    def function(a, cost, b, upstream):
        arguments = cost * a[..., None], 0.3, a, b
        plans = sinkhorn(*arguments, unbalanced=2) * upstream
        return plans.sum((-2, -1)) + entropic_cost(*arguments, unbalanced=(None, 1))

    cost, a, *rest = instance((2, 3, 4))
    gaps = [function(a + h, cost, *rest) - function(a - h, cost, *rest) for h in 1e-5 * np.eye(3)]
    close(interface.gradient(function, a, cost, *rest), np.transpose(gaps) / 2e-5, atol=1e-4)


@pytest.mark.parametrize("epsilon", [1, 1e-3, 1e-9])
def test_pairs_that_are_alone_have_a_closed_form(epsilon):
    """Among them are a far outlier, and a row and a column with no pair at all."""
    own, a, b = np.array([0, 3, -2, 1e5, INF]), np.arange(1.0, 6), np.arange(5.0, 0, -1)
    cost = np.where(np.eye(5), own, INF)
    sent = np.exp((2 * np.log(a * b) - own) / (4 + epsilon))
    close(sinkhorn(cost, epsilon, a, b, unbalanced=2), np.diag(sent))
    value = (2 * (a + b) - (4 + epsilon) * sent).sum()
    close(entropic_cost(cost, epsilon, a, b, unbalanced=2), value)


def test_a_huge_penalty_gives_the_balanced_plan_and_gradient():
    cost, a, b, upstream = instance((6, 8))

    def function(a, **options):
        columns = torch.tensor(b / b.sum()) * a.sum()
        return sinkhorn(torch.tensor(cost), 0.02, a, columns, **options) * torch.tensor(upstream)

    close(TORCH.call(partial(function, unbalanced=1e12), a), TORCH.call(function, a))
    close(TORCH.gradient(partial(function, unbalanced=1e12), a), TORCH.gradient(function, a))


@pytest.mark.parametrize(
    ("cost", "unbalanced", "error", "text"),
    [
        ([[0, 1]], 0, ag.InputError, "unbalanced must be a finite number"),
        ([[0, 1]], (1, 2, 3), ag.InputError, r"or \(rows, columns\)"),
        ([[-1e4, 1]], 1, ag.InputError, "overflows"),
        ([[0, INF]], (1, None), ag.InfeasibleError, "infeasible"),
    ],
)
def test_bad_input_is_refused(cost, unbalanced, error, text):
    with pytest.raises(error, match=text):
        sinkhorn(cost, 1, unbalanced=unbalanced)


@on([NUMPY, TORCH, JAX, JIT])
@pytest.mark.parametrize("options", [{}, {"unbalanced": (None, 1)}, {"iterations": 2}], ids=str)
def test_an_instance_that_fails_gives_nan_and_no_gradient(interface, options):
    cost, a, _, _ = instance((4, 3, 3))
    cost[1, 0, 0], cost[2, 1], a[3, 0] = np.nan, INF, INF
    both = np.concatenate([cost, a[..., None]], axis=-1)

    def function(both, on_failure="nan"):
        arguments, given = (both[..., :3], 0.5, both[..., 3]), {"on_failure": on_failure, **options}
        return sinkhorn(*arguments, **given)[:, 0, 0] + entropic_cost(*arguments, **given)

    alone = partial(function, on_failure="raise")
    close(interface.call(function, both), [alone(both[:1])[0], np.nan, np.nan, np.nan])
    if interface.grad:
        found = interface.gradient(function, both)
        close(found[:1], TORCH.gradient(alone, both[:1]))
        assert not found[1:].any()
