"""Runs the user's code and leaves no trace: attributes, tensors, gradients and generators are put back."""

import logging
import os
import random
import sysconfig
import types
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch

import exact
from exact.capture.arguments import is_same
from exact.capture.torch import dispatch
from exact.capture.torch.dispatch import Storage, Tensor, is_plain, storage_of, tensors_in
from exact.capture.torch.memory import Layout

DEEPEST = 64
_PLAIN = (int, float, complex, str, bytes, type(None), np.generic)
_FOREIGN = (type, types.ModuleType, logging.Logger)
_INSTALLED = (
    *(sysconfig.get_path(part) for part in ("stdlib", "purelib", "platlib")),
    os.path.dirname(exact.__file__) + os.sep,
)
_ABSENT = object()


@dataclass(frozen=True)
class Change:
    name: str
    old: Any
    new: Any
    random: bool
    """Whether what changed is a random generator."""


@dataclass(frozen=True)
class _Holder:
    """Something that code can change, seen as a dict."""

    name: str
    read: Callable[[], dict[Any, Any]]
    write: Callable[[dict[Any, Any]], object]
    random: bool = False


class Snapshot:
    """All that can be reached from some code: through attributes, closures and the globals that it names.

    The global random generators are part of it. No tensor is copied: it shares their memory.
    """

    def __init__(self, *roots: object) -> None:
        self.modules: list[Any] = []
        self.names: dict[int, str] = {}
        """Each module's, by its id."""
        self.tensors: dict[str, Tensor] = {}
        self._holders: list[_Holder] = []
        self._seen: dict[int, object] = {}
        for root in (*roots, _generators()):
            self._walk(root, "", 0)
        self._saved = [holder.read() for holder in self._holders]

    @property
    def held(self) -> list[Tensor]:
        """Every tensor that was reached. `tensors` has one for each name."""
        return [value for value in self._seen.values() if isinstance(value, torch.Tensor)]

    def changes(self) -> Iterator[Change]:
        for holder, saved in zip(self._holders, self._saved, strict=True):
            yield from _changes(holder, saved)

    def restore(self) -> None:
        self._put(self._saved)

    def _put(self, contents: list[dict[Any, Any]]) -> None:
        for holder, saved in zip(self._holders, contents, strict=True):
            if any(_changes(holder, saved)):
                holder.write(saved)

    @contextmanager
    def preserved(self) -> Iterator[None]:
        """Whatever is run within, everything is as it was afterwards, the contents of tensors too."""
        writes = _Writes()
        try:
            with dispatch.Mode(writes):
                yield
        finally:
            writes.undo()
            self.restore()

    @contextmanager
    def preserved_by_copy(self) -> Iterator[None]:
        """As `preserved`, with no mode for the code to notice. Parameters are taken not to be written to."""
        state = (t for t in self.held if is_plain(t) and not isinstance(t, torch.nn.Parameter))
        copies = [(tensor.untyped_storage(), tensor.untyped_storage().clone()) for tensor in state]
        try:
            yield
        finally:
            for storage, copy in copies:
                if not torch.equal(
                    dispatch.bytes_of(storage), dispatch.bytes_of(copy)
                ):  # it may be read-only
                    storage[: len(copy)].copy_(copy)
            self.restore()

    @contextmanager
    def revisited(self) -> Iterator[None]:
        """Within, everything is as it was at the snapshot. Afterwards it is as it has become since."""
        present = [holder.read() for holder in self._holders]
        self.restore()
        try:
            yield
        finally:
            self._put(present)

    def digest(self) -> int:
        """Changes when any tensor's memory does."""
        storages = {storage_of(tensor): tensor for tensor in self.tensors.values()}
        digest = 0
        for tensor in storages.values():
            digest = dispatch.checksum(tensor, digest)
        return digest

    def _walk(self, value: Any, name: str, depth: int) -> None:
        if isinstance(value, _PLAIN + _FOREIGN) or id(value) in self._seen or depth > DEEPEST:
            return
        self._seen[id(value)] = value
        if isinstance(value, torch.nn.Module):
            self.modules.append(value)
            self.names[id(value)] = name
        if isinstance(value, torch.Tensor) and is_plain(value):
            self.tensors[name] = value.detach()
        if isinstance(value, torch.jit.ScriptModule):  # its weights are not among its attributes
            for key, tensor in value.state_dict(keep_vars=True).items():
                self._walk(tensor, _joined(name, key), depth + 1)
        holders = list(_holders(value, name))
        self._holders += holders
        parts = [item for holder in holders if not holder.random for item in holder.read().items()]
        for key, part in [] if isinstance(value, torch.Tensor) else [*parts, *_fixed_parts(value)]:
            self._walk(part, _joined(name, key), depth + 1)


def _joined(name: str, key: object) -> str:
    return name if key in ("", *dispatch.MODULE_PARTS) else f"{name}.{key}".removeprefix(".")


def _fixed_parts(value: Any) -> list[tuple[Any, Any]]:
    """The parts that cannot be replaced, though they may change within."""
    if isinstance(value, tuple):
        return list(enumerate(value))
    if isinstance(value, types.MethodType):
        return [("", value.__self__), ("", value.__func__)]
    if isinstance(value, partial):
        return [*(("", part) for part in (value.func, *value.args)), *value.keywords.items()]
    if isinstance(value, types.FunctionType):
        return [("default", value.__defaults__), ("default", value.__kwdefaults__)]
    return [("", getattr(type(value), name, None)) for name in ("forward", "__call__") if callable(value)]


