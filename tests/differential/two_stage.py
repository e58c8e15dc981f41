"""Seeded two-stage programs against an extensive form that is built here and solved by HiGHS."""

import copy
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
from scipy.optimize import milp

import argrad as ag
from argrad.errors import InfeasibleError, UnboundedError

INSTANCES = 3
KINDS = ("rhs", "costs", "lower", "upper", "matrix")
ERRORS = {"infeasible": InfeasibleError, "unbounded": UnboundedError}


@dataclass
class Case:
    """`model` has each row's `rhs`, and how far `below` and `above` it the left side may be."""

    model: SimpleNamespace
    now: list
    uncertain: list
    shortage: dict
    surplus: dict
    cvar: float | None
    scenarios: np.ndarray
    probabilities: np.ndarray
    outcomes: np.ndarray
    data: dict

    def plan(self):
        m = self.model
        sides = m.rhs - m.below, m.rhs + m.above
        model = ag.problems.MILP(
            [(m.matrix, *sides)], (m.lower, m.upper), m.integer, m.sense, None, 0, m.costs, m.offset
        )
        prices = {"shortage": self.shortage, "surplus": self.surplus}
        return ag.problems.TwoStage(model, self.now, self.uncertain, cvar=self.cvar, **prices)

    def known(self, row):
        return {name: x[row] for name, x in self.data.items()}


def case(seed, integers=None, is_generic=False):
    """`is_generic` has no ties, and a recourse for every outcome."""
    rng = np.random.default_rng(seed)
    n, m, count = rng.integers(2, 9), rng.integers(1, 7), rng.choice([1, 2, 3, 5, 9, 20])
    is_whole = rng.random() < 0.4 and not is_generic
    tidy = np.round if is_whole else lambda x: x
    now = rng.permutation(n)[: rng.integers(1, n + 1)].tolist()
    is_now = np.isin(np.arange(n), now)
    first, second = rng.random(2) < 0.35 if integers is None else integers
    integer = (rng.random(n) < 0.7) & np.where(is_now, first, second)
    count = min(count, 5) if second else count
    matrix = tidy(rng.uniform(-2, 5, (m, n))) * (rng.random((m, n)) < 0.7)
    matrix[rng.random(m) < 0.3] *= is_now
    point, kinds = rng.integers(0, 4, n), rng.choice(list("<<>>=r"), m)
    below = np.select([kinds == "<", kinds == "r"], [np.inf, 4.0], 0.0)
    above = np.where(kinds == ">", np.inf, 0.0)
    is_open = (rng.random(n) < 0.15) & ~integer & (not is_generic)
    model = SimpleNamespace(
        matrix=matrix,
        rhs=matrix @ point + tidy(rng.uniform(0.3, 3, m)) * ((below > 0) * 1.0 - (above > 0)),
        below=below,
        above=above,
        lower=point - tidy(rng.uniform(1, 3, n)),
        upper=np.where(is_open, np.inf, point + tidy(rng.uniform(1, 5, n))),
        costs=tidy(rng.uniform(-4, 6, n)),
        integer=integer,
        sense=str(rng.choice(["min", "max"])),
        offset=float(rng.integers(-5, 5)),
    )
    every = [("rhs", i) for i in range(m)] + [("matrix", *at) for at in np.ndindex(m, n)]
    every += [
        (kind, j) for kind in KINDS[1:4] for j in range(n) if kind != "upper" or not is_open[j]
    ]
    kinds = {"rhs"} if rng.random() < 0.3 else set(rng.choice(KINDS, rng.integers(1, 5)))
    options = [key for key in every if key[0] in kinds] or every
    uncertain = [options[at] for at in rng.permutation(len(options))[: rng.integers(1, 7)]]
    centre = np.array([getattr(model, kind)[tuple(at)] for kind, *at in uncertain])
    spread = np.array([0.4 if key[0] in ("lower", "upper", "matrix") else 2.0 for key in uncertain])

    def draw(*shape):
        return centre + tidy(spread * rng.uniform(-1, 1, (*shape, len(centre))) * (1 + is_whole))

    touched = {key[1] for key in uncertain if key[0] in ("rhs", "matrix")}
    rows = [i for i in range(m) if is_generic or rng.random() < (0.85 if i in touched else 0.3)]
    rows = [i for i in rows if not is_generic or i in touched or matrix[i, ~is_now].any()]
    rows += [f"{key[0]}[x{key[1]}]" for key in uncertain if key[0] in KINDS[2:4] and key[1] in now]
    shortage, surplus = (
        {
            i: float(tidy(rng.uniform(0, 9))) + 50 * (is_generic and isinstance(i, str))
            for i in rows
            if is_generic or rng.random() < 0.85
        }
        for _ in range(2)
    )
    weights = tidy(rng.uniform(0.6, 3, (INSTANCES, count))) * (rng.random((INSTANCES, count)) < 0.7)
    weights[weights.sum(1) == 0] = 1.0
    data = {
        name: getattr(model, name) + tidy(rng.uniform(0, 0.7, (INSTANCES, size))) * sign
        for name, size, sign in (
            ("rhs", m, 0.3),
            ("costs", n, 1),
            ("lower", n, -1),
            ("upper", n, 1),
        )
        if rng.random() < 0.25
    }
    if rng.random() < 0.15:
        data["entries"] = matrix[matrix != 0] * rng.uniform(
            0.98, 1.02, (INSTANCES, (matrix != 0).sum())
        )
    cvar = float(rng.choice([0.3, 0.5, 0.9])) if rng.random() < 0.3 else None
    own = (draw(INSTANCES, count), weights, draw(INSTANCES), data)
    return Case(model, now, uncertain, shortage, surplus, cvar, *own)


