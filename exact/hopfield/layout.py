"""The shape of one pattern, and the names of its neurons."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from numbers import Integral
from typing import Any, TypeAlias

from exact.errors import ExactError
from exact.records import Record

Shape: TypeAlias = "int | tuple[Shape, ...] | None"
"""The length of a row of cells, a tuple of shapes, or None for a cell that stands beside rows."""

Neuron: TypeAlias = int | tuple[int, ...]
"""The indices that lead to a cell. One int counts through all the cells in reading order."""


def box(sizes: Sequence[int]) -> Shape:
    """The shape of an array."""
    return None if not sizes else sizes[0] if len(sizes) == 1 else (box(sizes[1:]),) * sizes[0]


def _rows(shape: Shape, path: tuple[int, ...] = ()) -> Iterator[tuple[tuple[int, ...], int | None]]:
    if isinstance(shape, tuple):
        for i, part in enumerate(shape):
            yield from _rows(part, (*path, i))
    else:
        yield path, shape


@dataclass(frozen=True)
class Layout(Record, subject="hopfield"):
    shape: Shape

    @cached_property
    def _rows(self) -> list[tuple[tuple[int, ...], int | None]]:
        return list(_rows(self.shape))

    @cached_property
    def starts(self) -> list[int]:
        """Where each row begins in reading order, and last the number of neurons."""
        return [0, *accumulate(1 if length is None else length for _, length in self._rows)]

    @cached_property
    def _paths(self) -> dict[tuple[int, ...], tuple[int, int | None]]:
        return {path: (start, length) for (path, length), start in zip(self._rows, self.starts, strict=False)}

    @property
    def size(self) -> int:
        return self.starts[-1]

    def place(self, index: int) -> tuple[int, int]:
        """The row and the column of the neuron at this position in reading order."""
        row = bisect_right(self.starts, index) - 1
        return row, index - self.starts[row]

    def name(self, index: int) -> Neuron:
        row, column = self.place(index)
        path, length = self._rows[row]
        return path if length is None else (*path, column) if path else column

    def names(self, indices: Iterable[Any]) -> tuple[Neuron, ...]:
        return tuple(self.name(int(index)) for index in indices)

    def index(self, neuron: Any) -> int:
        """A neuron's position in reading order."""
        neuron = neuron.tolist() if hasattr(neuron, "tolist") else neuron
        path = tuple(neuron) if isinstance(neuron, tuple | list) else (neuron,)
        if path and all(isinstance(i, Integral) for i in path):
            path = tuple(map(int, path))
            if path in self._paths and self._paths[path][1] is None and isinstance(neuron, tuple | list):
                return self._paths[path][0]
            flat = len(path) == 1 or (isinstance(self.shape, int) and path[:-1] == (0,))
            start, length = (0, self.size) if flat else self._paths.get(path[:-1], (0, 0))
            if 0 <= path[-1] < (length or 0):
                return int(start + path[-1])
        raise ExactError(
            f"there is no neuron {neuron!r} in {self.describe()}; "
            f"neurons run from {self.name(0)} to {self.name(self.size - 1)}"
        )

    def describe(self) -> str:
        lengths = [1 if length is None else length for _, length in self._rows]
        if isinstance(self.shape, int):
            return f"one row of {self.shape}"
        if len(set(lengths)) == 1:
            return f"{len(lengths)} row{'s' * (len(lengths) != 1)} of {lengths[0]}"
        return f"rows of {', '.join(map(str, lengths[:12]))}{', …' * (len(lengths) > 12)}"
