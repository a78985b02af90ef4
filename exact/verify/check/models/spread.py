"""An arithmetic that gives each float64 value a low estimate of the variance of honest rounding errors.

Variances are to first order, in units of u², and in float32. One that underflows only makes a test stricter.
Only the accumulator rounds here: casts to narrower formats on the way are taken to be left out.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from exact.arithmetic import Arithmetic, Doubles, Move, Value
from exact.functions import function_named
from exact.verify.bounds.interval import rounded
from exact.verify.bounds.sums import contract

Singles: TypeAlias = NDArray[np.float32]

STEP = 0.16
"""Rounding v errs by 0.4·u·|v| or so."""
LIBRARY = 4.0
"""A library function errs by about 2·u. Its allowance is 64·u."""
FORMULA = 1.5
"""GELU's 1 + erf errs by about u, however small it is. Its allowance is 16·u."""
LONG = 16
"""From this many terms, the proved bound on a sum is wider than what `screen` lets through."""
LARGE = 2**22
NUDGE = 2.0**-20


@dataclass(frozen=True)
class Spread:
    value: Doubles
    variance: Singles | None = None
    """None for a value that is given."""

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.value.shape)

    def arrange(self, move: Move) -> "Spread":
        return Spread(np.asarray(move(self.value)), None if self.variance is None else move(self.variance))

    def specials(self) -> Doubles:
        """Its infinities and NaNs, with zero for each finite value."""
        return np.where(np.isfinite(self.value), 0.0, self.value)

    def filled(self) -> Singles:
        return np.zeros(self.shape, np.float32) if self.variance is None else self.variance


def _squares(values: Any) -> Any:
    return np.asarray(np.square(values, dtype=np.float32))