def realised(case, outcome, known):
    model = copy.deepcopy(case.model)
    for name, x in known.items():
        if name == "entries":
            model.matrix[case.model.matrix != 0] = x
        else:
            setattr(model, name, x.copy())
    for (kind, *at), x in zip(case.uncertain, outcome, strict=True):
        getattr(model, kind)[tuple(at)] = x
    return model


def optimum(case, scenarios, weights, known, decision=None):
    """The best objective, "infeasible", "unbounded" or "unknown". Each scenario copies x too."""
    lower, upper, integer, rows, totals = [], [], [], [], []
    sign = 1 if case.model.sense == "min" else -1

    def variable(low=0.0, high=np.inf, is_integer=False):
        lower.append(low), upper.append(high), integer.append(is_integer)
        return len(lower) - 1

    def constraint(key, terms, rhs, below, above, total):
        for prices, way, room in ((case.shortage, 1, below), (case.surplus, -1, above)):
            side = way * rhs - (room if room < np.inf else 0.0)
            signed = {j: way * a for j, a in terms.items()}
            if key in prices:
                total[slack := variable()] = prices[key]
                rows.append((signed | {slack: 1.0}, side, np.inf))
            elif room < np.inf:
                rows.append((signed, side, np.inf))

    held = [(-np.inf, np.inf)] * len(case.now) if decision is None else zip(decision, decision)  # noqa: B905
    shared = [variable(*bounds) for bounds in held]
    for outcome in scenarios[weights > 0]:
        m, total = realised(case, outcome, known), {}
        moved = [(kind, at[0]) for kind, *at in case.uncertain if kind in KINDS[2:4]]
        moved = [(kind, j, getattr(m, kind)[j]) for kind, j in moved if j in case.now]
        for kind, j, _ in moved:
            getattr(m, kind)[j] = np.inf if kind == "upper" else -np.inf
        w = [variable(*own) for own in zip(m.lower, m.upper, m.integer, strict=True)]
        rows += [({x: 1.0, w[j]: -1.0}, 0.0, 0.0) for x, j in zip(shared, case.now, strict=True)]
        for i, own in enumerate(zip(m.rhs, m.below, m.above, strict=True)):
            constraint(i, dict(zip(w, m.matrix[i], strict=True)), *own, total)
        for kind, j, bound in moved:
            room = (0.0, np.inf) if kind == "lower" else (np.inf, 0.0)
            constraint(f"{kind}[x{j}]", {w[j]: 1.0}, bound, *room, total)
        totals.append(total | dict(zip(w, sign * m.costs, strict=True)))
    level = variable(-np.inf)
    objective = {level: 1.0}
    for total, p in zip(totals, weights[weights > 0] / weights.sum(), strict=True):
        excess = variable(0.0 if case.cvar else -np.inf)
        objective[excess] = p / (1 - (case.cvar or 0.0))
        rows.append((total | {level: -1.0, excess: -1.0}, -np.inf, 0.0))
    rows += [] if case.cvar else [({level: 1.0}, 0.0, 0.0)]
    dense = np.zeros((len(rows) + 1, len(lower)))
    for row, terms in zip(dense, [objective, *[own[0] for own in rows]], strict=True):
        row[list(terms)] = list(terms.values())
    low, high, is_integer = np.array(lower), np.array(upper), np.array(integer, bool)
    low, high = np.where(is_integer, (np.ceil(low - 1e-9), np.floor(high + 1e-9)), (low, high))
    given = {"constraints": (dense[1:], *list(zip(*rows, strict=True))[1:]), "bounds": (low, high)}
    given |= {"integrality": integer, "options": {"mip_rel_gap": 0.0}}
    if (found := milp(dense[0], **given)).status == 0:
        return sign * found.fun + case.model.offset
    if milp(0 * dense[0], **given).status != 0:
        return "infeasible"
    if found.status == 2 or "Solve error" in found.message:  # HiGHS contradicts itself, or fails
        relaxed = milp(dense[0], **given | {"integrality": None, "options": {"presolve": False}})
        return "unbounded" if relaxed.status == 3 else "unknown"
    return "unbounded"


