"""Time and copies: what is held out, what is validated on, and what a report accepts."""

import numpy as np
import pandas as pd
import pytest

import argrad as ag
from argrad._tables.cells import Spelling
from argrad.fit import DecisionRegressor, _copies, _splits, _times, load
from argrad.fit._splits import Dependence
from argrad.fit.tables.past import Columns
from argrad.fit.tables.problems import Recipe
from argrad.fit.tables.read import read
from argrad.problems import TopK

QUICK = {"model": "linear", "method": "squared_error", "validation_fraction": 0.6}
COUNT = 120
STEPS, DAYS = np.arange(COUNT), pd.date_range("2023-11-20", periods=COUNT)
KEYS = [f"{x:x}z" for x in np.random.default_rng(0).choice(10**9, COUNT, replace=False)]


def windows(rng, count, length, items=6):
    """Sums of `length` shocks, so that outcomes up to length - 1 apart are correlated."""
    walk = rng.standard_normal((count + length, items)).cumsum(axis=0)
    return walk[length:] - walk[:-length]


def originals(x, y):
    return _copies.originals(_copies.signature(x, y, None))


def test_no_split_parts_copies_or_a_moment_or_trains_on_the_future():
    rng = np.random.default_rng(0)
    for _ in range(300):
        count, size = int(2 ** rng.uniform(1, 12)), int(2 ** rng.uniform(0, 12))
        groups = rng.integers(count, size=count) if rng.random() < 0.5 else np.arange(count)
        times = rng.integers(rng.integers(1, 2 * count), size=count)[groups].astype(float)
        times, gap = times if rng.random() < 0.6 else None, int(rng.integers(4))
        own, fraction = (
            Dependence(groups, times, 0 if times is None else 1 + gap),
            rng.uniform(0.01, 0.9),
        )
        folds = _splits.folds(own, size, fraction, rng)
        held = np.concatenate([validation for _, validation in folds])
        if len(set(groups)) == 1:
            continue
        assert len(set(groups[held])) == len(held)
        order, end, start = _splits.holdout(own, fraction, rng)
        assert sorted(order) == list(range(count))
        for training, validation in [*folds, *[(order[:end], order[start:])] * (start < count)]:
            assert len(training) * len(validation) > 0
            assert not set(groups[training]) & set(groups[validation])
            if times is not None and np.ptp(times):
                last, first = times[training].max(), times[validation].min()
                assert last < first
                between = len(set(times[(last < times) & (times < first)]))
                assert between == gap or len(set(times[training])) < 3 * gap


@pytest.mark.parametrize("length", [1, 2, 5, 20])
def test_the_memory_is_about_the_length_of_overlapping_windows(length):
    y = windows(np.random.default_rng(0), 1500, length)
    for outcomes in (y, y**5):
        found = _times.memory(outcomes, np.arange(1500.0))
        assert found == pytest.approx(length * (length > 1), rel=0.25)


