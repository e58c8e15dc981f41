"""The compiled solvers of two-stage programs, with the extensive form taken away from them."""

import numpy as np
import pytest
from differential import recourse_programs
from scipy.optimize import milp
from waiting import ctrl_c_at_work, until_the_pool_is_idle

import argrad as ag
from argrad.solvers.two_stage.extensive import ExtensiveForm, ExtensiveSolver
from argrad.solvers.two_stage.program import placed
from benchmarks import recourse_models

pytestmark = pytest.mark.slow


@pytest.fixture
def no_fallback(monkeypatch):
    monkeypatch.delattr(ExtensiveSolver, "solve")


def by_highs(plan, scenarios):
    program, count = plan._linear.program, len(scenarios)
    form = ExtensiveForm(program, count, program.cvar)
    each = placed(program.numbers, program.uncertain, scenarios)
    numbers = form.numbers(each, np.full(count, 1 / count))
    rows = form.constraints(numbers).matrix, *numbers[3:5]
    given = {"constraints": rows, "bounds": numbers[1:3], "integrality": form.integer}
    return milp(numbers.costs, **given, options={"mip_rel_gap": 0}).fun


def newsvendors(n, integer=False, **options):
    rows = np.eye(n), 0, np.inf
    model = ag.problems.MILP(rows, integrality=np.full(n, integer), costs=np.ones(n))
    return ag.problems.TwoStage(model, range(n), range(n), **options)


@pytest.mark.parametrize("seed", range(24))
def test_hard_programs_equal_highs(seed):
    assert not recourse_programs.faults(seed)


@pytest.mark.parametrize(
    ("family", "n"),
    [(family, sizes[0]) for family, sizes in recourse_models.SIZES.items()]
    + [(recourse_models.inventory, 41), (recourse_models.risk_averse, 33)]  # a dense first stage
    + [(recourse_models.staffing, 18)],
)
def test_each_family_is_solved_without_the_extensive_form(family, n, no_fallback):
    rng = np.random.default_rng(1)
    plan, typical = family(n, rng)
    scenarios = recourse_models.scenarios(typical, rng, 1, 20)[0]
    costs = np.sort(plan.objective(plan.solve(scenarios), scenarios))
    worst = costs[round(20 * (plan.cvar or 0)) :]
    assert worst.mean() == pytest.approx(by_highs(plan, scenarios), rel=1e-9)


def test_tied_decisions_give_a_vertex(no_fallback):
    """Any order from the fifth demand to the sixth is best."""
    demands = np.random.default_rng(0).uniform(1, 9, (6, 10, 4))
    orders, ends = newsvendors(4, shortage=2).solve(demands), np.sort(demands, axis=1)[:, 4:6]
    assert abs(ends - orders[:, None]).min(axis=1).max() < 1e-12


@pytest.mark.parametrize("integer", [False, True])
def test_thousands_of_scenarios_give_the_critical_quantile(integer, no_fallback):
    demands = np.random.default_rng(0).gamma(3, 40, (2001, 3))
    demands = demands.round() if integer else demands
    orders = newsvendors(3, integer, shortage=4).solve(demands)
    assert orders == pytest.approx(np.sort(demands, axis=0)[1500], rel=1e-12)


@pytest.mark.parametrize("integer", [False, True])
def test_an_answer_does_not_depend_on_its_batch(integer, no_fallback):
    rng, plan = np.random.default_rng(2), newsvendors(3, integer, shortage=2)
    demands = rng.integers(0, 9, (12, 40, 3)) * 1.0
    weights = np.arange(40) < rng.choice([2, 4, 10, 40], (12, 1))
    alone = [plan.solve(own[kept]) for own, kept in zip(demands, weights, strict=True)]
    assert np.array_equal(plan.solve(demands, weights * 1.0), alone)


def test_unlikely_scenarios_must_still_have_a_recourse():
    weights = np.array([1, 1, 1e-30])
    assert newsvendors(1).solve([[2.0], [3.0], [7.0]], weights) == pytest.approx([7])


@pytest.mark.parametrize(
    ("family", "n", "count"),
    [(recourse_models.assembly, 150, 400), (recourse_models.commitment, 24, 10)],
)
def test_ctrl_c_ends_a_long_solve(family, n, count):
    rng = np.random.default_rng(0)
    plan, typical = family(n, rng)
    scenarios = recourse_models.scenarios(typical, rng, 40, count)
    with pytest.raises(KeyboardInterrupt), ctrl_c_at_work():
        plan.solve(scenarios)
    until_the_pool_is_idle()
