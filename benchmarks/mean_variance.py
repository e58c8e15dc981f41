"""A step of SPO+ in torch, forward and backward, on 32 mean-variance portfolios.

The answer is the gradient. PyEPO's own language refuses to train with a quadratic term, so it gets
a gurobipy model, of which only the linear objective changes.
"""

import cvxpy as cp
import gurobipy
import numpy as np
import pyepo
import torch

import argrad as ag
from benchmarks.harness import Race
from benchmarks.training import BATCH

AVERSION = 20.0
METHODS = {"primal": {"Method": 0}, "dual": {"Method": 1}}  # the barrier is 2 to 25 times slower


class Peer(pyepo.model.grb.optGrbModel):
    def __init__(self, covariance, most, settings):
        self.covariance, self.most, self.settings = covariance, most, settings
        super().__init__()

    def _getModel(self):
        gurobipy.setParam("OutputFlag", 0)
        model = gurobipy.Model()
        for name, value in {"MIPGap": 0, "Threads": 1, **self.settings}.items():
            model.setParam(name, value)
        w = model.addMVar(len(self.covariance))
        model.addConstr(w.sum() == 1)
        if self.most:
            held = model.addMVar(w.shape, vtype="B")
            model.addConstr(w <= held)
            model.addConstr(held.sum() <= self.most)
        model.setObjective(-AVERSION * w @ self.covariance @ w, gurobipy.GRB.MAXIMIZE)
        return model, w


def as_written(covariance, most):
    n = len(covariance)
    w, mu, held = cp.Variable(n, nonneg=True), cp.Parameter(n), cp.Variable(n, boolean=True)
    rows = [w.sum() == 1] + [w <= held, held.sum() <= most] * bool(most)
    goal = cp.Maximize(mu @ w - AVERSION * cp.quad_form(w, covariance))
    return ag.problems.from_model(cp.Problem(goal, rows))


def step(loss, pred, *labels):
    def run():
        own = pred.clone().requires_grad_()
        loss(own, *labels).backward()
        return 1 + BATCH * own.grad.numpy()  # so that the relative tolerance is one of weights

    return run


def race(n, most=0):
    """Monthly returns in percent, with four factors."""
    rng = np.random.default_rng(0)
    loadings = rng.normal(0, 0.2, (n, 4))
    covariance = loadings @ loadings.T + np.diag(rng.uniform(0.1, 0.4, n))
    returns = rng.normal(1, 2, (BATCH, n))
    pred, returns = (torch.tensor(x).float() for x in (returns + rng.normal(size=n), returns))
    problem = as_written(covariance, most)
    info = problem.solve_info(returns)
    labels = returns, info.solutions
    peers = {
        f"{name}, {count} processes": step(
            pyepo.func.SPOPlus(Peer(covariance, most, settings), count),
            *(pred, *labels, info.objectives[:, None]),
        )
        for name, settings in ({"default": {}} if most else METHODS).items()
        for count in (1, 2)
    }
    name = f"{n} assets" + f", at most {most} held" * bool(most)
    return Race(
        name, step(ag.losses.SPOPlus(problem), pred, *labels), {"PyEPO": peers}, tolerance=2e-3
    )


def races():
    yield from map(race, (10, 50, 200))  # Gurobi's free licence takes no more
    yield race(12, most=3)
