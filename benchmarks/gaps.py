"""DecisionRegressor on tables with new items each day, blank cells and unknown outcomes.

    python -m benchmarks.gaps [--only FAMILY|energy|report|rows] [--seeds N]

The regret is always that on the true values, all of which the benchmark knows. Times are CPU
seconds. The energy data are read from ARGRAD_DATA.
"""

import argparse
import itertools
import resource
import runpy
import time
from functools import partial

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.model_selection import GridSearchCV

import argrad as ag
from benchmarks.regret import EXAMPLES, OURS, least_squares, show

DAYS, TEST_DAYS, BLANK, UNKNOWN = 150, 300, 0.3, 0.4
FIRST_SEED = 10  # of the families: lower ones served to develop the estimator
TOP, KNAPSACK = ag.problems.TopK(k=10), ag.problems.Knapsack(capacity=60)

# The mean value of an item, from six correlated features, the effect of a category and its hours.
FAMILIES = {
    "linear": (TOP, lambda x, kind, _: 10 + x @ [2, -1, 1, 0.5, 0, 0] + kind),
    "smooth": (
        TOP,
        lambda x, kind, _: 10 + 3 * np.sin(x[:, 0] * x[:, 1]) - x[:, 2] ** 2 + x[:, 3] + kind,
    ),
    "steps": (
        TOP,
        lambda x, kind, _: (
            10
            + 4 * (x[:, 0] > 0.5) * (x[:, 1] < 0)
            + 3 * (abs(x[:, 2]) < 0.5)
            + kind * (x[:, 3] > 0)
        ),
    ),
    "rates": (
        KNAPSACK,
        lambda x, kind, hours: hours * np.exp(0.4 * x[:, 0] - 0.3 * x[:, 1] * x[:, 2] + 0.2 * kind),
    ),
    "fees": (
        KNAPSACK,
        lambda x, kind, hours: 4 + hours * (2 + np.tanh(x[:, 0] + x[:, 1])) + abs(x[:, 2]) + kind,
    ),
}
LINEAR = {"model": "linear", "method": "squared_error", "validation_fraction": 0.5}
TRUTHS = {
    "no signal": lambda x: 0,
    "linear": lambda x: x[..., 1] + 0.5 * x[..., 0],
    "curved": lambda x: x[..., 1] + 2 * np.sin(2 * x[..., 0]),
    "a cliff where little is observed": lambda x: -x[..., 0] + 3 * np.minimum(x[..., 0] + 0.3, 0),
}
# By what a past policy ranked the items: a feature, the unforeseeable part of the value, and noise.
POLICIES = {
    "at random": lambda x, luck, noise: noise,
    "a feature, with much noise": lambda x, luck, noise: x + 2 * noise,
    "a feature, with some noise": lambda x, luck, noise: x + noise,
    "a feature alone": lambda x, luck, noise: x,
    "a feature, and what no feature shows": lambda x, luck, noise: x + luck + 2 * noise,
}


def orders(family, seed, days):
    """A table with gaps, and the true values. What looked worse is more often unknown."""
    rng = np.random.default_rng(seed)
    day = np.arange(days).repeat(rng.integers(20, 201, days))
    x = rng.standard_normal((len(day), 8)) @ np.r_[np.eye(6), rng.normal(0, 0.7, (2, 6))]
    x /= x.std(axis=0)
    kind, hours = rng.integers(5, size=len(day)), rng.integers(1, 13, len(day))
    mean = FAMILIES[family][1](x, rng.standard_normal(5)[kind], hours)
    values = mean * rng.uniform(0.6, 1.4, len(day))
    table = pd.DataFrame(x).add_prefix("x").assign(kind=np.array([*"abcde"])[kind])
    table = table.mask(rng.random(table.shape) < BLANK)
    looks = table.x0.fillna(0) + 2 * rng.standard_normal(len(day))
    table["value"] = np.where(looks < looks.quantile(UNKNOWN), np.nan, values)
    dates = pd.Timestamp("2024-01-01") + pd.to_timedelta(day, "D")
    return table.assign(date=dates, hours=hours), values


def tuned_boosting(x, y, x_test):
    """On the observed rows, with its own handling of blanks and categories."""
    trees = HistGradientBoostingRegressor(max_iter=500, early_stopping=True, random_state=0)
    grid = {"max_leaf_nodes": [6, 31], "learning_rate": [0.05, 0.1]}
    is_seen = ~np.isnan(y)
    return GridSearchCV(trees, grid, cv=3).fit(x[is_seen], y[is_seen]).predict(x_test)


def fit_orders(family, table, **settings):
    problem = FAMILIES[family][0]
    data = {"weights": "hours"} if problem is KNAPSACK else {}
    model = ag.fit.DecisionRegressor(problem, verbose=False, **settings)
    return model.fit(table, "value", groups="date", **data)