def _weightiest(x: Doubles, w: Doubles) -> tuple[Doubles, Doubles]:
    """The third of the terms that weigh most in the rows of x."""
    squares = _squares(x).reshape(-1, x.shape[-1])
    weights = np.nan_to_num(1 / squares.sum(1), posinf=0) @ squares
    kept = np.sort(np.argsort(-weights)[: len(weights) // 3])
    return x.take(kept, -1), w.take(kept, -1) if w.flags.c_contiguous else w.T[kept].T


def _rounded(value: Doubles, *carried: Any, own: Any = STEP) -> Spread:
    """With the variance of its own rounding, and that which each operand passes on."""
    variance = _squares(value)
    variance *= own
    for part in carried:
        if part is not None:
            variance += part
    return Spread(np.asarray(value), variance)


def _passed(x: Spread, slope: Any) -> Singles | None:
    return None if x.variance is None else x.variance * _squares(slope)


class Spreads(Arithmetic):
    def __init__(self, sampling: bool = False) -> None:
        """`sampling` sizes a large product's errors by a third of its terms, which gives less than all do."""
        self.sampling, self.sampled = sampling, False
        self.dtypes: set[str] = set()
        """The float types that steps have been taken in, other than the main one."""
        self.has_margin = False
        """Whether it has met a long sum or a library function, for which the full test has room to spare."""

    @property
    def holds_infinities(self) -> bool:
        return True

    def typed(self, dtype: str) -> "Spreads":
        self.dtypes.add(dtype)
        return self

    def lift(self, values: object) -> Spread:
        if isinstance(values, Spread):
            return values
        return Spread(rounded(values, "float64"))

    def dot(self, x: Value, w: Value, bias: Value | None = None) -> Spread:
        x, w = self.lift(x), self.lift(w)
        total, terms = contract(x.value, w.value), x.shape[-1]
        factors = x.value, w.value
        if self.sampling and len(w.shape) == 2 and total.size * terms > LARGE and terms >= 16 * LONG:
            factors, self.sampled = _weightiest(*factors), True
        variance = self._summed(contract(*map(_squares, factors)), total, terms, terms / 8)
        if x.variance is not None:
            variance += contract(x.variance, _squares(w.value))
        if w.variance is not None:
            variance += contract(_squares(x.value), w.variance)
        if bias is None:
            return Spread(total, variance)
        bias = self.lift(bias)
        return _rounded(total + bias.value, variance, bias.variance, _squares(bias.value) * (terms / 16))

    def sum(self, x: Value) -> Spread:
        x = self.lift(x)
        total, terms = np.asarray(x.value.sum(-1)), x.shape[-1]
        variance = self._summed(_squares(x.value).sum(-1), total, terms, terms / 32)
        return Spread(total, variance if x.variance is None else variance + x.variance.sum(-1))

    def prefix_sums(self, x: Value) -> Spread:
        x = self.lift(x)
        totals, terms = x.value.cumsum(-1), np.arange(1, x.shape[-1] + 1)
        variance = self._summed(_squares(x.value).cumsum(-1), totals, terms, terms / 32)
        return Spread(totals, variance if x.variance is None else variance + x.variance.cumsum(-1))

    def _summed(self, squares: Any, total: Doubles, terms: Any, factor: Any) -> Singles:
        """`HonestErrors` takes σ² to be at least u²·n/8·max(Σt², (Σt)²), and `factor` is at most n/8."""
        self.has_margin |= bool(np.any(terms >= LONG))
        variance: Singles = _squares(total)
        np.maximum(variance, squares, out=variance)
        variance *= np.where(terms >= LONG, factor, STEP).astype(np.float32)
        return variance

    def add(self, a: Value, b: Value) -> Spread:
        a, b = self.lift(a), self.lift(b)
        return _rounded(a.value + b.value, a.variance, b.variance)

    def negate(self, x: Value) -> Spread:
        x = self.lift(x)
        return Spread(np.asarray(-x.value), x.variance)

    def multiply(self, a: Value, b: Value) -> Spread:
        a, b = self.lift(a), self.lift(b)
        return _rounded(a.value * b.value, _passed(a, b.value), _passed(b, a.value))

    def divide(self, a: Value, b: Value) -> Spread:
        a, b = self.lift(a), self.lift(b)
        reciprocal = 1 / b.value
        through_b = _passed(b, reciprocal)  # as a share of the quotient's square, like its own rounding
        own = STEP if through_b is None else STEP + through_b
        return _rounded(a.value / b.value, _passed(a, reciprocal), own=own)

    def power(self, base: Value, exponent: Value) -> Spread:
        base, exponent = self.lift(base), self.lift(exponent)
        slope = exponent.value * base.value ** (exponent.value - 1)
        return _rounded(base.value**exponent.value, _passed(base, slope))

    def maximum(self, a: Value, b: Value) -> Spread:
        a, b = self.lift(a), self.lift(b)
        greater = np.asarray(np.maximum(a.value, b.value))  # which keeps a NaN
        return Spread(greater, self.select(a.value > b.value, a, b).variance)

    def greatest(self, x: Value) -> Spread:
        own = self.lift(x)
        places = own.value.argmax(-1)[..., None]
        return own.arrange(lambda a: np.take_along_axis(a, places, -1)[..., 0])

    def select(self, condition: NDArray[np.bool_], a: Value, b: Value) -> Spread:
        a, b = self.lift(a), self.lift(b)
        given = a.variance is None and b.variance is None
        variance = None if given else np.where(condition, a.filled(), b.filled())
        return Spread(np.where(condition, a.value, b.value), variance)

    def apply(self, function: str, x: Value) -> Spread:
        x, record = self.lift(x), function_named(function)
        y = np.asarray(record.float64(x.value))
        if record.whole:
            return Spread(y)
        carried = None
        if x.variance is not None:
            step = x.value * NUDGE
            slope = y if function == "exp" else (record.float64(x.value + step) - y) / step
            carried = np.fmax(x.variance * _squares(slope), 0)  # a masked score passes on ∞·0, which is none
        if record.allowance is None:
            return _rounded(y, carried)
        self.has_margin = True
        inner = record.intermediate and FORMULA * _squares(record.intermediate(x.value, y))
        return _rounded(y, carried, inner, own=LIBRARY)

    def argmax(self, x: Value) -> NDArray[np.int64]:
        return np.asarray(np.argmax(self.lift(x).value, -1), np.int64)

    def join(self, parts: Sequence[Value], axis: int) -> Spread:
        parts = list(map(self.lift, parts))
        exact = all(part.variance is None for part in parts)
        variance = None if exact else np.concatenate([part.filled() for part in parts], axis)
        return Spread(np.concatenate([part.value for part in parts], axis), variance)
