"""Products of enclosures, in midpoint-radius form: one exact product of midpoints, and radii in floats.

Each function returns bounds that hold the true result. Midpoints are cut where their radii make further bits
meaningless, so a long computation gets cheaper as it loses bits.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from exact.rational import contraction, operations
from exact.rational.arrays import Array
from exact.rational.enclosure import PRECISION, Bounds
from exact.rational.magnitudes import NOTHING, RANGE, Magnitudes
from exact.threads import tiles

GUARD = 12
"""The bits that are kept below the widest radius."""

KEPT = 1 << 18
"""The digits of weights with more elements are not kept."""


@dataclass(frozen=True, eq=False)
class Ball:
    """Each value lies within `radius` of `middle`. An exact value has no radius."""

    middle: Array
    radius: Magnitudes | None = None
    known_size: Magnitudes | None = None

    @staticmethod
    def of(x: Bounds) -> "Ball":
        if x[0] is x[1]:
            return Ball(x[0])

        def find() -> Ball:
            return Ball(Array(operations.shift(x[0] + x[1], -1)), Magnitudes.of(x[1] - x[0]).shifted(-1))

        return _remembered(x, find)

    @cached_property
    def size(self) -> Magnitudes:
        return self.known_size or Magnitudes.of(self.middle)

    @property
    def accuracy(self) -> int:
        """How many bits lie between the largest value and the widest radius."""
        if self.radius is None or self.radius.top == NOTHING:
            return -NOTHING
        return max(self.size.top - self.radius.top, 0)

    def cut(self, bits: int, reach: int) -> "Ball":
        """The least element keeps `bits`, unless it is over `reach` times that many under the largest."""
        if self.radius is None or self.size.top == NOTHING:
            return self
        unit = self.size.top - bits
        if reach:
            unit = max(self.size.bottom - bits, unit - min(reach * bits, RANGE))
            if self.radius.floats.all():
                unit = max(unit, self.radius.bottom - GUARD)
        high, low = map(Array, operations.split(self.middle, unit))
        lost = Magnitudes.under(unit, low.sign() != 0)
        return Ball(high, self.radius + lost, self.size + lost)

    def bounds(self) -> Bounds:
        if self.radius is None:
            return self.middle, self.middle
        radius = self.radius.ceiling(self.radius.bottom - 2 * GUARD)
        ends = self.middle - radius, self.middle + radius
        _remembered(ends, lambda: self)
        return ends


def _remembered(x: Bounds, find: Callable[[], Ball]) -> Ball:
    """Keeps the ball for the next product. The entry holds the upper bound, so its id stays its own."""
    return x[0].cached(("ball", id(x[1])), lambda: (x[1], find()))[1]


def worthwhile(precision: int, accuracy: int) -> int:
    """The bits to work with, on values that have this many right.

    Any number is sound. This one grows with `precision`, even beside an element that cannot be tightened.
    """
    return min(precision, max(accuracy + GUARD, PRECISION, precision // 8))


def for_function(precision: int, x: Bounds) -> int:
    """`worthwhile`, for a function of x. Near zero its absolute accuracy may count, as for exp."""
    if precision <= PRECISION or x[0] is x[1]:
        return precision
    width = Magnitudes.of(x[1] - x[0])
    return worthwhile(precision, max(Magnitudes.of(x[1]).top, 0) - width.top)


# With x = x₀ + a and y = y₀ + b, the error of x₀y₀ is a·y₀ + (x₀ + a)·b. That holds for each term of a sum.


def multiply(precision: int, x: Bounds, y: Bounds) -> Bounds:
    a, b = _operands(precision, x, y, reach=2)
    middle, radius = a.middle * b.middle, None
    if a.radius:
        radius = a.radius * b.size
    if b.radius:
        share = (a.size + a.radius if a.radius else a.size) * b.radius
        radius = radius + share if radius else share
    return _finished(precision, Ball(middle, radius), np.multiply, x, y)


def dot(precision: int, x: Bounds, w: Bounds) -> Bounds:
    """A sum drowns the last bits of its small terms, so the inputs are cut at one place for all."""
    a, b = _operands(precision, x, w, reach=0)
    middle, radius = _dot(a.middle, b.middle), None
    if a.radius:
        radius = a.radius.dot(b.size) if b.radius else a.radius.dot_exact(b.middle)
    if b.radius:
        share = (a.size + a.radius if a.radius else a.size).dot(b.radius)
        radius = radius + share if radius else share
    return _finished(precision, Ball(middle, radius), lambda p, q: p @ q.mT, x, w)


def _operands(precision: int, x: Bounds, y: Bounds, reach: int) -> tuple[Ball, Ball]:
    a = Ball.of(x)
    b = a if x[0] is y[0] and x[1] is y[1] else Ball.of(y)
    bits = worthwhile(precision, min(a.accuracy, b.accuracy))
    first = a.cut(bits, reach)
    return first, first if a is b else b.cut(bits, reach)


def _dot(x: Array, w: Array) -> Array:
    """The digits of a language model's weights would take twice the memory of the weights themselves."""
    if w.in_tiles:
        return x.dot(w)
    x, w = (a[...] if a.floats is not None and a.size > KEPT else a for a in (x, w))  # views, to be dropped
    whole = w.floats is None or type(x) is not Array or len(tiles(w.shape)) == 1
    return x.dot(w) if whole else contraction.in_tiles(x, w)


def _finished(
    precision: int, result: Ball, product: Callable[[Any, Any], NDArray[Any]], x: Bounds, y: Bounds
) -> Bounds:
    lower, upper = result.cut(worthwhile(precision, result.accuracy), reach=2).bounds()
    if lower is upper or ((low := lower.sign()) == (high := upper.sign())).all():
        return lower, upper
    # A radius can reach past zero where no term does, and the sign decides which zero a tiny value rounds to.
    (x_below, x_above), (y_below, y_above) = (
        ((v[0].sign() < 0).astype(np.float32), (v[1].sign() > 0).astype(np.float32)) for v in (x, y)
    )
    negative = product(x_below, y_above) + product(x_above, y_below) > 0
    positive = product(x_below, y_below) + product(x_above, y_above) > 0
    return lower.times_units(negative | (low > 0)), upper.times_units(positive | (high < 0))
