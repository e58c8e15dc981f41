"""`argrad route`: solve and compare."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import argrad
from argrad import plot
from argrad._console import progress, show
from argrad._files import check_writable
from argrad.cli import _route_train
from argrad.cli._fit import Decimal, Encoding, Sheet

app = typer.Typer(no_args_is_help=True, help="Tours, and routes for vehicles.")
app.add_typer(_route_train.app)

Capacity = Annotated[float | None, Option(help="Of each vehicle, in place of the file's.")]
Vehicles = Annotated[int | None, Option(help="The most vehicles, in place of the file's.")]
Seed = Annotated[int, Option(min=0, help="Picks the random choices.")]
_ROUTERS = (
    "exact, search, pyvrp, nearest-neighbour, lkh, cp-sat, a shipped model such as tsp20 or "
    "cvrp20, or a model's file"
)


@app.command()
def solve(
    file: Annotated[
        Path,
        Argument(
            help="TSPLIB or CVRPLIB, or a table (.csv, .tsv, .xlsx, .parquet) with x and y or "
            "latitude and longitude. For vehicles a table also has demand, and the depot first."
        ),
    ],
    output: Annotated[
        Path, Option("--output", "-o", help="A .tour or .sol file, or a table of the stops.")
    ],
    picture: Annotated[Path | None, Option(help="Draw the route here.")] = None,
    router: Annotated[str, Option(help=f"auto, which is the best, or {_ROUTERS}.")] = "auto",
    seconds: Annotated[
        float | None, Option(help="How long to look.", show_default="by the size")
    ] = None,
    polish: Annotated[bool, Option("--polish", help="Then run the search from there.")] = False,
    capacity: Capacity = None,
    vehicles: Vehicles = None,
    seed: Seed = 0,
    sheet: Sheet = None,
    encoding: Encoding = "utf-8",
    decimal: Decimal = None,
) -> None:
    """Find a short tour, or short routes for vehicles, and write the solution."""
    check_writable(output, file, router)
    with progress() as on_progress:
        from argrad.routing import _formats, _instances, _picture, _routers

        spelling: dict[str, Any] = {"sheet": sheet, "encoding": encoding, "decimal": decimal}
        instance = _formats.read(file, capacity=capacity, vehicles=vehicles, **spelling)
        _formats.check_output(instance, output)
        if picture:
            _picture.check_picture(instance, picture, output, router)
        on_progress("Routing", 0.5)
        orders, used = _routers.routed(instance, router, seconds, polish, seed)
        notes = _formats.write(instance, orders, output)
    found = f"Length {instance.lengths(orders)[0]:.12g} for {instance.n:,} nodes"
    if instance.demands is not None:
        found += f", vehicles used: {_instances.vehicles_used(orders)[0]}"
    proof = "optimal" if used == "exact" else "not proved optimal"
    found += f", by {used}{' and polishing' * polish}: {proof}."
    show(instance.reading, found, *notes, f"The solution is in {output}.")
    if picture:
        _picture.draw(instance, orders, picture)
        show(f"The picture is in {picture}.")


@app.command()
def compare(
    folder: Annotated[
        Path,
        Argument(help="Of instances. Known lengths come from optima.csv, .opt.tour or .sol files."),
    ],
    router: Annotated[
        list[str] | None, Option(help=f"{_ROUTERS}. Repeat it for more.", show_default="all")
    ] = None,
    seconds: Annotated[float, Option(help="For each instance: exact, pyvrp and cp-sat.")] = 1,
    figure: Annotated[Path | None, Option(help="Draw gap against time here.")] = None,
    capacity: Capacity = None,
    vehicles: Vehicles = None,
    seed: Seed = 0,
    sheet: Sheet = None,
    encoding: Encoding = "utf-8",
    decimal: Decimal = None,
) -> None:
    """Measure the gap and the time of each router, on your own instances."""
    if figure:
        plot.check(figure, *router or ())
    reading: dict[str, Any] = {"capacity": capacity, "vehicles": vehicles, "sheet": sheet}
    reading |= {"encoding": encoding, "decimal": decimal}
    found = argrad.routing.compare(folder, router, seconds=seconds, seed=seed, **reading)
    show(*found.report.parts())
    if figure:
        plot.save(found.draw, figure)
        show(f"The figure is in {figure}.")
