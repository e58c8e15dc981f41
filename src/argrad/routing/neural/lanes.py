"""A batch in parts that fit the cache, which a CPU's threads take side by side.

That is quicker than parallelising each of the many small operations.
"""

from collections.abc import Callable
from typing import TypeVar

import torch

from argrad._runtime.threads import cancellation, for_each

Result = TypeVar("Result")
_ON_A_DEVICE = 64  # times larger parts
_LEAST_SHARE = 16  # a smaller share of a full part is not worth a thread


def in_parts(
    work: Callable[[int, int], Result], rows: int, most: float, device: torch.device
) -> list[Result]:
    """`work(start, stop)` for each part, in order. On a CPU a part has no more than `most` rows."""
    threads = torch.get_num_threads()
    is_cpu = device.type == "cpu"
    lanes = max(1, min(threads, rows, int(rows * _LEAST_SHARE / most))) if is_cpu else 1
    most = max(1, int(most * (1 if is_cpu else _ON_A_DEVICE)))
    count = min(rows, lanes * -(-rows // (most * lanes)))
    spans = [(rows * part // count, rows * (part + 1) // count) for part in range(count)]
    if lanes == 1:
        return [work(*span) for span in spans]
    results: dict[tuple[int, int], Result] = {}

    def run(lane: int) -> None:
        torch.set_num_threads(1)  # for this thread
        for span in spans[lane::lanes]:
            if caller := cancellation():
                caller.check()
            results[span] = work(*span)

    try:
        for_each(run, range(lanes))
    finally:
        torch.set_num_threads(threads)
    return [results[span] for span in spans]
