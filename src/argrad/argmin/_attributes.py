"""What a parameter's attributes promise. CVXPY builds on that, so a value must keep to it."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from argrad._runtime.answers import Floats
from argrad.argmin._canonical import SYMMETRIC

_ASYMMETRY = 1e-4  # the symmetric part is used, so this only has to tell rounding from a mistake
_SIGNS = {"nonneg": np.less, "pos": np.less_equal, "nonpos": np.greater, "neg": np.greater_equal}


class Declared:
    """A CVXPY parameter, as plain values that pickle."""

    def __init__(self, parameter: Any) -> None:
        self.name, self.shape, self.size = parameter.name(), parameter.shape, parameter.size
        own = parameter.attributes
        self._kinds = [name for name, value in own.items() if value is True]
        self._bounds = [
            np.broadcast_to(bound, self.shape).ravel()
            for bound in (parameter.bounds if own["bounds"] is not None else ())
        ]
        self._zeros = np.zeros(self.shape, bool)
        self._is_sparse = own["diag"] or parameter.sparse_idx is not None
        if self._is_sparse:
            self._zeros[...] = True
            self._zeros[np.diag_indices(self.shape[0]) if own["diag"] else parameter.sparse_idx] = 0

    def faults(self, value: Floats, precision: int) -> Iterator[tuple[Any, str]]:
        """For each rule, the entries of a flat batch that break it."""
        yield np.isnan(value), "a number"
        slack = 2.0 ** (6 - precision)
        for kind in self._kinds:
            if kind in _SIGNS:
                yield _SIGNS[kind](value, 0), f"declared {kind}"
            elif kind in SYMMETRIC:
                yield from _matrix_faults(value, self.shape[-1], kind, max(slack, 1e-10))
        for bound, sign in zip(self._bounds, (-1, 1), strict=False):
            yield sign * value > sign * bound + slack * np.nan_to_num(abs(bound)), "in its bounds"
        if self._is_sparse:
            yield (value != 0) & self._zeros.ravel(), "zero outside its declared pattern"


def _matrix_faults(value: Floats, n: int, kind: str, slack: float) -> Iterator[tuple[Any, str]]:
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
            yield indefinite.reshape(len(value), -1).any(axis=1), f"declared {kind}"
