"""On a real Dask scheduler with worker processes, which run in a folder of their own.

The scheduler cannot import argrad. Functions for the workers are closures, which travel by value.
"""

import gc
import os
import re
import signal
import socket
import subprocess
import sys
import threading
import time
from collections import Counter
from pathlib import Path

import cases
import dask
import numpy as np
import pytest
from distributed import Client
from typer.testing import CliRunner
from waiting import until
from wrapped import assert_same_outcomes

import argrad as ag
from argrad import cli, studies
from argrad._runtime.workers import cluster as _cluster
from argrad._runtime.workers import executors, subprocesses
from argrad.guide.plugins.settings import LEAN, part_of
from argrad.problems import Oracle, Parallel
from argrad.studies import branching
from benchmarks.loopback import Loopback

pytestmark = pytest.mark.slow


class Cluster:
    def __init__(self, loopback):
        self.loopback, self.workers = loopback, {}
        self.process, self.address = loopback.scheduler(**{"allowed-failures": 1})
        self.client = Client(self.address, set_as_default=False)

    def add(self, **options):
        process, address = self.loopback.worker(self.address, **options)
        self.workers[address] = process
        return address

    def kill(self, address):
        os.kill(self.workers.pop(address), signal.SIGKILL)
        until(lambda: address not in self.client.nthreads())

    def parallel(self, problem, **options):
        return Parallel(problem, self.client.get_executor(**options))

    def shelf(self):
        return {k: x for k, x in self.client.get_metadata("argrad", {}).items() if x}


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("workers")
    with Loopback(folder) as loopback, (cluster := Cluster(loopback)).client:
        yield cluster


@pytest.fixture
def cluster(shared, tmp_path, monkeypatch):
    """With two workers of one thread each."""
    monkeypatch.chdir(tmp_path)
    while len(shared.client.nthreads()) < 2:
        shared.add()
    return shared


@pytest.fixture
def spare(shared):
    """A scheduler without workers, to do harm to."""
    with (cluster := Cluster(shared.loopback)).client:
        yield cluster
    for process in (*cluster.workers.values(), cluster.process):
        os.kill(process, signal.SIGKILL)


def noting(log):
    """An identity function that adds each row's first cost to a file, once it is solved."""

    def solve_one(costs):
        with open(log, "a") as file:
            file.write(f"{costs[0]:.0f}\n")
        return costs

    return solve_one


def noted(log):
    return list(map(int, log.read_text().split())) if log.exists() else []


def rows(count):
    return np.arange(float(count))[:, None]


def command(*words):
    done = CliRunner().invoke(cli.app, list(map(str, words)))
    assert done.exit_code == 0, (done.output, done.exception)
    return done.stdout


@pytest.mark.parametrize(
    ("build", "data"),
    [
        (lambda: cases.diamond((1, 2), (2, 1)), {"target": np.arange(40).reshape(2, 20) % 5}),
        (lambda: Oracle(lambda c, by: c.clip(0, by), (2, 2), "max"), {"by": 2}),
    ],
)
def test_results_and_errors_are_those_of_one_machine(cluster, build, data):
    assert_same_outcomes(cluster.parallel(build()), data)


@pytest.mark.slow
def test_without_its_private_names_the_executor_serves_as_any_other(monkeypatch):
    monkeypatch.setattr(_cluster, "_PRIVATE", ("_renamed",))
    local = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": None}
    with Client(n_workers=1, processes=False, set_as_default=False, **local) as client:
        theirs = client.get_executor()
        assert executors.checked_executor(theirs) is theirs
        solutions = Parallel(Oracle(lambda c: -c, 1), theirs).solve(rows(3))
    assert solutions.tolist() == [[0], [-1], [-2]]


def test_a_crash_keeps_its_row_and_cause_and_nothing_is_cached_or_retried(cluster, tmp_path):
    solve_one = noting(log := tmp_path / "log")
    oracle = Oracle(lambda costs: [1 / int(solve_one(costs)[0])], 1)
    problem = cluster.parallel(oracle, pure=True, retries=2)
    assert problem.solve([[2], [2], [2]]).tolist() == [[0.5]] * 3
    with pytest.raises(ag.SolverError, match=r"row \(1, 0\)") as caught:
        problem.solve([[[2]], [[0]]])
    assert type(caught.value.__cause__) is ZeroDivisionError
    assert Counter(noted(log)) == {2: 4, 0: 1}


def test_tasks_grow_by_the_measured_time_and_reach_every_worker(cluster, tmp_path):
    def solve_all(costs):
        (tmp_path / str(os.getpid())).touch()
        until(lambda: len(list(tmp_path.iterdir())) == 2)
        return np.tile([len(costs), os.getpid()], (len(costs), 1))

    sizes, processes = (
        cluster.parallel(Oracle(solve_all, 2, batched=True)).solve(np.ones((400, 2))).T
    )
    assert (sizes[0], len(set(processes))) == (1, 2)
    assert (1 / sizes).sum() < 100  # the number of tasks


