"""The rows of a batch, handed out in tasks that are sized by the time that a row takes."""

import math
import threading
import time
from collections.abc import Callable

from argrad._runtime.answers import Answers, Floats
from argrad._runtime.threads import for_each, one_thread
from argrad.problems.failures import will_raise
from argrad.problems.request import Data, Request
from argrad.problems.solvable import Solvable

_MIN_BATCH = 32  # rows, for an Oracle that asked for batches
_MAX_COSTS = 2**24  # in a piece
# Seconds. A shorter task is mostly overhead; a longer one runs on after Ctrl-C or a failure.
TASK_SECONDS, CLUSTER_TASK_SECONDS = (0.005, 0.2), (0.05, 1.0)

OnPart = Callable[[range, Answers], None]  # gets some rows, and their answers


class Pace:
    """The seconds that a row takes, which never affect an answer, and those that a task should."""

    def __init__(self, shortest: float, longest: float) -> None:
        self.row, self.shortest, self.longest = math.inf, shortest, longest

    def note(self, seconds: float, rows: int) -> None:
        """A few quick rows must not make for one huge task, so it falls slowly."""
        self.row = max(seconds / rows, self.row / 2 if self.row < math.inf else 0.0, 1e-9)

    def task_rows(self, rows: int, left: int, workers: int) -> int:
        """Tasks shrink as the batch runs out, so that the workers finish together."""
        shortest, longest = self.shortest / self.row, self.longest / self.row
        # All tasks pass through one thread, so the more workers, the longer they must be.
        wanted = max(left / (2 * workers), shortest * max(workers / 8, 1))
        return max(1, int(min(wanted, longest, math.ceil(rows / workers))))


class Handout:
    """Rows go out in order. After one that will raise, only those before it are still wanted."""

    def __init__(self, costs: Floats, data: Data, request: Request, pace: Pace) -> None:
        self._costs, self._data, self._request, self._pace = costs, data, request, pace
        self.start, self.end = 0, len(costs)

    def next_rows(self, workers: int, least: int = 1, most: float = math.inf) -> range:
        count = self._pace.task_rows(len(self._costs), self.end - self.start, workers)
        rows = range(self.start, min(self.start + int(max(min(count, most), least)), self.end))
        self.start += len(rows)
        return rows

    def task(self, rows: range) -> tuple[Floats, Data, Request]:
        """Copies, since a task may outlive its call and the memory that a framework lent that."""
        own = slice(rows.start, rows.stop)
        data = {name: x[own].copy() for name, x in self._data.items()}
        return self._costs[own].copy(), data, self._request

    def finish(self, rows: range, part: Answers, seconds: float) -> None:
        self._pace.note(seconds, len(rows))
        if not part.all_optimal and will_raise(self._request, part).any():
            self.end = min(self.end, rows.stop)  # an earlier row may yet fail, and is reported


def timed_solve(
    problem: Solvable, costs: Floats, data: Data, request: Request
) -> tuple[Answers, float]:
    """One task, on this thread alone: its answers, and the seconds taken."""
    began = time.perf_counter()
    with one_thread():
        return problem._serve(costs, data, request), time.perf_counter() - began


def solve_in_parts(
    problem: Solvable, threads: int, costs: Floats, data: Data, request: Request, on_part: OnPart
) -> None:
    """With no executor, so that Ctrl-C stops a solve. No thread waits for another's slow row."""
    least = _MIN_BATCH if getattr(problem, "batched", False) else 1
    out = Handout(costs, data, request, Pace(TASK_SECONDS[1], TASK_SECONDS[1]))
    taking, most = threading.Lock(), min(_MAX_COSTS // problem._size, -(-len(costs) // threads))

    def drain(_: int) -> None:
        rows = range(0)
        while True:
            with taking:
                if not (rows := out.next_rows(threads, least, min(4 * len(rows), most))):
                    return
            part, seconds = timed_solve(problem, *out.task(rows))
            with taking:
                out.finish(rows, part, seconds)
            on_part(rows, part)

    try:
        for_each(drain, range(threads))
    finally:
        out.end = 0
