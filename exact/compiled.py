"""Numba kernels, cached on disk. Import this only from modules that are themselves imported on demand.

A cached kernel is used only if everything compiled into it is unchanged. The cache only ever saves time: a
file that cannot be read is compiled again, and one that cannot be written is done without. A `lazy` kernel is
not compiled at all until its work pays for that.
"""

import hashlib
import logging
import math
import os
import pickle
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core import caching, compiler, serialize
from numba.core.runtime import rtsys
from numba.extending import intrinsic
from platformdirs import user_cache_path

F = TypeVar("F", bound=Callable[..., Any])


def kernel(function: F, **options: Any) -> F:
    """Compile on first use, without the GIL and without any licence to reorder float arithmetic."""
    compiled = numba.njit(nogil=True, error_model="numpy", **options)(function)
    compiled._cache = _Cache(compiled)
    return cast(F, compiled)


def bare(function: F) -> F:
    """A kernel that allocates nothing, and so counts no references. Counting can cost more than the work."""
    return kernel(function, _nrt=False, no_cfunc_wrapper=True)


def bare_step(function: F) -> F:
    """Inlined in `bare` kernels. Python cannot call it, which halves the time to compile it."""
    unwrapped = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(F, numba.njit(forceinline=True, error_model="numpy", _nrt=False, **unwrapped)(function))


def bare_call(function: F) -> F:
    """As `bare_step`, for one that is too long to inline."""
    unwrapped = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(F, numba.njit(error_model="numpy", _nrt=False, **unwrapped)(function))


def spliced(function: F) -> F:
    """Part of its one caller. As a step of its own, all that it calls would be compiled once more."""
    return cast(F, numba.njit(inline="always", error_model="numpy")(function))


def inline(function: F) -> F:
    """A scalar step that kernels call. LLVM inlines it, so that their loops can vectorise."""
    return cast(F, numba.njit(forceinline=True, error_model="numpy")(function))


def instruction(definition: Callable[..., Any], in_numpy: Callable[..., Any]) -> Any:
    """A step that kernels call: as an intrinsic, and as `lazy` kernels run it before they are compiled."""
    made = intrinsic(definition)
    made.py_func = in_numpy
    return made


each = range
"""For a loop whose turns are independent. Uncompiled it takes one turn, with an array of all the indices."""

PATIENCE = 0.5
"""The estimated seconds for which a lazy kernel may run uncompiled. Compiling the smallest takes as long."""


def lazy(seconds: Callable[..., float]) -> Callable[[F], F]:
    """A kernel whose source gives the same bits under NumPy, in about `seconds(*arguments)`.

    It runs so until PATIENCE is spent, unless the cache has it. Its integers must stay in range, as NumPy
    does not widen them.
    """

    def decorate(function: F) -> F:
        compiled: Any = kernel(function)
        compile_for, spent = compiled._compile_for_args, 0.0

        def choose(*arguments: Any) -> Any:
            """Numba calls this when it has no machine code for the arguments, and then calls the result."""
            nonlocal spent
            spent += math.inf if compiled._cache.is_filled() else seconds(*arguments)
            return uncompiled(compiled) if spent < PATIENCE else compile_for(*arguments)

        compiled._compile_for_args = choose
        return cast(F, compiled)

    return decorate


@cache
def uncompiled(compiled: Any) -> Callable[..., Any]:
    """The kernel as Python runs it. Like machine code it gives no warnings, and returns Python numbers."""
    function = np.errstate(all="ignore")(_in_python(compiled))
    return lambda *arguments: _plain(function(*arguments))


def _plain(result: Any) -> Any:
    return tuple(map(_plain, result)) if isinstance(result, tuple) else np.asarray(result).item()


_ELEMENTWISE = {
    # A lone index is given twice, since np.float64() would take an array of one element for a scalar.
    "each": lambda count: [np.zeros(2, int) if count == 1 else np.arange(count)],
    "min": lambda a, b: np.minimum(a, b) if isinstance(a, np.ndarray) else min(a, b),
    "max": lambda a, b: np.maximum(a, b) if isinstance(a, np.ndarray) else max(a, b),
}


def _in_python(value: Any) -> Any:
    """A copy of a kernel or step that calls such copies; or a copy of a module that holds them."""
    if isinstance(value, ModuleType) and value.__name__.startswith("exact."):
        return SimpleNamespace(**{name: _in_python(own) for name, own in vars(value).items()})
    if not isinstance(value, numba.core.dispatcher.Dispatcher):
        return getattr(value, "py_func", value)
    code, scope = value.py_func.__code__, value.py_func.__globals__
    called = {name: _in_python(scope[name]) for name in set(_names(code)) if name in scope}
    return FunctionType(code, scope | called | _ELEMENTWISE, argdefs=value.py_func.__defaults__)


