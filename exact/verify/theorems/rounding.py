"""Readings of two sides' float constants as real numbers, and the differences that they explain."""

import random
from collections.abc import Iterable, Iterator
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
MOST_READ = 128
"""Constants of a side."""


class Constants:
    """The float constants of two sides. Those in `fixed`, which a side condition uses, are never read."""

    def __init__(self, search: Search, witness: Point, fixed: set[Fraction]) -> None:
        self.search, rng = search, random.Random(0)
        with working_precision(PRECISION):  # of ordinary size, and on no edge that a constant could move
            self.point = search.domain.draw(lambda: fmpq(rng.randint(-(2**21), 2**21), 1048573)) or witness
            for which in (0, 1):
                with suppress(Stuck):
                    search.results(which, Points(), self.point)
        left, right = (_rounded(own[:MOST_READ]) for own in search.literals)
        self.every, self.lone = left | right, (left ^ right) - fixed
        self.free = self.every - fixed
        self.differences = (search.differences(self.point, {}) or []) if self.free else []
        self.far = self._far_apart() if self.differences else None
        self.read: set[Fraction] = set()
        """The fewest whose readings remove a difference at the point. Both sides may have them."""
        self.explaining: set[Fraction] | None = None
        """If a difference was passed over, the constants that could explain the first."""

    def candidates(self) -> Iterator[Readings]:
        """The fewest first. Under each, the sides agree at one point, where they are close as they stand."""
        tried: list[set[Fraction]] = [set()]
        for chosen in () if self.far else (self.lone, self.free):
            if chosen not in tried:
                tried.append(chosen)
                readings = constants.read(chosen, sorted(self.every - chosen))
                if readings and not self.search.differences(self.point, readings):
                    if self.differences and not self.read:
                        self.read = set(readings)
                    yield readings

    def _far_apart(self) -> Difference | None:
        """A wrong formula shows here. So does a rounding that is blown up, as in (x·(1 + 2⁻⁵²) − x)·2⁵²."""
        precision = min(format.precision for c in self.free if (format := constants.format_of(c)))
        with working_precision(PRECISION):
            return next((d for d in self.differences if d.exceeds(precision // 2, 1)), None)

    def unexplained(self, found: list[Difference]) -> list[Difference]:
        """Of the differences in the search's latest run, those that the rounding of constants cannot explain.

        The constants are that run's own, since each path through the code has others.
        """
        search, kept = self.search, found
        left, right = map(set, search.literals)
        with working_precision(PRECISION):
            if any(side.reads_values for paths in search.paths for side in paths):
                kept = [d for d in kept if d.exceeds(26, 1)]  # Python computed with them in float64
            if moved := _rounded(left ^ right) | self.read:
                staying = search.differences(found[0].point, {c: partial(_around, c) for c in moved})
                places = {d.place for d in staying or ()}
                # A comparison with a moved constant is undecided at that constant, where a jump counts.
                kept = [d for d in kept if d.place in places or (search.on_edge and d.exceeds(10))]
        if not kept and self.explaining is None:
            self.explaining = moved
        return kept

    def reason(self) -> str:
        """Why the differences that were passed over decide nothing."""
        numbers = sorted(self.explaining or ())
        listed = ", ".join(repr(float(c)) for c in numbers[:4]) + ", …" * (len(numbers) > 4) or "floats"
        return (
            f"the sides differ, but by no more than the rounding of {listed} could explain, and no "
            "reading of those makes them equal; write them as Fractions, or pass exact_constants=True"
        )


def _rounded(numbers: Iterable[Fraction]) -> set[Fraction]:
    return set(filter(constants.format_of, numbers))


def _around(c: Fraction, x: Real) -> Any:
    return Real(x.field, arb(float(c), EXPLAINED_ULPS * constants.ulp(c)))
