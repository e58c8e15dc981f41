"""`--problem newsvendor`. Demand is uniform over a known range, so its quantiles are known."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from commands import QUICK, run

import argrad as ag
from argrad._tables.cells import Spelling
from argrad.fit.tables.past import Columns
from argrad.fit.tables.problems import Recipe
from argrad.fit.tables.read import read

pytestmark = pytest.mark.slow

LONG = "past.csv -o m --instance date --item product --target demand --problem newsvendor"


def sales(days=150, first="2024-01-01"):
    """Demand is 20 or 40 by the weather, plus 0 to 10."""
    rng, dates = np.random.default_rng(days), pd.date_range(first, periods=days)
    table = pd.DataFrame({"date": dates, "sunny": rng.integers(0, 2, days)})
    products = {"product": ["fish", "lamb", "rice"], "margin": [9, 1, 3], "kg": [1, 2, 0.5]}
    table = table.merge(pd.DataFrame(products), how="cross")
    return table.assign(demand=20 + 20 * table.sunny + rng.uniform(0, 10, len(table)).round(1))


def orders(table):
    table.to_csv("new.csv", index=False)
    run("decide m new.csv -o out.csv")
    return pd.read_csv("out.csv")


def test_each_product_is_ordered_to_its_own_quantile_also_a_new_one():
    past, new = sales().sample(frac=0.9, random_state=0), sales(4, "2025-01-01")[1:]
    past.assign(demand=past.demand.mask(past.index % 17 == 0)).to_csv("past.csv", index=False)
    said = run(f"fit {LONG} --underage margin --overage 1 --ignore date {QUICK}")
    assert "Better than point forecast" in said
    new = new.drop(columns="demand").replace("rice", "beans")
    got, wanted = orders(new).decision, 20 + 20 * new.sunny + 10 * new.margin / (new.margin + 1)
    np.testing.assert_allclose(got, wanted, atol=1.5)
    np.testing.assert_allclose(ag.fit.load("m").decide(new), got)


@pytest.mark.parametrize("more", ["", "--weight 1 --capacity 75"])
def test_whole_orders_keep_to_each_days_capacities(more):
    past, new = sales(60), sales(6, "2025-01-01")[1:]
    past.assign(room=100).to_csv("past.csv", index=False)
    line = f"--underage 9 --overage 1 --weight kg --capacity room {more} --integer"
    run(f"fit {LONG} {line} {QUICK} --test-fraction 0")
    new["room"] = 40 + 5 * new.date.dt.day
    got = orders(new).decision
    assert got.dtype.kind == "i"
    used = new.assign(used=new.kg * got.to_numpy()).groupby("room").used.sum()
    assert (used.index - used).between(0, 2, "left").all()
    assert not more or got.groupby(new.date.to_numpy()).sum().max() <= 75


def test_a_wide_table_with_listed_prices_and_its_targets_apart():
    past = sales().pivot(index=["date", "sunny"], columns="product", values="demand")
    past[["rice", "lamb"]].to_csv("y.csv", index=False)
    past[[]].to_csv("past.csv")
    line = "--outcomes y.csv --target '*' --problem newsvendor --underage 9,1 --overage 1,9"
    run(f"fit past.csv -o m {line} --ignore date {QUICK} --test-fraction 0")
    got = orders(pd.DataFrame({"sunny": [0, 1]}))[["decision_rice", "decision_lamb"]]
    np.testing.assert_allclose(got, [[29, 21], [49, 41]], atol=1)


def test_a_days_own_demand_never_changes_its_order():
    table = sales(70)
    table["demand"] += np.random.default_rng(0).normal(0, 3, (70, 3)).cumsum(axis=0).ravel() + 50
    table[:180].to_csv("past.csv", index=False)
    run(f"fit {LONG} --underage 9 --overage 1 --known-after 2 --model trees --test-fraction 0")
    new = table[180:].reset_index(drop=True)
    changed = new.assign(demand=new.demand + 30 * (new.date >= "2024-03-04"))
    assert new.date[orders(changed).decision != orders(new).decision].min().day == 6


@pytest.mark.parametrize(("typed", "count"), [("\uff52\uff59\uff45", 2), ("Rye", 2), ("rye.", 3)])
def test_a_mistyped_product_is_the_same_one_or_is_named(typed, count):
    rows = [f"{day},{x},{day % 3},{day}" for day in range(9) for x in ("bun", "rye")]
    text = "\n".join(["day,product,sun,sold", *rows]).replace("4,rye", f"4,{typed}")
    Path("past.csv").write_text(text, "utf-8")
    recipe = Recipe("newsvendor", underage="9", overage="1")
    past = read(Path("past.csv"), Columns(["sold"], ["day"], ["product"]), recipe, Spelling())
    assert len(past.inputs.grid.present) == count
    assert any("'rye', 'rye.' count as different" in x for x in past.notes) == (count == 3)
