"""Columns that are named as a model file's variables and constraints."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from commands import QUICK, run

import argrad as ag

DAYS = 40
# As Pyomo writes ship[plant] and demand["North Side"].
PLANTS = """min
o: 5 ship(A) + 5 ship(B) + 100 open(A) + 100 open(B)
s.t.
c_l_demand(North_Side)_: ship(A) + ship(B) >= 50
c_u_cap(A)_: ship(A) - 200 open(A) <= 0
c_u_cap(B)_: ship(B) - 200 open(B) <= 0
binary
 open(A) open(B)
end
"""
KITCHEN = """Maximize
OBJ: - 3 fish - 3 lamb + 10 sold_fish + 10 sold_lamb
Subject To
demand_fish: sold_fish <= 20
demand_lamb: sold_lamb <= 20
fridge: fish + lamb <= 1000
stock_fish: sold_fish - fish <= 0
stock_lamb: sold_lamb - lamb <= 0
End
"""


@pytest.mark.slow
@pytest.mark.parametrize("layout", ["wide", "long"])
@pytest.mark.parametrize("demand", ["c_l_demand(North_Side)_", "demand[North Side]"])
def test_a_column_named_as_a_constraint_is_its_known_side(demand, layout):
    rng = np.random.default_rng(0)
    a, b = 4 + 3 * rng.random((2, DAYS))
    amount, fee = rng.integers(60, 190, DAYS), rng.integers(50, 250, DAYS)
    table = pd.DataFrame({"day": range(DAYS), demand: amount, "open[B]": fee})
    Path("plants.lp").write_text(PLANTS)
    if layout == "wide":
        table, line = table.assign(u=a, v=b, **{"ship[A]": a, "ship[B]": b}), "--target 'ship[*]'"
    else:
        parts = [table.assign(what=f"ship[{x}]", u=y, cost=y) for x, y in (("B", b), ("A", a))]
        table, line = pd.concat(parts), "--item what --target cost"
    table.to_csv("past.csv", index=False)
    line = f"fit past.csv -o m --instance day {line} --problem plants.lp --keep-other-costs {QUICK}"
    assert "The known right-hand sides are those of 'c_l_demand(North_Side)_'" in run(line)
    run("decide m past.csv -o out.csv")
    got = pd.read_csv("out.csv")
    if layout == "long":
        got = got.pivot(index="day", columns="what", values="decision")
        got = got.rename(columns=lambda x: f"decision_{x.removeprefix('ship[').rstrip(']')}")
    takes_a = a * amount + 100 < b * amount + fee
    assert 0 < takes_a.sum() < DAYS
    np.testing.assert_allclose(got.decision_A, takes_a * amount, atol=1e-9)
    np.testing.assert_allclose(got.decision_B, ~takes_a * amount, atol=1e-9)
    np.testing.assert_array_equal(got["decision_open(A)"], takes_a)
    table.drop(columns=demand).to_csv("new.csv", index=False)
    with pytest.raises(ag.InputError, match=r"no column '(c_l_)?demand"):
        run("decide m new.csv -o out.csv")


def kitchen():
    """Demand is 20 or 40 by the weather, plus 0 to 9."""
    rng = np.random.default_rng(0)
    sunny = rng.integers(0, 2, 150)
    fish, lamb = 20 + 20 * sunny + rng.integers(0, 10, (2, 150))
    table = {"day": range(150), "sunny": sunny, "demand_fish": fish, "demand_lamb": lamb}
    Path("kitchen.lp").write_text(KITCHEN)
    return pd.DataFrame(table)


def by_product(table):
    return pd.wide_to_long(table, "demand", "day", "product", "_", r"\w+").reset_index()


@pytest.mark.parametrize("target", ["'demand_*'", "demand --item product"])
def test_a_target_named_as_a_constraint_is_never_taken_for_a_cost(target):
    (kitchen() if "*" in target else by_product(kitchen())).to_csv("past.csv", index=False)
    line = f"fit past.csv -o m --instance day --target {target} --problem kitchen.lp"
    with pytest.raises(ag.InputError, match=r"are constraints of kitchen.*--now fish --now lamb$"):
        run(f"{line} --keep-other-costs")


@pytest.mark.slow
def test_a_long_tables_column_holds_the_side_of_each_items_constraint():
    past = by_product(kitchen())
    rows = "most(fish): fish <= 99\nmost(lamb): lamb <= 99\nEnd"
    Path("kitchen.lp").write_text(KITCHEN.replace("End", rows))
    past.assign(most=np.arange(len(past)) % 7 + 1).to_csv("past.csv", index=False)
    line = "--instance day --item product --target demand --problem kitchen.lp"
    run(f"fit past.csv -o m {line} --now fish --now lamb {QUICK} --test-fraction 0")
    run("decide m past.csv -o out.csv")
    got = pd.read_csv("out.csv").merge(pd.read_csv("past.csv"))
    assert len(got) == len(past)
    np.testing.assert_allclose(got.decision, got.most, atol=1e-6)  # demand is always above it


def test_a_column_that_names_both_rows_of_a_range_is_refused():
    kitchen().assign(fridge=50).to_csv("past.csv", index=False)
    rows = "r_l_fridge_: fish + lamb >= 1\nr_u_fridge_:"
    Path("kitchen.lp").write_text(KITCHEN.replace("fridge:", rows))
    with pytest.raises(ag.InputError, match="'fridge' may mean any of 'r_l_fridge_', 'r_u_"):
        run("fit past.csv -o m --target 'demand_*' --problem kitchen.lp --now fish")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "quantile"),
    [
        ("", 0.7),  # a unit costs 3 and sells for 10
        ("--cvar 0.01", 0.7),
        ("--surplus 'demand_*=9'", 0.775),  # past the demand a unit still brings 1
    ],
)
def test_with_now_the_targets_are_the_sides_of_their_constraints(options, quantile):
    past = kitchen()
    past.to_csv("past.csv", index=False)
    line = "fit past.csv -o m --instance day --target '*' --problem kitchen.lp"
    said = run(f"{line} --now fish --now lamb {options} {QUICK} --test-fraction 0")
    assert "The predicted right-hand sides are those of 'demand_fish', 'demand_lamb'" in said
    pd.DataFrame({"day": [1, 2, 3], "sunny": [0, 1, 1], "fridge": [200, 200, 30]}).to_csv("new.csv")
    run("decide m new.csv -o out.csv")
    got = pd.read_csv("out.csv", index_col="day")
    assert list(got)[:3] == ["decision_fish", "decision_lamb", "predicted_demand_fish"]
    got = got.filter(like="decision_")
    wanted = np.array([[20, 20], [40, 40]]) + 10 * quantile
    np.testing.assert_allclose(got[:2], wanted, atol=2.5)
    assert ag.fit.load("m").problem.cvar == (0.01 if "cvar" in options else None)
    assert got.sum(axis=1)[3] == pytest.approx(30)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--now fsh", "--now.*'fsh'"),
        ("--now fish --shortage much", "--shortage takes one number"),
        ("--now fish --cvar 2", "--cvar must be a level"),
        ("--cvar 0.5", "need --now"),
    ],
)
def test_a_fault_of_the_stages_names_its_option(options, message):
    kitchen().to_csv("past.csv", index=False)
    with pytest.raises(ag.InputError, match=message):
        run(f"fit past.csv -o m --target 'demand_*' --problem kitchen.lp {options}")
