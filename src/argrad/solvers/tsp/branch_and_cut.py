"""The travelling salesman by branch and cut (Dantzig, Fulkerson and Johnson 1954).

The LP starts with two edges at each node, over a few short edges; the search prices in the rest.
Subtours are found as minimum cuts (Stoer and Wagner 1997). Edges are in np.triu_indices order.
"""

import numpy as np
from numba import types

from argrad._runtime.answers import STALLED, Answer, Answers, Floats, Integers, Status
from argrad._runtime.batch import Kernel
from argrad._runtime.jit import c_address, compiled, is_past, nonliteral, step
from argrad._runtime.memory import Reals, clear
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


class TourSolver:
    def __init__(self, n: int) -> None:
        self._n, m = n, n * (n - 1) // 2
        self._ends = np.column_stack(np.triu_indices(n, 1))
        self._incident = np.argsort(self._ends.ravel(), kind="stable") // 2
        sizes = {"n": m, "max_rows": 3 * n + 40, "max_cuts": 40 * n, "max_entries": 400 * m}
        sizes["max_entries"] = min(sizes["max_entries"], _MAX_STACK // 4)
        rows = Rows.pack(
            count=n,
            start=np.arange(n + 1) * (n - 1),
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
            data=np.repeat([0.0, 1.0, 2.0], [m, m, 2 * n]),
            reals=job_words + min(max(8 * lp_words, 2_000_000), _MAX_STACK),
            keep=model,
        )

    def solve(self, costs: Floats) -> Answers:
        answers = self.kernel.solve(costs)
        if not answers.all_optimal:
            from argrad.solvers.milp import highs

            highs.finish_rows(lambda row: self._on_highs(costs[row]), answers)
        return answers

    def _on_highs(self, costs: Floats) -> Answer:
        """Add subtour elimination constraints for each optimum in turn."""
        from scipy import sparse
        from scipy.sparse.csgraph import connected_components

        from argrad.solvers.milp import highs
        from argrad.solvers.milp.program import Constraints, Program

        n, m, costs = self._n, len(costs), costs.astype(np.float64)
        _drop_offset(costs)
        matrix = sparse.csr_array((np.ones(2 * m), self._incident, np.arange(n + 1) * (n - 1)))
        while True:
            two = np.full(matrix.shape[0], 2.0)
            upper = np.where(np.arange(len(two)) < n, two, np.inf)
            given = Constraints(matrix, two, upper, np.zeros(m), np.ones(m), np.ones(m, bool))
            answer = highs.minimize(Program.scaled(given), costs, highs.Limits())
            if answer.solution is None:
                return answer
            graph = sparse.coo_array((np.ones(n), self._ends[answer.solution > 0].T), (n, n))
            components, component = connected_components(graph, directed=False)
            if components == 1:
                return answer
            inside = component[self._ends] == np.arange(components)[:, None, None]
            leaving = sparse.csr_array(inside[..., 0] != inside[..., 1], dtype=float)
            matrix = sparse.vstack([matrix, leaving], format="csr")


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
                job.vector[edge_index(n, a, b)] = (label[b] == chosen) == inside
    for tooth in teeth:
        job.vector[tooth] = 1.0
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
    job, n = lp.job, lp.job.rows.count
    for e in range(job.n):
        job.marks[count] = e
        count += job.x[e] > 1e-9
    edges, x, ends = np.empty(count, np.int64), np.empty(count), np.empty((count, 2), np.int64)
    for i in range(count):
        edges[i] = e = job.marks[i]
        x[i] = job.x[e]
        ends[i, 0], ends[i, 1] = job.model.network[2 * e], job.model.network[2 * e + 1]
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
def _drop_offset(costs: Floats) -> None:
    """Every tour has n edges, so it pays any common part. Within a factor of 2 this is exact."""
    lowest, highest = np.inf, -np.inf
    for cost in costs:
        lowest, highest = min(lowest, cost), max(highest, cost if cost < np.inf else -np.inf)
    offset = lowest if lowest > 0 else highest
    if 0 <= highest - lowest <= abs(offset) and lowest * highest > 0:
        costs -= offset


@compiled
def _first_tour(job: Job, costs: Floats, x: Reals, deadline_at: int) -> bool:
    """Write a good tour to x, and mark its edges and the nearest. False if it is forbidden."""
    n, largest = job.rows.count, 1e-300
    for cost in costs:
        largest = max(largest, abs(cost) if cost < np.inf else 0.0)
    space, tour = empty_space(_MATRIX, n), np.empty(n, np.int64)
    s = Space(space.ctypes.data)
    for e in range(job.n):
        a, b = job.model.network[2 * e], job.model.network[2 * e + 1]
        s.data[a * n + b] = s.data[b * n + a] = min(costs[e] / largest, 2.0 * n)
    clear(job.marks, job.n)
    clear(x, job.n)
    for a in range(n):
        s.data[a * n + a] = 0.0
    near = neighbours(space, *_CANDIDATES)
    for a in range(n):
        for k in range(min(_NEAREST, n - 1)):
            job.marks[edge_index(n, a, near[a, k])] = 1
    nearest_walk(s, n - 1, 0.0, tour)
    # A small LP finds the optimum sooner than chains and kicks would.
    deepest, kicks = MAX_DEPTH if n > 45 else 1, n * n // 200 * (n > 30)
    lin_kernighan(space, tour, near, np.zeros(n), deepest, kicks, n, NO_DEADLINE, deadline_at)
    allowed = True
    for i in range(n):
        e = edge_index(n, tour[i - 1], tour[i])
        x[e], job.marks[e] = 1.0, 1
        allowed &= costs[e] < np.inf
    return allowed


def _best_tour(
    costs: Floats, data: Floats, table: Integers, x: Floats, reals: Floats, integers: Integers
) -> int:
    job = new_job(table, data, reals, integers[-1])
    lp, first = LP(job.stack), Reals(x.ctypes.data)
    _drop_offset(costs)
    allowed = _first_tour(job, costs, first, integers[-1])
    if is_past(integers[-1]):  # a first tour that was cut short could settle a tie another way
        return STALLED
    status = load_costs(lp, costs) if slack_basis(job) else STALLED
    if status == Status.OPTIMAL.value:
        reload(lp)
        make_dual_feasible(lp)
        if allowed:
            try_incumbent(job, first)
        status = search(lp)
    unload(job, x)
    return status
