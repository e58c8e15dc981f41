"""Contrastive losses (Mulamba et al., 2021). They need `solutions`, and no costs."""

from dataclasses import dataclass

import numpy as np

from argrad.losses._pooled import PooledLoss, Rivals, leads, mean_lead
from argrad.solvers.answers import Floats


@dataclass(frozen=True)
class NCE(PooledLoss):
    """Noise-contrastive estimation: loss = the mean of p'(w - v), over the pool's solutions v."""

    _needs = "solutions"
    _is_curved = False

    def _score(self, rivals: Rivals) -> tuple[Floats, Floats]:
        return mean_lead(rivals, rivals.usable / rivals.usable.sum(1, keepdims=True))


@dataclass(frozen=True)
class ContrastiveMAP(PooledLoss):
    """loss = the largest p'(w - v), over the pool's solutions v."""

    _needs = "solutions"
    _is_curved = False

    def _score(self, rivals: Rivals) -> tuple[Floats, Floats]:
        weights = np.zeros_like(rivals.usable)
        weights[rivals.best[0], np.where(rivals.usable, leads(rivals), -np.inf).argmax(1)] = 1.0
        return mean_lead(rivals, weights)
