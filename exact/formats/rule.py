"""The one rounding rule, for kernels: cut the value at the format's last place, then `_threshold` decides.

`round_parts` takes any value to any format. `round_double` does the same without branches, so that loops
vectorise, for a float64 and a format that `is_narrow`. Both return the rounded value as a float64.
"""

import math
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from exact.compiled import inline, kernel
from exact.formats.bits import bits_of, exponent_of, leading_zeros, two_to, where
from exact.formats.format import Format

NEAREST_EVEN, NEAREST_AWAY, TOWARD_ZERO, UP, DOWN, ODD, STOCHASTIC = range(7)
"""Positions in `exact.formats.ROUNDINGS`."""

Rule: TypeAlias = tuple[int, int, float, float, float, float]
"""Precision; the exponent below which spacing stops shrinking; the least magnitude that is not flushed; the
largest; what overflow gives; and the zero that is added to a result (−0 keeps its sign, +0 drops it)."""

_BELOW_HALF = 0.5 - 2.0**-54


def is_narrow(format: Format) -> bool:
    """Leaves float64 two spare bits, and room for the product of two values and for its rounding error."""
    return format.precision <= 51 and -400 <= format.emin <= 0 <= format.emax <= 400


@lru_cache(maxsize=256)
def row_of(format: Format) -> NDArray[np.float64]:
    """A format as kernels receive it."""
    beyond = {"infinity": math.inf, "nan": math.nan, "saturate": format.largest}[format.overflow]
    # With flushing, the binade below 2^emin keeps full precision, and whatever stays in it is dropped.
    floor, least = (format.emin, 0.0) if format.subnormals else (format.emin - 1, format.smallest)
    return np.array(
        [format.precision, floor, least, format.largest, beyond, -0.0 if format.signed_zero else 0.0]
    )


@inline
def rule_of(row: Any) -> Rule:
    return int(row[0]), int(row[1]), row[2], row[3], row[4], row[5]


@inline
def _threshold(mode: int, negative: bool, odd: bool) -> Any:
    """A magnitude goes up when the part cut off, in units of the last place, exceeds this."""
    if mode == NEAREST_EVEN:
        return where(odd, _BELOW_HALF, 0.5)
    away = where(negative, mode == DOWN, mode == UP) | where(odd, False, mode == ODD)
    return where(away, 0.0, _BELOW_HALF if (mode == NEAREST_AWAY) | (mode == STOCHASTIC) else 1.0)


@inline
def _goes_up(mode: int, negative: bool, odd: bool, part: float, key: int) -> Any:
    if mode == STOCHASTIC:
        return part > (key & (2**52 - 1)) * 2.0**-52
    return part > _threshold(mode, negative, odd)


@inline
def _finish(size: float, sign: float, rule: Rule, mode: int) -> float:
    """Range and sign, for a magnitude that was rounded as if there were no greatest exponent."""
    _, _, least, largest, beyond, zero = rule
    passes = (_threshold(mode, sign < 0, True) < 1) | (abs(sign) == math.inf)
    size = where(size > largest, where(passes, beyond, largest), size)
    signed: float = np.copysign(where(size < least, 0.0, size), sign)
    return signed + zero


@inline
def round_double(x: float, rule: Rule, mode: int, key: int) -> float:
    """`key` is the random word of a stochastic rounding. For one key, the result is monotone in x."""
    place = min(max(exponent_of(x), rule[1]), 1000) - rule[0] + 1
    scaled = abs(x) * two_to(-place)
    if mode == NEAREST_EVEN:
        whole = np.rint(scaled)
    else:
        whole = np.floor(scaled)
        odd = np.floor(whole * 0.5) * 2 != whole
        whole += where(_goes_up(mode, x < 0, odd, scaled - whole, key), 1.0, 0.0)
    return _finish(whole * two_to(place), x, rule, mode)


@kernel
def round_parts(significand: int, exponent: int, rule: Rule, mode: int, key: int) -> float:
    """significand·2^exponent, where 2^61 ≤ |significand| < 2^62 and its last bit is sticky."""
    size, sign = abs(significand), where(significand < 0, -1.0, 1.0)
    exponent = min(max(exponent, -4000), 4000)
    place = max(exponent + 61, rule[1]) - rule[0] + 1
    cut = min(place - exponent, 62)
    whole = size >> cut
    rest = size - (whole << cut)
    rest = where(rest < 2**53, rest, (rest | ((rest & 511) + 511)) & ~511)  # to odd, so a float64 holds it
    part = rest * two_to(max(exponent - place, -200))
    whole += _goes_up(mode, significand < 0, whole & 1 == 1, part, key)
    place = min(place, 1100)
    return _finish(whole * two_to(place >> 1) * two_to(place - (place >> 1)), sign, rule, mode)


@inline
def parts_of(x: float) -> tuple[int, int]:
    """A finite non-zero float64 as `round_parts` takes it."""
    exponent = exponent_of(x)
    size = (bits_of(x) & (2**52 - 1)) | (2**52 if exponent > -1023 else 0)
    shift = leading_zeros(size) - 2
    return -(size << shift) if x < 0 else size << shift, max(exponent, -1022) - 52 - shift


@kernel
def round_any(x: float, rule: Rule, mode: int, key: int) -> float:
    """`round_double` for every format."""
    if x == 0 or not math.isfinite(x):
        return _finish(abs(x), x, rule, mode)
    significand, exponent = parts_of(x)
    return round_parts(significand, exponent, rule, mode, key)
