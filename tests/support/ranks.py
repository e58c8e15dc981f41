"""One of two ranks of DDP on this machine. A spawned process can import it from here."""

from datetime import timedelta

import torch
from torch.nn.parallel import DistributedDataParallel

import argrad as ag


def train_aimle(rows, wrap=lambda model: model, sync=True):
    """The noise is too small to matter, so that ranks need not share it."""
    torch.manual_seed(0)
    x, costs = torch.randn(2, 8, 6, dtype=torch.float64)[:, rows]
    step = ag.layers.AdaptiveStep(target=2, rate=0.1)
    layer = ag.layers.AIMLE(ag.problems.TopK(6, 2), sigma=1e-12, samples=1, step=step)
    model = torch.nn.Sequential(torch.nn.Linear(6, 6), ag.nn.Module(layer, sync=sync)).double()
    wrapped, optimizer = wrap(model), torch.optim.SGD(model.parameters(), 0.01)
    for _ in range(10):
        optimizer.zero_grad()
        (wrapped(x) * costs).sum(1).mean().backward()
        optimizer.step()
    return model.state_dict()


def fit_as_rank(rank, folder):
    store = torch.distributed.FileStore(str(folder / "store"), 2)
    wait, rows = timedelta(seconds=180), slice(4 * rank, 4 * rank + 4)
    torch.distributed.init_process_group("gloo", store=store, rank=rank, world_size=2, timeout=wait)
    try:
        shared, apart = (train_aimle(rows, DistributedDataParallel, x) for x in (True, False))
        torch.save({"shared": shared, "apart": apart}, folder / f"{rank}.pt")
    finally:
        torch.distributed.destroy_process_group()
