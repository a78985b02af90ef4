"""Numbers every weight, so that a coefficient can be traced to the tensor and the layer that it came from."""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from math import prod
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from exact.verify.equivalence.indices import Unsupported

NOWHERE = 0
"""The origin of padding, and of numbers that belong to an operator."""
MOST_ORIGINS = (1 << 31) - 1

Origins: TypeAlias = NDArray[np.int32]


@dataclass(frozen=True, eq=False)
class Tensor:
    """A stored constant, or coefficients that were computed from some."""

    start: int
    shape: tuple[int, ...]
    sources: tuple[str, ...]
    stored: bool

    def holds(self, origins: Origins) -> NDArray[np.bool_]:
        return (origins >= self.start) & (origins < self.start + prod(self.shape))


class WeightOrigins:
    def __init__(self) -> None:
        self._tensors: list[Tensor] = []
        self._starts: list[int] = []
        self._next = NOWHERE + 1

    def enter(self, shape: tuple[int, ...], sources: tuple[str, ...], stored: bool = False) -> Origins:
        """Origins for a new tensor."""
        start, self._next = self._next, self._next + prod(shape)
        if self._next > MOST_ORIGINS:
            raise Unsupported(f"they take over {MOST_ORIGINS:,} coefficients; compare one block at a time")
        self._tensors.append(Tensor(start, shape, sources, stored))
        self._starts.append(start)
        return np.arange(start, self._next, dtype=np.int32).reshape(shape)

    def derive(self, shape: tuple[int, ...], *operands: Origins) -> Origins:
        names = (name for origins in operands for tensor in self.tensors(origins) for name in tensor.sources)
        return self.enter(shape, tuple(dict.fromkeys(names)))

    def tensors(self, origins: Origins) -> Iterator[Tensor]:
        """Those that the origins lie in, the latest first."""
        while (top := int(origins.max(initial=NOWHERE))) != NOWHERE:
            yield (tensor := self._tensors[bisect_right(self._starts, top) - 1])
            if origins.min() >= tensor.start:
                return
            origins = origins[np.asarray(origins < tensor.start)]
