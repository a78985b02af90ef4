"""Sets of signs, as bit masks. Each rule returns every sign that its result can have."""

from collections.abc import Callable
from typing import Any

NEGATIVE, ZERO, POSITIVE = 1, 2, 4
NONPOSITIVE, NONZERO, NONNEGATIVE, ANY = 3, 5, 6, 7

RELATIONS = {NEGATIVE: "<", ZERO: "==", POSITIVE: ">", NONPOSITIVE: "<=", NONZERO: "!=", NONNEGATIVE: ">="}


def of(number: Any) -> int:
    return POSITIVE if number > 0 else NEGATIVE if number < 0 else ZERO


def within(signs: int, allowed: int) -> bool:
    return not signs & ~allowed


def _table(operation: Callable[[int, int], int]) -> list[list[int]]:
    """Two magnitudes of each sign show every way in which a sum can cancel."""
    samples = [[n for n in range(-2, 3) if of(n) & signs] for signs in range(8)]
    return [
        [sum({of(operation(a, b)) for a in left for b in right}) for right in samples] for left in samples
    ]


SUM = _table(lambda a, b: a + b)
PRODUCT = _table(lambda a, b: a * b)
MAXIMUM = _table(max)
NEGATED = PRODUCT[NEGATIVE]
SQUARED = [PRODUCT[signs][signs] & NONNEGATIVE for signs in range(8)]
