"""Run with NUMBA_BOUNDSCHECK=1. Each access goes `past` items beyond the last that is allowed.

Prints for each its exit code when it stays inside, and when it does not.
"""

from __future__ import annotations

import json
import os

import numpy as np
from numba import carray, njit, types

from argrad._runtime.jit import call_address, pointer
from argrad._runtime.memory import Ints, Reals, Singles, Struct, address_of, clear, copy
from argrad._runtime.simd import broadcast, list_large, load, read, store, total, write

ACCESSES = (
    *("get", "set", "before the start", "singles", "ints", "after alignment", "view"),
    *("get a field", "set a field", "through a field", "through a packed field"),
    *("copy from", "copy to", "negative count", "clear", "load", "load sixteen", "store"),
    *("read", "read float32", "write", "list_large", "array"),
)


class Holder(Struct):
    items: Reals
    last: float


def access(which, past, packed):
    block = np.zeros(64)
    x = block[16:32]  # so an overrun stays within memory, and only the check can see it
    reals, at, spare = Reals(x.ctypes.data), np.int64(x.ctypes.data), Reals(block.ctypes.data)
    sink = 0.0
    if which == 0:
        sink = reals[15 + past]
    elif which == 1:
        (reals + 10)[5 + past] = 1.0
    elif which == 2:
        sink = reals[-past]
    elif which == 3:
        sink = Singles(at)[31 + past]
    elif which == 4:
        Ints(address_of(reals + 15))[past] = 1
    elif which == 5:
        aligned = (at + 63) // 64 * 64
        sink = Reals(aligned)[15 - (aligned - at) // 8 + past]
    elif which == 6:
        sink = Reals(carray(pointer(at), 4, np.float64).ctypes.data)[3 + past]
    elif which == 7:
        sink = Holder(at + 8 * (14 + past)).last
    elif which == 8:
        Holder(at + 8 * (14 + past)).last = 1.0
    elif which == 9:
        Holder(block.ctypes.data).items = reals
        sink = Holder(block.ctypes.data).items[15 + past]
    elif which == 10:
        sink = Holder(packed).items[2 + past]
    elif which == 11:
        copy(spare, reals, 16 + past)
    elif which == 12:
        copy(reals, spare, 16 + past)
    elif which == 13:
        clear(reals + 8, -past)
    elif which == 14:
        clear(reals, 16 + past)
    elif which == 15:
        sink = total(load(reals, 8 + past))
    elif which == 16:
        sink = total(load(Singles(at), 16 + past))
    elif which == 17:
        store(reals, 8 + past, broadcast(1.0))
    elif which == 18:
        sink = total(read((reals, False, 5, 11 + past), 8, 0.0))
    elif which == 19:
        sink = total(read((reals, True, 24 + past, 8), 0, 0.0))
    elif which == 20:
        write((reals, False, 5, 11 + past), 8, broadcast(1.0))
    elif which == 21:
        list_large(Ints(at) + (8 + past), 0, broadcast(0.0), 1.0)
    else:
        x[15 + past] = 1.0
    return int(sink + block[0])


@njit
def call(address, *arguments):
    return call_address(address, arguments)


def exit_code(*arguments):
    if not (child := os.fork()):
        call(*arguments)
        os._exit(0)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


if __name__ == "__main__":
    import resource

    from numba import cfunc

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    kernel = cfunc(types.int64(*[types.int64] * 3))(access)  # which would swallow an exception
    holder = Holder.pack(items=np.zeros(9)[:3])
    call(kernel.address, 0, 0, holder.address)
    codes = {
        name: [exit_code(kernel.address, which, past, holder.address) for past in (0, 1)]
        for which, name in enumerate(ACCESSES)
    }
    print(json.dumps(codes))
