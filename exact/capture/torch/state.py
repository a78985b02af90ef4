"""Runs the user's code and leaves no trace: attributes, tensors, gradients and generators are put back."""

import random
import types
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from exact.capture.torch import dispatch
from exact.capture.torch.dispatch import Storage, Tensor, is_plain, storage_of, tensors_in
from exact.capture.torch.holders import (
    Change,
    Holder,
    changes_in,
    fixed_parts,
    holders_of,
    is_followed,
    joined,
    names_in,
)

DEEPEST = 64


class Snapshot:
    """All that can be reached from some code: through attributes, closures, classes and the globals it names.

    The global random generators are part of it. No tensor is copied: it shares their memory.
    """

    def __init__(self, *roots: object) -> None:
        self.modules: list[Any] = []
        self.names: dict[int, str] = {}
        """Each module's, by its id."""
        self.tensors: dict[str, Tensor] = {}
        self._holders: list[Holder] = []
        self._seen: dict[int, object] = {}
        self._mentioned = {"forward"}
        """The names in the code that was reached."""
        self._unmentioned: defaultdict[str, list[tuple[Any, str]]] = defaultdict(list)
        """Attributes of classes, such as a training step with its data, that no such code has named yet."""
        for root in (*roots, _generators()):
            self._walk(root, "", 0)
        self._saved = [holder.read() for holder in self._holders]

    @property
    def held(self) -> list[Tensor]:
        """Every tensor that was reached. `tensors` has one for each name."""
        return [value for value in self._seen.values() if isinstance(value, torch.Tensor)]

    def changes(self) -> Iterator[Change]:
        for holder, saved in zip(self._holders, self._saved, strict=True):
            yield from changes_in(holder, saved)

    def restore(self) -> None:
        self._put(self._saved)

    def _put(self, contents: list[dict[Any, Any]]) -> None:
        for holder, saved in zip(self._holders, contents, strict=True):
            if any(changes_in(holder, saved)):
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
        if not is_followed(value) or id(value) in self._seen or depth > DEEPEST:
            return
        self._seen[id(value)] = value
        if isinstance(value, torch.nn.Module):
            self.modules.append(value)
            self.names[id(value)] = name
        if isinstance(value, torch.Tensor) and is_plain(value):
            self.tensors[name] = value.detach()
        if isinstance(value, torch.jit.ScriptModule):  # its weights are not among its attributes
            for key, tensor in value.state_dict(keep_vars=True).items():
                self._walk(tensor, joined(name, key), depth + 1)
        holders = list(holders_of(value, name))
        self._holders += holders
        parts = [item for holder in holders if not holder.random for item in holder.read().items()]
        for key, part in [] if isinstance(value, torch.Tensor) else [*parts, *fixed_parts(value)]:
            if isinstance(value, type) and key and key not in self._mentioned:
                self._unmentioned[key].append((part, joined(name, key)))
            else:
                self._walk(part, joined(name, key), depth + 1)
        for key in names_in(value.__code__) if isinstance(value, types.FunctionType) else ():
            self._mentioned.add(key)
            for part, place in self._unmentioned.pop(key, ()):
                self._walk(part, place, depth + 1)


class _Writes:
    """Keeps a copy of each storage that is written to, unless it was made while this was listening."""

    def __init__(self) -> None:
        self._made: set[Storage] = set()
        self._room = 0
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
            if len(self._made) > self._room:  # as in `Provenance`
                self._made = {key for key in self._made if not key.expired()}
                self._room = len(self._made) + len(self._made) // 16 + 2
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
