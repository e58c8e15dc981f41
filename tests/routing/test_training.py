"""Training, checkpoints, the router's file and the shipped weights."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import torch
from typer.testing import CliRunner
from waiting import until

import argrad as ag
from argrad.cli import app
from argrad.routing import SHIPPED, Design, generate, load, train
from argrad.routing.neural import decoding, networks, training
from argrad.routing.neural import learner as learning
from argrad.routing.neural.learner import Learner
from argrad.routing.neural.networks import new_network

pytestmark = pytest.mark.slow

STORED = Path(__file__).parent / "stored"
TINY = Design("tsp", 8, width=16, layers=1, heads=2, hidden=16)
OPTIONS = "--size 8 --width 16 --layers 1 --heads 2 --hidden 16 --batch 4"
GREEDY = {"starts": 1, "symmetries": 1}


def mean_length(router, instances, **options):
    return instances.lengths(router.solve(instances, **options)).mean()


def optimum(instances):
    """By the exact solvers."""
    first, second = np.triu_indices(instances.n, 1)
    costs = np.linalg.norm(instances.points[:, first] - instances.points[:, second], axis=-1)
    if instances.demands is None:
        return (ag.problems.TSP(instances.n).solve(costs) * costs).sum(1).mean()
    problem = ag.problems.CVRP(instances.demands[0], instances.capacity[0], instances.n)
    return (problem.solve(costs, demands=instances.demands) * costs).sum(1).mean()


def same_weights(a, b):
    return all(map(torch.equal, a.network.parameters(), b.network.parameters()))


def interrupted(monkeypatch, design, path, after, **options):
    """Stop training in step `after`, with a checkpoint before each step."""
    step, count = Learner.step, iter(range(after - 1))

    def failing(*arguments):
        if next(count, None) is None:
            raise KeyboardInterrupt
        step(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(training, "CHECKPOINT_SECONDS", 0)
        patch.setattr(Learner, "step", failing)
        with pytest.raises(KeyboardInterrupt):
            train(design, path, **options)


@pytest.mark.parametrize(
    ("problem", "method"), [("tsp", "pomo"), ("cvrp", "attention"), ("tsp", "pointer")]
)
def test_training_closes_much_of_the_gap_to_the_optimum(monkeypatch, problem, method):
    monkeypatch.setattr(training, "_CURVE_POINTS", 2)
    design, test = replace(TINY, problem=problem, method=method), generate(problem, 8, 200)
    router = train(design, steps=64, batch=16 if method == "pomo" else 64, rate=0.03)
    before = mean_length(replace(router, network=new_network(design, 0)), test, **GREEDY)
    assert mean_length(router, test, **GREEDY) - optimum(test) < 0.5 * (before - optimum(test))
    assert [seen // router.training["batch"] for _, seen, _ in router.curve][::2] == [0, 64]


def test_the_baseline_gives_way_only_to_a_better_network():
    good, instances = load("tsp20-attention"), generate("tsp", 20, 50)
    for network, baseline in [(good.network, None), (None, good.network)]:
        learner = Learner(good.design, network or new_network(good.design, 0))
        learner.baseline.load_state_dict((baseline or new_network(good.design, 0)).state_dict())
        learner.update_baseline(instances)
        assert same_weights(good, replace(good, network=learner.baseline))


@pytest.mark.parametrize("method", ["pomo", "attention"])
def test_resuming_gives_the_weights_of_an_unbroken_run(monkeypatch, tmp_path, method):
    monkeypatch.setattr(training, "_BASELINE_EVERY", 2)
    monkeypatch.setattr(training, "_CURVE_POINTS", 1)
    design, path = replace(TINY, method=method), tmp_path / "router"
    options = {"steps": 8, "batch": 16, "rate": 0.2}
    interrupted(monkeypatch, design, path, 6, **options)
    assert load(f"{path}.checkpoint").training["steps"] == 5
    with pytest.raises(ag.InputError, match="unfinished training with seed 0, not 1"):
        train(design, path, **options, seed=1)
    train(design, path, **options)
    assert same_weights(load(path), train(design, **options))
    assert list(tmp_path.iterdir()) == [path]


def test_the_command_goes_on_after_a_kill(tmp_path):
    path, figure = tmp_path / "router.safetensors", tmp_path / "curve.png"
    arguments = ["route", "train", "-o", str(path), *OPTIONS.split()]
    with subprocess.Popen([sys.executable, "-m", "argrad", *arguments]) as process:
        try:
            until(lambda: Path(f"{path}.checkpoint").exists() or process.poll() is not None)
        finally:
            process.kill()
    early = load(f"{path}.checkpoint")
    steps = ["--steps", str(early.training["steps"] + 2), "--figure", str(figure)]
    result = CliRunner().invoke(app, arguments + steps)
    assert "Resuming from" in result.output
    assert load(path).curve[: len(early.curve)] == early.curve
    assert figure.stat().st_size > 5000


def test_parts_on_threads_give_the_routes_and_the_gradient_of_one_thread(monkeypatch):
    router, instances = load("tsp20-attention"), generate("tsp", 20, 200)
    monkeypatch.setattr(networks, "_HAS_BFLOAT16", False)
    monkeypatch.setattr(decoding, "_sample", lambda p, _: p.argmax(-1))
    found = []
    try:
        for threads in (1, 3):
            torch.set_num_threads(threads)
            monkeypatch.setattr(learning, "_KEPT", 2**23 // threads**3)  # two waves of small parts
            monkeypatch.setattr(learning, "_WAVE", 4)
            learner = Learner(replace(router.design, method="pomo"), router.network)
            learner.step(instances.rows(0, 30), 0, 0)
            found.append((router.solve(instances, **GREEDY), router.network.embed.weight.grad))
            assert torch.get_num_threads() == threads
    finally:
        torch.set_num_threads(1)
    np.testing.assert_array_equal(found[0][0], found[1][0])
    assert found[0][1].abs().max() > 1e-6
    torch.testing.assert_close(
        found[0][1], found[1][1], rtol=1e-2, atol=1e-3 * found[0][1].abs().max()
    )


def test_a_budget_of_time_ends_training():
    router = train(TINY, minutes=0.002, batch=2)
    assert router.curve[-2][0] < 0.12 <= router.curve[-1][0] == router.training["seconds"]


def test_a_router_is_tuned_on_given_instances_and_is_itself_unchanged(monkeypatch):
    seen, step = set(), Learner.step

    def watched(learner, instances, *rest):
        seen.update(instances.points[:, 0, 0])
        step(learner, instances, *rest)

    monkeypatch.setattr(Learner, "step", watched)
    start, points = load("tsp20-pointer"), generate("tsp", 20, 20, clustered=True).points
    tuned = train(start, steps=2, data=points, batch=128)
    assert seen == set(points[:18, 0, 0])  # the last tenth is held out
    assert tuned.curve[0][2] == pytest.approx(
        mean_length(start, generate("tsp", 20, 20, clustered=True).rows(18, 20), **GREEDY)
    )
    assert same_weights(start, load("tsp20-pointer"))
    assert not same_weights(start, tuned)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Design(width=30), "multiple of heads"),
        (lambda: Design(size=201), "size must be an integer from 4 to 200"),
        (lambda: train("tsp"), "must be a Router or a Design"),
        (lambda: train(TINY, minutes=0), "minutes must be"),
        (lambda: train(TINY, "missing/router"), "folder is missing"),
        (lambda: train(TINY, device="abacus"), "cannot use the device 'abacus'"),
        (lambda: train(TINY, data=np.ones((50, 9, 2))), "size, 8, not 50 of size 9"),
        (lambda: train(TINY, steps=9, batch=2, rate=1e30), "diverged"),
        (lambda: load("tsp21"), "neither a file nor one of"),
    ],
)
def test_bad_settings_are_named(call, message):
    with pytest.raises(ag.InputError, match=message):
        call()


def test_files_of_version_1_open_and_resume(monkeypatch, tmp_path):
    monkeypatch.setattr(networks, "_HAS_BFLOAT16", False)
    router = load(STORED / "version-1.safetensors")
    expected = json.loads((STORED / "version-1.json").read_text())
    assert router.solve(*expected["instance"], **GREEDY).tolist() == expected["order"]
    shutil.copy(STORED / "version-1.safetensors", tmp_path / "router.checkpoint")
    options = {x: router.training[x] for x in ("batch", "rate", "seed")}
    resumed = train(
        router.design, tmp_path / "router", steps=router.training["steps"] + 1, **options
    )
    assert resumed.curve[: len(router.curve)] == router.curve


def test_foreign_weights_and_a_newer_format_are_refused(tmp_path):
    whole, path = (STORED / "version-1.safetensors").read_bytes(), tmp_path / "router"
    path.write_bytes(safetensors.numpy.save(safetensors.numpy.load(whole)))
    with pytest.raises(ag.InputError, match="not an argrad router"):
        load(path)
    path.write_bytes(whole.replace(b'version\\": 1', b'version\\": 2'))
    with pytest.raises(ag.InputError, match=r"format version 2.*Upgrade"):
        load(path)


def test_the_shipped_weights_are_small():
    files = list((Path(ag.routing.__file__).parent / "weights").iterdir())
    assert {file.stem for file in files} >= set(SHIPPED)
    assert sum(file.stat().st_size for file in files) < 3e6


@pytest.mark.parametrize(
    ("name", "size", "count", "options", "gap"),
    [
        ("tsp20", 20, 100, {}, 0.003),
        ("tsp20-attention", 20, 1000, GREEDY, 0.03),
        ("tsp20-pointer", 20, 1000, GREEDY, 0.15),  # nearest neighbour's is 0.17
        ("cvrp20", 14, 30, {}, 0.03),
    ],
)
def test_a_shipped_router_is_near_the_optimum(name, size, count, options, gap):
    router = load(name)
    instances = generate(router.design.problem, size, count, seed=7)
    assert 1 - 1e-9 <= mean_length(router, instances, **options) / optimum(instances) < 1 + gap
