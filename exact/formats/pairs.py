"""Double-double arithmetic for kernels: a number is the sum of a pair of float64s.

A sum errs by under 2^−102 of its larger operand, and a product or quotient by under 2^−102 of itself.
"""

import math
from typing import Any, TypeAlias

import numpy as np

from exact.compiled import inline
from exact.formats.bits import fma
from exact.precision import working_precision

Pair: TypeAlias = tuple[float, float]

TERMS = 13
"""In each row of a table: the coefficients of one series, as pairs."""

LN2_ROW, EXP_ROWS = 0, 1
"""A table begins with ln 2, and then the series of exp at (j − 12)/32 for j up to 24."""


@inline
def two_sum(a: float, b: float) -> Pair:
    """The nearest float64 to a + b, and the exact remainder (Knuth)."""
    total = a + b
    b_part = total - a
    return total, (a - (total - b_part)) + (b - b_part)


@inline
def two_product(a: float, b: float) -> Pair:
    product = a * b
    return product, fma(a, b, -product)


@inline
def add(a: Pair, b: Pair) -> Pair:
    high, low = two_sum(a[0], b[0])
    return two_sum(high, low + (a[1] + b[1]))


@inline
def multiply(a: Pair, b: Pair) -> Pair:
    high, low = two_product(a[0], b[0])
    low += a[0] * b[1] + a[1] * b[0]
    return high + low, low - ((high + low) - high)


@inline
def times(a: Pair, power: float) -> Pair:
    """The exact product with a signed power of two."""
    return a[0] * power, a[1] * power


@inline
def divide(a: Pair, b: Pair) -> Pair:
    first = a[0] / b[0]
    return two_sum(first, add(a, multiply(b, (-first, 0.0)))[0] / b[0])


@inline
def entry(table: Any, row: int, n: int) -> Pair:
    return table[row, n, 0], table[row, n, 1]


@inline
def taylor(table: Any, row: int, h: Pair) -> Pair:
    """For |h| ≤ 2^−6. The terms from h⁷ on are so small that float64 serves for them."""
    tail = 0.0
    for n in range(TERMS - 1, 6, -1):
        tail = tail * h[0] + table[row, n, 0]
    total = tail, 0.0
    for n in range(6, -1, -1):
        total = add(multiply(total, h), entry(table, row, n))
    return total


@inline
def exp(z: Pair, table: Any) -> tuple[Pair, int]:
    """y and e, with exp(z) = y·2^e, to a relative error under (|z| + 4)·2^−101.

    The reduction by ln 2 moves the argument by under |z|·2^−101. The series' float64 terms lie below 2^−54,
    and each of its steps shrinks the earlier errors by 2^−6.
    """
    twos = np.rint(z[0] / table[LN2_ROW, 0, 0])
    rest = add(z, multiply(entry(table, LN2_ROW, 0), (-twos, 0.0)))
    node = np.rint(32 * rest[0])
    return taylor(table, EXP_ROWS + 12 + int(node), two_sum(rest[0] - node / 32, rest[1])), int(twos)


def table_of(more: Any = tuple) -> Any:
    """The rows that `exp` reads, and then those of `arb` balls that `more()` gives."""
    from flint import arb

    with working_precision(320):
        rows = [[arb(2).log()]]
        rows += [[arb(j / 32).exp() / math.factorial(n) for n in range(TERMS)] for j in range(-12, 13)]
        rows += more()
        pairs = [[(float(c), float(c - float(c))) for c in row] for row in rows]
    return np.array([row + [(0.0, 0.0)] * (TERMS - len(row)) for row in pairs])
