"""The flow in a network that minimises y'f + |f|^2 / 2, by Newton's method on the dual.

The dual has a potential for each node. An arc's tension is the rise in potential along it, less its
cost, and its flow is that tension within its bounds. A step solves a Laplacian over the arcs that
are not held by a bound, so it lands on the answer once those are the right ones.

The first arcs are the problem's variables. The rest are slacks, with no cost. They get a proximal
term (Rockafellar, 1976), so that their flow is `centre + gain * tension`, and the centre is moved
until their tension is gone.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from argrad._runtime.answers import Floats, Integers
from argrad._runtime.jit import compiled, is_past, keep_alive, now, reordering, step
from argrad._runtime.memory import Ints, Reals, Struct, clear, copy
from argrad._runtime.pacing import INLINE_NS, PATIENCE_NS, run_rows
from argrad.solvers.polytope.laplacian import WORDS_PER_NODE, Laplacian, lay_out, solve

Mask = NDArray[np.bool_]
Result = tuple[Floats, Mask]  # and whether each row has converged

_HULL, _CONE, _FACE = range(3)
_EXACT = 2e-14  # the tolerance on a node's imbalance
_AT_BOUND = 1e-12  # an arc this near to coming free counts as free, so that dead ends move along
_FARTHEST = 1e4  # potentials that move further have lost too much to rounding
_FIRST_GAIN, _MAX_GAIN, _RIGID = 10.0, 1e8, 1e30
_MAX_STEPS, _MAX_LINKS = 1000, 2**25
_LAPLACIAN_WORDS = Laplacian.words()


class Network:
    """Each variable is the flow on an arc, from 0 to `capacity`, and a cost of +inf forbids it.

    A node in `open_ends` may pass up to 1 on to node 0. The supplies of a row are those of the
    solution that comes with it. If `is_floored`, costs are never negative.
    """

    def __init__(
        self, arcs: Integers, capacity: float, open_ends: Integers, is_floored: bool
    ) -> None:
        self.size, self._is_floored = len(arcs), is_floored
        slacks = arcs if is_floored else np.column_stack([open_ends, 0 * open_ends])
        ends = np.ascontiguousarray(np.vstack([arcs, slacks]).T, np.int64)
        met = ends[:, : self.size] if is_floored else ends
        first = np.r_[0, np.bincount(met.ravel(), minlength=ends.max() + 1).cumsum()]
        self._graph = (ends, first, np.argsort(met.ravel(), stable=True) % met.shape[1])
        self._capacity, self._ns_per_row = float(capacity), [INLINE_NS] * 3

    def nearest(self, costs: Floats, strength: float, best: Floats) -> Result:
        """The flows, slacks included. `best` solves the linear program."""
        return self._run(_HULL, strength, costs, costs, best, best)

    def along_face(self, flows: Floats, d: Floats) -> Result:
        """The projection of d on the least face that holds `flows`."""
        return self._run(_FACE, -1.0, d, d, flows, flows)

    def nearest_costs(self, x: Floats, w: Floats, p: Floats, best: Floats) -> Result:
        """The nearest costs to x for which w is optimal. `best` solves p, which is near x."""
        return self._run(_CONE, 1.0, x, p, best, w)

    def _run(
        self, job: int, unit: float, costs: Floats, warm_costs: Floats, best: Floats, w: Floats
    ) -> Result:
        rows = len(costs)
        costs, warm_costs, best, w = map(np.ascontiguousarray, (costs, warm_costs, best, w))
        out = np.zeros((rows, self._graph[0].shape[1] if job == _HULL else self.size))
        is_converged: Mask = np.zeros(rows, bool)
        settings = (job, unit, self._capacity, self._is_floored)

        def work(start: int, stop: int, deadline_at: int) -> int:
            arrays = (costs, warm_costs, best, w, out)
            return _rows(*settings, *self._graph, *arrays, is_converged, start, stop, deadline_at)

        self._ns_per_row[job] = 1 + run_rows(work, rows, self._ns_per_row[job]) // max(rows, 1)
        return out, is_converged


class _Flow(Struct):
    nodes: int
    size: int  # of variables
    arcs: int
    tails: Ints
    heads: Ints
    first: Ints  # node v meets the arcs met[first[v] : first[v + 1]]
    met: Ints
    lower: Reals
    upper: Reals
    tension: Reals
    centre: Reals
    gain: Reals
    flow: Reals
    rise: Reals  # of the tension, in a whole step
    free: Ints
    demand: Reals
    imbalance: Reals  # the demand that is not met
    potential: Reals  # or the step in it
    y: Reals
    queue: Ints
    is_queued: Ints


_FLOW_WORDS = _Flow.words()


@step
def _start(f: _Flow) -> None:
    """The potentials of the linear program, from its best `flow`, by Bellman-Ford."""
    potential, queue, nodes, left = f.potential, f.queue, f.nodes, 30 * f.arcs
    for v in range(nodes):
        potential[v], f.is_queued[v] = np.inf, 0
    highest, costs = 0.0, f.y
    for sweep in range(2 * nodes):
        root = sweep % nodes
        if potential[root] < np.inf or (sweep < nodes and f.demand[root] >= 0):
            continue
        potential[root], queue[0], at, count = highest, root, 0, 1
        while count and left > 0:  # rounding can leave a cycle just below 0
            u = queue[at]
            at, count, f.is_queued[u] = (at + 1) * (at + 1 < nodes), count - 1, 0
            left -= f.first[u + 1] - f.first[u]
            highest = max(highest, potential[u])
            for i in range(f.first[u], f.first[u + 1]):
                j = f.met[i]
                is_out = f.tails[j] == u
                if f.flow[j] == (f.upper[j] if is_out else f.lower[j]):
                    continue
                v = f.heads[j] if is_out else f.tails[j]
                distance = potential[u] + (costs[j] if is_out else -costs[j])
                if distance + 1e-15 * (abs(distance) + abs(costs[j])) < potential[v]:
                    potential[v] = distance
                    if not f.is_queued[v]:
                        queue[(at + count) % nodes], f.is_queued[v] = v, 1
                        count += 1


@step
def _set_tensions(f: _Flow) -> None:
    for j in range(f.arcs):
        head, tail = f.potential[f.heads[j]], f.potential[f.tails[j]]
        rise = head - tail
        back = rise - head  # Knuth's two-sum: large costs then round nothing away
        f.tension[j] = (rise - f.y[j]) + ((head - (rise - back)) - (tail + back))


@step
def _clip(x: float, lower: float, upper: float) -> float:
    x = x if x > lower else lower
    return x if x < upper else upper


@step
def _residual(f: _Flow) -> tuple[float, int]:
    """Set `flow`, `free` and `imbalance`, which is in `potential` too.

    Returns the largest imbalance, allowing for the rounding at a hub, and how many arcs are free.
    """
    imbalance, free, flow, excess, lower, upper = (
        f.imbalance,
        f.free,
        f.flow,
        f.rise,
        f.lower,
        f.upper,
    )
    centre, gain, tension, busy, count = f.centre, f.gain, f.tension, 0, 0
    for j in range(f.arcs):
        unclipped = centre[j] + gain[j] * tension[j]
        flow[j] = own = _clip(unclipped, lower[j], upper[j])
        excess[j] = abs(unclipped - own) if lower[j] < upper[j] else np.inf
    for j in range(f.arcs):  # with no branch to mispredict
        free[busy] = j
        busy += (excess[j] <= _AT_BOUND) | (flow[j] != 0)
    copy(imbalance, f.demand, f.nodes)
    clear(f.potential, f.nodes)
    for i in range(busy):
        j = free[i]
        head, tail, coarse = f.heads[j], f.tails[j], (flow[j] + 2.0**30) - 2.0**30
        imbalance[head] -= coarse  # these add exactly, even at a hub
        imbalance[tail] += coarse
        f.potential[head] -= flow[j] - coarse
        f.potential[tail] += flow[j] - coarse
        free[count] = j
        count += excess[j] <= _AT_BOUND
    largest = 0.0
    for v in range(f.nodes):
        f.potential[v] = imbalance[v] = imbalance[v] + f.potential[v]
        largest = max(largest, abs(imbalance[v]) / (8 + f.first[v + 1] - f.first[v]))
    return 8 * largest, count


@step
def _rises(f: _Flow) -> tuple[float, float]:
    """For the step in `potential`. Returns the dual's slope along it, and its largest entry."""
    slope = largest = 0.0
    move, heads, tails, rise = f.potential, f.heads, f.tails, f.rise
    for v in range(f.nodes):
        slope += move[v] * f.imbalance[v]
        largest = max(largest, abs(move[v]))
    for j in range(f.arcs):
        rise[j] = move[heads[j]] - move[tails[j]]
    return slope, largest


