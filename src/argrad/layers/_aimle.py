"""Adaptive implicit maximum likelihood estimation."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from argrad._bridge import Array, Arrays, HostCall, HostObject, backend_of, namespace
from argrad.errors import InputError, check_positive
from argrad.layers._imle import Implicit
from argrad.problems.minimizer import Minimizer

_MEMORY = 0.9


class AdaptiveStep(HostObject):
    """AIMLE's state, which lives on the host and changes at each backward pass.

    `changed` is a running mean of how many entries of a sample's solution the step changes. `alpha`
    goes up by `rate` while that is at most `target`, and else down.

    Args:
        alpha: The length of the step, over that of the costs.
        target: How many entries a step should change.
        rate: By how much a backward pass moves alpha. 0 freezes it.
        changed: Where the running mean starts.

    Example:
        >>> step = ag.layers.AdaptiveStep(alpha=0.5, rate=0)
        >>> ag.layers.AIMLE(ag.problems.TopK(3, 1), step=step).step.alpha
        0.5
    """

    _sum_over_ranks: Callable[..., list[float]] | None = None  # set by `nn.Module`

    def __init__(
        self, alpha: float = 1.0, target: float = 1.0, rate: float = 1e-3, changed: float = 1.0
    ) -> None:
        self.alpha = check_positive("alpha", alpha, or_zero=True)
        self.target = check_positive("target", target)
        self.rate = check_positive("rate", rate, or_zero=True)
        self.changed = check_positive("changed", changed, or_zero=True)
        self._lock = threading.Lock()

    def _update(self, counts: Array) -> None:
        total, rows = float(counts.sum()), float(counts.size)
        if self._sum_over_ranks:  # also for a rank with no rows, which the others wait for
            total, rows = self._sum_over_ranks(total, rows)
        if not rows:
            return
        with self._lock:
            self.changed = _MEMORY * self.changed + (1 - _MEMORY) * total / rows
            move = self.rate if self.changed <= self.target else -self.rate
            self.alpha = max(self.alpha + move, 0.0)

    def _saved(self) -> dict[str, Array]:
        with self._lock:
            return {"alpha": np.array(self.alpha), "changed": np.array(self.changed)}

    def _restore(self, alpha: Array, changed: Array) -> None:
        with self._lock:
            self.alpha = check_positive("alpha", float(alpha), or_zero=True)
            self.changed = check_positive("changed", float(changed), or_zero=True)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.alpha, self.target, self.rate, self.changed)

    def __repr__(self) -> str:
        return f"AdaptiveStep{self.__reduce__()[1]}"


@dataclass(frozen=True)
class _Exchange(HostCall):
    """Gives alpha for each entry, or takes each row's count of changes and gives zeros."""

    step: AdaptiveStep
    is_update: bool

    rank = 0

    def __call__(self, *arrays: Array) -> Arrays:
        (x,) = arrays
        if self.is_update:
            self.step._update(x[np.isfinite(x)])
        return (np.full_like(x, 0.0 if self.is_update else self.step.alpha),)


@dataclass(frozen=True)
class AIMLE(Implicit):
    """IMLE that sets its own lambd (Minervini et al., 2023).

    Each row takes lambd = alpha |c| / |d|, in 2-norms over finite entries; `step` adapts alpha.

    Args:
        problem: What to solve. Predictions have shape (..., *problem.shape).
        sigma: The scale of the noise, in the units of the predictions.
        samples: How many noisy copies of each row are solved.
        two_sided: Whether the difference is central, for one more solve of each sample.
        step: The state, which each backward pass updates.

    Example:
        >>> layer = ag.layers.AIMLE(ag.problems.TopK(3, 1), samples=1000)
        >>> layer([3.0, 3.0, -9.0], rng=np.random.default_rng(0)).round(1)
        array([0.5, 0.5, 0. ])
    """

    step: AdaptiveStep = field(default_factory=AdaptiveStep)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.step, AdaptiveStep):
            raise InputError(f"step must be an AdaptiveStep, not {self.step!r}.")

    def _estimate(self, solve: Minimizer, c: Array, z: Array, w: Array, d: Array) -> Array:
        xp, call_host, size = namespace(c), backend_of(c).call_host, solve.norm(d)
        (alpha,) = call_host(_Exchange(self.step, False), size)
        reach = alpha * solve.norm(c)  # lambd itself may overflow
        changes = self._changes(solve, c, z, w, d / size * reach)
        counts = solve.total(xp.where(abs(changes) > 0, 1.0, changes))  # NaN stays NaN
        counts = solve.unless_empty(solve.mean_values(counts))
        # A compiled program makes the call only if it uses the answer.
        zeros = solve.expand(call_host(_Exchange(self.step, True), counts)[0], size)
        return solve.mean(changes) * (size / xp.where(reach > 0, reach, 1.0)) + zeros
