"""Ordering many products before their demand is known."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Self

import numpy as np

from argrad._bridge import Array, build_untraced
from argrad._runtime.answers import Answers, Floats, Integers, Status
from argrad.errors import InputError
from argrad.problems.base import check_shape, frozen_copy
from argrad.problems.columns import arranged, completed, names_of
from argrad.problems.names import Names
from argrad.problems.request import Data
from argrad.problems.two_stage.batches import Valued
from argrad.problems.two_stage.plan import TwoStage
from argrad.solvers.two_stage.newsvendor.solver import Instances, pull_back, solve

_TOLERANCE = 1e-6  # of a decision that is given to `objective`, which may be float32


class Newsvendor(TwoStage):
    """Order each product now; then pay for the demand that is not met, and for what is left over.

    An outcome is the demand and a decision the orders, both (..., products). Orders are 0 or more,
    with weights @ orders <= capacity. A number stands for all products; if there are only such, the
    plan serves any number of products. Data: `underage`, `overage`, `weights`, `capacity`.

    Args:
        underage: The cost of each unit short: a number, or (products,).
        overage: The cost of each unit left over: a number, or (products,).
        weights: What a unit takes of each capacity: (products,) or (resources, products), not
            negative. By default 1.
        capacity: A number, or (resources,). By default there is none.
        integer: Whether orders are whole units.
        names: A name for each product. By default the labels of any Series or DataFrame above.

    Example:
        >>> demand = [[10, 4], [20, 6], [30, 8]]
        >>> ag.problems.Newsvendor(underage=9, overage=1).solve(demand)
        array([30.,  8.])
        >>> plan = ag.problems.Newsvendor([9, 5], 1, capacity=25)
        >>> plan.solve(demand), plan.objective([20, 5], [22, 4])
        (array([20.,  5.]), array(19.))
    """

    underage: Floats
    overage: Floats
    weights: Floats
    capacity: Floats
    integer: bool
    names: tuple[str, ...] | None
    _data_names = ("underage", "overage", "weights", "capacity")
    _flat_in = ("probabilities", "underage", "overage")

    def __init__(
        self,
        underage: Array,
        overage: Array,
        weights: Array = None,
        capacity: Array = None,
        integer: bool = False,
        names: Sequence[str] | None = None,
    ) -> None:
        if not isinstance(integer, bool | np.bool_):
            raise InputError(f"integer must be True or False, not {integer!r}.")
        if capacity is None and weights is not None:
            raise InputError(
                "weights need a capacity. If each instance has its own, pass capacity=np.inf here "
                "and the real ones to solve(capacity=...)."
            )
        weights = 1 if weights is None else weights
        given = {"underage": underage, "overage": overage, "weights": weights}
        names = next(filter(None, map(names_of, given.values())), None) if names is None else names
        names = None if names is None else tuple(map(str, names))
        data = {name: frozen_copy(x) for name, x in arranged(names, given).items()}
        if np.ndim(weights) == 2 and (rows := names_of(getattr(weights, "T", None))):
            capacity = arranged(rows, {"capacity": capacity})["capacity"]
        data["capacity"] = frozen_copy(np.inf if capacity is None else capacity)
        shape = _products(data, names)
        resources = data["weights"].shape[:-1]
        shapes = (shape, shape, resources + shape, resources)
        data["capacity"] = data["capacity"].squeeze()
        data = {
            name: frozen_copy(np.broadcast_to(x, own))
            for (name, x), own in zip(data.items(), shapes, strict=True)
        }
        if fault := _fault(data):
            raise InputError(f"The newsvendor {fault}")
        now, short, left, uncertain = (
            tuple(f"{kind}_{name}" for name in names or range(sum(shape)))
            for kind in ("order", "shortage", "surplus", "demand")
        )
        self._define(
            *((*data.values(), bool(integer), names), shape or (-1,), "min"),
            now=names or now,
            later=short + left,
            uncertain=names or uncertain,
            cvar=None,
            integer=bool(integer),
            names=names,
            _has_integers=(bool(integer), False),
            _is_named=(names is not None,) * 2,
            **data,
        )

    def sized(self, outcome: Array) -> Self:
        """This plan for outcomes like these, if it has no number of products yet.

        Args:
            outcome: Demand or scenarios, (..., products). A table gives the products their names.

        Example:
            >>> ag.problems.Newsvendor(9, 1).sized([4, 7]).now
            ('order_0', 'order_1')
        """
        if self.now:
            return self
        names, shape = names_of(outcome), np.shape(outcome)
        if not shape:
            raise InputError(f"Demand needs an axis of products: pass [{outcome}] for one.")
        return build_untraced(_sized, self, shape[-1], names and tuple(names))  # type: ignore[return-value]

    def _all(self, data: Data) -> list[Floats]:
        """The prices, weights and capacity, with an axis of rows, and one of resources."""
        underage, overage, weights, capacity = (
            data[name] if name in data else getattr(self, name)[None] for name in self._data_names
        )
        if not self.capacity.ndim:
            weights, capacity = weights[:, None], capacity[:, None]
        return [underage, overage, weights, capacity]

    def _solved(
        self, scenarios: Floats, probabilities: Floats, data: Data
    ) -> tuple[Instances, Answers, Integers]:
        invalid = _invalid(data, len(scenarios))
        if invalid.any():
            data = {name: np.where(invalid, 1, x.T).T for name, x in data.items()}
        instances = Instances(scenarios, probabilities, *self._all(data))
        answers, bases = solve(instances, len(scenarios), self.integer)
        return instances, _refuse(answers, invalid), bases

    def _first_stage(self, scenarios: Floats, probabilities: Floats, data: Data) -> Answers:
        return self._solved(scenarios, probabilities, data)[1]

    def _pullback(
        self,
        upstream: Floats,
        decision: Floats,
        scenarios: Floats,
        probabilities: Floats,
        data: Data,
    ) -> Data:
        instances, answers, bases = self._solved(scenarios, probabilities, data)
        d = pull_back(upstream, instances, answers.solutions, bases)
        given = data | {"scenarios": scenarios}
        return {name: d[name].reshape(x.shape) for name, x in given.items() if name in d}

    def _recourse(
        self, decision: Floats, outcome: Floats, data: Data, with_gradients: bool = False
    ) -> Valued:
        underage, overage, weights, capacity = self._all(data)
        excess = np.subtract(decision, outcome, dtype=np.float64)
        short, left = np.maximum(-excess, 0), np.maximum(excess, 0)
        values = (underage * short + overage * left).sum(1)
        answers = Answers(np.empty((len(values), 0)))
        answers.solutions, answers.status[:] = np.hstack([short, left]), Status.OPTIMAL
        invalid = self._faults(decision, weights, capacity).any(1) | _invalid(data, len(values))
        values[invalid] = np.nan
        _refuse(answers, invalid)
        if not with_gradients:
            return Valued(values, answers, {})
        slope = overage * (excess > 0) - underage * (excess < 0)
        slopes = {"decision": slope, "outcome": -slope, "underage": short, "overage": left}
        return Valued(values, answers, slopes)

    def _faults(self, decision: Floats, weights: Floats, capacity: Floats) -> Array:
        """Which orders are negative or not whole, and then which capacities they exceed."""
        is_bad = decision < -_TOLERANCE
        if self.integer:
            is_bad |= abs(decision - np.rint(decision)) > _TOLERANCE
        loads = (weights * decision[:, None]).sum(2)
        return np.hstack([is_bad, loads > capacity * (1 + _TOLERANCE)])

    def _explain_solve(
        self, status: Status, scenarios: Floats, probabilities: Floats, data: Data
    ) -> str:
        return _fault(data) or self._explain(status, data)

    def _explain_objective(
        self, status: Status, decision: Floats, outcome: Floats, data: Data
    ) -> str:
        if fault := _fault(data):
            return fault
        weights, capacity = self._all({name: x[None] for name, x in data.items()})[2:]
        at = int(self._faults(decision[None], weights, capacity).argmax())
        if (row := at - len(decision)) < 0:
            kind = "an integer, " * self.integer
            fault = f"{self.now[at]} = {decision[at]:.9g}, which must be {kind}0 or more"
        else:
            load, name = weights[0, row] @ decision, "capacity" + f"[{row}]" * self.capacity.ndim
            fault = f"a load of {load:.9g}, where {name} is {capacity[0, row]:.9g}"
        return (
            f"has a decision with {fault}. Pass a feasible decision, as solve gives for the same "
            "data."
        )

    def _by_position(self, name: str, x: Array) -> tuple[str, Array]:
        if name not in self._data_names:
            return name, x
        rows = getattr(x, "T", None) if name == "weights" else x if name == "capacity" else None
        if (self.capacity.size > 1 and names_of(rows)) or (
            isinstance(x, Mapping) and (name == "capacity" or getattr(self, name).ndim > 1)
        ):
            raise InputError(
                f"{name} is given by name, but a plan's capacities have no names. Pass an array, "
                "in the order of plan.capacity."
            )
        if isinstance(x, Mapping):
            products = Names(self.names or self.uncertain, "product")
            return name, completed(name, x, [*map(products.place, x)], getattr(self, name))
        # A Series of weights or prices is by product; one of capacities is by instance.
        return name, x if name == "capacity" else arranged(self.names, {name: x})[name]

    def __repr__(self) -> str:
        count = f"{len(self.now) or 'any number of'} product{'s' * (len(self.now) != 1)}"
        limits = int(np.isfinite(self.capacity).sum())
        return (
            f"<Newsvendor: {count}{' in whole units' * self.integer}, with {limits or 'no'} "
            f"capacit{'ies' if limits > 1 else 'y'}>"
        )


@lru_cache(maxsize=256)  # which also keeps a plan alive for the graphs that call it
def _sized(plan: Newsvendor, size: int, names: tuple[str, ...] | None) -> Newsvendor:
    underage = np.full(check_shape(size), plan.underage)
    return type(plan)(underage, plan.overage, plan.weights, plan.capacity, plan.integer, names)


def _products(data: Data, names: tuple[str, ...] | None) -> tuple[int, ...]:
    """The shape of an outcome, or () if every argument is a number."""
    underage, overage, weights, capacity = data.values()
    shapes = {underage.shape, overage.shape, weights.shape[-1:]} - {()}
    shapes |= set() if names is None else {(len(names),)}
    if len(shapes) > 1 or underage.ndim > 1 or overage.ndim > 1 or weights.ndim > 2:
        raise InputError(
            "underage and overage must be numbers or (products,), and weights (products,) or "
            f"(resources, products), not {underage.shape}, {overage.shape} and {weights.shape}"
            f"{'' if names is None else f' for {len(names)} names'}. Numbers that differ by "
            "instance go to solve."
        )
    if capacity.size != 1 and capacity.shape != weights.shape[:-1]:
        raise InputError(
            f"weights of shape {weights.shape} need a capacity of shape {weights.shape[:-1]}, not "
            f"{capacity.shape}. Capacities that differ by instance go to solve(capacity=...)."
        )
    if names is not None and len(set(names)) < len(names):
        raise InputError(f"Two products are named {max(names, key=names.count)!r}. Rename one.")
    return check_shape(shapes.pop()) if shapes else ()


def _is_valid(name: str, x: Floats) -> Array:
    return (x >= 0) & ((x < np.inf) | (name == "capacity"))


def _invalid(data: Data, rows: int) -> Array:
    invalid = np.zeros(rows, bool)
    for name, x in data.items():
        invalid |= ~_is_valid(name, x).all(tuple(range(1, x.ndim)))
    return invalid


def _fault(data: Data) -> str:
    for name, x in data.items():
        for place in np.argwhere(~_is_valid(name, np.asarray(x))):
            where = f" at {place.tolist()}" if len(place) else ""
            rule = "0 or more" if name == "capacity" else "finite, and 0 or more"
            return f"has {x[tuple(place)]} in {name}{where}, which must be {rule}."
    return ""


def _refuse(answers: Answers, rows: Array) -> Answers:
    if rows.any():
        answers.status[rows], answers.solutions[rows] = Status.INVALID_DATA, np.nan
        answers.all_optimal = False
    return answers
