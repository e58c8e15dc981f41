import cases
import jax
import numpy as np
import pytest
import torch
from interfaces import ALL, JIT, NUMPY, TORCH, USUAL, on, torch_compile

import argrad as ag
from argrad.layers import NID
from argrad.problems import MILP, Assignment, Oracle, ShortestPath, TopK

PROJECTIONS = {
    None: lambda c: c,
    "norm": lambda c: c / np.linalg.norm(c),
    "mean": lambda c: c - c.mean(),
    "std": lambda c: (c - c.mean()) / np.linalg.norm(c - c.mean()),
}
every_projection = pytest.mark.parametrize("projection", PROJECTIONS)


def finite_differences(projection, c, d):
    steps = 1e-6 * np.eye(c.size).reshape(-1, *c.shape)
    slopes = [np.vdot(projection(c + h) - projection(c - h), d) / 2e-6 for h in steps]
    return np.reshape(slopes, c.shape)


@on(ALL)
@every_projection
def test_the_gradient_is_that_of_the_projection(interface, projection):
    turn = ALL.index(interface) + list(PROJECTIONS).index(projection)  # each meets both senses
    problem, sign = [(Assignment((2, 3)), -1), (TopK(5, 2), 1)][turn % 2]
    c, d = np.random.default_rng(0).normal(size=(2, 3, *problem.shape))
    project, layer = PROJECTIONS[projection], NID(problem, projection)
    expected = [sign * finite_differences(project, *row) for row in zip(c, d, strict=True)]
    np.testing.assert_allclose(interface.vjp(layer, c, d), expected, atol=1e-8)
    np.testing.assert_array_equal(interface.call(layer, c), problem.solve([*map(project, c)]))


@on(USUAL)
@every_projection
def test_a_forbidden_variable_takes_no_part_and_zero_costs_still_learn(interface, projection):
    c, d = np.array([[1, np.inf, 2, 4], [0, 0, 0, 0]]), np.array([[3.0, 1, 2, 7]] * 2)
    gradient = interface.vjp(NID(cases.diamond(), projection), c, d)
    allowed = [0, 2, 3]
    expected = -finite_differences(PROJECTIONS[projection], c[0, allowed], d[0, allowed])
    np.testing.assert_allclose(gradient[0], np.insert(expected, 1, 0), atol=1e-8)
    centre = d[1].mean() if projection in ("mean", "std") else 0
    np.testing.assert_allclose(gradient[1], centre - d[1])


@pytest.mark.parametrize("projection", ["mean", "std"])
@pytest.mark.parametrize(
    "problem",
    [
        cases.small_knapsack(),
        cases.knapsack_milp(),
        cases.diamond((0, 3)),
        cases.diamond((1, 2), (2, 1)),
        MILP(([1, 1], 1, np.inf)),
        Oracle(lambda c: c < 0, 3),
    ],
    ids=repr,
)
def test_a_projection_that_would_change_the_argmin_is_refused(problem, projection):
    with pytest.raises(ag.InputError, match="same sum"):
        NID(problem, projection)


@pytest.mark.parametrize(
    "problem",
    [ShortestPath.grid(3, 4), cases.diamond_milp(), Oracle(lambda c: c.argsort() == 0, 2)],
)
def test_centring_is_allowed_where_all_solutions_have_one_sum(problem):
    c = np.random.default_rng(0).random(problem.shape)
    np.testing.assert_array_equal(NID(problem, "mean")(c), problem.solve(c - c.mean()))


@on([NUMPY, TORCH, JIT])
def test_data_that_makes_the_sums_differ_is_refused_by_row(interface):
    layer = NID(ShortestPath([(0, 1), (1, 2), (0, 2)], 0, 1), "mean")
    assert interface.call(lambda c: layer(c, target=[1]), np.ones((1, 3))).tolist() == [[1, 0, 0]]
    with interface.raises(ag.InputError, "same sum, which does not hold for row 1"):
        interface.call(lambda c: layer(c, target=[1, 2]), np.ones((2, 3)))


RANDOM_STREAMS = {
    "numpy": np.random.default_rng,
    "torch": lambda seed: torch.Generator().manual_seed(seed),
    "jax": jax.random.key,
}


@on([NUMPY, TORCH, JIT])
def test_the_margin_moves_each_cost_by_half_of_it_either_way(interface):
    layer, stream = NID(Oracle(np.copy, 4), None, 3), RANDOM_STREAMS[interface.framework]
    seen, again, other = (
        interface.call(lambda c, seed=seed: layer(c, rng=stream(seed)), np.ones((1000, 4)))
        for seed in (0, 0, 1)
    )
    assert set(seen.ravel()) == {-0.5, 2.5}
    assert abs(seen.mean() - 1) < 4 * 1.5 / np.sqrt(4000)
    assert (seen == again).all()
    assert (seen != other).any()
    if interface is not NUMPY:
        assert (interface.gradient(lambda c: layer(c, rng=stream(0)), np.ones((2, 4))) == -1).all()


@pytest.mark.parametrize(
    "transform", [torch_compile, lambda f: torch.vmap(f, randomness="different")]
)
def test_the_margin_works_under_torch_transforms(transform):
    seen = transform(NID(Oracle(np.copy, 4), margin=2))(torch.zeros(50, 4))
    assert set(seen.ravel().tolist()) == {-1, 1}


@on([NUMPY, TORCH, JIT])
def test_the_random_stream_must_be_the_frameworks_own(interface):
    with interface.raises(ag.InputError, "rng"):
        interface.call(lambda c: NID(TopK(2, 1), margin=1)(c, rng=7), np.ones(2))


@pytest.mark.parametrize("setting", [{"projection": "l2"}, {"margin": -1}])
def test_a_bad_setting_is_named(setting):
    with pytest.raises(ag.InputError, match=next(iter(setting))):
        NID(TopK(2, 1), **setting)
