"""Recall@10 of a matrix factorisation that is trained through `soft_topk`, on MovieLens 100K.

`python -m benchmarks.recommender u.data`, with the file of GroupLens (Harper and Konstan 2015). Any
rating counts as a hit. 70% train, 10% served to choose the default strength, and 20% test.
"""

import sys
from functools import partial

import numpy as np
import torch

import argrad as ag

SCORES = {
    "softmax": partial(torch.log_softmax, dim=1),
    "strength 1": partial(ag.relax.soft_topk, k=10, strength=1.0),
    "strength 10": partial(ag.relax.soft_topk, k=10, strength=10.0),
    "default": partial(ag.relax.soft_topk, k=10),
}


def recall(score, train, held_out, test):
    torch.manual_seed(0)
    users, items = ((0.1 * torch.randn(count, 32)).requires_grad_() for count in train.shape)
    optimizer = torch.optim.Adam([users, items], lr=0.02)
    for _ in range(30):
        for batch in torch.randperm(len(users)).split(128):
            optimizer.zero_grad()
            (-(score(users[batch] @ items.T) * train[batch]).sum(1).mean()).backward()
            optimizer.step()
    best = (users @ items.T - 1e9 * (train + held_out)).topk(10).indices
    return (test.gather(1, best).sum(1) / test.sum(1).clamp(max=10)).nanmean().item()


if __name__ == "__main__":
    user, item = np.loadtxt(sys.argv[1], int, usecols=(0, 1)).T - 1
    hits = torch.zeros(3, user.max() + 1, item.max() + 1)
    hits[np.random.default_rng(0).choice(3, len(user), p=[0.7, 0.1, 0.2]), user, item] = 1
    for name, score in SCORES.items():
        print(f"{name}: {recall(score, *hits):.3f}", flush=True)
