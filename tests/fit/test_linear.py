import numpy as np
import pytest

import argrad as ag
from argrad.fit.linear import LinearModel, train

PROBLEM = ag.problems.TopK(6, 0)


@pytest.mark.parametrize(
    "method",
    [
        ag.layers.DBB(PROBLEM),
        ag.layers.Perturbed(PROBLEM),
        ag.losses.SPOPlus(PROBLEM),
        ag.losses.FenchelYoung(ag.layers.Perturbed(PROBLEM)),
    ],
)
def test_any_layer_or_loss_trains_a_linear_model_with_data_for_each_instance(method):
    rng = np.random.default_rng(0)
    x, k = rng.standard_normal((200, 3)), rng.integers(1, 4, 200)
    values = 5 + x @ rng.standard_normal((3, 6))
    dataset, start = ag.data.DecisionDataset(PROBLEM, x, values, k=k), rng.standard_normal((4, 6))
    before, after = (
        ag.metrics.normalized_regret(PROBLEM, model.predict(x), values, k=k)
        for model in (
            LinearModel(start),
            train(LinearModel(start), method, dataset, 20, rng, step=0.1),
        )
    )
    assert after < before / 10
