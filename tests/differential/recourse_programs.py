"""Larger two-stage programs with a continuous recourse, for the compiled solvers.

HiGHS solves each as it is made. Ours gets it in other units, perhaps in float32.
"""

import copy
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
from differential.two_stage import Case, _attempt, optimum

INSTANCES = 2


def _model(rng, tidy, n1, n2, m1, m2):
    n, m, is_wide = n1 + n2, m1 + m2, n1 > 10  # if so, its Schur complement is mostly dense
    density = rng.uniform(1.5, 5) * (1 + 2 * is_wide) / n
    matrix = tidy(rng.uniform(-3, 4, (m, n))) * (rng.random((m, n)) < density)
    matrix[:m1, n1:] = 0
    point, kinds = rng.integers(0, 4, n), rng.choice(list("<<>>=r"), m)
    below = np.select([kinds == "<", kinds == "r"], [np.inf, 4.0], 0.0)
    above = np.where(kinds == ">", np.inf, 0.0)
    integer = (np.arange(n) < n1) & (rng.random(n) < rng.choice([0, 0, 0.6, 1]) * 0.2**is_wide)
    # Costs that some duals price out keep most programs bounded, free variables and all.
    duals = tidy(rng.uniform(-1, 1, m)) * (rng.random(m) < 0.6)
    duals = np.select([kinds == "<", kinds == ">"], [-abs(duals), abs(duals)], duals)
    reduced = tidy(rng.uniform(-2, 4, n)) * (rng.random(n) < 0.7)
    far = np.where(rng.random((2, n)) < rng.choice([0, 0.3]), 1e9, np.inf)
    is_open = (rng.random((2, n)) < [[0.2], [0.6]]) & ~integer
    is_open &= (np.array([reduced <= 0, reduced >= 0])) | (rng.random() < 0.05)
    far[:, reduced == 0] = np.inf
    room = np.where(is_open, far, tidy(rng.uniform(0, 5, (2, n))))
    return SimpleNamespace(
        matrix=matrix,
        rhs=matrix @ point + tidy(rng.uniform(0, 3, m)) * ((below > 0) * 1.0 - (above > 0)),
        below=below,
        above=above,
        lower=point - room[0],
        upper=point + room[1],
        costs=duals @ matrix + reduced,
        integer=integer,
        sense="min",
        offset=0.0,
    )


def case(seed):
    rng = np.random.default_rng(seed)
    n1, n2, m1, m2 = rng.integers([1, 1, 0, 1], [11, 15, 4, 12])
    n1 += 14 * (seed % 6 == 5)
    tidy = np.round if rng.random() < 0.5 else lambda x: x  # whole numbers bring ties
    model, later = _model(rng, tidy, n1, n2, m1, m2), range(m1, m1 + m2)
    rows, columns = model.matrix[m1:].nonzero()
    every = {
        "rhs": [("rhs", i) for i in later],
        "costs": [("costs", j) for j in np.flatnonzero(model.upper - model.lower < 99).tolist()],
        "upper": [("upper", j) for j in range(n1, n1 + n2) if model.upper[j] < 99],
        "matrix": [("matrix", i + m1, j) for i, j in zip(rows, columns, strict=True)],
    }
    kinds = ["rhs"] + [kind for kind in list(every)[1:] if rng.random() < 0.25]
    uncertain = [key for kind in kinds for key in every[kind] if rng.random() < 0.6]
    uncertain = uncertain or every["rhs"]
    centre = np.array([getattr(model, kind)[tuple(at)] for kind, *at in uncertain])
    is_upper, is_entry = ([key[0] == kind for key in uncertain] for kind in ("upper", "matrix"))

    def draw(*shape):
        noise = rng.normal(size=(*shape, len(centre))) * np.where(is_entry, 0.3, 1.5)
        return (centre + tidy(np.where(is_upper, abs(noise), noise))).astype(np.float32) * 1.0

    share, count = rng.choice([1, 1, 0.8, 0.4]), rng.choice([1, 2, 7, 8, 10, 17, 30])
    shortage, surplus = (
        {i: float(tidy(rng.uniform(1, 9))) for i in later if rng.random() < share} for _ in range(2)
    )
    weights = np.exp(rng.choice([0, 0, 1, 6]) * rng.normal(size=(INSTANCES, count)))
    weights[:, 1:] *= rng.random((INSTANCES, count - 1)) < rng.choice([1, 1, 0.6])
    cvar = float(rng.choice([0.5, 0.9])) if rng.random() < 0.2 else None
    outcomes = draw(INSTANCES, count).astype(float), weights, draw(INSTANCES).astype(float)
    return Case(model, list(range(n1)), uncertain, shortage, surplus, cvar, *outcomes, {})


