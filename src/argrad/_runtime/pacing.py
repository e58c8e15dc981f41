"""Where the rows of a batch run: on the caller's thread, shared with the pool, or on the pool."""

import sys
import time
from collections.abc import Callable

from argrad._runtime.threads import cancellation, for_each, thread_count

# Waking a thread costs about 60 us, so a batch quicker than this stays on the caller's.
INLINE_NS = 300_000
# Ctrl-C waits for the caller's thread, so that leaves what takes longer than this to the pool.
PATIENCE_NS = 250_000_000
_LONGEST_SPAN_NS = PATIENCE_NS // 5
# A thread's own clock leaves out its waits for a core, but on Windows it ticks every 15.6 ms.
busy_ns = time.perf_counter_ns if sys.platform == "win32" else time.thread_time_ns

Work = Callable[[int, int, int], int]


def run_rows(work: Work, rows: int, ns_per_row: int, spans_per_thread: int = 32) -> int:
    """Returns the nanoseconds spent, on all threads together.

    `work(start, stop, deadline_at)` returns the first row that the deadline kept it from finishing.
    A `deadline_at` of 0 stands for PATIENCE_NS from now. `work` must hold all the memory that it
    uses, for a thread may outlive an interrupted caller.
    """
    start = spent = 0
    if rows * ns_per_row < INLINE_NS:
        began = time.perf_counter_ns()
        start = _attempt(work, 0, rows)
        spent = time.perf_counter_ns() - began
        if start == rows:
            return spent
        ns_per_row = _LONGEST_SPAN_NS
    fair = max(-(-rows // (spans_per_thread * thread_count())), INLINE_NS // (2 * ns_per_row))
    size = max(1, min(fair, _LONGEST_SPAN_NS // ns_per_row))
    times, is_slow = [spent], ns_per_row >= _LONGEST_SPAN_NS

    def timed(span: tuple[int, int]) -> int:
        began = busy_ns()
        reached = _attempt(work, *span)
        times.append(busy_ns() - began)
        return reached

    # It must not call itself: that cycle would hold the batch until a garbage collection.
    def run(span: tuple[int, int]) -> None:
        nonlocal is_slow
        first = timed(span) if cancellation() or not is_slow else span[0]
        if first < span[1]:
            is_slow = True
            for_each(timed, [(first, span[1])], here=False)

    for_each(run, [(i, min(i + size, rows)) for i in range(start, rows, size)], here=not is_slow)
    return sum(times)


def _attempt(work: Work, start: int, stop: int) -> int:
    pooled = cancellation()
    reached = work(start, stop, pooled.deadline_at if pooled else 0)
    if pooled:
        pooled.check()
    return reached
