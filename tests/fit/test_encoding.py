"""DataFrames with text, dates and blanks."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import argrad as ag
from argrad.fit import DecisionRegressor, _blanks, load
from argrad.problems import TopK

LINEAR = {"model": "linear", "method": "squared_error", "epochs": 1, "validation_fraction": 0.6}


def jobs(days=100):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"date": pd.date_range("2024-01-01", periods=days).repeat(6)})
    table["kind"] = rng.choice(["paint", "Weld", None], len(table))
    table["shop"] = [f"s{i}" for i in rng.integers(30, size=len(table))]
    table["order"] = [f"#{i}" for i in table.index]
    table["size"] = pd.Series(rng.integers(5, size=len(table)), dtype="Int64").replace(4, pd.NA)
    mean = (
        3 * (table.kind == "Weld") + 2 * (table.date.dt.day_of_week == 5) + table["size"].fillna(-3)
    )
    return table.assign(profit=mean.astype(float) + rng.normal(0, 0.2, len(table))), mean


def fit(table):
    return DecisionRegressor(TopK(k=2), **LINEAR).fit(table, "profit", groups="date")


@pytest.fixture(scope="module")
def model():
    return fit(jobs()[0])


def test_categories_weekdays_and_blanks_are_learned(model, tmp_path):
    table, mean = jobs()
    np.testing.assert_allclose(model.predict(table), mean.astype(float), atol=0.4)
    model.save(tmp_path / "model")
    np.testing.assert_array_equal(load(tmp_path / "model").predict(table), model.predict(table))


@pytest.mark.parametrize(
    "respelled",
    [
        lambda own: own.assign(date=own.date.dt.strftime("%Y-%m-%d")),
        lambda own: own.assign(date=own.date.dt.strftime("%d/%m/%Y")),
        lambda own: own.assign(date=own.date.dt.date),
        lambda own: own.assign(date=own.date.dt.tz_localize("Asia/Tokyo")),
        lambda own: own.assign(kind=own.kind.astype("category"), size=own["size"].astype(float)),
        lambda own: own.assign(kind=own.kind.str.upper().fillna("") + " "),
        lambda own: own.iloc[:, ::-1].drop(columns="order"),
        lambda own: own.convert_dtypes(dtype_backend="pyarrow"),
        pa.Table.from_pandas,
    ],
)
def test_the_same_table_in_another_form_gives_the_same_model(model, respelled):
    table = jobs()[0]
    other = respelled(table)
    np.testing.assert_allclose(model.predict(other), model.predict(table), atol=1e-5)
    np.testing.assert_allclose(fit(other).predict(other), model.predict(table), atol=1e-4)


def test_a_few_days_are_read_in_the_order_of_day_and_month_that_fit_saw():
    table = jobs()[0]
    written = table.assign(date=table.date.dt.strftime("%d/%m/%Y"))
    model = fit(written)
    np.testing.assert_array_equal(model.predict(written[:36]), model.predict(table[:36]))


def test_a_new_category_lies_between_the_known_ones(model):
    row = jobs()[0][:1]
    low, new, high = (model.predict(row.assign(kind=x))[0] for x in ("paint", "drill", "Weld"))
    assert low + 0.5 < new < high - 0.5


def test_the_means_of_many_categories_do_not_leak_the_target():
    table = jobs()[0]
    rng = np.random.default_rng(0)
    table = table.assign(shop=rng.integers(250, size=600).astype(str), profit=rng.normal(size=600))
    assert fit(table).predict(table).std() < 0.3


def test_text_among_numbers_is_named(model):
    table = jobs()[0].assign(size=lambda own: (own.index / 7).astype(object))
    table.loc[5, "size"] = "n/a"
    with pytest.raises(
        ag.InputError, match=r"'size' .* mostly numbers, but also text such as 'n/a'"
    ):
        fit(table)
    with pytest.raises(ag.InputError, match=r"'size' of X holds 'n/a' in row 5"):
        model.decide(table)


def test_a_blank_becomes_its_conditional_mean():
    rng = np.random.default_rng(0)
    covariance = np.array([[1, 0.7, 0.4], [0.7, 1, -0.1], [0.4, -0.1, 1]])
    x = rng.multivariate_normal(np.zeros(3), covariance, 20_000)
    coefficients = _blanks.imputation(np.where(rng.random(x.shape) < 0.3, np.nan, x))
    rows = np.array([[0, 1.0, -1], [1, 0, 0], [0, 0, 0]])
    _blanks.impute(rows, rows == 0, coefficients)
    first = covariance[0, 1:] @ np.linalg.solve(covariance[1:, 1:], [1, -1])
    np.testing.assert_allclose(rows, [[first, 1, -1], covariance[0], [0, 0, 0]], atol=0.05)
