"""Single machine instructions that Numba does not expose. They can be called from kernels only."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from exact.compiled import inline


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
        z = code.add(args[0], word(0x9E3779B97F4A7C15))
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
            z = code.mul(code.xor(z, code.lshr(z, word(shift))), word(factor))
        return z

    return types.int64(types.int64), emit


bits_of, from_bits, fma, leading_zeros, mix = map(
    intrinsic, (_bits_of, _from_bits, _fma, _leading_zeros, _mix)
)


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
