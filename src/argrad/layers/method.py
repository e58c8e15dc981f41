"""What layers and losses share: being a value, which a compiled graph can hold."""

from dataclasses import dataclass, replace
from typing import Self, cast

from argrad.errors import InputError
from argrad.problems import Problem
from argrad.problems.base import check_problem
from argrad.problems.solvable import Solvable


@dataclass(frozen=True)
class Method:
    problem: Problem

    def __post_init__(self) -> None:
        check_problem(self.problem)

    @property
    def __name__(self) -> str:
        return type(self).__qualname__  # torch.vmap asks, and its fallback breaks a compiled graph

    def _on(self, problem: Solvable) -> Self:
        """For a part of its batch, or for the outline that a compiled graph holds of that."""
        return self if problem is self.problem else replace(self, problem=cast(Problem, problem))

    def _set(self, **checked: object) -> None:
        for name, value in checked.items():
            object.__setattr__(self, name, value)

    def _refuse_fixed(self, why: str, remedy: str) -> None:
        if self.problem._has_fixed:
            raise InputError(
                f"{self.__name__} cannot count this problem's fixed term, since {why}. {remedy}"
            )
