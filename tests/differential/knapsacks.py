"""Seeded knapsacks against dynamic programming in exact integers."""

import math
from fractions import Fraction
from typing import NamedTuple
from unittest import mock

import numpy as np

from argrad.problems import Knapsack, Status
from argrad.solvers.knapsack import solver

DTYPES = [*[np.float64] * 4, np.int64, np.int32, np.float32, np.float32, np.float16]
UNITS = [*[1] * 6, 10**3, 10**9, *(Fraction(1, n) for n in (3, 10, 100, 2**20, 10**6))]
MOST_STATES = 20_000
SECONDS = 3.0


class Numbers(NamedTuple):
    given: np.ndarray
    meant: np.ndarray  # fractions: a float64 as written on paper, any other at face value


class Case(NamedTuple):
    name: str
    weights: Numbers
    capacity: Numbers
    values: Numbers
    optimum: np.ndarray


def pick(rng, options):
    return options[rng.integers(len(options))]


def weight_counts(rng, kind, n):
    small = rng.integers(0, 5, n)
    return {
        "ties": small,
        "small": rng.integers(1, 30, n),
        "usual": rng.integers(1, 10**4, n),
        "sparse": rng.integers(1, 10, n) * (rng.random(n) < 0.4),
        "large": rng.integers(10**6, 10**9, n),
        "offset": 10**9 + small,
        "two offsets": 10**9 * rng.integers(0, 3, n) + small,
        "wide": (10 ** rng.uniform(0, 10, n)).astype(int),
        "huge": 2**53 * rng.integers(0, 3, n) * (small < 2) + small * (small >= 2),
    }[kind]


def value_counts(rng, kind, weights):
    n = len(weights)
    small, large = rng.integers(0, 5, n), pick(rng, [10**6, 10**9, 10**12, 10**15])
    return {
        "ties": small - 1,
        "usual": rng.integers(-100, 1000, n),
        "large": rng.integers(1, large, n),
        "offset": large + small,
        "real offset": large + rng.random(n),
        "two offsets": large * rng.integers(0, 3, n) + small,
        "big M": np.where(rng.random(n) < 0.3, pick(rng, [1e12, 1e18, 1e30]), small),
        "real": rng.uniform(-1, 9, n),
        "wide": 10 ** rng.uniform(-6, 9, n),
        "subset sum": weights,
        "correlated": weights + weights.max() // 10,
        "nearly correlated": weights + small,
    }[kind]


WEIGHTS = ("ties", "small", "usual", "sparse", "large", "offset", "two offsets", "wide", "huge")
VALUES = (
    *("ties", "usual", "large", "offset", "real offset", "two offsets", "big M", "real", "wide"),
    *("subset sum", "correlated", "nearly correlated"),
)
fractions = np.vectorize(Fraction, otypes=[object])


def stored(meant, dtype, on_paper=False):
    """In `dtype` if they are within its range, and else in float64."""
    largest = abs(meant).max()
    if np.issubdtype(dtype, np.integer):
        holds = largest < min(np.iinfo(dtype).max, 2**53) and not (meant % 1).any()
    else:
        holds = largest < float(np.finfo(dtype).max)
    given = meant.astype(float).astype(dtype if holds else float)
    is_decimal = on_paper and given.dtype == float and largest < 2**53
    return Numbers(given, meant if is_decimal else fractions(given.astype(object)))


def integers(meant):
    """In a common unit, and as Python's own if their sum could overflow."""
    whole = meant * math.lcm(*(x.denominator for x in meant.flat)) // 1
    return whole.astype(np.int64) if abs(whole).sum() < 2**63 else whole


def best_packing(weights, capacity, values):
    """The most profit for each load. It stops early, at fewer items, if the loads are too many."""
    rows = np.array([integers(row) for row in np.column_stack([weights, capacity])])
    profits, loads = integers(values), np.zeros((len(rows), 1), rows.dtype)
    gains, packings = np.zeros(1, profits.dtype), np.zeros(1, np.int64)
    for j, profit in enumerate(profits):
        fits = (loads + rows[:, [j]] <= rows[:, -1:]).all(axis=0)
        loads = np.hstack([loads, loads[:, fits] + rows[:, [j]]])
        gains = np.append(gains, gains[fits] + profit)
        packings = np.append(packings, packings[fits] | 1 << j)
        order = np.lexsort([-gains, *loads])
        if len(rows) == 1:
            is_new = np.diff(np.maximum.accumulate(gains[order])) > 0
        else:
            is_new = np.diff(loads[:, order]).any(axis=0)
        kept = order[np.append(True, is_new)]
        loads, gains, packings = loads[:, kept], gains[kept], packings[kept]
        if len(kept) > MOST_STATES:
            break
    return packings[gains.argmax()] >> np.arange(j + 1) & 1