def _attempt(function, *arguments, **data):
    try:
        return function(*arguments, **data)
    except (InfeasibleError, UnboundedError) as error:
        is_vague = "no point meets" in str(error) or "Bound the variables" in str(error)
        return "vague " * is_vague + next(k for k, kind in ERRORS.items() if kind is type(error))


def _differ(ours, theirs):
    if isinstance(ours, str) or isinstance(theirs, str):
        return str(ours) != str(theirs)
    return not abs(ours - theirs) <= 2e-5 * (1 + abs(theirs))  # HiGHS accepts rows broken by 1e-6


def faults(seed):
    """What is wrong with the answers to one model. Empty if nothing is."""
    own, found = case(seed), []
    plan, one = own.plan(), np.ones(1)
    together = plan.solve(own.scenarios, own.probabilities, on_failure="nan", **own.data)
    for row in range(INSTANCES):
        sample, known = (own.scenarios[row], own.probabilities[row]), own.known(row)
        x, best = _attempt(plan.solve, *sample, **known), optimum(own, *sample, known)
        pairs = {"solve": (x if isinstance(x, str) else optimum(own, *sample, known, x), best)}
        if not np.array_equal(
            together[row], together[row] * np.nan if isinstance(x, str) else x, True
        ):
            found.append(f"row {row}: {x} alone, but {together[row]} in its batch")
        if not isinstance(x, str):
            outcome = own.outcomes[row]
            value = optimum(own, outcome[None], one, known, x)
            pairs["objective"] = _attempt(plan.objective, x, outcome, **known), value
            ideal = optimum(own, outcome[None], one, known)
            if not isinstance(value, str) and not isinstance(ideal, str):
                data = {name.replace("costs", "known_costs"): x for name, x in known.items()}
                regret = ag.metrics.regret(
                    plan, sample[0], outcome, probabilities=sample[1], **data
                )
                pairs["regret"] = regret + abs(value), abs(value - ideal) + abs(value)
        found += [f"row {row}, {name}: {pair}" for name, pair in pairs.items() if _differ(*pair)]
    return found
