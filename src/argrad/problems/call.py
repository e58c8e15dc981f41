"""Checks the arrays of a call, and brings them to one framework, dtype and batch shape."""

from typing import NamedTuple

import numpy as np

from argrad._bridge import Array, Arrays, Backend, DType, backend_of, constant, namespace, unify
from argrad._bridge.shapes import Shape, joint_batch
from argrad.errors import InputError, check_choice
from argrad.problems.columns import Labels, by_name, is_named
from argrad.problems.host_calls import CheckHeld
from argrad.problems.minimizer import Minimizer, minimizer_of
from argrad.problems.precision import FLOAT32_INTEGERS, holds, name_of
from argrad.problems.request import EVERY_ROW, Data
from argrad.problems.solvable import Solvable

DATA_HINT = (
    " Per-instance data has an exact gradient through solve, decide and layers.Regularized of a "
    "MILP without integers. Elsewhere, learn it with losses.ScoreFunction(predicts=...)."
)
_STACK_HINT = " To get one, pass a single array, and not a list of them."


class Call(NamedTuple):
    backend: Backend
    dtype: DType  # of the results
    operands: Arrays  # all float32, or all float64
    solve: Minimizer
    labels: Labels | None = None  # if the first operand was a table, matched to the problem's names

    def labelled(self, x: Array) -> Array:
        """A result with an entry for each variable, as a table if the caller passed one."""
        return x if self.labels is None or self.backend.xp is not np else self.labels.on(x)

    def decision(self, w: Array) -> Array:
        """Solutions in the dtype of the results, unless the bounds ask for a wider one."""
        problem = self.solve.problem
        if w.dtype == self.dtype or not holds(self.dtype, self.solve.largest()):
            return self.labelled(w)
        if not problem._has_known_bounds:
            (zeros,) = self.backend.call_host(CheckHeld(problem, EVERY_ROW, name_of(self.dtype)), w)
            w = w + zeros[(..., *[None] * len(problem.shape))]  # or a compiler drops the call
        return self.labelled(self.backend.cast(w, self.dtype))

    def gradient(self, d: Array, pred: Array) -> Array:
        """For `pred` as it was given: rows that shared it add up."""
        if (
            self.solve.data
            and (shape := tuple(backend_of(pred).as_array(pred, d).shape)) != d.shape
        ):
            padded = (1,) * (d.ndim - len(shape)) + shape
            d = d.sum(tuple([axis for axis, side in enumerate(padded) if side == 1])).reshape(shape)
        return self.labelled(self.backend.cast(d, self.dtype))


def prepare(
    problem: Solvable, operands: Data, on_failure: str, data: Data, learns: tuple[str, ...] = ()
) -> Call:
    """Each of `operands` is a batch of the problem's shape.

    Only the first may need a gradient, and the data that the caller `learns`.
    """
    names, given = tuple(operands), tuple(operands.values())
    for place in range(1, len(given)):
        if type(given[place]) is not np.ndarray:
            given = (*given[:place], constant(names[place], given[place]), *given[place + 1 :])
    is_usual = on_failure == "raise" and not data and problem._largest <= FLOAT32_INTEGERS
    if is_usual and _are_ready(given, problem.shape) and not problem._traced:
        x = given[0]
        given = (backend := backend_of(x)).aligned(given, x.ndim - len(problem.shape))
        return Call(backend, x.dtype, given, minimizer_of(problem, x))
    check_choice("on_failure", on_failure, ("raise", "nan", "incumbent"))
    labels = None
    if "matrix" in data or any(map(is_named, (*given, *data.values()))):
        matched, data, labels = by_name(problem, dict(zip(names, given, strict=True)), data)
        given = tuple(matched.values())
    held = tuple([_held(name, value, learns) for name, value in data.items()])
    backend, arrays, data_arrays = unify(given, held + problem._traced)
    rank, first = len(problem.shape), tuple(arrays[0].shape)
    if problem._is_template:
        raise InputError(
            f"{problem!r} is a template. Give it instances with Batch.from_offsets(template, "
            "offsets), or build it with its items."
        )
    if first[-rank:] != problem.shape:
        what = "this Batch" if problem._is_batch else "an instance of this problem"
        raise InputError(
            f"{names[0]} has shape {first}, but {what} has shape {problem.shape}. Pass that shape, "
            "after any batch dimensions."
        )
    named = dict(zip(data, data_arrays, strict=False))
    shapes = [problem._data_shape(name, tuple(x.shape), first[:-rank]) for name, x in named.items()]
    of_data = _batch_of_data(named, shapes, first[:-rank])
    batch = joint_batch(first[:-rank], of_data) or ()
    for name, own in zip(names, [tuple(x.shape) for x in arrays], strict=True):
        may_differ = bool(of_data) and own[-rank:] == problem.shape
        if own != first and not (may_differ and joint_batch(own[:-rank], of_data) == batch):
            raise InputError(
                f"{name} has shape {own}, but {names[0]} has shape {first}. They must be equal: "
                "nothing is broadcast, except against per-instance data."
            )
    ranks = tuple([(name, len(own)) for name, own in zip(data, shapes, strict=True)])
    batched = tuple(
        [_broadcast(x, batch + own) for x, own in zip(named.values(), shapes, strict=True)]
    )
    solve = minimizer_of(problem, arrays[0], on_failure, ranks, batched)
    wide = [_widened(*pair, rank) for pair in zip(names, arrays, strict=True)]
    # Predicted and true costs keep their precision; solutions do not add any.
    common = wide[0 if len(wide) == 1 or wide[0].dtype.itemsize == 8 else 1].dtype
    if common.itemsize < 8 and problem._integers is not None and solve.largest() > FLOAT32_INTEGERS:
        common = backend.widest(wide[0])
    full = [_broadcast(backend.cast(x, common), batch + problem.shape) for x in wide]
    ready = backend.aligned((*full, *batched), len(batch))[: len(full)]
    return Call(backend, backend.float_dtype(arrays[0]), ready, solve, labels)


