"""The loops behind an order study. They propose trees; every result that is reported is the engine's.

A set of terms is a bit mask. choice[S, state] says how S reaches that state: as (S − A) + A, written
A·2^16 + (the state of A)·2^8 + (the state of S − A). Bit i of `fusing` is set if term i, the product
x[i]·w[i], enters its addition unrounded; where two such meet, that is A.
"""

import math
from typing import Any

import numpy as np

from exact.compiled import inline, kernel
from exact.floats.scalars import fused
from exact.formats.pairs import two_sum
from exact.formats.rule import NEAREST_EVEN, rule_of

LEAST, GREATEST, NAN = range(3)


@inline
def _is_fused(subset: int, fusing: int) -> bool:
    return subset & (subset - 1) == 0 and subset & fusing != 0


@inline
def _packed(part: int, state: int, other: int) -> int:
    return part << 16 | state << 8 | other


@inline
def _split(plain: Any, whole: int, part: int, side: int) -> Any:
    # Unsigned, so that no index wraps round.
    return plain[np.uint64(2 * part + side)] + plain[np.uint64(2 * (whole ^ part) + side)]


@inline
def _lesser(a: Any, b: Any) -> Any:
    return a if a < b else b


@inline
def _screen(plain: Any, whole: int, others: int, side: int) -> int:
    """The split with the least float64 sum, or 0. This is the loop that takes the time.

    It takes four splits at a time, since each comparison with the least so far waits for the last.
    """
    a = others & -others
    b = (others ^ a) & -(others ^ a)
    least, best, part = math.inf, 0, (rest := others ^ a ^ b)
    while True:
        first = _lesser(_split(plain, whole, part, side), _split(plain, whole, part | a, side))
        second = _lesser(_split(plain, whole, part | b, side), _split(plain, whole, part | a | b, side))
        total = _lesser(first, second)
        least, best = _lesser(total, least), part if total < least else best
        if not part:
            break
        part = (part - 1) & rest
    for part in (best | a | b, best | b, best | a, best):
        if _split(plain, whole, part, side) == least < math.inf:
            return part
    return 0


@kernel
def monotone(x: Any, w: Any, fusing: int, row: Any, mode: int, ends: Any, choice: Any) -> bool:
    """Fills ends[LEAST or GREATEST, S], passing over NaN. False if an overflow to NaN broke monotonicity.

    fl(a + b) never falls as a or b rises, so a split's extremes come from its parts' extremes. −∞ + ∞ is the
    exception: if the least a is −∞ and every b is ∞, then ∞ is the only number, and the greatest a gives it.
    """
    rule, n, sound, special = rule_of(row), len(x), True, False
    # To nearest, a sum may go by way of float64 if 53 ≥ 2p + 2 (Figueroa), so float64 sums rank the splits.
    ranked = mode == NEAREST_EVEN and (rule[0] <= 25 or rule[0] == 53)
    plain = np.full(2 << n, math.inf)  # each subset's least and −greatest; ∞ leaves out fused products
    for i in range(n):
        ends[0, 1 << i] = ends[1, 1 << i] = value = fused(x[i], w[i], 0.0, rule, mode, 0)
        choice[1 << i, NAN] = math.isnan(value)
        special |= not math.isfinite(value)
        if not fusing >> i & 1:
            plain[2 << i], plain[(2 << i) + 1] = value, -value
    for whole in range(3, 1 << n):
        others = whole & (whole - 1)
        if not others:
            continue
        for side in range(2):
            pick = _screen(plain, whole, others, side) if ranked and not special else 0
            sign = 1.0 - 2 * side
            best, high, low, part = math.nan, math.nan, math.nan, pick or others
            while part:
                a, b, state = ends[side, part], ends[side, whole ^ part], side
                # high + low is the least unrounded sum so far, so only a sum below it needs rounding.
                if not sign * (a + b) > high and not (
                    _is_fused(part, fusing) or _is_fused(whole ^ part, fusing)
                ):
                    if math.isnan(a + b):
                        a, b, state = ends[1 - side, part], ends[1 - side, whole ^ part], 1 - side
                    total, rest = two_sum(sign * a, sign * b)
                    rest = 0.0 if math.isinf(a) or math.isinf(b) else rest
                    if not (math.isnan(total) or total > high or (total == high and rest >= low)):
                        high, low, value = total, rest, fused(a, 1.0, b, rule, mode, 0)
                        sound &= not math.isnan(value)
                        if not sign * value >= sign * best and not math.isnan(value):
                            best, choice[whole, side] = value, _packed(part, state, state)
                part = 0 if pick else (part - 1) & others
            for i in range(n if whole & fusing else 0):
                for state in range(2 * ((whole & fusing) >> i & 1)):
                    b = ends[state, whole ^ 1 << i]
                    value = fused(x[i], w[i], b, rule, mode, 0)
                    if math.isnan(value):
                        choice[whole, NAN] = _packed(1 << i, 0, state)
                        sound &= not (math.isfinite(b) and math.isfinite(x[i]) and math.isfinite(w[i]))
                    elif not sign * value >= sign * best:
                        best, choice[whole, side] = value, _packed(1 << i, 0, state)
            ends[side, whole], plain[2 * whole + side] = best, sign * best
            special |= not math.isfinite(best)
        part = whole if special else 0
        while part and not choice[whole, NAN]:
            part = (part - 1) & whole
            rest_of = whole ^ part
            if (part and not _is_fused(rest_of, fusing)) or _is_fused(part, fusing):
                if choice[rest_of, NAN]:
                    choice[whole, NAN] = _packed(part, LEAST, NAN)
                elif not _is_fused(part, fusing) and ends[0, part] == -math.inf == -ends[1, rest_of]:
                    choice[whole, NAN] = _packed(part, LEAST, GREATEST)
    return sound


