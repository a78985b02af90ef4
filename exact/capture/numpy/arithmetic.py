"""The arithmetic protocol in NumPy's own functions, for traced arrays and for plain ones."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from exact.arithmetic import Arithmetic, Value


@dataclass(frozen=True)
class ByNumPy(Arithmetic):
    convert: Callable[[Any], Value]
    """Turns a constant into this run's kind of array, and leaves such arrays as they are."""
    function: Callable[[str, Value], Value]

    @property
    def holds_infinities(self) -> bool:
        return True

    def lift(self, values: object) -> Value:
        return self.convert(values)

    store = lower = lift  # type: ignore[assignment]

    def dot(self, x: Value, w: Value, bias: Value | None = None) -> Value:
        products = self.convert(self.convert(x) @ np.swapaxes(self.convert(w), -1, -2))
        return products if bias is None else self.add(products, bias)

    def sum(self, x: Value) -> Value:
        return self.convert(self.convert(x).sum(-1))

    def add(self, a: Value, b: Value) -> Value:
        return self._elementwise(np.add, a, b)

    def negate(self, x: Value) -> Value:
        return self._elementwise(np.negative, x)

    def multiply(self, a: Value, b: Value) -> Value:
        return self._elementwise(np.multiply, a, b)

    def divide(self, a: Value, b: Value) -> Value:
        return self._elementwise(np.divide, a, b)

    def power(self, base: Value, exponent: Value) -> Value:
        return self._elementwise(np.power, base, exponent)

    def maximum(self, a: Value, b: Value) -> Value:
        return self._elementwise(np.maximum, a, b)

    def apply(self, function: str, x: Value) -> Value:
        return self.convert(self.function(function, self.convert(x)))

    def argmax(self, x: Value) -> NDArray[np.int64]:
        return np.asarray(np.argmax(self.convert(x), axis=-1), np.int64)

    def join(self, parts: Sequence[Value], axis: int) -> Value:
        return np.concatenate([self.convert(part) for part in parts], axis)

    def _elementwise(self, ufunc: np.ufunc, *operands: Value) -> Value:
        return self.convert(ufunc(*map(self.convert, operands)))
