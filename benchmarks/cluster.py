"""`Parallel` on a Dask cluster on loopback: two busy workers, many idle ones, and the overhead.

python -m benchmarks.cluster [busy] [waiting] [overhead] takes under two minutes.
"""

import argparse
import os
import signal
import statistics
import tempfile
import time
from contextlib import contextmanager

import numpy as np
from distributed import Client

import argrad as ag
from argrad.problems import Oracle, Parallel
from argrad.problems.wrappers.handout import CLUSTER_TASK_SECONDS
from benchmarks.loopback import Loopback

SOLVE = 0.05  # seconds
ROUNDS, BUSY_ROWS, MANY, TASKS = 3, 160, 32, 1000
WAITS = ((0.05, 3200), (1.0, 128))  # seconds for a row, and rows


@contextmanager
def cluster(loopback, workers):
    scheduler, address = loopback.scheduler()
    started = [loopback.worker(address)[0] for _ in range(workers)]
    with Client(address, set_as_default=False) as client:
        yield client
    for process in (*started, scheduler):
        os.kill(process, signal.SIGKILL)


def seconds_of(problem, rows):
    costs, began = np.arange(float(rows))[:, None], time.perf_counter()
    np.testing.assert_array_equal(problem.solve(costs), costs)
    return time.perf_counter() - began


def busy(loopback):
    def spin(costs):
        """Python code, which holds the GIL, for a fixed time of its own thread on a core."""
        end = time.thread_time() + SOLVE
        while time.thread_time() < end:
            sum(range(2000))
        return costs

    with cluster(loopback, 1) as one, cluster(loopback, 2) as two:
        problems = [Parallel(Oracle(spin, 1), client.get_executor()) for client in (one, two)]
        for problem in problems:
            seconds_of(problem, 4)
        times = np.array([[seconds_of(x, BUSY_ROWS) for x in problems] for _ in range(ROUNDS)])
    ratio, low, high, _ = ag.stats.paired_ratio(*times.T)
    print(
        f"{BUSY_ROWS} solves of {SOLVE * 1e3:g} ms of CPU: {times[:, 0].mean():.2f} s on one "
        f"worker, {times[:, 1].mean():.2f} s on two. That is {ratio:.2f}x [{low:.2f}, {high:.2f}]."
    )


def waiting(loopback):
    with cluster(loopback, MANY) as client:
        for wait, rows in WAITS:
            oracle = Oracle(lambda costs, wait=wait: time.sleep(wait) or costs, 1)
            problem = Parallel(oracle, client.get_executor())
            shares = [rows * wait / MANY / seconds_of(problem, rows) for _ in range(ROUNDS)]
            print(
                f"{rows} solves that wait {wait:g} s, on {MANY} workers: efficiency "
                f"{', '.join(f'{x:.0%}' for x in shares)}. The first batch also sends the problem."
            )


def overhead(loopback):
    """The client and the scheduler each have one thread, which every task must pass through."""
    with cluster(loopback, 2) as client:
        problem = Parallel(Oracle(lambda costs: costs, 1), client.get_executor())
        trip = statistics.median(seconds_of(problem, 1) for _ in range(50))

        def clocks():
            return np.array([time.process_time(), client.run_on_scheduler(time.process_time)])

        # A row for each task, however quick.
        problem._pace.shortest = problem._pace.longest = 1e-12
        before = clocks()
        seconds_of(problem, TASKS)
        ours, schedulers = (clocks() - before) / TASKS
    cost, task = max(ours, schedulers), CLUSTER_TASK_SECONDS[1]
    print(
        f"A task costs {ours * 1e3:.2f} ms of CPU in the client and {schedulers * 1e3:.2f} ms in "
        f"the scheduler, so h = {cost * 1e3:.2f} ms. One row alone takes L = {trip * 1e3:.0f} ms.\n"
        f"Scaling ends at max({task:g} s, t) / h workers, for solves of t seconds: "
        + ", ".join(f"{max(task, t) / cost:,.0f} for t = {t:g}" for t in (SOLVE, 10))
        + ".\nA batch of n rows takes at least L + h W + n t / W on W workers, which is least at "
        f"W = sqrt(n t / h): {(256 * SOLVE / cost) ** 0.5:.0f} for 256 rows of {SOLVE:g} s."
    )


def main():
    parts = {part.__name__: part for part in (busy, waiting, overhead)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=parts, help=", ".join(parts))
    wanted = parser.parse_args().parts
    if unknown := set(wanted) - set(parts):
        parser.error(f"there is no part {unknown.pop()}")
    for name in wanted:
        with tempfile.TemporaryDirectory() as folder, Loopback(folder) as loopback:
            parts[name](loopback)


if __name__ == "__main__":
    main()
