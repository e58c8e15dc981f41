"""Cut selection at the root, by a ranker of each cut's share in the rise of the bound.

That share is the cut's violation times its dual value after the next solve of the LP.
"""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray
from pyscipopt import SCIP_RESULT, Model
from pyscipopt.scip import Cutsel, Row

from argrad._runtime.answers import Floats
from argrad.guide.plugins.part import Guard, Part
from argrad.guide.plugins.plugin import check_part, layer_shapes, soft_labels
from argrad.guide.plugins.ranker import as_arrays, as_weights, scores_of, train_ranker

Sample = tuple[Floats, Floats]  # the features of a round's cuts, and their shares
_SIZES = 10, 16, 1
_CHEAP = tuple(f"separating/{x}/freq" for x in ("gomory", "gomorymi", "zerohalf", "clique"))
_CHEAP_HANDLERS = "constraints/knapsack/sepafreq", "constraints/linear/sepafreq"
_TRIED = 100  # cuts in a round that yields a sample
_MOST_PARALLEL = 0.9


class _Selector(Cutsel):
    """`choose(model, cuts, most)` gives the indices of the cuts to add. Deeper nodes are SCIP's."""

    def __init__(self, choose: Callable[[Model, list[Row], int], list[int]], guard: Guard) -> None:
        self._choose, self._guard = choose, guard

    def cutselselect(
        self, cuts: list[Row], _forced: list[Row], root: bool, most: int
    ) -> dict[str, object]:
        chosen = self._guard.run("cuts", self._choose, self.model, cuts, most) if root else None
        if chosen is None:
            return {"result": SCIP_RESULT.DIDNOTFIND}
        ordered = [cuts[i] for i in dict.fromkeys([*chosen, *range(len(cuts))])]
        return {"cuts": ordered, "nselectedcuts": len(chosen), "result": SCIP_RESULT.SUCCESS}


def _features(model: Model, cuts: list[Row]) -> NDArray[np.float32]:
    """Most are also given relative to the round, so that they carry over to other sizes."""
    efficacy, parallelism, size, integers, norm, largest, integral = np.array(
        [
            (
                *(model.getCutEfficacy(cut), model.getRowObjParallelism(cut), cut.getNNonz()),
                *(model.getRowNumIntCols(cut), cut.getNorm()),
                *(max(map(abs, cut.getVals()), default=0), cut.isIntegral()),
            )
            for cut in cuts
        ]
    ).T
    efficacy, size = efficacy.clip(1e-9, 1e9), np.maximum(size, 1)
    relative = [
        x / max(x.max(), 1e-12) for x in (efficacy, parallelism, efficacy * parallelism, size)
    ]
    plain = np.log(efficacy), parallelism, np.log(size), integers / size, integral
    return np.column_stack([*relative, *plain, largest / np.maximum(norm, 1e-12)]).astype(
        np.float32
    )


def _separate(model: Model, rounds: int) -> None:
    """If the settings leave no cuts to select, switch on the cheap ones at the root."""
    if not model.getParam("separating/maxroundsroot") or all(model.getParam(x) < 0 for x in _CHEAP):
        model.setParams(dict.fromkeys(_CHEAP + _CHEAP_HANDLERS, 0))
        model.setParam("separating/maxroundsroot", rounds)


def attach(part: Part, model: Model, guard: Guard) -> None:
    weights = as_weights(part.arrays)

    def choose(model: Model, cuts: list[Row], most: int) -> list[int]:
        chosen: list[int] = []
        for i in np.argsort(-scores_of(weights, _features(model, cuts))).tolist():
            if len(chosen) >= min(most, part.options["cuts"]):
                break
            if all(model.getRowParallelism(cuts[i], cuts[j]) < _MOST_PARALLEL for j in chosen):
                chosen.append(i)
        return chosen

    _separate(model, part.options["rounds"])
    model.includeCutsel(_Selector(choose, guard), "argrad_cuts", "learned", 1_000_000)


def check(part: Part) -> None:
    check_part(part, layer_shapes(_SIZES), {"cuts": int, "rounds": int})


def record(model: Model, rng: np.random.Generator) -> Callable[[], list[Sample]]:
    samples: list[Sample] = []
    pending: dict[int, tuple[Floats, dict[Row, float]]] = {}  # the last round of a run

    def choose(model: Model, cuts: list[Row], most: int) -> list[int]:
        if last := pending.pop(model.getNRuns(), None):
            # A cut that SCIP dropped is freed, so the last round's serve only as keys.
            duals = {row: abs(row.getDualsol()) for row in model.getLPRowsData()}
            features, violations = last
            shares = soft_labels([duals.get(cut, 0) * x for cut, x in violations.items()])
            if shares is not None:
                samples.append((features, shares))
        chosen: list[int] = rng.permutation(len(cuts))[: min(most, _TRIED)].tolist()
        if tried := [cuts[i] for i in chosen]:
            violations = {x: max(model.getCutEfficacy(x), 0) * x.getNorm() for x in tried}
            pending[model.getNRuns()] = _features(model, cuts)[chosen], violations
        return chosen

    _separate(model, 6)
    model.setParam("limits/totalnodes", 1)  # the tree would give no samples
    model.includeCutsel(_Selector(choose, Guard()), "argrad_cuts_samples", "random", 1_000_001)
    return lambda: samples


def train(samples: Sequence[Sample], rng: np.random.Generator, seconds: float) -> list[Part]:
    if len(samples) < 10:
        return []
    arrays = as_arrays(train_ranker(samples, _SIZES[1:-1], rng, 500, seconds))
    return [
        Part(f"{cuts} cuts a round", {"cuts": cuts, "rounds": rounds}, arrays)
        for cuts, rounds in ((10, 3), (50, 5), (3, 1))
    ]
