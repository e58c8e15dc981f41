"""`argrad fit` and `argrad decide`. Targets have no noise, so the decisions must be the optima."""

import itertools
import os
import re
import subprocess
import sys
from pathlib import Path

import cases
import numpy as np
import pandas as pd
import pytest
from commands import QUICK, run

import argrad as ag
from argrad._tables.cells import Spelling
from argrad.fit.tables.fit import Fitting
from argrad.fit.tables.past import Columns
from argrad.fit.tables.problems import Recipe
from argrad.fit.tables.read import read

JOBS, HOURS, DAYS = ["007", "012", "a", "b"], np.array([3, 5, 4, 2]), 40
LONG = "past.csv --instance day --item job --target profit"
PACK = "--problem knapsack --weight hours --capacity 8"
WIDE = "wide.csv --instance day --target profit_*"
ROADS = "roads.csv --instance trip --item from --item to --target minutes"
ARCS = [("depot", "m"), ("m", "z"), ("depot", "n"), ("n", "z"), ("m", "n")]
PLANT = """Maximize
 obj: 0 a + 0 b - 2.5 extra
Subject To
 room: 4 a + 2 b - 2 extra <= 4
Binary
 a b extra
End
"""
KITCHEN = """Maximize
 obj: 10 sold_fish + 10 sold_lamb - 3 order_fish - 3 order_lamb
Subject To
 fish: sold_fish <= 20
 lamb: sold_lamb <= 20
 stock_fish: sold_fish - order_fish <= 0
 stock_lamb: sold_lamb - order_lamb <= 0
End
"""


@pytest.fixture(autouse=True)
def files(in_a_folder_with_one_thread):
    rng = np.random.default_rng(0)
    days = pd.date_range("2024-03-01", periods=DAYS).strftime("%Y-%m-%d")
    past = pd.DataFrame(itertools.product(days, JOBS), columns=["day", "job"])
    past["hours"], past["demand"] = np.tile(HOURS, DAYS), rng.random(len(past))
    past["weather"] = np.repeat(rng.choice(["rain", "sun"], DAYS), 4)
    past["profit"] = 1 + 6 * past.demand + (past.weather == "sun")
    past.to_csv("past.csv", index=False)
    past.drop(columns="profit").to_csv("tomorrow.csv", index=False)
    wide = pd.DataFrame({"day": days, "u": rng.random(DAYS), "v": rng.random(DAYS)})
    wide = wide.assign(profit_b=1 + 4 * wide.u, profit_a=1 + 4 * wide.v)
    wide.to_csv("wide.csv", index=False)
    roads = pd.DataFrame(
        [(t, *arc) for t in range(DAYS) for arc in ARCS], columns=["trip", "from", "to"]
    )
    roads["jam"], roads["destination"] = rng.random(len(roads)), np.where(roads.trip % 3, "z", "n")
    roads.assign(minutes=1 + 9 * roads.jam).to_csv("roads.csv", index=False)
    Path("plant.lp").write_text(PLANT)


def load(name):
    return pd.read_csv(name, dtype={"job": str})


def decisions(line):
    run(f"fit {line} -o m {QUICK}")
    run(f"decide m {line.split()[0]} -o out.csv")
    return load("out.csv")


def prepared(name="past.csv", **columns):
    columns = {"target": ["profit"], "instance": ["day"], "item": ["job"]} | columns
    return read(Path(name), Columns(**columns), Recipe("top-k", k="2"), Spelling())


@pytest.mark.slow
def test_the_commands_in_the_docs_run(monkeypatch):
    quick = {"epochs": 2, "validation_fraction": 0.6, "n_scenarios": 5}  # one short fold
    for name, value in quick.items():
        monkeypatch.setitem(ag.fit.DecisionRegressor.__init__.__kwdefaults__, name, value)
    rng = np.random.default_rng(0)
    for name, target in {"past": "profit", "wide": "profit_", "roads": "minutes"}.items():
        table = load(f"{name}.csv")
        table[table.filter(like=target).columns] *= rng.uniform(
            0.8, 1.2, table.filter(like=target).shape
        )
        table.to_csv(f"{name}.csv", index=False)
    sales = load("past.csv").query("job > '1'").replace({"a": "fish", "b": "lamb"})
    sales = sales.assign(date=sales.day, product=sales.job, demand=(10 * sales.profit).round())
    sales[["date", "product", "weather", "demand"]].to_csv("sales.csv", index=False)
    Path("kitchen.lp").write_text(KITCHEN)
    load("wide.csv").to_excel("wide.xlsx", index=False)
    page = (Path(__file__).parents[3] / "docs/tables.md").read_text()
    blocks = "".join(re.findall(r"^```sh\n(.*?)^```", page, re.DOTALL | re.MULTILINE))
    said = [run(x.removeprefix("argrad")) for x in blocks.replace("\\\n", "").splitlines()]
    assert len(said) == 13
    assert re.search("8 instances are held out, the latest.*least squares.*mean costs", said[0])
    assert Path("report.png").read_bytes().startswith(b"\x89PNG")
    plan = pd.read_excel("plan.xlsx", dtype=str)
    assert plan[["day", "job"]].equals(load("tomorrow.csv")[["day", "job"]])


