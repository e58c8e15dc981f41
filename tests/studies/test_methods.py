from functools import partial

import numpy as np
import pytest

import argrad as ag
from argrad import plot
from argrad.studies import _random_start, methods


def test_the_study_has_every_layer_and_loss():
    built = {type(build(ag.problems.TopK(3, 1), 1.0)) for build in methods.METHODS.values()}
    public = {getattr(space, name) for space in (ag.layers, ag.losses) for name in space.__all__}
    assert public - built == {ag.layers.Layer, ag.layers.AdaptiveStep, ag.losses.Loss}


@pytest.mark.parametrize("name", methods.PROBLEMS)
def test_the_floor_is_the_mean_of_the_costs_for_the_same_features(name):
    generate, for_means = methods.PROBLEMS[name]
    noisy, plain = generate(4000), generate(4000, **for_means)
    np.testing.assert_array_equal(noisy.features, plain.features)
    assert noisy.costs.sum() == pytest.approx(plain.costs.sum(), rel=0.01)
    assert np.abs(noisy.costs - plain.costs).mean() > 0.02 * plain.costs.mean()


@pytest.mark.slow
def test_a_small_study_has_the_regret_of_least_squares_above_the_floor(monkeypatch, tmp_path):
    small = {"SEEDS": 2, "ROWS": 100, "EPOCHS": 1, "PROBLEMS": {"grid": methods.PROBLEMS["grid"]}}
    for name, value in small.items():
        monkeypatch.setattr(methods, name, value)
    for name, value in {"SEEDS": 1, "ROWS": 100, "EPOCHS": 1}.items():
        monkeypatch.setattr(_random_start, name, value)
    monkeypatch.setattr(methods, "_compile", lambda _: None)
    monkeypatch.setattr(ag.fit, "DecisionRegressor", partial(ag.fit.DecisionRegressor, epochs=1))
    report, expected = methods.run(0), []
    for seed in (0, 1):
        problem, x, costs = ag.data.shortest_path(2100, seed=seed)
        x = np.column_stack([x, np.ones(len(x))])
        pred = x[100:] @ np.linalg.lstsq(x[:80], costs[:80])[0]
        expected.append(100 * ag.metrics.normalized_regret(problem, pred, costs[100:]))
    middle = report.rows.index(("A network, from a random start", None, None))
    fitted, fresh = report.rows[1:middle], {name: x for name, x, _ in report.rows[middle + 1 :]}
    regrets = {name: regret.value for name, regret, _ in fitted}
    assert regrets["least squares"] == pytest.approx(np.mean(expected), abs=0.01)
    assert min(regrets, key=regrets.get) == methods.FLOOR
    assert len({round(regret, 2) for regret in regrets.values()}) > 15
    for name, regret, _ in fitted:
        assert regret.change.value == pytest.approx(regrets[name] - regrets["least squares"])
    assert report.cells()[2][1] == f"{regrets['least squares']:.2f} ="
    drawn, one = ag.data.shortest_path(200), _random_start.PUBLISHED["IMLE, lambd=10"]
    in_each_unit = [_random_start.regret(one, drawn, 0, unit, 1) for unit in (1e-3, 1, 1e3)]
    assert fresh["IMLE, lambd=10"] == pytest.approx(100 * max(in_each_unit))
    plot.save(report.draw, tmp_path / "methods.png")
    assert (tmp_path / "methods.png").stat().st_size > 10_000
