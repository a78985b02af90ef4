"""The irrational functions in double-double arithmetic, with no help from the C library.

An estimate (high, low, scale, margin) puts the true value within margin·|high| of high + low, times 2^scale.
Each pair operation errs by under 2^−102 of its operands, and `taylor` by under 2^−80 of its result. The
worst losses are 2^27 of the first (exp 2x − 1 in tanh, at 2^−28) and 2^10 of the second (y·log x up to 800
in a power). That leaves MARGIN a factor of 16 to spare.
"""

import math
from typing import Any, TypeAlias

import numpy as np

from exact.compiled import inline, kernel
from exact.floats.scalars import round_pair
from exact.formats.bits import mix, two_to
from exact.formats.pairs import (
    LN2_ROW,
    Pair,
    add,
    divide,
    entry,
    exp,
    multiply,
    taylor,
    times,
    two_product,
    two_sum,
)
from exact.formats.rule import parts_of, round_any, rule_of

Estimate: TypeAlias = tuple[float, float, int, float]

MARGIN = 2.0**-66
EXP, LOG, ERF, TANH, SIGMOID, GELU, GELU_TANH, POWER = range(8)

CONSTANTS, ERF_ROW, LOG_ROWS, ERFCX_ROWS = 26, 27, 28, 125
"""Where the table holds, after the rows for exp: √½ and the two factors of the tanh GELU; erf(x)/x as a
series in x²; and the series of log at (j + 96)/128 and of exp(x²)·erfc(x) at j/32."""

_ONE, _FAR = (1.0, 0.0), 3000
_AT_ZERO = 1.0, -math.inf, 0.0, 0.0, 0.5, 0.0, 0.0
_AT_INFINITY = math.inf, math.inf, 1.0, 1.0, 1.0, math.inf, math.inf
_AT_MINUS_INFINITY = 0.0, math.nan, -1.0, -1.0, 0.0, -0.0, -0.0


@inline
def _beside(value: float, side: float) -> Estimate:
    """Within 2^−56 of a float64, relatively, and on a known side of it: all such values round alike."""
    return value, math.copysign(value * 2.0**-70, side), 0, 0.0


@inline
def _split(x: float) -> tuple[float, int]:
    """m and e, with x = m·2^e and 1 ≤ |m| < 2."""
    significand, exponent = parts_of(x)
    return significand * 2.0**-61, exponent + 61


@kernel
def _exp(z: Pair, table: Any) -> Estimate:
    if abs(z[0]) < 2.0**-60:
        return _beside(1.0, z[0])
    if abs(z[0]) > 800:
        return 1.0, 0.0, _FAR if z[0] > 0 else -_FAR, 0.0
    (high, low), twos = exp(z, table)
    return high, low, twos, MARGIN


@kernel
def _log(x: float, table: Any) -> Pair:
    m, twos = _split(x)
    if m >= 1.5:
        m, twos = m / 2, twos + 1
    node = np.rint(128 * m)
    near = taylor(table, LOG_ROWS - 96 + int(node), (m - node / 128, 0.0))
    return add(near, multiply(entry(table, LN2_ROW, 0), (float(twos), 0.0)))


@kernel
def _erfc(t: Pair, square: Pair, table: Any) -> tuple[Pair, int]:
    """For 0 < t < 28.3, and the square given apart because it is known exactly."""
    node = np.rint(32 * t[0])
    high, low, scale, _ = _exp(times(square, -1.0), table)
    low = -square[0] if square[0] < 2.0**-60 else low
    return multiply(
        (high, low), taylor(table, ERFCX_ROWS + int(node), two_sum(t[0] - node / 32, t[1]))
    ), scale


@kernel
def _sigmoid(z: Pair, table: Any) -> Estimate:
    if abs(z[0]) < 2.0**-60 or z[0] > 42:
        return _beside(1.0, -1.0) if z[0] > 42 else _beside(0.5, z[0])
    high, low, scale, _ = _exp(times(z, -1.0) if z[0] > 0 else z, table)
    below = add(_ONE, times((high, low), two_to(max(scale, -200))))
    high, low = divide(_ONE if z[0] > 0 else (high, low), below)
    return high, low, 0 if z[0] > 0 else scale, MARGIN


@inline
def _normal(x: float, table: Any) -> Estimate:
    """The normal distribution function, for |x| < 40."""
    if abs(x) < 2.0**-60 or x > 8.9:
        return _beside(1.0, -1.0) if x > 8.9 else _beside(0.5, x)
    tail, scale = _erfc(
        multiply(entry(table, CONSTANTS, 0), (abs(x), 0.0)), times(two_product(x, x), 0.5), table
    )
    high, low = tail if x < 0 else add(_ONE, times(tail, -two_to(scale - 1)))
    return high, low, scale - 1 if x < 0 else 0, MARGIN


