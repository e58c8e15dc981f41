"""Choose a route across downtown Los Angeles, from the weather, the hour and earlier travel times.

The data are from Uber Movement, as prepared by Kallus and Mao for Stochastic Optimization Forests:
X_halfyear.csv, Y_halfyear.csv and A_downtwon_1221to1256.csv of the repository
CausalML/StochOptForest. Put them in a folder uber_la, and set ARGRAD_DATA to the folder above that.
"""

import os
import sys
from pathlib import Path

import numpy as np
import torch
from torch.utils.data import DataLoader

import argrad as ag

PERIODS, EPOCHS, PENALTIES, STEPS = 5, 15, np.logspace(0, 5, 11), (0.01, 0.1)

folder = Path(os.environ.get("ARGRAD_DATA", "."), "uber_la")
if not folder.exists():
    sys.exit(f"{folder} is missing.\n\n{__doc__}")
incidence, table, seconds = (
    np.loadtxt(folder / f"{name}.csv", dtype, delimiter=",", skiprows=1)
    for name, dtype in [("A_downtwon_1221to1256", int), ("X_halfyear", str), ("Y_halfyear", float)]
)
arcs = np.column_stack([incidence.argmin(0), incidence.argmax(0)])
arcs[84, 0] = 37  # the matrix lacks this arc's tail
problem = ag.problems.ShortestPath(arcs, source=0, target=37)

# 110, 37 and 37 days in order of time, scaled by the first 110 alone.
parts = np.split(np.arange(len(table)), [110 * PERIODS, 147 * PERIODS])
period, weekday = (table[:, [j]] == np.unique(table[:, j]) for j in (0, 5))
features = np.hstack([period, weekday, np.delete(table, [0, 5, 6], axis=1).astype(float)])
features = (features - features[parts[0]].mean(0)) / features[parts[0]].std(0)
training, validation, test = (
    ag.data.DecisionDataset(problem, features[rows], seconds[rows]) for rows in parts
)

dbb, spo_plus = ag.layers.DBB(problem), ag.losses.SPOPlus(problem)
LOSSES = {
    "DBB": lambda pred, c, w: (dbb(pred) * c).sum(1).mean(),
    "SPO+": lambda pred, c, w: spo_plus(pred, c, w),
}


def daily_regret(model, dataset):
    """Seconds lost on a trip. The trips of a day are alike, so the day is the unit of the test."""
    weight, bias = (np.asarray(x) for x in model)
    regret = ag.metrics.regret(problem, dataset.features @ weight + bias, dataset.costs)
    return regret.reshape(-1, PERIODS).mean(1)


def best(models):
    return min(models, key=lambda model: daily_regret(model, validation).mean())


def ridge(penalty):
    x, mean = training.features.astype(float), training.costs.mean(0)
    gram = x.T @ x + penalty * np.eye(x.shape[1])
    return np.linalg.solve(gram, x.T @ (training.costs - mean)), mean


def epochs(loss_of, start):
    """The model after each epoch, for each step size."""
    for step in STEPS:
        torch.manual_seed(0)
        weight, bias = (torch.tensor(x, dtype=torch.float32, requires_grad=True) for x in start)
        optimizer = torch.optim.Adam([weight, bias], lr=step)
        for _epoch in range(EPOCHS):
            for x, c, w, _z in DataLoader(training, batch_size=32, shuffle=True):
                optimizer.zero_grad()
                loss_of(x @ weight + bias, c, w).backward()
                optimizer.step()
            yield weight.detach().clone(), bias.detach().clone()


models = {"mean times": (np.zeros((features.shape[1], len(arcs))), training.costs.mean(0))}
models["ridge"] = best(map(ridge, PENALTIES))
models |= {name: best(epochs(loss_of, models["ridge"])) for name, loss_of in LOSSES.items()}
regrets = {name: daily_regret(model, test) for name, model in models.items()}

print(f"Seconds lost on a trip of {test.objectives.mean():.0f}, over the 37 test days:")
print(f"{'':>10}  regret  less that of ridge (95% interval)")
for name, own in regrets.items():
    change, low, high, _ = ag.stats.paired_difference(own, regrets["ridge"])
    versus = "" if name == "ridge" else f"{change:+5.1f} ({low:+.1f} to {high:+.1f})"
    print(f"{name:>10}  {own.mean():6.1f}  {versus}")
