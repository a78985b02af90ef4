"""Arithmetics with one Python number to an element: slow, and easy to trust.

They share no code with the digits, so reports and tests use them as a second route.
"""

from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from exact.arithmetic import Function, Value
from exact.errors import ExactError
from exact.rational.arrays import array
from exact.rational.limits import check_bits


class Fractions:
    """Plain `Fraction` arithmetic on NumPy object arrays. `forward` returns an exact array."""

    def lift(self, values: object) -> NDArray[Any]:
        return np.asarray(array(values))

    def _own(self, x: Value) -> NDArray[Any]:
        return x if isinstance(x, np.ndarray) and x.dtype == object else self.lift(x)

    def store(self, x: Value) -> Value:
        return x

    def lower(self, x: Value) -> Any:
        return array(x)

    def dot(self, x: Value, w: Value, bias: Value | None = None) -> Value:
        products = self._own(x) @ self._own(w).mT
        return products if bias is None else products + self._own(bias)

    def sum(self, x: Value) -> Value:
        return np.asarray(self._own(x).sum(-1), object)

    def add(self, a: Value, b: Value) -> Value:
        return np.asarray(self._own(a) + self._own(b), object)

    def negate(self, x: Value) -> Value:
        return np.asarray(-self._own(x), object)

    def multiply(self, a: Value, b: Value) -> Value:
        return np.asarray(self._own(a) * self._own(b), object)

    def divide(self, a: Value, b: Value) -> Value:
        return self.multiply(a, self.power(b, array(-1)))

    def power(self, base: Value, exponent: Value) -> Value:
        return np.asarray(np.frompyfunc(self._power, 2, 1)(self._own(base), self._own(exponent)), object)

    def _power(self, base: Any, exponent: Any) -> Any:
        if exponent.denominator != 1:
            raise _irrational(f"the power {exponent}")
        if not base and exponent < 0:
            raise ExactError("a divisor is zero, so there is no exact value; avoid this input")
        check_bits((max(abs(base.numerator), base.denominator).bit_length() - 1) * abs(int(exponent)))
        return Fraction(base) ** int(exponent)

    def maximum(self, a: Value, b: Value) -> Value:
        return np.asarray(np.maximum(self._own(a), self._own(b)), object)

    def apply(self, function: Function, x: Value) -> Value:
        raise _irrational(function)

    def argmax(self, x: Value) -> NDArray[np.int64]:
        return np.asarray(self._own(x).argmax(-1), np.int64)

    def join(self, parts: Sequence[Value], axis: int) -> Value:
        return np.concatenate([self._own(part) for part in parts], axis)


def _irrational(what: str) -> ExactError:
    return ExactError(
        f"Fractions cannot hold the values of {what}; leave the arithmetic out to get enclosures"
    )


fractions = Fractions()
