from __future__ import annotations

import gc

import numpy as np
import pytest
from numba import njit

from argrad._runtime.memory import (
    Ints,
    Reals,
    Singles,
    Struct,
    address_of,
    clear,
    copy,
    read_array,
)

SPECIAL = [np.nan, np.inf, -np.inf, -0.0, 5e-324, 1.7e308]


class InnerSample(Struct):
    count: int
    entries: Reals


class OuterSample(Struct):
    flag: bool
    size: int
    scale: float
    places: Ints
    inner: InnerSample


def same_bits(a, b):
    return a.dtype == b.dtype and a.tobytes() == b.tobytes()


@pytest.mark.parametrize(
    ("pointer", "items"),
    [
        (Reals, np.array(SPECIAL)),
        (Singles, np.array([np.nan, -np.inf, -0.0, 1e-45, 3e38], np.float32)),
        (Ints, np.array([-(2**63), 2**63 - 1, 2**53 + 1, -1, 0])),
    ],
)
def test_a_pointer_is_indexed_like_its_array(pointer, items):
    @njit
    def reverse(source, target):
        end, out = pointer(source.ctypes.data) + len(source), pointer(target.ctypes.data)
        for j in range(len(source)):
            out[np.uint64(j)] = end[-1 - j]
        return address_of(end) - address_of(end + -len(source))

    target = np.ones_like(items)
    assert reverse(items, target) == items.nbytes
    assert same_bits(target, items[::-1])


def test_a_store_converts_to_the_type_of_the_items():
    @njit
    def put(singles, reals):
        Singles(singles.ctypes.data)[1] = 0.1
        Reals(reals.ctypes.data)[1] += 3

    singles, reals = np.zeros(3, np.float32), np.ones(3)
    put(singles, reals)
    assert same_bits(singles, np.array([0, 0.1, 0], np.float32))
    assert reals.tolist() == [1, 4, 1]


def test_copy_may_overlap_and_clear_stops_at_its_count():
    @njit
    def move(x, target, source, count):
        copy(Reals(x.ctypes.data) + target, Reals(x.ctypes.data) + source, count)

    @njit
    def wipe(x, start, count):
        clear(Ints(x.ctypes.data) + start, count)

    given = np.array([*SPECIAL, *range(1, 15)], float)
    for target, source, count in np.ndindex(4, 4, 18):
        x, expected = given.copy(), given.copy()
        move(x, target, source, count)
        expected[target : target + count] = given[source : source + count]
        assert same_bits(x, expected)
        wipe(x.view(np.int64), source, count)
        expected[source : source + count] = 0
        assert same_bits(x, expected)


def test_compiled_code_sees_what_python_packs_and_python_what_it_writes():
    @njit
    def update(address):
        outer = OuterSample(address)
        inner = outer.inner
        seen = outer.flag, outer.size, outer.scale, outer.places[1], inner.entries[inner.count - 1]
        outer.flag, outer.size, outer.scale = False, 7, 2  # an integer, for a float
        inner.entries = inner.entries + 1
        inner.entries[0] = -np.inf
        return seen

    inner = InnerSample.pack(count=3, entries=np.arange(6, dtype=np.float32)[::2])
    outer = OuterSample.pack(flag=True, size=-(2**62), scale=0.1, places=[4, 5], inner=inner)
    del inner
    gc.collect()
    assert update(outer.address) == (True, -(2**62), 0.1, 5, 4.0)
    fields = OuterSample.read(outer.address)
    assert (fields.flag, fields.size, fields.scale) == (False, 7, 2.0)
    assert read_array(fields.places, 2, np.int64).tolist() == [4, 5]
    assert read_array(InnerSample.read(fields.inner).entries, 2, float).tolist() == [-np.inf, 4]
    assert outer.halves[0] + (outer.halves[1] << 32) == outer.address


def test_a_structure_has_a_word_for_each_field_and_zeros_for_those_left_out():
    packed = OuterSample.pack(size=3)
    assert read_array(packed.address, OuterSample.words(), np.int64).tolist() == [0, 3, 0, 0, 0]
    with pytest.raises(ValueError, match="not in list"):
        OuterSample.pack(weight=1)