def test_a_knapsack_with_data_for_each_instance_and_rows_in_any_order():
    past = load("past.csv")
    past["room"], past["kg"] = np.repeat(5 + np.arange(DAYS) % 5, 4), 1 + np.arange(len(past)) % 3
    past.sample(frac=1, random_state=0).to_csv("past.csv", index=False)
    got = decisions(f"{LONG} {PACK} --weight kg --capacity room --sample-weight room")
    assert got[["day", "job"]].equals(load("past.csv")[["day", "job"]])
    for _, day in past.merge(got).groupby("day"):
        every = cases.packings(day[["hours", "kg"]].to_numpy().T, [8, day.room.iloc[0]])
        assert day.decision.tolist() == cases.best(every, day.profit.to_numpy(), "max").tolist()


def test_a_path_to_each_instances_own_sink():
    got = decisions(f"{ROADS} --problem shortest-path --source Depot --sink destination")
    for _, trip in load("roads.csv").merge(got).groupby("trip"):
        every = cases.simple_paths(ARCS, "depot", trip.destination.iloc[0])
        assert trip.decision.tolist() == cases.best(every, trip.minutes.to_numpy()).tolist()


def test_a_spanning_tree_of_the_most_value():
    got = decisions(f"{ROADS} --problem spanning-tree --sense max").decision.to_numpy()
    triangles = ([1, 0, 1, 0, 1], [0, 1, 0, 1, 1])
    trees = np.array([x for x in cases.subsets(5) if x.sum() == 3 and list(x) not in triangles])
    minutes = load("roads.csv").minutes.to_numpy().reshape(-1, 5)
    np.testing.assert_array_equal(got.reshape(-1, 5), cases.best(trees, minutes, "max"))


def test_an_assignment_from_a_wide_table_without_ids():
    rng = np.random.default_rng(1)
    x = rng.random((DAYS, 2))
    costs, pairs = x @ rng.normal(size=(2, 6)), [f"{a}_{b}" for a in ("10", "9") for b in "zyx"]
    table = pd.DataFrame(np.c_[x, costs], columns=["u", "v", *(f"t_{p}" for p in pairs)])
    table.to_csv("pairs.csv", index=False)
    got = decisions("pairs.csv --target t_*_* --problem assignment")
    assert got.row.tolist() == list(range(2, DAYS + 2))
    wanted = cases.best(cases.matchings(2, 3), costs.reshape(-1, 2, 3)).reshape(-1, 6)
    np.testing.assert_array_equal(got[[f"decision_{p}" for p in pairs]], wanted)


def test_listed_weights_follow_the_columns():
    got = decisions(f"{WIDE} --problem knapsack --weight 2,9 --capacity 5")
    assert (got.decision_b.min(), got.decision_a.max()) == (1, 0)


@pytest.mark.slow
@pytest.mark.parametrize("layout", ["wide", "long"])
def test_a_model_file_whose_other_variable_keeps_its_cost(layout):
    table, names = load("wide.csv"), ["a", "b", "extra"]
    costs = np.c_[table.profit_a, table.profit_b, np.full(DAYS, -2.5)]
    options = "--problem plant.lp --keep-other-costs"
    if layout == "wide":
        got = decisions(f"{WIDE} {options}")[[f"decision_{name}" for name in names]]
    else:
        table = table.rename(columns={"u": "B", "v": "A"}).melt("day", ["B", "A"], "job", "x")
        table.assign(profit=1 + 4 * table.x).to_csv("past.csv", index=False)
        got = decisions(f"{LONG} {options}")
        got = got.pivot(index="day", columns="job", values="decision")[["A", "B", "extra"]]
    wanted = cases.best(cases.packings([4, 2, -2], 4), costs, "max")
    assert 0 < wanted[:, 2].sum() < DAYS
    np.testing.assert_array_equal(got, wanted)


def test_learning_from_the_decisions_that_were_made():
    past = load("past.csv")
    chosen = past.groupby("day").demand.rank() > 2
    past["profit"] = chosen.map({True: "Yes", False: "no"})
    past.to_csv("past.csv", index=False)
    got = decisions(f"{LONG.replace('target', 'chosen')} --problem top-k --k 2 --feature demand")
    assert got.decision.tolist() == chosen.astype(int).tolist()


