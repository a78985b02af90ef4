"""Numbers as views show them. Nothing that was shortened or enclosed looks exact.

0.125, 1/3        the value itself
0.12345678…       an exact value's leading digits: cut, not rounded, so each one is true
≈0.73105858       an enclosure, both of whose ends round to this
[-1e-30, 2e-30]   an enclosure too wide for that, rounded outward
"""

import math
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

DIGITS, ENTRIES = 17, 24


def number(value: Any, digits: int = DIGITS) -> str:
    """A decimal where a short one is exact, or else a short fraction, or else the leading digits."""
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    exact = _fraction(value)
    if exact.denominator == 1 and abs(exact) < 10 ** (digits + 7):
        return str(exact.numerator)
    whole, exponent, is_exact = _decimal(exact, digits + 3, math.trunc)
    if is_exact:
        return _write(whole, exponent, trim=True)
    if (ratio := _ratio(exact, min(digits, 13))) is not None:
        return ratio
    return _write(*_decimal(exact, digits, math.trunc)[:2], tail="…")


def fraction(value: int | Fraction, digits: int = DIGITS) -> str:
    """p/q where that is short, and `number` otherwise."""
    return _ratio(_fraction(value), digits + 7) or number(value, digits)


def interval(lower: int | Fraction, upper: int | Fraction, digits: int = DIGITS) -> str:
    """An enclosure, to as many digits as it settles."""
    low, high = _fraction(lower), _fraction(upper)
    for places in range(digits, min(digits, 3) - 1, -1):
        if (shared := _decimal(low, places, round)[:2]) == _decimal(high, places, round)[:2]:
            return "≈" + _write(*shared)
    ends = _decimal(low, 3, math.floor), _decimal(high, 3, math.ceil)
    return "[{}, {}]".format(*(_write(whole, exponent, trim=True) for whole, exponent, _ in ends))


def cells(values: Any, digits: int = DIGITS) -> list[str]:
    """The text of each element of an exact array, an enclosure or a NumPy array, in row-major order."""
    if isinstance(values, np.ndarray | np.generic):
        exact = values.dtype.kind in "biuO"
        return [number(v, digits) if exact else floating(v) for v in np.ravel(values)]
    if hasattr(values, "lower"):
        ends = (end.arrange(np.ravel).tolist() for end in (values.lower, values.upper))
        return [interval(low, high, digits) for low, high in zip(*ends, strict=True)]
    return [number(v, digits) for v in values.arrange(np.ravel).tolist()]


def single(value: Any, plain: Callable[[Any], str] = number) -> str:
    """A Fraction, or an array or an enclosure of one number."""
    return plain(value) if isinstance(value, int | Fraction) else cells(value)[0]


def listing(value: Any) -> str:
    """A number, an array, or a mapping or a tuple of them, on one line. A large array is cut short."""
    if isinstance(value, Mapping):
        return "; ".join(f"{name} = {listing(part)}" for name, part in value.items())
    if isinstance(value, tuple):
        return "[" + ", ".join(map(listing, value)) + "]"
    if not hasattr(value, "shape"):
        return number(value) if isinstance(value, int | Fraction) else str(value)
    if (size := math.prod(value.shape)) <= ENTRIES:
        return str(np.array(cells(value), object).reshape(value.shape).tolist()).replace("'", "")
    first = ", ".join(cells(value.reshape(-1)[:ENTRIES]))
    return f"{first}, … ({size:,} in all, shape {shape(value.shape)}; saved JSON has them whole)"


def floating(value: Any) -> str:
    """Text that names this float among those of its NumPy type; other types are written as float64."""
    return str(value) if isinstance(value, np.floating) else repr(float(value))


def hex_float(value: Any) -> str:
    """A float's bits, as in 0x1.8p-2."""
    significand, p, exponent = float(value).hex().partition("p")
    return significand.rstrip("0").removesuffix(".") + p + exponent if p else significand


