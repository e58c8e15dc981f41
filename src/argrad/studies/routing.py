"""Where do neural routers stand against classical ones, on their training data and off it?"""

from __future__ import annotations

import os
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from argrad._console import Report, in_words
from argrad.routing import Comparison, compare, generate
from argrad.routing.comparison import COLUMNS, READING, draw_all
from argrad.studies import Each

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# The size, whether clustered, how many tours and plans for vehicles, and the seconds for each.
SETS = {
    "20": (20, False, 100, 30, 0.25),
    "40": (40, False, 40, 16, 0.5),
    "100": (100, False, 12, 8, 2.0),
    "20 clustered": (20, True, 100, 30, 0.25),
}
FOLDERS = {"tsp": "tsplib", "cvrp": "cvrplib"}
FILE_SECONDS = 2.0
LARGE = 1000, 20  # the size and count for the search alone, since it ties with itself on small ones
_UNSEEN = 10**6  # added to the seed, to keep clear of those that models were trained with


def measure(seed: int, task: tuple[str, str]) -> dict[str, Comparison]:
    """One set of a problem, under its title. A folder that is not there gives nothing."""
    (problem, name), compared = task, partial(compare, seed=seed, verbose=False)
    if name in SETS:
        size, clustered, tours, plans, seconds = SETS[name]
        count = tours if problem == "tsp" else plans
        batch = generate(problem, size, count, _UNSEEN + seed, clustered=clustered)
        return {f"{problem.upper()} {name}": compared(batch, seconds=seconds)}
    if (data := os.environ.get("ARGRAD_DATA")) and Path(data, name).is_dir():
        return {name.upper(): compared(Path(data, name), seconds=FILE_SECONDS)}
    return {}


def run(seed: int, each: Each = map) -> Report:
    tasks = [(problem, name) for problem, folder in FOLDERS.items() for name in (*SETS, folder)]
    parts: dict[str, dict[str, Comparison]] = {problem: {} for problem in FOLDERS}
    for (problem, _), part in zip(tasks, each(partial(measure, seed), tasks), strict=True):
        parts[problem] |= part
    grid = list(parts.values())
    found = {name: one for row in grid for name, one in row.items()}
    rows = list[tuple[Any, ...]]()
    for name, one in found.items():
        rows.append((f"{name}:", *[None] * (len(COLUMNS) - 1)))
        rows += [(f" {router}", *rest) for router, *rest in one.rows]
    sets = [f"{x} ({len(one.instances)}, {one.time_limit:g} s)" for x, one in found.items()]
    where: dict[str, list[str]] = {}
    for name, one in found.items():
        for note in filter(None, (*one.notes, one.verdict)):
            where.setdefault(note, []).append(name)
    notes = [f"{in_words(names)}: {note}" for note, names in where.items()]
    large = compare(generate("tsp", *LARGE, _UNSEEN + seed), ["search"], seed=seed, verbose=False)
    notes.append(f"{LARGE[1]} instances of TSP {LARGE[0]}: {large.verdict}")
    if absent := [x for x in FOLDERS.values() if x.upper() not in found]:
        notes.append(f"Skipped, as not in the folder that ARGRAD_DATA names: {', '.join(absent)}.")

    def draw(figure: Figure) -> None:
        figure.set_size_inches(2 + 2.8 * max(map(len, grid)), 7.5)
        draw_all(figure, grid)

    return Report(
        "The models were trained on 20 uniform points. The sets, with their number of instances "
        f"and the limit for exact, pyvrp and cp-sat: {', '.join(sets)}. Gaps are to the published "
        "length, or else to the best found.",
        COLUMNS,
        rows,
        "\n".join([READING, *notes]),
        draw,
    )
