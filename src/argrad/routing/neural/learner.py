"""REINFORCE (Williams 1992) for routers, one batch at a time.

POMO (Kwon et al. 2020) samples a route from every first node, with their mean as the baseline.
The other methods sample one, with the greedy rollout of the best network so far as the baseline
(Kool et al. 2019).
"""

import copy
from functools import partial

import numpy as np
import torch

from argrad._runtime.answers import Floats
from argrad.errors import InputError
from argrad.routing.instances import Instances
from argrad.routing.neural.decoding import best_orders, device_of, roll_out, stream
from argrad.routing.neural.design import MOST_STARTS, Design
from argrad.routing.neural.environments import Nodes, start_rollouts
from argrad.routing.neural.lanes import in_parts
from argrad.routing.neural.networks import Network, set_weights, weights_of
from argrad.stats import paired_difference

_KEPT = 2**23  # numbers held for the gradient of a part of a batch
_WAVE = 64  # parts whose gradients are held at once
_UPDATED = 2**21  # weights in a part of the optimisers


class Learner:
    def __init__(self, design: Design, network: Network) -> None:
        self.network = network
        self.baseline = None if design.method == "pomo" else copy.deepcopy(network)
        self.starts = min(design.size, MOST_STARTS) if self.baseline is None else 1
        per_node = design.layers * (design.hidden + 8 * design.width)
        self._kept_per_row = design.size * (
            per_node + self.starts * design.size * (design.heads + 2)
        )
        # Muon (Jordan et al. 2024) learned faster than Adam, but is meant for inner matrices only.
        inner = {p: p.ndim == 2 and p is not network.embed.weight for p in network.parameters()}
        muon = partial(
            torch.optim.Muon, weight_decay=0, momentum=0.9, adjust_lr_fn="match_rms_adamw"
        )
        self._optimizers: list[torch.optim.Optimizer] = [muon([p]) for p in inner if inner[p]]
        self._optimizers.append(torch.optim.Adam([p for p in inner if not inner[p]], foreach=True))

    def step(self, instances: Instances, rate: float, seed: int) -> None:
        device, weights = device_of(self.network), list(self.network.parameters())
        greedy = (
            None
            if self.baseline is None
            else self.greedy_lengths(self.baseline, instances)[:, None]
        )

        @torch.enable_grad()
        def gradients(offset: int, start: int, stop: int) -> tuple[torch.Tensor, ...]:
            start, stop = offset + start, offset + stop
            part, rng = instances.rows(start, stop), stream(seed, start, device)
            nodes = Nodes.of(part, device)
            rollouts = start_rollouts(nodes, self.starts, self.starts)
            orders, log_likelihood = roll_out(
                self.network, self.network.encode(nodes), rollouts, rng
            )
            lengths = part.lengths(orders.numpy(force=True))
            reference = lengths.mean(1, keepdims=True) if greedy is None else greedy[start:stop]
            advantage = lengths / np.where(reference > 0, reference, 1) - 1  # in no unit of length
            shares = torch.from_numpy(advantage.astype(np.float32) / len(instances)).to(device)
            return torch.autograd.grad((shares * log_likelihood).mean(1).sum(), weights)

        most, total = max(1, _KEPT // self._kept_per_row), [torch.zeros_like(x) for x in weights]
        for offset in range(0, len(instances), _WAVE * most):
            rows = min(_WAVE * most, len(instances) - offset)
            parts = in_parts(partial(gradients, offset), rows, most, device)
            total = [sum(others, first) for first, *others in zip(total, *parts, strict=True)]
        for weight, gradient in zip(weights, total, strict=True):
            weight.grad = gradient
        if not torch.nn.utils.clip_grad_norm_(self.network.parameters(), 1).isfinite():
            raise InputError(f"Training diverged at a learning rate of {rate:.3g}. Lower rate.")

        def update(start: int, stop: int) -> None:
            for optimizer in self._optimizers[start:stop]:
                optimizer.param_groups[0]["lr"] = rate
                optimizer.step()

        count, size = len(self._optimizers), sum(weight.numel() for weight in weights)
        in_parts(update, count, _UPDATED * count / size, device)

    def greedy_lengths(self, network: Network, instances: Instances) -> Floats:
        return instances.lengths(best_orders(network, instances, self.starts, 1))

    def update_baseline(self, instances: Instances) -> None:
        """The network becomes the baseline if it beats the present one, by a one-sided t test."""
        if self.baseline is not None:
            ours, theirs = (
                self.greedy_lengths(x, instances) for x in (self.network, self.baseline)
            )
            change = paired_difference(ours, theirs)
            if change.difference < 0 and change.p_value < 0.1:
                self.baseline.load_state_dict(self.network.state_dict())

    def state(self) -> dict[str, Floats]:
        """What resuming needs beside the network, as NumPy arrays."""
        state = (
            {}
            if self.baseline is None
            else {f"rival.{x}": a for x, a in weights_of(self.baseline).items()}
        )
        for place, optimizer in enumerate(self._optimizers):
            for index, entries in optimizer.state_dict()["state"].items():
                state |= {f"{place}.{index}.{x}": a.numpy(force=True) for x, a in entries.items()}
        return state

    def restore(self, state: dict[str, Floats]) -> None:
        if self.baseline is not None:
            set_weights(self.baseline, {x: state[f"rival.{x}"] for x in self.baseline.state_dict()})
        for place, optimizer in enumerate(self._optimizers):
            stored = optimizer.state_dict()
            for name in (name for name in state if name.startswith(f"{place}.")):
                _, index, entry = name.split(".")
                stored["state"].setdefault(int(index), {})[entry] = torch.tensor(state[name])
            optimizer.load_state_dict(stored)
