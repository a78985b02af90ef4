"""Nested arguments and results: tuples, lists, dicts, and objects that hold arrays, such as caches."""

import copy
import sys
from collections.abc import Callable, Iterator, Mapping
from enum import Enum
from typing import Any, TypeAlias

import numpy as np

Path: TypeAlias = tuple[Any, ...]
"""The positions, keys and attribute names that lead to a leaf."""

DEEPEST = 16
_CONTAINERS = (tuple, list, dict)


def is_tensor(value: object) -> bool:
    """Nothing is imported to tell: whoever holds a tensor has imported torch."""
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def is_array(value: object) -> bool:
    """A tensor, a NumPy array, or a value of any arithmetic."""
    return is_tensor(value) or isinstance(value, np.ndarray) or hasattr(type(value), "arrange")


def leaves(tree: Any, whole: Callable[[Path], bool] = lambda path: False) -> Iterator[tuple[Path, Any]]:
    """Every array and plain value, in order. What lies at a `whole` path counts as one leaf."""

    def walk(value: Any, path: Path) -> Iterator[tuple[Path, Any]]:
        parts = None if whole(path) or len(path) > DEEPEST else _parts(value)
        found = [leaf for key, part in parts or () for leaf in walk(part, (*path, key))]
        opaque = not isinstance(value, Mapping | tuple | list) and not any(is_array(v) for _, v in found)
        yield from [(path, value)] if opaque or not found else found

    return walk(tree, ())


def replaced(tree: Any, values: Mapping[Path, Any]) -> Any:
    """A copy with these values at their paths. Every list and dict on the way to any leaf is new."""
    if () in values:
        return values[()]
    if not values and not isinstance(tree, dict | tuple | list):
        return tree
    parts = {
        key: replaced(part, {path[1:]: value for path, value in values.items() if path[0] == key})
        for key, part in _parts(tree) or ()
    }
    return _rebuilt(tree, parts)


def flattened(tree: Any, kind: type = object) -> list[Any]:
    """The leaves of this kind within tuples, lists, dicts and slices. Each operator's arguments come here."""
    own = type(tree)  # `isinstance` would ask a traced value for its class
    if issubclass(own, _CONTAINERS):
        parts = tree.values() if issubclass(own, dict) else tree
        return [leaf for part in parts for leaf in flattened(part, kind)]
    if own is slice:
        return flattened((tree.start, tree.stop, tree.step), kind)
    return [tree] if issubclass(own, kind) else []


def mapped(function: Callable[[Any], Any], tree: Any, kind: type = object) -> Any:
    """A copy with function(leaf) for each leaf that `flattened` finds."""
    own = type(tree)
    if own is tuple or own is list:
        return own([mapped(function, part, kind) for part in tree])
    if own is dict:
        return {key: mapped(function, part, kind) for key, part in tree.items()}
    if own is slice:
        return slice(*mapped(function, (tree.start, tree.stop, tree.step), kind))
    if issubclass(own, _CONTAINERS):
        return _rebuilt(tree, mapped(function, dict(_parts(tree) or ()), kind))
    return function(tree) if issubclass(own, kind) else tree


def _rebuilt(tree: Any, parts: dict[Any, Any]) -> Any:
    if isinstance(tree, tuple):
        return type(tree)(*parts.values()) if hasattr(tree, "_fields") else type(tree)(parts.values())
    if isinstance(tree, Mapping) and not isinstance(tree, dict):
        return parts
    new = copy.copy(tree)
    for key, part in parts.items():
        (new if isinstance(tree, dict | list) else vars(new))[key] = part
    return new


def _parts(value: Any) -> list[tuple[Any, Any]] | None:
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, tuple | list):
        return list(zip(getattr(value, "_fields", range(len(value))), value, strict=True))
    if is_array(value) or callable(value) or isinstance(value, Enum | type(sys)):
        return None
    return list(vars(value).items()) if hasattr(value, "__dict__") else None


def result_name(path: Path) -> str:
    """Such as `output1`, `logits` or `past_key_values.layers.0.keys`."""
    return ("output" if not path or isinstance(path[0], int) else "") + ".".join(map(str, path))
