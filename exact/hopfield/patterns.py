"""The memories as a matrix of ±1, and its products with states and weights on BLAS."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from exact.errors import LimitError
from exact.hopfield.cells import Signs
from exact.hopfield.layout import Layout
from exact.rational import Array, array
from exact.threads import spans

Overlaps: TypeAlias = NDArray[np.int32]

MOST_NEURONS = 2**24
"""Up to here float32 holds every partial sum of an overlap."""

_SLICE = 2**21
_BLOCK = 256


class Patterns:
    """Each copy that BLAS reads is made when it is first needed."""

    def __init__(self, signs: Signs, layout: Layout) -> None:
        self.signs, self.layout = signs, layout
        self.count, self.neurons = len(signs), layout.size
        if self.neurons > MOST_NEURONS:
            raise LimitError(f"{self.neurons} neurons are past the limit of {MOST_NEURONS}; use fewer")
        self._floats: dict[Any, NDArray[Any]] = {}

    @cached_property
    def columns(self) -> Signs:
        """A row for each neuron."""
        return np.ascontiguousarray(self.signs.T)

    @cached_property
    def exact(self) -> Array:
        return array(self.signs.astype(np.float32))

    def floats(self, dtype: Any) -> NDArray[Any]:
        if dtype not in self._floats:
            self._floats[dtype] = self.columns.astype(dtype)
        return self._floats[dtype]

    @cached_property
    def _pairs(self) -> NDArray[np.float32]:
        """Two memories in each column, the second times 2^12."""
        half = self.count // 2
        pairs = self.columns[:, half:].astype(np.float32)
        pairs[:, :half] += self.columns[:, :half] * np.float32(2**12)
        return pairs

    def overlaps(self, states: Signs) -> Overlaps:
        if self.neurons >= 2**11 or self.count < 64:
            return np.asarray(states.astype(np.float32) @ self.floats(np.float32), np.int32)
        # Half the product: each overlap is below 2^11 in size, and no partial sum reaches 2^24.
        both, half = (states.astype(np.float32) @ self._pairs).astype(np.int32), self.count // 2
        overlaps = np.empty((len(states), self.count), np.int32)
        overlaps[:, :half] = (both[:, :half] + 2**11) >> 12
        both[:, :half] -= overlaps[:, :half] << 12
        overlaps[:, half:] = both
        return overlaps

    def slices(self, states: Signs) -> Iterator[tuple[slice, Overlaps]]:
        for span in spans(len(states), _SLICE // max(self.count, self.neurons)):
            yield span, self.overlaps(states[span])

    def pull(self, weights: NDArray[Any], neurons: Any) -> tuple[NDArray[Any], int]:
        """Σ weight·ξ over the memories in the weights' format, and the most roundings that a term meets.

        Summing a block at a time keeps that number small whatever order BLAS takes.
        """
        matrix = self.floats(weights.dtype.type)[neurons].T
        first, *rest = spans(self.count, _BLOCK if weights.dtype == np.float32 else self.count)
        sums = weights[:, first] @ matrix[first]
        for block in rest:
            sums += weights[:, block] @ matrix[block]
        return sums, first.stop + 1 + len(rest)
