"""Irrational functions and powers, correctly rounded in every mode, with IEEE 754's special values.

Estimates with a margin, in float64 and then in pairs of them, settle nearly every element. Balls from `arb`
settle the rest.
"""

import math
from collections.abc import Callable
from fractions import Fraction
from functools import cache
from typing import Any

import numpy as np
from flint import arb
from numpy.typing import NDArray

from exact.arithmetic import Function
from exact.errors import ExactError, UndecidedError
from exact.floats import approx_float64, estimates
from exact.floats.elementwise import broadcast, compute, flat_copies
from exact.floats.inputs import salted
from exact.formats import Format, round_scaled
from exact.formats.pairs import TERMS, table_of
from exact.formats.rounding import mode_of, pack
from exact.formats.rule import is_narrow, row_of
from exact.precision import working_precision
from exact.rational import array
from exact.rational.functions import ball
from exact.threads import spans, spread

_FUNCTIONS: tuple[Function, ...] = ("exp", "log", "erf", "tanh", "sigmoid", "gelu", "gelu_tanh")
"""In the order of their numbers in `estimates`."""


def apply(function: Function, x: NDArray[Any], format: Format, rounding: str, seed: int) -> NDArray[Any]:
    if function == "sqrt":
        return compute("sqrt", x, x, format, rounding, seed)
    if function not in _FUNCTIONS:
        raise ExactError(f"function is {function!r:.80}; choose from: sqrt, {', '.join(_FUNCTIONS)}")
    return _round(_FUNCTIONS.index(function), x, x, format, rounding, seed)


def power(
    base: NDArray[Any], exponent: NDArray[Any], format: Format, rounding: str, seed: int
) -> NDArray[Any]:
    if exponent.ndim <= base.ndim and exponent.size == 1 and exponent.item() == 2:
        return compute("multiply", base, base, format, rounding, seed)
    return _round(estimates.POWER, base, exponent, format, rounding, seed)


def _round(
    which: int, x: NDArray[Any], y: NDArray[Any], format: Format, rounding: str, seed: int
) -> NDArray[Any]:
    shape, seed, mode = broadcast(x, y), salted(seed, rounding, x, y), mode_of(rounding)
    (xs, ys), table = flat_copies(x, y), _table(which in (estimates.ERF, estimates.GELU))
    row, unsure = row_of(format), np.ones(xs.size, bool)

    def work(s: slice) -> None:
        arguments = which, xs[s], ys[s], table, row, mode, seed, s.start, unsure[s]
        if format.precision <= 32 and is_narrow(format):
            approx_float64.decide(*arguments)
        if unsure[s].any():
            estimates.decide(*arguments)

    spread(work, spans(xs.size, 1 << 15))
    if unsure.any():
        pairs, back = np.unique(np.stack([xs[unsure], ys[unsure]], axis=1), axis=0, return_inverse=True)
        parts = np.array([_settle(which, a, b) for a, b in pairs.tolist()])[back.ravel()]
        xs[unsure] = round_scaled(parts[:, 0], parts[:, 1], format, rounding, seed)
    return pack(xs.reshape(shape), format)


def _settle(which: int, x: float, y: float) -> tuple[int, int]:
    """The result to 62 bits, rounded to odd. An irrational one is strictly between two such numbers."""
    if which != estimates.POWER:
        return _to_odd(lambda: ball(_FUNCTIONS[which], arb(x)))
    if (rational := _rational_power(Fraction(x), Fraction(y))) is not None:
        significand, exponent = array(rational).scaled()
        return int(significand), int(exponent)
    return _to_odd(lambda: arb(abs(x)) ** arb(y) * (-1 if x < 0 and y % 2 else 1))


def _rational_power(x: Fraction, y: Fraction) -> Fraction | None:
    """None if it is irrational, or has far more than 62 bits or lies far outside every format's range."""
    while y.denominator > 1:
        root = Fraction(math.isqrt(x.numerator), math.isqrt(x.denominator))
        if root * root != x:
            return None
        x, y = root, 2 * y
    return x ** int(y) if abs(y) <= 1200 else None


def _to_odd(evaluate: Callable[[], arb]) -> tuple[int, int]:
    for bits in (128, 512, 4096, 32768):
        with working_precision(bits):
            value = evaluate()
            mantissa, exponent = map(int, value.mid().man_exp())
            exponent += mantissa.bit_length() - 62
            whole = (abs(value) * arb(2) ** -exponent).floor().unique_fmpz()
        if whole is not None and int(whole).bit_length() == 62:
            return (int(whole) | 1) * (1 if mantissa > 0 else -1), exponent
    raise UndecidedError(f"a function's value, {value}, is too near a rounding boundary; use another format")


@cache
def _table(with_erfc: bool) -> NDArray[np.float64]:
    """The rows that `estimates` describes, each coefficient as a pair of float64s."""
    return np.asarray(table_of(lambda: _rows(with_erfc)))


def _rows(with_erfc: bool) -> list[list[arb]]:
    terms = range(TERMS)
    slope, erf_slope = (8 / arb.pi()).sqrt(), 2 / arb.pi().sqrt()
    rows = [[arb(0.5).sqrt(), slope, slope * 44715 / 1000000]]
    rows.append([erf_slope * (-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in terms])
    for x in (arb(j / 128) for j in range(96, 193)):
        rows.append([x.log(), *(-((-1 / x) ** n) / n for n in terms[1:])])
    for x in (arb(j / 32) for j in range(908 * with_erfc)):
        row = [(x * x).exp() * x.erfc()]
        row.append(2 * x * row[0] - erf_slope)  # f′ = 2·x·f − 2/√π
        for n in terms[2:]:
            row.append(2 * (x * row[-1] + row[-2]) / n)
        rows.append(row)
    return rows
