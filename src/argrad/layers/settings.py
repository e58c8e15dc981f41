"""Settings that may follow a schedule: a number, or an array of one that each call reads."""

import math
from typing import Self

import numpy as np

from argrad._bridge import Array, backend_of, constant
from argrad._bridge.fields import with_fields
from argrad.errors import InputError, check_positive


def is_array(value: object) -> bool:
    """Whether it is one number of torch or JAX."""
    return backend_of(value).xp is not np and getattr(value, "ndim", None) == 0


class Settings:
    """A base of frozen dataclasses, whose constructors pass each such setting to `_check`."""

    _limits: tuple[tuple[str, bool, float], ...] = ()  # name, whether 0 will do, and a bound
    _has_arrays = False

    def _check(self, name: str, or_zero: bool = False, below: float = math.inf) -> None:
        value = getattr(self, name)
        if is_array(value):
            object.__setattr__(self, "_has_arrays", True)
        else:
            object.__setattr__(self, name, _checked(name, value, or_zero, below))
        object.__setattr__(self, "_limits", (*self._limits, (name, or_zero, below)))

    def _check_unless_auto(self, name: str, below: float = math.inf) -> None:
        if not (isinstance(value := getattr(self, name), str) and value == "auto"):
            if not is_array(value):
                check_positive(f'{name}, unless "auto",', value)
            self._check(name, below=below)

    def _settings(self) -> dict[str, Array]:
        return {name: getattr(self, name) for name, _, _ in self._limits}

    def _with(self, **settings: Array) -> Self:
        """With other values for some of `_settings`, and the same state."""
        copy = with_fields(self, **settings, _limits=(), _has_arrays=False)
        for limit in self._limits:
            copy._check(*limit)
        return copy

    def _now(self, x: Array) -> tuple[Self, Array]:
        """With the values for a call on x. If one is traced, x then depends on its check."""
        if not self._has_arrays:
            return self, x
        values = {}
        for name, or_zero, below in self._limits:
            value = constant(name, getattr(self, name))
            if (backend := backend_of(value)).is_plain((value,)):
                values[name] = _checked(name, float(value), or_zero, below)
                continue
            if backend is not backend_of(x):
                raise InputError(f"{name} is traced, so pass predictions of the same framework.")
            values[name] = value = backend.cast(backend.stop_gradient(value), x.dtype)
            is_valid = (value >= 0 if or_zero else value > 0) & (value < below)
            most = f" and below {below:g}" if below < math.inf else ""
            wanted = f"a finite number, {'0 or more' if or_zero else 'above 0'}{most}"
            x = backend.refuse(
                x, ~is_valid, f"{name} must be {wanted}. Its schedule left that range."
            )
        return with_fields(self, **values), x


def _checked(name: str, value: object, or_zero: bool, below: float) -> float:
    number = check_positive(name, value, or_zero=or_zero)
    if number >= below:
        raise InputError(f"{name} must be below {below:g}, not {number}.")
    return number
