"""Functions for other processes are closures, which travel by value."""

import copy
import multiprocessing
import os
import pickle
import subprocess
import sys
import threading
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor

import cases
import numpy as np
import pytest
from interfaces import ALL, on
from waiting import until
from wrapped import assert_same_outcomes

import argrad as ag
from argrad._runtime.answers import Answer, Answers
from argrad._runtime.threads import thread_count
from argrad.problems import Oracle, Parallel, SolutionPool, Status
from argrad.problems.wrappers import worker

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")
QUICKEST_START = "fork" if hasattr(os, "fork") else "spawn"


def processes(start=QUICKEST_START, workers=2):
    return ProcessPoolExecutor(workers, multiprocessing.get_context(start))


class Wire(Executor):
    """Like a cluster, it pickles each task and does not tell its size. It keeps the bytes sent."""

    def __init__(self):
        self.sent = []

    def submit(self, function, *arguments):
        self.sent.append(pickle.dumps(arguments))
        future = Future()
        future.set_result(function(*pickle.loads(self.sent[-1])))
        return future


@pytest.fixture(scope="module", params=["threads", "processes", "wire"])
def executor(request):
    kinds = {"threads": lambda: ThreadPoolExecutor(2), "processes": processes, "wire": Wire}
    with kinds[request.param]() as executor:
        yield executor


@pytest.fixture
def threads():
    with ThreadPoolExecutor(2) as executor:
        yield executor


@pytest.mark.parametrize(
    ("build", "data"),
    [
        (lambda: cases.diamond((1, 2), (2, 1)), {"target": np.arange(40).reshape(2, 20) % 5}),
        (cases.small_knapsack, {"capacity": [9, 9]}),
        (cases.knapsack_milp, {}),
        (lambda: Oracle(lambda c, by: c.clip(0, by), (2, 2), "max"), {"by": 2}),
        (lambda: Oracle(lambda c: np.sign(c), 3, batched=True), {}),
    ],
)
def test_results_are_those_of_the_plain_problem(executor, build, data):
    assert_same_outcomes(Parallel(build(), executor), data)


def test_gaps_and_incumbents_keep_their_rows(executor):
    class Hasty(ag.problems.Problem):
        def __init__(self):
            self._define((), (1,), "min")

        def _serve(self, costs, data, request):
            answers = Answers(costs)
            for row, own in enumerate(costs):
                answers.record(row, Answer(Status.TIME_LIMIT, -own, gap=own[0]))
            return answers

    problem, costs = Parallel(Hasty(), executor), np.arange(1.0, 9)[:, None]
    np.testing.assert_array_equal(problem.solve_info(costs).gap, costs[:, 0])
    np.testing.assert_array_equal(problem.solve(costs, on_failure="incumbent"), -costs)


@pytest.mark.parametrize("start", ["spawn", "forkserver"])
def test_a_closure_reaches_a_fresh_process(start):
    caller = os.getpid()
    with processes(start, 1) as executor:
        problem = Parallel(Oracle(lambda c: c + (os.getpid() != caller), 1), executor)
        assert problem.solve([[1], [2]]).tolist() == [[2], [3]]


@on([one for one in ALL if one.name in ("numpy", "torch", "torch compile", "jax jit")])
def test_layers_and_losses_have_the_plain_gradients(interface, threads):
    plain = cases.knapsack_milp()
    problem, (pred, costs) = Parallel(plain, threads), np.random.default_rng(0).random((2, 3, 6))
    expected = ag.layers.DBB(plain).vjp(pred)[1](costs)
    np.testing.assert_allclose(interface.vjp(ag.layers.DBB(problem), pred, costs), expected)
    loss, expected = (
        ag.losses.SPOPlus(problem),
        ag.losses.SPOPlus(plain).value_and_grad(pred, costs),
    )
    gradient = interface.loss_gradient(loss, pred, costs, plain.solve(costs))
    np.testing.assert_allclose(gradient, expected[1])
    with interface.raises(ag.InputError, "row 0 is not a solution"):
        interface.call(loss, pred, costs, np.ones((3, 6)))


