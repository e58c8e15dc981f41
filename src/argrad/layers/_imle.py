"""Implicit maximum likelihood estimation."""

from dataclasses import dataclass
from typing import Any

from argrad._bridge import Array
from argrad.errors import check_positive
from argrad.layers.sampling import Sampling
from argrad.problems.minimizer import Minimizer, with_axis
from argrad.sample.gumbel import gumbel_noise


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

    w = E w(q),    gradient = E (w(q + lambd d) - w(q)) / lambd,    with g standard Gumbel noise.
    If `two_sided`, the difference is central, for one more solve.
    """

    lambd: float = 10.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(lambd=check_positive("lambd", self.lambd))

    def _estimate(self, solve: Minimizer, c: Array, z: Array, w: Array, d: Array) -> Array:
        return solve.mean(self._changes(solve, c, z, w, self.lambd * d)) / self.lambd
