"""`Magnitudes`: upper bounds on absolute values, in float64, with one exponent for the whole array.

They carry the radii of enclosures, which need a few bits only but may lie far outside float64's range. No
operation understates its result, and a bound is zero exactly where the true value is.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from exact.rational import operations
from exact.rational.arrays import Array
from exact.threads import tiles

RANGE = 400
"""Non-zero bounds are raised to 2^−RANGE of the largest, so no product of two underflows."""

ROUNDING = 2.0**-45
"""Covers the relative error of 128 float64 roundings."""

NOTHING = -(1 << 40)
"""The exponent of an array of zeros."""


@dataclass(frozen=True, eq=False)
class Magnitudes:
    """floats·2^top. Each float is zero or lies in [2^−RANGE, 1), and the largest is at least 1/2."""

    floats: NDArray[np.float64]
    top: int

    @staticmethod
    def of(a: Array) -> "Magnitudes":
        if a.floats is not None:
            return _covering(np.abs(a.floats, dtype=np.float64), 0)
        if found := operations.bulk(a.size, a):
            return _covering(*found[0].sizes(RANGE))
        significands, exponents = a.scaled()
        top = int(exponents[significands != 0].max(initial=NOTHING))
        shifts = np.clip(exponents - top, -2 * RANGE, 0).astype(np.int32)
        return _covering(np.ldexp(np.abs(significands).astype(np.float64), shifts), top)

    @staticmethod
    def under(exponent: int, where: NDArray[np.bool_]) -> "Magnitudes":
        """2^exponent at these places, and zero elsewhere."""
        return Magnitudes(np.asarray(where * 0.5), exponent + 1 if where.any() else NOTHING)

    @property
    def bottom(self) -> int:
        """The exponent of the smallest bound that is not zero."""
        return self.top + math.frexp(self.floats.min(initial=0.5, where=self.floats > 0))[1]

    def shifted(self, twos: int) -> "Magnitudes":
        return self if self.top == NOTHING else Magnitudes(self.floats, self.top + twos)

    def __add__(self, other: "Magnitudes") -> "Magnitudes":
        large, small = (self, other) if self.top >= other.top else (other, self)
        if small.top == NOTHING and small.floats.shape == large.floats.shape:
            return large
        # A scale that would underflow is overstated.
        return _covering(large.floats + small.floats * 2.0 ** max(small.top - large.top, -RANGE), large.top)

    def __mul__(self, other: "Magnitudes") -> "Magnitudes":
        return _covering(self.floats * other.floats, self.top + other.top)

    def dot(self, w: "Magnitudes") -> "Magnitudes":
        """In any order, a float sum of k positive products falls short by under a factor 1 + 2ku."""
        terms = self.floats.shape[-1]
        return _covering(self.floats @ w.floats.mT, self.top + w.top, terms * 2.0**-52)

    def dot_exact(self, w: Array) -> "Magnitudes":
        """`dot(Magnitudes.of(w))`, but with one pass over float32 weights."""
        terms = w.shape[-1]
        sample = w[..., :1].floats if w.in_tiles else w.floats
        if sample is not None and sample.dtype == np.float32 and terms <= 1 << 20:
            # The products of whole numbers with float32s are multiples of 2^−149, so underflow loses nothing.
            whole = np.ceil(self.floats * 2.0**40).astype(np.float32)
            with np.errstate(over="ignore", invalid="ignore"):
                parts = (np.asarray(w[rows].floats) for rows in tiles(w.shape))
                sums = np.concatenate([whole @ np.abs(part).mT for part in parts], -1)
            if np.isfinite(sums).all():
                return _covering(sums.astype(np.float64), self.top - 40, (terms + 1) * 2.0**-23)
        return self.dot(Magnitudes.of(w))

    def ceiling(self, unit: int) -> Array:
        """The bounds as exact values, raised by under 2^unit so that they take few digits."""
        unit = max(unit, self.top - RANGE - 53)
        if self.top == NOTHING:
            return Array(self.floats)
        whole = np.asarray(np.ceil(self.floats * 2.0 ** max(self.top - unit, 0)))
        return Array(operations.shift(Array(whole), unit))


def _covering(floats: NDArray[Any], exponent: int, error: float = 0.0) -> Magnitudes:
    """Bounds on values that exceed floats·2^exponent by a share of at most `error` + ROUNDING / 2."""
    largest = float(floats.max(initial=0))
    if not largest:
        return Magnitudes(np.zeros(floats.shape), NOTHING)
    top = math.frexp(largest)[1]
    # Only what the floor then replaces can underflow.
    scaled = np.ldexp(floats, -top) if abs(top) > 2 * RANGE else floats * 2.0**-top
    factor = (1 + error) * (1 + ROUNDING)
    carry = int(math.ldexp(largest, -top) * factor >= 1)
    raised = np.maximum(scaled * math.ldexp(factor, -carry), (floats > 0) * 2.0**-RANGE)
    return Magnitudes(np.asarray(raised), exponent + top + carry)