def test_it_has_the_attributes_of_its_problem(threads):
    plain = cases.diamond((1, 2), (2, 1))
    problem = Parallel(plain, threads)
    assert (problem.arcs is plain.arcs, problem.cost_floor, problem.sense) == (True, 0, "min")
    assert not hasattr(problem, "weights")
    with pytest.raises(ag.InputError, match="same sum"):
        ag.layers.NID(problem, "mean")


def test_only_processes_need_a_problem_that_pickles(threads):
    lock = threading.Lock()
    plain = Oracle(lambda costs: costs + lock.locked(), 1)
    assert Parallel(plain, threads).solve([1]) == 1
    with pytest.raises(ag.InputError, match=r"cannot be sent.*lock.*ThreadPoolExecutor"):
        Parallel(plain, Wire()).solve([1])


def test_rows_run_at_the_same_time(threads):
    meeting = threading.Barrier(2, timeout=60)
    problem = Parallel(Oracle(lambda _: [meeting.wait()], 1), threads)
    for _ in range(2):
        assert problem.solve(np.ones((2, 1))).sum() == 1


def test_a_worker_builds_the_problem_once_and_solves_on_one_thread():
    calls, before = [], thread_count()
    plain = Oracle(lambda _: calls.append(0) or [os.getpid(), len(calls), thread_count()], 3)
    with processes() as executor:
        problem = Parallel(plain, executor)
        reports = np.concatenate([problem.solve(np.ones((20, 3))) for _ in range(3)])
    assert len(np.unique(reports, axis=0)) == 60  # a rebuilt problem would count from 1 again
    assert (reports[:, 2] == 1).all()
    assert (thread_count(), calls) == (before, [])


def test_the_problem_travels_only_when_a_worker_lacks_it():
    wire, ballast = Wire(), np.ones(10**4)
    plain = Oracle(lambda costs: costs * ballast[0], 1)
    first, *others = (Parallel(plain, wire) for _ in range(worker.MAX_KEPT + 1))
    for problem in [first, first, first, *others, first]:
        assert problem.solve([2]) == 2
    heavy = sum(len(task) > ballast.nbytes for task in wire.sent)
    assert heavy == 1 + len(others) + 1
    assert len(worker._kept) == worker.MAX_KEPT


def test_quick_rows_travel_together(threads):
    sizes = []
    problem = Parallel(Oracle(lambda c: sizes.append(len(c)) or c, 1, batched=True), threads)
    problem.solve(np.ones((5000, 1)))
    assert (sum(sizes), sizes[0]) == (5000, 1)
    assert len(sizes) < 500


@pytest.mark.parametrize("kind", ["plain", "unpicklable", "unloadable"])
def test_a_crash_keeps_its_row_and_traceback(executor, kind):
    class FussyError(Exception):
        def __init__(self, text, detail):
            super().__init__(text)
            self.detail = detail

    def deep_inside(costs):
        if costs[0] in (5, 7):
            detail = threading.Lock() if kind == "unpicklable" else 0
            raise ValueError("odd") if kind == "plain" else FussyError("odd", detail)
        return costs

    problem = Parallel(Oracle(deep_inside, 1), executor)
    name = "ValueError" if kind == "plain" else "FussyError"
    with pytest.raises(
        ag.SolverError, match=rf"(?s)row 5 .*\({name}: odd\).*deep_inside"
    ) as caught:
        problem.solve(np.arange(9)[:, None])
    assert kind != "plain" or type(caught.value.__cause__) is ValueError
    assert np.isnan(problem.solve(np.arange(9)[:, None], on_failure="nan")).sum() == 2


def test_the_first_failing_row_is_reported_and_later_rows_are_dropped(threads, monkeypatch):
    seen, futures, submit = [], [], threads.submit
    monkeypatch.setattr(
        threads, "submit", lambda *task: futures.append(submit(*task)) or futures[-1]
    )

    def solve_one(costs):
        seen.append(costs[0])
        if costs[0] == 0:  # it fails after the next row has
            until(lambda: len(futures) > 1 and futures[1].done())

    with pytest.raises(ag.InfeasibleError, match="row 0"):
        Parallel(Oracle(solve_one, 1), threads).solve(np.arange(100)[:, None])
    assert sorted(seen) == [0, 1]