@reordering
def _slope_change(f: _Flow, length: float) -> tuple[float, float]:
    """How much the dual's slope has fallen at `length` along the step, and how fast it falls."""
    fall = rate = 0.0
    flow, lower, upper, centre, gain, tension = (
        f.flow,
        f.lower,
        f.upper,
        f.centre,
        f.gain,
        f.tension,
    )
    for j in range(f.arcs):
        rise = f.rise[j]
        unclipped = centre[j] + gain[j] * (tension[j] + length * rise)
        own = _clip(unclipped, lower[j], upper[j])
        fall += rise * (own - flow[j])
        rate += gain[j] * rise * rise * (own == unclipped)
    return fall, rate


@step
def _line_search(f: _Flow, slope: float) -> float:
    """Near the maximum of the dual along the step, by Newton's method within a bracket."""
    low, high, length = 0.0, np.inf, 1.0
    for _ in range(60):
        fall, rate = _slope_change(f, length)
        if abs(slope - fall) <= slope / 2:
            return length
        low, high = (length, high) if fall < slope else (low, length)
        length += (slope - fall) / rate
        if not low < length < high:
            length = min((low + high) / 2, 8 * low + 1)
    return low


@step
def _newton(f: _Flow, net: Laplacian, deadline_at: int) -> bool:
    """True once the flows meet the KKT conditions."""
    gain, moved, tension, rise = _FIRST_GAIN, 0.0, f.tension, f.rise
    for j in range(f.arcs):
        f.gain[j] = 1.0 if j < f.size else gain
    for _ in range(_MAX_STEPS):
        residual, count = _residual(f)
        strain = 0.0
        for j in range(f.size, f.arcs):
            strain = max(strain, abs(f.flow[j] - f.centre[j]))
        if strain <= _EXACT * gain:
            if residual <= _EXACT:
                return True
        elif residual <= max(0.03 * strain, _EXACT):  # any sooner, and the steps get short
            gain = min(10 * gain, _MAX_GAIN)
            for j in range(f.size, f.arcs):
                f.centre[j], f.gain[j] = f.flow[j], gain
            residual, count = _residual(f)
        if is_past(deadline_at) or not solve(
            net, f.tails, f.heads, f.gain, f.free, count, f.potential
        ):
            break
        slope, largest = _rises(f)
        length = _line_search(f, slope)
        moved += length * largest
        if not moved < _FARTHEST:
            break
        for j in range(f.arcs):
            tension[j] += length * rise[j]
    return False


