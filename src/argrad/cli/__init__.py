"""The `argrad` command."""

import atexit
import gc
import os
import sys
import warnings
from contextlib import suppress
from typing import Annotated

import typer

import argrad
from argrad._console import printable
from argrad.cli import _fit, _guide, _route, _study
from argrad.cli._repeats import refuse_repeats

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
_INTERRUPTED = 130  # the shell's status for Ctrl-C, and Typer's


def _show_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"argrad {argrad.__version__}")
        raise typer.Exit


@app.callback()
def options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Gradients through discrete decisions, and learning inside solvers.

    Start with argrad demo. Each command has its own --help, and --json for scripts.
    """


app.add_typer(_study.app)
app.add_typer(_fit.app)
app.add_typer(_guide.app, name="guide")
app.add_typer(_route.app, name="route")
refuse_repeats(app)


def main() -> None:
    """Any failure is one message. `python -X dev -m argrad` gives its traceback instead."""
    warnings.formatwarning = _one_line
    # Imports make millions of lasting objects, and collecting would take a third of their time.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    try:
        app(prog_name="argrad")
    except (KeyboardInterrupt, SystemExit) as ending:
        if getattr(ending, "code", _INTERRUPTED) != _INTERRUPTED:
            raise
        _fail("Interrupted.", _INTERRUPTED)
    except Exception as error:
        if sys.flags.dev_mode:
            raise
        _fail(_explained(error), 1)


def _one_line(message: Warning | str, *_: object, **__: object) -> str:
    return f"Warning: {printable(' '.join(str(message).split()))}\n"


def _explained(error: Exception) -> str:
    if isinstance(error, MemoryError):
        detail = f" ({error})" * bool(str(error))
        return f"Out of memory{detail}. Try a smaller input, or a lower ARGRAD_THREADS."
    message = f"{type(error).__name__}: {error}"
    if isinstance(error, argrad.ArgradError | OSError):
        return message
    return f"Unexpected {message} (for its traceback, run python -X dev -m argrad)"


def _fail(message: str, status: int) -> None:
    with suppress(OSError):
        print(printable(message), file=sys.stderr)
    try:
        sys.stdout.flush()
    except OSError:  # Python would try again at exit, and complain
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    sys.exit(status)
