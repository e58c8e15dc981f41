"""The point of a polytope that minimises y'w + |w|^2 / 2, from its linear solver alone.

This is the minimum-norm-point method (Wolfe, 1976). Each row keeps a corral: affinely independent
vertices V, whose convex combination by `weights` is w, with the edges V[i + 1] - V[0] factored as
R[i] @ Q. The caller solves the `next_costs`, a batch at a time, and hands back the vertices.
"""

import math
from typing import Any

import numpy as np

from argrad._runtime.answers import Floats, Integers
from argrad._runtime.jit import compiled
from argrad._runtime.pacing import INLINE_NS, run_rows
from argrad._runtime.products import array_dot

DONE, OPEN, INEXACT = 0, 1, 2
_NOISE = 1e-9  # a vertex this near to the corral's span, for its size, lies in it
_NEAR = 1e-4  # solutions this near to each other are those of a curved set
_FIRST_STEP = 1e-3
INLINE_WORK = 300_000


class Corrals:
    """A batch of them. `y` is finite, and 0 where a variable is forbidden.

    The solver gets `scale` times y + w, lifted to `floor`.
    """

    def __init__(
        self, y: Floats, first: Floats, scale: float, floor: float | None, is_untrusted: bool
    ) -> None:
        rows, n = y.shape
        self.y, self.w, self.direction = y, first.copy(), y + first
        self.state, self.edges = np.full(rows, OPEN), np.zeros(rows, np.int64)
        self.scale, self.floor = scale, -np.inf if floor is None else float(floor)
        self.face: tuple[Any, ...] = ()  # the rest of d, its step sizes and its first norms
        self._near = _NEAR * is_untrusted
        self._V, self._Q = first.reshape(rows, 1, n), np.zeros((rows, 1, n))
        self._R, self._weights = np.zeros((rows, 1, 1)), np.ones((rows, 1))

    def next_costs(self, rows: Integers) -> Floats:
        """A new array of the costs to solve."""
        return next_costs(self.direction, rows, self.scale, self.floor)

    def add_vertices(self, rows: Integers, vertices: Floats) -> None:
        """Take the best vertex for each row's costs. A row is DONE once that gains nothing."""
        advance, own = span_face if self.face else major_cycle, (*self.arrays(), *self.face)

        def work(start: int, stop: int, _deadline_at: int) -> int:
            advance(rows[start:stop], vertices[start:stop], *own)
            return stop

        run_rows(work, len(rows), self._Q[0].size * INLINE_NS // INLINE_WORK + 1, 2)

    def start_projection(self, rows: Integers, d: Floats) -> None:
        """From here on, vertices leave in `face[0]` the part of d normal to the face that holds w.

        With ties, w can lie in a corral that spans less than that face. So the costs are perturbed
        both ways along the rest of d, and each vertex that still ties adds its edge to Q.
        """
        self.face = (d.copy(), np.empty(len(d)), np.empty(len(d)))
        self.add_vertices(rows, self.w[:0])

    def arrays(self) -> tuple[Any, ...]:
        """What the compiled steps take, with room for one more vertex at least."""
        if (needed := int(self.edges.max(initial=0)) + 2) > self._Q.shape[1]:
            self._grow(min(2 * needed + 12, self.y.shape[1] + 2))
        rows = (self.y, self.w, self.direction, self.state, self.edges)
        return (*rows, self._Q, self._near, self._V, self._R, self._weights)

    def _grow(self, capacity: int) -> None:
        (rows, n), old = self.y.shape, self._Q.shape[1]
        V, Q = np.empty((2, rows, capacity, n))
        R, weights = np.empty((rows, capacity, capacity)), np.empty((rows, capacity))
        V[:, :old], Q[:, :old], R[:, :old, :old] = self._V, self._Q, self._R
        weights[:, :old] = self._weights
        self._V, self._Q, self._R, self._weights = V, Q, R, weights

    @property
    def nbytes(self) -> int:
        return int(2 * self._V.nbytes + self._R.nbytes)


@compiled
def next_costs(direction: Floats, rows: Integers, scale: float, floor: float) -> Floats:
    costs = np.empty((len(rows), direction.shape[1]))
    for i in range(len(rows)):
        for j in range(direction.shape[1]):
            costs[i, j] = max(scale * direction[rows[i], j], floor)
    return costs


@compiled
def _dot(a: Floats, b: Floats) -> float:
    return array_dot(a, b, len(a))


@compiled
def _add(target: Floats, factor: float, source: Floats, count: int) -> None:
    for j in range(count):
        target[j] += factor * source[j]


@compiled
def _set(target: Floats, source: Floats) -> None:
    for j in range(len(target)):
        target[j] = source[j]


@compiled
def _orthogonalise(x: Floats, Q: Floats, k: int, parts: Floats) -> float:
    """Take out of x its `parts` along Q[:k], and return the norm of the rest."""
    for i in range(k):
        parts[i] = 0.0
    after = math.sqrt(_dot(x, x))
    for _ in range(2):
        before = after
        for i in range(k):
            part = _dot(Q[i], x)
            parts[i] += part
            _add(x, -part, Q[i], len(x))
        after = math.sqrt(_dot(x, x))
        if after > 0.5 * before:
            break
    return after


@compiled
def _edge(
    y: Floats, w: Floats, base: Floats, v: Floats, edge: Floats
) -> tuple[float, float, float]:
    """Fill in v - base. Returns the slope along it, its rounding error, and the vertices' size."""
    slope = of_y = of_w = size = 0.0
    for j in range(len(v)):
        edge[j] = v[j] - base[j]
        slope += (y[j] + w[j]) * edge[j]
        of_y += abs(y[j] * edge[j])
        of_w += abs(edge[j]) * (abs(v[j]) + abs(base[j]))
        size += v[j] * v[j] + base[j] * base[j]
    return slope, 4e-15 * of_y + 1e-13 * of_w, math.sqrt(size)


@compiled
def _append(Q: Floats, k: int, parts: Floats, size: float, near: float) -> int:
    """Make the edge in Q[k] a unit vector normal to Q[:k]. DONE means that it is not new."""
    parts[k] = height = _orthogonalise(Q[k], Q, k, parts)
    if height <= _NOISE * size or k == Q.shape[1]:
        return DONE
    for j in range(Q.shape[1]):
        Q[k, j] /= height
    return INEXACT if height < near * size else OPEN


@compiled
def _drop(V: Floats, Q: Floats, R: Floats, weights: Floats, k: int, leaving: int) -> None:
    """Remove a vertex, and make R triangular again by Givens rotations."""
    for i in range(leaving, k):
        _set(V[i], V[i + 1])
        weights[i] = weights[i + 1]
    first, shift = max(leaving - 1, 0), R[0, 0] if leaving == 0 else 0.0  # the base may move
    for i in range(first, k - 1):
        _set(R[i, : i + 2], R[i + 1])
        R[i, 0] -= shift
    for i in range(first, k - 1):
        length = math.hypot(R[i, i], R[i, i + 1])
        cos, sin = R[i, i] / length, R[i, i + 1] / length
        for j in range(i, k - 1):
            R[j, i], R[j, i + 1] = (
                cos * R[j, i] + sin * R[j, i + 1],
                cos * R[j, i + 1] - sin * R[j, i],
            )
        upper, lower = Q[i], Q[i + 1]
        for j in range(len(upper)):
            upper[j], lower[j] = cos * upper[j] + sin * lower[j], cos * lower[j] - sin * upper[j]


@compiled
def _affine_minimiser(
    y: Floats, base: Floats, Q: Floats, R: Floats, k: int, slope: Floats, target: Floats
) -> None:
    """The weights of the best point in the corral's affine hull."""
    for j in range(len(y)):
        slope[j] = y[j] + base[j]
    rest, target[0] = target[1:], 1.0
    for i in range(k):
        rest[i] = -_dot(Q[i], slope)
    for i in range(k - 1, -1, -1):
        rest[i] /= R[i, i]
        target[0] -= rest[i]
        _add(rest, -rest[i], R[i], i)


@compiled
def major_cycle(
    rows: Integers,
    vertices: Floats,
    y: Floats,
    w: Floats,
    direction: Floats,
    state: Integers,
    edges: Integers,
    Qs: Floats,
    near: float,
    Vs: Floats,
    Rs: Floats,
    all_weights: Floats,
) -> None:
    """Add each row's vertex to its corral, and move w to the best point of the new hull."""
    target = np.empty(Qs.shape[1])
    for place in range(len(rows)):
        r, v = rows[place], vertices[place]
        V, Q, R, weights, k = Vs[r], Qs[r], Rs[r], all_weights[r], edges[r]
        slope, error, size = _edge(y[r], w[r], V[0], v, Q[k])
        state[r] = _append(Q, k, R[k], size, near) if slope < -error else DONE
        if near and slope > 1e9 * error:  # worse than a vertex that the solver gave before
            state[r] = INEXACT
        if state[r] != OPEN:
            continue
        k += 1
        _set(V[k], v)
        weights[k] = 0.0
        _affine_minimiser(y[r], V[0], Q, R, k, direction[r], target)
        if target[k] <= 0:  # the gain was rounding
            state[r] = DONE
            continue
        while True:  # minor cycles: go towards the target while no weight turns negative
            theta, leaving = 1.0, -1
            for i in range(k + 1):
                if target[i] < 0 and weights[i] <= theta * (weights[i] - target[i]):
                    theta, leaving = weights[i] / (weights[i] - target[i]), i
            for i in range(k + 1):
                weights[i] = max(weights[i] + theta * (target[i] - weights[i]), 0.0)
            if leaving < 0:
                break
            _drop(V, Q, R, weights, k, leaving)
            k -= 1
            _affine_minimiser(y[r], V[0], Q, R, k, direction[r], target)
        edges[r], own, base = k, w[r], V[0]
        _set(own, base)
        for i in range(1, k + 1):  # by edges, so that what all vertices share stays exact
            weight, vertex = weights[i], V[i]
            for j in range(len(own)):
                own[j] += weight * (vertex[j] - base[j])
        _set(direction[r], y[r])
        _add(direction[r], 1.0, own, len(own))


@compiled
def span_face(
    rows: Integers,
    vertices: Floats,
    y: Floats,
    w: Floats,
    direction: Floats,
    state: Integers,
    edges: Integers,
    Qs: Floats,
    near: float,
    Vs: Floats,
    _Rs: Floats,
    _all_weights: Floats,
    rest: Floats,
    steps: Floats,
    sizes: Floats,
) -> None:
    """With no vertices, it only sets the first costs. A step is positive, then negative."""
    parts = np.empty(Qs.shape[1])
    for place in range(len(rows)):
        r = rows[place]
        Q, k, state[r] = Qs[r], edges[r], OPEN
        if len(vertices):
            slope, error, size = _edge(y[r], w[r], Vs[r, 0], vertices[place], Q[k])
            gain = abs(_dot(rest[r], Q[k])) / math.sqrt(_dot(rest[r], rest[r]))
            gains, ties = gain > 1e-13 * size, slope <= 8 * error
            found = _append(Q, k, parts, size, near) if gains and ties else DONE
            if gains and not ties:  # perturbed so far as to leave the face
                steps[r] *= min(1.0, slope / gain / abs(steps[r])) / 4
            elif found != DONE:
                state[r], edges[r], steps[r] = found, k + 1, abs(steps[r])
            elif steps[r] > 0:
                steps[r] = -steps[r]
            else:
                state[r] = DONE
        else:
            slope = size = 0.0
            for j in range(y.shape[1]):
                slope, size = max(slope, abs(y[r, j] + w[r, j])), max(size, abs(w[r, j]))
            steps[r] = _FIRST_STEP * (slope + size + 1e-300)
            sizes[r] = math.sqrt(_dot(rest[r], rest[r]))
        left = _orthogonalise(rest[r], Q, edges[r], parts)
        if not left > 1e-14 * sizes[r]:
            state[r] = DONE
            continue
        for j in range(y.shape[1]):
            direction[r, j] = y[r, j] + w[r, j] + steps[r] * rest[r, j] / left
