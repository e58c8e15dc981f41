"""Time and peak memory of each whole command, beside a peer or the floor, as Markdown.

Run as `python -m benchmarks.commands [COMMAND ...]`, and again if that run had to compile. The
inputs are tiny, usual and ten times that: a workbook with text columns for an assignment, knapsacks
in LP format, and clustered stops. `--long ROWS ...` times a long CSV table for a knapsack instead;
with `--ragged` it has new ids each day, blank cells and unknown outcomes.
"""

import argparse
import multiprocessing
import os
import shlex
import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from pathlib import Path
from typing import NamedTuple

DAYS, ITEMS, STOPS = (30, 500, 5000), (10, 500, 5000), (10, 100, 1000)
FILES, BUDGET = 6, 0.5  # in a folder of instances; seconds, for a command that takes a budget
HEADER = (
    "| command | input | seconds | CPU | MB | against | seconds | CPU | MB | ratio |\n"
    "|---|---|--:|--:|--:|---|--:|--:|--:|--:|"
)
SCIP = """
import glob, sys, pyscipopt
for path in glob.glob(sys.argv[1]) * int(sys.argv[2]):
    model = pyscipopt.Model()
    model.readProblem(path)
    model.optimize()
"""
FOREST = """
import sys, pandas as pd, sklearn.ensemble
table = pd.read_excel(sys.argv[1])
costs = table.filter(like="minutes")
x = pd.get_dummies(table.drop(columns=["day", *costs]))
sklearn.ensemble.RandomForestRegressor(32, min_samples_leaf=5, n_jobs=-1).fit(x, costs)
"""


class Row(NamedTuple):
    """`theirs` are the arguments of another Python. `budget` is in seconds."""

    command: str
    given: str
    arguments: str
    other: str
    theirs: tuple[object, ...]
    budget: float | None = None


def rows():
    yield Row("--help", "", "", "importing Typer", ("-c", "import typer.rich_utils"))
    yield Row("demo", "", "", "importing Numba", ("-c", "import numba, scipy.linalg, typer"))
    for n in DAYS:
        given, book = f"{n:,} days", f"{n}.xlsx"
        fit = f"{book} -o {n}.model --instance day --target minutes_*_* --problem assignment"
        yield Row("fit", given, fit, "one random forest", ("-c", FOREST, book))
        copy = f"import pandas; pandas.read_excel('{book}').to_csv('out.csv')"
        yield Row("decide", given, f"{n}.model {book} -o out.csv", "pandas' copy", ("-c", copy))
    for n in ITEMS:
        given, several = f"{n:,} items", f"{FILES} of {n:,} items"
        loading = "importing SCIP", ("-c", "import pyscipopt")
        generate = f"knapsack -o made-{n} --count {FILES} --size 2 {n}"
        yield Row("guide generate", several, generate, *loading)
        learn = f"past-{n} -o {n}.policy --minutes {4 * BUDGET / 60}"
        yield Row("guide learn", several, learn, *loading, 4 * BUDGET)
        solve = f"new-{n}/0.lp --policy {n}.policy"
        yield Row("guide solve", given, solve, "SCIP", ("-c", SCIP, f"new-{n}/0.lp", 1))
        compare, twice = f"new-{n} --policy {n}.policy", ("-c", SCIP, f"new-{n}/*", 1)
        yield Row("guide compare", f"2 of {n:,} items", compare, "SCIP", twice)
    for n in (5, 20, 200):
        train = f"-o {n}.router --size {n} --batch 4 --minutes {BUDGET / 60}"
        yield Row(
            "route train", f"{n} nodes", train, "importing torch", ("-c", "import torch"), BUDGET
        )
    for n in STOPS:
        given, file, limit = f"{n:,} stops", f"stops-{n}/0.vrp", f"--seconds {BUDGET}"
        pyvrp = "-c", "from pyvrp.cli import main; main()", file, "--seed", 0
        theirs = "PyVRP's command", (*pyvrp, "--round_func", "round", "--max_runtime", BUDGET)
        yield Row("route solve", given, f"{file} -o out.sol {limit}", *theirs, BUDGET)
        yield Row("route compare", given, f"stops-{n} --router pyvrp {limit}", *theirs, BUDGET)


def long_rows(sizes):
    problem = "--problem knapsack --weight weight --capacity 120"
    for n in sizes:
        given, read = f"{n:,} rows", f"import pandas; table = pandas.read_csv('{n}.csv')"
        fit = f"{n}.csv -o {n}.model --instance day --item slot --target value {problem}"
        yield Row("fit", given, fit, "pandas' reading", ("-c", read))
        copy = "-c", f"{read}; table[['day', 'slot', 'weight']].to_csv('out.csv')"
        for more in ("", " --margins"):
            line = f"{n}.model {n}.csv -o out.csv{more}"
            yield Row("decide", given + more, line, "pandas' copy", copy)


def write_inputs(long_sizes, is_ragged):
    import numpy as np

    rng = np.random.default_rng(0)
    for n in long_sizes:
        table = long_table(rng, n)
        (ragged(rng, table) if is_ragged else table).to_csv(f"{n}.csv", index=False)
    for days, items, stops in () if long_sizes else zip(DAYS, ITEMS, STOPS, strict=True):
        wide_table(rng, days).to_excel(f"{days}.xlsx", index=False)
        texts = {f"past-{items}/{i}.lp": knapsack(rng, items) for i in range(FILES)}
        texts |= {f"new-{items}/{i}.lp": knapsack(rng, items) for i in range(2)}
        for name, text in (texts | {f"stops-{stops}/0.vrp": clustered(rng, stops)}).items():
            Path(name).parent.mkdir(exist_ok=True)
            Path(name).write_text(text)


