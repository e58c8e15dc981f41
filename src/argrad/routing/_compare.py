"""Which router to use: gap against time, on the same instances."""

import os
import time
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from argrad._console import progress
from argrad._runtime.answers import Floats, Integers
from argrad._runtime.files import PathLike
from argrad._runtime.threads import one_thread, one_torch_thread
from argrad._tables import FORMATS
from argrad.errors import ArgradError, InputError, check_count, check_positive, require
from argrad.routing._generate import generate
from argrad.routing.comparison import LEARNED, NEAREST, Comparison
from argrad.routing.instances import Instances, gather
from argrad.routing.io.formats import read
from argrad.routing.io.solutions import read_solution
from argrad.routing.io.tsplib import is_library, text_of
from argrad.routing.neural.router import SHIPPED, Router
from argrad.routing.routers import CLASSICAL, RouterName, model_of, searched

MOST_FILES = 10_000
SAMPLES = 128
_ENDINGS = (*(x + y for x in (".tsp", ".atsp", ".vrp") for y in ("", ".gz")), *FORMATS)
_OPTIMA = "optima.csv"
_NOT_FOR = {"tsp": "pyvrp", "cvrp": "lkh"}
_ONE_BY_ONE = ("pyvrp", "lkh", "cp-sat")

Method = Callable[[Instances, float], Integers]  # from instances and seconds to orders


def compare(
    instances: PathLike | Instances | Iterable[Instances],
    routers: Sequence[RouterName] | None = None,
    *,
    seconds: float = 1.0,
    seed: int = 0,
    verbose: bool = True,
    **reading: Any,
) -> Comparison:
    """Solve the same instances with each router, on one thread, and compare gap and time.

    Args:
        instances: A folder of files, a batch, or a list of batches.
        routers: As for `solve`; None is all of them.
        seconds: The limit of exact, pyvrp and cp-sat for an instance. The others do fixed work.
        seed: Of the routers that draw random numbers.
        verbose: Show progress on a terminal.
        **reading: For `read`.

    Example:
        >>> batch = ag.routing.generate("tsp", 8, 4)
        >>> ag.routing.compare(batch, ["nearest-neighbour", "exact"]).best
        'exact'
    """
    seconds, seed = check_positive("seconds", seconds), check_count("seed", seed, 0)
    if isinstance(instances, str | os.PathLike):
        batches, known = _folder(Path(instances), reading)
    else:
        batches = [instances] if isinstance(instances, Instances) else list(instances)
        batches = [gather(x, is_plain=False) for x in batches]
        known = np.full(sum(map(len, batches)), np.nan)
    if len(problems := {x.problem for x in batches}) != 1 or not len(known):
        raise InputError("Compare one instance or more: all tours, or all routes for vehicles.")
    (problem,) = problems
    if routers is None and any(x.is_directed or x.has_terms for x in batches):
        routers = ["exact", "pyvrp"]  # no other takes these
    methods, failures = _methods(problem, routers, seed)
    lengths, times = {}, {}
    with one_torch_thread(), one_thread(), threadpool_limits(1), progress(verbose) as on_progress:
        for place, (name, method) in enumerate(methods.items()):
            on_progress(name, place / len(methods))
            _warm_up(problem, method)
            runs = [x for one in batches for x in _runs(name, method, one, seconds, failures)]
            found, spent = map(np.concatenate, zip(*runs, strict=True))
            if not np.isnan(found).all():
                lengths[name], times[name] = found, spent
    if not lengths:
        raise InputError(f"No router solved any instance. {' '.join(failures.values())}")
    names = [batch.who(row)[0] for batch in batches for row in range(len(batch))]
    return Comparison(names, lengths, times, known, failures, seconds)


