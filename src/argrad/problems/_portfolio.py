"""The greatest return under a limit on the variance."""

from functools import cached_property

import numpy as np

from argrad._bridge import Array
from argrad._runtime.answers import Answers, Floats, Status
from argrad._runtime.batch import Kernel
from argrad.errors import InputError, SolverError
from argrad.problems.base import Problem, frozen_copy
from argrad.problems.precision import looks_half
from argrad.problems.request import Data, Request
from argrad.solvers.qp.portfolio import covariance_table, portfolio

_ROUNDING = 1e-6  # of a correlation that was computed in float32


class Portfolio(Problem):
    """Weights w for the greatest returns'w, with sum(w) = 1, w >= 0 and w'Cw <= risk.

    Returns and weights are (..., assets). A return of -inf forbids an asset. If the assets of the
    greatest return can meet the limit, the answer is their mix of least variance. Data: `risk`.

    Each answer meets the KKT conditions to about 1e-12 of their terms. A risk that float32 rounding
    has put just below the least variance (by 1e-6 of it) counts as that variance.

    Args:
        covariance: C, (assets, assets) for up to `MAX_ASSETS`. It is symmetric and positive
            semidefinite, up to float32 rounding, and may be singular.
        risk: A variance: at least `least_variance`, or inf for no limit.

    Example:
        >>> ag.problems.Portfolio(np.eye(2), risk=0.68).solve([2.0, 1.0]).round(3)
        array([0.8, 0.2])
    """

    MAX_ASSETS = 5000

    covariance: Floats
    risk: float
    _row: tuple[float, ...]  # the kernel's data
    _data_names = ("risk",)

    def __init__(self, covariance: Array, risk: float) -> None:
        covariance, limit = frozen_copy(covariance), frozen_copy(risk)
        if limit.shape or np.isnan(limit):
            raise InputError(
                f"risk must be one number, not {risk}. Limits that differ by instance go to "
                "solve(risk=...)."
            )
        semidefinite, repair = _semidefinite(covariance)
        table, scale = covariance_table(semidefinite)
        n, risk = len(covariance), float(limit)
        row = (risk, scale, repair)
        kernel = Kernel(portfolio, n, table=list(table), data=row, reals=n * (n + 5), integers=n)
        self._define(
            *((covariance, risk), (n,), "max"),
            covariance=covariance,
            risk=risk,
            _row=row,
            _kernel=kernel,
        )
        is_easy = risk >= min(covariance.diagonal().min(), covariance.mean())
        if not is_easy and self.solve_info(np.zeros(n)).status == Status.INFEASIBLE:
            raise InputError(f"The portfolio {self._explain(Status.INFEASIBLE, {})}")

    @cached_property
    def least_variance(self) -> float:
        """The least `risk` that some weights meet."""
        return self._least_variance(np.zeros(self.shape))

    def _least_variance(self, costs: Floats) -> float:
        """Among the assets of finite cost. Equal returns and no limit leave only the tie-break."""
        w = self.solve(np.where(costs < np.inf, 0.0, -np.inf), risk=np.inf)
        return max(float(w @ self.covariance @ w), 0.0)

    def _kernel_data(self, data: Data, rows: int) -> Floats:
        own = np.tile(self._row, (rows, 1))
        own[:, 0] = data["risk"]
        return own

    def _serve(self, costs: Floats, data: Data, request: Request) -> Answers:
        answers = super()._serve(costs, data, request)
        if not answers.all_optimal:
            cause = SolverError("the search did not reach weights that meet the KKT conditions")
            failed = np.flatnonzero(answers.status == Status.FAILED).tolist()
            answers.causes.update(dict.fromkeys(failed, cause))
        return answers

    def _explain(self, status: Status, data: Data) -> str:
        if status == Status.INVALID_DATA:
            return "has a risk of NaN, which must be a number, or inf for no limit."
        costs = data.get("costs", np.zeros(self.shape))
        if (costs == np.inf).all():
            return "is infeasible: a return of -inf forbids every asset."
        among = " without the forbidden assets" if (costs == np.inf).any() else ""
        return (
            f"is infeasible: it has a risk of {data.get('risk', self.risk):.9g}, but the least "
            f"possible variance{among} is {self._least_variance(costs):.9g}. Raise the risk."
        )

    def _admitted(self, w: Floats, data: Data, is_half: bool) -> Floats:
        is_half = is_half or looks_half(w)
        tolerance = 1e-2 if is_half else 1e-5  # for a label's rounding, or its solver's
        x = np.where(np.isfinite(w), w, np.nan).astype(np.float64)
        variance = (np.einsum("ij,jk->ik", x, self.covariance) * x).sum(1)  # BLAS wakes threads
        terms = (abs(x) * np.sqrt(self.covariance.diagonal())).sum(1) ** 2
        is_valid = variance <= self._per_row("risk", data, len(x)) + tolerance * terms
        is_valid &= (abs(x.sum(1) - 1) <= tolerance) & (x.min(1) >= -tolerance)
        return np.where(is_valid[:, None], x, np.nan)


def _semidefinite(covariance: Floats) -> tuple[Floats, float]:
    """Remove any asymmetry and negative eigenvalues that rounding explains, and give their size."""
    shape, most = covariance.shape, Portfolio.MAX_ASSETS
    if len(shape) != 2 or shape[0] != shape[1] or not 1 <= shape[0] <= most:
        raise InputError(
            f"covariance must have shape (n, n), for 1 to {most:,} assets, not {shape}."
        )

    def refuse(faults: Array, rule: str) -> None:
        if faults.any():
            i, j = np.argwhere(faults)[0]
            mirror = f" and {covariance[j, i]} at [{j}, {i}]" if i != j else ""
            raise InputError(
                f"covariance must be {rule}, but has {covariance[i, j]} at [{i}, {j}]{mirror}."
            )

    refuse(~np.isfinite(covariance), "finite")
    refuse(np.diag(covariance.diagonal() < 0), "positive semidefinite")
    # Judged as correlations, so that a calm asset is not lost in the rounding of a wild one.
    deviation = np.sqrt(covariance.diagonal())
    deviation[deviation == 0] = deviation.max() * 1e-8 or 1.0
    units = np.outer(deviation, deviation)
    refuse(abs(covariance - covariance.T) > 10 * _ROUNDING * units, "symmetric")
    symmetric = covariance / 2 + covariance.T / 2
    values, vectors = np.linalg.eigh(symmetric / units)
    if values[0] >= -1e-15 * values[-1]:
        return symmetric, 0.0
    if values[0] < -_ROUNDING * values[-1]:
        raise InputError(
            "covariance must be positive semidefinite, but has an eigenvalue of "
            f"{np.linalg.eigvalsh(symmetric)[0]:.3g}. Set its negative eigenvalues to 0."
        )
    factor = vectors * np.sqrt(values.clip(0)) * np.sqrt(covariance.diagonal())[:, None]
    return factor @ factor.T, -float(values[0])
