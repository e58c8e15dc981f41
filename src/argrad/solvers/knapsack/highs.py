"""HiGHS on a knapsack, as far as its tolerances can be trusted.

It sees a relaxation in small integers, where a unit is far above those tolerances. Weights are
rounded down. Profits are rounded down in the incumbent and up outside it, so a solution that beats
the incumbent does so there too. Whatever it returns is judged in exact integers.
"""

import numpy as np

from argrad._runtime.answers import Floats, Integers, Status
from argrad.solvers.milp import highs
from argrad.solvers.milp.program import Constraints, Program

_WEIGHT_BITS, _PROFIT_BITS = 18, 24  # of the largest
_ROUNDS = 16


def improve(
    profits: Integers, model: Integers, is_integral: bool, limits: highs.Limits, chosen: Floats
) -> float:
    """Replace `chosen` with any better solution that HiGHS finds.

    Returns a bound on the profit that may still be gained: 0 if `chosen` is proved the best.
    """
    capacity, weights = _unpack(model, profits)
    rows, sides = _coarse(capacity, weights)
    shift = _excess_bits(profits, _PROFIT_BITS) if is_integral or _are_clustered(profits) else 0
    is_exact, headroom = is_integral or shift > 0, np.inf
    limits = limits._replace(exact_costs=is_exact)
    for _ in range(_ROUNDS):
        held = chosen.astype(np.int64)
        coarse = np.where(held, profits >> shift, -(-profits >> shift))
        answer = highs.minimize(_program(rows, sides, profits, True), 1.0 * -coarse, limits)
        if answer.solution is None or answer.status == Status.FAILED:
            break
        x = answer.solution.astype(np.int64)
        overfull = weights @ x > capacity
        is_better = not overfull.any() and profits @ x > profits @ held
        if is_better:
            chosen[:] = x
        gain, value = float(coarse @ (x - held)), float(coarse @ x)
        if answer.status == Status.TIME_LIMIT:
            most = (gain + value * answer.gap) * 2**shift if value else np.inf
            return min(headroom, most) if most > 0 else headroom
        # On the grid HiGHS may fall short by its tolerance. Any more, and it has been refuted.
        if gain < (0 if is_exact else -1e-12 * value):
            return np.inf
        if gain <= 0 or (is_better and not shift):
            return 0.0
        headroom = min(headroom, gain * 2**shift)
        if overfull.any():  # add cover inequalities
            covers = (weights[overfull] > 0) * x
            rows, sides = np.vstack([rows, covers]), np.append(sides, covers.sum(axis=1) - 1)
        elif not is_better:  # a no-good cut: ask for an item outside x
            rows, sides = np.vstack([rows, x - 1]), np.append(sides, -1)
    return headroom


def gap(
    costs: Floats, profits: Integers, model: Integers, chosen: Floats, headroom: float
) -> float:
    """The relative gap of `chosen`, by the linear relaxation or by what `improve` returned."""
    if not chosen.any():
        return np.inf
    costs, relaxation = np.where(profits > 0, costs, 0.0), _coarse(*_unpack(model, profits))
    x = highs.minimize(_program(*relaxation, profits, False), costs, highs.Limits()).solution
    ratio = (costs.sum() if x is None else costs @ x) / (costs @ chosen)
    if np.allclose(profits / profits.max(), costs / costs.min(), 0, 1e-15):  # no offset was shrunk
        ratio = min(ratio, 1 + headroom / (profits @ chosen))
    return float((1 + 1e-9) * ratio - 1)


def _unpack(model: Integers, profits: Integers) -> tuple[Integers, Integers]:
    resources = len(model) // (len(profits) + 1)
    return model[:resources], model[resources:].reshape(resources, -1) * (profits > 0)


def _excess_bits(numbers: Integers, bits: int) -> int:
    return max(int(numbers.max()).bit_length() - bits, 0)


def _coarse(capacity: Integers, weights: Integers) -> tuple[Integers, Integers]:
    shifts = np.array([_excess_bits(row, _WEIGHT_BITS) for row in weights])
    return weights >> shifts[:, None], capacity >> shifts


def _are_clustered(profits: Integers) -> bool:
    """Whether the smallest, or most differences, are too small to be left to a tolerance."""
    steps = np.diff(np.unique(profits[profits > 0]), prepend=0)
    return bool(steps.size and min(steps[0], np.median(steps)) < 1e-6 * profits.max())


def _program(rows: Integers, sides: Integers, profits: Integers, integer: bool) -> Program:
    columns = np.zeros(len(profits)), 1.0 * (profits > 0), np.full(len(profits), integer)
    row_lower = np.full(len(sides), -np.inf)
    return Program.scaled(Constraints(1.0 * rows, row_lower, 1.0 * sides, *columns))
