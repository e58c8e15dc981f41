"""`Oracle(fixed=)`. Brute force treats the term as one more variable, whose cost is 1."""

import itertools
import pickle
from concurrent.futures import ThreadPoolExecutor

import cases
import formulas
import numpy as np
import pytest
from interfaces import COMPILED, JIT, NUMPY, TORCH, USUAL, on

import argrad as ag
from argrad import layers, losses
from argrad.metrics import normalized_regret, regret
from argrad.problems import Oracle, Parallel, SolutionPool

POINTS = np.array(list(itertools.product(range(4), repeat=2)), float)
SIGNS = {"min": 1, "max": -1}
senses = pytest.mark.parametrize("sense", SIGNS)


def effort(w):
    return (w**2).sum(-1) + 0.37 * w[..., 0] * w[..., 1] + 5


LIFTED = np.column_stack([POINTS, effort(POINTS)])


def lifted(c):
    return np.concatenate([c, np.ones((*c.shape[:-1], 1))], -1)


def brute(costs):
    return cases.best(LIFTED, costs)


brute.pool = LIFTED


def oracle(sense, batched=False):
    sign = SIGNS[sense]
    return Oracle(
        lambda c: brute(lifted(sign * c))[..., :2],
        *(2, sense),
        batched=batched,
        fixed=lambda w: sign * effort(w),
    )


def draw(rows=12):
    """Predicted and true costs, to minimise."""
    return np.random.default_rng(0).uniform(-8, 0, (2, rows, 2))


def parabola(**options):
    x = np.arange(5.0)
    return Oracle(lambda c: x[[np.argmax(c * x - x**2)]], 1, "max", **options)


@on([*USUAL, COMPILED])
def test_regret_counts_it(interface):
    problem = parabola(fixed=lambda w: -(w**2))
    found = interface.call(lambda *x: regret(problem, *x), [[8.0], [0]], [[4.0], [4]])
    assert found.tolist() == [4, 4]


@senses
@pytest.mark.parametrize("batched", [False, True])
def test_objectives_count_it_through_every_wrapper(sense, batched):
    (p, c), sign, plain = draw(), SIGNS[sense], oracle(sense, batched)
    best, reached = ((lifted(c) * brute(lifted(x))).sum(1) for x in (c, p))
    p, c = sign * p, sign * c
    with ThreadPoolExecutor(1) as executor:
        for problem in (plain, SolutionPool(Parallel(plain, executor), 0.5)):
            dataset = ag.data.DecisionDataset(problem, c, c, dtype="float64")
            np.testing.assert_allclose(dataset.objectives[:, 0], sign * best)
            np.testing.assert_allclose(problem.solve_info(c).objectives, sign * best)
            for labels in (None, dataset.solutions):
                np.testing.assert_allclose(
                    regret(problem, p, c, labels), reached - best, atol=1e-12
                )
            ratio = (reached - best).sum() / abs(best).sum()
            assert normalized_regret(problem, p, c) == pytest.approx(ratio)


def pooled(kind, *settings):
    return lambda problem, **named: kind(SolutionPool(problem, 0, POINTS), *settings, **named)


LOSSES = {
    "SPO+": (losses.SPOPlus, formulas.spo_plus),
    "SPO+ in a pool": (
        lambda problem, **named: losses.SPOPlus(SolutionPool(problem, 1, POINTS), **named),
        formulas.spo_plus,
    ),
    "PG": (lambda *x, **named: losses.PG(*x, 0.6, **named), lambda *x: formulas.pg(*x, 0.6)),
    "PG two-sided": (
        lambda *x, **named: losses.PG(*x, 0.6, True, **named),
        lambda *x: formulas.pg(*x, 0.6, True),
    ),
    "NCE": (pooled(losses.NCE), formulas.nce),
    "ContrastiveMAP": (pooled(losses.ContrastiveMAP), formulas.contrastive_map),
    "pointwise": (pooled(losses.Ranking, "pointwise"), formulas.pointwise),
    "pairwise": (pooled(losses.Ranking, "pairwise", 0.3), lambda *x: formulas.pairwise(*x, 0.3)),
    "listwise": (pooled(losses.Ranking), lambda *x: formulas.listwise(*x, 1.0)),
}


@on([NUMPY, TORCH, JIT])
@senses
@pytest.mark.parametrize(("build", "formula"), LOSSES.values(), ids=LOSSES)
def test_losses_count_it(interface, sense, build, formula):
    (p, c), sign = draw(), SIGNS[sense]
    loss = build(oracle(sense), reduction="none")
    values, slopes = zip(*map(formula, [brute] * len(p), lifted(p), lifted(c)), strict=True)
    arrays = sign * p, sign * c, brute(lifted(c))[:, :2]
    np.testing.assert_allclose(interface.call(loss, *arrays), values, atol=1e-12)
    gradient = interface.loss_gradient(loss, *arrays)
    np.testing.assert_allclose(gradient, sign * np.array(slopes)[:, :2], atol=1e-12)
    assert gradient.any()


