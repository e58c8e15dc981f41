"""Makes any host call of a problem for each instance of a batch."""

from collections import deque
from dataclasses import dataclass
from typing import NamedTuple, cast

import numpy as np

from argrad._bridge import Array, Arrays, HostCall, Output
from argrad._bridge.shapes import Shape
from argrad._runtime.answers import Integers, Status
from argrad.errors import ArgradError, InputError, row_name
from argrad.problems.base import Problem
from argrad.problems.batch.instances import Instances, Traits
from argrad.problems.host_calls import ProblemCall, Solve
from argrad.problems.labels import CheckLabels
from argrad.problems.precision import FLOAT32_INTEGERS
from argrad.problems.request import Data

# The first leaves of every batch, which arithmetic reads. Its kind's own arrays follow.
OFFSETS, IDS, FLOORS, SIGNS = "the offsets", "the segment ids", "the floors", "the signs"
OWN = "the batch's "  # which sets those apart from the data of a call


class Form(NamedTuple):
    """All of a batch that is not an array. `leaves` has each one's name, rank and whether it
    stands for float64, as pairs of int32, which no framework rounds."""

    kind: type[Instances]
    length: int
    traits: Traits
    leaves: tuple[tuple[str, int, bool], ...]

    def instances(self, leaves: Arrays) -> Instances:
        """The host calls of one compiled step bring the same leaves, and share their tables."""
        for form, seen, found in tuple(_latest):
            if form == self and all(map(np.array_equal, seen, leaves)):
                return found
        copies = tuple([np.array(x, order="C") for x in leaves])  # the framework reuses its memory
        _latest.append((self, copies, found := self._built(copies)))
        return found

    def _built(self, leaves: Arrays) -> Instances:
        own = {}
        for (name, rank, is_real), x in zip(self.leaves, leaves, strict=True):
            if x.ndim != rank:
                raise InputError("These batches are stacked. Take one, or map over them.")
            own[name] = x.view(np.float64) if is_real else x
        offsets, size = own.pop(OFFSETS).astype(np.int64), len(own.pop(IDS))
        if offsets[0] or offsets[-1] > size or (offsets[1:] < offsets[:-1]).any():
            raise InputError("The arrays of this Batch were changed, and no longer fit together.")
        arrays = {name.removeprefix(OWN): x for name, x in own.items() if name.startswith(OWN)}
        return self.kind.from_plain(self.traits, offsets, size, arrays)


_latest: deque[tuple[Form, Arrays, Instances]] = deque(maxlen=1)


class Batched(Problem):
    """What a host call needs of a batch. Where it is traced, its leaves are data of the call."""

    _form: Form
    _instances: Instances
    _leaves: dict[str, Array]
    _is_padded = True
    _shared_floor: float | None = None  # if all instances have the same


