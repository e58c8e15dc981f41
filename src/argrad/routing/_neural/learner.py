"""REINFORCE (Williams 1992) for routers, one batch at a time.

POMO (Kwon et al. 2020) draws a route from every first node, and judges each against their mean.
The other methods draw one, and judge it against the greedy route of the best network so far
(Kool et al. 2019).
"""

import copy
from typing import Any

import numpy as np
import torch
from torch import Tensor

from argrad.routing._design import Design
from argrad.routing._instances import Instances
from argrad.routing._neural.decoding import best_orders, device_of, walk
from argrad.routing._neural.environments import Nodes, set_out
from argrad.routing._neural.networks import Network
from argrad.solvers.answers import Floats
from argrad.stats import paired_difference

MOST_STARTS = 100


class Learner:
    def __init__(self, design: Design, network: Network) -> None:
        self.network = network
        self.rival = None if design.method == "pomo" else copy.deepcopy(network)
        self.starts = min(design.size, MOST_STARTS) if self.rival is None else 1
        import os
        ps = list(network.parameters())
        if os.environ.get("MUON"):
            mats = [p for p in ps if p.ndim == 2 and min(p.shape) > 8]
            rest = [p for p in ps if not (p.ndim == 2 and min(p.shape) > 8)]
            self._optimizers = [torch.optim.Adam(rest, fused=True), torch.optim.Muon(mats, weight_decay=0, momentum=0.9, adjust_lr_fn="match_rms_adamw")]
        else:
            self._optimizers = [torch.optim.Adam(ps, fused=True)]

    def step(self, instances: Instances, rate: float, seed: int) -> None:
        device = device_of(self.network)
        nodes, rng = Nodes.of(instances, device), torch.Generator(device).manual_seed(seed)
        walkers = set_out(nodes, self.starts, self.starts)
        orders, log_chance = walk(self.network, self.network.encode(nodes), walkers, rng)
        lengths = instances.lengths(orders.numpy(force=True))
        if self.rival is None:
            excess = lengths - lengths.mean(1, keepdims=True)
        else:
            excess = lengths - self.greedy_lengths(self.rival, instances)[:, None]
        excess /= lengths.mean() or 1  # so that the unit of length does not matter
        self.network.zero_grad()
        (torch.from_numpy(excess.astype(np.float32)).to(device) * log_chance).mean().backward()
        torch.nn.utils.clip_grad_norm_(self.network.parameters(), 1, foreach=True)
        for optimizer in self._optimizers:
            optimizer.param_groups[0]["lr"] = rate
            optimizer.step()

    def greedy_lengths(self, network: Network, instances: Instances) -> Floats:
        return instances.lengths(best_orders(network, instances, self.starts, 1))

    def challenge(self, instances: Instances) -> None:
        """The network becomes its own rival if it beats the present one, by a one-sided t test."""
        if self.rival is not None:
            ours, theirs = (self.greedy_lengths(x, instances) for x in (self.network, self.rival))
            change = paired_difference(ours, theirs)
            if change.difference < 0 and change.p_value < 0.1:
                self.rival.load_state_dict(self.network.state_dict())
