import numpy as np
import pytest
import scipy.signal
import scipy.stats

import argrad as ag
from argrad.stats import holm, paired_difference, paired_ratio, sgm


def test_the_shifted_geometric_mean_has_its_closed_form():
    assert sgm([2, 8]) == pytest.approx(4)
    assert sgm([0, 30], shift=10) == pytest.approx(10)


def test_a_paired_ratio_is_the_t_test_on_logarithms():
    a, b = np.random.default_rng(0).lognormal(size=(2, 12))
    test = scipy.stats.ttest_rel(np.log(a + 1), np.log(b + 1))
    expected = (
        scipy.stats.gmean((a + 1) / (b + 1)),
        *np.exp(test.confidence_interval()),
        test.pvalue,
    )
    assert paired_ratio(a, b, shift=1) == pytest.approx(expected)


def test_the_interval_covers_the_true_ratio_95_times_in_100():
    rng = np.random.default_rng(0)
    ratios = [
        paired_ratio(2 * b * rng.lognormal(0, 0.3, 6), b) for b in rng.lognormal(size=(2000, 6))
    ]
    assert np.mean([r.low <= 2 <= r.high for r in ratios]) == pytest.approx(0.95, abs=0.015)


@pytest.mark.parametrize(("persistence", "least"), [(0, 0.91), (0.5, 0.89), (0.9, 0.83)])
def test_the_serial_interval_covers_the_mean_of_an_autoregressive_series(persistence, least):
    shocks = np.random.default_rng(0).standard_normal((1000, 200))
    series = scipy.signal.lfilter([1], [1, -persistence], shocks)[:, 100:]
    tests = [paired_difference(own, np.zeros(100), serial=True) for own in series]
    assert least < np.mean([x.low <= 0 <= x.high for x in tests]) < 0.97


def test_pairs_that_do_not_vary_need_no_test():
    assert paired_ratio([1, 2], [1, 2]) == (1, 1, 1, 1)
    assert paired_difference([2, 3], [1, 2]) == (1, 1, 1, 0)


def test_holm_steps_down_and_keeps_the_order():
    assert holm([0.04, 0.01, 0.03, 0.9]) == pytest.approx([0.09, 0.04, 0.09, 0.9])
    assert holm([0.6, 0.7]).tolist() == [1, 1]
    assert holm([]).size == 0


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sgm([0, 1]), "Raise shift"),
        (lambda: sgm([]), "empty"),
        (lambda: paired_ratio([1, np.inf], [1, 2]), "a has inf at 1"),
        (lambda: paired_ratio([1, 2], [[1], [2]]), r"\(2,\) and \(2, 1\)"),
        (lambda: paired_ratio([1], [2]), "at least two"),
        (lambda: holm([1.5]), "from 0 to 1"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ag.InputError, match=message):
        call()
