import pickle

import cases
import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, Subset, default_collate

import argrad as ag
from argrad.data import DecisionDataset

FEATURES, VALUES = np.split(np.random.default_rng(0).random((10, 9)), [3], axis=1)


@pytest.fixture(params=[{}, {"capacity": np.arange(20.0).reshape(10, 2) + 3}], ids=["", "data"])
def dataset(request):
    return DecisionDataset(cases.small_knapsack(), FEATURES, VALUES, **request.param)


def test_an_item_holds_the_optimum_of_its_costs(dataset):
    assert len(dataset) == 10
    for row, (x, c, w, z, *data) in enumerate(dataset):
        capacity = data[0]["capacity"] if data else cases.CAPACITY
        best = cases.best(cases.packings(cases.WEIGHTS, capacity), VALUES[row], "max")
        expected = (FEATURES[row], VALUES[row], best, [best @ VALUES[row]])
        for ours, right in zip((x, c, w, z), expected, strict=True):
            np.testing.assert_array_equal(ours, np.float32(right), strict=True)


def test_the_solve_comes_before_the_rounding_to_float32():
    costs = [[1 + 1e-9, 1, 1, 1], [1, 1, 1 + 1e-9, 1]]
    dataset = DecisionDataset(cases.diamond(), torch.zeros(2, 1), costs)
    assert dataset.solutions.tolist() == [cases.LOWER, cases.UPPER]
    exact = DecisionDataset(cases.diamond(), np.zeros(2), costs, dtype="float64")
    assert exact.costs.tolist() == costs


def drop_first(items):
    del items[0]
    return default_collate(items)


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize(
    ("options", "rows"),
    [
        ({}, [7, 0, 3]),
        ({"num_workers": 1}, [7, 0, 3]),
        ({"collate_fn": lambda items: default_collate(list(items))}, [7, 0, 3]),
        ({"collate_fn": lambda items: default_collate(items[1:])}, [0, 3]),
        ({"collate_fn": lambda items: default_collate([items[0], items[-1]])}, [7, 3]),
        ({"collate_fn": drop_first}, [0, 3]),
    ],
)
def test_a_dataloader_gives_what_stacking_the_items_gives(dataset, options, rows):
    (batch,) = DataLoader(Subset(dataset, [7, 0, 3]), batch_size=3, **options)
    expected = default_collate([dataset[row] for row in rows])
    torch.testing.assert_close(batch, expected, rtol=0, atol=0)


def test_a_subclass_that_changes_its_items_is_heard():
    class Doubled(DecisionDataset):
        def __getitem__(self, index):
            return 2 * super().__getitem__(index)[0]

    (batch,) = DataLoader(Doubled(cases.small_knapsack(), FEATURES, VALUES), batch_size=10)
    np.testing.assert_allclose(batch, 2 * FEATURES, rtol=1e-6)


def test_batches_cover_each_row_once(dataset):
    restored = pickle.loads(pickle.dumps(dataset))
    batches = list(restored.batches(4, np.random.default_rng(0)))
    assert [len(batch[0]) for batch in batches] == [4, 4, 2]
    seen = np.concatenate([batch[0][:, 0] for batch in batches]).tolist()
    assert seen != dataset.features[:, 0].tolist()
    assert sorted(seen) == sorted(dataset.features[:, 0])


def test_decisions_with_no_costs_are_checked_and_not_solved(dataset):
    problem, data = dataset.problem, dataset.data
    empty = np.zeros((10, 6))  # feasible, and optimal for no costs here
    x, w, *rest = next(
        iter(DataLoader(DecisionDataset(problem, FEATURES, solutions=empty, **data)))
    )
    assert (x.shape, w.tolist(), len(rest)) == ((1, 3), [[0] * 6], len(data))
    assert not DecisionDataset(problem, FEATURES, VALUES, solutions=empty, **data).objectives.any()
    empty[1] = 1
    with pytest.raises(ag.InputError, match="row 1 is not a solution"):
        DecisionDataset(problem, FEATURES, solutions=empty, **data)
    with pytest.raises(ag.InputError, match="needs costs, or past decisions"):
        DecisionDataset(problem, FEATURES)


@pytest.mark.parametrize(
    ("features", "values", "message"),
    [
        (FEATURES[:9], VALUES, r"\(9, 3\) and \(10, 6\)"),
        (FEATURES, VALUES[:, :5], r"shape \(6,\)"),
        (np.where(np.arange(10) == 4, np.nan, 1), VALUES, "row 4 has a feature"),
        (FEATURES, np.where(np.arange(10)[:, None] == 2, np.nan, VALUES), "row 2 has a cost"),
        (FEATURES, VALUES * 1e60, 'dtype="float64"'),
    ],
)
def test_bad_input_is_named(features, values, message):
    with pytest.raises(ag.InputError, match=message):
        DecisionDataset(cases.small_knapsack(), features, values)
