"""Tracks each coefficient once for every format in AFTER, so that each tensor gets the bound of its own.

A step on a large matrix is deferred, and taken again for each block that is read.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from math import prod
from typing import Any

import numpy as np

from exact.arithmetic import Value
from exact.formats import Format
from exact.rational import Array
from exact.verify.diff.coefficients import (
    Coefficients,
    Deferred,
    Index,
    block_of,
    deferred,
    everything,
    is_large,
    row_blocks,
)
from exact.verify.diff.storage import Storage
from exact.verify.diff.tolerance import Tolerances, Tracked
from exact.verify.diff.weight_origins import WeightOrigins, Whole
from exact.verify.equivalence.indices import Ints, check_size


class PerFormat:
    """An arithmetic: it takes each step under every one of its `Tolerances`."""

    holds_infinities = False
    defers = True

    def __init__(self, storage: Storage, long_sums: bool = True) -> None:
        self.storage, self.numbering = storage, WeightOrigins()
        self.each = [Tolerances(format, self.numbering, long_sums) for format in storage.formats]
        self.u = max(own.u for own in self.each)

    def judged_in(self, format: Format, origin: Ints) -> np.ndarray:
        chosen = np.zeros(origin.shape, bool)
        for tensor in self.numbering.tensors(origin):
            if self.storage.of(tensor.sources) == format:
                chosen |= tensor.holds(origin)
        return chosen

    def sources(self, x: Coefficients) -> tuple[str, ...]:
        """The stored tensors that these coefficients come from."""
        return self.numbering.sources(block_of(x, index).origin for index in row_blocks(x.shape))

    def stored(self, name: str, values: Value) -> Coefficients:
        shape = tuple(values.shape)
        tensor = self.numbering.enter(shape, (name,), stored=True)

        def numbered(part: Value, index: Index) -> Coefficients:
            origin = tensor.origins(index)
            return Coefficients(tuple(replace(x, origin=origin) for x in self.lift(part).each))

        if isinstance(values, Array) and len(shape) == 2 and is_large(shape):
            return Deferred(shape, lambda index: numbered(block_of(values, index), index), 1)
        return numbered(values, everything(shape))

    def lift(self, values: Any) -> Value:
        return values if isinstance(values, Coefficients) else self._run("lift", values)

    def dot(self, x: Coefficients, w: Coefficients, bias: Coefficients | None = None) -> Value:
        if bias is not None:
            return self.add(self.dot(x, w), bias)
        if len(x.shape) != 2 or len(w.shape) != 2:
            return self._run("dot", x, w)
        shape, terms = (x.shape[0], w.shape[0]), np.arange(x.shape[1])
        block = self._rule(
            "dot", shape, lambda at: (block_of(x, (at[0], terms)), block_of(w, (at[1], terms)))
        )
        if is_large(shape) and prod(shape) > 4 * sum(shape) * len(terms):  # of low rank, as in LoRA
            return deferred(shape, block, 1 + x.steps + w.steps)
        check_size(*shape)
        for axis, (side, other) in enumerate(((x, w), (w, x))):
            if isinstance(side, Deferred) and not is_large(other.shape):
                whole = everything(shape)
                indices = ([*whole[:axis], rows, *whole[axis + 1 :]] for rows, _ in row_blocks(side.shape))
                return self._run("join", list(map(block, indices)), axis)
        return self._run("dot", x, w)

    def add(self, a: Coefficients, b: Coefficients) -> Value:
        """Which is the larger is decided for the whole, so that every block has the same base."""
        larger = int(_total(b) > _total(a)) if a.shape == b.shape and len(a.shape) > 1 else None
        return self._elementwise("add", a, b, larger)

    def __getattr__(self, step: str) -> Callable[..., Any]:
        return partial(self._elementwise if step in ("multiply", "divide") else self._run, step)

    def _elementwise(self, step: str, a: Coefficients, b: Coefficients, *options: object) -> Any:
        shape = np.broadcast_shapes(a.shape, b.shape)
        if not (isinstance(a, Deferred) or isinstance(b, Deferred)):
            check_size(*shape)
            return self._run(step, a, b, *options)
        block = self._rule(step, shape, lambda index: (block_of(a, index), block_of(b, index), *options))
        return deferred(shape, block, 1 + a.steps + b.steps)

    def _rule(
        self, step: str, shape: tuple[int, ...], operands: Callable[[Index], Sequence[Any]]
    ) -> Callable[[Index], Coefficients]:
        """For the blocks of a step's result. A coefficient has one origin, whichever block it is made in."""
        whole = Whole()

        def block(index: Index) -> Any:
            parts = operands(index)
            with self.numbering.as_block(whole, shape, index):
                return self._run(step, *parts)

        return block

    def _run(self, step: str, *operands: Any) -> Any:
        results = [getattr(own, step)(*_part(operands, i)) for i, own in enumerate(self.each)]
        return Coefficients(tuple(results)) if isinstance(results[0], Tracked) else results[0]


def _total(x: Coefficients) -> float:
    parts = (block_of(x, index) for index in row_blocks(x.shape)) if isinstance(x, Deferred) else [x]
    return float(sum(part.size.sum() for part in parts))


def _part(operand: Any, i: int) -> Any:
    if isinstance(operand, Sequence) and any(isinstance(x, Coefficients | list) for x in operand):
        return [_part(x, i) for x in operand]
    return operand.each[i] if isinstance(operand, Coefficients) else operand
