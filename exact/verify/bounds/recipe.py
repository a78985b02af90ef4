"""`Bounds`: an arithmetic whose results hold what a recipe computes in any order, with or without FMA."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from exact.arithmetic import Arithmetic, Value
from exact.errors import UndecidedError
from exact.floats import Floats
from exact.floats.cores import CORES, shape_of
from exact.formats import Format
from exact.functions import function_named
from exact.functions.record import LIBM
from exact.rational import array, as_numpy
from exact.verify.bounds import functions, interval
from exact.verify.bounds.interval import Interval, corners, floats_of, rising, rounded
from exact.verify.bounds.sums import Summation

TF32 = Format.of("tf32")

F = TypeVar("F", bound=Callable[..., Any])


def quietly(function: F) -> F:
    """Overflow and NaN are ordinary results here."""
    return np.errstate(all="ignore")(function)


def summation_of(floats: Floats) -> Summation:
    accumulate = floats.accumulate
    nearest = floats.rounding.startswith("nearest")
    unit = accumulate.unit_roundoff * (1 if nearest else 2)
    clamps = not nearest or accumulate.overflow == "saturate"
    bits = alignment_bits(floats)
    if bits is None:
        return Summation(accumulate, unit, accumulate.smallest, clamps)
    # A block of j products cuts j + 1 ≤ 2j terms by under 2^-F of the largest, and then cuts their sum.
    unit = 2.0 ** (1 - bits) + 2.0 ** (1 - min(accumulate.precision, bits + 1))
    return Summation(accumulate, unit, 2.0**accumulate.emin, clamps=True, aligned=floats.format)


def alignment_bits(floats: Floats) -> int | None:
    """The fraction bits that a block keeps, if the recipe's order has a tensor core."""
    return min(
        (shape_of(core, floats.format)[1] for core in CORES if core in floats.order.text), default=None
    )


class Bounds(Arithmetic):
    """The formats, the rounding mode and whether the bias follows the cast are the recipe's own.

    Every partial sum is taken to be at least as wide as `floats.accumulate`. A tensor core stands for every
    chain or tree of its blocks. Values are `Interval`s.
    """

    def __init__(self, floats: Floats) -> None:
        self.floats = Floats.of(floats)
        self.summation = summation_of(floats)

    @property
    def holds_infinities(self) -> bool:
        return True

    def typed(self, dtype: str) -> "Bounds":
        return Bounds(self.floats.typed(dtype))

    def _operand(self, x: Value, format: Format | None = None) -> Interval:
        """A constant or a computed value, rounded to the format of its role: `accumulate` by default."""
        format, rounding = format or self.floats.accumulate, self.floats.cast_mode
        if isinstance(x, Interval):
            return x.round(format, rounding)
        if rounding == "stochastic":
            return Interval(rounded(x, format, "down"), rounded(x, format, "up"))
        return Interval.of(rounded(x, format, rounding))

    def _factor(self, x: Value) -> Interval:
        factor = self._operand(x, self.floats.format)
        if self.summation.aligned and self.floats.format.precision > TF32.precision:
            return factor.hull(factor.round(TF32, "toward-zero"))  # a tensor core cuts float32 to tf32
        return factor

    def _step(self, result: Interval) -> Interval:
        """What an elementwise step may give, from the float64 value of its exact result."""
        return result.widen(0.0).round(self.floats.accumulate, self.floats.rounding)

    @quietly
    def lift(self, values: object) -> Interval:
        values = as_numpy(values)
        if floats_of(values) is None and not hasattr(values, "arrange"):
            values = array(values)
        return self._operand(values, self.floats.format)

    @quietly
    def store(self, x: Value) -> Interval:
        return self._operand(x, self.floats.output)

    def lower(self, x: Value) -> Interval:
        return self.store(x)

    @quietly
    def dot(self, x: Value, w: Value, bias: Value | None = None) -> Interval:
        factors = self._factor(x), self._factor(w)
        if bias is not None and self.floats.bias == "after":
            cast = self.store(self.summation.dot(*factors))
            return self.store(corners(np.add, cast, self._operand(bias)).widen(0.0))
        return self.store(self.summation.dot(*factors, None if bias is None else self._operand(bias)))

    @quietly
    def sum(self, x: Value) -> Interval:
        return self.summation.sum(self._operand(x))

    @quietly
    def add(self, a: Value, b: Value) -> Interval:
        return self._step(corners(np.add, self._operand(a), self._operand(b)))

    @quietly
    def negate(self, x: Value) -> Interval:
        ends = self._operand(x).map(np.negative)
        return Interval(ends.upper, ends.lower)

    @quietly
    def multiply(self, a: Value, b: Value) -> Interval:
        return self._step(interval.product(self._operand(a), self._operand(b)))

    @quietly
    def square(self, x: Value) -> Interval:
        return self._step(interval.square(self._operand(x)))

    @quietly
    def divide(self, a: Value, b: Value) -> Interval:
        return self._step(interval.quotient(self._operand(a), self._operand(b)))

    @quietly
    def power(self, base: Value, exponent: Value) -> Interval:
        return self._step(interval.power(self._operand(base), self._operand(exponent)).widen(LIBM))

    @quietly
    def maximum(self, a: Value, b: Value) -> Interval:
        return rising(np.maximum, self._operand(a), self._operand(b))

    @quietly
    def apply(self, function: str, x: Value) -> Interval:
        result = functions.image(function_named(function), self._operand(x))
        return result.round(self.floats.accumulate, self.floats.rounding)

    def argmax(self, x: Value) -> NDArray[np.int64]:
        ends = Interval.of(x)
        best = np.argmax(ends.lower, axis=-1, keepdims=True)
        least, places = np.take_along_axis(ends.lower, best, -1), np.arange(ends.shape[-1])
        if not np.all((ends.upper < least) | (ends.upper == least) & (places > best) | (places == best)):
            raise UndecidedError("rounding could change an ArgMax; bound the values that it reads instead")
        return np.asarray(best[..., 0], np.int64)

    @quietly
    def _joinable(self, x: Value) -> Interval:
        """Joining or selecting may round to the accumulator, or leave that to the next step."""
        return Interval.of(x).hull(self._operand(x))

    def select(self, condition: NDArray[np.bool_], a: Value, b: Value) -> Interval:
        return rising(lambda *ends: np.where(condition, *ends), self._joinable(a), self._joinable(b))

    def join(self, parts: Sequence[Value], axis: int) -> Interval:
        return rising(lambda *ends: np.concatenate(ends, axis), *map(self._joinable, parts))
