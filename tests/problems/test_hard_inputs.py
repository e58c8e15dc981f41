"""Small cases with known answers, through each interface."""

import cases
import numpy as np
import pytest
from cases import LOWER, UPPER
from interfaces import USUAL, on

import argrad as ag
from argrad.problems import MILP, Knapsack, Status

pytestmark = on(USUAL)
inf, nan = np.inf, np.nan


def diamond_lp():
    milp = cases.diamond_milp()
    return MILP((milp.matrix, milp.row_lower, milp.row_upper))


DIAMONDS = {
    "path": cases.diamond,
    "milp": cases.diamond_milp,
    "lp": diamond_lp,
    "large milp": lambda: cases.on_highs(cases.diamond_milp()),
    "large lp": lambda: cases.on_highs(diamond_lp()),
}
every_diamond = pytest.mark.parametrize("diamond", DIAMONDS.values(), ids=DIAMONDS)
both_sizes = pytest.mark.parametrize("sized", [lambda p: p, cases.on_highs], ids=["small", "large"])


def solved(interface, problem, *rows):
    costs = np.array(rows, float)
    info = interface.call(problem.solve_info, costs)
    np.testing.assert_array_equal(interface.call(problem.solve, costs), info.solutions)
    assert (info.status == Status.OPTIMAL).all()
    return info.solutions.tolist(), info.objectives.tolist()


@every_diamond
def test_nan_is_an_error_that_names_its_row(interface, diamond):
    with interface.raises(ag.InputError, r"row 1 has a cost of NaN at \[2\]"):
        interface.call(diamond().solve, [[1, 1, 2, 2], [1, 1, nan, 2], [1, 1, 2, 2]])


@every_diamond
def test_infinity_forbids_an_arc(interface, diamond):
    assert solved(interface, diamond(), [inf, 1, 2, 3]) == ([LOWER], [5])
    with interface.raises(ag.InfeasibleError, "row 0 is infeasible"):
        interface.call(diamond().solve, [[inf, 1, 2, inf]])


@every_diamond
def test_a_negative_arc_is_found(interface, diamond):
    assert solved(interface, diamond(), [1, 1, 5, -4]) == ([LOWER], [1])


def test_only_a_negative_cycle_is_an_error(interface):
    problem = cases.diamond((1, 2), (2, 1))
    for t in (4, 3):
        assert solved(interface, problem, [1, 1, 3, 5, t, -3]) == ([[0, 1, 1, 0, 0, 1]], [1])
    with interface.raises(ag.UnboundedError, "row 0 has a negative cycle"):
        interface.call(problem.solve, [[1.0, 1, 3, 5, 2, -3]])


@every_diamond
def test_a_tie_does_not_depend_on_other_rows(interface, diamond):
    problem, tie = diamond(), [1, 1, 1, 1]
    batches = [[tie], [[1, 1, 2, 2], tie], [[2, 2, 1, 1], tie]]
    answers = [solved(interface, problem, *batch)[0][-1] for batch in batches]
    assert answers in ([UPPER] * 3, [LOWER] * 3)


@pytest.mark.parametrize(
    "knapsack",
    [cases.small_knapsack, cases.knapsack_milp, lambda: cases.on_highs(cases.knapsack_milp())],
)
def test_the_scale_of_the_values_does_not_matter(interface, knapsack):
    values = np.array([12, 11, 9, 8, 7, 5])
    solutions, _ = solved(interface, knapsack(), 1e-10 * values, 1e10 * values)
    assert solutions == [[1, 0, 0, 1, 1, 0]] * 2


@every_diamond
def test_float64_is_not_rounded_to_float32(interface, diamond):
    solutions, _ = solved(interface, diamond(), [1 + 1e-9, 1, 1, 1], [1, 1, 1 + 1e-9, 1])
    assert solutions == [LOWER, UPPER]


@both_sizes
def test_unbounded_and_infeasible_are_told_apart(interface, sized):
    with interface.raises(ag.UnboundedError, "row 0 is unbounded"):
        interface.call(sized(MILP(([[1, -1]], -inf, 1), integrality=1)).solve, [[-1.0, 0]])
    with interface.raises(ag.InfeasibleError, "row 0 is infeasible"):
        interface.call(sized(MILP(([[2, 2]], 3, 3), integrality=1)).solve, [[1.0, 1]])


@pytest.mark.slow
def test_a_time_limit_is_an_error_and_an_incumbent_comes_on_request(interface):
    a = np.array([pow(3, k + 1, 1009) % 100 for k in range(200)]).reshape(5, 40)
    matrix, b = np.hstack([a, np.eye(5), -np.eye(5)]), [896, 1126, 811, 926, 819]
    binary = np.arange(50) < 40
    problem = MILP((matrix, b, b), (0, np.where(binary, 1, inf)), binary, time_limit=0.1)
    costs = [1.0 - binary]
    with interface.raises(ag.TimeLimitError, "row 0 reached the time limit"):
        interface.call(problem.solve, costs)
    assert np.isnan(interface.call(lambda c: problem.solve(c, on_failure="nan"), costs)).all()

    patient = MILP((matrix, b, b), (0, np.where(binary, 1, inf)), binary, time_limit=0.5)
    incumbent = interface.call(lambda c: patient.solve(c, on_failure="incumbent"), costs)
    np.testing.assert_allclose(matrix @ incumbent[0], b)
    info = interface.call(patient.solve_info, costs)
    assert info.status == Status.TIME_LIMIT
    assert 0 < info.gap[0] <= 1 + 1e-9


@both_sizes
def test_a_milp_has_no_gap(interface, sized):
    problem = sized(cases.knapsack_milp([2, 3, 15, 4, 11], 17))
    values = [20008, 30009, 150002, 40000, 110004]
    assert solved(interface, problem, values) == ([[1, 0, 0, 1, 1]], [170012])


def test_real_and_zero_weights_and_negative_values(interface):
    problem = Knapsack([1.5, 1.6, 0, 0, 2.9], 3)
    expected = ([[0, 0, 1, 0, 1], [0] * 5], [6, 0])
    assert solved(interface, problem, [3, 4, 1, -2, 5], [-1] * 5) == expected
