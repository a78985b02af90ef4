"""Values with operator signs, so that an operator reads like its formula. Each sign is one protocol step."""

from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from inspect import Parameter, signature
from typing import Any, TypeAlias

from exact.arithmetic import Arithmetic, Value
from exact.nets.operators.operands import aligned, is_discrete, scalar

Operand: TypeAlias = "Formula | int | float | Fraction"


@dataclass(frozen=True, eq=False)
class Formula:
    ar: Arithmetic
    value: Value

    def constant(self, number: Operand) -> "Formula":
        return number if isinstance(number, Formula) else Formula(self.ar, scalar(number))

    def pi(self) -> "Formula":
        return self.constant(-1).apply("acos")

    def _with(self, step: Callable[[Value, Value], Value], other: Operand) -> "Formula":
        a, b = self.value, self.constant(other).value
        return Formula(self.ar, step(*aligned(a, b)) if a.shape and b.shape else step(a, b))

    def __add__(self, other: Operand) -> "Formula":
        return self._with(self.ar.add, other)

    def __sub__(self, other: Operand) -> "Formula":
        return self + -other

    def __mul__(self, other: Operand) -> "Formula":
        return self._with(self.ar.multiply, other)

    def __truediv__(self, other: Operand) -> "Formula":
        return self._with(self.ar.divide, other)

    def __pow__(self, other: Operand) -> "Formula":
        if not isinstance(other, Formula) and other == 2:
            return Formula(self.ar, self.ar.square(self.value))
        return self._with(self.ar.power, other)

    __radd__, __rmul__ = __add__, __mul__

    def __rsub__(self, other: Operand) -> "Formula":
        return -self + other

    def __rtruediv__(self, other: Operand) -> "Formula":
        return self.constant(other) / self

    def __neg__(self) -> "Formula":
        return Formula(self.ar, self.ar.negate(self.value))

    def __abs__(self) -> "Formula":
        return Formula(self.ar, magnitude(self.ar, self.value))

    def maximum(self, other: Operand) -> "Formula":
        return self._with(self.ar.maximum, other)

    def minimum(self, other: Operand) -> "Formula":
        return self._with(lambda a, b: least(self.ar, a, b), other)

    def apply(self, function: str) -> "Formula":
        return Formula(self.ar, self.ar.apply(function, self.value))


def formula(body: Callable[..., Formula]) -> Callable[..., Value]:
    """The operator for a function of `Formula`s, with its attributes by name. Its result is stored once."""

    def run(ar: Arithmetic, *inputs: Value, **attributes: Any) -> Value:
        return ar.store(body(*(None if x is None else Formula(ar, x) for x in inputs), **attributes).value)

    own = signature(body)
    first = Parameter("ar", Parameter.POSITIONAL_ONLY)
    run.__signature__ = own.replace(parameters=[first, *own.parameters.values()])  # type: ignore[attr-defined]
    return run


def minus(ar: Arithmetic, a: Value, b: Value) -> Value:
    return ar.add(a, ar.negate(b))


def least(ar: Arithmetic, a: Value, b: Value) -> Value:
    if is_discrete(a):  # unsigned integers have no negatives
        return ar.select(ar.maximum(a, b) != a, a, b)
    return ar.negate(ar.maximum(ar.negate(a), ar.negate(b)))


def magnitude(ar: Arithmetic, x: Value) -> Value:
    return abs(x) if is_discrete(x) else ar.maximum(x, ar.negate(x))
