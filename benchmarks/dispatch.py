"""Gaps to the optima of Solomon's instances, beside PyVRP called as its manual has it."""

import argparse
import csv
import os
from pathlib import Path

import numpy as np
import pyvrp
import vrplib
from pyvrp.stop import MaxRuntime

from argrad import routing


def by_pyvrp(path, seconds, seed):
    """In tenths, as its `round_func="dimacs"` gives them."""
    own = vrplib.read_instance(path, "solomon")
    matrix = (10 * own["edge_weight"]).astype(int)
    stops = np.column_stack([10 * own["service_time"], 10 * own["time_window"]]).tolist()
    data = pyvrp.ProblemData(
        [pyvrp.Location(*point) for point in own["node_coord"]],
        [pyvrp.Client(i, [own["demand"][i]], [], *stops[i]) for i in range(1, len(stops))],
        [pyvrp.Depot(0)],
        [pyvrp.VehicleType(own["vehicles"], [own["capacity"]], tw_late=stops[0][2])],
        [matrix],
        [matrix],
    )
    return pyvrp.solve(data, MaxRuntime(seconds), seed, collect_stats=False).cost() / 10


def by_argrad(path, seconds, seed):
    return routing.dispatch(routing.read(path), seconds=seconds, seed=seed).length


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=10)
    parser.add_argument("--seeds", type=int, default=1)
    arguments, folder = parser.parse_args(), Path(os.environ["ARGRAD_DATA"], "vrptw")
    print("| instance | optimum | argrad | PyVRP |\n|---|--:|--:|--:|")
    for row in csv.DictReader((folder / "optima.csv").read_text().splitlines()):
        path, optimum, seeds = folder / row["file"], float(row["optimum"]), range(arguments.seeds)
        gaps = (
            ", ".join(f"{abs(solve(path, arguments.seconds, x) / optimum - 1):.2%}" for x in seeds)
            for solve in (by_argrad, by_pyvrp)
        )
        print(f"| {path.stem} | {optimum} | {' | '.join(gaps)} |", flush=True)


if __name__ == "__main__":
    main()