def in_other_units(own, seed):
    """The case, the units of its decision, and the factor of its objective."""
    rng, model = np.random.default_rng([seed, 1]), copy.deepcopy(own.model)
    digits, (m, n) = rng.choice([0, 0, 2, 5]), model.matrix.shape
    row, unit, (money,) = (10 ** rng.uniform(-digits, digits, size) for size in (m, n, 1))
    unit[model.integer] = 1.0
    factors = dict.fromkeys(("rhs", "below", "above"), row) | dict.fromkeys(
        ("lower", "upper"), 1 / unit
    )
    factors |= {"matrix": np.outer(row, unit), "costs": money * unit}
    for name, factor in factors.items():
        setattr(model, name, getattr(model, name) * factor)
    each = np.array([factors[kind][tuple(at)] for kind, *at in own.uncertain])
    dtype = np.float32 if not digits and rng.random() < 0.3 else np.float64
    changes = {
        name: (getattr(own, name) * each).astype(dtype) for name in ("scenarios", "outcomes")
    }
    for name in ("shortage", "surplus"):
        changes[name] = {i: price * money / row[i] for i, price in getattr(own, name).items()}
    return replace(own, model=model, **changes), unit[own.now], money


def faults(seed):
    """What is wrong with the answers to one model. Empty if nothing is."""
    own, found = case(seed), []
    other, unit, money = in_other_units(own, seed)
    plan, is_single = other.plan(), other.scenarios.dtype == np.float32
    weights = own.probabilities.astype(other.scenarios.dtype)
    together = plan.solve(other.scenarios, weights, on_failure="nan")
    for row in range(INSTANCES):
        sample = own.scenarios[row], own.probabilities[row], {}
        x = _attempt(plan.solve, other.scenarios[row], weights[row])
        pairs = {"solve": (x, optimum(own, *sample))}
        if not isinstance(x, str):
            if not np.array_equal(x, together[row]):
                found.append(f"row {row}: {x} alone, but {together[row]} in its batch")
            value = _attempt(plan.objective, x, other.outcomes[row])
            theirs = optimum(own, own.outcomes[row, None], np.ones(1), {}, x * unit)
            pairs["objective"] = value if isinstance(value, str) else value / money, theirs
            pairs["solve"] = optimum(own, *sample, x * unit), pairs["solve"][1]
        for name, (ours, theirs) in pairs.items():
            if is_single and "infeasible" in (ours, theirs) and not isinstance(x, str):
                continue  # HiGHS does not allow for the rounding of the decision
            if isinstance(ours, str) or isinstance(theirs, str):
                is_same = ours == theirs or "unknown" in (ours, theirs)
            else:
                tolerance = 2e-5 if is_single or own.model.integer.any() else 1e-6
                # HiGHS values our decision too, and now and then finds it better than its own.
                error = ours - theirs if name == "solve" else abs(ours - theirs)
                is_same = error <= tolerance * (1 + abs(theirs))
            found += [] if is_same else [f"row {row}, {name}: {ours} for {theirs}"]
    return found