def test_a_shock_that_the_instances_of_a_moment_share_is_found():
    rng, moment = np.random.default_rng(0), np.arange(400) // 10
    y, shocks = rng.standard_normal((2, 400, 4))
    assert [_times.memory(x, 1.0 * moment) for x in (y, y + shocks[moment])] == [0, 1]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("ids", "others", "source"),
    [
        ({"when": DAYS.strftime("%d/%m/%Y")}, {}, "'when'"),
        ({"id": pd.period_range("2001-01", periods=COUNT, freq="M").strftime("%b-%Y")}, {}, "'id'"),
        ({"id": [f"FY{1900 + i}" for i in STEPS]}, {}, "'id'"),
        ({"shop": STEPS % 3, "date": DAYS[STEPS // 3]}, {}, "'date'"),
        ({"shop": STEPS % 3, "DayNo": STEPS // 3}, {}, "'DayNo'"),
        ({"week": 1 + STEPS % 52, "year": 2020 + STEPS // 52}, {}, "'year', 'week'"),
        (
            {"month": DAYS.month_name()[[0, 20]][STEPS % 2], "year": STEPS // 2},
            {},
            "'year', 'month'",
        ),
        ({"t": [f"T{i}" for i in STEPS]}, {}, "'t'"),
        ({"key": KEYS}, {"booked": DAYS, "remark": ["", "late"] * 60}, "'booked'"),
        ({"key": KEYS}, {"week": STEPS}, "'week'"),
        ({}, {"date": DAYS}, "'date'"),
    ],
)
def test_the_latest_are_held_out_with_no_option_and_in_any_order(ids, others, source, tmp_path):
    _, held, said = prepared(ids, others, np.random.default_rng(0).random((COUNT, 6)), tmp_path)
    assert f"the latest by {source}" in said
    assert sorted(held) == list(range(90, COUNT))


def prepared(ids, others, y, folder, order=None):
    """The places in time of the instances to train on and of those held out, and the first note."""
    frame = pd.DataFrame(ids | others | {"z": STEPS} | {f"y_{j}": x for j, x in enumerate(y.T)})
    order = np.random.default_rng(0).permutation(COUNT) if order is None else order
    frame.iloc[order].to_csv(folder / "t.csv", index=False)
    columns = Columns(["y_*"], instance=list(ids), ignore=list(others))
    past = read(folder / "t.csv", columns, Recipe("top-k", k="2"), Spelling())
    (training, held, notes), z = past.held_out(0.25, 0), past.inputs.frame.z.to_numpy()
    return z[training].tolist(), z[held].tolist(), notes[0]


@pytest.mark.parametrize(("ids", "order"), [({"key": KEYS}, STEPS), ({"case": STEPS}, None)])
def test_an_order_with_no_name_counts_if_the_outcomes_bear_it_out(ids, order, tmp_path):
    rng = np.random.default_rng(0)
    training, held, _ = prepared(ids, {}, windows(rng, COUNT, 8), tmp_path, order)
    assert (training, held) == (list(range(len(training))), list(range(90, COUNT)))
    assert 4 <= 90 - len(training) <= 10
    assert "at random" in prepared(ids, {}, windows(rng, COUNT, 1), tmp_path, order)[2]


@pytest.mark.slow
@pytest.mark.parametrize(
    "index",
    [
        DAYS,
        DAYS.tz_localize("Europe/Dublin"),
        DAYS.to_period("D"),
        DAYS.strftime("%Y-%m-%d"),
        pd.Index(DAYS.date),
        pd.Index(STEPS, name="day"),
        pd.MultiIndex.from_arrays([KEYS, DAYS]),
    ],
)
@pytest.mark.parametrize("indexed", ["X", "y"])
def test_a_time_index_orders_the_rows_and_guards_the_report(index, indexed, tmp_path):
    rng = np.random.default_rng(0)
    arrays = {"X": rng.standard_normal((COUNT, 2)), "y": windows(rng, COUNT, 5)}

    def part(rows):
        own = {name: array[rows] for name, array in arrays.items()}
        return own | {indexed: pd.DataFrame(own[indexed], index[rows])}

    past = STEPS[10:90]
    fitted = DecisionRegressor(TopK(6, 2), **QUICK).fit(**part(rng.permutation(past)))
    by_time = DecisionRegressor(TopK(6, 2), split="time", **QUICK)
    wanted = by_time.fit(arrays["X"][past], arrays["y"][past]).trials_[0].regret
    assert fitted.trials_[0].regret == pytest.approx(wanted)
    fitted.save(tmp_path / "model")
    for own in (fitted, load(tmp_path / "model")):
        report = own.report(**part(STEPS[:89:-1]))
        assert report.rows == own.report(**part(STEPS[90:])).rows
        assert any(f"Left out: {n} that overlap the end" in report.setting for n in (2, 3, 4, 5))
        with pytest.raises(ag.InputError, match="10 of these 40 rows, first row 30, are earlier"):
            own.report(**part(np.r_[90:COUNT, :10]))


def test_rows_of_an_array_are_a_series_if_their_outcomes_are_correlated():
    rng = np.random.default_rng(0)
    x = rng.standard_normal((COUNT, 2))
    for length, split in ((1, "random"), (6, "time")):
        y = windows(rng, COUNT, length)
        auto, named = (DecisionRegressor(TopK(6, 2), split=s, **QUICK) for s in ("auto", split))
        assert auto.fit(x, y).trials_[0].regret == named.fit(x, y).trials_[0].regret


def test_features_that_only_tell_the_time_are_not_called_better():
    rng, time = np.random.default_rng(0), np.linspace(-1, 1, 300)[:, None]
    x, y = (
        time + rng.normal(0, 0.05, (300, 2)),
        10 + time * [-3, -1, 1, 3] + rng.normal(size=(300, 4)),
    )
    y[:, 0] += 1.5
    report = DecisionRegressor(TopK(4, 2), **QUICK).fit(x[:240], y[:240]).report(x[240:], y[240:])
    assert report.regrets["this model"] < report.regrets["mean costs"] / 2
    assert report.rows[2][-1] == "no evidence"
    assert "drift alone" in report.setting
    x[:, 0] = rng.standard_normal(300)
    y[:, 1] += 6 * x[:, 0]
    fitted = DecisionRegressor(TopK(4, 2), **QUICK).fit(x[:240], y[:240])
    assert fitted.report(x[240:], y[240:]).rows[2][-1] == "better"


def test_many_instances_at_one_moment_are_one_piece_of_evidence():
    rng, day = np.random.default_rng(0), np.arange(600) // 20
    x = rng.standard_normal((30, 4))[day] + rng.normal(0, 0.5, (600, 4))
    y = 9 + x + 2 * rng.standard_normal((30, 4))[day] + rng.standard_normal((600, 4))
    x, widths = pd.DataFrame(x, DAYS[day]), {}
    for split in ("random", "auto"):
        fitted = DecisionRegressor(TopK(4, 2), split=split, **QUICK).fit(x[:400], y[:400])
        interval = fitted.report(x[400:], y[400:]).rows[2][2]
        widths[split] = interval.high - interval.low
    assert widths["auto"] > 2 * widths["random"]
    assert fitted.report(x[-20:], y[-20:]).verdict.startswith("No evidence")


@pytest.mark.parametrize(("count", "times"), [(120, 2), (150, 5), (2000, 2)])
@pytest.mark.parametrize("change", ["none", "jitter", "rounding", "features", "float32"])
def test_copies_are_found(count, times, change):
    rng, first = np.random.default_rng(0), np.arange(count) % (count // times)
    x, y = rng.standard_normal((count, 3))[first], 1e3 * rng.lognormal(size=(count, 6))[first]
    later = slice(count // times, None)
    if change in ("jitter", "features"):
        y[later] *= rng.normal(1, 0.01, y[later].shape)
    y[later] = {"rounding": y.round(-1), "float32": y.astype("f4")}.get(change, y)[later]
    x = rng.standard_normal(x.shape) if change == "features" else x
    assert np.mean(originals(x, y) == first) > 0.99


@pytest.mark.parametrize("items", [1, 2, 4, 12])
def test_distinct_instances_are_neither_lumped_nor_refused(items):
    rng, count = np.random.default_rng(1), 250
    x, noise = rng.standard_normal((count, 3)), rng.standard_normal((count, items))
    weekday, slopes = np.eye(7)[np.arange(count) % 7], rng.standard_normal((60, items))
    category = rng.integers(60, size=count)
    for name, (features, y) in {
        "heavy tails": (x, rng.standard_cauchy(noise.shape)),
        "little noise": (x[:, :1], x[:, :1] * slopes[0] + 0.01 * noise),
        "categories": (np.eye(60)[category], slopes[category] + 0.01 * noise),
        "binary": (1.0 * (x > 0), 1.0 * (noise > 0)),
        "counts": (weekday, 1.0 * rng.poisson(5, noise.shape)),
        "rounded": (weekday, np.round(30 * weekday @ slopes[:7] + 0.6 * noise)),
        "mostly zero": (x, np.exp(noise) * (rng.random(noise.shape) < 0.2)),
        "ranks": (x, 1.0 * noise.argsort(axis=1)),
        "recurring features": (x[np.arange(count) // 2], noise),
    }.items():
        assert np.mean(originals(features, y) != np.arange(count)) < 0.03, name
        seen = _copies.signature(features[:200], y[:200], y[:200])
        is_copy, is_certain = _copies.recognised(seen, features[200:], y[200:], y[200:])
        assert is_copy.mean() < 0.05, name
        assert not is_certain.any(), name
        assert _copies.recognised(seen, features[:50], y[:50], y[:50])[1].any() or items < 4, name


def test_a_report_refuses_near_copies_of_training_rows_or_leaves_out_a_few():
    problem, x, costs = ag.data.shortest_path(300, grid=(3, 3))
    fitted, jittered = DecisionRegressor(problem, **QUICK).fit(x[:200], costs[:200]), costs.round(2)
    with pytest.raises(ag.InputError, match="seen 30 of these 30 rows"):
        fitted.report(x[200:230], jittered[:30])
    report = fitted.report(x[199:], np.r_[jittered[199:200], costs[200:]])
    assert report.rows == fitted.report(x[200:], costs[200:]).rows
    assert "1 that resemble" in report.setting


@pytest.mark.parametrize("index", [STEPS, DAYS.strftime("%d/%m/%Y"), DAYS.strftime("%m/%d/%Y")])
def test_a_shuffled_frame_of_a_series_is_recognised_by_its_index(index):
    rng = np.random.default_rng(0)
    x, noise = (pd.DataFrame(own, index) for own in rng.standard_normal((2, COUNT, 6)))
    y, (past, held) = noise * 0 + windows(rng, COUNT, 10), np.split(rng.permutation(COUNT), [90])
    model = DecisionRegressor(TopK(6, 2), **QUICK)
    with pytest.raises(ag.InputError, match="earlier than the last"):
        model.fit(x.iloc[past], y.iloc[past]).report(x.iloc[held], y.iloc[held])
    if index is STEPS:
        model.fit(x.iloc[past], noise.iloc[past])
        assert "on 30 held-out" in " ".join(
            str(model.report(x.iloc[held], noise.iloc[held])).split()
        )


def test_features_and_costs_with_one_index_in_two_orders_are_refused():
    x, y = (pd.DataFrame(own, DAYS) for own in np.random.default_rng(0).random((2, COUNT, 6)))
    model = DecisionRegressor(TopK(6, 2), **QUICK).fit(x, y)
    for call in (model.score, model.fit):
        with pytest.raises(ag.InputError, match="X and y have their rows in different orders"):
            call(x, y[::-1])
