"""Shows a trace the calls that ask no array: `np.zeros(n)`, `max(a, b)`, `math.exp(x)` and the like.

No library's contents change. While a trace runs, the modules are of a class that hands stand-ins to the
traced code, and to no other thread. Where the user's functions know one by a name of their own, that name is
bound to the stand-in, which in any other thread calls the original. All is put back when the last trace ends.
"""

import builtins
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import cache, reduce, wraps
from types import CellType, FunctionType, ModuleType
from typing import Any

import numpy as np

from exact.capture.holders import OURS, is_users_file, names_in
from exact.capture.numpy.layout import MAKERS
from exact.capture.numpy.trace import NUMBERS, NUMPY, is_surely_float, is_traced, shape_of
from exact.capture.numpy.tracer import ACTIVE, example_of
from exact.capture.state import State
from exact.capture.trees import flattened

_NAMES = {
    "numpy": (*MAKERS, "sum", "mean", "prod", "var", "std", "max", "min", "average", "cumsum"),
    "scipy.special": ("softmax", "log_softmax", "logsumexp"),
    "math": ("sqrt", "exp", "expm1", "log", "log2", "log1p", "sin", "cos", "tanh", "erf", "erfc", "fabs"),
    "builtins": ("max", "min", "len"),
}
_ALL_NAMES = frozenset(name for names in _NAMES.values() for name in names)
_LOCK, _UNDO = threading.RLock(), ExitStack()
_RUNNING: set[object] = set()
MATH: "ContextVar[Callable[..., Any] | None]" = ContextVar("math", default=None)
"""Takes the calls of `len` and of `math`'s functions, for a run that has no tracer."""


@cache
def _stand_in(home: str, name: str, original: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(original)
    def stand_in(*args: Any, **options: Any) -> Any:
        if (home == "math" or name == "len") and (handler := MATH.get()):
            return handler(original, *args, **options)
        if not (tracer := ACTIVE.get()):
            return original(*args, **options)
        if name == "len":  # an array's stays a size
            sized = len(args) == 1 and is_traced(args[0]) and shape_of(args[0])
            return args[0].shape[0] if sized else original(*args, **options)
        if home == "builtins" and len(args) == 1:
            args = (list(args[0]),)
        if not (home == "numpy" and name in MAKERS) and not any(map(is_traced, flattened(args))):
            return original(*args, **options)
        if home == "builtins":
            return _extreme(original, args, options)
        options.pop("like", None)
        if name not in MAKERS and isinstance(args[0], list | tuple):  # NumPy asks no array within a list
            args = (tracer.lift(args[0]), *args[1:])
        if home == "numpy" and name not in MAKERS:
            return original(*args, **options)
        return tracer.call(f"math.{name}" if home == "math" and args[1:] else name, original, args, options)

    return stand_in


def _extreme(original: Callable[..., Any], args: Any, options: dict[str, Any]) -> Any:
    """`max` or `min` of scalars, as a step and not a branch. Sizes are compared as they are."""
    items = args[0] if len(args) == 1 else args
    scalars = all(not isinstance(x, list | tuple) and np.size(example_of(x)) == 1 for x in items)
    if options or not scalars or all(type(example_of(x)) is int for x in items):
        return original(*args, **options)
    found = reduce(np.maximum if original.__name__ == "max" else np.minimum, items)
    found._memory.whole |= not all(map(is_surely_float, items))
    found._memory.plain |= any(x._memory.plain if is_traced(x) else type(x) in NUMBERS for x in items)
    for x in (x for x in items if is_traced(x) and type(x._example) is np.ndarray and len(items) > 1):
        x._memory.shown = found._memory.shown = True  # Python's result may be that very array
    return found


def _is_traced_code(frame: Any) -> bool:
    """Not NumPy's own code or ours; and not an import or a compiler, which would keep what they are given."""
    if frame.f_code.co_filename.startswith((OURS, NUMPY)):
        return False
    while frame and not frame.f_code.co_filename.startswith(OURS):
        if frame.f_globals.get("__name__", "").partition(".")[0] in ("importlib", "numba"):
            return False
        frame = frame.f_back
    return True


class _Watched(ModuleType):
    def __getattribute__(self, name: str) -> Any:
        found = ModuleType.__getattribute__(self, name)
        if name in _ALL_NAMES and (ACTIVE.get() or MATH.get()) and name in _NAMES[home := self.__name__]:
            return _stand_in(home, name, found) if _is_traced_code(sys._getframe(1)) else found
        return found


@contextmanager
def standing_in(function: Callable[..., Any]) -> Iterator[State]:
    """Yields what the function can reach, and puts that back afterwards."""
    state = State(function)
    try:
        with _LOCK:
            _RUNNING.add(state)
            _install(state.functions)
            state.save()
        try:
            yield state
        finally:
            state.restore()
    finally:
        with _LOCK:
            _RUNNING.discard(state)
            if not _RUNNING:
                _UNDO.close()


def _install(functions: Sequence[FunctionType]) -> None:
    stand_ins: dict[int, Callable[..., Any]] = {}
    for home, names in _NAMES.items():
        if module := sys.modules.get(home):
            originals = {name: vars(module)[name] for name in names}
            stand_ins |= {id(f): _stand_in(home, name, f) for name, f in originals.items()}
            if type(module) is ModuleType and module is not builtins:
                _UNDO.callback(setattr, module, "__class__", ModuleType)
                module.__class__ = _Watched
    for function in (f for f in functions if is_users_file(f.__code__.co_filename)):
        known = function.__globals__
        for name in names_in(function.__code__):
            if stand_in := stand_ins.get(id(known.get(name, vars(builtins).get(name)))):
                if name in known:
                    _UNDO.callback(known.update, {name: known[name]})
                else:  # a built-in
                    _UNDO.callback(known.pop, name, None)
                known[name] = stand_in
        for cell in function.__closure__ or ():
            if cell != CellType() and (stand_in := stand_ins.get(id(cell.cell_contents))):
                _UNDO.callback(setattr, cell, "cell_contents", cell.cell_contents)
                cell.cell_contents = stand_in
