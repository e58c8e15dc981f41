"""The KKT matrix of one scenario before its numbers: an order of elimination, and the fill.

Its nodes are the variables and the rows. They are eliminated from the last to the first, and those
of the first stage come first, so scenarios meet only there.
"""

from __future__ import annotations

import heapq

import numpy as np
from scipy import sparse

from argrad._runtime.answers import Integers
from argrad._runtime.memory import Ints, Struct
from argrad.solvers.milp.scaling import rows_of_entries

PANEL = 4
_DENSE = -1  # in place of a `panel`
_MAX_TARGETS = 10_000_000
_MIN_DENSE, _MAX_DENSE = 12, 1500


class Pattern(Struct):
    first: int  # the nodes of the first stage
    dense: int  # the first of those, whose columns are full: they have no targets
    size: int
    items: Ints  # of each node: its column, or the number of columns plus its row
    heads: Ints  # for each entry of the matrix: the nodes of its row and column, and its place in L
    tails: Ints
    slots: Ints
    starts: Ints  # of the columns of L in K = LDL', each of which begins with its diagonal
    below: Ints
    panel: Ints  # PANEL down to 1, for columns that share a pattern and update the rest as one
    targets: Ints  # the place in L of each product, in the order in which they are made
    first_products: int  # where those of the first stage begin


def _supernode(node: int, neighbours: list[set[int]], stage: list[bool]) -> list[int]:
    """The node, and if there are enough of them, others that have nearly the same neighbours."""
    clique = neighbours[node]
    if len(clique) < 2 * PANEL:
        return [node]
    members, union = [node], clique | {node}
    nearby = clique | min((neighbours[other] for other in clique), key=len)
    for other in sorted(nearby - {node}, key=lambda other: (len(neighbours[other]), other)):
        if stage[other] == stage[node] and len(union | neighbours[other]) <= 1.15 * len(clique) + 3:
            members.append(other)
            union |= neighbours[other] | {other}
            if len(members) == PANEL:
                return members
    return [node]


def _minimum_degree(ends: Integers, stage: list[bool]) -> dict[int, tuple[set[int], int]] | None:
    """Each node in the order of elimination, with its neighbours then, and its `panel`."""
    neighbours: list[set[int]] = [set() for _ in stage]
    for head, tail in ends.T.tolist():
        neighbours[head].add(tail)
        neighbours[tail].add(head)
    queue = sorted((stage[node], len(own), node) for node, own in enumerate(neighbours))
    eliminated: dict[int, tuple[set[int], int]] = {}
    targets = 0
    while queue and targets <= _MAX_TARGETS:
        _, degree, node = heapq.heappop(queue)
        if node in eliminated or degree != len(neighbours[node]):
            continue
        if stage[node] and _MIN_DENSE <= len(stage) - len(eliminated) <= min(
            3 * degree, _MAX_DENSE
        ):
            rest = sorted(
                set(range(len(stage))) - set(eliminated), key=lambda i: len(neighbours[i])
            )
            return eliminated | {i: (set(rest[at + 1 :]), _DENSE) for at, i in enumerate(rest)}
        members = _supernode(node, neighbours, stage)
        clique = set().union(*[neighbours[member] for member in members]) - set(members)
        for at, member in enumerate(members):
            eliminated[member] = clique | set(members[at + 1 :]), (PANEL - at) * (len(members) > 1)
        targets += len(clique) ** 2 // 2
        for other in clique:
            neighbours[other] |= clique
            neighbours[other] -= {other, *members}
            heapq.heappush(queue, (stage[other], len(neighbours[other]), other))
    return eliminated if targets <= _MAX_TARGETS else None


def analyse(
    matrix: sparse.csr_array, first_columns: int, first_rows: int
) -> dict[str, Integers | int] | None:
    """The fields of a `Pattern`, unless it is too dense."""
    (m, n), first = matrix.shape, first_columns + first_rows
    ends = np.array([n + rows_of_entries(matrix), matrix.indices])
    is_first = np.append(np.arange(n) < first_columns, np.arange(m) < first_rows)
    if (eliminated := _minimum_degree(ends, is_first.tolist())) is None:
        return None
    items = np.array(list(eliminated))[::-1]
    node_of, size = np.argsort(items), m + n
    columns = [np.sort(node_of[[item, *eliminated[item][0]]])[::-1] for item in items.tolist()]
    counts, below = np.array(list(map(len, columns))), np.concatenate(columns)
    keys = np.repeat(np.arange(size), counts) * size - below
    panel = np.array([eliminated[item][1] for item in items.tolist()])

    def products(k: int) -> Integers:
        right = columns[k][1 : 1 if panel[k] == _DENSE else None]
        left = right[: panel[k] - 1 if panel[k] > 1 else None, None]
        return np.asarray(keys.searchsorted((left * size - right)[left >= right]))

    targets, ends = [products(k) for k in reversed(range(size))], node_of[ends]
    return {
        "first": first,
        "dense": int((panel == _DENSE).sum()),
        "size": size,
        "items": items,
        "heads": ends[0],
        "tails": ends[1],
        "slots": keys.searchsorted(ends.max(0) * size - ends.min(0)),
        "starts": np.append(0, counts.cumsum()),
        "below": below,
        "panel": panel,
        "targets": np.concatenate(targets),
        "first_products": sum(map(len, targets[: size - first])),
    }