def ragged(family, seed):
    table, values = orders(family, seed, DAYS + TEST_DAYS)
    is_past = table.date < table.date.unique()[DAYS]
    past, new, values = table[is_past], table[~is_past].drop(columns="value"), values[~is_past]
    began, problem = time.process_time(), FAMILIES[family][0]
    decisions = {OURS: fit_orders(family, past).decide(new)}
    seconds = {OURS: time.process_time() - began}

    data = {"weights": new.hours.to_numpy()} if problem is KNAPSACK else {}
    offsets = np.r_[0, new.groupby("date").size().cumsum()]
    batch = ag.problems.Batch.from_offsets(problem, offsets, **data)
    x = table.drop(columns=["date", "value"]).astype({"kind": "category"})
    regress = partial(tuned_boosting, x[is_past], x_test=x[~is_past])
    decisions["boosted trees"] = batch.solve(regress(past.value))
    if data:
        rates = regress(past.value / past.hours)
        decisions["boosted trees on value / hours"] = batch.solve(rates * data["weights"])
    best = batch.solve(values) @ values
    return {name: 1 - w @ values / best for name, w in decisions.items()}, seconds


def energy(seed, policy):
    """The past policy packed noisy values: those of the price forecast, or the true ones."""
    example = runpy.run_path(str(EXAMPLES / "energy_knapsack.py"))
    problem, (seen, test) = example["problem"], example["shuffled"](seed)
    x, values, x_test = (
        example["features"][seen],
        example["values"][seen],
        example["features"][test],
    )
    belief = x[..., 6] * problem.weights if policy == "forecast" else values
    chosen = problem.solve(belief * np.random.default_rng(seed).lognormal(0, 0.3, values.shape)) > 0
    began, model = time.process_time(), ag.fit.DecisionRegressor(problem, verbose=False)
    predictions = {OURS: model.fit(x, np.where(chosen, values, np.nan)).predict(x_test)}
    seconds = {OURS: time.process_time() - began}
    rows, y, test_rows = x[chosen], values[chosen], x_test.reshape(-1, 9)
    predictions["least squares without the weight"] = least_squares(
        rows[:, :-1], y, test_rows[:, :-1]
    )
    for title, regress in {"least squares": least_squares, "boosted trees": tuned_boosting}.items():
        predictions[title] = regress(rows, y, test_rows)
        prices = regress(rows, y / rows[:, -1], test_rows)
        predictions[f"{title} on value / weight"] = prices * test_rows[:, -1]
    regret = example["relative_regret"]
    return {name: regret(own.reshape(-1, 48), test) for name, own in predictions.items()}, seconds


def logged(rng, days, truth, policy):
    """Features, the values of the 10 of 25 items that a policy took, and all values."""
    x, (luck, noise) = rng.standard_normal((days, 25, 3)), rng.standard_normal((2, days, 25))
    values, looks = 10 + TRUTHS[truth](x) + 2 * luck, POLICIES[policy](x[..., 0], luck, noise)
    return x, np.where(looks >= np.sort(looks)[:, [-10]], values, np.nan), values


def honesty(policy, seeds):
    """What reports on 200 days say of the gain over the mean costs, which pick at random."""
    lines = []
    for seed, (truth, _) in enumerate(itertools.product(TRUTHS, seeds)):
        draw = partial(logged, np.random.default_rng(seed), truth=truth, policy=policy)
        model = ag.fit.DecisionRegressor(ag.problems.TopK(k=5), **LINEAR).fit(*draw(100)[:2])
        x, _, values = draw(3000)
        gain = (model.decide(x) * values).sum(axis=1).mean() - 5 * values.mean()
        for _ in range(5):
            _, _, change, _, word = model.report(*draw(200)[:2]).rows[2]
            if change is None or change.value or abs(gain) > 0.1:  # else it chose the mean costs
                is_covered = np.nan if change is None else change.low <= gain <= change.high
                lines.append((change is None, is_covered, word == "better" and gain < 0.1))
    refused, covered, wrong = pd.DataFrame(lines, dtype=float).mean()
    row = f"| {policy} | {len(lines)} | {refused:.0%} | {covered:.0%} | {wrong:.0%} |"
    print(row.replace("nan%", ""), flush=True)


def million_rows():
    """The peak is that of the whole process, so run this part alone."""
    for family in ("smooth", "rates"):
        table, _ = orders(family, 0, 9100)
        began, model = time.perf_counter(), fit_orders(family, table)
        seconds, usage = time.perf_counter() - began, resource.getrusage(resource.RUSAGE_SELF)
        print(
            f"{family}: {len(table):,} rows in {seconds:.0f} s of wall time, with a peak of "
            f"{usage.ru_maxrss / 1024:.0f} MB. It chose {model.summary_}.",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=[*FAMILIES, "energy", "report", "rows"])
    parser.add_argument("--seeds", type=int, default=5)
    arguments = parser.parse_args()
    seeds = range(arguments.seeds)
    for name in [arguments.only] if arguments.only else ["rows", *FAMILIES, "energy", "report"]:
        if name == "rows":
            million_rows()
        elif name == "report":
            print("\n| past policy | reports | no figure | intervals that cover | wrongly better |")
            print("|---|--:|--:|--:|--:|")
            for policy in POLICIES:
                honesty(policy, seeds)
        elif name == "energy":
            for policy in ("forecast", "true values"):
                show(f"Energy, after a policy on the {policy}", [energy(i, policy) for i in seeds])
        else:
            show(name, [ragged(name, FIRST_SEED + seed) for seed in seeds])


if __name__ == "__main__":
    main()
