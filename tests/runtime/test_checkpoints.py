"""Long jobs that keep their finished pieces, on one machine."""

import functools
import shutil
import subprocess
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import argrad as ag
from argrad._runtime.checkpoints import Checkpoint
from argrad._runtime.digest import digest
from argrad._runtime.files import write_archive
from argrad.guide import Policy, _compare, _jobs, _learn
from argrad.guide.plugins import graph
from argrad.guide.plugins.part import Part
from argrad.guide.plugins.settings import LEAN, part_of
from argrad.problems import Knapsack, Oracle, SolutionPool, TopK

VALUES = np.array([[3.0, 2, 2], [5, 2, 2], [1, 1, 4]])


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def labels(problem, costs=VALUES, **data):
    return ag.data.DecisionDataset(problem, costs, costs, checkpoint="kept", **data).solutions


def counted(monkeypatch, cls):
    """Gets an entry for each row that `cls` solves."""
    solved, serve = [], cls._serve
    monkeypatch.setattr(cls, "_serve", lambda *x: solved.extend(x[1].tolist()) or serve(*x))
    return solved


def files():
    return sorted(Path("kept").glob("*/*.piece"))


def test_a_later_release_finds_labels_of_format_version_1_and_solves_none_again(monkeypatch):
    shutil.copytree(Path(__file__).parent / "checkpoint-version-1", "kept")
    solved = counted(monkeypatch, Knapsack)
    monkeypatch.setattr(ag, "__version__", "99.0")
    found = labels(Knapsack([2, 1, 1], 2), capacity=[2, 2, 1])
    assert (found.tolist(), solved) == ([[0, 1, 1], [1, 0, 0], [0, 0, 1]], [])


def test_a_row_is_reused_only_for_the_same_problem_costs_and_data(monkeypatch):
    rng, solved, known = np.random.default_rng(0), counted(monkeypatch, TopK), set()
    pool = rng.random((12, 4))
    for _ in range(12):
        k, picks, own = int(rng.integers(1, 3)), rng.permutation(12)[:6], rng.integers(1, 3, 6)
        data = {"k": own} if rng.random() < 0.5 else {}
        wanted = {(k, i, x if data else None) for i, x in zip(picks, own, strict=True)}
        expected = (-pool[picks]).argsort().argsort() < (own[:, None] if data else k)
        solved.clear()
        np.testing.assert_array_equal(labels(TopK(4, k), pool[picks], **data), expected)
        assert len(solved) == len(wanted - known)
        known |= wanted


def test_a_failure_names_its_row_and_keeps_the_rows_before_it(monkeypatch):
    problem = Oracle(lambda c: None if c[0] == 5 else c, 3, version="1")
    solved = counted(monkeypatch, Oracle)
    for _ in range(2):
        with pytest.raises(ag.InfeasibleError, match="row 1") as caught:
            labels(problem)
    assert (caught.value.index, solved.count([5, 2, 2])) == ((1,), 2)
    assert [np.load(path)["1"].tolist() for path in files()] == [[[3, 2, 2]]]


def test_a_pool_is_seeded_and_an_empty_dataset_is_fine():
    labels(pool := SolutionPool(TopK(3, 1), 0.5))
    labels(resumed := SolutionPool(TopK(3, 1), 0.5))
    assert pool.solutions.tolist() == resumed.solutions.tolist() == [[1, 0, 0], [0, 0, 1]]
    assert labels(TopK(3, 1), VALUES[:0]).shape == (0, 3)


@pytest.mark.parametrize("harm", ["torn", "another job's", "newer"])
def test_a_bad_checkpoint_file_is_redone_with_a_warning_and_left_in_place(harm, monkeypatch):
    labels(TopK(3, 2), VALUES[2:])
    (other,) = files()
    labels(TopK(3, 1), VALUES[2:])
    (path,) = set(files()) - {other}
    path.write_bytes(path.read_bytes()[:-40] if harm == "torn" else other.read_bytes())
    if harm == "newer":
        write_archive(path, "piece", 2, {}, {})
    before, solved = path.read_bytes(), counted(monkeypatch, TopK)
    with pytest.warns(UserWarning, match=f"{path.name}.*redone"):
        assert labels(TopK(3, 1), VALUES[2:]).tolist() == [[0, 0, 1]]
    assert (len(solved), path.read_bytes()) == (1, before)


def test_a_checkpoint_that_is_no_folder_is_refused():
    Path("kept").write_text("mine")
    with pytest.raises(ag.InputError, match="kept cannot be one"):
        labels(TopK(3, 1))
    with pytest.raises(ag.InputError, match="True cannot be one"):
        Checkpoint(True, "job")
    assert Path("kept").read_text() == "mine"


def test_a_checkpoint_comes_back_as_it_was():
    edges = graph.Edges(*np.eye(3, dtype=np.int32))
    piece = [Part("a", {"x": (1, None)}, {}), (edges, edges), np.float32(0.5), -np.inf, "=1"]
    Checkpoint("kept", "job").save(piece)
    (found,) = Checkpoint("kept", "job", [Part, graph.Edges])
    assert (found[0], found[2:], type(found[1][0])) == (piece[0], piece[2:], graph.Edges)
    np.testing.assert_array_equal(found[1], piece[1], strict=True)
    assert found[1][0].rows is found[1][1].rows