def test_format_order_and_spelling_change_nothing():
    clean, past = prepared(), load("past.csv").sample(frac=1, random_state=0)
    past["day"] = pd.to_datetime(past.day)
    past.to_parquet("past.parquet")
    past["weather"] = past.weather.where(past.demand < 0.5, past.weather.str.upper())
    past = past.rename(columns=str.title).iloc[:, ::-1]
    past.to_csv("local.csv", sep=";", decimal=",", date_format="%d/%m/%Y")
    for name in ("past.parquet", "local.csv"):
        np.testing.assert_array_equal(prepared(name).inputs.frame, clean.inputs.frame)
        np.testing.assert_array_equal(prepared(name).labels, clean.labels)


@pytest.mark.slow
@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-8-sig"])
def test_both_commands_take_a_table_from_excel_and_answer_in_kind(encoding):
    past = load("past.csv").replace("a", "Crème")
    past.to_csv("past.csv", sep=";", decimal=",", encoding=encoding, index=False)
    run(f"fit {LONG} {PACK} -o m {QUICK}")
    run("decide m past.csv -o out.csv")
    assert Path("out.csv").read_bytes().startswith("day;job;decision".encode(encoding))
    got = pd.read_csv("out.csv", sep=";", encoding=encoding, dtype={"job": str})
    best = cases.best(cases.packings(HOURS, 8), past.profit.to_numpy().reshape(DAYS, 4), "max")
    assert (got.job.tolist(), got.decision.tolist()) == (past.job.tolist(), best.ravel().tolist())


def test_an_accent_may_be_stored_with_its_letter_or_apart():
    past = load("past.csv").replace("b", "b\u00e9")
    past.to_csv("past.csv", index=False)
    past.loc[3, "job"] = "be\u0301"
    clean = prepared()
    past.to_csv("past.csv", index=False)
    assert prepared().inputs.frame.equals(clean.inputs.frame)


def test_nothing_leaks_from_ids_targets_or_held_out_rows():
    past = load("past.csv")
    past["day"], past["w"] = np.repeat(np.arange(DAYS), 4), np.repeat(1 + np.arange(DAYS), 4)
    past["shop"], past["remark"] = [f"s{i % 30}" for i in past.index], "r" + past.day.astype(str)
    past.to_csv("past.csv", index=False)

    def trained():
        past = prepared(time="day", sample_weight="w", known=["*"])
        training, held, _ = past.held_out(0.25, 0)
        assert held.tolist() == list(range(30, 40))
        fitting = Fitting(past, model="linear", method="squared_error").train(training)
        return past, fitting.estimator

    before, model = trained()
    assert list(model.feature_names_in_) == ["demand", "hours", "shop", "weather", "job"]
    np.testing.assert_array_equal(before.labels, past.profit)
    np.testing.assert_array_equal(before.weights, 1 + np.arange(DAYS))

    changed = past.copy()
    changed.loc[past.day >= 30, ["profit", "weather"]] = [1e6, "snow"]
    changed.to_csv("past.csv", index=False)
    ids = {"groups": past.day, "items": past.job}
    np.testing.assert_array_equal(trained()[1].predict(past, **ids), model.predict(past, **ids))