def case(seed):
    rng = np.random.default_rng(seed)
    resources, n = pick(rng, [1, 1, 2, 2, 3, 5]), rng.integers(1, pick(rng, [12, 20, 30, 60])) + 1
    weight_kind, value_kind = pick(rng, WEIGHTS), pick(rng, VALUES)
    counts = np.array([weight_counts(rng, weight_kind, n) for _ in range(resources)])
    unit, dtype = 1 if weight_kind == "huge" else pick(rng, UNITS), pick(rng, DTYPES)
    weights = stored(fractions(counts.astype(object)) * unit, dtype, on_paper=True)
    # A packing fits exactly, or misses by one unit, or leaves some room.
    loads = weights.meant @ (rng.random(n) < rng.uniform(0.1, 0.8)).astype(object)
    room = [pick(rng, [0, 0, -1, 1, int(row.max()) // 2]) * unit for row in counts]
    limits = fractions(np.maximum(loads + room, 0))
    is_paper = weights.given.dtype == float
    capacity = stored(limits, pick(rng, [np.float64, weights.given.dtype]), is_paper)
    worth = fractions(value_counts(rng, value_kind, counts.sum(axis=0)).astype(object))
    values = stored(worth * pick(rng, UNITS), pick(rng, DTYPES))
    optimum = best_packing(weights.meant, capacity.meant, values.meant)
    weights, values = (Numbers(*(x[..., : len(optimum)] for x in y)) for y in (weights, values))
    name = (
        f"knapsack {seed} ({len(optimum)}x{resources}, {weight_kind} {weights.given.dtype} "
        f"weights, {value_kind} {values.given.dtype} values)"
    )
    return Case(name, weights, capacity, values, optimum)


def allowed_loss(case):
    """None for whole values within the stated range; else what the manual allows."""
    useful = [x for x in case.values.meant if x > 0]
    if all(x.denominator == 1 for x in useful) and sum(useful) < 2**61:
        return 0
    best = case.values.meant @ case.optimum.astype(object)
    return best / 2**51 + min(best / 10**12, min(useful) / 10**6)


def allowed_excess(case):
    """None for whole weights; else the rounding of their sum, and less than a unit."""
    weights, capacity = case.weights.meant, case.capacity.meant
    slack = np.minimum(capacity * max(weights.shape[1], 32) / 2**52, Fraction(1, 4))
    return slack * (weights % 1 != 0).any(axis=1)


def answer_fault(case, info):
    """An instance may run out of time, if its gap is true."""
    if info.status not in (Status.OPTIMAL, Status.TIME_LIMIT):
        return f"is {Status(int(info.status)).name}"
    x = info.solutions.astype(int).astype(object)
    if not np.isin(info.solutions, (0, 1)).all() or x[case.values.given <= 0].any():
        return f"is {info.solutions}"
    if ((excess := case.weights.meant @ x - case.capacity.meant) > allowed_excess(case)).any():
        return f"is over capacity by {float(excess.max()):g}"
    value = case.values.meant @ x
    loss = case.values.meant @ case.optimum.astype(object) - value
    if info.status == Status.TIME_LIMIT:
        is_true = info.gap == np.inf or loss <= value * (float(info.gap) * 1.001 + 1e-7)
        return "" if is_true else f"has a gap of {float(loss / value):g}, not {info.gap}"
    return f"is {float(loss):g} short of the optimum" if loss > allowed_loss(case) else ""


@np.errstate(over="ignore")  # an objective in float16
def answer_faults(case, hands_over):
    weights, capacity, values = case.weights.given, case.capacity.given, case.values.given
    problem, other = Knapsack(weights, capacity, SECONDS), Knapsack(0 * weights, 0, SECONDS)
    answers = {
        "the answer": problem.solve_info(values),
        "with its own data, the answer": other.solve_info(
            values, weights=weights, capacity=capacity
        ),
    }
    if hands_over:
        with mock.patch.object(solver, "_SEARCH_SECONDS", (0, 0)):
            stalling = Knapsack(weights, capacity, SECONDS)
            answers["handed over, the answer"] = stalling.solve_info(values, capacity=capacity)
    faults = {path: answer_fault(case, info) for path, info in answers.items()}
    return [f"{case.name}: {path} {fault}" for path, fault in faults.items() if fault]


def excludes(search, profits, model, known):
    """Whether a bound, a fixing or a dominance in `search` cuts off the solution `known`.

    The search is told of an incumbent one unit worse, so every test is at its tightest from the
    root on, and no lucky find can hide a wrong one. It must come back with as good a solution.
    """
    chosen, never = np.zeros(len(profits)), np.array([2**63 - 1])
    profit = int(profits @ known)
    finished = search(profits, model, True, max(profit - 1, 0), 10**7, never.ctypes.data, chosen)
    return finished and profits @ chosen.astype(np.int64) < profit


def integer_form(case):
    from argrad.solvers.knapsack.integers import integer_models, integer_profits

    row = np.append(case.capacity.given.astype(float), case.weights.given)
    (model,) = integer_models(row[None], len(case.capacity.given))
    profits = np.empty(len(case.optimum), np.int64)
    integer_profits(-case.values.given.astype(float), model, profits)
    return profits, model


def exclusion_faults(case):
    searches = [solver.branch_and_bound, solver.expand_core]
    profits, model = integer_form(case)
    favoured = profits + case.optimum * (profits > 0)  # now no other optimum can stand in for it
    return [
        f"{case.name}: {search.__name__} excludes the optimum"
        for search in searches[: 1 + (len(case.capacity.given) == 1)]
        if any(excludes(search, p, model, case.optimum) for p in (profits, favoured))
    ]


def faults(seed):
    """What is wrong with the answers to one model, by every path. Empty if nothing is."""
    model = case(seed)
    return answer_faults(model, hands_over=seed % 4 == 0) or exclusion_faults(model)
