"""Learn how a cable has shuffled 30 sensors, from the output of a known network that reads them.

The shuffled readings are never seen. Each training step draws real permutations, and the gradient
of their soft versions moves the logits.
"""

import torch

import argrad as ag

torch.manual_seed(0)
n = 30
hidden = torch.randperm(n)
weights = torch.randn(n, 4) / n**0.5


def network(readings):
    return torch.tanh(readings @ weights)


readings = torch.randn(512, n)
outputs = network(readings[:, hidden]) + 0.05 * torch.randn(512, 4)

logits = torch.zeros(n, n, requires_grad=True)
optimizer = torch.optim.Adam([logits], lr=0.1)
for step in range(301):
    shuffles = ag.relax.gumbel_sinkhorn(logits.expand(8, n, n), tau=1.0, hard=True)
    loss = (network(readings @ shuffles.mT) - outputs).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step % 50 == 0:
        learned = ag.relax.round_to_permutation(logits)
        print(f"step {step:3}: loss {loss.item():.4f}, {(learned == hidden).sum()} of {n} in place")
