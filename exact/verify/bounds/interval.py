"""Arrays of float64 intervals. Every operation returns a superset of the true set of results.

An end may be infinite, and then that infinity is a possible value. Where NaN is possible both ends are NaN,
and nothing at all is claimed. Callers silence NumPy's warnings, since overflow is an ordinary event here.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from exact.arithmetic import Doubles, Move, Value
from exact.errors import UndecidedError
from exact.formats import Format, round_floats, widen
from exact.rational import array

EPSILON = 2.0**-52
TINY = 2.0**-1074


def doubles(values: NDArray[Any]) -> Doubles:
    """An array of any float dtype, without loss."""
    return widen(np.asarray(values)).astype(np.float64, copy=False)


def floats_of(values: Value) -> NDArray[Any] | None:
    """The float array that a value is, or was made from."""
    if not isinstance(values, np.ndarray):
        return getattr(values, "floats", None)
    return values if values.dtype.kind in "fV" else None


def rounded(values: Value, format: Format | str, rounding: str = "nearest-even", seed: int = 0) -> Doubles:
    """Floats or exact values, rounded once and held as float64."""
    if (floats := floats_of(values)) is not None:
        return doubles(round_floats(floats, format, rounding, seed))
    exact = values if hasattr(values, "arrange") else array(values)
    return doubles(exact.round(format, rounding, seed))


@dataclass(frozen=True, eq=False)
class Interval:
    """For a single float, `lower` and `upper` are one object, which saves half the work."""

    lower: Doubles
    upper: Doubles

    @staticmethod
    def of(values: Value) -> "Interval":
        """The tightest interval around floats or exact values."""
        if isinstance(values, Interval):
            return values
        if (floats := floats_of(values)) is not None:
            point = doubles(floats)
            return Interval(point, point)
        return Interval(rounded(values, "float64", "down"), rounded(values, "float64", "up"))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.lower.shape)

    @property
    def is_point(self) -> bool:
        return self.lower is self.upper

    @property
    def ends(self) -> tuple[Doubles, ...]:
        return (self.lower,) if self.is_point else (self.lower, self.upper)

    @property
    def magnitude(self) -> Doubles:
        return np.abs(self.lower) if self.is_point else np.maximum(-self.lower, self.upper)

    def contains(self, values: Doubles) -> NDArray[np.bool_]:
        return np.asarray((self.lower <= values) & (values <= self.upper) | np.isnan(self.lower))

    def specials(self) -> Doubles:
        """Its infinities, with zero for each finite value."""
        return self.map(lambda end: np.where(np.isfinite(end), 0.0, end)).settled()

    def settled(self) -> Doubles:
        """The one value that each interval holds, for a step that cannot take a range."""
        if not np.array_equal(self.lower, self.upper):
            raise UndecidedError(
                "rounding could change a whole number; bound the values that it reads instead"
            )
        return self.lower

    def map(self, function: Callable[[Doubles], Doubles]) -> "Interval":
        """The image under a function that never decreases."""
        ends = [np.asarray(function(end), dtype=np.float64) for end in self.ends]
        return Interval(ends[0], ends[-1])

    def arrange(self, move: Move) -> "Interval":
        return self.map(move)

    def hull(self, other: "Interval") -> "Interval":
        if self.is_point and other.is_point and np.array_equal(self.lower, other.lower):
            return self
        return Interval(np.minimum(self.lower, other.lower), np.maximum(self.upper, other.upper))

    def unknown_where(self, mask: NDArray[np.bool_]) -> "Interval":
        """NaN becomes possible under the mask, and wherever one end is NaN already."""
        mask = mask | np.isnan(self.lower) | np.isnan(self.upper)
        return self.map(lambda end: np.where(mask, np.nan, end)) if np.any(mask) else self

    def widen(self, relative: float, absolute: Doubles | float = 0.0) -> "Interval":
        """Each v moves by up to relative·|v| + absolute, and by the error of one float64 operation more."""
        spare = relative + 4 * EPSILON
        reach = absolute * (1 + 4 * EPSILON) + 2 * TINY
        if spare >= 1:  # v − spare·|v| does not rise with v
            reach, spare = reach + spare * self.magnitude, 4 * EPSILON
        # An end that overflowed in float64 may stand for a finite number.
        lower = np.minimum(self.lower, np.finfo(float).max)
        upper = np.maximum(self.upper, np.finfo(float).min)
        return Interval(lower - (spare * np.abs(lower) + reach), upper + (spare * np.abs(upper) + reach))

    def round(self, format: Format, rounding: str = "nearest-even") -> "Interval":
        """Rounding never decreases, so the ends decide. A stochastic result is one of the two neighbours."""
        if rounding == "stochastic":
            return self.round(format, "down").hull(self.round(format, "up"))
        unknown = np.isnan(self.lower)
        known = self.map(lambda end: np.where(unknown, 0.0, end)) if unknown.any() else self
        return known.map(lambda end: rounded(end, format, rounding)).unknown_where(unknown)

    def or_flushed(self, normal: float) -> "Interval":
        """With zero as well, wherever a value may lie below the least normal number."""
        small = (self.lower < normal) & (self.upper > -normal) & ((self.lower > 0) | (self.upper < 0))
        return self.hull(self.map(lambda end: np.where(small, 0.0, end))) if small.any() else self


def rising(function: Callable[..., Doubles], *operands: Interval) -> Interval:
    """The range of a function that never decreases in any argument. That of points is a point."""
    lower = function(*(x.lower for x in operands))
    point = all(x.is_point for x in operands)
    return Interval(lower, lower if point else function(*(x.upper for x in operands)))


def corners(function: Callable[[Doubles, Doubles], Doubles], a: Interval, b: Interval) -> Interval:
    """The range of a function that is monotone in each argument, before its own float64 error."""
    values = [np.asarray(function(x, y)) for x in a.ends for y in b.ends]
    return Interval(reduce(np.minimum, values), reduce(np.maximum, values))


def holds_zero(x: Interval) -> NDArray[np.bool_]:
    return np.asarray((x.lower <= 0) & (x.upper >= 0))


def square(x: Interval) -> Interval:
    least = np.where(holds_zero(x), 0.0, np.minimum(np.abs(x.lower), np.abs(x.upper)))
    return Interval(least * least, np.square(x.magnitude))


def product(a: Interval, b: Interval) -> Interval:
    zero_by_infinity = holds_zero(a) & np.isinf(b.magnitude) | holds_zero(b) & np.isinf(a.magnitude)
    return corners(np.multiply, a, b).unknown_where(zero_by_infinity)


def quotient(a: Interval, b: Interval) -> Interval:
    return corners(np.divide, a, b).unknown_where(holds_zero(b))


def power(base: Interval, exponent: Interval) -> Interval:
    """Monotone in each argument on either side of a zero base."""
    ends = corners(np.power, base, exponent)
    crosses = (base.lower < 0) & (base.upper >= 0)
    ends = ends.hull(ends.map(lambda end: np.where(crosses, 0.0, end)))
    pole = holds_zero(base) & (exponent.lower < 0)
    return ends.unknown_where(pole | (base.lower < 0) & (exponent.lower != exponent.upper))
