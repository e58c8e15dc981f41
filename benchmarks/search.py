"""The tour search against LKH, and learned against nearest candidates, as Markdown.

python -m benchmarks.search [STAGE ...] runs on one thread and counts processor time. It reads the
TSPLIB files under ARGRAD_DATA, and needs elkai, whose licence allows non-commercial use only.
"""

import argparse
import csv
import os
import time
from functools import partial
from pathlib import Path

import numpy as np

import argrad as ag
from argrad._console import Report
from argrad.routing._tour_search.driver import CANDIDATES, KICKS_PER_NODE, Lists, search
from argrad.routing._tour_search.edge_features import describe, edges_of
from argrad.routing._tour_search.edge_scorer import SHIPPED, best_edges, load_scorer, logits
from argrad.routing.instances import gather
from argrad.solvers.tsp.distances import EUC_2D, MATRIX
from argrad.solvers.tsp.kd_tree import neighbours, space_of
from benchmarks.guide import markdown
from benchmarks.train_edges import NEVER, draw, is_on, optimal_tour

FILES = ("kroA100", "ch150", "si175", "pcb442")
KINDS = ("uniform", "clustered")
LEARNED = CANDIDATES["learned"]
RIVALS = {
    **{f"{k} nearest": Lists(nearest=k) for k in (5, 8, 12)},
    **{
        f"{k} nearest, {side} a quadrant": Lists(nearest=k, each_side=side)
        for k, side in [(4, 1), (6, 1), (2, 2), (5, 2), (8, 2)]
    },
}
# A run is n trials after a long search for penalties. "quick" cuts both short.
LKH = {"LKH, one run": "", "LKH, quick": "MAX_TRIALS = 10\nINITIAL_PERIOD = 100\n"}
LKH_LARGE = "CANDIDATE_SET_TYPE = POPMUSIC\n"  # its advice for thousands of nodes
MOST_FOR_A_RUN = 1000


def timed(instance, solve):
    """The tour's length, and the seconds."""
    began = time.process_time()
    tour = solve()
    spent = time.process_time() - began
    return instance.lengths(instance.checked(np.reshape(tour, (1, -1)))).item(), spent


def ours(instance, seed, lists=LEARNED, kicks=None):
    CANDIDATES[name := str(lists)] = lists
    return timed(instance, partial(search, instance, candidates=name, kicks=kicks, seed=seed))


def lkh(instance, seed, settings):
    """The call under elkai's `solve_tsp(runs=1)`. Writing the problem as text is not timed."""
    from elkai import _elkai

    if instance.rule == MATRIX:
        kind = "EXPLICIT\nEDGE_WEIGHT_FORMAT : FULL_MATRIX\nEDGE_WEIGHT_SECTION"
        rows = instance.data[0]
    else:
        kind = "EUC_2D\nNODE_COORD_SECTION"
        rows = np.column_stack([1 + np.arange(instance.n), instance.data[0]])
    numbers = "".join(" ".join(f"{x:.15g}" for x in row) + "\n" for row in rows)
    problem = f"TYPE : TSP\nDIMENSION : {instance.n}\nEDGE_WEIGHT_TYPE : {kind}\n{numbers}"
    settings += LKH_LARGE * (instance.n > MOST_FOR_A_RUN)
    settings = f"RUNS = 1\nSEED = {1 + seed}\n{settings}PROBLEM_FILE = :stdin:\n"
    return timed(instance, lambda: np.array(_elkai.solve_problem(settings, problem)) - 1)


def fresh(kind, n, count, seed=1):
    """With whole distances, as LKH needs. The scorer was trained with the seed 0."""
    rng = np.random.default_rng([seed, n])
    return [gather(draw(kind, n, rng)["coordinates"] * 1e6, rule=EUC_2D) for _ in range(count)]


def show(setting, columns, rows, reading=""):
    print(markdown(Report(setting, columns, rows, reading, None)).rstrip(), end="\n\n", flush=True)


def against_lkh(groups, setting):
    """A group is a name, pairs of an instance and a seed, and the optimum if that is known."""
    rows = []
    for name, runs, optimum in groups:
        solvers = [ours, *(partial(lkh, settings=text) for text in LKH.values())]
        if runs[0][0].n > MOST_FOR_A_RUN:
            solvers[1] = lambda *_: (np.nan, np.nan)
        lengths, seconds = np.array([[solve(*run) for solve in solvers] for run in runs]).T
        gaps = 100 * (lengths / (optimum or np.nanmin(lengths, axis=0)) - 1).mean(1)
        cells = [*np.column_stack([gaps, 1e3 * seconds.mean(1)]).ravel()]
        rows.append((name, *cells, cells[1] / cells[3]))
    if optimum:
        rows.append(("mean", *np.mean([row[1:] for row in rows], axis=0)))
    columns = {"instance": ""}
    for name in ("argrad", *LKH):
        columns |= {f"{name}: gap %": ".3f", f"{name}: ms": ".1f"}
    rows = [[x if x == x else None for x in row] for row in rows]
    show(setting, columns | {"time / one run's": ".3f"}, rows)


