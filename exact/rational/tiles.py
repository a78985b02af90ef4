"""Compiled parts of the matrix product: what BLAS is given, and what becomes of its results."""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from exact.compiled import kernel
from exact.rational.kernels import BLOCK, WIDTH, Planes, carry_block

RARE = 1 / 64
"""A digit costs BLAS about this share of what it costs one by one."""

Integers: TypeAlias = NDArray[np.int64]
Side: TypeAlias = tuple[Planes, int, int, Integers, Integers, Integers]
"""A factor: its planes, the strides of a row and of a term in them, and what `census` returns."""


@kernel
def census(planes: Planes, rows: int, length: int, by_rows: bool) -> tuple[Integers, Integers, Integers]:
    """The dense planes; where each row's rare digits start; and those, as (row, term, plane, digit)."""
    dense, count, places = np.empty(len(planes), np.int64), 0, [(0, 0)]
    starts = np.zeros(rows + 2, np.int64)
    places.pop()
    for p in range(len(planes)):
        before = len(places)
        for start in range(0, planes.shape[1], 64):
            run, used = planes[p, start : start + 64], 0
            for i in range(run.size):
                used |= run[i]
            if used:
                for i in range(run.size):
                    if run[i]:
                        places.append((p, start + i))
                # Calling a plane dense is always right, so a long crowded start may decide it.
                if len(places) - before > RARE * min(planes.shape[1], 4 * start + (1 << 16)):
                    del places[before:]
                    dense[count], count = p, count + 1
                    break
    for _, i in places:
        starts[2 + (i // length if by_rows else i % rows)] += 1
    for row in range(rows):
        starts[row + 2] += starts[row + 1]
    rare = np.empty((len(places), 4), np.int64)
    for p, i in places:
        row, k = (i // length, i % length) if by_rows else (i % rows, i // rows)
        e = starts[row + 1]
        rare[e, 0], rare[e, 1], rare[e, 2], rare[e, 3], starts[row + 1] = row, k, p, planes[p, i], e + 1
    return dense[:count], starts, rare


@kernel
def operands(planes: Planes, groups: Integers, start: int, stride: int, out: NDArray[np.float64]) -> None:
    """out[g] is a window on the plane groups[g, 0], plus the plane groups[g, 1] if that is another."""
    for g in range(len(groups)):
        weight = np.int32(groups[g, 0] != groups[g, 1])
        for line in range(out.shape[1]):
            at = start + line * stride
            target, a, b = out[g, line], planes[groups[g, 0], at:], planes[groups[g, 1], at:]
            for i in range(target.size):
                target[i] = np.int32(a[i] + weight * b[i])


@kernel
def finish(
    products: NDArray[np.float64],
    terms: Integers,
    x: Side,
    w: Side,
    bias: Planes,
    tile: tuple[int, int, int, int],
    below: int,
    drop: int,
    out: Planes,
) -> None:
    """Adds up one tile of x·wᵀ + bias, and carries.

    A row of `terms` is (plane of `products`, column, sign). The product's columns start `below` above the
    bias's.
    """
    x_planes, x_row, x_term, x_dense, x_starts, x_rare = x
    w_planes, w_row, w_term, w_dense, w_starts, w_rare = w
    top, bottom, left, right = tile
    n, wide = bias.shape[1], right - left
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
                digits = x_planes[p, row * x_row :]
                for e in range(w_starts[left], w_starts[right]):
                    where = np.uint64(below + p + w_rare[e, 2]), np.uint64(at + w_rare[e, 0] - left)
                    columns[where] += digits[np.uint64(w_rare[e, 1] * x_term)] * w_rare[e, 3]
        for e in range(x_starts[first], x_starts[last]):  # rare x, all w
            at, k, p, digit = (x_rare[e, 0] - first) * wide, x_rare[e, 1], x_rare[e, 2], x_rare[e, 3]
            for q in w_dense:
                column, digits = columns[below + p + q, at:], w_planes[q, left * w_row + k * w_term :]
                for i in range(wide):
                    column[i] += digits[np.uint64(i * w_row)] * digit
            for f in range(w_starts[left], w_starts[right]):
                if w_rare[f, 1] == k:
                    columns[below + p + w_rare[f, 2], at + w_rare[f, 0] - left] += w_rare[f, 3] * digit
        carry_block(columns, count, drop, out, first * n + left)
