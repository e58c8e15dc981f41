import runpy
from pathlib import Path

import numpy as np
import public_data
import pytest
import torch
from scipy import optimize, stats

import argrad as ag

pytestmark = pytest.mark.slow

QUICK = {"model": "linear", "method": "squared_error", "n_scenarios": 10}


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


def test_the_restaurants_orders_fit_the_fridge_and_beat_scaled_ones():
    public_data.folder("yaz")
    own = example("restaurant_fridge")
    model, days = own["fit"](**QUICK), own["features"][573:]
    orders = model.decide(days)
    assert not (orders % 1).any(axis=None)
    assert (orders @ own["LITRES"]).max() == pytest.approx(48)
    assert ag.stats.paired_difference(*own["costs"](model)).high < 0


def test_staffing_on_scenarios_costs_less_than_on_a_point_forecast():
    own = example("staffing")
    model, days, workload = own["fit"](**QUICK), own["days"][-50:], own["workload"][-50:]
    staff = model.decide(days).to_numpy()
    missing = np.maximum(workload.to_numpy() - staff @ own["on_duty"].T, 0)
    cost = 20 * staff @ [8, 8, 8, 4, 4] + (120 * missing + 480 * np.maximum(missing - 1, 0)).sum(1)
    objectives = model.report(days, workload).objectives
    assert objectives["this model"] == pytest.approx(cost.mean())
    assert cost.mean() < min(objectives["point forecast"], objectives["sample average"])
