"""`FloatBalls`: an arithmetic of float64 centres and radii, whose results hold the exact values.

It is fast, and good to some 40 bits on a shallow network. It calls no library's functions but `sqrt`, which
IEEE 754 has correctly rounded. Whatever it cannot enclose raises `Declined`.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from exact.arithmetic import Arithmetic, Doubles, Move, Value, reshape
from exact.functions import function_named
from exact.nets.operators.formulas import Formula
from exact.rational import Array, bounds
from exact.rational.enclosure import Bounds
from exact.rational.operations import whole_power

Radius: TypeAlias = Doubles | float

UNIT = 2.0**-53
SLACK = 1 + 2.0**-20
"""Covers the roundings in a radius itself: a few, and one for each of at most 2^28 terms."""
TINY = 2.0**-500
"""Covers all that underflows in one step. It is far above that, so that its products are normal numbers."""


class Declined(Exception):
    """These values take exact arithmetic: to be enclosed, or to tell whether they are defined at all."""


@dataclass(frozen=True, eq=False)
class FloatBall:
    """Each value lies within `radius` of `centre`. The radius has the centre's shape, or is the number 0."""

    centre: Doubles
    radius: Radius = 0.0

    @staticmethod
    def of(values: Value) -> "FloatBall":
        if isinstance(values, FloatBall):
            return values
        lower, upper = bounds(values)
        if lower is upper and lower.floats is not None:
            return FloatBall(lower.floats.astype(np.float64, copy=False))
        low, high = lower.round("float64", "down"), upper.round("float64", "up")
        return _rounded(low, high - low) if (low != high).any() else FloatBall(low)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.centre.shape)

    @property
    def is_exact(self) -> bool:
        return not isinstance(self.radius, np.ndarray)

    @property
    def radii(self) -> Doubles:
        return self.radius if isinstance(self.radius, np.ndarray) else np.broadcast_to(0.0, self.shape)

    def arrange(self, move: Move) -> "FloatBall":
        centre = np.asarray(move(self.centre))
        return FloatBall(centre) if self.is_exact else FloatBall(centre, np.asarray(move(self.radii)))

    def bounds(self) -> Bounds:
        reach = np.where(self.radii > 0, (self.radius + 2 * UNIT * abs(self.centre)) * SLACK, 0)
        centre = self.centre + 0.0  # an exact zero has no sign
        return Array(np.asarray(centre - reach)), Array(np.asarray(centre + reach))


def _rounded(centre: Doubles, radius: Radius) -> FloatBall:
    """The ball round a result that was rounded once, and whose operands' radii move it by this much."""
    size = np.abs(centre)
    total = np.asarray((radius + UNIT * size) * SLACK + TINY)
    if not total.max(initial=0) < 1 / TINY:  # which keeps every centre far from overflow too
        raise Declined
    return FloatBall(np.asarray(centre), total)


def _least(centre: Doubles, radius: Radius) -> Doubles:
    """The lower ends, to within one rounding, of values that must be positive."""
    ends = np.asarray(centre - radius * SLACK)
    if not ends.min(initial=1) > TINY:
        raise Declined
    return ends


def _plain_product(x: Doubles, w: Doubles) -> tuple[Doubles, Doubles]:
    """x·wᵀ and its error. Each term meets at most k roundings, and Σ|x·w| ≤ ‖x‖·‖w‖."""
    x_norms, w_norms = (np.sqrt(np.vecdot(rows, rows))[..., None] + TINY for rows in (x, w))
    return x @ w.mT, x_norms * (w_norms.mT * (x.shape[-1] * UNIT))


def _split_product(x: Doubles, w: Doubles) -> tuple[Doubles, Doubles]:
    """x·wᵀ and its error but for the last rounding. The products of the heads add up exactly."""
    terms = x.shape[-1]
    bits = (52 - terms.bit_length()) // 2
    (x_top, x_head, x_rest), (w_top, w_head, w_rest) = _split(x, bits), _split(w, bits)
    # The other products come to at most k·2^−bits of that of the tops, and meet k + 1 roundings.
    error = x_top * w_top.mT * (terms * 2.0**-bits * (terms + 1) * UNIT)
    return x_head @ w_head.mT + (x_head @ w_rest.mT + x_rest @ w.mT), error


def _split(rows: Doubles, bits: int) -> tuple[Doubles, Doubles, Doubles]:
    """For each row a power of two above it; and the row as whole multiples of 2^−bits of that, and a rest."""
    top = np.ldexp(1.0, np.frexp(np.abs(rows).max(-1, keepdims=True, initial=0))[1])
    shift = top * (1.5 * 2.0 ** (52 - bits))
    head = (rows + shift) - shift
    return top, head, rows - head


_SLOPES: dict[str, Callable[[FloatBall, Doubles], Radius]] = {
    "sqrt": lambda x, y: 0.5 / np.sqrt(_least(x.centre, x.radius)),
    "log": lambda x, y: 1 / _least(x.centre, x.radius),
    "exp": lambda x, y: y * np.where(x.radius < 2.0**-22, 1, np.inf),  # y grows by less than SLACK
    "erf": lambda x, y: 1.13,
    "gelu_tanh": lambda x, y: 1.13,
}
"""Bounds on |f′| over the ball x, given y = f(centre). Other functions go by their definitions."""


