"""From the arguments of `fit` and `decide` to the instances of a two-stage problem."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from argrad._runtime.answers import Floats, Integers
from argrad._runtime.files import PathLike
from argrad._tables.names import places_of
from argrad.errors import InputError
from argrad.fit._columns import Column
from argrad.fit._groups import Groups, Layout, item_names
from argrad.fit._reader import Arguments, Reader, id_columns, looked_up
from argrad.fit._rows import Instances, Rows, checked_weights, numbers
from argrad.fit.scenarios.outcomes import Outcomes
from argrad.problems import Newsvendor, TwoStage
from argrad.problems.columns import arranged, names_of
from argrad.problems.two_stage.calls import prepared


@dataclass(frozen=True, kw_only=True)
class OutcomeReader(Reader):
    """A newsvendor of any size takes that of `y`. With `groups`, its products may come and go."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "problem", sized(self.plan, self.shape, self.items, self.targets))

    @property
    def plan(self) -> TwoStage:
        return cast(TwoStage, self.problem)

    @classmethod
    def learn(
        cls, problem: Any, X: Any, given: Arguments, checkpoint: PathLike | None = None
    ) -> tuple[Reader, Rows, Layout]:
        y = _outcomes(looked_up(X, given))
        if problem.uncertain or given.get("groups") is not None:
            return super().learn(problem, X, given)
        plan = problem.sized(y if np.ndim(y) > 1 else np.empty(1))
        reader, rows, layout = super().learn(plan, X, given)
        return replace(reader, items=list(plan.uncertain), targets=_names(plan)), rows, layout

    @classmethod
    def _items(cls, problem: Any, ids: list[Column], rows: int) -> list[str] | None:
        if not problem.uncertain:
            return item_names(ids, rows)[1]
        return _names(problem) or super()._items(problem, ids, rows)

    def read(self, X: Any, given: Arguments, *, solves: bool = True) -> tuple[Outcomes, Layout]:
        given = self._completed(X, given, solves)
        instances, layout = super().read(X, given, solves=solves)
        y = np.where(self.offered(layout.shape, given), np.nan, np.inf)
        return self._labelled(instances, layout, y, given), layout

    def _rows(
        self, X: Any, x: Floats, groups: Groups | None, given: Arguments, checkpoint: object
    ) -> tuple[Outcomes, Layout]:
        y = _outcomes(given)
        y = numbers("y", y if groups else self._in_order(y), np.nan, np.inf).astype(float)
        if not self.plan.uncertain and y.shape == (len(x),):
            given = given | {"offered": ~np.isinf(y)}
        instances, layout = self._instances(X, x, groups, given)
        if not len(instances):
            raise InputError("X has no rows. Pass at least one instance.")
        if layout.shape not in (y.shape, (*y.shape, 1)):
            raise InputError(
                f"y has shape {y.shape}, but X has {len(instances)} instances of {self.plan!r}. "
                f"Pass shape {layout.shape}."
            )
        return self._labelled(instances, layout, y, given), layout

    def _in_order(self, y: Any) -> Any:
        names = _names(self.plan)
        if names and self.targets not in (None, names) and names_of(y) is None:
            raise InputError(
                "y has no column names, and those that fit was given are in another order than "
                "problem.uncertain, so y could be in either. Pass a DataFrame, as to fit."
            )
        return arranged(names or self.targets, {"y": y})["y"] if np.ndim(y) > 1 else y

    def _instances(
        self, X: Any, x: Floats, groups: Groups | None, given: Arguments, *, solves: bool = True
    ) -> tuple[Instances, Layout]:
        return super()._instances(X, x, groups, given, solves=False)  # which builds no Batch

    def _labelled(self, own: Instances, layout: Layout, y: Floats, given: Arguments) -> Outcomes:
        y, plan = layout.gathered(y.ravel(), np.inf), self.plan
        if (is_absent := np.isinf(y)).any() and not isinstance(plan, Newsvendor):
            instance, item = divmod(int(is_absent.argmax()), plan.shape[0])
            with layout.naming():
                raise InputError(
                    f"Instance {instance} lacks {plan.uncertain[item]}, or it is infinite. Only a "
                    "Newsvendor can leave an item out: pass its row, with NaN if it is unknown.",
                    (instance,),
                )
        weights = layout.per_instance("sample_weight", given.get("sample_weight"))
        parts = own.parts
        parts["data"], parts["per_cell"] = self._known(own, given)
        return Outcomes(
            **parts,
            costs=own.flat(y),
            solutions=own.flat(y),
            weights=checked_weights(weights, len(own)) if len(own) else np.zeros(0),
            item=own.flat(self._places(layout, given, len(y))),
            catalogue=max(len(plan.uncertain or self.items or ()), 1),
        )

    def _places(self, layout: Layout, given: Arguments, cells: int) -> Integers:
        if self.plan.uncertain:
            return np.arange(cells) % self.plan.shape[0]
        if self.items is None:
            return np.zeros(cells, np.int64)
        codes, names = item_names(id_columns(given["items"]), layout.shape[0])
        return layout.gathered(places_of(names, self.items)[codes])

    def _known(self, own: Instances, given: Arguments) -> tuple[Arguments, Arguments]:
        """The problem's data, as arrays with a row for each instance, and for each cell."""
        plan, data, per_cell = self.plan, dict(own.data), {}
        for name in {"underage", "overage", "weights"} & set(() if plan.uncertain else data):
            values = numbers(name, data.pop(name))
            if isinstance(given[name], Mapping):
                values = values.repeat(own.sizes)
            if values.shape not in ((1,), (len(own.x),)):
                raise InputError(f"{name} has shape {values.shape}. Pass one for each row of X.")
            per_cell[name] = np.broadcast_to(values, len(own.x))
        outcome = np.broadcast_to(0.0, (len(own), len(plan.uncertain) or 1))
        anchor, arrays, _ = prepared(plan.sized(outcome), {"outcome": outcome}, data)
        if anchor.shape != (len(own),):
            raise InputError(
                f"Pass {', '.join(data)} for each of the {len(own)} instances, or once."
            )
        del arrays["outcome"]
        return {
            x: np.broadcast_to(a, anchor.shape + a.shape[1:]) for x, a in arrays.items()
        }, per_cell


def sized(
    plan: TwoStage, shape: Sequence[int], items: list[str] | None, targets: list[str] | None
) -> TwoStage:
    """A newsvendor of any size, with the products that a reader with these fields has learned."""
    if plan.uncertain or not items or shape[0] < 0:
        return plan
    if targets:
        arguments: list[Any] = [*plan._arguments[:-1], targets]
        return Newsvendor(*arguments)
    return plan.sized(np.empty(len(items)))


def _names(plan: TwoStage) -> list[str] | None:
    """Of an outcome's entries, if they are the user's own."""
    return list(plan.uncertain) if plan._is_named[1] else None


def _outcomes(given: Arguments) -> Any:
    if given.get("y") is None or given.get("solutions") is not None:
        raise InputError(
            "A two-stage problem is learned from its outcomes. Pass those as y, alone."
        )
    return given["y"]