def tsplib(repeats, _largest):
    folder = Path(os.environ["ARGRAD_DATA"], "tsplib")
    with (folder / "optima.csv").open() as listing:
        optima = {row["file"]: float(row["optimum"]) for row in csv.DictReader(listing)}
    groups = []
    for name in FILES:
        instance = ag.routing.read(folder / f"{name}.tsp")
        groups.append((name, [(instance, seed) for seed in range(repeats)], optima[f"{name}.tsp"]))
    against_lkh(groups, f"Gaps to the published optima, as means of {repeats} seeds.")


def sizes(repeats, largest):
    groups = [
        (f"{kind} {n}", [(x, 0) for x in fresh(kind, n, max(1, repeats * 200 // n))], None)
        for n in (100, 1000, 10_000)
        for kind in KINDS
        if n <= largest
    ]
    against_lkh(groups, "Fresh instances. Gaps are to the shortest of the tours found.")


def kicks_for(seconds, lists, pilots):
    """The kicks that make a search take this long in all, with its lists and its first descent."""
    kicks = KICKS_PER_NODE * pilots[0].n
    none, some = (np.mean([ours(x, 0, lists, k)[1] for x in pilots]) for k in (0, kicks))
    return max(0, round(kicks * (seconds - none) / (some - none)))


def verdict(repeats, largest):
    rows = []
    for kind, n in [(kind, n) for n in (200, 1000, 5000) for kind in KINDS if n <= largest]:
        instances = fresh(kind, n, max(2, round(repeats * 100 / n**0.5)))
        pilots = fresh(kind, n, max(1, len(instances) // 4), seed=2)
        length, seconds = np.transpose([ours(x, 0) for x in instances])
        found = {}
        for name, lists in RIVALS.items():
            kicks = kicks_for(seconds.mean(), lists, pilots)
            found[name] = np.transpose([ours(x, 0, lists, kicks) for x in instances])
        for has_quadrants in (False, True):
            names = [name for name in RIVALS if bool(RIVALS[name].each_side) == has_quadrants]
            best = min(names, key=lambda name: np.log(found[name][0]).mean())
            *interval, p_value = ag.stats.paired_ratio(length, found[best][0])
            times = 1e3 * seconds.mean(), 1e3 * found[best][1].mean()
            change = 100 * (np.array(interval) - 1)
            rows.append((f"{kind} {n}", len(instances), best, *times, *change, p_value))
    corrected = ag.stats.holm([row[-1] for row in rows])
    rows = [
        (*row[:-1], p, "no verdict" if p >= 0.05 else "learned" if row[5] < 0 else "nearest")
        for row, p in zip(rows, corrected, strict=True)
    ]
    columns = {"instances": "", "count": "d", "best rival": "", "learned: ms": ".1f"}
    columns |= {"rival: ms": ".1f", "length, %": "+.3f", "low": "+.3f", "high": "+.3f"}
    show(
        "Learned candidates against the best nearest lists, without and with quadrants, in the "
        "same time. Scoring counts.",
        columns | {"p (Holm)": ".2g", "winner": ""},
        rows,
        "The rival is picked after the fact, which favours it. Below 0, learned tours are shorter.",
    )


def coverage(instance, tour, lists, scorer=SHIPPED):
    """The share of a node's two edges on `tour` that its own list holds."""
    space, names = space_of(instance.rule, instance.data[0], np.arange(instance.n))
    near = neighbours(space, lists.nearest, lists.each_side)
    if lists.learned:
        ends = edges_of(near)
        scores = logits(describe(space, ends, NEVER.deadline_at)[0], *load_scorer(scorer))
        near = best_edges(instance.n, ends, scores, lists.learned)
    return (is_on(tour, names[:, None], names[near]) & (near >= 0)).sum() / (2 * instance.n)


def edges(repeats, _largest):
    rng, kinds, shares = np.random.default_rng(1), (*KINDS, "grid", "matrix"), []
    lists = {f"{k} learned": LEARNED._replace(learned=k) for k in (3, 5, LEARNED.learned)} | RIVALS
    for kind in kinds:
        instances = [gather(**draw(kind, 100, rng)) for _ in range(5 * repeats)]
        solved = [(x, optimal_tour(x)) for x in instances]
        shares.append([np.mean([coverage(*x, one) for x in solved]) for one in lists.values()])
    show(
        f"Optimal edges in a node's own list, over {5 * repeats} fresh instances of 100 nodes.",
        {"list": ""} | dict.fromkeys(kinds, ".2%"),
        list(zip(lists, *shares, strict=True)),
    )


def main():
    stages = {stage.__name__: stage for stage in (tsplib, sizes, verdict, edges)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stages", nargs="*", default=stages, help=", ".join(stages))
    parser.add_argument("--repeats", type=int, default=10, help="seeds; scales the instances too")
    parser.add_argument("--largest", type=int, default=10_000, help="nodes")
    arguments = parser.parse_args()
    ag.set_threads(1)
    ours(*fresh("uniform", 10, 1), 0)  # compiles
    for name in arguments.stages:
        stages[name](arguments.repeats, arguments.largest)


if __name__ == "__main__":
    main()
