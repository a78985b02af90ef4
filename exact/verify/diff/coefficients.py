"""Arrays of tracked coefficients. Large ones are held as a rule that makes any block of them."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from math import prod
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from exact import threads
from exact.arithmetic import Doubles, Move, Value, arrange
from exact.verify.diff.tolerance import Tracked
from exact.verify.equivalence.indices import Ints, Lazy, check_size, run_or_list, take

Index: TypeAlias = Sequence[Ints]
"""A block of an array, as the positions that it takes along each axis."""

MOST_STEPS = 32
"""A rule that would take more steps is worked out once instead, or shared operands could double its cost."""


class Coefficients:
    steps = 0
    """How many it takes to make a block."""

    def __init__(self, each: tuple[Tracked, ...]) -> None:
        self.each, self.shape = each, each[0].shape
        """For each format, the finest first."""

    @property
    def value(self) -> Value:
        return self.each[0].value

    @property
    def size(self) -> Doubles:
        return self.each[0].size

    @property
    def origin(self) -> Ints:
        return self.each[0].origin

    def settled(self) -> Value:
        """For a cast to integers, as when a router counts its tokens in floats."""
        return self.value

    def arrange(self, move: Move) -> "Coefficients":
        return Coefficients(tuple(x.arrange(move) for x in self.each))


class Deferred(Coefficients, Lazy):
    """Views and picks of it stay deferred. Reading a field makes the whole array, and keeps it."""

    def __init__(self, shape: tuple[int, ...], block: Callable[[Index], Coefficients], steps: int) -> None:
        self.shape, self.block, self.steps = shape, block, steps

    @cached_property
    def each(self) -> tuple[Tracked, ...]:  # type: ignore[override]
        check_size(*self.shape)
        return self.block(everything(self.shape)).each

    def picked(self, positions: Ints, axis: int) -> Coefficients:
        def block(index: Index) -> Coefficients:
            chosen = positions[index[axis]]
            used, places = np.unique(np.maximum(chosen, 0), return_inverse=True)
            found = self.block([*index[:axis], used, *index[axis + 1 :]])
            return take(found, np.where(chosen < 0, -1, places), axis)  # type: ignore[no-any-return]

        return deferred((*self.shape[:axis], len(positions), *self.shape[axis + 1 :]), block, self.steps)

    def arrange(self, move: Move) -> Coefficients:
        """The move is tried on the coordinates. In a view, each of them runs along one axis at most."""
        axes, lines = list[int](), []
        for grid in np.indices(self.shape, np.int32, sparse=True):
            moved = np.asarray(move(np.broadcast_to(grid, self.shape)))
            along = [axis for axis, size in enumerate(moved.shape) if size > 1 and moved.strides[axis]]
            if not np.may_share_memory(moved, grid) or len(along) > 1 or set(along) & set(axes):
                return super().arrange(move)
            axes.append(along[0] if along else -1)
            lines.append(moved[tuple(slice(None) if axis in along else 0 for axis in range(moved.ndim))])

        def block(index: Index) -> Coefficients:
            own = [line[index[axis] if axis >= 0 else None] for line, axis in zip(lines, axes, strict=True)]
            shape = [len(positions) for positions in index]
            thin = [size if axis in axes else 1 for axis, size in enumerate(shape)]
            order = np.argsort(axes)
            return self.block(own).arrange(lambda a: np.broadcast_to(a.transpose(order).reshape(thin), shape))

        return deferred(moved.shape, block, self.steps)


def is_large(shape: Sequence[int]) -> bool:
    return prod(shape) > threads.TILE


def deferred(shape: tuple[int, ...], block: Callable[[Index], Coefficients], steps: int) -> Coefficients:
    """A small array is made at once."""
    rule = Deferred(shape, block, steps)
    return rule if is_large(shape) and steps <= MOST_STEPS else Coefficients(rule.each)


def everything(shape: Sequence[int]) -> list[Ints]:
    return [np.arange(size) for size in shape]


def row_blocks(shape: Sequence[int]) -> Iterator[Index]:
    """A coefficient takes a dozen floats to work out, so these are a quarter of a tile."""
    rows, *others = everything(shape)
    if not is_large(shape):
        yield rows, *others
        return
    for span in threads.spans(len(rows), threads.TILE // 4 // prod(shape[1:])):
        yield rows[span], *others


def block_of(x: Value, index: Index) -> Value:
    """An array that broadcasts to the shape that is indexed gives one that broadcasts to the block."""
    trailing = zip(index[len(index) - len(x.shape) :], x.shape, strict=True)
    own = [positions if size > 1 else np.zeros(1, np.int64) for positions, size in trailing]
    return x.block(own) if isinstance(x, Deferred) else arrange(x, partial(_cut, own))


def _cut(index: Index, a: NDArray[Any]) -> NDArray[Any]:
    for axis in sorted(range(a.ndim), key=lambda i: len(index[i]) / max(a.shape[i], 1)):  # the least copying
        a = a[(*[slice(None)] * axis, run_or_list(index[axis]))]
    return a
