"""A model as named arrays, and back. What comes back is checked before anything runs on it."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from argrad.fit._forest import Forest
from argrad.fit._model import Frame, Model


def to_arrays(prefix: str, model: Model) -> dict[str, Any]:
    arrays = model.frame._asdict() | (model.forest._asdict() if model.forest else {})
    arrays |= {f"weights{i}": array for i, array in enumerate(model.linear + model.network)}
    return {f"{prefix}.{name}": np.asarray(array) for name, array in arrays.items()}


def from_arrays(prefix: str, arrays: Mapping[str, Any], example: Any, size: int) -> Model:
    """The model must turn the features `example` of one instance into `size` costs."""
    own = {
        name.removeprefix(f"{prefix}."): array
        for name, array in arrays.items()
        if name.startswith(f"{prefix}.")
    }
    if not all(a.dtype.kind in "biuf" and np.isfinite(a).all() for a in own.values()):
        raise ValueError(f"the {prefix} holds something other than finite numbers")
    frame = Frame(*(own[name] if own[name].ndim else own[name].item() for name in Frame._fields))
    weights = [own[f"weights{i}"] for i in range(sum(x.startswith("weights") for x in own))]
    forest = None
    if "roots" in own:
        forest = Forest(*map(own.__getitem__, Forest._fields))
        forest = forest.checked(frame.width, len(frame.center))
    model = Model(frame, weights[:2], weights[2:], forest)
    with np.errstate(all="ignore"):
        if not frame.power > 0 or model.predict(example).shape != (1, size):
            raise ValueError(f"the {prefix} does not fit its problem")
    return model
