"""A tensor as blocks that share a scale. The last block along an axis may be short."""

import math
import re
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from exact.errors import ExactError

Shape: TypeAlias = tuple[int, ...]
Block: TypeAlias = Shape | str
"""Sizes along the last axes, with -1 for a whole axis; or "tensor", or "channel" for the first axis."""

_NAMED: dict[str, Block] = {"tensor": "tensor", "channel": "channel", "row": (-1,), "column": (-1, 1)}


def block_of(what: Any) -> Block:
    """From a size, sizes, a name, or text such as "128x128"."""
    if isinstance(what, str) and what in _NAMED:
        return _NAMED[what]
    if isinstance(what, str) and re.fullmatch(r"-?[0-9]{1,18}(x-?[0-9]{1,18})*", what):
        what = [*map(int, what.split("x"))]
    sizes = tuple(what) if isinstance(what, tuple | list) else (what,)
    if not all(isinstance(size, int | np.integer) and (size > 0 or size == -1) for size in sizes):
        raise ExactError(
            f"block is {what!r:.80}; give sizes such as 32 or (128, 128), or one of: {', '.join(_NAMED)}"
        )
    while len(sizes) > 1 and sizes[0] == 1:
        sizes = sizes[1:]
    return tuple(map(int, sizes)) or "tensor"


def block_text(block: Block) -> str:
    return next((name for name, own in _NAMED.items() if own == block), "x".join(map(str, block)))


def fitted(block: Block, shape: Shape) -> Shape:
    """A size for every axis, from 1 to the axis's length."""
    if isinstance(block, str):
        block = tuple(1 if block == "channel" and not axis else -1 for axis in range(len(shape)))
    sizes = ((1,) * len(shape) + block)[len(block) :]
    return tuple(max(n if size < 0 else min(size, n), 1) for size, n in zip(sizes, shape, strict=True))


def grid_of(shape: Shape, block: Shape) -> Shape:
    """How many blocks lie along each axis."""
    return tuple(-(-n // size) for n, size in zip(shape, block, strict=True))


def split(values: NDArray[Any], block: Shape) -> NDArray[Any]:
    """Each axis as two, of blocks and within a block, after short blocks are filled with zeros."""
    grid = grid_of(values.shape, block)
    if any(short := [-n % size for n, size in zip(values.shape, block, strict=True)]):
        values = np.pad(values, [(0, missing) for missing in short])
    return values.reshape([n for pair in zip(grid, block, strict=True) for n in pair])


def merged(parts: NDArray[Any], shape: Shape) -> NDArray[Any]:
    """Undoes `split`."""
    padded = [count * size for count, size in zip(parts.shape[::2], parts.shape[1::2], strict=True)]
    kept: Any = (*map(slice, shape), ...)
    return np.asarray(parts.reshape(padded)[kept])


def as_rows(values: NDArray[Any], block: Shape) -> NDArray[Any]:
    """One block to a row."""
    parts = split(values, block)
    return parts.transpose(*range(0, parts.ndim, 2), *range(1, parts.ndim, 2)).reshape(-1, math.prod(block))


def from_rows(rows: NDArray[Any], block: Shape, shape: Shape) -> NDArray[Any]:
    """Undoes `as_rows`."""
    order = [axis + half * len(shape) for axis in range(len(shape)) for half in (0, 1)]
    return merged(rows.reshape(*grid_of(shape, block), *block, 1)[..., 0].transpose(order), shape)


def over_blocks(each: NDArray[Any]) -> NDArray[Any]:
    """One value for each block, shaped to broadcast against `split`."""
    return each.reshape([n for count in each.shape for n in (count, 1)])


def unpacked(packed: NDArray[np.uint8], bits: int, run: int = 1) -> NDArray[np.uint8]:
    """The fields along the last axis. Each run of bytes gives its lowest fields first, and so on."""
    *rows, length = packed.shape
    fields = packed.reshape(*rows, length // run, 1, run) >> np.arange(0, 8, bits, dtype=np.uint8)[:, None]
    fields &= 2**bits - 1
    return fields.reshape(*rows, length * 8 // bits)
