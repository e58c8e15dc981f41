"""Learned policies against SCIP's defaults, its best settings and HiGHS, as Markdown.

python -m benchmarks.guide FOLDER [FAMILY ...] keeps each policy in FOLDER, and learns it only once.
"""

import argparse
import csv
import os
from pathlib import Path

import argrad as ag

# Minutes of learning, and the size that doubles the number of nonzeros.
FAMILIES = {
    "set-cover": (7, (1000, 1000)),
    "auctions": (3, (200, 1000)),
    "facility-location": (6, (100, 100)),
    "independent-set": (5, (1000, 4)),
}
STAGES = ("unseen", "twice", "miplib")
PAST, UNSEEN = 100, 20


def markdown(report):
    cells = zip(*(column.cells for column in report.parts()[1].columns), strict=True)
    lines = [report.columns, ["---"] + ["--:"] * (len(report.columns) - 1), *cells]
    table = "\n".join(f"| {' | '.join(line)} |" for line in lines)
    return f"{report.setting}\n\n{table}\n\n{report.reading}\n"


def miplib(policy, limit):
    folder = Path(os.environ["ARGRAD_DATA"]) / "miplib3"
    with (folder / "optima.csv").open() as listing:
        for row in csv.DictReader(listing):
            result = ag.guide.solve(folder / row["file"], policy, time_limit=limit)
            optimum = float(row["optimum"])
            published = ag.guide.Result("optimal", optimum, optimum, 0, 0, {})
            verdict = f"{result.status}, {'WRONG' if result.contradicts(published) else 'agrees'}"
            print(f"{row['file']}: {verdict}, {result.seconds:.1f} s {result.failures or ''}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("families", nargs="*", default=FAMILIES)
    parser.add_argument("--stages", nargs="*", default=STAGES, choices=STAGES)
    parser.add_argument("--time-limit", type=float, default=60)
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for family in arguments.families:
        (minutes, twice), path = FAMILIES[family], arguments.folder / f"{family}.policy"
        if not path.exists():
            ag.guide.learn(ag.guide.generate(family, PAST, 0), minutes).save(path)
        policy, limit = ag.guide.load(path), arguments.time_limit
        print(f"\n## {family}\n\n{policy}\n", flush=True)
        if "unseen" in arguments.stages:
            unseen = ag.guide.generate(family, UNSEEN, 4)
            found = ag.guide.compare(unseen, policy, time_limit=limit, parts=True, highs=True)
            print(markdown(found.report), flush=True)
        if "twice" in arguments.stages:
            larger = ag.guide.generate(family, UNSEEN, 3, twice)
            found = ag.guide.compare(larger, policy, time_limit=limit)
            print(f"At size {twice}: {markdown(found.report)}", flush=True)
        if "miplib" in arguments.stages:
            miplib(policy, limit)
            print("\nEvery learned part, with SCIP's default settings:")
            miplib(policy.using(*policy.parts.keys() - {"settings", "retuning"}), limit)


if __name__ == "__main__":
    main()
