"""Numbers as text, both ways, exactly and at any size up to the limit.

FLINT converts the digits: Python refuses integers of over 4,300 of them.
"""

import re
from fractions import Fraction

from flint import fmpq, fmpz

from exact.errors import ExactError, LimitError
from exact.rational.limits import MOST_BITS

_DECIMAL = re.compile(r"([+-]?)(?=\.?\d)(\d*)(?:\.(\d*))?(?:e([+-]?\d+))?", re.ASCII | re.IGNORECASE)
_HEX = re.compile(
    r"([+-]?)0x(?=\.?[\da-f])([\da-f]*)(?:\.([\da-f]*))?(?:p([+-]?\d+))?", re.ASCII | re.IGNORECASE
)
_RATIO = re.compile(r"([+-]?)(\d+)\s*/\s*(\d+)", re.ASCII)

MOST_EXPONENT = 100_000


def parse(text: str) -> Fraction:
    """The written value of a decimal, a fraction `p/q` or a hex float."""
    return to_fraction(parse_cell(text))


def parse_cell(text: str) -> fmpq:
    word = text.strip().replace("−", "-")
    shown = repr(word if len(word) <= 40 else word[:37] + "...")
    if len(word) > MOST_BITS:
        raise LimitError(f"{shown} has over {MOST_BITS:,} characters; round it first")
    if found := _DECIMAL.fullmatch(word):
        sign, whole, part, exponent = found.groups("")
        value = fmpz(whole + part) * fmpq(10) ** (_exponent(exponent, shown) - len(part))
    elif found := _RATIO.fullmatch(word):
        sign, above, below = found.groups()
        if not fmpz(below):
            raise ExactError(f"{shown} divides by zero; give a finite number")
        value = fmpq(fmpz(above), fmpz(below))
    elif found := _HEX.fullmatch(word):
        sign, whole, part, exponent = found.groups("")
        value = int(whole + part, 16) * fmpq(2) ** (_exponent(exponent, shown) - 4 * len(part))
    else:
        raise ExactError(f"{shown} is not a finite number; write it like 0.25, 2.5e-1, 1/4 or 0x1p-2")
    return -value if sign == "-" else value


def _exponent(digits: str, shown: str) -> int:
    exponent = fmpz(digits.lstrip("+") or 0)
    if abs(exponent) > MOST_EXPONENT:
        raise LimitError(f"{shown} has an exponent past the limit of ±{MOST_EXPONENT:,}; rescale the data")
    return int(exponent)


def to_fraction(cell: fmpq) -> Fraction:
    return Fraction(int(cell.p), int(cell.q))


def fraction_text(value: Fraction | int) -> str:
    """`p/q`, or `p` for an integer."""
    return str(fmpq(value.numerator, value.denominator))
