"""The arithmetic that float results are measured against, where float64 is near enough to exact."""

from collections.abc import Callable
from copy import copy
from typing import Any

import numpy as np
from numpy.typing import NDArray

from exact.arithmetic import Doubles, Value
from exact.floats import Floats
from exact.formats import Format
from exact.functions import function_named
from exact.nets.by_numpy import ByNumPy
from exact.threads import tiles
from exact.verify.bounds.interval import rounded
from exact.verify.bounds.sums import contract


def narrowest(floats: Floats) -> Format:
    """The format in which values may pass between operators."""
    return min(floats.format, floats.output, key=lambda format: format.precision)


class Reference(ByNumPy):
    """Plain float64. With a format, it rounds its operands and each operator's result to that."""

    revise: Callable[..., tuple[Value, ...]] | None = None
    positional = False
    """Both are set by a `Decider`, which sees each node's results, for the whole batch at once."""

    def __init__(self, format: Format | None = None) -> None:
        self.format = format
        self.used: set[str] = set()
        """The names of the functions applied so far, with "dot", "sum", "square" and "power"."""
        self.dtypes: set[str] = set()
        """The float types that steps have been taken in, other than the main one."""

    def typed(self, dtype: str) -> "Reference":
        self.dtypes.add(dtype)
        own = copy(self)
        own.format = self.format and Format.of(dtype)
        return own

    def _operand(self, x: Value) -> Doubles:
        if isinstance(x, np.ndarray) and x.dtype == np.float64:
            return x
        return rounded(x, self.format or "float64")

    def lift(self, values: object) -> Doubles:
        return rounded(values, self.format or "float64")

    def store(self, x: Value) -> Doubles:
        return rounded(x, self.format or "float64")

    def dot(self, x: Value, w: Value, bias: Value | None = None) -> Doubles:
        self.used.add("dot")
        if getattr(w, "in_tiles", False):
            x = self._operand(x)
            total = np.concatenate([contract(x, self._operand(w[rows])) for rows in tiles(w.shape)], -1)
        else:
            total = contract(self._operand(x), self._operand(w))
        return self.store(total if bias is None else total + self._operand(bias))

    def sum(self, x: Value) -> Any:
        self.used.add("sum")
        return super().sum(x)

    def prefix_sums(self, x: Value) -> Doubles:
        self.used.add("sum")
        return self._operand(x).cumsum(-1)

    def greatest(self, x: Value) -> Doubles:
        return np.asarray(self._operand(x).max(-1))

    def square(self, x: Value) -> Any:
        self.used.add("square")
        return self.multiply(x, x)

    def power(self, base: Value, exponent: Value) -> Any:
        self.used.add("power")
        return super().power(base, exponent)

    def apply(self, function: str, x: Value) -> Any:
        self.used.add(function)
        return self._step(function_named(function).float64(self._operand(x)))

    def select(self, condition: NDArray[np.bool_], a: Value, b: Value) -> Doubles:
        return np.where(condition, self._operand(a), self._operand(b))
