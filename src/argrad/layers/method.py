"""What layers and losses share: being a value, which a compiled graph can build again."""

from dataclasses import dataclass
from typing import Any, Self

from argrad.errors import InputError
from argrad.problems import Problem
from argrad.problems.base import check_problem

_KINDS: dict[str, type["Method"]] = {}


@dataclass(frozen=True)
class Method:
    problem: Problem

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        _KINDS[cls.__module__ + cls.__qualname__] = cls

    def __post_init__(self) -> None:
        check_problem(self.problem)

    @property
    def __name__(self) -> str:
        return type(self).__qualname__  # torch.vmap asks, and its fallback breaks a compiled graph

    def _set(self, **checked: Any) -> None:
        for name, value in checked.items():
            object.__setattr__(self, name, value)

    def _refuse_fixed(self, why: str, remedy: str) -> None:
        if self.problem._has_fixed:
            raise InputError(
                f"{self.__name__} cannot count the fixed term of an Oracle, since {why}. {remedy}"
            )

    def _recipe(self) -> tuple[Any, ...]:
        """Numbers, strings and None, from which `rebuild` makes this method again."""
        return (type(self).__module__ + type(self).__qualname__, *self._settings())

    def _settings(self) -> tuple[Any, ...]:
        names: tuple[str, ...] = type(self).__match_args__  # the first is `problem`
        return tuple([getattr(self, name) for name in names[1:]])

    @classmethod
    def _from_settings(cls, problem: Problem, *settings: Any) -> Self:
        return cls(problem, *settings)


def rebuild(problem: Problem, kind: str, *settings: Any) -> Any:
    return _KINDS[kind]._from_settings(problem, *settings)
