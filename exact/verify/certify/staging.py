"""`Staging`: the arithmetic that turns a network into stages, whose noises cover a recipe in every order.

Steps on constants alone are left to `Bounds`. A step that is neither affine in the input, a maximum nor a
scalar function is refused.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from exact.arithmetic import Arithmetic, Move, Value
from exact.errors import ExactError, LimitError
from exact.floats import Floats
from exact.formats import Format
from exact.functions import function_named
from exact.verify.bounds import Bounds, Interval, functions, interval
from exact.verify.bounds.recipe import TF32, quietly
from exact.verify.bounds.sums import ball
from exact.verify.certify.problem import FlatNet
from exact.verify.certify.stages import LARGEST, Activation, Affine, Indices, Stage, Stages, span

MOST_TERMS = 2**24
ZERO, ONE, MINUS_ONE = (Interval.of(np.array(number)) for number in (0.0, 1.0, -1.0))


@dataclass(frozen=True, eq=False)
class Variables:
    numbers: Indices
    """Counted from 1, since layout pads with 0."""
    formats: frozenset[Format] | None = None
    """Each element is a number of one of these. None if it may be any real."""

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.numbers.shape)

    def arrange(self, move: Move) -> "Variables":
        return replace(self, numbers=np.asarray(move(self.numbers)))


class Draft:
    """The stages so far."""

    def __init__(self, inputs: int) -> None:
        self.inputs, self.size, self.terms, self.stages = inputs, inputs, 0, list[Stage]()

    def append(self, stage: Stage, shape: Sequence[int]) -> Variables:
        self.stages.append(stage)
        self.size = span(stage).stop
        return Variables(np.arange(stage.start + 1, self.size + 1).reshape(shape))

    def affine(self, x: Indices, w: Interval, bias: Interval = ZERO, **noise: float) -> Variables:
        """bias + Σ w·x along the last axis, all broadcast. `noise` has more of `Affine`'s fields."""
        *shape, terms = np.broadcast_shapes(x.shape, w.shape, (*bias.shape, 1))
        count = math.prod(shape)
        self.terms += count * max(terms, 1)
        if self.terms > MOST_TERMS:
            raise LimitError(f"the network takes over {MOST_TERMS:,} multiplications; certify a smaller one")
        x = np.broadcast_to(x, (*shape, terms)).reshape(count, terms)
        weights, spread = (np.broadcast_to(a, (*shape, terms)).reshape(count, terms) for a in ball(w))
        offset, floor = (np.broadcast_to(a, shape).ravel() for a in ball(bias))
        if not x.all():  # padding, which turns an infinite weight into NaN here as well
            weights, spread = weights * (x > 0), spread * (x > 0)
        stage = Affine(self.size, np.maximum(x - 1, 0), weights, offset, spread, floor, **noise)
        return self.append(stage, shape)

    def variables(self, x: Variables | Interval) -> Indices:
        """With a variable of its own for each constant, and for padding."""
        if isinstance(x, Interval):
            return self.affine(np.zeros(0, np.intp), ONE, x).numbers
        return x.numbers if x.numbers.all() else self.affine(x.numbers[..., None], ONE, ZERO).numbers

    def activation(self, x: Variables, function: str = "", floats: Floats | None = None) -> Variables:
        sources = self.variables(x).ravel() - 1
        record = function_named(function) if function else None
        return self.append(Activation(self.size, sources, record, floats), x.shape)


def stages_of(flat: FlatNet, floats: Floats | None, exact_too: bool = False) -> Stages:
    """Stands for the network over the reals, or under the recipe in every order; with `exact_too`, for both.

    Without it the weights are the rounded ones. With it, each spans its exact and its rounded value.
    """
    return Staging(Draft(flat.size), floats, exact_too).staged(flat)


def _varies(*values: Value) -> bool:
    return any(isinstance(value, Variables) for value in values)


def _unit(format: Format, mode: str) -> float:
    return format.unit_roundoff * (1 if mode.startswith("nearest") else 2)


def _refusal(step: str) -> ExactError:
    return ExactError(
        f"{step} has no linear relaxation here; certify a network of affine steps, maxima and scalar "
        "functions, and leave out a final softmax unless only a decision over the reals is asked"
    )


