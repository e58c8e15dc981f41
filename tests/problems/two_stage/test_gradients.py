import numpy as np
import pytest
import torch
from differential import two_stage
from interfaces import ALL, JAX, JIT, SHARDED, TORCH, USUAL, on

import argrad as ag
from argrad.errors import DerivativeError, InfeasibleError

STEP = 1e-6


def shops(**options):
    """Two orders that share a van, and a transfer from the first shop to the second."""
    rows = [[1, 0, -1], [0, 1, 1], [1, 1, 0]], [0, 0, -np.inf], [np.inf, np.inf, 30]
    integers = options.pop("integers", 0)
    model = ag.problems.MILP(rows, (0, 99), integers, costs=[1.0, 1.3, 0.7])
    return ag.problems.TwoStage(model, [0, 1], [0, 1], **{"shortage": 4, "surplus": 0.5} | options)


def samples(*shape):
    return np.random.default_rng(len(shape)).uniform(5, 25, (*shape, 2))


def differences(f, x):
    """Of the sum of f."""
    steps = STEP * np.eye(x.size).reshape(-1, *x.shape)
    return np.reshape([(f(x + d) - f(x - d)).sum() / (2 * STEP) for d in steps], x.shape)


def check_directions(f, arrays, fixed=()):
    """In each array, along a random direction, against central differences."""
    rng = np.random.default_rng(0)
    tensors = {name: torch.tensor(x, requires_grad=name not in fixed) for name, x in arrays.items()}
    weights = rng.normal(size=f(**arrays).shape)
    (f(**tensors) * torch.tensor(weights)).sum().backward()
    for name in [name for name in arrays if name not in fixed]:
        d = rng.normal(size=arrays[name].shape)
        up, down = (f(**arrays | {name: arrays[name] + h * d}) for h in (STEP, -STEP))
        expected = ((up - down) * weights).sum() / (2 * STEP)
        assert (tensors[name].grad.numpy() * d).sum() == pytest.approx(expected, 1e-4, 1e-5), name


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(25))
def test_gradients_of_any_linear_model_equal_finite_differences(seed):
    case = two_stage.case(seed, (False, False), is_generic=True)
    plan, sample = case.plan(), {"scenarios": case.scenarios, "probabilities": case.probabilities}
    decision = plan.solve(**sample, **case.data)

    def regret(scenarios, outcome, costs=None, **data):
        data |= {} if costs is None else {"known_costs": costs}
        metric = ag.metrics.normalized_regret if seed % 2 else ag.metrics.regret
        return metric(plan, scenarios, outcome, **data)

    if {"scenarios", *case.data} - set(plan._flat_in):
        check_directions(plan.solve, sample | case.data, plan._flat_in)
    flat = set(plan._flat_in) - {"costs"}
    check_directions(regret, sample | {"outcome": case.outcomes} | case.data, flat)
    known = {name: x for name, x in case.data.items() if name == "costs"}
    held = {name: x for name, x in case.data.items() if name != "costs"}
    given = {"decision": decision, "outcome": case.outcomes} | known | held
    check_directions(plan.objective, given, {"decision", *held})


@on([*[x for x in ALL if x.grad], *SHARDED])
def test_regret_has_its_value_and_gradient_under_every_transform(interface):
    plan, scenarios, outcomes = shops(), samples(4, 5), samples(4)

    def regret(scenarios, outcomes):
        return ag.metrics.regret(plan, scenarios, outcomes)

    expected = differences(lambda x: regret(x, outcomes), scenarios)
    assert abs(expected).sum() > 1
    assert interface.call(regret, scenarios, outcomes) == pytest.approx(regret(scenarios, outcomes))
    assert interface.gradient(regret, scenarios, outcomes) == pytest.approx(expected, abs=1e-6)


@on([x for x in ALL if x.name in ("torch", "torch vmap", "torch compile", "jax jit", "jax vmap")])
def test_the_chain_of_solve_and_objective_in_float32(interface):
    plan, scenarios, outcomes, weights = shops(), samples(4, 5), samples(4), [1, 2, 0, 4, 1.5]

    def cost(scenarios, outcomes):
        decision = plan.solve(scenarios, weights, rhs={2: 28.5})
        return plan.objective(decision, outcomes, rhs={2: 28.5})

    narrow = [x.astype(np.float32) for x in (scenarios, outcomes)]
    gradient = interface.gradient(cost, *narrow)
    assert gradient.dtype == interface.call(cost, *narrow).dtype == np.float32
    assert gradient == pytest.approx(differences(lambda x: cost(x, outcomes), scenarios), abs=1e-4)


