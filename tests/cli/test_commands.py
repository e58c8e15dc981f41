"""What all commands share: help, JSON, users' text, warnings and errors."""

import io
import json
import os
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest
import typer
from typer.testing import CliRunner

import argrad as ag
from argrad import cli
from argrad._console import Interval, Report, output
from argrad.studies import demo

TEXT = "[red]a[/red] :smile: é\x1b[2J\r\x9b\u202e\udcff"
SHOWN = r"[red]a[/red] :smile: é\x1b[2J\r\x9b\u202e\udcff"


def leaves(command):
    children = getattr(command, "commands", {}).values()
    return [leaf for child in children for leaf in leaves(child)] or [command]


@pytest.fixture
def fail(monkeypatch, capsys):
    """Runs `argrad demo` around some work, and gives its status and what it said."""
    monkeypatch.setattr(warnings, "formatwarning", warnings.formatwarning)
    monkeypatch.setattr(sys, "excepthook", sys.excepthook)  # Typer sets its own

    def run(work, *options):
        monkeypatch.setattr(demo, "run", lambda *_: work())
        monkeypatch.setattr(sys, "argv", ["argrad", "demo", *options])
        with pytest.raises(SystemExit) as ending:
            cli.main()
        return ending.value.code, *capsys.readouterr()

    return run


def test_every_command_has_json_and_help_for_each_option():
    commands = leaves(typer.main.get_command(cli.app))
    assert len(commands) == 12
    for command in commands:
        assert command.help
        assert all(option.help for option in command.params), command.name
        assert any("--json" in option.opts for option in command.params), command.name


def test_json_is_alone_on_stdout_and_keeps_numbers_and_text(capfd):
    rows = [
        ("set:", None, None, None),
        (f" {TEXT}", np.int64(3), Interval(np.float32(0.5), -np.inf, np.nan), True),
    ]
    report = Report("Before.", {"name": "", "n": "d", "gap": "+.1f", "best": ""}, rows, "After.")
    with output(as_json=True) as show:
        print("A library's chatter.")
        os.write(1, b"A solver's chatter.")
        show(TEXT, report, output=Path("a.csv"))
    out, err = capfd.readouterr()
    gap = {"value": 0.5, "low": None, "high": None}
    row = {"group": "set", "name": TEXT, "n": 3, "gap": gap, "best": True}
    table = {"setting": "Before.", "rows": [row], "reading": "After."}
    expected = {"tables": {"report": table}, "notes": [TEXT], "output": "a.csv"}
    assert json.loads(out, parse_constant=pytest.fail) == expected
    assert f"{SHOWN} 3 +0.5 [-inf, +nan] yes" in " ".join(err.split())
    assert err.count("chatter") == 2


def test_users_text_is_shown_whole_and_never_obeyed(capsys, monkeypatch):
    report = Report(TEXT, {TEXT: "", "n": "d"}, [(f"{TEXT}\n", 1)], TEXT)
    with output(as_json=False) as show:
        show(f"{TEXT} {'long/' * 50}", report)
    out = capsys.readouterr().out
    assert (out.count(SHOWN), str(report).count(SHOWN)) == (5, 4)
    assert all(line.isprintable() for line in out.split("\n"))
    assert "long/" * 50 in out
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(raw := io.BytesIO(), "ascii"))
    with output(as_json=False) as show:
        show(report)
    assert rb":smile: \xe9\x1b" in raw.getvalue()


@pytest.mark.parametrize(
    ("error", "status", "message"),
    [
        (ag.InputError(TEXT), 1, f"InputError: {SHOWN}"),
        (PermissionError(13, "Denied", "a"), 1, "PermissionError: [Errno 13] Denied: 'a'"),
        (MemoryError(), 1, "Out of memory. Try"),
        (KeyboardInterrupt(), 130, "Interrupted."),
        (KeyError("a"), 1, "Unexpected KeyError: 'a' (for its traceback"),
    ],
)
def test_an_error_is_one_line_and_no_json(fail, error, status, message):
    def work():
        raise error

    code, out, err = fail(work, "--json")
    assert (code, out, err.count("\n")) == (status, "", 1)
    assert err.startswith(message)


def test_a_closed_pipe_is_one_line(fail, monkeypatch):
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "w") as pipe, monkeypatch.context() as patch:  # closing flushes it again
        patch.setattr(sys, "stdout", pipe)
        code, _, err = fail(list)
    cause = "Invalid argument" if sys.platform == "win32" else "Broken pipe"
    assert (code, err) == (1, f"ArgradError: The output cannot be written: {cause}.\n")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("guide learn . -o a.MPS.gz", "would overwrite"),
        ("fit a.csv -o m --problem top-k --test-fraction 0 --figure f.png", "gives none"),
    ],
)
def test_a_job_that_would_end_badly_is_refused_at_once(line, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("a.MPS.gz").touch()
    assert message in str(CliRunner().invoke(cli.app, line).exception)


def test_a_warning_is_one_line(fail):
    assert fail(list)[0] == 0
    assert warnings.formatwarning("a\nb\x1b", UserWarning, __file__, 1) == "Warning: a b\\x1b\n"


def test_each_option_given_twice_is_a_list_or_an_error():
    root, lists = typer.main.get_command(cli.app), set()
    for command in leaves(root):
        for option in (x for x in command.params if x.param_type_name == "option"):
            values = [] if option.is_flag else ["1"] * option.nargs
            names = [*option.opts, *option.secondary_opts]
            twice = [names[0], *values, names[-1], *values]
            if option.multiple:
                context = command.make_context(command.name, twice, resilient_parsing=True)
                assert len(context.params[option.name]) == 2
                lists.add(names[0])
                continue
            with pytest.raises(Exception, match=f"Option {' / '.join(names)} is given 2 times"):
                command.make_context(command.name, twice)
    assert {"--item", "--router"} <= lists


def test_two_capacities_are_refused_before_any_work():
    result = CliRunner().invoke(cli.app, "route solve a.csv -o b.csv --capacity 1 --capacity=2")
    assert (result.exit_code, "--capacity is given 2 times" in result.output) == (2, True)
