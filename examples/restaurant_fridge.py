"""Thaw portions of seven ingredients for tomorrow, which must all fit in one fridge.

The demand is that of the restaurant YAZ in Stuttgart: yaz_data.csv and yaz_target.csv of the
repository d3group/ddop. Put them in a folder yaz, and set ARGRAD_DATA to the folder above that.
The prices and the fridge are made up, and the day's weather stands in for its forecast.
"""

import os
import sys
from pathlib import Path

import numpy as np
import pandas as pd

import argrad as ag

SEEN, FRIDGE = 573, 48.0  # days; litres
LITRES = pd.Series(
    {"calamari": 0.3, "fish": 0.5, "shrimp": 0.2, "chicken": 0.4, "koefte": 0.15, "lamb": 0.25}
    | {"steak": 0.5}
)
plan = ag.problems.Newsvendor(underage=9, overage=1, weights=LITRES, capacity=FRIDGE, integer=True)

folder = Path(os.environ.get("ARGRAD_DATA", "."), "yaz")
if not folder.exists():
    sys.exit(f"{folder} is missing.\n\n{__doc__}")
days = pd.read_csv(folder / "yaz_data.csv", index_col="date").drop(columns=["month", "year"])
demand = pd.read_csv(folder / "yaz_target.csv")[LITRES.index]

# (days, ingredients, features): the calendar and the weather, and each ingredient's earlier demand.
shared = pd.get_dummies(days).to_numpy(float)[:, None].repeat(len(LITRES), axis=1)
features = np.dstack([shared, ag.fit.past_features(demand, known_after=1).values])


def fit(**settings):
    model = ag.fit.DecisionRegressor(plan, split="time", **settings)
    return model.fit(features[:SEEN], demand[:SEEN])


def costs(model):
    """Of each held-out day: with the fridge in the solve, and with free orders scaled to fit it."""
    scenarios, sold = model.scenarios(features[SEEN:]), demand[SEEN:].to_numpy()
    free = plan.solve(scenarios, capacity=np.inf)
    scaled = np.floor(free / np.maximum(free @ plan.weights / FRIDGE, 1)[:, None])
    return plan.objective(plan.solve(scenarios), sold), plan.objective(scaled, sold)


if __name__ == "__main__":
    model = fit()
    print(model.report(features[SEEN:], demand[SEEN:]))
    change, low, high = ag.stats.paired_difference(*costs(model))[:3]
    print(f"Against scaling all orders down to fit: {change:+.2f} [{low:+.2f}, {high:+.2f}] a day.")
    print(f"Portions for {days.index[-1]}:\n{model.decide(features[-1:])}")
