"""A first, cheap try at the functions in plain float64, from the same tables as `estimates`.

`_taylor` errs by under 2^−49 of its result. An argument of exp is below 128 and good to 2^−48 of itself,
and a cancellation costs at most 2^7, so every estimate is within 2^−40. Outside that domain it is NaN.
"""

import math
from typing import Any

import numpy as np

from exact.compiled import inline, kernel
from exact.floats import estimates as E
from exact.formats.bits import exponent_of, fma, mix, two_to
from exact.formats.pairs import EXP_ROWS, LN2_ROW
from exact.formats.rule import round_double, rule_of

MARGIN = 2.0**-38
EXP_MARGIN = 2.0**-48
"""Where the argument is exact, its reduction adds under 2^−52 to the error of `_taylor`."""


@inline
def _taylor(table: Any, row: int, h: float) -> float:
    total = 0.0
    for n in range(8, -1, -1):
        total = total * h + table[row, n, 0]
    return total


@inline
def _normal_exp(z: float, table: Any) -> float:
    """For |z| ≤ 700."""
    twos = np.rint(z * (1 / math.log(2)))
    rest = fma(-twos, table[LN2_ROW, 0, 0], z) - twos * table[LN2_ROW, 0, 1]
    node = np.rint(32 * rest)
    return _taylor(table, EXP_ROWS + 12 + int(node), rest - node / 32) * two_to(int(twos))


@kernel
def _exp(z: float, table: Any) -> float:
    return _normal_exp(z, table) if abs(z) < 128 else math.nan


@kernel
def exp_each(xs: Any, table: Any) -> None:
    """Of finite arguments clipped to ±700, each within EXP_MARGIN."""
    for i in range(xs.size):
        xs[i] = _normal_exp(min(max(xs[i], -700.0), 700.0), table)


@inline
def _log(x: float, table: Any) -> float:
    if not 2.0**-500 < x < 2.0**500:
        return math.nan
    twos = exponent_of(x * (4 / 3))
    m = x * two_to(-twos)
    node = np.rint(128 * m)
    return float(_taylor(table, E.LOG_ROWS - 96 + int(node), m - node / 128) + twos * table[LN2_ROW, 0, 0])


@inline
def _erfc(t: float, table: Any) -> float:
    node = np.rint(32 * t) if t < 12 else 0.0
    return _exp(-t * t, table) * _taylor(table, E.ERFCX_ROWS + int(node), t - node / 32)


@kernel
def estimate(which: int, x: float, y: float, table: Any) -> float:
    size = abs(x)
    if which in (E.LOG, E.POWER):
        log = _log(x, table)
        return log if which == E.LOG else _exp(y * log, table)
    if which == E.EXP:
        return _exp(x, table)
    if which == E.ERF and size < 1 / 64:
        return x * _taylor(table, E.ERF_ROW, x * x)
    if which in (E.ERF, E.GELU):
        tail = _erfc(size if which == E.ERF else size * table[E.CONSTANTS, 0, 0], table)
        return math.copysign(1 - tail, x) if which == E.ERF else x * (tail / 2 if x < 0 else 1 - tail / 2)
    if which == E.TANH and size < 1 / 256:
        return x * (1 + x * x * (x * x * (2 / 15) - 1 / 3))  # the next term is below 2^−52
    if which == E.TANH:
        grown = _exp(2 * size, table)
        return math.copysign((grown - 1) / (grown + 1), x)
    if which == E.SIGMOID:
        return 1 / (1 + _exp(-x, table))
    return x / (1 + _exp(-x * (table[E.CONSTANTS, 1, 0] + table[E.CONSTANTS, 2, 0] * x * x), table))


@kernel
def estimate_each(which: int, xs: Any, table: Any) -> None:
    for i in range(xs.size):
        xs[i] = estimate(which, xs[i], 0.0, table)


@kernel
def decide(
    which: int, xs: Any, ys: Any, table: Any, row: Any, mode: int, seed: int, start: int, unsure: Any
) -> None:
    """As `estimates.decide`, for a narrow format."""
    rule, stream, values = rule_of(row), mix(seed), np.empty(xs.size)
    for i in range(xs.size):
        values[i] = estimate(which, xs[i], ys[i], table)
    for i in range(xs.size):
        key = mix(stream ^ (start + i))
        inner = round_double(values[i] * (1 - MARGIN), rule, mode, key)
        unsure[i] = inner != round_double(values[i] * (1 + MARGIN), rule, mode, key)
        xs[i] = xs[i] if unsure[i] else inner
