"""`argrad route`: solve and compare."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, BadParameter, Option

import argrad
from argrad import plot
from argrad._console import output, progress
from argrad._runtime.files import check_writable
from argrad._tables import FORMATS
from argrad.cli import _route_train
from argrad.cli._options import (
    Dates,
    Decimal,
    Encoding,
    Json,
    Sheet,
    check_extras,
    figure_of,
    options_of,
    save_figure,
)

app = typer.Typer(no_args_is_help=True, help="Find tours, and routes for vehicles.")
app.add_typer(_route_train.app)

Capacity = Annotated[
    list[str] | None,
    Option(
        metavar="[COL=]NUMBER",
        help="Of each vehicle, in place of the file's. With a column, repeat it for each load.",
    ),
]
_stops = options_of("For a table of stops")
Fleet = Annotated[Path | None, _stops("FILE", "A table with a row for each kind of vehicle.")]
Distances = Annotated[
    Path | None, _stops("FILE", "Road distances: a square table, or rows of from, to, distance.")
]
Durations = Annotated[Path | None, _stops("FILE", "Travel times, in the same forms.")]
Speed = Annotated[
    float | None, _stops("NUMBER", "Units of distance for each hour, which gives travel times.")
]
TimeUnit = Annotated[str | None, _stops("s|min|h", "Of times that are bare numbers.")]
Column = Annotated[
    list[str] | None,
    _stops("MEANING=COL", "Name a column, as in earliest=von. Repeat it for more."),
]
Ignore = Annotated[
    list[str] | None, _stops("COL", "A column that is to have no effect. Repeat it for more.")
]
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
_MOST_PRINTED = 1000  # routes
_ROUTERS = (
    "exact, search, pyvrp, nearest-neighbour, lkh, cp-sat, a shipped model such as tsp20 or "
    "cvrp20, or a model's file"
)


def _pairs(option: str, given: list[str] | None) -> dict[str, str]:
    pairs = [[x.strip() for x in text.split("=", 1)] for text in given or ()]
    found = {pair[0]: pair[-1] for pair in pairs}
    if len(found) < len(pairs) or any(len(pair) < 2 for pair in pairs):
        raise BadParameter(f"{option} takes NAME=VALUE, once for each name, and not {given}.")
    return found


def _capacities(given: list[str] | None) -> float | dict[str, float] | None:
    if given and len(given) > 1 and not any("=" in x for x in given):
        raise BadParameter(
            f"--capacity is given {len(given)} times. For kinds of vehicle, pass --fleet with a "
            "table of them. For several loads, name each column, as in --capacity weight=1000."
        )
    try:
        if given and len(given) == 1 and "=" not in given[0]:
            return float(given[0])
        return {name: float(x) for name, x in _pairs("--capacity", given).items()} or None
    except ValueError:
        raise BadParameter(f"--capacity takes a number, or COL=NUMBER, and not {given}.") from None


@app.command()
def solve(
    file: Annotated[
        Path,
        Argument(
            help="TSPLIB, VRPLIB or Solomon's, or a table (.csv, .tsv, .xlsx, .parquet) with x and "
            "y or latitude and longitude. With demands or time windows, the depot comes first."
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
    fleet: Fleet = None,
    distances: Distances = None,
    durations: Durations = None,
    speed: Speed = None,
    time_unit: TimeUnit = None,
    column: Column = None,
    ignore: Ignore = None,
    rounding: Rounding = None,
    far_stops: FarStops = False,
    seed: Seed = 0,
    sheet: Sheet = None,
    encoding: Encoding = None,
    decimal: Decimal = None,
    dates: Dates = None,
    as_json: Json = False,
) -> None:
    """Find a short tour, or short routes for vehicles, and write the solution.

    For one tour, and for vehicles:
      argrad route solve cities.tsp -o cities.tour
      argrad route solve stops.csv -o plan.csv --capacity 40
      argrad route solve stops.csv -o plan.csv --fleet vans.csv --speed 30
    """
    check_writable(path, file, router)
    has_table = {file.suffix.lower(), path.suffix.lower()} & FORMATS.keys() - {".txt"}
    check_extras(plot=picture, tables=has_table, routing=True)
    with output(as_json) as show:
        with progress() as on_progress:
            from argrad.routing import plans, routers
            from argrad.routing.io import formats
            from argrad.routing.io.picture import check_picture, draw

            instance = formats.read(
                file,
                fleet=fleet,
                distances=distances,
                durations=durations,
                capacity=_capacities(capacity),
                speed=speed,
                time_unit=time_unit,
                columns=_pairs("--column", column),
                ignore=ignore or (),
                dates=dates,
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
        plan, is_optimal = plans.plan_of(instance, orders[0]), used == "exact"
        count = None if instance.demands is None else len(plan.routes)
        found = f"Length {plan.rounded(plan.length):.12g} for {instance.n:,} nodes"
        found += f", vehicles used: {count}" * (count is not None)
        found += f", cost {plan.rounded(plan.cost, plan.cost):.12g}" * (plan.cost != plan.length)
        found += (
            f", by {used}{' and polishing' * polish}: {'not proved ' * (not is_optimal)}optimal."
        )
        show(instance.reading)
        if 0 < len(plan.routes) <= _MOST_PRINTED and (instance.terms or (count and instance.table)):
            show(plan.report(), name="routes")
        show(found, *notes, f"The solution is in {path}.", output=path, cost=plan.cost)
        show(length=plan.length, nodes=instance.n, vehicles=count, router=used, optimal=is_optimal)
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
    speed: Speed = None,
    time_unit: TimeUnit = None,
    column: Column = None,
    ignore: Ignore = None,
    rounding: Rounding = None,
    far_stops: FarStops = False,
    seed: Seed = 0,
    sheet: Sheet = None,
    encoding: Encoding = None,
    decimal: Decimal = None,
    dates: Dates = None,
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
            capacity=_capacities(capacity),
            speed=speed,
            time_unit=time_unit,
            columns=_pairs("--column", column),
            ignore=ignore or (),
            dates=dates,
            vehicles=vehicles,
            rounding=rounding,
            sheet=sheet,
            encoding=encoding,
            decimal=decimal,
            far_stops=far_stops,
        )
        show(found.report, best=found.best, failures=found.failures)
        save_figure(found.draw, figure, show)
