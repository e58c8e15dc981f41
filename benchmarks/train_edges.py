"""Train the edge scorer that ships with argrad, on optimal tours of generated instances.

python -m benchmarks.train_edges [FILE] writes the shipped file, or else FILE.
"""

import argparse

import numpy as np

import argrad as ag
from argrad._runtime import network
from argrad._runtime.files import write_archive
from argrad._runtime.threads import Cancellation
from argrad.routing._tour_search.edge_features import FEATURES, GRAPH, describe, edges_of
from argrad.routing._tour_search.edge_scorer import KIND, SHIPPED, VERSION
from argrad.routing.instances import gather
from argrad.solvers.tsp.distances import MATRIX
from argrad.solvers.tsp.kd_tree import neighbours, space_of

# The kind, the nodes and the number of instances.
MIX = [
    *[("uniform", 20, 200), ("uniform", 50, 300), ("uniform", 100, 300)],
    *[("clustered", 40, 300), ("clustered", 100, 400), ("clustered", 70, 300)],
    *[("grid", 40, 200), ("grid", 80, 150), ("matrix", 60, 200)],
]
HIDDEN, EPOCHS, BATCH, SEED = (16, 16), 20, 1024, 0
NEVER = Cancellation()


def draw(kind, n, rng):
    """One instance, as the arguments of `gather`."""
    if kind == "matrix":
        upper = np.triu(rng.random((n, n)), 1)
        return {"distances": upper + upper.T}
    if kind == "uniform":
        points = rng.random((n, 2))
    elif kind == "clustered":
        count = rng.integers(2, 2 + n // 10)
        centres = rng.random((count, 2))[rng.integers(count, size=n)]
        points = centres + rng.normal(size=(n, 2)) * rng.uniform(0.03, 0.25) / count**0.5
    else:  # some holes of a grid, as on a circuit board
        side = int((n * rng.uniform(1.2, 4)) ** 0.5) + 1
        holes = np.column_stack(divmod(rng.choice(side * side, n, replace=False), side))
        points = holes * [1.0, rng.choice([1, 1, 2])]
    return {"coordinates": points}


def optimal_tour(instance):
    problem = ag.problems.TSP(instance.n)
    return problem.tour(problem.solve(problem.edge_costs(instance.matrix())))


def is_on(tour, a, b):
    place = np.argsort(tour)
    return np.isin(abs(place[a] - place[b]), (1, len(tour) - 1))


def examples(instance, as_matrix):
    """The features of each edge, and whether it is optimal. A matrix gives other neighbours."""
    rule, data = (MATRIX, instance.matrix()) if as_matrix else (instance.rule, instance.data[0])
    space, names = space_of(rule, data, np.arange(instance.n))
    ends = edges_of(neighbours(space, *GRAPH))
    features, _ = describe(space, ends, NEVER.deadline_at)
    return features.T, is_on(optimal_tour(instance), *names[ends].T)


def save_scorer(path, weights, training):
    sizes = [FEATURES, *(len(bias) for bias in weights[1::2])]
    flat = np.concatenate([w.ravel() for w in weights], dtype=np.float32)
    write_archive(path, KIND, VERSION, {"sizes": sizes, "training": training}, {"weights": flat})


def train(path, mix=MIX, epochs=EPOCHS):
    rng = np.random.default_rng(SEED)
    pairs = [
        examples(gather(**draw(kind, n, rng)), as_matrix=i % 4 == 0)
        for kind, n, count in mix
        for i in range(count)
    ]
    x, y = (np.concatenate(part, dtype=np.float32) for part in zip(*pairs, strict=True))
    x = np.ascontiguousarray(x)
    weights = network.new_network([FEATURES, *HIDDEN, 1], rng, np.float32)
    adam, steps = network.Adam(weights), epochs * len(x) // BATCH
    for step in range(steps):
        batch = rng.integers(len(x), size=BATCH)
        values = network.forward(weights, x[batch])
        error = 0.5 + 0.5 * np.tanh(values[-1] / 2) - y[batch, None]  # of the logistic loss
        adam.step(network.backward(weights, values, error / BATCH), 0.01 * (1 - step / steps))
    save_scorer(path, weights, {"mix": mix, "edges": len(x), "epochs": epochs, "seed": SEED})
    return len(pairs), len(x)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", default=SHIPPED)
    print("Trained on {} tours and {} edges.".format(*train(parser.parse_args().file)))
