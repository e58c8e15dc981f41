import cases
import numpy as np
import pytest
import scipy.linalg
from typer.testing import CliRunner

import argrad as ag
from argrad.cli import app
from argrad.studies import demo


@pytest.fixture(scope="module")
def results():
    return {result.method: result for result in demo.run(0, lambda *_: None)}


def test_the_baseline_is_the_held_out_regret_of_least_squares(results):
    problem, x, values = ag.data.knapsack(2000)
    inputs = np.column_stack([x, np.ones(2000)])
    pred = inputs[1000:] @ scipy.linalg.lstsq(inputs[:1000], values[:1000])[0]
    every = cases.packings(problem.weights, problem.capacity)
    best = (values[1000:] @ every.T).max(axis=1).sum()
    achieved = (cases.best(every, pred, "max") * values[1000:]).sum()
    assert results["Least squares"].regret == pytest.approx(1 - achieved / best)


def test_training_through_the_solver_beats_least_squares(results):
    for name in ("DBB", "NID", "SPO+"):
        change = results[name].change
        assert change.difference == pytest.approx(
            results[name].regret - results["Least squares"].regret
        )
        assert change.low < change.difference < change.high < 0
        assert results[name].verdict == "better"


@pytest.mark.parametrize(("p_value", "verdict"), [(0.01, "worse"), (0.2, "no evidence")])
def test_the_verdict_admits_a_loss_or_a_doubt(p_value, verdict):
    change = ag.stats.PairedDifference(0.1, -0.1, 0.3, p_value)
    assert demo.Result("", 0.5, change, 1.0).verdict == verdict


def test_the_command_prints_each_method_with_its_regret_and_interval(results):
    lines = CliRunner().invoke(app, ["demo"]).stdout.splitlines()
    for name, result in results.items():
        (line,) = (line for line in lines if line.strip().startswith(name))
        assert f"{result.regret:.2%}" in line
        assert result.change is None or f"{100 * result.change.high:+.2f}]" in line


def test_the_progress_runs_from_nothing_to_all(monkeypatch):
    monkeypatch.setattr(demo, "EPOCHS", 2)
    shares = []
    demo.run(1, lambda _, share: shares.append(share))
    assert shares == sorted(shares)
    assert (shares[0], shares[-1]) == (0, 1)
