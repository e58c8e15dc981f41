"""Networks that score the next node.

`encode` reads the nodes once. `scorer` then gives a function for one set of walkers, to call at
each of their steps, which returns a (rows, walkers, n) tensor of scores.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from argrad.routing._design import Design
from argrad.routing._neural.environments import FEATURES, Nodes, Walkers


def _picker(table: Tensor) -> Callable[[Tensor], Tensor]:
    """From (rows, walkers) nodes to their entries of a (rows, heads, n, width) table."""
    rows, heads, n, width = table.shape
    flat = table.reshape(-1, width)
    offsets = torch.arange(0, len(flat), n, device=table.device).view(rows, heads, 1)

    def pick(nodes: Tensor) -> Tensor:
        places = offsets + nodes[:, None]
        return flat.index_select(0, places.reshape(-1)).view(*places.shape, width)

    return pick


def _by_head(x: Tensor, parts: int, heads: int) -> tuple[Tensor, ...]:
    """Split (rows, n, parts * width) into `parts` of (rows, heads, n, width / heads)."""
    return x.unflatten(2, (parts, heads, -1)).permute(2, 0, 3, 1, 4).contiguous().unbind()


def _attend(queries: Tensor, keys: Tensor, values: Tensor, penalty: Tensor | None = None) -> Tensor:
    """Gives (rows, queries, width). At these sizes torch's fused attention is slower on a CPU."""
    rows, heads, count, width = queries.shape
    q, k, v = queries.flatten(0, 1), keys.flatten(0, 1), values.flatten(0, 1)
    scores = torch.baddbmm(q.new_empty(()), q, k.mT, beta=0, alpha=width**-0.5)
    if penalty is not None:
        scores = (scores.view(rows, heads, count, -1) + penalty[:, None]).flatten(0, 1)
    mixed = torch.bmm(scores.softmax(-1), v).view(rows, heads, count, width)
    return mixed.transpose(1, 2).flatten(2)


class _Layer(nn.Module):
    def __init__(self, design: Design) -> None:
        super().__init__()
        width, self.heads = design.width, design.heads
        self.before_attention, self.before_hidden = nn.LayerNorm(width), nn.LayerNorm(width)
        self.project, self.combine = nn.Linear(width, 3 * width, False), nn.Linear(width, width)
        self.widen, self.narrow = nn.Linear(width, design.hidden), nn.Linear(design.hidden, width)

    def forward(self, x: Tensor) -> Tensor:
        queries, keys, values = _by_head(self.project(self.before_attention(x)), 3, self.heads)
        x = x + self.combine(_attend(queries, keys, values))
        hidden = self.widen(self.before_hidden(x).flatten(0, 1)).relu_()
        return x + self.narrow(hidden).view_as(x)  # type: ignore[no-any-return]


class Attention(nn.Module):
    """The attention model (Kool et al. 2019), which POMO shares, with layer normalisation.

    A step's query is linear in the mean node, the home node, the current node and the room left,
    so each node's part is projected once. The pointer's keys take in the glimpse's last matrix.
    """

    def __init__(self, design: Design) -> None:
        super().__init__()
        width, self.heads = design.width, design.heads
        self.embed = nn.Linear(FEATURES[design.problem], width)
        self.layers = nn.Sequential(*[_Layer(design) for _ in range(design.layers)])
        self.norm = nn.LayerNorm(width)
        self.project, self.point = nn.Linear(width, 3 * width, False), nn.Linear(width, width, False)
        self.home, self.whole = nn.Linear(width, width, False), nn.Linear(width, width, False)
        if design.problem == "cvrp":
            self.room = nn.Parameter(torch.randn(width))

    def encode(self, nodes: Nodes) -> Any:
        x = self.norm(self.layers(self.embed(nodes.features())))
        return x, *_by_head(self.project(x), 3, self.heads), self.point(x) * x.shape[-1] ** -0.5

    def scorer(self, memory: Any, walkers: Walkers) -> Callable[[], Tensor]:
        x, queries, keys, values, targets = memory
        homes = _picker(x[:, None])(walkers.home)[:, 0]
        (fixed,) = _by_head(self.home(homes) + self.whole(x.mean(1, keepdim=True)), 1, self.heads)
        query_at = _picker(queries)

        def scores() -> Tensor:
            query = query_at(walkers.current) + fixed
            if walkers.room is not None:
                query = query.addcmul(walkers.room[:, None, :, None], self.room.view(self.heads, 1, -1))
            return torch.bmm(_attend(query, keys, values, walkers.penalty), targets.mT)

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

    def encode(self, nodes: Nodes) -> Any:
        x = self.embed(nodes.features())
        read, state = self.encoder(x)
        return x, self.key(read), state

    def scorer(self, memory: Any, walkers: Walkers) -> Callable[[], Tensor]:
        x, keys, state = memory
        rows, count = walkers.home.shape
        state = tuple(part[0].repeat_interleave(count, 0) for part in state)
        input_at = _picker(x[:, None])

        def scores() -> Tensor:
            nonlocal state
            seen = input_at(walkers.current)[:, 0]
            if walkers.room is not None:
                seen = torch.cat([seen, walkers.room[..., None]], -1)
            state = self.decoder(seen.flatten(0, 1), state)
            query = self.query(state[0]).view(rows, count, 1, -1)
            return (keys[:, None] + query).tanh_() @ self.weigh  # type: ignore[no-any-return]

        return scores


Network = Attention | Pointer


def new_network(design: Design, seed: int) -> Network:
    """On the CPU, leaving torch's global random stream as it was."""
    with torch.random.fork_rng([]), torch.device("cpu"):
        torch.default_generator.manual_seed(seed)
        return (Pointer if design.method == "pointer" else Attention)(design).float()
