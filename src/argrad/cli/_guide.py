"""`argrad guide`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import argrad
from argrad import plot
from argrad._cluster import connected
from argrad._console import progress, show
from argrad._files import check_writable, replacing
from argrad.cli._options import Checkpoint, Scheduler

app = typer.Typer(no_args_is_help=True, help="Learn to make SCIP faster on your own instances.")

Folder = Annotated[Path, Argument(help="A folder of MPS or LP files, which may be gzipped.")]


class Family(StrEnum):
    set_cover = "set-cover"
    auctions = "auctions"
    facility_location = "facility-location"
    independent_set = "independent-set"
    knapsack = "knapsack"


@app.command()
def generate(
    family: Family,
    output: Annotated[Path, Option("--output", "-o", help="The folder; it is made if need be.")],
    count: Annotated[int, Option(help="How many instances.")] = 50,
    seed: Annotated[int, Option(help="Another seed gives other instances.")] = 0,
    size: Annotated[
        tuple[int, int] | None,
        Option(
            help="By default: 500 elements and 1000 sets; 100 items and 500 bids; 50 sites and 100 "
            "customers; 500 nodes and 4 links from each; 5 resources and 50 items."
        ),
    ] = None,
) -> None:
    """Write random instances of a family as MPS files."""
    from argrad.guide._families import FAMILIES
    from argrad.guide._instances import write

    with progress() as on_progress:
        problems = argrad.guide.generate(family, count, seed, size)
        try:
            output.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise argrad.InputError(f"{output} cannot be a folder: {error.strerror}.") from error
        stem = "{}-{}x{}-{}".format(family, *(size or FAMILIES[family][1]), seed)
        for place, problem in enumerate(problems):
            write(problem, output / f"{stem}-{place:03}.mps")
            on_progress("Writing", place / count)
    show(f"The instances are in {output}.")


@app.command()
def learn(
    folder: Folder,
    output: Annotated[Path, Option("--output", "-o", help="Where to write the policy.")],
    minutes: Annotated[float, Option(help="How long to learn for, on all cores.")] = 10,
    parts: Annotated[
        str, Option(help="Which parts to try.")
    ] = "settings,branching,heuristic,retuning,nodes,cuts,graph",
    seed: Annotated[int, Option(help="Picks the validation instances, and the trials.")] = 0,
    scheduler: Scheduler = None,
    checkpoint: Checkpoint = None,
) -> None:
    """Learn a policy from past instances. A part is used only if it pays on some held back."""
    check_writable(output)
    wanted = [kind.strip() for kind in parts.split(",")]
    with connected(scheduler) as executor:
        policy = argrad.guide.learn(
            folder, minutes, parts=wanted, seed=seed, executor=executor, checkpoint=checkpoint
        )
    policy.save(output)
    show(str(policy), f"The policy is in {output}. Test it on new instances: argrad guide compare.")


@app.command()
def solve(
    file: Annotated[Path, Argument(help="An MPS or LP file, which may be gzipped.")],
    policy: Annotated[Path | None, Option(help="Without one, SCIP's defaults solve it.")] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", help="Write the solution here, in SCIP's format.")
    ] = None,
    time_limit: Annotated[float | None, Option(help="In seconds.")] = None,
) -> None:
    """Solve one instance. The exit status is 1 unless the solution is proved optimal."""
    if output:
        check_writable(output, file, *filter(None, [policy]))
    guide = argrad.guide
    result = guide.solve(file, guide.load(policy) if policy else None, time_limit=time_limit)
    found = f", objective {result.objective:.12g}, bound {result.bound:.12g}" * bool(
        result.solution
    )
    show(f"{result.status}{found}: {result.nodes} nodes in {result.seconds:.2f} s")
    if output and result.solution:
        lines = [f"solution status: {result.status}", f"objective value: {result.objective!r}"]
        lines += [f"{name} {value!r}" for name, value in result.solution.items() if value]
        with replacing(output) as unfinished:
            unfinished.write_text("\n".join(lines) + "\n", encoding="utf-8")
    raise typer.Exit(result.status != "optimal")


@app.command()
def compare(
    folder: Folder,
    policy: Annotated[Path, Option(help="The file that `argrad guide learn` wrote.")],
    time_limit: Annotated[float, Option(help="In seconds, for each solve.")] = 300,
    parts: Annotated[
        bool, Option("--parts", help="Also the settings alone, and each part's own effect.")
    ] = False,
    highs: Annotated[bool, Option("--highs", help="Also HiGHS.")] = False,
    figure: Annotated[Path | None, Option(help="Draw the performance profile here.")] = None,
    scheduler: Scheduler = None,
    checkpoint: Checkpoint = None,
) -> None:
    """Time a policy against SCIP's defaults, on instances that it was not learned from."""
    if figure:
        plot.check(figure, policy)
    guide = argrad.guide
    with connected(scheduler) as executor:
        found = guide.compare(
            folder,
            guide.load(policy),
            time_limit=time_limit,
            parts=parts,
            highs=highs,
            executor=executor,
            checkpoint=checkpoint,
        )
    show(*found.report.parts())
    if figure:
        plot.save(found.draw, figure)
    raise typer.Exit(bool(found.disagreements))
