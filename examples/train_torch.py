"""The standard loop in PyTorch: a linear model learns item values through a knapsack solver."""

import torch
from torch.utils.data import DataLoader

import argrad as ag

problem, features, costs = ag.data.knapsack(2000)
training = ag.data.DecisionDataset(problem, features[:1000], costs[:1000])
held_out_features, held_out_costs = torch.tensor(features[1000:]), torch.tensor(costs[1000:])


def train(layer):
    torch.manual_seed(0)
    model = torch.nn.Linear(5, 10)
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
    before = ag.metrics.normalized_regret(problem, model(held_out_features), held_out_costs)
    for _epoch in range(20):
        for x, c, _w, z in DataLoader(training, batch_size=32, shuffle=True):
            wp = layer(model(x))
            loss = torch.nn.functional.l1_loss((wp * c).sum(1).view(-1, 1), z)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
    after = ag.metrics.normalized_regret(problem, model(held_out_features), held_out_costs)
    return float(before), float(after)


regrets = {"DBB": train(ag.layers.DBB(problem)), "NID": train(ag.layers.NID(problem))}
for name, (before, after) in regrets.items():
    print(f"{name}: held-out regret {before:.1%} before training, {after:.1%} after")
