"""Time and peak memory of `argrad fit` and `argrad decide` on long tables of growing size.

Run as `python -m benchmarks.tables [ROWS ...]`. The table is like the energy sample: 48 items, a
knapsack, and rows in random order.
"""

import argparse
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ITEMS = 48
FIT = "--instance day --item slot --target value --problem knapsack --weight weight --capacity 120"


def write_table(path: Path, rows: int) -> None:
    import numpy as np
    import pandas as pd

    rng, days = np.random.default_rng(0), -(-rows // ITEMS)
    day, slot = np.divmod(rng.permutation(days * ITEMS), ITEMS)
    weight, x = rng.choice([3, 5, 7], ITEMS)[slot], rng.normal(size=(len(day), 8)).round(4)
    region = rng.integers(4, size=len(day))
    level = x[:, :3].sum(axis=1) + x[:, 3] * x[:, 4] + region + rng.normal(size=len(day))
    table = pd.DataFrame(x, columns=[f"x{i}" for i in range(8)])
    table = table.assign(day=day, slot=slot, weight=weight, value=weight * np.exp(0.3 * level))
    table["region"] = np.array(["north", "east", "south", "west"])[region]
    table.to_csv(path, index=False)


def measure(*arguments: object) -> tuple[float, float, float]:
    """Seconds on the wall and of CPU, and peak gigabytes, of one process."""
    began, command = time.perf_counter(), [sys.executable, "-m", "argrad", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{' '.join(command)} failed.")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
    return time.perf_counter() - began, usage.ru_utime + usage.ru_stime, peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", type=int, default=[250_000, 500_000, 1_000_000])
    sizes = parser.parse_args().rows
    print("| rows | command | seconds | CPU seconds | peak GB |\n|--:|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        table, model, output = (Path(folder, name) for name in ("in.csv", "model", "out.csv"))
        for rows in [None, *sizes]:  # the first, small, pays for compilation
            # Elsewhere, since a child's peak starts from the size of its parent.
            writer = multiprocessing.Process(target=write_table, args=(table, rows or 2000))
            writer.start()
            writer.join()
            fit = measure("fit", table, "-o", model, *FIT.split())
            decide = measure("decide", model, table, "-o", output)
            for name, (wall, cpu, peak) in {"fit": fit, "decide": decide}.items() if rows else ():
                print(f"| {rows:,} | {name} | {wall:.1f} | {cpu:.1f} | {peak:.2f} |", flush=True)


if __name__ == "__main__":
    main()
