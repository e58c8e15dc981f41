"""The files in `stored` are of several versions. Never make them again: add others."""

import itertools
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestRegressor

import argrad as ag
from argrad._runtime.files import reading_archive, write_archive
from argrad.fit import DecisionRegressor, _forest, _sklearn_internals, load
from argrad.problems import Oracle, TopK

STORED = Path(__file__).parent / "stored"
KINDS = ("linear", "network", "trees", "shared")
QUICK = {"epochs": 2, "validation_fraction": 0.6}


@pytest.mark.parametrize("kind", KINDS)
def test_a_file_of_version_1_gives_what_it_gave_when_it_was_written(kind):
    fitted = load(STORED / f"{kind}.argrad")
    then = {name: np.array(value) for name, value in fitted.metadata_.items()}
    np.testing.assert_allclose(fitted.predict(then["x"]), then["predictions"], rtol=1e-5)
    np.testing.assert_array_equal(fitted.decide(then["x"]), then["decisions"])
    regrets = fitted.report(then["x"][1:], then["costs"][1:]).regrets
    np.testing.assert_allclose(list(regrets.values()), then["regrets"])
    with pytest.raises(ag.InputError, match="seen 1 of"):
        fitted.report(then["x"], then["costs"])


def test_a_file_of_version_2_knows_its_times_and_its_training_rows():
    fitted = load(STORED / "series.argrad")
    then = {name: np.array(value) for name, value in fitted.metadata_.items()}
    x = pd.DataFrame(then["x"], pd.date_range("2024-01-01", periods=len(then["x"])))
    np.testing.assert_allclose(fitted.predict(x), then["predictions"], rtol=1e-5)
    report = fitted.report(x[60:], then["costs"][60:])
    np.testing.assert_allclose(list(report.regrets.values()), then["regrets"])
    assert "overlap the end of training" in report.setting
    with pytest.raises(ag.InputError, match="seen 9 of these 9"):
        fitted.report(x[70:79], then["costs"][:9])


def test_a_grouped_file_of_version_3_reads_text_dates_and_blanks_as_it_did():
    fitted = load(STORED / "grouped.argrad")
    then, table = fitted.metadata_, pd.DataFrame(fitted.metadata_["table"])
    np.testing.assert_allclose(fitted.predict(table), then["predictions"], rtol=1e-5)
    np.testing.assert_array_equal(fitted.decide(table), then["decisions"])
    regrets = fitted.report(table.fillna({"profit": 7.0}), "profit").regrets
    assert regrets == pytest.approx(then["regrets"])
    with pytest.raises(ag.InputError, match="seen 1 of"):
        fitted.report(pd.DataFrame(then["seen"] + then["table"]), "profit")


@pytest.mark.parametrize("name", ["costs", "outcomes.chance"])
def test_damaged_hashes_are_refused(name, tmp_path):
    with reading_archive(STORED / "series.argrad", "estimator", 2) as (header, arrays):
        arrays[f"seen.{name}"] = arrays[f"seen.{name}"][1:]
    write_archive(tmp_path / "model", "estimator", 2, header, arrays)
    with pytest.raises(ag.InputError, match="damaged"):
        load(tmp_path / "model")


def test_a_file_holds_no_values_of_the_training_rows(tmp_path):
    problem, x, values = ag.data.shortest_path(173)
    DecisionRegressor(problem, model="linear", **QUICK).fit(x, values).save(tmp_path / "model")
    with reading_archive(tmp_path / "model", "estimator", 3) as (_, arrays):
        by_row = {name: array for name, array in arrays.items() if len(x) in array.shape}
    assert by_row
    for name, array in by_row.items():
        assert array.dtype == np.uint64 or name.endswith(".chance")


@pytest.mark.parametrize("model", ["linear", "network", "trees"])
def test_a_saved_estimator_comes_back_whole(model, tmp_path):
    problem, x, values = ag.data.knapsack(200, items=4)
    data = {"capacity": [9, 10, 11]}
    fitted = DecisionRegressor(problem, model=model, split="time", **QUICK)
    fitted.fit(x[:150], values[:150], **data).metadata_["note"] = ["é", 1]
    fitted.save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.predict(x), fitted.predict(x))
    np.testing.assert_array_equal(loaded.problem.weights, problem.weights)
    assert (loaded.trials_, loaded.metadata_) == (fitted.trials_, {"note": ["é", 1]})
    assert loaded.get_params() == fitted.get_params() | {"problem": loaded.problem}
    assert len({str(own.report(x[150:], values[150:], **data)) for own in (loaded, fitted)}) == 1
    with pytest.raises(ag.InputError, match="seen 150"):
        loaded.report(x, values, **data)
    with pytest.raises(ag.InputError, match="given capacity="):
        loaded.decide(x)


