"""Of the decisions that are optimal for the predictions p, the one that is worst in truth.

It is optimal for p - step * c if the step is small enough. A decision that does not tie shows
that the step was too large, and bounds the next one, as in Dinkelbach's method (1967).
"""

from dataclasses import dataclass

import numpy as np

from argrad._bridge import Array, Arrays, Output
from argrad._bridge.shapes import Shape
from argrad._runtime.answers import Answers, Floats, Integers, Status
from argrad.errors import ArgradError
from argrad.problems._top_k import TopK
from argrad.problems.failures import settle_failures
from argrad.problems.host_calls import ProblemCall
from argrad.problems.minimizer import Minimizer
from argrad.problems.request import EVERY_ROW, Data
from argrad.problems.solvable import Solvable
from argrad.problems.wrappers.solution_pool import SolutionPool
from argrad.problems.wrappers.wrapper import fill

_FIRST_STEP = 2.0**-10  # of the largest prediction: far above any solver's tolerance
_LEAST_STEP = 2.0**-16  # of the smallest prediction: what is unbounded even so is a ray of ties
_MOST_SOLVES = 50
_ROUNDING, _FRACTIONS = 2.0**-50, 1e-9  # relative errors: of a sum, and of a continuous variable
_SWAMPED = 2.0**-14  # true costs this far below the largest get a search of their own
_TRUTH = "the true costs"
_HINT = ' This solve looked for tied decisions, on perturbed costs. ties="solver" does without it.'


def worst_decision(solve: Minimizer, p: Array, c: Array) -> tuple[Array, Array]:
    """Among the minimisers of p, the one that maximises c'w and any fixed term.

    Also an integer for each instance, which is 1 if that maximum is infinite. p must forbid all
    that c does.
    """
    solve = solve.adding(_TRUTH, c)
    w, is_infinite = solve.call(_WorstDecision(solve.problem, solve.request()), p)
    return w, is_infinite


@dataclass(frozen=True)
class _WorstDecision(ProblemCall):
    def outputs(self, shape: Shape) -> tuple[Output, ...]:
        return Output(shape), Output(integer=True)

    def __call__(self, *arrays: Array) -> Arrays:
        problem, (batch, p, data) = self.problem, self.flatten(arrays)
        p, c = (np.asarray(x, np.float64).reshape(p.shape) for x in (p, data.pop(_TRUTH)))
        own = problem._serve(p, data, self.request)
        if not own.all_optimal:
            settle_failures(problem, self.request, batch, p, data, own)
        found = _worst_ties(problem, p, c, own.solutions, data)
        is_infinite = found.status == Status.UNBOUNDED
        found.status[is_infinite] = Status.OPTIMAL
        if not found.all_optimal:
            if self.request.on_failure == "incumbent":
                found.solutions[found.status == Status.FAILED] = np.nan
            try:
                settle_failures(problem, self.request, batch, p, data, found)
            except ArgradError as error:
                error.args = (f"{error}{_HINT}",)
                raise
        w = self.shaped_like(arrays[0], found.solutions)
        return w, is_infinite.astype(np.int32).reshape(batch)


def _worst_ties(problem: Solvable, p: Floats, c: Floats, w: Floats, data: Data) -> Answers:
    """For flat batches in which w is optimal for p, or NaN. A ray of ties is UNBOUNDED."""
    from argrad.problems._spanning_tree import SpanningTree  # graph kernels are slow to import

    search = _Search(problem.problem if isinstance(problem, SolutionPool) else problem, p, w, data)
    rows = np.flatnonzero(~np.isnan(w[:, 0]))
    if isinstance(problem._unwrapped, TopK | SpanningTree):
        search.by_ranks(rows, c)
        return search.found
    with np.errstate(over="ignore", invalid="ignore"):
        # Among ties p'w + fixed(w) is constant, so c'w + fixed(w) varies as (c - p)'w does.
        gain = np.where(p == np.inf, 0.0, c - p if problem._has_fixed else c)
        search.maximize(rows, gain)
    return search.found