@kernel
def _estimate(which: int, x: float, table: Any) -> Estimate:
    """For a finite x that is not zero."""
    size, sign = abs(x), math.copysign(1.0, x)
    m, scale = _split(x)
    if which == EXP:
        return _exp((x, 0.0), table)
    if which == SIGMOID:
        return _sigmoid((x, 0.0), table)
    if which == LOG:
        value, scale = _log(x, table), 0
    elif which in (ERF, TANH) and size > (6.2 if which == ERF else 21):
        return _beside(sign, -sign)
    elif which == TANH and size < 2.0**-28:
        return m, _beside(m, -sign)[1], scale, 0.0
    elif which == TANH:
        high, low, scale, _ = _exp((2 * size, 0.0), table)
        grown = times((high, low), two_to(scale))
        value, scale = times(divide(add(grown, (-1.0, 0.0)), add(grown, _ONE)), sign), 0
    elif which == ERF and size < 1 / 64:
        value = multiply((m, 0.0), taylor(table, ERF_ROW, two_product(x, x)))
    elif which == ERF:
        tail, scale = _erfc((size, 0.0), two_product(x, x), table)
        value, scale = times(add(_ONE, times(tail, -two_to(scale))), sign), 0
    elif size >= 40:
        return (m, _beside(m, -1.0)[1], scale, 0.0) if x > 0 else (-1.0, 0.0, -_FAR, 0.0)
    else:
        if which == GELU:
            high, low, more, margin = _normal(x, table)
        else:
            slope = add(entry(table, CONSTANTS, 1), multiply(entry(table, CONSTANTS, 2), two_product(x, x)))
            high, low, more, margin = _sigmoid(multiply(slope, (x, 0.0)), table)
        high, low = multiply((m, 0.0), (high, low))
        return high, low, scale + more, margin
    return value[0], value[1], scale, MARGIN


@kernel
def _power(x: float, y: float, table: Any) -> Estimate:
    """For finite x and y that are not zero, with |x| ≠ 1, and y whole if x is negative."""
    sign = -1.0 if x < 0 and np.floor(y / 2) != y / 2 else 1.0
    m, twos = _split(abs(x))
    if 0 < y <= 16 and y == np.floor(y):  # small whole powers are often exact, or ties
        high, low = 1.0, 0.0
        for _ in range(int(y)):
            high, error = two_product(high, m)
            low += abs(error)
        if low == 0:
            return sign * high, 0.0, twos * int(y), 0.0
    y = math.copysign(min(max(abs(y), 2.0**-200), 2.0**200), y)
    high, low, scale, margin = _exp(multiply(_log(abs(x), table), (y, 0.0)), table)
    return sign * high, sign * low, scale, margin


@kernel
def decide(
    which: int, xs: Any, ys: Any, table: Any, row: Any, mode: int, seed: int, start: int, unsure: Any
) -> None:
    """Replaces each unsure one of xs by its rounded result, or leaves it unsure."""
    rule, stream = rule_of(row), mix(seed)
    for i in range(xs.size):
        if not unsure[i]:
            continue
        x, y, key, unsure[i] = xs[i], ys[i], mix(stream ^ (start + i)), False
        special = x == 0 or not math.isfinite(x)
        if which == POWER:
            if special or abs(x) == 1 or y == 0 or not math.isfinite(y) or (x < 0 and y != np.floor(y)):
                xs[i] = round_any(math.pow(x, y), rule, mode, key)
                continue
            high, low, scale, margin = _power(x, y, table)
        elif special or (which == LOG and (x < 0 or x == 1)):
            xs[i] = round_any(_special(which, x), rule, mode, key)
            continue
        else:
            high, low, scale, margin = _estimate(which, x, table)
        below, above = two_sum(high, low - margin * abs(high)), two_sum(high, low + margin * abs(high))
        least = round_pair(below[0], below[1], scale, rule, mode, key)
        greatest = round_pair(above[0], above[1], scale, rule, mode, key)
        unsure[i] = least != greatest and (least == least or greatest == greatest)
        xs[i] = x if unsure[i] else least


@inline
def _special(which: int, x: float) -> float:
    if x == 0:
        return _AT_ZERO[which] or x
    if math.isinf(x):
        return _AT_INFINITY[which] if x > 0 else _AT_MINUS_INFINITY[which]
    return 0.0 if x == 1 else math.nan
