"""Train on Spearman's rank correlation, where only the order of the targets matters.

Each list has 10 to 30 items. Their targets rise steeply with a hidden score, so a few huge ones
dominate a squared error, while the ranks ignore the steepness.
"""

import torch

import argrad as ag

torch.manual_seed(0)
features = torch.randn(400, 30, 20)
hidden = features @ torch.randn(20) / 20**0.5 + 0.2 * torch.randn(400, 30)
targets = torch.exp(3 * hidden)
real = torch.arange(30) < torch.randint(10, 31, (400, 1))
training, held_out = slice(200), slice(200, None)


def spearman(scores, rows, strength):
    """The mean over lists. A tiny strength gives the true ranks, with ties averaged."""
    mask = real[rows]
    middle = mask * (mask.sum(1, keepdim=True) + 1) / 2
    predicted = ag.relax.soft_rank(scores, strength, mask=mask) - middle
    true = ag.relax.soft_rank(targets[rows], 1e-30, mask=mask) - middle
    return torch.cosine_similarity(predicted, true).mean()


def train(loss):
    model = torch.nn.Linear(20, 1)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.05)
    for _ in range(300):
        optimizer.zero_grad()
        loss(model(features[training])[..., 0]).backward()
        optimizer.step()
    return spearman(model(features[held_out])[..., 0], held_out, 1e-30).item()


scaled = targets[training] / targets[training].std()
correlations = {
    "squared error": train(lambda scores: ((scores - scaled)[real[training]] ** 2).mean()),
    "soft Spearman": train(lambda scores: -spearman(scores, training, 0.1)),
}
for name, correlation in correlations.items():
    print(f"{name}: held-out rank correlation {correlation:.3f}")
