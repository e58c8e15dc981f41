import runpy
from pathlib import Path

import numpy as np
import torch
from typer.testing import CliRunner

import argrad as ag
from argrad.argmin import qp_info, unrolled_qp
from argrad.cli import app
from argrad.studies import argmin as study


def test_the_study_has_19_active_bounds_and_unrolls_what_the_library_does():
    Q, q, _ = study.box_qp(0)
    active = qp_info(Q, q, lower=0, upper=1).active
    assert (active.lower | active.upper).sum() == 19
    jacobian = torch.func.jacrev(lambda q: unrolled_qp(Q, q, lower=0, upper=1, steps=20))
    np.testing.assert_allclose(study.unrolled(Q, q, 20), jacobian(torch.tensor(q)), atol=1e-12)


def test_all_three_methods_agree_at_their_best_and_few_steps_do_not():
    errors = {row[:2]: row[2] for row in study.run(1).rows}
    assert errors["implicit", ""] < 1e-13
    assert errors["differences", "h = 1e-06"] < 1e-8
    assert errors["unrolled", "500 steps"] < 1e-8 < 0.1 < errors["unrolled", "5 steps"]


def test_the_command_prints_the_table_and_writes_the_figure(tmp_path):
    result = CliRunner().invoke(app, ["study", "argmin", "--figure", str(tmp_path / "a.png")])
    assert "500 steps" in result.stdout
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")


def test_the_battery_example_beats_least_squares_end_to_end():
    regrets = runpy.run_path(str(Path(__file__).parents[2] / "examples/battery_qp.py"))["regrets"]
    assert all(regret.min() > -1e-3 for regret in regrets.values())
    ours, baseline = regrets["linear, end to end"], regrets["linear, least squares"]
    assert ag.stats.paired_difference(ours, baseline).high < 0
