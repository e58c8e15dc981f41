"""Linear rankers that imitate strong branching, against classic rules, on knapsacks."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from argrad import stats
from argrad._console import Interval, Report, in_words
from argrad._runtime.answers import Floats
from argrad.guide.families import generate
from argrad.guide.plugins.ranker import train_ranker
from argrad.problems import MILP
from argrad.studies import Each
from argrad.studies._branching_rules import (
    DOWN,
    FEATURES,
    FRACTIONALITY,
    PSEUDOCOST,
    STRONG,
    UP,
    WIDTH,
    Run,
    Search,
)

if TYPE_CHECKING:
    from matplotlib.figure import Figure

RESOURCES, SMALL, LARGE = 5, 30, 60  # the last two are numbers of items
TRAINING, TESTS = 10, 20
BASIC, LEARNED, CONTROL = "basic ranker", "node-LP ranker", "one-pivot"
CLASSIC = ("most-fractional", "pseudocost")
SCRATCH, GIVEN = "nothing", "optimum"  # what a search starts with
_WIDTHS = {BASIC: DOWN, LEARNED: len(FEATURES)}  # a ranker sees the first so many features
_SHIFT = 10  # nodes
_MOST_DECISIONS, _HELD_OUT_SPACING = 1000, 20


class Results(NamedTuple):
    rules: dict[str, Floats]  # weights
    runs: dict[tuple[str, str], list[Run]]  # by start and rule
    training: list[Floats]
    held_out: list[Floats]


def _is_best(decision: Floats) -> NDArray[np.bool_]:
    return np.asarray(decision[:, STRONG] >= decision[:, STRONG].max() - 1e-9)


def _decisions(searches: list[Search], spacing: int) -> list[Floats]:
    """Of strong branching, without those in which any choice is as good as another."""
    runs = (one.run(np.eye(WIDTH)[STRONG], None, _MOST_DECISIONS, spacing) for one in searches)
    return [decision for run in runs for decision in run.decisions if not _is_best(decision).all()]


def imitate(training: list[Floats], width: int, rng: np.random.Generator) -> Floats:
    lists = [
        (decision[:, :width], _is_best(decision) / _is_best(decision).sum())
        for decision in training
    ]
    # With five columns of float32, OpenBLAS can raise this flag although the product is right.
    with np.errstate(invalid="ignore"):
        matrix, _ = train_ranker(lists, (), rng)
    return np.append(matrix, np.zeros(WIDTH - width))


def accuracy(weights: Floats, decisions: list[Floats]) -> float:
    return float(np.mean([_is_best(one)[np.argmax(one @ weights)] for one in decisions]))


def measure(seed: int, each: Each = map) -> Results:
    small, large = (
        list(generate("knapsack", count, 2 * seed + part, (RESOURCES, items)))
        for part, (count, items) in enumerate([(TRAINING, SMALL), (TESTS, LARGE)])
    )
    training = _decisions(list(map(Search, small)), 1)
    rng, only = np.random.default_rng(seed), np.eye(WIDTH)
    rules = dict(zip((*CLASSIC, "strong"), only[[FRACTIONALITY, PSEUDOCOST, STRONG]], strict=True))
    rules |= {name: imitate(training, width, rng) for name, width in _WIDTHS.items()}
    rules[CONTROL] = only[DOWN] + only[UP]
    tests = list(each(partial(_test, rules), large))
    runs = {key: [own[key] for own, _ in tests] for key in tests[0][0]}
    return Results(rules, runs, training, [decision for _, own in tests for decision in own])


def _test(
    rules: dict[str, Floats], knapsack: MILP
) -> tuple[dict[tuple[str, str], Run], list[Floats]]:
    """Every rule on one knapsack, and so on one machine; and its held-out decisions."""
    search = Search(knapsack)
    runs = {(SCRATCH, name): search.run(weights) for name, weights in rules.items()}
    best = runs[SCRATCH, "strong"].packing
    runs |= {(GIVEN, name): search.run(weights, best) for name, weights in rules.items()}
    return runs, _decisions([search], _HELD_OUT_SPACING)


def _ratios(results: Results) -> dict[tuple[str, str], stats.PairedRatio]:
    """The node-LP ranker's nodes over each other rule's, with p values by Holm's correction."""
    nodes = {key: [run.nodes for run in runs] for key, runs in results.runs.items()}
    ratios = {
        (start, name): stats.paired_ratio(nodes[start, LEARNED], own, _SHIFT)
        for (start, name), own in nodes.items()
        if name != LEARNED
    }
    corrected = stats.holm([ratio.p_value for ratio in ratios.values()])
    return {key: ratios[key]._replace(p_value=p) for key, p in zip(ratios, corrected, strict=True)}