def test_the_problem_travels_once_to_each_worker_even_a_late_one(spare, monkeypatch):
    counting = "\n".join(
        [
            "from argrad.problems.wrappers import worker as w",
            "w.fetched, fetch = [], w.shared",
            "w.shared = lambda key: w.fetched.append(key) or fetch(key)",
        ]
    )
    sent, submit, ballast = [], spare.client.submit, np.ones(10**4)
    monkeypatch.setattr(spare.client, "submit", lambda *x, **y: sent.append(x) or submit(*x, **y))
    threads = set()

    def solve_one(_):
        time.sleep(0.02 * ballast[0])
        threads.add(threading.get_ident())
        return [os.getpid(), len(ag.problems.wrappers.worker.fetched), len(threads)]

    first, problem, reports = spare.add(prelude=counting), spare.parallel(Oracle(solve_one, 3)), []
    for count in (1, 2, 3):
        if count == 3:
            spare.kill(first)
        if count > 1:
            spare.add(threads=2, prelude=counting)
        while len({report[0] for report in reports}) < count:
            reports += problem.solve(np.ones((12, 3))).tolist()
    assert {tuple(report[1:]) for report in reports} == {(1, 1)}  # and no two threads share it
    assert max(len(task) for _, task in sent) < ballast.nbytes / 10


def test_the_scheduler_keeps_no_problem_that_is_dropped_or_whose_client_has_gone(cluster):
    gc.collect()
    until(lambda: not cluster.shelf())
    (dropped := cluster.parallel(Oracle(np.sign, 1))).solve([1])
    with _cluster.connected(cluster.address) as executor:
        (held := Parallel(Oracle(np.sign, 1), executor)).solve([1])
        assert len(cluster.shelf()) == 2
    del dropped
    gc.collect()
    until(lambda: not cluster.shelf())
    with pytest.raises(ag.SolverError, match="client was closed"):
        held.solve([1])


