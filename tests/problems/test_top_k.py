import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import argrad as ag
from argrad.problems import TopK


@given(st.integers(0, 2**32), st.integers(1, 300), st.sampled_from([0, 1, 15]))
def test_agrees_with_a_stable_sort(seed, n, digits):
    rng = np.random.default_rng(seed)
    values, k = rng.normal(size=(10, n)).round(digits), rng.integers(0, n + 1, 10)
    values[0].sort()
    rank = np.argsort(np.argsort(-values, stable=True))
    np.testing.assert_array_equal(TopK(n, 1).solve(values, k=k), rank < k[:, None])
    np.testing.assert_array_equal(TopK(n, k[0]).solve(values), rank < k[0])


@pytest.mark.parametrize(("n", "k"), [(128, 1), (130, 8), (1000, 62), (3001, 17)])
def test_a_few_of_many_agree_with_a_stable_sort(n, k):
    rng, places = np.random.default_rng(n), np.arange(n)
    one_pile = places % max(2 * k, 32) == 0
    just_enough = np.where(rng.permutation(n) < k, rng.random(n), -np.inf)
    patterns = [places, -places, 0 * places, one_pile + rng.random(n), just_enough]
    values = np.vstack([*patterns, *(rng.normal(size=(9, n)).round(d) for d in (0, 1, 15))])
    rank = np.argsort(np.argsort(-values, stable=True))
    np.testing.assert_array_equal(TopK(n, k).solve(values), rank < k)
    just_enough[just_enough.argmax()] = -np.inf
    with pytest.raises(ag.InfeasibleError, match="fewer than k"):
        TopK(n, k).solve(just_enough)


def test_minus_infinity_forbids_an_item_and_plus_infinity_is_refused():
    assert TopK(3, 2).solve([-np.inf, -5, -7]).tolist() == [0, 1, 1]
    with pytest.raises(ag.InfeasibleError, match="fewer than k = 2"):
        TopK(3, 2).solve([-np.inf, -np.inf, 1])
    with pytest.raises(ag.InputError, match=r"cost of \+inf at \[1\].*-inf to forbid"):
        TopK(3, 2).solve([0, np.inf, 1])


@pytest.mark.parametrize("k", [-1, 4, 1.5])
def test_an_impossible_k_is_named(k):
    with pytest.raises(ag.InputError, match=f"from 0 to 3, not {k}"):
        TopK(3, k)
    with pytest.raises(ag.InputError, match=f"row 1 has k = {k}"):
        TopK(3, 1).solve(np.ones((2, 3)), k=[1, k])