@senses
def test_noisy_losses_count_it(sense):
    (p, c), sign, problem = draw(), SIGNS[sense], oracle(sense)
    q = lifted(p[:, None] + np.random.default_rng(1).standard_normal((len(p), 10, 2)))
    v, w = brute(q), brute(lifted(c))
    for loss, expected in [
        (
            losses.FenchelYoung(layers.Perturbed(problem), reduction="none"),
            (lifted(p) * w).sum(1) - (q * v).sum(2).mean(1),
        ),
        (losses.ScoreFunction(problem, reduction="none"), (lifted(c) * (v.mean(1) - w)).sum(1)),
    ]:
        found = loss(sign * p, sign * c, w[:, :2], rng=np.random.default_rng(1))
        np.testing.assert_allclose(found, expected, atol=1e-12)


@senses
def test_a_full_pool_answers_a_layer_as_the_solver_does(sense):
    (p, d), sign = draw(), SIGNS[sense]
    pool = SolutionPool(oracle(sense), 1, POINTS)
    w, pullback = layers.DBB(pool, 0.5).vjp(sign * p)
    moved = brute(lifted(p + 0.5 * d))[:, :2]
    np.testing.assert_array_equal(w, brute(lifted(p))[:, :2])
    np.testing.assert_array_equal(pullback(d), sign * (moved - w) / 0.5)
    np.testing.assert_array_equal(pool.solutions, POINTS)
    assert pool.exact == 0


@pytest.mark.parametrize(
    "build",
    [
        layers.Regularized,
        losses.CaVE,
        lambda problem: layers.NID(problem, "norm"),
        lambda problem: losses.PG(problem, 1.0),
    ],
)
def test_a_method_that_cannot_count_it_says_so(build):
    with pytest.raises(ag.InputError, match="fixed term"):
        build(oracle("min"))


@pytest.mark.slow
@senses
@pytest.mark.parametrize("method", ["spo+", "dbb", "nid"])
def test_the_estimator_counts_it(sense, method):
    rng, sign = np.random.default_rng(0), SIGNS[sense]
    x = rng.uniform(-1, 1, (90, 2))
    c = -4 + 3 * x + rng.normal(0, 0.5, x.shape)
    problem = oracle(sense, batched=True)
    options = {"model": "linear", "method": method, "epochs": 2, "validation_fraction": 0.5}
    model = ag.fit.DecisionRegressor(problem, **options, verbose=False).fit(x, sign * c)
    pred = sign * model.predict(x)
    best, reached = ((lifted(c) * brute(lifted(y))).sum(1) for y in (c, pred))
    assert -model.score(x, sign * c) == pytest.approx((reached - best).sum() / abs(best).sum())
    assert abs(pred - c).mean() < 0.6


def test_it_gets_the_data_that_it_names():
    def solve_one(c, price, most):
        return np.clip(np.round(c / (2 * price)), 0, most)

    problem = Oracle(solve_one, 1, "max", fixed=lambda w, price: -price * w @ w)
    found = regret(problem, [[8.0], [8]], [[4.0], [4]], price=[1, 2], most=9)
    assert found.tolist() == [4, 2]


def test_it_is_spared_the_rows_that_fail():
    problem = parabola(fixed=lambda w: -(int(w[0]) ** 2))
    found = regret(problem, [[np.nan], [0]], [[4.0], [4]], on_failure="nan")
    np.testing.assert_array_equal(found, [np.nan, 4])


def test_it_is_pickled_and_changes_no_checkpoint(tmp_path):
    plain, problem = (Oracle(np.sign, 2, "max", version="1", fixed=f) for f in (None, np.size))
    assert pickle.loads(pickle.dumps(problem)).solve_info([3.0, -1]).objectives == 6
    for own in (plain, problem):
        ag.data.DecisionDataset(own, *draw(), checkpoint=tmp_path)
    assert len(list(tmp_path.iterdir())) == 1


@pytest.mark.parametrize(
    ("fixed", "error", "match"),
    [
        (lambda w: np.nan, ag.InputError, "fixed must return a finite number"),
        (lambda w: [1, 2], ag.InputError, "fixed must return a finite number"),
        (lambda w: w[5], ag.SolverError, r"fixed failed \(IndexError"),
        (3.0, ag.InputError, "function of the solution"),
    ],
)
def test_a_bad_function_is_an_error(fixed, error, match):
    with pytest.raises(error, match=match):
        regret(parabola(fixed=fixed), [8.0], [4.0])


@on([NUMPY, TORCH, JIT])
def test_without_it_a_negative_regret_shows(interface):
    with pytest.warns(UserWarning, match="below zero.*fixed="):
        found = interface.call(lambda *x: regret(parabola(), *x), [[8.0], [0]], [[4.0], [4]])
    assert found.tolist() == [-8, 8]
