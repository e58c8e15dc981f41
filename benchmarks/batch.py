"""A `Batch` of 64 different instances against a loop over their problems, on one thread.

A step is the value and gradient of SPO+, with the labels given. "Built" counts building the batch,
or each problem, from arrays that are ready for it.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import torch

import argrad as ag
from argrad.problems import TSP, Assignment, Batch, Knapsack, ShortestPath
from argrad.problems.batch.calls import _latest
from benchmarks.harness import Race

COUNT = 64


def paths(rng, is_cyclic):
    """10 to 100 nodes, and three arcs for each: a chain, and others at random."""
    nodes, arcs = rng.integers(10, 101, COUNT), []
    for n in nodes:
        tails = rng.integers(n, size=2 * n)
        others = np.column_stack([tails, (tails + rng.integers(1, n, 2 * n)) % n])
        chain = np.column_stack([np.arange(n - 1), np.arange(1, n)])
        arcs.append(np.vstack([chain, others if is_cyclic else np.sort(others)]))
    ptr, targets = np.cumsum([0, *nodes]), (nodes - 1).tolist()
    edge_index = np.vstack([own + first for own, first in zip(arcs, ptr, strict=False)]).T.copy()
    together = partial(Batch.from_edges, edge_index, ptr, ptr[:-1], ptr[1:] - 1)
    return together, lambda: list(map(ShortestPath, arcs, [0] * COUNT, targets))


def knapsacks(rng):
    weights = [rng.uniform(1, 9, n).round(2) for n in rng.integers(20, 201, COUNT)]
    offsets, capacity = np.cumsum([0, *map(len, weights)]), [x.sum() // 3 for x in weights]
    data = {"weights": np.concatenate(weights), "capacity": np.array(capacity)}
    together = partial(Batch.from_offsets, Knapsack(), offsets, **data)
    return together, lambda: list(map(Knapsack, weights, capacity))


def sized(kind, low, high, rng):
    sizes = rng.integers(low, high + 1, COUNT)
    return partial(Batch.from_sizes, kind, sizes), lambda: list(map(kind, sizes.tolist()))


FAMILIES = {
    "cyclic paths": partial(paths, is_cyclic=True),
    "acyclic paths": partial(paths, is_cyclic=False),
    "knapsacks": knapsacks,
    "assignments": partial(sized, Assignment, 4, 20),
    "tours": partial(sized, TSP, 5, 12),
}


def spo_plus(problem):
    return ag.losses.SPOPlus(problem, "sum")


# Each takes lists: one batch and its flat arrays, or 64 problems and theirs.


def solve(problems, _, p, c, w):
    return [problem.solve(own) for problem, own in zip(problems, c, strict=True)]


def numpy_step(_, losses, p, c, w):
    return [loss.value_and_grad(*own)[1] for loss, *own in zip(losses, p, c, w, strict=True)]


def total(losses, p, c, w):
    return sum([loss(*own) for loss, *own in zip(losses, p, c, w, strict=True)])


def torch_step(_, losses, p, c, w):
    return torch.autograd.grad(total(losses, p, c, w), p)


def jax_step(_, losses, p, c, w):
    return jax.block_until_ready(jax.grad(total, 1)(losses, p, c, w))


@jax.jit
def traced_step(batch, p, c, w):
    return jax.grad(spo_plus(batch))(p, c, w)


def jit_step(problems, _, p, c, w):
    """The batch is an argument, so a new one needs no compiling."""
    _latest.clear()  # in training, each step has another batch
    return [traced_step(*problems, *p, *c, *w).block_until_ready()]


def contestant(step, build, arrays, is_built):
    def make():
        problems = build()
        problems = [problems] if isinstance(problems, Batch) else problems
        return problems, None if step in (solve, jit_step) else list(map(spo_plus, problems))

    if is_built:
        return lambda: step(*make(), *arrays)
    return partial(step, *make(), *arrays)


def unrolled(problems, arrays):
    """The loop at its best under jit: all in one graph, which serves these 64 problems alone."""
    step = jax.jit(jax.grad(partial(total, list(map(spo_plus, problems)))))
    return lambda: jax.block_until_ready(step(*arrays))


def as_tensors(p, c, w):
    p, c, w = ([torch.from_numpy(x.copy()) for x in own] for own in (p, c, w))
    return [x.requires_grad_() for x in p], c, w


def as_jax(*arrays):
    return jax.tree.map(jnp.asarray, arrays)


WORK = {
    "solve, NumPy": (solve, lambda *arrays: arrays),
    "step, NumPy": (numpy_step, lambda *arrays: arrays),
    "step, torch": (torch_step, as_tensors),
    "step, JAX eager": (jax_step, as_jax),
    "step, jax.jit": (jit_step, as_jax),
}


def races():
    ag.set_threads(1)
    torch.set_num_threads(1)
    for family, draw in FAMILIES.items():
        together, apart = draw(rng := np.random.default_rng(0))
        batch, problems = together(), apart()
        c = rng.uniform(0.5, 1.5, batch.shape).astype(np.float32)
        flat = c * rng.uniform(0.7, 1.3, batch.shape).astype(np.float32), c, batch.solve(c)
        shapes = [problem.shape for problem in problems]
        split = [list(map(np.reshape, batch.split(x), shapes)) for x in flat]
        for work, (step, convert) in WORK.items():
            whole, parts = convert(*[[x] for x in flat]), convert(*split)
            for is_built in False, True:
                ours = contestant(step, together, whole, is_built)
                if step is not jit_step:
                    loops = {"": contestant(step, apart, parts, is_built)}
                elif is_built:  # new problems would compile anew, so the loop is better off eager
                    loops = {"eager": contestant(jax_step, apart, parts, True)}
                else:
                    loops = {"unrolled": unrolled(problems, parts)}
                name = f"{family}, {work}{', built' * is_built}"
                yield Race(name, ours, {"loop": loops}, tolerance=1e-6, answer=joined)
    ag.set_threads(None)


def joined(arrays):
    return np.concatenate([np.asarray(x).ravel() for x in arrays])
