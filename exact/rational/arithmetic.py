"""The default arithmetic: exact arrays while values are rational, and enclosures once they are not."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import partial

import numpy as np
from numpy.typing import NDArray

from exact.arithmetic import Arithmetic, Value
from exact.errors import DomainError
from exact.functions import function_named
from exact.rational import balls, intervals, operations
from exact.rational.arrays import Array, array
from exact.rational.enclosure import (
    PRECISION,
    Bounds,
    Enclosure,
    Real,
    bounds,
    derive,
    once,
    real,
)


@dataclass(frozen=True)
class Rationals(Arithmetic):
    precision: int = PRECISION
    """The bits that an enclosure starts with. It takes more by itself when a decision needs them."""
    refines: bool = True
    """If not, enclosures keep no steps, and what they leave open raises UndecidedError at once."""

    def _derive(self, run: Callable[..., Bounds], *operands: Real) -> Real:
        return (derive if self.refines else once)(run, self.precision, *operands)

    def lift(self, values: object) -> Real:
        return real(values)

    def _step(self, exact: Callable[..., Array], run: Callable[..., Bounds], *operands: Value) -> Real:
        values = [real(x) for x in operands]
        if all(isinstance(x, Array) for x in values):
            return exact(*values)
        return self._derive(run, *values)

    def _increasing(self, function: Callable[..., Array], *operands: Value) -> Real:
        """A function that never falls as an operand grows takes lower bounds to a lower bound."""

        def run(_: int, *given: Bounds) -> Bounds:
            return function(*(x[0] for x in given)), function(*(x[1] for x in given))

        return self._step(function, run, *operands)

    def dot(self, x: Value, w: Value, bias: Value | None = None) -> Real:
        if isinstance(x, Array) and isinstance(w, Array) and isinstance(bias, Array | None):
            return x.dot(w, bias)
        products = self._step(Array.dot, balls.dot, x, w)
        return products if bias is None else self.add(products, bias)

    def sum(self, x: Value) -> Real:
        return self._increasing(lambda a: a.sum(-1), x)

    def add(self, a: Value, b: Value) -> Real:
        return self._increasing(operator.add, a, b)

    def negate(self, x: Value) -> Real:
        return self._step(operator.neg, lambda _, x: (-x[1], -x[0]), x)

    def multiply(self, a: Value, b: Value) -> Real:
        return self._step(operator.mul, balls.multiply, a, b)

    def square(self, x: Value) -> Real:
        if isinstance(x, Enclosure):  # the lower bound must not go below zero
            x = self._step(abs, lambda _, x: intervals.magnitude(x), x)
        return self.multiply(x, x)

    def divide(self, a: Value, b: Value) -> Real:
        return self.multiply(a, self._step(lambda x: x**-1, intervals.reciprocal, b))

    def power(self, base: Value, exponent: Value) -> Real:
        base, exponent = real(base), real(exponent)
        if not isinstance(exponent, Array):
            return self._real_power(base, exponent)
        shape = np.broadcast_shapes(base.shape, exponent.shape)
        distinct = sorted(set(np.asarray(exponent).flat))
        if len(distinct) == 1:
            return self._power(base, distinct[0]).arrange(partial(np.broadcast_to, shape=shape))
        total: Real = array(np.zeros(shape))
        for value in distinct:  # each in turn, with 1 in place of the bases that belong to the others
            here = np.asarray(exponent == value)
            own = self.add(self.multiply(base, here), ~here)
            total = self.add(total, self.multiply(self._power(own, value), here))
        return total

    def _power(self, base: Real, exponent: Fraction) -> Real:
        if exponent < 0:
            return self.divide(1, self._power(base, -exponent))
        if exponent.denominator == 2:
            return self._power(self.apply("sqrt", base), 2 * exponent)
        if exponent.denominator > 1:
            return self._real_power(base, array(exponent))
        if not exponent:
            return array(np.ones(base.shape))
        return operations.whole_power(base, int(exponent), self.multiply, self.square)

    def _real_power(self, base: Real, exponent: Real) -> Real:
        """exp(exponent·log base), and 0 for a zero base under a positive exponent."""
        lower, upper = (bound.sign() for bound in bounds(base))
        if (upper < 0).any():
            raise DomainError("a negative number has no real fractional power; avoid this input")
        zero = np.asarray((lower == 0) & (upper == 0) & (bounds(exponent)[0].sign() > 0))
        logarithm = self.apply("log", self.add(base, zero))
        return self.multiply(self.apply("exp", self.multiply(exponent, logarithm)), ~zero)

    def maximum(self, a: Value, b: Value) -> Real:
        return self._increasing(Array.maximum, a, b)

    def apply(self, function: str, x: Value) -> Real:
        return self._derive(partial(intervals.apply, function_named(function)), real(x))

    def argmax(self, x: Value) -> NDArray[np.int64]:
        return real(x).argmax(-1)

    def join(self, parts: Sequence[Value], axis: int) -> Real:
        return self._increasing(lambda *arrays: Array(operations.join(arrays, axis)), *parts)


rationals = Rationals()
