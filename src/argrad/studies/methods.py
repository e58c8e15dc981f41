"""Which way of training through a solver gives the least regret, and in what time?"""

import itertools
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from argrad import data, fit, layers, losses, metrics, stats
from argrad._console import Interval, Report
from argrad._runtime.answers import Floats
from argrad._runtime.threads import one_thread
from argrad.fit.descent import Method
from argrad.fit.linear import least_squares, train
from argrad.problems import Problem
from argrad.studies import Each, _random_start

SEEDS, ROWS, TEST_ROWS, EPOCHS, STEPS = 5, 1000, 2000, 10, (0.005, 0.05)
FLOOR, BASELINE, ESTIMATOR = "true mean (the floor)", "least squares", "DecisionRegressor"
# The generator, and the option that makes it give the costs' mean for the same features.
PROBLEMS: dict[str, tuple[Callable[..., Any], dict[str, Any]]] = {
    "grid": (data.shortest_path, {"noise": 0}),
    "knapsack": (data.knapsack, {"expected": True}),
    "tour": (partial(data.tsp, nodes=8), {"noise": 0}),
    "assignment": (data.assignment, {"noise": 0}),
    "top-k": (data.top_k, {"noise": 0}),
}
# From the problem, and a noise that suits its costs.
METHODS: dict[str, Callable[[Problem, float], Method]] = {
    "SPO+": lambda p, _: losses.SPOPlus(p),
    "PG": lambda p, _: losses.PG(p),
    "DBB": lambda p, _: layers.DBB(p),
    "NID": lambda p, _: layers.NID(p),
    "Perturbed": lambda p, s: layers.Perturbed(p, s),
    "Perturbed, multiplied": lambda p, _: layers.Perturbed(p, 0.3, noise="multiplicative"),
    "IMLE": lambda p, _: layers.IMLE(p),
    "AIMLE": lambda p, s: layers.AIMLE(p, s),
    "Regularized": lambda p, s: layers.Regularized(p, s),
    "FY, perturbed": lambda p, s: losses.FenchelYoung(layers.Perturbed(p, s)),
    "FY, regularized": lambda p, s: losses.FenchelYoung(layers.Regularized(p, s)),
    "NCE": lambda p, _: losses.NCE(p),
    "ContrastiveMAP": lambda p, _: losses.ContrastiveMAP(p),
    "Ranking, pointwise": lambda p, _: losses.Ranking(p, "pointwise"),
    "Ranking, pairwise": lambda p, s: losses.Ranking(p, "pairwise", margin=s),
    "Ranking, listwise": lambda p, s: losses.Ranking(p, "listwise", tau=s),
    "CaVE": lambda p, _: losses.CaVE(p),
    "ScoreFunction": lambda p, s: losses.ScoreFunction(p, s),
}


class Regret(NamedTuple):
    """A cell of the table, in per cent. `change` is against least squares."""

    value: float
    change: Interval

    def __format__(self, style: str) -> str:
        mark = "+" if self.change.high < 0 else "-" if self.change.low > 0 else "="
        return f"{self.value:{style}} {mark}"


def run(seed: int, each: Each = map) -> Report:
    found: dict[str, list[tuple[float, float]]] = defaultdict(list)
    cases = itertools.product(PROBLEMS, range(SEEDS * seed, SEEDS * (seed + 1)), [ROWS])
    for trial in each(_warm_trial, *zip(*cases, strict=True)):
        for method, regret, seconds in trial:
            found[method].append((100 * regret, seconds))
    tables = {name: np.reshape(own, (len(PROBLEMS), SEEDS, 2)) for name, own in found.items()}
    changes = {
        name: list(map(stats.paired_difference, own[..., 0], tables[BASELINE][..., 0]))
        for name, own in tables.items()
    }
    blank = [None] * (len(PROBLEMS) + 1)
    rows: list[tuple[Any, ...]] = [("A linear model, from least squares", *blank)]
    for name, table in tables.items():
        regrets, seconds = table.mean(axis=1).T
        cells = map(Regret, regrets, map(Interval.of, changes[name]))
        rows.append((name, *cells, None if name == FLOOR else seconds[0]))
    fresh = _random_start.run([generate for generate, _ in PROBLEMS.values()], seed, each)
    rows.append(("A network, from a random start", *blank))
    rows += [(name, *regrets, None) for name, regrets in fresh.items()]
    return Report(
        f"Normalized regret in per cent, and CPU seconds on the grid.\n\n"
        f"From least squares, each method trains for {EPOCHS} epochs on four fifths of {ROWS} "
        f"rows. The other fifth picks one of {len(STEPS)} step sizes, and the time is that of "
        f"both. DecisionRegressor has its defaults, and so may pick another kind of model. These "
        f"are means over {SEEDS} seeds, on {TEST_ROWS} test rows.\n\n{_random_start.SETTING}",
        {"method": ""} | dict.fromkeys([*PROBLEMS, "seconds"], ".2f"),
        rows,
        "A + is better than least squares, a - is worse and an = is not measurably either, by a "
        "95% interval paired over seeds, with no correction for their number. Nothing can be "
        "expected to beat the floor.",
        partial(_draw, changes, fresh),
    )


