"""The rows of a batch, handed out in tasks that are sized by the time that a row takes."""

import math
from typing import Any

from argrad._runtime.answers import Answers, Floats
from argrad.problems.failures import will_raise
from argrad.problems.request import Data, Request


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

    def task(self, rows: range) -> tuple[Floats, dict[str, Any], Request]:
        """Copies, since a task may outlive its call and the memory that a framework lent that."""
        own = slice(rows.start, rows.stop)
        data = {name: x[own].copy() for name, x in self._data.items()}
        return self._costs[own].copy(), data, self._request

    def finish(self, rows: range, part: Answers, seconds: float) -> None:
        self._pace.note(seconds, len(rows))
        if not part.all_optimal and will_raise(self._request, part).any():
            self.end = min(self.end, rows.stop)  # an earlier row may yet fail, and is reported
