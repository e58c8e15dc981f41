"""What all layers share: frameworks, dtypes, the sense, the cost floor and per-instance data."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from argrad._arrays import RULE_BUILDERS, Array
from argrad.problems import Problem
from argrad.problems._base import check_problem
from argrad.problems._minimizer import Call, Minimizer, prepare


@dataclass(frozen=True)
class Layer:
    """Returns the problem's decision, and passes a surrogate gradient back to the costs."""

    problem: Problem

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        RULE_BUILDERS[cls.__module__ + cls.__qualname__] = partial(_rebuild_rule, cls)

    def __post_init__(self) -> None:
        check_problem(self.problem)

    @property
    def __name__(self) -> str:
        return type(self).__qualname__  # torch.vmap asks, and its fallback breaks a compiled graph

    def __call__(
        self, pred: Any, *, rng: Any = None, on_failure: str = "raise", **data: Any
    ) -> Array:
        """The decisions for `pred`. Arguments are as for `Problem.solve`; `rng` draws any noise."""
        call, x, rule = self._start(pred, rng, on_failure, data)
        return call.backend.cast(call.backend.custom_gradient(rule, x, call.solve.data), call.dtype)

    def vjp(
        self, pred: Any, *, rng: Any = None, on_failure: str = "raise", **data: Any
    ) -> tuple[Array, Callable[[Any], Array]]:
        """The decisions, and the function from their gradient to that of `pred`.

        This form needs no automatic differentiation, so it serves NumPy arrays.
        """
        call, x, rule = self._start(pred, rng, on_failure, data)
        backend, x = call.backend, call.backend.stop_gradient(x)
        w = rule.forward(x, *call.solve.data)

        def pullback(upstream: Any) -> Array:
            named = {"pred": x, "the gradient": upstream}
            d = backend.cast(prepare(self.problem, named, on_failure, {}).operands[1], x.dtype)
            gradient = rule.backward(backend.stop_gradient(d), w, x, *call.solve.data)
            return backend.cast(gradient, call.dtype)

        return backend.cast(w, call.dtype), pullback

    def _start(
        self, pred: Any, rng: Any, on_failure: str, data: dict[str, Any]
    ) -> tuple[Call, Array, "_Rule"]:
        call = prepare(self.problem, {"pred": pred}, on_failure, data)
        x = self._before(call.solve, call.operands[0], rng)
        return call, x, _Rule(self, call.solve.with_data(()))

    def _before(self, solve: Minimizer, pred: Array, rng: Any) -> Array:
        """A chance to add noise to the predictions."""
        return pred

    def _decide(self, solve: Minimizer, c: Array) -> Array:
        return solve.training(c)

    def _pullback(self, solve: Minimizer, c: Array, w: Array, d: Array) -> Array:
        """The gradient for costs c, minimised by w, when d is the gradient for w."""
        raise NotImplementedError


class _Rule:
    def __init__(self, layer: Layer, solve: Minimizer) -> None:
        self.layer = layer
        self.solve = solve

    def forward(self, x: Array, *data: Array) -> Array:
        solve = self.solve.with_data(data)
        return self.layer._decide(solve, solve.lift(solve.signed(x)))

    def backward(self, upstream: Array, y: Array, x: Array, *data: Array) -> Array:
        solve = self.solve.with_data(data)
        c = solve.signed(x)
        gradient = solve.through_lift(self.layer._pullback(solve, solve.lift(c), y, upstream), c)
        return solve.unless_failed(solve.signed(gradient), y)

    def recipe(self) -> tuple[str, Problem, tuple[Any, ...]]:
        kind, solve = type(self.layer), self.solve
        names: tuple[str, ...] = kind.__match_args__  # the fields, of which the first is `problem`
        settings = [getattr(self.layer, name) for name in names[1:]]
        values = (solve.on_failure, solve.data_ranks, *settings)
        return kind.__module__ + kind.__qualname__, solve.problem, values


def _rebuild_rule(
    kind: type[Layer], problem: Problem, on_failure: str, data_ranks: str, *settings: Any
) -> _Rule:
    return _Rule(kind(problem, *settings), Minimizer(problem, on_failure, data_ranks))
