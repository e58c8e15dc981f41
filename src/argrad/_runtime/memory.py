"""Pointers and structures for kernels with much state.

Numba passes an array as seven words and a tuple by value, and compiles both slowly. These are one
word each. Nothing here keeps memory alive, and only `bounds_checks` checks an index.
"""

import ctypes
import inspect
import operator
from types import SimpleNamespace
from typing import Any, ClassVar, Generic, Self, TypeVar

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import (
    intrinsic,
    lower_builtin,
    lower_getattr_generic,
    lower_setattr_generic,
    models,
    register_model,
    type_callable,
)
from numpy.typing import DTypeLike, NDArray

from argrad._runtime.compiler.bounds_checks import (
    checked,
    handle_of,
    real_address,
    unchecked_pointer,
)
from argrad._runtime.compiler.llvm import (
    BYTES,
    WORD,
    Builder,
    Context,
    Kind,
    Lowering,
    Signature,
    Value,
    Values,
)
from argrad._runtime.compiler.numba_internals import type_attributes

Item = TypeVar("Item", int, float)
_NOT_VOLATILE = ir.IntType(1)(0)


class _PointerType(types.CPointer):  # type: ignore[misc]
    def __init__(self, dtype: Kind) -> None:
        super().__init__(dtype)
        self.name = f"{dtype}_pointer"


class _StructType(types.Type):  # type: ignore[misc]
    pass


register_model(_PointerType)(models.PointerModel)
register_model(_StructType)(models.OpaqueModel)
_TYPES: dict[str, Kind] = {"int": types.int64, "float": types.float64, "bool": types.boolean}
_DTYPES: dict[str, DTypeLike] = {"float": np.float64, "bool": np.bool_}
_FIELDS: dict[str, dict[str, str]] = {}


def _register(cls: type, numba_type: Kind) -> None:
    """In compiled code, `cls(address)` makes one."""
    _TYPES[cls.__name__] = numba_type
    type_callable(cls)(lambda _context: lambda address: numba_type)

    @lower_builtin(cls, types.Integer)
    def from_address(context: Context, builder: Builder, _: Signature, values: Values) -> Value:
        return unchecked_pointer(builder, values[0], context.get_value_type(numba_type))


class _Pointer(Generic[Item]):
    """Exists in compiled code only. It is indexed like an array, and `+ k` skips k items."""

    def __init__(self, address: int) -> None: ...
    def __getitem__(self, index: int) -> Item: ...  # type: ignore[empty-body]
    def __setitem__(self, index: int, item: Item) -> None: ...
    def __add__(self, items: int) -> Self: ...  # type: ignore[empty-body]


class Reals(_Pointer[float]):
    pass


class Singles(_Pointer[float]):
    """Of float32. `copy` and `clear` are not for these."""


class Ints(_Pointer[int]):
    pass


_register(Reals, _PointerType(types.float64))
_register(Singles, _PointerType(types.float32))
_register(Ints, _PointerType(types.int64))


class Struct:
    """A word for each annotated field. Compiled code makes one from an address, Python by `pack`.

    A subclass's module must use `from __future__ import annotations`.
    """

    _fields: ClassVar[dict[str, str]]

    def __init__(self, address: int) -> None: ...

    def __init_subclass__(cls) -> None:
        _FIELDS[cls.__name__] = cls._fields = inspect.get_annotations(cls)
        _register(cls, _StructType(cls.__name__))
        _declare_fields(cls._fields)

    @classmethod
    def words(cls) -> int:
        return len(cls._fields)

    @classmethod
    def pack(cls, **fields: Any) -> "Packed":
        """Arrays become pointers, and the fields left out are zero."""
        words = np.zeros(cls.words(), np.int64)
        kept: dict[str, Any] = {}
        for name, value in fields.items():
            place, kind = list(cls._fields).index(name), cls._fields[name]
            if kind in ("Reals", "Ints"):
                kept[name] = np.ascontiguousarray(value, float if kind == "Reals" else np.int64)
                words[place] = handle_of(kept[name])
            elif isinstance(value, Packed):
                kept[name], words[place] = value, value.address
            else:
                words[place:].view(_DTYPES.get(kind, np.int64))[0] = value
        return Packed(words, kept)

    @classmethod
    def read(cls, address: int) -> SimpleNamespace:
        """The fields, with pointers as addresses."""
        words = read_array(address, cls.words(), np.int64)
        kinds = (_DTYPES.get(kind, np.int64) for kind in cls._fields.values())
        values = (words[place:].view(kind).item(0) for place, kind in enumerate(kinds))
        return SimpleNamespace(**dict(zip(cls._fields, values, strict=True)))