@dataclass(frozen=True)
class FloatBalls(Arithmetic):
    """Callers silence NumPy's warnings: whatever overflows is declined."""

    splits: bool = False
    """Whether a matrix product takes three times as long, for some ten bits more."""

    def lift(self, values: object) -> FloatBall:
        return FloatBall.of(values)

    def lower(self, x: Value) -> FloatBall:
        return FloatBall.of(x)

    def dot(self, x: Value, w: Value, bias: Value | None = None) -> FloatBall:
        a, b = FloatBall.of(x), FloatBall.of(w)
        if len(b.shape) == 2 and len(a.shape) != 2:  # one large product is faster than a stack of them
            *lead, terms = a.shape
            y = self.dot(reshape(a, (math.prod(lead), terms)), b)
            y = reshape(y, (*lead, b.shape[0]))
            return y if bias is None else self.add(y, bias)
        centre, radius = (_split_product if self.splits else _plain_product)(a.centre, b.centre)
        if not a.is_exact:
            radius = radius + a.radii @ (abs(b.centre) + b.radius).mT
        if not b.is_exact:
            radius = radius + abs(a.centre) @ b.radii.mT
        y = _rounded(centre, radius)
        return y if bias is None else self.add(y, bias)

    def sum(self, x: Value) -> FloatBall:
        a = FloatBall.of(x)
        return _rounded(a.centre.sum(-1), a.radii.sum(-1) + abs(a.centre).sum(-1) * (a.shape[-1] * UNIT))

    def add(self, a: Value, b: Value) -> FloatBall:
        a, b = FloatBall.of(a), FloatBall.of(b)
        return _rounded(a.centre + b.centre, a.radius + b.radius)

    def negate(self, x: Value) -> FloatBall:
        a = FloatBall.of(x)
        return FloatBall(np.asarray(-a.centre), a.radius)

    def multiply(self, a: Value, b: Value) -> FloatBall:
        a, b = FloatBall.of(a), FloatBall.of(b)
        return _rounded(a.centre * b.centre, a.radius * (abs(b.centre) + b.radius) + abs(a.centre) * b.radius)

    def divide(self, a: Value, b: Value) -> FloatBall:
        a, b = FloatBall.of(a), FloatBall.of(b)
        quotient = a.centre / b.centre
        return _rounded(quotient, (a.radius + abs(quotient) * b.radius) / _least(abs(b.centre), b.radius))

    def power(self, base: Value, exponent: Value) -> FloatBall:
        """To one small whole exponent."""
        given = FloatBall.of(exponent)
        if not given.is_exact or given.centre.size != 1 or (whole := given.centre.item()) not in range(1, 9):
            raise Declined
        shape = np.broadcast_shapes(base.shape, given.shape)
        spread = FloatBall.of(base).arrange(lambda c: np.broadcast_to(c, shape))
        return whole_power(spread, int(whole), self.multiply, self.square)

    def maximum(self, a: Value, b: Value) -> FloatBall:
        """Where one is certainly the greater it keeps its own radius, so that a ReLU's zero is exact."""
        a, b = FloatBall.of(a), FloatBall.of(b)
        lead, reach = a.centre - b.centre, (a.radius + b.radius) * SLACK
        radius = a.radius * (lead >= -reach)
        if not b.is_exact:
            radius = np.maximum(radius, b.radius * (lead <= reach))
        return FloatBall(np.asarray(np.maximum(a.centre, b.centre)), np.asarray(radius))

    def apply(self, function: str, x: Value) -> FloatBall:
        from exact.floats.functions import estimated

        a = FloatBall.of(x)
        if function not in _SLOPES:
            if (definition := function_named(function).definition) is None:
                raise Declined
            return FloatBall.of(definition(Formula(self, a)).value)
        y, error = (np.sqrt(a.centre), 0.0) if function == "sqrt" else estimated(function, a.centre)
        return _rounded(y, abs(y) * error + a.radius * _SLOPES[function](a, y))

    def argmax(self, x: Value) -> NDArray[np.int64]:
        a = FloatBall.of(x)
        best = a.centre.argmax(-1, keepdims=True)
        lead = np.take_along_axis(a.centre, best, -1) - a.centre
        reach = (np.take_along_axis(a.radii, best, -1) + a.radius) * SLACK
        if not ((lead > reach) | (reach == 0) | (np.arange(a.shape[-1]) == best)).all():
            raise Declined
        return np.asarray(best[..., 0], np.int64)

    def join(self, parts: Sequence[Value], axis: int) -> FloatBall:
        balls = [FloatBall.of(part) for part in parts]
        centre = np.concatenate([ball.centre for ball in balls], axis)
        return FloatBall(centre, np.concatenate([ball.radii for ball in balls], axis))
