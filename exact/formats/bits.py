"""Single machine instructions that Numba does not expose. They can be called from kernels only."""

import math
from fractions import Fraction
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from exact.compiled import inline, instruction

_GOLDEN, _MIXING = 0x9E3779B97F4A7C15, ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1))


def _bits_of(context: Any, x: Any) -> Any:
    return types.int64(types.float64), lambda _, code, __, args: code.bitcast(args[0], ir.IntType(64))


def _from_bits(context: Any, bits: Any) -> Any:
    return types.float64(types.int64), lambda _, code, __, args: code.bitcast(args[0], ir.DoubleType())


def _fma(context: Any, a: Any, b: Any, c: Any) -> Any:
    """a·b + c rounded once. Where the processor has no such instruction, LLVM calls the C library's."""
    return a(a, a, a), lambda _, code, __, args: code.fma(*args)


def _leading_zeros(context: Any, n: Any) -> Any:
    return types.int64(types.int64), lambda _, code, __, args: code.ctlz(args[0], ir.IntType(1)(0))


def _mix(context: Any, n: Any) -> Any:
    """SplitMix64's output function. Its products must wrap, which Numba's signed ones need not."""

    def emit(_: Any, code: Any, __: Any, args: Any) -> Any:
        word = ir.IntType(64)
        z = code.add(args[0], word(_GOLDEN))
        for shift, factor in _MIXING:
            z = code.mul(code.xor(z, code.lshr(z, word(shift))), word(factor))
        return z

    return types.int64(types.int64), emit


def _where(context: Any, condition: Any, a: Any, b: Any) -> Any:
    """`a if condition else b`, for a condition that differs between the turns of an `each` loop."""
    common = context.unify_types(types.unliteral(a), types.unliteral(b))
    return common(types.boolean, common, common), lambda _, code, __, args: code.select(*args)


def _mix_in_numpy(n: Any) -> Any:
    z = np.int64(n).view(np.uint64) + np.uint64(_GOLDEN)
    for shift, factor in _MIXING:
        z = (z ^ z >> np.uint64(shift)) * np.uint64(factor)
    return z.view(np.int64)


def _fma_in_numpy(a: Any, b: Any, c: Any) -> Any:
    if c.dtype == np.float64:
        return np.frompyfunc(_fma_of_doubles, 3, 1)(a, b, c).astype(np.float64)
    # A float32 product is exact in float64, and a sum that is rounded to odd there may be rounded again.
    product = np.float64(a) * b
    total = product + c
    rest = np.where(abs(product) > abs(c), c - (total - product), product - (total - c))
    stays = (total.view(np.int64) & 1 == 1) | ~(abs(rest) > 0)
    return np.float32(np.where(stays, total, np.nextafter(total, rest * np.inf)))


def _fma_of_doubles(a: float, b: float, c: float) -> float:
    if not (a and b and math.isfinite(a) and math.isfinite(b)):
        return a * b + c
    if not math.isfinite(c):
        return c
    total = Fraction(a) * Fraction(b) + Fraction(c)
    return float(total) if abs(total) < 2**1024 - 2**970 else math.inf if total > 0 else -math.inf


bits_of = instruction(_bits_of, lambda x: np.float64(x).view(np.int64))
from_bits = instruction(_from_bits, lambda bits: np.int64(bits).view(np.float64))
fma = instruction(_fma, _fma_in_numpy)
leading_zeros = instruction(_leading_zeros, lambda n: 64 - (int(n) % 2**64).bit_length())
mix = instruction(_mix, _mix_in_numpy)
where = instruction(_where, np.where)


@inline
def two_to(exponent: int) -> float:
    """2^exponent, for −1022 ≤ exponent ≤ 1023."""
    power: float = from_bits((exponent + 1023) << 52)
    return power


@inline
def exponent_of(x: float) -> int:
    """floor(log2 |x|) of a normal float64; −1023 below those, and 1024 for infinity and NaN."""
    exponent: int = ((bits_of(x) >> 52) & 0x7FF) - 1023
    return exponent
