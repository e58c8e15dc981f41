"""True costs that were observed only in part."""

import numpy as np
import pandas as pd
import pytest
from batches import family
from interfaces import ALL, NUMPY, on

import argrad as ag
from argrad import losses

LOSSES = {
    "SPOPlus": losses.SPOPlus,
    "PG": losses.PG,
    "FenchelYoung": lambda problem: losses.FenchelYoung(ag.layers.Perturbed(problem)),
    "NCE": losses.NCE,
    "Ranking": losses.Ranking,
    "CaVE": losses.CaVE,
    "ScoreFunction": losses.ScoreFunction,
}
each_loss = pytest.mark.parametrize("build", LOSSES.values(), ids=LOSSES)
TOP = ag.problems.TopK(3, 1)


@each_loss
@pytest.mark.parametrize("is_batch", [False, True])
def test_it_is_the_loss_on_completed_costs_with_a_gradient_where_observed(build, is_batch):
    problem, rng = (
        family("paths", 4)[0] if is_batch else ag.problems.TopK(6, 2),
        np.random.default_rng(0),
    )
    pred, costs = rng.uniform(1, 3, (2, 5, *problem.shape))
    mask = rng.random(costs.shape) < 0.6
    completed = np.where(mask, costs, pred)
    value, gradient = build(problem).value_and_grad(
        pred, completed, problem.solve(completed), rng=np.random.default_rng(1)
    )
    found = build(problem).value_and_grad(
        pred, np.where(mask, costs, np.nan), mask=mask, rng=np.random.default_rng(1)
    )
    assert found[0] == pytest.approx(value)
    assert found[1] == pytest.approx(gradient * mask)
    assert found[1].any()


@pytest.mark.slow
@on([x for x in ALL if x.name in ("numpy", "torch", "torch compile", "jax jit(vmap(grad))")])
def test_a_nan_reaches_no_gradient(interface):
    """The first item was taken and proved poor, so the second, which is a guess, is best."""
    loss = losses.SPOPlus(TOP, reduction="sum")
    pred, values = np.array([[3.0, 2, 1]] * 2), np.array([[1, np.nan, 0], [np.nan] * 3])
    mask = ~np.isnan(values)
    if interface is NUMPY:
        gradient = loss.value_and_grad(pred, values, mask=mask)[1]
    else:
        gradient = interface.gradient(lambda p, c, m: loss(p, c, mask=m), pred, values, mask)
    assert gradient.tolist() == [[2, 0, 0], [0, 0, 0]]


def test_a_table_of_costs_gives_its_own_mask():
    problem = ag.problems.MILP(([[1, 1, 1]], 1, 1), sense="max", names=list("abc"))
    pred = pd.DataFrame({"c": [1.0], "b": [2.0], "a": [3.0]})
    values = pd.DataFrame({"b": [np.nan], "a": [1.0], "c": [0.0]})
    assert losses.SPOPlus(problem)(pred, values, mask=values.notna()) == 3


@each_loss
@pytest.mark.parametrize("given", [{"solutions": [1, 0, 0]}, {"mask": [1, 1, 0]}])
def test_a_nan_that_no_mask_covers_names_the_remedy(build, given):
    with pytest.raises(ag.InputError, match=r"NaN at \[1\].*mask="):
        build(TOP)([3.0, 2, 1], [1, np.nan, 2], **given)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"costs": [1, 2, 3], "solutions": [0, 0, 1], "mask": [1, 1, 0]}, "no solutions"),
        ({"mask": [1, 1, 0]}, r"loss\(pred, costs, mask"),
        ({"costs": [1, 2, 3], "mask": [True, False]}, r"mask has shape \(2,\)"),
    ],
)
def test_a_misuse_is_named(given, message):
    with pytest.raises(ag.InputError, match=message):
        losses.SPOPlus(TOP)([3.0, 2, 1], **given)
