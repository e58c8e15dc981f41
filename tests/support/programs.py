"""Seeded random linear programs of awkward kinds, and HiGHS to judge them."""

from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import highspy
import numpy as np
from scipy import sparse

from argrad.problems import MILP, Status

inf = np.inf
KINDS = ("plain", "degenerate", "free", "equations", "fixed charge", "big M", "open", "tight")


class Program(NamedTuple):
    matrix: np.ndarray
    row_lower: np.ndarray
    row_upper: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    integer: np.ndarray

    def problem(self, **options):
        return MILP(tuple(self[:3]), (self.lower, self.upper), self.integer, **options)

    def rescaled(self, rows, columns):
        """Its solutions are this one's over `columns`."""
        sides = [side * rows for side in self[1:3]]
        bounds = [bound / columns for bound in self[3:5]]
        return Program(self.matrix * rows[:, None] * columns, *sides, *bounds, self.integer)


def draw(rng, kind, mixed, largest=14):
    """ "open" is often unbounded, and "tight" often infeasible."""
    if kind == "fixed charge":
        return _network(rng, mixed, largest)
    m, n = rng.integers(1, largest, 2)
    whole = kind == "degenerate" or rng.random() < 0.5
    matrix = rng.integers(-3, 4, (m, n)) if whole else np.round(rng.normal(size=(m, n)), 2)
    matrix = matrix * (rng.random((m, n)) < rng.uniform(0.2, 1)) * 1.0
    integer = mixed & (rng.random(n) < rng.choice([0.5, 1]))
    lower = rng.choice([0.0, 0, -2, 1], n)
    upper = lower + rng.choice([0, 1, 1, 1, 3, 7], n)
    point = np.round(rng.uniform(lower, upper))
    if kind == "big M":
        matrix[:, upper - lower == 1] *= rng.choice([1, 30, 1000], (m, 1))
    room = rng.exponential(2, (2, m)) * (rng.random((2, m)) < (0.3 if kind == "degenerate" else 1))
    room[:, rng.random(m) < (0.5 if kind == "equations" else 0.1)] = 0
    if kind != "equations":
        room[rng.integers(0, 2, m), np.arange(m)] += rng.choice([0, inf, inf], m)
    centre = matrix @ point + (kind == "tight") * rng.normal(size=m).round(1)
    if kind in ("free", "open"):
        may_open = ~integer | (kind == "open")
        lower[may_open & (rng.random(n) < 0.4)] = -inf
        upper[may_open & (rng.random(n) < 0.5)] = inf
    sides = centre - room[0], centre + room[1]
    if kind == "degenerate":
        return Program(
            np.vstack([matrix] * 2), *(np.tile(s, 2) for s in sides), lower, upper, integer
        )
    return Program(matrix, *sides, lower, upper, integer)


def _network(rng, mixed, nodes):
    """Supply with a switch at each node, and lossy links between nodes."""
    nodes = rng.integers(2, nodes)
    tails = np.append(np.arange(nodes - 1), rng.integers(0, nodes, rng.integers(0, 4)))
    heads = np.append(np.arange(1, nodes), rng.integers(0, nodes, len(tails) - nodes + 1))
    one, links = np.eye(nodes), len(tails)
    linked = one[:, heads] * rng.choice([1, 1, 0.9], links) - one[:, tails]
    balance = np.hstack([0 * one, one, linked]) * rng.choice([1, -1, 2], (nodes, 1))
    switch = np.hstack([-one * rng.integers(8, 60, nodes), one, np.zeros((nodes, links))])
    demand = balance[:, nodes : 2 * nodes] @ rng.integers(0, 10, nodes)
    upper = np.concatenate([rng.choice([1, 1, 2], nodes), rng.choice([inf, 12, 30], nodes + links)])
    lower = np.append(np.zeros(2 * nodes), rng.choice([0, 0, 0, 1, -3], links))
    sides = np.append(demand, np.full(nodes, -inf)), np.append(demand, np.zeros(nodes))
    integer = mixed & (np.arange(len(upper)) < nodes)
    return Program(np.vstack([balance, switch]), *sides, lower, upper, integer)


def draw_costs(rng, rows, n):
    """Real, whole and full of ties, or positive."""
    kinds = [rng.normal(size=(rows, n)), rng.integers(-2, 3, (rows, n)), rng.random((rows, n))]
    return np.choose(rng.integers(0, 3, (rows, 1)), kinds)


_OWN_THREAD = ThreadPoolExecutor(1)  # HiGHS's workers would not survive the tests that fork


def by_highs(program, costs):
    """The status and the optimum, with none of argrad in between."""
    return _OWN_THREAD.submit(_by_highs, program, costs).result()


def solution_by_highs(problem, costs):
    return np.array(
        _OWN_THREAD.submit(_run, as_program(problem), costs).result().getSolution().col_value
    )


def as_program(problem):
    names = ("matrix", "row_lower", "row_upper", "lower", "upper", "integrality")
    return Program(*(getattr(problem, name) for name in names))


def _run(program, costs):
    highs, matrix = highspy.Highs(), sparse.csr_array(program.matrix)
    options = {"output_flag": False, "threads": 1, "mip_rel_gap": 0.0, "mip_abs_gap": 0.0}
    options |= {"presolve": "off", "mip_heuristic_run_feasibility_jump": False, "time_limit": 5.0}
    for option, value in (options | {"mip_feasibility_tolerance": 1e-8}).items():
        highs.setOptionValue(option, value)
    highs.passModel(
        *(len(costs), matrix.shape[0], matrix.nnz, 2, 1, 0.0, costs, *program[3:5], *program[1:3]),
        *(matrix.indptr, matrix.indices, matrix.data, program.integer.astype(np.int32)),
    )
    highs.run()
    return highs


def _by_highs(program, costs):
    highs = _run(program, costs)
    ending = highs.modelStatusToString(highs.getModelStatus())
    if ending == "Optimal":
        return Status.OPTIMAL, highs.getObjectiveValue()
    if "nbounded" in ending and costs.any():
        feasible = _by_highs(program, 0 * costs)[0] == Status.OPTIMAL
        return Status.UNBOUNDED if feasible else Status.INFEASIBLE, np.nan
    return Status.INFEASIBLE if "nfeasible" in ending else Status.FAILED, np.nan
