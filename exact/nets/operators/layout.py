"""Operators that move elements and compute nothing, so they leave stored values as they are."""

import math
from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from exact import arithmetic
from exact.arithmetic import Arithmetic, Value, arrange, squeezed
from exact.errors import ExactError
from exact.nets.operators.operands import (
    Integers,
    along,
    broadcast,
    holdable,
    is_discrete,
    joined,
    padded,
    position,
    ranked,
)
from exact.nets.operators.traits import Use
from exact.rational import Array


def _shaped(x: Value, shape: Sequence[int]) -> Value:
    return arithmetic.reshape(x, (x.shape[0], *shape))


def identity(ar: Arithmetic, x: Value) -> Value:
    return x


def reshape(ar: Arithmetic, x: Value, shape: Integers, *, allowzero: int = 0) -> Value:
    sizes = [size if size or allowzero else x.shape[1 + i] for i, size in enumerate(shape.tolist())]
    count = math.prod(x.shape[1:])
    if sizes.count(-1) == 1 and all(sizes):
        sizes[sizes.index(-1)] = count // -math.prod(sizes)
    if math.prod(sizes) != count or min(sizes, default=0) < 0:
        raise ExactError(
            f"shape {x.shape[1:]} cannot become {tuple(shape.tolist())}; check the input's shape"
        )
    return _shaped(x, sizes)


def flatten(ar: Arithmetic, x: Value, *, axis: int = 1) -> Value:
    cut = len(x.shape) if axis == len(x.shape) - 1 else position(axis, len(x.shape))
    return _shaped(x, (math.prod(x.shape[1:cut]), math.prod(x.shape[cut:])))


def squeeze(ar: Arithmetic, x: Value, axes: Integers | None = None) -> Value:
    if axes is None:
        return _shaped(x, squeezed(x.shape[1:]))
    gone = tuple(position(axis, len(x.shape)) for axis in axes.ravel())
    return arrange(x, lambda a: a.squeeze(gone))


def squeezed_axes(use: Use) -> Iterable[int]:
    """With none given, it would drop any axis whose size happened to be 1."""
    return () if 1 in use.integers else range(len(use.shape))


def unsqueeze(ar: Arithmetic, x: Value, axes: Integers) -> Value:
    new = [position(axis, len(x.shape) + axes.size) for axis in axes.ravel()]
    return arrange(x, lambda a: np.expand_dims(a, new))


def transpose(ar: Arithmetic, x: Value, *, perm: Sequence[int] = ()) -> Value:
    order = [position(axis, len(x.shape)) for axis in perm] or range(len(x.shape) - 1, 0, -1)
    return arrange(x, lambda a: a.transpose(0, *order))


def expand(ar: Arithmetic, x: Value, shape: Integers) -> Value:
    sizes = holdable(np.broadcast_shapes(x.shape[1:], holdable(shape.tolist())))
    return broadcast(ranked(x, len(sizes) + 1), (x.shape[0], *sizes))


def tile(ar: Arithmetic, x: Value, repeats: Integers) -> Value:
    holdable([size * times for size, times in zip(x.shape[1:], repeats.tolist(), strict=True)])
    return arrange(x, lambda a: np.tile(a, (1, *repeats)))


def tiled_axes(use: Use) -> Iterable[int]:
    return use.axes(np.flatnonzero(use.integers[1] != 1))


def concat(ar: Arithmetic, first: Value, *rest: Value, axis: int) -> Value:
    parts, axis = (first, *rest), position(axis, len(first.shape))
    if len({(*part.shape[1:axis], None, *part.shape[axis + 1 :]) for part in parts}) > 1:
        raise ExactError(f"shapes {[part.shape[1:] for part in parts]} do not join; check the sizes")
    holdable([sum(math.prod(part.shape[1:]) for part in parts)])
    samples = np.broadcast_shapes(*(part.shape[:1] for part in parts))
    whole = joined(ar, [broadcast(part, (*samples, *part.shape[1:])) for part in parts], axis)
    return ar.store(whole) if any(isinstance(part, Array) for part in parts) else whole  # a constant enters


