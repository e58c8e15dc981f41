"""The graph network of Gasse et al. (2019), in torch.

Variables and rows are embedded. A half-convolution passes messages to the rows, and another back
to the candidates. A sum of messages is divided by the mean degree, so that size does not matter.
It runs on one thread, since several solves run side by side and its products are small.
"""

from collections.abc import Sequence
from itertools import islice
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from argrad._runtime.answers import Floats
from argrad._runtime.network import Adam, Weights, new_network
from argrad._runtime.threads import one_torch_thread
from argrad.guide.plugins.ranker import linear_decay

Blocks = Sequence[Sequence[int]]  # the sizes of the layers of each dense block
_BATCH = 4
_EPOCHS = 30


def _forward(weights: Sequence[Tensor], blocks: Blocks, graph: Any) -> Tensor:
    stream = iter(weights)
    layers = (list(islice(stream, 2 * len(sizes) - 2)) for sizes in blocks)

    def dense(x: Tensor) -> Tensor:
        """By the next block."""
        own = next(layers)
        for i in range(0, len(own), 2):
            x = torch.addmm(own[i + 1], x.relu() if i else x, own[i])
        return x

    def convolve(senders: Tensor, receivers: Tensor, *edges: NDArray[Any]) -> Tensor:
        tails, heads, values = map(torch.from_numpy, edges)
        tails, heads = tails.long(), heads.long()
        messages = dense(senders).index_select(0, tails)
        messages += dense(receivers).index_select(0, heads)
        messages += dense(values[:, None])
        sums = torch.zeros_like(receivers).index_add_(0, heads, messages.relu_())
        degree = max(len(heads) / max(len(receivers), 1), 1)
        return receivers + dense(torch.cat([sums / degree, receivers], 1))

    (rows, columns, values), places = graph.edges, np.full(len(graph.variables), -1)
    places[graph.candidates] = np.arange(len(graph.candidates))
    back = places[columns] >= 0  # only the candidates need their messages
    variables, sides = (dense(torch.from_numpy(x)) for x in (graph.variables, graph.rows))
    sides = convolve(variables, sides, columns, rows, values)
    chosen = variables[torch.from_numpy(graph.candidates)]
    return dense(convolve(sides, chosen, rows[back], places[columns[back]], values[back]))[:, 0]


def scores(weights: Weights, blocks: Blocks, graph: Any) -> Floats:
    with one_torch_thread(), torch.no_grad():
        return _forward([torch.tensor(x) for x in weights], blocks, graph).numpy()


def fit(
    samples: Sequence[Any], blocks: Blocks, rng: np.random.Generator, seconds: float
) -> Weights:
    """Each sample is (graph, labels), which a softmax of the scores should match."""
    weights = [0.7 * x for sizes in blocks for x in new_network(sizes, rng, np.float32)]
    tensors = [torch.from_numpy(x).requires_grad_() for x in weights]  # Adam changes both
    adam = Adam(weights)
    with one_torch_thread(), torch.enable_grad():
        for left in linear_decay(_EPOCHS * len(samples) // _BATCH, seconds):
            gradient = [np.zeros_like(x) for x in weights]
            for i in rng.integers(len(samples), size=_BATCH):
                graph, labels = samples[i]
                log_p = _forward(tensors, blocks, graph).log_softmax(0)
                loss = -(log_p * torch.from_numpy(labels)).sum()
                for total, own in zip(gradient, torch.autograd.grad(loss, tensors), strict=True):
                    total += own.numpy()
            adam.step(gradient, 0.004 * left)
    return weights
