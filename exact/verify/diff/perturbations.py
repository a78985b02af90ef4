"""Weights that are put right, or moved by a few roundings. A large matrix changes as its tiles are read."""

from collections.abc import Callable
from functools import cache, partial
from math import prod
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from exact import threads
from exact.arithmetic import Value
from exact.formats import Format
from exact.rational import Array
from exact.rational.tiled import Tiled
from exact.verify.diff.storage import float_tiles, in_floats, working
from exact.verify.diff.tally import OffWeights

ROUNDINGS = 4


def step_sizes(weights: Value, format: Format, other: Array | None = None) -> Array:
    """How far a rewrite's roundings move each weight; or only those that differ from `other`."""
    typical = cache(partial(_root_mean_square, weights))  # a small weight may be what is left of such ones

    def move(values: NDArray[Any], old: Any = np.nan) -> Any:
        sizes = np.abs(values, dtype=float)
        moves = np.maximum(sizes, typical()) * (ROUNDINGS * working(format).unit_roundoff)
        if working(format) != format:
            moves += format.unit_roundoff * sizes
        return (moves + format.smallest) * (values != old)

    return _elementwise(move, weights, *[] if other is None else [other])


def _root_mean_square(weights: Value) -> Any:
    top = max(float(np.abs(part).max(initial=0)) for part in float_tiles(weights))
    squares = sum(np.square(part.astype(float) / (top or 1)).sum() for part in float_tiles(weights))
    return top * np.sqrt(squares / prod(weights.shape))


def repair(weights: Value, off: OffWeights, format: Format) -> tuple[Array, Array]:
    """The weights put right, and how far those that were off may move: by a few roundings, or their bound."""
    entries = np.zeros(weights.shape, np.int32)  # each weight's place in the lists, or 0
    entries.flat[off.places] = np.arange(1, len(off.places) + 1)

    def listed(values: NDArray[Any], default: Array) -> Array:
        return Tiled(entries, None, lambda at, rest: np.where(at, values[at - 1], rest), default)[...]

    right = listed(off.expected, in_floats(weights))
    bounds = listed(np.abs(off.gap) / off.ratio, Array(np.broadcast_to(np.nan, weights.shape)))
    allowances = bounds, step_sizes(right, format), step_sizes(weights, format)
    return right, _elementwise(lambda *each: np.nan_to_num(np.max(each, axis=0)), *allowances)


def moved_both_ways(weights: Value, moves: Array, rng: np.random.Generator) -> list[Array]:
    """Each weight up or down at random, and then the other way."""
    rows, length = (weights.shape[0], prod(weights.shape[1:])) if moves.in_tiles else (1, moves.size)
    # The rows of a large matrix are overlapping stretches of one sequence of draws.
    step = max(min(length, 4 * threads.TILE // rows), 1)
    draws = (2 * rng.integers(2, size=(rows - 1) * step + length) - 1).astype(np.float32)
    signs = [sliding_window_view(side, length)[::step].reshape(weights.shape) for side in (draws, -draws)]
    return [_elementwise(_stepped, weights, moves, Array(side)) for side in signs]


def _stepped(weights: NDArray[Any], moves: NDArray[Any], signs: NDArray[Any]) -> Any:
    return np.nan_to_num(weights + signs * moves)


def _elementwise(step: Callable[..., Any], *operands: Value) -> Array:
    present = np.broadcast_to(True, operands[0].shape)  # padding is not
    return Tiled(present, None, lambda here, *floats: here * step(*floats), *map(in_floats, operands))[...]
