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

Planes: TypeAlias = NDArray[np.int32]
Columns: TypeAlias = NDArray[np.int64]

WIDTH = 21
HALF = 1 << (WIDTH - 1)
BLOCK = 512


@kernel
def cut(values: NDArray[np.float64], exponent: int, out: Planes, start: int) -> None:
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
def _carry(columns: Columns, count: int, drop: int, out: Planes, start: int) -> None:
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
        _carry(columns, count, 0, out, start)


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
        _carry(columns, count, 0, out, start)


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
        _carry(columns, count, drop, out, start)


@kernel
def finish_tile(
    products: NDArray[np.float64],
    terms: NDArray[np.int64],
    x: tuple[Planes, NDArray[np.int64], NDArray[np.int64], NDArray[np.int64]],
    w: tuple[Planes, NDArray[np.int64], NDArray[np.int64], NDArray[np.int64]],
    bias: Planes,
    tile: tuple[int, int, int, int],
    below: int,
    drop: int,
    out: Planes,
) -> None:
    """Adds up one tile of x·wᵀ + bias, and carries.

    A row of `terms` is (plane of `products`, column, sign). Each side is (planes[p, row, k], its dense
    planes, where each row's rare digits start, those digits as (row, k, plane, digit)). The product's columns
    start `below` above the bias's.
    """
    x_planes, x_dense, x_starts, x_rare = x
    w_planes, w_dense, w_starts, w_rare = w
    top, bottom, left, right = tile
    n, wide = w_planes.shape[1], right - left
    step = max(BLOCK // n, 1) if wide == n else 1  # so that a block is contiguous in the output
    columns = np.zeros((len(out) + drop // WIDTH + 2, step * wide), np.int64)
    for first in range(top, bottom, step):
        last = min(first + step, bottom)
        count = (last - first) * wide
        for t in range(len(terms)):
            source, column = products[terms[t, 0], (first - top) * wide :], columns[below + terms[t, 1]]
            sign = float(terms[t, 2])
            for i in range(count):
                column[i] += np.int64(source[i] * sign)
        for row in range(first, last):
            at = (row - first) * wide
            for p in range(len(bias)):
                column, digits = columns[p, at:], bias[p, left:]
                for i in range(wide):
                    column[i] += digits[i]
            for p in x_dense:  # dense x, rare w
                digits = x_planes[p, row]
                for e in range(w_starts[left], w_starts[right]):
                    where = np.uint64(below + p + w_rare[e, 2]), np.uint64(at + w_rare[e, 0] - left)
                    columns[where] += digits[np.uint64(w_rare[e, 1])] * w_rare[e, 3]
        for e in range(x_starts[first], x_starts[last]):  # rare x, all w
            at, k, p, digit = (x_rare[e, 0] - first) * wide, x_rare[e, 1], x_rare[e, 2], x_rare[e, 3]
            for q in w_dense:
                column, digits = columns[below + p + q, at:], w_planes[q, left:, k]
                for i in range(wide):
                    column[i] += digits[i] * digit
            for f in range(w_starts[left], w_starts[right]):
                if w_rare[f, 1] == k:
                    columns[below + p + w_rare[f, 2], at + w_rare[f, 0] - left] += w_rare[f, 3] * digit
        _carry(columns, count, drop, out, first * n + left)


@kernel
def signs(planes: Planes) -> NDArray[np.int8]:
    out, top = np.empty(planes.shape[1], np.int8), np.empty(BLOCK, np.int32)
    for start in range(0, out.size, BLOCK):
        target = out[start : start + BLOCK]
        top[:] = 0
        for p in range(len(planes)):
            source = planes[p, start:]
            for i in range(target.size):
                digit, held = source[i], top[i]
                top[i] = digit if digit != 0 else held
        for i in range(target.size):
            target[i] = min(max(top[i], -1), 1)
    return out


@inline
def _digit(planes: Planes, p: int, i: int) -> Any:
    return np.int64(planes[p, i]) if p >= 0 else 0


@kernel
def scaled(planes: Planes, exponent: int) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Significands of 62 bits, rounded to odd, and their exponents."""
    significands, exponents = np.zeros(planes.shape[1], np.int64), np.zeros(planes.shape[1], np.int64)
    for i in range(planes.shape[1]):
        p = len(planes) - 1
        while p >= 0 and planes[p, i] == 0:
            p -= 1
        if p < 0:
            continue
        sign = 1 if planes[p, i] > 0 else -1
        high = 0
        while high < 1 << 41:
            high = (high << WIDTH) + sign * _digit(planes, p, i)
            p -= 1
        q = p - 1
        while q >= 0 and planes[q, i] == 0:
            q -= 1
        tail = sign * _digit(planes, q, i)
        low = sign * _digit(planes, p, i) - (tail < 0)
        high, low = high + (low >> WIDTH), low & (2 * HALF - 1)  # the floor, in units of plane p
        shift = 0
        for step in (16, 8, 4, 2, 1):
            shift += step if high < 1 << (62 - shift - step) else 0
        inexact = tail != 0 or (low << shift) & (2 * HALF - 1) != 0
        significands[i] = sign * (high << shift | low >> (WIDTH - shift) | inexact)
        exponents[i] = exponent + WIDTH * (p + 1) - shift
    return significands, exponents
