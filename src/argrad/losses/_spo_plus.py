"""The SPO+ loss."""

from dataclasses import dataclass

from argrad._bridge import Array, fused
from argrad.losses._base import Loss, Reduction
from argrad.problems.minimizer import Minimizer


@dataclass(frozen=True)
class SPOPlus(Loss):
    """Convex upper bound on regret (Elmachtoub and Grigas, 2022).

    loss = max_v (2 p - c)'(w - v), for predicted costs p, and true costs c with optimum w.
    A variable that the true costs forbid stays forbidden.

    Args:
        problem: What to solve. Predictions have shape (..., *problem.shape). The loss sees the
            units of the true costs, so pass those through `data.normalize_costs`.
        reduction: "mean", "sum" or "none", over all batch dimensions.

    Example:
        >>> costs = ag.data.normalize_costs(np.array([1000.0, 2000.0, 3000.0]))
        >>> float(ag.losses.SPOPlus(ag.problems.TopK(3, 1))([3.0, 2.0, 1.0], costs))
        5.0
    """

    reduction: Reduction = "mean"

    _is_curved = False

    def _value_and_grad(
        self, solve: Minimizer, p: Array, c: Array, w: Array, *noise: Array
    ) -> tuple[Array, Array]:
        moved = fused.subtract(2 * p, c)
        q = solve.lift(moved)
        v = solve.training(q, w)
        difference = w - v
        values = solve.with_fixed(solve.dot(q, difference), w, v)
        return values, solve.through_lift(2 * difference, moved)
