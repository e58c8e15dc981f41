"""`argrad study` and its figures."""

import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

import argrad as ag
from argrad import cli, plot
from argrad.studies import estimators

PNG = b"\x89PNG"


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def study(*options):
    return CliRunner().invoke(cli.app, ["study", "estimators", *options])


def hide_matplotlib(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)


def line(figure):
    figure.subplots().plot([0, 1])


def test_a_study_prints_its_rows_and_writes_a_figure():
    printed = [" ".join(text.split()) for text in study().stdout.splitlines()]
    one = estimators.measure(0)["network"]["Gumbel-Rao", 0.5]
    numbers = " ".join(f"{x:.3f}" for x in (one.bias, one.noise, one.spread, one.mse))
    assert f"network Gumbel-Rao 0.5 {numbers} yes" in printed
    assert "The figure is in study-estimators.png." in printed
    assert Path("study-estimators.png").read_bytes().startswith(PNG)


def test_the_figure_goes_where_it_is_asked_for():
    assert study("--figure", "errors.svg").exit_code == 0
    assert [path.name for path in Path().iterdir()] == ["errors.svg"]
    assert "<svg" in Path("errors.svg").read_text()


def test_without_matplotlib_the_table_still_comes_and_follows_the_seed(monkeypatch):
    hide_matplotlib(monkeypatch)
    assert study("--seed", "1").stdout == study("--seed", "1").stdout != study().stdout
    assert 'pip install "argrad[plot]"' in study().stdout
    asked = study("--figure", "errors.png")
    assert "ReinMax" in asked.stdout
    assert "needs matplotlib" in str(asked.exception)
    assert not list(Path().iterdir())


@pytest.mark.parametrize("arguments", [["nothing"], ["estimators", "--seed", "-1"]])
def test_a_bad_name_or_seed_is_a_usage_error(arguments):
    assert CliRunner().invoke(cli.app, ["study", *arguments]).exit_code == 2


def test_the_page_shows_the_errors_of_the_default_seed():
    page, results = (
        (Path(__file__).parents[1] / "docs/sample.md").read_text(),
        estimators.measure(0),
    )
    for key in results["linear"]:
        cells = [own[key] for own in results.values()]
        row = " | ".join(
            f"{one.mse:.3f} | {one.bias:.3f}{'*' * (not one.within_noise)}" for one in cells
        )
        assert row in page.replace("\\*", "*")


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
