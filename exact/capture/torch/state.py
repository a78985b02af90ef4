"""Runs the user's code and leaves no trace: attributes, tensors, gradients and generators are put back."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any
from weakref import WeakSet

import torch

from exact.capture.holders import Holder
from exact.capture.state import State
from exact.capture.torch import dispatch
from exact.capture.torch.dispatch import Tensor, is_plain, storage_of, tensors_in
from exact.capture.torch.memo import Memo
from exact.capture.torch.memory import Layout


class Snapshot(State):
    """With tensors and PyTorch's generators. No tensor is copied: it shares their memory."""

    def __init__(self, *roots: object) -> None:
        self.modules: list[Any] = []
        self.names: dict[int, str] = {}
        """Each module's, by its id."""
        self.tensors: dict[str, Tensor] = {}
        devices = torch.cuda.default_generators if torch.cuda.is_initialized() else ()
        super().__init__(*roots, {"torch.cuda": tuple(devices)})

    @property
    def held(self) -> list[Tensor]:
        """Every tensor that was reached. `tensors` has one for each name."""
        return [value for value in self._seen.values() if isinstance(value, torch.Tensor)]

    @contextmanager
    def preserved(self, memo: Memo | None = None) -> Iterator[None]:
        """Whatever is run within, everything is as it was afterwards, the contents of tensors too."""
        writes = _Writes(memo)
        try:
            with dispatch.Mode(writes):
                yield
        finally:
            writes.undo()
            self.restore()

    @contextmanager
    def preserved_by_copy(self) -> Iterator[None]:
        """As `preserved`, with no mode for the code to notice. Parameters are taken not to be written to."""
        state = [tensor for tensor in self.held if not isinstance(tensor, torch.nn.Parameter)]
        copies = [(storage, storage.clone()) for storage in _storages(state)]
        try:
            yield
        finally:
            for storage, copy in copies:
                # It may be read-only.
                if not torch.equal(dispatch.bytes_of(storage), dispatch.bytes_of(copy)):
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
        storages = dict.fromkeys(tensor.untyped_storage() for tensor in self.tensors.values())
        return hash(tuple(map(dispatch.checksum, storages)))

    def _enter(self, value: Any, name: str) -> list[tuple[Any, Any]]:
        if isinstance(value, torch.Tensor):
            if is_plain(value):
                self.tensors[name] = value.detach()
            if is_plain(value) and value.is_leaf:
                self._holders.append(_Fields(name, partial(_fields, value), partial(_set_fields, value)))
            return []
        if isinstance(value, torch.nn.Module):
            self.modules.append(value)
            self.names[id(value)] = name
        scripted = isinstance(value, torch.jit.ScriptModule)  # its weights are not among its attributes
        weights = value.state_dict(keep_vars=True) if scripted else {}
        return [*weights.items(), *super()._enter(value, name)]


class _Fields(Holder):
    """A tensor's. The key "" has the memory that it looks at, which `.data = ...` and `set_` replace."""

    def is_same(self, key: object, old: Any, new: Any) -> bool:
        if key:
            return super().is_same(key, old, new)
        return (storage_of(old), Layout.of(old)) == (storage_of(new), Layout.of(new))


def _fields(tensor: Tensor) -> dict[str, Any]:
    return {"": tensor.detach(), "grad": tensor.grad, "requires_grad": tensor.requires_grad}


def _set_fields(tensor: Tensor, saved: dict[str, Any]) -> None:
    tensor.grad = None
    tensor.data = saved[""]
    tensor.requires_grad, tensor.grad = saved["requires_grad"], saved["grad"]


class _Writes:
    """Keeps a copy of each storage that is written to, unless it was made while this was listening."""

    def __init__(self, memo: Memo | None) -> None:
        self._memo = memo
        self._made, self._copies = WeakSet[Any](), dict[Any, Any]()

    def __call__(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        with dispatch.unwatched():
            written = dispatch.targets(op, args, kwargs) + dispatch.statistics(op, args, kwargs)
            for storage in _storages(written):
                if storage not in self._made and storage not in self._copies:
                    self._copies[storage] = storage.clone()
            given = _storages((args, kwargs))
            result = self._memo.noting(op, args, kwargs) if self._memo else op(*args, **kwargs)
            self._made.update(_storages(result) - given)
            return result

    def undo(self) -> None:
        for storage, copy in self._copies.items():
            storage[: len(copy)].copy_(copy)


def _storages(tree: Any) -> set[Any]:
    """PyTorch keeps one object for each storage for as long as the storage lives."""
    return {tensor.untyped_storage() for tensor in tensors_in(tree) if is_plain(tensor)}
