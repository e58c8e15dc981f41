"""The potentials that drive given currents through a network of conductances.

Nodes are eliminated in order of least degree, so the trees and chains that make up most of an
optimal flow cost no fill. A pivot is a sum of conductances (Grassmann et al., 1985): nothing
cancels, however they differ in size. Node 0 is the ground.
"""

from __future__ import annotations

from argrad._runtime.jit import step
from argrad._runtime.memory import Ints, Reals, Struct, clear, copy

WORDS_PER_NODE = 8
_ELIMINATED = -2
_DENSE = 12  # nodes left for each neighbour, below which a matrix is quicker than lists


class Laplacian(Struct):
    """Node v has the links start[v] <= i < end[v]. They may repeat, or end at a removed node."""

    nodes: int
    room: int  # for links
    used: int
    neighbour: Ints
    conductance: Reals
    start: Ints
    end: Ints
    limit: Ints  # of `end`
    degree: Ints  # at least the number of its neighbours
    place: Ints  # _ELIMINATED, or else where `_merge_links` last saw it
    order: Ints
    to_ground: Reals
    pivot: Reals


@step
def lay_out(net: Laplacian, nodes: int, room: int, at: int) -> None:
    """In WORDS_PER_NODE * nodes + 2 * room words."""
    net.nodes, net.room, size = nodes, room, 8 * nodes
    net.start, net.end, net.limit = Ints(at), Ints(at + size), Ints(at + 2 * size)
    net.degree, net.place, net.order = Ints(at + 3 * size), Ints(at + 4 * size), Ints(at + 5 * size)
    net.to_ground, net.pivot = Reals(at + 6 * size), Reals(at + 7 * size)
    net.neighbour, net.conductance = Ints(at + 8 * size), Reals(at + 8 * size + 8 * room)


@step
def _link(net: Laplacian, tails: Ints, heads: Ints, weights: Reals, arcs: Ints, count: int) -> None:
    degree, end = net.degree, net.end
    clear(degree, net.nodes)
    clear(net.to_ground, net.nodes)
    for i in range(count):
        degree[tails[arcs[i]]] += 1
        degree[heads[arcs[i]]] += 1
    net.used = 0
    for v in range(net.nodes):
        net.start[v] = end[v] = net.used
        net.used += 2 * degree[v] + 2
        net.limit[v], net.place[v] = net.used, -1
    for i in range(count):
        u, v, weight = tails[arcs[i]], heads[arcs[i]], weights[arcs[i]]
        if u == 0 or v == 0:
            net.to_ground[u + v] += weight
        elif u != v:
            net.neighbour[end[u]], net.conductance[end[u]] = v, weight
            net.neighbour[end[v]], net.conductance[end[v]] = u, weight
            end[u] += 1
            end[v] += 1
    for v in range(net.nodes):
        degree[v] = end[v] - net.start[v]


@step
def _merge_links(net: Laplacian, v: int) -> None:
    """Leave one link to each neighbour."""
    neighbour, conductance, place = net.neighbour, net.conductance, net.place
    first = end = net.start[v]
    for i in range(first, net.end[v]):
        u = neighbour[i]
        at = place[u]
        if first <= at < end and neighbour[at] == u:
            conductance[at] += conductance[i]
        elif at != _ELIMINATED:
            neighbour[end], conductance[end], place[u] = u, conductance[i], end
            end += 1
    net.end[v], net.degree[v] = end, end - first


@step
def _make_room(net: Laplacian, v: int, more: int) -> bool:
    _merge_links(net, v)
    start, size = net.used, net.degree[v]
    if net.end[v] + more + size // 2 > net.limit[v]:
        net.used += 2 * (size + more)
        if net.used > net.room:
            return False
        copy(net.neighbour + start, net.neighbour + net.start[v], size)
        copy(net.conductance + start, net.conductance + net.start[v], size)
        net.start[v], net.end[v], net.limit[v] = start, start + size, net.used
    return True


@step
def _eliminate(net: Laplacian, v: int, x: Reals) -> bool:
    """Replace the star around v by a mesh, and share its current among the neighbours."""
    _merge_links(net, v)
    count, pivot = net.degree[v], net.to_ground[v]
    neighbour, conductance = net.neighbour + net.start[v], net.conductance + net.start[v]
    for i in range(count):
        pivot += conductance[i]
    net.pivot[v] = inverse = 1 / (pivot or 1.0)
    net.place[v] = _ELIMINATED
    for i in range(count):
        u, share = neighbour[i], conductance[i] * inverse
        x[u] += share * x[v]
        net.to_ground[u] += share * net.to_ground[v]
        if net.end[u] + count > net.limit[u] and not _make_room(net, u, count):
            return False
        end = net.end[u]
        for k in range(count):
            net.neighbour[end], net.conductance[end] = neighbour[k], share * conductance[k]
            end += k != i
        net.end[u] = end
        net.degree[u] += count - 2
        if count > 2 and end - net.start[u] < 8 * count:  # a hub waits until it is full
            _merge_links(net, u)
    return True


@step
def _eliminate_densely(net: Laplacian, rest: Ints, count: int, x: Reals) -> None:
    """The same for the last nodes, which are mostly neighbours: in a triangle of a matrix."""
    matrix = net.conductance + net.used
    clear(matrix, count * count)
    for i in range(count):
        net.degree[rest[i]] = i
    for i in range(count):
        for at in range(net.start[rest[i]], net.end[rest[i]]):
            u = net.neighbour[at]
            if net.place[u] != _ELIMINATED:
                matrix[i * count + net.degree[u]] += net.conductance[at]
    for i in range(count):
        v, row, start = rest[i], matrix + i * count, net.used + i * count
        net.start[v], net.end[v], pivot = start + i + 1, start + count, net.to_ground[v]
        for k in range(i + 1, count):
            net.neighbour[start + k] = rest[k]
            pivot += row[k]
        net.pivot[v] = inverse = 1 / (pivot or 1.0)
        for k in range(i + 1, count):
            if row[k]:
                share, other = row[k] * inverse, matrix + k * count
                x[rest[k]] += share * x[v]
                net.to_ground[rest[k]] += share * net.to_ground[v]
                for at in range(k + 1, count):
                    other[at] += share * row[at]


@step
def solve(
    net: Laplacian,
    tails: Ints,
    heads: Ints,
    weights: Reals,
    arcs: Ints,
    count: int,
    x: Reals,
) -> bool:
    """Turn the currents x into potentials, over `count` of the `arcs`. False if room runs out.

    A part that is cut off from the ground is joined to it by a conductance of 1.
    """
    _link(net, tails, heads, weights, arcs, count)
    order, done, most = net.order, 1, 1
    for v in range(net.nodes):
        order[v] = v
    while done < net.nodes:
        least = net.room
        for i in range(done, net.nodes):
            v = order[i]
            if net.degree[v] > most:
                least = min(least, net.degree[v])
                continue
            if not _eliminate(net, v, x):
                return False
            order[i], order[done] = order[done], v
            done += 1
        most, left = max(2, least + least // 4), net.nodes - done
        if least > 2 and left < _DENSE * least and net.used + left * left <= net.room:
            _eliminate_densely(net, order + done, left, x)
            break
    x[0] = 0.0
    for i in range(net.nodes - 1, 0, -1):
        v = order[i]
        for k in range(net.start[v], net.end[v]):
            x[v] += net.conductance[k] * x[net.neighbour[k]]
        x[v] *= net.pivot[v]
    return True
