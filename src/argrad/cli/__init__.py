"""The `argrad` command."""

import sys
from enum import StrEnum, auto
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console

import argrad
from argrad import plot, studies
from argrad._cluster import connected
from argrad._console import progress, show, table
from argrad.cli import _fit, _guide, _route
from argrad.cli._options import Scheduler

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


def _show_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"argrad {argrad.__version__}")
        raise typer.Exit


@app.callback()
def options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Gradients through discrete decisions."""


@app.command()
def demo(
    seed: Annotated[int, typer.Option(min=0, help="Picks the data and the batches.")] = 0,
) -> None:
    """Train through a knapsack solver, and compare the regret with that of least squares."""
    with progress() as on_progress:
        from argrad.studies import demo as study

        results = study.run(seed, on_progress)

    grid = table("method", "regret", "change [95% interval]", "Holm p", "verdict", "seconds")
    for result in results:
        change = p_value = ""
        if result.change is not None:
            points = [100 * number for number in result.change[:3]]
            change = "{:+.2f} [{:+.2f}, {:+.2f}]".format(*points)
            p_value = f"{result.change.p_value:.2g}"
        regret, seconds = f"{result.regret:.2%}", f"{result.seconds:.3f}"
        grid.add_row(result.method, regret, change, p_value, result.verdict, seconds)
    show(
        f"A knapsack of 10 items and 3 resources, with values predicted by a linear model.\n"
        f"Methods start from least squares: {study.EPOCHS} epochs on {study.TRAINING_ROWS} rows.",
        grid,
        f"Regret is the share of the best value that is lost, on {study.HELD_OUT_ROWS} held-out "
        "rows.\nThe change is against least squares, in percentage points, paired by row.",
    )


class Study(StrEnum):
    sinkhorn = auto()
    estimators = auto()
    argmin = auto()
    branching = auto()
    methods = auto()
    routing = auto()


@app.command()
def study(
    name: Study,
    figure: Annotated[
        Path | None, typer.Option(help="Where to write the figure.", show_default="study-NAME.png")
    ] = None,
    seed: Annotated[int, typer.Option(min=0, help="Picks the data.")] = 0,
    scheduler: Scheduler = None,
) -> None:
    """Measure one comparison, and give a table and a figure."""
    with connected(scheduler) as executor, Console(stderr=True).status("Measuring"):
        report = studies.run(name.value, seed, executor=executor)
    show(*report.parts())
    if figure is None and find_spec("matplotlib") is None:
        show('For a figure too: pip install "argrad[plot]".')
        return
    figure = figure or Path(f"study-{name}.png")
    plot.save(report.draw, figure)
    show(f"The figure is in {figure}.")


app.add_typer(_fit.app)
app.add_typer(_guide.app, name="guide")
app.add_typer(_route.app, name="route")


def main() -> None:
    try:
        app(prog_name="argrad")
    except argrad.ArgradError as error:
        sys.exit(f"{type(error).__name__}: {error}")
