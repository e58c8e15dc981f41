"""Tables and progress for people, and the same as JSON for scripts."""

from argrad._console.printing import Show, output
from argrad._console.progress_bar import OnProgress, progress
from argrad._console.report import Interval, Report
from argrad._console.text import in_words, judged, printable

__all__ = [
    "Interval",
    "OnProgress",
    "Report",
    "Show",
    "in_words",
    "judged",
    "output",
    "printable",
    "progress",
]
