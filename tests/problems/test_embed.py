import jax.numpy as jnp
import numpy as np
import pytest
import torch
from interfaces import ALL, NUMPY, USUAL, on

import argrad as ag
from argrad.problems import embed

FIXED = np.array([10.0, np.inf, 30, 40, 50])
PRED = np.array([[1.0, 2], [3, 4], [5, 6]])
MASK = np.array([True, False, False, True, False])


def assigned(pred, fixed, index):
    full = np.broadcast_to(fixed, (*pred.shape[:-1], fixed.shape[-1])).copy()
    full[..., index] = pred
    return full


@on(ALL)
@pytest.mark.parametrize("index", [[3, 0], MASK], ids=["positions", "mask"])
def test_it_is_an_assignment_whose_gradient_is_a_selection(interface, index):
    fixed = FIXED
    if interface.name == "torch compile(grad)":  # there torch itself fails on a NumPy constant
        fixed, index = FIXED.tolist(), np.asarray(index).tolist()
    full = interface.call(lambda pred: embed(pred, fixed, index), PRED)
    np.testing.assert_array_equal(full, assigned(PRED, FIXED, index))
    if interface is not NUMPY:
        weights = np.arange(15.0).reshape(3, 5)
        gradient = interface.gradient(lambda p, d: embed(p, fixed, index) * d, PRED, weights)
        np.testing.assert_array_equal(gradient, weights[:, index])


@on(USUAL[1:])
def test_fixed_costs_get_a_gradient_where_they_are_used(interface):
    fixed = np.tile(FIXED, (3, 1))
    gradient = interface.gradient(lambda fixed, pred: embed(pred, fixed, MASK), fixed, PRED)
    np.testing.assert_array_equal(gradient, np.tile(~MASK, (3, 1)))


@on(USUAL)
def test_an_index_of_the_framework_is_used_and_checked(interface):
    def call(index):
        if not interface.per_row:
            return interface.call(lambda p, i: embed(p, FIXED, i), PRED, index)
        return interface.call(lambda p, i: embed(p, FIXED, i), PRED, np.tile(index, (3, 1)))

    for index in (np.array([4, 2]), MASK):
        np.testing.assert_array_equal(call(index), assigned(PRED, FIXED, index))
    for index in ([2, 2], [0, 5], ~MASK):
        with interface.raises(ag.InputError, "index"):
            call(np.array(index))


def test_random_shapes_agree_with_assignment():
    rng = np.random.default_rng(0)
    for _ in range(200):
        n, batch = rng.integers(1, 7), tuple(rng.integers(0, 3, rng.integers(3)))
        index = rng.permutation(n)[: rng.integers(n + 1)]
        pred = rng.normal(size=(*batch, len(index)))
        fixed = rng.normal(size=(*batch, n) if rng.integers(2) else n)
        for given in (index.tolist(), index.astype(np.uint8)):
            np.testing.assert_array_equal(embed(pred, fixed, given), assigned(pred, fixed, index))


def test_a_mask_gives_the_shape_of_an_instance():
    full = embed(PRED, np.full((2, 2), 9), np.eye(2, dtype=bool))
    assert full.tolist() == [[[a, 9], [9, b]] for a, b in PRED]


def test_the_result_has_the_dtype_and_device_of_pred():
    for pred in (PRED.astype("float32"), torch.ones(2).bfloat16(), jnp.ones(2, "float16")):
        assert embed(pred, FIXED, MASK).dtype == pred.dtype
    assert embed(torch.ones(2, device="meta"), FIXED, [1, 2]).is_meta
    assert embed([1, 2], [0.5, 0.5, 0.5], [2, 1]).tolist() == [0.5, 2, 1]


@pytest.mark.parametrize(
    ("fixed", "index", "message"),
    [
        (FIXED, [3, 3], "3 twice"),
        (FIXED, [0, 5], "5 twice or out of range"),
        (FIXED, [-1, 0], "-1 twice or out of range"),
        (FIXED, [0, 1, 2], r"shape \(3,\), but pred has 2"),
        (FIXED, [0.0, 1.0], "integers or booleans"),
        (FIXED, ~MASK, "marks 3 variables"),
        (FIXED[:3], MASK, "a cost for every variable"),
        (np.ones((2, 5)), [0, 1], r"\(3, 5\) for each instance"),
        (0.0, [0, 1], "single numbers"),
    ],
)
def test_bad_arguments_are_named(fixed, index, message):
    with pytest.raises(ag.InputError, match=message):
        embed(PRED, fixed, index)
