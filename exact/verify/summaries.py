"""The map and the histogram of errors, whose sizes do not grow with the outputs. No verdict rests on them."""

from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

EDGES = (0.5, 1, 2, 4, 8, 16, 64, 256, 1024)
"""The histogram counts |ulps| up to each edge in turn, and then beyond the last."""
BINS = (*(f"≤{edge:g}" for edge in EDGES), "more")


def histogram(ulps: NDArray[np.float64]) -> tuple[int, ...]:
    return tuple(np.bincount(np.searchsorted(EDGES, abs(ulps)), minlength=len(BINS)).tolist())


def error_map(table: NDArray[Any], most: tuple[int, int], first: int = 0, rows: int = 0) -> NDArray[Any]:
    """The greatest value, or 0, in each patch of a grid of at most this shape. A NaN wins its patch.

    The table may be a part of one that has `rows` rows, and starts at its row `first`. The maps of such parts
    merge by their maximum.
    """

    def edges(size: int, count: int) -> list[int]:
        count = min(count, size)
        return [-(-i * size // count) for i in range(count + 1)]

    down = [max(edge - first, 0) for edge in edges(rows or len(table), most[0])]
    strips = np.array([table[start:stop].max(0, initial=0) for start, stop in pairwise(down)])
    return np.maximum.reduceat(strips, edges(table.shape[1], most[1])[:-1], 1)
