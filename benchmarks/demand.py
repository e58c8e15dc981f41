"""The realised cost of `DecisionRegressor` on a newsvendor, with its default settings.

    python -m benchmarks.demand yaz bakery intermittent:200

A lost sale costs 9 and a unit of waste 1. The first three quarters of the days train, and a figure
is the mean over the other days and the products. `yaz` and `bakery` are read from $ARGRAD_DATA; the
others are generated, with the number of products after a colon.
"""

import argparse
import os
import time
from pathlib import Path

import numpy as np
import pandas as pd

import argrad as ag

FOLDER = Path(os.environ.get("ARGRAD_DATA", "."))
KINDS = ("intermittent", "trending", "seasonal", "heavy-tailed", "noise")


def calendar(dates):
    """The weekday, and the time of the year and of the month."""
    days = pd.DatetimeIndex(dates)
    turns = 2 * np.pi * np.column_stack([days.dayofyear / 365.25, days.day / 30.44])
    return np.column_stack([np.eye(7)[days.weekday], np.sin(turns), np.cos(turns)])


def yaz():
    days = pd.read_csv(FOLDER / "yaz/yaz_data.csv")
    x = np.column_stack([calendar(days["date"]), days.loc[:, "is_holiday":]])
    return x, pd.read_csv(FOLDER / "yaz/yaz_target.csv").to_numpy(float)


def bakery():
    ids = ["date_short", "shop_no", "product_no"]
    table = pd.read_csv(FOLDER / "bakery/Bakery_dataset.csv.zip").sort_values(ids)
    x = np.column_stack(
        [calendar(table[ids[0]]), table.loc[:, "is_schoolholiday":"promotion_lastweek"]]
    )
    demand = table["demand"].to_numpy().reshape(table[ids[0]].nunique(), -1)
    return x.astype(float).reshape(*demand.shape, -1), demand


def generated(kind, products, days=600):
    """Demand follows the weekday, the weather and promotions, unless it is noise."""
    rng, shape = np.random.default_rng(0), (days, products)
    weekday, weather = np.arange(days) % 7, rng.normal(size=(days, 1))
    promotion = rng.random(shape) < 0.1
    if kind == "seasonal":  # the weather follows the year, and a promotion lasts a week
        weather = 0.3 * weather + 2 * np.sin(2 * np.pi * np.arange(days) / 365)[:, None]
        promotion = promotion[np.arange(days) // 7]
    effects = rng.normal(0, 0.25, (7, 1)) + rng.normal(0, 0.1, (7, products))
    effects = effects[weekday] + 0.5 * promotion + weather * rng.normal(0.15, 0.15, products)
    mean = np.exp(rng.normal(3, 1, products) + effects * (kind != "noise"))
    if kind == "trending":
        mean *= np.exp(rng.normal(rng.normal(1, 0.7, products) / days, 0.015, shape).cumsum(axis=0))
    if kind == "intermittent":
        demand = rng.poisson(mean / 60) * (1 + rng.poisson(2, shape))
    elif kind == "heavy-tailed":
        demand = mean * np.exp(0.35 * rng.standard_t(4, shape).clip(-9, 9))
    else:
        demand = rng.negative_binomial(20, 20 / (20 + mean))
    shared = np.column_stack([np.eye(7)[weekday], weather, rng.normal(size=(days, 3))])
    return np.dstack([shared[:, None].repeat(products, axis=1), promotion]), demand


def measure(name, with_past, develop):
    kind, _, products = name.partition(":")
    public = {"yaz": yaz, "bakery": bakery}
    x, demand = generated(kind, int(products or 20)) if kind in KINDS else public[kind]()
    if develop:
        x, demand = x[: len(x) * 3 // 4], demand[: len(x) * 3 // 4]
    end, began = len(x) * 3 // 4, time.perf_counter()
    x = ag.fit.past_features(demand).beside(x) if with_past else x
    plan = ag.problems.Newsvendor(underage=9, overage=1)
    model = ag.fit.DecisionRegressor(plan).fit(x[:end], demand[:end])
    report, products = model.report(x[end:], demand[end:]), demand.shape[1]
    print(f"{name}: {model.summary_}; {time.perf_counter() - began:.0f} s with the report")
    for rule, cost, change, _, word in report.rows:
        interval = "{:+.2f} [{:+.2f}, {:+.2f}]".format(*np.divide(change, products)) if word else ""
        print(f"  {rule:<20}{cost / products:9.2f}  {interval} {word or ''}", flush=True)
    return model


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["yaz", "bakery", *KINDS])
    parser.add_argument("--no-past", action="store_true", help="no features from past demand")
    parser.add_argument("--develop", action="store_true", help="split the training days alone")
    arguments = parser.parse_args()
    for own in arguments.names:
        measure(own, not arguments.no_past, arguments.develop)