def test_one_moment_is_never_on_both_sides_of_the_split():
    load("past.csv").assign(week=np.arange(4 * DAYS) // 28).to_csv("past.csv", index=False)
    assert prepared(time="week").held_out(0.25, 0)[1].tolist() == list(range(28, 40))


@pytest.mark.slow
def test_the_report_names_columns_and_leaves_out_copies():
    past = load("past.csv")
    past["hours"] = np.random.default_rng(1).lognormal(0, 2, len(past))
    past["profit"] = past.hours * (past.demand - 0.5)
    past.to_csv("past.csv", index=False)
    said = run(f"fit {LONG} --problem top-k --k 2 -o m --method squared_error --known '*'")
    assert "cost / feature 'hours'" in said
    pd.concat([load("wide.csv")[:3]] * 10).drop(columns="day").to_csv("wide.csv", index=False)
    said = run(f"fit wide.csv --target profit_* --problem top-k --k 1 -o m {QUICK}")
    assert "27 instances repeat another" in said
    assert "no report" in said


@pytest.mark.slow
def test_a_new_table_is_checked_against_the_model():
    run(f"fit {LONG} {PACK} -o m {QUICK}")
    new = load("tomorrow.csv")[:4]
    new.assign(weather="snow").to_csv("new.csv", index=False)
    assert "first in row 2: 'snow'" in run("decide m new.csv -o out.csv")
    for changed, message in [
        (new.drop(columns="demand"), "no column 'demand'"),
        (new.assign(hours=[1, 1, -1, 1]), "row 4: column 'hours' holds -1"),
    ]:
        changed.to_csv("new.csv", index=False)
        with pytest.raises(ag.InputError, match=message):
            run("decide m new.csv -o out.csv")
    for output in ("m", "./new.csv"):
        with pytest.raises(ag.InputError, match="would overwrite"):
            run(f"decide m new.csv -o {output}")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: pd.concat([t, t[2:3]]), "row 162: day '2024-03-01', job 'a' is in row 4 too"),
        (lambda t: t.assign(job=t.job.drop(9)), "row 11: column 'job' is empty"),
        (lambda t: t.assign(hours=t.hours.drop(7)), "row 9: column 'hours' is empty"),
        (lambda t: t.assign(profit=None), "'profit' has no number"),
        (lambda t: t.assign(again=t.profit), "'again' gives the target away"),
        (lambda t: t.drop(columns=["demand", "weather"]).replace("2024-", "d", regex=True), "no f"),
        (lambda t: t[:16], "leaves 3 to train on"),
    ],
)
def test_a_fault_of_the_table_is_named(change, message):
    change(load("past.csv")).to_csv("past.csv", index=False)
    with pytest.raises(ag.InputError, match=message):
        run(f"fit {LONG} {PACK} -o m")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"{LONG} --problem knapsak", "Did you mean 'knapsack'"),
        (f"{LONG} --problem top-k", "needs --k"),
        (f"{LONG} --problem top-k --k 1.5", "k = 1.5"),
        (f"{LONG} {PACK} --sense min", "takes no --sense"),
        (f"{LONG} {PACK} --weight 1 --capacity hours", r"row \d+: .* must be the same throughout"),
        (f"{LONG} {PACK} --feature profit", "would leak"),
        (f"{LONG} {PACK} --ignore wether", "row 1: there is no column 'wether'"),
        (f"{LONG} {PACK} --time weather", "row 2: .* neither a date nor a period"),
        (f"{LONG} {PACK} --figure m", "would overwrite"),
        (f"{LONG} {PACK} --figure m.docx", "ending of m.docx"),
        (f"{LONG} {PACK} -o past.csv", "would overwrite"),
        (f"{LONG} {PACK} -o nowhere/m", "cannot be written"),
        (f"{LONG} --problem plant.lp", "row 2: plant.lp has no variable or constraint '007'"),
        (f"{LONG} --problem assignment", "items are pairs"),
        (f"{LONG.replace('target', 'chosen')} {PACK}", "no decision"),
        (f"past.csv --instance day --target profit {PACK}", "--item"),
        (f"{WIDE} --problem plant.lp", "'extra'.*--keep-other-costs"),
        (f"{WIDE} --problem knapsack --weight kg_* --capacity 1", "no column 'kg_"),
        (f"{LONG} {PACK} --known-after 1 --split random", "Pass one"),
        (f"{ROADS} --problem shortest-path --source z --sink m", r"trip '\d+' .* from 'z' to 'm'"),
        (f"{ROADS} --problem shortest-path --source deport --sink m", "Did you mean 'depot'"),
    ],
)
def test_a_fault_of_the_options_is_named_before_training(line, message):
    with pytest.raises(ag.ArgradError, match=message):
        run(f"fit {line}" + " -o m" * (" -o " not in line))
    assert not Path("m").exists()


def test_an_error_is_one_message_and_loads_nothing_heavy():
    code = "from argrad.cli import main; import sys; assert 'pandas' not in sys.modules; main()"
    command = [sys.executable, "-c", code, "decide", "m", "past.csv", "-o", "past.csv"]
    source = os.environ | {"PYTHONPATH": str(Path(ag.__file__).parents[1])}
    done = subprocess.run(command, capture_output=True, text=True, env=source, check=False)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
    assert "would overwrite" in done.stderr


def test_a_model_with_the_first_layout_still_decides_and_needs_no_estimator(monkeypatch):
    stored = Path(__file__).parents[1] / "stored" / "table.argrad"  # never remade
    monkeypatch.setitem(sys.modules, "argrad.fit._regressor", None)  # it would import scikit-learn
    monkeypatch.delitem(sys.modules, "argrad.fit.tables.fit")
    monkeypatch.delitem(sys.modules, "argrad.fit.tables.decide", raising=False)
    run(f"decide {stored} tomorrow.csv -o out.csv")
    profits = load("past.csv").profit.to_numpy().reshape(DAYS, 4)
    best = ag.problems.Knapsack(HOURS, 8).solve(profits)
    np.testing.assert_array_equal(load("out.csv").decision.to_numpy().reshape(DAYS, 4), best)
