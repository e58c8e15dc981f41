"""The perturbed optimiser."""

from dataclasses import dataclass
from typing import Literal

from argrad._bridge import Array, namespace
from argrad.errors import check_choice
from argrad.layers.sampling import Sampling, less_baseline
from argrad.problems.minimizer import Minimizer, with_axis


@dataclass(frozen=True)
class Perturbed(Sampling):
    """The mean decision for noisy costs (Berthet et al., 2020; Dalle et al., 2022).

    additive:        w = E w(c + sigma z),                    gradient = E (w'd) z / sigma
    multiplicative:  w = E w(c exp(sigma z - sigma^2 / 2)),   gradient = E (w'd) z / (sigma c)

    z is standard normal.

    Args:
        problem: What to solve. Predictions have shape (..., *problem.shape).
        sigma: The scale of the noise, in the units of the predictions. Multiplicative noise is
            relative.
        samples: How many noisy copies of each row are solved.
        noise: "additive" or "multiplicative".
        variance_reduction: Whether to take from each sample's w'd the mean of the others'.

    Example:
        >>> layer = ag.layers.Perturbed(ag.problems.TopK(3, 1), samples=1000)
        >>> layer([3.0, 3.0, -9.0], rng=np.random.default_rng(0)).round(1)
        array([0.5, 0.5, 0. ])
    """

    noise: Literal["additive", "multiplicative"] = "additive"
    variance_reduction: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("noise", self.noise, ("additive", "multiplicative"))
        self._set(variance_reduction=bool(self.variance_reduction))

    def _factor(self, z: Array) -> Array:
        return namespace(z).exp(self.sigma * z - self.sigma**2 / 2)

    def _perturb(self, c: Array, z: Array) -> Array:
        return c + self.sigma * z if self.noise == "additive" else c * self._factor(z)

    def _estimate(self, solve: Minimizer, c: Array, z: Array, w: Array, d: Array) -> Array:
        xp, rank = namespace(c), len(self.problem.shape)
        moves = c < xp.inf if self.noise == "additive" else (c < xp.inf) & (c != 0)
        weights = less_baseline(solve, solve.dot(with_axis(d, rank), w), self.variance_reduction)
        gradient = solve.weighted_sum(weights, z) / self.sigma
        if self.noise == "multiplicative":
            gradient = gradient / xp.where(moves, c, 1.0)
        return xp.where(moves, gradient, 0.0)
