"""The regret of DecisionRegressor beside PyEPO's and decision-blind models', and its scaling.

    python -m benchmarks.regret [--only grid|knapsack|linear|energy|la|rows] [--seeds N]

Each job has a process and a thread to itself, and times are CPU seconds. The energy and Los Angeles
data are read from ARGRAD_DATA.
"""

import argparse
import multiprocessing
import os
import resource
import runpy
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

import argrad as ag

ROWS, TRAINING, TEST = 1000, 800, 5000
GENERATORS = {"grid": ag.data.shortest_path, "knapsack": ag.data.knapsack}
TITLES = {"grid": "5x5 grid", "knapsack": "10x3 knapsack"}
OURS, OURS_LINEAR = "argrad", 'argrad, model="linear"'
FLOOR, PEER, TUNING = "the floor: the true conditional mean", "PyEPO, ", "tuning"
EXAMPLES = Path(__file__).parent.parent / "examples"


def fitted(problem, x, costs, **settings):
    """The estimator and its seconds, once the solver is compiled."""
    estimator = ag.fit.DecisionRegressor(problem, verbose=False, **settings)
    estimator.fit(x[:10], costs[:10])
    began = time.process_time()
    return estimator.fit(x, costs), time.process_time() - began


def least_squares(x, y, x_test):
    inputs, test = (np.insert(own, 0, 1, axis=-1).astype(float) for own in (x, x_test))
    return test @ np.linalg.lstsq(inputs, y)[0]


def peer(*arguments, **options):
    from benchmarks.regret_peer import tune  # torch must not count toward the memory of others

    predictions, seconds = tune(*arguments, **options)
    return {PEER + name: own for name, own in predictions.items()}, seconds


def synthetic(name, seed, degree=4, with_peer=True):
    """The test regret of each contestant, and the seconds of some."""
    draw = partial(GENERATORS[name], ROWS + TEST, seed=seed, degree=degree)
    problem, features, all_costs = draw()
    (x, x_test), (costs, test_costs) = np.split(features, [ROWS]), np.split(all_costs, [ROWS])
    means = draw(expected=True) if name == "knapsack" else draw(noise=0)
    predictions = {FLOOR: means.costs[ROWS:], "least squares": least_squares(x, costs, x_test)}
    seconds = {}
    for title, model in ((OURS, "auto"), (OURS_LINEAR, "linear")):
        estimator, seconds[title] = fitted(problem, x, costs, model=model)
        predictions[title] = estimator.predict(x_test)
    if with_peer:
        theirs, seconds[TUNING] = peer(problem, x, costs, TRAINING, x_test)
        predictions |= theirs
    regret = partial(ag.metrics.normalized_regret, problem, costs=test_costs)
    regrets = {title: float(regret(pred)) for title, pred in predictions.items()}
    regrets[FLOOR] = float(regret(predictions[FLOOR], ties="solver"))  # equal means are no fault
    return regrets, seconds


def gurobi_seconds(name):
    problem, x, costs = GENERATORS[name](ROWS)
    return peer(problem, x, costs, TRAINING, x, gurobi=True)[1]


def energy(seed, with_peer=True):
    from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestRegressor

    example = runpy.run_path(str(EXAMPLES / "energy_knapsack.py"))
    problem, (seen, test) = example["problem"], example["shuffled"](seed)
    x, costs, x_test = example["features"][seen], example["values"][seen], example["features"][test]
    estimator, own_seconds = fitted(problem, x, costs)
    predictions, seconds = {OURS: estimator.predict(x_test)}, {OURS: own_seconds}
    rows, test_rows, values = x.reshape(-1, 9), x_test.reshape(-1, 9), costs.ravel()
    forest = RandomForestRegressor(50, min_samples_leaf=20, max_features=0.5, random_state=0)
    boosting = HistGradientBoostingRegressor(random_state=0)
    for title, regress in {
        "least squares": least_squares,
        "boosted trees": lambda x, y, x_test: boosting.fit(x, y).predict(x_test),
        "random forest": lambda x, y, x_test: forest.fit(x, y).predict(x_test),
    }.items():
        predictions[title] = regress(rows, values, test_rows)
        prices = regress(rows, values / rows[:, -1], test_rows)
        predictions[f"{title} on value / weight"] = prices * test_rows[:, -1]
    if with_peer:
        theirs, seconds[TUNING] = peer(problem, x[..., :-1], costs, 550, x_test[..., :-1])
        predictions |= theirs
    relative = example["relative_regret"]
    return {
        title: relative(pred.reshape(-1, 48), test) for title, pred in predictions.items()
    }, seconds


