"""What layers share that solve for several noisy copies of the costs, all in one call."""

from dataclasses import dataclass

from argrad._bridge import Array, Arrays, Rng, Rule, backend_of, namespace
from argrad.errors import check_count
from argrad.layers._base import Layer, LayerRule
from argrad.problems.minimizer import Minimizer, with_axis


def like_samples(x: Array, samples: int, rank: int) -> Array:
    """x, repeated along a new dimension before its last `rank`, with no gradient."""
    x, batch = backend_of(x).stop_gradient(x), x.ndim - rank
    shape = (*x.shape[:batch], samples, *x.shape[batch:])
    return namespace(x).broadcast_to(with_axis(x, rank), shape)


def less_baseline(solve: Minimizer, scores: Array, has_baseline: bool) -> Array:
    """The weight of each sample's noise: its score less the mean of the others', over the count."""
    axis = -1 - solve.value_rank
    count = scores.shape[axis]
    if has_baseline and count > 1:
        first = scores[(..., slice(1), *[slice(None)] * solve.value_rank)]
        scores = scores - first  # so that equal scores give exactly 0
        scores, count = scores - scores.sum(axis, keepdims=True) / count, count - 1
    return scores / count


@dataclass(frozen=True)
class Sampling(Layer):
    """Its decision is the mean over `samples`, which are the last batch dimension."""

    sigma: float = 1.0
    samples: int = 10

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check("sigma")
        self._set(samples=check_count("samples", self.samples))

    def _rule(self, solve: Minimizer) -> Rule:
        return _SamplingRule(self._on(solve.problem), solve.on_failure, solve.data_ranks)

    def _noise(self, pred: Array, rng: Rng) -> Arrays:
        return (self._draw(like_samples(pred, self.samples, len(self.problem.shape)), rng),)

    def _draw(self, like: Array, rng: Rng) -> Array:
        return backend_of(like).normal(like, rng)

    def _perturb(self, c: Array, z: Array) -> Array:
        return c + self.sigma * z

    def _noisy(self, solve: Minimizer, c: Array, z: Array) -> Array:
        return solve.lift(self._perturb(with_axis(c, len(self.problem.shape)), z))

    def _estimate(self, solve: Minimizer, c: Array, z: Array, w: Array, d: Array) -> Array:
        """The gradient for c, from d for the mean of w. Only z, w and `solve` have samples."""
        raise NotImplementedError


@dataclass(frozen=True)
class _SamplingRule(LayerRule[Sampling]):
    """The noise comes before the data. It keeps each sample's solution for the backward pass."""

    needs_result = False

    def forward(self, *inputs: Array) -> Arrays:
        (x, z), solve = inputs[:2], self.minimizer(inputs[2:]).for_samples()
        w = solve.training(self.layer._noisy(solve, solve.lift(solve.signed(x)), z))
        return solve.mean(w), w

    def backward(
        self, upstream: Array, inputs: Arrays, outputs: Arrays, wanted: tuple[bool, ...]
    ) -> Arrays:
        (x, z), solve = inputs[:2], self.minimizer(inputs[2:]).for_samples()
        c, w = solve.signed(x), outputs[1]
        gradient = self.layer._estimate(solve, solve.lift(c), z, w, upstream)
        gradient = solve.signed(solve.through_lift(gradient, c))
        gradient = solve.unless_failed(gradient, solve.mean(w) if self.on_failure == "nan" else w)
        return gradient, *[None] * (len(inputs) - 1)
