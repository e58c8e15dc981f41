"""A problem as methods see it: a solver that always minimises, with the options of one call."""

from __future__ import annotations

from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from argrad._bridge import Array, Attempt, Gpu, Host, Output, backend_of, namespace
from argrad.errors import ArgradError, row_name

if TYPE_CHECKING:
    from argrad.problems.base import Problem


class Request(NamedTuple):
    """What a host call asks of a problem. It travels as text, which a torch graph can hold."""

    job: str  # "solve", "training", "perturbed", "info", "fixed", a check, or a dtype to fit into
    on_failure: str
    data_ranks: tuple[tuple[str, int], ...]


EVERY_ROW = Request("info", "nan", ())
RIVAL, UNMOVED = "the rival", "the unmoved costs"  # what a pool gets beside the caller's data


@lru_cache(maxsize=256)
def parse_request(text: str) -> Request:
    job, on_failure, *data = text.split("\n")
    named = (entry.rpartition(":") for entry in data)
    return Request(job, on_failure, tuple((name, int(rank)) for name, _, rank in named))


class Agent(Host):
    """A host that works on a problem's behalf."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem

    @classmethod
    def of(cls, problem: Problem) -> Self:
        """It lives as long as the problem does, which is what a compiled graph counts on."""
        own, name = vars(problem), f"_agent {cls.__name__}"
        agent: Self = own.get(name) or own.setdefault(name, cls(problem)._name_by(problem.host_key))
        return agent


class _ForSamples(Agent):
    """Solves a batch whose last dimension is samples. An error names the caller's row alone."""

    def run_on_host(self, request: str, *arrays: Array) -> tuple[Array, ...]:
        try:
            return self.problem.run_on_host(request, *arrays)
        except ArgradError as error:
            if error.index:
                name, error.index = row_name(error.index), error.index[:-1]
                error.args = (str(error).replace(name, row_name(error.index), 1),)
            raise

    def shortcut(self, request: str) -> tuple[int, int] | None:
        return self.problem.shortcut(request)

    def on_gpu(self, request: str, gpu: Gpu, rows: int) -> Attempt | None:
        return self.problem.on_gpu(request, gpu, rows)


def with_axis(x: Array, rank: int) -> Array:
    """A new dimension of one, before the last `rank`."""
    return x[(..., None, *[slice(None)] * rank)]


