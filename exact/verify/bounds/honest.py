"""`Honest`: an arithmetic whose results hold what any honest kernel computes in the declared formats.

Beyond the order and FMA, a kernel is free to: keep or flush values below the accumulator's normal range;
round its operands to the format, or use them as given; keep or round each intermediate value; add the bias
after the cast; fold a scale or an addition into the sum before it; divide by way of a reciprocal; multiply a
difference out; take a variance in one pass; and miss a function by its limit.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from exact.arithmetic import Doubles, Move, Value
from exact.floats import Floats
from exact.formats import Format
from exact.functions import function_named
from exact.functions.record import LIBM
from exact.nets.operators.operands import along
from exact.verify.bounds import functions, interval
from exact.verify.bounds.interval import Interval, corners, floats_of
from exact.verify.bounds.recipe import TF32, Bounds, quietly
from exact.verify.bounds.sums import Add, total_of, with_bias


@dataclass(frozen=True, eq=False)
class _Fusable(Interval):
    """A value that remembers enough of its origin for the next step to be fused with it."""

    terms: int = 0
    """The length of the sum that it came from, which a later addend may have joined."""
    mass: Doubles | None = None
    """Σ|terms| of that sum, whose weights a later factor may have joined."""
    inputs: float = 0.0
    """The greatest Σ|x| of that sum."""
    operands: Doubles | None = None
    """|a| + |b|, if the value is a + b or its square."""
    squared: bool = False

    def arrange(self, move: Move) -> Interval:
        moved = self.map(move)
        mass, operands = (None if v is None else move(v) for v in (self.mass, self.operands))
        return replace(self, lower=moved.lower, upper=moved.upper, mass=mass, operands=operands)


def _from_sums(x: Interval, *values: Value, gain: Doubles | float = 1.0) -> _Fusable:
    """x, as `gain` times the total of whichever of the values came from a dot product."""
    sums = [value for value in values if isinstance(value, _Fusable) and value.mass is not None]
    if not sums:
        return _Fusable(x.lower, x.upper)
    mass = np.broadcast_to(sum(np.asarray(s.mass) for s in sums) * gain, x.shape)
    return _Fusable(x.lower, x.upper, max(s.terms for s in sums), mass, sum(s.inputs for s in sums))


def _running(start: int, terms: Doubles) -> Doubles:
    return terms.cumsum(-1)[..., start:]


def typed_kernel(floats: Floats, dtype: str) -> Floats:
    """The recipe where the model works in this dtype. No sum need be wider than both it and float32."""
    typed = floats.typed(dtype)
    enough = typed.format if typed.format.precision >= 24 else Format.of("float32")
    return replace(typed, accumulate=enough) if typed.accumulate.precision > enough.precision else typed


def step_recipes(main: Floats, dtypes: Iterable[str]) -> list[Floats]:
    """The main recipe, and that of each of the model's own dtypes."""
    return [main, *(typed_kernel(main, dtype) for dtype in sorted(set(dtypes)) if dtype)]


