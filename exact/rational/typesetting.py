"""Exact numbers for people: format specifications and LaTeX. Nothing that is cut short looks exact."""

import re
from collections.abc import Callable
from decimal import ROUND_05UP, ROUND_DOWN, ROUND_HALF_EVEN, Context, Decimal, Inexact, localcontext
from fractions import Fraction
from itertools import islice
from typing import Any

import numpy as np

from exact.rational.text import fraction_text

SIDE, DIGITS, PARTS = 8, 6, 80
"""The most that is typeset: rows or columns, digits of a number, and parts of a SymPy expression."""


class Typeset:
    """Shows as a formula in a notebook, and answers `sympy.latex`."""

    def _latex(self, printer: Any = None) -> str:
        return array_latex(self)

    def _repr_latex_(self) -> str:
        return f"$\\displaystyle {self._latex()}$"


def formatted(value: Fraction, specification: str) -> str:
    """As for a float, with the digits rounded once from the exact value. With no type or precision, p/q."""
    places, kind = re.findall(r"(?:\.(\d+))?([eEfFgG%]?)$", specification)[0]
    if not places and not kind:
        return format(fraction_text(value), specification)
    precision, (above, below) = int(places or 6), map(Decimal, value.as_integer_ratio())
    # A last digit that is never 0 or 5, unless exact, leaves a second rounding as good as the first.
    near = Context(precision + 5 + max(above.adjusted() - below.adjusted(), 0), ROUND_05UP).divide(
        above, below
    )
    with localcontext(rounding=ROUND_HALF_EVEN):
        rounded = Decimal(format(near, f".{precision}{kind or 'g'}").replace("%", "e-2"))
        short = max(precision, len(rounded.as_tuple().digits)) <= 15 and abs(rounded.adjusted()) < 300
        return format(float(rounded) if short else rounded, specification)


def array_latex(values: Any) -> str:
    """A vector is a column. Of more than two axes, the first matrix is shown."""
    shape = tuple(values.shape)
    size = r" \times ".join(map(str, shape))
    if not all(isinstance(n, int) and n for n in shape) or (cell := _cell_writer(values)) is None:
        return rf"\left[\cdots\right]_{{{size}}}"
    if not shape:
        return cell(())
    down, across = map(_kept, (*shape, 1)[:2] if len(shape) < 3 else shape[-2:])

    def entry(i: int | None, j: int | None) -> str:
        if i is None or j is None:
            return r"\ddots" if i is j else r"\vdots" if i is None else r"\cdots"
        return cell((*[0] * (len(shape) - 2), i, j)[: len(shape)])

    rows = r" \\ ".join(" & ".join(entry(i, j) for j in across) for i in down)
    matrix = rf"\left[\begin{{matrix}}{rows}\end{{matrix}}\right]"
    if len(shape) > 2:
        return rf"\left[{matrix}, \ldots\right]_{{{size}}}"
    return f"{matrix}_{{{size}}}" if max(shape) > SIDE else matrix


def _kept(size: int) -> list[int | None]:
    return [*range(size)] if size <= SIDE else [0, 1, 2, None, size - 1]


def _cell_writer(values: Any) -> Callable[[tuple[int, ...]], str] | None:
    if isinstance(values, np.ndarray):
        return (lambda at: str(int(values[at]))) if values.dtype.kind in "biu" else None
    if hasattr(values, "refine"):
        return lambda at: _between(values.lower[at].item(), values.upper[at].item())
    if hasattr(values, "to_text"):
        return lambda at: _number(values[at].item())
    return (lambda at: _expression(values.entries[at])) if hasattr(values, "subs") else None


def _number(value: Fraction) -> str:
    """A short fraction, or else the leading digits: cut, so that each is true."""
    if max(abs(value.numerator), value.denominator) >= 10**DIGITS:
        return _digits(value, ROUND_DOWN, r"\ldots")
    sign = "-" * (value < 0)
    return (
        str(value)
        if value.denominator == 1
        else rf"{sign}\frac{{{abs(value.numerator)}}}{{{value.denominator}}}"
    )


def _digits(value: Fraction, rounding: str, tail: str = "") -> str:
    context = Context(DIGITS, rounding)
    digits, _, power = format(context.divide(*value.as_integer_ratio()), "g").partition("e")
    return digits + tail * bool(context.flags[Inexact]) + (rf" \cdot 10^{{{int(power)}}}" if power else "")


def _between(lower: Fraction, upper: Fraction) -> str:
    if (shared := _digits(lower, ROUND_HALF_EVEN)) == _digits(upper, ROUND_HALF_EVEN):
        return rf"{{\approx}}{{{shared}}}"
    return rf"\left[{_digits(lower, 'ROUND_FLOOR')}, {_digits(upper, 'ROUND_CEILING')}\right]"


def _expression(value: Any) -> str:
    import sympy

    if value.is_Rational:
        return _number(Fraction(value.p, value.q))
    is_long = any(True for _ in islice(sympy.preorder_traversal(value), PARTS, None))
    return r"\left(\cdots\right)" if is_long else str(sympy.latex(value))
