"""The exact matrix product on BLAS.

A product of two digits is at most 2^40, so a float64 GEMM of two planes with up to 2^13 terms cannot
round, in any order, fused or not. Planes that are nearly empty skip BLAS: their digits are added one by one.
"""

from dataclasses import dataclass, replace
from functools import lru_cache, reduce
from itertools import combinations, groupby, product
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from exact.rational import digits, kernels
from exact.rational.digits import Digits
from exact.rational.kernels import WIDTH, Planes
from exact.threads import spans, spread, workers

LONGEST = 1 << 11
"""Terms in one GEMM. Karatsuba's sums of two digits double each factor: 2^11 · 2^21 · 2^21 = 2^53."""

MOST_PLANES = 128
"""On the narrower side. It keeps an int64 column from overflowing, and past it FLINT is faster."""

RARE = 1 / 64
"""A digit costs BLAS about this share of what it costs one by one."""

Group: TypeAlias = tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Factor:
    """A matrix [row, k], sorted into dense planes and the rare digits of the others."""

    digits: Digits
    planes: Planes
    dense: Group
    starts: NDArray[np.int64]
    rare: NDArray[np.int64]

    def operands(self, groups: tuple[Group, ...], rows: slice) -> NDArray[np.float64]:
        """For each group, the sum of its planes."""
        out = np.empty((len(groups), rows.stop - rows.start, self.planes.shape[2]))
        for target, (first, *second) in zip(out, groups, strict=True):
            plane = self.planes[first, rows]
            target[...] = plane + self.planes[second[0], rows] if second else plane
        return out

    def for_kernel(self) -> Any:
        return self.planes, np.array(self.dense, np.int64), self.starts, self.rare


def factors(matrix: Digits) -> list[Factor]:
    """The matrix in runs of at most LONGEST terms."""
    runs = spans(matrix.shape[1], LONGEST)
    return [
        _factor(matrix if len(runs) == 1 else replace(matrix, planes=matrix.planes[..., k])) for k in runs
    ]


def _factor(matrix: Digits) -> Factor:
    flat, (rows, length) = matrix.flat(), matrix.shape
    dense, found = [], [np.empty((0, 4), np.int64)]
    for p, plane in enumerate(flat):
        # Calling a plane dense is always right, so a sample may decide it.
        sample = plane[:: 1 + 2 * (plane.size >> 11)]
        if np.count_nonzero(sample) > 4 * RARE * sample.size or (
            (where := np.flatnonzero(plane != 0)).size > RARE * plane.size
        ):
            dense.append(p)
        else:
            found.append(np.stack([*np.divmod(where, length), np.full_like(where, p), plane[where]], 1))
    rare = np.concatenate(found)
    rare = rare[np.argsort(rare[:, 0], kind="stable")]
    starts = np.concatenate([[0], np.bincount(rare[:, 0], minlength=rows).cumsum()])
    return Factor(matrix, flat.reshape(len(flat), rows, length), tuple(dense), starts, rare)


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
    count = max(below + len(x.planes) + len(w.planes), len(bias_planes)) + 1
    out = digits.blank(max(count - drop // WIDTH, 0), (m, n))

    paired = min(m, n) >= 48 and length >= 128
    x_groups, w_groups, terms = (_karatsuba if paired else _schoolbook)(x.dense, w.dense)
    sides = x.for_kernel(), w.for_kernel()

    def run(tile: tuple[slice, slice]) -> None:
        rows, columns = tile
        if paired:
            products = np.empty((len(x_groups), rows.stop - rows.start, columns.stop - columns.start))
            for target, a, b in zip(products, x_groups, w_groups, strict=True):
                np.matmul(x.operands((a,), rows)[0], w.operands((b,), columns)[0].T, out=target)
        else:
            products = x.operands(x_groups, rows).reshape(-1, length) @ w.operands(w_groups, columns).mT
        products = products.reshape(-1, (rows.stop - rows.start) * (columns.stop - columns.start))
        corners = rows.start, rows.stop, columns.start, columns.stop
        kernels.finish_tile(products, terms, *sides, bias_planes, corners, below, drop, out)

    count = len(x_groups) if paired else len(x_groups) * len(w_groups)
    spread(run, _tiles(m, n, length, max(count, 1), paired))
    return digits.trimmed(out, (m, n), lowest, x.digits.denominator * w.digits.denominator)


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


Scheme: TypeAlias = tuple[tuple[Group, ...], tuple[Group, ...], NDArray[np.int64]]
"""The operands on each side, and rows (product, column, sign) that say where each product goes."""


@lru_cache(256)
def _schoolbook(x: Group, w: Group) -> Scheme:
    """Every plane of x times every plane of w."""
    terms = [(index, p + q, 1) for index, (q, p) in enumerate(product(w, x))]
    return tuple((p,) for p in x), tuple((q,) for q in w), np.array(terms, np.int64).reshape(-1, 3)


@lru_cache(256)
def _karatsuba(x: Group, w: Group) -> Scheme:
    """s planes by s in s(s+1)/2 products: a_i·b_j + a_j·b_i = (a_i+a_j)(b_i+b_j) − a_i·b_i − a_j·b_j."""
    pairs: list[tuple[Group, Group]] = []
    terms = []
    for a, b in product(_runs(x), _runs(w)):
        while size := min(len(a), len(b)):
            first = len(pairs)
            pairs += [((a[i],), (b[i],)) for i in range(size)]
            terms += [(first + i, a[i] + b[i], 1) for i in range(size)]
            for i, j in combinations(range(size), 2):
                terms += [
                    (len(pairs), a[i] + b[j], 1),
                    (first + i, a[i] + b[j], -1),
                    (first + j, a[i] + b[j], -1),
                ]
                pairs.append(((a[i], a[j]), (b[i], b[j])))
            a, b = (a[size:], b) if len(a) > size else (a, b[size:])
    return tuple(a for a, _ in pairs), tuple(b for _, b in pairs), np.array(terms, np.int64).reshape(-1, 3)


def _runs(planes: Group) -> list[list[int]]:
    """Consecutive planes, grouped."""
    return [[p for _, p in run] for _, run in groupby(enumerate(planes), lambda pair: pair[1] - pair[0])]
