"""Training a router within a budget, with a learning curve and checkpoints."""

from __future__ import annotations

import math
import time
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from argrad._bridge import Array
from argrad._console import progress
from argrad._runtime.digest import digest
from argrad._runtime.files import PathLike, check_writable
from argrad._tables.suffixes import check_suffix
from argrad.errors import InputError, check_count, check_positive
from argrad.routing._generate import generate
from argrad.routing.instances import Instances, gather
from argrad.routing.neural.design import Design
from argrad.routing.neural.router import Router, check_suits, libraries, reading, write

if TYPE_CHECKING:
    from argrad.routing.neural.learner import Learner
    from argrad.routing.neural.networks import Device

CHECKPOINT_SECONDS = 20
_WARM_UP, _BASELINE_EVERY = 20, 32  # steps
_CURVE_POINTS = 50
_BATCH, _BASELINE, _HELD_OUT = range(3)  # streams of instances


def train(
    design: Design | Router,
    path: PathLike | None = None,
    *,
    minutes: float | None = None,
    steps: int | None = None,
    data: Array | Instances | None = None,
    batch: int | None = None,
    rate: float = 3e-3,
    seed: int = 0,
    device: Device = "cpu",
) -> Router:
    """Train a neural router by REINFORCE. The learning rate falls to 0 over the budget.

    Args:
        design: A `Design` for a new network, or a `Router` to fine-tune a copy of.
        path: Where to save the router. Until then "`path`.checkpoint" holds the state, and the
            same call resumes from it.
        minutes: The time budget; 10 if there is no `steps` either.
        steps: The budget in gradient steps.
        data: Coordinates, (count, n, 2), or `Instances`; by default, fresh ones from `generate`.
        batch: Instances in a step; by default 64 for POMO and 256 for the others.
        rate: The peak learning rate.
        seed: Of the weights, the instances and the rollouts.
        device: The torch device to train on.

    Example:
        >>> design = ag.routing.Design("tsp", 5, width=8, layers=1, heads=1, hidden=8)
        >>> ag.routing.train(design, steps=1, batch=2).training["steps"]
        1
    """
    _, networks = libraries()
    from argrad.routing.neural.learner import Learner

    start = design if isinstance(design, Router) else None
    if not isinstance(design := start.design if start else design, Design):
        raise InputError(
            f'design must be a Router or a Design, such as Design("tsp", 20), not {design!r}.'
        )
    minutes = 10 if minutes is None and steps is None else minutes
    seconds = math.inf if minutes is None else 60 * check_positive("minutes", minutes)
    most_steps = math.inf if steps is None else check_count("steps", steps)
    usual = 64 if design.method == "pomo" else 256
    batch = usual if batch is None else check_count("batch", batch, 1, 2**16)
    rate, seed = check_positive("rate", rate), check_count("seed", seed, 0, 2**63 - 1)
    source = _Source(design, data, seed)
    settings = {"batch": batch, "rate": rate, "seed": seed, "data": source.checksum, "start": None}
    if start:
        settings["start"] = digest(networks.weights_of(start.network))
    checkpoint = None
    if path is not None:
        check_writable(path)
        check_suffix(path, "a router", ".safetensors")
        checkpoint = checkpoint_of(path)
    if checkpoint and checkpoint.exists():
        with reading(checkpoint, device) as (router, state):
            found = asdict(router.design) | router.training
            _check_same(checkpoint, asdict(design) | settings, found)
            learner = Learner(design, router.network)
            learner.restore(state)
    else:
        network = networks.new_network(design, seed, device)
        if start:
            networks.set_weights(network, networks.weights_of(start.network))
        router = Router(design, network, settings | {"steps": 0, "seconds": 0.0})
        learner = Learner(design, network)
    _run(router, learner, source, seconds, most_steps, checkpoint)
    if path is not None and checkpoint:
        router.save(path)
        checkpoint.unlink(missing_ok=True)
    return router


def checkpoint_of(path: PathLike) -> Path:
    return Path(f"{path}.checkpoint")


def _run(
    router: Router,
    learner: Learner,
    source: _Source,
    seconds: float,
    steps: float,
    checkpoint: Path | None,
) -> None:
    log, curve, held_out = router.training, router.curve, source.held_out()
    began, next_point, next_save = time.monotonic() - log["seconds"], 0.0, log["seconds"]
    with progress() as on_progress:
        while True:
            step, done = log["steps"], max(log["seconds"] / seconds, log["steps"] / steps)
            if done >= min(1, next_point):
                length = float(learner.greedy_lengths(router.network, held_out).mean())
                curve.append((log["seconds"], step * log["batch"], length))
                # The curve takes at most a twentieth of a budget of time.
                spent = time.monotonic() - began - log["seconds"]
                next_point = done + max(1 / _CURVE_POINTS, 20 * spent / seconds)
            if done >= 1:
                return
            if checkpoint and log["seconds"] > next_save:
                write(router, checkpoint, learner.state())
                next_save = log["seconds"] + CHECKPOINT_SECONDS
            on_progress(f"Step {step}, mean length {curve[-1][2]:.4g}", done)
            rate = log["rate"] * min(1, (step + 1) / _WARM_UP) * (1 - done)
            draws = log["seed"] << 64 | step
            learner.step(source.draw(_BATCH, step, log["batch"]), rate, draws)
            if (step + 1) % _BASELINE_EVERY == 0 and learner.baseline is not None:
                learner.update_baseline(source.draw(_BASELINE, step, 4 * log["batch"]))
            log |= {"steps": step + 1, "seconds": time.monotonic() - began}


class _Source:
    """Instances that depend on the seed and the step alone, so that resuming changes nothing."""

    def __init__(self, design: Design, data: Array | Instances, seed: int) -> None:
        self._design, self._seed = design, seed
        self._held = min(5000 // design.size, 400_000 // design.size**2)  # decoding is quadratic
        self._data = given = None if data is None else gather(data)
        self.checksum = None
        if given is not None:
            check_suits(given, design.problem)
            size = given.n - (design.problem == "cvrp")
            if len(given) < 10 or size != design.size:
                raise InputError(
                    f"data must hold 10 or more instances of the design's size, {design.size}, not "
                    f"{len(given)} of size {size}."
                )
            self._held = min(self._held, len(given) // 10)
            self.checksum = digest((given.data, given.points, given.demands, given.capacity))

    def draw(self, stream: int, step: int, count: int) -> Instances:
        # Three entries, the last not 0: no plain seed that a user tests with gives these numbers.
        seed = self._seed, step, 1 + stream
        if self._data is None:
            return generate(self._design.problem, self._design.size, count, seed)
        rows = np.random.default_rng(seed).integers(len(self._data) - self._held, size=count)
        return self._data.take(rows)

    def held_out(self) -> Instances:
        if self._data is None:
            return self.draw(_HELD_OUT, 0, self._held)
        return self._data.rows(-self._held, len(self._data))


def _check_same(checkpoint: Path, wanted: dict[str, Any], found: dict[str, Any]) -> None:
    for name, value in wanted.items():
        if found[name] != value:
            differs = (
                f"other {name}"
                if name in ("data", "start")
                else f"{name} {found[name]}, not {value}"
            )
            raise InputError(
                f"{checkpoint} holds unfinished training with {differs}. Use the same settings to "
                "go on, or else delete it or choose another path."
            )
