import numpy as np
import pytest
from numba import njit

from argrad._runtime.memory import Ints, Reals, Singles
from argrad._runtime.simd import (
    BLOCK,
    GAMMA,
    broadcast,
    exp,
    first,
    fma,
    if_below,
    least,
    list_large,
    load,
    log,
    minimum,
    pair_sums,
    read,
    store,
    total,
    uniforms,
    write,
    zeros_for,
)

SPECIAL = np.array([np.nan, np.inf, -np.inf, 0.0, -0.0, 1.0, -2.5, 1e-40])
WIDTHS = pytest.mark.parametrize(("pointer", "dtype"), [(Reals, np.float64), (Singles, np.float32)])


def pairs(dtype):
    """Every pair of special values, and then usual ones."""
    usual = np.random.default_rng(0).normal(size=(2, 64))
    return np.hstack([np.reshape(np.meshgrid(SPECIAL, SPECIAL), (2, -1)), usual]).astype(dtype)


@WIDTHS
def test_arithmetic_is_numpys_in_each_lane(pointer, dtype):
    @njit
    def apply(xs, ys, results):
        n, out = len(xs), pointer(results.ctypes.data)
        zero = zeros_for(out)
        for j in range(0, n, 64 // results.itemsize):
            x, y = load(pointer(xs.ctypes.data), j), load(pointer(ys.ctypes.data), j)
            own = x + y, x - y, x * y, x / y, 0.1 - x, x * 0.1, fma(x, 2.0, y), if_below(x, y, 3.0)
            for i in range(8):
                store(out, i * n + j, own[i])
            store(out, 8 * n + j, zero)

    x, y = pairs(dtype)
    results = np.ones((9, len(x)), dtype)
    apply(x, y, results)
    with np.errstate(all="ignore"):
        expected = [x + y, x - y, x * y, x / y, 0.1 - x, x * 0.1, x * 2 + y, 3 * (x < y)]
    np.testing.assert_array_equal(results, [*expected, np.zeros_like(x)])


def test_minimum_gives_its_second_argument_for_a_nan():
    @njit
    def apply(xs, ys, out):
        for j in range(0, len(xs), BLOCK):
            x, y = load(Reals(xs.ctypes.data), j), load(Reals(ys.ctypes.data), j)
            store(Reals(out.ctypes.data), j, minimum(x, y))
        return out

    x, y = pairs(np.float64)
    np.testing.assert_array_equal(apply(x, y, np.empty_like(x)), np.where(x < y, x, y))


def test_reductions_count_every_lane_once():
    @njit
    def reduce(reals, singles, sums):
        x, y = load(Reals(reals.ctypes.data), 0), load(Reals(reals.ctypes.data), BLOCK)
        store(Reals(sums.ctypes.data), 0, pair_sums(x, y))
        sixteen = load(Singles(singles.ctypes.data), 0)
        return total(x), total(sixteen), least(x), first(y), total(broadcast(reals[0]))

    for lane in range(16):
        for odd_one in (-(2.0**20), np.inf, -np.inf):
            x, sums = 2.0 ** np.arange(16), np.empty(BLOCK)
            x[lane] = odd_one
            found = reduce(x, x.astype(np.float32), sums)
            assert found == (x[:8].sum(), x.sum(), x[:8].min(), x[8], 8 * x[0])
            assert sums.tolist() == (x[::2] + x[1::2]).tolist()


def test_list_large_lists_each_subset_of_lanes_in_order():
    @njit
    def apply(x, places):
        return list_large(Ints(places.ctypes.data), 40, load(Reals(x.ctypes.data), 0), 0.5)

    large = [0.6, -0.6, np.inf, -np.inf, 1, -1, 1e300, np.nextafter(0.5, 1)]
    small = [0.5, -0.5, np.nan, 0, -0.0, 0.1, -0.1, 1e-300]
    for mask in np.ndindex((2,) * BLOCK):
        places = np.full(BLOCK + 1, -1)
        count = apply(np.where(mask, large, small), places)
        assert places[:count].tolist() == (40 + np.flatnonzero(mask)).tolist()
        assert places[BLOCK] == -1


@WIDTHS
def test_exp_is_good_to_the_last_digits_and_zero_far_below(pointer, dtype):
    @njit
    def apply(x):
        values = pointer(x.ctypes.data)
        for j in range(0, len(x), 64 // x.itemsize):
            store(values, j, exp(load(values, j)))
        return x

    low, high = (-300, 700) if dtype is np.float64 else (-87, 87)
    x = np.append(np.linspace(low + 1e-3, high, 4000), np.linspace(-1, 1, 96)).astype(dtype)
    np.testing.assert_allclose(apply(x.copy()), np.exp(x.astype(float)), 4 * np.finfo(dtype).eps)
    edges = np.array([0.0, -0.0, low - 1e-3, -1e3, -1e30, -np.inf, 1e-30, np.nan] * 2, dtype)
    assert apply(edges).tolist() == [1, 1, 0, 0, 0, 0, 1, 0] * 2


def test_log_is_good_to_eight_digits_for_every_normal_number():
    @njit
    def apply(x):
        for j in range(0, len(x), BLOCK):
            store(Reals(x.ctypes.data), j, log(load(Reals(x.ctypes.data), j)))
        return x

    limits = np.finfo(float)
    edges = [limits.tiny, limits.max, 1, 1 - 2**-53, 1 + 2**-52, 0.5**0.5, 2**0.5, 2]
    x = np.concatenate([np.geomspace(1e-307, 1e308, 2000), np.linspace(0.5, 2, 2000), edges])
    np.testing.assert_allclose(apply(x.copy()), np.log(x), 1e-8)


def splitmix64(state):
    while True:
        x = state = (state + 0x9E3779B97F4A7C15) % 2**64
        x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        x = (x ^ x >> 27) * 0x94D049BB133111EB % 2**64
        yield x ^ x >> 31


def test_uniforms_are_the_high_bits_of_splitmix64():
    @njit
    def draw(state, out):
        for j in range(0, len(out), BLOCK):
            store(Reals(out.ctypes.data), j, uniforms(state + j * GAMMA))
        return out

    for state in (0, 1234567, -1, 2**63 - 1, -GAMMA):  # the last gives a 0 first
        numbers = splitmix64(state)
        expected = [((next(numbers) >> 12) + 0.5) / 2**52 for _ in range(24)]
        assert draw(state, np.empty(24)).tolist() == expected


@pytest.mark.parametrize(
    ("pointer", "dtype", "stored"),
    [(Reals, np.float64, (np.float64, np.float32)), (Singles, np.float32, (np.float32,))],
)
def test_rows_of_any_length_are_read_and_written_up_to_their_end(pointer, dtype, stored):
    @njit
    def triple(address, is_single, length, seen):
        row, out = (Reals(address), is_single, 3, length), pointer(seen.ctypes.data)
        fill = zeros_for(out) - 7.0
        for j in range(0, len(seen), 64 // seen.itemsize):  # on past the end of the row
            store(out, j, read(row, j, fill))
            write(row, j, load(out, j) * 3.0)

    for kind in stored:
        for length in range(35):
            matrix, seen = (
                np.resize([*SPECIAL, 0.1, 1 / 3, 9], 60).astype(kind),
                np.empty(48, dtype),
            )
            expected, row = matrix.copy(), matrix[3 : 3 + length].astype(dtype)
            expected[3 : 3 + length] = row * 3
            triple(matrix.ctypes.data, kind is np.float32, length, seen)
            np.testing.assert_array_equal(seen, [*row, *[-7] * (48 - length)])
            np.testing.assert_array_equal(matrix, expected)
