"""`argrad study` and its figures."""

import json
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

import argrad as ag
from argrad import cli, plot
from argrad.cli import _study
from argrad.studies import _timing, estimators, sinkhorn

pytestmark = pytest.mark.slow

PNG = b"\x89PNG"
PAGE = (Path(__file__).parents[2] / "docs/techniques.md").read_text()


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def study(*options):
    return CliRunner().invoke(cli.app, ["study", "estimators", *options])


def hide_matplotlib(monkeypatch):
    for name in ("matplotlib", "matplotlib.backend_bases", "matplotlib.figure"):
        monkeypatch.setitem(sys.modules, name, None)


def line(figure):
    figure.subplots().plot([0, 1])


def test_a_study_prints_its_rows_and_writes_a_figure():
    printed = [" ".join(text.split()) for text in study().stdout.splitlines()]
    one = estimators.measure(0)["network"]["Gumbel-Rao", 0.5]
    numbers = " ".join(f"{x:.3f}" for x in (one.bias, one.noise, one.spread, one.mse))
    assert f"network Gumbel-Rao 0.5 {numbers} yes" in printed
    assert "The figure is in study-estimators.png." in printed
    assert Path("study-estimators.png").read_bytes().startswith(PNG)


def test_all_gives_each_table_and_a_folder_of_figures(monkeypatch):
    assert set(_study.Study) - set(_study.ALL) == {"all", "routing"}
    monkeypatch.setattr(_study, "ALL", ("sinkhorn", "argmin"))
    monkeypatch.setattr(sinkhorn, "SIZES", sinkhorn.SIZES[:2])
    monkeypatch.setattr(_timing, "LEAST_SECONDS", 0.002)
    done = CliRunner().invoke(cli.app, "study all --figure new/figures --json")
    found = json.loads(done.stdout)
    assert list(found["tables"]) == list(found["seconds"]) == ["sinkhorn", "argmin"]
    for name in found["tables"]:
        assert Path(f"new/figures/study-{name}.png").read_bytes().startswith(PNG)
    assert done.stderr.index("study-sinkhorn.png") < done.stderr.index("500 steps")
    for rounding in ("greedy", "exact"):
        rows = found["tables"]["sinkhorn"]["rows"]
        (line,) = (x for x in PAGE.splitlines() if x.startswith(f"| {rounding} rounding |"))
        costs = [row[rounding] for row in rows if row["n"] == 100]
        # A cold plan has many entries near 0, whose last digits break the ties.
        assert costs == pytest.approx([float(x) for x in line.split("|")[2:-1]], rel=0.02)
    refused = CliRunner().invoke(cli.app, "study all --figure new/figures/study-argmin.png")
    assert "would be a folder of figures" in str(refused.exception)


def test_the_figure_goes_where_it_is_asked_for():
    assert "cannot be written" in str(study("--figure", "missing/errors.svg").exception)
    assert study("--figure", "errors.svg").exit_code == 0
    assert [path.name for path in Path().iterdir()] == ["errors.svg"]
    assert "<svg" in Path("errors.svg").read_text()


def test_without_matplotlib_the_table_still_comes_and_follows_the_seed(monkeypatch):
    hide_matplotlib(monkeypatch)
    printed = study().stdout
    assert study("--seed", "1").stdout == study("--seed", "1").stdout != printed
    assert 'pip install "argrad[plot]"' in printed
    asked = study("--figure", "errors.png")
    assert not asked.stdout
    assert "needs matplotlib" in str(asked.exception)
    assert not list(Path().iterdir())


@pytest.mark.parametrize("arguments", [["nothing"], ["estimators", "--seed", "-1"]])
def test_a_bad_name_or_seed_is_a_usage_error(arguments):
    assert CliRunner().invoke(cli.app, ["study", *arguments]).exit_code == 2


def test_the_page_shows_the_errors_of_the_default_seed():
    results = estimators.measure(0)
    for key in results["linear"]:
        cells = [own[key] for own in results.values()]
        row = " | ".join(
            f"{one.mse:.3f} | {one.bias:.3f}{'*' * (not one.within_noise)}" for one in cells
        )
        assert row in PAGE.replace("\\*", "*")


def test_a_figure_with_no_suffix_is_a_png():
    plot.save(line, "figure")
    assert Path("figure").read_bytes().startswith(PNG)


@pytest.mark.parametrize("path", ["missing/figure.png", "kept.unknown", "folder"])
def test_a_figure_that_cannot_be_written_is_an_error_and_changes_nothing(path):
    Path("kept.unknown").write_text("old")
    Path("folder").mkdir()
    with pytest.raises(ag.InputError, match=f"{path} cannot be written"):
        plot.save(line, path)
    assert sorted(path.name for path in Path().iterdir()) == ["folder", "kept.unknown"]
    assert Path("kept.unknown").read_text() == "old"
