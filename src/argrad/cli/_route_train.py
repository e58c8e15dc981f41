"""`argrad route train`."""

from enum import StrEnum, auto
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

import argrad
from argrad import plot
from argrad._console import show, table

app = typer.Typer()


class Problem(StrEnum):
    tsp = auto()
    cvrp = auto()


class Method(StrEnum):
    pomo = auto()
    attention = auto()
    pointer = auto()


@app.command()
def train(
    output: Annotated[Path, Option("--output", "-o", help="Where to write the router.")],
    problem: Problem = Problem.tsp,
    size: Annotated[int, Option(help="Nodes of a tour, or customers of a depot.")] = 20,
    method: Method = Method.pomo,
    minutes: Annotated[
        float | None, Option(help="How long to train for.", show_default="10, without --steps")
    ] = None,
    steps: Annotated[
        int | None, Option(help="How many batches: a budget that is the same on any machine.")
    ] = None,
    batch: Annotated[
        int | None, Option(help="Instances in a batch.", show_default="64 for POMO, else 256")
    ] = None,
    rate: Annotated[float, Option(help="The first learning rate; it falls to 0.")] = 3e-3,
    width: Annotated[int, Option(help="Numbers for each node.")] = 64,
    layers: Annotated[int, Option(help="Of the attention encoder.")] = 4,
    heads: Annotated[int, Option(help="Of attention.")] = 4,
    hidden: Annotated[int, Option(help="The width inside a layer.")] = 128,
    seed: Annotated[int, Option(help="Picks the first weights and the instances.")] = 0,
    device: Annotated[str, Option(help="A torch device, such as cuda.")] = "cpu",
    figure: Annotated[Path | None, Option(help="Draw the learning curve here.")] = None,
) -> None:
    """Train a neural router on random instances. If it is stopped, the same command goes on."""
    if figure:
        plot.check(figure, output)
    design = argrad.routing.Design(problem.value, size, method.value, width, layers, heads, hidden)
    if (checkpoint := Path(f"{output}.checkpoint")).exists():
        show(f"Going on from {checkpoint}.")
    router = argrad.routing.train(
        design,
        output,
        minutes=minutes,
        steps=steps,
        batch=batch,
        rate=rate,
        seed=seed,
        device=device,
    )
    grid = table("minutes", "instances seen", "mean length, held out")
    for seconds, seen, length in [
        *router.curve[: -1 : 1 + len(router.curve) // 8],
        router.curve[-1],
    ]:
        grid.add_row(f"{seconds / 60:.1f}", f"{seen:,}", f"{length:.4f}")
    show(grid, f"The router is in {output}. Use it with: argrad route solve FILE --router {output}")
    if figure:
        plot.save(router.draw, figure)
