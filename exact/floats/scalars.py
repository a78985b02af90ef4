"""Sums and products of float64 values with nothing lost before the one rounding. For kernels only."""

import math
from typing import Any

import numpy as np

from exact.compiled import inline, kernel
from exact.formats.bits import bits_of, fma, from_bits, leading_zeros, two_to, where
from exact.formats.pairs import two_product, two_sum
from exact.formats.rule import DOWN, Rule, parts_of, round_any, round_parts

LIMBS, _LOWEST = 144, -2368
"""32-bit places of a fixed-point number from 2^_LOWEST up, which holds any sum of float64 products."""

_MASK = 2**32 - 1


@inline
def to_odd(high: float, low: float) -> float:
    """high + low rounded to odd, where high is the nearest float64. Rounding that to 51 bits or fewer, in any
    deterministic mode, gives what rounding the exact value would."""
    bits = bits_of(high)
    odd: float = where(abs(low) > 0, from_bits((bits - ((bits ^ bits_of(low)) < 0)) | 1), high)
    return odd


@inline
def zero_sign(mode: int) -> float:
    """Values that cancel give +0, or −0 when rounding down: s·(s·a + s·b) does so, with this s."""
    return -1.0 if mode == DOWN else 1.0


@inline
def add_odd(a: float, b: float, mode: int) -> float:
    """a + b rounded to odd, unless it overflows."""
    sign = zero_sign(mode)
    high, low = two_sum(sign * a, sign * b)
    return sign * to_odd(high, low)


@inline
def is_moderate(x: float, bound: float) -> bool:
    return (abs(x) < bound) & (abs(x) > 1 / bound)


@kernel
def round_pair(high: float, low: float, scale: int, rule: Rule, mode: int, key: int) -> float:
    """(high + low)·2^scale, where high is the nearest float64 and 2^−900 < |high| < 2^900."""
    significand, exponent = parts_of(high)
    if low != 0:
        if abs(significand) == 2**61 and (low < 0) != (high < 0):
            significand, exponent = 2 * significand, exponent - 1
        units = math.copysign(max(abs(low) * two_to(-exponent), 0.25), low)
        whole = np.floor(units)
        significand = (significand + int(whole)) | (whole != units)
    return round_parts(significand, exponent + scale, rule, mode, key)


@kernel
def fused(a: float, b: float, c: float, rule: Rule, mode: int, key: int) -> float:
    """a·b + c, rounded once to any format."""
    sign = zero_sign(mode)
    high = sign * fma(sign * a, b, sign * c)
    if is_moderate(a, 2.0**200) and is_moderate(b, 2.0**200) and (c == 0 or is_moderate(c, 2.0**400)):
        # Boldo and Muller: a·b + c = high + ((upper − high) + middle) + lower, each operation being exact.
        product, error = two_product(a, b)
        partial, lower = two_sum(c, error)
        upper, middle = two_sum(product, partial)
        if high != 0:
            low = add_odd((upper - high) + middle, lower, mode)
            return round_pair(high, low, 0, rule, mode, key)
    elif a != 0 and b != 0 and math.isfinite(a) and math.isfinite(b) and math.isfinite(c):
        return exact_dot(np.array([a, c]), np.array([b, 1.0]), rule, mode, key)
    return round_any(high, rule, mode, key)


@inline
def _deposit(limbs: Any, value: float, scale: int) -> None:
    if value != 0:
        significand, exponent = parts_of(value)
        place = exponent + scale - _LOWEST
        low, high = (significand & _MASK) << (place & 31), (significand >> 32) << (place & 31)
        limbs[place >> 5] += low & _MASK
        limbs[(place >> 5) + 1] += (low >> 32) + (high & _MASK)
        limbs[(place >> 5) + 2] += high >> 32


@kernel
def exact_dot(a: Any, b: Any, rule: Rule, mode: int, key: int) -> float:
    """Σ a·b, rounded once to any format."""
    limbs, sign = np.zeros(LIMBS, np.int64), zero_sign(mode)
    special = -0.0  # sign times the sum of the infinities, NaNs and zeros, with +0 for any other term
    for i in range(a.size):
        if a[i] != 0 and b[i] != 0 and math.isfinite(a[i]) and math.isfinite(b[i]):
            (m, e), (n, f) = parts_of(a[i]), parts_of(b[i])
            high, low = two_product(float(m), float(n))
            _deposit(limbs, high, e + f)
            _deposit(limbs, low, e + f)
            special += 0.0
        else:
            special += sign * a[i] * b[i]
    direction, top = 1, -1
    for _ in range(2):  # a negative total leaves a carry of −1; it is then negated and carried again
        carry, top = 0, -1
        for i in range(LIMBS):
            carry += direction * limbs[i]
            limbs[i], carry = carry & _MASK, carry >> 32
            top = i if limbs[i] else top
        if carry == 0 or direction < 0:
            break
        direction = -1
    if top < 0 or special != 0:
        return round_any(sign * special, rule, mode, key)
    spare = leading_zeros(limbs[top]) - 32
    tail = (limbs[top - 1] << 30 | limbs[top - 2] >> 2), 32 - spare
    size = limbs[top] << (30 + spare) | tail[0] >> tail[1]
    size |= (tail[0] & ((1 << tail[1]) - 1) != 0) | (limbs[top - 2] & 3 != 0)
    for i in range(top - 2):
        size |= limbs[i] != 0
    return round_parts(direction * size, 32 * top + _LOWEST - 30 - spare, rule, mode, key)
