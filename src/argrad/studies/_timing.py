"""Times that other work on the machine does not distort."""

import time
from collections.abc import Callable
from typing import TypeVar

from argrad._runtime.threads import one_thread

Result = TypeVar("Result")
LEAST_SECONDS = 0.05  # several ticks of a coarse CPU clock


def timed(work: Callable[[], Result]) -> tuple[Result, float]:
    """The result, and the CPU milliseconds of one call on one thread."""
    with one_thread():
        result = work()  # which also compiles
        calls, began = 0, time.process_time()
        while (seconds := time.process_time() - began) < LEAST_SECONDS or not calls:
            work()
            calls += 1
    return result, 1e3 * seconds / calls