class _Search:
    """`found` has the worst tie so far. It starts from the solver's own decisions w."""

    def __init__(self, problem: Solvable, p: Floats, w: Floats, data: Data) -> None:
        self.problem, self.p, self.w, self.data = problem, p, w, data
        self.finite = np.where(np.isfinite(p), p, 0.0)
        self.found = Answers(p)
        self.found.solutions[:], self.found.status[:] = w, Status.OPTIMAL

    def by_ranks(self, rows: Integers, c: Floats) -> None:
        """A matroid's optimum depends on the order of the costs alone, so this is exact."""
        ordered = np.sort(self.p[rows])
        rows = rows[(ordered[:, 1:] == ordered[:, :-1]).any(1)]
        if len(rows):
            ranks = np.lexsort((-c[rows], self.p[rows])).argsort()
            fill(
                self.found, rows, self._solve(rows, np.where(self.p[rows] < np.inf, ranks, np.inf))
            )

    def maximize(self, rows: Integers, gain: Floats) -> None:
        """A big M that no tie can use would hide the other gains, so those go again without it."""
        part = gain[rows]
        while len(rows):
            largest = abs(part).max(1, keepdims=True)
            is_live = (largest[:, 0] > 0) & (self.found.status[rows] == Status.OPTIMAL)
            rows, part = rows[is_live], part[is_live] / largest[is_live]
            self._above_floor(rows, part, gain)
            size = abs(part)
            again = ((size > 0) & (size < _SWAMPED)).any(1)
            rows, part = rows[again], np.where(size[again] < _SWAMPED**0.5, part[again], 0.0)

    def _above_floor(self, rows: Integers, direction: Floats, gain: Floats) -> None:
        """Costs at `cost_floor` cannot be lowered. The worst tie is then NP-hard to find, as a
        longest path is, so this takes the worst of those with the least sum(w)."""
        scale = abs(self.finite[rows]).max(1, initial=0.0)
        if self.problem._has_fixed:
            scale = np.maximum(scale, abs(gain[rows]).max(1, initial=0.0))
        step, floor = _FIRST_STEP * np.where(scale > 0, scale, 1.0), self.problem.cost_floor
        if floor is None:
            self._descend(rows, direction, step, gain)
            return
        from argrad.problems._shortest_path import ShortestPath

        if isinstance(self.problem._unwrapped, ShortestPath):  # exact, but for a negative cycle
            self._descend(rows, direction, step, gain)
            has_cycle = self.found.status[rows] == Status.UNBOUNDED
            rows, direction, step = rows[has_cycle], direction[has_cycle], step[has_cycle]
            self.found.status[rows] = Status.OPTIMAL
        room = np.where(direction > 0, self.p[rows] - floor, np.inf).min(1, initial=np.inf)
        is_at_floor, shift = room < _SWAMPED * step, abs(direction).sum(1, keepdims=True)
        direction = np.where(is_at_floor[:, None], direction / shift - 1, direction)
        self._descend(rows, direction, np.where(is_at_floor, step, np.fmin(step, room / 2)), gain)

    def _descend(self, rows: Integers, direction: Floats, step: Floats, gain: Floats) -> None:
        """Shrink each row's step until the optimum for p - step * direction ties with w."""
        for _ in range(_MOST_SOLVES):
            if not len(rows):
                return
            answers = self._solve(rows, self.p[rows] - step[:, None] * direction)
            v, next_step = answers.solutions, np.zeros(len(rows))
            is_solved = ~np.isnan(v[:, 0])
            if len(moved := np.flatnonzero(is_solved & (v != self.w[rows]).any(1))):
                own = rows[moved], v[moved], direction[moved], step[moved]
                next_step[moved] = self._judge(*own, gain)
            if not answers.all_optimal:
                sizes = abs(self.finite[rows])
                least = _LEAST_STEP * np.where(sizes > 0, sizes, np.inf).min(1)
                is_retried = ~is_solved & (step > least) & (answers.status != Status.TIME_LIMIT)
                next_step[is_retried] = least[is_retried]
                is_over = ~np.isin(answers.status, (Status.OPTIMAL, Status.WITHIN_GAP))
                for at in np.flatnonzero(is_over & ~is_retried).tolist():
                    self.found.status[rows[at]], self.found.all_optimal = answers.status[at], False
                    if at in answers.causes:
                        self.found.causes[int(rows[at])] = answers.causes[at]
            goes_on = next_step > 0
            rows, direction, step = rows[goes_on], direction[goes_on], next_step[goes_on]

    def _judge(
        self, rows: Integers, v: Floats, direction: Floats, step: Floats, gain: Floats
    ) -> Floats:
        """Keep each v that ties with w and gains more. Returns the next step, or 0 if done."""
        p, w, worst = self.finite[rows], self.w[rows], self.found.solutions[rows]
        noise = _FRACTIONS * np.where((v - w) % 1 != 0, abs(v) + abs(w), 0.0)
        loss, terms = _cancelled_dot(p, v - w)
        if self.problem._has_fixed:
            of_v, of_w = (self.problem._fixed_part(x, self._data_of(rows)) for x in (v, w))
            size, share = abs(of_v) + abs(of_w), np.where(noise.any(1), _FRACTIONS / _ROUNDING, 1)
            loss, terms = loss + (of_v - of_w), terms + share * size
        tolerance = _ROUNDING * terms + np.vecdot(abs(p), noise)
        rise = np.vecdot(direction, v - w)
        # On a curved set any step moves the optimum, at a loss of about step * rise / 2.
        is_flat = ~noise.any(1) | (abs(loss) <= step * abs(rise) / 16)
        is_worse = np.vecdot(gain[rows], v - worst) > np.vecdot(abs(gain[rows]), noise)
        is_kept = (abs(loss) <= tolerance) & is_flat & is_worse
        self.found.solutions[rows[is_kept]] = v[is_kept]
        # An optimum has loss <= step * rise. A heuristic's answer may not, and then tells nothing.
        goes_on = (loss > tolerance) & (loss <= 2 * step * rise)
        return np.where(goes_on, loss / np.where(goes_on, 4 * rise, 1.0), 0.0)

    def _data_of(self, rows: Integers) -> Data:
        return {name: x[rows] for name, x in self.data.items()}

    def _solve(self, rows: Integers, costs: Floats) -> Answers:
        return self.problem._serve(costs, self._data_of(rows), EVERY_ROW)


def _cancelled_dot(p: Floats, change: Floats) -> tuple[Floats, Floats]:
    """Each row's p'change and the size of its terms, in which equal entries of p cancel exactly."""
    order = p.argsort()
    p, change = np.take_along_axis(p, order, 1), np.take_along_axis(change, order, 1)
    is_first = np.ones(p.shape, bool)
    is_first[:, 1:] = p[:, 1:] != p[:, :-1]
    terms = np.zeros(p.shape)
    terms[is_first] = p[is_first] * np.add.reduceat(change.ravel(), np.flatnonzero(is_first))
    return terms.sum(1), abs(terms).sum(1)
