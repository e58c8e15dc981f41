"""The travelling salesman by branch and cut (Dantzig, Fulkerson and Johnson 1954).

The LP starts with two edges at each node, over a few short edges; the search prices in the rest.
Subtours are found as minimum cuts (Stoer and Wagner 1997). Edges are in np.triu_indices order.

A directed tour has a variable for each cell of the matrix. Arc (a, b) is an edge from a to n + b,
with one edge at each of these 2 n nodes, and the same cuts hold for the sum of both directions.
"""

import time
from functools import partial

import numpy as np
from numba import types

from argrad._runtime.answers import STALLED, Answer, Answers, Floats, Integers, Status
from argrad._runtime.batch import Kernel, call_once
from argrad._runtime.jit import c_address, compiled, is_past, keep_alive, nonliteral, now, step
from argrad._runtime.memory import Reals, clear
from argrad._runtime.threads import Cancellation, cancellation, for_each
from argrad.solvers.milp.branching import pseudocosts
from argrad.solvers.milp.job import load_costs, slack_basis, try_incumbent, unload
from argrad.solvers.milp.node import process_node
from argrad.solvers.milp.search import search
from argrad.solvers.milp.simplex import make_dual_feasible
from argrad.solvers.milp.state import LP, Job, Model, Rows, new_job, store_cut, words_needed
from argrad.solvers.milp.tableau import add_row, reload
from argrad.solvers.tsp.distances import MATRIX
from argrad.solvers.tsp.kd_tree import Space, empty_space, nearest_walk, neighbours
from argrad.solvers.tsp.local_search import MAX_DEPTH, NO_DEADLINE, lin_kernighan
from argrad.solvers.tsp.walks import edge_index

_NEAREST = 4  # edges at each node that the LP starts with
_CANDIDATES = nonliteral(6), nonliteral(1)  # for the first tour: some must leave a cluster
_MATRIX = nonliteral(MATRIX)
_VIOLATION = 1e-4
_MAX_STACK = 100_000_000  # words
_FIRST_TRY = 0.02  # seconds: under a time limit, a row that takes longer starts again by itself