def read_array(address: int, count: int, dtype: DTypeLike) -> NDArray[Any]:
    return np.frombuffer(ctypes.string_at(real_address(address), 8 * int(count)), dtype)


class Packed:
    """A structure in memory that lives as long as this object, with all that it points to."""

    def __init__(self, words: NDArray[np.int64], kept: dict[str, object]) -> None:
        self.address = handle_of(words)
        self.halves = (self.address % 2**32, self.address >> 32)  # for the table of a kernel
        self._memory = (words, kept)


def _field_type(struct: Kind, name: str) -> Kind | None:
    return _TYPES.get(_FIELDS[struct.name].get(name, ""))


def _field(
    context: Context, builder: Builder, struct: Kind, value: Value, name: str
) -> tuple[Value, Kind]:
    fields = _FIELDS[struct.name]
    word = builder.gep(builder.bitcast(value, WORD.as_pointer()), [WORD(list(fields).index(name))])
    kind = _TYPES[fields[name]]
    return builder.bitcast(checked(builder, word), context.get_data_type(kind).as_pointer()), kind


@lower_getattr_generic(_StructType)
def _get_field(context: Context, builder: Builder, struct: Kind, value: Value, name: str) -> Value:
    field, kind = _field(context, builder, struct, value, name)
    return context.unpack_value(builder, kind, field)


_declare_fields = type_attributes(_StructType, _field_type, _get_field)


@lower_setattr_generic(_StructType)
def _set_field(
    context: Context, builder: Builder, signature: Signature, values: Values, name: str
) -> None:
    field, kind = _field(context, builder, signature.args[0], values[0], name)
    value = context.cast(builder, values[1], signature.args[1], kind)
    context.pack_value(builder, kind, value, field)


@type_callable(operator.add)
def _type_of_sum(_context: Context) -> object:
    def typer(start, items):  # type: ignore[no-untyped-def]  # Numba refuses annotations here
        return start if isinstance(start, _PointerType) else None

    return typer


@lower_builtin(operator.add, _PointerType, types.Integer)
def _skip(_context: Context, builder: Builder, _: Signature, values: Values) -> Value:
    return builder.gep(values[0], [values[1]])


@lower_builtin(operator.getitem, _PointerType, types.Integer)
def _get_item(context: Context, builder: Builder, signature: Signature, values: Values) -> Value:
    return builder.load(checked(builder, _skip(context, builder, signature, values)))


@lower_builtin(operator.setitem, _PointerType, types.Integer, types.Any)
def _set_item(context: Context, builder: Builder, signature: Signature, values: Values) -> None:
    builder.store(values[2], checked(builder, _skip(context, builder, signature, values)))


@intrinsic
def address_of(_context: Context, thing: Kind) -> Lowering:
    """Of a pointer or a structure."""
    return types.int64(thing), lambda _c, builder, _s, v: builder.ptrtoint(v[0], WORD)


@intrinsic
def copy(_context: Context, target: Kind, _source: Kind, _count: Kind) -> Lowering:
    """Copy items between two places that may overlap."""

    def generate(_context: Context, builder: Builder, _: Signature, values: Values) -> None:
        size = builder.mul(values[2], WORD(8))
        ends = (builder.bitcast(checked(builder, x, size), BYTES) for x in values[:2])
        memmove = builder.module.declare_intrinsic("llvm.memmove", [BYTES, BYTES, WORD])
        builder.call(memmove, [*ends, size, _NOT_VOLATILE])

    return types.void(target, target, types.int64), generate


@intrinsic
def clear(_context: Context, target: Kind, _count: Kind) -> Lowering:
    def generate(_context: Context, builder: Builder, _: Signature, values: Values) -> None:
        size = builder.mul(values[1], WORD(8))
        start = builder.bitcast(checked(builder, values[0], size), BYTES)
        memset = builder.module.declare_intrinsic("llvm.memset", [BYTES, WORD])
        builder.call(memset, [start, ir.IntType(8)(0), size, _NOT_VOLATILE])

    return types.void(target, types.int64), generate
