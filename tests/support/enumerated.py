"""A problem against the list of its decisions, each with the fixed part of its objective."""

import numpy as np
from interfaces import NUMPY

import argrad as ag


def check_against(problem, points, fixed, pred, costs, interface=NUMPY, tolerance=1e-7):
    """Solutions, objectives, regret and SPO+. All is in the problem's sense, and has no ties."""
    sign, shape = (1 if problem.sense == "min" else -1), (len(pred), *problem.shape)
    points, fixed = np.reshape(points, (len(points), -1)), np.asarray(fixed)
    p, c = np.reshape(pred, (len(pred), -1)), np.reshape(costs, (len(pred), -1))
    pred, costs = p.reshape(shape), c.reshape(shape)

    def best(q):
        return (sign * (q @ points.T + fixed)).argmin(1)

    def value(q, at):
        return (q * points[at]).sum(1) + fixed[at]

    def close(found, expected):
        np.testing.assert_allclose(found, np.reshape(expected, found.shape), tolerance, tolerance)

    w, v, loss = best(c), best(2 * p - c), ag.losses.SPOPlus(problem, reduction="none")
    lost, solutions = sign * (value(c, best(p)) - value(c, w)), points[w].reshape(shape)
    assert lost.any()
    # The labels come first, so that the problem has not met them in a solve of its own.
    bound = sign * (value(2 * p - c, w) - value(2 * p - c, v))
    close(interface.call(loss, pred, costs, solutions), bound)
    close(interface.loss_gradient(loss, pred, costs), 2 * sign * (points[w] - points[v]))
    close(interface.call(problem.solve, costs), solutions)
    close(interface.call(lambda x: problem.solve_info(x).objectives, costs), value(c, w))
    close(interface.call(lambda *x: ag.metrics.regret(problem, *x), pred, costs), lost)
