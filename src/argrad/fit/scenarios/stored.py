"""Scenario models as named arrays. They are nested tuples, and a name is the path to a leaf."""

from collections.abc import Iterator, Mapping
from typing import Any, get_type_hints

import numpy as np
from numpy.typing import NDArray

from argrad.errors import InputError
from argrad.fit._forest import Forest
from argrad.fit._model import CHOSEN, Frame
from argrad.fit._rows import Instances
from argrad.fit.scenarios.fitted import FittedScenarios
from argrad.fit.scenarios.forecast import Cells, Forecast
from argrad.fit.scenarios.model import (
    BASELINES,
    POINT,
    SCORES,
    Boosted,
    Joint,
    Newcomers,
    Pooled,
    ScenarioModel,
    Table,
    instance_inputs,
)
from argrad.fit.scenarios.reader import sized
from argrad.problems import TwoStage

Arrays = Mapping[str, NDArray[Any]]
_PREFIXES = dict(zip((CHOSEN, *BASELINES), ("model", "point", "sample", "residual"), strict=True))
_PARTS = {"table": Table, "boosted": Boosted, "pooled": Pooled, "joint": Joint}


def checked_plan(problem: object, header: Mapping[str, Any]) -> TwoStage:
    if not isinstance(problem, TwoStage):
        raise InputError(f"The model predicts scenarios, so it needs a TwoStage, not {problem!r}.")
    return sized(problem, header["shape"], header["items"], header["targets"])


def to_arrays(fitted: FittedScenarios) -> tuple[dict[str, Any], Arrays]:
    """With the kinds of each model's parts, for the header. All share one forecast."""
    models, frame = fitted.models, fitted.frame
    arrays = dict(_leaves("forecast", models[CHOSEN].forecast))
    arrays |= {"features.mean": frame.mean, "features.scale": frame.scale}
    for name, prefix in _PREFIXES.items():
        arrays[f"{prefix}.ranks"] = models[name].ranks
        if models[name].newcomers:
            arrays |= _leaves(f"{prefix}.newcomers", models[name].newcomers)
        for place, part in enumerate(models[name].parts):
            arrays |= _leaves(f"{prefix}.{place}", part)
    kinds = {
        prefix: [type(part).__name__.lower() for part in models[name].parts]
        for name, prefix in _PREFIXES.items()
    }
    return kinds, arrays


def from_arrays(fields: dict[str, Any], arrays: Arrays, one: Instances) -> FittedScenarios:
    """With its other `fields`. Each model must give scenarios for `one` instance."""
    kinds, item = fields["facts"]["scenarios"], np.arange(len(one.x) * one.outputs)
    example = Cells(one.x, 0 * item, item, one.is_shared)
    mean, scale = (_built(np.ndarray, f"features.{x}", arrays) for x in ("mean", "scale"))
    forecast, frame = _built(Forecast, "forecast", arrays), Frame(mean, scale, *np.ones((2, 1)))
    if not frame.mean.shape == frame.scale.shape == example.x.shape[1:]:
        raise ValueError("its columns do not fit its model")
    models = {}
    with np.errstate(all="ignore"):
        at = forecast.locate(example)
        for name, prefix in _PREFIXES.items():
            parts = []
            for place, kind in enumerate(kinds[prefix]):
                inputs = instance_inputs(at, item[None]) if kind == "joint" else at.inputs
                parts.append(_built(_PARTS[kind], f"{prefix}.{place}", arrays, inputs.shape[1]))
            own = forecast.unrounded() if name == POINT else forecast
            newcomers = None
            if f"{prefix}.newcomers.table.kind" in arrays:
                newcomers = _built(Newcomers, f"{prefix}.newcomers", arrays)
            models[name] = ScenarioModel(own, arrays[f"{prefix}.ranks"], tuple(parts), newcomers)
            for cells in example, example._replace(item=item - (newcomers is not None)):
                models[name].scenarios(cells)
    return FittedScenarios(**fields, models=models, standardisation=frame)


def _leaves(prefix: str, value: Any) -> Iterator[tuple[str, NDArray[Any]]]:
    if isinstance(value, tuple):
        for field, own in zip(value._fields, value, strict=True):  # type: ignore[attr-defined]
            yield from _leaves(f"{prefix}.{field}", own)
    else:
        yield prefix, np.asarray(value)


def _built(cls: Any, prefix: str, arrays: Arrays, width: int = 0) -> Any:
    """Trees split on `width` inputs."""
    if not hasattr(cls, "_fields"):
        array = arrays[prefix]
        if array.dtype.kind not in "biuf" or not np.isfinite(array).all():
            raise ValueError(f"{prefix} holds something other than finite numbers")
        return array if array.ndim else array.item()
    hints = get_type_hints(cls).items()
    own = cls(*(_built(hint, f"{prefix}.{field}", arrays, width) for field, hint in hints))
    if isinstance(forest := getattr(own, "forest", None), Forest):
        outputs = len(SCORES) if cls is Boosted else len(forest.roots)
        return own._replace(forest=forest.checked(width, outputs))
    return own
