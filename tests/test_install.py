"""The package as a user gets it: in a new environment, outside the checkout, with no extras."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parent.parent

EVERY_KERNEL = """
import numba, numpy as np, argrad as ag
from numba.core import event
from argrad.problems import *
with event.install_recorder("numba:compile") as compiles:
    for problem in (
        ShortestPath.grid(2, 2), ShortestPath([(1, 0)], 1, 0), ShortestPath([(0, 1), (1, 0)], 0, 1),
        Knapsack([1, 2], 2), Knapsack(np.ones(20), 2), Knapsack(np.ones((2, 20)), 2),
        Assignment(2), TopK(2, 1), TerrainPath(2), SpanningTree([(0, 1)]), TSP(4), TSP(13),
        MILP(([2, 2], 0, 3), integrality=1),
    ):
        costs = np.ones((2, *problem.shape), np.float32)
        ag.layers.DBB(problem).vjp(costs)[1](costs)
        ag.losses.SPOPlus(problem)(costs, costs, problem.solve(costs))
    import jax
    jax.jit(TopK(2, 1).solve)(np.ones(2))
    def uncached(): pass  # shows that the recorder works
    numba.njit(uncached)()
print(*{found.data["dispatcher"].__name__ for _, found in compiles.buffer})
"""


def run(*command, cwd=None, **variables):
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("NUMBA_", "PYTHON"))}
    done = subprocess.run(
        command, cwd=cwd, env=inherited | variables, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def files_in(folder):
    return {x.relative_to(folder): x.read_bytes() for x in folder.rglob("*") if x.is_file()}


def test_importing_argrad_loads_no_library():
    code = "import sys; before = set(sys.modules); import argrad; print(*set(sys.modules) - before)"
    loaded = {name.partition(".")[0] for name in run(sys.executable, "-c", code).split()}
    assert loaded - sys.stdlib_module_names == {"argrad"}


def test_numpy_work_loads_no_framework_and_no_highs():
    code = (
        "import sys, argrad as ag; from argrad.studies import demo; demo.run(0, lambda *_: None);"
        "print(*{'torch', 'jax', 'highspy'} & set(sys.modules))"
    )
    assert run(sys.executable, "-c", code).split() == []


def test_a_missing_extra_is_one_message_with_the_install_command(tmp_path):
    run(sys.executable, ROOT / "tests/installs/features.py", "--hide", cwd=tmp_path)


def test_a_second_process_compiles_nothing():
    cache = {name: os.environ[name] for name in {"NUMBA_CACHE_DIR"} & set(os.environ)}
    reports = [run(sys.executable, "-c", EVERY_KERNEL, **cache) for _ in range(2)]
    assert reports[1].split() == ["uncached"]


def test_torch_compile_may_be_the_first_to_meet_argrad():
    code = """
import torch, argrad as ag
layer = ag.layers.NID(ag.problems.TopK(2, 1), None)
step = torch.compile(lambda x: layer(x).sum(), fullgraph=True, backend="aot_eager")
x = torch.ones(2, requires_grad=True)
step(x).backward()
torch.compiler.set_stance("fail_on_recompile")
step(x).backward()
print(x.grad.tolist())
"""
    assert run(sys.executable, "-c", code).strip() == "[2.0, 2.0]"


def test_a_thread_may_solve_after_the_main_thread_has_ended():
    code = """
import threading, argrad as ag
problem = ag.problems.MILP(([1, 1], 1, 1))
problem._solver._made["search", False] = None  # so that HiGHS, and the pool, are needed
problem.solve([1, 2])
def late():
    threading.main_thread().join()
    print(problem.solve([2, 1]))
threading.Thread(target=late).start()
"""
    assert run(sys.executable, "-c", code).strip() == "[0. 1.]"


def test_a_wheel_a_read_only_install_and_a_git_url_all_run_the_demo(tmp_path):
    source, venv = tmp_path / "source", tmp_path / "venv"
    shutil.copytree(ROOT / "src", source / "src", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    git = ("git", "-c", "user.name=test", "-c", "user.email=test@example.invalid")
    for step in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "source"]):
        run(*git, *step, cwd=source)
    uv = sys.executable, "-m", "uv"
    run(*uv, "build", "--wheel", "--out-dir", tmp_path, source)
    run(*uv, "venv", "--python", sys.executable, venv)
    install = *uv, "pip", "install", "--python", venv / "bin/python"

    def check_demo(**variables):
        assert "SPO+" in run(venv / "bin/argrad", "demo", cwd=tmp_path, **variables)

    run(*install, "--constraint", ROOT / "constraints.txt", *tmp_path.glob("*.whl"))
    (package,) = venv.glob("lib/*/site-packages/argrad")
    assert files_in(package) == files_in(source / "src/argrad")  # py.typed and the weights too
    assert not [*package.parent.glob("torch"), *package.parent.glob("jax")]

    # Permissions do not bind root, but nobody can make a folder where a file has its name.
    blockers = [init.with_name("__pycache__") for init in package.rglob("__init__.py")]
    for blocker in blockers:
        blocker.touch()
    check_demo(HOME=str(blockers[0]), XDG_CACHE_HOME=str(blockers[0]))
    assert not list(tmp_path.rglob("*.nbc"))

    shutil.rmtree(package)
    run(*install, "--no-deps", "--reinstall", f"argrad @ git+{source.as_uri()}")
    assert files_in(package) == files_in(source / "src/argrad")
    check_demo()
    assert list(package.rglob("*.nbc"))


@pytest.mark.parametrize("threads", ["0", "many"])
def test_an_error_of_the_command_is_one_line(threads):
    done = subprocess.run(
        [sys.executable, "-m", "argrad", "demo"],
        env=os.environ | {"ARGRAD_THREADS": threads},
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 1
    assert done.stderr.startswith("InputError: ARGRAD_THREADS must be an integer")
    assert done.stderr.count("\n") == 1
