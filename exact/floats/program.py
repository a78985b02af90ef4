"""A sum of a known number of terms, as a straight-line program held in flat arrays."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from exact.floats.cores import CORES
from exact.formats import Format

Indices: TypeAlias = NDArray[Any]

BIAS, ZERO = -1, -2
"""The operands that are neither terms nor steps. ZERO is +0."""

OPS = ("add", "subtract", "round", "exact", *CORES)
ADD, SUBTRACT, ROUND, EXACT, FIRST_CORE = range(5)


class Step(NamedTuple):
    """One rounding. In a sum of k terms, operand i < k is term i, and k + s is the result of step s."""

    op: str
    """add or subtract (two operands), round (one), exact (any number), or a tensor core (c, then terms)."""
    operands: tuple[int, ...]
    format: Format | None = None
    """None is the recipe's accumulator."""
    fused: bool | None = None
    """Whether an addition takes a product unrounded. None leaves that to the recipe's `fma`."""


@dataclass(frozen=True, eq=False)
class Program:
    """Each term is read once and each step at least once. The result is the last step, or a lone term."""

    terms: int
    ops: Indices
    format_at: Indices
    """Positions in `formats`."""
    fused: Indices
    """1, 0, or −1 for None."""
    counts: Indices
    """How many of `operands` each step takes."""
    operands: Indices
    formats: tuple[Format | None, ...] = (None,)
    sorts: tuple[tuple[Indices, bool], ...] = ()
    """Before the first step, each row of term numbers is sorted by magnitude; descending, if true."""

    @property
    def starts(self) -> Indices:
        return np.cumsum(self.counts, dtype=np.int32) - self.counts

    @property
    def result(self) -> int:
        return self.terms + len(self.ops) - 1

    @staticmethod
    def from_steps(steps: Sequence[Step], terms: int) -> "Program":
        formats: dict[Format | None, int] = {None: 0}
        format_at = [formats.setdefault(step.format, len(formats)) for step in steps]
        return Program(
            terms,
            np.array([OPS.index(step.op) for step in steps], np.int8),
            np.array(format_at, np.int32),
            np.array([-1 if step.fused is None else step.fused for step in steps], np.int8),
            np.array([len(step.operands) for step in steps], np.int32),
            np.array([operand for step in steps for operand in step.operands], np.int32),
            tuple(formats),
        )

    def steps(self) -> tuple[Step, ...]:
        operands = self.operands.tolist()
        columns = (a.tolist() for a in (self.ops, self.starts, self.counts, self.format_at, self.fused))
        return tuple(
            Step(
                OPS[op], tuple(operands[start : start + count]), self.formats[at], (False, True, None)[fused]
            )
            for op, start, count, at, fused in zip(*columns, strict=True)
        )


class Builder:
    """Collects steps many at a time, so that a long sum costs no Python object per term."""

    def __init__(self, terms: int) -> None:
        self.terms = self.next = terms
        self.sorts: list[tuple[Indices, bool]] = []
        self._formats: dict[Format | None, int] = {None: 0}
        self._columns: list[list[Indices]] = [[np.zeros(0, t)] for t in ("i1", "i4", "i1", "i4", "i4")]

    def upcoming(self, *shape: int) -> Indices:
        """The numbers that the next steps will get."""
        return np.arange(self.next, self.next + int(np.prod(shape)), dtype=np.int32).reshape(shape)

    def emit(self, op: ArrayLike, operands: Indices, format: Format | None) -> Indices:
        """One step for each run of operands along the last axis. Returns the steps' numbers."""
        *shape, count = operands.shape
        return self._append(shape, operands, op, self._position(format), -1, count)

    def repeat(self, program: Program, items: Indices, format: Format | None) -> Indices:
        """The program once for each row of items, which stand for its terms. Returns each result."""
        shape = len(items), len(program.ops)
        values = np.hstack([items, self.upcoming(*shape), np.tile([ZERO, BIAS], (len(items), 1))])
        format_at = np.array([self._position(own or format) for own in program.formats])[program.format_at]
        self._append(
            shape, values[:, program.operands], program.ops, format_at, program.fused, program.counts
        )
        return values[:, program.result]

    def finish(self) -> Program:
        ops, format_at, fused, counts, operands = map(np.concatenate, self._columns)
        formats, sorts = tuple(self._formats), tuple(self.sorts)
        return Program(self.terms, ops, format_at, fused, counts, operands, formats, sorts)

    def _position(self, format: Format | None) -> int:
        return self._formats.setdefault(format, len(self._formats))

    def _append(self, shape: Sequence[int], operands: Indices, *fields: ArrayLike) -> Indices:
        numbers = self.upcoming(*shape)
        parts = [*(np.broadcast_to(np.asarray(field), shape) for field in fields), operands]
        for column, part in zip(self._columns, parts, strict=True):
            column.append(part.astype(column[0].dtype).ravel())
        self.next += numbers.size
        return numbers
