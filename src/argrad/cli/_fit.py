"""`argrad fit` and `argrad decide`."""

import typer

app = typer.Typer()