def long_table(rows):
    """Seconds and peak megabytes of a whole process, for 50 items with 10 features each."""
    rng = np.random.default_rng(0)
    x, weights = rng.standard_normal((rows // 50, 50, 10)), rng.integers(3, 8, 50)
    x[..., 0] = weights
    values = weights * np.exp(0.3 * x[..., 1] + 0.3 * x[..., 2] * x[..., 3])
    values *= rng.uniform(0.5, 1.5, values.shape)
    estimator, seconds = fitted(ag.problems.Knapsack(weights, 120), x, values)
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024, estimator.summary_


def los_angeles():
    return str(runpy.run_path(str(EXAMPLES / "la_routes.py"))["report"])


def show(title, results):
    """Print the mean over seeds, and each one's difference from ours. Returns the means."""
    regrets, seconds = (
        {key: [one[key] for one in part] for key in part[0]} for part in zip(*results, strict=True)
    )
    print(f"\n### {title}\n\n| model | regret | less argrad's [95% interval] | CPU seconds |")
    print("|---|--:|---|--:|")
    means = {name: np.mean(own) for name, own in regrets.items()}
    for name in sorted(means, key=means.get):
        change = "" if name == OURS else difference(regrets[name], regrets[OURS])
        taken = f"{np.mean(seconds[name]):.1f}" if name in seconds else ""
        print(f"| {name} | {means[name]:.2%} | {change} | {taken} |")
    return regrets, means, {name: np.mean(own) for name, own in seconds.items()}


def difference(a, b):
    if len(a) < 2:
        return f"{100 * (a[0] - b[0]):+.2f}"
    return "{:+.2f} [{:+.2f}, {:+.2f}]".format(*100 * np.array(ag.stats.paired_difference(a, b)))


def best_peer(means):
    return min((name for name in means if name.startswith(PEER)), key=means.get)


def standard(pool, name, seeds):
    timing = pool.submit(gurobi_seconds, name)
    results = pool.map(partial(synthetic, name), range(seeds))
    regrets, means, seconds = show(f"{TITLES[name]}, {seeds} seeds", results)
    best = best_peer(means)
    share = (means[OURS] - means[FLOOR]) / (means[best] - means[FLOOR])
    print(
        f"\nThe best of PyEPO is {best.removeprefix(PEER)}. argrad's linear model differs from it "
        f"by {difference(regrets[OURS_LINEAR], regrets[best])} points, and the default has "
        f"{share:.0%} of its excess over the floor. PyEPO's tuning takes {timing.result():.0f} s "
        f"with Gurobi, {timing.result() / seconds[OURS]:.0f}x the default fit, and "
        f"{seconds[TUNING]:.0f} s with argrad's solver."
    )


def linear(pool, seeds):
    for name, title in TITLES.items():
        job = partial(synthetic, name, degree=1, with_peer=False)
        show(f"{title} with a linear truth, {seeds} seeds", pool.map(job, range(seeds)))


def energy_table(pool, seeds):
    shuffles = min(seeds, 5)
    title = f"Energy knapsack, mean relative regret over {shuffles} shuffles"
    _, means, _ = show(title, pool.map(energy, range(shuffles)))
    best = best_peer(means)
    print(
        f"\nargrad's regret is {1 - means[OURS] / means[best]:.1%} below that of {best}. PyEPO has "
        "the file's own features, and all others the weight too."
    )


def rows_table(pool, _):
    print(
        "\n### Rows of a long table\n\n| rows | CPU seconds | peak MB | chosen |\n|--:|--:|--:|---|"
    )
    sizes = (250_000, 500_000, 1_000_000)
    for rows, (seconds, peak, chosen) in zip(sizes, pool.map(long_table, sizes), strict=True):
        print(f"| {rows:,} | {seconds:.1f} | {peak:.0f} | {chosen} |")


PARTS = {
    "grid": lambda pool, seeds: standard(pool, "grid", seeds),
    "knapsack": lambda pool, seeds: standard(pool, "knapsack", seeds),
    "linear": linear,
    "energy": energy_table,
    "la": lambda pool, _: print(
        f"\n### Los Angeles\n\n```\n{pool.submit(los_angeles).result()}\n```"
    ),
    "rows": rows_table,
}
METHOD = f"""\
Synthetic data: {ROWS} rows to learn from, and normalized regret on {TEST} others. PyEPO trains a
linear model from least squares on {TRAINING} rows for 20 epochs, with 3 step sizes for each of 12
settings of 8 methods. The other rows pick each method's setting and epoch, which is then fitted on
all. Its regrets are measured with argrad's exact solver in Gurobi's place. Its time with Gurobi is
that of one epoch of every setting on seed 0, times 20."""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=PARTS)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--processes", type=int, default=len(os.sched_getaffinity(0)))
    arguments = parser.parse_args()
    for library in ("ARGRAD", "OMP_NUM", "OPENBLAS_NUM", "MKL_NUM"):
        os.environ[f"{library}_THREADS"] = "1"
    print(METHOD)
    context = multiprocessing.get_context("spawn")
    for name in [arguments.only] if arguments.only else PARTS:
        jobs = 1 if name == "rows" else None  # a process has one peak of memory
        with ProcessPoolExecutor(arguments.processes, context, max_tasks_per_child=jobs) as pool:
            PARTS[name](pool, arguments.seeds)


if __name__ == "__main__":
    main()
