"""The defaults learn from any start and in any units. `argrad study methods` has every case."""

from functools import cache

import numpy as np
import pytest
from interfaces import JIT, NUMPY, TORCH, on
from scipy.optimize import LinearConstraint

import argrad as ag
from argrad.fit.linear import least_squares, train
from argrad.layers import DBB, IMLE, NID
from argrad.losses import PG
from argrad.problems import MILP, Oracle, TopK
from argrad.studies import _random_start, methods

pytestmark = pytest.mark.slow

SEED = 7
GRID = ag.problems.ShortestPath.grid(3, 3)
each_method = pytest.mark.parametrize("build", [DBB, NID, IMLE, PG])


@cache
def drawn_and_baseline(problem):
    drawn = methods.PROBLEMS[problem][0](2000, seed=SEED)
    return drawn, _random_start.regret(_random_start.SQUARED_ERROR, drawn, SEED)


def against_squared_error(contestant, problem, unit):
    drawn, baseline = drawn_and_baseline(problem)
    return _random_start.regret(contestant, drawn, SEED, unit) / baseline


# The grid is the hardest. Each method also meets one other problem, in other units.
@pytest.mark.parametrize(
    ("name", "problem", "unit"),
    [
        case
        for place, name in enumerate(_random_start.DEFAULTS)
        for case in [(name, "grid", 1e-3), (name, list(methods.PROBLEMS)[1 + place % 4], 1e3)]
    ],
)
def test_a_random_network_comes_near_the_squared_error(name, problem, unit):
    assert against_squared_error(_random_start.DEFAULTS[name], problem, unit) < 1.25


@pytest.mark.parametrize("name", _random_start.PUBLISHED)
def test_the_published_settings_do_not(name):
    assert against_squared_error(_random_start.PUBLISHED[name], "grid", 1e-3) > 1.25


@each_method
@pytest.mark.parametrize("unit", [1e-3, 1e3])
def test_a_least_squares_start_improves_in_any_units(build, unit):
    problem, x, costs = ag.data.tsp(1500, nodes=7, seed=SEED)
    dataset = ag.data.DecisionDataset(problem, x[:500], unit * costs[:500])
    start = least_squares(dataset)
    trained = train(start, build(problem), dataset, 10, np.random.default_rng(0), step=0.03)
    before, after = (
        ag.metrics.normalized_regret(problem, model.predict(x[500:]), costs[500:])
        for model in (start, trained)
    )
    assert after < 0.9 * before


@each_method
def test_a_model_beside_a_fixed_term_learns_the_prices(build):
    rng, weights = np.random.default_rng(0), np.array([[1.0, 0, -1], [0, 1, 1]])
    plant = Oracle(
        lambda price: np.clip(np.round(price / 2), 0, 4),
        3,
        "max",
        batched=True,
        fixed=lambda w: -(w * w).sum(1),
    )
    x = rng.normal(size=(320, 2))
    dataset = ag.data.DecisionDataset(plant, x, 4 + 1.5 * x @ weights)
    start = least_squares(dataset)._replace(weights=rng.uniform(-0.5, 0.5, (3, 3)))
    trained = train(start, build(plant), dataset, 20, rng, step=0.1)
    assert ag.metrics.normalized_regret(plant, start.predict(x), dataset.costs) > 0.5
    assert ag.metrics.normalized_regret(plant, trained.predict(x), dataset.costs) < 0.02


def gradient_of(method, p, c):
    rng = np.random.default_rng(0)
    if isinstance(method, PG):
        return method.value_and_grad(p, c)[1]
    return method.vjp(p, rng=rng)[1](c)


@each_method
@pytest.mark.parametrize(("of_pred", "of_loss"), [(2.0**-60, 2.0**-90), (2.0**80, 2.0**40)])
def test_the_gradient_scales_as_a_derivative_does(build, of_pred, of_loss):
    p, c = np.random.default_rng(0).normal(size=(2, 50, 12)).astype(np.float32)
    plain = gradient_of(build(GRID), p, c)
    assert plain.any()
    scaled = gradient_of(build(GRID), p * of_pred, c * of_loss)
    np.testing.assert_allclose(scaled * (of_pred / of_loss), plain, rtol=1e-5, atol=1e-7)


@each_method
def test_predictions_of_zero_learn(build):
    method, p, values = build(TopK(4, 1)), np.zeros((4, 4)), 1 + np.eye(4)
    wrong = method.problem.solve(p).diagonal() == 0
    gradient = gradient_of(method, p, values if build is PG else -values)
    assert (gradient.argmin(axis=1) == np.arange(4))[wrong].all()


@pytest.mark.parametrize("build", [DBB, PG])
@on([NUMPY, TORCH, JIT])
def test_a_forbidden_item_changes_nothing_for_the_others(interface, build):
    def gradient(p, c):
        method = build(TopK(p.shape[1], 2))
        if build is DBB:
            return interface.vjp(method, p, -c)
        return gradient_of(method, p, c) if interface is NUMPY else interface.gradient(method, p, c)

    p, c = np.random.default_rng(0).uniform(1, 2, (2, 20, 5))
    wider = gradient(*(np.c_[x, np.full(20, -np.inf)] for x in (p, c)))
    assert wider.any()
    np.testing.assert_allclose(wider, np.c_[gradient(p, c), np.zeros(20)], atol=1e-12)


@pytest.mark.parametrize("two_sided", [True, False])
@pytest.mark.parametrize("problem", [GRID, ag.problems.TerrainPath(3)], ids=["grid", "floor"])
def test_the_gradient_of_pg_is_that_of_its_value(problem, two_sided):
    loss, rng = PG(problem, two_sided=two_sided, reduction="none"), np.random.default_rng(0)
    p, c, direction = rng.uniform(0.01, 2, (3, 50, *problem.shape))
    slopes = (loss.value_and_grad(p, c)[1] * direction).reshape(50, -1).sum(1)
    differences = (loss(p + 1e-7 * direction, c) - loss(p - 1e-7 * direction, c)) / 2e-7
    assert slopes.any()
    np.testing.assert_allclose(slopes, differences, atol=1e-6)


@on([NUMPY, TORCH, JIT])
def test_an_unbounded_dither_leaves_the_plain_difference(interface):
    cover = MILP(LinearConstraint(np.ones((1, 3)), lb=1))
    p, c = np.random.default_rng(0).uniform(1, 2, (2, 30, 3))
    gradient = interface.vjp(DBB(cover), p, c)
    assert np.isfinite(gradient).all()
    assert (gradient.any(axis=1) & (gradient.argmax(axis=1) == c.argmin(axis=1))).sum() > 10


def test_a_number_brings_back_the_other_published_settings():
    assert IMLE(GRID, lambd=10) == IMLE(GRID, sigma=1, lambd=10)
    assert PG(GRID, step=0.1) == PG(GRID, step=0.1, two_sided=False)
