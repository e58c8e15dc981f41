"""`argrad demo` and `argrad study`."""

import time
from enum import StrEnum, auto
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from argrad import plot, studies
from argrad._console import output, progress
from argrad._runtime.files import checked_folder
from argrad._runtime.workers.cluster import connected
from argrad._tables.suffixes import check_suffix
from argrad.cli._options import Json, Scheduler

app = typer.Typer()


class Study(StrEnum):
    sinkhorn = auto()
    estimators = auto()
    argmin = auto()
    branching = auto()
    methods = auto()
    all = auto()
    routing = auto()


ALL = "sinkhorn", "estimators", "argmin", "branching", "methods"


@app.command()
def demo(
    seed: Annotated[int, Option(min=0, help="Seeds the data and the batches.")] = 0,
    as_json: Json = False,
) -> None:
    """Train through a knapsack solver, and compare the regret with that of least squares."""
    with output(as_json) as show:
        with progress() as on_progress:
            from argrad.studies import demo as study

            results = study.run(seed, on_progress)
        show(study.report(results))


@app.command()
def study(
    name: Annotated[Study, Argument(metavar="NAME", help="One of the studies above.")],
    figure: Annotated[
        Path | None,
        Option(
            help="A .png, .svg or .pdf file to draw in. With all: a folder.",
            show_default="study-NAME.png",
        ),
    ] = None,
    seed: Annotated[int, Option(min=0, help="Seeds the data.")] = 0,
    scheduler: Scheduler = None,
    as_json: Json = False,
) -> None:
    """Measure a comparison of techniques, and give a table and a figure.

    sinkhorn    a rounded Sinkhorn plan against the Hungarian method
    estimators  bias and variance of gradients through a categorical draw
    argmin      implicit, unrolled and finite-difference gradients of a QP
    branching   learned against classic branching rules
    methods     the regret of every layer and loss
    all         those five, in a few minutes
    routing     neural against classical routers (extras: torch, routing)
    """
    names = ALL if name == Study.all else (name.value,)
    figures = _figures(names, figure)
    with output(as_json) as show, connected(scheduler) as executor:
        seconds = {}
        for place, own in enumerate(names):
            began = time.perf_counter()
            with progress() as on_progress:
                on_progress(f"Measuring {own}", place / len(names))
                report = studies.run(own, seed, executor=executor)
            seconds[own] = time.perf_counter() - began
            show(*[""] * bool(place), report, name=own)
            if figures:
                plot.save(report.draw, figures[own])
                show(f"The figure is in {figures[own]}.")
        if not figures:
            show('For a figure too: pip install "argrad[plot]".')
        show(figures=figures, seconds=seconds)


def _figures(names: tuple[str, ...], wanted: Path | None) -> dict[str, Path]:
    """Each study's file, checked before any is run."""
    if wanted is None and find_spec("matplotlib") is None:
        return {}
    if wanted and len(names) == 1:
        paths = {names[0]: wanted}
    else:
        if not (folder := wanted or Path()).is_dir():
            check_suffix(folder, "a folder of figures")
        checked_folder(folder, "--figure")
        paths = {name: folder / f"study-{name}.png" for name in names}
    for path in paths.values():
        plot.check(path)
    return paths
