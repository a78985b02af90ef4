"""The range of a sum or a dot product over every tree, with or without FMA.

A term meets at most d = n + 2 roundings on its way to the root, and each multiplies it by some 1 + δ with
|δ| ≤ u. So with P the sum of the positive terms and N that of the negative ones, every result lies between
P(1 − u)^d − N(1 + u)^d and P(1 + u)^d − N(1 − u)^d, underflow aside. This needs no limit on n·u.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from exact.arithmetic import Doubles
from exact.formats import Format
from exact.verify.bounds.interval import EPSILON, TINY, Interval, rising

Add: TypeAlias = Callable[[Doubles], Doubles]


def total_of(terms: Doubles) -> Doubles:
    return np.asarray(terms.sum(-1))


@dataclass(frozen=True)
class Summation:
    """What is known of an accumulator."""

    format: Format
    unit: float
    """u: the greatest relative error of one step."""
    tiny: float
    """The greatest absolute error of one step that underflows."""
    clamps: bool = False
    """Whether a step that overflows may give the largest finite number."""
    aligned: Format | None = None
    """For a tensor core, its input format. It cuts terms relative to the largest, whatever their sign."""

    def growth(self, n: int) -> float:
        """(1 + u)^d − 1, rounded up."""
        return math.expm1(min((n + 2) * math.log1p(self.unit), 709.0)) * (1 + 2.0**-30)

    def dot(self, x: Interval, w: Interval, bias: Interval | None = None) -> Interval:
        """As `Arithmetic.dot`, before the cast to the output format."""
        return self.enclose(*self.moments(x, w, bias), x.shape[-1])

    def moments(self, x: Interval, w: Interval, bias: Interval | None = None) -> tuple[Interval, Doubles]:
        """The exact sum and Σ|terms|, each to within the float64 error that `enclose` allows for."""
        (x_centre, x_radius), (w_centre, w_radius) = ball(x), ball(w)
        centre = contract(x_centre, w_centre)
        radius: Doubles | float = 0.0
        if not x.is_point:
            radius = radius + contract(x_radius, w.magnitude)
        if not w.is_point:
            radius = radius + contract(np.abs(x_centre), w_radius)
        total = Interval(centre - radius, centre + radius) if np.any(radius) else Interval(centre, centre)
        size = contract(self._size(x), self._size(w))
        if bias is None:
            return total, size
        return with_bias(total, size, bias)

    def sum(self, x: Interval, add: Add = total_of) -> Interval:
        """`add` may give several sums, each of some of the terms."""
        return self.enclose(x.map(add), add(self._size(x)), x.shape[-1])

    def enclose(self, total: Interval, size: Doubles, n: int, spare: Doubles | float = 0.0) -> Interval:
        """From y = P − N and S = P + N: the ends are y·a ∓ S·b, which rise with y."""
        up = self.growth(n)
        shrinkage = -math.expm1((n + 2) * math.log1p(-min(self.unit, 0.999))) * (1 + 2.0**-30)
        down = up if self.aligned else shrinkage
        a, b = 1 + (up - down) / 2, (up + down) / 2
        # The float64 sums behind y and S are off by at most γ·S, in any order, as are the lines below.
        gamma = (n + 8) * EPSILON
        reach = size * (b * (1 + gamma) + a * gamma) + (2 * n + 2) * (self.tiny + TINY) * (1 + up) + spare
        lower, upper = total.lower * a - reach, total.upper * a + reach

        # No partial sum exceeds P(1 + u)^d or falls below −N(1 + u)^d.
        safe = self.format.largest / (1 + up) / (1 + 2.0**-20)
        if np.all(size < safe):
            return Interval(np.asarray(lower), np.asarray(upper))
        positive, negative = size / 2 + total.upper / 2, size / 2 - total.lower / 2
        sides = (size, size) if self.aligned else (positive, negative)
        rises, falls = (~(side + gamma * size < safe) for side in sides)
        if self.clamps:  # a clamped step loses any amount
            lower, upper = np.where(rises, -np.inf, lower), np.where(falls, np.inf, upper)
        ends = Interval(np.where(falls, -np.inf, lower), np.where(rises, np.inf, upper))
        return ends.unknown_where(rises | falls if self.format.overflow == "nan" else rises & falls)

    def _size(self, x: Interval) -> Doubles:
        """A tensor core aligns a subnormal input as if it were the least normal number."""
        size = x.magnitude
        return np.where(size > 0, np.maximum(size, 2.0**self.aligned.emin), size) if self.aligned else size


def with_bias(total: Interval, size: Doubles, bias: Interval) -> tuple[Interval, Doubles]:
    """The moments with one more term."""
    return rising(np.add, total, bias), size + bias.magnitude


def contract(x: Doubles, w: Doubles) -> Doubles:
    """Σ_i x[..., i]·w[..., j, i]. With one matrix w it is one GEMM, however many axes x has."""
    if w.ndim > 2:
        return x @ w.swapaxes(-1, -2)
    rows = x.reshape(math.prod(x.shape[:-1]), x.shape[-1])
    return (rows @ w.T).reshape(*x.shape[:-1], len(w))


def ball(x: Interval) -> tuple[Doubles, Doubles]:
    """A centre and a radius that cover the interval."""
    if x.is_point:
        return x.lower, np.zeros(())
    centre = x.lower / 2 + x.upper / 2
    return centre, np.maximum(x.upper - centre, centre - x.lower) * (1 + 2 * EPSILON)