def measure(value: int | float | Fraction, digits: int = 3, signed: bool = False) -> str:
    """A statistic, rounded for reading: 2.8, 1,840, 7.22e-16. Only zero is shown as 0."""
    if not isinstance(value, int | Fraction) and not math.isfinite(value):
        return format(float(value), "+" if signed and value > 0 else "")
    exact = _fraction(value)
    sign = "+" if signed and exact > 0 else ""
    if abs(exact) < 10**7 and (exact.denominator == 1 or abs(exact) >= 10 ** (digits - 1)):
        return f"{sign}{round(exact):,}"
    whole, exponent, _ = _decimal(exact, digits, round)
    return sign + _write(whole, exponent, trim=True, plain_below=7)


def outward(value: float, settle: Callable[[Fraction], int], digits: int = 3) -> str:
    """A bound, shortened by `math.ceil` or `math.floor` so that it stays one."""
    if not math.isfinite(value):
        return str(value)
    return _write(*_decimal(Fraction(value), digits, settle)[:2], trim=True, plain_below=7)


def count(n: int, noun: str, plural: str = "") -> str:
    """1 output; 1,024 outputs."""
    return f"{n:,} {noun if n == 1 else plural or noun + 's'}"


def selection(which: str, shown: int, total: int) -> str:
    """A table's caption, such as "The first 20 of 300."; or nothing, if no row is left out."""
    return f"The {which} {shown} of {total:,}." if total > shown else ""


def share(part: float, whole: float = 1) -> str:
    """A percentage that reads 0% only for none and 100% only for all."""
    if part == 0 or whole == 0:
        return "0%"
    percent = f"{100 * part / whole:.1f}".removesuffix(".0")
    if percent == "0":
        return "<0.1%"
    return ">99.9%" if percent == "100" and part < whole else f"{percent}%"


def shape(sizes: Sequence[object]) -> str:
    """24×12. A size that is left open is a question mark."""
    return "×".join("?" if size is None else str(size) for size in sizes) or "scalar"


def _fraction(value: Any) -> Fraction:
    if isinstance(value, Fraction):
        return value
    return Fraction(int(value) if isinstance(value, int | np.integer | np.bool_) else float(value))


def _ratio(value: Fraction, width: int) -> str | None:
    small = max(abs(value.numerator), value.denominator) < 10**width
    return str(value) if small and len(str(value)) <= width else None


def _decimal(value: Fraction, digits: int, settle: Callable[[Fraction], int]) -> tuple[int, int, bool]:
    """(whole, exponent, is_exact), where whole·10^exponent is the value settled to that many digits."""
    if not value:
        return 0, 0, True
    p, q = abs(value.numerator), value.denominator
    # Bit lengths give log10 to within one, so this quotient has more digits than are kept.
    exponent = math.floor((p.bit_length() - q.bit_length()) * math.log10(2)) - digits - 2
    quotient, rest = divmod(p * 10 ** max(-exponent, 0), q * 10 ** max(exponent, 0))
    extra = len(str(quotient)) - digits
    # Any remainder acts as half a unit of a dropped digit: it breaks ties and crosses no boundary.
    scaled = Fraction(2 * quotient + bool(rest), 2 * 10**extra) * (1 if value > 0 else -1)
    whole = settle(scaled)
    if abs(whole) == 10**digits:
        return whole // 10, exponent + extra + 1, False
    return whole, exponent + extra, whole == scaled


def _write(whole: int, exponent: int, trim: bool = False, tail: str = "", plain_below: int = 21) -> str:
    """whole·10^exponent. Unless `trim` says that trailing zeros mean nothing, no zero is added or dropped."""
    if not whole:
        return "0"
    sign, text = "-" * (whole < 0), str(abs(whole))
    point = len(text) + exponent
    if trim:
        text = text.rstrip("0").ljust(point if point <= plain_below else 0, "0")
    if -4 < point <= 0:
        return f"{sign}0.{'0' * -point}{text}{tail}"
    if 0 < point <= min(len(text) - bool(tail), plain_below):
        return f"{sign}{text[:point]}.{text[point:]}".removesuffix(".") + tail
    return f"{sign}{text[0]}.{text[1:]}".removesuffix(".") + f"{tail}e{point - 1:+03d}"