class Staging(Bounds):
    """Its values are `Variables`, and `Interval`s for constants. `floats` is None for the reals."""

    def __init__(self, draft: Draft, floats: Floats | None, exact_too: bool = False) -> None:
        super().__init__(floats or Floats("float64"))
        self.draft, self.rounds, self.exact_too = draft, floats is not None, exact_too or floats is None
        self._unit = _unit(self.floats.accumulate, self.floats.rounding)
        for name in re.findall(r"[:@]([a-z][\w+-]*)", self.floats.order.text):
            if not Format.of(name).holds(self.floats.accumulate):
                raise ExactError(f"the order takes partial sums in {name}; give accumulate={name} instead")

    def staged(self, flat: FlatNet) -> Stages:
        y = flat.forward(Variables(np.arange(1, flat.size + 1)), self)
        outputs = self.draft.variables(y if isinstance(y, Variables) else Interval.of(y)) - 1
        return Stages(flat.size, tuple(self.draft.stages), outputs)

    def typed(self, dtype: str) -> "Staging":
        return Staging(self.draft, self.floats.typed(dtype), self.exact_too) if self.rounds else self

    def _once(self, x: Indices, w: Interval, bias: Interval, format: Format, mode: str) -> Variables:
        """bias + Σ w·x, rounded once: that is off by u·|result|, or by the least number if it underflows."""
        if not self.rounds:
            return self.draft.affine(x, w, bias)
        y = self.draft.affine(x, w, bias, relative=_unit(format, mode), limit=format.largest)
        self._add_noise(floor=format.smallest)
        return replace(y, formats=frozenset([format]))

    def _scaled(self, x: Variables, factor: Interval) -> Variables:
        w = factor.arrange(lambda end: end[..., None])
        return self._once(x.numbers[..., None], w, ZERO, self.floats.accumulate, self.floats.rounding)

    def _add_noise(self, spread: Value = 0.0, floor: Value = 0.0) -> None:
        """To the newest stage."""
        stage = self.draft.stages[-1]
        assert isinstance(stage, Affine)
        self.draft.stages[-1] = replace(stage, spread=stage.spread + spread, floor=stage.floor + floor)

    def _operand(self, x: Value, format: Format | None = None) -> Value:
        format, mode = format or self.floats.accumulate, self.floats.cast_mode
        if not isinstance(x, Variables):
            rounded = super()._operand(x, format)
            return rounded.hull(Interval.of(x)) if self.exact_too else rounded
        if not self.rounds or (x.formats is not None and all(map(format.holds, x.formats))):
            return x
        if mode == "stochastic":  # copies of one value may round apart
            return self._once(x.numbers[..., None], ONE, ZERO, format, mode)
        distinct, places = np.unique(x.numbers, return_inverse=True)
        y = self._once(distinct[:, None], ONE, ZERO, format, mode)
        return y.arrange(lambda numbers: numbers[places.reshape(x.shape)])

    def _factor(self, x: Value) -> Value:
        return self._operand(x, self.floats.format) if _varies(x) else super()._factor(x)

    def _step(self, result: Interval) -> Interval:
        return super()._step(result).hull(result.widen(0.0))

    def lift(self, values: object) -> Value:
        if not isinstance(values, Variables):
            return super().lift(values)
        return self._once(values.numbers[..., None], ONE, ZERO, self.floats.format, self.floats.cast_mode)

    def _summed(self, x: Indices, w: Interval, bias: Interval) -> Variables:
        """In any order, before the cast."""
        if not self.rounds:
            return self.draft.affine(x, w, bias)
        sums, terms = self.summation, x.shape[-1]
        growth, largest = sums.growth(terms), sums.format.largest
        if sums.aligned is None:
            y = self.draft.affine(x, w, bias, unit=sums.unit, limit=largest)
        else:
            # A tensor core errs by growth·Σ|w·x|, where a subnormal factor counts as the least normal number.
            # It may also cut x to tf32.
            y = self.draft.affine(x, w, bias, limit=min(largest, LARGEST) / 2)
            stage, normal = self.draft.stages[-1], 2.0**sums.aligned.emin
            assert isinstance(stage, Affine)
            size = np.maximum(np.abs(stage.weights) + stage.spread, normal)
            cuts = sums.aligned.precision > TF32.precision
            fixed = size.sum(1) * (growth * normal + cuts * TF32.smallest)
            spread = size * (growth + cuts * 2 * TF32.unit_roundoff)
            self._add_noise(spread, fixed + growth * (np.abs(stage.bias) + stage.floor))
        self._add_noise(floor=(2 * terms + 2) * sums.tiny * (1 + growth))  # underflow, as in `Summation`
        return replace(y, formats=frozenset([sums.format]))

    @quietly
    def dot(self, x: Value, w: Value, bias: Value | None = None) -> Value:
        if not _varies(x, w, bias):
            return super().dot(x, w, bias)
        if _varies(x) and _varies(w):
            raise _refusal("a product of two values that depend on the input")
        if bias is not None and self.floats.bias == "after":
            product, offset = self.dot(x, w), self._operand(bias)
            return self._added(product, offset, self.floats.output, self.floats.cast_mode)
        stacked = len(w.shape) > 2 and len(x.shape) > 1
        x = self._factor(x).arrange(lambda a: a[..., None, :])
        w = self._factor(w).arrange(lambda a: a[..., None, :, :] if stacked else a)
        x, w = (x, w) if _varies(x) else (w, x)
        bias = ZERO if bias is None else self._operand(bias)
        numbers = x.numbers if _varies(x) else self.draft.variables(x)
        if isinstance(bias, Variables):  # one more term
            shape = np.broadcast_shapes(numbers.shape, w.shape, (*bias.shape, 1))
            last = np.broadcast_to(bias.numbers[..., None], (*shape[:-1], 1))
            numbers, bias = np.concatenate([np.broadcast_to(numbers, shape), last], -1), ZERO
            w = w.map(lambda end: np.concatenate([end, np.ones((*end.shape[:-1], 1))], -1))
        return self.store(self._summed(numbers, w, bias))

    def sum(self, x: Value) -> Value:
        return self._summed(self._operand(x).numbers, ONE, ZERO) if _varies(x) else super().sum(x)

    def _added(self, a: Value, b: Value, format: Format, mode: str) -> Variables:
        a, b = (a, b) if _varies(a) else (b, a)
        if _varies(b):
            both = np.stack(np.broadcast_arrays(a.numbers, b.numbers), -1)
            return self._once(both, ONE, ZERO, format, mode)
        return self._once(a.numbers[..., None], ONE, b, format, mode)

    @quietly
    def add(self, a: Value, b: Value) -> Value:
        if not _varies(a, b):
            return super().add(a, b)
        a, b = map(self._operand, (a, b) if _varies(a) else (b, a))
        y = self._added(a, b, self.floats.accumulate, self.floats.rounding)
        if self.rounds and not _varies(b):  # BatchNorm kernels take (x − μ)·α + β as x·α + (β − μα)
            size, share = np.broadcast_to(b.magnitude, y.shape).ravel(), 2 * self._unit
            self._add_noise(share * (size[:, None] > 0), share * size)
        return y

    def negate(self, x: Value) -> Value:
        if not _varies(x):
            return super().negate(x)
        x = self._operand(x)
        return replace(self.draft.affine(x.numbers[..., None], MINUS_ONE), formats=x.formats)

    @quietly
    def multiply(self, a: Value, b: Value) -> Value:
        if not _varies(a, b):
            return super().multiply(a, b)
        a, b = map(self._operand, (a, b) if _varies(a) else (b, a))
        if _varies(b):
            raise _refusal("a product of two values that depend on the input")
        return self._scaled(a, b)

    def square(self, x: Value) -> Value:
        return self.multiply(x, x) if _varies(x) else super().square(x)

    @quietly
    def divide(self, a: Value, b: Value) -> Value:
        if _varies(b):
            raise _refusal("division by a value that depends on the input")
        if not _varies(a):
            return self._by_reciprocal(super().divide(a, b))
        reciprocal = self._by_reciprocal(interval.quotient(ONE, self._operand(b)).widen(0.0))
        return self._scaled(self._operand(a), reciprocal)

    def _by_reciprocal(self, quotient: Interval) -> Interval:
        """Kernels may divide by way of a rounded reciprocal, or reciprocal square root."""
        return quotient.widen(4 * self._unit, self.floats.accumulate.smallest) if self.rounds else quotient

    def power(self, base: Value, exponent: Value) -> Value:
        if _varies(base, exponent) or self.rounds:
            raise _refusal("a power")
        return super().power(base, exponent)

    @quietly
    def maximum(self, a: Value, b: Value) -> Value:
        """max(a, b) = b + relu(a − b), and no float takes those steps, so they have no noise."""
        if not _varies(a, b):
            return super().maximum(a, b)
        a, b = map(self._operand, (a, b) if _varies(a) else (b, a))
        if not _varies(b) and np.broadcast_shapes(a.shape, b.shape) == a.shape:
            if (b.upper == -np.inf).all():
                return a
            if not b.magnitude.any():
                return replace(self.draft.activation(a), formats=a.formats)
        first, second = np.broadcast_arrays(a.numbers, self.draft.variables(b))
        lead = self.draft.affine(np.stack([first, second], -1), Interval.of(np.array([1.0, -1.0])))
        y = self.draft.affine(np.stack([second, self.draft.activation(lead).numbers], -1), ONE)
        return replace(y, formats=self._formats([a, b]))

    @quietly
    def apply(self, function: str, x: Value) -> Value:
        x, record, floats = self._operand(x), function_named(function), self.floats
        if _varies(x):
            result = self.draft.activation(x, function, floats if self.rounds else None)
            return replace(result, formats=frozenset([floats.accumulate]))
        y = functions.image(record, x)
        error = functions.limit(record, x.magnitude, y.magnitude, floats.accumulate, self.summation.unit)
        return self._step(y.widen(0.0, error) if self.rounds else y)

    def argmax(self, x: Value) -> NDArray[np.int64]:
        if _varies(x):
            raise _refusal("a comparison of values that depend on the input")
        return super().argmax(x)

    def select(self, condition: NDArray[np.bool_], a: Value, b: Value) -> Value:
        return Arithmetic.select(self, condition, a, b) if _varies(a, b) else super().select(condition, a, b)

    @quietly
    def join(self, parts: Sequence[Value], axis: int) -> Value:
        if not _varies(*parts):
            return super().join(parts, axis)
        own = [self._operand(part) if _varies(part) else self._joinable(part) for part in parts]
        numbers = [x.numbers if isinstance(x, Variables) else self.draft.variables(x) for x in own]
        return Variables(np.concatenate(numbers, axis), self._formats([*own, *filter(_varies, parts)]))

    def _formats(self, values: Sequence[Value]) -> frozenset[Format] | None:
        """Of an element of any of these operands."""
        each = [v.formats if _varies(v) else frozenset([self.floats.accumulate]) for v in values]
        return None if None in each else frozenset().union(*each)
