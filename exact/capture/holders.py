"""What can be reached from a Python object, and how each part that can change is read and put back."""

import logging
import os
import random
import sys
import sysconfig
import types
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

import exact
from exact.capture.arguments import is_same

_PLAIN = (int, float, complex, str, bytes, type(None), np.generic)
_FOREIGN = (types.ModuleType, logging.Logger)
OURS = os.path.dirname(exact.__file__) + os.sep
_INSTALLED = (OURS, *(sysconfig.get_path(part) for part in ("stdlib", "purelib", "platlib")))
_ABSENT = object()
MODULE_PARTS = ("_parameters", "_buffers", "_modules")
_HEAP_TYPE = 1 << 9
"""The flag of a class that was written in Python."""


@dataclass(frozen=True)
class Change:
    name: str
    old: Any
    new: Any
    random: bool
    """Whether what changed is a random generator."""


@dataclass(frozen=True)
class Holder:
    """Something that code can change, seen as a dict."""

    name: str
    read: Callable[[], dict[Any, Any]]
    write: Callable[[dict[Any, Any]], object]
    random: bool = False

    def changes(self, saved: dict[Any, Any]) -> Iterator[Change]:
        now = self.read()
        for key in {**saved, **now}:
            old, new = saved.get(key, _ABSENT), now.get(key, _ABSENT)
            if old is not new and not self.is_same(key, old, new):
                yield Change(joined(self.name, key), old, new, self.random)

    def is_same(self, key: object, old: Any, new: Any) -> bool:
        if isinstance(old, bytes):
            return isinstance(new, bytes) and old == new
        if self.random:
            return _is_equal(old, new)
        return isinstance(old, _PLAIN) and is_same(old, new)


def _is_equal(a: Any, b: Any) -> bool:
    """For the states of a generator."""
    if isinstance(a, dict):
        return all(_is_equal(a[key], b.get(key)) for key in a)
    return bool(np.array_equal(a, b) if isinstance(a, np.ndarray) else a == b)


def names_in(code: types.CodeType) -> tuple[str, ...]:
    inner = (names_in(part) for part in code.co_consts if isinstance(part, types.CodeType))
    return sum(inner, code.co_names)


def joined(name: str, key: object) -> str:
    return name if key in ("", *MODULE_PARTS) else f"{name}.{key}".removeprefix(".")


def fixed_parts(value: Any) -> list[tuple[Any, Any]]:
    """The parts that cannot be replaced, though they may change within."""
    if isinstance(value, tuple):
        return list(enumerate(value))
    if isinstance(value, types.MethodType):
        return [("", value.__self__), ("", value.__func__)]
    if isinstance(value, types.BuiltinMethodType) and _generator(value.__self__):
        return [("", value.__self__)]
    if isinstance(value, partial):
        return [*(("", part) for part in (value.func, *value.args)), *value.keywords.items()]
    if isinstance(value, types.FunctionType):
        return [("default", value.__defaults__), ("default", value.__kwdefaults__)]
    if isinstance(value, property):
        return [("", value.fget)]
    if isinstance(value, staticmethod | classmethod):
        return [("", value.__func__)]
    if isinstance(value, type):
        return [("", base) for base in value.__bases__]
    calls = [("", getattr(type(value), name, None)) for name in ("forward", "__call__") if callable(value)]
    return [*calls, ("", type(value))]


def is_users_file(file: str) -> bool:
    return not file.startswith(_INSTALLED)


def _is_users(owner: type | types.ModuleType) -> bool:
    """Whether a class or a module is the user's own, and not of a library."""
    module = sys.modules.get(owner.__module__) if isinstance(owner, type) else owner
    if module is None or module.__name__ == "__main__":
        return not isinstance(owner, type) or bool(owner.__flags__ & _HEAP_TYPE)
    file = vars(module).get("__file__")
    return bool(file) and is_users_file(str(file))


