"""How often `argrad fit` or `backtest` calls a model better than the mean costs, on seeded tables.

In the null tables nothing can be learned, and at most 5% may be called better. The others have a
plain signal, and at least 90% must be. The exit status is 1 if either is missed.
"""

import argparse
import itertools
import json
import re
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
from typer.testing import CliRunner

import argrad as ag
from argrad.cli import app

MOST_FALSE, LEAST_FOUND = 0.05, 0.9
NULLS = ("noise", "random walk", "overlapping windows", "trend", "copies", "leak")
SIGNALS = ("signal", "signal in a series")
LEAKS = {
    "multiple": lambda y, x: 1.2 * y,
    "rounding": lambda y, x: np.round(2 * y / y.std()),
    "monotone": lambda y, x: -np.arctan((y - y.mean()) / y.std()),
    "per item": lambda y, x: y * np.linspace(-2, 3.3, y.shape[1]),
    "sum": lambda y, x: y + 3 * y.std() * x,
    "product": lambda y, x: y / np.exp(x / x.std()),
}


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def autoregressive(shocks, persistence):
    series = shocks.copy()
    for t in range(1, len(series)):
        series[t] += persistence * series[t - 1]
    return series


def draw(kind, rng, moments, shops, items):
    """Outcomes of shape (moments, shops, items), and two features of that shape."""
    shape, tails = (moments, shops, items), pick(rng, 100, 100, 3)

    def noise(steps=moments):
        """The shops of one moment share half of it."""
        own, shared = (rng.standard_t(tails, (steps, n, items)) for n in (shops, 1))
        return (own + shared) / np.sqrt(2)

    a, b = rng.standard_normal((2, *shape))
    if kind == "random walk":
        y, a, b = (noise().cumsum(axis=0) for _ in range(3))
        y = y + pick(rng, 0, 2) * noise()
    elif kind == "overlapping windows":
        window = pick(rng, 3, 5, 10, 20)
        price = noise(moments + 2 * window).cumsum(axis=0)
        a = price[window:-window]
        y, b = price[2 * window :] - a, a - price[: -2 * window]
    elif kind == "trend":
        time = np.linspace(-1, 1, moments)[:, None, None] ** pick(rng, 1, 1, 3)
        slopes = pick(rng, 1, 3, 10) * rng.standard_normal(items)
        y = slopes * time + noise()
        a = pick(rng, slopes, np.ones(items)) * time + pick(rng, 0.01, 0.3) * a
    elif kind == "signal":
        y = pick(rng, 1.5 * a, 1.5 * a - b, 2 * np.tanh(2 * a) + a * b / 2) + noise()
    elif kind == "signal in a series":
        a = autoregressive(a, pick(rng, 0.3, 0.6))
        y = 2 * a + autoregressive(noise(), 0.6) + 0.05 * noise().cumsum(axis=0)
    else:
        y = noise()
    y = y + pick(rng, 0, 0.3) * rng.standard_normal(items)
    if kind == "copies":
        times = pick(rng, 2, 3, 5)
        first = np.arange(moments) // times
        first = pick(rng, first, np.arange(moments) % (moments // times), rng.permutation(first))
        y, a, b = y[first], a[first], b[first]
        y = pick(
            rng, y, y + 0.02 * noise(), np.where(rng.random((moments, 1, 1)) < 0.5, y.round(1), y)
        )
        a, b = pick(rng, (a, b), (a + 0.02 * noise(), b), (a, noise()))
    return y, a, b


def ids(rng, moments, shops):
    """The columns that name the instances, the options for them, and whether they show the time."""
    days, steps = pd.date_range("2019-03-13", periods=moments), np.arange(moments)
    weeks, months = (pd.date_range("2005-03-07", periods=moments, freq=x) for x in ("W-MON", "MS"))
    opaque = [f"{x:x}z" for x in rng.choice(10**9, moments, replace=False)]
    columns, names = pick(
        rng,
        ({"date": days}, ["date"]),
        ({"when": days.strftime(pick(rng, "%d/%m/%Y", "%d %B %Y"))}, ["when"]),
        ({"period": months.strftime(pick(rng, "%b-%Y", "%Y-%m"))}, ["period"]),
        ({"week": weeks.strftime("%G-W%V")}, ["week"]),
        ({(name := pick(rng, "day", "t", "case")): steps}, [name]),
        ({"week": 1 + steps % 52, "year": 2015 + steps // 52}, ["week", "year"]),
        ({"key": opaque, "booked": days}, ["key"]),
        ({"key": opaque}, ["key"]),
    )
    frame = pd.DataFrame(columns).iloc[np.repeat(steps, shops)].reset_index(drop=True)
    if shops > 1:
        frame["shop"], names = np.tile(np.arange(shops), moments), ["shop", *names]
    return frame, [x for name in names for x in ("--instance", name)], list(columns) != ["key"]


def problem(rng):
    """Its items, as tuples of names, and its options."""
    count = pick(rng, 3, 6, 10)
    names, arcs = (
        [(f"i{i}",) for i in range(count)],
        ["sa", "sb", "ac", "ad", "bc", "bd", "cz", "dz"],
    )
    items, options = pick(
        rng,
        (names, f"top-k --k {1 + count // 4}"),
        (names, f"top-k --k {count // 2} --sense min"),
        (names, f"knapsack --weight 2 --capacity {count}"),
        (list(itertools.product("pqr", "xyz")), "assignment"),
        (list(map(tuple, arcs)), "shortest-path --source s --sink z"),
    )
    return items, ["--problem", *options.split()]


def table(kind, seed):
    """A table, and the options that fit it."""
    rng = np.random.default_rng([seed, (*NULLS, *SIGNALS).index(kind)])
    (items, options), shops = problem(rng), pick(rng, 1, 1, 1, 3)
    moments = pick(rng, 200, 300) if kind in SIGNALS else pick(rng, 40, 80, 150, 250)
    moments = moments if shops == 1 else min(moments, 200 if kind in SIGNALS else 100)
    y, a, b = (x.reshape(-1, len(items)) for x in draw(kind, rng, moments, shops, len(items)))
    y = pick(rng, 1e-3, 1, 1e3) * (y - y.min() + 1 if "shortest-path" in options else y + 5)
    values = {"y": y, "a": a, "b": b}
    if kind == "leak":
        leak = pick(rng, *LEAKS)
        values["later"] = LEAKS[leak](y, a)
        values["a"] = np.exp(a / a.std()) if leak == "product" else a
    frame, instance, shows_time = ids(rng, moments, shops)
    if is_long := rng.random() < 0.6:
        ends = [f"end{i}" for i in range(len(items[0]))]
        frame = frame.merge(pd.DataFrame(items, columns=ends), how="cross")
        frame = frame.assign(**{name: own.ravel() for name, own in values.items()})
        options += [x for end in ends for x in ("--item", end)]
    else:
        for name, own in values.items():
            frame[["_".join([name, *item]) for item in items]] = own
    options += ["--target", "y" if is_long else "y" + "_*" * len(items[0])]
    rows = np.arange(len(frame))
    order = pick(rng, rows, rows[::-1], rng.permutation(rows) if shows_time else rows)
    return frame.iloc[order], instance + options


def verdict(frame, options, command):
    """The word for the mean costs, or "refused" if the fit names the column that leaks."""
    with tempfile.TemporaryDirectory() as folder:
        frame.to_csv(path := Path(folder, "table.csv"), index=False)
        words = [command, str(path), "--json", *options]
        words += ["-o", str(Path(folder, "model"))] * (command == "fit")
        try:
            done = CliRunner().invoke(app, words, catch_exceptions=False)
        except ag.InputError as error:
            if "'later" in str(error) and "the target away" in str(error):
                return "refused"
            if re.search("needs the instances' order|^No period has", str(error)):
                return "no backtest"
            raise
    rows = json.loads(done.stdout)["tables"]["report"]["rows"]
    return next(row["this model is"] for row in rows if row["model"] == "mean costs")


def counts(kinds, number, seed, options=(), command="fit"):
    """Of each verdict for each kind, on `number` tables in all."""
    found = {kind: Counter() for kind in kinds}
    for i, kind in zip(range(number), itertools.cycle(kinds), strict=False):
        frame, own = table(kind, 1000 * seed + i)
        found[kind][verdict(frame, [*own, *options], command)] += 1
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=8)
    parser.add_argument(
        "--tables", type=int, nargs=2, default=(200, 50), metavar=("NULL", "SIGNAL")
    )
    parser.add_argument("--command", choices=("fit", "backtest"), default="fit")
    (arguments, options), shares = parser.parse_known_args(), []  # the others go to the command
    words = ("better", "no evidence", "worse", "refused", "no backtest")
    ag.set_threads(1)
    print(f"| tables | {' | '.join(words)} |\n|---|{'--:|' * len(words)}")
    for kinds, number in zip((NULLS, SIGNALS), arguments.tables, strict=True):
        found = counts(kinds, number, arguments.seed, options, arguments.command)
        for kind, own in found.items():
            print(f"| {kind} | {' | '.join(str(own[word]) for word in words)} |", flush=True)
        every = sum(found.values(), Counter())
        shares.append(every["better"] / (number - every["no backtest"]))
    print(f"\nBetter than the mean costs: {shares[0]:.1%} of nulls, {shares[1]:.0%} of signals.")
    sys.exit(shares[0] > MOST_FALSE or shares[1] < LEAST_FOUND)


if __name__ == "__main__":
    main()
