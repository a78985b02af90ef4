"""Numbers every weight, so that a coefficient can be traced to the tensor and the layer that it came from."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from math import prod
from operator import attrgetter
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from exact.verify.equivalence.indices import Ints, numbered

NOWHERE = 0
"""The origin of padding, and of numbers that belong to an operator."""


@dataclass(frozen=True, eq=False)
class Tensor:
    """A stored constant, or coefficients that were computed from some."""

    start: int
    shape: tuple[int, ...]
    sources: tuple[str, ...]
    stored: bool

    def holds(self, origins: Ints) -> NDArray[np.bool_]:
        return (origins >= self.start) & (origins < self.start + prod(self.shape))

    def origins(self, index: Sequence[Ints]) -> Ints:
        """Of the block that takes these positions along each axis."""
        found = np.array(self.start)
        for axis, positions in enumerate(index):
            found = found[..., None] + positions.astype(np.int64) * prod(self.shape[axis + 1 :])
        return found


Whole: TypeAlias = dict[tuple[str, ...], Tensor]
"""The tensors of a step that is taken a block at a time, by their sources."""


class WeightOrigins:
    def __init__(self) -> None:
        self._tensors: list[Tensor] = []
        self._next = NOWHERE + 1
        self._block: tuple[Whole, tuple[int, ...], Sequence[Ints]] | None = None

    def enter(self, shape: tuple[int, ...], sources: tuple[str, ...], stored: bool = False) -> Tensor:
        self._tensors.append(Tensor(self._next, shape, sources, stored))
        self._next += prod(shape)
        return self._tensors[-1]

    @contextmanager
    def as_block(self, whole: Whole, shape: tuple[int, ...], index: Sequence[Ints]) -> Iterator[None]:
        """Meanwhile, what is derived in the shape of this block is part of a tensor of the whole shape."""
        outer, self._block = self._block, (whole, shape, index)
        try:
            yield
        finally:
            self._block = outer

    def derive(self, shape: tuple[int, ...], *operands: Ints) -> Ints:
        """Origins for coefficients that are computed from those."""
        return self.new(shape, self.sources(operands))

    def new(self, shape: tuple[int, ...], sources: tuple[str, ...]) -> Ints:
        if self._block is None or shape != tuple(map(len, self._block[2])):
            return numbered(shape, self.enter(shape, sources).start)
        whole, shape, index = self._block
        if sources not in whole:
            whole[sources] = self.enter(shape, sources)
        return whole[sources].origins(index)

    def sources(self, arrays: Iterable[Ints]) -> tuple[str, ...]:
        names = (name for origins in arrays for tensor in self.tensors(origins) for name in tensor.sources)
        return tuple(dict.fromkeys(names))

    def tensors(self, origins: Ints) -> Iterator[Tensor]:
        """Those that the origins lie in, the latest first."""
        while (top := int(origins.max(initial=NOWHERE))) != NOWHERE:
            yield (tensor := self._tensors[bisect_right(self._tensors, top, key=attrgetter("start")) - 1])
            if origins.min() >= tensor.start:
                return
            origins = origins[np.asarray(origins < tensor.start)]
