import runpy
from pathlib import Path

import numpy as np
import pytest
import torch

import argrad as ag
from argrad.argmin import qp_info, unrolled_qp
from argrad.studies import _timing
from argrad.studies import argmin as study


def test_the_study_has_19_active_bounds_and_unrolls_what_the_library_does():
    Q, q, _ = study.box_qp(0)
    active = qp_info(Q, q, lower=0, upper=1).active
    assert (active.lower | active.upper).sum() == 19
    jacobian = torch.func.jacrev(lambda q: unrolled_qp(Q, q, lower=0, upper=1, steps=20))
    np.testing.assert_allclose(study.unrolled(Q, q, 20), jacobian(torch.tensor(q)), atol=1e-12)


def test_all_three_methods_agree_at_their_best_and_few_steps_do_not(monkeypatch):
    monkeypatch.setattr(_timing, "LEAST_SECONDS", 0.002)
    errors = {(row.method, row.steps or row.h): row.error for row in study.run(1).rows}
    assert errors["implicit", None] < 1e-13
    assert errors["differences", 1e-6] < 1e-8
    assert errors["unrolled", 500] < 1e-8 < 0.1 < errors["unrolled", 5]


@pytest.mark.slow
def test_the_battery_example_beats_least_squares_end_to_end():
    regrets = runpy.run_path(str(Path(__file__).parents[2] / "examples/battery_qp.py"))["regrets"]
    assert all(regret.min() > -1e-3 for regret in regrets.values())
    ours, baseline = regrets["linear, end to end"], regrets["linear, least squares"]
    assert ag.stats.paired_difference(ours, baseline).high < 0
