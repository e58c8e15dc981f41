"""The check that a problem, solved in another way, has the plain one's answers and errors."""

import numpy as np
import pytest

import argrad as ag


def assert_same_outcomes(problem, data):
    plain, choices = problem.problem, np.float32([-1, 0, 1, 2, 3] * 5 + [np.inf, -np.inf, np.nan])
    costs = np.random.default_rng(0).choice(choices, (2, 20, *plain.shape))
    expected = plain.solve_info(costs, **data)
    for _ in range(2):  # tasks grow once the pace is known
        for ours, theirs in zip(problem.solve_info(costs, **data), expected, strict=True):
            np.testing.assert_array_equal(ours, theirs, strict=True)
    errors = []
    for one in (plain, problem):
        with pytest.raises(ag.ArgradError) as caught:
            one.decide(costs, **data)
        errors.append((caught.type, str(caught.value), caught.value.index))
    assert errors[0] == errors[1]
    assert problem.solve(costs[0, :0]).shape == (0, *plain.shape)
