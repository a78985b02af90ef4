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
    if len(word) > MOST_BITS:
        raise LimitError(f"{_shown(word)} has over {MOST_BITS:,} characters; round it first")
    whole_number = int if len(word) < 600 else fmpz
    if found := _DECIMAL.fullmatch(word):
        sign, whole, part, exponent = found.groups("")
        above, base, places = whole_number(whole + part), 10, len(part)
    elif found := _HEX.fullmatch(word):
        sign, whole, part, exponent = found.groups("")
        above, base, places = int(whole + part, 16), 2, 4 * len(part)
    elif found := _RATIO.fullmatch(word):
        sign, above, below = found[1], whole_number(found[2]), whole_number(found[3])
        if not below:
            raise ExactError(f"{_shown(word)} divides by zero; give a finite number")
        return fmpq(-above if sign == "-" else above, below)
    else:
        raise ExactError(f"{_shown(word)} is not a finite number; write it like 0.25, 2.5e-1, 1/4 or 0x1p-2")
    power = whole_number(exponent.lstrip("+")) if exponent else 0
    if abs(power) > MOST_EXPONENT:
        raise LimitError(
            f"{_shown(word)} has an exponent past the limit of ±{MOST_EXPONENT:,}; rescale the data"
        )
    above, power = -above if sign == "-" else above, int(power) - places
    return fmpq(above, base**-power) if power < 0 else fmpq(above * base**power)


def _shown(word: str) -> str:
    return repr(word if len(word) <= 40 else word[:37] + "...")


def to_fraction(cell: fmpq) -> Fraction:
    return Fraction(int(cell.p), int(cell.q))


def fraction_text(value: Fraction | int) -> str:
    """`p/q`, or `p` for an integer."""
    return str(fmpq(value.numerator, value.denominator))
