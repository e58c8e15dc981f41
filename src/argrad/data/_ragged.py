"""The items of a dataset whose instances are a `Batch`: (x, c, w, z, batch) or (x, w, batch)."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from argrad._bridge import Array, Arrays
from argrad._runtime.answers import Integers
from argrad.errors import InputError
from argrad.problems.batch.instances import longer, rounded_up
from argrad.problems.request import Data

if TYPE_CHECKING:
    from argrad.problems import Batch

Lengths: TypeAlias = dict[str, int]  # a number of rows for each level: items, nodes, instances


def check(batch: Batch, features: Any, labels: Data, data: Data) -> None:
    if data:
        raise InputError(f"Pass {next(iter(data))}= when you build the Batch, not to the dataset.")
    for name, x in labels.items():
        if x.shape != batch.shape:
            raise InputError(
                f"{name} has shape {x.shape}, but this Batch has shape {batch.shape}. Pass those "
                "of all instances, flat and end to end."
            )
    rows = {"items": batch.shape[0], "instances": len(batch)}
    if hasattr(batch, "ptr"):
        rows["nodes"] = int(batch.ptr[-1])
    for level, x in (features if isinstance(features, Mapping) else {"items": features}).items():
        if level not in rows or np.shape(x)[:1] != (rows[level],):
            choices = ", ".join([f"{name!r} with {count} rows" for name, count in rows.items()])
            raise InputError(
                f"The features for {level!r} have shape {tuple(np.shape(x))}. Pass a row for each "
                f"cost, or a dict of any of: {choices}."
            )


def select(batch: Batch, arrays: Arrays, index: Any) -> tuple[Any, ...]:
    places = batch._places(index)
    rows = {"items": batch.positions(places), "instances": places}
    if isinstance(arrays[0], dict) and "nodes" in arrays[0]:
        rows["nodes"] = batch.node_positions(places)
    return (*_by_level(arrays, lambda level, x: x.take(rows[level], 0)), batch[places])


def longest(batch: Batch, features: Any, order: Integers, size: int) -> Lengths:
    """What holds each run of `size` instances. Rounded, it seldom changes with the order."""

    def most(counts: Integers) -> int:
        return int(np.add.reduceat(counts[order], np.arange(0, len(order), size)).max(initial=0))

    lengths = {"items": rounded_up(most(batch.sizes)), "instances": min(size, len(order))}
    if isinstance(features, dict) and "nodes" in features:
        lengths["nodes"] = rounded_up(most(np.diff(batch.ptr)) + 1)  # one for the padding's edges
    return lengths


def padded(item: tuple[Any, ...], lengths: Lengths) -> tuple[Any, ...]:
    batch = item[-1].padded(lengths["items"], lengths["instances"])
    return (*_by_level(item[:-1], lambda level, x: longer(x, lengths[level])), batch)


def _by_level(arrays: Arrays, f: Callable[[str, Array], Array]) -> list[Any]:
    x, *labels = arrays
    x = {level: f(level, y) for level, y in x.items()} if isinstance(x, dict) else f("items", x)
    return [x, *map(f, ("items", "items", "instances"), labels)]
