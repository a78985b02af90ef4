"""The exact values of fields and energies: integers, fractions, and integer sums of powers of e."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction
from functools import total_ordering
from typing import Any, TypeAlias

from flint import arb

from exact.precision import working_precision
from exact.records import Record


@total_ordering
@dataclass(frozen=True)
class ExpSum(Record, subject="hopfield"):
    """Σ count·e^(beta·x) over `terms` of (x, count), highest x first and no count zero.

    e^beta is transcendental for a rational beta ≠ 0 (Lindemann), so only the empty sum is zero. Equality
    is therefore that of the terms, and enough precision always settles a sign.
    """

    terms: tuple[tuple[int, int], ...]
    beta: Fraction

    @classmethod
    def of(cls, terms: Iterable[tuple[int, int]], beta: Fraction) -> "ExpSum":
        counts: dict[int, int] = {}
        for x, count in terms:
            counts[x] = counts.get(x, 0) + count
        return cls(tuple(sorted((term for term in counts.items() if term[1]), reverse=True)), beta)

    def __add__(self, other: "Number") -> "ExpSum":
        if isinstance(other, ExpSum) and other.beta == self.beta:
            return ExpSum.of(self.terms + other.terms, self.beta)
        return ExpSum.of((*self.terms, (0, other)), self.beta) if isinstance(other, int) else NotImplemented

    def __mul__(self, factor: int) -> "ExpSum":
        return ExpSum.of(((x, count * factor) for x, count in self.terms), self.beta)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> "ExpSum":
        return self * -1

    def __sub__(self, other: "Number") -> "ExpSum":
        return self.__add__(-other)

    def __abs__(self) -> "ExpSum":
        return self * sign(self)

    def __bool__(self) -> bool:
        return bool(self.terms)

    def _key(self) -> object:
        return (self.terms, self.beta) if any(x for x, _ in self.terms) else sum(c for _, c in self.terms)

    def __eq__(self, other: object) -> bool:
        return self._key() == (other._key() if isinstance(other, ExpSum) else other)

    def __hash__(self) -> int:
        return hash(self._key())

    def __lt__(self, other: "Number") -> bool:
        if isinstance(other, Fraction):
            return self * other.denominator < other.numerator
        return sign(self - other) < 0

    def __float__(self) -> float:
        return float(ball(self))

    def _sympy_(self) -> Any:
        """SymPy asks for this first, and would otherwise take `__float__`."""
        import sympy

        return sympy.Add(*(count * sympy.exp(sympy.Rational(self.beta) * x) for x, count in self.terms))

    def __str__(self) -> str:
        parts = [
            f"{'-' if count < 0 else '+'} {'' if abs(count) == 1 else f'{abs(count)}·'}e^({self.beta * x})"
            for x, count in self.terms
        ]
        return " ".join(parts).removeprefix("+ ") or "0"


Number: TypeAlias = Any
"""An int, a Fraction or an ExpSum. One memory's numbers add, subtract and compare exactly."""


def ball(number: Number) -> Any:
    """An `arb` that holds the number, with at least 64 correct bits."""
    bits = 128
    while True:
        with working_precision(bits):
            if isinstance(number, ExpSum):
                beta = arb(number.beta.numerator) / number.beta.denominator
                value = sum((count * (beta * x).exp() for x, count in number.terms), arb(0))
            else:
                value = arb(number.numerator) / number.denominator
        if value.is_zero() or value.rel_accuracy_bits() >= 64:
            return value
        bits *= 2


def sign(number: Number) -> int:
    value = ball(number) if isinstance(number, ExpSum) else number
    return int(value > 0) - int(value < 0)


def split(number: Number) -> tuple[float, int]:
    """`math.frexp` for a number of any size, with a relative error below 2^−52."""
    whole, exponent = (number, 0) if isinstance(number, int) else map(int, ball(number).mid().man_exp())
    cut = max(whole.bit_length() - 64, 0)
    mantissa, rest = math.frexp(whole >> cut)
    return mantissa, exponent + cut + rest
