"""`argrad fit`, `argrad backtest` and `argrad decide`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from argrad import plot
from argrad._console import Report, output, progress
from argrad._runtime.files import check_writable
from argrad._tables.suffixes import check_suffix
from argrad.cli._fit_options import FitOptions, Texts, spelling, with_fit_options
from argrad.cli._options import (
    Dates,
    Decimal,
    Encoding,
    Html,
    Json,
    Sheet,
    check_extras,
    check_page,
    figure_of,
    options_of,
    save_figure,
    save_page,
)
from argrad.errors import InputError

if TYPE_CHECKING:
    from argrad.fit import Comparison

app = typer.Typer()

_training, _origins, _file = map(options_of, ("Training", "Origins", "Options"))
Count = int | None


@app.command()
@with_fit_options
def fit(
    options: FitOptions,
    path: Annotated[Path, _file("MODEL", "Where to write the model.", "--output", "-o")],
    test_fraction: Annotated[
        float, _training("SHARE", "Held out for the report; 0 gives no report.", min=0, max=0.9)
    ] = 0.2,
    figure: Annotated[Path | None, figure_of("the report")] = None,
    page: Html = None,
    as_json: Json = False,
) -> None:
    """Learn to decide from a table of the past, and compare with simple baselines.

    An instance is one decision, such as a day's plan. Its items may differ from day to day.
    All columns but the ids and the target are features: numbers, text or dates.
    A blank feature is a missing value, and a blank target an outcome that was not observed.
    If the instances have dates or periods, the latest are held out for the report.

    A long table has a row for each instance and item, in any order:
      argrad fit past.csv -o plan.model --instance day --item job
        --target profit --problem knapsack --weight hours --capacity 40

    A wide table has a row for each instance. A * stands for an item's name:
      argrad fit past.xlsx -o plan.model --instance day
        --target 'cost_*' --problem plant.lp

    To order before demand is known, with yesterday's demand as a feature:
      argrad fit sales.csv -o M --instance date --item product --target demand
        --problem newsvendor --underage 9 --overage 1 --known-after 1

    Pairs take two *, as in 'minutes_*_*'. Then apply the model with argrad decide.
    A table may have up to 50 million cells and 2 GiB. Needs the extra: tables.
    """
    check_writable(path, *options.inputs)
    check_suffix(path, "a model, for argrad decide", ".model", ".zip")
    _check_outputs(options, figure, page, path)
    if (figure or page) and not test_fraction:
        option = "--figure draws" if figure else "--report holds"
        raise InputError(f"{option} the report, and --test-fraction 0 gives none.")
    with output(as_json) as show, options.fitting() as fitting:
        past = fitting.past
        training, held, notes = past.held_out(test_fraction, options.seed)
        show(*notes, *past.notes, "")
        comparison, notes = fitting.train(training).report(held)
        estimator = fitting.refit(past.usable)
        estimator.save(path)
        saved = f"The model is in {path}. It has learned from all {len(past.usable):,} instances."
        show(saved, *notes, output=path, summary=estimator.summary_)
        if comparison:
            show(comparison)
            save_figure(comparison.draw, figure, show)
        lead, sections = _verdict(comparison) if comparison else (notes, {})
        save_page(page, show, f"Learning from {options.table.name}", lead, sections)


@app.command()
@with_fit_options
def backtest(
    options: FitOptions,
    initial: Annotated[
        Count, _origins("N", "Moments before the first origin. By default, half.", min=1)
    ] = None,
    origins: Annotated[Count, _origins("N", "How many times to fit. By default 5.", min=1)] = None,
    every: Annotated[
        Count, _origins("N", "In place of --origins: fit again after N moments.", min=2)
    ] = None,
    window: Annotated[
        Count, _origins("N", "Learn from the latest N moments, and not from all.", min=1)
    ] = None,
    figure: Annotated[Path | None, figure_of("the gain over time")] = None,
    page: Html = None,
    as_json: Json = False,
) -> None:
    """Replay the past: fit at each of several origins, and decide until the next.

    It takes the options of argrad fit, and gives the gain in each period and one verdict:
      argrad backtest past.csv --instance day --item job --target profit
        --problem knapsack --weight hours --capacity 40 --report past.html

    A moment is one of the table's distinct times. Each origin takes as long as a fit.
    No model is saved. Needs the extra: tables.
    """
    _check_outputs(options, figure, page)
    with output(as_json) as show, options.fitting() as fitting:
        from argrad.fit.tables.backtest import Schedule, periods, reports

        show(*fitting.past.notes, "")
        done = []
        for period in periods(fitting, Schedule(initial, origins, every, window)):
            show(str(period))
            done.append(period)
        by_period, comparison = reports(done)
        show("", by_period, "", name="periods")
        show(comparison)
        save_figure(by_period.draw, figure, show)
        lead, sections = _verdict(comparison)
        sections = {"Over time": by_period} | sections
        save_page(page, show, f"A backtest on {options.table.name}", lead, sections)


def _check_outputs(
    options: FitOptions, figure: Path | None, page: Path | None, *more: Path
) -> None:
    check_extras(plot=figure or page, cluster=options.scheduler, tables=True)
    if figure:
        plot.check(figure, *options.inputs, *more)
    check_page(page, *options.inputs, *more)


def _verdict(comparison: "Comparison") -> tuple[list[str], dict[str, Report]]:
    """The lead of a page, and its sections."""
    lead = [*comparison.headline, comparison.verdict]
    return lead, comparison.tables() | {"The tests": comparison}


@app.command("decide")
def apply(
    model: Annotated[Path, typer.Argument(help="From argrad fit, or saved in Python.")],
    table: Annotated[Path, typer.Argument(help="The instances to decide.")],
    path: Annotated[Path, _file("TABLE", "A .csv, .tsv, .xlsx or .parquet.", "--output", "-o")],
    keep: Annotated[
        Texts, _file("COL", "Copy this column, or pattern, to the output. Repeat.")
    ] = None,
    outcomes: Annotated[
        Path | None, _file("TABLE", "Targets that are not in the table, to score the plans.")
    ] = None,
    margins: Annotated[
        bool, _file(None, "Add how far each value must move to change its decision.", "--margins")
    ] = False,
    totals: Annotated[
        Path | None, _file("TABLE", "Write each plan's totals and its use of each capacity.")
    ] = None,
    page: Html = None,
    sheet: Sheet = None,
    encoding: Encoding = None,
    decimal: Decimal = None,
    dates: Dates = None,
    as_json: Json = False,
) -> None:
    """Make decisions for new instances, with a model from argrad fit.

    The table is like the one that was fitted, but needs no target:
      argrad decide plan.model tomorrow.csv -o plan.xlsx

    The output has your ids and the decisions: 1 for a chosen item and 0 for the others,
    the quantity to order, or the value of each variable of a model file.
    Beside those is each item's predicted value. Where the table has targets, the plans are scored.
    After a fit with --known-after, earlier rows with their targets keep the model up to date.
    """
    check_writable(path, model, table, outcomes or table)
    check_extras(plot=page, tables=True)
    check_page(page, model, table, outcomes, path, totals)
    if totals:
        check_writable(totals, model, table, outcomes or table)
        if totals.resolve() == path.resolve():
            raise InputError(f"--totals and --output are both {path}. Name two files.")
    with output(as_json) as show:
        with progress():
            own = spelling(sheet, encoding, decimal, dates)
            from argrad._tables import files
            from argrad.fit.tables.decide import decide

            for written in filter(None, [path, totals]):
                files.format_of(written, to_write=True)
            done = decide(model, table, path, own, keep or (), outcomes, margins, totals)
        outliers = [one._asdict() for one in done.outliers]
        show(
            *filter(None, [done.totals]), *done.notes, name="plans", output=path, outliers=outliers
        )
        if page:
            from argrad.fit.tables.page import contents

            save_page(page, show, f"The plan for {table.name}", *contents(done))
