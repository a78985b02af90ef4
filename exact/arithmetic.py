"""The protocol that gives a network its meaning. Operators are written once, against this."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from exact.errors import ExactError

Value: TypeAlias = Any
"""An N-dimensional array of some arithmetic: a NumPy array, or an object with `shape` and `arrange`."""

Doubles: TypeAlias = NDArray[np.float64]

Move: TypeAlias = Callable[[NDArray[Any]], NDArray[Any]]
"""Picks, repeats and reorders elements, and may pad with zeros. It never looks at their values."""


class Arithmetic(Protocol):
    """A way to compute with arrays. Elementwise methods broadcast as NumPy does.

    Every operand is one of the arithmetic's own values or a network's constant, as it is stored
    (usually an exact `Array`). Constants arrive unconverted so that a float recipe can round each one
    once, to the format that its role calls for. The defaults suit an arithmetic that never rounds.
    """

    @property
    def holds_infinities(self) -> bool:
        """Whether it takes float arrays with infinities and NaNs. If not, `ExtendedReals` adds them."""
        return False

    def typed(self, dtype: str) -> "Arithmetic":
        """The arithmetic for the steps that a model takes in this float type, which is not its main one."""
        return self

    @abstractmethod
    def lift(self, values: object) -> Value:
        """A network's input, from whatever `exact.array` takes."""

    def store(self, x: Value) -> Value:
        """An operator's result as the next one sees it: floats round to their output format here."""
        return x

    def cast_value(self, x: Value) -> Value:
        """A value of another dtype, stored as one of this arithmetic's."""
        return self.store(x)

    def lower(self, x: Value) -> Any:
        """A network's output, as `forward` returns it."""
        return x

    @abstractmethod
    def dot(self, x: Value, w: Value, bias: Value | None = None) -> Value:
        """out[..., j] = bias[..., j] + Σ_i x[..., i]·w[j, i], already stored.

        With a stack w[..., n, k], x is [..., m, k] and the leading axes broadcast as in `numpy.matmul`.
        """

    @abstractmethod
    def sum(self, x: Value) -> Value:
        """The sum over the last axis, which it removes."""

    @abstractmethod
    def add(self, a: Value, b: Value) -> Value: ...

    @abstractmethod
    def negate(self, x: Value) -> Value: ...

    @abstractmethod
    def multiply(self, a: Value, b: Value) -> Value: ...

    def square(self, x: Value) -> Value:
        """Unlike a product of two values, it is known not to be negative."""
        return self.multiply(x, x)

    @abstractmethod
    def divide(self, a: Value, b: Value) -> Value: ...

    @abstractmethod
    def power(self, base: Value, exponent: Value) -> Value: ...

    @abstractmethod
    def maximum(self, a: Value, b: Value) -> Value: ...

    @abstractmethod
    def apply(self, function: str, x: Value) -> Value:
        """The function of this name in `exact.functions`."""

    @abstractmethod
    def argmax(self, x: Value) -> NDArray[np.int64]:
        """The first index of the greatest value along the last axis."""

    def select(self, condition: NDArray[np.bool_], a: Value, b: Value) -> Value:
        """a where the condition holds, and b elsewhere."""
        pairs = side_by_side(self, a, b, condition.shape)
        return arrange(pairs, lambda c: np.where(condition, c[..., 0], c[..., 1]))

    @abstractmethod
    def join(self, parts: Sequence[Value], axis: int) -> Value:
        """Concatenation."""


def side_by_side(ar: Arithmetic, a: Value, b: Value, shape: Sequence[int] = ()) -> Value:
    """a and b, broadcast with each other and the shape, along a new last axis."""
    shape = np.broadcast_shapes(tuple(a.shape), tuple(b.shape), shape)
    return ar.join([arrange(v, lambda c: np.broadcast_to(c, shape)[..., None]) for v in (a, b)], len(shape))


def sign_of(ar: Arithmetic, a: Value, b: Value) -> NDArray[np.int64]:
    """The sign of a − b. Of two equals `argmax` takes the first, so 1 means that the second is greater."""
    pairs = side_by_side(ar, a, b)
    return np.asarray(ar.argmax(arrange(pairs, lambda c: c[..., ::-1])) - ar.argmax(pairs))


def arrange(x: Value, move: Move) -> Value:
    """Rearrange any value. Layout needs no arithmetic, so a constant stays exact through it."""
    return np.asarray(move(x), dtype=x.dtype) if isinstance(x, np.ndarray) else x.arrange(move)


def reshape(x: Value, shape: Sequence[int]) -> Value:
    return x if tuple(x.shape) == tuple(shape) else arrange(x, lambda a: a.reshape(shape))


def squeezed(shape: Sequence[int]) -> list[int]:
    """Without its axes of size 1."""
    return [size for size in shape if size != 1]


def place_of_greatest(values: NDArray[Any]) -> tuple[int, ...]:
    """The index of the first greatest element, in plain integers."""
    return tuple(map(int, np.unravel_index(values.argmax(), values.shape)))


def stack_of(x: Value, w: Value) -> tuple[int, ...]:
    """The leading axes of `dot` on two stacks of matrices."""
    try:
        return np.broadcast_shapes(x.shape[:-2], w.shape[:-2])
    except ValueError:
        raise ExactError(
            f"stacks of shape {x.shape} and {w.shape} do not broadcast; make them agree"
        ) from None
