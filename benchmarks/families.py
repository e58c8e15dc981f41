"""Linear and mixed-integer models in their textbook form, each with a way to draw its costs.

A family is a function of a generator and its sizes. It returns the arguments of `MILP`, and
`draw(rows)` for costs to minimise.
"""

import itertools

import numpy as np
from scipy import sparse

import argrad as ag

inf = np.inf


def _model(blocks, upper, integer):
    rows = [sparse.csr_array(block) for block, _, _ in blocks]
    sides = [
        np.concatenate(
            [np.broadcast_to(b[end], r.shape[0]) for b, r in zip(blocks, rows, strict=True)]
        )
        for end in (1, 2)
    ]
    matrix = sparse.vstack(rows, format="csr")
    upper, integer = (np.broadcast_to(x, matrix.shape[1]).astype(float) for x in (upper, integer))
    return {"constraints": (matrix, *sides), "bounds": (0, upper), "integrality": integer}


def _around(rng, mean):
    return lambda rows: mean * rng.uniform(0.5, 1.5, (rows, len(mean)))


def grid(rng, side):
    """A shortest path as a flow."""
    tail, head = ag.problems.ShortestPath.grid(side, side).arcs.T
    nodes = sparse.eye_array(side * side, format="csc")
    supply = np.zeros(side * side)
    supply[[0, -1]] = 1, -1
    model = _model([(nodes[:, tail] - nodes[:, head], supply, supply)], 1, 0)
    return model, lambda rows: rng.random((rows, len(tail)))


def transport(rng, sources, sinks):
    demand = rng.integers(5, 35, sinks)
    supply = np.ceil(rng.dirichlet(np.full(sources, 5)) * 1.2 * demand.sum())
    sent = sparse.kron(sparse.eye_array(sources), np.ones((1, sinks)))
    received = sparse.kron(np.ones((1, sources)), sparse.eye_array(sinks))
    model = _model([(sent, -inf, supply), (received, demand, demand)], inf, 0)
    return model, lambda rows: rng.random((rows, sources * sinks))


def production(rng, resources, products):
    """A dense packing LP, whose profits are negative costs."""
    use = rng.random((resources, products))
    model = _model([(use, -inf, use.sum(axis=1) / 4)], inf, 0)
    return model, _around(rng, -use.mean(axis=0))


def facility_location(rng, sites, customers):
    """With capacities, after Cornuejols, Sridharan and Thizy (1991). Sites first, then shares."""
    demand, capacity = rng.integers(5, 36, customers), rng.integers(10, 161, sites)
    opening = rng.uniform(100, 110, sites) * np.sqrt(capacity) + rng.uniform(0, 90, sites)
    capacity = np.ceil(capacity * 3 * demand.sum() / capacity.sum())
    distance = np.linalg.norm(rng.random((sites, 1, 2)) - rng.random((customers, 2)), axis=2)
    each, shares = np.eye(sites), sites * customers
    served = np.hstack([np.zeros((customers, sites)), np.tile(np.eye(customers), sites)])
    load = np.hstack([-np.diag(capacity), np.kron(each, demand)])
    only_if_open = sparse.hstack([-np.repeat(each, customers, axis=0), sparse.eye_array(shares)])
    blocks = [(served, 1, 1), (load, -inf, 0), (only_if_open, -inf, 0)]
    model = _model(blocks, 1, np.arange(sites + shares) < sites)
    return model, _around(rng, np.append(opening / 4, 10 * distance * demand))


def set_cover(rng, elements, sets):
    covers = rng.random((elements, sets)) < 0.1
    for row in covers:
        row[rng.choice(sets, 2, replace=False)] = True
    return _model([(covers * 1.0, 1, inf)], 1, 1), lambda rows: rng.uniform(1, 10, (rows, sets))


def lot_sizing(rng, items, periods):
    """Items share a capacity, if there are several. Set-ups, then production, then stock."""
    demand, size = rng.integers(20, 100, (items, periods)), items * periods
    one, none = np.eye(size), np.zeros((size, size))
    carried = np.kron(np.eye(items), np.eye(periods, k=-1)) - one
    capacity = max(2 * demand.sum(axis=0).mean(), demand.sum(axis=0).max()) if items > 1 else inf
    most = np.minimum(demand[:, ::-1].cumsum(axis=1)[:, ::-1], np.ceil(capacity)).ravel()
    blocks = [
        (np.hstack([none, one, carried]), demand.ravel(), demand.ravel()),
        (np.hstack([-np.diag(most), one, none]), -inf, 0),
    ]
    if items > 1:
        blocks.append(
            (np.kron([0, 1, 0], np.tile(np.eye(periods), items)), -inf, np.ceil(capacity))
        )
    model = _model(blocks, np.repeat([1, inf, inf], size), np.repeat([1, 0, 0], size))
    return model, _around(rng, np.repeat([200.0, 2, 1], size))


def sequencing(rng, jobs):
    """Weighted starts on one machine with release dates: an order for each pair, with a big M."""
    length = rng.integers(1, 11, jobs)
    release = rng.integers(0, length.sum() // 2, jobs)
    pairs, horizon = list(itertools.combinations(range(jobs), 2)), release.max() + length.sum()
    rows, sides = np.zeros((2, len(pairs), jobs + len(pairs))), np.zeros((2, len(pairs)))
    for p, (a, b) in enumerate(pairs):
        rows[0, p, [a, b, jobs + p]], sides[0, p] = (1, -1, horizon), horizon - length[a]
        rows[1, p, [b, a, jobs + p]], sides[1, p] = (1, -1, -horizon), -length[b]
    is_order = np.arange(jobs + len(pairs)) >= jobs
    blocks = [(np.vstack(rows), -inf, sides.ravel()), (np.eye(jobs, len(is_order)), release, inf)]
    return _model(blocks, np.where(is_order, 1, horizon), is_order), _around(rng, 1.0 - is_order)


def slots(rng, jobs, hours):
    """Each job starts once, under a limit on power, and pays a price that changes by the hour."""
    length, power = rng.integers(1, 4, jobs), rng.integers(1, 5, jobs)
    starts = [(job, hour) for job in range(jobs) for hour in range(hours - length[job] + 1)]
    once, use = np.zeros((jobs, len(starts))), np.zeros((hours, len(starts)))
    for column, (job, hour) in enumerate(starts):
        once[job, column], use[hour : hour + length[job], column] = 1, power[job]
    model = _model([(once, 1, 1), (use, -inf, 5)], 1, 1)
    return model, lambda rows: rng.random((rows, hours)) @ use


def knapsack(rng, items, resources):
    weights = rng.integers(300, 800, (resources, items)) / 100
    return _model([(weights, -inf, 2.0 * items)], 1, 1), _around(rng, -np.ones(items))


def assignment(rng, agents, tasks):
    """The generalised assignment problem."""
    need = rng.integers(5, 26, (agents, tasks))
    load = sparse.block_diag(need[:, None].astype(float).tolist())
    blocks = [
        (np.tile(np.eye(tasks), agents), 1, 1),
        (load, -inf, 0.8 * need.sum(axis=1) // agents),
    ]
    return _model(blocks, 1, 1), lambda rows: rng.uniform(10, 50, (rows, agents * tasks))
