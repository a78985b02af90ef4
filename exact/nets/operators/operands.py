"""What operators share. Axis 0 of every operand runs over the samples, and has size 1 for a constant."""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from exact.arithmetic import Arithmetic, Value, arrange, reshape
from exact.errors import ExactError, LimitError, UndecidedError
from exact.rational import Array, array

Integers: TypeAlias = NDArray[Any]
"""A shape, axes or bounds: an input listed in `Operator.static`, which has no sample axis."""

MOST_ELEMENTS = 2**28
"""The most elements that a model may ask for in one value."""

BLANK = np.dtype([])
"""Elements of no size: an array of these is a shape that can be rearranged, and takes no memory."""


@lru_cache(maxsize=1024)
def scalar(number: float | Fraction) -> Array:
    return array(number)


def single(number: float) -> float:
    """ONNX holds attributes, and so their defaults, as float32."""
    return float(np.float32(number))


EPSILON = single(1e-5)


def is_discrete(x: Value) -> bool:
    """Integers, truth values and labels are NumPy arrays under every arithmetic."""
    return isinstance(x, np.ndarray) and x.dtype.kind in "biuU"


def is_blank(x: Value) -> bool:
    return isinstance(x, np.ndarray) and x.dtype == BLANK


def known(x: Value) -> NDArray[Any]:
    """The Fractions in a small value that decides an integer."""
    x = x.settled() if hasattr(x, "settled") else x
    if not isinstance(x, Array | np.ndarray) or is_blank(x):
        raise ExactError("an integer depends on a value that is not known exactly; remove this step")
    items = arrange(x, np.ravel).tolist()
    return np.array([_fraction(item) for item in items], dtype=object).reshape(x.shape)


def _fraction(item: Any) -> Fraction:
    if not hasattr(item, "rad"):
        return Fraction(item)
    if not (item.is_exact() and item.is_finite()):  # a ball
        raise UndecidedError("an integer depends on a value that lies too near a tie; use another input")
    return Fraction(str(item.fmpq()))


def holdable(shape: Sequence[int]) -> tuple[int, ...]:
    """The shape, once it is known to be within the limit."""
    sizes = tuple(int(size) for size in shape)
    if math.prod(max(size, 1) for size in sizes) > MOST_ELEMENTS:
        raise LimitError(
            f"a value of shape {sizes} is past the limit of {MOST_ELEMENTS:,} elements; use a smaller input"
        )
    return sizes


def memo(x: Value, key: object, make: Callable[[], Value]) -> Value:
    """The same view of a constant on every call, so that it keeps its own slices and roundings."""
    return x.cached(key, make) if isinstance(x, Array) else make()


def view(x: Value, shape: Sequence[int]) -> Value:
    if tuple(x.shape) == tuple(shape) or shape[0] != 1:
        return reshape(x, shape)
    return memo(x, ("view", *shape), lambda: reshape(x, shape))


def ranked(x: Value, ndim: int) -> Value:
    """With axes of size 1 after the sample axis, as broadcasting would put them."""
    missing = ndim - len(x.shape)
    return view(x, (x.shape[0], *[1] * missing, *x.shape[1:])) if missing > 0 else x


def aligned(*values: Value) -> list[Value]:
    """Operands of one rank, so that their sample axes meet."""
    ndim = max(len(x.shape) for x in values)
    values = tuple(ranked(x, ndim) for x in values)
    if any(x.shape != values[0].shape for x in values):
        np.broadcast_shapes(*(x.shape for x in values))
    return list(values)


def broadcast(x: Value, shape: Sequence[int]) -> Value:
    return x if tuple(x.shape) == tuple(shape) else arrange(x, lambda a: np.broadcast_to(a, shape))


def joined(ar: Arithmetic, parts: Sequence[Value], axis: int) -> Value:
    """NumPy arrays of one dtype keep it, so a result does not show that it was made in parts."""
    if len(parts) == 1:
        return parts[0]
    if all(isinstance(part, np.ndarray) and part.dtype == parts[0].dtype for part in parts):
        return np.concatenate(parts, axis)
    return ar.join(parts, axis)


def position(axis: int, ndim: int) -> int:
    """Where a model's axis lies among `ndim` axes that begin with the sample axis."""
    if not 1 - ndim <= axis < ndim - 1:
        raise ExactError(f"axis {axis} is outside a value of {ndim - 1} axes; export the model again")
    return int(axis) % (ndim - 1) + 1


def along(x: Value, axis: int, index: Any) -> Value:
    """x[..., index, ...], with the index at an axis that counts the sample axis."""
    return arrange(x, lambda a: a[(*[slice(None)] * axis, index)])


def last(x: Value, axes: Sequence[int]) -> Value:
    """With these axes merged into one at the end."""
    kept = [i for i in range(len(x.shape)) if i not in axes]
    shape = (*(x.shape[i] for i in kept), math.prod(x.shape[i] for i in axes))
    if list(axes) == [len(kept)] and len(shape) == len(x.shape):
        return x
    return arrange(x, lambda a: a.transpose(*kept, *axes).reshape(shape))


def sliding(a: NDArray[Any], sizes: Sequence[int], axes: Sequence[int]) -> NDArray[Any]:
    """A view of each window. NumPy makes it by way of a type code, and cannot read that of float8_e5m2."""
    plain = a.view(np.uint8) if a.itemsize == 1 else a
    windows = sliding_window_view(plain, tuple(sizes), tuple(axes))
    return windows if plain is a else windows.view(a.dtype)


def padded(a: NDArray[Any], widths: Sequence[tuple[int, int]]) -> NDArray[Any]:
    """Zeros before and after along the last axes."""
    if not any(map(any, widths)):
        return a
    lead = a.ndim - len(widths)
    inner = [slice(before, before + n) for n, (before, _) in zip(a.shape[lead:], widths, strict=True)]
    sizes = [n + sum(width) for n, width in zip(a.shape[lead:], widths, strict=True)]
    out = np.zeros((*a.shape[:lead], *holdable(sizes)), a.dtype)
    out[(*[slice(None)] * lead, *inner)] = a
    return out
