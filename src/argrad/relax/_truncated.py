"""A fixed number of Sinkhorn's iterations: compiled where that can be, else in the log domain."""

import math
from dataclasses import dataclass

from argrad._bridge import RULE_BUILDERS, Array, backend_of, namespace
from argrad.errors import check_count
from argrad.relax._log_domain import safe_log, unrolled_log_plan
from argrad.relax._transport_host import on_host


def truncated_plan(settings: tuple[float, ...], count: int, inputs: tuple[Array, ...]) -> Array:
    return _apply(_Plan, settings, count, inputs)


def truncated_value(settings: tuple[float, ...], count: int, inputs: tuple[Array, ...]) -> Array:
    return namespace(inputs[0]).sum(_apply(_Terms, settings, count, inputs), axis=(-2, -1))


def _apply(kind: type["_Plan"], settings: tuple[float, ...], count: int, inputs: Array) -> Array:
    backend = backend_of(inputs[0])
    twin = kind((settings[0], check_count("iterations", count), settings[2]))
    return backend.with_twin(twin, inputs) if backend.on_cpu(inputs[0]) else twin.plain(*inputs)


@dataclass(frozen=True)
class _Plan:
    settings: tuple[float, int, float]  # epsilon, iterations, slack

    def plain(self, *inputs: Array) -> Array:
        return namespace(inputs[0]).exp(unrolled_log_plan(*self.settings, *inputs))

    def forward(self, *inputs: Array) -> Array:
        return on_host("truncate", self.settings, *inputs)[0]

    def backward(self, upstream: Array, *inputs: Array) -> tuple[Array, ...]:
        return on_host("retrace", self.settings, upstream, *inputs)[: len(inputs)]

    def recipe(self) -> tuple[str, tuple[float, ...]]:
        return type(self).__name__, self.settings


class _Terms(_Plan):
    """P (cost + epsilon (log P - 1)), entry by entry."""

    def _slopes(self, cost: Array, log_plan: Array, is_used: Array) -> Array:
        xp = namespace(cost)
        return xp.where(is_used, cost, 0.0) + self.settings[0] * xp.where(is_used, log_plan, 0.0)

    def plain(self, *inputs: Array) -> Array:
        log_plan = unrolled_log_plan(*self.settings, *inputs)
        slopes = self._slopes(inputs[0], log_plan, log_plan != -math.inf)
        return namespace(log_plan).exp(log_plan) * (slopes - self.settings[0])

    def forward(self, *inputs: Array) -> Array:
        plan = super().forward(*inputs)
        return plan * (self._slopes(inputs[0], safe_log(plan), plan > 0) - self.settings[0])

    def backward(self, upstream: Array, *inputs: Array) -> tuple[Array, ...]:
        plan = super().forward(*inputs)
        slopes = self._slopes(inputs[0], safe_log(plan), plan > 0)
        gradient, *others = super().backward(upstream * slopes, *inputs)
        return gradient + upstream * plan, *others


RULE_BUILDERS.update(_Plan=_Plan, _Terms=_Terms)
