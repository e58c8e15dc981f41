"""Implicit maximum likelihood estimation."""

from dataclasses import dataclass
from typing import Any, Literal

from argrad._bridge import Array
from argrad.layers.automatic import automatic_step, spread, with_margin
from argrad.layers.sampling import Sampling
from argrad.problems.minimizer import Minimizer, with_axis
from argrad.sample.gumbel import gumbel_noise

_NOISE = 0.3  # the automatic sigma, in spreads of the predictions


@dataclass(frozen=True)
class Implicit(Sampling):
    """Perturb-and-MAP with Gumbel noise, and a second solve of each sample on the way back."""

    two_sided: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(two_sided=bool(self.two_sided))

    def _draw(self, like: Array, rng: Any) -> Array:
        return -gumbel_noise(like, rng)  # it is added to values, and so taken from costs

    def _changes(self, solve: Minimizer, c: Array, z: Array, w: Array, move: Array) -> Array:
        """For each sample, by how much its solution changes as the costs move."""
        q, move = self._noisy(solve, c, z), with_axis(move, len(self.problem.shape))
        change = solve.change(q, w, q + move)
        return (change - solve.change(q, w, q - move)) / 2 if self.two_sided else change


@dataclass(frozen=True)
class IMLE(Implicit):
    """DBB's rule, averaged over noisy costs q = c - sigma g (Niepert et al., 2021).

        w = E w(q),    gradient = E (w(q + lambd d) - w(q)) / lambd

    where g is standard Gumbel noise, and d is the gradient for w.

    Args:
        problem: What to solve. Predictions and decisions have shape (..., *problem.shape).
        sigma: The scale of the noise, in the units of the costs. "auto" is 0.3 of the spread of
            each row's predictions, or 1 if `lambd` is a number.
        samples: How many noisy copies of each row are solved.
        two_sided: Whether the difference is central, for one more solve of each sample.
        lambd: A number gives the published rule. "auto" takes the step and the margin of `DBB`,
            which depend neither on the batch size nor on the units of the costs or of the loss.

    Example:
        >>> layer = ag.layers.IMLE(ag.problems.TopK(3, 1), samples=1000)
        >>> layer([3.0, 3.0, -9.0], rng=np.random.default_rng(0)).round(1)
        array([0.5, 0.5, 0. ])
    """

    sigma: float | Literal["auto"] = "auto"  # type: ignore[assignment]
    lambd: float | Literal["auto"] = "auto"

    def __post_init__(self) -> None:
        is_automatic = isinstance(self.sigma, str) and self.sigma == "auto"
        if is_automatic:
            self._set(sigma=1.0)  # the published scale, which the base class can check
        super().__post_init__()
        self._check_unless_auto("lambd")
        if is_automatic and isinstance(self.lambd, str):
            self._set(sigma="auto", _limits=())

    def _noisy(self, solve: Minimizer, c: Array, z: Array) -> Array:
        if not isinstance(self.sigma, str):
            return super()._noisy(solve, c, z)
        c = with_axis(c, len(self.problem.shape))
        return solve.lift(c + _NOISE * spread(solve, c) * z)

    def _estimate(self, solve: Minimizer, c: Array, z: Array, w: Array, d: Array) -> Array:
        if not isinstance(self.lambd, str):
            return solve.mean(self._changes(solve, c, z, w, self.lambd * d)) / self.lambd
        scale = spread(solve, c)
        move, weight = automatic_step(solve, scale, d)
        change = solve.mean(self._changes(solve, c, z, w, move))
        # The margin is for the mean, which goes to `solve` as a single sample.
        single = [with_axis(x, len(self.problem.shape)) for x in (c, scale, solve.mean(w), change)]
        return solve.mean(with_margin(solve, *single)) * weight
