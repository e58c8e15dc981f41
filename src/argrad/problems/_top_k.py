"""Choosing the k best."""

from typing import Any

from argrad.errors import check_count
from argrad.problems._base import MOST_VARIABLES, Problem
from argrad.solvers.answers import Answers, Floats, Status
from argrad.solvers.batch import Kernel
from argrad.solvers.top_k import least_k


class TopK(Problem):
    """Choose exactly `k` of `n` items, for the most value. Ties go to the lowest index.

    A value of -inf forbids an item. Data: `k`.
    """

    k: int
    _data_names = ("k",)

    def __init__(self, n: int, k: int) -> None:
        n = check_count("n", n, most=MOST_VARIABLES)
        k = check_count("k", k, least=0, most=n)
        self._define((n, k), (n,), "max", k=k, _kernel=Kernel(least_k, n, data=[k], reals=2 * n))

    def _minimize(self, costs: Floats, data: dict[str, Any]) -> Answers:
        own = data["k"][:, None] if data else None
        answers: Answers = self._kernel.solve(costs, own)
        return answers

    def _explain(self, status: Status, data: dict[str, Any]) -> str:
        k = data.get("k", self.k)
        if status == Status.INVALID_DATA:
            return f"has k = {k}, which must be an integer from 0 to {self.shape[0]}."
        return f"is infeasible: fewer than k = {k} items have a value above -inf."
