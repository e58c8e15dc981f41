"""The one loop that builds routes, for training and for solving."""

import numpy as np
import torch
from torch import Tensor

from argrad._runtime.answers import Integers
from argrad.errors import SolverError
from argrad.routing.instances import Instances, vehicles_used
from argrad.routing.neural.environments import Nodes, Rollouts, start_rollouts
from argrad.routing.neural.lanes import in_parts
from argrad.routing.neural.networks import Encoding, Network

_CLIP = 10  # of the logits, which keeps a policy exploring (Bello et al. 2017)
_MAX_ROLLOUTS = 256  # at once, for each view of an instance
_PAIRS = 2**16  # of a rollout and a node, in a part of a batch


def roll_out(
    network: Network, memory: Encoding, rollouts: Rollouts, rng: torch.Generator | None = None
) -> tuple[Tensor, Tensor]:
    """The rollouts' orders, sampled with `rng` or else greedy, and their log likelihoods."""
    scores, probabilities = (
        network.scorer(memory, rollouts),
        [rollouts.penalty.new_ones(*rollouts.home.shape, 1)],
    )
    while rollouts.has_choice():
        if rng is None:
            node = (scores() + rollouts.penalty).argmax(-1)
        else:
            p = rollouts.penalty.add(scores().tanh(), alpha=_CLIP).softmax(-1)
            node = _sample(p.detach(), rng)
            probabilities.append(p.gather(2, node[..., None]))
        rollouts.move(node)
    return rollouts.orders(), torch.cat(probabilities, -1).log().sum(-1)


def _sample(p: Tensor, rng: torch.Generator) -> Tensor:
    """By the inverse CDF, which takes one random number where Gumbel-max takes one a node."""
    mark = torch.rand(*p.shape[:2], 1, generator=rng, device=p.device, dtype=p.dtype)
    # A node of probability 0 is never first past the mark, however the sums were rounded.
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
    groups = [min(_MAX_ROLLOUTS, left) for left in range(samples, 0, -_MAX_ROLLOUTS)]
    best = np.zeros((len(instances), instances.width), np.int64)
    shortest = np.full(len(instances), np.inf)

    @torch.inference_mode()
    def decode(start: int, stop: int) -> None:
        part, here, rows = instances.rows(start, stop), slice(start, stop), np.arange(stop - start)
        nodes, rng = Nodes.of(part, device).augmented(views), stream(seed, start, device)
        memory = network.encode(nodes)
        for count, draws in [(starts, None), *((count, rng) for count in groups)]:
            found, _ = roll_out(network, memory, start_rollouts(nodes, count, starts), draws)
            orders = found.view(len(part), -1, instances.width).numpy(force=True)
            lengths = part.lengths(orders)
            if instances.vehicles:
                lengths[vehicles_used(orders) > instances.vehicles] = np.inf
            pick = lengths.argmin(1)
            is_better = lengths[rows, pick] < shortest[here]
            best[here][is_better] = orders[rows, pick][is_better]
            shortest[here] = np.minimum(shortest[here], lengths[rows, pick])

    width = max(instances.n // 2, starts, *groups[:1])  # the encoder pairs all nodes
    in_parts(decode, len(instances), _PAIRS / (views * width * instances.n), device)
    if np.isinf(shortest).any():
        name, index = instances.who(int(shortest.argmax()))
        raise SolverError(
            f"The network found no plan for {name} with {instances.vehicles} vehicles, a limit "
            "that it does not see. Raise vehicles or samples, or use argrad.routing.solve.",
            index,
        )
    return best
