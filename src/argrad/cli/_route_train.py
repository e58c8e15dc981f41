"""`argrad route train`."""

from enum import StrEnum, auto
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

import argrad
from argrad import plot
from argrad._console import Report, output
from argrad.cli._options import Json, check_extras, figure_of, save_figure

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
    path: Annotated[Path, Option("--output", "-o", help="Where to write the router.")],
    problem: Annotated[Problem, Option(help="One tour, or routes for vehicles.")] = Problem.tsp,
    size: Annotated[int, Option(help="Nodes of a tour, or customers of a depot.")] = 20,
    method: Annotated[Method, Option(help="The network and its training.")] = Method.pomo,
    minutes: Annotated[
        float | None, Option(help="How long to train for.", show_default="10, without --steps")
    ] = None,
    steps: Annotated[
        int | None, Option(help="How many batches: a budget that is the same on any machine.")
    ] = None,
    batch: Annotated[
        int | None, Option(help="Instances in a batch.", show_default="64 for POMO, else 256")
    ] = None,
    rate: Annotated[float, Option(help="The initial learning rate; it decays to 0.")] = 3e-3,
    width: Annotated[int, Option(help="The size of a node's embedding.")] = 64,
    layers: Annotated[int, Option(help="The layers of the attention encoder.")] = 4,
    heads: Annotated[int, Option(help="The number of attention heads.")] = 4,
    hidden: Annotated[int, Option(help="The width of a feed-forward layer.")] = 128,
    seed: Annotated[int, Option(help="Seeds the initial weights and the instances.")] = 0,
    device: Annotated[str, Option(help="A torch device, such as cuda.")] = "cpu",
    figure: Annotated[Path | None, figure_of("the learning curve")] = None,
    as_json: Json = False,
) -> None:
    """Train a neural router on random instances. If it is stopped, the same command resumes.

    It needs the extras torch and routing:
      argrad route train -o tsp50.safetensors --size 50 --minutes 30
    """
    from argrad.routing.neural.training import checkpoint_of

    check_extras(plot=figure, torch=True, routing=True)
    if figure:
        plot.check(figure, path)
    with output(as_json) as show:
        routing = argrad.routing
        design = routing.Design(problem.value, size, method.value, width, layers, heads, hidden)
        if (checkpoint := checkpoint_of(path)).exists():
            show(f"Resuming from {checkpoint}.")
        router = routing.train(
            design,
            path,
            minutes=minutes,
            steps=steps,
            batch=batch,
            rate=rate,
            seed=seed,
            device=device,
        )
        *earlier, last = [(seconds / 60, *rest) for seconds, *rest in router.curve]
        curve = Report(
            "The learning curve: the mean length of greedy routes on held-out instances.",
            {"minutes": ".1f", "instances seen": ",", "length": ".4f"},
            [*earlier[:: 1 + len(router.curve) // 8], last],
            f"Use the router with: argrad route solve FILE -o SOLUTION --router {path}",
        )
        show(curve, f"The router is in {path}.", output=path)
        save_figure(router.draw, figure, show)
