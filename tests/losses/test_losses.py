"""Cases to follow by hand, and hard inputs, for the losses beside SPO+."""

from functools import partial

import cases
import numpy as np
import pytest
from cases import LOWER, UPPER
from interfaces import JIT, NUMPY, TORCH, on
from randomness import seeded
from scipy.stats import norm

import argrad as ag
from argrad.layers import DBB, Perturbed, Regularized
from argrad.losses import NCE, PG, CaVE, ContrastiveMAP, FenchelYoung, Ranking, ScoreFunction
from argrad.problems import SolutionPool

# The paths are predicted to cost 2 and 4, and do cost 8 and 3.
PRED, COSTS = np.array([1.0, 1, 2, 2]), np.array([4.0, 4, 1, 2])
SWITCH = np.subtract(LOWER, UPPER)
TRUTH, BELIEF = 1 / (1 + np.exp(-5)), 1 / (1 + np.exp(2))  # the chances of the lower path
BY_HAND = {
    "FY": (lambda p: FenchelYoung(Regularized(p, 2)), 6 - 3.75, 0.75 * SWITCH),
    "PG": (partial(PG, step=1, two_sided=True), (7 - -6) / 2, SWITCH / 2),
    "NCE": (NCE, 1, SWITCH / 2),
    "MAP": (ContrastiveMAP, 2, SWITCH),
    "pointwise": (partial(Ranking, kind="pointwise"), (36 + 1) / 2, [-6, -6, 1, 1]),
    "pairwise": (partial(Ranking, kind="pairwise", margin=0.5), 2.5, SWITCH),
    "listwise": (
        Ranking,
        -TRUTH * np.log(BELIEF) - (1 - TRUTH) * np.log(1 - BELIEF),
        (TRUTH - BELIEF) * SWITCH,
    ),
    # The nearest costs that tie the paths are all 1.5.
    "CaVE": (partial(CaVE, margin=0), 1 - 3 / np.sqrt(10), (0.3 * PRED - 0.5) / np.sqrt(10)),
}
FROM_SOLUTIONS = {
    "FY": lambda p: FenchelYoung(Perturbed(p)),
    "FY regularized": lambda p: FenchelYoung(Regularized(p)),
    **{kind.__name__: kind for kind in (NCE, ContrastiveMAP, CaVE)},
}
FROM_COSTS = {
    "PG": partial(PG, step=1, two_sided=True),
    "ScoreFunction": partial(ScoreFunction, samples=100),
    **{kind: partial(Ranking, kind=kind) for kind in ("pointwise", "pairwise", "listwise")},
}


def each(losses):
    return pytest.mark.parametrize("build", losses.values(), ids=losses)


@pytest.mark.parametrize(("build", "value", "gradient"), BY_HAND.values(), ids=BY_HAND)
def test_the_diamond_by_hand(build, value, gradient):
    found = build(cases.diamond()).value_and_grad(PRED, COSTS, LOWER)
    assert found[0] == pytest.approx(value)
    assert found[1] == pytest.approx(np.array(gradient))


@on([NUMPY, TORCH, JIT])
def test_perturbed_fenchel_young_is_the_expected_shortfall(interface):
    loss = FenchelYoung(Perturbed(cases.diamond(), samples=40_000))

    def f(pred):
        return loss(pred, solutions=LOWER, rng=seeded(interface.framework))

    # The paths differ by a normal of mean 2 and deviation 2.
    assert interface.call(f, PRED) == pytest.approx(2 * norm.cdf(1) + 2 * norm.pdf(1), abs=0.03)
    if interface is not NUMPY:
        assert interface.gradient(f, PRED) == pytest.approx(norm.cdf(1) * SWITCH, abs=0.01)


def test_fenchel_young_takes_a_layer_with_an_objective():
    for wrong in (cases.diamond(), DBB(cases.diamond())):
        with pytest.raises(ag.InputError, match=rf"Perturbed\(problem\).*{type(wrong).__name__}"):
            FenchelYoung(wrong)


@each(FROM_SOLUTIONS | FROM_COSTS)
def test_costs_in_place_of_solutions_and_shapes_that_would_broadcast_are_errors(build):
    loss = build(cases.diamond())
    with pytest.raises(ag.InputError, match="solutions: the instance is not a solution"):
        loss(PRED, LOWER, COSTS)
    with pytest.raises(ag.InputError, match=r"solutions has shape \(4,\).*nothing is broadcast"):
        loss(np.tile(PRED, (4, 1)), np.tile(COSTS, (4, 1)), LOWER)


@each(FROM_SOLUTIONS)
def test_a_lone_second_argument_is_not_guessed_at(build):
    with pytest.raises(ag.InputError, match=r"loss\(pred, solutions=\.\.\.\)"):
        build(cases.diamond())(PRED, LOWER)


