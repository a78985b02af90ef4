"""Checks that a function does to NumPy's arrays what it does to the arrays that stand in for them.

It may not: it can test a type or a dtype, or write into an array of integers. So each side also runs on real
float arrays, and must stay within rounding of its own run on the stand-ins. This samples, so it can only
withdraw a verdict.
"""

import random
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from flint import arb, fmpq
from numpy.typing import NDArray

from exact.formats import Format
from exact.functions import FUNCTIONS
from exact.precision import working_precision
from exact.symbolic import signs as sign
from exact.symbolic.arrays import Symbols
from exact.symbolic.field import Stuck
from exact.symbolic.points import Number, Points
from exact.symbolic.reals import Real, real
from exact.verify.theorems.claim import Callee, entry
from exact.verify.theorems.domain import Domain, Point
from exact.verify.theorems.floats import on_floats, point_of

_ULPS = 16
"""The allowance for one operation: enough for NumPy's functions, and for a constant that is cast first."""
_SCALES, _ENTRIES = (0, 20, -6, 6), 1000

FLOAT64 = Format.of("float64")


class _Rounded(Points):
    """Balls that hold whatever floats of this format can give, with sums in any order."""

    def __init__(self, format: Format) -> None:
        super().__init__()
        self.error = arb(0, _ULPS * format.unit_roundoff)
        self.one, self.underflow = 1 + self.error, arb(0, _ULPS * 2.0**format.emin)
        self.least, self.most = arb(2.0**format.emin), arb(float(format.largest))

    def rounded(self, x: Number) -> Number:
        return x if x == 0 else self._finite(x * self.one + self.underflow)

    def _finite(self, x: Number) -> Number:
        return x if abs(x) < self.most else self.stuck("overflows")

    def constant(self, c: fmpq) -> Number:
        return self._finite(c) if not c or abs(c) > self.least else self.stuck("underflows")

    def total(self, terms: Sequence[Number]) -> Number:
        return super().total(terms) + self._finite(sum(map(abs, terms))) * len(terms) * self.error

    def multiply(self, a: Number, b: Number) -> Number:
        return self.rounded(super().multiply(a, b))

    def gate(self, test: Number, x: Number) -> Number:
        return arb(x).union(arb(0)) if self.signs(test) == sign.ANY else super().gate(test, x)

    def invert(self, x: Number) -> Number:
        return self.rounded(super().invert(x))

    def sqrt(self, x: Number) -> Number:
        return self.rounded(super().sqrt(x))

    def exp(self, x: Number) -> Number:
        return self.rounded(super().exp(x))

    def log(self, x: Number) -> Number:
        return self.rounded(super().log(x))

    def apply(self, function: str, x: Number) -> Number:
        if definition := FUNCTIONS[function].definition:  # a library may compute it that way
            return definition(Real(self, x)).value
        y = super().apply(function, x)
        return y if function in ("sqrt", "exp", "log") else self.rounded(y) + self.error


class Strays(Exception):
    """A side does something else on NumPy's arrays."""


def at_samples(domain: Domain, witness: Point, formats: Iterable[Format], seed: int) -> bool:
    """Raises `Strays`, or says whether both sides could be checked. A large claim gets one point."""
    rng = random.Random(seed)

    def value(scale: int) -> fmpq:
        """It has a fractional part, which an array of integers loses."""
        return fmpq(2 * rng.randint(-128, 127) + 1, 128) * fmpq(2) ** scale

    drawn = (domain.draw(partial(value, scale)) for scale in _SCALES[: 1 + _ENTRIES // (domain.size + 1)])
    first, *others = list(filter(None, drawn)) or [witness]
    runs = [*((first, format) for format in dict.fromkeys(formats)), *((point, FLOAT64) for point in others)]
    return len({side for point, format in runs for side in at(domain, point, format)}) == 2


def at(domain: Domain, point: Point, format: Format = FLOAT64) -> list[str]:
    """The sides that run on floats here, and agree. Raises `Strays` if one does not agree."""
    agreeing = []
    with working_precision(64), np.errstate(over="ignore"):
        row = np.array([float(arb(x)) for x in point]).astype(format.dtype)
        for side in (domain.claim.left, domain.claim.right) if np.isfinite(row).all() else ():
            with suppress(Stuck):  # it does not run on floats, or rounding could decide a branch here
                if found := _disagreement(domain, side, row, _Rounded(format)):
                    raise Strays(
                        f"on {format.name} arrays {side.label} gives {found}, so it does not treat them "
                        "as it treats symbols; remove any test of a type or dtype, write into an array "
                        "of integers, or randomness"
                    )
                agreeing.append(side.label)
    return agreeing


def _disagreement(domain: Domain, side: Callee, row: NDArray[Any], field: _Rounded) -> str:
    found = on_floats(domain, side, row)
    wanted = side.results(field, domain.arguments(field, point_of(row)), partial(Symbols.of, field))
    if {name: a.shape for name, a in found.items()} != {name: a.shape for name, a in wanted.items()}:
        return "results of other shapes"
    for name, values in found.items():
        for index in np.ndindex(values.shape):
            ball, value = real(field, wanted[name].entries[index]).value, float(values[index])
            if not (field.rounded(ball) + field.underflow).contains(arb(value)):
                return f"{entry(name, index)} = {value!r} and not {float(arb(ball))!r}"
    return ""
