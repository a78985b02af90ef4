"""Compiled loops over planes of digits: planes[p, i] is digit p of element i, in base 2^WIDTH.

Digits are balanced, |digit| ≤ 2^(WIDTH−1), so a number has the sign of its top non-zero digit. Each
kernel takes a block of elements at a time, adds up int64 columns that stay in the cache, and carries.
Outputs arrive zeroed, and a block of zeros is not written: a plane that is nearly empty takes no memory.
"""

import math
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from exact.compiled import inline, kernel
from exact.formats.bits import leading_zeros

Planes: TypeAlias = NDArray[np.int32]
Columns: TypeAlias = NDArray[np.int64]

WIDTH = 21
HALF = 1 << (WIDTH - 1)
BLOCK = 512


@kernel
def magnitudes(bits: NDArray[Any]) -> NDArray[Any]:
    """The least and the greatest non-zero magnitude among floats, all as unsigned bit patterns."""
    word = bits.dtype.type
    mask = word((1 << 8 * bits.itemsize - 2) - 1 << 1 | 1)
    least, most = mask, word(0)
    for i in range(bits.size):
        magnitude = word(bits[i] & mask)
        least, most = min(least, magnitude if magnitude else mask), max(most, magnitude)
    return np.array([least, most])


@kernel
def cut(values: NDArray[Any], exponent: int, out: Planes, start: int) -> None:
    """Writes the digits of floats from element `start` on, top plane first. Every step is exact."""
    rest, digits = np.empty(BLOCK), np.empty(BLOCK, np.int32)
    for first in range(0, values.size, BLOCK):
        block = values[first : first + BLOCK]
        for i in range(block.size):
            rest[i] = block[i]
        for p in range(len(out) - 1, -1, -1):
            # 2^e may lie outside float64, so it is applied in two halves.
            e = exponent + WIDTH * p
            up1, up2 = math.ldexp(1.0, e // 2), math.ldexp(1.0, e - e // 2)
            down1, down2 = 1 / up1, 1 / up2
            used = left = 0
            for i in range(block.size):
                scaled = rest[i] * down1 * down2
                digit = np.rint(scaled)
                remainder = rest[i] if digit == 0 else (scaled - digit) * up1 * up2
                digits[i], rest[i] = digit, remainder
                used |= digit != 0
                left |= remainder != 0
            if used:
                target = out[p, start + first :]
                for i in range(block.size):
                    target[i] = digits[i]
            if not left:
                break


@inline
def _clear(columns: Columns, count: int) -> None:
    for p in range(len(columns)):
        column = columns[p]
        for i in range(count):
            column[i] = 0


@kernel
def carry_block(columns: Columns, count: int, drop: int, out: Planes, start: int) -> None:
    """Writes Σ columns[p]·2^(WIDTH·p) / 2^drop, a whole number, as digits, and zeroes the columns.

    There are len(out) + drop // WIDTH + 2 columns, and the last two hold nothing.
    """
    skipped, shift = divmod(drop, WIDTH)
    mask = (1 << shift) - 1
    carried = columns[-1]
    for p in range(skipped):
        column, above = columns[p], columns[p + 1]
        for i in range(count):
            above[i] += column[i] >> WIDTH
            column[i] = 0
    for p in range(len(out)):
        column, above = columns[skipped + p], columns[skipped + p + 1]
        used = 0
        for i in range(count):
            total = carried[i] + (column[i] >> shift) + ((above[i] & mask) << (WIDTH - shift))
            carry = (total + HALF) >> WIDTH
            digit = total - (carry << WIDTH)
            carried[i], column[i] = carry, digit
            used |= digit
        if used:
            target = out[p, start:]
            for i in range(count):
                target[i] = column[i]
                column[i] = 0
    _clear(columns[-2:], count)


@kernel
def carry(sums: Columns, out: Planes) -> None:
    """Digits from planes of integers below 2^62."""
    columns = np.zeros((len(out) + 2, BLOCK), np.int64)
    for start in range(0, out.shape[1], BLOCK):
        count = min(BLOCK, out.shape[1] - start)
        for p in range(len(sums)):
            column, source = columns[p], sums[p, start:]
            for i in range(count):
                column[i] = source[i]
        carry_block(columns, count, 0, out, start)


@inline
def _place(columns: Columns, count: int, planes: Planes, start: int, offset: int, sign: int) -> None:
    """Adds sign·planes·2^offset."""
    first, shift = divmod(offset, WIDTH)
    factor = np.int32(sign << shift)
    for p in range(len(planes)):
        column, source = columns[first + p], planes[p, start:]
        for i in range(count):
            column[i] += np.int64(source[i]) * np.int64(factor)


@kernel
def add(a: Planes, a_offset: int, b: Planes, b_offset: int, sign: int, out: Planes) -> None:
    """a·2^a_offset + sign·b·2^b_offset."""
    columns = np.zeros((len(out) + 2, BLOCK), np.int64)
    for start in range(0, out.shape[1], BLOCK):
        count = min(BLOCK, out.shape[1] - start)
        _place(columns, count, a, start, a_offset, 1)
        _place(columns, count, b, start, b_offset, sign)
        carry_block(columns, count, 0, out, start)


@kernel
def multiply(a: Planes, b: Planes, drop: int, out: Planes) -> None:
    """a·b / 2^drop, element by element."""
    columns = np.zeros((len(out) + drop // WIDTH + 2, BLOCK), np.int64)
    for start in range(0, out.shape[1], BLOCK):
        count = min(BLOCK, out.shape[1] - start)
        for p in range(len(a)):
            for q in range(len(b)):
                column, left, right = columns[p + q], a[p, start:], b[q, start:]
                for i in range(count):
                    column[i] += np.int64(left[i]) * np.int64(right[i])
        carry_block(columns, count, drop, out, start)


@inline
def _signs(planes: Planes, start: int, count: int, out: Planes) -> None:
    for i in range(count):
        out[i] = 0
    for p in range(len(planes)):
        source = planes[p, start:]
        for i in range(count):
            digit, held = min(max(source[i], -1), 1), out[i]
            out[i] = digit if digit != 0 else held


@kernel
def signs(planes: Planes) -> NDArray[np.int8]:
    out, block = np.empty(planes.shape[1], np.int8), np.empty(BLOCK, np.int32)
    for start in range(0, out.size, BLOCK):
        target = out[start : start + BLOCK]
        _signs(planes, start, target.size, block)
        for i in range(target.size):
            target[i] = block[i]
    return out


@kernel
def sizes(planes: Planes, count: int) -> NDArray[np.float64]:
    """Magnitudes in units of the top plane: Horner's rule on the top `count` planes, and a bound on the rest.

    A digit that is not zero is about twice all that follows it or more, so each step adds one rounding error.
    """
    out, rest, first = np.zeros(planes.shape[1]), np.empty(BLOCK, np.int32), max(len(planes) - count, 0)
    down, floor = 2.0**-WIDTH, 2.0 ** (WIDTH * (1 - count))
    for start in range(0, out.size, BLOCK):
        target = out[start : start + BLOCK]
        _signs(planes[:first], start, target.size, rest)
        for p in range(first, len(planes)):
            source = planes[p, start:]
            for i in range(target.size):
                target[i] = target[i] * down + source[i]
        for i in range(target.size):
            target[i] = abs(target[i]) + abs(rest[i]) * floor
    return out


@kernel
def scaled(planes: Planes, exponent: int) -> tuple[Columns, Columns]:
    """Significands of 62 bits, rounded to odd, and their exponents."""
    significands, exponents = np.empty(planes.shape[1], np.int64), np.empty(planes.shape[1], np.int64)
    magnitudes = np.empty((len(planes), BLOCK), np.int32)
    sign, borrow, sticky = np.empty(BLOCK, np.int32), np.empty(BLOCK, np.int32), np.empty(BLOCK, np.int64)
    for start in range(0, significands.size, BLOCK):
        high, place = significands[start : start + BLOCK], exponents[start : start + BLOCK]
        _signs(planes, start, high.size, sign)
        for i in range(high.size):
            high[i] = borrow[i] = sticky[i] = 0
            place[i] = exponent + WIDTH * len(planes)
        for p in range(len(planes)):  # to digits from 0 to 2^WIDTH − 1
            source, target = planes[p, start:], magnitudes[p]
            for i in range(high.size):
                digit = source[i] * sign[i] + borrow[i]
                target[i], borrow[i] = digit & (2 * HALF - 1), digit >> WIDTH
        for p in range(len(planes) - 1, -1, -1):  # take bits from the top until there are 62
            source = magnitudes[p]
            for i in range(high.size):
                taken = min(leading_zeros(high[i]) - 2, WIDTH)
                high[i] = high[i] << taken | source[i] >> (WIDTH - taken)
                sticky[i] |= (source[i] << taken) & (2 * HALF - 1)
                place[i] -= taken
        for i in range(high.size):
            shift = leading_zeros(high[i]) - 2
            high[i] = sign[i] * (high[i] << shift | (sticky[i] != 0))
            place[i] = place[i] - shift if sign[i] else 0
    return significands, exponents
