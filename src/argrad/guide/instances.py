"""Instances, from MILPs, files or a folder."""

import hashlib
import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from argrad._runtime.files import PathLike, replacing
from argrad.errors import InputError
from argrad.guide._model import to_scip
from argrad.problems import MILP, read
from argrad.solvers.milp.program import Constraints, Program

Instances = PathLike | Iterable[MILP | PathLike]
MOST_INSTANCES = 100_000
_ENDINGS = (".mps", ".lp", ".mps.gz", ".lp.gz")


def instance(given: MILP | PathLike) -> MILP:
    problem = given if isinstance(given, MILP) else read(given)
    problem._refuse_extended("guide", "Solve it with problem.solve, or with PySCIPOpt.")
    if problem.costs is None:
        raise InputError("An instance needs an objective: give the MILP its costs=.")
    return problem


def program_of(problem: MILP) -> Program:
    """Its constraints, as `solvers.milp` takes them."""
    bounds = problem.row_lower, problem.row_upper, problem.lower, problem.upper
    return Program.scaled(Constraints(problem.matrix, *bounds, problem.integrality == 1))


def files_in(folder: PathLike) -> list[Path]:
    if not Path(folder).is_dir():
        raise InputError(f"{folder} is not a folder. Name one that holds MPS or LP files.")
    named = sorted(x for x in Path(folder).iterdir() if x.name.lower().endswith(_ENDINGS))
    if not (files := [x for x in named if not x.name.startswith(".")]):
        raise InputError(f"{folder} has no file that ends in {', '.join(_ENDINGS)}.")
    return files


def distinct(given: Instances, most: int | None = None) -> dict[str, tuple[str, MILP]]:
    """By digest, each instance's name and model. If over `most`, an evenly spaced sample."""
    if isinstance(given, str | os.PathLike):
        listed: list[MILP | PathLike] = [*files_in(given)]
    elif isinstance(given, Iterable):
        listed = list(given)
    else:
        raise InputError(f"Pass a folder, or a list of files or MILPs, not {given!r}.")
    if len(listed) > MOST_INSTANCES:
        raise InputError(f"{len(listed):,} instances are over the limit of {MOST_INSTANCES:,}.")
    found: dict[str, tuple[str, MILP]] = {}
    count = min(len(listed), most or len(listed))
    for place in (i * len(listed) // count for i in range(count)):
        problem = instance(one := listed[place])
        name = f"instance {place}" if isinstance(one, MILP) else Path(one).name
        found.setdefault(_digest(problem), (name, problem))
    return found


def _digest(problem: MILP) -> str:
    """Ignores names, and the last digits, which a file may drop."""
    matrix = problem.matrix.sorted_indices()
    numbers = [np.asarray(problem.costs), matrix.data, problem.row_lower, problem.row_upper]
    numbers += problem.lower, problem.upper, problem.integrality
    with np.errstate(over="ignore"):
        content = (np.hstack(numbers) + 0.0).astype("<f4").tobytes()
    content += np.r_[matrix.indptr, matrix.indices].astype("<i8").tobytes()
    return hashlib.sha256(content + problem.sense.encode()).hexdigest()[:16]


def write(problem: MILP, path: PathLike) -> None:
    with replacing(path) as unfinished:
        to_scip(problem).writeProblem(str(unfinished), verbose=False)
