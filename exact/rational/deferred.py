"""A plain arithmetic that waits to be asked for some elements, and computes only the values that feed them.

A value remembers its step. A request goes back through the steps as places, and returns as numbers.
"""

import heapq
import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import count
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from exact.arithmetic import Arithmetic, Move, Value, arrange, reshape, stack_of
from exact.rational.arrays import array
from exact.rational.plain import Fractions

Places: TypeAlias = NDArray[np.intp]
"""Positions in row-major order, counted from 1. Place 0 is the zero that padding brings in."""
Plan: TypeAlias = tuple[Sequence[Places], Callable[..., NDArray[Any]]]
"""The places that a step reads in each operand, and how it goes from those numbers to its own."""

_ages = count()


class Pending:
    def __init__(
        self, shape: Sequence[int], operands: Sequence["Pending"], plan: Callable[[Places], Plan]
    ) -> None:
        self.shape, self.step = tuple(shape), (operands, plan)
        self.size, self.age = math.prod(shape), next(_ages)

    def places(self) -> Places:
        return np.arange(1, self.size + 1).reshape(self.shape)

    def arrange(self, move: Move) -> "Pending":
        shape = np.shape(move(np.empty(self.shape, np.dtype([]))))  # elements of no size
        return Pending(shape, [self], lambda at: ([np.asarray(move(self.places())).flat[at - 1]], np.asarray))

    def whole(self) -> NDArray[Any]:
        return self.at(self.places())

    def at(self, places: Places) -> NDArray[Any]:
        """The numbers at these places."""
        wanted, waiting, steps = {self: [places]}, [(-self.age, self)], []
        while waiting:  # the youngest first, so that every reader of a value has spoken before it plans
            value = heapq.heappop(waiting)[1]
            needed = np.zeros(value.size + 1, bool)
            for some in wanted.pop(value):
                needed[some] = True
            own = np.flatnonzero(needed[1:]) + 1
            operands, plan = value.step
            some_of_each, compute = plan(own) if own.size else ([], partial(np.zeros, 0, object))
            reads = list(zip(operands, some_of_each, strict=False))
            for operand, some in reads:
                if operand not in wanted:
                    heapq.heappush(waiting, (-operand.age, operand))
                wanted.setdefault(operand, []).append(some)
            steps.append((value, own, reads, compute))
        known: dict[int, Callable[[Places], NDArray[Any]]] = {}
        last_reader = {operand.age: value.age for value, _, reads, _ in steps[::-1] for operand, _ in reads}
        while steps:
            value, own, reads, compute = steps.pop()
            numbers = compute(*(known[operand.age](some) for operand, some in reads))
            known[value.age] = look_up = partial(_look_up, own, np.concatenate([[0], numbers], dtype=object))
            for age in {operand.age for operand, _ in reads if last_reader[operand.age] == value.age}:
                del known[age]
            if own.size == value.size:  # a later request stops here
                value.step = [], partial(_stored, look_up)
        return known[self.age](places)


def _look_up(held: Places, numbers: NDArray[Any], places: Places) -> NDArray[Any]:
    return np.asarray(numbers[np.searchsorted(held, places, "right")], object)


def _stored(look_up: Callable[[Places], NDArray[Any]], places: Places) -> Plan:
    return [], lambda: look_up(places)


class Deferred(Arithmetic):
    """`forward` returns a Pending. A comparison is needed at once, so its operands are computed whole."""

    def __init__(self, plain: Fractions) -> None:
        self.plain = plain

    def lift(self, values: Any) -> Pending:
        if isinstance(values, Pending):
            return values
        given = values if hasattr(values, "arrange") else array(values)
        pick = partial(_stored, lambda at: self.plain.lift(arrange(given, lambda a: a.flat[at - 1])))
        return Pending(given.shape, [], pick)

    def lower(self, x: Value) -> Pending:
        return self.lift(x)

    def _each(self, step: Callable[..., Any], *values: Value) -> Pending:
        own = [self.lift(value) for value in values]
        shape = np.broadcast_shapes(*(value.shape for value in own))
        return Pending(
            shape, own, lambda at: ([np.broadcast_to(v.places(), shape).flat[at - 1] for v in own], step)
        )

    def dot(self, x: Value, w: Value, bias: Value | None = None) -> Pending:
        x, w = self.lift(x), self.lift(w)
        lead, alone = stack_of(x, w), len(w.shape) == 2 or len(x.shape) == 1
        shape = (*lead, *x.shape[-2:-1], w.shape[-2])
        if alone:
            x = reshape(x, (math.prod(x.shape[:-1]), x.shape[-1]))
        stack = stack_of(x, w)

        def rows(value: Pending, matrices: Places, picked: Places) -> Places:
            *own, height, width = value.shape
            matrix = np.broadcast_to(np.arange(math.prod(own)).reshape(own), stack).flat[matrices]
            return np.asarray((matrix[:, None] * height + picked)[..., None] * width + np.arange(width) + 1)

        def plan(at: Places) -> Plan:
            """The block of every matrix, row and column that is asked for."""
            parts = np.unravel_index(at - 1, (math.prod(stack), x.shape[-2], w.shape[-2]))
            (matrices, down, across), within = zip(*(np.unique_inverse(p) for p in parts), strict=True)
            reads = [rows(x, matrices, down), rows(w, matrices, across)]
            return reads, lambda a, b: np.stack(list(map(self.plain.dot, a, b)))[within]

        products = Pending(shape, [x, w], plan)
        return products if bias is None else self.add(products, bias)

    def sum(self, x: Value) -> Pending:
        x = self.lift(x)
        terms = np.arange(x.shape[-1]) + 1
        return Pending(
            x.shape[:-1], [x], lambda at: ([(at[:, None] - 1) * len(terms) + terms], self.plain.sum)
        )

    def add(self, a: Value, b: Value) -> Pending:
        return self._each(self.plain.add, a, b)

    def negate(self, x: Value) -> Pending:
        return self._each(self.plain.negate, x)

    def multiply(self, a: Value, b: Value) -> Pending:
        return self._each(self.plain.multiply, a, b)

    def divide(self, a: Value, b: Value) -> Pending:
        return self._each(self.plain.divide, a, b)

    def power(self, base: Value, exponent: Value) -> Pending:
        return self._each(self.plain.power, base, exponent)

    def maximum(self, a: Value, b: Value) -> Pending:
        return self._each(self.plain.maximum, a, b)

    def apply(self, function: str, x: Value) -> Pending:
        self.plain.apply(function, np.zeros(0, object))  # so that a refusal comes before any work
        return self._each(partial(self.plain.apply, function), x)

    def argmax(self, x: Value) -> NDArray[np.int64]:
        return self.plain.argmax(self.lift(x).whole())

    def join(self, parts: Sequence[Value], axis: int) -> Pending:
        own = [self.lift(part) for part in parts]
        starts = np.cumsum([0, *(part.size for part in own)])

        def plan(at: Places) -> Plan:
            reads = np.split(at, np.searchsorted(at, starts[1:-1], "right"))
            return list(map(np.subtract, reads, starts)), lambda *numbers: np.concatenate(numbers)

        def move(a: NDArray[Any]) -> NDArray[Any]:
            pieces = zip(np.split(a, starts[1:-1]), own, strict=True)
            return np.concatenate([piece.reshape(part.shape) for piece, part in pieces], axis)

        return Pending([int(starts[-1])], own, plan).arrange(move)
