"""Use each feature in the current folder: `python features.py [EXTRA ...]` with those installed.

A feature works, or else gives one message with a command that installs all that it lacks. With
`--hide`, the optional libraries are hidden, and only the features that need them are tried.
"""

import contextlib
import io
import re
import socket
import sys
import time
import traceback
from functools import partial
from importlib.machinery import PathFinder
from pathlib import Path

import numpy as np

import argrad as ag

OPTIONAL = (
    "torch jax matplotlib cvxpy moreau loky pyscipopt lightgbm openpyxl pandas "
    "pyarrow pyvrp safetensors vrplib dask distributed"
)
POINTS = np.random.default_rng(0).integers(100, size=(20, 2))
OWN_IMPORT = "torch_gradient", "jax_gradient", "convex_layer"  # the user imports the library
FEATURES = {}  # the extras that each needs, and how to use it


class WithoutExtras(PathFinder):
    @classmethod
    def find_spec(cls, name, path=None, target=None):
        return None if name in OPTIONAL.split() else super().find_spec(name, path, target)


def needs(*extras):
    return lambda use: FEATURES.setdefault(use.__name__, (set(extras), use))


def command(line, status=0):
    """Any other exit status is raised as an argrad error, with the command's message."""
    from argrad.cli import main

    sys.argv = ["argrad", *line.split()]
    try:
        with contextlib.redirect_stderr(io.StringIO()) as said:
            main()
    except SystemExit as end:
        if (end.code or 0) != status:
            raise ag.ArgradError(said.getvalue().strip() or str(end.code)) from None


def write_inputs():
    def section(name, rows):
        lines = (" ".join(map(str, [node, *row])) for node, row in enumerate(rows, 1))
        return "\n".join([f"{name}_SECTION", *lines, ""])

    def library(kind, n):
        head = f"NAME: a\nTYPE: {kind}\nDIMENSION: {n}\nEDGE_WEIGHT_TYPE: EUC_2D\n"
        return head + "CAPACITY: 9\n" * (kind == "CVRP") + section("NODE_COORD", POINTS[:n])

    loads = section("DEMAND", [[0]] + [[2]] * 19) + "DEPOT_SECTION\n1\n-1\n"
    sizes, noise = np.random.default_rng(0).integers(9, size=(2, 20, 4))
    profits = 2 * sizes + np.arange(4) + noise
    days = (f"{day},{job},{sizes[day, job]},{x}" for (day, job), x in np.ndenumerate(profits))
    model = "Maximize\n 3 x + 2 y\nSubject To\n x + y <= 1\nBinary\n x y\nEnd\n"
    for name, text in {
        "tours/a.tsp": library("TSP", 6),
        "known/a.tsp": library("TSP", 6),
        "known/optima.csv": "file,optimum\na.tsp,100\n",
        "a.vrp": library("CVRP", 20) + loads,
        "stops.csv": "name,x,y,demand\ndepot,0,0,0\nAnn,3,0,4\nBo,0,5,10\nCy,3,4,3\n",
        "past.csv": "\n".join(["day,job,size,profit", *days]),
        **{f"models/{i}.lp": model.replace("3", str(3 + i)) for i in range(10)},
    }.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)


def regressor(**options):
    problem, x, values = ag.data.knapsack(40)
    model = ag.fit.DecisionRegressor(problem, method="spo+", **options).fit(x, values)
    assert model.decide(x).shape == values.shape


@needs()
def namespaces():
    for name in set(ag.__all__) - {"nn"}:
        namespace = getattr(ag, name)
        for member in getattr(namespace, "__all__", ()):
            getattr(namespace, member)


@needs()
def clock_of_time_limits():
    from numba import njit

    from argrad._runtime.jit import now  # a C function of Python's, which 3.13 replaced

    assert time.perf_counter_ns() <= njit(lambda: now())() <= time.perf_counter_ns()


@needs()
def missing_argument():
    command("fit", status=2)  # an old Typer on a new Click takes None for it


@needs()
def linear_regressor():
    regressor(model="linear")


@needs()
def tour_of_an_array():
    assert ag.routing.solve([[0, 0], [1, 1], [0, 1], [1, 0]])[2] == 1


@needs("torch")
def torch_module():
    assert not ag.nn.Module(ag.layers.DBB(ag.problems.TopK(2, 1))).state_dict()


@needs("torch")
def torch_gradient():
    import torch

    pred, loss = torch.tensor([[1.0, 2]]), ag.losses.SPOPlus(ag.problems.TopK(2, 1))
    assert torch.vmap(torch.func.grad(loss))(pred, 3 - pred).tolist() == [[-2, 2]]


@needs("jax")
def jax_gradient():
    import jax

    pred, loss = np.float32([1, 2]), ag.losses.SPOPlus(ag.problems.TopK(2, 1))
    assert jax.jit(jax.grad(loss))(pred, 3 - pred).tolist() == [-2, 2]


