"""From a plan to a permutation."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from argrad._bridge import Array, Arrays, Attempt, Gpu, HostCall, backend_of, evaluate
from argrad._runtime.answers import Status
from argrad.errors import InfeasibleError, InputError, check_choice, index_at, row_name
from argrad.problems.on_gpu import fills_gpu, trial_costs, trusted
from argrad.relax._sinkhorn import check_matrices
from argrad.solvers.graph.matching import matching_kernel

_kernel = lru_cache(64)(matching_kernel)


def round_to_permutation(plan: Array, method: str = "exact") -> Array:
    """The column of each row of a plan. No column comes twice.

    Args:
        plan: `(..., n, m)`: a plan, or any scores. `-inf` is never chosen.
        method: "exact" maximises the sum of the chosen entries; in a plan with equal row sums and
            equal column sums, it takes no 0. "greedy" takes the largest entry whose row and column
            are free, again and again.

    Returns:
        Integers of shape `(..., n)`, with no gradient. If m < n, -1 marks the rows left over.

    Example:
        >>> ag.relax.round_to_permutation(np.array([[0.3, 0.7], [0.7, 0.3]])).tolist()
        [1, 0]
    """
    check_choice("method", method, ("exact", "greedy"))
    backend = backend_of(plan)
    plan = backend.as_array(plan, plan)
    check_matrices("plan", plan.shape)
    return evaluate(lambda x: (_columns(matching(x, method)),), backend.widen(plan))[0]


def _columns(chosen: Array) -> Array:
    n, m = chosen.shape[-2:]
    columns = chosen.argmax(-1)
    return columns if n <= m else backend_of(chosen).xp.where(chosen.sum(-1) > 0, columns, -1)


def matching(scores: Array, method: str) -> Array:
    """As a matrix of zeros and ones."""
    return backend_of(scores).call_host(_Match(method, *scores.shape[-2:]), scores)[0]


def _avoid_zeros(scores: Array, chosen: Array) -> None:
    """In a plan, 0 marks a forbidden pair, and some matching needs none (Birkhoff's theorem)."""
    rows = np.flatnonzero(((chosen > 0) & (scores == 0)).any((1, 2)))
    if not len(rows):
        return
    rows = rows[(scores[rows] >= 0).all((1, 2))]
    for axis in (1, 2):
        sums = scores[rows].sum(axis)
        rows = rows[sums.max(1) < 1.01 * sums.min(1)]
    _, n, m = scores.shape
    costs = np.where(scores[rows] > 0, -scores[rows], np.inf)
    answers = _kernel("exact", n, m).solve(costs.reshape(-1, n * m))
    solved = answers.status == Status.OPTIMAL
    chosen[rows[solved]] = answers.solutions[solved].reshape(-1, n, m)


def _match(scores: Array, method: str) -> Array:
    n, m = scores.shape[-2:]
    answers = _kernel(method, n, m).solve(scores.reshape(-1, n * m), None, -1.0)
    if answers.all_optimal:
        if method == "exact" and (scores == 0).any():
            _avoid_zeros(scores.reshape(-1, n, m), answers.solutions.reshape(-1, n, m))
        return answers.solutions.reshape(scores.shape)
    row = np.argmax(answers.status != Status.OPTIMAL)
    index = index_at(row, scores.shape[:-2])
    if answers.status[row] == Status.INVALID_COSTS:
        raise InputError(
            f"The plan of {row_name(index)} has NaN or +inf. Pass finite numbers, with -inf to "
            "forbid a pair.",
            index,
        )
    remedy = "Allow more pairs." if method == "exact" else 'Try method="exact".'
    raise InfeasibleError(
        f"The {method} matching of {row_name(index)} needs a pair of -inf. {remedy}", index
    )


@dataclass(frozen=True)
class _Match(HostCall):
    method: str
    n: int
    m: int

    rank = 2

    def __call__(self, *arrays: Array) -> Arrays:
        return (_match(arrays[0], self.method),)

    def on_gpu(self, gpu: Gpu, rows: int) -> Attempt | None:
        method, n, m = self.method, self.n, self.m
        if method != "exact" or not fills_gpu(rows):
            return None
        kernel = trusted(_kernel(method, n, m), gpu, lambda: [(trial_costs(n * m), None)])
        if kernel is None:
            return None

        def attempt(scores: Array) -> tuple[tuple[Array], Array]:
            chosen, status = kernel.solve(-scores.reshape(-1, n * m))
            chosen = chosen.reshape(scores.shape)
            takes_zero = ((chosen > 0) & (scores == 0)).any()
            return (chosen,), (status == Status.OPTIMAL.value).all() & ~takes_zero

        return attempt
