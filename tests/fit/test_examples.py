import json
import runpy
import subprocess
import sys
from pathlib import Path

import public_data
import pytest

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_on_the_energy_data_it_beats_every_baseline():
    public_data.folder("icon_energy")
    model, test, features, values = map(
        runpy.run_path(str(EXAMPLES / "energy_knapsack.py"), run_name="__main__").get,
        ("model", "test", "features", "values"),
    )
    ours, *baselines = model.report(features[test], values[test]).regrets.values()
    assert ours < 0.95 * min(baselines)


def test_in_los_angeles_no_model_strays_far_from_the_usual_route():
    public_data.folder("uber_la")
    example = runpy.run_path(str(EXAMPLES / "la_routes.py"))
    problem, regrets = example["problem"], example["report"].regrets
    before, after = example["seconds"][:735], example["seconds"][735:]
    usual = (after @ problem.solve(before.mean(0))).sum() / (after * problem.solve(after)).sum() - 1
    assert regrets["mean costs"] == pytest.approx(usual)
    assert max(regrets.values()) < 1.5 * usual


def test_nothing_is_claimed_of_stocks_that_enter_over_time(tmp_path):
    public_data.folder("stocks")
    quick = ["--json", "--origins", "2", "--model", "linear", "--method", "squared_error"]
    command = [sys.executable, EXAMPLES / "stocks_backtest.py", *quick]
    done = subprocess.run(command, cwd=tmp_path, stdout=subprocess.PIPE, check=True)
    periods, report = json.loads(done.stdout)["tables"].values()
    assert [row["from"] for row in periods["rows"]] == ["2004-02", "2011-03"]
    assert "better" not in [row["this model is"] for row in report["rows"]]
    assert report["reading"] in (tmp_path / "stocks.html").read_text()
    first = next(x for x in (tmp_path / "stocks.csv").read_text().splitlines() if ",FB," in x)
    assert first.startswith("2012-06,FB,,,")  # it was listed in May