@step
def _load(f: _Flow, costs: Reals, unit: float, w: Reals, capacity: float, is_floored: bool) -> bool:
    """Set the costs, the bounds, and the flows and demands of w. False for a huge number."""
    clear(f.demand, f.nodes)
    is_finite = True
    for j in range(f.size):
        is_allowed = costs[j] < np.inf
        f.y[j], f.flow[j] = costs[j] / unit if is_allowed else 0.0, np.rint(w[j])
        f.lower[j], f.upper[j], f.centre[j] = 0.0, capacity if is_allowed else 0.0, 0.0
        is_finite &= abs(f.y[j]) + abs(w[j]) < 1e150
        if f.flow[j]:
            f.demand[f.heads[j]] += f.flow[j]
            f.demand[f.tails[j]] -= f.flow[j]
    for j in range(f.size, f.arcs):
        f.y[j] = f.lower[j] = f.upper[j] = f.flow[j] = 0.0
        if not is_floored:
            f.lower[j], f.upper[j], f.flow[j] = -np.inf, 1.0, f.demand[f.tails[j]]
            f.demand[0] += f.flow[j]
            f.demand[f.tails[j]] = 0.0
        f.centre[j] = f.flow[j]
    return is_finite


@step
def _to_cone(f: _Flow, is_floored: bool) -> None:
    """Allow any circulation along which `flow` can move a little.

    The nearest costs are y plus that circulation (Moreau). To keep them from being negative, each
    arc has a slack beside it, which takes flow where the rise in potential would cross 0.
    """
    clear(f.demand, f.nodes)
    clear(f.centre, f.arcs)
    for j in range(f.arcs):
        f.lower[j] = 0.0 if f.flow[j] == f.lower[j] else -np.inf
        f.upper[j] = 0.0 if f.flow[j] == f.upper[j] else np.inf
    for j in range(f.size * is_floored):
        f.lower[f.size + j] = f.lower[j]
        if not f.flow[j]:
            f.upper[f.size + j], f.y[j] = max(-f.y[j], 0.0), max(f.y[j], 0.0)


