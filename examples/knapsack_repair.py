"""Accept parcels for a van before their weights are known, and pay a fee for each left behind.

The weights are matrix entries, and both stages are binary. A point forecast fills the van to the
brim and then pays. Scenarios, made of the forecast and its past errors, weigh that risk.
"""

import numpy as np

import argrad as ag

PARCELS, CAPACITY, FEE, SCENARIOS = 6, 12, 4, 8  # the fee is a multiple of the parcel's value
rng = np.random.default_rng(0)
values, eye = rng.uniform(2, 9, PARCELS), np.eye(PARCELS)

model = ag.problems.MILP(
    [
        (np.repeat([[0, 1]], PARCELS, axis=1), -np.inf, CAPACITY),  # the ones stand for weights
        (np.hstack([-eye, eye]), -np.inf, 0),  # only what was accepted can be loaded
    ],
    bounds=(0, 1),
    integrality=1,
    sense="max",
    costs=np.append(-FEE * values, (1 + FEE) * values),
    names=[f"{verb}_{i}" for verb in ("accept", "load") for i in range(PARCELS)],
    row_names=["weight", *[f"accepted_{i}" for i in range(PARCELS)]],
)
plan = ag.problems.TwoStage(model, now=["accept_*"], uncertain=[("weight", "load_*")])

# Each day, the senders declare their weights, with an error of about 35%.
declared = rng.uniform(1, 6, (400, PARCELS))
weights = declared * rng.lognormal(0, 0.35, declared.shape)
past, new = slice(300), slice(300, None)
errors = weights[past] / declared[past]
forecasts = {
    "point forecast": declared[new, None] * errors.mean(),
    "scenarios": declared[new, None] * errors[rng.integers(300, size=(100, SCENARIOS))],
    "hindsight": weights[new, None],
}

profits = {}
for name, scenarios in forecasts.items():
    accepted = plan.solve(scenarios)
    profits[name] = plan.objective(accepted, weights[new]).mean()
    left = (accepted - plan.recourse(accepted, weights[new])).sum(axis=1).mean()
    print(f"{name:15} profit {profits[name]:5.2f} a day, with {left:.2f} parcels left behind")
