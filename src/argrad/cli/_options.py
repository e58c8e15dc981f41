"""Options that several commands have, and what is done with them."""

from collections.abc import Callable, Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, cast

from typer import Option
from typer.models import OptionInfo

from argrad import plot
from argrad._console import Report, Show
from argrad._runtime.files import check_writable
from argrad.errors import InputError, require

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_LIBRARIES = {"plot": "matplotlib", "tables": "pyarrow", "routing": "vrplib", "scip": "pyscipopt"}
_LIBRARIES |= {"torch": "torch", "cluster": "distributed"}


def options_of(panel: str) -> Callable[..., OptionInfo]:
    """Makes options that the help lists together."""

    def option(metavar: str | None, text: str, *names: str, **settings: Any) -> OptionInfo:
        info: OptionInfo = Option(
            *names, metavar=metavar, help=text, rich_help_panel=panel, **settings
        )
        return info

    return option


_reading = options_of("If a table is ambiguous")
Sheet = Annotated[str | None, _reading("NAME", "The sheet of a workbook.")]
Encoding = Annotated[
    str | None, _reading("NAME", "Of text that is not UTF-8, UTF-16 or cp1252, such as cp1250.")
]
Decimal = Annotated[str | None, _reading(".|,", "The decimal mark, for numbers such as 1,234.")]
Dates = Annotated[str | None, _reading("dmy|mdy", "The order in dates such as 01/02/2024.")]

Json = Annotated[bool, Option("--json", help="Give the result as JSON; the text goes to stderr.")]
Html = Annotated[
    Path | None,
    Option("--report", metavar="FILE.html", help="Write all of it as one page. Needs: plot."),
]
Scheduler = Annotated[
    str | None,
    Option(
        metavar="ADDRESS",
        help="Work on the Dask cluster at tcp://HOST:PORT, which you must trust.",
    ),
]
Checkpoint = Annotated[
    Path | None,
    Option(metavar="DIR", help="Keep finished work here, and resume from it when run again."),
]


def check_extras(**wanted: object) -> None:
    """Name in one message several extras that are wanted and missing. One alone names itself."""
    missing = [extra for extra in wanted if wanted[extra] and not find_spec(_LIBRARIES[extra])]
    if len(missing) > 1:
        require(_LIBRARIES[missing[0]], ",".join(sorted(missing)))


def figure_of(subject: str) -> OptionInfo:
    return cast(OptionInfo, Option(metavar="FILE", help=f"Draw {subject}: .png, .svg or .pdf."))


def save_figure(draw: Callable[["Figure"], None], path: Path | None, show: Show) -> None:
    """If `--figure` asked for one."""
    if path:
        plot.save(draw, path)
        show(f"The figure is in {path}.", figure=path)


def check_page(path: Path | None, *others: Path | str | None) -> None:
    """Refuse before a long job a page that could not be written, or would replace the `others`."""
    if path:
        check_writable(path, *filter(None, others))
        if path.suffix.lower() not in (".html", ".htm"):
            raise InputError(f"--report writes a web page, so {path} must end in .html.")
        require("matplotlib", "plot")


def save_page(
    path: Path | None, show: Show, title: str, lead: Sequence[str], sections: Mapping[str, Report]
) -> None:
    """If `--report` asked for one. It ends with the notes that were shown."""
    if path:
        from argrad._page import Page

        Page(title, lead, sections, show.found["notes"]).save(path)
        show(f"The page is in {path}.", page=path)