def test_data_that_differs_in_type_or_shape_differs():
    values = [0, 0.0, False, "0", b"0", None, (0,), [0], [[0]], [0, 0], {0: 0}, np.zeros(1)]
    values += [np.zeros((1, 1)), np.zeros(1, np.int64), np.float64(0), Part("", {}, {})]
    assert len(set(map(digest, values))) == len(values)
    for code in (abs, np.array([abs])):
        with pytest.raises(TypeError, match="not plain data"):
            digest([code])


def test_digests_are_those_of_release_0_5():
    value = {"a": (1, 2.5, None, True), "é": [b"x", np.arange(3.0), np.int64(4)]}
    assert digest(value) == "0e2e0c9ee4bfa98edc198d9257efa441"


def scaled_by_a_file(costs):
    return costs * float(Path("factor").read_text())


def test_an_oracle_without_a_version_is_never_served_from_a_checkpoint():
    for factor in (1, 2):
        Path("factor").write_text(str(factor))
        with pytest.warns(UserWarning, match="not used.*version="):
            found = labels(Oracle(scaled_by_a_file, 3))
        np.testing.assert_array_equal(found, factor * VALUES)
    assert not files()


def test_an_oracle_resumes_within_a_version_whatever_it_holds(monkeypatch):
    lock, solved = threading.Lock(), counted(monkeypatch, Oracle)
    costs, counts = np.arange(50.0)[:, None], []
    for version in "112":
        solved.clear()
        oracle = Oracle(lambda c: c + lock.locked(), 1, version=version)
        np.testing.assert_array_equal(labels(oracle, costs), costs)
        counts.append(len(solved))
    assert counts == [50, 3, 50]


def test_a_change_under_the_same_version_is_noticed_and_adds_nothing():
    oracle, more = Oracle(scaled_by_a_file, 3, version="1"), np.vstack([VALUES, VALUES + 1])
    Path("factor").write_text("1")
    labels(oracle)
    before = files()
    Path("factor").write_text("2")
    with pytest.warns(UserWarning, match="no longer gives.*new version="):
        np.testing.assert_array_equal(labels(oracle, more), 2 * more)
    assert files() == before


class InProcess:
    """In place of the processes, to count the solves."""

    count = 1

    def __init__(self, monkeypatch, module):
        self.calls = []
        monkeypatch.setattr(module, "Workers", lambda _: self)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        pass

    def warm_up(self, kind):
        pass

    def each(self, work, tasks):
        for key, arguments in tasks:
            self.calls.append((work.__name__, key))
            yield key, work(*arguments)


def test_a_comparison_runs_only_the_instances_that_it_lacks(monkeypatch):
    workers = InProcess(monkeypatch, _compare)
    instances = list(ag.guide.generate("knapsack", 3, size=(2, 8)))
    policy = Policy().with_part("settings", part_of(LEAN))
    compare = functools.partial(ag.guide.compare, checkpoint="kept")
    first, second = compare(instances[1:], policy), compare(instances, policy)
    assert {name: own[1:] for name, own in second.results.items()} == first.results
    assert len(workers.calls) == 3
    compare(instances, policy, time_limit=99)
    compare(instances, policy.with_part("settings", part_of({"cuts": "off"})))
    assert len(workers.calls) == 9


LEARNING = """
import argrad as ag
from argrad.guide import _workers
from argrad.guide.plugins import settings as _settings

def lean(*arguments, model=_workers._model):  # so that small instances branch
    _settings.attach(_settings.part_of(_settings.LEAN), found := model(*arguments), None)
    return found

patch(_workers, "_model", lean)
instances = ag.guide.generate("knapsack", 6, size=(4, 15))
ag.guide.learn(instances, 10, parts=["branching"], checkpoint="kept", executor=executor)
"""
STOPPING = """
import concurrent.futures
from argrad._runtime.checkpoints import Checkpoint
from argrad.guide import _workers

def keep(*arguments, keep=Checkpoint.save, kept=[]):
    kept.append(keep(*arguments))
    if len(kept) == 4:
        input("waiting to be killed\\n")

Checkpoint.save, _workers.in_subprocess = keep, lambda work, *arguments: work(*arguments)
executor, patch = concurrent.futures.ThreadPoolExecutor(1), setattr
"""


@pytest.mark.slow
def test_learning_that_is_killed_collects_no_sample_twice(monkeypatch):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", STOPPING + LEARNING], **pipes) as child:
        child.stdout.readline()
        child.kill()
    workers, trained = InProcess(monkeypatch, _learn), []
    train = _jobs.module_of("branching").train
    monkeypatch.setattr(
        "argrad.guide.plugins.branching.train",
        lambda x, rng, _: trained.append(x) or train(x, rng, 0.1),
    )
    monkeypatch.setattr("argrad.guide._halving._PASSES", 1)
    exec(LEARNING, {"executor": None, "patch": monkeypatch.setattr})
    assert [turn for work, turn in workers.calls if work == "record"] == [4, 5, 6, 7, 8]
    workers.calls.clear()
    exec(LEARNING, {"executor": None, "patch": monkeypatch.setattr})
    assert not workers.calls

    shutil.rmtree("kept")
    exec(LEARNING, {"executor": None, "patch": monkeypatch.setattr})
    assert len(trained[0]) > 10
    assert digest(trained[0]) == digest(trained[1])


def test_a_resumed_stage_has_only_the_time_that_was_left(monkeypatch):
    monkeypatch.setattr(_jobs, "time", SimpleNamespace(monotonic=iter([5, 105, 1000]).__next__))
    stage = _jobs.Stage("kept", "job", "cuts")
    stage.resume()
    stage.keep(0, [])
    assert _jobs.Stage("kept", "job", "cuts").resume() == 1000 - 100
