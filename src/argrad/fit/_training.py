"""Stages that go on from a model by gradients: of the squared error, or through the solver."""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from argrad._runtime.answers import Floats
from argrad._runtime.network import Weights, backward, forward, new_network
from argrad.fit._model import Frame, Model, flat
from argrad.fit._regression import calibrated, row_weights, transformed
from argrad.fit._rows import Rows
from argrad.fit.descent import Method, decision_gradient, descend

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
        return lambda own, z: (z - frame.outputs(own.x, own.target)) * row_weights(own)[:, None]
    method, size = builder(rows), 0.0

    def gradient(own: Rows, z: Floats) -> Floats:
        nonlocal size
        pred = frame.costs(own.x, z).reshape(own.solutions.shape)
        options = own.data | {"on_failure": "nan"}  # moved costs may be unbounded: no gradient
        d = decision_gradient(method, pred, own.costs, own.solutions, rng, options)
        d = frame.pull_back(own.x, z, d) * (len(own) * row_weights(own)[:, None])
        size = size or float(np.sqrt(np.mean(d * d)))
        return d / (size or 1.0)

    return gradient


def network(rows: Rows, start: Model, rng: np.random.Generator) -> Iterator[Model]:
    """Two hidden layers beside the linear part, which add nothing at first."""
    frame = start.frame
    layers = new_network([frame.width, _HIDDEN, _HIDDEN, len(frame.center)], rng, np.float32)
    layers[-2][:] = 0
    models = trained(None, 0.01, rows, start._replace(network=layers), rng)
    return (calibrated(model, rows) for model in itertools.islice(models, 1, None, 2))


def smoothed(
    builder: Builder, step: float, rows: Rows, start: Model, rng: np.random.Generator
) -> Iterator[Model]:
    """`trained` on a richer model's costs: it finds the best of a narrow class with less noise."""
    problem = rows.problem
    costs = next(transformed(rows)).predict(rows.x).reshape(rows.solutions.shape)
    costs = costs if problem.cost_floor is None else np.maximum(costs, problem.cost_floor)
    solutions = problem.solve(costs, on_failure="nan", **rows.data)
    rows = replace(rows, costs=costs, solutions=solutions)
    return trained(builder, step, rows, start, rng)


def trained(
    builder: Builder | None, step: float, rows: Rows, start: Model, rng: np.random.Generator
) -> Iterator[Model]:
    """The model after each epoch. `step` is roughly how far an output moves, in its spreads."""
    frame = start.frame
    inputs, gradient = frame.inputs(rows.x), gradient_for(builder, frame, rows, rng)
    weights = [w.copy() for w in start.linear + start.network]
    parts = [part for part in (weights[:2], weights[2:]) if part]

    def gradient_of(index: Any) -> Weights:
        x = flat(inputs[index])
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
