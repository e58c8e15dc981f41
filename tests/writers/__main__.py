"""Have each library write random models, and read them back.

It fails if a file is read wrongly, or is refused for anything but a semi-continuous variable, or an
odd name in the LP format.

    python -m tests.writers [--count 400] [--folder KEEP] [--refusals] [LIBRARY ...]

Each library is installed at its newest, in an environment of its own, with NEWER_PYTHON
(by default python3.13). None needs a licence. Files already in the folder are used again.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

TESTS = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(TESTS))

from writers.verdicts import verdict  # noqa: E402

PACKAGES = {
    "pulp3": ["pulp<4"],
    "pulp4": ["pulp>=4"],
    "pyomo": ["pyomo"],
    "ortools": ["ortools"],
    "gurobi": ["gurobipy"],
    "cplex": ["cplex"],
    "docplex": ["docplex", "cplex"],
    "xpress": ["xpress"],
    "scip": ["pyscipopt"],
    "glpk": ["swiglpk"],
    "highs": ["highspy"],
}


def write(library, folder, count):
    with tempfile.TemporaryDirectory() as venv:
        uv, python = [sys.executable, "-m", "uv", "--quiet"], Path(venv, "bin/python")
        folder.mkdir(parents=True)
        for command in (
            [*uv, "venv", "--python", os.environ.get("NEWER_PYTHON", "python3.13"), venv],
            [*uv, "pip", "install", "--python", python, *PACKAGES[library]],
            [python, "-m", "writers.libraries", library.rstrip("34"), folder, str(count)],
        ):
            done = subprocess.run(command, cwd=TESTS, capture_output=True, text=True, check=False)
            if done.returncode:
                sys.exit(done.stderr)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("libraries", nargs="*", default=list(PACKAGES))
    parser.add_argument("--count", type=int, default=400)
    parser.add_argument("--folder", type=Path)
    parser.add_argument("--refusals", action="store_true", help="list them too")
    options = parser.parse_args()
    total = Counter()
    with tempfile.TemporaryDirectory() as scratch:
        for library in options.libraries:
            if not (folder := Path(options.folder or scratch, library).resolve()).exists():
                write(library, folder, options.count)
            verdicts = Counter()
            for path in sorted(folder.iterdir()):
                word, detail = verdict(library, path)
                verdicts[word] += 1
                if word == "wrong" or (word == "refused" and options.refusals):
                    print(f"  {word}: {library}/{path.name}: {detail}")
            print(library, dict(verdicts), flush=True)
            total += verdicts
    print("In all", dict(total))
    sys.exit(bool(total["wrong"] or not total["read"]))


if __name__ == "__main__":
    main()
