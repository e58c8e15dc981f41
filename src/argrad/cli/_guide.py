"""`argrad guide`."""

import typer

app = typer.Typer(no_args_is_help=True, help="Learn to make SCIP faster on your own instances.")
