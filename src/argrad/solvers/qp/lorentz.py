"""Second-order cones in the sparse kernel: rows on which s = b - Ax has |s[1:]| <= s[0].

Each step needs ds = -H dy on a cone. With an axis n, and e, f = (1, n), (1, -n) over the root of 2,
H has one eigenvalue along e, one along f, and r on the rest. Two auxiliary nodes keep its block of
K sparse (Domahidi, Chu and Boyd, 2013): a variable for e and a row for f, among the last of each.

A cone's slack and dual follow those of the sides, at `s.offset` plus its rows.
"""

import math

from argrad._runtime.jit import step
from argrad._runtime.memory import Reals, clear, copy
from argrad._runtime.products import dot
from argrad.solvers.qp.ldl import SparseWork, multiply


@step
def _cone(s: SparseWork, c: int) -> tuple[int, int, int, int]:
    """Its first row, its length, its auxiliary variable and its auxiliary row."""
    g = s.graph
    first = g.cone_starts[c]
    return first, g.cone_starts[c + 1] - first, g.size - g.cones + c, s.m - g.cones + c


@step
def _tail_norm(x: Reals, length: int) -> float:
    return math.sqrt(dot(x + 1, x + 1, length - 1))


@step
def _determinant(x: Reals, length: int) -> float:
    tail = _tail_norm(x, length)
    return (x[0] - tail) * (x[0] + tail)


@step
def _set_block(s: SparseWork, c: int, along_e: float, r: float, along_f: float) -> None:
    """Put -H in K, with the direction in `axis` made a unit vector."""
    (first, length, u, v), g = _cone(s, c), s.graph
    axis, diagonal = s.axis + first, s.values + g.edges
    slots = g.slots + (g.given[3] + 2 * (first - g.cone_starts[0]))
    tail, depth = _tail_norm(axis, length), math.sqrt(max(r - along_f, 0.0))
    is_round = tail == 0 or not along_e > r
    for i in range(length):
        axis[i] = 0.0 if is_round else math.sqrt(0.5) * (axis[i] / tail if i else 1.0)
        s.values[slots[2 * i]] = axis[i]
        s.values[slots[2 * i + 1]] = depth * (-axis[i] if i else axis[i])
        diagonal[first + i] = -r
    diagonal[u], diagonal[v] = 1.0 if is_round else 1 / (along_e - r), -1.0


@step
def clear_blocks(s: SparseWork) -> None:
    """So that `multiply` gives plain activities on the cones."""
    for c in range(s.graph.cones):
        first, length, u, v = _cone(s, c)
        clear(s.values + (s.graph.edges + first), length)
        s.point[u] = s.point[v] = 0.0


@step
def linearise(s: SparseWork) -> None:
    """H is the square of Nesterov and Todd's scaling W. `y` goes from b - Ax to the residual."""
    for c in range(s.graph.cones):
        first, length, u, v = _cone(s, c)
        slack, dual, axis = (
            s.slack + (s.offset + first),
            s.dual + (s.offset + first),
            s.axis + first,
        )
        a, b = math.sqrt(_determinant(slack, length)), math.sqrt(_determinant(dual, length))
        for i in range(length):
            axis[i] = slack[i] / a - dual[i] / b
            s.y[first + i] -= slack[i]
        norm = math.sqrt(2 + 2 * dot(slack, dual, length) / (a * b))
        stretch = (slack[0] / a + dual[0] / b + _tail_norm(axis, length)) / norm
        _set_block(s, c, a / b * stretch**2, a / b, a / b / stretch**2)
        s.axis[u], s.axis[v] = math.sqrt(a / b), stretch
        s.y[u] = s.y[v] = s.shift[u] = s.shift[v] = 0.0


@step
def _scale(s: SparseWork, c: int, x: Reals, power: float) -> None:
    """x times a power of W."""
    first, length, u, v = _cone(s, c)
    axis, size, stretch = s.axis + first, s.axis[u] ** power, s.axis[v] ** power
    head, tail = axis[0] * x[0], dot(axis + 1, x + 1, length - 1)
    of_e, of_f = (stretch - 1) * (head + tail), (1 / stretch - 1) * (head - tail)
    for i in range(length):
        x[i] = size * (x[i] + axis[i] * (of_e - of_f if i else of_e + of_f))


