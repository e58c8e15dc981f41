"""Stages that go on from a model by gradients: of the squared error, or through the solver."""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from argrad._runtime.answers import Floats
from argrad._runtime.network import Weights, backward, forward, new_network
from argrad.fit._model import Frame, Model
from argrad.fit._regression import calibrated, transformed
from argrad.fit._rows import Rows
from argrad.fit.descent import Method, decision_gradient, descend
from argrad.losses import Loss

Builder = Callable[[Rows], Method]  # a method may suit its settings to the scale of the costs
Gradient = Callable[[Rows, Floats], Floats]  # for the outputs z of some rows

_HIDDEN = 64
_LEAST_STEPS = 12  # between two looks at the validation rows
_LEAST_BATCH = 4  # rows: a step costs as much for one


def gradient_for(
    builder: Builder | None, frame: Frame, rows: Rows, rng: np.random.Generator
) -> Gradient:
    """Of a method, or with None of the squared error. It is near 1 in size, whatever the units."""
    if builder is None:
        return lambda own, z: (z - frame.outputs(own.x, own.target)) * own.cell_weights
    method, size = builder(rows), 0.0

    def gradient(own: Rows, z: Floats) -> Floats:
        nonlocal size
        pred, costs = own.shaped(own.on_offer(frame.costs(own.x, z))), own.costs
        ours = builder(own) if own.is_ragged else method
        if costs is not None:  # a layer has the ban in its predictions, and must not multiply by it
            costs = own.shaped(costs if isinstance(ours, Loss) else own.target)
        options = own.data | {"on_failure": "nan"}  # moved costs may be unbounded: no gradient
        d = decision_gradient(ours, pred, costs, own.shaped(own.solutions), rng, options)
        d = frame.pull_back(own.x, z, own.flat(d)) * (len(own) * own.cell_weights)
        size = size or float(np.sqrt(np.mean(d * d)))
        return d / (size or 1.0)

    return gradient


def for_method(builder: Builder | None, rows: Rows, start: Model) -> Rows:
    """The solver needs every cost, so `start` stands in for those that were not observed.

    This is the direct method of Hu, Kallus, Mao and Wu (2024).
    """
    return rows.completed(start.predict(rows)) if builder and rows.is_partial else rows


def network(rows: Rows, start: Model, rng: np.random.Generator) -> Iterator[Model]:
    """Two hidden layers beside the linear part, which add nothing at first."""
    frame = start.frame
    layers = new_network([frame.width, _HIDDEN, _HIDDEN, len(frame.center)], rng, np.float32)
    layers[-2][:] = 0
    step = 0.04 if rows.is_batch else 0.01  # a mean over many items is less noisy
    models = trained(None, step, rows, start._replace(network=layers), rng)
    return (calibrated(model, rows) for model in itertools.islice(models, 1, None, 2))


def smoothed(
    builder: Builder, step: float, rows: Rows, start: Model, rng: np.random.Generator
) -> Iterator[Model]:
    """`trained` on a richer model's costs: it finds the best of a narrow class with less noise."""
    guess = next(transformed(rows)).predict(rows)
    rows = replace(rows, costs=rows.on_offer(np.full_like(guess, np.nan))).completed(guess)
    return trained(builder, step, rows, start, rng)


def trained(
    builder: Builder | None, step: float, rows: Rows, start: Model, rng: np.random.Generator
) -> Iterator[Model]:
    """The model after each epoch. `step` is roughly how far an output moves, in its spreads."""
    frame, rows = start.frame, for_method(builder, rows, start)
    inputs, gradient = frame.inputs(rows), gradient_for(builder, frame, rows, rng)
    weights = [w.copy() for w in start.linear + start.network]
    parts = [part for part in (weights[:2], weights[2:]) if part]

    def gradient_of(index: Any) -> Weights:
        x = inputs[rows.places(index)]
        values = [forward(part, x) for part in parts]
        d = gradient(rows[index], sum(own[-1] for own in values)) / len(x)  # type: ignore[arg-type]
        return [
            array
            for part, own in zip(parts, values, strict=True)
            for array in backward(part, own, d.astype(part[0].dtype, copy=False))
        ]

    batch = min(max(len(rows) // _LEAST_STEPS, _LEAST_BATCH), 64)
    size = step / math.sqrt(frame.width + 1)
    for means in descend(weights, gradient_of, len(rows), batch, lambda _: size, rng):
        yield start._replace(linear=means[:2], network=means[2:])
