"""--known-after: an instance sees earlier outcomes, from the model or its table, and no others."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from commands import QUICK, run

import argrad as ag
from argrad._tables import files
from argrad._tables.cells import Spelling
from argrad.fit import _stored
from argrad.fit.tables import decide
from argrad.fit.tables.grid import long
from argrad.fit.tables.layout import KEY, Layout
from argrad.fit.tables.past import Columns
from argrad.fit.tables.problems import Recipe
from argrad.fit.tables.read import read

DAYS = pd.date_range("2024-01-01", periods=130).strftime("%Y-%m-%d")


def sales():
    """A random walk for each shop and product. Some rows are missing, and some targets blank."""
    rng, levels = np.random.default_rng(0), [DAYS, ["n", "s"], [*"abc"]]
    index = pd.MultiIndex.from_product(levels, names=["date", "shop", "product"])
    sold = 100 + rng.normal(0, 3, (len(DAYS), 6)).cumsum(axis=0).ravel()
    table = pd.DataFrame({"sold": np.where(rng.random(len(sold)) < 0.05, np.nan, sold)}, index)
    return table[rng.random(len(sold)) > 0.05].reset_index()


def by_row(inputs):
    """The features from the past, for each row of the table."""
    rows = pd.DataFrame(inputs.past, inputs.grid.places)
    return rows[rows.index >= 0].sort_index()


def past_of(table, known_after):
    table.to_csv("past.csv", index=False)
    columns = Columns(["sold"], ["date", "shop"], ["product"], known_after=known_after)
    return read(Path("past.csv"), columns, Recipe("top-k", k="1"), Spelling())


def features(table, known_after):
    return by_row(past_of(table, known_after).inputs)


@pytest.mark.parametrize("known_after", [1, 3])
def test_a_lag_is_the_outcome_of_the_same_series_and_no_later_one_counts(known_after):
    table = sales().sample(frac=1, random_state=0, ignore_index=True)
    found = features(table, known_after)
    later = pd.to_datetime(table.date) + pd.Timedelta(days=known_after)
    lagged = table.assign(date=later.dt.strftime("%Y-%m-%d"))
    wanted = table.drop(columns="sold").merge(lagged, how="left").sold
    np.testing.assert_array_equal(found[f"(lag {known_after})"], wanted)

    changed = features(table.assign(sold=table.sold + (table.date >= DAYS[60])), known_after)
    is_same = (changed.fillna(0) == found.fillna(0)).all(axis=1)
    assert table.date[~is_same].min() == DAYS[60 + known_after]


@pytest.mark.parametrize("known_after", [1, 3])
def test_the_next_decision_has_the_features_of_training_also_for_a_new_product(known_after):
    """The model ends with the last outcome that is known, which is the new product's first."""
    table, last = sales(), DAYS[-1 - known_after]
    table = table[(table["product"] != "c") | (table.date >= last)]
    whole = features(table, known_after)[(table.date == DAYS[-1]).to_numpy()]
    history = past_of(table[table.date <= last], known_after).inputs.layout.history
    table[table.date == DAYS[-1]].to_csv("new.csv", index=False)
    new = long(files.read(Path("new.csv"), ["date"], Spelling()), ["date", "shop"], ["product"])
    found, _ = history.features(new, np.full(len(new.places), np.nan), notes := [])
    np.testing.assert_array_equal(pd.DataFrame(found, new.places).sort_index(), whole)
    assert not notes


@pytest.mark.parametrize("today", ["2024-05-02", "2024-05-07", "2024-05-08"])
@pytest.mark.parametrize("known_after", [1, 3])
def test_closed_days_shift_no_lag_and_hide_no_gap(known_after, today):
    """The shops are closed on Mondays, and were for ten days in March."""
    table = sales()
    table = table[(pd.to_datetime(table.date).dt.day_of_week > 0) & (table.date <= today)]
    table = table[~table.date.between("2024-03-10", "2024-03-19")]
    whole = features(table, known_after)[(table.date == today).to_numpy()]
    table[table.date == today].to_csv("new.csv", index=False)
    new = long(files.read(Path("new.csv"), ["date"], Spelling()), ["date", "shop"], ["product"])
    for late in (1, 0):
        last = table.date.unique()[-1 - known_after - late]
        history = past_of(table[table.date <= last], known_after).inputs.layout.history
        found, _ = history.features(new, np.full(len(new.places), np.nan), notes := [])
        assert any("there is a gap" in note for note in notes) == bool(late)
    found = pd.DataFrame(found, new.places).sort_index()
    np.testing.assert_array_equal(found[found.index >= 0], whole)


def test_the_report_trains_on_no_outcome_that_its_first_instance_could_not_know():
    table = sales()
    past = past_of(table.assign(sold=np.random.default_rng(0).random(len(table))), 5)
    training, held, _ = past.held_out(0.2, 0)
    days = past.dependence.times / 86_400
    assert days[held].min() - days[training].max() == 5


@pytest.mark.slow
def test_decide_continues_from_the_model_and_from_its_own_earlier_rows():
    table = sales()
    whole, is_new = features(table, 1), table.date >= DAYS[120]
    table[~is_new].to_csv("past.csv", index=False)
    line = "--instance date --instance shop --item product --target sold --problem top-k --k 1"
    run(f"fit past.csv -o m {line} --known-after 1 {QUICK} --test-fraction 0")

    assert "stand in" not in run("decide m past.csv -o out.csv")

    table[is_new].to_csv("new.csv", index=False)
    with _stored.reading("m") as fitted:
        layout = Layout.of(fitted.facts["metadata"][KEY], "m")
    new = files.read(Path("new.csv"), ["date"], Spelling())
    _, inputs = decide.read(fitted, layout, fitted.encoding, new, notes := [])
    np.testing.assert_array_equal(by_row(inputs), whole[is_new])
    assert not any("outcomes" in note for note in notes)

    table[is_new].drop(columns="sold").to_csv("new.csv", index=False)
    assert "For 18 instances, first date '2024-05-01'" in run("decide m new.csv -o out.csv")
    table[table.date == DAYS[125]].to_csv("new.csv", index=False)
    assert "past outcomes end at 2024-04-29" in run("decide m new.csv -o out.csv")

    # From Python, and with the days between, and later ones, in a table of outcomes.
    today = table[table.date == DAYS[125]].drop(columns="sold")
    got = ag.fit.decide_table(ag.fit.load("m"), today, outcomes=table[is_new])
    assert not any("gap" in note or "Not used" in note for note in got.attrs["notes"])
    table[table.date < DAYS[125]].merge(today, how="outer").to_csv("new.csv", index=False)
    run("decide m new.csv -o out.csv")
    wanted = today.merge(pd.read_csv("out.csv"))
    np.testing.assert_allclose(got[["decision", "predicted"]], wanted[["decision", "predicted"]])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda t: t.assign(
                date=t.date.map(lambda x: x.translate(str.maketrans("0123456789", "klmnopqrst")))
            ),
            "order in time",
        ),
        (lambda t: t.assign(product=t.index), "no 'shop', 'product' recurs"),
    ],
)
def test_a_table_with_no_past_to_go_by_is_refused(change, message):
    with pytest.raises(ag.InputError, match=message):
        features(change(sales()), 1)