@on([TORCH, JIT])
def test_an_array_that_the_batch_shares_gets_the_sum_of_its_gradients(interface):
    plan, outcomes = shops(integers=[0, 0, 0]), samples(6)
    cases = [
        (lambda x: plan.objective(x, outcomes), np.array([11.0, 14.0])),
        (lambda x: plan.objective([11.0, 14.0], outcomes, rhs=x), np.array([0.0, 0, 30])),
        (lambda x: plan.solve(samples(3, 4), rhs={"r2": x}), np.array(20.0)),
        (lambda x: plan.solve(x, samples(3, 4)[..., 0]), samples(4)),
        (lambda x: plan.solve(samples(3, 4), matrix={("r2", "x0"): x}), np.array(1.7)),
        (lambda x: plan.objective([11.0, 14.0], outcomes, upper={2: x}), np.array(0.5)),
    ]
    for f, x in cases:
        assert interface.gradient(f, x) == pytest.approx(differences(f, x), abs=1e-6)


@on([TORCH, JAX])
def test_with_integers_a_gradient_raises_and_names_the_estimator(interface):
    first, second = shops(integers=[1, 1, 0]), shops(integers=[0, 0, 1])
    for f, x in [
        (first.solve, samples(3)),
        (second.solve, samples(3)),
        (lambda x: second.objective(x, [3.0, 4.0]), np.ones(2)),
        (lambda x: ag.metrics.regret(first, x, [3.0, 4.0]), samples(3)),
    ]:
        with pytest.raises(DerivativeError, match="ScoreFunction"):
            interface.gradient(f, x)
    slope = interface.gradient(lambda x: first.objective(x, [9.0, 9.0]), np.array([3.0, 4.0]))
    assert slope == pytest.approx([1 - 4, 1.3 - 4])


def test_equal_scenarios_share_the_gradient_of_one():
    def regret(scenarios):
        return ag.metrics.regret(shops(), scenarios, [9.0, 14.0])

    one = np.array([[3.0, 2.0]])
    shared = TORCH.gradient(regret, one.repeat(8, 0)).sum(0, keepdims=True)
    assert shared == pytest.approx(differences(regret, one))


def test_a_gradient_that_is_zero_everywhere_raises():
    plan = shops()
    by_costs = ag.problems.TwoStage(plan.model, [0, 1], ["x2"])
    for f, x in [
        (lambda x: plan.solve(samples(2), x), np.ones(2)),
        (lambda x: plan.solve(samples(2), costs=x), np.ones(3)),
        (by_costs.solve, np.ones((3, 1))),
    ]:
        with pytest.raises(DerivativeError, match="piecewise constant"):
            TORCH.gradient(f, x)
    with pytest.raises(DerivativeError, match="objective instead"):
        TORCH.gradient(lambda x: plan.recourse(x, [1.0, 2.0]), np.ones(2))


@on(USUAL)
def test_a_failure_is_an_error_or_a_row_of_nan_with_no_gradient(interface):
    plan, outcomes = shops(shortage=None, surplus=None), np.array([[9.0, 8], [9, 8]])
    scenarios = np.array([[[10.0, 9], [3, 4]], [[20, 19], [3, 4]]])
    with interface.raises(InfeasibleError, "no feasible recourse in scenario 0"):
        interface.call(plan.solve, scenarios)

    def regret(scenarios, outcomes):
        return plan.objective(plan.solve(scenarios, on_failure="nan"), outcomes, on_failure="nan")

    assert np.isnan(interface.call(regret, scenarios, outcomes)).tolist() == [False, True]
    if interface.grad:
        gradient = interface.gradient(regret, scenarios, outcomes)
        assert gradient.any((1, 2)).tolist() == [True, False]


@pytest.mark.slow
def test_one_scenario_that_is_trained_by_regret_becomes_the_critical_quantile():
    model = ag.problems.MILP(([[1]], 0, np.inf), costs=[0])
    plan = ag.problems.TwoStage(model, [0], [0], shortage=9, surplus=1)
    demand = torch.linspace(0, 10, 51)[:, None]
    scenario = torch.full((1, 1, 1), 2.0, requires_grad=True)
    for _ in range(60):
        (slope,) = torch.autograd.grad(ag.metrics.regret(plan, scenario, demand).mean(), scenario)
        scenario.data -= 0.2 * slope
    assert scenario.item() == pytest.approx(9, abs=0.2)
