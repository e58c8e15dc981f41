"""Times contestants against each other, in one run.

A suite is a module whose `races()` yields `Race` objects. Each contestant first runs untimed,
which pays for compilation and gives the answer to check. Then all run in turn, in a new order each
round, so that a noisy moment falls on all alike. Ratios are paired by round.
"""

import gc
import random
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np

from argrad import stats

Run = Callable[[], object]

_SAMPLE_SECONDS = 0.1  # a quicker run is repeated to fill this
_SETTLE_SECONDS = 0.02  # for the last contestant's threads to stop spinning


@dataclass
class Race:
    """`ours` against each peer, and against `floor`: the same work with no solver.

    A peer maps the names of its settings to runs, and is judged by its quickest. Every peer's
    answer must be within `tolerance` of ours, unless that is infinite.
    `units` divides the times, to give them per solve. `answer` makes a run's result comparable.
    """

    name: str
    ours: Run
    peers: dict[str, dict[str, Run]] = field(default_factory=dict)
    floor: Run | None = None
    tolerance: float = 1e-9
    units: int = 1
    answer: Callable[[object], object] = lambda result: result


@dataclass
class Line:
    """Ours against one other. `speedup` is its time over ours."""

    race: str
    other: str
    our_seconds: float
    other_seconds: float
    speedup: stats.PairedRatio

    def __str__(self) -> str:
        ratio, low, high, _ = self.speedup
        verdict = "faster"
        if ratio < 1 or self.other == "no solver":
            ratio, low, high = 1 / ratio, 1 / high, 1 / low
            verdict = "the floor" if self.other == "no solver" else "**slower**"
        times = f"{as_time(self.our_seconds)} | {self.other} | {as_time(self.other_seconds)}"
        interval = f"[{as_ratio(low)}, {as_ratio(high)}]"
        return f"| {self.race} | {times} | {as_ratio(ratio)}x {verdict} {interval} |"


HEADER = "| work | argrad | against | its time | ratio [95% interval] |\n|---|--:|---|--:|---|"


def run(race: Race, rounds: int) -> Iterator[Line]:
    others = dict(race.peers)
    if race.floor is not None:
        others["no solver"] = {"": race.floor}
    runs = {("", ""): race.ours}
    runs |= {(name, key): one for name, group in others.items() for key, one in group.items()}

    answers = {key: race.answer(one()) for key, one in runs.items()}
    for key, answer in answers.items():
        if key[0] in race.peers and race.tolerance < np.inf:
            message = f"{race.name}: {' '.join(key)} gives another answer"
            np.testing.assert_allclose(answer, answers["", ""], race.tolerance, err_msg=message)

    repeats = {key: max(1, int(_SAMPLE_SECONDS / _measure(one, 1))) for key, one in runs.items()}
    seconds = {key: [] for key in runs}
    shuffler = random.Random(0)
    for _ in range(rounds):
        for key in shuffler.sample(list(runs), len(runs)):
            seconds[key].append(_measure(runs[key], repeats[key]) / race.units)

    ours = seconds["", ""]
    for name, group in others.items():
        best = min(group, key=lambda setting: stats.sgm(seconds[name, setting]))
        theirs = seconds[name, best]
        label = f"{name} ({best})" if best else name
        yield Line(
            race.name, label, stats.sgm(ours), stats.sgm(theirs), stats.paired_ratio(theirs, ours)
        )


def _measure(one: Run, repeats: int) -> float:
    gc.collect(1)
    time.sleep(_SETTLE_SECONDS)
    began = time.perf_counter()
    for _ in range(repeats):
        one()
    return (time.perf_counter() - began) / repeats


def as_ratio(number: float) -> str:
    return np.format_float_positional(number, precision=3, fractional=False, trim="-")


def as_time(seconds: float) -> str:
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("µs", 1e6)
    return f"{as_ratio(seconds * scale)} {unit}"
