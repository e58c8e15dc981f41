"""The long differential run: `make test-differential`, or with ARGS such as "qps --share 0.1"."""

import argparse
import importlib
import multiprocessing
import sys
import time
from concurrent.futures import ProcessPoolExecutor

import argrad as ag

SEEDS = {"integer_programs": 40_000, "mixed_programs": 10_000, "qps": 20_000, "knapsacks": 20_000}
SEEDS |= {"two_stage": 2_000, "recourse_programs": 2_000, "newsvendors": 10_000}


def _faults(name, seed):
    ag.set_threads(1)
    try:
        found = importlib.import_module(f"differential.{name}").faults(seed)
    except Exception as error:
        found = [repr(error)]
    return [f"{name}, seed {seed}: {fault}" for fault in found]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=SEEDS, help=", ".join(SEEDS))
    parser.add_argument("--share", type=float, default=1.0, help="of the seeds")
    parser.add_argument("--first", type=int, default=0, help="seed")
    options, total = parser.parse_args(), 0
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        for name in options.names:
            began, wrong = time.monotonic(), 0
            seeds = range(options.first, options.first + round(SEEDS[name] * options.share))
            for found in pool.map(_faults, [name] * len(seeds), seeds, chunksize=50):
                wrong += len(found)
                for fault in found:
                    print(fault, flush=True)
            each = getattr(importlib.import_module(f"differential.{name}"), "INSTANCES", 1)
            seconds, total = time.monotonic() - began, total + wrong
            print(f"{name}: {wrong} faults in {each * len(seeds):,}, {seconds:.0f} s", flush=True)
    return total > 0


if __name__ == "__main__":
    sys.exit(main())
