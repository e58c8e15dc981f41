"""The second half of the study of methods: does each train a new network, in any units?"""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np

from argrad import data, layers, losses, metrics
from argrad._runtime.answers import Floats
from argrad._runtime.network import Weights, backward, forward
from argrad._runtime.threads import one_thread
from argrad.fit.descent import Method, decision_gradient, descend
from argrad.problems import Problem
from argrad.studies import Each

SEEDS, ROWS, EPOCHS, UNITS = 3, 1000, 20, (1e-3, 1.0, 1e3)
_HIDDEN, _BATCH, _STEP = 64, 32, 0.01
UNTRAINED, BASELINE = "untrained", "squared error, normalized costs"
SETTING = (
    f"From a random start, a network with {_HIDDEN} ReLUs trains for {EPOCHS} epochs on {ROWS} "
    f"rows, by Adam at {_STEP} in batches of {_BATCH}, with nothing tuned. A layer's loss is the "
    f"true cost of its decision. These are means over {SEEDS} seeds, on {ROWS} test rows, for the "
    f"worst of the costs times {', '.join(f'{unit:g}' for unit in UNITS)}."
)

Generator = Callable[..., data.Synthetic]


class Contestant(NamedTuple):
    """With no method, it takes the squared error. From solutions, a layer takes the distance."""

    build: Callable[[Problem], Method] | None
    learns_from: Literal["costs", "normalized costs", "solutions"] = "costs"


DEFAULTS = {
    "SPO+, normalized costs": Contestant(losses.SPOPlus, "normalized costs"),
    "PG": Contestant(losses.PG),
    "DBB": Contestant(layers.DBB),
    "DBB, distance to the solution": Contestant(layers.DBB, "solutions"),
    "NID": Contestant(layers.NID),
    "Perturbed": Contestant(layers.Perturbed),
    "IMLE": Contestant(layers.IMLE),
    "AIMLE": Contestant(layers.AIMLE),
    "FY, perturbed": Contestant(lambda p: losses.FenchelYoung(layers.Perturbed(p)), "solutions"),
}
PUBLISHED = {
    "SPO+, costs as given": Contestant(losses.SPOPlus),
    "PG, step=0.1": Contestant(partial(losses.PG, step=0.1)),
    "DBB, lambd=10": Contestant(partial(layers.DBB, lambd=10)),
    "NID, projection=None": Contestant(partial(layers.NID, projection=None)),
    "IMLE, lambd=10": Contestant(partial(layers.IMLE, lambd=10)),
}
SQUARED_ERROR = Contestant(None, "normalized costs")


def run(generators: Sequence[Generator], seed: int, each: Each) -> dict[str, Floats]:
    """Each contestant's regret on each problem, in per cent."""
    cases = itertools.product(generators, range(SEEDS * seed, SEEDS * (seed + 1)))
    trials = list(each(_trial, *zip(*cases, strict=True)))
    shape = (len(generators), SEEDS, -1)
    return {
        name: 100 * np.reshape([trial[name] for trial in trials], shape).mean(axis=1).max(axis=1)
        for name in trials[0]
    }


def _trial(generate: Generator, seed: int) -> dict[str, list[float]]:
    """Each contestant's regret, in each of the units that it can see."""
    with one_thread():
        drawn = generate(2 * ROWS, seed=seed)
        found = {UNTRAINED: [regret(SQUARED_ERROR, drawn, seed, epochs=0)]}
        for name, one in ({BASELINE: SQUARED_ERROR} | DEFAULTS | PUBLISHED).items():
            units = UNITS if one.learns_from == "costs" else (1.0,)
            found[name] = [regret(one, drawn, seed, unit, EPOCHS) for unit in units]
    return found


def regret(
    one: Contestant, drawn: data.Synthetic, seed: int, unit: float = 1.0, epochs: int = EPOCHS
) -> float:
    """On the second half of the rows, after training on the first with costs times `unit`."""
    (problem, x, true_costs), rng = drawn, np.random.default_rng(seed)
    rows, method = len(x) // 2, one.build(problem) if one.build else None
    costs = unit * true_costs[:rows]
    if one.learns_from == "normalized costs":
        costs = data.normalize_costs(costs)
    solutions = problem.solve(costs)
    weights = _new_network([x.shape[1], _HIDDEN, math.prod(problem.shape)], rng)

    def gradient_of(batch: Any) -> Weights:
        values, c = forward(weights, x[batch]), costs[batch]
        pred = values[-1].reshape(c.shape)
        if method is None:
            d = 2 * (pred - c) / c.size
        elif isinstance(method, layers.Layer) and one.learns_from != "solutions":
            d = method.vjp(pred, rng=rng)[1]((c if problem.sense == "min" else -c) / len(c))
        else:
            seen = None if one.learns_from == "solutions" else c
            d = decision_gradient(method, pred, seen, solutions[batch], rng, {})
        return backward(weights, values, d.reshape(len(c), -1))

    for _ in itertools.islice(
        descend(weights, gradient_of, rows, _BATCH, lambda _: _STEP, rng), epochs
    ):
        pass  # the last iterate is judged, as in a plain training loop
    pred = forward(weights, x[rows:])[-1].reshape(true_costs[rows:].shape)
    return float(metrics.normalized_regret(problem, pred, true_costs[rows:]))


def _new_network(sizes: Sequence[int], rng: np.random.Generator) -> Weights:
    """As torch starts its linear layers."""
    return [
        (rng.uniform(-1, 1, shape) / math.sqrt(inputs)).astype(np.float32)
        for inputs, outputs in itertools.pairwise(sizes)
        for shape in [(inputs, outputs), (outputs,)]
    ]


def draw(regrets: dict[str, Floats], problems: Sequence[str], figure: Any) -> None:
    figure.suptitle("A network, from a random start")
    panels = np.atleast_1d(figure.subplots(1, len(problems), sharey=True))
    for place, (axes, problem) in enumerate(zip(panels, problems, strict=True)):
        for label, names in [("defaults", DEFAULTS), ("published settings", PUBLISHED)]:
            ratios = [regrets[name][place] / regrets[BASELINE][place] for name in names]
            axes.plot(ratios, list(names), "o", markersize=4, label=label)
        axes.axvline(1, color="grey", linewidth=0.8, label=BASELINE)
        axes.set(title=problem, xscale="log", ylim=(len(DEFAULTS | PUBLISHED) - 0.5, -0.5))
        axes.set_xticks([1, 2, 4, 8], ["1", "2", "4", "8"])
        axes.minorticks_off()
    panels[len(panels) // 2].set_xlabel("regret over that of the squared error")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3)
