"""Every use of Numba's private API. Should a name go, argrad runs on the public API, more slowly.

| private | fallback |
|---|---|
| the disk cache | compile in each process, since `cache=True` misses a change in a callee's file |
| lean functions | with reference counts and wrappers |
| an attribute template | `overload_attribute`, which compiles a function for each attribute |
| hooks in lowering | Numba's own bounds checks, which cover arrays only |
"""

from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol

import numba
from numba import types
from numba.extending import infer_getattr, intrinsic, lower_getattr, overload_attribute

from argrad._runtime.compiler.llvm import Builder, Context, Kind, Lowering, Signature, Value, items

Function = Callable[..., Any]


class Store(Protocol):
    """Of one function's compiled code, under keys made of the signature and the CPU."""

    def load(self, key: object) -> object: ...
    def save(self, key: object, code: object) -> None: ...


OpenStore = Callable[[Path, Function], Store]


def njit(function: Function, open_store: OpenStore, **options: object) -> Function:
    """`numba.njit`, with its cache in a store of ours."""
    dispatcher: Any = numba.njit(**options)(function)
    with suppress(Exception):  # also with no folder to write to, or no source to watch
        dispatcher._cache = _Cache(function, open_store)
    return dispatcher  # type: ignore[no-any-return]


def cfunc(
    function: Function, signature: Signature, open_store: OpenStore, **options: object
) -> Any:
    """`numba.cfunc`, likewise."""
    try:
        from numba.core.ccallback import CFunc

        c_function: Any = CFunc(function, (signature.args, signature.return_type), {}, options)
        c_function._cache = _Cache(function, open_store)
    except Exception:
        return numba.cfunc(signature, **options)(function)
    c_function.compile()
    return c_function


def dumps(code: object) -> bytes:
    """Numba's pickle, which takes closures too."""
    from numba.core import serialize

    return bytes(serialize.dumps(code))


with suppress(ImportError):
    from numba.core.caching import FunctionCache

    class _Cache(FunctionCache):  # type: ignore[misc]
        """Whatever goes wrong in loading is a miss, and code that cannot be saved is still used."""

        def __init__(self, function: Function, open_store: OpenStore) -> None:
            super().__init__(function)
            self._cache_file = open_store(Path(self.cache_path), function)

        def load_overload(self, signature: Signature, context: Context) -> object:
            with suppress(Exception):
                return super().load_overload(signature, context)
            return None

        def save_overload(self, signature: Signature, result: object) -> None:
            with suppress(Exception):
                super().save_overload(signature, result)


def lean_options() -> dict[str, bool]:
    """For a function that allocates nothing, and that only compiled code calls."""
    try:
        from numba.core.cpu import CPUTargetOptions
    except ImportError:
        return {}
    options = {"_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return {name: value for name, value in options.items() if hasattr(CPUTargetOptions, name)}


def type_attributes(
    owner: type[Kind],
    type_of: Callable[[Kind, str], Kind | None],
    get: Callable[[Context, Builder, Kind, Value, str], Value],
) -> Callable[[Iterable[str]], None]:
    """Give a Numba type attributes. The result must be told the names that they may have."""
    with suppress(ImportError):
        from numba.core.typing.templates import AttributeTemplate

        members = {"key": owner, "generic_resolve": staticmethod(type_of)}
        infer_getattr(type("Attributes", (AttributeTemplate,), members))
        return lambda _names: None

    declared: set[str] = set()

    def overload(name: str) -> None:
        @intrinsic
        def read(_context: Context, kind: Kind) -> Lowering:
            result: Kind = type_of(kind, name)
            return result(kind), lambda c, builder, _s, v: get(c, builder, kind, v[0], name)

        overload_attribute(owner, name)(lambda x: (lambda x: read(x)) if type_of(x, name) else None)

    def declare(names: Iterable[str]) -> None:
        for name in set(names) - declared:
            declared.add(name)
            overload(name)

    return declare


def hook_lowering(
    builder_class: type[Builder],
    is_hooked: Callable[[Function], bool],
    check_index: Callable[[Builder, Value, Value], None],
    replace_data: Callable[[Builder, Value, Value, Value], Value],
) -> bool:
    """Change how some functions compile. Returns whether it could.

    They get another builder and another check of an index against a length. Their `array.ctypes`
    holds `replace_data(builder, data, first address, end address)`.
    """
    try:
        from numba.core import cgutils, lowering
        from numba.np.arrayobj import array_ctypes, get_array_memory_extents

        set_up, own_check = lowering.BaseLower.setup_function, cgutils.do_boundscheck
    except (ImportError, AttributeError):
        return False

    def set_up_function(lower: Any, description: object) -> None:
        set_up(lower, description)
        if is_hooked(lower.func_ir.func_id.func):
            lower.builder.__class__ = builder_class

    def check(context: Context, builder: Builder, index: Value, length: Value, axis: int) -> None:
        if isinstance(builder, builder_class):
            check_index(builder, index, length)
        else:
            own_check(context, builder, index, length, axis)

    @lower_getattr(types.Array, "ctypes")
    def ctypes(context: Context, builder: Builder, kind: Kind, value: Value) -> Value:
        if isinstance(builder, builder_class):
            array = context.make_array(kind)(context, builder, value)
            layout = items(builder, array.shape), items(builder, array.strides)
            ends = get_array_memory_extents(context, builder, kind, array, *layout, array.data)
            array.data = replace_data(builder, array.data, *ends)
            value = array._getvalue()
        return array_ctypes(context, builder, kind, value)

    lowering.BaseLower.setup_function, cgutils.do_boundscheck = set_up_function, check
    return True