def long_table(rng, rows, items=48):
    """Like the energy sample, with its rows in random order."""
    import numpy as np
    import pandas as pd

    day, slot = np.divmod(rng.permutation(-(-rows // items) * items), items)
    weight, x = rng.choice([3, 5, 7], items)[slot], rng.normal(size=(len(day), 8)).round(4)
    region = rng.integers(4, size=len(day))
    level = x[:, :3].sum(axis=1) + x[:, 3] * x[:, 4] + region + rng.normal(size=len(day))
    table = pd.DataFrame(x, columns=[f"x{i}" for i in range(8)])
    table = table.assign(day=day, slot=slot, weight=weight, value=weight * np.exp(0.3 * level))
    return table.assign(region=np.array(["north", "east", "south", "west"])[region])


def ragged(rng, table):
    """20 to 200 new items a day. 30% of the features are blank, and 40% of the outcomes."""
    import numpy as np

    days = rng.integers(20, 201, len(table)).cumsum().searchsorted(np.arange(len(table)), "right")
    shares = dict.fromkeys([*table.filter(like="x"), "region"], 0.3) | {"value": 0.4}
    blanked = {x: table[x].mask(rng.random(len(table)) < share) for x, share in shares.items()}
    day = rng.permutation(np.datetime64("2000-01-01") + days)
    return table.assign(**blanked, day=day, slot=[f"J{i}" for i in range(len(table))])


def wide_table(rng, days):
    """Four crews and four sites."""
    import numpy as np
    import pandas as pd

    x, weather, lead = rng.normal(size=(days, 3)), *rng.integers([[3], [8]], size=(2, days))
    level = np.c_[x, x[:, 0] * x[:, 1], np.eye(3)[weather], lead % 2] @ rng.normal(size=(8, 16))
    minutes = 60 * np.exp(0.1 * (level + rng.normal(size=level.shape)))
    pairs = [f"minutes_{crew}_{site}" for crew in "ABCD" for site in ("n", "e", "s", "w")]
    table = pd.DataFrame(np.c_[x, minutes].round(2), columns=["traffic", "orders", "wind", *pairs])
    text = {"weather": np.array(["sun", "rain", "snow"])[weather], "lead": [f"L{i}" for i in lead]}
    return table.assign(day=pd.date_range("2010-01-01", periods=days), **text)


def knapsack(rng, items):
    values, weights = (
        "\n + ".join(f"{number} item{j}" for j, number in enumerate(rng.integers(1, 1000, items)))
        for _ in range(2)
    )
    names = "\n ".join(f"item{j}" for j in range(items))
    return f"Maximize\n {values}\nSubject To\n {weights} <= {100 * items}\nBinary\n {names}\nEnd\n"


def clustered(rng, stops):
    points = rng.uniform(0, 1000, (6, 2))[rng.integers(6, size=stops + 1)]
    points += rng.normal(0, 30, points.shape)
    lines = ["NAME: stops", "TYPE: CVRP", f"DIMENSION: {stops + 1}", "CAPACITY: 100"]
    lines += ["EDGE_WEIGHT_TYPE: EUC_2D", "NODE_COORD_SECTION"]
    lines += [f"{i + 1} {x:.0f} {y:.0f}" for i, (x, y) in enumerate(points)] + ["DEMAND_SECTION"]
    lines += [f"{i + 1} {i and rng.integers(1, 20)}" for i in range(stops + 1)]
    return "\n".join([*lines, "DEPOT_SECTION", "1", "-1", "EOF\n"])


def measure(*arguments):
    """Seconds on the wall and of CPU, and the peak megabytes of the largest process."""
    began, command = time.perf_counter(), [sys.executable, *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{shlex.join(command)} failed.")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
    return time.perf_counter() - began, usage.ru_utime + usage.ru_stime, peak


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commands", nargs="*", default=[""], help="as in demo, fit, guide or route")
    parser.add_argument("--long", nargs="+", type=int, default=[], metavar="ROWS")
    parser.add_argument("--ragged", action="store_true")
    arguments, others = parser.parse_args(), {}
    wanted = [*arguments.commands, *["decide"] * ("fit" in arguments.commands)]
    print(HEADER)
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        # Elsewhere, since a child's peak starts from the size of its parent.
        inputs = arguments.long, arguments.ragged
        (writer := multiprocessing.Process(target=write_inputs, args=inputs)).start()
        writer.join()
        for row in long_rows(arguments.long) if arguments.long else rows():
            if not row.command.startswith(tuple(wanted)):
                continue
            ours = measure("-m", "argrad", *f"{row.command} {row.arguments}".split())
            theirs = others[row.theirs] = others.get(row.theirs) or measure(*row.theirs)
            over = f", {ours[0] - row.budget:+.1f} s over {row.budget:g} s" if row.budget else ""
            a, b = ("{:.2f} | {:.2f} | {:.0f}".format(*x) for x in (ours, theirs))
            ratio = f"{ours[0] / theirs[0]:.1f}x"
            print(
                f"| {row.command} | {row.given}{over} | {a} | {row.other} | {b} | {ratio} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
