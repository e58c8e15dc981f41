"""Learning to rank solutions."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from argrad.errors import InputError, check_choice, check_positive
from argrad.losses._pooled import PooledLoss, Rivals, leads, mean_lead
from argrad.solvers.answers import Floats


@dataclass(frozen=True)
class Ranking(PooledLoss):
    """The predictions should order the pool's solutions v as the costs do (Mandi et al., 2022).

    pointwise:  loss = the mean of (p'v - c'v)^2
    pairwise:   loss = the mean of max(0, margin + p'(w - v)), over v other than the optimum w
    listwise:   loss = the cross-entropy from softmin(c'v / tau) to softmin(p'v / tau)
    """

    kind: Literal["pointwise", "pairwise", "listwise"] = "listwise"
    margin: float = 0.0
    tau: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("kind", self.kind, ("pointwise", "pairwise", "listwise"))
        self._set(margin=check_positive("margin", self.margin, or_zero=True))
        self._set(tau=check_positive("tau", self.tau))
        if (self.margin and self.kind != "pairwise") or (self.tau != 1 and self.kind != "listwise"):
            raise InputError(
                f'margin is for kind="pairwise" and tau for kind="listwise", but kind is '
                f'"{self.kind}". Leave the other out.'
            )

    @property
    def _is_curved(self) -> bool:
        return self.kind != "pairwise"

    def _score(self, rivals: Rivals) -> tuple[Floats, Floats]:
        usable = rivals.usable
        if self.kind == "pointwise":
            errors = rivals.predicted - rivals.true
            shares = errors * usable / usable.sum(1, keepdims=True)
            return np.einsum("ij,ij->i", shares, errors), 2 * shares
        if self.kind == "pairwise":
            usable[rivals.best] = 0.0
            others = np.maximum(usable.sum(1, keepdims=True), 1)
            weights = (leads(rivals) > -self.margin) * usable / others
            values, slopes = mean_lead(rivals, weights)
            return values + self.margin * weights.sum(1), slopes
        target, (chances, surprise) = (
            self._softmin(rivals.true, usable)[0],
            self._softmin(rivals.predicted, usable),
        )
        return np.einsum("ij,ij->i", target, surprise), (target - chances) / self.tau

    def _softmin(self, objectives: Floats, usable: Floats) -> tuple[Floats, Floats]:
        """The chances, and minus their logarithms where they are usable."""
        least = np.where(usable, objectives, np.inf).min(1, keepdims=True)
        gaps = (objectives - least) * usable / self.tau
        weights = np.exp(-gaps) * usable
        total = weights.sum(1, keepdims=True)
        return weights / total, gaps + np.log(total)
