"""`argrad route`: solve and compare."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import argrad
from argrad import plot
from argrad._console import output, progress
from argrad._runtime.files import check_writable
from argrad._tables import FORMATS
from argrad.cli import _route_train
from argrad.cli._options import Decimal, Encoding, Json, Sheet, check_extras, figure_of, save_figure

app = typer.Typer(no_args_is_help=True, help="Find tours, and routes for vehicles.")
app.add_typer(_route_train.app)

Capacity = Annotated[float | None, Option(help="Of each vehicle, in place of the file's.")]
Vehicles = Annotated[int | None, Option(help="The most vehicles, in place of the file's.")]
Rounding = Annotated[
    bool | None,
    Option(
        "--rounding/--no-rounding",
        help="Round distances to integers, as TSPLIB does.",
        show_default="yes; an error if the nodes are too close for it",
    ),
]
FarStops = Annotated[
    bool, Option("--far-stops", help="Confirm that a table's stops far from all others are right.")
]
Seed = Annotated[int, Option(min=0, help="The random seed.")]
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
    path: Annotated[
        Path, Option("--output", "-o", help="A .tour or .sol file, or a table of the stops.")
    ],
    picture: Annotated[Path | None, figure_of("the route")] = None,
    router: Annotated[str, Option(help=f"auto, which picks by the size, or {_ROUTERS}.")] = "auto",
    seconds: Annotated[
        float | None, Option(help="The time limit of the search.", show_default="by the size")
    ] = None,
    polish: Annotated[
        bool, Option("--polish", help="Improve the router's answer by local search.")
    ] = False,
    capacity: Capacity = None,
    vehicles: Vehicles = None,
    rounding: Rounding = None,
    far_stops: FarStops = False,
    seed: Seed = 0,
    sheet: Sheet = None,
    encoding: Encoding = None,
    decimal: Decimal = None,
    as_json: Json = False,
) -> None:
    """Find a short tour, or short routes for vehicles, and write the solution.

    For one tour, and for vehicles:
      argrad route solve cities.tsp -o cities.tour
      argrad route solve stops.csv -o plan.csv --capacity 40
    """
    check_writable(path, file, router)
    has_table = {file.suffix.lower(), path.suffix.lower()} & FORMATS.keys() - {".txt"}
    check_extras(plot=picture, tables=has_table, routing=True)
    with output(as_json) as show:
        with progress() as on_progress:
            from argrad.routing import instances, routers
            from argrad.routing.io import formats
            from argrad.routing.io.picture import check_picture, draw

            instance = formats.read(
                file,
                capacity=capacity,
                vehicles=vehicles,
                rounding=rounding,
                sheet=sheet,
                encoding=encoding,
                decimal=decimal,
                far_stops=far_stops,
            )
            formats.check_output(instance, path)
            if picture:
                check_picture(instance, picture, path, router)
            on_progress("Routing", 0.5)
            orders, used = routers.routed(instance, router, seconds, polish, seed)
            notes = formats.write(instance, orders, path)
        length, is_optimal = instance.lengths(orders)[0], used == "exact"
        fleet = None if instance.demands is None else instances.vehicles_used(orders)[0]
        found = f"Length {length:.12g} for {instance.n:,} nodes"
        found += f", vehicles used: {fleet}" * (fleet is not None)
        found += (
            f", by {used}{' and polishing' * polish}: {'not proved ' * (not is_optimal)}optimal."
        )
        show(instance.reading, found, *notes, f"The solution is in {path}.", output=path)
        show(length=length, nodes=instance.n, vehicles=fleet, router=used, optimal=is_optimal)
        if picture:
            draw(instance, orders, picture)
            show(f"The picture is in {picture}.", picture=picture)


@app.command()
def compare(
    folder: Annotated[
        Path,
        Argument(
            help="A folder of files as for argrad route solve. Known lengths come from its "
            "optima.csv, .opt.tour or .sol files."
        ),
    ],
    router: Annotated[
        list[str] | None, Option(help=f"{_ROUTERS}. Repeat it for more.", show_default="all")
    ] = None,
    seconds: Annotated[
        float, Option(help="The limit of exact, pyvrp and cp-sat on an instance.")
    ] = 1,
    figure: Annotated[Path | None, figure_of("gap against time")] = None,
    capacity: Capacity = None,
    vehicles: Vehicles = None,
    rounding: Rounding = None,
    far_stops: FarStops = False,
    seed: Seed = 0,
    sheet: Sheet = None,
    encoding: Encoding = None,
    decimal: Decimal = None,
    as_json: Json = False,
) -> None:
    """Measure the gap and the time of each router, on your own instances."""
    check_extras(plot=figure, routing=True)
    if figure:
        plot.check(figure, *router or ())
    with output(as_json) as show:
        found = argrad.routing.compare(
            folder,
            router,
            seconds=seconds,
            seed=seed,
            capacity=capacity,
            vehicles=vehicles,
            rounding=rounding,
            sheet=sheet,
            encoding=encoding,
            decimal=decimal,
            far_stops=far_stops,
        )
        show(found.report, best=found.best, failures=found.failures)
        save_figure(found.draw, figure, show)
