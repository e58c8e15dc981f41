"""The errors that argrad raises, and the checks of plain arguments that raise them."""

import math
from collections.abc import Collection
from importlib import import_module
from numbers import Integral, Real
from typing import Any, SupportsInt

NAN_REMEDY = 'Pass on_failure="nan" to get NaN for such rows.'


class ArgradError(Exception):
    """Base of every argrad error. `index` is the batch index at fault, where there is one."""

    def __init__(self, message: str, index: tuple[int, ...] | None = None) -> None:
        super().__init__(message)
        self.index = index


class InputError(ArgradError, ValueError):
    """An argument has the wrong shape or an impossible value."""


class InfeasibleError(ArgradError):
    """An instance has no solution."""


class UnboundedError(ArgradError):
    """An instance has no best solution: the objective improves without end."""


class TimeLimitError(ArgradError):
    """The time limit came before the proof of optimality."""


class SolverError(ArgradError):
    """A solver crashed, or gave an answer that failed its check."""


class DerivativeError(ArgradError):
    """The derivative that was asked for does not exist."""


# Where there are wheels, and so where the markers of the extras ask for these.
_ONLY = {
    "cvxpy": "up to Python 3.14",
    "numba_cuda": "on Linux and Windows, up to Python 3.14",
}


def require(module: str, extra: str) -> Any:
    """Import an optional library, or name the extra that brings it."""
    try:
        return import_module(module)
    except ImportError as error:
        library = module.partition(".")[0]
        where = f" The extra brings it only {_ONLY[library]}." if library in _ONLY else ""
        raise ArgradError(f'This needs {library}: pip install "argrad[{extra}]".{where}') from error


def index_at(place: SupportsInt, shape: tuple[int, ...]) -> tuple[int, ...]:
    """The index of a place in a flattened array, as plain integers."""
    return tuple(int(place) // math.prod(shape[i + 1 :]) % side for i, side in enumerate(shape))


def row_name(index: tuple[int, ...]) -> str:
    """What a message calls the instance at a batch index."""
    if not index:
        return "the instance"
    return f"row {index[0] if len(index) == 1 else index}"


def check_choice(name: str, value: object, choices: Collection[str | None]) -> None:
    if not isinstance(value, str | None) or value not in choices:
        raise InputError(f"{name} must be one of {list(choices)}, not {value!r}.")


def check_count(name: str, value: object, least: int = 1, most: float = math.inf) -> int:
    if not isinstance(value, Integral) or not least <= int(value) <= most:
        span = f"of at least {least}" if most == math.inf else f"from {least} to {most}"
        raise InputError(f"{name} must be an integer {span}, not {value!r}.")
    return int(value)


def check_positive(name: str, value: object, *, or_zero: bool = False) -> float:
    if not isinstance(value, Real) or not (0 < float(value) < math.inf or (or_zero and value == 0)):
        least = "0 or more" if or_zero else "above 0"
        raise InputError(f"{name} must be a finite number, {least}, not {value!r}.")
    return float(value)
