"""The network that says how likely an edge is to lie on an optimal tour, and what it picks."""

from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from argrad._runtime.answers import Floats, Integers
from argrad._runtime.files import PathLike, reading_archive
from argrad._runtime.jit import compiled
from argrad._runtime.memory import Ints, Reals
from argrad.routing._tour_search.edge_features import FEATURES
from argrad.solvers.tsp.kd_tree import rank

SHIPPED = Path(__file__).parents[1] / "weights" / "edges.scorer"
KIND, VERSION = "edge scorer", 1
_BLOCK = 256  # edges that go through the network together


class Scorer(NamedTuple):
    weights: Floats  # of the network, raveled end to end, in float32
    sizes: Integers  # of the layers, from the features to the logit


@cache
def load_scorer(path: PathLike = SHIPPED) -> Scorer:
    with reading_archive(path, KIND, VERSION) as (header, arrays):
        weights, sizes = arrays["weights"].astype(np.float32), np.array(header["sizes"], np.int64)
        count = (sizes[:-1] + 1) @ sizes[1:]
        if (sizes[0], sizes[-1], sizes.min(), weights.shape) != (FEATURES, 1, 1, (count,)):
            raise ValueError(f"{weights.size} weights do not make layers of {sizes}")
        return Scorer(weights, sizes)


@compiled
def logits(features: Floats, weights: Floats, sizes: Integers) -> Floats:
    """`network.forward` for features (inputs, edges), and the fields of a Scorer."""
    found, widest = np.empty(features.shape[1]), 1
    for size in sizes:
        widest = max(widest, size)
    values = np.empty((2 * widest, _BLOCK), np.float32)  # a layer's inputs and outputs, by turns
    for start in range(0, len(found), _BLOCK):
        count, at = min(_BLOCK, len(found) - start), 0
        for i in range(sizes[0]):
            for e in range(count):
                values[i, e] = features[i, np.uint64(start + e)]
        for layer in range(len(sizes) - 1):
            x, inputs, outputs = values[layer % 2 * widest :], sizes[layer], sizes[layer + 1]
            floor = np.float32(-np.inf if layer == len(sizes) - 2 else 0)
            for j in range(outputs):
                y = values[(1 - layer % 2) * widest + j]
                y[:] = weights[at + inputs * outputs + j]
                for i in range(inputs):
                    w, row = weights[at + i * outputs + j], x[i]
                    for e in range(count):
                        y[e] += w * row[e]
                for e in range(count):
                    y[e] = max(y[e], floor)
            at += (inputs + 1) * outputs
        for e in range(count):
            found[start + e] = values[(1 - len(sizes) % 2) * widest, e]
    return found


@compiled
def best_edges(n: int, ends: Integers, scores: Floats, width: int) -> Integers:
    """The other ends of each node's best edges, best first, and then -1."""
    near, keys = np.empty((n, width), np.int64), np.empty(n * width)
    listed, listed_at = Ints(near.ctypes.data), Reals(keys.ctypes.data)
    for i in range(n * width):
        listed[i], keys[i] = -1, np.inf
    for e in range(len(ends)):
        for side in range(2):
            at = width * ends[e, side]
            if -scores[e] < keys[at + width - 1]:
                rank(listed + at, listed_at + at, width, ends[e, 1 - side], -scores[e])
    return near
