"""`argrad decide` names a feature far outside all that training saw, and nothing else."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from argrad.cli import app
from argrad.fit import DecisionRegressor
from argrad.problems import TopK

STORED = Path(__file__).parents[1] / "stored"


def days(first, count):
    rng, number = np.random.default_rng(first), np.arange(first, first + count).repeat(3)
    table = pd.DataFrame({"day": np.datetime64("2024-01-01") + number, "job": [*"abc"] * count})
    price, rain = rng.uniform(10, 20, 3 * count).round(2), rng.lognormal(0, 1, 3 * count).round(2)
    return table.assign(
        age=number, price=price, rain=rain, profit=price + rng.normal(0, 3, 3 * count)
    )


def decide(model, table, folder):
    table.to_csv(folder / "new.csv", index=False)
    line = ["decide", str(model), str(folder / "new.csv"), "-o", str(folder / "out.csv"), "--json"]
    return json.loads(CliRunner().invoke(app, line, catch_exceptions=False).stdout)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    days(0, 40).to_csv(folder / "past.csv", index=False)
    options = "--instance day --item job --target profit --problem top-k --k 1 --test-fraction 0"
    options += " --model linear --method squared_error"
    line = ["fit", str(folder / "past.csv"), "-o", str(folder / "m"), *options.split()]
    assert CliRunner().invoke(app, line, catch_exceptions=False).exit_code == 0
    return folder / "m"


@pytest.mark.parametrize("value", [1500.0, -999.0])
def test_a_far_value_is_named_with_its_instance_and_the_range_seen(model, tmp_path, value):
    new, past = days(40, 5), days(0, 40).price
    new.loc[[7, 12], "price"] = value
    found = decide(model, new, tmp_path)
    (one,) = found["outliers"]
    assert "2024-02-12" in one.pop("instance")
    seen = {"low": past.min(), "high": past.max()}
    assert one == {"column": "price", "row": 9, "value": value, "rows": 2} | seen
    assert f"in row 9, but training saw {past.min():g} to {past.max():g}" in found["notes"][-2]


def test_a_trend_new_dates_a_heavy_tail_and_a_mild_excess_are_not_named(model, tmp_path):
    new = days(100, 400)
    new.loc[0, "price"] = 35
    assert decide(model, new, tmp_path)["outliers"] == []


def test_a_model_with_the_first_layout_names_a_gross_value(tmp_path):
    """Its training had demands from 0 to 1."""
    new = pd.DataFrame(
        {"day": "2024-06-01", "job": ["007", "012", "a", "b"], "hours": [3, 5, 4, 2]}
    )
    new = new.assign(weather="sun", demand=[0.5, 3.0, 0.1, 700.0])
    (one,) = decide(STORED / "table.argrad", new, tmp_path)["outliers"]
    assert (one["column"], one["value"], one["rows"]) == ("demand", 700, 1)
    assert -4 < one["low"] < 0
    assert 1 < one["high"] < 5


def test_a_model_with_the_second_layout_has_the_ranges(tmp_path):
    new, stored = days(40, 5), STORED / "table-2.argrad"  # fitted as `model` is, and never remade
    new.loc[4, "price"] = 99
    (one,) = decide(stored, new, tmp_path)["outliers"]
    assert (one["row"], one["high"]) == (6, days(0, 40).price.max())
    assert pd.read_csv(tmp_path / "out.csv").decision[3:6].tolist() == [0, 1, 0]


@pytest.mark.filterwarnings("error")
def test_the_estimator_warns_of_a_gross_value_only():
    x, options = days(0, 40)[["age", "price"]], {"model": "linear", "method": "squared_error"}
    costs = np.random.default_rng(0).random((120, 3))
    fitted = DecisionRegressor(TopK(3, 1), **options, verbose=False).fit(x, costs)
    new = days(40, 60)[["age", "price"]]
    assert fitted.decide(new).shape == (180, 3)
    new.loc[5, "price"] = 1500
    with pytest.warns(UserWarning, match="Feature 'price' is 1500 in row 5"):
        fitted.decide(new)