def _folder(folder: Path, reading: dict[str, Any]) -> tuple[list[Instances], Floats]:
    """The instances, and the length that the folder gives for each, or NaN."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Name one that holds instance files.")
    every = sorted(x for x in folder.iterdir() if not x.name.startswith((".", "~$")))
    paths = [x for x in every if x.name.lower().endswith(_ENDINGS) and x.name.lower() != _OPTIMA]
    paths = [x for x in paths if x.suffix.lower() != ".txt" or is_library(text_of(x))]
    by_name = {x.name.lower().removesuffix(".gz"): x for x in every}
    if not 0 < len(paths) <= MOST_FILES:
        raise InputError(
            f"{folder} must have 1 to {MOST_FILES:,} files that end in {', '.join(_ENDINGS)}, but "
            f"has {len(paths):,}."
        )
    optima = _optima(by_name[_OPTIMA]) if _OPTIMA in by_name else {}
    batches, known = list[Instances](read(path, **reading) for path in paths), []
    for path, one in zip(paths, batches, strict=True):
        stem = Path(name := path.stem if path.suffix.lower() == ".gz" else path.name).stem
        solution = by_name.get(stem.lower() + (".opt.tour" if one.demands is None else ".sol"))
        length = next(
            (optima[x] for x in map(str.lower, (path.name, name, stem)) if x in optima), np.nan
        )
        if np.isnan(length) and solution:
            length = one.lengths(read_solution(one, solution)[None])[0]
        known.append(length)
    return batches, np.array(known)


def _optima(path: Path) -> dict[str, float]:
    require("pyarrow", "routing,tables")
    from argrad._tables import cells, files

    table = files.read(path, ["file", "optimum"], cells.Spelling())
    names, lengths = table.text(table.find("file")), table.numbers(table.find("optimum"))
    return dict(zip(names.str.lower(), lengths.tolist(), strict=True))


def _methods(
    problem: str, routers: Sequence[RouterName] | None, seed: int
) -> tuple[dict[str, Method], dict[str, str]]:
    """Each way to use each router, and why some shipped models cannot be loaded."""
    found: dict[str, Method] = {}
    failures = {}
    every = [x for x in CLASSICAL if x != _NOT_FOR[problem]]
    every += [x for x in SHIPPED if x.startswith(problem)]
    for router in [routers] if isinstance(routers, str) else routers or every:
        if router == "search" and problem == "tsp":
            found[LEARNED] = partial(_search, seed=seed, candidates="learned")
            found[NEAREST] = partial(_search, seed=seed, candidates="nearest")
        elif router == "search":
            found[router] = partial(_search, seed=seed)
        elif router in CLASSICAL:
            found[router] = partial(CLASSICAL[router], seed=seed)  # type: ignore[call-arg]
        else:
            name = "model" if isinstance(router, Router) else str(router)
            try:
                found |= _decodings(name, model_of(router), seed, found)
            except ArgradError as error:
                if routers:
                    raise
                failures[name] = str(error)
    return found, failures


def _search(instances: Instances, _: float, **options: Any) -> Integers:
    return searched(instances, None, **options)


def _decodings(name: str, model: Router, seed: int, taken: Container[str]) -> dict[str, Method]:
    while f"{name}, greedy" in taken:
        name += "'"

    def way(**options: Any) -> Method:
        return lambda instances, _: model.solve(instances, seed=seed, **options)

    greedy = way(starts=1, symmetries=1)
    ways = {"greedy": greedy, "sampled": way(starts=1, symmetries=1, samples=SAMPLES)}
    if model.design.method == "pomo":  # only it was trained to start anywhere
        ways["multi-start"] = way(symmetries=1)
    ways["8 symmetries"] = way(starts=None if model.design.method == "pomo" else 1, symmetries=8)
    ways["polished"] = lambda x, seconds: searched(x, None, seed, start=greedy(x, seconds))
    return {f"{name}, {how}": method for how, method in ways.items()}


def _warm_up(problem: str, method: Method) -> None:
    """Import and compile, on each side of the sizes at which a router changes its method."""
    for size in (6, 30):
        with suppress(ArgradError):
            method(generate(problem, size, 1), 0.01)


def _runs(
    name: str, method: Method, batch: Instances, seconds: float, failures: dict[str, str]
) -> Iterator[tuple[Floats, Floats]]:
    """Lengths, NaN for a failure, and CPU seconds. A batch that fails is run again row by row."""
    if len(batch) == 1 or (len(batch) and name not in _ONE_BY_ONE):
        began = time.process_time()
        try:
            orders = method(batch, seconds)
            spent = (time.process_time() - began) / len(batch)
            lengths = batch.lengths(batch.checked(orders.reshape(len(batch), -1)))
            yield lengths, np.full(len(batch), spent)
            return
        except ArgradError as error:
            if len(batch) == 1:
                failures.setdefault(name, str(error))
                yield np.array([np.nan]), np.array([time.process_time() - began])
                return
    for row in range(len(batch)):
        yield from _runs(name, method, batch.rows(row, row + 1), seconds, failures)
