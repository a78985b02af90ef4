"""The greatest or least k elements, in order. Of equal elements the first comes first, and a NaN is greatest.

The order is decided by `argmax`, so it is proved for an enclosure and holds all over an interval.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from exact.arithmetic import Arithmetic, Value, arrange, reshape
from exact.errors import ExactError
from exact.nets.operators.operands import Integers, is_blank, is_discrete, last, position

FEW = 64
"""Up to this many are picked one at a time, which never compares two elements that both lose."""


def top_k(
    ar: Arithmetic, x: Value, k: Integers, *, results: int, axis: int = -1, largest: int = 1, sorted: int = 1
) -> tuple[Value, ...]:
    axis, count = position(axis, len(x.shape)), k.item()
    if not 0 <= count <= x.shape[axis]:
        raise ExactError(f"an axis of {x.shape[axis]} has no top {count}; check k")
    rows = last(x, [axis])
    if is_blank(x) or not count or 0 in x.shape:
        order = np.broadcast_to(np.arange(count), (*rows.shape[:-1], count))
    elif isinstance(rows, np.ndarray) and rows.dtype != object:
        order = _plain_order(rows if is_discrete(rows) else rows.astype(np.float64), largest)
    else:
        order = (_picked if count <= FEW else _partitioned)(ar, rows if largest else ar.negate(rows), count)
    places = np.moveaxis(order[..., :count], -1, axis).astype(np.int64)
    return (arrange(x, lambda a: np.take_along_axis(a, places, axis)), places)[:results]


def _plain_order(rows: NDArray[Any], largest: int) -> NDArray[np.int64]:
    if not largest:
        return np.argsort(rows, stable=True)
    return np.asarray(rows.shape[-1] - 1 - np.argsort(rows[..., ::-1], stable=True)[..., ::-1])


def _taken(x: Value, places: NDArray[np.int64]) -> Value:
    return arrange(x, lambda a: np.take_along_axis(a, places, -1))


def _picked(ar: Arithmetic, rows: Value, count: int) -> NDArray[np.int64]:
    remaining, winners = np.broadcast_to(np.arange(rows.shape[-1]), rows.shape), []
    for _ in range(count):
        winner = np.take_along_axis(remaining, ar.argmax(_taken(rows, remaining))[..., None], -1)
        remaining = remaining[remaining != winner].reshape(*rows.shape[:-1], -1)
        winners.append(winner)
    return np.concatenate(winners, -1)


def _partitioned(ar: Arithmetic, rows: Value, count: int) -> NDArray[np.int64]:
    """Quicksort, on all runs of all rows at once. A run that starts past `count` is left as it is."""
    width, flat = rows.shape[-1], reshape(rows, (1, -1))
    order = np.arange(flat.shape[1])
    opens = order % width == 0
    random = np.random.default_rng(0)  # the pivots change the work, and never the order
    while True:
        starts, run = np.flatnonzero(opens), np.cumsum(opens) - 1
        lengths = np.diff(starts, append=len(order))
        pivots = order[starts + random.integers(lengths)][run]
        asked = np.flatnonzero((starts[run] % width < count) & (order != pivots))
        if not asked.size:
            return np.asarray(order.reshape(rows.shape) % width)
        pairs = np.sort(np.stack([order[asked], pivots[asked]], -1))  # the earlier wins a tie
        second = ar.argmax(reshape(_taken(flat, pairs.reshape(1, -1)), (1, len(pairs), 2)))[0]
        keys = 3 * run + 1
        keys[asked] += np.where(pairs[np.arange(len(pairs)), second] == order[asked], -1, 1)
        moves = np.argsort(keys, stable=True)
        order, opens = order[moves], np.diff(keys[moves], prepend=-1) != 0