def fingerprint(function: Any) -> str:
    """A digest of a kernel's code, and of each function and constant that it reaches, in whatever file.

    Numba's own cache notices a change to the kernel's file only, and keeps a stale copy of the rest.
    """
    package = function.__module__.partition(".")[0]
    versions = sys.version, numba.__version__, np.__version__
    return hashlib.sha256(repr([versions, *_facts(function, package, set())]).encode()).hexdigest()[:32]


def _facts(value: Any, package: str, seen: set[FunctionType]) -> Iterator[object]:
    """What the compiler can learn from a value. Other packages' functions count by name."""
    parts: list[Any] = []
    if isinstance(value, FunctionType):
        yield value.__module__, value.__qualname__
        if value not in seen and value.__module__.partition(".")[0] == package:
            seen.add(value)
            cells = [cell.cell_contents for cell in value.__closure__ or ()]
            read = _globals(value.__globals__, _names(value.__code__), package)
            parts = [value.__code__, value.__defaults__, value.__kwdefaults__, cells, list(read)]
    elif isinstance(value, CodeType):
        yield value.co_code, value.co_names, value.co_varnames, value.co_argcount, value.co_exceptiontable
        parts = list(value.co_consts)
    elif isinstance(value, type):
        yield value.__module__, value.__qualname__
        if hasattr(value, "_fields"):  # a named tuple
            parts = [value._fields, vars(value).get("_field_defaults")]
    elif hasattr(value, "__wrapped__"):  # a kernel, an inline step or an intrinsic
        parts = [value.__wrapped__, getattr(value, "targetoptions", {})]
    elif isinstance(value, tuple | list | dict | frozenset):
        yield len(value)
        items = value.items() if isinstance(value, dict) else value
        parts = [type(value), *(sorted(items, key=repr) if isinstance(value, frozenset) else items)]
    elif isinstance(value, np.ndarray):
        yield value.dtype, value.shape, value.tobytes()
    else:
        yield repr(value)
    for part in parts:
        yield from _facts(part, package, seen)


def _names(code: CodeType) -> list[str]:
    """The globals and attributes that the code names, in its inner functions too."""
    inner = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return [*code.co_names, *(name for constant in inner for name in _names(constant))]


def _globals(scope: dict[str, Any], names: list[str], package: str) -> Iterator[tuple[str, Any]]:
    """The values of those names. One of our modules stands for its own values of the other names."""
    for name in (name for name in names if name in scope):
        if not isinstance(value := scope[name], ModuleType):
            yield name, value
            continue
        yield name, value.__name__
        if value.__name__.partition(".")[0] == package:
            yield from _globals(vars(value), [other for other in names if other != name], package)


class _Cache(caching.NullCache):  # type: ignore[misc]
    """Numba's index and data files, named by fingerprint, so that installs of one source share them."""

    def __init__(self, function: Any) -> None:
        self._function = function

    @cached_property
    def _files(self) -> Any:
        """Made at the first call, when the kernel's globals are all defined."""
        stamp = fingerprint(self._function)
        name = f"{self._function.__module__}.{self._function.__name__}-{stamp}"
        return caching.IndexDataCacheFile(str(_folder()), name, stamp)

    def is_filled(self) -> bool:
        return os.path.exists(self._files._index_path)

    def load_overload(self, signature: Any, context: Any) -> Any:
        rtsys.initialize(context)  # all that machine code needs; Numba's own cache imports its whole library
        files, key = self._files, (signature, context.codegen().magic_tuple())
        with suppress(Exception):  # no entry; or damage, from which unpickling can raise anything
            saved_key, checksum, content = files.load(key)
            # Two processes that save at once can give two signatures the same data file.
            if saved_key == key and zlib.crc32(content) == checksum:
                return compiler.CompileResult._rebuild(context, *pickle.loads(content))
        _say_once("compiling kernels for this machine; later runs reuse them")
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        if result.library.has_dynamic_globals:  # addresses, which hold in this process only
            return
        key, content = (signature, result.codegen.magic_tuple()), serialize.dumps(result._reduce())
        entry = key, zlib.crc32(content), content
        try:
            _folder().mkdir(parents=True, exist_ok=True)
            try:
                self._files.save(key, entry)
            except Exception:  # the index is damaged, so begin a new one
                self._files.flush()
                self._files.save(key, entry)
        except OSError as error:
            _say_once(f"kernels cannot be kept ({error.strerror}); set NUMBA_CACHE_DIR to a writable folder")


def _folder() -> Path:
    return Path(os.environ.get("NUMBA_CACHE_DIR") or user_cache_path("exact-nn"), "kernels")


@cache
def _say_once(message: str) -> None:
    logging.getLogger("exact").warning("exact: %s", message)
