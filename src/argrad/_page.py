"""One HTML page that needs no other file. It is built as a tree, so no text can become markup."""

import base64
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element, SubElement, tostring

from argrad import plot
from argrad._console import Report, printable
from argrad._runtime.files import PathLike, replacing

MOST_ROWS, MOST_COLUMNS, MOST_CHARACTERS = 1000, 40, 300  # of a table, and of one of its cells
_WIDE, _NARROW = 9.0, 4.6  # inches of a figure
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1c2430; background: #fff; max-width: 56rem;
  margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
h1 { font-size: 1.5rem; line-height: 1.25 }
h2 { font-size: 1.15rem; margin: 2.2rem 0 .4rem; border-bottom: 1px solid #d5dae1 }
p { margin: .5rem 0; white-space: pre-line }
header div { background: #eef3f9; border-left: 4px solid #1f77b4; padding: .5rem 1rem }
header p:first-child { font-size: 1.15rem; font-weight: 600 }
footer { color: #525c6b; font-size: .875rem }
section div { overflow: auto; max-height: 30rem; margin: .8rem 0 }
table { border-collapse: collapse; font-size: .9rem; font-variant-numeric: tabular-nums;
  overflow-wrap: normal }
th, td { padding: .25rem .6rem; text-align: left; white-space: nowrap; unicode-bidi: isolate }
th { position: sticky; top: 0; background: #e4e9f0; white-space: normal; vertical-align: bottom }
tr:nth-child(even) { background: #f5f7fa }
.number { text-align: right }
.long { white-space: normal; min-width: 16rem; overflow-wrap: anywhere }
img { width: 100% }
@media (max-width: 600px) { table { font-size: .8rem } th, td { padding: .25rem .35rem }
  header p:first-child { font-size: 1rem } }
@media print { section div { overflow: visible; max-height: none } img { break-inside: avoid } }
"""


class Page(NamedTuple):
    """The `lead` is what to read first, and `sections` has a table for each heading."""

    title: str
    lead: Sequence[str]
    sections: Mapping[str, Report]
    notes: Sequence[str]

    def save(self, path: PathLike) -> None:
        html = Element("html", lang="en")
        head, body = SubElement(html, "head"), SubElement(html, "body")
        SubElement(head, "meta", charset="utf-8")
        SubElement(head, "meta", {"http-equiv": "Content-Security-Policy"}, content=_POLICY)
        SubElement(head, "meta", name="viewport", content="width=device-width, initial-scale=1")
        _add(head, "title", self.title)
        _add(head, "style", _STYLE)
        _add(header := SubElement(body, "header"), "h1", self.title)
        _paragraphs(SubElement(header, "div"), self.lead)
        for heading, report in self.sections.items():
            _add(section := SubElement(body, "section"), "h2", heading)
            _figure(section, report.draw, heading)
            _table(section, report)
        _add(body, "h2", "Notes")
        _paragraphs(SubElement(body, "footer"), self.notes)
        with replacing(path) as unfinished:
            text = tostring(html, "unicode", "html")
            unfinished.write_text(f"<!DOCTYPE html>\n{text}\n", "utf-8")


def _add(parent: Element, tag: str, text: str, style: str = "") -> Element:
    child = SubElement(parent, tag, {"class": style} if style else {})
    child.text = printable(text)
    return child


def _paragraphs(parent: Element, texts: Iterable[str]) -> None:
    for text in filter(None, texts):
        _add(parent, "p", text)


def _figure(parent: Element, draw: Callable[[Any], None], heading: str) -> None:
    """As an image, in which a browser runs nothing. A narrow screen gets a drawing of its own."""

    def address(inches: float) -> str:
        svg = base64.b64encode(plot.svg(draw, inches).encode()).decode()
        return svg and f"data:image/svg+xml;base64,{svg}"

    if wide := address(_WIDE):
        picture = SubElement(parent, "picture")
        SubElement(
            picture, "source", media="screen and (max-width: 600px)", srcset=address(_NARROW)
        )
        SubElement(picture, "img", src=wide, alt=f"{heading}: a figure of the table below")


def _table(parent: Element, report: Report) -> None:
    shown = report._replace(rows=report.rows[:MOST_ROWS])
    headings = list(islice(report.columns, MOST_COLUMNS))
    styles = [
        "" if any(isinstance(row[place], str) for row in shown.rows) else "number"
        for place in range(len(headings))
    ]
    _paragraphs(parent, [report.setting])
    table = SubElement(SubElement(parent, "div", tabindex="0"), "table")
    for part, tag, rows in (("thead", "th", [headings]), ("tbody", "td", shown.cells())):
        lines = SubElement(table, part)
        for row in rows:
            line = SubElement(lines, "tr")
            for cell, style in zip(row, styles, strict=False):
                cut = cell[:MOST_CHARACTERS] + "…" * (len(cell) > MOST_CHARACTERS)
                _add(line, tag, cut, style or "long" * (len(cell) > 40))
    _paragraphs(parent, [cuts(len(report.rows), len(report.columns)), report.reading])


def cuts(rows: int, columns: int) -> str:
    """The notice for a table of this size, if it needs one."""
    sizes = ((MOST_ROWS, rows, "rows"), (MOST_COLUMNS, columns, "columns"))
    parts = [f"{most:,} of {size:,} {word}" for most, size, word in sizes if size > most]
    return f"Only the first {' and '.join(parts)} are shown." * bool(parts)
