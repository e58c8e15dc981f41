"""With NUMBA_BOUNDSCHECK=1, checks every access through a pointer. Without it, does nothing.

An address that a kernel takes from an array, by `.ctypes.data`, is then a handle: the number of a
segment in its high bits, and an offset in the low ones. So it remembers its array through any
arithmetic, field or call. A table has the bounds of each segment, and the shift from its handles to
real addresses. Real addresses, such as XLA's, fall in the first segments, which have no bounds.

A violation ends the process, as does a bad index into an array: an exception would not leave a C
function, or would become a status that another solver mends.
"""

from typing import Any

import numba
import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils, lowering
from numba.extending import lower_getattr
from numba.np import arrayobj

CHECKS_BOUNDS = bool(numba.config.BOUNDSCHECK)
_WORD = ir.IntType(64)
_OFFSET_BITS, _SEGMENTS, _REAL_SEGMENTS = 36, 1 << 26, 1 << 12
# For each segment: the shift, the start and the complement of the end, so zeros set no bounds.
# The last row counts the segments in use. Only pages that are written take memory.
_TABLE = np.zeros((_SEGMENTS + 1 if CHECKS_BOUNDS else 0, 3), np.int64)


def checked(builder: Any, place: Any, size: Any = None) -> Any:
    """The pointer through which to access `size` bytes at `place`; by default, one item."""
    if not CHECKS_BOUNDS:
        return place
    if size is None:
        size = builder.ptrtoint(builder.gep(place.type(None), [_WORD(1)]), _WORD)
    handle = builder.ptrtoint(place, _WORD)
    shift, start, end = map(builder.load, _row_for(builder, handle))
    first, end = builder.add(handle, shift), builder.not_(end)
    is_inside = builder.and_(
        builder.and_(*(builder.icmp_unsigned("<=", *x) for x in ((start, first), (first, end)))),
        builder.icmp_unsigned("<=", size, builder.sub(end, first)),
    )
    _require(builder, builder.or_(is_inside, builder.icmp_signed("==", size, _WORD(0))), "pointer")
    return unchecked_pointer(builder, first, place.type)


def unchecked_pointer(builder: Any, address: Any, kind: Any) -> Any:
    """A pointer that stays a handle, until it is `checked`."""
    return ir.IRBuilder.inttoptr(builder, address, kind)


def handle_of(array: Any) -> int:
    """In Python, the address of an array as a kernel would take it."""
    return int(_handle_of(array) if CHECKS_BOUNDS else array.ctypes.data)


def real_address(handle: int) -> int:
    return int(handle) + (_TABLE.item(handle >> _OFFSET_BITS, 0) if CHECKS_BOUNDS else 0)


@numba.njit
def _handle_of(array: Any) -> Any:
    return array.ctypes.data


def _row(builder: Any, segment: Any) -> list[Any]:
    module, name = builder.module, "argrad_segments"
    table = module.globals.get(name) or ir.GlobalVariable(module, ir.ArrayType(_WORD, 3), name)
    return [builder.gep(table, [segment, _WORD(column)]) for column in range(3)]


def _row_for(builder: Any, handle: Any) -> list[Any]:
    segment = builder.lshr(handle, _WORD(_OFFSET_BITS))
    return _row(builder, builder.and_(segment, _WORD(_SEGMENTS - 1)))


def _require(builder: Any, holds: Any, what: str) -> None:
    with cgutils.if_unlikely(builder, builder.not_(holds)):
        text = cgutils.make_bytearray(f"{what} out of bounds in {builder.module.name}\0".encode())
        message = cgutils.global_constant(builder.module, "overrun", text)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t])
        abort = cgutils.get_or_insert_function(builder.module, kind, "Py_FatalError")
        builder.call(abort, [builder.bitcast(message, cgutils.voidptr_t)])


class _KernelBuilder(ir.IRBuilder):  # type: ignore[misc]
    """Builds the functions of modules that use `solvers`. All other code is compiled as ever."""

    def inttoptr(self, address: Any, kind: Any, name: str = "") -> Any:
        """For `carray`, and whatever else reads an address without `checked`."""
        shift = self.load(_row_for(self, address)[0])
        return super().inttoptr(self.add(address, shift), kind, name)


def _new_segment(builder: Any, address: Any, start: Any, end: Any) -> Any:
    """The handle for `address`. It has the same alignment, in the middle of its segment."""
    used = builder.atomic_rmw("add", _row(builder, _WORD(_SEGMENTS))[0], _WORD(1), "monotonic")
    segment = builder.add(used, _WORD(_REAL_SEGMENTS))
    _require(builder, builder.icmp_signed("<", segment, _WORD(_SEGMENTS)), "count of segments")
    offset = builder.or_(builder.and_(address, _WORD(4095)), _WORD(1 << _OFFSET_BITS - 1))
    handle = builder.or_(builder.shl(segment, _WORD(_OFFSET_BITS)), offset)
    words = builder.sub(address, handle), start, builder.not_(end)
    for word, place in zip(words, _row(builder, segment), strict=True):
        builder.store(word, place)
    return handle


def _install() -> None:
    binding.add_symbol("argrad_segments", _TABLE.ctypes.data)
    set_up, check_index = lowering.BaseLower.setup_function, cgutils.do_boundscheck

    def set_up_function(lower: Any, description: Any) -> None:
        set_up(lower, description)
        names = lower.func_ir.func_id.func.__globals__.values()
        if any(str(getattr(x, "__module__", "")).startswith("argrad.solvers") for x in names):
            lower.builder.__class__ = _KernelBuilder

    def require_index(context: Any, builder: Any, index: Any, length: Any, axis: Any) -> None:
        if isinstance(builder, _KernelBuilder):
            _require(builder, builder.icmp_unsigned("<", index, length), "index")
        else:
            check_index(context, builder, index, length, axis)

    @lower_getattr(types.Array, "ctypes")
    def ctypes_with_handle(context: Any, builder: Any, kind: Any, value: Any) -> Any:
        if isinstance(builder, _KernelBuilder):
            array = context.make_array(kind)(context, builder, value)
            layout = (cgutils.unpack_tuple(builder, x) for x in (array.shape, array.strides))
            ends = arrayobj.get_array_memory_extents(
                context, builder, kind, array, *layout, array.data
            )
            handle = _new_segment(builder, builder.ptrtoint(array.data, _WORD), *ends)
            array.data = unchecked_pointer(builder, handle, array.data.type)
            value = array._getvalue()
        return arrayobj.array_ctypes(context, builder, kind, value)

    lowering.BaseLower.setup_function, cgutils.do_boundscheck = set_up_function, require_index


if CHECKS_BOUNDS:
    _install()
