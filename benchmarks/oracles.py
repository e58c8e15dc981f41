"""A solver written in Python: on two processes, and behind a solution pool."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np

import argrad as ag
from argrad.fit import linear
from argrad.problems import Oracle, Parallel, SolutionPool
from benchmarks.harness import Race

ITEMS, CAPACITY = 40, 400
WEIGHTS = np.random.default_rng(0).integers(10, 40, ITEMS).tolist()


def pack(values):
    """The textbook dynamic program for a knapsack, which holds the GIL throughout."""
    best, chosen = [0.0] * (CAPACITY + 1), [0] * (CAPACITY + 1)
    for item, (weight, value) in enumerate(zip(WEIGHTS, values.tolist(), strict=True)):
        for room in range(CAPACITY, weight - 1, -1):
            if best[room - weight] + value > best[room]:
                best[room] = best[room - weight] + value
                chosen[room] = chosen[room - weight] | 1 << item
    return [chosen[CAPACITY] >> item & 1 for item in range(ITEMS)]


def epoch(problem, dataset):
    """One epoch of SPO+ from least squares. Its answer is the regret, by the compiled solver."""
    start, rng = linear.least_squares(dataset), np.random.default_rng(0)
    model = linear.train(start, ag.losses.SPOPlus(problem), dataset, 1, rng, lambda: None)
    pred = model.predict(dataset.features)
    return ag.metrics.normalized_regret(dataset.problem, pred, dataset.costs, dataset.solutions)


def races():
    _, features, values = ag.data.knapsack(512, items=ITEMS)
    slow, trivial = Oracle(pack, ITEMS, "max"), Oracle(np.sign, ITEMS, "max")
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as executor:
        for name, problem in {"Python knapsack": slow, "trivial oracle": trivial}.items():
            for rows in (32, 512):
                ours = partial(Parallel(problem, executor).solve, values[:rows])
                peers = {"serial": {"": partial(problem.solve, values[:rows])}}
                yield Race(f"{name} on 2 processes, {rows} rows", ours, peers, tolerance=0)

    dataset = ag.data.DecisionDataset(ag.problems.Knapsack(WEIGHTS, CAPACITY), features, values)
    yield Race(
        "SPO+ epoch on the Python knapsack, 512 rows, share 0.95",
        partial(epoch, SolutionPool(slow, 0.95, dataset.solutions), dataset),
        {"no pool": {"": partial(epoch, slow, dataset)}},
        tolerance=0.05,
    )
