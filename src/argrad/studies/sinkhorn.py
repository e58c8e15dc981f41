"""What does rounding a Sinkhorn plan cost, and save, against solving the assignment exactly?"""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from argrad import problems, relax
from argrad._console import Report
from argrad._runtime.answers import Floats, Integers
from argrad.studies._timing import timed

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SIZES = (50, 100, 200, 500)
EPSILONS = (0.25, 0.05, 0.01, 0.002, 0.0004, 0.00008)
INSTANCES = 20
COLUMNS = {
    "n": "d",
    "epsilon": "g",
    "optimum": ".4f",
    "greedy": ".4f",
    "exact": ".4f",
    "Hungarian ms": ".3f",
    "Sinkhorn ms": ".3f",
}


def run(seed: int) -> Report:
    rng, rows = np.random.default_rng(seed), list[tuple[float, ...]]()
    for n in SIZES:
        costs = rng.random((INSTANCES, n, n))
        best, hungarian_ms = timed(partial(problems.Assignment(n).solve, costs))
        optimum = _mean_cost(costs, best.argmax(-1))
        for epsilon in EPSILONS:
            plans, sinkhorn_ms = timed(partial(relax.sinkhorn, costs, epsilon, tol=1e-6))
            greedy, exact = (
                _mean_cost(costs, relax.round_to_permutation(plans, method))
                for method in ("greedy", "exact")
            )
            times = hungarian_ms / INSTANCES, sinkhorn_ms / INSTANCES
            rows.append((n, epsilon, optimum, greedy, exact, *times))
    return Report(
        f"Assignments with uniform costs, {INSTANCES} of each size: the mean cost per row of the "
        "optimum, and of a Sinkhorn plan after greedy and after exact rounding.",
        COLUMNS,
        rows,
        "Times are CPU time for one instance, to a marginal error of 1e-6, and leave out the "
        "rounding. Either rounding can take many large entries and leave the last rows with costly "
        "pairs. Use Sinkhorn for its gradient, and Assignment for the best permutation.",
        partial(_draw, np.array(rows).reshape(len(SIZES), len(EPSILONS), -1)),
    )


def _mean_cost(costs: Floats, columns: Integers) -> float:
    return float(np.take_along_axis(costs, columns[..., None], -1).mean())


def _draw(table: Floats, figure: "Figure") -> None:
    quality, speed = figure.subplots(1, 2, sharex=True)
    for place, rows in enumerate(table):
        n, epsilon, optimum, greedy, exact, hungarian_ms, sinkhorn_ms = rows.T
        style = {"color": f"C{place}", "marker": "o", "markersize": 4}
        quality.plot(epsilon, greedy / optimum, linestyle="--", **style)
        quality.plot(epsilon, exact / optimum, **style)
        speed.plot(epsilon, sinkhorn_ms / hungarian_ms, label=f"n = {n[0]:.0f}", **style)
    for name, line in (("greedy", "--"), ("exact", "-")):
        quality.plot([], [], color="black", linestyle=line, label=f"{name} rounding")
    quality.set(title="Cost after rounding", ylabel="cost / optimum")
    speed.set(title="Time for the plan", ylabel="Sinkhorn / Hungarian")
    speed.set_yscale("log", base=2)
    speed.yaxis.set_major_formatter("{x:g}")
    figure.legend(loc="outside right center")
    for axes in (quality, speed):
        axes.set(xscale="log", xlabel="epsilon")
        axes.axhline(1, color="grey", linewidth=0.8, zorder=0)
