"""The values that a traced call is given: names of tensors, and Python numbers."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from exact.files.drafts import Draft, Unsupported


class Ref(str):
    """The name of a value in the draft, as opposed to a string that the call was given."""


class Size(Ref):
    """A size, or a shape: integers that are computed from a tensor's shape."""


def node(draft: Draft, op: str, *inputs: Any, **attributes: Any) -> Ref:
    """A node on tensors and real numbers. None is an input that is left out."""
    return Ref(draft.add(op, *(real(draft, value) for value in inputs), **attributes))


def real(draft: Draft, value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, Size) or (value in draft.constants and draft.constants[value].dtype.kind in "iu"):
        return draft.add("Cast", str(value), to=1)
    return str(value) if isinstance(value, Ref) else draft.constant(np.float64(value), "constant")


def whole(draft: Draft, value: Any) -> str:
    return str(value) if isinstance(value, Ref) else draft.integers(value, "integers")


def sizes(draft: Draft, parts: Sequence[Any]) -> str:
    """A shape, given size by size or as one sequence."""
    if len(parts) == 1 and isinstance(parts[0], tuple | list):
        parts = parts[0]
    if all(isinstance(part, int) for part in parts):
        return draft.integers(parts, "shape")
    if not all(isinstance(part, int | Size) for part in parts):
        raise Unsupported("a shape that is not made of sizes")
    flat = draft.integers([-1], "flat")
    return draft.add("Concat", *(draft.add("Reshape", whole(draft, part), flat) for part in parts), axis=0)


def rank(draft: Draft, x: str) -> int:
    if (count := draft.rank(str(x))) is None:
        raise Unsupported("a step on a tensor whose axes are not known")
    return count


def each(value: Any, count: int) -> tuple[int, ...]:
    """One number for each axis."""
    values = tuple(value) if isinstance(value, tuple | list) else (value,)
    if not all(isinstance(item, int) for item in values):
        raise Unsupported("a size or axis that is computed")
    return values * count if len(values) == 1 else values
