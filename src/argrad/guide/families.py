"""Families of random MILPs, as the literature on learned branching uses them."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike
from scipy import sparse

from argrad._runtime.answers import Floats
from argrad.errors import InputError, check_choice, check_count
from argrad.problems import MILP

MOST_CELLS = 10**8  # the product of a family's two sizes


def _set_cover(rng: Generator, elements: int, sets: int) -> MILP:
    """Balas and Ho (1980): density 0.05, every set covers something, and two cover each element."""
    covers = np.zeros((elements, sets), bool)
    covers[rng.integers(elements, size=sets), np.arange(sets)] = True
    for row in covers:
        row[rng.choice(sets, 2, replace=False)] = True
    share = covers.mean()
    covers |= rng.random(covers.shape, np.float32) * (1 - share) < 0.05 - share
    return _binary(covers, 1, np.inf, rng.integers(1, 101, sets), "min")


def _auction(rng: Generator, items: int, bids: int) -> MILP:
    """The "arbitrary relationships" of Leyton-Brown, Pearson and Shoham (2000)."""
    if items * items > MOST_CELLS:
        raise InputError(f"An auction has at most {int(MOST_CELLS**0.5):,} items, not {items:,}.")
    common, affinity = rng.uniform(1, 100, items), np.triu(rng.random((items, items)), 1)
    affinity += affinity.T
    affinity /= affinity.sum(axis=1)
    bundles: list[list[int]] = []
    prices: list[float] = []
    goods = items  # a bidder with several bids gets a dummy item, so that at most one wins
    while len(bundles) < bids:
        offers = _offers(rng, common, affinity)[: bids - len(bundles)]
        dummy = [goods] * (len(offers) > 2)
        bundles += [[*bundle, *dummy] for bundle, _ in offers]
        prices += [price for _, price in offers]
        goods += len(dummy)
    return _binary(_incidence(bundles, goods).T, -np.inf, 1, prices, "max")


def _offers(rng: Generator, common: Floats, affinity: Floats) -> list[tuple[list[int], float]]:
    """One bidder's favourite bundle, and up to five substitutes that each share an item with it."""
    interest = rng.random(len(common))
    value = common + 50 * (2 * interest - 1)

    def grown(first: int, size: int) -> tuple[list[int], float]:
        bundle = [first]
        while len(bundle) < size:
            weights = interest * affinity[bundle].mean(axis=0)
            weights[bundle] = 0
            bundle.append(int(rng.choice(len(common), p=weights / weights.sum())))
        return sorted(bundle), float(value[bundle].sum() + size**1.2)

    first = int(rng.choice(len(common), p=interest / interest.sum()))
    offers = [grown(first, min(int(rng.geometric(0.35)), len(common)))]
    favourite, budget = offers[0][0], 1.5 * offers[0][1]
    for bundle, price in sorted((grown(i, len(favourite)) for i in favourite), key=lambda x: -x[1]):
        resells = common[bundle].sum() >= 0.5 * common[favourite].sum()
        if 0 <= price <= budget and resells and (bundle, price) not in offers:
            offers.append((bundle, price))
    return offers[:6] if budget >= 0 else []


def _facility_location(rng: Generator, sites: int, customers: int) -> MILP:
    """Cornuejols, Sridharan and Thizy (1991), with five times the capacity that is needed."""
    demand, capacity = rng.integers(5, 36, customers), rng.integers(10, 161, sites)
    opening = np.floor(rng.integers(100, 111, sites) * capacity**0.5 + rng.integers(91, size=sites))
    capacity = np.ceil(capacity * 5 * demand.sum() / capacity.sum())
    distance = np.linalg.norm(rng.random((sites, 1, 2)) - rng.random((customers, 2)), axis=2)
    each, shares = sparse.eye_array(sites), sites * customers
    blocks = [  # each is at most 0, but for the first two
        [None, -sparse.kron(np.ones((1, sites)), sparse.eye_array(customers))],
        [sparse.coo_array(-capacity[None]), None],
        [-each * capacity, sparse.kron(each, demand[None])],
        [-sparse.kron(each, np.ones((customers, 1))), sparse.eye_array(shares)],
    ]
    sides = np.r_[-np.ones(customers), -demand.sum(), np.zeros(sites + shares)]
    return MILP(
        (sparse.block_array(blocks), -np.inf, sides),
        bounds=(0, 1),
        integrality=np.arange(sites + shares) < sites,
        costs=np.append(opening, 10 * distance * demand),
    )


