"""With NUMBA_BOUNDSCHECK=1, checks every access through a pointer. Without it, does nothing.

An address that a kernel takes from an array, by `.ctypes.data`, is then a handle: the number of a
segment in its high bits, and an offset in the low ones. So it remembers its array through any
arithmetic, field or call. A table has the bounds of each segment, and the shift from its handles to
real addresses. Real addresses, such as XLA's, fall in the first segments, which have no bounds.

A violation ends the process, as does a bad index into an array: an exception would not leave a C
function, or would become a status that another solver recovers from.
"""

import numba
import numpy as np
from llvmlite import binding, ir
from numpy.typing import NDArray

from argrad._runtime.compiler.llvm import (
    BYTES,
    WORD,
    Builder,
    Value,
    call,
    constant,
)
from argrad._runtime.compiler.numba_internals import Function, hook_lowering

_OFFSET_BITS, _SEGMENTS, _REAL_SEGMENTS = 36, 1 << 26, 1 << 12
# For each segment: the shift, the start and the complement of the end, so zeros set no bounds.
# The last row counts the segments in use. Only pages that are written take memory.
_TABLE = np.zeros((_SEGMENTS + 1 if numba.config.BOUNDSCHECK else 0, 3), np.int64)


def checked(builder: Builder, place: Value, size: Value | None = None) -> Value:
    """The pointer through which to access `size` bytes at `place`; by default, one item."""
    if not CHECKS_BOUNDS:
        return place
    if size is None:
        size = builder.ptrtoint(builder.gep(place.type(None), [WORD(1)]), WORD)
    handle = builder.ptrtoint(place, WORD)
    shift, start, end = map(builder.load, _row_for(builder, handle))
    first, end = builder.add(handle, shift), builder.not_(end)
    is_inside = builder.and_(
        builder.and_(*(builder.icmp_unsigned("<=", *x) for x in ((start, first), (first, end)))),
        builder.icmp_unsigned("<=", size, builder.sub(end, first)),
    )
    _require(builder, builder.or_(is_inside, builder.icmp_signed("==", size, WORD(0))), "pointer")
    return unchecked_pointer(builder, first, place.type)


def unchecked_pointer(builder: Builder, address: Value, kind: ir.Type) -> Value:
    """A pointer that stays a handle, until it is `checked`."""
    return ir.IRBuilder.inttoptr(builder, address, kind)


def handle_of(array: NDArray[np.generic]) -> int:
    """In Python, the address of an array as a kernel would take it."""
    return int(_handle_of(array) if CHECKS_BOUNDS else array.ctypes.data)


def real_address(handle: int) -> int:
    return int(handle) + (_TABLE.item(handle >> _OFFSET_BITS, 0) if CHECKS_BOUNDS else 0)


@numba.njit
def _handle_of(array: NDArray[np.generic]) -> int:
    return array.ctypes.data


def _row(builder: Builder, segment: Value) -> list[Value]:
    module, name = builder.module, "argrad_segments"
    table = module.globals.get(name) or ir.GlobalVariable(module, ir.ArrayType(WORD, 3), name)
    return [builder.gep(table, [segment, WORD(column)]) for column in range(3)]


def _row_for(builder: Builder, handle: Value) -> list[Value]:
    segment = builder.lshr(handle, WORD(_OFFSET_BITS))
    return _row(builder, builder.and_(segment, WORD(_SEGMENTS - 1)))


def _require(builder: Builder, holds: Value, what: str) -> None:
    with builder.if_then(builder.not_(holds), likely=False):
        text = bytearray(f"{what} out of bounds in {builder.module.name}\0".encode())
        message = constant(builder, "overrun", ir.ArrayType(ir.IntType(8), len(text))(text))
        call(builder, "Py_FatalError", ir.VoidType(), builder.bitcast(message, BYTES))


class _KernelBuilder(ir.IRBuilder):  # type: ignore[misc]
    """Builds the functions that `_is_kernel`. All other code is compiled as ever."""

    def inttoptr(self, address: Value, kind: ir.Type, name: str = "") -> Value:
        """For `carray`, and whatever else reads an address without `checked`."""
        shift = self.load(_row_for(self, address)[0])
        return super().inttoptr(self.add(address, shift), kind, name)


def _new_segment(builder: Builder, data: Value, start: Value, end: Value) -> Value:
    """The handle for an array's data. It has the same alignment, in the middle of its segment."""
    address = builder.ptrtoint(data, WORD)
    used = builder.atomic_rmw("add", _row(builder, WORD(_SEGMENTS))[0], WORD(1), "monotonic")
    segment = builder.add(used, WORD(_REAL_SEGMENTS))
    _require(builder, builder.icmp_signed("<", segment, WORD(_SEGMENTS)), "count of segments")
    offset = builder.or_(builder.and_(address, WORD(4095)), WORD(1 << _OFFSET_BITS - 1))
    handle = builder.or_(builder.shl(segment, WORD(_OFFSET_BITS)), offset)
    words = builder.sub(address, handle), start, builder.not_(end)
    for word, place in zip(words, _row(builder, segment), strict=True):
        builder.store(word, place)
    return unchecked_pointer(builder, handle, data.type)


def _is_kernel(function: Function) -> bool:
    """Whether its module takes anything from the solvers or the runtime, other than from `jit`."""
    homes = {str(getattr(x, "__module__", "")) for x in function.__globals__.values()}
    homes.discard("argrad._runtime.jit")
    return any(home.startswith(("argrad.solvers", "argrad._runtime")) for home in homes)


def _require_index(builder: Builder, index: Value, length: Value) -> None:
    _require(builder, builder.icmp_unsigned("<", index, length), "index")


binding.add_symbol("argrad_segments", _TABLE.ctypes.data)
CHECKS_BOUNDS = bool(numba.config.BOUNDSCHECK) and hook_lowering(
    _KernelBuilder, _is_kernel, _require_index, _new_segment
)
