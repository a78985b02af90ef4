"""The compiled pass over a result's errors that `screen` needs."""

import math

from exact.arithmetic import Doubles
from exact.compiled import lazy
from exact.verify.check.models.spread import Singles


@lazy(lambda gap, *_: 3e-6 * gap.size)
def summary(
    gap: Doubles, exact: Doubles, variance: Singles, margin: float
) -> tuple[float, int, float, int, int, int, bool]:
    """For matrices: the greatest gap²/variance, its place, and their sum; how many gaps are not zero, upward,
    and away from zero; and whether some exact² is over margin·variance.

    The greatest is infinite if a gap has no measure, or comes near the size of its row.
    """
    greatest, place, squares, count, upward, outward, telling = 0.0, 0, 0.0, 0, 0, 0, False
    rows, width = gap.shape
    for i in range(rows):
        size, widest = 0.0, 0.0
        for j in range(width):
            own, value, noise = gap[i, j], exact[i, j], float(variance[i, j])
            if abs(value) > size:
                size = abs(value)
            if abs(own) > widest:
                widest = abs(own)
            telling |= value * value > margin * noise
            off = own != 0
            score = own * own / noise if off else 0.0
            if not score <= greatest or noise == math.inf:
                if not score < math.inf or noise == math.inf:
                    return math.inf, 0, 0.0, 0, 0, 0, False
                greatest, place = score, i * width + j
            squares += score
            count += off
            upward += own > 0
            outward += off & ((own > 0) == (value > 0))
        if 16 * math.sqrt(width) * widest > size:  # a row's size is at least its greatest value over √width
            return math.inf, 0, 0.0, 0, 0, 0, False
    return greatest, place, squares, count, upward, outward, telling
