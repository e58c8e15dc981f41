"""Does training through the solver beat least squares on the standard knapsack?"""

import time
from typing import NamedTuple

import numpy as np

from argrad import data, layers, losses, metrics, stats
from argrad._console import Interval, OnProgress, Report, judged
from argrad.fit.linear import LinearModel, least_squares, train

TRAINING_ROWS = HELD_OUT_ROWS = 1000
EPOCHS = 20


class Result(NamedTuple):
    """`regret` is normalized. `change` is against least squares, with Holm's p value."""

    method: str
    regret: float
    change: stats.PairedDifference | None
    seconds: float

    @property
    def verdict(self) -> str:
        if self.change is None:
            return "baseline"
        return judged(self.change.difference, self.change.p_value)


def run(seed: int, on_progress: OnProgress) -> list[Result]:
    """`on_progress` gets what is being done, and the share of the training that is finished."""
    on_progress("Compiling (first run only)", 0.0)
    problem, x, costs = data.knapsack(TRAINING_ROWS + HELD_OUT_ROWS, seed=seed)
    training = data.DecisionDataset(problem, x[:TRAINING_ROWS], costs[:TRAINING_ROWS])
    held_out = data.DecisionDataset(problem, x[TRAINING_ROWS:], costs[TRAINING_ROWS:])
    methods: dict[str, layers.Layer | losses.Loss] = {
        "DBB": layers.DBB(problem),
        "NID": layers.NID(problem),
        "SPO+": losses.SPOPlus(problem),
    }

    def regrets(model: LinearModel) -> np.ndarray:
        """Scaled so that their mean is the normalized regret."""
        pred = model.predict(held_out.features)
        regret = metrics.regret(problem, pred, held_out.costs, held_out.solutions)
        return np.asarray(regret / np.abs(held_out.objectives).mean())

    began = time.perf_counter()
    start = least_squares(training)
    seconds = time.perf_counter() - began
    baseline = regrets(start)
    results, changes, epochs_done = [], [], 0

    def after_epoch() -> None:
        nonlocal epochs_done
        epochs_done += 1
        on_progress(f"Training {name}", epochs_done / (EPOCHS * len(methods)))

    for name, method in methods.items():
        began = time.perf_counter()
        model = train(start, method, training, EPOCHS, np.random.default_rng(seed), after_epoch)
        own_seconds, own = time.perf_counter() - began, regrets(model)
        results.append(Result(name, float(own.mean()), None, own_seconds))
        changes.append(stats.paired_difference(own, baseline))
    corrected = stats.holm([change.p_value for change in changes]).tolist()
    return [Result("Least squares", float(baseline.mean()), None, seconds)] + [
        result._replace(change=change._replace(p_value=p_value))
        for result, change, p_value in zip(results, changes, corrected, strict=True)
    ]


def report(results: list[Result]) -> Report:
    rows = []
    for one in results:
        test = (Interval.of(one.change, 100), one.change.p_value) if one.change else (None, None)
        rows.append((one.method, one.regret, *test, one.verdict, one.seconds))
    columns = {"method": "", "regret": ".2%", "change [95% interval]": "+.2f", "Holm p": ".2g"}
    return Report(
        "A knapsack of 10 items and 3 resources, with values predicted by a linear model.\n"
        f"Methods start from least squares: {EPOCHS} epochs on {TRAINING_ROWS} rows.",
        columns | {"verdict": "", "seconds": ".3f"},
        rows,
        f"Regret is the share of the best value that is lost, on {HELD_OUT_ROWS} held-out rows.\n"
        "The change is against least squares, in percentage points, paired by row.",
    )
