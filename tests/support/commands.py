"""Runs the `argrad` command in this process."""

import shlex

from typer.testing import CliRunner

from argrad.cli import app

QUICK = "--model linear --method squared_error --known '*'"  # options of `argrad fit`


def run(line):
    """What it said, on one line."""
    result = CliRunner().invoke(app, shlex.split(line), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return " ".join(result.output.split())
