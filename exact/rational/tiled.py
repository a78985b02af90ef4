"""`Tiled`: large weights that products take some rows at a time, so that no copy of them all is made."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from exact import threads
from exact.arithmetic import Move
from exact.rational.arrays import Array

Step: TypeAlias = Callable[[NDArray[Any]], NDArray[Any]]


class Tiled(Array):
    """The exact array `step(source)`. The step works element by element on floats, and keeps zeros.

    Each product converts its tiles afresh. Any other use makes the whole array, and keeps it.
    """

    in_tiles = True

    def __init__(self, source: NDArray[Any], stored: np.dtype[Any] | None, step: Step = np.asarray) -> None:
        self.source, self.stored, self.step, self._memo = source, stored, step, {}
        self.shape, self.ndim, self.size = source.shape, source.ndim, source.size

    @cached_property
    def _form(self) -> Any:  # type: ignore[override]
        return self.step(self.source)

    def then(self, step: Step, stored: np.dtype[Any] | None = None) -> "Tiled":
        return Tiled(self.source, stored, lambda values: step(self.step(values)))

    def arrange(self, move: Move) -> Array:
        moved = np.asarray(move(self.source), self.source.dtype)
        if moved.size > threads.TILE:
            return Tiled(moved, self.stored, self.step)
        return Array(np.asarray(self.step(moved)), self.stored)

    def dot(self, w: Array, bias: Array | None = None) -> Array:
        return Array(self._form).dot(w, bias)

    def __abs__(self) -> "Tiled":
        return self.then(np.abs)