def _verdict(ratios: dict[tuple[str, str], stats.PairedRatio], start: str) -> str:
    groups: dict[str, list[str]] = {}
    for name in (*CLASSIC, CONTROL):
        _, low, high, _ = ratios[start, name]
        finding = "fewer" if high < 1 else "more" if low > 1 else "not measurably more or fewer"
        groups.setdefault(finding, []).append(name)
    findings = ", and ".join(
        f"{words} nodes than {in_words(names)}" for words, names in groups.items()
    )
    return f"Given {'the ' * (start == GIVEN)}{start}, the {LEARNED} needs {findings}."


def report(results: Results) -> Report:
    rules, runs, ratios = results.rules, results.runs, _ratios(results)
    seconds = {key: [run.seconds for run in own] for key, own in runs.items()}
    rows = []
    for (start, name), own in runs.items():
        nodes, ratio = stats.sgm([run.nodes for run in own], _SHIFT), ratios.get((start, name))
        test = (Interval.of(ratio), ratio.p_value) if ratio else (None, None)
        hits = accuracy(rules[name], results.held_out) if start == SCRATCH else None
        rows.append((name, start, nodes, sum(seconds[start, name]), *test, hits))
    optima = np.array([[run.optimum for run in own] for own in runs.values()])
    times = (stats.paired_ratio(seconds[SCRATCH, LEARNED], seconds[SCRATCH, x]) for x in CLASSIC)
    reading = [
        f"Nodes are shifted geometric means (shift {_SHIFT}). Seconds are CPU totals, with "
        f"features and probes. The ratio is the {LEARNED}'s nodes over the row's. Top-1 is "
        f"agreement with strong branching on {len(results.held_out)} decisions on the test set.",
        *(
            f"Weights of the {name}: "
            + ", ".join(map("{} {:+.2f}".format, FEATURES[:width], rules[name]))
            + "."
            for name, width in _WIDTHS.items()
        ),
        f"The optima agree on {np.sum(np.ptp(optima, axis=0) == 0)} of {TESTS} knapsacks.",
        f"Given nothing, the {LEARNED}'s seconds are "
        + " and ".join(map("{:.2f} times those of {}".format, map(Interval.of, times), CLASSIC))
        + ".",
        " ".join(_verdict(ratios, start) for start in (SCRATCH, GIVEN)),
    ]
    setting = (
        f"{TESTS} knapsacks of {LARGE} items and {RESOURCES} resources. The rankers imitate "
        f"{len(results.training)} decisions of strong branching on {TRAINING} knapsacks of {SMALL} "
        "items; one-pivot multiplies two of their features, unlearned. All rules get the same "
        "depth-first search, without presolve, cuts, heuristics, a rising cutoff or HiGHS. Strong "
        "branching's probes are not nodes. Given the optimum, a search has only to prove it."
    )
    columns = {"rule": "", "given": "", "nodes": ".0f", "seconds": ".2f"}
    columns |= {"ratio [95%]": ".2f", "Holm p": ".1g", "top-1": ".0%"}
    return Report(setting, columns, rows, "\n\n".join(reading), partial(_draw, rules, ratios))


def run(seed: int, each: Each = map) -> Report:
    return report(measure(seed, each))


def _draw(
    rules: dict[str, Floats], ratios: dict[tuple[str, str], stats.PairedRatio], figure: Figure
) -> None:
    left, right = figure.subplots(1, 2)
    others = [name for name in rules if name != LEARNED]
    for start, offset, color in [(SCRATCH, -0.12, "#2166ac"), (GIVEN, 0.12, "#b2182b")]:
        ratio, low, high, _ = np.transpose([ratios[start, name] for name in others])
        places, errors = np.arange(len(others)) + offset, (ratio - low, high - ratio)
        left.errorbar(ratio, places, xerr=errors, fmt="o", color=color, label=f"given: {start}")
    left.set_yticks(range(len(others)), others)
    left.set_xlabel(f"{LEARNED}'s nodes over the rule's (95% interval)")
    for name, offset, color in [(BASIC, -0.2, "#bdbdbd"), (LEARNED, 0.2, "#1b7837")]:
        places = np.arange(len(FEATURES)) + offset
        right.barh(places, rules[name][: len(FEATURES)], 0.4, color=color, label=name)
    right.set_yticks(range(len(FEATURES)), FEATURES)
    right.set_xlabel("learned weight")
    for panel, neutral in [(left, 1), (right, 0)]:
        panel.axvline(neutral, color="black", linewidth=0.8)
        panel.grid(axis="x", alpha=0.3)
        panel.invert_yaxis()
        panel.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False)
