"""The options of every command that learns from a table, declared once."""

import functools
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from argrad._console import progress
from argrad._runtime.workers.cluster import connected
from argrad.cli._options import (
    Checkpoint,
    Dates,
    Decimal,
    Encoding,
    Scheduler,
    Sheet,
    options_of,
)
from argrad.errors import check_choice, require

if TYPE_CHECKING:
    from argrad._tables.cells import Spelling
    from argrad.fit.tables.fit import Fitting

_column, _problem, _training = map(options_of, ("Columns", "Problem", "Training"))
Text = str | None
Texts = list[str] | None
T = TypeVar("T")


@dataclass(frozen=True, kw_only=True)
class FitOptions:
    """A command takes all of them by a parameter `options`, under `with_fit_options`."""

    table: Annotated[Path, typer.Argument(help="The past, as .csv, .tsv, .xlsx or .parquet.")]
    problem: Annotated[
        str,
        _problem(
            "NAME",
            "knapsack or top-k (the most value); newsvendor (order before demand is known); "
            "shortest-path, spanning-tree or assignment (the least cost; items are pairs); or an "
            ".mps or .lp file, whose variables and constraints name the targets.",
        ),
    ]
    target: Annotated[
        Texts,
        _column("COL", "Each item's cost, value or demand, if known. Wide: a pattern, or repeat."),
    ] = None
    outcomes: Annotated[
        Path | None, _column("TABLE", "The targets, if they are in a table of their own.")
    ] = None
    chosen: Annotated[
        Text, _column("COL", "The decisions made: to compare with, or with no --target to learn.")
    ] = None
    instance: Annotated[Texts, _column("COL", "Names the instance. Repeat for several.")] = None
    item: Annotated[
        Texts, _column("COL", "Names the item, in a long table. For pairs: --item A --item B.")
    ] = None
    ignore: Annotated[
        Texts, _column("COL", "Not a feature, as when it is unknown before the decision. Repeat.")
    ] = None
    known: Annotated[
        Texts, _column("COL", "Known before the decision, though it gives the target away. Repeat.")
    ] = None
    feature: Annotated[Texts, _column("COL", "Use only these features. Repeat.")] = None
    categorical: Annotated[Texts, _column("COL", "Its numbers are codes. Repeat.")] = None
    time: Annotated[
        Text, _column("COL", "Dates, periods or numbers that order the instances, if not the ids.")
    ] = None
    known_after: Annotated[
        int | None,
        _column("N", "An outcome is known N instances later: learn from earlier ones.", min=1),
    ] = None
    sample_weight: Annotated[Text, _column("COL", "How much an instance counts.")] = None
    weight: Annotated[
        Texts,
        _problem("COL|N", "knapsack, newsvendor: an item's weight. Wide: a pattern, or as 3,5,7."),
    ] = None
    capacity: Annotated[Texts, _problem("COL|N", "One for each --weight.")] = None
    underage: Annotated[
        Text, _problem("COL|N", "newsvendor: the cost of each unit of demand that is not met.")
    ] = None
    overage: Annotated[
        Text, _problem("COL|N", "newsvendor: the cost of each unit that is left over.")
    ] = None
    integer: Annotated[bool, _problem(None, "newsvendor: order whole units.", "--integer")] = False
    k: Annotated[Text, _problem("COL|N", "top-k: how many items to choose.", "--k")] = None
    source: Annotated[Text, _problem("COL|NODE", "shortest-path: where it starts.")] = None
    sink: Annotated[Text, _problem("COL|NODE", "shortest-path: where it ends.")] = None
    sense: Annotated[
        Text, _problem("min|max", "top-k, spanning-tree, assignment: the least total or the most.")
    ] = None
    keep_other_costs: Annotated[
        bool,
        _problem(
            None, "File: variables that the table lacks keep their costs.", "--keep-other-costs"
        ),
    ] = False
    now: Annotated[
        Texts, _problem("NAME", "File: variables to fix before the outcome, as 'order_*'. Repeat.")
    ] = None
    shortage: Annotated[
        Texts, _problem("[NAME=]N", "With --now: the price of each unit below a side. Repeat.")
    ] = None
    surplus: Annotated[
        Texts, _problem("[NAME=]N", "With --now: the price of each unit above a side. Repeat.")
    ] = None
    cvar: Annotated[
        float | None,
        _problem("LEVEL", "With --now: 0.9 plans for the worst tenth of the outcomes."),
    ] = None
    model: Annotated[str, _training("NAME", "auto, linear, network or trees.")] = "auto"
    method: Annotated[
        str, _training("NAME", "auto, squared_error, spo+, pg, fenchel_young, dbb or nid.")
    ] = "auto"
    split: Annotated[
        str, _training("NAME", "auto, or random if the instances have no order in time.")
    ] = "auto"
    seed: Annotated[
        int, _training("N", "Picks the split and the batches.", min=0, max=2**32 - 1)
    ] = 0
    scheduler: Scheduler = None
    checkpoint: Checkpoint = None
    sheet: Sheet = None
    encoding: Encoding = None
    decimal: Decimal = None
    dates: Dates = None

    @property
    def inputs(self) -> tuple[Path | str, ...]:
        """The files that no output may replace."""
        return self.table, self.problem, self.outcomes or self.table

    @contextmanager
    def fitting(self) -> Iterator["Fitting"]:
        """Reads the table. Any cluster is connected for the length of the block."""
        check_choice("--sense", self.sense, ("min", "max", None))
        check_choice("--split", self.split, ("auto", "random"))
        with connected(self.scheduler) as executor:
            with progress() as on_progress:
                own = spelling(self.sheet, self.encoding, self.decimal, self.dates)
                from argrad.fit.tables.fit import Fitting
                from argrad.fit.tables.past import Columns
                from argrad.fit.tables.problems import Recipe
                from argrad.fit.tables.read import read

                on_progress("Reading the table", 0.0)
                past = read(self.table, self._as(Columns), self._as(Recipe), own)
                settings = {"model": self.model, "method": self.method, "random_state": self.seed}
                fitting = Fitting(past, executor, self.checkpoint, **settings)
            yield fitting

    def _as(self, kind: type[T]) -> T:
        given = {x: getattr(self, x) for x in inspect.signature(kind).parameters}
        return kind(**{name: value for name, value in given.items() if value is not None})


def with_fit_options(command: Callable[..., None]) -> Callable[..., None]:
    """Typer reads a signature, so this one lists the fields in place of `options`."""
    own = inspect.signature(command).parameters.values()
    shared = inspect.signature(FitOptions).parameters.values()
    every = [*shared, *(x.replace(kind=x.KEYWORD_ONLY) for x in own if x.name != "options")]

    @functools.wraps(command)
    def expanded(**given: Any) -> None:
        command(options=FitOptions(**{x.name: given.pop(x.name) for x in shared}), **given)

    expanded.__signature__ = inspect.Signature(every)  # type: ignore[attr-defined]
    expanded.__annotations__ = {x.name: x.annotation for x in every}
    return expanded


def spelling(sheet: Text, encoding: Text, decimal: Text, dates: Text) -> "Spelling":
    check_choice("--decimal", decimal, (".", ",", None))
    check_choice("--dates", dates, ("dmy", "mdy", None))
    require("pyarrow", "tables")
    from argrad._tables.cells import Spelling

    return Spelling(sheet, encoding, decimal, dates)
