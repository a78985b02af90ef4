"""The protocol that gives a network its meaning. Operators are written once, against this."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from exact.errors import ExactError

Value: TypeAlias = Any
"""An N-dimensional array of some arithmetic: a NumPy array, or an object with `shape` and `arrange`."""

Move: TypeAlias = Callable[[NDArray[Any]], NDArray[Any]]
"""Picks, repeats and reorders elements, and may pad with zeros. It never looks at their values."""

Function: TypeAlias = Literal["exp", "log", "sqrt", "erf", "tanh", "sigmoid", "gelu", "gelu_tanh"]


class Arithmetic(Protocol):
    """A way to compute with arrays. Elementwise methods broadcast as NumPy does.

    Every operand is one of the arithmetic's own values or a network's constant, as it is stored
    (usually an exact `Array`). Constants arrive unconverted so that a float recipe can round each one
    once, to the format that its role calls for.
    """

    def lift(self, values: object) -> Value:
        """A network's input, from whatever `exact.array` takes."""

    def store(self, x: Value) -> Value:
        """An operator's result as the next one sees it: floats round to their output format here."""

    def lower(self, x: Value) -> Any:
        """A network's output, as `forward` returns it."""

    def dot(self, x: Value, w: Value, bias: Value | None = None) -> Value:
        """out[..., j] = bias[..., j] + Σ_i x[..., i]·w[j, i], already stored.

        With a stack w[..., n, k], x is [..., m, k] and the leading axes broadcast as in `numpy.matmul`.
        """

    def sum(self, x: Value) -> Value:
        """The sum over the last axis, which it removes."""

    def add(self, a: Value, b: Value) -> Value: ...

    def negate(self, x: Value) -> Value: ...

    def multiply(self, a: Value, b: Value) -> Value: ...

    def divide(self, a: Value, b: Value) -> Value: ...

    def power(self, base: Value, exponent: Value) -> Value: ...

    def maximum(self, a: Value, b: Value) -> Value: ...

    def apply(self, function: Function, x: Value) -> Value: ...

    def argmax(self, x: Value) -> NDArray[np.int64]:
        """The first index of the greatest value along the last axis."""

    def join(self, parts: Sequence[Value], axis: int) -> Value:
        """Concatenation."""


def arrange(x: Value, move: Move) -> Value:
    """Rearrange any value. Layout needs no arithmetic, so a constant stays exact through it."""
    return np.asarray(move(x), dtype=x.dtype) if isinstance(x, np.ndarray) else x.arrange(move)


def reshape(x: Value, shape: Sequence[int]) -> Value:
    return x if tuple(x.shape) == tuple(shape) else arrange(x, lambda a: a.reshape(shape))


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
