"""Enclosures of exp, sigmoid, tanh and 1/x on bulk data, in compiled code. What it declines goes to `arb`.

First enclosures use double-double arithmetic. For |x| ≤ REACH, `pairs.exp` errs by under 2^−93 of its result.
Reading x as a pair, and the sum and quotient of a sigmoid, add under 2^−97. So MARGIN leaves a factor of 64.
More bits come from `series`.
"""

from functools import cache
from typing import Any

import numpy as np

from exact.compiled import kernel
from exact.formats import pairs
from exact.formats.bits import two_to
from exact.rational import balls
from exact.rational.arrays import Array
from exact.rational.enclosure import MOST_PRECISION, PRECISION, Bounds
from exact.rational.magnitudes import Magnitudes
from exact.threads import spans, spread

REACH, MARGIN = 200.0, 2.0**-86
EXP, SIGMOID, RECIPROCAL = range(3)

_table = cache(pairs.table_of)


def enclose(function: str, x: Bounds, precision: int = PRECISION) -> Bounds | None:
    """None where this route does not apply."""
    if function == "tanh":
        twice = x[0] * 2
        halves = enclose("sigmoid", (twice, twice if x[0] is x[1] else x[1] * 2), precision)
        return halves and (halves[0] * 2 - 1, halves[1] * 2 - 1)
    found = _narrow(function, x, precision)
    if found or function != "sigmoid" or x[0] is x[1]:
        return found
    # It may be too wide for a slope. The function rises, so its values at the two ends enclose it.
    low, high = (_narrow(function, (end, end), precision) for end in x)
    return low and high and (low[0], high[1])


def _narrow(function: str, x: Bounds, precision: int) -> Bounds | None:
    if precision <= PRECISION:
        return _in_pairs(function, x)
    # The last refinement is left to `arb`, which also settles values that lie far below the others.
    if function == "reciprocal" or precision >= MOST_PRECISION:
        return None
    return _in_series(function == "sigmoid", x, balls.for_function(precision, x))


def _in_series(sigmoid: bool, x: Bounds, bits: int) -> Bounds | None:
    from exact.rational import series

    near = x[0].round("float64")
    # An absolute error suits values up to 1, provided that some are not tiny.
    if not -64 < near.max() <= (np.inf if sigmoid else 0) or (not sigmoid and (x[0].sign() > 0).any()):
        return None
    bits += int(1.45 * -near.min(initial=0, where=near > -bits))  # so that small results get their bits too
    start = x[0]
    if (abs(near) >= series.REACH).any():  # past REACH, neither function moves by 2^−MOST_BITS
        start = -(-start.maximum(-series.REACH)).maximum(-series.REACH)
    width = Magnitudes.of(x[1] - x[0])
    if width.top > 0 or start.digits is None or start.digits.denominator != 1:
        return None
    found, unit = series.evaluate(start.digits, bits, sigmoid)
    value = Array(found)
    error = Magnitudes.under(unit, start.sign() != 0)
    slope = Magnitudes.of(value) + error
    if sigmoid:
        slope *= Magnitudes.of(1 - value) + error
    # The slopes f and f·(1 − f) grow no faster than exp, so f(x + w) ≤ f(x) + slope·w·(1 + w) for w ≤ 1.
    rise = error + slope * (width + width * width)
    lower = value - error.ceiling(unit)
    return lower.maximum(0), value + rise.ceiling(unit)


def _in_pairs(function: str, x: Bounds) -> Bounds | None:
    which, high = ("exp", "sigmoid", "reciprocal").index(function), x[0].round("float64")
    width = np.zeros(x[0].shape) if x[0] is x[1] else (x[1] - x[0]).round("float64", "up")
    if which == RECIPROCAL:
        applies = (high > 2.0**-REACH) & (high < 2.0**REACH) & (width < high)
    else:
        applies = np.isfinite(high) & (width <= 1) & ((high < REACH) | (which == SIGMOID))
    if not applies.all():
        return None
    flat, low = high.ravel(), (x[0] - Array(high)).round("float64").ravel()
    parts = spread(lambda s: _evaluate(which, flat[s], low[s], _table()), spans(high.size, 1 << 12))
    value, rest = np.concatenate(parts, 1).reshape(2, *high.shape)
    # Rounding `rest` plus a slack loses 2^−53 of each, which the margin and the doubled width cover.
    if which == RECIPROCAL:  # 1/(x + w) ≥ (1 − w/x)/x
        below, above = rest - value * (MARGIN + 2 * width / high), rest + value * MARGIN
        return Array(value) + Array(below), Array(value) + Array(above)
    # Both functions grow no faster than exp, so f(x + w) ≤ f(x)·e^w ≤ f(x)·(1 + 1.72w) for w ≤ 1.
    # Past REACH they lie between 0 and f(−REACH), or within the margin of 1.
    below, above = np.where(high > -REACH, rest - value * MARGIN, -value), rest + value * (MARGIN + 2 * width)
    middle = Array(value)
    return middle + Array(below), middle + Array(above)


@kernel
def _evaluate(which: int, high: Any, low: Any, table: Any) -> Any:
    """In two loops without branches, so that each can vectorise."""
    out = np.empty((2, high.size))
    value, rest, sign = out[0], out[1], -1.0 if which == SIGMOID else 1.0
    if which == RECIPROCAL:
        value, rest = high, low
    else:
        for i in range(high.size):
            z = min(max(high[i], -REACH), REACH), low[i] * (abs(high[i]) <= REACH)
            y, twos = pairs.exp(pairs.times(z, sign), table)
            value[i], rest[i] = pairs.times(y, two_to(twos))
    if which != EXP:
        one = 1.0 if which == SIGMOID else 0.0, 0.0
        for i in range(high.size):
            out[0, i], out[1, i] = pairs.divide((1.0, 0.0), pairs.add((value[i], rest[i]), one))
    return out
