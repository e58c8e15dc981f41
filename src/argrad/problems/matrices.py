"""A MILP's matrix, from the forms in which its constraints are given."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from argrad._bridge import Array
from argrad._runtime.answers import Floats
from argrad.errors import InputError
from argrad.problems.base import frozen_copy

if TYPE_CHECKING:
    from scipy.sparse import csr_array


def stacked(
    constraints: Any, variables: int, in_order: Callable[[Array], Array]
) -> tuple["csr_array", Floats, Floats]:
    """The matrix and its sides, from the argument of `MILP`."""
    from scipy import sparse

    def block(a: Any, lower: Any = -np.inf, upper: Any = np.inf, _keep_feasible: Any = 0) -> Any:
        """What a LinearConstraint makes of these; scipy.optimize is slow to import."""
        if (a := a if sparse.issparse(a) else np.atleast_2d(in_order(a)).astype(float)).ndim != 2:
            raise ValueError(f"A has shape {a.shape}")
        sides = [np.atleast_1d(side).astype(float) for side in (lower, upper)]
        if any(side.shape not in ((1,), a.shape[:1]) for side in sides):
            raise ValueError(f"A has {a.shape[0]} rows, but its sides {[x.shape for x in sides]}")
        return sparse.csr_array(a), [np.broadcast_to(side, a.shape[:1]) for side in sides]

    def convert(one: Any) -> Any:
        return block(one.A, one.lb, one.ub) if hasattr(one, "lb") else block(*one)

    def readings() -> Any:
        """Three things are one (A, lower, upper) if they can be, as in SciPy."""
        if hasattr(constraints, "lb"):
            return [convert(constraints)]
        if constraints is not None and len(constraints) == 3:
            try:
                return [convert(constraints)]
            except InputError:
                raise
            except (TypeError, ValueError):
                pass
        return [convert(one) for one in constraints or ()]

    try:
        matrices, sides = zip(*readings() or [block(np.empty((0, variables)))], strict=True)
        matrix = sparse.vstack(matrices, format="csr") if matrices[1:] else matrices[0]
    except InputError:
        raise
    except (AttributeError, TypeError, ValueError) as error:
        raise InputError(
            "constraints must be a LinearConstraint, a tuple (A, lower, upper) or a list of those, "
            f"all over the same variables: {error}"
        ) from error
    if not np.isfinite(matrix.data).all():
        raise InputError("The constraint matrix must be finite, but holds NaN or an infinity.")
    lower, upper = np.concatenate(sides, axis=1)
    matrix = matrix.astype(np.float64)
    matrix.sum_duplicates()
    matrix.data.setflags(write=False)
    return matrix, frozen_copy(lower), frozen_copy(upper)
