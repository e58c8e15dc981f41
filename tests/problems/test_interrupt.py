"""Ctrl-C ends a solve that would take minutes, and leaves no thread working."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from argrad._runtime import batch
from argrad._runtime.answers import STALLED
from argrad._runtime.jit import c_address
from argrad.problems import Assignment, Portfolio, ShortestPath, Status

SCRIPT = """
import numpy as np
from argrad.problems import *
from benchmarks import families
from tests.support.waiting import ctrl_c_at_work, until_the_pool_is_idle

rng = np.random.default_rng(0)
def milp(family, *sizes, **changes):
    model, draw = family(rng, *sizes)
    return MILP(**model | changes), draw(3)
def knapsack(resources, items):
    weights = rng.uniform(1, 1000, (resources, items))
    return Knapsack(weights, weights.sum(axis=1) / 2), np.tile(weights.sum(axis=0), (3, 1))
def tour(n):
    points = rng.random((3, n, 2))
    return TSP(n), np.linalg.norm(points[:, :, None] - points[:, None], axis=-1)[:, *TSP(n).edges.T]

quick, _ = {quick}
quick.solve_info(np.ones((2, *quick.shape)))  # compiles
problem, costs = {slow}
try:
    with ctrl_c_at_work():
        problem.solve(costs)
except KeyboardInterrupt:
    until_the_pool_is_idle()
    print("idle", quick.solve_info(np.ones(quick.shape)).status)
"""
CASES = {
    "milp": ("milp(families.slots, 3, 8)", "milp(families.set_cover, 600, 400)"),
    "lp": ("milp(families.grid, 3)", "milp(families.set_cover, 4000, 8000, integrality=0)"),
    "knapsack": ("knapsack(5, 20)", "knapsack(5, 100)"),
    "tour": ("tour(14)", "tour(500)"),
}


@pytest.mark.slow
@pytest.mark.parametrize(("quick", "slow"), CASES.values(), ids=CASES)
def test_ctrl_c_stops_a_long_solve(quick, slow):
    done = subprocess.run(
        [sys.executable, "-c", SCRIPT.format(quick=quick, slow=slow)],
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
        timeout=400,
        check=False,
    )
    assert done.stdout.split() == ["idle", "1"], done.stderr


@pytest.mark.parametrize("kind", ["assignment", "portfolio", "negative arcs"])
@pytest.mark.parametrize(("deadline", "status"), [(0, STALLED), (2**63 - 1, Status.OPTIMAL)])
def test_a_kernel_that_needs_no_search_polls_the_deadline_too(kind, deadline, status):
    rng = np.random.default_rng(0)
    if kind == "negative arcs":
        arcs = ShortestPath.grid(9, 9).arcs
        arcs = np.vstack([arcs, arcs[:, ::-1]])
        problem, costs = ShortestPath(arcs, 0, 80), 9 * rng.random(81)[arcs] @ [1, -1] + 0.1
    else:
        problem = Assignment(300) if kind == "assignment" else Portfolio(np.eye(200), 0.006)
        costs = rng.random(problem.shape).ravel()
    function, (size, reals, integers), table, data = problem._kernel.parts()
    word = np.array([deadline])
    scratch = np.zeros(size), np.empty(reals), np.full(integers + 2, word.ctypes.data)
    kernel = c_address(function, *batch._KERNEL_TYPES)
    assert batch._call(kernel, (costs, data[0], table, *scratch)) == status
