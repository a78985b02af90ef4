"""Shapes, indices, truth values and labels. They are NumPy arrays, the same under every arithmetic."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from exact.arithmetic import Arithmetic, Value, arrange, side_by_side, sign_of
from exact.errors import ExactError, UndecidedError
from exact.functions import FUNCTIONS
from exact.nets.infinities import Extended
from exact.nets.operators.formulas import Formula
from exact.nets.operators.operands import aligned, holdable, is_blank, is_discrete, known, scalar
from exact.rational import Array, array
from exact.rational.reading import is_float
from exact.threads import spans

DISCRETE_TYPES = {
    2: "uint8", 3: "int8", 4: "uint16", 5: "int16", 6: "int32", 7: "int64",
    9: "bool", 12: "uint32", 13: "uint64",
}  # fmt: skip
WORKING_TYPES = {1: "float32", 10: "float16", 11: "float64", 16: "bfloat16"}
"""By their numbers in ONNX, which computes in these floats, and only stores the narrower ones."""
REAL_TYPES = WORKING_TYPES | {
    17: "float8_e4m3fn", 18: "float8_e4m3fnuz", 19: "float8_e5m2", 20: "float8_e5m2fnuz", 23: "float4_e2m1fn",
}  # fmt: skip
TYPE_NUMBERS = {name: number for number, name in {**REAL_TYPES, **DISCRETE_TYPES}.items()}


def _like(x: Value, model: NDArray[Any]) -> Value:
    if is_discrete(x) or is_blank(x):
        return np.ones(x.shape, model.dtype) if is_blank(x) else x
    if np.any(known(x) % 1):
        raise ExactError("integers meet a fraction; cast them to a float type first")
    return known(x).astype(model.dtype)


def _integer_product(x: NDArray[Any], w: NDArray[Any]) -> NDArray[Any]:
    """By BLAS where no partial sum can pass 2^53, so that float64 rounds nothing. It wraps as x @ w does."""
    if x.dtype.kind not in "iu" or w.ndim < 2 or not x.size or not w.size:
        return np.asarray(x @ w)
    largest = [max(-int(v.min()), int(v.max())) for v in (x, w)]
    if math.prod(largest) * x.shape[-1] > 2**53:
        return np.asarray(x @ w)
    wide, columns = x.astype(np.float64), spans(w.shape[-1], max(2**20 // w.shape[-2], 1))
    tiles = [(wide @ w[..., tile].astype(np.float64)).astype(np.int64) for tile in columns]
    return np.concatenate(tiles, -1).astype(np.result_type(x, w))


class Whole(Arithmetic):
    """The arithmetic of an operator whose first operand is discrete: ONNX's, where division truncates."""

    def lift(self, values: object) -> Value:
        return np.asarray(values)

    def dot(self, x: Value, w: Value, bias: Value | None = None) -> Value:
        y = _integer_product(x, _like(w, x).swapaxes(-1, -2))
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

    def apply(self, function: str, x: Value) -> Value:
        if FUNCTIONS[function].whole:
            return x
        raise ExactError(f"{function} is applied to integers; cast them to a float type first")

    def argmax(self, x: Value) -> NDArray[np.int64]:
        return np.asarray(x.argmax(-1), np.int64)

    def select(self, condition: NDArray[np.bool_], a: Value, b: Value) -> Value:
        model = a if is_discrete(a) else b
        return np.where(condition, _like(a, model), _like(b, model))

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
    """A dtype of None stands for a float type, which is the arithmetic's own."""
    if dtype is None:
        return ar.cast_value(array(x.astype(np.uint8) if x.dtype == bool else x) if is_discrete(x) else x)
    if is_discrete(x):
        return x.astype(dtype)
    if np.dtype(dtype) == bool:
        return ~equal(ar, x, arrange(scalar(0), np.ravel))
    if is_blank(x):
        return np.zeros(x.shape, dtype)
    if np.dtype(dtype) in (np.int32, np.int64) and (lowest := _is_minus_infinity(x)).any():
        # C leaves this open, and all hardware gives the least integer
        return np.where(lowest, np.iinfo(dtype).min, _converted(ar, ar.select(lowest, scalar(0), x), dtype))
    return _integers(x if isinstance(x, np.ndarray) else ar.apply("trunc", x), dtype)


def _integers(x: Value, dtype: Any) -> NDArray[Any]:
    """Cut toward zero. Fractions are needed only for large values, and to refuse those out of range."""
    x = x.settled() if hasattr(x, "settled") else x
    floats = x.round("float64") if isinstance(x, Array) else x  # an exact array is whole already
    if isinstance(floats, np.ndarray) and is_float(floats.dtype):
        floats, limits = floats.astype(np.float64), np.iinfo(dtype)
        if ((max(limits.min, 1 - 2**53) <= floats) & (floats <= min(limits.max, 2**53 - 1))).all():
            return floats.astype(dtype)
    return known(x).astype(dtype)


