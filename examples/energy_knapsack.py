"""Choose the half-hours of a day to run in, from forecasts of Irish electricity prices.

The data are those of Ifrim, O'Sullivan and Simonis (2012), posed as a knapsack by Mandi et al.
(2020): Data.npz of the repository PredOpt/predopt-benchmarks. Put it in a folder icon_energy, and
set ARGRAD_DATA to the folder above that.
"""

import os
import sys
from pathlib import Path

import numpy as np
import torch
from torch.utils.data import DataLoader

import argrad as ag

SHUFFLES, EPOCHS, CAPACITY = 5, 20, 120

path = Path(os.environ.get("ARGRAD_DATA", "."), "icon_energy", "Data.npz")
if not path.exists():
    sys.exit(f"{path} is missing.\n\n{__doc__}")
with np.load(path) as archive:
    features = np.concatenate([archive["X_1gtrain"], archive["X_1gtest"]])[:, 1:].reshape(-1, 48, 8)
    values = np.concatenate([archive["y_train"], archive["y_test"]]).reshape(-1, 48)
    problem = ag.problems.Knapsack(archive["weights"], CAPACITY)

dbb, spo_plus = ag.layers.DBB(problem), ag.losses.SPOPlus(problem)
LOSSES = {
    "DBB": lambda pred, c, w, z: ((dbb(pred) * c).sum(1, keepdim=True) - z).abs().mean(),
    "SPO+": lambda pred, c, w, z: spo_plus(pred, c, w),
}


def split(seed):
    """550, 100 and 139 days, scaled by the first 550 alone."""
    parts = np.split(np.random.default_rng(seed).permutation(len(values)), [550, 650])
    x = (features - features[parts[0]].mean((0, 1))) / features[parts[0]].std((0, 1))
    c = values / values[parts[0]].std()
    return [ag.data.DecisionDataset(problem, x[days], c[days]) for days in parts]


def relative_regret(model, dataset):
    pred = model(torch.tensor(dataset.features)).squeeze(-1).detach().numpy()
    regret = ag.metrics.regret(problem, pred, dataset.costs, dataset.solutions)
    return (regret / dataset.objectives[:, 0]).mean()


def least_squares(training):
    """One linear model, shared by the 48 slots."""
    inputs = np.column_stack([training.features.reshape(-1, 8), np.ones(training.costs.size)])
    fitted = torch.tensor(np.linalg.lstsq(inputs, training.costs.ravel())[0])
    model = torch.nn.Linear(8, 1)
    model.load_state_dict({"weight": fitted[None, :-1], "bias": fitted[-1:]})
    return model


def train(loss_of, training, validation):
    """Start from least squares, and keep the epoch that is best on the validation days."""
    model = least_squares(training)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.05)
    checkpoints = []
    for _epoch in range(EPOCHS):
        for x, c, w, z in DataLoader(training, batch_size=32, shuffle=True):
            optimizer.zero_grad()
            loss_of(model(x).squeeze(-1), c, w, z).backward()
            optimizer.step()
        state = {name: tensor.clone() for name, tensor in model.state_dict().items()}
        checkpoints.append((relative_regret(model, validation), state))
    model.load_state_dict(min(checkpoints, key=lambda checkpoint: checkpoint[0])[1])
    return model


regrets = {name: [] for name in ("least squares", *LOSSES)}
for seed in range(SHUFFLES):
    torch.manual_seed(seed)
    training, validation, test = split(seed)
    regrets["least squares"].append(relative_regret(least_squares(training), test))
    for name, loss_of in LOSSES.items():
        regrets[name].append(relative_regret(train(loss_of, training, validation), test))

print(f"Mean relative regret on the test days, over {SHUFFLES} shuffles:")
for name, own in regrets.items():
    print(f"{name:>14}: {np.mean(own):6.2%}  (from {min(own):.2%} to {max(own):.2%})")
