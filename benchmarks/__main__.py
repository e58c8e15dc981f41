import argparse
import gc
import os
import platform
from importlib import import_module, metadata

from benchmarks import harness

SUITES = (
    *("training", "methods", "solves", "models", "tours", "structures", "oracles"),
    *(
        "transport",
        "unbalanced",
        "sorting",
        "sampling",
        "qp",
        "convex",
        "sparse_qp",
        "mean_variance",
    ),
    *("two_stage", "newsvendor", "batch", "routing", "threads", "startup"),
)
PACKAGES = (
    *("argrad", "numpy", "numba", "scipy", "highspy", "torch", "jax", "pyepo", "gurobipy"),
    *("pot", "ott-jax", "geomloss", "torchsort", "qpth", "qpax", "proxsuite", "cvxpylayers"),
    "moreau",
    "rl4co",
)


def main() -> None:
    parser = argparse.ArgumentParser(description="Time argrad beside its peers, as Markdown.")
    parser.add_argument("suites", nargs="*", default=SUITES, help=f"any of {', '.join(SUITES)}")
    parser.add_argument("--rounds", type=int, default=6)
    parser.add_argument("--only", default="", help="run the races whose name has this text")
    arguments = parser.parse_args()
    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}")
    print(", ".join(f"{name} {metadata.version(name)}" for name in PACKAGES))
    for suite in arguments.suites:
        races = import_module(f"benchmarks.{suite}").races()
        gc.freeze()  # a full collection of the frameworks' objects would land on one contestant
        print(f"\n## {suite}\n\n{harness.HEADER}")
        for race in races:
            if arguments.only in race.name:
                for line in harness.run(race, arguments.rounds):
                    print(line, flush=True)


if __name__ == "__main__":
    main()
