"""Infinities, NaNs and undefined values, for the arithmetics that hold real numbers only.

Infinities follow IEEE 754's rules, so a mask of −∞ gives a softmax weights of exactly 0. A step with no real
value, such as a division by zero, is harmless until an output or a decision reads it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NoReturn, TypeAlias

import numpy as np
from numpy.typing import NDArray

from exact.arithmetic import Arithmetic, Move, Value, arrange, sign_of
from exact.errors import DomainError
from exact.functions import FUNCTIONS
from exact.rational import Array, array

Special: TypeAlias = NDArray[Any]
"""Floats: 0 where a value is finite, and otherwise its infinity or NaN."""


@dataclass(frozen=True, eq=False)
class Extended:
    finite: Value
    """Zero where `special` is not."""
    special: Special
    undefined: str = ""
    """Why a NaN here may stand for no value at all, rather than for IEEE 754's NaN."""

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.special.shape)

    def arrange(self, move: Move) -> Value:
        finite, special = arrange(self.finite, move), np.asarray(move(self.special))
        return Extended(finite, special, self.undefined) if special.any() else finite

    @cached_property
    def floats(self) -> NDArray[Any] | None:
        """The floats that a constant was made from, if it was."""
        floats = getattr(self.finite, "floats", None)
        return None if floats is None else np.where(self.special == 0, floats, self.special)

    def refuse(self, place: str) -> NoReturn:
        found = self.special[self.special != 0].flat[0]
        raise DomainError(
            self.undefined
            if self.undefined and np.isnan(self.special).any()
            else f"{place} holds {found}, which has no exact value; use finite numbers, or a float recipe"
        )


def extended(values: NDArray[Any], lift: Callable[[Any], Value] = array) -> Value:
    """Floats as `lift` makes them, with any infinities and NaNs kept beside the rest."""
    if (finite := np.isfinite(values)).all():
        return lift(values)
    zeros = np.zeros((), values.dtype)
    return Extended(lift(np.where(finite, values, zeros)), np.where(finite, zeros, values).astype(np.float32))


def as_floats(x: Value, arithmetic: Arithmetic) -> Value:
    """A constant as an arithmetic that `holds_infinities` takes it."""
    if not isinstance(x, Extended):
        return x
    return arithmetic.select(x.special == 0, x.finite, x.special) if x.floats is None else x.floats


def real_numbers(x: Value, place: str) -> Value:
    return x.refuse(place) if isinstance(x, Extended) else x


def special_of(x: Value) -> Special:
    return x.special if isinstance(x, Extended) else np.zeros(x.shape, np.float32)


def _finite(x: Value) -> Value:
    return x.finite if isinstance(x, Extended) else x


