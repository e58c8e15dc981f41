"""Takes a job on a two-stage problem from any framework to the host, and its gradients back."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from argrad._bridge import Array, Arrays, HostCall, Output, Rule, backend_of, constant, unify
from argrad._bridge.shapes import Shape, joint_batch, sum_to
from argrad.errors import InputError, check_choice, require
from argrad.problems.columns import arranged, check_same_rows, is_named, is_table, names_of
from argrad.problems.precision import check_held, unrounded
from argrad.problems.request import Data
from argrad.problems.two_stage.hooks import Staged
from argrad.problems.two_stage.jobs import Instances

_ESTIMATOR = " To train on it, use losses.ScoreFunction(plan)(scenarios, outcome)."


class Job(NamedTuple):
    """`names` and `ranks` are those of its arrays; a rank is that of one instance."""

    plan: Staged
    name: str
    on_failure: str
    names: tuple[str, ...]
    ranks: tuple[int, ...]


def run(plan: Staged, job: str, operands: Data, on_failure: str, data: Data) -> Array:
    """The result of `Instances.value`, of the kind of the arguments. An operand may be None."""
    check_choice("on_failure", on_failure, ("raise", "nan", "incumbent"))
    tables = {name: x for name, x in (operands | data).items() if is_table(x)}
    anchor, arrays, ranks = prepared(plan, operands, data)
    for name, x in arrays.items():
        if why := _no_gradient(plan, job, name):
            arrays[name] = constant(name, x, why)
    rule = _Rule(Job(plan, job, on_failure, tuple(arrays), ranks))
    (result,) = backend_of(anchor).with_vjp(rule, anchor, *arrays.values())
    if tables and job in ("solve", "recourse") and type(result) is np.ndarray:
        return _labelled(result, plan.now if job == "solve" else plan.later, tables)
    return result


def regrets(plan: Staged, scenarios: Array, outcome: Array, on_failure: str, data: Data) -> Arrays:
    """For each instance the regret, and the best objective with the outcome known."""
    if "solutions" in data:
        raise InputError("The regret of a two-stage problem takes no solutions. Leave them out.")
    probabilities = data.pop("probabilities", None)
    operands = {"scenarios": scenarios, "probabilities": probabilities, "outcome": outcome}
    both = run(plan.sized(outcome), "regret", operands, on_failure, data)
    return both[..., 0], both[..., 1]


def prepared(plan: Staged, operands: Data, data: Data) -> tuple[Array, Data, tuple[int, ...]]:
    """Zeros with the batch's shape and the result's dtype; the arrays; and their instances' ranks.

    Each array has as many batch dimensions as the batch. None is broadcast, as JAX would copy it.
    """
    operands = {name: x for name, x in operands.items() if x is not None or name != "probabilities"}
    # For callers, such as `regret`, in which `costs` is the outcome.
    data = {"costs" if name == "known_costs" else name: x for name, x in data.items()}
    if any(map(is_named, (*operands.values(), *data.values()))):
        operands, data = _by_position(plan, operands, data)
    for name in [name for name in data if name not in plan._data_names]:
        offer = ", ".join(plan._data_names)
        offer += ", or matrix as a mapping from (constraint, variable)" * ("entries" in offer)
        raise InputError(f"{type(plan).__name__} has no data {name!r}: it takes {offer}.")
    backend, given, known = unify(tuple(operands.values()), tuple(data.values()))
    named = dict(zip((*operands, *data), (*given, *known), strict=True))
    batch, shapes = _shapes(plan, named)
    # Probabilities, lists and whole numbers leave the precision to the others.
    typed = [named[k] for k, x in operands.items() if k != "probabilities" and hasattr(x, "dtype")]
    floats = [x for x in typed if backend.float_dtype(x) == x.dtype] or given
    like = backend.widen(floats[0])
    for other in floats[1:]:
        like = other if other.dtype.itemsize > like.dtype.itemsize else like
    anchor = backend.xp.broadcast_to(backend.xp.zeros_like(like.sum()), batch)
    anchor = backend.stop_gradient(anchor)
    arrays = {
        name: backend_of(x).widen(x)[(None,) * (len(batch) + len(own) - x.ndim) + (...,)]
        for (name, x), own in zip(named.items(), shapes, strict=True)
    }
    return anchor, arrays, tuple([len(own) for own in shapes])


def _shapes(plan: Staged, arrays: Data) -> tuple[Shape, list[Shape]]:
    """That of the batch, and that of one instance in each array."""
    count = 0
    if "scenarios" in arrays:
        shape = tuple(arrays["scenarios"].shape)
        count = shape[-2] if len(shape) > 1 else 0
        if not count or shape[-1:] != plan.shape:
            raise InputError(
                f"scenarios has shape {shape}. Pass (..., S, {plan.shape[0]}): one or more "
                "scenarios, each with a number for each name in plan.uncertain. For a point "
                "forecast, that is forecast[..., None, :]."
            )
        if "outcome" in arrays and shape == tuple(arrays["outcome"].shape):
            raise InputError(
                f"scenarios and outcome both have shape {shape}. For a point forecast of each "
                "outcome pass scenarios[..., None, :], and for scenarios that all instances share, "
                "scenarios[None]."
            )
    operands = {"scenarios": (count, *plan.shape), "probabilities": (count,)}
    operands |= {"outcome": plan.shape, "decision": (len(plan.now),)}
    batch: Shape = ()
    shapes = []
    for name, x in arrays.items():
        shape = tuple(x.shape)
        own = operands[name] if name in operands else plan._data_shape(name, shape, batch)
        lead = shape[: max(len(shape) - len(own), 0)]
        joined = joint_batch(batch, lead) if lead + own == shape else None
        if joined is None:
            each = f"shape {batch + own}" if batch else "batch dimensions in front"
            raise InputError(
                f"{name} has shape {shape}. Pass {each} for one per instance, or {own} for one "
                "shared by the batch."
            )
        batch = joined
        shapes.append(own)
    return batch, shapes


def _by_position(plan: Staged, operands: Data, data: Data) -> tuple[Data, Data]:
    """Tables and mappings as arrays. Where the model has no names, a table goes by position."""
    frames = {name: x for name, x in (operands | data).items() if getattr(x, "ndim", 0) == 2}
    if getattr(operands.get("probabilities"), "ndim", 0) == 1:
        check_same_rows({name: operands[name] for name in ("scenarios", "probabilities")})
    check_same_rows({name: x for name, x in frames.items() if name != "scenarios"})
    for name, x in operands.items():
        names = plan.now if name == "decision" else plan.uncertain
        is_known = plan._is_named[name != "decision"] or set(names_of(x) or ()) == set(names)
        if name != "probabilities" and is_known:
            operands = operands | arranged(names, {name: x})
    pairs = [plan._by_position(name, x) if is_named(x) else (name, x) for name, x in data.items()]
    if len(dict(pairs)) < len(pairs):
        raise InputError("Pass matrix or entries, not both.")
    return operands, dict(pairs)


def _labelled(x: Array, names: tuple[str, ...], tables: Data) -> Array:
    """If pandas came in, it goes out, with the index of a table with a row for each instance."""
    ours = {name: table for name, table in tables.items() if hasattr(table, "iloc")}
    if not ours or x.ndim > 2:
        return x
    pd = require("pandas", "tables")
    if x.ndim == 1:
        return pd.Series(x, list(names))
    frames = [t for name, t in ours.items() if name != "scenarios" and t.shape[:-1] == x.shape[:1]]
    return pd.DataFrame(x, frames[0].index if frames else None, list(names))


def _no_gradient(plan: Staged, job: str, name: str) -> str:
    """Why there is none, if so."""
    if job == "recourse":
        return " Differentiate the objective instead."
    if plan._has_integers[1] or (plan._has_integers[0] and job != "objective"):
        return " With integer variables the result moves in steps." + _ESTIMATOR
    if job != "objective" and name in plan._flat_in and (job, name) != ("regret", "costs"):
        why = f" The decision is piecewise constant in these {name}."
        return why + _ESTIMATOR * (name == "scenarios")
    return ""


def _instances(job: Job, anchor: Array, arrays: Arrays) -> Instances:
    flat, batch = {}, anchor.shape
    for name, rank, x in zip(job.names, job.ranks, arrays, strict=True):
        own = x.shape[x.ndim - rank :]
        if name in job.plan._data_names and x.dtype == np.float32:
            x = unrounded(x, getattr(job.plan, name))
        x = x if x.shape == batch + own else np.broadcast_to(x, batch + own)
        flat[name] = x.reshape(anchor.size, *own)
    return Instances(job.plan, job.on_failure, batch, flat)


@dataclass(frozen=True)
class _Value(HostCall):
    job: Job

    rank = 0

    def outputs(self, shape: Shape) -> tuple[Output, ...]:
        plan = self.job.plan
        shapes = {"solve": (len(plan.now),), "recourse": (len(plan.later),), "regret": (2,)}
        return (Output(shapes.get(self.job.name, ())),)

    def __call__(self, *arrays: Array) -> Arrays:
        anchor, job = arrays[0], self.job
        shape = anchor.shape + self.outputs(())[0].shape
        if not anchor.size:
            return (np.zeros(shape, anchor.dtype),)
        result = _instances(job, anchor, arrays[1:]).value(job.name).reshape(shape)
        if anchor.itemsize < 8 and job.name == "solve" and job.plan._has_integers[0]:
            check_held(anchor.dtype.name, result, True, 1)
        return (np.array(result, anchor.dtype, order="C"),)


@dataclass(frozen=True)
class _Gradients(HostCall):
    """Takes the upstream gradient last. It solves again, since a framework would round a basis."""

    job: Job
    wanted: tuple[tuple[str, Shape], ...]  # each with its shape for one instance

    rank = 0

    def outputs(self, shape: Shape) -> tuple[Output, ...]:
        return tuple([Output(tuple(own)) for _, own in self.wanted])

    def __call__(self, *arrays: Array) -> Arrays:
        anchor, job, found = arrays[0], self.job, {}
        if anchor.size:
            own = _Value(job).outputs(())[0].shape
            upstream = np.broadcast_to(arrays[-1], anchor.shape + own).astype(np.float64)
            instances, names = _instances(job, anchor, arrays[1:-1]), set(dict(self.wanted))
            found = instances.gradients(job.name, upstream.reshape(anchor.size, *own), names)
        return tuple(
            np.array(found[name], anchor.dtype, order="C").reshape(anchor.shape + own)
            if name in found
            else np.zeros(anchor.shape + own, anchor.dtype)
            for name, own in self.wanted
        )


@dataclass(frozen=True)
class _Rule(Rule):
    """Its first input stands for the batch, as `prepared` gives it."""

    job: Job

    needs_result = False

    def forward(self, *inputs: Array) -> Arrays:
        return backend_of(inputs[0]).call_host(_Value(self.job), *inputs)

    def backward(
        self, upstream: Array, inputs: Arrays, outputs: Arrays, wanted: tuple[bool, ...]
    ) -> Arrays:
        job, backend = self.job, backend_of(upstream)
        places = [at for at in range(1, len(inputs)) if wanted[at]]
        shapes = [tuple(inputs[at].shape[inputs[at].ndim - job.ranks[at - 1] :]) for at in places]
        named = tuple(zip([job.names[at - 1] for at in places], shapes, strict=True))
        found = backend.call_host(_Gradients(job, named), *inputs, upstream)
        gradients: list[Array] = [None] * len(inputs)
        for at, d in zip(places, found, strict=True):
            gradients[at] = backend.cast(sum_to(d, inputs[at].shape), inputs[at].dtype)
        return tuple(gradients)
