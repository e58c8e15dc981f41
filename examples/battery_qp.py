"""Charge and discharge a battery over a day, from forecasts of its prices (Donti et al., 2017).

The days are simulated: prices are a nonlinear function of the features, with rare spikes, so a
linear model cannot be right everywhere. Trained through the QP, it learns where to be right. The
two-stage baselines fit the prices alone, and the network among them shows what a better model buys.
"""

import numpy as np
import torch
from torch.utils.data import DataLoader, TensorDataset

import argrad as ag

HOURS, FEATURES, TRAINING_DAYS, HELD_OUT_DAYS, EPOCHS = 24, 5, 1000, 1000, 20
CAPACITY, WEAR, RESERVE = 4.0, 0.2, 0.02

# x is the energy bought in each hour. The battery starts and ends half full, and would stay so.
running_sum = torch.ones(HOURS, HOURS).tril()
Q = WEAR * torch.eye(HOURS) + RESERVE * running_sum.T @ running_sum
LIMITS = {
    "A_ub": torch.cat([running_sum[:-1], -running_sum[:-1]]),
    "b_ub": CAPACITY / 2,
    "A_eq": running_sum[-1:],
    "b_eq": 0.0,
    "lower": -1.0,
    "upper": 1.0,
}


def cost(forecast, prices):
    """What each day costs at its true prices, on the plan that is best for the forecast."""
    x = ag.argmin.qp(Q, forecast, **LIMITS)
    return ((prices + x @ Q / 2) * x).sum(1)


def simulate(days):
    features, hours = torch.randn(days, FEATURES), torch.arange(HOURS) * 2 * torch.pi / HOURS
    waves = torch.cos(hours * torch.randint(1, 4, (FEATURES, 1)) + 6 * torch.rand(FEATURES, 1))
    demand = 0.5 * features @ waves - 0.4 * torch.cos(2 * hours)
    spikes = 5 * (torch.rand(days, HOURS) < 0.01)
    return features, demand.exp() * (1 + 0.2 * torch.randn(days, HOURS)) + spikes


def fit(model, loss, rate=0.02):
    optimizer = torch.optim.Adam(model.parameters(), lr=rate)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, EPOCHS)
    for _epoch in range(EPOCHS):
        for x, c in DataLoader(training, batch_size=50, shuffle=True):
            optimizer.zero_grad()
            loss(model(x), c).mean().backward()
            optimizer.step()
        schedule.step()
    return model


def least_squares():
    x, c = training.tensors
    weights = torch.linalg.lstsq(torch.column_stack([x, torch.ones(len(x))]), c).solution
    model = torch.nn.Linear(FEATURES, HOURS)
    model.load_state_dict({"weight": weights[:-1].T, "bias": weights[-1]})
    return model


def network():
    layers = torch.nn.Linear(FEATURES, 64), torch.nn.ReLU(), torch.nn.Linear(64, HOURS)
    return torch.nn.Sequential(*layers)


torch.manual_seed(0)
features, prices = simulate(TRAINING_DAYS + HELD_OUT_DAYS)
training = TensorDataset(features[:TRAINING_DAYS], prices[:TRAINING_DAYS])
features, prices = features[TRAINING_DAYS:], prices[TRAINING_DAYS:]
models = {
    "linear, least squares": least_squares(),
    "linear, absolute error": fit(least_squares(), torch.nn.functional.l1_loss),
    "linear, end to end": fit(least_squares(), cost),
    "network, squared error": fit(network(), torch.nn.functional.mse_loss),
}
with torch.no_grad():
    best = cost(prices, prices)
    regrets = {name: (cost(m(features), prices) - best).numpy() for name, m in models.items()}

print(f"With perfect foresight the battery earns {-best.mean():.2f} a day. Held-out regret a day:")
for name, regret in regrets.items():
    line = f"{name:24}{np.mean(regret):.3f}"
    if name != "linear, end to end":
        change = ag.stats.paired_difference(regrets["linear, end to end"], regret)
        line += "   end to end less this: {:+.3f}, 95% interval [{:+.3f}, {:+.3f}]".format(
            *change[:3]
        )
    print(line)
