"""A graph network learns shortest paths in towns of 10 to 100 junctions, and routes larger ones.

Every town is another graph. A road's travel time depends on its length, on its quality, and on how
many people live around its ends, which takes message passing to see. Training sees no travel time,
only the best path across each town. `--quick` trains on fewer towns, and tests on fewer.
"""

import sys

import numpy as np
import torch
from scipy.spatial import Delaunay
from torch import nn
from torch.utils.data import DataLoader

import argrad as ag

rng, is_quick = np.random.default_rng(0), "--quick" in sys.argv


def towns(count, fewest, most):
    """A batch as PyTorch Geometric lays it out, its features, and the true travel times."""
    ptr, edges, places, ends = [0], [], [], []
    for n in rng.integers(fewest, most + 1, count):
        xy = rng.uniform(0, np.sqrt(n), (n, 2))
        starts, neighbours = Delaunay(xy).vertex_neighbor_vertices
        edges.append(ptr[-1] + np.stack([np.arange(n).repeat(np.diff(starts)), neighbours]))
        ends.append(ptr[-1] + np.array([xy.sum(1).argmin(), xy.sum(1).argmax()]))
        places.append(xy)
        ptr.append(ptr[-1] + n)
    batch = ag.problems.Batch.from_edges(np.hstack(edges), ptr, *np.transpose(ends))

    (tails, heads), xy = batch.edge_index, np.vstack(places)
    length = np.linalg.norm(xy[tails] - xy[heads], axis=1)
    quality, people = rng.normal(size=len(tails)), rng.normal(size=len(xy))
    crowd = np.bincount(heads, people[tails]) / np.bincount(heads)
    times = length * np.exp(crowd[tails] + crowd[heads] - 0.5 * quality)
    return batch, {"nodes": people[:, None], "items": np.stack([length, quality], 1)}, times


class Network(nn.Module):
    """One round in which each junction averages its neighbours' messages, then a time per road."""

    def __init__(self, width=16):
        super().__init__()
        self.message = nn.Sequential(nn.Linear(1, width), nn.ReLU())
        self.update = nn.Sequential(nn.Linear(1 + width, width), nn.ReLU())
        self.pace = nn.Sequential(nn.Linear(2 * width + 1, width), nn.ReLU(), nn.Linear(width, 1))

    def forward(self, x, batch):
        (tails, heads), nodes = torch.from_numpy(batch.edge_index), x["nodes"]
        messages = self.message(nodes)
        received = torch.zeros_like(messages).index_add(0, heads, messages[tails])
        state = self.update(torch.cat([nodes, received / heads.bincount()[:, None]], 1))
        length, quality = x["items"].split(1, 1)
        log_pace = self.pace(torch.cat([state[tails], state[heads], quality], 1))
        return (length * log_pace.exp())[:, 0]


def regrets(predict):
    """For each range of sizes: the time lost, as a share of the best paths' time."""
    with torch.no_grad():
        return [
            float(ag.metrics.normalized_regret(batch, predict(x, batch), c, w))
            for x, c, w, _, batch in tests.values()
        ]


batch, features, times = towns(200 if is_quick else 2000, 10, 100)
training = ag.data.DecisionDataset(batch, features, solutions=batch.solve(times))
tests = {}
for fewest, most in (10, 100), (200, 400), (1000, 2000):
    held_out = ag.data.DecisionDataset(
        *towns((4000 if is_quick else 100_000) // most, fewest, most)
    )
    (tests[f"{fewest}-{most}"],) = DataLoader(held_out, len(held_out))

torch.manual_seed(0)
model, epochs = Network(), 4
results = {
    "shortest distance": regrets(lambda x, _: x["items"][:, 0]),
    "untrained network": regrets(model),
}
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs)
for _epoch in range(epochs):
    for x, best, batch in DataLoader(training, batch_size=16, shuffle=True):
        layer = ag.layers.Perturbed(batch, sigma=0.1, samples=2, noise="multiplicative")
        pred = model(x, batch)
        pred = pred * len(batch) / (pred @ best)  # or shrinking all times would shrink the loss
        loss = ag.losses.FenchelYoung(layer)(pred, solutions=best)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    schedule.step()
results["trained network"] = regrets(model)

print(f"{'regret, by junctions':<20}", *[f"{sizes:>10}" for sizes in tests])
for name, row in results.items():
    print(f"{name:<20}", *[f"{regret:>10.2%}" for regret in row])