@step
def correct(s: SparseWork, centre: float, trust: float) -> None:
    """Add Mehrotra's terms to `comp`, by the cone's Jordan product and its inverse."""
    for c in range(s.graph.cones):
        first, length, _, _ = _cone(s, c)
        at = s.offset + first
        a, b, middle, comp = s.d_slack + at, s.d_dual + at, s.gap + at, s.comp + at
        copy(middle, s.dual + at, length)
        _scale(s, c, middle, 1.0)
        _scale(s, c, a, -1.0)
        _scale(s, c, b, 1.0)
        head = trust * dot(a, b, length) - centre
        for i in range(1, length):
            comp[i] = trust * (a[0] * b[i] + b[0] * a[i])
        comp[0] = middle[0] * head - dot(middle + 1, comp + 1, length - 1)
        comp[0] /= _determinant(middle, length)
        for i in range(1, length):
            comp[i] = (comp[i] - comp[0] * middle[i]) / middle[0]
        _scale(s, c, comp, 1.0)
        for i in range(length):
            comp[i] += s.slack[at + i]


@step
def _inverse_step(x: Reals, way: Reals, length: int) -> float:
    """1 / the longest step along `way` that stays in the cone, if that is positive."""
    a, b = _determinant(x, length), x[0] * way[0] - dot(x + 1, way + 1, length - 1)
    return (math.sqrt(max(b * b - a * _determinant(way, length), 0.0)) - b) / a


@step
def cone_steps(s: SparseWork) -> float:
    """The steps of slack and dual, from that in `move`. Returns 1 / their longest length."""
    g, move, worst = s.graph, s.move, 0.0
    for c in range(g.cones):
        first, length, u, v = _cone(s, c)
        at, slots = s.offset + first, g.slots + (g.given[3] + 2 * (first - g.cone_starts[0]))
        for i in range(length):
            spare = s.values[slots[2 * i]] * move[u] + s.values[slots[2 * i + 1]] * move[v]
            s.d_dual[at + i] = change = move[first + i]
            s.d_slack[at + i] = s.values[g.edges + first] * change + spare - s.comp[at + i]
        worst = max(worst, _inverse_step(s.slack + at, s.d_slack + at, length))
        worst = max(worst, _inverse_step(s.dual + at, s.d_dual + at, length))
    return worst


@step
def recentre(s: SparseWork, x: Reals, margin: float) -> None:
    """Move the slacks or the duals well inside."""
    for c in range(s.graph.cones):
        first, length, _, _ = _cone(s, c)
        own = x + (s.offset + first)
        tail = _tail_norm(own, length)
        own[0] = tail + max(abs(own[0] - tail), margin, tail / 10)


@step
def linearise_projection(s: SparseWork) -> float:
    """Set H for a semismooth Newton step from `point`. Returns how far that is from the answer.

    At the answer, y is the projection of y - s on the cone, which is in it, at its tip or between.
    """
    clear_blocks(s)
    multiply(s)
    error = 0.0
    for c in range(s.graph.cones):
        first, length, _, _ = _cone(s, c)
        y, axis = s.point + first, s.axis + first
        for i in range(length):
            axis[i] = s.high[first + i] - s.product[first + i] - y[i] / s.weight
        head, tail = axis[0], _tail_norm(axis, length)
        of_slack, of_dual = max(tail + head, 0.0), max(tail - head, 0.0)
        for i in range(length):
            best = -axis[i] if of_slack == 0 else of_dual / 2 * (-axis[i] / tail if i else 1.0)
            error = max(error, abs(y[i] / s.weight - (best if of_dual else 0.0)))
        if of_slack and of_dual:
            _set_block(s, c, math.inf, of_slack / of_dual / s.weight, 0.0)
        else:
            r = 1e30 if of_slack else 0.0
            _set_block(s, c, r, r, r)
            clear(y, length * (r > 0))
    return error