def _held(name: str, value: Array, learns: tuple[str, ...]) -> Array:
    if isinstance(value, str):
        raise InputError(f"{name} is no option of this call, and as data {value!r} is no number.")
    if name in learns and backend_of(value).xp is not np:
        return value
    return constant(name, value, _STACK_HINT if name in learns else DATA_HINT)


def for_rows(problem: Solvable, name: str, x: Array, data: Data) -> Minimizer:
    """For the instances of a dataset, to which the data must not add any."""
    _, _, (broadcast,), solve, _ = prepare(problem, {name: x}, "raise", data)
    if broadcast.shape != x.shape:
        raise InputError(
            f"{name} has {len(x)} row, but the per-instance data has {len(broadcast)}. Pass a row "
            "of each for each instance."
        )
    return solve


def _are_ready(arrays: Arrays, shape: Shape) -> bool:
    """The usual training step, whose arrays need nothing done to them."""
    x = arrays[0]
    if not backend_of(x).is_wide(x) or x.shape[-len(shape) :] != shape:
        return False
    for other in arrays[1:]:
        if type(other) is not type(x) or other.dtype != x.dtype or other.shape != x.shape:
            return False
    return True


def _batch_of_data(data: Data, shapes: list[Shape], of_costs: Shape) -> Shape:
    """What the batch dimensions of the data broadcast to. `shapes` are those of one instance."""
    batch: Shape = ()
    for (name, x), own in zip(data.items(), shapes, strict=True):
        shape = tuple(x.shape)
        lead = shape[: max(len(shape) - len(own), 0)]
        joined = joint_batch(batch, lead) if lead + own == shape else None
        is_lone_row = set(lead) == {1} and bool(of_costs) and lead != of_costs  # likely a slip
        if joined is None or joint_batch(of_costs, joined) is None or is_lone_row:
            known = joint_batch(of_costs, batch)
            each = f"shape {known + own}" if known else "batch dimensions in front"
            raise InputError(
                f"{name} has shape {shape}. Pass {each} for one per instance, or {own} for one "
                "shared by the batch."
            )
        batch = joined
    return batch


def _broadcast(x: Array, shape: Shape) -> Array:
    """Only if need be, since it costs more than a small solve."""
    return x if x.shape == shape else namespace(x).broadcast_to(x, shape)


def _widened(name: str, x: Array, rank: int) -> Array:
    """Integer costs are exact. Where there is no float64, float32 must not change them."""
    backend = backend_of(x)
    wide = backend.widen(x)
    if wide.dtype.itemsize == 8 or backend.float_dtype(x) == x.dtype or x.dtype.itemsize < 4:
        return wide
    message = (
        f"{name}: {{row}} has an integer that float32 cannot hold, and here there is no float64. "
        "Cast it to float32 if rounding will do, or use the CPU (in JAX, with jax_enable_x64)."
    )
    faults = (backend.cast(wide, x.dtype) != x).sum(tuple(range(-rank, 0))) > 0
    return backend.refuse(wide, faults, message)
