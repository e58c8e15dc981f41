"""A few scenarios, moved by gradient descent to lower the realised cost of their decisions."""

import itertools
from collections.abc import Iterator

import numpy as np

from argrad._runtime.answers import Floats, Integers
from argrad._runtime.network import Weights
from argrad.fit.descent import descend
from argrad.fit.scenarios.learning import Learner
from argrad.fit.scenarios.model import SCALED, ScenarioModel, Table
from argrad.fit.scenarios.outcomes import Outcomes
from argrad.problems.two_stage.jobs import Instances

_EPOCHS, _BATCH = 4, 8
_MOST_CELLS = 50_000  # in an epoch
_NOISE = 0.4  # of the score function estimator, in units of the scale


def trained(
    count: int, most: int | None, rows: Outcomes, start: None, rng: np.random.Generator
) -> Iterator[ScenarioModel]:
    """From the scaled residuals. An epoch has at `most` so many instances, drawn afresh."""
    learner, scored = Learner.of(rows), np.flatnonzero(rows.is_scored)
    at, first = learner.at, learner.model(count, learner.table(SCALED, count))
    values = np.take_along_axis(learner.table(SCALED, count).values, first.ranks, 1)
    # A shift and a stretch for all items learn from every cell, and so sooner than an item's own.
    weights: Weights = [np.zeros(values.shape), np.zeros(2), np.zeros(at.inputs.shape[1])]
    cells, ranks = rows.flat(np.arange(len(at.mean))), np.indices(values.shape)[1]

    def table(weights: Weights) -> Table:
        own, (shift, stretch), slopes = weights
        return Table(SCALED, shift + (1 + stretch) * values + own / 2, slopes / 20)

    def gradient_of(batch: Integers) -> Weights:
        drawn = rng.choice(scored, len(batch))
        places, own, part = cells[rows.places(drawn)].ravel(), rows[drawn], table(weights)
        item, inputs, scale = at.cells.item[places], at.inputs[places], at.scale[places, None]
        z = part.values[item] + (inputs @ part.slopes)[:, None]
        d = _gradient(learner, own, at.mean[places, None] + scale * z, scale, rng)
        d *= own.weights[own.cells.instance, None]
        np.add.at(each := np.zeros(values.shape), item, d)
        return [each, np.array([d.sum(), (d * values[item]).sum()]), d.sum(axis=1) @ inputs]

    length = min(len(scored), most or len(scored), max(_MOST_CELLS // rows.items, 4 * _BATCH))
    epochs = descend(weights, gradient_of, length, _BATCH, lambda _: 0.05, rng)
    for means in itertools.islice(epochs, _EPOCHS if len(scored) else 0):
        yield first._replace(ranks=ranks, parts=(table(means),))


def _gradient(
    learner: Learner, rows: Outcomes, scenarios: Floats, scale: Floats, rng: np.random.Generator
) -> Floats:
    """Of the realised cost, for a move of each scenario by its `scale`."""
    plan, cells = rows.plan, rows.cells
    if any(plan._has_integers) or "scenarios" in plan._flat_in or rows.known is not None:
        # Antithetic pairs. Half of the noise moves all scenarios of a cell together.
        noise = (rng.normal(size=scenarios.shape) + rng.normal(size=scale.shape)) / np.sqrt(2)
        ahead, behind = (
            rows.realised(learner.forecast.support.nearest(own, cells.item))
            for own in (scenarios + _NOISE * scale * noise, scenarios - _NOISE * scale * noise)
        )
        return np.asarray((ahead - behind)[cells.instance, None] * noise / (2 * _NOISE))
    outcome = rows.padded(rows.solutions.ravel())
    possible = learner.forecast.support.nearest(scenarios, cells.item)
    arrays = {"scenarios": rows.padded(possible).mT, "outcome": outcome} | rows.known_data
    job = Instances(plan.sized(outcome), "nan", (len(rows),), arrays)
    found = job.gradients("regret", np.ones((len(rows), 2)), {"scenarios"}).get("scenarios")
    return np.zeros(scenarios.shape) if found is None else rows.unpadded(found.mT) * scale
