"""Schedule a day's generation before its load is known (Donti, Amos and Kolter, 2017).

A network forecasts each hour's load as a Gaussian. The schedule minimises the expected cost under
ramping limits, by sequential quadratic programming, and the network trains through the last QP.

The data are PJM's, as prepared by the authors: both files pjm_load_data_*.txt of the repository
locuslab/e2e-model-learning. Put them in a folder pjm_load, and set ARGRAD_DATA to the one above.
"""

import os
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from pandas.tseries.holiday import USFederalHolidayCalendar

import argrad as ag

HOURS, SHORTAGE, SURPLUS, RAMP = 24, 50.0, 0.5, 0.4
NORMAL = torch.distributions.Normal(0.0, 1.0)
CHANGES = torch.eye(HOURS).diff(dim=0)
RAMPING = {"A_ub": torch.cat([CHANGES, -CHANGES]), "b_ub": RAMP}


def cost(generation, load):
    """The task loss of each day."""
    excess = generation - load
    return (SHORTAGE * (-excess).relu() + SURPLUS * excess.relu() + excess**2 / 2).mean(1)


def newton_step(generation, mean, deviation):
    """Minimise the second-order expansion of the expected cost around this schedule."""
    score = (generation - mean) / deviation
    slope = (SHORTAGE + SURPLUS) * NORMAL.cdf(score) - SHORTAGE + generation - mean
    curvature = (SHORTAGE + SURPLUS) * NORMAL.log_prob(score).exp() / deviation + 1
    return ag.argmin.qp(curvature.diag_embed(), slope - curvature * generation, **RAMPING)


def schedule(mean, deviation):
    """Once Newton's method has converged, one more step has the gradient of the optimum."""
    with torch.no_grad():
        generation = mean + 2.2 * deviation  # about the best, if no limit binds
        for _step in range(20):
            last, generation = generation, newton_step(generation, mean, deviation)
            if (generation - last).abs().max() < 1e-4:
                break
    return newton_step(generation, mean, deviation)


def read_days():
    """Each day's features, which are the day before's load and the calendar, and its load."""
    folder = Path(os.environ.get("ARGRAD_DATA", "."), "pjm_load")
    if not folder.exists():
        sys.exit(f"{folder} is missing.\n\n{__doc__}")
    # The third column is left out: from 2012 on, its temperatures are interpolated or constant.
    seconds, load, _ = np.vstack([np.loadtxt(path) for path in folder.glob("pjm_*.txt")]).T
    clock = pd.to_datetime(seconds, unit="s", utc=True).tz_convert("America/New_York")
    load = pd.Series(load).groupby([clock.tz_localize(None).normalize(), clock.hour]).mean()
    load = load.unstack().dropna(thresh=HOURS - 1).ffill(axis=1).bfill(axis=1)  # clocks skip hours
    days, load = load.index[1:], load.to_numpy()
    seasons = np.outer(2 * np.pi * days.day_of_year / 365, [1, 2, 3])
    holidays = USFederalHolidayCalendar().holidays(days[0], days[-1])
    calendar = [np.cos(seasons), np.sin(seasons), np.eye(7)[days.day_of_week]]
    calendar += [days.isin(holidays), days.shift(-1, "D").isin(holidays)]
    features = np.column_stack([load[:-1], *calendar])
    return torch.tensor(features).float(), torch.tensor(load[1:]).float()


class Forecast(torch.nn.Module):
    """Ridge regression, and a network that corrects its mean and scales its deviation."""

    def __init__(self, x, y, width=128):
        super().__init__()
        self.centre, self.scale, self.level = x.mean(0), x.std(0), y.mean(0)
        x, y = (x - self.centre) / self.scale, y - self.level
        self.ridge = torch.linalg.solve(x.T @ x + torch.eye(x.shape[1]), x.T @ y)
        self.deviation = (y - x @ self.ridge).std(0)
        self.network = torch.nn.Sequential(
            torch.nn.Linear(x.shape[1], width),
            torch.nn.GELU(),
            torch.nn.Dropout(0.3),
            torch.nn.Linear(width, 2 * HOURS),
        )
        for parameter in self.network[-1].parameters():
            torch.nn.init.zeros_(parameter)

    def forward(self, x):
        x = (x - self.centre) / self.scale
        shift, stretch = self.network(x).chunk(2, 1)
        return self.level + x @ self.ridge + self.deviation * shift, self.deviation * stretch.exp()


def squared_error(mean, deviation, load):
    return ((mean - load) ** 2).mean(1)


def task_loss(mean, deviation, load):
    return cost(schedule(mean, deviation), load)


def fit(loss, x, y, epochs, decay):
    model = Forecast(x, y)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.003, weight_decay=decay)
    cosine = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs)
    for _epoch in range(epochs):
        for rows in torch.randperm(len(x)).split(128):
            optimizer.zero_grad()
            loss(*model(x[rows]), y[rows]).mean().backward()
            optimizer.step()
        cosine.step()
    return model


def compare(epochs=40):
    """The task loss on each of the last fifth of the days. Earlier years chose all settings."""
    torch.manual_seed(0)
    features, load = read_days()
    seen = len(load) * 4 // 5
    training = features[:seen], load[:seen]
    models = {
        "ridge regression": Forecast(*training),
        "network, squared error": fit(squared_error, *training, epochs, decay=0.3),
        "network, end to end": fit(task_loss, *training, epochs, decay=3.0),
    }
    with torch.no_grad():
        return {
            name: task_loss(*model.eval()(features[seen:]), load[seen:]).numpy()
            for name, model in models.items()
        }


if __name__ == "__main__":
    losses = compare()
    ours = losses.pop("network, end to end")
    print(f"Task loss on {len(ours)} held-out days:\n{'network, end to end':24}{ours.mean():.4f}")
    for name, loss in losses.items():
        change, low, high = ag.stats.paired_difference(ours, loss)[:3]
        print(
            f"{name:24}{loss.mean():.4f}   end to end less this: {change:+.4f}, "
            f"95% interval [{low:+.4f}, {high:+.4f}]"
        )
