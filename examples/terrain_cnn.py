"""A convolutional network learns what terrain costs, from pictures of maps and their best paths.

Training sees no cost: the loss counts the cells where the predicted path and the best one differ.
The true costs serve only to draw the labels and to judge the held-out maps.
"""

import torch
from torch import nn

import argrad as ag

problem, images, costs = ag.data.terrain(2500)
images, costs = torch.from_numpy(images) - 0.5, torch.from_numpy(costs)
training_images, best_paths = images[:2000], problem.solve(costs[:2000])
held_out_images, held_out_costs = images[2000:], costs[2000:]


def judge(pred):
    """The share of held-out maps whose path is optimal, and the regret."""
    optimal = ag.metrics.regret(problem, pred, held_out_costs) == 0
    regret = ag.metrics.normalized_regret(problem, pred, held_out_costs)
    return float(optimal.float().mean()), float(regret)


torch.manual_seed(0)
model = nn.Sequential(
    nn.Conv2d(3, 16, kernel_size=4, stride=4),  # a tile of 4 by 4 pixels becomes a cell
    nn.ReLU(),
    nn.Conv2d(16, 16, kernel_size=3, padding=1),
    nn.ReLU(),
    nn.Conv2d(16, 1, kernel_size=1),
    # A path is the same at any scale of the costs, so hold the scale still, and keep them positive.
    nn.BatchNorm2d(1, affine=False),
    nn.Softplus(),
    nn.Flatten(1, 2),
)
results = {
    "straight diagonal": judge(torch.ones_like(held_out_costs)),
    "untrained network": judge(model.eval()(held_out_images)),
}

layer, epochs = ag.layers.DBB(problem), 15
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs)
model.train()
for _epoch in range(epochs):
    for batch in torch.randperm(len(training_images)).split(50):
        path, best = layer(model(training_images[batch])), best_paths[batch]
        loss = (path * (1 - best) + (1 - path) * best).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    schedule.step()
results["trained network"] = judge(model.eval()(held_out_images))

print(f"{'held-out maps':<18} {'optimal paths':>13} {'regret':>7}")
for name, (optimal, regret) in results.items():
    print(f"{name:<18} {optimal:>13.1%} {regret:>7.1%}")
