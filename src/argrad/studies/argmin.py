"""Three ways to the Jacobian dx/dq of a box QP: how wrong is each, and how slow?"""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from argrad._console import Report
from argrad._runtime.answers import Floats
from argrad.argmin import qp
from argrad.argmin.unrolled import lipschitz_bound
from argrad.solvers.qp.on_host import Solved
from argrad.solvers.qp.plan import HESSIAN, LINEAR, LOWER, UPPER
from argrad.studies._timing import timed

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SIZE, AT_A_BOUND = 30, 19
STEPS = (5, 10, 20, 50, 100, 200, 500, 1000)
WIDTHS = (1e-1, 1e-3, 1e-6, 1e-9)
_FLOOR = 1e-17  # where the figure puts an error of 0


class Row(NamedTuple):
    method: str
    steps: int | None
    h: float | None
    error: float
    milliseconds: float


def box_qp(seed: int) -> tuple[Floats, Floats, Floats]:
    """Q and q on [0, 1], built around a chosen minimiser, so that its Jacobian is known."""
    rng = np.random.default_rng(seed)
    factor = rng.normal(size=(SIZE, SIZE))
    Q = factor @ factor.T / SIZE + 0.1 * np.eye(SIZE)
    is_held = rng.permutation(SIZE) < AT_A_BOUND
    x = np.where(is_held, rng.integers(0, 2, SIZE), rng.uniform(0.02, 0.98, SIZE))
    slope = is_held * (1 - 2 * x) * rng.uniform(0.02, 1, SIZE)
    jacobian, free = np.zeros((SIZE, SIZE)), np.ix_(~is_held, ~is_held)
    jacobian[free] = -np.linalg.inv(Q[free])
    return Q, slope - Q @ x, jacobian


def implicit(Q: Floats, q: Floats) -> Floats:
    """One solve, and the backward pass of `qp` for each entry of x."""
    solved = Solved({HESSIAN: Q, LINEAR: q, LOWER: np.zeros(SIZE), UPPER: np.ones(SIZE)}, 1, {})
    return np.asarray(solved.pull(np.eye(SIZE))[LINEAR])


def unrolled(Q: Floats, q: Floats, steps: int) -> Floats:
    """The steps of `unrolled_qp`. NumPy cannot differentiate, so the Jacobian travels with x."""
    L = lipschitz_bound(Q).item()
    shrink, push = np.eye(SIZE) - Q / L, np.eye(SIZE) / L
    x, jacobian = np.zeros(SIZE), np.zeros((SIZE, SIZE))
    for _ in range(steps):
        moved = shrink @ x - q / L
        x = moved.clip(0, 1)
        jacobian = (x == moved)[:, None] * (shrink @ jacobian - push)
    return jacobian


def differences(Q: Floats, q: Floats, width: float) -> Floats:
    """Central, from one batch of solves."""
    ends = qp(Q, q + width * np.multiply.outer((1, -1), np.eye(SIZE)), lower=0, upper=1)
    return np.asarray((ends[0] - ends[1]).T / (2 * width))


def run(seed: int) -> Report:
    Q, q, exact = box_qp(seed)

    def measure(method: Callable[[Floats, Floats], Floats]) -> tuple[float, float]:
        jacobian, milliseconds = timed(partial(method, Q, q))
        return float(abs(jacobian - exact).max()), milliseconds

    rows = [
        Row("implicit", None, None, *measure(implicit)),
        *(Row("unrolled", k, None, *measure(partial(unrolled, steps=k))) for k in STEPS),
        *(Row("differences", None, h, *measure(partial(differences, width=h))) for h in WIDTHS),
    ]
    verdict = f"Unrolling is not within 1e-8 after {STEPS[-1]} steps."
    if enough := next((row for row in rows if row.steps and row.error < 1e-8), None):
        verdict = (
            f"Of those tried, unrolling first comes within 1e-8 at {enough.steps} steps, in "
            f"{enough.milliseconds / rows[0].milliseconds:.0f} times the implicit time."
        )
    return Report(
        f"The Jacobian dx/dq of a QP with {SIZE} variables in [0, 1], {AT_A_BOUND} of them at a "
        "bound.\nThe error is the largest in any entry, against the closed form.",
        dict(zip(Row._fields, ["", "d", "g", ".1e", ".3f"], strict=True)),
        list(rows),
        f"{verdict}\nDifferences take {2 * SIZE} solves. A wide h crosses a change of the active "
        "set, and a narrow one drowns in rounding.",
        partial(_draw, rows),
    )


def _draw(rows: list[Row], figure: "Figure") -> None:
    by_steps, by_time = figure.subplots(1, 2, sharey=True)
    for method, style in (("implicit", "C2*"), ("unrolled", "C0o-"), ("differences", "C1s")):
        own = [row for row in rows if row.method == method]
        errors, times = [max(row.error, _FLOOR) for row in own], [x.milliseconds for x in own]
        by_time.loglog(times, errors, style, label=method, ms=13 if method == "implicit" else 5)
        if method == "unrolled":
            by_steps.loglog(STEPS, errors, style, label=method, ms=5)
        else:
            label = method if method == "implicit" else "differences, best h"
            by_steps.axhline(min(errors), color=style[:2], ls="--", label=label)
        for row, place in zip(own, zip(times, errors, strict=True), strict=True):
            if row.h:
                by_time.annotate(f"h = {row.h:g}", place, (6, -3), textcoords="offset points")
    by_steps.set(xlabel="projected-gradient steps", ylabel="largest error in dx/dq")
    by_time.set(xlabel="milliseconds for the whole Jacobian")
    for axes in (by_steps, by_time):
        axes.legend()
        axes.grid(alpha=0.3)
    figure.suptitle(f"A box QP with {SIZE} variables, {AT_A_BOUND} at a bound")
