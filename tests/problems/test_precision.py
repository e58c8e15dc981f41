"""No integer of a solution is rounded to the dtype of its costs."""

from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from interfaces import COMPILED, JAX, JIT, NUMPY, TORCH, USUAL, on

import argrad as ag
from argrad.problems import MILP, Oracle, Parallel, SolutionPool

# An odd number that the dtype cannot hold, and the next dtype.
TOO_LARGE = [
    ("bfloat16", 667, "float32"),
    ("float16", 2049, "float32"),
    ("float32", 2**24 + 1, "float64"),
    ("float16", 10**9 + 1, "float64"),
]
too_large = pytest.mark.parametrize(("dtype", "most", "wider"), TOO_LARGE)


def shares(most, is_bounded=True, integrality=1):
    """The best is (most, 2, 0). The bound is on the variables, or else in rows."""
    rows = [(np.ones(3), most + 2, most + 2)] + [(np.eye(3), 0, most)] * (not is_bounded)
    return MILP(rows, (0, most if is_bounded else np.inf), integrality)


def costs(dtype):
    return np.array([[1, 2, 3], [1, 2, 3]], jnp.dtype(dtype))


@on(USUAL)
@too_large
def test_bounds_past_the_dtype_widen_the_solution(interface, dtype, most, wider):
    problem = shares(most)

    def decisions(c):
        return problem.solve(c), problem.solve_info(c).solutions, ag.layers.DBB(problem)(c)

    for w in interface.call(decisions, costs(dtype)):
        assert (w.tolist(), w.dtype) == ([[most, 2, 0]] * 2, wider)


@on([NUMPY, TORCH, JAX])
@too_large
def test_so_do_the_bounds_of_a_call(interface, dtype, most, wider):
    data = {"upper": np.full(3, most), "rhs": [most + 2]}
    w = interface.call(lambda c: shares(5).solve(c, **data), costs(dtype))
    assert (w.tolist(), w.dtype) == ([[most, 2, 0]] * 2, wider)


@on([NUMPY, TORCH, JIT])
@pytest.mark.parametrize(
    ("kind", "dtype", "most"),
    [("oracle", *case[:2]) for case in TOO_LARGE] + [("milp", *case[:2]) for case in TOO_LARGE[2:]],
)
def test_with_no_bound_to_go_by_it_is_an_error(interface, kind, dtype, most):
    problem = shares(most, False) if kind == "milp" else Oracle(lambda _: [most, 2, 0], 3)
    for _ in range(2):  # after the first batch, the kernel is called directly
        assert problem.solve(costs("float64")).tolist() == [[most, 2, 0]] * 2
    for function in (problem.solve, ag.layers.NID(problem)):
        with interface.raises(ag.InputError, rf"row 0 has {most} at \[0\], which \w+ cannot hold"):
            interface.call(function, costs(dtype))


def test_a_compiled_graph_widens_or_raises():
    w = COMPILED.call(ag.layers.DBB(shares(667)), costs("bfloat16"))
    assert w.tolist() == [[667, 2, 0]] * 2
    with pytest.raises(ag.InputError, match="bfloat16 cannot hold"):
        COMPILED.call(Oracle(lambda _: [667, 2, 0], 3).solve, costs("bfloat16"))


def test_every_way_to_a_solution_is_checked():
    plain, c = shares(2**24 + 1, False), costs("float32")
    with ThreadPoolExecutor(1) as executor:
        for problem in (plain, Parallel(plain, executor), SolutionPool(plain, 0.5)):
            for function in (
                problem.decide,
                problem.solve_info,
                ag.layers.Regularized(problem, 1e-12),
                ag.layers.Perturbed(problem, 1e-3).vjp,
                lambda c, problem=problem: ag.losses.SPOPlus(problem)(c, c),
                lambda c, problem=problem: ag.metrics.regret(problem, c, c),
            ):
                with pytest.raises(ag.InputError, match="float32 cannot hold"):
                    function(c)


@given(
    st.sampled_from(["bfloat16", "float16", "float32"]), st.integers(0, 4200), st.integers(0, 18)
)
def test_it_is_an_error_just_if_the_dtype_would_change_the_number(dtype, digits, power):
    number = float(digits * 2**power + (dtype == "float32") * (digits % 2))
    problem = Oracle(lambda _: [number, 0.1, 0], 3)
    with np.errstate(over="ignore"):
        is_held = float(np.array(number).astype(jnp.dtype(dtype))) == number
    if is_held:
        w = problem.solve(costs(dtype))
        assert (float(w[0, 0]), w.dtype) == (number, dtype)
    else:
        with pytest.raises(ag.InputError, match="cannot hold"):
            problem.solve(costs(dtype))


@on([NUMPY, TORCH, JIT])
@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_half_precision_is_kept_only_within_small_bounds(interface, dtype):
    for most, is_bounded, integrality, wanted in [
        (200, True, 1, dtype),
        (200, True, 0, dtype),
        (2049, False, 1, "float32"),
        (2049.5, True, 0, "float32"),
        (10**5, False, 0, "float32"),
    ]:
        w = interface.call(shares(most, is_bounded, integrality).solve, costs(dtype))
        assert (w.tolist(), w.dtype) == ([[most, 2, 0]] * 2, wanted)


def test_traced_bounds_widen_half_precision():
    def solve(c, upper):
        return shares(5).solve(c, upper=upper, rhs=[669])

    assert JIT.call(solve, costs("bfloat16"), np.full(3, 667)).tolist() == [[667, 2, 0]] * 2


@too_large
def test_a_loss_and_a_gradient_keep_the_dtype_of_the_prediction(dtype, most, wider):
    problem, c = shares(most), costs(dtype)
    value, gradient = ag.losses.SPOPlus(problem).value_and_grad(c, c)
    w, pullback = ag.layers.NID(problem).vjp(c)
    assert (value.dtype, gradient.dtype, pullback(c).dtype, w.dtype) == (dtype, dtype, dtype, wider)


@on([JAX, JIT])
def test_without_float64_jax_raises_for_what_float32_would_round(interface):
    with jax.enable_x64(False):
        assert interface.call(shares(2**25).solve, costs("int32"))[0].tolist() == [2**25, 2, 0]
        with interface.raises(ag.InputError, "float32 cannot hold"):
            interface.call(shares(2**25 + 1).solve, costs("int32"))
        with interface.raises(ag.InputError, "costs: row 0 has an integer that float32 cannot"):
            interface.call(ag.problems.TopK(3, 1).solve, costs("int32") + 10**9)


@too_large
def test_a_dataset_stores_its_solutions_exactly(dtype, most, wider):
    c = costs("float64") / 2**20
    dataset = ag.data.DecisionDataset(shares(most, False), c, c, dtype=jnp.dtype(dtype))
    assert (dataset.solutions.tolist(), dataset.solutions.dtype) == ([[most, 2, 0]] * 2, wider)
    assert dataset.costs.dtype == dtype
