"""Each paper's (output, gradient) for one row, minimising, from a brute-force `solve`."""

import math

import hulls
import numpy as np
from scipy import optimize, special

SAMPLES = 5  # no side of a problem's shape is 5


def fixed_uniforms(xp, shape, dtype):
    """In place of random ones: the same for each row, and exact in any precision."""
    own = tuple(shape[max(i for i, side in enumerate(shape) if side == SAMPLES) :])
    k = xp.arange(math.prod(own)).reshape(own)
    return xp.broadcast_to((xp.asarray((37 * k * k + 11 * k) % 61, dtype=dtype) + 1.5) / 64, shape)


def fixed_normals(xp, shape, dtype):
    return 4 * fixed_uniforms(xp, shape, dtype) - 2


def _normals(p):
    return fixed_normals(np, (SAMPLES, *p.shape), float)


def _dots(vs, c):
    return np.tensordot(vs, c, c.ndim)


def _with_baseline(scores, z):
    others = (scores.sum() - scores) / (SAMPLES - 1)
    return np.tensordot(scores - others, z, 1) / SAMPLES


def dbb(solve, p, d, lambd):
    return solve(p), (solve(p + lambd * d) - solve(p)) / lambd


def spread(x):
    return np.hypot(x.std(), x.mean() / x.size) or 1.0


def _with_margin(solve, p, w, a):
    b = solve(p + 3.5 * spread(p) * np.sin(1000 * p / spread(p))) - w
    gap = 6 * np.vdot(p, a)
    return a - b * gap / (gap + abs(np.vdot(p, b))) if gap > 0 else a


def dbb_auto(solve, p, d):
    w, lambd = solve(p), 8 * spread(p) / spread(d)
    return w, _with_margin(solve, p, w, solve(p + lambd * d) - w) / lambd


def nid_norm(solve, p, d):
    norm = np.linalg.norm(p)
    return solve(p), -(d - p * np.vdot(p, d) / norm**2) / norm


def regularized(solve, p, d, strength):
    w, face = hulls.nearest(solve.candidates, -p / strength)
    return w, -(face @ d.ravel()).reshape(d.shape) / strength


def perturbed(solve, p, d, sigma):
    ws = solve(p + sigma * _normals(p))
    return ws.mean(0), _with_baseline(_dots(ws, d), _normals(p)) / sigma


def perturbed_multiplicative(solve, p, d, sigma):
    """With no baseline."""
    ws = solve(p * np.exp(sigma * _normals(p) - sigma**2 / 2))
    return ws.mean(0), np.tensordot(_dots(ws, d), _normals(p), 1) / (SAMPLES * sigma * p)


def imle(solve, p, d, lambd, two_sided=False):
    q = p + 0.5 * np.log(-np.log(fixed_uniforms(np, (SAMPLES, *p.shape), float)))
    low, width = (q - lambd * d, 2 * lambd) if two_sided else (q, lambd)
    return solve(q).mean(0), (solve(q + lambd * d) - solve(low)).mean(0) / width


def imle_auto(solve, p, d):
    noise = np.log(-np.log(fixed_uniforms(np, (SAMPLES, *p.shape), float)))
    q, lambd = p + 0.3 * spread(p) * noise, 8 * spread(p) / spread(d)
    w = solve(q).mean(0)
    return w, _with_margin(solve, p, w, solve(q + lambd * d).mean(0) - w) / lambd


def spo_plus(solve, p, c):
    difference = solve(c) - solve(2 * p - c)
    return np.vdot(2 * p - c, difference), 2 * difference


def fenchel_young(solve, p, c, is_multiplicative=False):
    factor = np.exp(0.5 * _normals(p) - 0.125) if is_multiplicative else 1
    q = p * factor if is_multiplicative else p + 0.5 * _normals(p)
    w, vs = solve(c), solve(q)
    return np.vdot(p, w) - np.vdot(q, vs) / SAMPLES, w - (factor * vs).mean(0)


def fenchel_young_regularized(solve, p, c, strength):
    w, v = solve(c), hulls.nearest(solve.candidates, -p / strength)[0]
    return np.vdot(p, w - v) + strength / 2 * (np.vdot(w, w) - np.vdot(v, v)), w - v


def pg(solve, p, c, step, two_sided=False):
    high, low, width = p + two_sided * step * c, p - step * c, step * (1 + two_sided)
    value = np.vdot(high, solve(high)) - np.vdot(low, solve(low))
    return value / width, (solve(high) - solve(low)) / width


def pg_auto(solve, p, c):
    """The gradient by a complex step, with both decisions held."""
    h = 0.4 * spread(p) / spread(c)
    u, v = solve(p + 5 * h * c), solve(p - h * c)

    def value(p):
        h = 0.4 * np.sqrt(np.mean((p - p.mean()) ** 2) + (p.mean() / p.size) ** 2) / spread(c)
        return np.sum((p + 5 * h * c) * u - (p - h * c) * v) / (6 * h)

    steps = 1e-30j * np.eye(p.size).reshape(-1, *p.shape)
    return value(p), np.reshape([value(p + step).imag * 1e30 for step in steps], p.shape)


def nce(solve, p, c):
    difference = solve(c) - solve.pool.mean(0)
    return np.vdot(p, difference), difference


def contrastive_map(solve, p, c):
    return np.vdot(p, solve(c) - solve(p)), solve(c) - solve(p)


def pointwise(solve, p, c):
    errors = _dots(solve.pool, p - c)
    return np.mean(errors**2), 2 * np.tensordot(errors, solve.pool, 1) / len(errors)


def pairwise(solve, p, c, margin):
    others = [solve(c) - v for v in solve.pool if (v != solve(c)).any()]
    broken = [edge for edge in others if margin + np.vdot(p, edge) > 0]
    total, count = sum(broken, 0 * p), max(len(others), 1)
    return (margin * len(broken) + np.vdot(p, total)) / count, total / count


def listwise(solve, p, c, tau):
    target = special.softmax(-_dots(solve.pool, c) / tau)
    logs = special.log_softmax(-_dots(solve.pool, p) / tau)
    return -target @ logs, np.tensordot(target - np.exp(logs), solve.pool, 1) / tau


def cave(solve, p, c):
    edges = (solve.candidates - solve(c)).reshape(len(solve.candidates), -1).T
    q = p + (edges @ optimize.nnls(edges, -p.ravel())[0]).reshape(p.shape)
    length, reach = np.linalg.norm(p), np.linalg.norm(q)
    if reach < 1e-9:
        return 1, 0 * p
    cosine = np.vdot(p, q) / (length * reach)
    return 1 - cosine, cosine * p / length**2 - q / (length * reach)


def cave_with_margin(solve, p, c, margin):
    unit, axis = p / np.linalg.norm(p), (1 - 2 * solve(c)) / np.sqrt(p.size)
    value, slope = cave(solve, unit - margin * axis, c)
    return value, (slope - unit * np.vdot(unit, slope)) / np.linalg.norm(p)


def score_function(solve, p, c, sigma):
    regrets = _dots(solve(p + sigma * _normals(p)) - solve(c), c)
    return regrets.mean(), _with_baseline(regrets, _normals(p)) / sigma
