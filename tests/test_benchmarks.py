"""The benchmark harness, on a clock that the test winds."""

from types import SimpleNamespace

import pytest

from benchmarks import harness


@pytest.fixture
def takes(monkeypatch):
    now = [0.0]
    clock = SimpleNamespace(perf_counter=lambda: now[0], sleep=lambda _: None)
    monkeypatch.setattr(harness, "time", clock)

    def contestant(seconds, answer=1.0, first_time=100):
        extra = [first_time]

        def run():
            now[0] += seconds + (extra.pop() if extra else 0)
            return answer

        return run

    return contestant


def test_ratios_leave_out_the_warm_up_and_take_a_peers_best_setting(takes):
    peers = {"big": {"a": takes(9), "b": takes(6)}, "small": {"": takes(1)}}
    race = harness.Race("work", takes(2), peers, floor=takes(0.5, answer=7), units=2)
    assert [str(line) for line in harness.run(race, rounds=3)] == [
        "| work | 1 s | big (b) | 3 s | 3x faster [3, 3] |",
        "| work | 1 s | small | 500 ms | 2x **slower** [2, 2] |",
        "| work | 1 s | no solver | 250 ms | 4x the floor [4, 4] |",
    ]


def test_a_peer_with_another_answer_stops_the_benchmark(takes):
    race = harness.Race("work", takes(1), {"peer": {"": takes(1, answer=1.1)}})
    with pytest.raises(AssertionError, match="gives another answer"):
        list(harness.run(race, rounds=3))
