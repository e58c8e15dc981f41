"""Choose the half-hours of a day to run in, from forecasts of Irish electricity prices.

The data are those of Ifrim, O'Sullivan and Simonis (2012), posed as a knapsack by Mandi et al.
(2020): Data.npz of the repository PredOpt/predopt-benchmarks. Put it in a folder icon_energy, and
set ARGRAD_DATA to the folder above that.
"""

import os
import sys
from pathlib import Path

import numpy as np

import argrad as ag

path = Path(os.environ.get("ARGRAD_DATA", "."), "icon_energy", "Data.npz")
if not path.exists():
    sys.exit(f"{path} is missing.\n\n{__doc__}")
with np.load(path) as archive:
    forecasts = np.concatenate([archive["X_1gtrain"], archive["X_1gtest"]])[:, 1:]
    values = np.concatenate([archive["y_train"], archive["y_test"]]).reshape(-1, 48)
    problem = ag.problems.Knapsack(archive["weights"], capacity=120)

# (days, slots, features), for one model shared by the slots. The last feature is the slot's weight.
features = np.column_stack([forecasts, np.tile(problem.weights, len(values))]).reshape(-1, 48, 9)


def shuffled(seed):
    """650 days to learn from, and 139 to test on."""
    return np.split(np.random.default_rng(seed).permutation(len(values)), [650])


def relative_regret(pred, days):
    best = problem.solve_info(values[days]).objectives
    return (ag.metrics.regret(problem, pred, values[days]) / best).mean()


if __name__ == "__main__":
    seen, test = shuffled(0)
    model = ag.fit.DecisionRegressor(problem).fit(features[seen], values[seen])
    print(model.report(features[test], values[test]))
    print(f"Mean relative regret: {relative_regret(model.predict(features[test]), test):.2%}")
