"""The one loop that builds routes, for training and for solving."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from argrad._runtime.answers import Integers
from argrad.errors import SolverError
from argrad.routing._neural.environments import Nodes, Walkers, set_out
from argrad.routing._neural.lanes import in_parts
from argrad.routing._neural.networks import Network
from argrad.routing.instances import Instances, vehicles_used

_CLIP = 10  # of the logits, which keeps a policy exploring (Bello et al. 2017)
_MOST_WALKERS = 256  # at once, for each view of an instance
_PAIRS = 2**16  # of a walker and a node, in a part of a batch


def walk(
    network: Network, memory: Any, walkers: Walkers, rng: torch.Generator | None = None
) -> tuple[Tensor, Tensor]:
    """The walkers' orders, drawn with `rng` or else greedy, and the drawn ones' log likelihoods."""
    scores, chances = (
        network.scorer(memory, walkers),
        [walkers.penalty.new_ones(*walkers.home.shape, 1)],
    )
    while walkers.has_choice():
        if rng is None:
            node = (scores() + walkers.penalty).argmax(-1)
        else:
            p = walkers.penalty.add(scores().tanh(), alpha=_CLIP).softmax(-1)
            node = _draw(p.detach(), rng)
            chances.append(p.gather(2, node[..., None]))
        walkers.move(node)
    return walkers.orders(), torch.cat(chances, -1).log().sum(-1)


def _draw(p: Tensor, rng: torch.Generator) -> Tensor:
    """By the running sum, which takes one random number where Gumbel noise takes one a node."""
    mark = torch.rand(*p.shape[:2], 1, generator=rng, device=p.device, dtype=p.dtype)
    # A node of chance 0 is never first past the mark, however the sums were rounded.
    return ((p.cumsum(-1) - 0.9999 * mark).sign() * p.sign()).argmax(-1)


def stream(seed: int, part: int, device: torch.device) -> torch.Generator:
    return torch.Generator(device).manual_seed(
        int(np.random.default_rng((seed, part)).integers(2**63))
    )


def device_of(network: Network) -> torch.device:
    return network.embed.weight.device


def best_orders(
    network: Network, instances: Instances, starts: int, views: int, samples: int = 0, seed: int = 0
) -> Integers:
    """The shortest, by each instance's own distances, of the greedy and the sampled routes."""
    device = device_of(network)
    groups = [min(_MOST_WALKERS, left) for left in range(samples, 0, -_MOST_WALKERS)]
    best = np.zeros((len(instances), instances.width), np.int64)
    shortest = np.full(len(instances), np.inf)

    @torch.inference_mode()
    def decode(start: int, stop: int) -> None:
        part, here, rows = instances.rows(start, stop), slice(start, stop), np.arange(stop - start)
        nodes, rng = Nodes.of(part, device).mirrored(views), stream(seed, start, device)
        memory = network.encode(nodes)
        for count, draws in [(starts, None), *((count, rng) for count in groups)]:
            found, _ = walk(network, memory, set_out(nodes, count, starts), draws)
            orders = found.view(len(part), -1, instances.width).numpy(force=True)
            lengths = part.lengths(orders)
            if instances.vehicles:
                lengths[vehicles_used(orders) > instances.vehicles] = np.inf
            pick = lengths.argmin(1)
            is_better = lengths[rows, pick] < shortest[here]
            best[here][is_better] = orders[rows, pick][is_better]
            shortest[here] = np.minimum(shortest[here], lengths[rows, pick])

    crowd = max(instances.n // 2, starts, *groups[:1])  # the encoder pairs all nodes
    in_parts(decode, len(instances), _PAIRS / (views * crowd * instances.n), device)
    if np.isinf(shortest).any():
        name, index = instances.who(int(shortest.argmax()))
        raise SolverError(
            f"The network found no plan for {name} with {instances.vehicles} vehicles, a limit "
            "that it does not see. Raise vehicles or samples, or use argrad.routing.solve.",
            index,
        )
    return best
