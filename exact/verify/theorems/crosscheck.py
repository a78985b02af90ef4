"""Checks that the user's own functions, on floats, stay within rounding of their graphs on exact numbers.

This samples, so it can only withdraw a verdict.
"""

import random
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

import numpy as np
from flint import arb, fmpq

from exact.errors import GuardError, RunError
from exact.formats import Format
from exact.functions import FUNCTIONS
from exact.precision import working_precision
from exact.symbolic import signs as sign
from exact.symbolic.field import Stuck
from exact.symbolic.points import Number, Points
from exact.symbolic.reals import Real
from exact.verify.theorems.claim import entry
from exact.verify.theorems.domain import Point
from exact.verify.theorems.floats import point_of
from exact.verify.theorems.search import Search
from exact.verify.theorems.sides import Results

_ULPS = 16
"""The allowance for one operation: enough for NumPy's functions, and for a constant that is cast first."""
_SCALES, _ENTRIES = (0, 20, -6, 6), 1000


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

    def apply(self, function: str, x: Number) -> Number:
        if definition := FUNCTIONS[function].definition:  # a library may compute it that way
            return definition(Real(self, x)).value
        y = self.rounded(super().apply(function, x))
        return y if function in ("sqrt", "exp", "log") else y + self.error


class FloatMismatch(Exception):
    """A side does something else on floats than its graph says."""


def at_samples(search: Search, witness: Point, seed: int) -> bool:
    """Raises `FloatMismatch`, or says whether both sides could be checked. A large claim gets one point."""
    rng, domain = random.Random(seed), search.domain

    def value(scale: int) -> fmpq:
        return fmpq(2 * rng.randint(-128, 127) + 1, 128) * fmpq(2) ** scale

    drawn = (domain.draw(partial(value, scale)) for scale in _SCALES[: 1 + _ENTRIES // (domain.size + 1)])
    return len({side for point in list(filter(None, drawn)) or [witness] for side in at(search, point)}) == 2


def at(search: Search, point: Point) -> list[int]:
    """The sides that run on floats here, and agree. Raises `FloatMismatch` if one does not agree."""
    agreeing = []
    for which, (side, *_) in enumerate(search.paths):
        narrowest = min(map(Format.of, {side.dtype, *side.formats}), key=lambda format: format.precision)
        with working_precision(64), np.errstate(over="ignore"), suppress(Stuck, RunError, GuardError):
            row = np.array([float(arb(x)) for x in point]).astype(Format.of(side.dtype).dtype)
            if not np.isfinite(row).all():
                continue
            field = _Rounded(narrowest)
            if narrowest.name == side.dtype:
                wanted = search.results(which, field, point_of(row))
            else:  # a cast may round any of the arguments
                wanted = side.run(
                    field, search.domain.arguments(field, list(map(field.rounded, point_of(row))))
                )
            if found := _disagreement(side.on_floats(search.domain.cut(row)), wanted, field):
                raise FloatMismatch(
                    f"on {side.dtype} arrays {side.callee.label} gives {found}, so its graph is not its "
                    "function; remove any test of a type, randomness or state"
                )
            agreeing.append(which)
    return agreeing


def _disagreement(found: Results, wanted: Results, field: _Rounded) -> str:
    if {name: a.shape for name, a in found.items()} != {name: a.shape for name, a in wanted.items()}:
        return "results of other shapes"
    for name, values in found.items():
        for index in np.ndindex(values.shape):
            ball, value = wanted[name][index], float(values[index])
            if isinstance(ball, float):
                agrees = ball == value
            else:
                agrees = (field.rounded(ball) + field.underflow).contains(arb(value))
            if not agrees:
                return f"{entry(name, index)} = {value!r} and not {float(arb(ball))!r}"
    return ""
