"""The realised cost of `argrad fit --problem newsvendor`, beside rules that are written here.

    python -m benchmarks.demand yaz bakery intermittent:200

A lost sale costs 9 and a unit of waste 1. The first three quarters of the days train, and a figure
is the mean over the other days and the products. `yaz` and `bakery` are read from $ARGRAD_DATA; the
others are generated, with the number of products after a colon.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestRegressor
from sklearn.linear_model import RidgeCV
from sklearn.preprocessing import StandardScaler

import argrad as ag

FOLDER = Path(os.environ.get("ARGRAD_DATA", "."))
KINDS = ("intermittent", "trending", "seasonal", "heavy-tailed", "noise")
IDS, RATIO = ["date", "product"], 0.9
OPTIONS = "--target demand --problem newsvendor --underage 9 --overage 1 --known-after 1"


def yaz():
    days, demand = (pd.read_csv(FOLDER / f"yaz/yaz_{x}.csv") for x in ("data", "target"))
    return days.join(demand).melt(list(days), var_name="product", value_name="demand")


def bakery():
    table = pd.read_csv(FOLDER / "bakery/Bakery_dataset.csv.zip", index_col=0)
    shop, product = (table.pop(name).astype(str) for name in ("shop_no", "product_no"))
    return table.rename(columns={"date_short": "date"}).assign(product=product + " at " + shop)


def generated(kind, products, seed, days=600):
    """Demand follows the weekday, the weather and promotions, unless it is noise."""
    rng, shape, day = np.random.default_rng(seed), (days, products), np.arange(days)
    weather, promotion = rng.normal(size=(days, 1)), rng.random(shape) < 0.1
    if kind == "seasonal":  # the weather follows the year, and a promotion lasts a week
        weather = 0.3 * weather + 2 * np.sin(2 * np.pi * day / 365)[:, None]
        promotion = promotion[day // 7]
    effects = rng.normal(0, 0.25, (7, 1)) + rng.normal(0, 0.1, (7, products))
    effects = effects[day % 7] + 0.5 * promotion + weather * rng.normal(0.15, 0.15, products)
    mean = np.exp(rng.normal(3, 1, products) + effects * (kind != "noise"))
    if kind == "trending":
        mean *= np.exp(rng.normal(rng.normal(1, 0.7, products) / days, 0.015, shape).cumsum(axis=0))
    if kind == "intermittent":
        demand = rng.poisson(mean / 60) * (1 + rng.poisson(2, shape))
    elif kind == "heavy-tailed":
        demand = mean * np.exp(0.35 * rng.standard_t(4, shape).clip(-9, 9))
    else:
        demand = rng.negative_binomial(20, 20 / (20 + mean))
    dates = pd.date_range("2020-01-06", periods=days).astype(str)
    index = pd.MultiIndex.from_product([dates, [f"p{i}" for i in range(products)]], names=IDS)
    columns = {"demand": demand, "promotion": promotion, "weather": weather}
    columns |= {f"idle {i}": rng.normal(size=(days, 1)) for i in range(3)}
    cells = {name: np.broadcast_to(own, shape).ravel() for name, own in columns.items()}
    return pd.DataFrame(cells, index).reset_index()


def by_command(table, is_past):
    """The orders for the other rows, and the seconds of `fit`."""
    with tempfile.TemporaryDirectory() as folder:

        def run(words):
            command = [Path(sys.executable).with_name("argrad"), *words.split()]
            subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)

        table[is_past].to_csv(f"{folder}/past.csv", index=False)
        table.to_csv(f"{folder}/all.csv", index=False)
        began = time.perf_counter()
        run(f"fit past.csv -o model --instance date --item product {OPTIONS}")
        seconds = time.perf_counter() - began
        run("decide model all.csv -o orders.csv")
        print(ag.fit.load(f"{folder}/model").summary_)
        orders = pd.read_csv(f"{folder}/orders.csv")[[*IDS, "decision"]]
    return table[~is_past].merge(orders, "left", IDS)["decision"].to_numpy(), seconds


def rules(table, demand, end):
    """Orders from day `end` on, with the same features of past demand."""
    dates = pd.DatetimeIndex(table["date"])
    turns = 2 * np.pi * np.column_stack([dates.day_of_year / 365.25, dates.day / 30.44])
    given = table.drop(columns=["demand", "year"], errors="ignore").select_dtypes(["number", bool])
    given = np.column_stack([np.eye(7)[dates.day_of_week], np.sin(turns), np.cos(turns), given])
    given, past = given.astype(float).reshape(*demand.shape, -1), ag.fit.past_features(demand)
    yield "sample average", np.quantile(demand[:end], RATIO, axis=0)

    ridge, forest = [], []
    usual = np.nanmean(past.values[:end], axis=0)
    x = np.dstack([given, np.where(np.isnan(past.values), usual, past.values)])
    for own, y in zip(x.swapaxes(0, 1), demand[:end].T, strict=True):
        own = StandardScaler().fit(own[:end]).transform(own)
        mean = RidgeCV(np.logspace(-1, 4, 11)).fit(own[:end], y).predict(own)
        ridge.append(mean[end:] + np.quantile(y - mean[:end], RATIO))
        trees = RandomForestRegressor(100, min_samples_leaf=6, max_features=0.3, random_state=0)
        leaves = trees.fit(own[:end], y).apply(own)
        shares = leaves[end:, None] == leaves[:end]
        weights = (shares / shares.sum(axis=1, keepdims=True)).sum(axis=2)
        forest.append([np.quantile(y, RATIO, method="inverted_cdf", weights=w) for w in weights])
    yield "ridge and residuals", np.transpose(ridge)
    yield "forest weights", np.transpose(forest)

    level = x[..., given.shape[2] + past.names.index("mean of 28"), None]
    level = level + 0.1 * demand[:end].mean(axis=0)[:, None]
    x = np.dstack([given, past.values / level, level]).reshape(demand.size, -1)
    y, level, cut = demand.ravel(), level.ravel(), end * demand.shape[1]
    boosting = HistGradientBoostingRegressor("quantile", quantile=RATIO, random_state=0)
    boosting.set_params(learning_rate=0.05, max_iter=400, early_stopping=True)
    boosting.fit(x[:cut], (y / level)[:cut], level[:cut])
    yield "quantile boosting", (boosting.predict(x) * level).reshape(demand.shape)[end:]


def measure(name, seed, develop):
    kind, _, products = name.partition(":")
    public = {"yaz": yaz, "bakery": bakery}
    table = generated(kind, int(products or 20), seed) if kind in KINDS else public[kind]()
    table, days = table.sort_values(IDS), np.unique(table["date"])
    days = days[: len(days) * 3 // 4 if develop else None]
    table, end = table[table["date"].isin(days)], len(days) * 3 // 4
    demand = table["demand"].to_numpy(float).reshape(len(days), -1)

    def costs(orders):
        short = demand[end:] - np.maximum(orders, 0)
        return np.maximum(9 * short, -short).mean(axis=1)

    orders, seconds = by_command(table, table["date"].isin(days[:end]))
    ours = costs(orders.reshape(demand[end:].shape))
    print(f"{name}: {ours.mean():.2f}, fitted in {seconds:.0f} s", flush=True)
    for rule, orders in rules(table, demand, end):
        change = ag.stats.paired_difference(theirs := costs(orders), ours, serial=True)
        interval = "{:+.2f} [{:+.2f}, {:+.2f}]".format(*change[:3])
        print(f"  {rule:<20}{theirs.mean():9.2f}  minus ours {interval}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["yaz", "bakery", *KINDS])
    parser.add_argument("--seed", type=int, default=1, help="of the generated demand")
    parser.add_argument("--develop", action="store_true", help="split the training days alone")
    arguments = parser.parse_args()
    for own in arguments.names:
        measure(own, arguments.seed, arguments.develop)
