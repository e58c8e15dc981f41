"""What each model's decisions came to on held-out instances, before any test or text."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from argrad._runtime.answers import Floats
from argrad.fit._model import CHOSEN
from argrad.fit._splits import Dependence
from argrad.fit.explain.gains import Terms
from argrad.fit.explain.importance import Importance


@dataclass(frozen=True)
class Scores:
    """An array has an entry for each distinct instance, in order of time and the target's units.

    The `measure` is "regret", "distance" from the decisions made, a doubly robust "estimate" of the
    objective, or the realised "objective" of a two-stage problem.
    """

    measure: str
    sign: int  # 1 if the problem minimises, and else -1
    losses: dict[str, Floats]  # less is better; CHOSEN is first
    featureless: str  # the baseline that looks at no feature
    placebo: Callable[[], Floats]  # the losses of CHOSEN with the features of other moments
    dependence: Dependence
    notes: list[str]
    optima: Floats | None = None  # the best objective, or for a distance the size of the decision
    cells: Floats | None = None  # (instances, 2): the costs that were observed, and on offer
    # The shares on items all but never observed: of a decision, and of its change from CHOSEN's.
    unsupported: dict[str, Floats] = field(default_factory=dict)
    cvar: float | None = None
    has_blanks: bool = False  # whether the objectives leave out some demands, which are not known
    made: Floats | None = None  # the objective of what was really chosen, or NaN
    features: Sequence[Importance] = ()
    terms: Terms = field(default_factory=Terms)

    @property
    def objectives(self) -> Floats:
        """Of CHOSEN, in the problem's sense. Not for a distance."""
        return self.sign * self.losses[CHOSEN] + (0 if self.optima is None else self.optima)

    @classmethod
    def joined(cls, parts: Sequence["Scores"]) -> "Scores":
        """Of successive periods, without their notes. If one has no regret, the whole has none."""
        if any(part.measure == "estimate" for part in parts):
            parts = [part._as_estimate() for part in parts]
        first, sizes = parts[0], [len(part.dependence.groups) for part in parts]
        is_new = [np.diff(np.asarray(x.dependence.times), prepend=-np.inf) > 0 for x in parts]
        times = np.concatenate(is_new).cumsum() - 1.0  # which count the moments
        # One model serves a whole period, which makes even independent outcomes' losses correlated.
        memory = max(2, *(part.dependence.memory for part in parts))
        names = (x for x in ("optima", "cells", "made") if getattr(first, x) is not None)
        arrays: dict[str, Any] = {x: np.concatenate([getattr(y, x) for y in parts]) for x in names}
        return replace(
            first,
            losses={x: np.concatenate([part.losses[x] for part in parts]) for x in first.losses},
            placebo=lambda: np.concatenate([part.placebo() for part in parts]),
            dependence=Dependence(np.arange(len(times)), times, memory),
            notes=[],
            has_blanks=any(part.has_blanks for part in parts),
            features=_averaged(parts, np.divide(sizes, sum(sizes))),
            unsupported={
                name: np.average([part.unsupported[name] for part in parts], 0, sizes)
                for name in first.unsupported
            },
            **arrays,
        )

    def _as_estimate(self) -> "Scores":
        if self.optima is None:
            return self
        best = self.sign * self.optima
        return replace(
            self,
            measure="estimate",
            losses={name: own + best for name, own in self.losses.items()},
            placebo=lambda: self.placebo() + best,
            optima=None,
            unsupported=dict.fromkeys(self.losses, np.zeros(2)),
        )


def _averaged(parts: Sequence[Scores], shares: Floats) -> list[Importance]:
    """A feature that a period's model lacks counts there as 0."""
    sums: dict[str, Floats] = {}
    for part, share in zip(parts, shares, strict=True):
        for name, *values in part.features:
            own = (share * np.array(values, float)) ** [1, 2, 1]  # variances add up
            sums[name] = sums.get(name, 0) + own
    found = [
        Importance(name, None, None, changed)
        if np.isnan(loss)
        else Importance(name, loss, variance**0.5, changed)
        for name, (loss, variance, changed) in ((x, own.tolist()) for x, own in sums.items())
    ]
    return sorted(found, key=lambda own: -(own.changed if own.loss is None else own.loss))
