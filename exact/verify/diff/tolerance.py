"""Coefficients that carry a bound on how far a fold in floats can stray from them.

A coefficient is a sum of products of stored constants. `size` is the sum of their magnitudes, so that
cancellation does not shrink the bound. `error` covers the roundings of constants, products and functions.
The additions are counted apart: in any order, n of them cost at most ((1 + u)ⁿ − 1)·(size + error).
For a sum of many products that worst case says little, and `spread` narrows it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from exact.arithmetic import Doubles, Move, Value, arrange
from exact.formats import Format, round_floats
from exact.rational import Array, Enclosure, Rationals, array, bounds, rationals
from exact.verify.diff.spread import SAFETY, Spread
from exact.verify.diff.storage import working
from exact.verify.diff.weight_origins import NOWHERE, WeightOrigins
from exact.verify.equivalence.indices import Ints, Unsupported
from exact.verify.equivalence.tape import IN_FLOAT64

FINE = Rationals(128)
MARGIN = 1 + 2.0**-10
"""Covers this module's own roundings, and a cast that goes through a wider format."""


@dataclass(frozen=True, eq=False)
class Tracked:
    value: Value
    """float64 where that is far finer than the format, and otherwise exact but for roots and quotients."""
    size: Doubles
    error: Doubles
    origin: Ints
    additions: int = 0
    base: Value | None = None
    """The stored weights that a branch, such as a LoRA update, was added to."""
    spread: Spread | None = None
    """Once it is a sum of several terms."""

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.size.shape)

    def arrange(self, move: Move) -> "Tracked":
        value, size, origin = (arrange(x, move) for x in (self.value, self.size, self.origin))
        error = arrange(self.error, move) if _any(self.error) else _zeros(size.shape)
        base = None if self.base is None else arrange(self.base, move)
        spread = self.spread and self.spread.arrange(move)
        return Tracked(value, size, error, origin, self.additions, base, spread)


def approximately(value: Value) -> Doubles:
    return np.asarray(value.round("float64") if isinstance(value, Array) else value)


def _rows_by_rows(a: Doubles, b: Doubles) -> Doubles:
    return a @ np.matrix_transpose(b)


def _zeros(shape: tuple[int, ...]) -> Doubles:
    """They take no memory."""
    return np.broadcast_to(0.0, shape)


def _any(error: Doubles) -> bool:
    return bool(error.any() if any(error.strides) else error.size and error.flat[0])


