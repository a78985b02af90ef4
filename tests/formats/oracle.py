"""Rounding by the definition, in Fractions, and MPFR as a second opinion. Neither uses the library's rule."""

import math
from fractions import Fraction

import gmpy2
import numpy as np
from hypothesis import strategies as st

from exact.formats import FORMATS, Format

MODES = ("nearest-even", "nearest-away", "toward-zero", "up", "down", "odd")
MPFR_MODES = {
    "nearest-even": gmpy2.RoundToNearest,
    "toward-zero": gmpy2.RoundToZero,
    "up": gmpy2.RoundUp,
    "down": gmpy2.RoundDown,
}
UNUSUAL = (
    "float32+ftz",
    "bfloat16+ftz",
    "float16+saturate",
    "float8_e4m3fn+saturate",
    "e5m7",
    "e6m25",
    "e8m40",
)
WIDE = ("float64", "float64+ftz", "e11m7", "e8m52", "e11m51", "p5emin3emax9")

formats = st.sampled_from([*FORMATS, *UNUSUAL, *WIDE]).map(Format.of)


def rounded(value, format, mode="nearest-even"):
    """A Fraction, or a float (which may be −0, infinite or NaN), as a float of the format."""
    if value != value:
        return math.nan
    negative = value < 0 or (isinstance(value, float) and math.copysign(1, value) < 0)
    beyond = {"infinity": math.inf, "nan": math.nan, "saturate": format.largest}[format.overflow]
    if value in (math.inf, -math.inf):
        return -beyond if negative else beyond
    size, outward = abs(Fraction(value)), mode == ("down" if negative else "up")
    if size:
        exponent = size.numerator.bit_length() - size.denominator.bit_length()
        exponent -= size < Fraction(2) ** exponent
        unit = Fraction(2) ** (
            (max(exponent, format.emin) if format.subnormals else exponent) - format.precision + 1
        )
        whole, rest = divmod(size, unit)
        if mode == "nearest-even":
            whole = round(size / unit)
        elif mode == "nearest-away":
            whole += 2 * rest >= unit
        elif rest:
            whole = whole | 1 if mode == "odd" else whole + outward
        size = whole * unit
    if size > format.largest:
        size = beyond if outward or mode.startswith("nearest") else format.largest
    elif not format.subnormals and size < Fraction(2) ** format.emin:
        size = 0
    return -float(size) if negative and (size or format.signed_zero) else float(size)


def context(format, mode):
    """For formats with IEEE 754's rules."""
    return gmpy2.context(
        precision=format.precision,
        emin=format.emin - format.precision + 2,
        emax=format.emax + 1,
        subnormalize=True,
        round=MPFR_MODES[mode],
    )


def assert_same(got, expected, note=""):
    """Bit for bit, with NaNs as one class."""
    with np.errstate(invalid="ignore"):
        got, expected = np.asarray(got).astype(np.float64), np.asarray(expected).astype(np.float64)
    assert got.shape == expected.shape, note
    wrong = (got.view(np.int64) != expected.view(np.int64)) & ~(np.isnan(got) & np.isnan(expected))
    at = np.unravel_index(wrong.argmax(), wrong.shape) if wrong.any() else None
    assert at is None, f"{note}: {wrong.sum()} differ; at {at}, {got[at].hex()} for {expected[at].hex()}"


def corner_floats(rng, format, shape, around=None):
    """float64 values near 2^around (or near a corner of the format), with ties, zeros and special values."""
    low, high = format.emin - format.precision, format.emax
    if around is None:
        around = rng.choice([0, low, format.emin, high, low // 2, format.emin // 2, high // 2])
    spread = rng.choice([1, 3, format.precision, 3 * format.precision])
    bits = rng.integers(1, rng.choice([3, min(format.precision + 2, 53), 53]), shape, endpoint=True)
    whole = np.where(rng.random(shape) < 0.2, (1 << bits) - 1, rng.integers(0, 1 << bits) | 1 << bits - 1 | 1)
    with np.errstate(over="ignore"):
        values = np.ldexp(
            whole * rng.choice([-1.0, 1.0], shape), around + 1 - bits + rng.integers(-spread, 2, shape)
        )
    specials = [0.0, -0.0] + [math.inf, -math.inf, *[math.nan] * format.has_nan] * (rng.random() < 0.2)
    return np.where(rng.random(shape) < 0.08, rng.choice(specials, shape), values)
