import cases
import jax.numpy as jnp
import numpy as np
import pytest
from cases import LOWER, UPPER
from interfaces import JAX, JIT, NUMPY, TORCH, USUAL, on

import argrad as ag
from argrad.layers import DBB


@on(USUAL)
def test_a_number_gives_the_published_rule_when_minimising(interface):
    c, d = [[1.0, 1, 2, 2]], [[1.0, 0, 0, 0]]
    assert interface.call(DBB(cases.diamond(), 4), c).tolist() == [UPPER]
    assert interface.vjp(DBB(cases.diamond(), 4), c, d).tolist() == [[-0.25, -0.25, 0.25, 0.25]]
    assert not interface.vjp(DBB(cases.diamond(), 1), c, d).any()


@on(USUAL)
def test_a_number_gives_the_published_rule_when_maximising(interface):
    layer, c = DBB(ag.problems.TopK(3, 1), 2), [[3.0, 2, 1]]
    assert interface.call(layer, c).tolist() == [[1, 0, 0]]
    assert interface.vjp(layer, c, [[1.0, 0, 0]]).tolist() == [[0.5, -0.5, 0]]


@on(USUAL)
@pytest.mark.parametrize("rows", [1, 4096])
@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
def test_the_automatic_step_ignores_batch_size_and_scale(interface, rows, scale):
    c, d = np.tile([[1, 1, 1, 1.001], [1 / rows, 0, 0, 0]], (rows, 1, 1)).swapaxes(0, 1)
    gradient = interface.vjp(DBB(cases.diamond()), scale * c, d)
    assert (gradient[:, 3] > 0).all()
    np.testing.assert_allclose(gradient / gradient[:, 3:], [[-1, -1, 1, 1]] * rows)


@on(USUAL)
def test_the_automatic_step_copes_with_zeros_and_forbidden_arcs(interface):
    layer = DBB(cases.diamond((0, 3)))
    c = np.array([[0, 0, 0, 0, np.inf], [1, 1, 1, 1.1, np.inf], [1, 1, 1, 1.1, np.inf]])
    w = layer(c)
    gradient = interface.vjp(layer, c, w * [[1], [1], [0]])
    np.testing.assert_array_equal(np.sign(gradient), (1 - 2 * w) * np.outer([1, 1, 0], c[0] == 0))


@on([NUMPY, TORCH, JAX, JIT])
@pytest.mark.parametrize("lambd", ["auto", 4])
def test_an_overflowed_gradient_comes_back_as_nan_for_loss_scaling_to_see(interface, lambd):
    d = [[np.nan, 0, 0, 0], [0, -np.inf, 0, 0], [np.inf] * 4, [1, 0, 0, 0]]
    gradient = interface.vjp(DBB(cases.diamond(), lambd), [[1.0, 1, 2, 2]] * 4, d)
    assert np.isnan(gradient).all(axis=1).tolist() == [True, True, True, False]


@on(USUAL)
def test_half_precision_costs_are_added_in_full_precision(interface):
    layer = DBB(cases.diamond())
    for c, expected in [
        (np.array([[256, 1, 256, 0.5], [256, 0.5, 256, 1]], jnp.bfloat16), [LOWER, UPPER]),
        (np.array([[6e4, 6e4, 4e4, 4e4]], np.float16), [LOWER]),
    ]:
        w, gradient = interface.call(layer, c), interface.vjp(layer, c, np.array(expected, c.dtype))
        assert w.tolist() == expected
        assert w.dtype == gradient.dtype == c.dtype
        assert np.isfinite(gradient.astype(float)).all()


@pytest.mark.parametrize("lambd", [0, -1, np.inf, np.nan, "Auto", None])
def test_an_impossible_step_is_refused(lambd):
    with pytest.raises(ag.InputError, match="lambd"):
        DBB(cases.diamond(), lambd)


def test_a_gradient_of_another_shape_is_refused():
    with pytest.raises(ag.InputError, match=r"the gradient has shape \(4,\)"):
        DBB(cases.diamond()).vjp(np.ones((2, 4)))[1](np.ones(4))
