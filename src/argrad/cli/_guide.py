"""`argrad guide`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import argrad
from argrad import plot
from argrad._console import output, progress
from argrad._runtime.files import check_writable, checked_folder
from argrad._runtime.workers.cluster import connected
from argrad._tables.suffixes import check_suffix
from argrad.cli._options import Checkpoint, Json, Scheduler, check_extras, figure_of, save_figure

app = typer.Typer(
    no_args_is_help=True,
    help="Learn to make SCIP faster on your own instances.\n\n"
    "First learn from past instances, then compare on new ones, then solve with the policy. "
    "Those three need the extra: scip.",
)

Folder = Annotated[Path, Argument(help="A folder of MPS or LP files, which may be gzipped.")]


class Family(StrEnum):
    set_cover = "set-cover"
    auctions = "auctions"
    facility_location = "facility-location"
    independent_set = "independent-set"
    knapsack = "knapsack"


@app.command()
def generate(
    family: Annotated[Family, Argument(metavar="FAMILY", help="One of the families above.")],
    folder: Annotated[Path, Option("--output", "-o", help="The folder; it is made if need be.")],
    count: Annotated[int, Option(help="How many instances.")] = 50,
    seed: Annotated[int, Option(help="Another seed gives other instances.")] = 0,
    size: Annotated[
        tuple[int, int] | None, Option(metavar="M N", help="The family's two numbers, as above.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Write random instances of a family as MPS files.

    The families, and their default sizes:
      set-cover          500 elements, 1000 sets
      auctions           100 items, 500 bids
      facility-location  50 sites, 100 customers
      independent-set    500 nodes, 4 links from each
      knapsack           5 resources, 50 items
    """
    from argrad.guide.families import FAMILIES
    from argrad.guide.instances import write

    with output(as_json) as show:
        with progress() as on_progress:
            problems = argrad.guide.generate(family, count, seed, size)
            stem = "{}-{}x{}-{}".format(family, *(size or FAMILIES[family][1]), seed)
            checked_folder(folder, "--output")
            files = []
            for place, problem in enumerate(problems):
                files.append(folder / f"{stem}-{place:03}.mps")
                write(problem, files[-1])
                on_progress("Writing", place / count)
        show(f"The instances are in {folder}.", output=folder, files=files)


@app.command()
def learn(
    folder: Folder,
    path: Annotated[Path, Option("--output", "-o", help="Where to write the policy.")],
    minutes: Annotated[float, Option(help="How long to learn for, on all cores.")] = 10,
    parts: Annotated[
        str, Option(metavar="A,B", help="Which parts to try, with commas between them.")
    ] = "settings, branching, heuristic, retuning, nodes, cuts, graph",
    seed: Annotated[int, Option(help="Seeds the validation split and the trials.")] = 0,
    scheduler: Scheduler = None,
    checkpoint: Checkpoint = None,
    as_json: Json = False,
) -> None:
    """Learn a policy from past instances. A part is used only if it helps on held-out ones.

    It needs 6 instances or more, and time for a few hundred solves:
      argrad guide learn past -o fast.policy --minutes 10
    """
    from argrad.guide.instances import files_in

    check_extras(cluster=scheduler, scip=True)
    check_writable(path)  # whatever is wrong with the folder
    check_writable(path, *files_in(folder))
    check_suffix(path, "a policy", ".policy", ".zip")
    wanted = [kind.strip() for kind in parts.split(",")]
    with output(as_json) as show, connected(scheduler) as executor:
        policy = argrad.guide.learn(
            folder, minutes, parts=wanted, seed=seed, executor=executor, checkpoint=checkpoint
        )
        policy.save(path)
        show(str(policy), used=policy.used, parts=policy.notes)
        show(
            f"The policy is in {path}. Test it on new instances: argrad guide compare.", output=path
        )


@app.command()
def solve(
    file: Annotated[Path, Argument(help="An MPS or LP file, which may be gzipped.")],
    policy: Annotated[
        Path | None, Option(help="From argrad guide learn.", show_default="SCIP's defaults")
    ] = None,
    path: Annotated[
        Path | None,
        Option(
            "--output", "-o", help="Write the solution: .sol, .json, .csv, .tsv, .xlsx or .parquet."
        ),
    ] = None,
    time_limit: Annotated[float | None, Option(help="In seconds.", show_default="none")] = None,
    as_json: Json = False,
) -> None:
    """Solve one instance. The exit status is 1 unless the solution is proved optimal."""
    from argrad.guide.solution_file import check_solution_path, write_solution

    if path:
        check_writable(path, file, *filter(None, [policy]))
        check_solution_path(path)
    with output(as_json) as show:
        guide = argrad.guide
        result = guide.solve(file, guide.load(policy) if policy else None, time_limit=time_limit)
        found = result.status
        if result.solution:
            found += f", objective {result.objective:.12g}, bound {result.bound:.12g}"
        show(f"{found}: {result.nodes} nodes in {result.seconds:.2f} s", **result._asdict())
        if path and result.solution:
            for note in write_solution(result, path):
                show(note)
            show(f"The solution is in {path}.", output=path)
        elif path:
            show(f"There is no solution, so {path} was not written.")
    raise typer.Exit(result.status != "optimal")


@app.command()
def compare(
    folder: Folder,
    policy: Annotated[Path, Option(help="From argrad guide learn.")],
    time_limit: Annotated[float, Option(help="In seconds, for each solve.")] = 300,
    parts: Annotated[
        bool, Option("--parts", help="Also the settings alone, and each part's own effect.")
    ] = False,
    highs: Annotated[bool, Option("--highs", help="Also the solver HiGHS.")] = False,
    figure: Annotated[Path | None, figure_of("the performance profile")] = None,
    scheduler: Scheduler = None,
    checkpoint: Checkpoint = None,
    as_json: Json = False,
) -> None:
    """Time a policy against SCIP's defaults, on instances that it was not learned from.

    The exit status is 1 if two answers cannot both be right.
    """
    check_extras(plot=figure, cluster=scheduler, scip=True)
    if figure:
        plot.check(figure, policy)
    with output(as_json) as show, connected(scheduler) as executor:
        found = argrad.guide.compare(
            folder,
            argrad.guide.load(policy),
            time_limit=time_limit,
            parts=parts,
            highs=highs,
            executor=executor,
            checkpoint=checkpoint,
        )
        show(found.report, disagreements=found.disagreements)
        save_figure(found.draw, figure, show)
    raise typer.Exit(bool(found.disagreements))
