"""The compiled solvers of two-stage programs. What they do not prove goes to the extensive form."""

from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from argrad._runtime.answers import STALLED, Answers, Floats, Status
from argrad._runtime.batch import Kernel
from argrad.solvers.two_stage import kernels
from argrad.solvers.two_stage.blocks import Decomposition, flat
from argrad.solvers.two_stage.extensive import ExtensiveSolver, copy_rows
from argrad.solvers.two_stage.program import Numbers, Recourse, of_rows

_CHUNK = 2**22  # numbers of instances that are in memory at once


class CompiledSolver:
    """For a recourse with no integers. Its methods are those of `ExtensiveSolver`."""

    def __init__(self, extensive: ExtensiveSolver) -> None:
        self._extensive, self._program = extensive, extensive.program
        self._kernel = lru_cache(8)(self._for_first_stage)

    @cached_property
    def _plain(self) -> Decomposition:
        return Decomposition(self._program, with_cvar=False)

    @cached_property
    def _parts(self) -> Decomposition:
        return Decomposition(self._program, with_cvar=True) if self._program.cvar else self._plain

    @cached_property
    def _for_recourse(self) -> Kernel | None:
        return kernels.for_recourse(self._plain)

    def _for_first_stage(self, count: int) -> Kernel | None:
        make = kernels.for_mixed if self._program.integer.any() else kernels.for_linear
        return make(self._program, self._parts, count)

    def _run(
        self, kernel: Kernel | None, x: Floats, scenarios: Floats, weights: Floats, known: Numbers
    ) -> Answers:
        answers, count = Answers(x), weights.shape[1]
        if kernel is None:
            answers.status[:] = STALLED
            return answers
        is_own = any(a is not b for a, b in zip(known, self._program.numbers, strict=True))
        step = _CHUNK // (count + scenarios[:1].size + is_own * len(self._plain.known)) + 1
        for start in range(0, len(x), step):
            rows: Any = slice(start, start + step)
            size = len(own := weights[rows])
            data = [np.full((size, 1), count), own, scenarios[rows].reshape(size, -1)]
            if is_own:
                numbers = flat(of_rows(known, rows))
                data.append(np.broadcast_to(numbers, (size, numbers.shape[-1])))
            part = kernel.solve(x[rows], np.concatenate(data, axis=1))
            if size == len(x):
                return part
            answers.solutions[rows], answers.status[rows] = part.solutions, part.status
        return answers

    def first_stage(self, scenarios: Floats, probabilities: Floats, known: Numbers) -> Answers:
        answers = Answers(np.empty((len(scenarios), self._program.first_columns)))
        # A kernel's limits must not depend on the other rows.
        powers = np.frexp(np.count_nonzero(probabilities, axis=1) - 1)[1]
        for power in (distinct := set(powers.tolist())):
            rows: Any = np.flatnonzero(powers == power) if len(distinct) > 1 else slice(None)
            own = scenarios[rows], probabilities[rows], of_rows(known, rows)
            blank = np.zeros((len(own[0]), self._parts.first_columns))
            found = self._run(self._kernel(2**power), blank, *own)
            answers.solutions[rows] = found.solutions[:, : self._program.first_columns]
            answers.status[rows] = found.status
        if len(left := np.flatnonzero(answers.status != Status.OPTIMAL)):
            own = scenarios[left], probabilities[left], of_rows(known, left)
            copy_rows(self._extensive.first_stage(*own), answers, left)
        return answers

    def recourse(
        self, decision: Floats, outcome: Floats, known: Numbers, with_duals: bool = False
    ) -> Recourse:
        (m, n), count = self._plain.shape, len(decision)
        x = np.zeros((count, n + m))
        x[:, : decision.shape[1]] = decision
        answers = self._run(self._for_recourse, x, outcome, np.ones((count, 1)), known)
        answers.solutions, duals = answers.solutions[:, :n], answers.solutions[:, n:]
        if len(left := np.flatnonzero(answers.status != Status.OPTIMAL)):
            own = decision[left], outcome[left], of_rows(known, left), with_duals
            again = self._extensive.recourse(*own)
            copy_rows(again.answers, answers, left)
            if again.duals is not None:
                duals[left] = again.duals
        return Recourse(answers, duals if with_duals else None)