@step
def _project(f: _Flow, net: Laplacian, flows: Reals, out: Reals) -> bool:
    """-y, less the rises in potential that leave it a circulation over the free arcs."""
    clear(f.potential, f.nodes)
    count = 0
    for j in range(f.arcs):
        if f.lower[j] < flows[j] < f.upper[j]:
            f.free[count], f.gain[j] = j, 1.0 if j < f.size else _RIGID
            count += 1
            f.potential[f.heads[j]] += f.y[j]
            f.potential[f.tails[j]] -= f.y[j]
    if not solve(net, f.tails, f.heads, f.gain, f.free, count, f.potential):
        return False
    for i in range(count):
        j = f.free[i]
        if j < f.size:
            out[j] = _snapped(f.potential[f.heads[j]] - f.potential[f.tails[j]] - f.y[j])
    return True


@step
def _snapped(x: float) -> float:
    """So that an unused arc has exactly no flow, and a vertex exactly no gradient."""
    whole = np.rint(x) + 0.0
    return float(whole if abs(x - whole) < 5 * _EXACT else x)


@compiled
def _rows(
    job: int,
    unit: float,
    capacity: float,
    is_floored: bool,
    ends: Integers,
    first: Integers,
    met: Integers,
    costs: Floats,
    warm_costs: Floats,
    best: Floats,
    w: Floats,
    out: Floats,
    is_converged: Mask,
    start: int,
    stop: int,
    deadline_at: int,
) -> int:
    nodes, size, arcs = len(first) - 1, costs.shape[1], ends.shape[1]
    room = 4 * arcs + 2 * nodes + min(200 * arcs, _MAX_LINKS)
    own = 1 + _FLOW_WORDS + _LAPLACIAN_WORDS
    memory = np.empty(own + 9 * arcs + (5 + WORDS_PER_NODE) * nodes + 2 * room, np.int64)
    at, memory[0] = np.int64(memory.ctypes.data).item(), now() + PATIENCE_NS
    deadline_at, f, net = deadline_at or at, _Flow(at + 8), Laplacian(at + 8 + 8 * _FLOW_WORDS)
    f.nodes, f.size, f.arcs, f.tails = nodes, size, arcs, Ints(ends.ctypes.data)
    f.heads, f.first, f.met = f.tails + arcs, Ints(first.ctypes.data), Ints(met.ctypes.data)
    at, span = at + 8 * own, 8 * arcs
    f.lower, f.upper, f.tension = Reals(at), Reals(at + span), Reals(at + 2 * span)
    f.centre, f.gain, f.flow = Reals(at + 3 * span), Reals(at + 4 * span), Reals(at + 5 * span)
    f.rise, f.y, f.free = Reals(at + 6 * span), Reals(at + 7 * span), Ints(at + 8 * span)
    at, span = at + 9 * span, 8 * nodes
    f.demand, f.imbalance, f.potential = Reals(at), Reals(at + span), Reals(at + 2 * span)
    f.queue, f.is_queued = Ints(at + 3 * span), Ints(at + 4 * span)
    lay_out(net, nodes, room, at + 5 * span)
    for row in range(start, stop):
        own_w, own_out = Reals(w[row].ctypes.data), Reals(out[row].ctypes.data)
        own_warm, own_best = Reals(warm_costs[row].ctypes.data), Reals(best[row].ctypes.data)
        if not _load(f, own_warm, unit, own_best, capacity, is_floored):
            continue
        if job == _FACE:
            is_converged[row] = _project(f, net, own_w, own_out)
            continue
        _start(f)
        f.arcs = size if is_floored and job == _HULL else arcs
        if job == _CONE:
            _load(f, Reals(costs[row].ctypes.data), unit, own_w, capacity, is_floored)
            _to_cone(f, is_floored)
        _set_tensions(f)
        is_converged[row] = _newton(f, net, deadline_at)
        if not is_converged[row] and is_past(deadline_at):
            return row
        for j in range(size if job == _CONE else f.arcs):
            own_out[j] = f.y[j] + f.flow[j] if job == _CONE else _snapped(f.flow[j])
    keep_alive(memory)
    return stop
