"""Large batches on two threads against one."""

import hashlib
from functools import partial

import numpy as np

import argrad as ag
from argrad._runtime.threads import for_each
from benchmarks.harness import Race


def solve(problem, costs, threads):
    ag.set_threads(threads)
    return problem.solve(costs)


def hash_blocks(threads, block=bytes(1 << 20)):
    """Work that shares nothing: what the machine's second core can give at this moment."""
    ag.set_threads(threads)
    for_each(lambda _: hashlib.sha512(block), range(64))
    return 0


def races():
    yield Race(
        "SHA-512, as a control",
        partial(hash_blocks, 2),
        {"one thread": {"": partial(hash_blocks, 1)}},
    )
    rng = np.random.default_rng(0)
    knapsack = ag.data.knapsack(0, items=32, resources=2).problem
    as_milp = ag.problems.MILP((knapsack.weights, -np.inf, knapsack.capacity), (0, 1), 1, "max")
    cases = {
        "20x20 grid": (ag.problems.ShortestPath.grid(20, 20), 8192),
        "knapsack 32x2": (knapsack, 1024),
        "assignment 50x50": (ag.problems.Assignment(50), 1024),
        "top 100 of 1000": (ag.problems.TopK(1000, 100), 4096),
        "knapsack 32x2 as a MILP": (as_milp, 16),
    }
    for name, (problem, rows) in cases.items():
        run = partial(solve, problem, rng.random((rows, *problem.shape), dtype=np.float32))
        peers = {"one thread": {"": partial(run, 1)}}
        yield Race(f"{name}, {rows} rows", partial(run, 2), peers, tolerance=0)
    ag.set_threads(None)
