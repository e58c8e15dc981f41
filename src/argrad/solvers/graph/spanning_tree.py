"""Minimum spanning trees by Boruvka's (1926) contraction, which needs no sort.

In each round every component takes its cheapest edge, so their number at least halves. Ties go to
the lowest index, which is what keeps the chosen edges from closing a cycle. `table` holds the two
ends of each edge, as nodes numbered from 0.
"""

import numpy as np

from argrad._runtime.answers import Floats, Integers, Status
from argrad._runtime.jit import step


def spanning_tree(
    costs: Floats, _: Floats, table: Integers, tree: Floats, least: Floats, integers: Integers
) -> int:
    """Scratch: a real for each node; 3 integers for each node and for each edge."""
    count, live = len(least), len(costs)
    label, cheapest, parent = integers[:count], integers[count:], integers[2 * count :]
    rest = integers[3 * count :]
    edge, one, other = rest[:live], rest[live : 2 * live], rest[2 * live :]
    for node in range(count):
        label[node] = node
    for e in range(live):
        edge[e], one[e], other[e] = e, table[0, e], table[1, e]
    while count > 1:
        least[:count] = np.inf
        _find_cheapest(costs, one, other, live, least, cheapest)
        for node in range(count):
            if least[node] == np.inf:
                return Status.INFEASIBLE.value
            e = cheapest[node]
            tree[edge[e]] = 1.0
            across = one[e] + other[e] - node
            # Each new component has one edge that both its ends chose: the lower is the root.
            parent[node] = node if (cheapest[across] == e) & (node < across) else across
        count = _number_components(parent, count, label)
        if count > 1:
            live = _contract(costs, edge, one, other, live, label)
    return Status.OPTIMAL.value


@step
def _find_cheapest(
    costs: Floats, one: Integers, other: Integers, live: int, least: Floats, cheapest: Integers
) -> None:
    for e in range(live):
        cost = costs[e] if one[e] != other[e] else np.inf
        for node in (np.uint64(one[e]), np.uint64(other[e])):
            if cost < least[node]:
                least[node], cheapest[node] = cost, e


@step
def _number_components(parent: Integers, nodes: int, label: Integers) -> int:
    count = 0
    for node in range(nodes):
        label[node] = count
        count += parent[node] == node
    for node in range(nodes):
        root = parent[node]
        while parent[root] != root:
            parent[root] = parent[parent[root]]
            root = parent[root]
        label[node] = label[root]
    return count


@step
def _contract(
    costs: Floats, edge: Integers, one: Integers, other: Integers, live: int, label: Integers
) -> int:
    """Keep, in their order, the edges that still join two components."""
    kept = np.uint64(0)
    for e in range(live):
        a, b = label[np.uint64(one[e])], label[np.uint64(other[e])]
        costs[kept], edge[kept], one[kept], other[kept] = costs[e], edge[e], a, b
        kept += np.uint64(a != b)
    return int(np.int64(kept))
