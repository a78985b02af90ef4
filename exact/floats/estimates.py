"""The irrational functions in double-double arithmetic, with no help from the C library.

An estimate (high, low, scale, margin) puts the true value within margin·|high| of high + low, times 2^scale.
Each pair operation errs by under 2^−102 of its operands, and `_taylor` by under 2^−80 of its result. The
worst losses are 2^27 of the first (exp 2x − 1 in tanh, at 2^−28) and 2^10 of the second (y·log x up to 800
in a power). That leaves MARGIN a factor of 16 to spare.
"""

import math
from typing import Any, TypeAlias

import numpy as np

from exact.compiled import inline, kernel
from exact.floats.scalars import round_pair, two_product, two_sum
from exact.formats.bits import mix, two_to
from exact.formats.rule import parts_of, round_any, rule_of

Pair: TypeAlias = tuple[float, float]
Estimate: TypeAlias = tuple[float, float, int, float]

MARGIN = 2.0**-66
TERMS = 13
EXP, LOG, ERF, TANH, SIGMOID, GELU, GELU_TANH, POWER = range(8)

CONSTANTS, ERF_ROW, EXP_ROWS, LOG_ROWS, ERFCX_ROWS = 0, 1, 2, 27, 124
"""Where the table holds: ln 2, √½ and the two factors of the tanh GELU; erf(x)/x as a series in x²; and the
series of exp at (j − 12)/32, of log at (j + 96)/128 and of exp(x²)·erfc(x) at j/32."""

_ONE, _FAR = (1.0, 0.0), 3000
_AT_ZERO = 1.0, -math.inf, 0.0, 0.0, 0.5, 0.0, 0.0
_AT_INFINITY = math.inf, math.inf, 1.0, 1.0, 1.0, math.inf, math.inf
_AT_MINUS_INFINITY = 0.0, math.nan, -1.0, -1.0, 0.0, -0.0, -0.0


@inline
def _add(a: Pair, b: Pair) -> Pair:
    high, low = two_sum(a[0], b[0])
    return two_sum(high, low + (a[1] + b[1]))


@inline
def _multiply(a: Pair, b: Pair) -> Pair:
    high, low = two_product(a[0], b[0])
    low += a[0] * b[1] + a[1] * b[0]
    return high + low, low - ((high + low) - high)


@inline
def _times(a: Pair, power: float) -> Pair:
    return a[0] * power, a[1] * power


@inline
def _divide(a: Pair, b: Pair) -> Pair:
    first = a[0] / b[0]
    return two_sum(first, _add(a, _multiply(b, (-first, 0.0)))[0] / b[0])


@inline
def _constant(table: Any, i: int) -> Pair:
    return table[CONSTANTS, i, 0], table[CONSTANTS, i, 1]


@inline
def _taylor(table: Any, row: int, h: Pair) -> Pair:
    """With |h| ≤ 2^−6 (2^−8 for log), terms from h⁵ on are below 2^−31 of the sum, and need no pairs."""
    tail = 0.0
    for n in range(TERMS - 1, 4, -1):
        tail = tail * h[0] + table[row, n, 0]
    total = tail, 0.0
    for n in range(4, -1, -1):
        total = _add(_multiply(total, h), (table[row, n, 0], table[row, n, 1]))
    return total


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
    twos = np.rint(z[0] / table[CONSTANTS, 0, 0])
    rest = _add(z, _multiply(_constant(table, 0), (-twos, 0.0)))
    node = np.rint(32 * rest[0])
    high, low = _taylor(table, EXP_ROWS + 12 + int(node), two_sum(rest[0] - node / 32, rest[1]))
    return high, low, int(twos), MARGIN


@kernel
def _log(x: float, table: Any) -> Pair:
    m, twos = _split(x)
    if m >= 1.5:
        m, twos = m / 2, twos + 1
    node = np.rint(128 * m)
    near = _taylor(table, LOG_ROWS - 96 + int(node), (m - node / 128, 0.0))
    return _add(near, _multiply(_constant(table, 0), (float(twos), 0.0)))


@kernel
def _erfc(t: Pair, square: Pair, table: Any) -> tuple[Pair, int]:
    """For 0 < t < 28.3, and the square given apart because it is known exactly."""
    node = np.rint(32 * t[0])
    high, low, scale, _ = _exp(_times(square, -1.0), table)
    low = -square[0] if square[0] < 2.0**-60 else low
    return _multiply(
        (high, low), _taylor(table, ERFCX_ROWS + int(node), two_sum(t[0] - node / 32, t[1]))
    ), scale


@kernel
def _sigmoid(z: Pair, table: Any) -> Estimate:
    if abs(z[0]) < 2.0**-60 or z[0] > 42:
        return _beside(1.0, -1.0) if z[0] > 42 else _beside(0.5, z[0])
    high, low, scale, _ = _exp(_times(z, -1.0) if z[0] > 0 else z, table)
    below = _add(_ONE, _times((high, low), two_to(max(scale, -200))))
    high, low = _divide(_ONE if z[0] > 0 else (high, low), below)
    return high, low, 0 if z[0] > 0 else scale, MARGIN


@inline
def _normal(x: float, table: Any) -> Estimate:
    """The normal distribution function, for |x| < 40."""
    if abs(x) < 2.0**-60 or x > 8.9:
        return _beside(1.0, -1.0) if x > 8.9 else _beside(0.5, x)
    tail, scale = _erfc(_multiply(_constant(table, 1), (abs(x), 0.0)), _times(two_product(x, x), 0.5), table)
    high, low = tail if x < 0 else _add(_ONE, _times(tail, -two_to(scale - 1)))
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
        grown = _times((high, low), two_to(scale))
        value, scale = _times(_divide(_add(grown, (-1.0, 0.0)), _add(grown, _ONE)), sign), 0
    elif which == ERF and size < 1 / 64:
        value = _multiply((m, 0.0), _taylor(table, ERF_ROW, two_product(x, x)))
    elif which == ERF:
        tail, scale = _erfc((size, 0.0), two_product(x, x), table)
        value, scale = _times(_add(_ONE, _times(tail, -two_to(scale))), sign), 0
    elif size >= 40:
        return (m, _beside(m, -1.0)[1], scale, 0.0) if x > 0 else (-1.0, 0.0, -_FAR, 0.0)
    else:
        if which == GELU:
            high, low, more, margin = _normal(x, table)
        else:
            slope = _add(_constant(table, 2), _multiply(_constant(table, 3), two_product(x, x)))
            high, low, more, margin = _sigmoid(_multiply(slope, (x, 0.0)), table)
        high, low = _multiply((m, 0.0), (high, low))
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
    high, low, scale, margin = _exp(_multiply(_log(abs(x), table), (y, 0.0)), table)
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
