"""Index work that the normal form shares. It moves coefficients of any arithmetic and never reads them."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from math import prod
from typing import Any, TypeAlias, cast

import numpy as np
from numpy.typing import NDArray

from exact.arithmetic import Arithmetic, Value, arrange

Ints: TypeAlias = NDArray[np.int64]

MOST_ENTRIES = 1 << 27
"""The size of any one table of weights or atoms."""
_MIX = np.random.default_rng(0).integers(1 << 62, size=4096)


class Unsupported(Exception):
    """The network has no normal form here. The message says why, as the end of a sentence."""


class Lazy(ABC):
    """Coefficients that are made a block at a time, so that no table of them all is held."""

    @abstractmethod
    def picked(self, positions: Ints, axis: int) -> Value:
        """What `take` gives."""


def check_size(*sizes: int) -> None:
    if prod(sizes) > MOST_ENTRIES:
        raise Unsupported(
            f"a step needs a table of {prod(sizes):,} entries, past the limit of {MOST_ENTRIES:,}; "
            "use a smaller input size, or compare one block at a time"
        )


def check_rows(weights: Value, count: int) -> None:
    if not isinstance(weights, Lazy):
        check_size(count, weights.shape[1])


def run_or_list(positions: Ints) -> Ints | slice:
    """An index for these positions that copies nothing if they are consecutive."""
    consecutive = len(positions) and (np.diff(positions) == 1).all()
    return slice(positions[0], positions[-1] + 1) if consecutive else positions


def numbered(shape: tuple[int, ...], start: int = 0) -> Ints:
    return np.arange(start, start + prod(shape), dtype=np.int64).reshape(shape)


def distinct(rows: Ints) -> tuple[Ints, Ints]:
    """The first row of each kind, in order of appearance, and each row's kind."""
    if not rows.size or (rows == rows[0]).all():
        return np.zeros(min(len(rows), 1), np.int64), np.zeros(len(rows), np.int64)
    # Rows are grouped by a hash, which wraps round 2⁶⁴, and then compared in full.
    mix = _MIX[: rows.shape[1]] if rows.shape[1] <= len(_MIX) else np.resize(_MIX, rows.shape[1])
    _, first, kinds = np.unique(rows @ mix, return_index=True, return_inverse=True)
    if len(first) < len(rows) and not np.array_equal(rows[first[kinds]], rows):
        _, first, kinds = np.unique(rows, axis=0, return_index=True, return_inverse=True)
    order = np.argsort(first)
    return first[order], np.argsort(order)[kinds]


def combinations(*columns: Ints) -> tuple[Ints, Ints]:
    """`distinct` for rows that are given column by column."""
    return distinct(np.stack(columns, axis=1))


def groups(rows: Ints) -> Iterator[Ints]:
    """The positions of the rows of each kind."""
    first, kinds = distinct(rows)
    if len(first) == 1:
        yield np.arange(len(rows))
    elif len(first):
        yield from np.split(np.argsort(kinds, kind="stable"), np.cumsum(np.bincount(kinds))[:-1])


def row_bytes(rows: Ints) -> list[bytes]:
    if not rows.shape[1]:
        return [b""] * len(rows)
    packed = np.ascontiguousarray(rows, dtype=np.int64)
    return cast("list[bytes]", packed.view(np.dtype((np.void, 8 * rows.shape[1]))).ravel().tolist())


def ranks(labels: Ints) -> Ints:
    """How many equal labels come before each one."""
    order = np.argsort(labels, kind="stable")
    result = np.empty_like(order)
    result[order] = np.arange(len(labels)) - np.searchsorted(labels[order], labels[order])
    return result


def take(values: Value, index: Any, axis: int | None = None) -> Value:
    """`numpy.take`, except that -1 takes a zero."""
    index = np.asarray(index)
    if axis is not None and index.shape == (values.shape[axis],) and (index == np.arange(len(index))).all():
        return values
    if isinstance(values, Lazy) and axis is not None and index.ndim == 1:
        return values.picked(index, axis)
    padded = bool((index < 0).any())

    def move(a: NDArray[Any]) -> NDArray[Any]:
        a, along = (a.ravel(), 0) if axis is None else (a, axis)
        if padded:
            a = np.concatenate([a, np.zeros((*a.shape[:along], 1, *a.shape[along + 1 :]), a.dtype)], along)
        return np.asarray(np.take(a, index, along))

    return arrange(values, move)


def gathered(arithmetic: Arithmetic, matrix: Value, target: Ints, width: int) -> Value:
    """Column j of the result is the sum of the columns whose target is j. A target of -1 drops a column."""
    (kept,) = np.nonzero(target >= 0)
    turn = ranks(target[kept])
    while turn.any():  # add the columns in pairs, until each target has one
        odd = turn % 2 == 1
        order = np.argsort(target[kept], kind="stable")
        partner = np.full(len(kept), -1)
        partner[order[:-1]] = np.where(odd[order[1:]], kept[order[1:]], -1)
        matrix = arithmetic.add(take(matrix, kept[~odd], 1), take(matrix, partner[~odd], 1))
        target, turn = target[kept[~odd]], turn[~odd] // 2
        kept = np.arange(len(target))
    source = np.full(width, -1)
    source[target[kept]] = kept
    return take(matrix, source, 1)
