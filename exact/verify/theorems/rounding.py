"""Readings of two sides' float constants as real numbers, and the differences that they explain."""

import random
from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction
from functools import partial
from typing import Any

from flint import arb, fmpq

from exact.precision import working_precision
from exact.symbolic import constants
from exact.symbolic.field import Readings, Stuck
from exact.symbolic.points import Points
from exact.symbolic.reals import Real
from exact.verify.theorems.domain import Point
from exact.verify.theorems.search import PRECISION, Difference, Search

EXPLAINED_ULPS = 64
"""A difference refutes only if it stays when each constant of one side alone moves this far."""


class Constants:
    """The float constants of two sides, but for those in `fixed`, which a side condition uses."""

    def __init__(self, search: Search, witness: Point, fixed: set[Fraction]) -> None:
        self.search, rng = search, random.Random(0)
        with working_precision(PRECISION):  # of ordinary size, and on no edge that a constant could move
            self.point = search.domain.draw(lambda: fmpq(rng.randint(-(2**21), 2**21), 1048573)) or witness
            fields = Points(), Points()
            for which, field in enumerate(fields):
                with suppress(Stuck):
                    search.run(which, field, self.point)
        left, right = ({c for c in field.literals if constants.format_of(c)} for field in fields)
        self.every, self.lone = left | right, (left ^ right) - fixed
        self.free = self.every - fixed
        self.far = self._far_apart() if self.free else None

    def candidates(self) -> Iterator[Readings]:
        """The fewest first. Under each, the sides agree at one point, where they are close as they stand."""
        tried: list[set[Fraction]] = [set()]
        for chosen in () if self.far else (self.lone, self.free):
            if chosen not in tried:
                tried.append(chosen)
                readings = constants.read(chosen, sorted(self.every - chosen))
                if readings and not self.search.differences(self.point, readings):
                    yield readings

    def _far_apart(self) -> Difference | None:
        """A wrong formula shows here. So does a rounding that is blown up, as in (x·(1 + 2⁻⁵²) − x)·2⁵²."""
        precision = min(format.precision for c in self.free if (format := constants.format_of(c)))
        with working_precision(PRECISION):
            for found in self.search.differences(self.point, {}) or ():
                a, b = found.left, found.right
                if float in (type(a), type(b)) or arb(abs(a - b)) * 2 ** (precision // 2) > 1 + abs(a):
                    return found
        return None

    def blurred(self) -> Readings:
        return {c: partial(_around, c) for c in self.lone}

    def excuse(self) -> str:
        listed = ", ".join(repr(float(c)) for c in sorted(self.lone)[:4]) + ", …" * (len(self.lone) > 4)
        return (
            f"the sides differ, but by no more than the rounding of {listed} could explain, and no "
            "reading of those makes them equal; write them as Fractions, or pass exact_constants=True"
        )


def _around(c: Fraction, x: Real) -> Any:
    return Real(x.field, arb(float(c), EXPLAINED_ULPS * constants.ulp(c)))
