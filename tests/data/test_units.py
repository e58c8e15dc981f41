import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import torch

from argrad.data import normalize_costs


@pytest.mark.parametrize("kind", [np.asarray, torch.tensor, jnp.asarray, pd.DataFrame])
@pytest.mark.parametrize("unit", [2.0**-100, 1, 2.0**125])
def test_the_finite_costs_get_a_mean_magnitude_of_one(kind, unit):
    costs = kind(np.array([[-1, 2], [3, np.inf]], np.float32) * np.float32(unit))
    found = normalize_costs(costs)
    assert (type(found), np.asarray(found).dtype) == (type(costs), np.float32)
    assert np.asarray(found).tolist() == [[-0.5, 1], [1.5, np.inf]]


@pytest.mark.parametrize("costs", [[], [0, 0], [0, np.inf]])
def test_costs_with_no_scale_stay_as_they_are(costs):
    assert normalize_costs(costs).tolist() == costs
