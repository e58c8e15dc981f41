"""PyEPO's methods on a linear model, tuned on validation data, for `benchmarks.regret`.

They get what helps ours: standardised features and costs, a start from least squares, a falling
step, the best epoch, and a last fit on the training and validation rows together.
"""

import io
import time
from contextlib import nullcontext, redirect_stdout
from functools import partial
from unittest import mock

import numpy as np
import pyepo
import torch
from pyepo import func

import argrad as ag
from benchmarks.training import BATCH, PeerGrid, PeerKnapsack, through

EPOCHS, TIMED_EPOCHS, STEPS = 20, 1, (0.003, 0.02, 0.1)


def _calling(*places):
    """A loss that takes these of (costs, solutions, objectives) after the prediction."""
    return lambda loss: lambda pred, *labels: loss(pred, *(labels[i] for i in places))


# The module, how the loop calls it, and the values of its own setting.
METHODS = {
    "SPO+": (func.SPOPlus, _calling(0, 1, 2), [{}]),
    "DBB": (func.DBB, through, [{"lambd": x} for x in (1, 10, 100)]),
    "NID": (func.NID, through, [{}]),
    "Fenchel-Young": (func.PFY, _calling(1), [{"sigma": x} for x in (0.1, 0.5)]),
    "I-MLE": (func.IMLE, through, [{"sigma": 0.1, "lambd": 10, "n_samples": 3}]),
    "PG": (func.PG, _calling(0), [{"sigma": x, "two_sides": True} for x in (0.1, 0.5)]),
    "NCE": (func.NCE, _calling(1), [{"dataset": None}]),
    "listwise ranking": (func.lsLTR, _calling(0), [{"dataset": None}]),
}


def tune(problem, x, costs, training, x_test, gurobi=False):
    """Each method's test predictions at its best setting, and the CPU seconds of the tuning.

    The rows after the first `training` validate. With `gurobi`, only the seconds count: those of
    TIMED_EPOCHS of every setting, scaled to EPOCHS. Without, argrad's solver takes Gurobi's place,
    which changes no regret.
    """
    torch.set_num_threads(1)
    axes = tuple(range(x.ndim - 1))
    mean, deviation = x[:training].mean(axes), x[:training].std(axes)
    x, x_test = (torch.tensor((own - mean) / deviation, dtype=torch.float32) for own in (x, x_test))
    dataset = ag.data.DecisionDataset(problem, x, costs / costs[:training].std())
    tensors = [torch.tensor(array) for array in dataset[:]]
    with redirect_stdout(io.StringIO()):  # Gurobi's banner
        if isinstance(problem, ag.problems.Knapsack):
            model = PeerKnapsack(np.atleast_2d(problem.weights), np.atleast_1d(problem.capacity))
        else:
            model = PeerGrid((5, 5))

    def solve_batch(costs, *_):
        solutions = problem.solve(costs)
        return solutions, (solutions * costs).sum(1)

    def regret(predict):
        _, c, w, _ = dataset[training:]
        return ag.metrics.normalized_regret(problem, predict(x[training:]), c, w)

    swap = mock.patch("pyepo.func.utils._solve_batch_np", solve_batch)
    first = [tensor[:training] for tensor in tensors]
    predictions, seconds, epochs = {}, 0.0, TIMED_EPOCHS if gurobi else EPOCHS
    with nullcontext() if gurobi else swap:
        for name, (module, calling, settings) in METHODS.items():
            tried = []
            for setting in settings:
                for step in STEPS:
                    run = partial(_train, partial(_loss, module, calling, model, setting), step)
                    models = run(first)
                    next(models)  # building the module is not timed
                    began = time.process_time()
                    tried += [(regret(next(models)), epoch, run) for epoch in range(epochs)]
                    seconds += (time.process_time() - began) * EPOCHS / epochs
            if not gurobi:
                _, epoch, run = min(tried, key=lambda one: one[0])
                models = run(tensors)
                predictions[name] = [next(models) for _ in range(epoch + 2)][-1](x_test)
    return predictions, seconds


def _loss(module, calling, model, setting, solutions):
    if "dataset" in setting:  # whose solutions start the pool
        dataset = object.__new__(pyepo.data.dataset.optDataset)
        dataset.sols = solutions
        setting = {"dataset": dataset}
    return calling(module(model, processes=1, **setting))


def _train(build, step, tensors):
    """The model as a function: at the start, and after each epoch."""
    torch.manual_seed(0)
    x, costs, solutions, _ = tensors
    inputs = torch.nn.functional.pad(x.reshape(-1, x.shape[-1]), (0, 1), value=1.0)
    fitted = torch.tensor(
        np.linalg.lstsq(inputs.numpy(), costs.numpy().reshape(len(inputs), -1))[0]
    )
    weight, bias = (part.clone().requires_grad_() for part in (fitted[:-1], fitted[-1]))
    optimizer, loss_of = torch.optim.Adam([weight, bias], lr=step), build(solutions)

    def predict(x):
        return (x @ weight + bias).flatten(1)

    for epoch in range(EPOCHS + 1):
        yield lambda x: predict(x).detach().numpy()
        optimizer.param_groups[0]["lr"] = step * (1 - epoch / EPOCHS)
        for rows in torch.randperm(len(x)).split(BATCH):
            own, *labels = (tensor[rows] for tensor in tensors)
            optimizer.zero_grad()
            loss_of(predict(own), *labels).backward()
            optimizer.step()
