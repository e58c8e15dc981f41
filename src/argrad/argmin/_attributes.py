"""Checks a value against its parameter's attributes, which CVXPY's reductions rely on."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from argrad._runtime.answers import Floats
from argrad.solvers.qp.programs import Mask

if TYPE_CHECKING:
    from cvxpy import Parameter

_SYMMETRIC = ("symmetric", "PSD", "NSD")
_ASYMMETRY = 1e-4  # the symmetric part is used, so this only has to tell rounding from a mistake
_SIGNS = {"nonneg": np.less, "pos": np.less_equal, "nonpos": np.greater, "neg": np.greater_equal}


def is_symmetric(parameter: Parameter) -> bool:
    return any(parameter.attributes[kind] for kind in _SYMMETRIC)


class Declared:
    """A CVXPY parameter, as plain values that pickle."""

    def __init__(self, parameter: Parameter) -> None:
        self.name, self.shape, self.size = parameter.name(), parameter.shape, parameter.size
        own: dict[str, Any] = parameter.attributes
        self._kinds = [name for name, value in own.items() if value is True]
        self._bounds = [
            np.broadcast_to(bound, self.shape).ravel() for bound in parameter.bounds or ()
        ]
        self._zeros = None
        if own["diag"] or own["sparsity"]:
            self._zeros = np.ones(self.shape, bool)
            self._zeros[np.diag_indices(self.shape[0]) if own["diag"] else (*own["sparsity"],)] = 0

    def violations(self, value: Floats, precision: int) -> Iterator[tuple[Mask, str]]:
        """For each rule, the entries of a flat batch that break it."""
        yield np.isnan(value), "a number"
        slack = 2.0 ** (6 - precision)
        for kind in self._kinds:
            if kind in _SIGNS:
                yield _SIGNS[kind](value, 0), f"declared {kind}"
            elif kind in _SYMMETRIC:
                yield from _matrix_violations(value, self.shape[-1], kind, max(slack, 1e-10))
        for bound, sign in zip(self._bounds, (-1, 1), strict=False):
            yield sign * value > sign * bound + slack * np.nan_to_num(abs(bound)), "in its bounds"
        if self._zeros is not None:
            yield (value != 0) & self._zeros.ravel(), "zero outside its declared pattern"


def _matrix_violations(
    value: Floats, n: int, kind: str, slack: float
) -> Iterator[tuple[Mask, str]]:
    matrices = value.reshape(-1, n, n)
    size = abs(matrices).max(axis=(1, 2), keepdims=True)
    if not (size < np.inf).all():
        yield ~np.isfinite(value), "finite"
        matrices, size = np.where(size < np.inf, matrices, 0), np.where(size < np.inf, size, 0)
    uneven = abs(matrices - matrices.mT) > _ASYMMETRY * size
    yield uneven.reshape(value.shape), "declared symmetric"
    if kind != "symmetric":
        shifted = (matrices + matrices.mT) * (0.5 if kind == "PSD" else -0.5)
        shifted.reshape(-1, n * n)[:, :: n + 1] += n * slack * size[:, 0] + 1e-300
        try:
            np.linalg.cholesky(shifted)
        except np.linalg.LinAlgError:
            indefinite = np.linalg.eigvalsh(shifted)[:, 0] < 0
            yield np.any(indefinite.reshape(len(value), -1), axis=1), f"declared {kind}"
