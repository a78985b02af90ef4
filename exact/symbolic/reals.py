"""Real scalars with operator signs, and comparisons of them. A branch is decided, or it stops the run."""

from collections.abc import Callable
from fractions import Fraction
from functools import reduce
from typing import Any

import numpy as np
from flint import fmpq

from exact.functions import FUNCTIONS
from exact.symbolic import signs as sign
from exact.symbolic.field import Field

_MOST_EXPONENT = 1024


def real(field: Field, value: object) -> "Real":
    if isinstance(value, Real):
        if value.field is not field:
            field.stuck("uses a symbol from an earlier call; make all of them in one call")
        return value
    if isinstance(value, bool | np.bool_):
        return Condition(field, () if value else ((field.constant(fmpq(0)), sign.NONZERO),))
    c = field.number(value)
    if c.q != 1 or c.height_bits() > 53:
        size = Fraction(abs(int(c.p)), int(c.q))
        field.literals[size] = None
        if rule := field.readings.get(size):
            readings, field.readings = field.readings, {}  # a formula's own numbers are exact
            try:
                return multiply(rule(real(field, 1)), real(field, 1 if c > 0 else -1))
            finally:
                field.readings = readings
    return Real(field, field.constant(c))


def _operator(function: Callable[["Real", "Real"], "Real"]) -> Any:
    def method(self: "Real", other: Any) -> Any:
        return function(self, real(self.field, other))

    return method


def _comparison(signs: int) -> Any:
    def compare(a: "Real", b: "Real") -> "Real":
        return Condition(a.field, ((a.field.total([a.value, a.field.negate(b.value)]), signs),))

    return _operator(compare)


def add(a: "Real", b: "Real") -> "Real":
    return Real(a.field, a.field.total([a.value, b.value]))


def multiply(a: "Real", b: "Real") -> "Real":
    if isinstance(a, Condition):
        return a & b if isinstance(b, Condition) else a.gate(b)
    return b.gate(a) if isinstance(b, Condition) else Real(a.field, a.field.multiply(a.value, b.value))


def divide(a: "Real", b: "Real") -> "Real":
    return multiply(a, b.apply("invert"))


def maximum(a: "Real", b: "Real") -> "Real":
    return Real(a.field, a.field.maximum(a.value, b.value))


def power(base: "Real", exponent: "Real") -> "Real":
    e = base.field.rational(exponent.value)
    if e is None or e.q > 2 or abs(e) > _MOST_EXPONENT:
        if e is not None and e.q <= 2 and not sign.within(base.field.signs(base.value), sign.POSITIVE):
            base.field.stuck(f"raises to a power past the limit of degree {_MOST_EXPONENT:,}")
        may_vanish = base.field.signs(base.value) in (sign.ZERO, sign.NONNEGATIVE)
        if may_vanish and base.field.signs(exponent.value) == sign.POSITIVE:  # 0 to a positive power is 0
            raised = Real(base.field, base.field.one_at_zero(base.value))
            return (base > 0).gate(power(raised, exponent))  # type: ignore[no-any-return]
        return multiply(exponent, base.apply("log")).apply("exp")
    base, result = base.apply("sqrt") if e.q == 2 else +base, real(base.field, 1)
    for bit in f"{abs(int(e.p)):b}":
        result = multiply(result, result)
        result = multiply(result, base) if bit == "1" else result
    return result.apply("invert") if e < 0 else result


class Real:
    __slots__ = ("field", "value")

    def __init__(self, field: Field, value: Any) -> None:
        self.field, self.value = field, value

    def apply(self, function: str) -> "Real":
        """A function of `exact.functions`, or another step that the field has."""
        if function in FUNCTIONS:
            return Real(self.field, self.field.apply(function, self.value))
        return Real(self.field, getattr(self.field, function)(self.value))

    def constant(self, number: object) -> "Real":
        return real(self.field, number)

    def pi(self) -> "Real":
        return Real(self.field, self.field.pi())

    __add__ = __radd__ = _operator(add)
    __mul__ = __rmul__ = _operator(multiply)
    __sub__, __rsub__ = _operator(lambda a, b: add(a, -b)), _operator(lambda a, b: add(b, -a))
    __truediv__, __rtruediv__ = _operator(divide), _operator(lambda a, b: divide(b, a))
    __pow__, __rpow__ = _operator(power), _operator(lambda a, b: power(b, a))
    __lt__, __le__ = _comparison(sign.NEGATIVE), _comparison(sign.NONPOSITIVE)
    __gt__, __ge__ = _comparison(sign.POSITIVE), _comparison(sign.NONNEGATIVE)
    __eq__, __ne__ = _comparison(sign.ZERO), _comparison(sign.NONZERO)

    def __neg__(self) -> "Real":
        return self.apply("negate")

    def __pos__(self) -> "Real":
        return Real(self.field, self.value)

    def __abs__(self) -> "Real":
        return maximum(self, -self)

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __repr__(self) -> str:
        return self.field.show(self.value)


class Condition(Real):
    """Holds where each clause's value has one of the clause's signs. As a number it is 1 or 0."""

    __slots__ = ("clauses",)

    def __init__(self, field: Field, clauses: tuple[tuple[Any, int], ...]) -> None:
        self.field, self.clauses = field, clauses

    @property
    def value(self) -> Any:
        return self.gate(real(self.field, 1)).value

    @value.setter
    def value(self, value: Any) -> None:
        raise AttributeError("a Condition is immutable")

    def gate(self, x: Real) -> Real:
        """x where this holds, and 0 elsewhere."""
        return Real(self.field, reduce(self._gate, self.clauses, x.value))

    def _gate(self, x: Any, clause: tuple[Any, int]) -> Any:
        field, (test, signs) = self.field, clause
        if signs & sign.ZERO:
            return field.total([x, field.negate(self._gate(x, (test, sign.ANY ^ signs)))])
        tests = ((test, sign.POSITIVE), (field.negate(test), sign.NEGATIVE))
        return field.total([field.gate(test, x) for test, side in tests if signs & side])

    def decided(self) -> bool | None:
        found = [(self.field.signs(test), signs) for test, signs in self.clauses]
        if any(not possible & wanted for possible, wanted in found):
            return False
        return all(sign.within(possible, wanted) for possible, wanted in found) or None

    def __bool__(self) -> bool:
        if (decided := self.decided()) is None:
            undecided = next(c for c in self.clauses if not Condition(self.field, (c,)).decided())
            self.field.question = self.field.question or undecided
            self.field.stuck(f"branches on whether {self}; use maximum, minimum or where")
        return decided

    def __and__(self, other: object) -> "Condition":
        return Condition(self.field, self.clauses + truth(real(self.field, other)).clauses)

    def __invert__(self) -> "Condition":
        test, signs = self.clauses[0] if len(self.clauses) == 1 else (self.value, sign.NONZERO)
        return Condition(self.field, ((test, sign.ANY ^ signs),))

    def __or__(self, other: object) -> "Condition":
        return ~(~self & ~(Condition(self.field, ()) & other))

    def __repr__(self) -> str:
        shown = (f"{self.field.show(test)} {sign.RELATIONS[signs]} 0" for test, signs in self.clauses)
        return " and ".join(shown) or "True"


def truth(x: Real) -> Condition:
    return x if isinstance(x, Condition) else x != 0
