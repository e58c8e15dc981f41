"""The check that solver authors use: no step of a search may exclude a known solution.

It stands between the search and `node.process_node`, and so sees every presolved row and bound,
cut, fixing and pruned node. Only a solution that is no better than the incumbent may be dropped.
"""

import ctypes
from fractions import Fraction

import numpy as np
from numba import types
from scipy import sparse

from argrad._runtime.jit import c_address
from argrad._runtime.memory import read_array
from argrad.solvers.milp import node
from argrad.solvers.milp.state import LP, Job, Model, Rows

_FUNCTION = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)


def _reals(count, *addresses):
    return [read_array(address, count, float) for address in addresses]


def _exact_dot(a, b):
    return sum(Fraction(x) * Fraction(y) for x, y in zip(a.tolist(), b.tolist(), strict=True))


class Watch:
    """For the problems made after it. `solutions` are feasible points, to within `tolerance`."""

    def __init__(self, monkeypatch):
        self.solutions, self.tolerance, self.faults, self.nodes, self.cuts = None, 0.0, [], 0, 0
        self._process = _FUNCTION(c_address(node.process_node, types.int64))
        self._callback = _FUNCTION(self._watch)
        own = ctypes.cast(self._callback, ctypes.c_void_p).value

        def address(function, *signature):
            return own if function is node.process_node else c_address(function, *signature)

        for module in ("milp.prepare", "tsp.branch_and_cut"):
            monkeypatch.setattr(f"argrad.solvers.{module}.c_address", address)

    def _watch(self, address):
        try:
            return self._check(address) if self.solutions is not None else self._process(address)
        except Exception as error:  # none can pass through compiled code
            self.faults.append(repr(error))
            return node.UNRESOLVED

    def _inside(self, lp, points):
        lower, upper = _reals(points.shape[1], lp.lower, lp.upper)
        return ((lower - self.tolerance <= points) & (points <= upper + self.tolerance)).all(axis=1)

    def _check(self, address):
        lp = LP.read(address)
        job = Job.read(lp.job)
        model = Model.read(job.model)
        points = self.solutions / read_array(model.scale, job.n, float)
        if job.nodes == 0:
            lower, upper = read_array(job.bounds, 2 * job.n, float).reshape(2, -1)
            if (np.maximum(lower - points, points - upper) > self.tolerance).any():
                self.faults.append("a presolved bound excludes a solution")
            self._check_rows(job.rows, model.first, points, "a presolved row or a stored cut")
        points = points[self._inside(lp, points)]
        outcome = self._process(address)
        lp, job = LP.read(address), Job.read(lp.job)
        if outcome == node.PRUNED:
            self._check_dropped(job, points, "a pruned node")
        elif outcome == node.OPEN:
            kept = self._inside(lp, points)
            self._check_dropped(job, points[~kept], "a fixing")
            self._check_rows(job.cuts, 0, points[kept], "a cut")
        self.nodes += len(points) > 0
        self.cuts += Rows.read(job.cuts).count if len(points) else 0
        return outcome

    def _check_dropped(self, job, points, step):
        costs, best = _reals(job.n, job.costs, job.best)
        if len(points):
            x = points[np.argmin((points - points[0]) @ costs)]
            gain = _exact_dot(costs, best) - _exact_dot(costs, x) if job.has_best else np.inf
            if gain > job.min_gain + job.aspiration + self.tolerance * (1 + abs(costs) @ abs(x)):
                self.faults.append(f"{step} excludes a better solution")

    def _check_rows(self, address, first, points, step):
        rows = Rows.read(address)
        start = read_array(rows.start, rows.count + 1, int)
        entries = read_array(rows.entry, start[-1], float), read_array(rows.index, start[-1], int)
        matrix = sparse.csr_array((*entries, start), (rows.count, points.shape[1]))[
            first:
        ].toarray()
        lower, upper = (side[first:] for side in _reals(rows.count, rows.lower, rows.upper))
        activity, size = points @ matrix.T, abs(points) @ abs(matrix).T
        allowed = self.tolerance * (1 + size)
        excess = np.maximum(lower - activity, activity - upper)
        for p, i in np.argwhere(excess > allowed - 1e-14 * size)[:50]:
            exact = _exact_dot(matrix[i], points[p])
            if not lower[i] - allowed[p, i] <= exact <= upper[i] + allowed[p, i]:
                self.faults.append(f"{step} excludes a solution")
