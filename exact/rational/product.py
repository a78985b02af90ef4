"""The exact matrix product on BLAS.

A product of two digits is at most 2^40, so a float64 GEMM of two planes with up to 2^13 terms cannot
round, in any order, fused or not. Planes that are nearly empty skip BLAS: their digits are added one by one.
"""

import math
import threading
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache, reduce
from itertools import combinations, groupby, product
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from exact.rational import digits, tiles
from exact.rational.digits import Digits
from exact.rational.kernels import WIDTH
from exact.rational.limits import check_bytes
from exact.threads import spans, spread, workers

LONGEST = 1 << 11
"""Terms in one GEMM. Karatsuba's sums of two digits double each factor: 2^11 · 2^21 · 2^21 = 2^53."""

MOST_PLANES = 128
"""On the narrower side. It keeps an int64 column from overflowing, and past it FLINT is faster."""

Group: TypeAlias = tuple[int, ...]

_scratch = threading.local()


def _buffer(name: str, *shape: int) -> NDArray[np.float64]:
    """Working memory that each thread keeps, because fresh pages cost as much as filling them."""
    size = math.prod(shape)
    if len(held := getattr(_scratch, name, ())) < size:
        held = np.empty(size)
        if size <= 1 << 21:
            setattr(_scratch, name, held)
    return np.reshape(held[:size], shape)


class Factor:
    """A matrix [row, term], in the memory order that it came in, with its dense planes and rare digits."""

    def __init__(self, matrix: Digits) -> None:
        self.digits, (rows, length) = matrix, matrix.shape
        self.by_rows = not matrix.planes.mT.flags.c_contiguous or min(rows, length) == 1
        self.planes = (matrix if self.by_rows else replace(matrix, planes=matrix.planes.mT)).flat()
        found = tiles.census(self.planes, rows, length, self.by_rows)
        self.dense: Group = tuple(found[0].tolist())
        self.side: tiles.Side = (self.planes, *((length, 1) if self.by_rows else (1, rows)), *found)

    def operands(self, name: str, groups: NDArray[np.int64], span: slice) -> NDArray[np.float64]:
        """These rows as floats [group, row, term]. A group is one plane, or the sum of two."""
        (rows, length), count = self.digits.shape, span.stop - span.start
        if self.by_rows:
            out = _buffer(name, len(groups), 1, count * length)
            tiles.operands(self.planes, groups, span.start * length, 0, out)
            return out.reshape(len(groups), count, length)
        out = _buffer(name, len(groups), length, count)
        tiles.operands(self.planes, groups, span.start, rows, out)
        return out.mT


def factors(matrix: Digits) -> list[Factor]:
    """The matrix in runs of at most LONGEST terms."""
    if matrix.shape[1] <= LONGEST:
        return [Factor(matrix)]
    return [Factor(replace(matrix, planes=matrix.planes[..., k])) for k in spans(matrix.shape[1], LONGEST)]


def dot(x: list[Factor], w: list[Factor], bias: Digits | None = None) -> Digits:
    """x·wᵀ + bias[j], for matrices that are not empty."""
    denominator = x[0].digits.denominator * w[0].digits.denominator
    if bias is not None and denominator % bias.denominator:
        return digits.add(dot(x, w), bias)
    biases = [bias and bias.over(denominator)] + [None] * (len(x) - 1)
    return reduce(digits.add, map(_dot, x, w, biases))


