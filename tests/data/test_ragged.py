"""A dataset whose instances are a Batch."""

import jax
import numpy as np
import pytest
import torch
from batches import FAMILIES, family, parts
from torch.utils.data import DataLoader, Subset

import argrad as ag
from argrad.data import DecisionDataset
from argrad.problems import Batch, Oracle


def draw(batch):
    rng = np.random.default_rng(0)
    return rng.random((*batch.shape, 3)), rng.uniform(0.1, 3, batch.shape)


@pytest.mark.parametrize("name", FAMILIES)
def test_a_selection_holds_the_optimum_of_each_instance(name):
    batch, problems = family(name)
    features, costs = draw(batch)
    dataset, own = DecisionDataset(batch, features, costs, dtype="float64"), parts(problems, costs)
    assert len(dataset) == 64
    for index, places in [([40, 3, 3], [40, 3, 3]), (-1, [63]), (slice(2), [0, 1])]:
        x, c, w, z, part = dataset[index]
        best = [problems[i].solve(own[i]) for i in places]
        assert np.array_equal(
            x, np.vstack([parts(problems, features.T)[i].reshape(3, -1).T for i in places])
        )
        assert np.array_equal(c, np.concatenate([own[i].ravel() for i in places]))
        assert np.array_equal(w, np.concatenate([y.ravel() for y in best]))
        np.testing.assert_allclose(
            z, [[(own[i] * y).sum()] for i, y in zip(places, best, strict=True)]
        )
        assert np.array_equal(part.solve(c), w)


def graphs(**labels):
    """Each feature says where it came from."""
    batch = family("paths")[0]
    features = {
        "items": batch.edge_index.T,
        "nodes": np.arange(batch.ptr[-1]),
        "instances": batch.sources,
    }
    return DecisionDataset(batch, features, **labels or {"costs": draw(batch)[1]})


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("workers", [0, 1])
def test_a_dataloader_keeps_nodes_edges_and_graphs_together(workers):
    labelled = graphs()
    loader = DataLoader(
        Subset(graphs(solutions=labelled.solutions), [7, 0, 3]), 3, num_workers=workers
    )
    ((x, w, batch),) = loader
    assert torch.equal(x["nodes"][batch.edge_index.T], x["items"])
    assert torch.equal(x["nodes"][batch.sources], x["instances"])
    assert np.array_equal(w, labelled[[7, 0, 3]][2])


def test_padded_batches_compile_once_and_give_the_same_losses():
    dataset, traces = graphs(), []

    def loss(x, c, w, z, batch):
        traces.append(None)
        return ag.losses.SPOPlus(batch)(c * (1 + x["items"][:, 0] % 3).astype(c.dtype), c, w)

    step = jax.jit(loss)
    padded = list(dataset.batches(10, np.random.default_rng(0), pad=True))
    found = [step(*item) for item in padded]
    assert (len(found), len(traces)) == (7, 1)
    expected = [loss(*item) for item in dataset.batches(10, np.random.default_rng(0))]
    np.testing.assert_allclose(found, expected, rtol=1e-5)
    assert np.count_nonzero(expected) > 4
    assert all(batch.edge_index.max() < len(x["nodes"]) for x, *_, batch in padded)


def test_labelling_resumes_from_a_checkpoint(tmp_path):
    calls = []

    def least(c):
        calls.append(c)
        return np.eye(len(c))[c.argmin()]

    batch = Batch([Oracle(least, n, "min", version="1") for n in (2, 3)] * 20)
    first = DecisionDataset(batch, *draw(batch), checkpoint=tmp_path)
    assert len(calls) == 40
    again = DecisionDataset(batch, *draw(batch), checkpoint=tmp_path)
    assert len(calls) == 46  # three of each size are solved again, to see that the code is the same
    assert np.array_equal(again.solutions, first.solutions)


@pytest.mark.parametrize(
    ("features", "options", "message"),
    [
        (np.ones(2), {"costs": np.ones(5)}, "'items' with 5 rows, 'instances' with 2 rows"),
        ({"nodes": np.ones(5)}, {"costs": np.ones(5)}, "features for 'nodes'"),
        (np.ones(5), {"costs": np.ones((2, 5))}, "flat and end to end"),
        (np.ones(5), {"costs": np.ones(5), "k": [1, 1]}, "Pass k= when you build the Batch"),
        (np.ones(5), {"costs": [1, 1, 1, np.nan, 1]}, "instance 1 has a cost of NaN"),
        (np.ones(5), {"solutions": [1, 0, 1, 1, 0]}, "instance 1 is not a solution"),
    ],
)
def test_bad_input_is_named(features, options, message):
    with pytest.raises(ag.InputError, match=message):
        DecisionDataset(Batch.from_offsets(ag.problems.TopK(k=1), [0, 2, 5]), features, **options)