class Minimizer:
    """A problem with the options of one call. `data` holds its per-instance arrays."""

    _host: Host | None = None

    def __init__(
        self, problem: Problem, on_failure: str, data_ranks: str, data: tuple[Array, ...] = ()
    ) -> None:
        self.problem = problem
        self.on_failure = on_failure
        self.data_ranks = data_ranks
        self.data = data

    def with_data(self, data: tuple[Array, ...]) -> Minimizer:
        """Arrays enter a transformed function as arguments, and are bound again inside."""
        return self._with(self.data_ranks, data) if self.data_ranks else self

    def _with(self, data_ranks: str, data: tuple[Array, ...], host: Any = None) -> Minimizer:
        solve = Minimizer(self.problem, self.on_failure, data_ranks, data)
        solve._host = host or self._host
        return solve

    def _named_ranks(self) -> tuple[tuple[str, int], ...]:
        return parse_request(self.request("")).data_ranks

    def largest(self) -> float:
        """Up to which size the dtype of a solution must hold every integer."""
        names = [name for name, _ in self._named_ranks()] if self.data else []
        return self.problem._largest_with(dict(zip(names, self.data, strict=True)))

    def replacing(self, name: str, x: Array) -> Minimizer:
        """With x for the data `name`."""
        pairs = zip(self._named_ranks(), self.data, strict=True)
        return self.with_data(tuple(x if own == name else y for (own, _), y in pairs))

    def for_samples(self) -> Minimizer:
        """For costs with one more batch dimension, the last, along which the data is shared."""
        data = tuple(map(with_axis, self.data, [rank for _, rank in self._named_ranks()]))
        return self._with(self.data_ranks, data, _ForSamples.of(self.problem))

    def request(self, job: str) -> str:
        return f"{job}\n{self.on_failure}{self.data_ranks}"

    def ask(
        self, job: str, x: Array, outputs: tuple[Output, ...], host: Host | None = None
    ) -> tuple[Array, ...]:
        """Of the problem, or of a `host` that works on its behalf."""
        request, rank = self.request(job), len(self.problem.shape)
        results: tuple[Array, ...] = backend_of(x).host_call(
            host or self._host or self.problem, request, (x, *self.data), rank, outputs
        )
        return results

    def __call__(self, costs: Array) -> Array:
        return self.ask("solve", costs, (Output(self.problem.shape),))[0]

    def training(self, costs: Array, rival: Array = None) -> Array:
        """A solve that a pool may answer, though with nothing worse than the solution `rival`."""
        solve = self._also(RIVAL, rival) if self.problem._is_pooled and rival is not None else self
        return solve.ask("training", costs, (Output(self.problem.shape),))[0]

    def change(self, costs: Array, w: Array, moved: Array) -> Array:
        """The decision for `moved`, less w, that for `costs`. A pool takes both from one set.

        The costs were moved by a gradient: if that was not finite, the row is NaN, not an error.
        """
        moved, outputs = self.lift(moved), (Output(self.problem.shape),)
        if self.problem._is_pooled:
            return self._also(RIVAL, w)._also(UNMOVED, costs).ask("perturbed", moved, outputs)[0]
        return self.ask("perturbed", moved, outputs)[0] - w

    def _also(self, name: str, x: Array) -> Minimizer:
        ranks = f"{self.data_ranks}\n{name}:{len(self.problem.shape)}"
        return self._with(ranks, (*self.data, x))

    def signed(self, x: Array) -> Array:
        """Turns the user's costs, or a gradient for them, into the minimiser's, and back."""
        return x if self.problem.sense == "min" else -x

    def lift(self, costs: Array) -> Array:
        floor = self.problem.cost_floor
        if floor is None:
            return costs
        xp = namespace(costs)
        return xp.where((costs < floor) & (costs > -xp.inf), floor, costs)

    def through_lift(self, gradient: Array, costs: Array) -> Array:
        """A cost below the floor may climb back. Sinking would change nothing, and never end."""
        floor = self.problem.cost_floor
        if floor is None:
            return gradient
        return namespace(gradient).where((costs < floor) & (gradient > 0), 0.0, gradient)

    def total(self, x: Array, keepdims: bool = False) -> Array:
        """The sum within each instance."""
        axes = tuple(range(-len(self.problem.shape), 0))
        return x.sum(axes, keepdims=keepdims)

    def mean(self, x: Array) -> Array:
        """The mean over samples, which are the last batch dimension."""
        axis = -len(self.problem.shape) - 1
        return x.sum(axis) / x.shape[axis]  # NumPy's `mean` is slow to start

    def size(self, x: Array) -> Array:
        """A positive scale for each instance: the 1-norm of its finite entries, or 1 for 0."""
        import argrad._bridge.fused as fused  # here and in `dot`, since it loads Numba

        rank = len(self.problem.shape)
        return fused.finite_norm(x, x, rank)[(..., *[None] * rank)]

    def norm(self, x: Array) -> Array:
        """The same with the 2-norm."""
        size = self.size(x)
        unit = x / size  # x * x may overflow
        return size * namespace(x).sqrt(self.size(unit * unit))

    def dot(self, costs: Array, w: Array) -> Array:
        """c'w for each instance, in which an unused infinite cost counts for nothing.

        `costs` may have 1 for the last batch dimension, to serve all the samples of w.
        """
        import argrad._bridge.fused as fused

        return fused.dot(costs, w, len(self.problem.shape))

    def fixed(self, w: Array) -> Array:
        """For a problem that has one, the term of the objective that has no predicted cost."""
        return self.ask("fixed", w, (Output(),))[0]

    def objective(self, costs: Array, w: Array) -> Array:
        """c'w and any fixed term, for each instance."""
        linear = self.dot(costs, w)
        return linear + self.fixed(w) if self.problem._has_fixed else linear

    def reported(self, costs: Array, w: Array) -> Array:
        """The same with the costs and the result in the user's sense."""
        linear = self.dot(costs, w)
        return linear + self.signed(self.fixed(w)) if self.problem._has_fixed else linear

    def with_fixed(self, change: Array, w: Array, v: Array) -> Array:
        """The objective of w less that of v, from the `change` in c'w."""
        return change + (self.fixed(w) - self.fixed(v)) if self.problem._has_fixed else change

    def unless_failed(self, gradient: Array, w: Array) -> Array:
        """Rows that on_failure turned into NaN get no gradient, so that masking them works."""
        if self.on_failure != "nan":
            return gradient
        xp = namespace(gradient)
        return xp.where(xp.isnan(w), 0.0, gradient)
