"""Ctrl-C ends a solve that would take minutes, and leaves no thread working."""

import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = """
import os, signal, threading, time
import numpy as np
from argrad.problems import *
from benchmarks import families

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
threading.Timer(1.5, os.kill, (os.getpid(), signal.SIGINT)).start()
try:
    problem.solve(costs)
except KeyboardInterrupt:
    began = time.process_time()
    while time.process_time() < began + 10:
        before = time.process_time()
        time.sleep(0.2)
        if time.process_time() - before < 0.01:
            print("idle", quick.solve_info(np.ones(quick.shape)).status)
            break
"""
CASES = {
    "milp": ("milp(families.slots, 3, 8)", "milp(families.set_cover, 600, 400)"),
    "lp": ("milp(families.grid, 3)", "milp(families.set_cover, 4000, 8000, integrality=0)"),
    "knapsack": ("knapsack(5, 20)", "knapsack(5, 100)"),
    "tour": ("tour(14)", "tour(500)"),
}


@pytest.mark.parametrize(("quick", "slow"), CASES.values(), ids=CASES)
def test_ctrl_c_stops_a_long_solve(quick, slow):
    done = subprocess.run(
        [sys.executable, "-c", SCRIPT.format(quick=quick, slow=slow)],
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
        timeout=150,
        check=False,
    )
    assert done.stdout.split() == ["idle", "1"], done.stderr
