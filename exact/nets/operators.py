"""The operator table. Each operator is written once, against the arithmetic protocol."""

from collections.abc import Callable
from dataclasses import dataclass

from exact.arithmetic import Arithmetic, Value
from exact.rational import array

ZERO = array(0)


@dataclass(frozen=True)
class Operator:
    run: Callable[..., Value]
    """Takes the arithmetic, then the inputs, then the attributes by name."""
    factors: tuple[int, ...] = ()
    """The inputs that `dot` multiplies. A recipe rounds these to its format, other constants to `accumulate`."""


def dense(arithmetic: Arithmetic, x: Value, w: Value, bias: Value | None = None) -> Value:
    return arithmetic.dot(x, w, bias)


def relu(arithmetic: Arithmetic, x: Value) -> Value:
    return arithmetic.store(arithmetic.maximum(x, ZERO))


OPERATORS = {"Dense": Operator(dense, factors=(0, 1)), "Relu": Operator(relu)}
