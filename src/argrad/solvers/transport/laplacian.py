"""The linear system behind both a Newton step and the implicit gradient.

For a plan P with sums r and c, L = diag(c) - P' diag(1 / r) P is the Laplacian of a graph on the
columns. It is singular, and more so as the plan falls into blocks, so a ridge is added:

    (L + ridge diag(mass)) y = residual,    with P' diag(1 / r) P = diag(v) K' diag(w) K diag(v).
"""

from argrad._runtime.jit import is_past, step
from argrad._runtime.memory import Reals, clear, copy
from argrad._runtime.products import padded
from argrad._runtime.simd import broadcast, fma, load, read, store, total
from argrad.solvers.transport.state import Scaling, kernel_row, there_and_back


@step
def solve_laplacian(s: Scaling, ridge: float, goal: float) -> None:
    """Sets y, with |residual| <= goal * mass in each column."""
    clear(s.y, s.m)
    # Give up when the passes have cost about as much as an elimination.
    s.eliminates = s.eliminates or not _conjugate_gradients(s, ridge, goal, 8 + s.m // 3)
    if s.eliminates:
        _connect(s, 1e-4 * ridge)
        _eliminate(s, ridge, 1e-4 * ridge)


@step
def _invert_diagonal(s: Scaling, ridge: float) -> None:
    m, diagonal = s.m, s.diagonal
    clear(diagonal, padded(m))
    for i in range(s.n):
        row, w = kernel_row(s, i), s.w[i]
        for j in range(0, m, 8):
            k = read(row, j, 0.0)
            store(diagonal, j, fma(k * w, k, load(diagonal, j)))
    for j in range(m):
        own = max(s.sums[j] - diagonal[j] * s.v[j] * s.v[j], 0.0) + ridge * s.mass[j]
        diagonal[j] = 1 / own if own > 0 else 0.0


@step
def _conjugate_gradients(s: Scaling, ridge: float, goal: float, max_iterations: int) -> bool:
    m, y, r, p, q, v, mass = s.m, s.y, s.residual, s.search, s.product, s.v, s.mass
    _invert_diagonal(s, ridge)
    clear(p, m)
    last = 1.0
    for _ in range(max_iterations):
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


@step
def _add_from(target: Reals, factor: float, source: Reals, first: int, m: int) -> None:
    for j in range(first // 8 * 8, m, 8):
        store(target, j, fma(load(source, j), factor, load(target, j)))


@step
def _connect(s: Scaling, negligible: float) -> None:
    """The weights above the diagonal. At a small epsilon most are 0, and cost nothing here."""
    m, width, row = s.m, padded(s.m), s.scaled
    clear(s.weights, m * width)
    for i in range(s.n):
        root, length = s.w[i] ** 0.5, broadcast(0.0)
        for j in range(0, m, 8):
            store(row, j, read(kernel_row(s, i), j, 0.0) * load(s.v, j) * root)
            length = length + load(row, j)
        size = total(length)  # the root of the row's sum
        for j in range(m - 1):
            if row[j] * size > negligible * min(size * size, s.mass[j]):
                _add_from(s.weights + j * width, row[j], row, j + 1, m)


@step
def _eliminate(s: Scaling, ridge: float, negligible: float) -> None:
    """Add the solution to y. A pivot is a sum of weights, so nothing cancels (Grassmann, Taksar
    and Heyman 1985).
    """
    m, width, x, excess, pivots = s.m, padded(s.m), s.search, s.product, s.diagonal
    copy(x, s.residual, m)
    for j in range(m):
        excess[j] = ridge * s.mass[j]
    for j in range(m):
        row, pivot = s.weights + j * width, excess[j]
        for k in range(j // 8 * 8, m):
            if k <= j or row[k] < negligible * min(s.mass[j], s.mass[k]):
                row[k] = 0.0
            pivot += row[k]
        pivots[j] = inverse = 1 / pivot if pivot > 0 else 0.0
        for k in range(j + 1, m):
            if row[k] > 0:
                share = row[k] * inverse
                _add_from(s.weights + k * width, share, row, k + 1, m)
                excess[k] += share * excess[j]
                x[k] += share * x[j]
        if j % 64 == 63 and is_past(s.deadline_at):
            return
    for j in range(m - 1, -1, -1):
        known = broadcast(0.0)
        for k in range(j // 8 * 8, m, 8):
            known = fma(load(s.weights + j * width, k), load(x, k), known)
        x[j] = (x[j] + total(known)) * pivots[j]
        s.y[j] += x[j]
