"""What each storage holds, so that writes and aliases become steps of a functional program.

A tensor is no more than a layout over a storage. So `.data`, `detach`, `set_`, `as_strided` and every view
need no rule of their own: a tensor's value is whatever was last written at its positions.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from exact.capture.torch.dispatch import Tensor
from exact.capture.torch.program import Program, Ref

aten = torch.ops.aten


@dataclass(frozen=True)
class Layout:
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int
    dtype: torch.dtype

    @classmethod
    def of(cls, tensor: Tensor) -> "Layout":
        return cls(tuple(tensor.shape), tensor.stride(), tensor.storage_offset(), tensor.dtype)

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def end(self) -> int:
        """One past its last position."""
        return self.offset + sum((n - 1) * step for n, step in zip(self.shape, self.strides, strict=True)) + 1

    @property
    def order(self) -> list[int]:
        """The axes, from the one that moves most slowly through memory."""
        return sorted(range(len(self.shape)), key=lambda axis: -self.strides[axis])

    @cached_property
    def span(self) -> tuple[int, int, torch.dtype] | None:
        """The run of positions that it covers, if it covers each of them once."""
        step = 1
        for axis in reversed(self.order):
            if self.shape[axis] != 1 and self.strides[axis] != step:
                return None
            step *= self.shape[axis]
        return self.offset, self.end, self.dtype

    def within(self, cells: NDArray[Any]) -> NDArray[Any]:
        """The same view of an array with a cell for each position."""
        strides = [step * cells.itemsize for step in self.strides]
        return np.lib.stride_tricks.as_strided(cells[self.offset :], self.shape, strides)


class Memory:
    """One storage."""

    def __init__(self, program: Program, origin: str = "") -> None:
        self.program, self.origin = program, origin
        self.pieces: list[tuple[Layout, Ref]] = []
        """What was written, in order. A later piece hides an earlier one where they overlap."""
        self.known: dict[Layout, Ref] = {}
        """The values of the layouts that were seen since the last write."""
        self.unwritten: NDArray[np.bool_] | None = None
        """True at each position that is not initialised, while there is any."""
        self.shared = False
        """Whether a NumPy array looks at it, through which it may be changed unseen."""
        self.shown = False
        """Whether the code has asked for that array."""
        self.possible_aliases: list[Memory] = []
        """Copies and originals that at other sizes may be this very memory."""
        self.stale = False
        """Whether one of those has been written to."""

    @property
    def varies(self) -> bool:
        return any(ref.varies for _, ref in self.pieces)

    def write(self, layout: Layout, ref: Ref, initialises: bool = True) -> None:
        if layout.span:
            self.pieces = [
                (old, value)
                for old, value in self.pieces
                if old.dtype != layout.dtype or old.offset < layout.offset or old.end > layout.end
            ]
        for alias in self.possible_aliases:
            alias.stale = True
        self.pieces.append((layout, ref))
        self.known = {layout: ref}
        if initialises and self.has_gaps(layout):
            self.initialise(layout, True)

    def has_gaps(self, layout: Layout) -> bool:
        if self.unwritten is None:
            return False
        return layout.end > len(self.unwritten) or bool(layout.within(self.unwritten).any())

    def initialise(self, layout: Layout, where: Any) -> None:
        assert self.unwritten is not None
        self.unwritten = np.pad(
            self.unwritten, (0, max(layout.end - len(self.unwritten), 0)), constant_values=True
        )
        layout.within(self.unwritten)[...] &= np.logical_not(where)
        if not self.unwritten.any():
            self.unwritten = None

    def moved(self, target: Layout, source: Layout) -> bool:
        """If the source has gaps, copies it with them. Circular padding does that to its corners."""
        gaps, alike = self.unwritten, (target.shape, target.dtype) == (source.shape, source.dtype)
        if gaps is None or not alike or max(target.end, source.end) > len(gaps) or not self.has_gaps(source):
            return False
        self.write(target, self.read(source, despite_gaps=True), initialises=False)
        target.within(gaps)[...] = source.within(gaps).copy()
        return True

    def read(self, layout: Layout, despite_gaps: bool = False) -> Ref:
        if self.has_gaps(layout) and not despite_gaps:
            return self._refused(layout, _UNINITIALISED.format(self.origin))
        if layout not in self.known:
            self.known[layout] = self._derived(layout)
        return self.known[layout]

    def _derived(self, layout: Layout) -> Ref:
        if any(old.dtype != layout.dtype for old, _ in self.pieces):
            return self._refused(layout, "reading the bits of one dtype as another")
        last, ref = self.pieces[-1]
        if not layout.span or layout.span != last.span:
            return self._gathered(layout)
        in_memory = self._permuted(ref, last.order)
        in_order = self.program.reshaped(in_memory, tuple(layout.shape[axis] for axis in layout.order))
        return self._permuted(in_order, np.argsort(layout.order).tolist())

    def _permuted(self, ref: Ref, order: list[int]) -> Ref:
        if order == sorted(order):
            return ref
        return self.program.add(aten.permute.default, ref, order, shape=[ref.shape[axis] for axis in order])

    def _gathered(self, layout: Layout) -> Ref:
        """Picks each element from the piece that was last written at its position."""
        size = max(layout.end, *(old.end for old, _ in self.pieces))
        owner, place = np.full(size, -1), np.zeros(size, np.int64)
        for i, (old, _) in enumerate(self.pieces):
            if old.offset < layout.end and layout.offset < old.end:
                old.within(owner)[...], old.within(place)[...] = i, np.arange(old.count).reshape(old.shape)
        used, which = np.unique(layout.within(owner).ravel(), return_inverse=True)
        if used[0] < 0:
            return self._refused(layout, _UNINITIALISED.format(self.origin))
        places, parts = layout.within(place).ravel(), [self.pieces[i][1] for i in used]
        rows = layout.shape[0] if layout.shape else 1
        picked = self._picked(parts, which, places, rows) or self._picked(parts, which, places, 1)
        assert picked is not None
        return self.program.reshaped(picked, layout.shape)

    def _picked(self, parts: list[Ref], which: NDArray[Any], places: NDArray[Any], rows: int) -> Ref | None:
        """Element i is at places[i] of parts[which[i]]. None unless each row picks alike from its own.

        The steps then hold no constant that grows with the batch.
        """
        if rows > 1 and any(ref.shape[:1] != (rows,) for ref in parts):
            return None
        widths = np.array([math.prod(ref.shape) // rows for ref in parts])
        row, column = np.divmod(places, widths[which])
        picks = ((np.cumsum(widths) - widths)[which] + column).reshape(rows, -1)
        if (row.reshape(rows, -1) != np.arange(rows)[:, None]).any() or (picks != picks[0]).any():
            return None
        program, dtype = self.program, parts[0].dtype
        flat = [program.reshaped(ref, (rows, int(width))) for ref, width in zip(parts, widths, strict=True)]
        joined = program.add(aten.cat.default, flat, 1, shape=[rows, int(widths.sum())], dtype=dtype)
        index = program.constant(torch.tensor(picks[0]))
        return program.add(aten.index_select.default, joined, 1, index, shape=picks.shape)

    def _refused(self, layout: Layout, why: str) -> Ref:
        return self.program.add(why, [ref for _, ref in self.pieces], shape=layout.shape, dtype=layout.dtype)


_UNINITIALISED = "reading memory from {} that no PyTorch operator has written"