def _independent_set(rng: Generator, nodes: int, links: int) -> MILP:
    """On a graph of Barabasi and Albert (1999). Greedy cliques stand for the edges within them."""
    if links >= nodes:
        raise InputError(f"Each of {nodes} nodes cannot link to {links} others. Lower the second.")
    neighbours: list[set[int]] = [set() for _ in range(nodes)]
    ends: list[int] = []  # of the edges so far, so a draw from them follows the degree
    for node in range(links, nodes):
        chosen = set() if ends else set(range(links))
        while len(chosen) < links:
            chosen.add(ends[rng.integers(len(ends))])
        for other in sorted(chosen):
            neighbours[node].add(other)
            neighbours[other].add(node)
            ends += node, other

    def rank(node: int) -> tuple[int, int]:
        return -len(neighbours[node]), node

    groups, home = [], dict[int, int]()
    for centre in sorted(range(nodes), key=rank):
        if centre not in home:
            clique = [centre]
            for node in sorted(neighbours[centre], key=rank):
                if node not in home and neighbours[node].issuperset(clique):
                    clique.append(node)
            home |= dict.fromkeys(clique, centre)
            groups += [clique] * (len(clique) > 1)
    groups += [[a, b] for a, b in zip(ends[::2], ends[1::2], strict=True) if home[a] != home[b]]
    return _binary(_incidence(groups, nodes), -np.inf, 1, np.ones(nodes), "max")


def _knapsack(rng: Generator, resources: int, items: int) -> MILP:
    """Chu and Beasley (1998), with room for a quarter of the weight."""
    weights = rng.integers(1, 1001, (resources, items))
    values = np.floor(weights.mean(axis=0) + 500 * rng.random(items))
    return _binary(weights, -np.inf, weights.sum(axis=1) // 4, values, "max")


def _incidence(groups: list[list[int]], width: int) -> sparse.csr_array:
    starts = np.cumsum([0, *map(len, groups)])
    entries = np.ones(starts[-1]), np.concatenate(groups), starts
    return sparse.csr_array(entries, (len(groups), width))


def _binary(
    matrix: ArrayLike, lower: ArrayLike, upper: ArrayLike, costs: ArrayLike, sense: str
) -> MILP:
    constraints = sparse.csr_array(matrix, dtype=np.float64), lower, upper
    return MILP(constraints, bounds=(0, 1), integrality=1, sense=sense, costs=costs)


FAMILIES: dict[str, tuple[Callable[[Generator, int, int], MILP], tuple[int, int]]] = {
    "set-cover": (_set_cover, (500, 1000)),
    "auctions": (_auction, (100, 500)),
    "facility-location": (_facility_location, (50, 100)),
    "independent-set": (_independent_set, (500, 4)),
    "knapsack": (_knapsack, (5, 50)),
}


def generate(
    family: str, count: int = 1, seed: int = 0, size: Sequence[int] | None = None
) -> list[MILP]:
    """Random MILPs with their objectives in `.costs`.

    Args:
        family: "set-cover", "auctions", "facility-location", "independent-set" or "knapsack".
        count: How many. An instance depends only on its index and the seed.
        seed: Of the random draws.
        size: In the order of the families: (elements, sets), (items, bids), (sites, customers),
            (nodes, edges of each new node) or (resources, items).

    Example:
        >>> [milp.shape for milp in ag.guide.generate("knapsack", count=2, size=(3, 20))]
        [(20,), (20,)]
    """
    check_choice("family", family, FAMILIES)
    make, usual = FAMILIES[family]
    sides = [check_count("each size", side, 2) for side in (usual if size is None else size)]
    if len(sides) != 2 or sides[0] * sides[1] > MOST_CELLS:
        raise InputError(f"size is two numbers with a product of at most {MOST_CELLS:,}: {size}.")
    streams = np.random.default_rng(check_count("seed", seed, 0))
    return [make(rng, *sides) for rng in streams.spawn(check_count("count", count, 1, 100_000))]