@dataclass(frozen=True)
class ExtendedReals(Arithmetic):
    """`inner` for the finite elements. `place` names the step, for one that has no value."""

    inner: Arithmetic
    place: str

    def _result(self, finite: Value, special: Special, *operands: Value, undefined: str = "") -> Value:
        if not special.any():
            return finite
        special = np.broadcast_to(special, finite.shape)
        reasons = [x.undefined for x in operands if isinstance(x, Extended) and np.isnan(x.special).any()]
        reason = next(filter(None, [*reasons, undefined and f"{self.place}: {undefined}"]), "")
        return Extended(
            self._patched(finite, special != 0, 0), special, reason if np.isnan(special).any() else ""
        )

    def _patched(self, x: Value, where: NDArray[np.bool_], number: float) -> Value:
        return self.inner.select(where, array(number), _finite(x)) if where.any() else _finite(x)

    def _signs(self, x: Value, where: NDArray[np.bool_]) -> Special:
        """The special values, and the signs of the finite ones. A sign that is not needed is not decided."""
        special = special_of(x)
        needed = where & (special == 0)
        signs = sign_of(self.inner, self._patched(x, ~needed, 1), array(0)) if needed.any() else 1
        return np.where(special == 0, signs, special)

    def _on_finite(self, step: Callable[[Value], Value], x: Value) -> Value:
        return replace(x, finite=step(x.finite)) if isinstance(x, Extended) else step(x)

    def lift(self, values: object) -> Value:
        return self._on_finite(self.inner.lift, values)

    def store(self, x: Value) -> Value:
        return self._on_finite(self.inner.store, x)

    def cast_value(self, x: Value) -> Value:
        return self._on_finite(self.inner.cast_value, x)

    def dot(self, x: Value, w: Value, bias: Value | None = None) -> Value:
        y = self.inner.dot(_finite(x), _finite(w))
        rows, columns = ((special_of(v) != 0).any(-1) for v in (x, w))
        spoiled = rows[..., None] | (columns[..., None, :] if columns.ndim > 1 else columns)
        infinite = any(np.isinf(special_of(v)).any() for v in (x, w))
        cause = "an infinity enters a matrix product, so there is no exact value; use finite numbers"
        y = self._result(y, np.where(spoiled, np.nan, 0), x, w, undefined=cause * infinite)
        return y if bias is None else self.add(y, bias)

    @np.errstate(invalid="ignore")
    def sum(self, x: Value) -> Value:
        return self._result(self.inner.sum(_finite(x)), np.asarray(special_of(x).sum(-1)), x)

    @np.errstate(invalid="ignore")
    def add(self, a: Value, b: Value) -> Value:
        return self._result(self.inner.add(_finite(a), _finite(b)), special_of(a) + special_of(b), a, b)

    def negate(self, x: Value) -> Value:
        return self._result(self.inner.negate(_finite(x)), 0 - special_of(x), x)

    @np.errstate(invalid="ignore")
    def multiply(self, a: Value, b: Value) -> Value:
        either = (special_of(a) != 0) | (special_of(b) != 0)
        signs = self._signs(a, np.isinf(special_of(b))) * self._signs(b, np.isinf(special_of(a)))
        special = np.where(either, signs, 0)
        return self._result(self.inner.multiply(_finite(a), _finite(b)), special, a, b)

    def square(self, x: Value) -> Value:
        return self._result(self.inner.square(_finite(x)), np.abs(special_of(x)), x)

    @np.errstate(invalid="ignore", divide="ignore")
    def divide(self, a: Value, b: Value) -> Value:
        above, below = special_of(a) != 0, special_of(b) != 0
        zero, cause = np.zeros(b.shape, bool), ""
        try:
            y = self.inner.divide(_finite(a), self._patched(b, below, 1))
        except DomainError as error:
            zero, cause = self._signs(b, ~below) == 0, str(error)
            y = self.inner.divide(_finite(a), self._patched(b, below | zero, 1))
        special = np.where(above | below, special_of(a) / self._signs(b, above), 0)  # x/∞ is 0
        return self._result(
            self._patched(y, below, 0), np.where(zero, np.nan, special), a, b, undefined=cause
        )

    def power(self, base: Value, exponent: Value) -> Value:
        outside = (special_of(base) != 0) | (special_of(exponent) != 0)
        cause = "a power of an infinity has no exact value; use finite numbers"
        try:
            y = self.inner.power(self._patched(base, outside, 1), _finite(exponent))
        except DomainError as error:
            signs, rising = self._signs(base, ~outside), self._signs(exponent, ~outside) >= 0
            whole = np.asarray(exponent) % 1 == 0 if isinstance(exponent, Array) else np.False_
            outside, cause = outside | (signs == 0) & ~rising | (signs < 0) & ~whole, str(error)
            y = self.inner.power(self._patched(base, outside, 1), _finite(exponent))
        return self._result(y, np.where(outside, np.nan, 0), base, exponent, undefined=cause)

    def maximum(self, a: Value, b: Value) -> Value:
        first = self.inner.select(special_of(a) == 0, _finite(a), _finite(b))
        second = self.inner.select(special_of(b) == 0, _finite(b), first)
        return self._result(self.inner.maximum(first, second), np.maximum(special_of(a), special_of(b)), a, b)

    @np.errstate(all="ignore")
    def apply(self, function: str, x: Value) -> Value:
        domain, special = FUNCTIONS[function].domain, special_of(x)
        inside = 0 if domain.lower < 0 else 1
        outside, cause = special != 0, ""
        limits = np.where(outside, FUNCTIONS[function].float64(special.astype(np.float64)), 0)
        if (irrational := np.isfinite(limits) & (limits != np.floor(limits))).any():
            limits[irrational] = np.nan
            cause = f"the {function} of an infinity is not held; use finite numbers"
        try:
            y = self.inner.apply(function, self._patched(x, outside, inside))
        except DomainError as error:
            for end, side in (domain.lower, 1), (domain.upper, -1):
                if np.isfinite(end):
                    signs = side * sign_of(self.inner, _finite(x), array(end))
                    beyond = (special == 0) & ((signs < 0) if domain.closed else (signs <= 0))
                    pole = np.where(signs == 0, FUNCTIONS[function].float64(np.array(float(end))), np.nan)
                    outside, limits = outside | beyond, np.where(beyond, pole, limits)  # log 0 is −∞
            y, cause = self.inner.apply(function, self._patched(x, outside, inside)), str(error)
        known = np.isfinite(limits)
        y = self.inner.select(outside, array(np.where(known, limits, 0)), y) if outside.any() else y
        return self._result(y, np.where(known, 0, limits), x, undefined=cause)

    def argmax(self, x: Value) -> NDArray[np.int64]:
        if not isinstance(x, Extended):
            return self.inner.argmax(x)
        if np.isnan(x.special).any():
            x.refuse("a value that is compared")
        first = x.special.argmax(-1, keepdims=True)
        settled = np.take_along_axis(x.special, first, -1) != 0  # by +∞, or because all are −∞
        # One less than some finite element loses, as −∞ does.
        loser = self.inner.add(arrange(x.finite, lambda a: np.take_along_axis(a, first, -1)), array(-1))
        rows = self._patched(self.inner.select(x.special == 0, x.finite, loser), settled, 0)
        return np.where(settled[..., 0], first[..., 0], self.inner.argmax(rows))

    def select(self, condition: NDArray[np.bool_], a: Value, b: Value) -> Value:
        special = np.where(condition, special_of(a), special_of(b))
        return self._result(self.inner.select(condition, _finite(a), _finite(b)), special, a, b)

    def join(self, parts: Sequence[Value], axis: int) -> Value:
        special = np.concatenate([special_of(part) for part in parts], axis)
        return self._result(self.inner.join([_finite(part) for part in parts], axis), special, *parts)
