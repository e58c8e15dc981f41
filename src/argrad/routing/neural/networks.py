"""Networks that score the next node.

`encode` reads the nodes once. `scorer` then gives a function for one set of rollouts, to call at
each of their steps, which returns a (rows, rollouts, n) tensor of scores.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from argrad._runtime.answers import Floats
from argrad.errors import InputError
from argrad.routing.neural.design import Design
from argrad.routing.neural.environments import FEATURES, Nodes, Rollouts

Device = str | torch.device
Encoding = tuple[Any, ...]  # what a network's `encode` hands to its `scorer`
_HAS_BFLOAT16 = any(map(torch.cpu.get_capabilities().get, ("avx512_bf16", "amx_bf16")))


def _picker(table: Tensor) -> Callable[[Tensor], Tensor]:
    """From (rows, rollouts) nodes to their entries of a (rows, n, ...) table."""
    flat = table.flatten(0, 1).contiguous()
    offsets = torch.arange(0, len(flat), table.shape[1], device=table.device)[:, None]
    return lambda nodes: flat.index_select(0, (offsets + nodes).flatten()).unflatten(0, nodes.shape)


def _linear(linear: nn.Linear, x: Tensor) -> Tensor:
    """In the dtype of x."""
    bias = None if linear.bias is None else linear.bias.to(x.dtype)
    return nn.functional.linear(x, linear.weight.to(x.dtype), bias)


def _by_head(x: Tensor, parts: int, heads: int) -> tuple[Tensor, ...]:
    """Split (rows, n, parts * width) into `parts` of (rows, heads, n, width / heads) in float32."""
    split = x.view(*x.shape[:2], parts, heads, -1).unbind(2)
    return tuple(part.transpose(1, 2).contiguous().float() for part in split)


def _compatibilities(queries: Tensor, keys: Tensor) -> Tensor:
    return torch.matmul(queries * keys.shape[-1] ** -0.5, keys.mT)


class _Layer(nn.Module):
    def __init__(self, design: Design) -> None:
        super().__init__()
        width, self.heads = design.width, design.heads
        self.before_attention, self.before_hidden = nn.LayerNorm(width), nn.LayerNorm(width)
        self.project, self.combine = nn.Linear(width, 3 * width, False), nn.Linear(width, width)
        self.widen, self.narrow = nn.Linear(width, design.hidden), nn.Linear(design.hidden, width)

    def forward(self, x: Tensor) -> Tensor:
        queries, keys, values = _by_head(
            _linear(self.project, self.before_attention(x)), 3, self.heads
        )
        # At these sizes torch's fused attention is slower on a CPU.
        mixed = _compatibilities(queries, keys).softmax(-1) @ values
        x = x + _linear(self.combine, mixed.to(x.dtype).transpose(1, 2).flatten(2))
        hidden = _linear(self.widen, self.before_hidden(x).flatten(0, 1)).relu_()
        return x + _linear(self.narrow, hidden).view_as(x)


class Attention(nn.Module):
    """The attention model (Kool et al. 2019), which POMO shares, with layer normalisation.

    A step's query is linear in the mean node, the home node, the current node and the room left.
    So each part's compatibility with each node is computed once, and a step only adds them up.
    The pointer's keys take in the last matrix of the glimpse.
    """

    def __init__(self, design: Design) -> None:
        super().__init__()
        width, self.heads = design.width, design.heads
        self.embed = nn.Linear(FEATURES[design.problem], width)
        self.layers = nn.Sequential(*[_Layer(design) for _ in range(design.layers)])
        self.norm = nn.LayerNorm(width)
        self.project = nn.Linear(width, 4 * width, False)
        self.home, self.whole = nn.Linear(width, width, False), nn.Linear(width, width, False)
        if design.problem == "cvrp":
            self.room = nn.Parameter(torch.randn(width))

    def encode(self, nodes: Nodes) -> Encoding:
        x = self.embed(nodes.features())
        # Where a CPU has bfloat16, its products are twice as quick, for routes as short.
        x = self.norm(self.layers(x.bfloat16() if x.is_cpu and _HAS_BFLOAT16 else x))
        queries, keys, values, targets = _by_head(_linear(self.project, x), 4, self.heads)
        _, n, width = x.shape
        targets = targets.mT * width**-0.5
        # For few nodes, one product with a table of all pairs is quicker than two thin ones.
        factors = [values @ targets] if self.heads * n <= 4 * width else [values, targets]
        return x.float(), keys, _picker(_compatibilities(queries, keys).transpose(1, 2)), factors

    def scorer(self, memory: Encoding, rollouts: Rollouts) -> Callable[[], Tensor]:
        x, keys, compatibilities_from, (*values, targets) = memory
        targets = targets.flatten(1, 2)

        def compatibilities_of(query: Tensor) -> Tensor:
            return (
                _compatibilities(_by_head(query, 1, self.heads)[0], keys)
                .transpose(1, 2)
                .contiguous()
            )

        fixed = compatibilities_of(
            self.home(_picker(x)(rollouts.home)) + self.whole(x.mean(1, True))
        )
        by_room = (
            fixed if rollouts.room is None else compatibilities_of(self.room.expand_as(x[:, :1]))
        )

        def scores() -> Tensor:
            compatibilities = (
                compatibilities_from(rollouts.current) + fixed
            )  # (rows, rollouts, heads, n)
            if rollouts.room is not None:
                compatibilities.addcmul_(rollouts.room[..., None, None], by_room)
            glimpse = compatibilities.add_(rollouts.penalty[:, :, None]).softmax(-1)
            if values:
                glimpse = (glimpse.transpose(1, 2) @ values[0]).transpose(1, 2)
            return torch.bmm(glimpse.flatten(2), targets)

        return scores


class Pointer(nn.Module):
    """The pointer network (Vinyals et al. 2015): two LSTMs, and additive attention between them."""

    def __init__(self, design: Design) -> None:
        super().__init__()
        width = design.width
        self.embed = nn.Linear(FEATURES[design.problem], width)
        self.encoder = nn.LSTM(width, width, batch_first=True)
        self.decoder = nn.LSTMCell(width + (design.problem == "cvrp"), width)
        self.key, self.query = nn.Linear(width, width), nn.Linear(width, width, False)
        self.weigh = nn.Parameter(torch.randn(width) / math.sqrt(width))

    def encode(self, nodes: Nodes) -> Encoding:
        x = self.embed(nodes.features())
        read, state = self.encoder(x)
        return x, self.key(read), state

    def scorer(self, memory: Encoding, rollouts: Rollouts) -> Callable[[], Tensor]:
        x, keys, state = memory
        rows, count = rollouts.home.shape
        state = tuple(part[0].repeat_interleave(count, 0) for part in state)
        input_at = _picker(x)

        def scores() -> Tensor:
            nonlocal state
            seen = input_at(rollouts.current)
            if rollouts.room is not None:
                seen = torch.cat([seen, rollouts.room[..., None]], -1)
            state = self.decoder(seen.flatten(0, 1), state)
            query = self.query(state[0]).view(rows, count, 1, -1)
            return (keys[:, None] + query).tanh_() @ self.weigh  # type: ignore[no-any-return]

        return scores


Network = Attention | Pointer


def new_network(design: Design, seed: int, device: Device = "cpu") -> Network:
    """The same weights on any device, with torch's global random stream left as it was."""
    with torch.random.fork_rng([]), torch.device("cpu"):
        torch.default_generator.manual_seed(seed)
        network = (Pointer if design.method == "pointer" else Attention)(design).float()
    try:
        return network.to(device)
    except (AssertionError, ImportError, RuntimeError, TypeError) as error:
        raise InputError(f"torch cannot use the device {device!r}: {error}") from error


def weights_of(network: Network) -> dict[str, Floats]:
    return {name: weight.numpy(force=True) for name, weight in network.state_dict().items()}


def set_weights(network: Network, weights: dict[str, Floats]) -> None:
    network.load_state_dict({name: torch.tensor(weight) for name, weight in weights.items()})
