"""A problem that is another one, solved in another way."""

from typing import Any

from argrad._bridge.shapes import Shape
from argrad._runtime.answers import Answers, Floats, Integers, Status
from argrad.errors import InputError
from argrad.problems.base import Problem, check_problem
from argrad.problems.request import Data

_SHARED = (
    *("cost_floor", "_integers", "_largest", "_has_known_bounds", "_has_fixed", "_is_exact"),
    "_is_template",
)


class Wrapper(Problem):
    """Takes all but `_serve` from `problem`, public attributes included."""

    problem: Problem
    _is_plain_data = False

    def _wrap(self, problem: Problem, **attributes: object) -> None:
        check_problem(problem)
        if problem._is_batch:
            name = type(self).__name__
            raise InputError(
                f"A {name} wraps one problem. For a Batch, wrap each of its own: "
                f"Batch([{name}(problem, ...) for problem in batch])."
            )
        attributes.update({name: getattr(problem, name) for name in _SHARED}, problem=problem)
        self._define((), problem.shape, problem.sense, **attributes)

    @property
    def _unwrapped(self) -> Problem:
        return innermost(self)

    def _largest_with(self, data: Data) -> float:
        return self.problem._largest_with(data)

    def _explain(self, status: Status, data: Data) -> str:
        return self.problem._explain(status, data)

    def _fixed_part(self, w: Floats, data: Data) -> Floats:
        return self.problem._fixed_part(w, data)

    def _data_shape(self, name: str, shape: Shape, batch: Shape) -> Shape:
        return self.problem._data_shape(name, shape, batch)

    @property
    def _has_constant_sum(self) -> bool | None:
        return self.problem._has_constant_sum

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "problem":
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        return getattr(self.problem, name)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {self.problem!r}>"


def innermost(problem: Problem) -> Problem:
    return innermost(problem.problem) if isinstance(problem, Wrapper) else problem


def fill(answers: Answers, rows: Integers | range, part: Answers) -> None:
    """Put in the answers for some of the rows."""
    answers.solutions[rows], answers.status[rows] = part.solutions, part.status
    answers.all_optimal &= part.all_optimal
    answers.gaps.update({int(rows[row]): gap for row, gap in part.gaps.items()})
    answers.causes.update({int(rows[row]): cause for row, cause in part.causes.items()})
