import runpy
from pathlib import Path

import numpy as np
import public_data
import pytest
import torch
from scipy import optimize, stats

import argrad as ag

pytestmark = pytest.mark.slow


def example(name):
    return runpy.run_path(str(Path(__file__).parents[3] / f"examples/{name}.py"))


def test_the_schedule_is_optimal_and_has_its_gradient_where_ramps_bind():
    schedule = example("generator_schedule")["schedule"]
    mean, deviation = 1.7 + 0.05 * np.sin(np.arange(24)), np.linspace(0.03, 0.15, 24)
    mean[9:15] += 0.7

    def expected_cost(z):
        score = (z - mean) / deviation
        short = deviation * (stats.norm.pdf(score) - score * stats.norm.sf(score))
        return (50.5 * short + 0.5 * (z - mean) + (z - mean) ** 2 / 2).sum()

    ramps = optimize.LinearConstraint(np.diff(np.eye(24), axis=0), -0.4, 0.4)
    best = optimize.minimize(expected_cost, mean, constraints=ramps, tol=1e-12).x
    assert abs(np.diff(best)).max() == pytest.approx(0.4)
    forecast = [torch.tensor(x, requires_grad=True) for x in (mean, deviation)]
    np.testing.assert_allclose(schedule(*forecast).detach(), best, atol=1e-3)
    assert torch.autograd.gradcheck(schedule, forecast, atol=1e-3, fast_mode=True)


def test_on_pjm_load_training_end_to_end_beats_gaussian_errors():
    public_data.folder("pjm_load")
    *baselines, ours = example("generator_schedule")["compare"](epochs=4).values()
    assert all(ag.stats.paired_difference(ours, theirs).high < 0 for theirs in baselines)