def test_a_problem_that_a_worker_cannot_rebuild_is_an_error():
    class Unloadable:
        def __call__(self, costs):
            return costs

        def __reduce__(self):
            return int, ("no number",)

    with pytest.raises(ag.SolverError, match=r"could not rebuild.*no number"):
        Parallel(Oracle(Unloadable(), 1), Wire()).solve([1])


def test_a_dead_worker_is_an_error():
    with processes() as executor:
        problem = Parallel(Oracle(lambda c: os._exit(1) if c[0] == 7 else c, 1), executor)
        for _ in range(2):
            with pytest.raises(ag.SolverError, match=r"Broken.*a worker died"):
                problem.solve_info(np.arange(20)[:, None])


def test_an_executor_that_is_shut_down_is_an_error():
    class Closing(ThreadPoolExecutor):
        def submit(self, *task):
            released = threading.Event()
            super().submit(released.wait, 60)
            future = super().submit(*task)
            self.shutdown(wait=False, cancel_futures=True)
            released.set()
            return future

    problem = Parallel(cases.diamond(), Closing(1))
    for message in ("CancelledError", "after shutdown"):
        with pytest.raises(ag.SolverError, match=message):
            problem.solve(np.ones(4))


def test_it_is_the_plain_problem_in_another_process_but_not_in_a_copy(threads):
    problem = Parallel(cases.diamond(), threads)
    assert type(pickle.loads(pickle.dumps(problem))) is ag.problems.ShortestPath
    assert copy.deepcopy(ag.layers.DBB(problem)).problem.executor is threads
    problem.solve(np.ones((4, 4)))
    child = multiprocessing.get_context("fork").Process(target=problem.solve, args=([1] * 4,))
    child.start()
    child.join(60)
    exit_code = child.exitcode
    child.kill()
    assert exit_code == 0


INTERRUPTED = """
import concurrent.futures, os, signal, sys, threading, time, argrad as ag

def slow(costs):
    os.write(1, b".")
    while not os.path.exists(sys.argv[2]):
        time.sleep(0.01)
    return costs

def interrupt():
    while not os.path.exists(sys.argv[2] + "-stop"):
        time.sleep(0.01)
    signal.raise_signal(signal.SIGINT)  # on another thread than the main one, as on Windows

signal.signal(signal.SIGINT, signal.default_int_handler)
threading.Thread(target=interrupt, daemon=True).start()
with getattr(concurrent.futures, sys.argv[1])(2) as executor:
    try:
        ag.problems.Parallel(ag.problems.Oracle(slow, 1), executor).solve([[1]] * 1000)
    except KeyboardInterrupt:
        os.write(1, b"!")
        open(sys.argv[2], "w").close()
"""


@pytest.mark.parametrize("kind", ["ThreadPoolExecutor", "ProcessPoolExecutor"])
def test_ctrl_c_reaches_the_caller_during_a_row_and_no_other_row_starts(kind, tmp_path):
    command = [sys.executable, "-c", INTERRUPTED, kind, tmp_path / "released"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, bufsize=0) as child:
        try:
            assert child.stdout.read(1) + child.stdout.read(1) == b".."
            (tmp_path / "released-stop").touch()
            assert child.communicate(timeout=60)[0] == b"!"
        finally:
            (tmp_path / "released").touch()
    assert child.returncode == 0


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda _: Parallel(cases.diamond(), 4), "Executor.*not 4"),
        (lambda executor: Parallel(np.sign, executor), "Oracle"),
        (lambda executor: Parallel(SolutionPool(cases.diamond(), 0.5), executor), "goes outside"),
    ],
)
def test_bad_arguments_are_named(threads, call, message):
    with pytest.raises(ag.InputError, match=message):
        call(threads)
