"""Solves on a process for each core, or for each worker of an executor."""

from __future__ import annotations

import itertools
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, Executor
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from argrad._runtime.threads import thread_count
from argrad._runtime.workers.executors import Key, as_completed, checked_executor, size_of
from argrad._runtime.workers.subprocesses import ONE_THREAD, in_subprocess
from argrad.errors import SolverError, require
from argrad.guide._model import to_scip
from argrad.guide._policy import Policy
from argrad.guide._solve import Result, timed
from argrad.guide.plugins.part import FallbackWarning, module_of, warm_up
from argrad.problems import MILP

if TYPE_CHECKING:
    from pyscipopt import Model


class Workers:
    def __init__(self, executor: Executor | None = None) -> None:
        require("pyscipopt", "scip")
        self._is_own = executor is None
        self._executor: Executor = (
            require("loky", "scip").ProcessPoolExecutor(thread_count(), env=ONE_THREAD)
            if executor is None
            else checked_executor(executor)
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._is_own:
            self._executor.shutdown(kill_workers=True)  # type: ignore[call-arg]

    @property
    def count(self) -> int:
        return size_of(self._executor)

    def warm_up(self, kind: str) -> None:
        list(self.each(warm_up, itertools.repeat((None, (kind,)), self.count)))

    def each(
        self, work: Callable[..., Any], tasks: Iterator[tuple[Key, tuple[object, ...]]]
    ) -> Iterator[tuple[Key, Any]]:
        try:
            yield from as_completed(
                self._executor, work if self._is_own else partial(in_subprocess, work), tasks
            )
        except BrokenExecutor as error:
            raise SolverError(
                "A process that ran SCIP died, probably for lack of memory. Use fewer at once, "
                "with ARGRAD_THREADS."
            ) from error


def run(problem: MILP, policy: Policy, limit: float, seed: int = 0) -> Result:
    """In a worker. `seed` changes how SCIP breaks ties, and so gives another sample of its time."""
    model = _model(problem, seed)
    try:
        with warnings.catch_warnings(action="ignore", category=FallbackWarning):
            return timed(model, policy, limit)
    finally:
        model.free()  # its plug-ins refer to it, so it would wait for the garbage collector


def record(problem: MILP, policy: Policy, limit: float, seed: int, kind: str) -> list[object]:
    """In a worker: samples to train a `kind` of part on."""
    model = _model(problem, seed)
    try:
        policy.attach(model)
        samples = module_of(kind).record(model, np.random.default_rng(seed))
        model.setParam("limits/time", limit)
        with suppress(Exception):  # the samples from before an error in SCIP are still good
            model.optimize()
        return list(samples())
    finally:
        model.free()


def _model(problem: MILP, seed: int) -> Model:
    model = to_scip(problem)
    model.setParams({"randomization/randomseedshift": seed, "misc/catchctrlc": False})
    return model