def holders_of(value: Any, name: str) -> Iterator[Holder]:
    if generator := _generator(value):
        read, write = generator
        yield Holder(name, lambda: {"": read()}, lambda saved: write(saved[""]), random=True)
    elif isinstance(value, np.ndarray):
        if value.flags.writeable and not value.dtype.hasobject:
            yield Holder(
                name,
                lambda: {"": value.tobytes()},
                lambda saved: np.copyto(value, np.frombuffer(saved[""], value.dtype).reshape(value.shape)),
            )
    elif isinstance(value, list | deque | set):
        add = value.update if isinstance(value, set) else value.extend
        yield Holder(name, lambda: dict(enumerate(value)), lambda saved: (value.clear(), add(saved.values())))
    elif isinstance(value, dict):
        yield _entries(name, value)
    elif isinstance(value, types.FunctionType):
        yield from _variables(value)
    elif isinstance(value, type):
        yield _attributes(value.__name__, value, lambda: [k for k in vars(value) if not k.startswith("__")])
    elif not type(value).__module__.startswith("exact."):
        if isinstance(getattr(value, "__dict__", None), dict):
            yield _entries(name, vars(value))
        if slots := _slots(type(value)):
            yield _attributes(name, value, lambda: [key for key in slots if hasattr(value, key)])


def _slots(kind: type) -> list[str]:
    own = (vars(base) for base in kind.__mro__ if "__slots__" in vars(base) and _is_users(base))
    return [key for parts in own for key, v in parts.items() if isinstance(v, types.MemberDescriptorType)]


def _attributes(name: str, owner: Any, keys: Callable[[], list[str]]) -> Holder:
    """For a class or for slots, which have no dict to write to."""
    base: Any = type if isinstance(owner, type) else object

    def read() -> dict[str, Any]:
        return {key: vars(owner)[key] if base is type else getattr(owner, key) for key in keys()}

    def write(saved: dict[str, Any]) -> None:
        now = read()
        for key in now.keys() - saved.keys():
            base.__delattr__(owner, key)
        for key, value in saved.items():
            if now.get(key, _ABSENT) is not value:
                base.__setattr__(owner, key, value)

    return Holder(name, read, write)


def _entries(name: str, entries: dict[Any, Any], keys: tuple[str, ...] | None = None) -> Holder:
    def read() -> dict[Any, Any]:
        if keys is None:
            return dict(dict.items(entries))
        return {key: entries[key] for key in keys if key in entries}

    def write(saved: dict[Any, Any]) -> None:
        for key in read().keys() - saved.keys():
            del entries[key]
        for key, value in saved.items():
            entries[key] = value

    return Holder(name, read, write)


def _variables(function: types.FunctionType) -> Iterator[Holder]:
    """A function's closure. For the user's own, also its attributes and the globals that it names."""
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    cells = {name: cell for name, cell in cells.items() if cell != types.CellType()}

    def write(saved: dict[str, Any]) -> None:
        for name, value in saved.items():
            cells[name].cell_contents = value

    yield Holder("", lambda: {name: cell.cell_contents for name, cell in cells.items()}, write)
    if is_users_file(function.__code__.co_filename):
        yield _entries(function.__name__, vars(function))
        keys = names_in(function.__code__)
        yield _entries("", function.__globals__, keys)
        for value in (*map(function.__globals__.get, keys), *(cell.cell_contents for cell in cells.values())):
            if isinstance(value, types.ModuleType) and _is_users(value):
                yield _entries(value.__name__, vars(value), keys)


def _generator(value: Any) -> tuple[Callable[[], Any], Callable[[Any], object]] | None:
    """How to read a random generator's state as a plain value, and how to set it."""
    value = value.bit_generator if isinstance(value, np.random.Generator) else value
    if isinstance(value, np.random.BitGenerator):
        return lambda: value.state, partial(setattr, value, "state")
    if (torch := sys.modules.get("torch")) and isinstance(value, torch.Generator):
        return (
            lambda: value.get_state().numpy().tobytes(),
            lambda saved: value.set_state(torch.frombuffer(bytearray(saved), dtype=torch.uint8)),
        )
    if isinstance(value, np.random.RandomState):
        return partial(value.get_state, legacy=False), value.set_state
    if isinstance(value, random.Random) and not isinstance(value, random.SystemRandom):
        return value.getstate, value.setstate
    return None


def is_followed(value: Any) -> bool:
    """Whether it may hold the code's state. A library's classes and modules are taken not to."""
    return _is_users(value) if isinstance(value, type) else not isinstance(value, _PLAIN + _FOREIGN)