@each(FROM_COSTS)
def test_true_costs_are_needed_and_may_not_be_nan(build):
    loss = build(cases.diamond())
    with pytest.raises(ag.InputError, match=r"loss\(pred, costs=\.\.\.\)"):
        loss(PRED, solutions=LOWER)
    with pytest.raises(ag.InputError, match="row 1 has a cost of NaN"):
        loss([PRED, PRED], [COSTS, [np.nan, 1, 1, 1]], [LOWER, LOWER])


@pytest.mark.parametrize("name", FROM_SOLUTIONS | FROM_COSTS)
def test_a_forbidden_variable_drops_out(name):
    """The arc from 0 to 3 would be the best, and a pool knows it."""
    build, pred = (FROM_SOLUTIONS | FROM_COSTS)[name], 0.0 if name in FROM_COSTS else np.inf
    loss = build(SolutionPool(cases.diamond((0, 3)), 0, [[0, 0, 0, 0, 1]]))
    value, gradient = loss.value_and_grad(
        [*PRED, pred], [*COSTS, np.inf], [*LOWER, 0], rng=seeded("numpy")
    )
    assert np.isfinite(value)
    assert gradient[0] < gradient[4] == 0 < gradient[2]
    if name not in ("FY", "ScoreFunction"):  # whose noise has another shape
        expected = build(cases.diamond()).value_and_grad(PRED, COSTS, LOWER)
        assert np.r_[value, gradient[:4]] == pytest.approx(np.r_[expected])


@each(FROM_SOLUTIONS)
def test_a_prediction_that_forbids_the_solution_loses_without_end(build):
    assert build(cases.diamond())([1, 1, np.inf, 2], solutions=LOWER) == np.inf


@each(FROM_SOLUTIONS)
def test_a_solution_that_failed_is_nan_on_request_and_spares_the_others(build):
    loss = build(cases.diamond())
    solutions = [LOWER, [np.nan] * 4]
    value, gradient = loss.value_and_grad([PRED, PRED], solutions=solutions, on_failure="nan")
    assert np.isnan(value)
    assert gradient[0, 0] < 0
    assert not gradient[1].any()


@pytest.mark.parametrize("scale", [1e-10, 1e10])
@pytest.mark.parametrize(
    ("build", "power"),
    [
        (lambda p, s: FenchelYoung(Perturbed(p, s)), 1),
        (lambda p, s: ScoreFunction(p, s), 1),
        (lambda p, s: PG(p, 1, True), 1),
        (lambda p, s: NCE(p), 1),
        (lambda p, s: Ranking(p, tau=s), 0),
        (lambda p, s: CaVE(p), 0),
    ],
)
def test_the_scale_of_the_costs_only_scales_the_answer(build, power, scale):
    unit, scaled = (
        build(cases.diamond(), s).value_and_grad(
            *np.float32([s * PRED, s * COSTS, LOWER]), rng=seeded("numpy")
        )
        for s in (1, scale)
    )
    np.testing.assert_allclose(scaled[0], unit[0] * scale**power, 1e-5)
    np.testing.assert_allclose(scaled[1], unit[1] * scale ** (power - 1), 1e-4)


def test_a_pool_grows_by_solutions_and_decisions_and_keeps_data_apart():
    loss, values = NCE(ag.problems.TopK(3, 1)), np.array([3.0, 2, 1])
    assert loss(values, solutions=[0, 1, 0]) == (1 + 0) / 2
    assert loss(values, solutions=[0, 0, 1]) == (2 + 1 + 0) / 3
    assert loss(values, solutions=[0, 1, 1], k=2) == (2 + 0) / 2
    assert loss(values, solutions=[0, 0, 1]) == (2 + 1 + 0) / 3
    assert sorted(loss.problem.solutions.tolist()) == sorted(np.eye(3).tolist())


def test_a_pool_with_a_share_of_one_spares_every_solve():
    pool = SolutionPool(ag.problems.TopK(3, 1), 1, [[0, 1, 0]])
    assert ContrastiveMAP(pool)([3.0, 2, 1], solutions=[0, 0, 1]) == 1
    assert (pool.pooled, pool.exact) == (1, 0)


def test_a_batch_with_more_solutions_than_the_pool_holds_keeps_each_rows_own():
    loss = ContrastiveMAP(ag.problems.TopK(6, 1), reduction="none")
    loss.problem._state.seen.capacity = 2
    assert loss(np.tile(np.arange(6.0), (6, 1)), solutions=np.eye(6)).tolist() == [5, 4, 3, 2, 1, 0]


def test_a_setting_of_another_kind_of_ranking_is_refused():
    with pytest.raises(ag.InputError, match='margin is for kind="pairwise"'):
        Ranking(cases.diamond(), margin=1)