class TourSolver:
    def __init__(self, n: int, directed: bool = False, time_limit: float | None = None) -> None:
        self._n, self._degree = n, 1.0 if directed else 2.0
        self._time_limit = np.inf if time_limit is None else float(time_limit)
        self._first_try = min(self._time_limit / 10, _FIRST_TRY) if time_limit else 0.0
        self._ends = np.column_stack(np.triu_indices(n, 1))
        if directed:
            self._ends, n = np.argwhere(np.ones((n, n))) + np.array([0, n]), 2 * n
        m = len(self._ends)
        self._start = np.arange(n + 1) * (2 * m // n)
        self._incident = np.argsort(self._ends.ravel(), kind="stable") // 2
        sizes = {
            "n": m,
            "max_rows": n + 2 * self._n + 40,
            "max_cuts": 40 * n,
            "max_entries": 400 * m,
        }
        sizes["max_entries"] = min(sizes["max_entries"], _MAX_STACK // 4)
        rows = Rows.pack(
            count=n,
            start=self._start,
            index=self._incident,
            entry=np.ones(2 * m),
            spacing=np.ones(n),
        )
        model = Model.pack(
            **sizes,
            integer=np.ones(m),
            scale=np.ones(m),
            units=np.ones(m),
            floor=np.zeros(n),
            exact_below=np.full(n, 2.0**53),
            rows=rows,
            checked=n,
            required=n,
            base_work=np.inf,
            process_node=c_address(process_node, types.int64),
            rule=c_address(pseudocosts, types.int64),
            separator=c_address(_add_tour_cuts, types.int64),
            network=self._ends,
        )
        job_words, lp_words = words_needed(**sizes)
        self.kernel = Kernel(
            _best_tour,
            m,
            table=[model.halves],
            data=np.repeat([0.0, 1.0, self._degree, self._first_try], [m, m, 2 * n, 1]),
            reals=job_words + min(max((64 if directed else 8) * lp_words, 2_000_000), _MAX_STACK),
            keep=model,
        )

    def solve(self, costs: Floats) -> Answers:
        answers = self.kernel.solve(costs)
        if not answers.all_optimal:
            rows = np.flatnonzero(np.isin(answers.status, (STALLED, Status.FAILED))).tolist()
            # HiGHS runs on the pool's threads only: see `highs.finish_rows`.
            for_each(partial(self._finish, costs, answers), rows, here=False)
        return answers

    def _finish(self, costs: Floats, answers: Answers, row: int) -> None:
        deadline = time.monotonic() + self._time_limit - self._first_try
        status, tour = answers.status[row], answers.solutions[row]
        if status == STALLED and self._first_try:
            status, tour = self._search_until(deadline, costs[row])
        answer = Answer(Status(status) if status != STALLED else Status.TIME_LIMIT, tour)
        if status in (STALLED, Status.FAILED):
            answer = self._on_highs(costs[row], deadline)
        if answer.status == Status.TIME_LIMIT:  # what HiGHS has by then may have subtours
            answer = Answer(Status.TIME_LIMIT, tour)
        answers.record(row, answer)

    def _search_until(self, deadline: float, costs: Floats) -> tuple[int, Floats]:
        _, (_, words, _), table, data = self.kernel.parts()
        seconds = min(deadline - time.monotonic(), 1e9)
        until = np.array([time.perf_counter_ns() + int(seconds * 1e9)])
        arguments = (costs, np.append(data[0, :-1], 0.0), table[0].tolist(), np.empty(words))
        with (cancellation() or Cancellation()).through(lambda: until.fill(0)):
            return call_once(_best_tour, *arguments, until.ctypes.data)

    def _on_highs(self, costs: Floats, deadline: float = np.inf) -> Answer:
        """Add subtour elimination constraints for each optimum in turn."""
        if time.monotonic() >= deadline:
            return Answer(Status.TIME_LIMIT)
        from scipy import sparse
        from scipy.sparse.csgraph import connected_components

        from argrad.solvers.milp import highs
        from argrad.solvers.milp.program import Constraints, Program

        n, m, costs, ends = self._n, len(costs), costs.astype(np.float64), self._ends % self._n
        _prepare_costs(costs, n)
        matrix = sparse.csr_array((np.ones(2 * m), self._incident, self._start))
        while time.monotonic() < deadline:
            is_degree = np.arange(matrix.shape[0]) < len(self._start) - 1
            lower, upper = np.where(is_degree, self._degree, [[2.0], [np.inf]])
            given = Constraints(matrix, lower, upper, np.zeros(m), np.ones(m), np.ones(m, bool))
            answer = highs.minimize(Program.scaled(given), costs, highs.Limits(deadline))
            if answer.solution is None or answer.status == Status.TIME_LIMIT:
                return answer
            graph = sparse.coo_array((np.ones(n), ends[answer.solution > 0].T), (n, n))
            components, component = connected_components(graph, directed=False)
            if components == 1:
                return answer
            inside = component[ends] == np.arange(components)[:, None, None]
            leaving = sparse.csr_array(inside[..., 0] != inside[..., 1], dtype=float)
            matrix = sparse.vstack([matrix, leaving], format="csr")
        return Answer(Status.TIME_LIMIT)


@step
def _nodes(job: Job) -> int:
    """Of the tour. It is directed if there are more rows."""
    return job.rows.count // 2 if job.rows.upper[0] == 1 else job.rows.count


@step
def _include(job: Job, n: int, a: int, b: int) -> None:
    """Put an edge in the cut that is being written, or both its arcs."""
    if n == job.rows.count:
        job.vector[edge_index(n, a, b)] = 1.0
    else:
        job.vector[a * n + b] = job.vector[b * n + a] = 1.0


@step
def _add_cut(lp: LP, label: Integers, chosen: int, teeth: Integers) -> bool:
    """At most size - 1 edges lie in a set of nodes; with teeth, it is the handle of a blossom."""
    job, n, size = lp.job, len(label), 0
    for node in range(n):
        size += label[node] == chosen
    inside = 2 * size <= n  # the other side says the same, and the smaller has fewer edges
    size = min(size, n - size)
    clear(job.vector, job.n)
    for a in range(n):
        if (label[a] == chosen) == inside:
            for b in range(a + 1, n):
                if (label[b] == chosen) == inside:
                    _include(job, n, a, b)
    for tooth in teeth:
        _include(job, n, job.model.network[2 * tooth], job.model.network[2 * tooth + 1] % n)
    highest = size + (len(teeth) - 1) // 2
    return add_row(lp, store_cut(job, job.vector, -np.inf, np.float64(highest), np.float64(1)))


@step
def _merge(label: Integers, a: int, b: int) -> None:
    """Give b's set the label of a's."""
    a, b = label[a], label[b]
    if a != b:
        for node in range(len(label)):
            label[node] = a if label[node] == b else label[node]


@compiled
def _components(x: Floats, ends: Integers, n: int, low: float, high: float) -> Integers:
    """The components of the graph of edges with x in this range, each named by one of its nodes."""
    label = np.arange(n)
    for e in range(len(x)):
        if low < x[e] < high:
            _merge(label, ends[e, 0], ends[e, 1])
    return label


@compiled
def _add_minimum_cuts(lp: LP, x: Floats, ends: Integers, label: Integers) -> int:
    """Each phase that ends on a cut below 2 gives a row. `label` holds the sets merged so far."""
    n, added, count = len(label), 0, 0
    weight, attached, alive = np.zeros((n, n)), np.empty(n), np.empty(n, np.int64)
    for e in range(len(x)):
        weight[label[ends[e, 0]], label[ends[e, 1]]] += x[e]
        weight[label[ends[e, 1]], label[ends[e, 0]]] += x[e]
    for node in range(n):
        alive[count] = node
        count += label[node] == node
    while count > 1:
        attached[:] = 0.0
        for i in range(1, count):
            best = i
            for j in range(i, count):
                attached[alive[j]] += weight[alive[i - 1], alive[j]]
                best = j if attached[alive[j]] > attached[alive[best]] else best
            alive[i], alive[best] = alive[best], alive[i]
        count -= 1
        last, before = alive[count], alive[count - 1]
        if attached[last] < 2 - _VIOLATION:
            added += _add_cut(lp, label, last, alive[:0])
        for i in range(count):
            weight[before, alive[i]] += weight[last, alive[i]]
            weight[alive[i], before] = weight[before, alive[i]]
        _merge(label, before, last)
    return added


@compiled
def _add_blossoms(lp: LP, edges: Integers, x: Floats, ends: Integers, n: int) -> int:
    """A component of the fractional edges, left by an odd number of 1-edges (Edmonds 1965)."""
    label, teeth, added = _components(x, ends, n, 1e-6, 1 - 1e-6), np.empty(len(x), np.int64), 0
    for handle in range(n):
        count = 0
        if label[handle] == handle:
            for e in range(len(x)):
                teeth[count] = edges[e]
                count += x[e] > 0.5 and (label[ends[e, 0]] == handle) != (
                    label[ends[e, 1]] == handle
                )
        if count % 2:
            added += _add_cut(lp, label, handle, teeth[:count])
    return added


def _add_tour_cuts(address: int) -> int:
    """The separator. It answers -1 for a subtour whose constraint it has no room for."""
    lp, count = LP(address), 0
    job, n, uses = lp.job, _nodes(lp.job), lp.job.x
    if n < job.rows.count:
        uses = job.vector
        for a in range(n):
            for b in range(n):
                uses[a * n + b] = job.x[a * n + b] + job.x[b * n + a] if a < b else 0.0
    for e in range(job.n):
        job.marks[count] = e
        count += uses[e] > 1e-9
    edges, x, ends = np.empty(count, np.int64), np.empty(count), np.empty((count, 2), np.int64)
    for i in range(count):
        edges[i] = e = job.marks[i]
        x[i] = uses[e]
        ends[i, 0], ends[i, 1] = job.model.network[2 * e], job.model.network[2 * e + 1] % n
    label, added, components = _components(x, ends, n, 0.0, np.inf), 0, 0
    for node in range(n):
        components += label[node] == node
    if components > 1:
        for node in range(n):
            if label[node] == node and (components > 2 or not added):
                added += _add_cut(lp, label, node, edges[:0])
        return added or -1
    # Some minimum cut crosses no path of 1-edges, except maybe at its last edge.
    label, ones = np.arange(n), np.zeros(n, np.int64)
    for i in range(count):
        ones[ends[i, 0]] += x[i] > 1 - 1e-9
        ones[ends[i, 1]] += x[i] > 1 - 1e-9
    for i in range(count):
        if x[i] > 1 - 1e-9 and ones[ends[i, 0]] == ones[ends[i, 1]] == 2:
            _merge(label, ends[i, 0], ends[i, 1])
    return _add_minimum_cuts(lp, x, ends, label) or _add_blossoms(lp, edges, x, ends, n)


@compiled
def _prepare_costs(costs: Floats, n: int) -> None:
    """Forbid loops, and drop a common offset, which every tour pays n times.

    Within a factor of 2 the subtraction is exact.
    """
    if len(costs) == n * n:
        costs[:: n + 1] = np.inf
    lowest, highest = np.inf, -np.inf
    for cost in costs:
        lowest, highest = min(lowest, cost), max(highest, cost if cost < np.inf else -np.inf)
    offset = lowest if lowest > 0 else highest
    if 0 <= highest - lowest <= abs(offset) and lowest * highest > 0:
        costs -= offset


@step
def _variable(job: Job, n: int, a: int, b: int) -> int:
    """Of an edge between two of the rows' nodes, or -1 if no tour can have it."""
    a, b = min(a, b), max(a, b)
    if n == job.rows.count:
        return edge_index(n, a, b)
    return a * n + b - n if a < n <= b and b != a + n else -1


@step
def _pair_up(lengths: Reals, n: int) -> None:
    """Make each good tour of the 2 n nodes a directed one: a reward keeps a next to n + a.

    That is due to Jonker and Volgenant (1983). What all arcs of a node cost is first taken off.
    """
    size, huge = 2 * n, 8.0 * n * n
    for a in range(size):
        other, least = n * (a < n), np.inf
        for b in range(other, other + n):
            least = min(least, lengths[a * size + b])
        for b in range(other, other + n):
            lengths[a * size + b] = lengths[b * size + a] = lengths[a * size + b] - least
            lengths[a * size + (b + n) % size] = huge
    for a in range(size):
        lengths[a * size + (a + n) % size] = -huge


@compiled
def _first_tour(job: Job, costs: Floats, x: Reals, deadline_at: int) -> bool:
    """Write a good tour to x, and mark its edges and the nearest. False if it is forbidden."""
    n, size, largest = _nodes(job), job.rows.count, 1e-300
    for cost in costs:
        largest = max(largest, abs(cost) if cost < np.inf else 0.0)
    space, tour = empty_space(_MATRIX, size), np.empty(size, np.int64)
    s = Space(space.ctypes.data)
    for e in range(job.n):
        a, b = job.model.network[2 * e], job.model.network[2 * e + 1]
        s.data[a * size + b] = s.data[b * size + a] = min(costs[e] / largest, 2.0 * n)
    if size > n:
        _pair_up(s.data, n)
    clear(job.marks, job.n)
    clear(x, job.n)
    for a in range(size):
        s.data[a * size + a] = 0.0
    near = neighbours(space, *_CANDIDATES)
    for a in range(size):
        for k in range(min(_NEAREST + (size > n), size - 1)):
            edge = _variable(job, n, a, near[a, k])
            if edge >= 0:
                job.marks[edge] = 1
    nearest_walk(s, size - 1, 0.0, tour)
    # A small LP finds the optimum sooner than chains and kicks would.
    deepest, kicks = MAX_DEPTH if size > 45 else 1, size * size // 200 * (n > 30)
    lin_kernighan(space, tour, near, np.zeros(size), deepest, kicks, n, NO_DEADLINE, deadline_at)
    allowed = 0
    for i in range(size):
        edge = _variable(job, n, tour[i - 1], tour[i])
        if edge >= 0:
            x[edge], job.marks[edge] = 1.0, 1
            allowed += costs[edge] < np.inf
    return allowed == n


def _best_tour(
    costs: Floats, data: Floats, table: Integers, x: Floats, reals: Floats, integers: Integers
) -> int:
    """`data` ends with the seconds after which to give up, or 0."""
    until = np.full(1, now() + int(data[-1] * 1e9))
    deadline_at = int(np.int64(until.ctypes.data) if data[-1] else integers[-1])
    job = new_job(table, data, reals, deadline_at)
    lp, first, status = LP(job.stack), Reals(x.ctypes.data), STALLED
    _prepare_costs(costs, _nodes(job))
    allowed = _first_tour(job, costs, first, deadline_at)
    # A first tour that was cut short could settle a tie another way.
    if not is_past(deadline_at) and slack_basis(job):
        status = load_costs(lp, costs)
    if status == Status.OPTIMAL.value:
        reload(lp)
        make_dual_feasible(lp)
        if allowed:
            try_incumbent(job, first)
        status = search(lp)
    if job.has_best or not allowed:
        unload(job, x)
    keep_alive(until)
    return status