def _is_minus_infinity(x: Value) -> NDArray[np.bool_]:
    floats = x.special if isinstance(x, Extended) else x.specials() if hasattr(x, "specials") else x
    return np.asarray(isinstance(floats, np.ndarray) and is_float(floats.dtype) and floats == -np.inf)


def in_type(ar: Arithmetic, number: int) -> Arithmetic:
    """The arithmetic for the part of an operator that an attribute gives a float type. 0 gives it none."""
    return ar.typed(WORKING_TYPES[number]) if number else ar


def carried(x: Value, source: Arithmetic, target: Arithmetic) -> Value:
    """A value that one part of an operator hands to another."""
    return x if source is target else target.cast_value(source.store(x))


def cast(ar: Arithmetic, x: Value, *, to: int, optional: int = 0) -> Value:
    """`optional` marks a widening that the model did not ask for, and that a kernel may leave out."""
    return _converted(ar, x, None if to in REAL_TYPES else DISCRETE_TYPES[to])


def cast_like(ar: Arithmetic, x: Value, model: Value) -> Value:
    return _converted(ar, x, model.dtype if is_discrete(model) else None)


def comparing(relation: np.ufunc) -> Callable[[Arithmetic, Value, Value], Value]:
    def run(ar: Arithmetic, a: Value, b: Value) -> Value:
        a, b = aligned(a, b)
        holdable(np.broadcast_shapes(a.shape, b.shape)[1:])
        if is_discrete(a):
            return relation(a, _like(b, a))
        pairs = side_by_side(ar, a, b)
        if isinstance(pairs, np.ndarray) and not is_blank(pairs):
            return relation(pairs[..., 0], pairs[..., 1]).astype(bool)
        if not isinstance(pairs, Extended) or pairs.undefined:
            return relation(sign_of(ar, a, b), 0)
        nan = np.asarray(np.isnan(pairs.special).any(-1))  # unordered, so every relation is false
        return relation(sign_of(ar, ar.select(nan, scalar(0), a), ar.select(nan, scalar(1), b)), 0) & ~nan

    return run


equal = comparing(np.equal)


def combining(rule: np.ufunc) -> Callable[[Arithmetic, Value, Value], Value]:
    return lambda ar, a, b: rule(*aligned(a, b))


def not_(ar: Arithmetic, x: Value) -> Value:
    return np.logical_not(x)


def is_nan(ar: Arithmetic, x: Value) -> Value:
    if isinstance(x, Extended):
        return x.refuse("a value that is tested") if x.undefined else np.isnan(x.special)
    x = x.specials() if hasattr(x, "specials") else x
    return x != x if isinstance(x, np.ndarray) and not is_blank(x) else np.zeros(x.shape, bool)


def where(ar: Arithmetic, condition: Value, yes: Value, no: Value) -> Value:
    condition, yes, no = aligned(condition, yes, no)
    holdable(np.broadcast_shapes(condition.shape, yes.shape, no.shape)[1:])
    return ar.store(ar.select(condition, yes, no))


def mod(ar: Arithmetic, a: Value, b: Value, *, fmod: int = 0) -> Value:
    """The remainder has the sign of b, or with `fmod` that of a."""
    a, b = aligned(a, b)
    if is_discrete(a):
        if not (b := _like(b, a)).all():
            raise ExactError("an integer is divided by zero; check the input")
        return (np.fmod if fmod else np.mod)(a, b)
    pairs = side_by_side(ar, a, b)
    if isinstance(pairs, np.ndarray) and is_float(pairs.dtype):
        a, b = np.moveaxis(pairs, -1, 0)
        with np.errstate(invalid="ignore", divide="ignore"):
            rest = np.fmod(a, b)  # it never rounds
        if fmod:
            return ar.store(rest)
        turned = ar.select(np.signbit(rest) != np.signbit(b), ar.add(rest, b), rest)
        return ar.store(ar.select(rest == 0, np.copysign(rest, b), turned))
    if hasattr(pairs, "settled"):  # the formula below would round where a kernel does not
        a, b = np.moveaxis(known(pairs), -1, 0)
        if b.all():
            return ar.store(array(np.sign(a) * (abs(a) % abs(b)) if fmod else a % b))
        raise UndecidedError("a divisor is zero, so the remainder has no bound; avoid this input")
    x, y = Formula(ar, a), Formula(ar, b)
    return ar.store((x - y * (x / y).apply("trunc" if fmod else "floor")).value)
