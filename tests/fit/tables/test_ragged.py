"""Tables as they come. Targets have no noise, so the decisions must be the optima."""

import json
from pathlib import Path

import cases
import numpy as np
import pandas as pd
import pytest
from commands import QUICK, run

import argrad as ag

LONG = "past.csv -o m --instance day --item job --target profit"
STORED = Path(__file__).parents[1] / "stored"


def orders(first, days, *, recur=False):
    """3 to 7 jobs a day. A blank discount is none."""
    rng, rows = np.random.default_rng(first), []
    for day in range(first, first + days):
        jobs = rng.choice(7, rng.integers(3, 8), replace=False)
        date = str(np.datetime64("2024-01-01") + day)
        rows += [(date, f"{j if recur else 10 * day + j:04}", 5 + day % 3) for j in jobs]
    table = pd.DataFrame(rows, columns=["day", "job", "room"])
    size, discount, lot = rng.random((3, len(table)))
    table = table.assign(hours=rng.integers(1, 5, len(table)), size=size)
    table["discount"] = np.where(lot < 0.3, np.nan, discount)
    return table.assign(profit=2 + 6 * table["size"] - table.discount.fillna(0))


def decided(table, options="", model="m"):
    table.drop(columns="profit").to_csv("new.csv", index=False)
    said = run(f"decide {model} new.csv -o out.csv {options}")
    return pd.read_csv("out.csv", dtype={"job": str}), said


def best_packings(table):
    found = pd.Series(0, table.index)
    for _, day in table.groupby("day"):
        every = cases.packings(day.hours.to_numpy(), day.room.iloc[0])
        found[day.index] = cases.best(every, day.profit.to_numpy(), "max")
    return found.tolist()


@pytest.mark.slow
@pytest.mark.parametrize("recur", [False, True])
def test_new_ids_blank_cells_and_missing_rows_need_no_preparation(recur):
    past, new = orders(0, 50, recur=recur), orders(50, 8).sample(frac=1, random_state=0)
    past.loc[np.random.default_rng(0).random(len(past)) < 0.4, "profit"] = np.nan
    past.loc[past.day == "2024-02-19", "profit"] = np.nan
    past.to_csv("past.csv", index=False, na_rep="NA")
    said = run(f"fit {LONG} --problem knapsack --weight hours --capacity room {QUICK}")
    assert f"{past.profit.isna().sum()} of {len(past)} targets are blank" in said
    assert "instances with no outcome at all" in said
    assert ("count as not on offer" in said) == recur
    assert "the regret is unknown" in said
    got, said = decided(new.assign(note="=" + new.job), "--keep note --keep 'hou*'")
    assert list(got) == ["day", "job", "note", "hours", "decision", "predicted"]
    assert got.job.tolist() == new.job.tolist()
    assert got.note.tolist() == ("'=" + new.job).tolist()
    assert got.decision.tolist() == best_packings(new)
    assert ("New items" in said) == recur
    new = past if recur else new
    assert ag.fit.load("m").decide(new).tolist() == decided(new)[0].decision.tolist()


@pytest.mark.slow
def test_an_item_with_no_row_is_never_chosen_and_k_may_exceed_the_rest():
    orders(0, 30, recur=True).to_csv("past.csv", index=False)
    run(f"fit {LONG} --problem top-k --k 4 --sense min {QUICK}")
    new = orders(30, 12, recur=True)
    assert new.groupby("day").size().min() == 3
    assert decided(new)[0].decision.tolist() == (new.groupby("day").profit.rank() <= 4).tolist()


@pytest.mark.slow
def test_a_closed_road_is_avoided():
    arcs = [("s", "a"), ("a", "t"), ("s", "b"), ("b", "t"), ("a", "b")]
    roads = pd.DataFrame([(i, *x) for i in range(30) for x in arcs], columns=["trip", "from", "to"])
    roads["jam"] = np.random.default_rng(0).random(len(roads))
    roads = roads.assign(profit=1 + 9 * roads.jam)[roads.index % 7 > 0]
    roads.to_csv("past.csv", index=False)
    line = "--instance trip --item from --item to --problem shortest-path --source s --sink t"
    run(f"fit past.csv -o m --target profit {line} {QUICK}")
    for _, trip in roads.merge(decided(roads)[0]).groupby("trip"):
        every = cases.simple_paths(list(zip(trip["from"], trip.to, strict=True)), "s", "t")
        assert trip.decision.tolist() == cases.best(every, trip.profit.to_numpy()).tolist()
    with pytest.raises(ag.ArgradError, match=r"trip '0' .* no path from 's' to 't'"):
        decided(roads[roads["from"] != "s"])


@pytest.mark.slow
def test_a_new_item_is_refused_where_only_ids_tell_items_apart():
    past = orders(0, 30, recur=True)[["day", "job", "room"]]
    past.assign(profit=past.room * past.job.astype(int)).to_csv("past.csv", index=False)
    run(f"fit {LONG} --problem top-k --k 1 {QUICK}")
    with pytest.raises(ag.InputError, match=r"row 2: the model has no item '03\d\d'"):
        decided(orders(30, 1))


@pytest.mark.slow
def test_the_command_opens_a_model_from_python():
    past, new = orders(0, 30), orders(30, 5).sample(frac=1, random_state=0)
    settings = {"model": "linear", "method": "squared_error", "known": True}
    model = ag.fit.DecisionRegressor(ag.problems.Knapsack(), **settings)
    model.fit(past, "profit", groups="day", weights="hours", capacity="room").save("m")
    got, _ = decided(new, "--keep job")
    assert (got.job.tolist(), got.decision.tolist()) == (new.job.tolist(), best_packings(new))

    y = pd.DataFrame({"a": past["size"], "b": 1 - past["size"]})
    model.set_params(problem=ag.problems.TopK(2, 1)).fit(past[["size"]], y).save("m")
    assert decided(new)[0].decision_a.tolist() == (new["size"] > 0.5).tolist()
    model.fit(past[["size"]].to_numpy(), y).save("m")
    with pytest.raises(ag.InputError, match="fitted on an array"):
        decided(new)


@pytest.mark.slow
def test_outcomes_in_a_table_of_their_own_go_by_id_or_by_row():
    past = orders(0, 30)
    past.drop(columns="profit").to_csv("past.csv", index=False)
    line = f"fit {LONG} --outcomes y.csv --problem knapsack --weight hours --capacity room {QUICK}"
    dated = past.assign(day=pd.to_datetime(past.day).dt.strftime("%d.%m.%Y"))
    for outcomes in (dated[["job", "day", "profit"]].sample(frac=0.9, random_state=0), past.profit):
        outcomes.to_csv("y.csv", index=False)
        run(line)
        assert decided(past)[0].decision.tolist() == best_packings(past)
    past.profit[1:].to_csv("y.csv", index=False)
    with pytest.raises(ag.InputError, match="Give them the same rows"):
        run(line)


def test_a_model_with_the_third_layout_still_decides():
    """Fitted on orders(0, 40, recur=True) with --known-after 1, and never remade."""
    new = orders(40, 1, recur=True)
    got, said = decided(new, "--json", STORED / "table-3.argrad")
    assert got.decision.tolist() == best_packings(new)
    assert json.loads(said[said.index("{") :])["outliers"] == []
