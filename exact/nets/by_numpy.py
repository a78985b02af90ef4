"""The arithmetic protocol in NumPy's own functions: the base of the float64 evaluators, and of tracing."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from exact.arithmetic import Arithmetic, Value


class ByNumPy(Arithmetic):
    @property
    def holds_infinities(self) -> bool:
        return True

    @abstractmethod
    def _operand(self, x: Value) -> Any:
        """A constant as this run's kind of array. Such arrays stay as they are."""

    def _array(self, result: Any) -> Any:
        """What NumPy returned, which may be a scalar."""
        return np.asarray(result)

    def _step(self, result: Any) -> Any:
        """The result of a step that a float kernel rounds."""
        return self._array(result)

    def lower(self, x: Value) -> Any:
        return self._operand(x)

    def sum(self, x: Value) -> Any:
        return self._array(self._operand(x).sum(-1))

    def add(self, a: Value, b: Value) -> Any:
        return self._step(np.add(self._operand(a), self._operand(b)))

    def negate(self, x: Value) -> Any:
        return self._array(np.negative(self._operand(x)))

    def multiply(self, a: Value, b: Value) -> Any:
        return self._step(np.multiply(self._operand(a), self._operand(b)))

    def divide(self, a: Value, b: Value) -> Any:
        return self._step(np.divide(self._operand(a), self._step(self._operand(b))))

    def power(self, base: Value, exponent: Value) -> Any:
        return self._step(np.power(self._step(self._operand(base)), self._operand(exponent)))

    def maximum(self, a: Value, b: Value) -> Any:
        return self._array(np.maximum(self._operand(a), self._operand(b)))

    def argmax(self, x: Value) -> NDArray[np.int64]:
        return np.asarray(np.argmax(self._operand(x), axis=-1), np.int64)

    def join(self, parts: Sequence[Value], axis: int) -> Any:
        return np.concatenate([self._operand(part) for part in parts], axis)
