"""The arithmetic for a network inside NumPy code, on traced arrays or on plain ones."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from exact.arithmetic import Value
from exact.nets.by_numpy import ByNumPy


@dataclass(frozen=True)
class OnArrays(ByNumPy):
    convert: Callable[[Any], Value]
    """Turns a constant into this run's kind of array, and leaves such arrays as they are."""
    function: Callable[[str, Value], Value]

    def lift(self, values: object) -> Value:
        return self.convert(values)

    store = _operand = _array = lift  # type: ignore[assignment]

    def dot(self, x: Value, w: Value, bias: Value | None = None) -> Value:
        products = self.convert(self.convert(x) @ np.swapaxes(self.convert(w), -1, -2))
        return products if bias is None else self.add(products, bias)

    def apply(self, function: str, x: Value) -> Value:
        return self.convert(self.function(function, self.convert(x)))