class Honest(Bounds):
    """`lower` makes the final cast. With `transforms`, each product gets a fast convolution's allowance."""

    def __init__(self, floats: Floats, transforms: bool = False) -> None:
        super().__init__(floats)
        self.transforms = transforms
        self.rescales = False
        """Whether an exponential has been taken, so that a later sum may be a softmax's."""
        self.normal = 2.0**floats.accumulate.emin
        self.summation = replace(self.summation, tiny=self.normal)
        self.formats = tuple(dict.fromkeys([floats.accumulate, floats.format, floats.output]))
        self.stores = floats.accumulate, floats.output
        nearest = floats.rounding.startswith("nearest") and floats.cast_mode.startswith("nearest")
        self.unit = max(format.unit_roundoff for format in self.formats) * (1 if nearest else 2)
        self.tiny = max(self.normal, *(format.smallest for format in self.formats))

    def typed(self, dtype: str) -> "Honest":
        return _Typed(typed_kernel(self.floats, dtype), self.transforms)

    def _kept_or_rounded(self, x: Value, *formats: Format) -> Interval:
        """As it is, or after any of these conversions in turn, or flushed."""
        result, source = Interval.of(x), None if isinstance(x, Interval) else floats_of(x)
        for format in dict.fromkeys(formats):
            if source is None or not format.holds(Format.of(source.dtype)):
                result = result.hull(result.round(format, self.floats.cast_mode))
        return result.or_flushed(self.normal)

    def _operand(self, x: Value, format: Format | None = None) -> Interval:
        if format == TF32:  # hardware cuts the low bits, or rounds ties away
            given = Interval.of(x)
            return given.round(TF32, "down").hull(given.round(TF32, "up")).or_flushed(self.normal)
        if format:
            return self._kept_or_rounded(x, self.floats.accumulate, format)
        return x if isinstance(x, Interval) else self._kept_or_rounded(x, *self.formats)

    def _step(self, result: Interval, roundings: int = 1, absolute: Doubles | None = None) -> Interval:
        tiny = roundings * self.tiny
        ends = result.widen((1 + self.unit) ** roundings - 1, tiny if absolute is None else absolute + tiny)
        if absolute is None:  # rounding keeps the sign
            ends = Interval(np.where(result.lower >= 0, np.maximum(ends.lower, 0), ends.lower), ends.upper)
        greatest = ends.magnitude.max(initial=0)
        overflowing = [format for format in self.formats if not greatest <= format.largest]
        return self._kept_or_rounded(ends, *overflowing) if overflowing else ends

    @quietly
    def store(self, x: Value) -> Interval:
        kept = self._kept_or_rounded(x, *self.stores)
        return replace(x, lower=kept.lower, upper=kept.upper) if isinstance(x, Interval) else kept

    @quietly
    def lower(self, x: Value) -> Interval:
        return self._operand(x).round(self.floats.output, self.floats.cast_mode)

    @quietly
    def dot(self, x: Value, w: Value, bias: Value | None = None) -> Interval:
        n, (x, w) = x.shape[-1], (self._factor(x), self._factor(w))
        total, size = self.summation.moments(x, w)
        spare: Doubles | float = 0.0
        if self.transforms:
            spare = functions.transform_allowance(x.magnitude, w.magnitude, self.floats.accumulate)
        result = self.store(self.summation.enclose(total, size, n, spare))
        if bias is not None:
            addend = self._operand(bias)
            after_cast = corners(np.add, result, addend).widen(0.0)
            within = self.summation.enclose(*with_bias(total, size, addend), n, spare)
            result = self.store(within.hull(after_cast))
        inputs = float(np.nanmax(x.magnitude.sum(-1), initial=0))
        return _Fusable(result.lower, result.upper, n, np.broadcast_to(size, result.shape), inputs)

    @quietly
    def sum(self, x: Value, add: Add = total_of) -> Interval:
        """Four more roundings cover a running mean.

        A softmax that rescales as it goes gives each term up to n more factors, in its numerator too. The
        denominator takes the error of both.
        """
        terms = self._operand(x)
        rescaling = functions.RESCALING * functions.library_unit(self.floats.accumulate) * x.shape[-1]
        relative = 4 * self.summation.unit + self.rescales * math.expm1(min(rescaling, 700))
        total, spare = self.summation.sum(terms, add), relative * add(terms.magnitude)
        if isinstance(x, _Fusable) and x.squared and x.operands is not None:
            # Σ(x − μ)² taken as Σx² − nμ² errs by a multiple of Σ(|x| + |μ|)², and may be ∞ − ∞.
            squares = self._step(Interval.of(np.square(x.operands))).upper
            most = self.summation.sum(Interval.of(squares), add).upper
            spare = spare + (self.summation.growth(x.shape[-1] + 4) + 4 * self.unit) * most
            total = total.unknown_where(np.isinf(most))
        return self._step(total.widen(0.0, spare))

    def prefix_sums(self, x: Value) -> Value:
        """Those of nearly the same length share a bound, since a sum is one of more terms that are zero."""
        parts, start, (*lead, count) = [], 0, x.shape
        while start < count:
            stop = min(start + start // 16 + 1, count)
            parts.append(self.sum(along(x, len(lead), slice(stop)), partial(_running, start)))
            start = stop
        return self.join(parts, len(lead))

    @quietly
    def add(self, a: Value, b: Value) -> Interval:
        """(a + b)·c may be computed as a·c + b·c, so the error is relative to the operands."""
        first, second = self._operand(a), self._operand(b)
        size, terms = first.magnitude + second.magnitude, max(getattr(v, "terms", 0) for v in (a, b))
        share = 2 * self.unit + (self.summation.growth(terms) if terms else 0)
        infinite = np.isinf(first.lower) & (first.lower == first.upper)  # a mask's −∞ stays −∞
        result = self._step(corners(np.add, first, second), 1, np.where(infinite, 0, share * size))
        return replace(_from_sums(result, a, b), operands=size)

    def _scaled(self, result: Interval, x: Value, gain: Doubles) -> _Fusable:
        """A factor that is folded into the weights of the sum x, or into its inputs too, rounds them anew."""
        own = _from_sums(result, x, gain=gain)
        if own.mass is None:
            return own
        ends = result.widen(0.0, ((1 + self.unit) ** 2 - 1) * own.mass + 2 * self.tiny * own.inputs)
        return replace(own, lower=ends.lower, upper=ends.upper)

    @quietly
    def multiply(self, a: Value, b: Value) -> Interval:
        if not getattr(a, "terms", 0):
            a, b = b, a
        second = self._operand(b)
        return self._scaled(self._step(interval.product(self._operand(a), second)), a, second.magnitude)

    @quietly
    def square(self, x: Value) -> Interval:
        operand = self._operand(x)
        result = self._step(interval.square(operand))
        if isinstance(x, _Fusable) and not x.squared:
            return _Fusable(result.lower, result.upper, operands=x.operands, squared=True)
        return self._scaled(result, x, operand.magnitude)

    @quietly
    def divide(self, a: Value, b: Value) -> Interval:
        """A reciprocal and a product are two roundings, and a GPU's fast division is within 2 ulps."""
        divisor = self._operand(b)
        result = self._step(interval.quotient(self._operand(a), divisor), 4)
        return self._scaled(result, a, 1 / np.minimum(np.abs(divisor.lower), np.abs(divisor.upper)))

    @quietly
    def power(self, base: Value, exponent: Value) -> Interval:
        x, p = self._operand(base), self._operand(exponent)
        result = interval.power(x, p)
        relative = np.expm1(functions.power_limit(x, p, self.floats.accumulate)) + LIBM
        return self._step(result.widen(0.0, np.nan_to_num(relative * result.magnitude, posinf=np.inf)), 2)

    @quietly
    def apply(self, function: str, x: Value) -> Interval:
        record, argument = function_named(function), self._operand(x)
        result = functions.image(record, argument)
        self.rescales |= function in ("exp", "exp2")
        if record.whole:
            return result
        if record.allowance is None:  # a GPU's reciprocal square root is within 2 ulps
            return self._step(result, 4)
        size = np.minimum(argument.magnitude, np.finfo(float).max)
        allowed = functions.limit(record, size, result.magnitude, self.floats.accumulate, self.unit)
        ends = self._step(result, 2, allowed)
        if record.odd and record.keeps_sign:
            lower = np.where(argument.lower >= 0, np.maximum(ends.lower, 0), ends.lower)
            return Interval(lower, np.where(argument.upper <= 0, np.minimum(ends.upper, 0), ends.upper))
        never_negative = record.values.lower == 0 and not record.intermediate  # a formula may cancel
        return ends.map(lambda end: np.maximum(end, 0)) if never_negative else ends


class _Typed(Honest):
    """For the steps in another dtype than the main one. A kernel may leave out the model's last cast too."""

    def lower(self, x: Value) -> Interval:
        return self.store(x)
