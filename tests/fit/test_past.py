import numpy as np
import pandas as pd
import pytest

import argrad as ag
from argrad.errors import InputError


def demand(count, seed=0, blanks=0.1):
    rng = np.random.default_rng(seed)
    y = rng.gamma(2.0, [1.0, 1e4], (count, 2))
    return np.where(rng.random(y.shape) < blanks, np.nan, y)


def feature(past, name):
    return past.values[..., past.names.index(name)]


@pytest.mark.parametrize("step", ["h", "D", "B", "W", "MS"])
@pytest.mark.parametrize("known_after", [1, 2, 9])
def test_an_outcome_changes_no_feature_before_it_is_known(step, known_after):
    rng, y = np.random.default_rng(known_after), demand(200)
    times = pd.date_range("2020-01-01", periods=230, freq=step).delete(rng.choice(230, 30, False))
    before = ag.fit.past_features(y, known_after, times=times).values
    for day in rng.integers(190, size=3):
        changed = y.copy()
        changed[day:] = 1e9 * rng.random(changed[day:].shape)
        after, known = ag.fit.past_features(changed, known_after, times=times), day + known_after
        np.testing.assert_array_equal(after.values[:known], before[:known])
        assert not np.array_equal(after.values[known], before[known], equal_nan=True)


def test_the_features_are_those_of_pandas():
    y = pd.DataFrame(demand(150))
    past = ag.fit.past_features(y, 2)
    window = y.shift(2).rolling(28, min_periods=1)
    weekdays = y.groupby(y.index % 7).transform(lambda own: own.shift().rolling(4, 1).mean())
    np.testing.assert_array_equal(feature(past, "lag 3"), y.shift(3))
    np.testing.assert_allclose(feature(past, "mean of 28"), window.mean())
    np.testing.assert_allclose(feature(past, "deviation of 28"), window.std())
    np.testing.assert_allclose(feature(past, "mean of 4 weeks ago"), weekdays)


@pytest.mark.parametrize(
    ("step", "name", "shift"),
    [
        ("h", "a day ago", {"days": 1}),
        ("B", "a week ago", {"weeks": 1}),
        ("W", "a year ago", {"weeks": 52}),
        ("MS", "a year ago", {"years": 1}),
    ],
)
def test_seasons_follow_the_dates_in_any_order_and_with_gaps(step, name, shift):
    y = pd.DataFrame(demand(150), pd.date_range("2020-01-01", periods=150, freq=step))
    y = y.sample(frac=0.85, random_state=0)
    expected = y.reindex(y.index - pd.DateOffset(**shift))
    np.testing.assert_array_equal(feature(ag.fit.past_features(y), name), expected)


@pytest.mark.parametrize("spacing", [0.25, 1, 7])
@pytest.mark.parametrize("known_after", [1, 10])
def test_the_rows_within_reach_give_the_same_features(spacing, known_after):
    y = demand(400)
    whole = ag.fit.past_features(y, known_after, spacing=spacing)
    part = ag.fit.past_features(y[-whole.reach - 1 :], known_after, spacing=spacing)
    np.testing.assert_array_equal(part.values[-1], whole.values[-1])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"known_after": 0}, "known_after"),
        ({"outcomes": [1, np.inf]}, "infinite in row 1"),
        ({"outcomes": ["a", "b"]}, "must be numbers"),
        ({"times": ["2020-01-01", "2020-01-01"]}, "same time"),
        ({"times": [1]}, "each of the 2"),
        ({"spacing": 0}, "spacing"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(InputError, match=message):
        ag.fit.past_features(**{"outcomes": [1.0, 2.0]} | arguments)
