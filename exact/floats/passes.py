"""The loops of the engine. Each passes once over a tile of outputs, which is `rows` runs of `lanes`.

In a layer, a term's x is one number for a whole run. For paired sums, it has lanes as w does.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from exact.compiled import each, inline, kernel
from exact.floats import instructions as I
from exact.floats.pointers import at, words
from exact.floats.scalars import add_odd, exact_dot, fused, is_moderate, round_pair, zero_sign
from exact.formats.bits import bits_of, fma, from_bits, mix, two_to, where
from exact.formats.pairs import two_sum
from exact.formats.rule import NEAREST_EVEN, STOCHASTIC, round_any, round_double, rule_of


class Factors(NamedTuple):
    x: Any
    x_row: int
    x_term: int
    w: Any
    w_term: int
    rows: int
    lanes: int
    paired: bool


@inline
def _term(f: Factors, row: int, term: int) -> tuple[Any, Any]:
    return at(f.x, row * f.x_row + term * f.x_term), at(f.w, term * f.w_term)


@inline
def products(action: int, slot: Any, f: Factors, term: int) -> None:
    for row in each(f.rows):
        (x, w), run = _term(f, row, term), at(slot, row * f.lanes)
        first = x[0]
        if action == I.MULTIPLY_ADD:
            for i in each(f.lanes):
                run[i] += (x[i] if f.paired else first) * w[i]
        elif action == I.FUSED:
            for i in each(f.lanes):
                run[i] = fma(x[i] if f.paired else first, w[i], run[i])
        else:
            for i in each(f.lanes):
                run[i] = (x[i] if f.paired else first) * w[i]


@inline
def sums(action: int, slot: Any, source: Any, size: int, mode: int) -> None:
    if action == I.ADD:
        for i in each(size):
            slot[i] += source[i]
    elif action == I.ADD_ODD:
        for i in each(size):
            slot[i] = add_odd(np.float64(slot[i]), np.float64(source[i]), mode)
    elif action == I.COPY:
        for i in each(size):
            slot[i] = source[i]
    elif action == I.NEGATE:
        for i in each(size):
            slot[i] = -slot[i]


@inline
def round_to_nearest(method: int, slot: Any, size: int, row: Any) -> None:
    if method == I.BY_BFLOAT16_BITS:
        bits = words(slot)
        for i in each(size):
            # bfloat16 is the top half of float32. A NaN is replaced, as its payload could carry.
            carry = 0x7FFF + ((bits[i] >> 16) & 1)
            bits[i] = where(slot[i] == slot[i], bits[i] + carry, 0x7FC00000) & 0xFFFF0000
    elif method == I.BY_ADDING:
        # Adding a power of two whose last place is the format's makes the hardware round there.
        bits, (precision, floor, _, _, _, _) = words(slot), rule_of(row)
        least, largest, beyond, zero = (
            np.float32(row[2]),
            np.float32(row[3]),
            np.float32(row[4]),
            np.float32(row[5]),
        )
        lift, lowest, highest = (
            np.float32(two_to(24 - precision)),
            np.float32(two_to(floor)),
            np.float32(2.0**101),
        )
        for i in each(size):
            value, power = np.float32(slot[i]), np.uint32(bits[i] & 0x7F800000).view(np.float32)
            power = where(power > lowest, power, lowest)
            power = lift * where(power < highest, power, highest)
            near = (abs(value) + power) - power
            near = where(near > largest, beyond, where(near < least, np.float32(0), near))
            slot[i] = np.copysign(near, value) + zero
    elif method == I.BY_FLOAT32_CAST:
        for i in each(size):
            slot[i] = np.float32(slot[i])
    else:
        rule = rule_of(row)
        for i in each(size):
            slot[i] = round_double(np.float64(slot[i]), rule, NEAREST_EVEN, 0)


@inline
def _key(keys: Any, i: int, position: int, value: float) -> int:
    """A random word for one output at one instruction. The value keeps layers of one shape independent."""
    key: int = mix(keys[i] ^ (position << 32 | position) ^ bits_of(value))
    return key


@kernel
def round_otherwise(method: int, slot: Any, size: int, row: Any, keys: Any, position: int) -> None:
    rule, mode = rule_of(row), int(row[I.MODE])
    if method == I.BY_CHANCE:
        for i in range(size):
            slot[i] = round_double(slot[i], rule, STOCHASTIC, _key(keys, i, position, slot[i]))
    elif method == I.BY_MODE:
        for i in range(size):
            slot[i] = round_double(slot[i], rule, mode, 0)
    else:
        for i in range(size):
            slot[i] = round_any(slot[i], rule, mode, _key(keys, i, position, slot[i]))


@kernel
def wide(
    action: int, slot: Any, other: Any, f: Factors, term: int, row: Any, keys: Any, position: int
) -> None:
    rule, mode = rule_of(row), int(row[I.MODE])
    for r in range(f.rows):
        x, w = _term(f, r, term)
        for lane in range(f.lanes):
            i = r * f.lanes + lane
            a, b = (other[i], 1.0) if action == I.WIDE_ADD else (x[lane * f.paired], w[lane])
            c = -0.0 * zero_sign(mode) if action == I.WIDE_MULTIPLY else slot[i]
            slot[i] = fused(a, b, c, rule, mode, _key(keys, i, position, a * b + c))


@inline
def _binade(x: float, least: float) -> float:
    """2^exponent as a tensor core sees it, or 0 for a zero."""
    power: float = from_bits(bits_of(x) & 0x7FF << 52)
    return 0.0 if x == 0 else power if power > least else least


@kernel
def block(slot: Any, scales: Any, f: Factors, operands: Any, count: int, row: Any) -> None:
    """Terms are scaled so that the last bit kept is worth 1. As integers below 2^27 they add exactly."""
    least, least_c, floor = two_to(int(row[I.INPUT_EMIN])), two_to(int(row[1])), two_to(int(row[I.FLOOR]))
    unit = two_to(int(row[I.FRACTION]))
    for r in range(f.rows):
        run = at(slot, r * f.lanes)
        for i in range(f.lanes):
            scales[i] = max(_binade(run[i], least_c), floor)
        for j in range(count):
            x, w = _term(f, r, operands[4 * j + 2])
            first = _binade(x[0], least)
            for i in range(f.lanes):
                power = (_binade(x[i], least) if f.paired else first) * _binade(w[i], least)
                scales[i] = power if power > scales[i] else scales[i]
        for i in range(f.lanes):
            scales[i] = unit * _inverse(min(scales[i], 2.0**300))  # an infinite term stays infinite
            run[i] = np.trunc(run[i] * scales[i])
        for j in range(count):
            x, w = _term(f, r, operands[4 * j + 2])
            first = x[0]
            for i in range(f.lanes):
                run[i] += np.trunc((x[i] if f.paired else first) * w[i] * scales[i])
        for i in range(f.lanes):
            total = run[i] * _inverse(scales[i])
            run[i] = total * math.inf if abs(total) >= 2.0**128 else total


@inline
def _inverse(power: float) -> float:
    inverse: float = from_bits((2046 << 52) - bits_of(power))
    return inverse


@kernel
def exact(
    slot: Any,
    slots: Any,
    pitch: int,
    f: Factors,
    operands: Any,
    count: int,
    row: Any,
    keys: Any,
    position: int,
) -> None:
    """Two float64s nearly always hold the whole sum. Where they lose a bit, a long accumulator takes over."""
    rule, mode = rule_of(row), int(row[I.MODE])
    low, lost = at(slots, I.SPARE_SLOT * pitch), at(slots, I.OTHER_SPARE_SLOT * pitch)
    a, b = np.empty(count), np.empty(count)
    for r in range(f.rows):
        run = at(slot, r * f.lanes)
        for i in range(f.lanes):
            run[i], low[i], lost[i] = 0.0, 0.0, 1 - row[I.EXACT_PRODUCTS]
        for j in range(count if row[I.EXACT_PRODUCTS] else 0):
            is_term, source = operands[4 * j] == I.TERM, operands[4 * j + 2]
            x, w = _term(f, r, source * is_term)
            w = w if is_term else at(slots, source * pitch + r * f.lanes)
            first, paired = x[0] if is_term else 1.0, is_term and f.paired
            for i in range(f.lanes):
                run[i], error = two_sum(run[i], (x[i] if paired else first) * w[i])
                low[i], error = two_sum(low[i], error)
                lost[i] += abs(error)
        for i in range(f.lanes):
            high, error = two_sum(run[i], low[i])
            key = _key(keys, r * f.lanes + i, position, high)
            if lost[i] == 0 and is_moderate(high, 2.0**900):
                run[i] = round_pair(high, error, 0, rule, mode, key)
                continue
            for j in range(count):
                source = operands[4 * j + 2]
                if operands[4 * j] == I.TERM:
                    x, w = _term(f, r, source)
                    a[j], b[j] = x[i * f.paired], w[i]
                else:
                    a[j], b[j] = slots[source * pitch + r * f.lanes + i], 1.0
            run[i] = exact_dot(a, b, rule, mode, key)
