"""Arithmetics with one Python number to an element: slow, and easy to trust.

They share no code with the digits, so reports and tests use them as a second route.
"""

from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np
from flint import arb, arb_mat
from numpy.typing import NDArray

from exact.arithmetic import Arithmetic, Value
from exact.errors import DomainError, ExactError
from exact.functions import function_named
from exact.rational.arrays import array
from exact.rational.cells import each
from exact.rational.enclosure import Enclosure, bounds
from exact.rational.limits import check_bits


class Fractions(Arithmetic):
    """Plain `Fraction` arithmetic on NumPy object arrays. `forward` returns an exact array."""

    def lift(self, values: object) -> NDArray[Any]:
        if isinstance(values, Enclosure):
            raise IrrationalError("an enclosure")
        exact = array(values)
        return np.asarray(exact) if exact.floats is None else each(Fraction, exact.floats)

    def _own(self, x: Value) -> NDArray[Any]:
        return x if isinstance(x, np.ndarray) and x.dtype == object else self.lift(x)

    def lower(self, x: Value) -> Any:
        return array(x)

    def dot(self, x: Value, w: Value, bias: Value | None = None) -> Value:
        products = self._product(self._own(x), self._own(w))
        return products if bias is None else products + self._own(bias)

    def _product(self, x: NDArray[Any], w: NDArray[Any]) -> Any:
        """In integers, each row over its own common denominator."""
        (a, below_a), (b, below_b) = _cleared(x), _cleared(w)
        return np.frompyfunc(Fraction, 2, 1)(a @ b.mT, below_a @ below_b.mT)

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
            raise IrrationalError(f"the power {exponent}")
        if not base and exponent < 0:
            raise DomainError("a divisor is zero, so there is no exact value; avoid this input")
        check_bits((max(abs(base.numerator), base.denominator).bit_length() - 1) * abs(int(exponent)))
        return Fraction(base) ** int(exponent)

    def maximum(self, a: Value, b: Value) -> Value:
        return np.asarray(np.maximum(self._own(a), self._own(b)), object)

    def apply(self, function: str, x: Value) -> Value:
        if (whole := function_named(function).whole) is None:
            raise IrrationalError(function)
        return each(lambda value: Fraction(whole(value)), self._own(x))

    def argmax(self, x: Value) -> NDArray[np.int64]:
        return np.asarray(self._own(x).argmax(-1), np.int64)

    def join(self, parts: Sequence[Value], axis: int) -> Value:
        return np.concatenate([self._own(part) for part in parts], axis)


def _cleared(values: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    above, below = np.frompyfunc(lambda value: value.as_integer_ratio(), 1, 2)(values)
    common = np.lcm.reduce(below, -1, keepdims=True, initial=1)
    return above * (common // below), common


class IrrationalError(ExactError):
    def __init__(self, what: str) -> None:
        super().__init__(
            f"Fractions cannot hold the values of {what}; leave the arithmetic out to get enclosures"
        )


class Balls(Fractions):
    """The same loops on `arb` balls, at flint's current precision. `forward` returns an array of them."""

    def lift(self, values: object) -> NDArray[Any]:
        lower, upper = bounds(values)
        if lower.floats is not None and lower is upper:
            return each(arb, lower.floats)
        return np.asarray(
            np.frompyfunc(lambda a, b: arb(a).union(arb(b)), 2, 1)(lower.cells, upper.cells), object
        )

    def _own(self, x: Value) -> NDArray[Any]:
        return each(arb, x) if isinstance(x, np.ndarray) and x.dtype == object else self.lift(x)

    def lower(self, x: Value) -> Any:
        return self._own(x)

    def _product(self, x: NDArray[Any], w: NDArray[Any]) -> Any:
        if w.ndim > 2 or not x.size or not w.size:
            return x @ w.mT
        rows = arb_mat(x.size // x.shape[-1], x.shape[-1], x.ravel().tolist())
        entries = (rows * arb_mat(*w.shape, w.ravel().tolist()).transpose()).entries()
        return np.fromiter(entries, object).reshape(*x.shape[:-1], len(w))

    def _power(self, base: Any, exponent: Any) -> Any:
        return base * base if exponent == 2 else base**exponent

    def maximum(self, a: Value, b: Value) -> Value:
        return np.asarray(np.frompyfunc(arb.max, 2, 1)(self._own(a), self._own(b)), object)

    def apply(self, function: str, x: Value) -> Value:
        return each(function_named(function).ball, self._own(x))

    def argmax(self, x: Value) -> NDArray[np.int64]:
        return super().argmax(each(arb.mid, self._own(x)))


fractions = Fractions()