@needs("plot")
def picture():
    tour = ag.routing.generate("tsp", 5, 1)
    ag.routing.draw(tour, np.arange(5), "tour.png")
    assert Path("tour.png").read_bytes().startswith(b"\x89PNG")


@needs("cvxpy")
def convex_layer():
    import cvxpy as cp

    x, target = cp.Variable(2), cp.Parameter(2)
    ball = cp.Problem(cp.Minimize(cp.sum_squares(x - target)), [cp.norm(x) <= 1])
    (nearest,) = ag.argmin.ConvexLayer(ball, [target], [x])(np.array([3.0, 4]))
    assert np.allclose(nearest, [0.6, 0.8], atol=1e-4)


@needs("cvxpy")
def convex_layer_of_no_problem():
    with contextlib.suppress(ag.InputError):
        ag.argmin.ConvexLayer(None, [], [])


@needs("scip")
def guided_solve():
    (new,) = ag.guide.generate("knapsack", seed=1, size=(3, 20))
    assert round(ag.guide.solve(new, ag.guide.Policy()).objective) == 5171


@needs("trees")
def trees():
    regressor(model="trees")


@needs("torch", "routing")
def shipped_router():
    assert sorted(ag.routing.load("tsp20").solve(POINTS)) == list(range(20))


@needs("cluster")
def scheduler():
    from argrad._runtime.workers.cluster import connected

    with contextlib.ExitStack() as stack:
        own = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        address = "tcp://{}:{}".format(*own.getsockname())  # without Dask, nothing connects
        with contextlib.suppress(ImportError):
            from distributed import LocalCluster

            local = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None}
            cluster = LocalCluster(n_workers=1, processes=False, **local)
            address = stack.enter_context(cluster).scheduler_address
        remote = ag.problems.Parallel(
            ag.problems.TopK(2, 1), stack.enter_context(connected(address))
        )
        assert remote.solve([[1, 2], [4, 3]]).tolist() == [[0, 1], [1, 0]]


FIT = "fit past.csv -o a.model --instance day --item job --target profit --problem top-k --k 2"
FIT += " --known size"  # the profits have no noise
TRAIN = "route train -o a.safetensors --size 5 --steps 1 --batch 2 --width 8 --layers 1"
for extras, line in [
    ("", "--help"),
    ("", "route solve --help"),
    ("tables", f"{FIT} --model linear --method squared_error --test-fraction 0"),
    ("tables", "decide a.model past.csv -o plan.xlsx"),
    ("tables plot", "decide a.model past.csv -o plan.csv --report plan.html"),
    ("tables", "decide a.model past.csv -o plan.parquet"),
    ("scip", "guide generate knapsack --count 1 -o new"),
    ("scip", "guide learn models -o a.policy --minutes 0.02 --parts settings,graph"),
    ("scip", "guide solve models/0.lp -o a.sol"),
    ("routing", "route solve tours/a.tsp -o a.tour"),
    ("routing", "route solve a.vrp -o a.sol --seconds 0.1"),
    ("routing", "route compare tours --router exact"),
    ("routing tables", "route compare known --router exact"),
    ("routing tables", "route solve stops.csv -o plan.csv --capacity 10 --router pyvrp"),
    ("routing tables", "route solve tours/a.tsp -o a.csv"),
    ("routing plot", "route solve tours/a.tsp -o a.tour --picture a.png"),
    ("routing tables plot", "route solve stops.csv -o a.csv --capacity 10 --picture a.png"),
    ("routing plot", "route compare tours --router exact --figure a.png"),
    ("routing torch", TRAIN),
    ("routing torch plot", f"{TRAIN} --figure a.png"),
]:
    FEATURES[f"argrad {line}"] = set(extras.split()), partial(command, line)


def fault(use, lacking):
    """What is wrong with a feature, if anything."""
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            use()
    except ag.ArgradError as error:
        named = re.findall(r'pip install "argrad\[(.+?)\]"', message := str(error))
        is_enough = len(named) == 1 and set() < lacking <= set(named[0].split(","))
        return None if is_enough and "\n" not in message else f"{message} It lacks {lacking}."
    except Exception:
        return traceback.format_exc()
    return "It works with no extra." if lacking and not INSTALLED else None


if __name__ == "__main__":
    INSTALLED = set(sys.argv[1:]) - {"--hide"}
    tries_core = len(sys.argv) == 1 or len(INSTALLED) > 1
    if "routing" in INSTALLED:
        INSTALLED.add("plot")  # PyVRP brings Matplotlib
    if "--hide" in sys.argv:
        sys.meta_path[sys.meta_path.index(PathFinder)] = WithoutExtras
    write_inputs()
    faults = []
    for name, (extras, use) in FEATURES.items():
        lacking = extras - INSTALLED
        if (lacking and name in OWN_IMPORT) or not (extras or tries_core):
            continue
        if found := fault(use, lacking):
            faults.append(f"{name}: {found}")
    sys.exit("\n".join(faults) or None)
