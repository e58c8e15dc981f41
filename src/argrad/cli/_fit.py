"""`argrad fit` and `argrad decide`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from argrad import plot
from argrad._console import output, progress
from argrad._runtime.files import check_writable
from argrad._runtime.workers.cluster import connected
from argrad._tables.suffixes import check_suffix
from argrad.cli._options import (
    Checkpoint,
    Dates,
    Decimal,
    Encoding,
    Json,
    Scheduler,
    Sheet,
    check_extras,
    figure_of,
    options_of,
    save_figure,
)
from argrad.errors import InputError, check_choice, require

if TYPE_CHECKING:
    from argrad._tables.cells import Spelling

app = typer.Typer()

_column, _problem, _training, _file = map(options_of, ("Columns", "Problem", "Training", "Options"))
Text = str | None
Texts = list[str] | None


@app.command()
def fit(
    table: Annotated[Path, typer.Argument(help="The past, as .csv, .tsv, .xlsx or .parquet.")],
    path: Annotated[Path, _file("MODEL", "Where to write the model.", "--output", "-o")],
    problem: Annotated[
        str,
        _problem(
            "NAME",
            "knapsack or top-k (the most value); shortest-path, spanning-tree or assignment (the "
            "least cost; items are pairs); or an .mps or .lp file whose variables are the items.",
        ),
    ],
    target: Annotated[
        Text, _column("COL", "What each item turned out to cost, or be worth. Wide: a pattern.")
    ] = None,
    chosen: Annotated[
        Text, _column("COL", "In place of --target: the decisions that were made, such as 1 or 0.")
    ] = None,
    instance: Annotated[Texts, _column("COL", "Names the instance. Repeat for several.")] = None,
    item: Annotated[
        Texts, _column("COL", "Names the item, in a long table. For pairs: --item A --item B.")
    ] = None,
    ignore: Annotated[
        Texts, _column("COL", "Not a feature, as when it is unknown before the decision. Repeat.")
    ] = None,
    known: Annotated[
        Texts, _column("COL", "Known before the decision, though it gives the target away. Repeat.")
    ] = None,
    feature: Annotated[Texts, _column("COL", "Use only these features. Repeat.")] = None,
    categorical: Annotated[Texts, _column("COL", "Its numbers are codes. Repeat.")] = None,
    time: Annotated[
        Text, _column("COL", "Dates, periods or numbers that order the instances, if not the ids.")
    ] = None,
    sample_weight: Annotated[Text, _column("COL", "How much an instance counts.")] = None,
    weight: Annotated[
        Texts,
        _problem("COL|N", "knapsack: an item's weight. Wide: a pattern, or a list such as 3,5,7."),
    ] = None,
    capacity: Annotated[Texts, _problem("COL|N", "knapsack: one for each --weight.")] = None,
    k: Annotated[Text, _problem("COL|N", "top-k: how many items to choose.", "--k")] = None,
    source: Annotated[Text, _problem("COL|NODE", "shortest-path: where it starts.")] = None,
    sink: Annotated[Text, _problem("COL|NODE", "shortest-path: where it ends.")] = None,
    sense: Annotated[
        Text, _problem("min|max", "top-k, spanning-tree, assignment: the least total or the most.")
    ] = None,
    keep_other_costs: Annotated[
        bool,
        _problem(
            None, "File: variables that the table lacks keep their costs.", "--keep-other-costs"
        ),
    ] = False,
    model: Annotated[str, _training("NAME", "auto, linear, network or trees.")] = "auto",
    method: Annotated[
        str, _training("NAME", "auto, squared_error, spo+, pg, fenchel_young, dbb or nid.")
    ] = "auto",
    split: Annotated[
        str, _training("NAME", "auto, or random if the instances have no order in time.")
    ] = "auto",
    test_fraction: Annotated[
        float, _training("SHARE", "Held out for the report; 0 gives no report.", min=0, max=0.9)
    ] = 0.2,
    seed: Annotated[
        int, _training("N", "Picks the split and the batches.", min=0, max=2**32 - 1)
    ] = 0,
    figure: Annotated[Path | None, figure_of("the report")] = None,
    scheduler: Scheduler = None,
    checkpoint: Checkpoint = None,
    sheet: Sheet = None,
    encoding: Encoding = None,
    decimal: Decimal = None,
    dates: Dates = None,
    as_json: Json = False,
) -> None:
    """Learn to decide from a table of the past, and compare with simple baselines.

    An instance is one decision, such as a day's plan, over the same items each time.
    All columns but the ids and the target are features: numbers, text or dates.
    If the instances have dates or periods, the latest are held out for the report.

    A long table has a row for each instance and item, in any order:
      argrad fit past.csv -o plan.model --instance day --item job
        --target profit --problem knapsack --weight hours --capacity 40

    A wide table has a row for each instance. A * stands for an item's name:
      argrad fit past.xlsx -o plan.model --instance day
        --target 'cost_*' --problem plant.lp

    Pairs take two, as in 'minutes_*_*'. Then apply the model with argrad decide.
    A table may have up to 50 million cells and 2 GiB. Needs the extra: tables.
    """
    check_choice("--sense", sense, ("min", "max", None))
    check_choice("--split", split, ("auto", "random"))
    if time and split == "random":
        raise InputError("--time orders the instances, and --split random does not. Pass one.")
    check_writable(path, table, problem)
    check_suffix(path, "a model, for argrad decide", ".model", ".zip")
    check_extras(plot=figure, cluster=scheduler, tables=True)
    if figure:
        plot.check(figure, table, problem, path)
        if not test_fraction:
            raise InputError("--figure draws the report, and --test-fraction 0 gives none.")
    with output(as_json) as show, connected(scheduler) as executor:
        with progress() as on_progress:
            spelling = _spelling(sheet, encoding, decimal, dates)
            from argrad.fit.tables.fit import Columns, on_all, prepare, report, train
            from argrad.fit.tables.problems import Recipe

            lists = (x or () for x in (instance, item, feature, ignore, categorical, known))
            columns = Columns(target, chosen, sample_weight, time, split, *lists)
            limits = tuple(weight or ()), tuple(capacity or ())
            recipe = Recipe(problem, *limits, k, source, sink, sense, keep_other_costs)
            on_progress("Reading the table", 0.0)
            ready = prepare(
                table, columns, recipe, spelling, test_fraction, seed, executor, checkpoint
            )
        show(*ready.notes, "")
        trained = train(ready, model=model, method=method, random_state=seed)
        estimator = on_all(ready, trained)
        estimator.save(path)
        saved = f"The model is in {path}. It has learned from all {len(ready.rows):,} instances."
        show(saved, output=path, summary=estimator.summary_)
        comparison, notes = report(ready, trained)
        show(*notes)
        if comparison:
            show(comparison)
            save_figure(comparison.draw, figure, show)


@app.command("decide")
def apply(
    model: Annotated[Path, typer.Argument(help="From argrad fit.")],
    table: Annotated[Path, typer.Argument(help="The instances to decide.")],
    path: Annotated[Path, _file("TABLE", "A .csv, .tsv, .xlsx or .parquet.", "--output", "-o")],
    sheet: Sheet = None,
    encoding: Encoding = None,
    decimal: Decimal = None,
    dates: Dates = None,
    as_json: Json = False,
) -> None:
    """Make decisions for new instances, with a model from argrad fit.

    The table is like the one that was fitted, with the same items, but needs no target:
      argrad decide plan.model tomorrow.csv -o plan.xlsx

    The output has your ids and the decisions: 1 for a chosen item and 0 for the others,
    or the value of each variable of a model file.
    """
    check_writable(path, model, table)
    with output(as_json) as show:
        with progress():
            spelling = _spelling(sheet, encoding, decimal, dates)
            from argrad._tables import files
            from argrad.fit.tables.decide import decide

            files.format_of(path, to_write=True)
            notes, outliers = decide(model, table, path, spelling)
        show(*notes, output=path, outliers=[one._asdict() for one in outliers])


def _spelling(sheet: Text, encoding: Text, decimal: Text, dates: Text) -> "Spelling":
    check_choice("--decimal", decimal, (".", ",", None))
    check_choice("--dates", dates, ("dmy", "mdy", None))
    require("pyarrow", "tables")
    from argrad._tables.cells import Spelling

    return Spelling(sheet, encoding, decimal, dates)