def test_an_oracle_is_left_out_and_asked_for(tmp_path):
    problem, x = Oracle(lambda c: 1.0 * (c < 0), 2, "min"), np.arange(20.0).reshape(10, 2) - 9.5
    fitted = DecisionRegressor(problem, known=True, **QUICK).fit(x, x)
    fitted.save(tmp_path / "model")
    with pytest.raises(ag.InputError, match=r"load\(path, problem="):
        load(tmp_path / "model")
    with pytest.raises(ag.InputError, match="sense min over shape"):
        load(tmp_path / "model", TopK(2, 1))
    np.testing.assert_array_equal(load(tmp_path / "model", problem).decide(x), x < 0)
    fitted.metadata_["x"] = x
    with pytest.raises(ag.InputError, match="metadata_ must hold"):
        fitted.save(tmp_path / "model")


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("model.children", lambda a: a * 0),  # a loop
        ("model.children", lambda a: a + 10**6),
        ("model.children", lambda a: a[:, :1]),
        ("model.features", lambda a: np.where(a < 0, a, 99)),
        ("model.roots", lambda a: a - 1),
        ("model.columns", lambda a: a + 1),
        ("model.thresholds", lambda a: a[:-1]),
        ("model.values", lambda a: a[:-1]),
        ("model.values", lambda a: a * np.nan),
        ("model.weights0", lambda a: a[1:]),
        ("model.multiplier", lambda a: a + 99),
        ("model.power", lambda a: a * 0),
        ("trees.center", lambda a: a[:1]),
        ("linear.mean", lambda a: a[1:]),
    ],
)
def test_a_damaged_file_is_refused_before_compiled_code_sees_it(name, damage, tmp_path):
    with reading_archive(STORED / "trees.argrad", "estimator", 1) as (header, arrays):
        arrays[name] = damage(arrays[name])
    write_archive(tmp_path / "model", "estimator", 1, header, arrays)
    with pytest.raises(ag.InputError, match="damaged"):
        load(tmp_path / "model")


@pytest.mark.parametrize("outputs", [1, 3])
def test_plain_arrays_predict_as_the_library_that_grew_the_trees(outputs):
    rng = np.random.default_rng(0)
    x = rng.integers(-3, 4, (300, 3)).astype(np.float32)
    y, new = np.sin(x[:, :outputs]) + 1, np.r_[x, x + np.float32(0.5)]  # on the thresholds too
    y[:, 2:] = 0  # which gives LightGBM trees of one leaf
    forest = RandomForestRegressor(3, random_state=0).fit(x, y.squeeze())
    settings = {"objective": lambda z, _: (z - y.squeeze(), np.ones_like(z)), "num_class": outputs}
    booster = lightgbm.train(settings | {"verbosity": -1, "num_threads": 1}, lightgbm.Dataset(x), 5)
    pairs = [
        (_forest.of_sklearn_trees(forest, 1 / 3), forest.predict(new)),
        (_forest.of_lightgbm(booster, 2), booster.predict(new, start_iteration=2, num_threads=1)),
    ]
    if outputs == 1:
        boosting = HistGradientBoostingRegressor(max_iter=5).fit(x, y[:, 0])
        after_four = list(boosting.staged_predict(new))[3]
        pairs.append((_sklearn_internals.of_histogram_boosting(boosting, 4), after_four))
    for ours, theirs in pairs:
        z = np.zeros((len(new), outputs))
        ours.checked(3, outputs).add_to(z, new)
        np.testing.assert_allclose(z.squeeze(), theirs, atol=1e-6)


def test_plain_arrays_send_blanks_where_boosting_does():
    rng = np.random.default_rng(0)
    x, is_blank = rng.standard_normal((600, 3), np.float32), rng.random((600, 2)) < 0.3
    masked = np.where(is_blank, np.nan, x[:, [0, 2]])
    y = 1.0 * ~(masked[:, 0] < 0) + 2 * (masked[:, 1] > 0) + 0.3 * is_blank[:, 0] + x[:, 1] / 3
    x = np.hstack([x, is_blank], dtype=np.float32)
    theirs = HistGradientBoostingRegressor(max_iter=25).fit(np.c_[x, masked], y)
    ours = next(_sklearn_internals.boosted_forests(x, y, None, 0, imputed=np.array([0, 2])))
    ours.checked(5, 1).add_to(z := np.zeros((600, 1)), x)
    np.testing.assert_allclose(z[:, 0], theirs.predict(np.c_[x, masked]), atol=1e-5)
    assert np.isfinite(ours.thresholds).all()


def test_boosting_falls_back_on_the_public_api_of_scikit_learn(monkeypatch):
    class Changed(HistGradientBoostingRegressor):
        def fit(self, *arguments):
            return self

    x = np.random.default_rng(0).uniform(-1, 1, (300, 2)).astype(np.float32)
    y, found = 3 + abs(x[:, 0]), []
    for booster in (HistGradientBoostingRegressor, Changed):
        monkeypatch.setattr(_sklearn_internals, "HistGradientBoostingRegressor", booster)
        _, forest = itertools.islice(_sklearn_internals.boosted_forests(x, y, None, 0), 2)
        forest.checked(2, 1).add_to(z := np.zeros((300, 1)), x)
        found.append(z[:, 0])
    assert 0 < abs(found[0] - found[1]).mean() < 0.02
    assert abs(found[1] - y).mean() < 0.02