def test_a_worker_killed_in_mid_batch_changes_no_result(spare, tmp_path):
    def solve_one(costs):
        if costs[0] == 30 and not (tmp_path / "killed").exists():
            (tmp_path / "killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return 2 * costs

    spare.add(), spare.add()
    np.testing.assert_array_equal(
        spare.parallel(Oracle(solve_one, 1)).solve(rows(80)), 2 * rows(80)
    )
    assert len(spare.client.nthreads()) == 1


def test_a_solver_that_kills_every_worker_it_meets_is_an_error(spare):
    spare.add(), spare.add(), spare.add()
    problem = spare.parallel(Oracle(lambda costs: os._exit(1) if costs[0] else costs, 1))
    with pytest.raises(ag.SolverError, match=r"2 workers died in turn.* rows 0 to 0"):
        problem.solve([[1]], on_failure="nan")
    assert problem.solve([[0]]) == 0


def test_ctrl_c_withdraws_the_tasks_that_have_not_started(cluster, tmp_path, monkeypatch):
    log, gate, next_done = tmp_path / "log", tmp_path / "gate", executors.Running.next_done
    note = noting(log)

    def solve_one(costs):
        note(costs)
        until(gate.exists)
        return costs

    def interrupted(running):
        if len(noted(log)) == 2:
            raise KeyboardInterrupt
        return next_done(running)

    def waiting(dask_worker):
        return len(dask_worker.state.ready)

    with monkeypatch.context() as patch:
        patch.setattr(executors.Running, "next_done", interrupted)
        with pytest.raises(KeyboardInterrupt):
            cluster.parallel(Oracle(solve_one, 1)).solve(rows(100))
    try:
        until(lambda: not any(cluster.client.run(waiting).values()))
    finally:
        gate.touch()
    cluster.parallel(Oracle(np.sign, 1)).solve(rows(4))
    assert len(noted(log)) == 2


@pytest.mark.parametrize(
    ("prelude", "words"),
    [
        ("import argrad; argrad.__version__ = '9.9'", r"has argrad 9\.9 on Python 3"),
        (
            "import sys; sys.modules['argrad._runtime.workers.cluster'] = None",
            "has no argrad, or an older one",
        ),
    ],
)
def test_a_worker_with_another_argrad_or_none_is_named(spare, prelude, words):
    spare.add(prelude=prelude)
    with pytest.raises(ag.SolverError, match=f"{words}.*client has argrad {ag.__version__}"):
        spare.parallel(Oracle(np.sign, 1)).solve([1])


def test_a_cluster_without_workers_warns_then_fails_and_serves_once_one_comes(spare):
    problem = spare.parallel(Oracle(np.sign, 1))
    with (
        dask.config.set({"distributed.scheduler.no-workers-timeout": "1s"}),
        pytest.warns(UserWarning, match="no workers. Waiting up to 1 s"),
        pytest.raises(ag.SolverError, match="no workers, and none came in 1 s"),
    ):
        problem.solve([1])
    (late := threading.Thread(target=spare.add)).start()
    assert problem.solve([-3]) == -1
    late.join()


def test_a_scheduler_that_dies_is_an_error(spare, monkeypatch):
    scheduler = spare.process
    spare.add()
    monkeypatch.setattr(spare.client, "_timeout", 1)  # for which the client tries to reconnect
    problem = spare.parallel(Oracle(lambda _: os.kill(scheduler, signal.SIGKILL), 1))
    with pytest.raises(ag.SolverError, match="scheduler has stopped answering"):
        problem.solve([1])


def test_an_address_where_no_scheduler_answers_is_an_error_in_seconds(cluster, monkeypatch):
    monkeypatch.setattr(_cluster, "CONNECTING", 0.3)
    with socket.socket() as closed, socket.create_server(("127.0.0.1", 0)) as silent:
        closed.bind(("127.0.0.1", 0))
        for port in (closed.getsockname()[1], silent.getsockname()[1]):
            done = CliRunner().invoke(cli.app, f"study argmin --scheduler 127.0.0.1:{port}")
            assert f"No Dask scheduler answers at 127.0.0.1:{port} (no reply" in str(done.exception)
    monkeypatch.setattr(_cluster, "CONNECTING", 30)
    with pytest.raises(ag.InputError, match="it is a Worker"):
        _cluster.connected(next(iter(cluster.workers))).__enter__()
    for address in ("", "127.0.0.1", "http://127.0.0.1:1", "127.0.0.1:99999", "tcp://:1"):
        with pytest.raises(ag.InputError, match="tcp://HOST:PORT"):
            _cluster.connected(address).__enter__()


LABELLING = """
import sys, time, numpy as np, argrad as ag
from argrad._runtime.workers.cluster import connected

def solve_one(costs):
    time.sleep(0.01)
    with open(sys.argv[1], "a") as file:
        file.write(f"{costs[0]:.0f}\\n")
    return 2 * costs

def label(executor, costs):
    problem = ag.problems.Oracle(solve_one, 1, version="1")
    problem = ag.problems.Parallel(problem, executor) if executor else problem
    return ag.data.DecisionDataset(problem, costs, costs, checkpoint="kept")
"""


def test_a_killed_labelling_repeats_no_finished_work_on_a_cluster_or_off_it(cluster, tmp_path):
    source = LABELLING.replace("sys.argv[1]", repr(str(log := tmp_path / "log")))
    job = "with connected(sys.argv[1]) as executor: label(executor, np.arange(9999.0)[:, None])"
    with subprocess.Popen([sys.executable, "-c", source + job, cluster.address]) as child:
        try:
            until(lambda: len(list(Path("kept").glob("*/[!.]*"))) >= 5)
        finally:
            child.kill()
    until(
        lambda: (
            not any(cluster.client.run(lambda dask_worker: dask_worker.state.tasks and 1).values())
        )
    )
    files = [np.load(path) for path in Path("kept").glob("*/[!.]*")]
    kept = {int(x) // 2 for file in files for x in file["1"].ravel()}
    assert 5 <= len(kept) <= len(noted(log))

    log.unlink()
    exec(source, script := {"__name__": "__main__"})
    costs = np.array(sorted(kept | {9000, 9001, 9002}), float)[:, None]
    np.testing.assert_array_equal(script["label"](None, costs).solutions, 2 * costs)
    rechecked = max(3, len(kept) // 100)
    assert noted(log)[rechecked:] == [9000, 9001, 9002]
    log.unlink()
    dataset = script["label"](cluster.client.get_executor(), costs := np.r_[costs, [[9003]]])
    np.testing.assert_array_equal(dataset.solutions, 2 * costs)
    assert noted(log)[max(3, (len(kept) + 3) // 100) :] == [9003]


def test_fit_gives_the_model_of_one_machine_and_sends_an_oracle_away(cluster):
    caller, rng = os.getpid(), np.random.default_rng(0)
    plain = Oracle(lambda costs: costs == costs.min(), 3)
    remote = Oracle(lambda costs: None if os.getpid() == caller else costs == costs.min(), 3)
    x, settings = rng.random((12, 2)), {"model": "linear", "method": "squared_error", "epochs": 1}
    costs, settings["validation_fraction"] = rng.random((12, 3)), 0.6
    ours, theirs = (ag.fit.DecisionRegressor(one, **settings) for one in (remote, plain))
    ours.fit(x, costs, executor=cluster.client.get_executor()), theirs.fit(x, costs)
    np.testing.assert_array_equal(ours.predict(x), theirs.predict(x))
    assert [trial.regret for trial in ours.trials_] == [trial.regret for trial in theirs.trials_]


def test_the_fit_command_labels_on_the_cluster_and_writes_the_same_model(cluster, monkeypatch):
    table = np.random.default_rng(0).random((20, 3))
    np.savetxt("past.csv", table, delimiter=",", header="u,cost_a,cost_b", comments="")
    Path("p.lp").write_text(
        "Minimize\n obj: a + b\nSubject To\n one: a + b = 1\nBinary\n a b\nEnd\n"
    )
    fit = "fit past.csv --target cost_* --problem p.lp --model linear --method squared_error -o"
    tasks, submit = [], _cluster.Cluster.submit
    monkeypatch.setattr(_cluster.Cluster, "submit", lambda *x: tasks.append(x[2]) or submit(*x))
    here = command(*fit.split(), "m")
    expected = ag.fit.load("m").predict(table[:, :1])
    assert command(*fit.split(), "m", "--scheduler", cluster.address, "--checkpoint", "k") == here
    np.testing.assert_array_equal(ag.fit.load("m").predict(table[:, :1]), expected)
    assert sum(len(task.costs) for task in tasks) >= 20
    assert sum(len(np.load(path)["0"]) for path in Path("k").glob("*/*")) == 20


def test_the_guide_commands_need_no_shared_files_and_keep_a_pair_together(cluster, monkeypatch):
    for folder, count, seed in (("past", 6, 0), ("new", 3, 1)):
        command(
            *f"guide generate knapsack -o {folder} --count {count} --seed {seed} --size 2 9".split()
        )
    tasks, submit, on = [], _cluster.Cluster.submit, ("--scheduler", cluster.address)
    monkeypatch.setattr(_cluster.Cluster, "submit", lambda *x: tasks.append(x[2:]) or submit(*x))
    command("guide", "learn", "past", "-o", "p", "--minutes", 0.03, "--parts", "settings", *on)
    assert tasks
    ag.guide.load("p").with_part("settings", part_of(LEAN)).save("p")
    tasks.clear()
    compare = ("guide", "compare", "new", "--policy", "p", "--checkpoint", "kept")
    told = command(*compare, *on)
    assert "no optima differ" in " ".join(told.split())
    assert [len(policies) for _, policies, _ in tasks] == [2, 2, 2]
    assert command(*compare) == told  # to the last digit of each time


def test_timed_work_has_a_process_of_its_own_whose_failures_are_named(cluster):
    (address, process), _ = cluster.workers.items()
    executor = executors.checked_executor(cluster.client.get_executor(workers=[address]))
    assert subprocesses.map_in_subprocesses(
        executor, lambda _: print("noise") or os.getppid(), [0]
    ) == [process]
    for work, words in (
        (
            lambda _: ag.errors.require("nothing_here", "scip"),
            "worker lacks a library.*nothing_here",
        ),
        (lambda _: 1 / 0, "(?s)worker failed.*ZeroDivisionError"),
        (lambda _: os._exit(7), "exit code 7"),
    ):
        with pytest.raises(ag.SolverError, match=words):
            subprocesses.map_in_subprocesses(executor, work, [0])
    assert subprocesses.map_in_subprocesses(executor, abs, [-1, -2]) == [1, 2]


def test_a_study_runs_whole_on_a_worker_or_in_parts_with_the_same_results(cluster, monkeypatch):
    tasks, submit = [], _cluster.Cluster.submit
    monkeypatch.setattr(_cluster.Cluster, "submit", lambda *x: tasks.append(x) or submit(*x))
    study = ("study", "estimators", "--seed", 1)
    assert command(*study, "--scheduler", cluster.address) == command(*study)
    assert len(tasks) == 1
    for name, value in {"TESTS": 3, "TRAINING": 2, "SMALL": 20, "LARGE": 25}.items():
        monkeypatch.setattr(branching, name, value)
    reports = [studies.run("branching", executor=x) for x in (cluster.client.get_executor(), None)]
    ours, theirs = ([row[:3] + row[4:] for row in report.rows] for report in reports)
    assert (ours, len(tasks)) == (theirs, 1 + 3)


def test_the_page_s_example_runs(cluster, capsys):
    page = (Path(__file__).parents[3] / "docs/cluster.md").read_text()
    (code,) = re.findall(r"^```py\n(.*?)^```", page, re.DOTALL | re.MULTILINE)
    exec(code.replace("tcp://HOST:8786", cluster.address), {})
    assert capsys.readouterr().out.splitlines() == re.findall(r"print\(.*\)  # (.*)", code)
