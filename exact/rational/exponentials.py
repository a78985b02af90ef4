"""First enclosures of exp, sigmoid and tanh on bulk data, in compiled double-double arithmetic.

A double-double sum, product or quotient is off by at most 16·2^−106 of its value (Joldes, Muller and
Popescu, 2017). For |x| ≤ REACH < 2^8, reading x and reducing it to r move the argument by under 2^−93; the
series in |r| < 2^−7 is cut off below 2^−112; and the other 25 operations, none of which cancels, add under
2^−97. So the relative error is under 2^−92, and MARGIN leaves a factor of 64. Refinement goes through `arb`.
"""

import math
from functools import cache
from typing import TypeAlias

import numpy as np
from flint import arb, ctx
from numpy.typing import NDArray

from exact.compiled import inline, kernel
from exact.formats.bits import fma, two_to
from exact.rational.arrays import Array
from exact.rational.enclosure import Bounds

Pair: TypeAlias = tuple[float, float]
Doubles: TypeAlias = NDArray[np.float64]

REACH, MARGIN, STEPS, DEGREE = 200.0, 2.0**-86, 64, 11


def enclose(function: str, x: Bounds) -> Bounds | None:
    """None where this route does not apply."""
    if function == "tanh":
        twice = x[0] * 2
        halves = enclose("sigmoid", (twice, twice if x[0] is x[1] else x[1] * 2))
        return halves and (halves[0] * 2 - 1, halves[1] * 2 - 1)
    high = x[0].round("float64")
    width = np.zeros(x[0].shape) if x[0] is x[1] else (x[1] - x[0]).round("float64", "up")
    if not (np.isfinite(high).all() and width.max() <= 1 and (function == "sigmoid" or high.max() < REACH)):
        return None
    inside = abs(high) < REACH
    low = np.where(inside, (x[0] - Array(high)).round("float64"), 0)
    out = np.empty((2, high.size))
    _evaluate(high.clip(-REACH, REACH).ravel(), low.ravel(), function == "sigmoid", *_tables(), out)
    value, rest = out.reshape(2, *high.shape)
    # Both functions grow no faster than exp, so f(x + w) ≤ f(x)·e^w ≤ f(x)·(1 + 2w) for w ≤ 1.
    # Past REACH they lie between 0 and f(−REACH), or within the margin of 1.
    middle = Array(value) + Array(rest)
    lower = (middle - Array(value * MARGIN)).times_units(high > -REACH)
    return lower, middle + Array(value * (MARGIN + 2 * width))


@cache
def _tables() -> tuple[Doubles, Doubles, Doubles]:
    """ln 2 / STEPS; 2^(j / STEPS); and 1/n! from the highest down. Each as a pair."""

    def pairs(balls: list[arb]) -> Doubles:
        return np.array([(high := float(ball), float(ball - high)) for ball in balls])

    with ctx.workprec(256):
        step = arb.const_log2() / STEPS
        series = [1 / arb(math.factorial(n)) for n in range(DEGREE, -1, -1)]
        return pairs([step])[0], pairs([(j * step).exp() for j in range(STEPS)]), pairs(series)


@inline
def _two_sum(a: float, b: float) -> Pair:
    total = a + b
    part = total - a
    return total, (a - (total - part)) + (b - part)


@inline
def _add(a: Pair, b: Pair) -> Pair:
    high, low = _two_sum(a[0], b[0]), _two_sum(a[1], b[1])
    high = _two_sum(high[0], high[1] + low[0])
    return _two_sum(high[0], high[1] + low[1])


@inline
def _multiply(a: Pair, b: Pair) -> Pair:
    high = a[0] * b[0]
    return _two_sum(high, fma(a[0], b[0], -high) + fma(a[1], b[0], a[0] * b[1]))


@inline
def _reciprocal(a: Pair) -> Pair:
    """y + y·(1 − a·y), one Newton step from the float64 quotient y."""
    y = 1 / a[0]
    return _two_sum(y, y * fma(-a[1], y, fma(-a[0], y, 1.0)))


@kernel
def _evaluate(
    high: Doubles, low: Doubles, sigmoid: bool, step: Doubles, powers: Doubles, series: Doubles, out: Doubles
) -> None:
    """exp(x) = 2^(k / STEPS)·exp(r), where r = x − k·ln 2 / STEPS; and sigmoid(x) = 1 / (1 + exp(−x))."""
    sign = -1.0 if sigmoid else 1.0
    for i in range(high.size):
        k = np.rint(sign * high[i] / step[0])
        r = _add((sign * high[i], sign * low[i]), _multiply((-k, 0.0), (step[0], step[1])))
        y = series[0, 0], series[0, 1]
        for n in range(1, DEGREE + 1):
            y = _add(_multiply(y, r), (series[n, 0], series[n, 1]))
        twos, j = divmod(np.int64(k), STEPS)
        y = _multiply(y, (powers[j, 0] * two_to(twos), powers[j, 1] * two_to(twos)))
        out[0, i], out[1, i] = _reciprocal(_add(y, (1.0, 0.0))) if sigmoid else y
