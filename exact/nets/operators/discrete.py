"""Shapes, indices, truth values and labels. They are NumPy arrays, the same under every arithmetic."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from exact.arithmetic import Arithmetic, Function, Value, arrange
from exact.errors import ExactError
from exact.nets.operators.operands import (
    aligned,
    broadcast,
    holdable,
    is_blank,
    is_discrete,
    joined,
    known,
    scalar,
)
from exact.rational import array

DISCRETE_TYPES = {
    2: "uint8", 3: "int8", 4: "uint16", 5: "int16", 6: "int32", 7: "int64",
    9: "bool", 12: "uint32", 13: "uint64",
}  # fmt: skip
REAL_TYPES = {1: "float32", 10: "float16", 11: "float64", 16: "bfloat16"}
"""By their numbers in ONNX."""


def _like(x: Value, model: NDArray[Any]) -> Value:
    if is_discrete(x) or is_blank(x):
        return np.ones(x.shape, model.dtype) if is_blank(x) else x
    if (known(x) % 1).any():
        raise ExactError("integers meet a fraction; cast them to a float type first")
    return known(x).astype(model.dtype)


class Whole:
    """The arithmetic of an operator whose first operand is discrete: ONNX's, where division truncates."""

    def lift(self, values: object) -> Value:
        return np.asarray(values)

    def store(self, x: Value) -> Value:
        return x

    lower = store

    def dot(self, x: Value, w: Value, bias: Value | None = None) -> Value:
        y = x @ _like(w, x).swapaxes(-1, -2)
        return y if bias is None else self.add(y, bias)

    def sum(self, x: Value) -> Value:
        return x.sum(-1, dtype=x.dtype)

    def add(self, a: Value, b: Value) -> Value:
        return a + _like(b, a)

    def negate(self, x: Value) -> Value:
        return -x

    def multiply(self, a: Value, b: Value) -> Value:
        return a * _like(b, a)

    def divide(self, a: Value, b: Value) -> Value:
        if not (b := _like(b, a)).all():
            raise ExactError("an integer is divided by zero; check the input")
        return (a - np.fmod(a, b)) // b

    def power(self, base: Value, exponent: Value) -> Value:
        return base ** _like(exponent, base).astype(base.dtype)

    def maximum(self, a: Value, b: Value) -> Value:
        return np.maximum(a, _like(b, a))

    def apply(self, function: Function, x: Value) -> Value:
        raise ExactError(f"{function} is applied to integers; cast them to a float type first")

    def argmax(self, x: Value) -> NDArray[np.int64]:
        return np.asarray(x.argmax(-1), np.int64)

    def join(self, parts: Sequence[Value], axis: int) -> Value:
        return np.concatenate(parts, axis)


WHOLE = Whole()


def shape(ar: Arithmetic, x: Value, *, start: int = 0, end: int | None = None) -> Value:
    return np.array([x.shape[1:][start:end]], np.int64)


def size(ar: Arithmetic, x: Value) -> Value:
    return np.array([math.prod(x.shape[1:])], np.int64)


def range_(ar: Arithmetic, start: Value, limit: Value, delta: Value) -> Value:
    first, end, step = (known(v).item() for v in (start, limit, delta))
    (count,) = holdable([max(math.ceil((end - first) / step), 0)])
    if is_discrete(start):
        return (np.arange(count) * int(step) + int(first)).astype(start.dtype)[None]
    return array(np.arange(count)[None]) * array(step) + array(first)


def _converted(ar: Arithmetic, x: Value, dtype: Any) -> Value:
    """A dtype of None stands for the reals: a cast between float types changes no value."""
    if dtype is None:
        return array(x.astype(np.uint8) if x.dtype == bool else x) if is_discrete(x) else x
    if is_discrete(x):
        return x.astype(dtype)
    if np.dtype(dtype) == bool:
        return ~equal(ar, x, arrange(scalar(0), np.ravel))
    return np.zeros(x.shape, dtype) if is_blank(x) else known(x).astype(dtype)


def cast(ar: Arithmetic, x: Value, *, to: int) -> Value:
    return _converted(ar, x, None if to in REAL_TYPES else DISCRETE_TYPES[to])


def cast_like(ar: Arithmetic, x: Value, model: Value) -> Value:
    return _converted(ar, x, model.dtype if is_discrete(model) else None)


def _pairs(ar: Arithmetic, a: Value, b: Value, shape: Sequence[int] = ()) -> Value:
    """a and b side by side, along a new last axis."""
    a, b = aligned(a, b)
    shape = np.broadcast_shapes(a.shape, b.shape, shape)
    holdable(shape[1:])
    parts = [arrange(broadcast(v, shape), lambda c: c[..., None]) for v in (a, b)]
    return joined(ar, parts, len(shape))


def comparing(relation: np.ufunc) -> Callable[[Arithmetic, Value, Value], Value]:
    def run(ar: Arithmetic, a: Value, b: Value) -> Value:
        pairs = _pairs(ar, a, b)
        if isinstance(pairs, np.ndarray) and not is_blank(pairs):
            return relation(pairs[..., 0], pairs[..., 1]).astype(bool)
        # argmax takes the first of two equals, so it gives 1 exactly where the second is greater
        return relation(ar.argmax(arrange(pairs, lambda c: c[..., ::-1])), ar.argmax(pairs))

    return run


equal = comparing(np.equal)


def combining(rule: np.ufunc) -> Callable[[Arithmetic, Value, Value], Value]:
    return lambda ar, a, b: rule(*aligned(a, b))


def not_(ar: Arithmetic, x: Value) -> Value:
    return np.logical_not(x)


def is_nan(ar: Arithmetic, x: Value) -> Value:
    return x != x if isinstance(x, np.ndarray) and not is_blank(x) else np.zeros(x.shape, bool)


def where(ar: Arithmetic, condition: Value, yes: Value, no: Value) -> Value:
    condition, yes, no = aligned(condition, yes, no)
    pairs = _pairs(ar, no, yes, condition.shape)
    return ar.store(arrange(pairs, lambda c: np.where(condition, c[..., 1], c[..., 0])))


def to_whole(on_floats: np.ufunc, on_fractions: Callable[[Any], int]) -> Callable[[Arithmetic, Value], Value]:
    def run(ar: Arithmetic, x: Value) -> Value:
        if is_blank(x):
            return x
        floats = isinstance(x, np.ndarray) and x.dtype != object
        return ar.store(on_floats(x) if floats else array(np.frompyfunc(on_fractions, 1, 1)(known(x))))

    return run


def mod(ar: Arithmetic, a: Value, b: Value, *, fmod: int = 0) -> Value:
    a, b = aligned(a, b)
    if is_blank(a) or is_blank(b):
        return ar.add(a, b)
    if all(isinstance(v, np.ndarray) and v.dtype != object for v in (a, b)):
        if is_discrete(b) and not b.all():
            raise ExactError("an integer is divided by zero; check the input")
        with np.errstate(invalid="ignore", divide="ignore"):
            rest = (np.fmod if fmod else np.mod)(a, b)
        return ar.store(rest)
    a, b = known(a), known(b)
    return ar.store(array(np.sign(a) * (abs(a) % abs(b)) if fmod else a % b))