class Tolerances:
    """The steps that `NormalForms` takes on coefficients, for a fold whose results are stored in `format`."""

    def __init__(self, format: Format, numbering: WeightOrigins, long_sums: bool) -> None:
        self.format, self.numbering = format, numbering
        self.working = working(format)
        self.u, self.tiny = self.working.unit_roundoff, self.working.smallest
        self.exact = format.precision > 32
        self.summing = min(self.u, 2.0**-24) * long_sums
        """The unit roundoff of each term of a matrix product."""

    def bound(self, x: Tracked) -> Doubles:
        """On |computed − x|, for any order of the additions."""
        error = x.spread.narrowed(self._settled(x)) if x.spread else self._settled(x)
        if self.working != self.format:
            largest = np.abs(approximately(x.value)) + error
            error = error + self.format.unit_roundoff * largest + self.format.smallest
        return error * MARGIN

    def lift(self, values: object) -> Tracked:
        if isinstance(values, Enclosure):
            values.refine(128)
        exact = bounds(values)[0]
        floats = exact.round("float64")
        size, error = np.abs(floats), _zeros(floats.shape)
        if exact.floats is None or not self.working.holds(Format.of(exact.stored or exact.floats.dtype)):
            held = round_floats(floats, self.working).astype(np.float64) == floats
            if isinstance(values, Enclosure) or (exact.floats is None and not np.isfinite(floats).all()):
                held = np.zeros_like(held)
            elif exact.floats is None:
                held &= exact == floats
            error = np.where(held, 0, self.u * size + self.tiny)
        value = exact if self.exact else floats
        return Tracked(value, np.asarray(size), error, np.zeros(floats.shape, np.int64))

    def add(self, a: Tracked, b: Tracked, larger: int | None = None) -> Tracked:
        """For two matrices, `larger` says which is the base. The other is an update that is merged in."""
        has_a, has_b = ((x.origin != NOWHERE) | (x.size > 0) for x in (a, b))
        both = has_a & has_b
        origin, base = np.where(has_a, a.origin, b.origin), None
        if rounds := bool(both.any()):
            origin = np.where(both, self.numbering.derive(both.shape, a.origin, b.origin), origin)
        if larger is not None:
            major = (a, b)[larger]
            plain = rounds and all(tensor.stored for tensor in self.numbering.tensors(major.origin))
            base = major.value if plain and major.origin.any() else major.base
        error = a.error + b.error if _any(a.error) or _any(b.error) else _zeros(both.shape)
        value, spread = a.value + b.value, None
        if rounds or a.spread or b.spread:
            spread = self.spread(a).plus(self.spread(b))
            spread = spread.rounded(approximately(value), SAFETY * self.u * both, 0) if rounds else spread
        additions = a.additions + b.additions + rounds
        return Tracked(value, a.size + b.size, error, origin, additions, base, spread)

    def multiply(self, a: Tracked, b: Tracked) -> Tracked:
        shape = np.broadcast_shapes(a.shape, b.shape)
        ones = [self._is_one(x) for x in (a, b)]
        for x, other in ((a, ones[1]), (b, ones[0])):
            if other.all():
                return x.arrange(lambda v: np.broadcast_to(v, shape))
        size, error = self._inherited(np.multiply, a, b)
        rounds = ~(self._free(a) | self._free(b) | (size == 0))
        error = error + np.where(rounds, self.u * (size + error) + self.tiny, 0)
        origin = self.numbering.derive(shape, a.origin, b.origin)
        if ones[0].any() or ones[1].any():
            origin = np.where(ones[1], a.origin, np.where(ones[0], b.origin, origin))
        value, spread = a.value * b.value, None
        if a.spread or b.spread:
            spread = self.spread(a).times(self.spread(b), np.multiply)
            spread = spread.rounded(approximately(value), SAFETY * self.u * rounds, self.tiny)
        return Tracked(value, size, error, origin, a.additions + b.additions, spread=spread)

    def divide(self, a: Tracked, b: Tracked) -> Tracked:
        """Allows for a reciprocal that is rounded before it multiplies."""
        inverse = self.lift(self._short(rationals.divide(1, b.value)))
        size, doubt = inverse.size, self._settled(b) * inverse.size
        error = np.where(doubt < 1, size * doubt / (1 - doubt), np.inf)
        error = error + np.where(self._free(b), 0, self.u * (size + error) + self.tiny)
        origin = self.numbering.derive(b.shape, b.origin) if b.origin.any() else inverse.origin
        return self.multiply(a, Tracked(inverse.value, size, error, origin))

    def dot(self, x: Tracked, w: Tracked) -> Tracked:
        """Sums in any order, in float32 or a finer format, and then one rounding to the format."""
        size, error = self._inherited(_rows_by_rows, x, w)
        terms = x.shape[-1]
        growth = np.expm1(terms * np.log1p(self.summing) + np.log1p(self.u))
        error = error + growth * (size + error) + terms * self.tiny * (size > 0)
        value = x.value @ arrange(w.value, np.matrix_transpose)
        spread = self.spread(x).times(self.spread(w), _rows_by_rows)
        sums = max(terms, SAFETY * terms**0.5) * self.summing  # partial sums may all err one way
        spread = spread.rounded(approximately(value), SAFETY * self.u + sums, terms**0.5 * self.tiny)
        origin = self.numbering.derive(size.shape, w.origin, x.origin)
        return Tracked(value, size, error, origin, x.additions + w.additions, spread=spread)

    def power(self, base: Tracked, exponent: Tracked) -> Tracked:
        shape = np.broadcast_shapes(base.shape, exponent.shape)
        base = base.arrange(lambda a: np.broadcast_to(a, shape))
        result = FINE.power(base.value, exponent.value)
        return self._through(base, result, lambda v: v ** approximately(exponent.value))

    def apply(self, function: str, x: Tracked) -> Tracked:
        return self._through(x, FINE.apply(function, x.value), IN_FLOAT64[function])

    def maximum(self, a: Tracked, b: Tracked) -> Tracked:
        y = self.lift(rationals.maximum(a.value, b.value))
        error = np.maximum(self._settled(a), self._settled(b))
        return replace(y, error=error, origin=self.numbering.derive(y.shape, a.origin, b.origin))

    def argmax(self, x: Tracked) -> Any:
        return rationals.argmax(x.value)

    def join(self, parts: Sequence[Tracked], axis: int) -> Tracked:
        join: Any = rationals.join if self.exact else np.concatenate
        fields = zip(*((part.size, part.error, part.origin) for part in parts), strict=True)
        size, error, origin = (np.concatenate(field, axis) for field in fields)
        bases = [part.value if part.base is None else part.base for part in parts]
        base = join(bases, axis) if any(part.base is not None for part in parts) else None
        additions = max(part.additions for part in parts)
        spread = None
        if any(part.spread for part in parts):
            spread = Spread.joined([self.spread(part) for part in parts], axis)
        value = join([part.value for part in parts], axis)
        return Tracked(value, size, error, origin, additions, base, spread)

    def spread(self, x: Tracked) -> Spread:
        return x.spread or Spread.of(x.size, x.error, self.u)

    def _settled(self, x: Tracked) -> Doubles:
        if not x.additions:
            return x.error
        return np.asarray(x.error + np.expm1(x.additions * np.log1p(self.u)) * (x.size + x.error))

    def _free(self, x: Tracked) -> Any:
        """Where multiplying by x rounds nothing: it is an operator's own power of two."""
        if x.origin.min(initial=1) != NOWHERE:
            return np.False_
        return (x.origin == NOWHERE) & (x.error == 0) & (np.frexp(x.size)[0] == 0.5)

    def _is_one(self, x: Tracked) -> Any:
        if x.origin.size and x.origin.all():  # stored weights, which need not be read
            return np.False_
        return self._free(x) & (approximately(x.value) == 1)

    def _inherited(
        self, product: Callable[[Doubles, Doubles], Doubles], a: Tracked, b: Tracked
    ) -> tuple[Doubles, Doubles]:
        """The size of a product, and the error that it inherits: (s + e)(t + f) − st = e·(t + f) + s·f."""
        size = np.asarray(product(a.size, b.size))
        error = product(a.error, b.size + b.error) if _any(a.error) else _zeros(size.shape)
        return size, np.asarray(error + product(a.size, b.error)) if _any(b.error) else error

    def _through(self, x: Tracked, result: Value, function: Callable[[Doubles], Doubles]) -> Tracked:
        """A function's value, allowed one ulp, with the error that its steeper side passes on."""
        y, at, doubt = self.lift(bounds(result)[0]), approximately(x.value), self._settled(x)
        step = np.maximum(doubt, 1e-6 * np.abs(at))
        rise = np.fmax(*(np.abs(function(at + side * step) - function(at)) for side in (1, -1)))
        error = np.where(doubt > 0, rise * doubt / step, 0)
        if not np.isfinite(error).all():
            raise Unsupported("rounding can take a constant out of a function's domain")
        error = error + 2 * self.u * (y.size + error) + self.tiny
        return replace(y, error=np.asarray(error), origin=self.numbering.derive(y.shape, x.origin))

    @staticmethod
    def _short(x: Value) -> Array:
        """To 106 bits, so that products with it stay on the fast path."""
        head = array(x.round("float64"))
        return array(head + (x - head).round("float64"))