def _dot(x: Factor, w: Factor, bias: Digits | None) -> Digits:
    (m, length), n = x.digits.shape, w.digits.shape[0]
    exponent = x.digits.exponent + w.digits.exponent
    lowest = exponent + x.digits.spare + w.digits.spare  # no bit of the result lies below this
    below, bias_planes = 0, np.zeros((0, n), np.int32)
    if bias is not None and len(bias.planes):
        below = max(-((bias.exponent - exponent) // WIDTH), 0)
        exponent, lowest = exponent - WIDTH * below, min(lowest, bias.exponent + bias.spare)
        bias_planes = bias.at(exponent).flat()
    drop = lowest - exponent
    reach = max(below + len(x.planes) + len(w.planes), len(bias_planes)) + 1
    out = digits.blank(max(reach - drop // WIDTH, 0), (m, n))

    paired = min(m, n) >= 48 and length >= 128
    x_groups, w_groups, terms = (_karatsuba if paired else _schoolbook)(x.dense, w.dense)
    count = len(x_groups) if paired else len(x_groups) * len(w_groups)

    def run(tile: tuple[slice, slice]) -> None:
        rows, columns = tile
        tall, wide = rows.stop - rows.start, columns.stop - columns.start
        products = _buffer("products", count, tall, wide)
        if paired:
            for g, target in enumerate(products):
                a, b = (
                    x.operands("x", x_groups[g : g + 1], rows),
                    w.operands("w", w_groups[g : g + 1], columns),
                )
                np.matmul(a[0], b[0].T, out=target)
        else:
            a, b = x.operands("x", x_groups, rows).reshape(-1, length), w.operands("w", w_groups, columns)
            np.matmul(a, b.mT, out=products.reshape(len(b), len(a), wide))
        corners = rows.start, rows.stop, columns.start, columns.stop
        flat = products.reshape(count, tall * wide)
        tiles.finish(flat, terms, x.side, w.side, bias_planes, corners, below, drop, out)

    spread(run, _tiles(m, n, length, max(count, 1), paired))
    return digits.trimmed(out, (m, n), lowest, x.digits.denominator * w.digits.denominator)


def stacked(x: Digits, w: Digits) -> Digits:
    """x·wᵀ for stacks of small matrices, which broadcast. Every plane counts as dense."""
    stack = np.broadcast_shapes(x.shape[:-2], w.shape[:-2])
    shape = (*stack, x.shape[-2], w.shape[-2])
    check_bytes(8 * (len(x.planes) + len(w.planes)) * max(math.prod(shape), math.prod(x.shape)))
    sums = np.zeros((len(x.planes) + len(w.planes), *shape), np.int64)
    rows = w.planes.reshape(len(w.planes), *[1] * (len(shape) - len(w.shape)), *w.shape).astype(np.float64)
    for p, plane in enumerate(x.planes):
        sums[p : p + len(rows)] += (plane.astype(np.float64) @ rows.mT).astype(np.int64)
    return digits.carried(sums, x.exponent + w.exponent, x.denominator * w.denominator)


def _tiles(m: int, n: int, length: int, products: int, paired: bool) -> list[tuple[slice, slice]]:
    """Large tiles where BLAS is the cost, and tiles that fit the cache where carrying is."""
    if paired:
        wide = min(n, 512)
        tall = min(m, max((1 << 21) // (products * wide), 48), 512)
    else:
        wide = min(n, 512, max((1 << 16) // length, 8 * m))
        tall = min(m, max((1 << 17) // (products * max(wide, length // 2)), 8))
    if m * n * length * products > 1 << 23:
        while -(-m // tall) * -(-n // wide) < workers() and max(tall, wide) >= 64:
            tall, wide = (-(-tall // 2), wide) if tall >= wide else (tall, -(-wide // 2))
    return list(product(spans(m, tall), spans(n, wide)))


Scheme: TypeAlias = tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.int64]]
"""The groups of planes on each side, and rows (product, column, sign) that say where each product goes."""


@lru_cache(256)
def _schoolbook(x: Group, w: Group) -> Scheme:
    """Every plane of x times every plane of w."""
    terms = [(index, p + q, 1) for index, (q, p) in enumerate(product(w, x))]
    return _table([(p, p) for p in x], 2), _table([(q, q) for q in w], 2), _table(terms, 3)


@lru_cache(256)
def _karatsuba(x: Group, w: Group) -> Scheme:
    """s planes by s in s(s+1)/2 products: a_i·b_j + a_j·b_i = (a_i+a_j)(b_i+b_j) − a_i·b_i − a_j·b_j."""
    pairs: list[tuple[Group, Group]] = []
    terms = []
    for a, b in product(_runs(x), _runs(w)):
        while size := min(len(a), len(b)):
            first = len(pairs)
            pairs += [((a[i], a[i]), (b[i], b[i])) for i in range(size)]
            terms += [(first + i, a[i] + b[i], 1) for i in range(size)]
            for i, j in combinations(range(size), 2):
                terms += [
                    (len(pairs), a[i] + b[j], 1),
                    (first + i, a[i] + b[j], -1),
                    (first + j, a[i] + b[j], -1),
                ]
                pairs.append(((a[i], a[j]), (b[i], b[j])))
            a, b = (a[size:], b) if len(a) > size else (a, b[size:])
    return _table([a for a, _ in pairs], 2), _table([b for _, b in pairs], 2), _table(terms, 3)


def _runs(planes: Group) -> list[list[int]]:
    """Consecutive planes, grouped."""
    return [[p for _, p in run] for _, run in groupby(enumerate(planes), lambda pair: pair[1] - pair[0])]


def _table(rows: Sequence[Group], width: int) -> NDArray[np.int64]:
    return np.array(rows, np.int64).reshape(-1, width)
