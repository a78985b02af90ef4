"""A picture of the settled boxes, whose size does not grow with their number. No verdict rests on it."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from exact.arithmetic import Doubles
from exact.nets.properties import Case
from exact.verify.certify.records import Coverage

CELLS, MOST_INPUTS = 16, 6
"""Cells along each side. A network of more inputs than this gets no picture: two would say little."""


class Tally:
    """Is told of boxes as they are settled. Each case is an equal share of the whole."""

    def __init__(self, cases: Sequence[Case]) -> None:
        lower, upper = np.array([case.ends for case in cases]).swapaxes(0, 1)
        self._ranges = np.stack([lower.min(0), upper.max(0)], 1)
        wide = np.flatnonzero(np.nextafter(self._ranges[:, 0], np.inf) < self._ranges[:, 1])
        self._inputs = wide if 2 <= len(wide) <= MOST_INPUTS else wide[:0]
        self._pairs = list(combinations(range(len(self._inputs)), 2))
        self._sums = np.zeros((len(self._pairs), 2, CELLS, CELLS))
        self._whole = self._spread(lower, upper, np.full(len(cases), 1 / len(cases)))

    def add(self, lower: Doubles, upper: Doubles, shares: Doubles) -> None:
        """Boxes [box, input], and the share of the whole that each is. A negative one takes a box back."""
        self._sums += self._spread(lower, upper, shares)

    def summary(self) -> Coverage | None:
        """Over the two inputs along which the work was least even."""
        if not self._pairs:
            return None
        best = int(self._sums[:, 1].std(axis=(1, 2)).argmax())
        first, second = (int(self._inputs[i]) for i in self._pairs[best])
        (shares, boxes), whole = self._sums[best], self._whole[best, 0]
        settled = np.divide(shares, whole, out=np.full_like(whole, np.nan), where=whole > 0).clip(0, 1)
        ranges = self._ranges[[first, second]]
        return Coverage((first, second), ranges, settled.astype(np.float32), boxes.astype(np.float32))

    @np.errstate(all="ignore")
    def _spread(self, lower: Doubles, upper: Doubles, shares: Doubles) -> Doubles:
        """[pair, share or count, cell, cell]."""
        if not self._pairs or not len(lower):
            return np.zeros_like(self._sums)
        starts, stops = self._ranges[self._inputs].T
        edges = np.linspace(starts, stops, CELLS + 1).T[:, None, 1:-1]
        low, high = (end[:, self._inputs].T[..., None] for end in (lower, upper))
        below = np.nan_to_num((edges - low) / (high - low)).clip(0, 1)
        parts = np.diff(below, prepend=0, append=1)  # [input, box, cell]
        weights = np.stack([shares, np.sign(shares)])[:, None]
        return np.array([(parts[j].T * weights) @ parts[i] for i, j in self._pairs])
