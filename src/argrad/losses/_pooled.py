"""Losses that compare the true solution w with the solutions v in a `SolutionPool`."""

from dataclasses import dataclass
from typing import Literal, cast

from argrad._runtime.answers import Answers, Floats
from argrad.errors import InputError, check_choice, check_positive
from argrad.losses._on_host import Batch, HostLoss
from argrad.problems import SolutionPool
from argrad.problems.request import Data, Request
from argrad.problems.wrappers.solution_pool import with_pool


@dataclass(frozen=True)
class _Pooled(HostLoss):
    """The true solutions and the predictions' decisions join the pool before it is scored."""

    _has_pool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(problem=with_pool(self.problem))

    @property
    def _pool(self) -> SolutionPool:
        return cast(SolutionPool, self.problem)

    def _formula(self) -> tuple[str, float]:
        """Its name in `solvers.polytope.pool_losses`, and its setting."""
        raise NotImplementedError

    def _first_solve(self, p: Floats, data: Data, request: Request) -> Answers:
        return self._pool._explore(p, data, request)

    def _on_host(self, batch: Batch) -> tuple[Floats, Floats]:
        rows = (batch.p, batch.c, batch.w, batch.answers.solutions)
        return self._pool._compare(*self._formula(), rows, batch.forbidden, batch.data)


@dataclass(frozen=True)
class NCE(_Pooled):
    """Noise-contrastive estimation (Mulamba et al., 2021). It needs `solutions`, and no costs.

    loss = the mean of p'(w - v), over the pool.

    Args:
        problem: A `SolutionPool`, or any other problem, which is put in one.
        reduction: "mean", "sum" or "none", over the batch.

    Example:
        >>> float(ag.losses.NCE(ag.problems.TopK(2, 1))([1.0, 3], solutions=[1, 0]))
        1.0
    """

    _needs = "solutions"
    _is_curved = False

    def _formula(self) -> tuple[str, float]:
        return "nce", 0.0


@dataclass(frozen=True)
class ContrastiveMAP(_Pooled):
    """NCE against the pool's best solution (Mulamba et al., 2021). It needs only `solutions`.

    loss = the maximum of p'(w - v), over the pool.

    Args:
        problem: A `SolutionPool`, or any other problem, which is put in one.
        reduction: "mean", "sum" or "none", over the batch.

    Example:
        >>> float(ag.losses.ContrastiveMAP(ag.problems.TopK(2, 1))([1.0, 3], solutions=[1, 0]))
        2.0
    """

    _needs = "solutions"
    _is_curved = False

    def _formula(self) -> tuple[str, float]:
        return "map", 0.0


@dataclass(frozen=True)
class Ranking(_Pooled):
    """The predictions should order the pool's solutions v as the costs do (Mandi et al., 2022).

    pointwise:  loss = the mean of (p'v - c'v)^2
    pairwise:   loss = the mean of max(0, margin + p'(w - v)), over v other than the optimum w
    listwise:   loss = the cross-entropy from softmin(c'v / tau) to softmin(p'v / tau)

    Args:
        problem: A `SolutionPool`, or any other problem, which is put in one.
        kind: "pointwise", "pairwise" or "listwise".
        margin: Of the pairwise loss.
        tau: The temperature of the listwise loss.
        reduction: "mean", "sum" or "none", over the batch.

    Example:
        >>> float(ag.losses.Ranking(ag.problems.TopK(2, 1), "pointwise")([1.0, 3], [2.0, 1]))
        2.5
    """

    kind: Literal["pointwise", "pairwise", "listwise"] = "listwise"
    margin: float = 0.0
    tau: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("kind", self.kind, ("pointwise", "pairwise", "listwise"))
        for name, kind, default in (("margin", "pairwise", 0.0), ("tau", "listwise", 1.0)):
            if self.kind == kind:
                self._check(name, or_zero=not default)
            elif check_positive(name, getattr(self, name), or_zero=not default) != default:
                raise InputError(
                    f'margin is for kind="pairwise" and tau for kind="listwise", but kind is '
                    f'"{self.kind}". Leave the other out.'
                )

    @property
    def _is_curved(self) -> bool:
        return self.kind != "pairwise"

    def _formula(self) -> tuple[str, float]:
        return self.kind, self.margin if self.kind == "pairwise" else self.tau
