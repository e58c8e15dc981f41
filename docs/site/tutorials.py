"""Runs a page as its reader would: Python blocks and `argrad` commands, in turn.

`python -m docs.site.tutorials` draws the tutorials' pictures again, into docs/figures.
"""

import json
import re
import shlex
import shutil
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

from typer.testing import CliRunner

from argrad import cli

DOCS = Path(__file__).resolve().parents[1]
TUTORIALS = sorted(DOCS.glob("tutorial-*.md"))
FENCED = re.compile(r"^ *```(\w*)\n(.*?)^ *```", re.DOTALL | re.MULTILINE)


def commands(script):
    """The words of each command of a shell block."""
    lines = script.replace("\\\n", "").splitlines()
    return list(filter(None, (shlex.split(line, comments=True) for line in lines)))


def run_command(words):
    """What `argrad WORDS --json` writes."""
    done = CliRunner().invoke(cli.app, [*words, "--json"], catch_exceptions=False)
    if done.exit_code:
        raise RuntimeError(f"argrad {shlex.join(words)} failed: {done.output}")
    return json.loads(done.stdout, parse_constant=_refuse)


def _refuse(constant):
    raise ValueError(f"{constant} is not JSON")


def follow(page):
    """Runs `page` in the working folder. Returns its variables, and each command's JSON."""
    scope, results = {}, []
    for language, code in FENCED.findall(page.read_text("utf-8")):
        if language == "python":
            exec(compile(code, page.name, "exec"), scope)
        elif language == "sh":
            results += [run_command(x[1:]) for x in commands(code) if x[0] == "argrad"]
    return scope, results


def main():
    for page in TUTORIALS:
        with TemporaryDirectory() as folder, chdir(folder):
            follow(page)
            for path in Path().glob("*.png"):
                shutil.copyfile(path, DOCS / "figures" / path.name)


if __name__ == "__main__":
    main()
