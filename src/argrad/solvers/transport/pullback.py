"""The implicit gradient of a plan P (Luise et al. 2018; Eisenberger et al. 2022).

Fit x_i + y_j to the upstream gradient G by least squares with the weights P. Then x and y are the
gradients in the marginals, and P (x + y - G) / epsilon is that in the cost. A penalty rho
on a marginal is a ridge of epsilon / rho on its side of the fit.
"""

from argrad._runtime.memory import copy
from argrad._runtime.simd import (
    broadcast,
    fma,
    if_below,
    load,
    minimum,
    read,
    store,
    total,
    write,
)
from argrad.solvers.transport.laplacian import solve_laplacian
from argrad.solvers.transport.matrix import kernel_row
from argrad.solvers.transport.state import NOT_CONVERGED, SOLVED, Scaling


def pull_back(address: int) -> int:
    """The plan comes in place of the cost. Where it is 0, the upstream gradient may be NaN."""
    s = Scaling(address)
    gradient, s.K, upstream, x, y = s.K, s.cost, s.upstream, s.row_out, s.col_out
    m, is_single, epsilon, largest = s.m, s.K_is_single, s.epsilon, 0.0
    for i in range(s.n):
        plan, given = kernel_row(s, i), (upstream, is_single, i * m, m)
        mass = moment = broadcast(0.0)
        for j in range(0, m, 8):
            p = read(plan, j, 0.0)
            mass, moment = mass + p, moment + if_below(0.0, p, p * read(given, j, 0.0))
        s.w[i] = 1 / (total(mass) * (1 + epsilon / s.row_rho)) if total(mass) > 1e-300 else 0.0
        x[i] = mean = total(moment) * s.w[i]
        for j in range(0, m, 8):
            p = read(plan, j, 0.0)
            flow = if_below(0.0, p, p * read(given, j, 0.0))
            store(s.sums, j, load(s.sums, j) + p)
            store(s.residual, j, load(s.residual, j) + (flow - p * mean))
            store(s.g, j, load(s.g, j) - minimum(flow, 0.0 - flow))
    for j in range(m):
        s.v[j], s.mass[j] = 1.0, s.sums[j]
        largest = max(largest, s.g[j] / s.sums[j]) if s.sums[j] > 0 else largest
        s.sums[j] *= 1 + epsilon / s.col_rho
    largest = largest if largest > 0 else 1.0
    for j in range(m):
        s.residual[j] /= largest
    if not solve_laplacian(s, 1e-14, s.tol):
        return NOT_CONVERGED
    for j in range(m):
        s.y[j] *= largest
    copy(y, s.y, m)
    for i in range(s.n):
        plan, given, moment = kernel_row(s, i), (upstream, is_single, i * m, m), broadcast(0.0)
        for j in range(0, m, 8):
            moment = fma(read(plan, j, 0.0), load(s.y, j), moment)
        x[i] = own = x[i] - total(moment) * s.w[i]
        for j in range(0, m, 8):
            p = read(plan, j, 0.0)
            misfit = (load(s.y, j) + own) - read(given, j, 0.0)
            write((gradient, is_single, i * m, m), j, if_below(0.0, p, p * misfit * (1 / epsilon)))
    return SOLVED
