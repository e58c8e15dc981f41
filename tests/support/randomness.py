"""Seeded streams, and checks of what they draw."""

import jax
import numpy as np
import torch
from scipy import stats


def seeded(framework, seed=0):
    if framework == "torch":
        return torch.Generator().manual_seed(seed)
    return jax.random.key(seed) if framework == "jax" else np.random.default_rng(seed)


def counts(index, size):
    return np.bincount(index.ravel(), minlength=size)


def assert_frequencies(found, chances):
    """By a chi-squared test. What has no chance is never drawn."""
    chances = np.asarray(chances)
    possible = chances > 0
    assert not found[~possible].any()
    assert stats.chisquare(found[possible], found.sum() * chances[possible]).pvalue > 1e-4
