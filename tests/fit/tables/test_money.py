"""The commands' values, totals, scores and gains, against sums over the table itself."""

import json
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from commands import QUICK, run
from typer.testing import CliRunner

import argrad as ag
from argrad.cli import app

LONG = "past.csv -o m --instance day --item job --target profit"
MODEL = """Maximize
 obj: 0 a + 0 b + 0 c - 2 rent
Subject To
 oven: 2 a + 3 b + c - 6 rent <= 1
Bounds
 a <= 2
 b <= 2
 c <= 2
Binary
 rent
End
"""


@pytest.fixture
def table():
    """40 days, of which the first 30 are in past.csv. The column `margin` is the user's own."""
    rng = np.random.default_rng(0)
    days = pd.date_range("2024-01-01", periods=40).astype(str).repeat(3)
    found = pd.DataFrame({"day": days, "job": ["a", "b", "c"] * 40, "hours": [2, 3, 1] * 40})
    found["margin"] = rng.random(120)
    found["profit"] = 2 + 8 * found.margin + rng.normal(0, 0.5, 120)
    found["done"] = np.where(found.job == "b", np.nan, 1)
    found[:90].to_csv("past.csv", index=False)
    found[90:].drop(columns=["profit", "done"]).to_csv("new.csv", index=False)
    return found


def as_json(line):
    result = CliRunner().invoke(app, [*shlex.split(line), "--json"], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def test_decide_gives_values_totals_and_a_score_that_skips_blanks(table):
    run(f"fit {LONG} --problem knapsack --weight hours --capacity 4 --chosen done {QUICK}")
    new = table[90:].reset_index(drop=True)
    new.loc[:2, "profit"] = np.nan
    new[["day", "job", "profit"]][::-1].to_csv("later.csv", index=False)
    said = as_json("decide m new.csv -o out.csv --outcomes later.csv --margins --totals sums.xlsx")
    out, sums = pd.read_csv("out.csv"), pd.read_excel("sums.xlsx")
    assert list(out) == ["day", "job", "decision", "predicted", "margin_"]
    in_python = ag.fit.load("m").plan(new, margins=True)
    np.testing.assert_allclose(out[["predicted", "margin_"]].T, in_python[1:3], rtol=1e-7)
    for name, own in {
        "predicted": out.predicted,
        "actual": new.profit,
        "used_hours": new.hours,
    }.items():
        np.testing.assert_allclose(
            sums[name], (own * out.decision).to_numpy().reshape(10, 3).sum(1), 1e-6
        )
    rows = pd.DataFrame(said["tables"]["plans"]["rows"])
    pd.testing.assert_frame_equal(rows, sums, check_dtype=False)
    assert "The 9 whose outcomes are known" in said["tables"]["plans"]["reading"]
    assert "The fit saw 30 of them" in run("decide m past.csv -o out.csv")
    new.assign(profit="to come").to_csv("new.csv", index=False)
    assert "not scored" in run("decide m new.csv -o again.csv")
    assert pd.read_csv("again.csv").decision.equals(out.decision)


def test_the_least_total_keeps_the_sign_of_the_table(table):
    report = as_json(f"fit {LONG} --problem top-k --k 2 --sense min --chosen done {QUICK}")
    report, held = report["tables"]["report"], table[72:90]
    least = np.sort(held.profit.to_numpy().reshape(6, 3))[:, :2].sum() / 6
    assert report["best"] == pytest.approx(least)
    chosen = (held.profit * held.done).sum() / 6
    assert report["gains"][-1]["value"] == pytest.approx(chosen - report["objective"])
    assert " less per day" in report["headline"][1]
    assert report["features"][0]["feature"] == "margin"
    assert "done" not in [own["feature"] for own in report["features"]]
    run("decide m new.csv -o out.csv --margins")
    out = pd.read_csv("out.csv")
    assert abs(out.predicted - table.profit[90:].to_numpy()).max() < 2
    assert ((out.margin_ > 0) == out.decision).all()


def test_a_model_file_has_its_constraints_and_its_other_costs_in_the_totals(table):
    Path("plant.lp").write_text(MODEL)
    wide = table.pivot(index="day", columns="job", values=["profit", "margin"])
    wide.set_axis(map("_".join, wide.columns), axis=1).to_csv("past.csv")
    options = "--target 'profit_*' --problem plant.lp --keep-other-costs"
    run(f"fit past.csv -o m --instance day {options} {QUICK}")
    run("decide m past.csv -o out.csv --totals sums.csv")
    out, sums = pd.read_csv("out.csv"), pd.read_csv("sums.csv")
    w, rent = out[["decision_a", "decision_b", "decision_c"]].to_numpy(), out.decision_rent
    np.testing.assert_allclose(sums.used_oven, w @ [2, 3, 1] - 6 * rent, atol=1e-9)
    for name, values in {"predicted": out.filter(like="predicted"), "actual": wide.profit}.items():
        np.testing.assert_allclose(sums[name], np.vecdot(values.to_numpy(), w) - 2 * rent, 1e-6)


def test_past_outcomes_are_one_feature_and_orders_are_compared_with_those_made(table):
    options = "--problem newsvendor --underage 3 --overage 1 --capacity 20 --known-after 1"
    report = as_json(f"fit {LONG} {options} --chosen hours --ignore done {QUICK}")["tables"][
        "report"
    ]
    names = {own["feature"] for own in report["features"]}
    assert names == {"margin", "day", "job", "earlier profit"}
    excess = (table.hours - table.profit)[72:90]
    cost = np.maximum(excess, -3 * excess).sum() / 6
    assert report["objective"] + report["gains"][-1]["value"] == pytest.approx(cost)
    run("decide m new.csv -o out.csv --totals sums.csv")
    orders = pd.read_csv("out.csv").groupby("day").decision.sum()
    np.testing.assert_allclose(pd.read_csv("sums.csv").used_capacity, orders)
