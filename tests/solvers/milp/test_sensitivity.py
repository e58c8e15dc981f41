from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse

from argrad.errors import SolverError
from argrad.solvers.milp import sensitivity
from argrad.solvers.milp.program import Constraints
from argrad.solvers.milp.sensitivity import duals, pull_back
from tests.support.linear_programs import BOUNDS, KINDS, by_scipy, draw, in_units


@pytest.fixture(params=["dense", "sparse"], autouse=True)
def _method(request, monkeypatch):
    if request.param == "sparse":
        monkeypatch.setattr(sensitivity, "_MAX_DENSE", -1)


def program_of(A, below, above, lower, upper):
    A = sparse.csr_array(np.array(A, float))
    sides = (np.broadcast_to(np.float64(side), A.shape[:1]) for side in (below, above))
    bounds = (np.broadcast_to(np.float64(bound), A.shape[1:]) for bound in (lower, upper))
    return Constraints(A, *sides, *bounds, np.zeros(A.shape[1], bool))


@pytest.mark.parametrize("kind", KINDS)
def test_the_duals_prove_optimality_in_any_units(kind):
    rng = np.random.default_rng(0)
    for case in range(30):
        program, c = draw(rng, kind)
        c = np.round(c) if case % 3 == 0 else c  # many optima
        x = by_scipy(program, c)
        rows, columns = (10.0 ** (rng.uniform(-6, 6, k) * (case % 2)) for k in program.matrix.shape)
        found = duals(in_units(program, rows, columns), c / columns, x * columns)
        y = [getattr(found, name) * (rows if "row" in name else columns) for name in BOUNDS]
        np.testing.assert_allclose((y[0] + y[1]) @ program.matrix + y[2] + y[3], c, atol=1e-8)
        assert min(np.r_[y[0], -y[1], y[2], -y[3]]) > -1e-8
        bound = sum(
            v[v != 0] @ getattr(program, name)[v != 0] for v, name in zip(y, BOUNDS, strict=True)
        )
        assert bound == pytest.approx(c @ x, abs=1e-8)


@pytest.mark.parametrize("kind", KINDS)
def test_the_gradient_is_the_derivative_along_any_move_that_keeps_the_active_set(kind):
    rng, step = np.random.default_rng(1), 1e-5
    for _ in range(25):
        program, c = draw(rng, kind)
        x, g, A = by_scipy(program, c), rng.normal(size=len(c)), program.matrix
        found = pull_back(program, c, x, g)
        # Every bound follows the point x + t dx; the rows follow a new matrix too, if that is safe.
        dx, dA = rng.normal(size=len(c)), rng.normal(size=A.shape) * (kind in ("generic", "free"))
        dA *= A.toarray().any(1, keepdims=True)
        moves = dict(zip(BOUNDS, (*[A @ dx + dA @ x] * 2, dx, dx), strict=True))
        if kind in ("generic", "free"):
            moves = {name: move + np.cos(np.arange(len(move))) for name, move in moves.items()}

        def at(t, program=program, moves=moves, dA=dA, c=c):
            moved = {name: getattr(program, name) + t * move for name, move in moves.items()}
            matrix = sparse.csr_array(program.matrix + t * dA)
            return by_scipy(replace(program, matrix=matrix, **moved), c)

        if (ahead := at(step)) is None:  # an equality with no entries has moved
            continue
        slope = sum(getattr(found, name) @ move for name, move in moves.items())
        slope += (found.entries(*np.indices(A.shape)) * dA).sum()
        assert slope == pytest.approx(g @ (ahead - at(-step)) / (2 * step), rel=1e-4, abs=1e-6)


def test_at_a_kink_an_equality_gets_the_derivative_on_its_feasible_side():
    program = program_of([[1, 1]], 0, 0, 0, 10)
    assert duals(program, np.array([1.5, 1]), np.zeros(2)).rhs.tolist() == [1.0]


def test_a_point_inside_a_face_of_optima_has_the_duals_of_that_face():
    program = program_of([[1, 1, 1]], 2, np.inf, -np.inf, np.inf)
    assert duals(program, np.full(3, 3.0), np.array([1, 0.5, 0.5])).row_lower.tolist() == [3.0]


def test_a_batch_has_its_own_bounds_and_entries_and_a_failed_row_gets_zeros():
    demand, a = np.array([[2.0], [12], [30]]), np.array([[1.0, 1], [1, 2], [1, 1]])
    program = replace(program_of([[1, 1]], 0, np.inf, 0, 10), row_lower=demand)
    found = duals(program, np.array([1, 3.0]), np.array([[2, 0], [10, 1], [np.nan] * 2]), a)
    np.testing.assert_allclose(found.rhs, [[1], [1.5], [0]])
    np.testing.assert_allclose(found.upper, [[0, 0], [-0.5, 0], [0, 0]])
    np.testing.assert_allclose(found.entries([0, 0], [0, 1]), [[-2, 0], [-15, -1.5], [0, 0]])


def test_integer_and_forbidden_variables_stay_where_they_are():
    program = replace(program_of([[1, 1, 1]], 2.5, np.inf, 0, 9), integer=np.array([1, 0, 0], bool))
    found = duals(program, np.array([1, np.inf, 1.5]), np.array([2, 0, 0.5]))
    assert (found.rhs.tolist(), found.lower.tolist()) == ([1.5], [0, 0, 0])


def test_a_point_that_is_not_optimal_is_an_error():
    with pytest.raises(SolverError, match="no basis"):
        duals(program_of([[1, 1]], 2, np.inf, 0, 10), np.array([1, 1.5]), np.array([0, 2.0]))
