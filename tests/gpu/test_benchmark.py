"""The GPU's benchmark at a tiny size: its contestants take different ways to the same answer."""

import pytest

from benchmarks import gpu

pytestmark = pytest.mark.gpu


def test_the_terrain_benchmark_compares_the_kernel_with_the_host(device):
    race = gpu.terrain_race(device.name, 4, 4)
    device.counts.clear()
    answer = race.ours()
    assert device.counts == {"launches": 2}
    assert race.peers["the host path"][""]() == answer > 0
    assert device.counts == {"launches": 2, "host": 2}
