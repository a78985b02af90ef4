"""Real scalars as numbers: exact rationals, or balls that enclose the irrational ones.

It shares no algebra with the symbols, so a counterexample found with it is an independent check.
"""

from collections.abc import Sequence
from typing import Any, TypeAlias

from flint import arb, fmpq

from exact.functions import FUNCTIONS
from exact.rational.text import to_fraction
from exact.symbolic import signs as sign
from exact.symbolic.field import Field

Number: TypeAlias = Any
"""An fmpq or an arb. Balls are as tight as flint's current precision makes them."""

_MOST_BITS = 20_000


def rational_if_exact(ball: arb) -> Number:
    if not ball.is_exact() or not ball.is_finite():
        return ball
    mantissa, exponent = ball.man_exp()
    return mantissa * fmpq(2) ** int(exponent) if abs(exponent) < _MOST_BITS else ball


class Points(Field):
    def __init__(self) -> None:
        super().__init__()
        self.on_edge = False
        """Whether a comparison stopped the run."""
        self.work = 0
        """Operations so far, by which searches budget themselves the same way on every machine."""
        self.constants: set[tuple[int, int]] = set()
        """Some of the constants that the functions used, as numerator and denominator."""

    def constant(self, c: fmpq) -> Number:
        if len(self.constants) < 64:
            self.constants.add((int(c.p), int(c.q)))
        return c

    def signs(self, x: Number) -> int:
        if isinstance(x, fmpq):
            return sign.of(x)
        # A comparison of balls is true only when it holds for every point of them.
        return sign.POSITIVE if x > 0 else sign.NEGATIVE if x < 0 else sign.ZERO if x == 0 else sign.ANY

    def rational(self, x: Number) -> fmpq | None:
        return x if isinstance(x, fmpq) else None

    def show(self, x: Number) -> str:
        return str(x) if isinstance(x, fmpq) and x.height_bits() < 200 else f"≈{arb(x).str(20, radius=False)}"

    def total(self, terms: Sequence[Number]) -> Number:
        self.work += len(terms)
        return sum(terms, fmpq(0))

    def negate(self, x: Number) -> Number:
        return -x

    def multiply(self, a: Number, b: Number) -> Number:
        self.work += 1
        if a == 0 or b == 0:
            return fmpq(0)
        c = a * b
        return arb(c) if isinstance(c, fmpq) and c.height_bits() > _MOST_BITS else c

    def invert(self, x: Number) -> Number:
        self._need(x, sign.NONZERO, "divides by")
        return 1 / x

    def maximum(self, a: Number, b: Number) -> Number:
        return a if a >= b else b if a <= b else arb(a).max(arb(b))

    def gate(self, test: Number, x: Number) -> Number:
        if (signs := self.signs(test)) == sign.ANY:
            self.on_edge = True
            self.stuck("compares two values that are too close to tell apart")
        return x if signs == sign.POSITIVE else fmpq(0)

    def side(self, x: Number) -> Number:
        self._need(x, sign.NONZERO, "has a kink where it takes the sign of")
        return fmpq(1 if x > 0 else -1)

    def apply(self, function: str, x: Number) -> Number:
        record = FUNCTIONS[function]
        if not all(sign.within(self.signs(gap), signs) for gap, signs in self.margins(x, record.domain)):
            self.stuck(f"takes the {function} of {self.show(x)}")
        if record.whole and isinstance(x, fmpq):
            return fmpq(record.whole(to_fraction(x)))
        if function == "sqrt" and isinstance(x, fmpq) and x.p.is_square() and x.q.is_square():
            return fmpq(x.p.isqrt(), x.q.isqrt())
        self.work += 4
        return rational_if_exact(record.ball(arb(x)))

    def pi(self) -> Number:
        return arb.pi()

    def _need(self, x: Number, needed: int, action: str) -> None:
        if not sign.within(self.signs(x), needed):
            self.stuck(f"{action} {self.show(x)}")
