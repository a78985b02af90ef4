"""exp and sigmoid on bulk data to hundreds of bits, in compiled fixed-point arithmetic.

A number is Σ_j limbs[j]·B^−j for j from 0 to n, with B = 2^WIDTH and whole limbs of at most B/2, held in
float64. Errors below are absolute, in units of ε = n·B^(1−n). For n ≤ 512, no sum of products rounds.
"""

from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np
from flint import arb
from numpy.typing import NDArray

from exact.compiled import kernel
from exact.precision import working_precision
from exact.rational import digits
from exact.rational.digits import Digits
from exact.rational.kernels import WIDTH, Planes
from exact.threads import spans, spread

Limbs: TypeAlias = NDArray[np.float64]

BASE = float(1 << WIDTH)
MOST_BITS = 510 * WIDTH
LANES = 128
"""Elements in a block, whose limbs stay in the cache."""

STEP, LEVELS = 7, 5
"""exp(−J/B) is a product of LEVELS entries from tables, one for each STEP bits of J."""

REACH = 2 ** (STEP * LEVELS - WIDTH) - 1
"""The largest magnitude of an argument. exp(−REACH) lies under 2^−MOST_BITS."""


def evaluate(x: Digits, bits: int, sigmoid: bool) -> tuple[Digits, int]:
    """sigmoid(x) or else exp(−|x|), and an exponent of at most −bits whose power of two bounds the error.

    x has no denominator and is within REACH. At x = 0 there is no error.

    The kernel errs by under 64ε ≤ B^(2−n)/64. Cutting x to n limbs adds under B^−n, since neither function
    has a slope over 1, and dropping the result's last two limbs adds under 0.51·B^(2−n).
    """
    n = max(-(-bits // WIDTH), 2) + 2
    aligned = x.at(min(x.exponent // WIDTH, -n) * WIDTH)
    planes = aligned.flat()[-n - aligned.exponent // WIDTH :][: n + 1]
    signs = x.sign().reshape(-1)
    out, tables = digits.blank(n - 1, x.shape), _tables(-(-n // 16) * 16)
    spread(
        lambda s: _evaluate(planes, signs, sigmoid, *tables, out, s.start, s.stop), spans(signs.size, 2048)
    )
    return digits.trimmed(out, x.shape, WIDTH * (2 - n)), WIDTH * (2 - n)


@lru_cache(8)
def _tables(n: int) -> tuple[Limbs, Limbs]:
    """exp(−j·2^(STEP·level)/B) as [level, j, limb], and 1/k! as [k, limb].

    Cut to any m ≤ n limbs, each is within 2·B^−m.
    """
    with working_precision(WIDTH * n + 64):
        values = [
            (-arb((j, STEP * level - WIDTH))).exp() for level in range(LEVELS) for j in range(1 << STEP)
        ]
        values += [1 / arb.fac_ui(k) for k in range(n)]
        whole = [int((value * arb((1, WIDTH * n))).mid().floor().unique_fmpz()) for value in values]
    found = digits.from_integers(np.array(whole, object)).at(0).planes[: n + 1]
    limbs = np.ascontiguousarray(found[::-1].T, np.float64)
    return limbs[:-n].reshape(LEVELS, 1 << STEP, n + 1), limbs[-n:]


@kernel
def _multiply(a: Limbs, b: Limbs, plus: Limbs, sign: float, m: int, out: Limbs, total: Limbs) -> None:
    """out = plus + sign·a·b, to m limbs, where `plus` is one number for all lanes. out may be a or b.

    Column c has c + 1 products of at most B²/4, so the columns past m come to under ¾·m·B^(1−m). That
    leaves room within m·B^(1−m) for operands that were themselves cut to m limbs.
    """
    for i in range(LANES):
        total[i] = 0.0
    for c in range(m, -1, -1):
        p = 0
        while p + 3 <= c:  # four at a time, to save on loads and stores
            a0, a1, a2, a3 = a[p], a[p + 1], a[p + 2], a[p + 3]
            b0, b1, b2, b3 = b[c - p], b[c - p - 1], b[c - p - 2], b[c - p - 3]
            for i in range(LANES):
                total[i] += (a0[i] * b0[i] + a1[i] * b1[i]) + (a2[i] * b2[i] + a3[i] * b3[i])
            p += 4
        for q in range(p, c + 1):
            a0, b0 = a[q], b[c - q]
            for i in range(LANES):
                total[i] += a0[i] * b0[i]
        target, extra, down = out[c], plus[c], 1 / BASE if c else 0.0
        for i in range(LANES):
            column = extra + sign * total[i]
            carry = np.rint(column * down)
            target[i], total[i] = column - carry * BASE, sign * carry


@kernel
def _exp(h: Limbs, index: Any, powers: Limbs, factorials: Limbs, y: Limbs, work: Limbs, total: Limbs) -> None:
    """y = exp(h − index/B) within 8ε, for |h| < 1.01/(2B) and index ≥ 0.

    Horner's step k works to n − k limbs, so it errs by under ε·B^k, which h^k shrinks to ε·0.51^k. The terms
    from hⁿ on lie under B^−n. Each table's entry is at most 1, and adds ε.
    """
    n, zero = len(y) - 1, np.zeros(len(y))
    y[:] = 0.0
    for k in range(n - 1, -1, -1):
        _multiply(h, y, factorials[k], 1.0, n - k, y, total)
    for level in range(LEVELS):
        if (index >> STEP * level).any():
            for i in range(LANES):
                entry = powers[level, (index[i] >> STEP * level) & ((1 << STEP) - 1)]
                for j in range(n + 1):
                    work[j, i] = entry[j]
            _multiply(y, work, zero, 1.0, n, y, total)


@kernel
def _reciprocal(d: Limbs, y: Limbs, work: Limbs, total: Limbs) -> None:
    """y = 1/d within 8ε, for d from 0.99 to 2.01, by Newton's y·(2 − d·y).

    A step to m limbs turns an error e into under 2.01·e² + 3m·B^(1−m). That keeps e under 8m·B^(1−m) if the
    step before had at least (m + 3)/2 limbs, or if m is 4 and e is under 2^−40.
    """
    zero, two, steps = np.zeros(len(y)), np.zeros(len(y)), [len(y) - 1]
    two[0], y[:] = 2.0, 0.0
    while steps[-1] > 4:
        steps.append((steps[-1] + 4) // 2)
    for i in range(LANES):
        rest = 1 / (d[0, i] + (d[1, i] + d[2, i] / BASE) / BASE)
        for j in range(3):
            y[j, i] = np.rint(rest)
            rest = (rest - y[j, i]) * BASE
    for m in steps[::-1]:
        _multiply(d, y, two, -1.0, m, work, total)
        _multiply(y, work, zero, 1.0, m, y, total)


@kernel
def _evaluate(
    planes: Planes,
    signs: Any,
    sigmoid: bool,
    powers: Limbs,
    factorials: Limbs,
    out: Planes,
    start: int,
    stop: int,
) -> None:
    """planes[p] is limb n − p of x, and out[p] is limb n − 2 − p of the result."""
    n = len(out) + 1
    h, y, work = np.zeros((n + 1, LANES)), np.zeros((n + 1, LANES)), np.zeros((n + 1, LANES))
    index, total = np.zeros(LANES, np.int64), np.zeros(LANES)
    for first in range(start, stop, LANES):
        count, sign = min(LANES, stop - first), signs[first:]
        h[:] = 0.0
        for p in range(len(planes)):
            source, target = planes[p, first:], h[n - p]
            for i in range(count):
                target[i] = -source[i] * sign[i]
        for i in range(LANES):  # −|x| = h − index/B
            index[i], h[0, i], h[1, i] = -np.int64(h[0, i] * BASE + h[1, i]), 0.0, 0.0
        _exp(h, index, powers, factorials, y, work, total)
        result = y
        if sigmoid:  # 1/(1 + e^−|x|), which is sigmoid(x) or 1 − sigmoid(x)
            y[0] += 1.0
            _reciprocal(y, h, work, total)
            result = h
        for p in range(len(out)):
            limb, digit, one = result[n - 2 - p], out[p, first:], 1.0 if p == n - 2 else 0.0
            for i in range(count):
                digit[i] = one - limb[i] if sigmoid and sign[i] < 0 else limb[i]
