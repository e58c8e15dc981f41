"""Which of a fit's solves go to an executor."""

import time
from concurrent.futures import Executor
from typing import Any

from argrad._runtime.answers import Answers, Floats
from argrad.errors import InputError
from argrad.problems import Parallel, Problem
from argrad.problems.request import Request
from argrad.problems.wrappers.checkpointed import is_data, rewrapped


class _IfSlow(Parallel):
    """Training solves thousands of small batches, and a quick one is done before it can travel."""

    def _serve(self, costs: Floats, data: dict[str, Any], asked: Request) -> Answers:
        if not len(costs) or self._pace.row * len(costs) > self._pace.shortest:
            return super()._serve(costs, data, asked)
        began = time.perf_counter()
        answers = self.problem._serve(costs, data, asked)
        self._pace.note(time.perf_counter() - began, len(costs))
        return answers


def on_executor(problem: Problem, executor: Executor | None) -> Problem:
    """A user's own solver always goes, since it may run nowhere else."""
    if executor is None:
        return problem

    def distributed(inner: Problem) -> Problem:
        if isinstance(inner, Parallel):
            raise InputError(f"{problem!r} has an executor already. Leave out executor=.")
        return (_IfSlow if is_data(inner) else Parallel)(inner, executor)

    return rewrapped(problem, distributed)
