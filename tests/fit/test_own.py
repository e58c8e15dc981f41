"""The user's own regressor, whose own predictions are the expected values."""

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMRegressor
from sklearn import ensemble
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression, LogisticRegression, PoissonRegressor, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeRegressor
from sklearn.utils import get_tags

import argrad as ag
from argrad.fit import DecisionRegressor, load
from argrad.problems import TopK

QUICK = {"epochs": 1, "validation_fraction": 0.6}
RNG = np.random.default_rng(0)
X = RNG.standard_normal((60, 3))
X = ((X - X.mean(axis=0)) / X.std(axis=0)).astype(np.float32)
VALUES = 5 + abs(X) + 0.3 * RNG.standard_normal(X.shape)


@pytest.mark.parametrize(
    "regressor",
    [
        Ridge(3),
        DecisionTreeRegressor(max_depth=2, random_state=0),
        ensemble.ExtraTreesRegressor(3, min_samples_leaf=5, random_state=0),
        ensemble.GradientBoostingRegressor(n_estimators=3, max_depth=1),
        ensemble.HistGradientBoostingRegressor(max_iter=3),
        LGBMRegressor(n_estimators=3, n_jobs=1, verbosity=-1),
        GridSearchCV(Ridge(), {"alpha": [1, 1e4]}, cv=2),
    ],
)
def test_lines_and_trees_are_saved_as_plain_arrays(regressor, tmp_path):
    DecisionRegressor(TopK(3, 1), model=regressor, **QUICK).fit(X, VALUES).save(tmp_path / "model")
    model = load(tmp_path / "model")
    if not get_tags(regressor).target_tags.multi_output:
        expected = np.column_stack([clone(regressor).fit(X, y).predict(X) for y in VALUES.T])
    else:
        expected = clone(regressor).fit(X, VALUES).predict(X)
    np.testing.assert_allclose(model.predict(X), expected, rtol=1e-5)
    assert model.summary_ == type(regressor).__name__
    assert not hasattr(regressor, "n_features_in_")


@pytest.mark.parametrize("regressor", [KNeighborsRegressor(), PoissonRegressor(alpha=0)])
def test_any_other_predicts_and_is_refused_at_save(regressor, tmp_path):
    y = VALUES + 3 * np.maximum(X, 0)
    model = DecisionRegressor(TopK(3, 1), model=regressor, **QUICK).fit(X, y)
    expected = np.column_stack([clone(regressor).fit(X, own).predict(X) for own in y.T])
    np.testing.assert_allclose(model.predict(X), expected, rtol=1e-3)
    with pytest.raises(ag.InputError, match=f"{type(regressor).__name__} is code"):
        model.save(tmp_path / "model")
    assert not list(tmp_path.iterdir())


def test_a_pipeline_gets_the_observed_rows_of_the_table_without_the_target():
    table = pd.DataFrame({"day": np.arange(60) // 5, "kind": np.resize([*"abc"], 60), "a": X[:, 0]})
    table["profit"] = np.where(X[:, 1] > 1, np.nan, VALUES[:, 0] + (table.kind == "b"))
    columns = make_column_transformer((OneHotEncoder(), ["kind"]), remainder="passthrough")
    pipeline, features = make_pipeline(columns, Ridge()), table.drop(columns="profit")
    model = DecisionRegressor(TopK(k=2), model=pipeline, **QUICK).fit(table, "profit", groups="day")
    expected = clone(pipeline).fit(features[table.profit.notna()], table.profit.dropna())
    np.testing.assert_allclose(model.predict(features.iloc[:, ::-1]), expected.predict(features))


@pytest.mark.slow
def test_in_a_list_regressors_compete_with_the_built_in_candidates(tmp_path):
    x = np.random.default_rng(0).uniform(-1, 1, (60, 3, 1))
    values = 2 + np.cos(20 * x[..., 0])
    own = [
        "linear",
        LinearRegression(),
        DecisionTreeRegressor(),
        DecisionTreeRegressor(max_depth=1),
    ]
    model = DecisionRegressor(TopK(3, 1), model=own, **QUICK).fit(x, values)
    assert model.summary_ == "DecisionTreeRegressor"
    assert {"ridge", "DecisionTreeRegressor 2"} <= {trial.name for trial in model.trials_}
    model.save(tmp_path / "model")
    assert load(tmp_path / "model").model == "auto"


@pytest.mark.parametrize(
    ("settings", "weights", "message"),
    [
        ({"model": Ridge}, None, "or a scikit-learn regressor"),
        ({"model": LogisticRegression()}, None, "or a scikit-learn regressor"),
        ({"model": []}, None, "or a scikit-learn regressor"),
        ({"model": Ridge(), "method": "spo+"}, None, "cannot be trained through the solver"),
        ({"model": KNeighborsRegressor()}, np.arange(60) + 1, "takes no sample_weight"),
    ],
)
def test_what_cannot_be_used_is_named(settings, weights, message):
    with pytest.raises(ag.InputError, match=message):
        DecisionRegressor(TopK(3, 1), **settings, **QUICK).fit(X, VALUES, weights)
