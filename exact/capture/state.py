"""What the user's code can reach and change, so that a run of it can be seen to keep state, and undone."""

import random
import sys
import types
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from exact.capture.holders import Change, Holder, fixed_parts, holders_of, is_followed, joined, names_in

DEEPEST = 64


class State:
    """All that can be reached from some code: through attributes, closures, classes and the globals it names.

    The global random generators are part of it.
    """

    def __init__(self, *roots: object) -> None:
        self._holders: list[Holder] = []
        self._seen: dict[int, object] = {}
        self._mentioned = {"forward"}
        """The names in the code that was reached."""
        self._unmentioned: defaultdict[str, list[tuple[Any, str]]] = defaultdict(list)
        """Attributes of classes, such as a training step with its data, that no such code has named yet."""
        generators = {
            "numpy.random": np.random.random.__self__,  # type: ignore[attr-defined]
            "random": random.random.__self__,  # type: ignore[attr-defined]
            "torch": getattr(sys.modules.get("torch"), "default_generator", None),
        }
        for root in (*roots, generators):
            self._walk(root, "", 0)
        self.save()

    @property
    def functions(self) -> list[types.FunctionType]:
        return [value for value in self._seen.values() if isinstance(value, types.FunctionType)]

    @property
    def has_iterators(self) -> bool:
        """Their places can be neither read nor put back."""
        return any(hasattr(type(value), "__next__") for value in self._seen.values())

    def save(self) -> None:
        self._saved = [holder.read() for holder in self._holders]

    def changes(self) -> Iterator[Change]:
        for holder, saved in zip(self._holders, self._saved, strict=True):
            yield from holder.changes(saved)

    def restore(self) -> None:
        self._put(self._saved)

    def _put(self, contents: list[dict[Any, Any]]) -> None:
        for holder, saved in zip(self._holders, contents, strict=True):
            if any(holder.changes(saved)):
                holder.write(saved)

    def _walk(self, value: Any, name: str, depth: int) -> None:
        if not is_followed(value) or id(value) in self._seen or depth > DEEPEST:
            return
        self._seen[id(value)] = value
        for key, part in self._enter(value, name):
            if isinstance(value, type) and key and key not in self._mentioned:
                self._unmentioned[key].append((part, joined(name, key)))
            else:
                self._walk(part, joined(name, key), depth + 1)
        for key in names_in(value.__code__) if isinstance(value, types.FunctionType) else ():
            self._mentioned.add(key)
            for part, place in self._unmentioned.pop(key, ()):
                self._walk(part, place, depth + 1)

    def _enter(self, value: Any, name: str) -> list[tuple[Any, Any]]:
        """Keeps what can change in the value, and returns its parts."""
        holders = list(holders_of(value, name))
        self._holders += holders
        parts = [item for holder in holders if not holder.random for item in holder.read().items()]
        return [*parts, *fixed_parts(value)]
