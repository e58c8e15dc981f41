"""What all layers share: frameworks, dtypes, the sense, the cost floor and per-instance data."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, Self, TypeVar

from argrad._bridge import Array, Arrays, Rng, Rule, backend_of
from argrad.layers.method import Method
from argrad.layers.settings import Settings
from argrad.problems.call import Call, prepare
from argrad.problems.minimizer import Minimizer, minimizer_of
from argrad.problems.request import Data, DataRanks


@dataclass(frozen=True)
class Layer(Method, Settings):
    """Returns the problem's decision, and passes a surrogate gradient back to the costs.

    This is the base of all layers. A new one is a frozen dataclass that defines `pullback`.

    Args:
        problem: Any `Problem`.

    Example:
        >>> class Identity(ag.layers.Layer):
        ...     def pullback(self, solve, c, w, d):
        ...         return -d
        >>> w, pullback = Identity(ag.problems.TopK(3, k=1)).vjp([1.0, 3, 2])
        >>> w, pullback([1.0, 2, 3])
        (array([0., 1., 0.]), array([1., 2., 3.]))
    """

    def __call__(
        self, pred: Array, *, rng: Rng = None, on_failure: str = "raise", **data: Array
    ) -> Array:
        """The decisions for `pred`, in its kind, shape and dtype.

        Args:
            pred: Predicted costs, (*batch, *problem.shape), in NumPy, torch or JAX.
            rng: Draws any noise: a NumPy or torch `Generator`, or a JAX key.
            on_failure, **data: As for `Problem.solve`.
        """
        layer, call, rule, inputs = self._start(pred, rng, on_failure, data, self._learns)
        (w, *_) = call.backend.with_vjp(rule, *inputs)
        return call.decision(layer._with_data_gradient(call.solve, inputs[0], w))

    def vjp(
        self, pred: Array, *, rng: Rng = None, on_failure: str = "raise", **data: Array
    ) -> tuple[Array, Callable[[Array], Array]]:
        """The decisions, and the function from their gradient to that of `pred`.

        The arguments are those of a call. This form needs no automatic differentiation, so it
        serves NumPy arrays.
        """
        _, call, rule, inputs = self._start(pred, rng, on_failure, data)
        backend, x = call.backend, call.backend.stop_gradient(inputs[0])
        inputs = (x, *inputs[1:])
        outputs = rule.forward(*inputs)

        def pullback(upstream: Array) -> Array:
            named = {"pred": call.labelled(x), "the gradient": upstream}
            d = backend.cast(prepare(self.problem, named, on_failure, {}).operands[1], x.dtype)
            gradients = rule.backward(backend.stop_gradient(d), inputs, outputs, (True,))
            return call.gradient(gradients[0], pred)

        return call.decision(outputs[0]), pullback

    def _start(
        self, pred: Array, rng: Rng, on_failure: str, data: Data, learns: tuple[str, ...] = ()
    ) -> tuple[Self, Call, Rule, Arrays]:
        call = prepare(self.problem, {"pred": pred}, on_failure, data, learns)
        layer, x = self._now(call.operands[0])
        x, solve = layer._before(call.solve, x, rng), call.solve
        held = [backend_of(y).stop_gradient(y) for y in solve.data] if learns else solve.data
        return layer, call, layer._rule(solve), (x, *self._noise(x, rng), *held)

    @property
    def _learns(self) -> tuple[str, ...]:
        """The data to which `_with_data_gradient` passes a gradient. For any other, one raises."""
        return ()

    def _with_data_gradient(self, solve: Minimizer, pred: Array, w: Array) -> Array:
        return w

    def _rule(self, solve: Minimizer) -> Rule:
        return LayerRule(self._on(solve.problem), solve.on_failure, solve.data_ranks)

    def _noise(self, pred: Array, rng: Rng) -> Arrays:
        """Draws that both passes need."""
        return ()

    def _before(self, solve: Minimizer, pred: Array, rng: Rng) -> Array:
        """A chance to add noise to the predictions."""
        return pred

    def _decide(self, solve: Minimizer, c: Array) -> Array:
        return solve.training(c)

    def pullback(self, solve: Minimizer, c: Array, w: Array, d: Array) -> Array:
        """The gradient for costs c, minimised by w, when d is the gradient for w.

        A new layer defines this, and nothing else need call it. For a gradient, use `vjp`.
        """
        raise NotImplementedError


Kind = TypeVar("Kind", bound=Layer)


@dataclass(frozen=True)
class LayerRule(Rule, Generic[Kind]):
    """Its inputs are the predictions, and then the data, which has no gradient."""

    layer: Kind
    on_failure: str
    data_ranks: DataRanks

    def minimizer(self, data: Arrays) -> Minimizer:
        return minimizer_of(self.layer.problem, None, self.on_failure, self.data_ranks, data)

    def forward(self, *inputs: Array) -> Arrays:
        solve = self.minimizer(inputs[1:])
        return (self.layer._decide(solve, solve.lift(solve.signed(inputs[0]))),)

    def backward(
        self, upstream: Array, inputs: Arrays, outputs: Arrays, wanted: tuple[bool, ...]
    ) -> Arrays:
        solve, w = self.minimizer(inputs[1:]), outputs[0]
        c = solve.signed(inputs[0])
        gradient = solve.through_lift(self.layer.pullback(solve, solve.lift(c), w, upstream), c)
        return solve.unless_failed(solve.signed(gradient), w), *[None] * len(solve.data)
