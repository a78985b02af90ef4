"""First enclosures of exp, sigmoid, tanh and 1/x on bulk data, in compiled double-double arithmetic.

For |x| ≤ REACH, `pairs.exp` errs by under 2^−93 of its result. Reading x as a pair, and the sum and quotient
of a sigmoid, add under 2^−97. So MARGIN leaves a factor of 64. Refinement goes through `arb` instead.
"""

from functools import cache
from typing import Any

import numpy as np

from exact.compiled import kernel
from exact.formats import pairs
from exact.formats.bits import two_to
from exact.rational.arrays import Array
from exact.rational.enclosure import Bounds
from exact.threads import spans, spread

REACH, MARGIN = 200.0, 2.0**-86
EXP, SIGMOID, RECIPROCAL = range(3)

_table = cache(pairs.table_of)


def enclose(function: str, x: Bounds) -> Bounds | None:
    """None where this route does not apply."""
    if function == "tanh":
        twice = x[0] * 2
        halves = enclose("sigmoid", (twice, twice if x[0] is x[1] else x[1] * 2))
        return halves and (halves[0] * 2 - 1, halves[1] * 2 - 1)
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