@kernel
def reachable(x: Any, w: Any, fusing: int, row: Any, mode: int, values: Any, choice: Any) -> None:
    """Every result of every subset, for a format of few `values`: sorted, then NaN. States index them."""
    rule, n, size = rule_of(row), len(x), len(values)
    table = np.zeros((size + n, size), np.uint8)
    for i in range(size + n):
        a, b = (values[i], 1.0) if i < size else (x[i - size], w[i - size])
        for j in range(size):
            value, state = fused(a, b, values[j], rule, mode, 0), 0
            while state < size - 1 and values[state] != value:
                state += 1
            table[i, j] = state
    states, count = np.zeros((1 << n, size), np.uint8), np.zeros(1 << n, np.int64)
    for i in range(n):
        states[1 << i, 0], count[1 << i] = table[size + i, (size - 1) // 2], 1  # the middle value is zero
    for whole in range(3, 1 << n):
        others, found = whole & (whole - 1), choice[whole]
        part = others
        while part:
            rest_of = whole ^ part
            if not (_is_fused(part, fusing) or _is_fused(rest_of, fusing)):
                for i in range(count[part]):
                    first = states[part, i]
                    for j in range(count[rest_of]):
                        second = states[rest_of, j]
                        if not found[table[first, second]]:
                            found[table[first, second]] = _packed(part, first, second)
            part = (part - 1) & others
        for i in range(n):
            if others and whole & fusing & 1 << i:
                for second in states[whole ^ 1 << i, : count[whole ^ 1 << i]]:
                    found[table[size + i, second]] = _packed(1 << i, 0, second)
        for state in range(size):
            if found[state]:
                states[whole, count[whole]] = state
                count[whole] += 1


@kernel
def direct(terms: Any, sign: float, least_gain: float, row: Any, mode: int, ends_run: Any) -> float:
    """Holds terms back in a side sum, until adding that to the total errs the wanted way by over `least_gain`
    times the total. Marks where each side sum ends, and returns the result."""
    rule, total, held = rule_of(row), 0.0, 0.0
    for i in range(len(terms)):
        held = fused(terms[i], 1.0, held, rule, mode, 0)
        after = fused(held, 1.0, total, rule, mode, 0)
        high, low = two_sum(total, held)
        gain = sign * ((after - high) - low)
        outgrown = abs(held) > abs(total) / 2 and gain >= 0
        ends_run[i] = gain > least_gain * abs(high) or outgrown or i == len(terms) - 1
        if ends_run[i]:
            total, held = after, 0.0
    return total
