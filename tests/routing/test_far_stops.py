"""A stop with wrong coordinates is named, and honest tables pass."""

import numpy as np
import pytest
from typer.testing import CliRunner

import argrad as ag
from argrad import cli
from argrad.routing.io.far_stops import far_stop

BERLIN, NEW_YORK, SYDNEY, FIJI = (52.5, 13.4), (40.7, -74.0), (-33.9, 151.2), (-16.8, 180.0)
USA = [(40.7, -74), (34, -118.2), (41.9, -87.6), (29.8, -95.4), (47.6, -122.3), (25.8, -80.2)]
USA += [(39.7, -105), (42.4, -71.1), (21.3, -157.9), (61.2, -149.9), (38.9, -77), (33.7, -84.4)]


def town(center, size, seed, count=40):
    return np.add(center, np.random.default_rng(seed).normal(0, size, (count, 2)))


def write(path, points, header):
    np.savetxt(path, points, "%.6f", ",", header=header, comments="")
    return path


@pytest.mark.slow
@pytest.mark.parametrize("rows", [[0], [7], [3, 20, 21]])
@pytest.mark.parametrize("size", [0.05, 1.5])
@pytest.mark.parametrize(
    ("center", "slip", "cause"),
    [
        (BERLIN, lambda x: 0 * x, "a failed geocode"),
        (BERLIN, lambda x: x[:, ::-1], "latitude and longitude swapped"),
        (NEW_YORK, abs, "a lost sign"),
        (SYDNEY, abs, "a lost sign"),
        (BERLIN, lambda x: x * [1, 10], "a misplaced decimal mark"),
    ],
)
def test_a_slip_on_the_globe_is_named_with_its_row(tmp_path, center, slip, cause, size, rows):
    points = town(center, size, 0)
    points[rows] = slip(points[rows])
    path = write(tmp_path / "stops.csv", points, "lat,lon")
    with pytest.raises(ag.InputError, match=f"row {rows[0] + 2}: .* km .*{cause}.*--far-stops"):
        ag.routing.read(path)
    assert ag.routing.read(path, far_stops=True).n == 40


@pytest.mark.parametrize(
    ("center", "size", "row", "wrong"),
    [
        ((50, 50), 15, 5, (4530, 62.1)),
        ((390_000, 5_820_000), 4000, 5, (0, 0)),
        ((390_000, 5_820_000), 4000, 0, (0, 0)),
        ((390_000, 5_820_000), 4000, 9, (5_821_000, 391_000)),
        ((50, 50), 15, 39, (-9999, -9999)),
    ],
)
def test_a_slip_in_the_plane_is_found(center, size, row, wrong):
    points = town(center, size, 1)
    points[row] = wrong
    assert far_stop(points, False)[0] == row


@pytest.mark.parametrize("seed", range(20))
def test_honest_tables_pass(seed):
    city, square = town(BERLIN, 0.05, seed), np.random.default_rng(seed).uniform(0, 100, (40, 2))
    on_globe = [
        city[: 4 + seed],
        np.r_[[(51.9, 4.5)], city],  # a depot in Rotterdam
        np.r_[city, town((48.1, 11.6), 0.05, seed, 2 + seed)],
        np.r_[city, [(52.1, 11.6)]],  # one customer in the next city
        np.r_[USA, town(NEW_YORK, 0.1, seed, seed)],
        (town(FIJI, 0.3, seed) + 180) % 360 - 180,
    ]
    in_plane = [
        square[: 4 + seed],
        np.r_[[(0, 0)], square + 5000],
        np.r_[[(2000, 50)], square],
        np.r_[square, square[: 2 + seed] + 1000],
        np.r_[square[:3], np.tile(square[0], (30, 1))],
    ]
    assert [far_stop(x, True) for x in on_globe] == [None] * len(on_globe)
    assert [far_stop(x, False) for x in in_plane] == [None] * len(in_plane)


def test_the_command_takes_a_confirmation(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("stops.csv", np.r_[town(BERLIN, 0.05, 0, 6), [(0, 0)]], "latitude,longitude")
    line = "route solve stops.csv -o plan.csv --router nearest-neighbour"
    assert "row 8: the stop at (0, 0)" in str(CliRunner().invoke(cli.app, line).exception)
    assert CliRunner().invoke(cli.app, f"{line} --far-stops").exit_code == 0
