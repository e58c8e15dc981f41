"""Newton steps on the optimality conditions of the extensive form.

With Theta the sum of a node's theta, the matrix is [Theta + rho, A'; A, -1 / Theta]. It is
quasidefinite, so it needs no pivoting (Vanderbei 1995). Eliminating the scenarios leaves the Schur
complement of the first stage, and the work is linear in their number.
"""

from argrad._runtime.jit import is_past, nonliteral, step
from argrad._runtime.memory import clear
from argrad._runtime.products import add_multiple, block_dot, padded, subtract_rows
from argrad._runtime.simd import BLOCK, broadcast, first, fma, minimum, total
from argrad._runtime.vectors import Vectors, maximum
from argrad.solvers.two_stage.lanes import Form, average_lanes, shifted

_NO_BOUND = 1e-30  # the Theta of a row that nothing holds
_ZERO = nonliteral(0)


@step
def _update_by_panel(form: Form, k: int, p: int, shift: int) -> int:
    """With columns k to k + 3, which end alike. p counts the targets, and is returned."""
    L, starts, targets = form.L, form.starts, form.pattern.targets
    shared, count = starts[form.pattern.first], starts[k + 1] - starts[k] - 1
    A, B = L + (starts[k + 1] - count), L + (starts[k + 2] - count)
    C, D = L + (starts[k + 3] - count), L + (starts[k + 4] - count)
    for i in range(count):
        a, b = 0.0 - A[i] * L[starts[k]], 0.0 - B[i] * L[starts[k + 1]]
        c, d = 0.0 - C[i] * L[starts[k + 2]], 0.0 - D[i] * L[starts[k + 3]]
        for j in range(i, count):
            target, p = shifted(targets[p], shared, shift), p + 1
            L[target] = fma(a, A[j], fma(b, B[j], fma(c, C[j], fma(d, D[j], L[target]))))
        A[i], B[i], C[i], D[i] = a, b, c, d
    return p


@step
def _inverse(form: Form, k: int, pivot: float, rho: float) -> float:
    """Rounding must not change a pivot's sign."""
    if form.is_row[k]:
        return 1.0 / minimum(pivot, -0.5 * form.diagonal[k])  # type: ignore[no-any-return]
    return 1.0 / maximum(pivot, rho * form.weight[k])  # type: ignore[no-any-return]


@step
def _eliminate(form: Form, start: int, stop: int, p: int, rho: float) -> None:
    """Factor one group's columns, or the first stage's. p is where their targets begin."""
    L, starts, targets = form.L, form.starts, form.pattern.targets
    shared = starts[form.pattern.first]
    shift, panel = starts[start] - shared, form.pattern.panel + min(form.pattern.first - start, 0)
    for k in range(stop - 1, start - 1, -1):
        L[starts[k]] = inverse = _inverse(form, k, L[starts[k]], rho)
        end, width = starts[k + 1], panel[k]
        for a in range(starts[k] + 1, starts[k] + width if width else end):
            multiple = 0.0 - L[a] * inverse
            for b in range(a, end):
                target, p = shifted(targets[p], shared, shift), p + 1
                L[target] = fma(multiple, L[b], L[target])
            L[a] = multiple
        if width == 1:
            p = _update_by_panel(form, k, p, shift)


@step
def _eliminate_dense(form: Form, rho: float) -> None:
    """The first stage is the same in all lanes, so here a vector holds eight entries instead."""
    n, stride = form.pattern.dense, padded(form.pattern.dense)
    inverses, multiples = form.U + n * stride, form.U + (n + 1) * stride
    for k in range(n - 1, -1, -1):
        row, column = form.U + k * stride, form.L + (form.starts[k] + k)
        clear(row, padded(k + 1))
        for j in range(k + 1):
            row[j] = total(column[-j]) / BLOCK
        for i in range(1, n - k):
            multiples[i] = row[i * stride + k] * inverses[k + i]
        subtract_rows(row, multiples + 1, row + stride, stride, n - k - 1, k + 1)
        inverses[k] = first(_inverse(form, k, broadcast(row[k]), rho))


@step
def _substitute_dense(form: Form) -> None:
    n, stride, U = form.pattern.dense, padded(form.pattern.dense), form.U
    inverses, x, y = U + n * stride, U + (n + 1) * stride, U + (n + 2) * stride
    clear(x, stride)
    for k in range(n):
        x[k] = first(form.dx[k])
    for k in range(n - 1, -1, -1):
        y[k] = x[k]
        add_multiple(x, -y[k] * inverses[k], U + k * stride, k)
    clear(x, stride)
    for k in range(n):
        x[k] = (y[k] - block_dot(U + k * stride, x, k)) * inverses[k]
        form.dx[k] = broadcast(x[k])


@step
def factor(form: Form, rho: float) -> bool:
    """For the Theta in `diagonal`, with a proximal term rho. False if the deadline has passed."""
    pattern, L, diagonal = form.pattern, form.L, form.diagonal
    clear(L, BLOCK * form.starts[form.nodes])
    for i in range(form.nodes):
        if form.is_row[i]:
            diagonal[i] = 1.0 / fma(_NO_BOUND, form.weight[i], diagonal[i])
            L[form.starts[i]] = 0.0 - diagonal[i]
        else:
            L[form.starts[i]] = fma(rho, form.weight[i], diagonal[i])
    for e in range(form.edges):
        L[form.slots[e]] = form.entry[e]
    size = pattern.size - pattern.first
    for group in range(form.groups):
        if group % 16 == 0 and is_past(form.deadline_at):
            return False
        start = pattern.first + group * size
        _eliminate(form, start, start + size, _ZERO, rho)
    start = form.starts[pattern.dense]
    average_lanes(L + start, form.starts[pattern.first] - start)
    _eliminate(form, pattern.dense, pattern.first, pattern.first_products, rho)
    _eliminate_dense(form, rho)
    return True


@step
def _substitute(form: Form) -> None:
    """Solve for the right-hand side in dx. L has the inverse pivots, and is negated below them."""
    L, starts, below, dx, pattern = form.L, form.starts, form.below, form.dx, form.pattern
    for start, stop in ((pattern.first, form.nodes), (pattern.dense, pattern.first)):
        for k in range(stop - 1, start - 1, -1):
            value = dx[k]
            for a in range(starts[k] + 1, starts[k + 1]):
                dx[below[a]] = fma(L[a], value, dx[below[a]])
        if start == pattern.first:
            average_lanes(dx, start)
    _substitute_dense(form)
    for k in range(pattern.dense, form.nodes):
        value = dx[k] * L[starts[k]]
        for a in range(starts[k] + 1, starts[k + 1]):
            value = fma(L[a], dx[below[a]], value)
        dx[k] = value


@step
def newton_step(form: Form, gradient: Vectors) -> None:
    """Set dx from the factors, and the right-hand side (q - gradient, q / Theta)."""
    q, dx, is_row, diagonal = form.q, form.dx, form.is_row, form.diagonal
    for i in range(form.nodes):
        dx[i] = q[i] * diagonal[i] if is_row[i] else q[i] - gradient[i]
    _substitute(form)
    for i in range(form.nodes):
        if is_row[i]:
            dx[i] = (q[i] + dx[i]) * diagonal[i]


@step
def dual_step(form: Form, b: int) -> float:
    return form.theta[b] * (form.h[b] - form.sign[b] * form.dx[form.node[b]])
