"""`Tiled`: large weights that products take some rows at a time, so that no copy of them all is made."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from exact import threads
from exact.arithmetic import Move
from exact.rational.arrays import Array

Step: TypeAlias = Callable[..., NDArray[Any]]


class Tiled(Array):
    """The exact array `step(source, *beside)`, of arrays of one shape. The step works
    element by element on floats, and keeps zeros.

    Each product converts its tiles afresh. Any other use makes the whole array, and keeps it.
    """

    in_tiles = True

    def __init__(
        self, source: NDArray[Any], stored: np.dtype[Any] | None, step: Step = np.asarray, *beside: Array
    ) -> None:
        self.source, self.stored, self.step, self.beside, self._memo = source, stored, step, beside, {}
        self.shape, self.ndim, self.size = source.shape, source.ndim, source.size

    @cached_property
    def _form(self) -> Any:  # type: ignore[override]
        return self._converted()

    def _converted(self) -> NDArray[Any]:
        return np.asarray(self.step(self.source, *(other.floats for other in self.beside)))

    def then(self, step: Step, stored: np.dtype[Any] | None = None) -> "Tiled":
        return Tiled(self.source, stored, lambda *values: step(self.step(*values)), *self.beside)

    def arrange(self, move: Move) -> Array:
        moved = np.asarray(move(self.source), self.source.dtype)
        tiled = Tiled(moved, self.stored, self.step, *(other.arrange(move) for other in self.beside))
        return tiled if moved.size > threads.TILE else Array(tiled._converted(), self.stored)

    def dot(self, w: Array, bias: Array | None = None) -> Array:
        return Array(self._form).dot(w, bias)

    def __abs__(self) -> "Tiled":
        return self.then(np.abs)
