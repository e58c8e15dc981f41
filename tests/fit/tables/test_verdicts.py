"""The verdict of `argrad fit`. `make test-verdicts` runs many more of the seeded tables."""

import shlex

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import argrad as ag
from argrad.cli import app
from benchmarks import verdicts

pytestmark = pytest.mark.slow

QUICK = ["--method", "squared_error", "--model", "linear"]


def fit(days, target, options="", **features):
    """What the command says of a long table."""
    index = pd.MultiIndex.from_product([days, range(target.shape[1])], names=["day", "item"])
    columns = {name: x.ravel() for name, x in (features | {"profit": target}).items()}
    pd.DataFrame(columns, index).to_csv("past.csv")
    line = "fit past.csv -o m --instance day --item item --target profit --problem top-k --k 2"
    done = CliRunner().invoke(app, shlex.split(f"{line} {options}"), catch_exceptions=False)
    return " ".join(done.output.split())


def test_a_share_of_the_seeded_tables():
    nulls = verdicts.counts(verdicts.NULLS, 12, 0, QUICK)
    assert [own["better"] for own in nulls.values()] == [0] * 6
    assert nulls["leak"]["refused"] == 2
    assert [x["better"] for x in verdicts.counts(verdicts.SIGNALS, 4, 0, QUICK).values()] == [2, 2]


def test_overlapping_returns_of_a_random_walk_are_no_evidence():
    price = 100 * np.exp(np.random.default_rng(0).normal(0, 0.02, (170, 12)).cumsum(axis=0))
    days = pd.date_range("2021-01-01", periods=160, freq="W")
    said = fit(days, price[10:] / price[:-10] - 1, price=price[:-10])
    assert "the latest by 'day'" in said
    assert "so a gap of" in said
    assert said.endswith(
        "No evidence of a difference from least squares, mean costs and blind trees."
    )


def test_noise_with_each_day_twice_is_no_evidence():
    a, b, profit = np.tile(np.random.default_rng(0).random((3, 60, 6)).round(3), (1, 2, 1))
    said = fit(range(120), profit, a=a, b=b)
    assert "60 instances repeat another" in said
    assert "on 12 held-out instances" in said
    assert said.endswith(
        "No evidence of a difference from least squares, mean costs and blind trees."
    )


def test_a_multiple_of_the_target_is_named_until_it_is_ignored_or_confirmed():
    demand, luck = np.random.default_rng(0).uniform(1, 2, (2, 60, 5))
    profit, options = (1000 * demand * luck).round(2), " ".join(QUICK)
    columns = {"demand": demand, "revenue": (1.2 * profit).round(2)}
    with pytest.raises(ag.InputError, match=r"^'revenue' gives.*--ignore revenue.*--known revenue"):
        fit(range(60), profit, f"{options} --known demand", **columns)
    assert "this model 0.00%" not in fit(
        range(60), profit, f"{options} --ignore revenue", **columns
    )
    assert "this model 0.00%" in fit(range(60), profit, f"{options} --known revenue", **columns)


def test_the_saved_model_has_learned_from_the_newest_instances():
    demand, luck = np.random.default_rng(0).random((2, 50, 4))
    shop = np.repeat(np.where(np.arange(50) < 44, "old", "new"), 4).reshape(50, 4)
    columns, layouts, models = {"demand": demand, "shop": shop}, [], []
    for fraction in (0, 0.2):
        said = fit(
            range(50), 5 * demand + luck, f"{' '.join(QUICK)} --test-fraction {fraction}", **columns
        )
        models.append(model := ag.fit.load("m"))
        layouts.append(model.metadata_["argrad table"])
    assert "all 50 instances" in said
    assert "fitted on 40 training instances alone" in said
    assert layouts[0] == layouts[1]
    x = pd.read_csv("past.csv")
    np.testing.assert_array_equal(models[0].predict(x), models[1].predict(x))


@pytest.mark.parametrize(
    "key", ["{shop}7|{date:%Y-%m-%d}", "{date:%Y%m%d}-{shop}", "{shop}_{step}"]
)
def test_the_time_inside_a_key_orders_shuffled_rows(key):
    rng, dates = np.random.default_rng(0), pd.date_range("2023-11-20", periods=60)
    keys = [key.format(shop=x, date=date, step=i) for i, date in enumerate(dates) for x in "NS"]
    walks, order = rng.standard_normal((60, 2, 5)).cumsum(axis=0), rng.permutation(120)
    noise = rng.standard_normal((120, 5))
    said = fit(np.array(keys)[order], walks.reshape(120, 5)[order], " ".join(QUICK), noise=noise)
    assert "the latest by the numbers in 'day'" in said


def test_a_table_that_is_only_sorted_can_be_split_at_random():
    rng, kind = np.random.default_rng(0), np.arange(200) // 50
    profit = rng.standard_normal((4, 6))[kind] + 0.5 * rng.standard_normal((200, 6))
    keys = ["".join(own) for own in rng.choice(list("ghijklmn"), (200, 9))]
    kinds = np.repeat(np.array(list("abcd"))[kind], 6)
    assert "pass --split random" in fit(keys, profit, " ".join(QUICK), kind=kinds)
    said = fit(keys, profit, " ".join([*QUICK, "--split random"]), kind=kinds)
    assert "Better than mean costs" in said
