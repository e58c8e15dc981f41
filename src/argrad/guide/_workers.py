"""Solves on a process for each core."""

import itertools
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from contextlib import suppress
from typing import Any, Self, TypeVar

import numpy as np

from argrad.errors import SolverError, require
from argrad.guide._model import to_scip
from argrad.guide._part import FallbackWarning, module_of, warm_up
from argrad.guide._policy import Policy
from argrad.guide._solve import Result, timed
from argrad.problems import MILP
from argrad.solvers.threads import thread_count

Key = TypeVar("Key")


class Workers:
    def __init__(self) -> None:
        require("pyscipopt", "scip")
        self.count = thread_count()
        alone = {f"{x}_NUM_THREADS": "1" for x in ("OMP", "OPENBLAS", "MKL")}
        self._executor = require("loky", "scip").ProcessPoolExecutor(self.count, env=alone)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._executor.shutdown(kill_workers=True)

    def warm_up(self, kind: str) -> None:
        list(self.each(warm_up, itertools.repeat((None, (kind,)), self.count)))

    def each(
        self, work: Callable[..., Any], tasks: Iterator[tuple[Key, tuple[Any, ...]]]
    ) -> Iterator[tuple[Key, Any]]:
        """Results as they come. A task is drawn only once a core is free, so it may follow them."""
        running: dict[Future[Any], Key] = {}
        try:
            while True:
                for key, arguments in itertools.islice(tasks, self.count - len(running)):
                    running[self._executor.submit(work, *arguments)] = key
                if not running:
                    return
                done = wait(running, return_when=FIRST_COMPLETED).done.pop()
                yield running.pop(done), done.result()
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


def record(problem: MILP, policy: Policy, limit: float, seed: int, kind: str) -> list[Any]:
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


def _model(problem: MILP, seed: int) -> Any:
    model = to_scip(problem)
    model.setParams({"randomization/randomseedshift": seed, "misc/catchctrlc": False})
    return model
