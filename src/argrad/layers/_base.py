"""What all layers share: frameworks, dtypes, the sense, the cost floor and per-instance data."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from argrad._bridge import RULE_BUILDERS, Array
from argrad.layers.method import Method, rebuild
from argrad.problems import Problem
from argrad.problems.call import Call, prepare
from argrad.problems.minimizer import Minimizer


@dataclass(frozen=True)
class Layer(Method):
    """Returns the problem's decision, and passes a surrogate gradient back to the costs."""

    def __call__(
        self, pred: Any, *, rng: Any = None, on_failure: str = "raise", **data: Any
    ) -> Array:
        """The decisions for `pred`. Arguments are as for `Problem.solve`; `rng` draws any noise."""
        call, x, rule, constants = self._start(pred, rng, on_failure, data)
        return call.decision(call.backend.custom_gradient(rule, x, constants))

    def vjp(
        self, pred: Any, *, rng: Any = None, on_failure: str = "raise", **data: Any
    ) -> tuple[Array, Callable[[Any], Array]]:
        """The decisions, and the function from their gradient to that of `pred`.

        This form needs no automatic differentiation, so it serves NumPy arrays.
        """
        call, x, rule, constants = self._start(pred, rng, on_failure, data)
        backend, x = call.backend, call.backend.stop_gradient(x)
        found = rule.forward(x, *constants)

        def pullback(upstream: Any) -> Array:
            named = {"pred": call.labelled(x), "the gradient": upstream}
            d = backend.cast(prepare(self.problem, named, on_failure, {}).operands[1], x.dtype)
            gradient = rule.backward(backend.stop_gradient(d), found[-1], x, *constants)
            return call.gradient(gradient, pred)

        return call.decision(found[0]), pullback

    def _start(
        self, pred: Any, rng: Any, on_failure: str, data: dict[str, Any]
    ) -> tuple[Call, Array, "LayerRule", tuple[Array, ...]]:
        call = prepare(self.problem, {"pred": pred}, on_failure, data)
        x = self._before(call.solve, call.operands[0], rng)
        return call, x, self._rule(call.solve.with_data(())), self._noise(x, rng) + call.solve.data

    def _rule(self, solve: Minimizer) -> "LayerRule":
        return LayerRule(self, solve)

    def _noise(self, pred: Array, rng: Any) -> tuple[Array, ...]:
        """Draws that both passes need."""
        return ()

    def _before(self, solve: Minimizer, pred: Array, rng: Any) -> Array:
        """A chance to add noise to the predictions."""
        return pred

    def _decide(self, solve: Minimizer, c: Array) -> Array:
        return solve.training(c)

    def pullback(self, solve: Minimizer, c: Array, w: Array, d: Array) -> Array:
        """The gradient for costs c, minimised by w, when d is the gradient for w.

        A new layer defines this, and nothing else need call it. For a gradient, use `vjp`.
        """
        raise NotImplementedError


class LayerRule:
    def __init__(self, layer: Any, solve: Minimizer) -> None:
        self.layer = layer
        self.solve = solve

    def forward(self, x: Array, *data: Array) -> tuple[Array, ...]:
        solve = self.solve.with_data(data)
        return (self.layer._decide(solve, solve.lift(solve.signed(x))),)

    def backward(self, d: Array, y: Array, x: Array, *data: Array) -> Array:
        solve = self.solve.with_data(data)
        c = solve.signed(x)
        gradient = solve.through_lift(self.layer.pullback(solve, solve.lift(c), y, d), c)
        return solve.unless_failed(solve.signed(gradient), y)

    def recipe(self) -> tuple[str, Problem, tuple[Any, ...]]:
        solve = self.solve
        return "layer", solve.problem, (solve.on_failure, solve.data_ranks, *self.layer._recipe())


def _rebuild_rule(problem: Problem, on_failure: str, data_ranks: str, *recipe: Any) -> Any:
    return rebuild(problem, *recipe)._rule(Minimizer(problem, on_failure, data_ranks))


RULE_BUILDERS["layer"] = _rebuild_rule