def _warm_trial(name: str, seed: int, rows: int) -> list[tuple[str, float, float]]:
    with one_thread():
        _compile(name)
        return list(_trial(name, seed, rows))


@cache
def _compile(name: str) -> None:
    list(_trial(name, 0, 40))


def _trial(name: str, seed: int, rows: int) -> Iterator[tuple[str, float, float]]:
    """Each contestant's test regret and seconds."""
    generate, for_means = PROBLEMS[name]
    problem, x, costs = generate(rows + TEST_ROWS, seed=seed)
    training, validation, test = (
        data.DecisionDataset(problem, x[part], costs[part])
        for part in np.split(np.arange(len(x)), [rows * 4 // 5, rows])
    )

    def regret(pred: Floats, own: data.DecisionDataset = test, **options: Any) -> float:
        pred = pred.reshape(own.costs.shape)
        return float(metrics.normalized_regret(problem, pred, own.costs, own.solutions, **options))

    def timed(make: Callable[[], Any]) -> tuple[float, float]:
        began, model = time.process_time(), make()
        seconds = time.process_time() - began
        return regret(model.predict(test.features)), seconds

    def tuned(build: Callable[[Problem, float], Method]) -> Any:
        start, noise = least_squares(training), 0.3 * float(training.costs.std(axis=0).mean())
        models = (
            train(
                start, build(problem, noise), training, EPOCHS, np.random.default_rng(seed), step=x
            )
            for x in STEPS
        )
        return min(models, key=lambda model: regret(model.predict(validation.features), validation))

    means = generate(len(x), seed=seed, **for_means).costs[rows:]
    yield FLOOR, regret(means, ties="solver"), 0.0  # equal means are no fault of the predictor
    yield BASELINE, *timed(partial(least_squares, training))
    estimator = fit.DecisionRegressor(problem, verbose=False, random_state=seed)
    yield ESTIMATOR, *timed(partial(estimator.fit, x[:rows], costs[:rows]))
    for method, build in METHODS.items():
        yield method, *timed(partial(tuned, build))


def _draw(
    changes: dict[str, list[stats.PairedDifference]], fresh: dict[str, Floats], figure: Any
) -> None:
    figure.set_size_inches(12, 10)
    above, below = figure.subfigures(2, height_ratios=[4, 3])
    _draw_changes(changes, above)
    _random_start.draw(fresh, list(PROBLEMS), below)


def _draw_changes(changes: dict[str, list[stats.PairedDifference]], figure: Any) -> None:
    figure.suptitle("A linear model, from least squares")
    names = [name for name in changes if name not in (FLOOR, BASELINE)]
    panels = np.atleast_1d(figure.subplots(1, len(PROBLEMS), sharey=True))
    for place, (axes, problem) in enumerate(zip(panels, PROBLEMS, strict=True)):
        mean, low, _, _ = np.transpose([changes[name][place] for name in names])
        floor = changes[FLOOR][place].difference
        reach = 1.5 * abs(floor) + 0.01
        axes.errorbar(mean, names, xerr=mean - low, fmt="o", markersize=4)
        axes.plot(np.full((mean > reach).sum(), 0.97 * reach), np.flatnonzero(mean > reach), "C3>")
        axes.axvline(0, color="grey", linewidth=0.8, label=BASELINE)
        axes.axvline(floor, color="C2", linestyle="--", label=FLOOR)
        axes.set(title=problem, xlim=(-reach, reach), ylim=(len(names) - 0.5, -0.5))
    panels[len(panels) // 2].set_xlabel("regret less that of least squares, in points")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=2)
