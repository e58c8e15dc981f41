"""Beyond the layers and losses of the contract: a gradient is right or raises."""

import cases
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from interfaces import ALL, COMPILED, JAX, TORCH, USUAL, on, torch_compile

import argrad as ag
from argrad import problems as P

LP, COSTS = P.MILP(([[1, 1]], 2, np.inf), (0, 10)), np.array([1, 1.5])
WHOLE = P.MILP(([[1, 1]], 2, np.inf), (0, 10), integrality=[1, 0])
NEEDS_RULE = "requires a gradient, but has no gradient rule"


def priced(decisions, values, capacity):
    return -(decisions * values).sum(1)


def key(x):
    return jax.random.key(0) if isinstance(x, jax.Array) else None


def predicting(x, **given):
    loss = ag.losses.ScoreFunction(P.Knapsack([1, 2], 2), cost=priced, predicts="capacity")
    return loss(x[0], **{"costs": COSTS, "capacity": 2.0} | given, rng=key(x))


# The name of an argument, and a use of a vector of two numbers as that.
USES = [
    ("rhs", lambda x: ag.layers.Regularized(WHOLE)(COSTS, rhs=x[:1])),
    ("rhs", lambda x: ag.layers.Regularized(LP).vjp(COSTS, rhs=x[:1])[0]),
    ("entries", lambda x: ag.layers.Perturbed(LP)(COSTS, matrix={(0, 0): x[0]}, rng=key(x))),
    (
        "rhs",
        lambda x: ag.losses.FenchelYoung(ag.layers.Regularized(LP))(
            COSTS, COSTS, [2, 0], rhs=x[:1]
        ),
    ),
    ("rhs", lambda x: ag.layers.DBB(LP).vjp(COSTS, rhs=x[:1])[0]),
    ("rhs", lambda x: LP.solve(COSTS, rhs=[x[0]])),
    ("upper", lambda x: WHOLE.decide(COSTS, upper=x)),
    ("row_lower", lambda x: WHOLE.solve_info(COSTS, row_lower=x[:1]).objectives),
    ("risk", lambda x: P.Portfolio(np.eye(2), 1).solve(COSTS, risk=x[0])),
    ("size", lambda x: P.Oracle(lambda c, size: size, 2).solve(COSTS, size=x)),
    ("costs", lambda x: ag.metrics.regret(LP, COSTS, x)),
    ("lower", lambda x: ag.metrics.normalized_regret(LP, COSTS, COSTS, lower=x)),
    ("costs", lambda x: ag.losses.SPOPlus(LP).value_and_grad(COSTS, x)[0]),
    ("costs", lambda x: predicting(x, costs=x)),
    ("capacity", lambda x: predicting(x, capacity=x[0])),
    ("tau", lambda x: ag.sample.reinmax(x, x[0])),
    ("weights", lambda x: P.Knapsack(x, 2)),
    ("capacity", lambda x: P.Knapsack([1, 2], capacity=[x[0]])),
    ("constraints", lambda x: P.MILP([(x[None], 0, 1)])),
    ("constraints", lambda x: P.MILP(([[1, 1]], 0, x[:1]))),
    ("bounds", lambda x: P.MILP(None, (0, x))),
    ("covariance", lambda x: P.Portfolio(x[None] * x[:, None], 9)),
    ("capacity", lambda x: P.CVRP([0, 1], x[0], 1)),
    ("solutions", lambda x: P.SolutionPool(LP, 0.5, x)),
]


@on([TORCH, JAX])
@pytest.mark.parametrize(("name", "use"), USES)
def test_an_argument_with_no_rule_raises(interface, name, use):
    with pytest.raises(ag.DerivativeError, match=f"{name} {NEEDS_RULE}"):
        interface.gradient(use, [2.0, 3.0])


@pytest.mark.parametrize(("name", "use"), USES)
def test_it_is_a_constant_where_nothing_is_recorded(name, use):
    x = torch.tensor([2.0, 3.0], requires_grad=True)
    with torch.no_grad():
        assert not getattr(use(x), "requires_grad", False)


@on(ALL[1:])
def test_data_raises_under_every_transform(interface):
    layer, costs = ag.layers.Regularized(WHOLE), np.tile(COSTS, (3, 1))
    is_compiled = "compile" in interface.name  # torch then words the error as its own
    with pytest.raises(
        Exception if is_compiled else ag.DerivativeError, match=f"rhs {NEEDS_RULE}.*ScoreFunction"
    ):
        interface.gradient(lambda d, c: layer(c, rhs=d), np.full((3, 1), 2.0), costs)


@pytest.mark.slow
def test_a_compiled_function_notices_when_data_starts_to_need_a_gradient():
    layer, c, d = ag.layers.NID(LP), torch.tensor(COSTS), torch.tensor([2.0])
    compiled = torch_compile(lambda c, d: layer(c, rhs=d))
    assert compiled(c, d).tolist() == [2, 0]
    with pytest.raises(Exception, match=NEEDS_RULE):
        compiled(c, d.requires_grad_())
    with pytest.raises(ag.DerivativeError, match=NEEDS_RULE):
        torch.compile(lambda c, d: layer(c, rhs=d) + 1, backend="eager")(c, d)


@on(USUAL[1:])
def test_stopped_data_may_depend_on_the_parameters(interface):
    stop = jax.lax.stop_gradient if interface.framework == "jax" else torch.detach
    layer = ag.layers.NID(LP, None)
    gradient = interface.gradient(lambda c: layer(c, rhs=stop(c[..., :1])), np.tile(COSTS, (3, 1)))
    assert gradient.tolist() == [[-1, -1]] * 3


def test_a_problem_cannot_be_built_from_a_traced_array():
    with pytest.raises(ag.InputError, match="per-instance data of the call"):
        jax.jit(lambda x: P.Knapsack(x, 2).solve(x))(jnp.ones(2))


@on([*USUAL[1:], COMPILED])
def test_the_gradient_of_the_optimum_is_the_solution(interface):
    problem, costs = cases.diamond(), [[1.0, 1, 2, np.inf], [2, 2, 1, 1], [np.nan, 1, 1, 1]]
    gradient = interface.gradient(lambda c: problem.solve_info(c).objectives, costs)
    assert gradient.tolist() == [cases.UPPER, cases.LOWER, [0] * 4]


@on([TORCH, JAX])
@pytest.mark.parametrize(
    "use",
    [
        lambda x: ag.layers.DBB(LP, x)(x.reshape(1)[np.zeros(2, int)]),
        lambda x: ag.layers.Regularized(LP, x)(x.reshape(1)[np.zeros(2, int)]),
        lambda x: ag.relax.sinkhorn(np.eye(2), x),
        lambda x: ag.relax.soft_rank(COSTS, x),
        lambda x: ag.relax.gumbel_sinkhorn(np.eye(2), x),
    ],
)
def test_a_setting_cannot_be_learned(interface, use):
    with pytest.raises(ag.ArgradError, match=r"must be a finite number|no gradient"):
        interface.gradient(use, 0.5)
