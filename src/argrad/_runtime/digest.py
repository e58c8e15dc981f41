"""A digest of content, which is the same in every process: of data, and of functions."""

import copyreg
import dis
import hashlib
import site
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from types import CodeType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any

import numpy as np

_BOOKKEEPING = {"__dict__", "__weakref__", "__slotnames__", "_abc_impl", "__firstlineno__"}
_BOOKKEEPING |= {"__doc__", "__annotations__", "__dataclass_fields__", "__dataclass_params__"}
_BOOKKEEPING |= {"__annotate__", "__annotate_func__", "__annotations_cache__"}  # since Python 3.14
_WRAPPERS: Any = classmethod, staticmethod, type(cache(len))  # which change no result


class Opaque(Exception):
    """An object does not show its content."""


def digest(value: Any, *, skip_opaque: bool = False) -> str:
    """Stored pieces are found by it, so that of plain data must never change.

    A function of the user's counts by its code and all that this names; one of an installed
    library by the library's files. Any other object counts by what it would pickle as.
    """
    return _Reader(skip_opaque).read(value).hex()


def _hash(*parts: Any) -> bytes:
    total = hashlib.blake2b(digest_size=16)
    for part in parts:
        total.update(len(part).to_bytes(8, "little"))
        total.update(part)
    return total.digest()


class _Reader:
    def __init__(self, skip_opaque: bool) -> None:
        self._skip_opaque = skip_opaque
        self._seen: dict[int, tuple[Any, bytes]] = {}  # holding an object keeps its id its own
        self._depth = 0

    def read(self, x: Any) -> bytes:
        if x is None or type(x) in (bool, int, float, complex, str):
            return _hash(ascii(x).encode())
        if type(x) in (bytes, bytearray):
            return _hash(b"bytes", x)
        if id(x) not in self._seen:
            self._seen[id(x)] = x, _hash(b"cycle", str(self._depth).encode())
            self._depth += 1
            parts = map(self.read, self._parts(x))
            ordered = sorted(parts) if type(x) in (set, frozenset) else parts
            self._seen[id(x)] = x, _hash(type(x).__name__.encode(), *ordered)
            self._depth -= 1
        return self._seen[id(x)][1]

    def _parts(self, x: Any) -> Any:
        if type(x) in (list, tuple, set, frozenset):
            return x
        if type(x) in (dict, MappingProxyType):
            return list(x.items())
        if (type(x) is np.ndarray or isinstance(x, np.generic)) and not x.dtype.hasobject:
            return str(x.dtype), x.shape, x.tobytes()
        if isinstance(x, CodeType):  # without its place, so that a comment changes nothing
            flags = x.co_flags, x.co_argcount, x.co_kwonlyargcount
            return x.co_code, x.co_consts, x.co_names, x.co_varnames, x.co_exceptiontable, flags
        if isinstance(x, ModuleType):
            return [_installed(x.__name__) or _source(x.__name__)]
        if isinstance(x, FunctionType):
            return _function(x)
        if isinstance(x, type):
            if library := _installed(x.__module__):
                return library, x.__qualname__
            members = {k: v for k, v in vars(x).items() if k not in _BOOKKEEPING}
            is_compiled = _file(x.__module__).suffix != ".py"
            return x.__bases__, members, is_compiled and _source(x.__module__)
        return self._state(x)

    def _state(self, x: Any) -> Any:
        if isinstance(x, property):
            return [x.fget]
        if isinstance(x, cached_property):
            return [x.func]
        if isinstance(x, MethodType):
            return x.__self__, x.__func__
        is_jitted = type(x).__module__.startswith(("numba.", "jaxlib.")) and hasattr(
            x, "__wrapped__"
        )
        if is_jitted or isinstance(x, _WRAPPERS):
            return [x.__wrapped__]
        try:
            if hasattr(type(x), "untyped_storage"):  # a tensor, which pickles with its address
                return str(x.dtype), x.tolist()
            reduce = copyreg.dispatch_table.get(type(x), lambda x: x.__reduce_ex__(4))
            state = reduce(x)
        except Exception as error:
            if self._skip_opaque:
                return [type(x)]
            raise Opaque(type(x).__name__) from error
        if isinstance(state, str):  # a name in a module
            home = getattr(x, "__module__", None) or "builtins"
            return state, _installed(home) or _source(home)
        return [list(part) if isinstance(part, Iterator) else part for part in state]


def _function(function: FunctionType) -> list[Any]:
    held = [function.__defaults__, function.__kwdefaults__, vars(function)]
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # it is empty
            held.append(cell.cell_contents)
    home = function.__globals__
    if library := _installed(home.get("__name__", "")):
        # A decorator's wrapper holds the user's function.
        return [library, function.__qualname__, held if function.__closure__ else None]
    steps = [step for code in _codes(function.__code__) for step in dis.get_instructions(code)]
    names = dict.fromkeys(step.argval for step in steps if step.opcode in dis.hasname)
    loaded = (step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"))
    used = [home[name] for name in dict.fromkeys(loaded) if name in home]
    for place, step in enumerate(steps):
        if step.opname == "IMPORT_NAME":
            before = (x.argval for x in steps[place - 1 :: -1] if x.opname != "EXTENDED_ARG")
            with suppress(ImportError):  # only the workers may have it
                used.append(__import__(step.argval, home, None, next(before), next(before)))
    found = [*held, *used]
    for x in found:  # which grows by what the code may take from the user's modules
        if isinstance(x, ModuleType) and not _installed(x.__name__):
            members = [vars(x)[name] for name in names if name in vars(x)]
            found += [member for member in members if all(member is not y for y in found)]
    return [function.__code__, found]


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes(constant)


@cache
def _installed(name: str) -> tuple[str, bytes] | None:
    """What stands for a module of Python or of a library. None for the user's own."""
    package = name.partition(".")[0]
    file = _file(package)
    if package == "argrad":
        return name, sys.modules[package].__version__.encode()
    if package == "__main__":  # whose file may be that of a debugger
        return None
    for place in (*site.getsitepackages(), site.getusersitepackages()):
        if file.is_relative_to(place):
            return name, _hash(_record(place, package), _source(name))
    is_pythons = not file.name or file.is_relative_to(sysconfig.get_path("stdlib"))
    if package in sys.stdlib_module_names and is_pythons:
        return name, bytes(sys.version_info[:2])
    return None


@cache
def _record(place: str, package: str) -> bytes:
    """pip's list of a library's files, with a hash of each."""
    records = (path.read_bytes() for path in sorted(Path(place).glob("*.dist-info/RECORD")))
    start = f"\n{package}".encode()
    return _hash(*(x for x in records if start + b"/" in x or start + b"." in x))


def _file(module: str) -> Path:
    return Path(getattr(sys.modules.get(module), "__file__", None) or "")


def _source(name: str) -> bytes:
    with suppress(OSError):
        return _hash(_file(name).read_bytes())
    return b""