def _holders(value: Any, name: str) -> Iterator[_Holder]:
    if generator := _generator(value):
        read, write = generator
        yield _Holder(name, lambda: {"": read()}, lambda saved: write(saved[""]), random=True)
    elif isinstance(value, torch.Tensor):
        if is_plain(value) and value.is_leaf:
            yield _Holder(name, partial(_tensor_fields, value), partial(_set_tensor_fields, value))
    elif isinstance(value, np.ndarray):
        if value.flags.writeable and not value.dtype.hasobject:
            yield _Holder(
                name,
                lambda: {"": value.tobytes()},
                lambda saved: np.copyto(value, np.frombuffer(saved[""], value.dtype).reshape(value.shape)),
            )
    elif isinstance(value, list | deque | set):
        add = value.update if isinstance(value, set) else value.extend
        yield _Holder(
            name, lambda: dict(enumerate(value)), lambda saved: (value.clear(), add(saved.values()))
        )
    elif isinstance(value, dict):
        yield _entries(name, value)
    elif isinstance(value, types.FunctionType):
        yield from _variables(value)
    elif isinstance(getattr(value, "__dict__", None), dict) and not type(value).__module__.startswith(
        "exact."
    ):
        yield _entries(name, vars(value))


def _entries(name: str, entries: dict[Any, Any], keys: tuple[str, ...] | None = None) -> _Holder:
    def read() -> dict[Any, Any]:
        return (
            dict(dict.items(entries))
            if keys is None
            else {key: entries[key] for key in keys if key in entries}
        )

    def write(saved: dict[Any, Any]) -> None:
        for key in read().keys() - saved.keys():
            del entries[key]
        for key, value in saved.items():
            entries[key] = value

    return _Holder(name, read, write)


def _variables(function: types.FunctionType) -> Iterator[_Holder]:
    """A function's closure. For the user's own, also its attributes and the globals that it names."""

    def named(code: types.CodeType) -> tuple[str, ...]:
        inner = (named(part) for part in code.co_consts if isinstance(part, types.CodeType))
        return sum(inner, code.co_names)

    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    cells = {name: cell for name, cell in cells.items() if cell != types.CellType()}

    def write(saved: dict[str, Any]) -> None:
        for name, value in saved.items():
            cells[name].cell_contents = value

    yield _Holder("", lambda: {name: cell.cell_contents for name, cell in cells.items()}, write)
    if not function.__code__.co_filename.startswith(_INSTALLED):
        yield _entries(function.__name__, vars(function))
        yield _entries("", function.__globals__, named(function.__code__))


def _generator(value: Any) -> tuple[Callable[[], Any], Callable[[Any], object]] | None:
    """How to read a random generator's state as a plain value, and how to set it."""
    if isinstance(value, torch.Generator):
        return (
            lambda: value.get_state().numpy().tobytes(),
            lambda state: value.set_state(torch.frombuffer(bytearray(state), dtype=torch.uint8)),
        )
    if isinstance(value, np.random.Generator):
        return lambda: value.bit_generator.state, partial(setattr, value.bit_generator, "state")
    if isinstance(value, np.random.RandomState):
        return partial(value.get_state, legacy=False), value.set_state
    if isinstance(value, random.Random) and not isinstance(value, random.SystemRandom):
        return value.getstate, value.setstate
    return None


def _tensor_fields(tensor: Tensor) -> dict[str, Any]:
    return {"": _Data(tensor.detach()), "grad": tensor.grad, "requires_grad": tensor.requires_grad}


def _set_tensor_fields(tensor: Tensor, saved: dict[str, Any]) -> None:
    tensor.grad = None
    tensor.data = saved[""].tensor
    tensor.requires_grad, tensor.grad = saved["requires_grad"], saved["grad"]


@dataclass(frozen=True)
class _Data:
    """The memory that a tensor looked at, which `.data = ...` and `set_` replace."""

    tensor: Tensor


def _changes(holder: _Holder, saved: dict[Any, Any]) -> Iterator[Change]:
    now = holder.read()
    for key in {**saved, **now}:
        old, new = saved.get(key, _ABSENT), now.get(key, _ABSENT)
        if isinstance(old, _Data):
            old, new = old.tensor, new.tensor
            same = (storage_of(old), Layout.of(old)) == (storage_of(new), Layout.of(new))
        elif isinstance(old, bytes):
            same = isinstance(new, bytes) and old == new
        else:
            same = old is new or ((holder.random or isinstance(old, _PLAIN)) and is_same(old, new))
        if not same:
            yield Change(_joined(holder.name, key), old, new, holder.random)


class _Writes:
    """Keeps a copy of each storage that is written to, unless it was made while this was listening."""

    def __init__(self) -> None:
        self._made: set[Storage] = set()
        self._copies: dict[Storage, tuple[Any, Any]] = {}

    def __call__(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        with dispatch.unwatched():
            written = dispatch.targets(op, args, kwargs) + dispatch.statistics(op, args, kwargs)
            for tensor in filter(is_plain, written):
                if (key := storage_of(tensor)) not in self._made and key not in self._copies:
                    self._copies[key] = tensor.untyped_storage(), tensor.untyped_storage().clone()
            given = set(map(storage_of, filter(is_plain, tensors_in((args, kwargs)))))
            result = op(*args, **kwargs)
            self._made |= set(map(storage_of, filter(is_plain, tensors_in(result)))) - given
            return result

    def undo(self) -> None:
        for storage, copy in self._copies.values():
            storage[: len(copy)].copy_(copy)


def _generators() -> dict[str, object]:
    """Those that code draws from without naming one."""
    devices = torch.cuda.default_generators if torch.cuda.is_initialized() else ()
    return {
        "torch": torch.default_generator,
        "torch.cuda": tuple(devices),
        "numpy.random": np.random.random.__self__,  # type: ignore[attr-defined]
        "random": random.random.__self__,  # type: ignore[attr-defined]
    }
