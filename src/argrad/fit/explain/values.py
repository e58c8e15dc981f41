"""A model's predictions as values in the target's units, for which its decisions are optimal."""

import numpy as np

from argrad import problems
from argrad._runtime.answers import Floats
from argrad.fit._fitted import Fitted
from argrad.fit._rows import Instances
from argrad.problems.partial import Partial
from argrad.problems.wrappers.wrapper import innermost


def in_units(fitted: Fitted, rows: Instances, pred: Floats, w: Floats) -> Floats:
    """`w` is the decision for `pred`, in which an item that is not on offer is infinite.

    Regret does not see the scale of an instance's costs, nor their level if all solutions have one
    sum. So where it trained the model, or chose its penalty, those come from a regression.
    """
    problem, is_offered = innermost(fitted.problem), np.isfinite(pred)

    def each(values: Floats) -> Floats:
        return values.repeat(rows.sizes)[:, None]

    def mean(values: Floats, weights: Floats) -> Floats:
        return each(rows.totals(values * weights) / rows.totals(weights).clip(1e-300))

    def lifted(values: Floats) -> Floats:
        floor = -np.inf if problem.cost_floor is None else problem.cost_floor
        return np.where(is_offered, np.maximum(values, floor), 0.0)

    ours = lifted(pred)
    if isinstance(problem, Partial) and problem._size > len(problem.index):
        ours *= problem.unit / each(abs(rows.wide(ours)[:, -1]))  # as the known costs are weighed
    elif fitted.regression and not (problem._has_fixed or problem.cost_floor):
        theirs, weights = lifted(fitted.regression.predict(rows)), abs(w) + 1e-9 * is_offered
        has_level = isinstance(problem, problems.TopK)
        has_level = has_level or (not fitted.data and bool(problem._has_constant_sum))
        if has_level:
            sizes = [
                mean(abs(x - mean(x, 1.0 * is_offered)), 1.0 * is_offered) for x in (ours, theirs)
            ]
        else:
            sizes = [mean(abs(x), weights) for x in (ours, theirs)]
            # Where our values have one sign, the total can be the regression's, losses and all.
            own, wanted = mean(ours, weights), mean(theirs, weights)
            has_one_sign = (abs(own) > 0.999 * sizes[0]) & (own * wanted > 0)
            sizes[1] = np.where(has_one_sign, abs(wanted), sizes[1])
        varies = np.minimum(*sizes) > 1e-9 * np.maximum(*sizes)
        ours *= np.divide(sizes[1], sizes[0], np.ones_like(sizes[0]), where=varies)
        ours += has_level * mean(theirs - ours, weights)
    return np.where(is_offered, ours, pred)
