"""Waiting for other threads and processes: on a condition, never for a set time."""

import signal
import sys
import threading
import time
from contextlib import contextmanager


def until(condition, seconds=120, clock=time.monotonic):
    deadline = clock() + seconds
    while not condition():
        assert clock() < deadline, "the condition never came to hold"
        time.sleep(0.01)


def pool_is_working():
    """An idle thread of a ThreadPoolExecutor waits in its function `_worker`."""
    pool = {thread.ident for thread in threading.enumerate() if thread.name.startswith("argrad")}
    frames = sys._current_frames()
    return any(frames[ident].f_code.co_name != "_worker" for ident in pool & set(frames))


def until_the_pool_is_idle():
    """The bound is in CPU seconds, so it is short of a long solve however busy the machine is."""
    until(lambda: not pool_is_working(), 10, time.process_time)


@contextmanager
def ctrl_c_at_work(cpu_seconds=0.3):
    """Sends Ctrl-C once argrad's pool is at work, and far enough in to be inside a solver.

    As on Windows, the signal reaches another thread than the main one, and so wakes no wait.
    """
    ended = threading.Event()

    def interrupt():
        until(lambda: ended.is_set() or pool_is_working())
        inside = time.process_time() + cpu_seconds
        until(lambda: ended.is_set() or time.process_time() > inside)
        if not ended.is_set():
            signal.raise_signal(signal.SIGINT)

    threading.Thread(target=interrupt, daemon=True).start()
    try:
        yield
    finally:
        ended.set()
