"""`argrad backtest`. `python -m benchmarks.verdicts --command backtest` runs many more tables."""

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

pytestmark = pytest.mark.slow

IDS = "--instance day --item job --target profit"
TOP = f"{IDS} --problem top-k --k 2"
SHOP = """Maximize
 obj: - 3 x + 10 u + 10 v
Subject To
 j0: u <= 20
 j1: v <= 20
 stock: u + v - x <= 0
End
"""


def jobs(days=60, count=5, seed=0):
    rng = np.random.default_rng(seed)
    ids = [pd.date_range("2024-01-01", periods=days), [f"j{i}" for i in range(count)]]
    table = pd.MultiIndex.from_product(ids, names=["day", "job"]).to_frame(index=False)
    size, luck = rng.random((2, len(table)))
    return table.assign(size=size, profit=20 + 10 * size + 6 * luck)


def backtest(table, options):
    """The rows of the periods, and those of the verdict by model."""
    table.to_csv("past.csv", index=False)
    words = shlex.split(f"backtest past.csv {options} {QUICK} --json")
    tables = json.loads(CliRunner().invoke(app, words, catch_exceptions=False).stdout)["tables"]
    return tables["periods"]["rows"], {row["model"]: row for row in tables["report"]["rows"]}


def test_a_period_is_a_fit_on_the_days_before_it_and_the_verdict_is_on_all_periods():
    table, gains, regrets = jobs(), [], []
    periods, verdict = backtest(table, f"{TOP} --initial 36 --origins 2")
    for period, start in zip(periods, (36, 48), strict=True):
        before, during = table[: 5 * start], table[5 * start : 5 * (start + 12)]
        before.to_csv("before.csv", index=False)
        during.drop(columns="profit").to_csv("during.csv", index=False)
        run(f"fit before.csv -o m {TOP} {QUICK} --test-fraction 0")
        run("decide m during.csv -o plan.csv")
        ours = during.profit.to_numpy() @ pd.read_csv("plan.csv").decision
        usual = before.groupby("job").profit.mean().nlargest(2).index
        best = during.groupby("day").profit.nlargest(2).sum()
        gains.append((ours - during.profit[during.job.isin(usual)].sum()) / 12)
        regrets.append((best - ours, best))
        assert period["from"] == str(during.day.min().date())
        assert (period["fitted on"], period["tested on"]) == (start, 12)
    assert [period["mean costs"] for period in periods] == pytest.approx(gains)
    assert verdict["this model"]["regret"] == pytest.approx(np.divide(*np.sum(regrets, axis=0)))
    assert verdict["mean costs"]["this model is"] == "better"


def wide(table):
    table = table.pivot(index="day", columns="job")
    return table.set_axis(list(map("_".join, table.columns)), axis=1).reset_index()


KINDS = {
    "wide": (wide, "--instance day --target 'profit_*' --problem top-k --k 2"),
    "ragged": (
        lambda t: t.assign(job=t.index)[t.index % 7 > 0],
        f"{IDS} --problem knapsack --weight size --capacity 1",
    ),
    "blank outcomes": (lambda t: t.assign(profit=t.profit.mask(t.index % 3 == 0)), TOP),
    "known after": (lambda t: t, f"{TOP} --known-after 2"),
    "newsvendor": (lambda t: t, f"{IDS} --problem newsvendor --underage 9 --overage 1"),
    "now": (lambda t: t[t.job < "j2"], f"{IDS} --problem shop.lp --now x"),
}


@pytest.mark.parametrize("kind", KINDS)
def test_nothing_after_an_origin_changes_what_came_before_it(kind):
    shaped, options = KINDS[kind]
    Path("shop.lp").write_text(SHOP)
    table, other = shaped(jobs(30)), shaped(jobs(40, seed=1).eval("profit = 1000 * profit ** 2"))
    other = other[other.day > table.day.max()].assign(tax=lambda t: t.index % 4)
    if "job" in other and kind != "now":
        other["job"] = other.job.replace("j3", "newcomer")
    (alone,), _ = backtest(table, f"{options} --initial 20 --every 10")
    (first, second), _ = backtest(pd.concat([other, table]), f"{options} --initial 20 --every 10")
    assert first == alone
    assert any(list(alone.values())[4:7])
    assert second["from"] == "2024-01-31"


def test_a_random_walk_is_never_better():
    for seed in range(3):
        walks = np.random.default_rng(seed).normal(size=(2, 120, 5)).cumsum(axis=1).reshape(2, -1)
        table = jobs(120).assign(size=walks[0], profit=100 + walks[1])
        periods, verdict = backtest(table, f"{TOP} --origins 3")
        assert "better" not in [row["this model is"] for row in verdict.values()]
        assert periods[0]["fitted on"] < 60  # a gap


def test_training_has_no_outcome_that_is_still_out_and_none_before_the_window():
    periods, _ = backtest(jobs(), f"{TOP} --origins 1 --known-after 4")
    assert periods[0]["fitted on"] == 27
    periods, _ = backtest(jobs(61), f"{TOP} --every 15 --window 12")
    assert [(x["fitted on"], x["tested on"]) for x in periods] == [(12, 15), (12, 16)]


def test_if_one_period_has_blank_outcomes_the_whole_is_an_estimate():
    table = jobs()
    periods, verdict = backtest(table.assign(profit=table.profit[:-1]), f"{TOP} --origins 2")
    best = table[150:].groupby("day").profit.nlargest(2).sum() / 30
    ours, usual = (verdict[x]["estimated value"] for x in ("this model", "mean costs"))
    assert 0.97 * best < ours < best
    assert ours - usual == pytest.approx(np.mean([x["mean costs"] for x in periods]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (f"{TOP} --origins 2 --every 5", "Pass one"),
        (f"{TOP} --origins 16", "leaves 15 periods"),
        (f"{TOP} --initial 70", "leaves 0 periods"),
        (f"{TOP} --initial 3", "At the origin 2024-01-04: .* leaves 3 to train on"),
        (f"{TOP} --split random", "order in time.*--split random"),
        (f"{TOP} --feature revenue", "At the origin 2024-01-31: 'revenue' gives.*--ignore revenue"),
    ],
)
def test_a_fault_names_its_remedy(options, message):
    jobs().eval("revenue = 2 * profit").to_csv("past.csv", index=False)
    with pytest.raises(ag.InputError, match=message):
        run(f"backtest past.csv {options} --model linear --method squared_error")
