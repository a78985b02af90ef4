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

from exact.errors import UndecidedError
from exact.floats import approx_float64, estimates
from exact.floats.elementwise import broadcast, compute, flat_copies
from exact.floats.inputs import salted
from exact.formats import Format, round_floats, round_scaled, widen
from exact.formats.pairs import TERMS, table_of
from exact.formats.rounding import mode_of, pack
from exact.formats.rule import is_narrow, row_of
from exact.functions import FUNCTIONS, ScalarFunction
from exact.functions.record import LIBM, LIBM_UNDERFLOW
from exact.precision import working_precision
from exact.rational import array
from exact.threads import spans, spread

_COMPILED = ("exp", "log", "erf", "tanh", "sigmoid", "gelu", "gelu_tanh")
"""The functions that have a kernel, in the order of their numbers in `estimates`."""
FAR = 1100
"""2^±FAR is outside every format's range."""


def apply(
    function: ScalarFunction, x: NDArray[Any], format: Format, rounding: str, seed: int
) -> NDArray[Any]:
    if function.name == "sqrt":
        return compute("sqrt", x, x, format, rounding, seed)
    if function.name in _COMPILED:
        return _round(_COMPILED.index(function.name), x, x, format, rounding, seed)
    return _from_record(function, x, format, rounding, salted(seed, rounding, x))


def estimated(function: str, x: NDArray[np.float64]) -> tuple[NDArray[np.float64], float]:
    """A function with a kernel, in float64 or else NaN, and its relative error. exp stops at e^±700."""
    which, values = _COMPILED.index(function), np.array(x, order="C")
    table = _table(which in (estimates.ERF, estimates.GELU))
    if which == estimates.EXP:
        approx_float64.exp_each(values.reshape(-1), table)
        return values, approx_float64.EXP_MARGIN
    approx_float64.estimate_each(which, values.reshape(-1), table)
    return values, approx_float64.MARGIN


@np.errstate(all="ignore")
def _from_record(
    function: ScalarFunction, x: NDArray[Any], format: Format, rounding: str, seed: int
) -> NDArray[Any]:
    """The record's float64 form settles an element if all within its margin rounds alike."""
    xs = x.astype(np.float64).ravel()
    estimate = function.float64(xs)
    corner = np.isinf(xs) | (xs == 0) | (xs == function.domain.lower) | (xs == function.domain.upper)
    exact = np.isnan(estimate) | corner & (estimate == np.floor(estimate)) | bool(function.whole)
    margin = np.where(exact, 0, 2 * LIBM)
    inner, outer = (
        widen(round_floats(estimate * (1 + side * margin), format, rounding, seed)).astype(np.float64)
        for side in (-1, 1)
    )
    ordinary = (np.abs(estimate) > LIBM_UNDERFLOW) & (np.abs(estimate) < 1 / LIBM_UNDERFLOW)
    if (unsure := ~exact & ~(ordinary & (inner == outer))).any():
        distinct, back = np.unique(xs[unsure], return_inverse=True)
        parts = np.array([_value(function, item) for item in distinct.tolist()])[back]
        inner[unsure] = round_scaled(parts[:, 0], parts[:, 1], format, rounding, seed)
    return pack(inner.reshape(x.shape), format)


def _value(function: ScalarFunction, x: float) -> tuple[int, int]:
    def evaluate() -> arb:
        y, values = function.ball(arb(x)), function.values
        if abs(y) < arb(2) ** -FAR and not y.is_zero():  # float64's zero has the sign that the ball may lack
            return arb(3) ** -FAR * math.copysign(1, function.float64(np.array(x)).item())
        if abs(y) > arb(2) ** FAR:
            return arb(3) ** FAR * y.sgn()
        for end, inward in () if values.closed else ((values.lower, 1), (values.upper, -1)):
            if 0 < abs(end) < math.inf and abs(y - end) < abs(end) * 2.0**-70:  # it never gets there
                return end + inward * abs(end) * arb(2) ** -70 / 3
        return y

    return _to_odd(evaluate)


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
        return _value(FUNCTIONS[_COMPILED[which]], x)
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
            if value.is_zero():
                return 0, 0
            if not value.is_finite():
                continue
            mantissa, exponent = map(int, value.mid().man_exp())
            exponent += mantissa.bit_length() - 62
            whole = (abs(value) * arb(2) ** -exponent).floor().unique_fmpz()
        if whole is not None and int(whole).bit_length() == 62:
            significand = int(whole) | (not value.is_exact() or mantissa.bit_length() > 62)
            return significand * (1 if mantissa > 0 else -1), min(max(exponent, -2 * FAR), 2 * FAR)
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
