"""The linear system behind both a Newton step and the implicit gradient.

For a plan P with sums r and c, L = diag(c) - P' diag(1 / r) P is the Laplacian of a graph on the
columns. It is singular, and more so as the plan falls into blocks, so a ridge is added:

    (L + ridge diag(mass)) y = residual,    with P' diag(1 / r) P = diag(v) K' diag(w) K diag(v).

Penalties on the marginals only scale w and c.
"""

from argrad._runtime.jit import is_past, step
from argrad._runtime.memory import clear
from argrad._runtime.products import padded
from argrad._runtime.simd import broadcast, fma, load, read, store, total
from argrad.solvers.transport.matrix import fill_row, kernel_row, there_and_back
from argrad.solvers.transport.state import Scaling


@step
def _invert_diagonal(s: Scaling, ridge: float) -> None:
    m, diagonal = s.m, s.diagonal
    clear(diagonal, padded(m))
    for i in range(s.n):
        if s.dimension:
            fill_row(s, i)
        row, w = kernel_row(s, i), s.w[i]
        for j in range(0, m, 8):
            k = read(row, j, 0.0)
            store(diagonal, j, fma(k * w, k, load(diagonal, j)))
    for j in range(m):
        own = max(s.sums[j] - diagonal[j] * s.v[j] * s.v[j], 0.0) + ridge * s.mass[j]
        diagonal[j] = 1 / own if own > 0 else 0.0


@step
def solve_laplacian(s: Scaling, ridge: float, goal: float) -> bool:
    """Sets y by conjugate gradients. Returns whether |residual| <= goal * mass in each column."""
    m, y, r, p, q, v, mass = s.m, s.y, s.residual, s.search, s.product, s.v, s.mass
    _invert_diagonal(s, ridge)
    clear(y, m)
    clear(p, m)
    last = 1.0
    for _ in range(100 * m):  # far more than m, as rounding spoils the conjugacy
        is_done, size = True, 0.0
        for j in range(m):
            is_done &= not abs(r[j]) > goal * mass[j]
            size += r[j] * s.diagonal[j] * r[j]
        if is_done or is_past(s.deadline_at):
            return True
        for j in range(0, m, 8):
            store(p, j, fma(load(p, j), size / last, load(r, j) * load(s.diagonal, j)))
            store(s.scaled, j, load(p, j) * load(v, j))
        there_and_back(s, s.scaled, q, s.z, False)
        curvature = broadcast(0.0)
        for j in range(0, m, 8):
            own = fma(load(mass, j), ridge, load(s.sums, j)) * load(p, j)
            store(q, j, own - load(q, j) * load(v, j))
            curvature = fma(load(q, j), load(p, j), curvature)
        if not total(curvature) > 0:
            break
        length, last = size / total(curvature), size
        for j in range(0, m, 8):
            store(y, j, fma(load(p, j), length, load(y, j)))
            store(r, j, fma(load(q, j), -length, load(r, j)))
    return False