@dataclass(frozen=True)
class ForEach(HostCall):
    """An output that has a number for each row has one for each instance instead."""

    call: ProblemCall

    def outputs(self, shape: Shape) -> tuple[Output, ...]:
        count = cast(Batched, self.call.problem)._form.length
        return tuple([y._replace(shape=y.shape or (count,)) for y in self.call.outputs(shape)])

    def __call__(self, *arrays: Array) -> Arrays:
        batch, names = cast(Batched, self.call.problem), self._names()
        if OFFSETS not in names:
            return self._on(batch._instances, arrays)
        first, form = 1 + names.index(OFFSETS), batch._form
        last = first + len(form.leaves)
        leaves, rest = arrays[first:last], arrays[:first] + arrays[last:]
        mapped = leaves[0].shape[:-1]  # vmap puts its dimensions before all others
        if not mapped:
            return self._on(form.instances(leaves), rest)
        results, lead = self._empty(arrays[0]), arrays[0].ndim - 1
        ranks = [rank for name, rank in self.call.request.data_ranks if not self._is_leaf(name)]
        ranks = [1, *ranks, *[1] * len(rest)]
        whole = [
            np.broadcast_to(x, arrays[0].shape[:lead] + x.shape[x.ndim - rank :])
            for x, rank in zip(rest, ranks, strict=False)
        ]
        for row in np.ndindex(mapped):
            instances = form.instances(tuple([leaf[row] for leaf in leaves]))
            found = self._on(instances, tuple([x[row] for x in whole]), row)
            for result, part in zip(results, found, strict=True):
                result[row] = part
        return tuple(results)

    def _names(self) -> list[str]:
        return [name for name, _ in self.call.request.data_ranks]

    def _is_leaf(self, name: str) -> bool:
        return any(name == leaf[0] for leaf in cast(Batched, self.call.problem)._form.leaves)

    def _empty(self, x: Array) -> list[Array]:
        return [
            np.zeros(x.shape[:-1] + y.shape, np.int32 if y.integer else x.dtype)
            for y in self.outputs(x.shape[-1:])
        ]

    def _on(self, instances: Instances, arrays: Arrays, outer: Shape = ()) -> Arrays:
        """Solves and checks go to the kernel, and only what that leaves to the problems."""
        call, x, places = self.call, arrays[0], np.arange(len(instances.sizes))
        is_check = type(call) is CheckLabels
        is_info = type(call) is Solve and call.request.purpose == "info"
        if len(arrays) == 1 and x.size and (is_check or type(call) is Solve):
            kernel = instances.checker if is_check else instances.solver
            w, status = kernel.solve(x.reshape(-1, x.shape[-1]))
            results = [w.reshape(x.shape), *(self._empty(x)[1:] if is_info else ())]
            may_be_rounded = instances.traits.has_integers and (abs(w) >= FLOAT32_INTEGERS).any()
            if not may_be_rounded:
                places = np.flatnonzero((status != Status.OPTIMAL.value).any(0))
        else:
            results = self._empty(x)
        if is_info:
            results[1][...] = Status.OPTIMAL
        if len(places) and x.size:
            for group in instances.groups(places):
                for part in group[:, None] if call.mixes_rows else [group]:
                    self._on_group(instances, part, arrays, results, outer)
        return tuple(results)

    def _on_group(
        self, instances: Instances, places: Integers, arrays: Arrays, out: list[Array], outer: Shape
    ) -> None:
        """As the last batch dimension of one problem's call."""
        request, items = self.call.request, instances.positions(places).reshape(len(places), -1)
        names = [name for name in self._names() if not self._is_leaf(name)]
        named: Data = dict(zip(names, arrays[1:], strict=False))
        shapes, given = dict(instances.traits.data), {}
        for name in [name for name in names if name in shapes]:
            x, rank = named.pop(name), len(shapes[name])
            is_per_item = name == "weights"
            taken = x.take(items, -1) if is_per_item else x.take(places, -1 - rank)
            given[name] = np.moveaxis(taken, -2, -2 - rank) if is_per_item else taken
        problem, data = instances.group(places, given)

        def own(x: Array) -> Array:
            return x.take(items, -1).reshape(*x.shape[:-1], len(places), *problem.shape)

        ranks = [(name, len(problem._unwrapped._data_shapes[name])) for name in data]
        ranks += [(name, len(problem.shape)) for name in named]
        call = self.call.on(problem, request._replace(data_ranks=tuple(ranks), has_samples=False))
        rest = map(own, (*named.values(), *arrays[1 + len(names) :]))
        try:
            found = call(own(arrays[0]), *data.values(), *rest)
        except ArgradError as error:
            if error.index:
                row = outer + error.index[: -2 if request.has_samples else -1]
                name, error.index = row_name(error.index), (*row, int(places[error.index[-1]]))
                error.args = (str(error).replace(name, instance_name(error.index), 1),)
            raise
        for result, y, output in zip(out, found, self.call.outputs((1,)), strict=True):
            where = items if output.shape else places
            result[..., where] = y.reshape(result.shape[:-1] + where.shape)


def instance_name(index: Shape) -> str:
    """What a message calls an instance, whose place is the last of the index."""
    return f"instance {index[-1]}" + (f" of {row_name(index[:-1])}" if index[:-1] else "")


@dataclass(frozen=True)
class RefuseInstance(HostCall):
    """Raises for the first instance that is flagged, which stands for {row} in the message."""

    message: str

    def __call__(self, *arrays: Array) -> Arrays:
        if np.count_nonzero(arrays[0]):
            index = tuple(np.argwhere(arrays[0])[0].tolist())
            raise InputError(self.message.replace("{row}", instance_name(index)), index)
        return (np.zeros_like(arrays[0]),)