def split(
    ar: Arithmetic,
    x: Value,
    lengths: Integers | None = None,
    *,
    results: int,
    axis: int = 0,
    num_outputs: int = 0,
) -> tuple[Value, ...]:
    axis = position(axis, len(x.shape))
    size = x.shape[axis]
    if lengths is None:
        cuts = [min(size, i * -(-size // results)) for i in range(results + 1)]
    else:
        cuts = [0, *accumulate(lengths.tolist())]
    if cuts[-1] != size or cuts != sorted(cuts):
        raise ExactError(f"an axis of {size} cannot be cut at {cuts}; check the sizes")
    return tuple(along(x, axis, slice(*ends)) for ends in pairwise(cuts))


def slice_(
    ar: Arithmetic,
    x: Value,
    starts: Integers,
    ends: Integers,
    axes: Integers | None = None,
    steps: Integers | None = None,
) -> Value:
    index = [slice(None)] * len(x.shape)
    for i, (start, end) in enumerate(zip(starts.tolist(), ends.tolist(), strict=True)):
        axis = position(i if axes is None else axes[i], len(x.shape))
        # Python's rule, except that ONNX moves a start from before the beginning to it in both directions
        index[axis] = slice(max(start, -x.shape[axis]), end, 1 if steps is None else int(steps[i]))
    return arrange(x, lambda a: a[tuple(index)])


def sliced_axes(use: Use) -> Iterable[int]:
    return use.axes(use.integers.get(3, range(use.integers[1].size)))


def _within(indices: NDArray[Any], size: int) -> NDArray[Any]:
    if not is_discrete(indices):
        raise ExactError("its indices are not integers; declare them as integers in the model")
    if indices.size and not -size <= int(indices.min()) <= int(indices.max()) < size:
        raise ExactError(
            f"indices from {indices.min()} to {indices.max()} leave an axis of {size}; check them"
        )
    return indices


def gather(ar: Arithmetic, x: Value, indices: Value, *, axis: int = 0) -> Value:
    axis = position(axis, len(x.shape))
    _within(indices, x.shape[axis])
    holdable([*x.shape[1:axis], *indices.shape[1:], *x.shape[axis + 1 :]])
    if indices.shape[0] == 1:
        return arrange(x, lambda a: a.take(indices[0], axis))
    samples = np.arange(x.shape[0]).reshape(-1, *[1] * (indices.ndim - 1))
    picked, places = range(1, indices.ndim), range(axis, axis + indices.ndim - 1)
    return arrange(x, lambda a: np.moveaxis(np.moveaxis(a, axis, 1)[samples, indices], picked, places))


def gather_elements(ar: Arithmetic, x: Value, indices: Value, *, axis: int = 0) -> Value:
    axis = position(axis, len(x.shape))
    box = tuple(slice(None if i in (0, axis) else size) for i, size in enumerate(indices.shape))
    return arrange(x, lambda a: np.take_along_axis(a[box], _within(indices, x.shape[axis]), axis))


def gather_nd(ar: Arithmetic, x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    lead, depth = 1 + batch_dims, indices.shape[-1]
    holdable([*indices.shape[1:-1], *x.shape[lead + depth :]])
    shared = np.indices((*x.shape[:lead], *[1] * (indices.ndim - 1 - lead)), sparse=True)[:lead]
    picked = [_within(indices[..., i], x.shape[lead + i]) for i in range(depth)]
    return arrange(x, lambda a: a[(*shared, *picked)])


def pad(
    ar: Arithmetic,
    x: Value,
    pads: Integers,
    value: Value | None = None,
    axes: Integers | None = None,
    *,
    mode: str = "constant",
) -> Value:
    if mode not in ("constant", "reflect", "edge", "wrap"):
        raise ExactError(f"mode is {mode!r}; give constant, reflect, edge or wrap")
    ndim = len(x.shape)
    chosen = range(1, ndim) if axes is None else [position(axis, ndim) for axis in axes]
    for axis, (before, after) in zip(chosen, pads.reshape(2, -1).T.tolist(), strict=True):
        added = max(before, 0), max(after, 0)
        if mode == "wrap":
            x = _pad_axis(ar, _cut(x, axis, before, after), axis, added, value, mode)
        else:  # an end may mirror what the other removes, or cut into what it adds
            x = _cut(_pad_axis(ar, x, axis, added, value, mode), axis, before, after)
    return x


def padded_axes(use: Use) -> Iterable[int]:
    axes = use.integers.get(3, np.arange(len(use.shape) - 1))
    return use.axes(axes[use.integers[1].reshape(2, -1).any(0)])


def _cut(x: Value, axis: int, before: int, after: int) -> Value:
    """Negative pads remove elements."""
    start, stop = max(-before, 0), x.shape[axis] + min(after, 0)
    if start > stop:
        raise ExactError(f"pads of {before} and {after} remove more than the axis holds; check the sizes")
    return along(x, axis, slice(start, stop)) if before < 0 or after < 0 else x


def _pad_axis(ar: Arithmetic, x: Value, axis: int, width: tuple[int, int], value: Value, mode: Any) -> Value:
    if not any(width):
        return x
    shape = x.shape
    holdable([*shape[1:axis], shape[axis] + sum(width), *shape[axis + 1 :]])
    if mode != "constant":
        return along(x, axis, np.pad(np.arange(shape[axis]), width, mode))
    if value is None:
        return arrange(x, lambda a: padded(a, [width, *[(0, 0)] * (len(shape) - axis - 1)]))
    fill = ranked(value, len(shape))
    head, tail = (broadcast(fill, (fill.shape[0], *shape[1:axis], n, *shape[axis + 1 :])) for n in width)
    return concat(ar, head, x, tail, axis=axis - 1)


def trilu(ar: Arithmetic, x: Value, k: Integers | None = None, *, upper: int = 1) -> Value:
    diagonal = 0 if k is None else k.item()
    return arrange(x, lambda a: (np.triu if upper else np.tril)(a, diagonal))


def depth_to_space(ar: Arithmetic, x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    if mode not in ("DCR", "CRD"):
        raise ExactError(f"mode is {mode!r}; give DCR or CRD")
    samples, rows, channels, height, width = x.shape
    b, depth = blocksize, channels // blocksize**2
    cut, order = ((b, b, depth), (4, 5, 2, 6, 3)) if mode == "DCR" else ((depth, b, b), (2, 5, 3, 6, 4))
    moved = arrange(x, lambda a: a.reshape(samples, rows, *cut, height, width).transpose(0, 1, *order))
    return _shaped(moved, (rows, depth, height * b, width * b))
