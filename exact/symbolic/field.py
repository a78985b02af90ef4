"""What a theorem's functions run on: symbols for the proof, and exact numbers for a counterexample."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal
from fractions import Fraction
from numbers import Rational
from typing import Any, NoReturn, TypeAlias

import numpy as np
from flint import fmpq

from exact.errors import ExactError
from exact.functions.record import Rule, Span
from exact.symbolic import signs as sign

Readings: TypeAlias = Mapping[Fraction, Rule]
"""For the magnitudes of some constants, the formula to take instead."""


class Stuck(ExactError):
    """This run cannot go on soundly. The message completes "The left side ..."."""


class Field(ABC):
    """The operations on scalars from which all others are built. Each is exact, or raises `Stuck`."""

    def __init__(self) -> None:
        self.literals: dict[Fraction, None] = {}
        """The magnitudes of the constants that it was given, in order, but for integers under 2⁵³."""
        self.readings: Readings = {}
        self.question: tuple[Any, int] | None = None
        """A value and some signs, from the first run that got stuck for not knowing if it has one of them."""

    def stuck(self, reason: str) -> NoReturn:
        raise Stuck(reason)

    def number(self, value: object) -> fmpq:
        """A constant in a user's function. A float means its stored binary value."""
        if isinstance(value, np.generic) and value.dtype.kind in "bV":  # V: the ml_dtypes floats
            value = value.item()
        if isinstance(value, Rational):
            return fmpq(int(value.numerator), int(value.denominator))
        if not isinstance(value, float | np.floating | Decimal):
            self.stuck(f"computes with a {type(value).__name__}, which is not a real number")
        try:
            return fmpq(*value.as_integer_ratio())
        except (OverflowError, ValueError):
            self.stuck(f"computes with {value}, which is not a real number")

    @abstractmethod
    def constant(self, c: fmpq) -> Any: ...

    @abstractmethod
    def signs(self, x: Any) -> int:
        """Every sign that x can have."""

    @abstractmethod
    def rational(self, x: Any) -> fmpq | None:
        """The value of x, if that is one known rational."""

    @abstractmethod
    def total(self, terms: Sequence[Any]) -> Any: ...

    @abstractmethod
    def negate(self, x: Any) -> Any: ...

    @abstractmethod
    def multiply(self, a: Any, b: Any) -> Any: ...

    @abstractmethod
    def invert(self, x: Any) -> Any: ...

    @abstractmethod
    def maximum(self, a: Any, b: Any) -> Any: ...

    @abstractmethod
    def gate(self, test: Any, x: Any) -> Any:
        """x where test > 0, and 0 elsewhere."""

    @abstractmethod
    def side(self, x: Any) -> Any:
        """The sign of x, in a derivative that has no value where x is 0."""

    @abstractmethod
    def apply(self, function: str, x: Any) -> Any:
        """Any function of `exact.functions`."""

    @abstractmethod
    def pi(self) -> Any: ...

    @abstractmethod
    def show(self, x: Any) -> str:
        """Short text for a message."""

    def one_at_zero(self, x: Any) -> Any:
        """For an x that is not negative: x where that is positive, and else 1."""
        one = self.constant(fmpq(1))
        return self.total([x, one, self.negate(self.gate(x, one))])

    def margins(self, x: Any, span: Span) -> Iterator[tuple[Any, int]]:
        """x is in the span if each of these values has one of its signs."""
        for end, side in (span.lower, sign.POSITIVE), (span.upper, sign.NEGATIVE):
            if math.isfinite(end):
                yield self.total([x, self.constant(-self.number(end))]), side | sign.ZERO * span.closed
