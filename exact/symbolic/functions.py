"""NumPy's functions with their meanings over the reals, where arrays of objects would branch or round."""

import math
import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import NDArray

from exact.functions import FUNCTIONS
from exact.symbolic.field import Field
from exact.symbolic.reals import Condition, Real, add, divide, maximum, multiply, power, real


def minimum(a: Real, b: Real) -> Real:
    return -maximum(-a, -b)


def truth(x: Real) -> Any:
    return x if isinstance(x, Condition) else x != 0


def select(test: Real, a: Real, b: Real) -> Any:
    if isinstance(a, Condition) and isinstance(b, Condition):
        return truth(test) & a | ~truth(test) & b
    return b + truth(test).gate(a - b)


LOGICAL: dict[str, Callable[..., Any]] = {
    "multiply": multiply,
    "logical_and": lambda a, b: truth(a) & truth(b),
    "logical_or": lambda a, b: truth(a) | truth(b),
    "logical_not": lambda x: ~truth(x),
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "invert": operator.invert,
    "equal": operator.eq,
    "not_equal": operator.ne,
    "isfinite": lambda x: real(x.field, True),
    "isinf": lambda x: real(x.field, False),
    "isnan": lambda x: real(x.field, False),
}
"""These mean the same on booleans as on 0 and 1. NumPy gives the others meanings of their own there."""

ELEMENTWISE: dict[str, Callable[..., Any]] = {
    **LOGICAL,
    **{name: operator.methodcaller("apply", name) for name in FUNCTIONS},
    "add": add,
    "subtract": operator.sub,
    "divide": divide,
    "power": power,
    "float_power": power,
    "negative": operator.neg,
    "positive": operator.pos,
    "conjugate": operator.pos,
    "absolute": abs,
    "fabs": abs,
    "maximum": maximum,
    "fmax": maximum,
    "minimum": minimum,
    "fmin": minimum,
    "square": lambda x: x * x,
    "reciprocal": lambda x: 1 / x,
    "sign": lambda x: +(x > 0) - (x < 0),
    "hypot": lambda a, b: (a * a + b * b).apply("sqrt"),
    "logaddexp": lambda a, b: (a.apply("exp") + b.apply("exp")).apply("log"),
    "expit": operator.methodcaller("apply", "sigmoid"),
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
}
"""By the name of the ufunc (NumPy's or SciPy's), or of the arithmetic protocol's function."""

FOLDS: dict[str, Callable[[Field, Sequence[Real]], Real]] = {
    "add": lambda field, xs: Real(field, field.total([x.value for x in xs])),
    "multiply": lambda field, xs: reduce(multiply, xs, real(field, 1)),
    "maximum": lambda _, xs: reduce(maximum, xs),
    "minimum": lambda _, xs: reduce(minimum, xs),
    "logical_and": lambda field, xs: reduce(LOGICAL["logical_and"], xs, real(field, True)),
    "logical_or": lambda field, xs: reduce(LOGICAL["logical_or"], xs, real(field, False)),
}


def fold(field: Field, name: str, a: NDArray[Any], axis: Any = 0, keepdims: bool = False) -> NDArray[Any]:
    """`ufunc.reduce`."""
    axes = normalize_axis_tuple(tuple(range(a.ndim)) if axis is None else axis, a.ndim)
    moved = np.moveaxis(a, axes, range(-len(axes), 0))
    out = np.empty(moved.shape[: a.ndim - len(axes)], object)
    for index in np.ndindex(out.shape):
        out[index] = FOLDS[name](field, [real(field, x) for x in moved[(*index, ...)].flat])
    return np.expand_dims(out, axes) if keepdims else out


def matmul(field: Field, a: NDArray[Any], b: NDArray[Any]) -> NDArray[Any]:
    """One sum for each entry, so that the work grows with the number of products and not with its square."""
    if not a.ndim or not b.ndim or a.shape[-1] != b.shape[max(-2, -b.ndim)]:
        raise ValueError(f"matmul: shapes {a.shape} and {b.shape} do not fit")
    if all(any(isinstance(x, Condition | bool) for x in side.flat) for side in (a, b)):
        field.stuck("multiplies two matrices of comparisons; use astype(float)")
    values = np.frompyfunc(lambda x: real(field, x).value, 1, 1)
    rows, columns = np.atleast_2d(values(a)), values(b[None] if b.ndim == 1 else b.swapaxes(-1, -2))
    rows, columns = np.broadcast_arrays(rows[..., None, :], columns[..., None, :, :])
    out = np.empty(rows.shape[:-1], object)
    for index in np.ndindex(out.shape):
        out[index] = Real(field, field.total(list(map(field.multiply, rows[index], columns[index]))))
    return out.squeeze((-2,) * (a.ndim == 1) + (-1,) * (b.ndim == 1))


def _reduction(ufunc: np.ufunc) -> Callable[..., Any]:
    def function(a: Any, axis: Any = None, *, out: Any = None, **options: Any) -> Any:
        if out is not None:
            a.field.stuck("reduces with out=; assign the result")
        return ufunc.reduce(a, axis=axis, **options)

    return function


_sum = _reduction(np.add)


def mean(a: Any, axis: Any = None, *, ddof: int = 0, **options: Any) -> Any:
    count = a.size if axis is None else math.prod(a.shape[i] for i in normalize_axis_tuple(axis, a.ndim))
    return _sum(a, axis, **options) / max(count - ddof, 0)


def var(a: Any, axis: Any = None, **options: Any) -> Any:
    return mean((a - mean(a, axis, keepdims=True)) ** 2, axis, **options)


def norm(a: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    of_vectors = isinstance(axis, int) or a.ndim == 1
    if ord == 1 and of_vectors:
        return _sum(abs(a), axis, keepdims=keepdims)
    if ord not in (None, 2 if of_vectors else "fro"):
        a.field.stuck(f"takes a norm of order {ord}; write it with sums")
    return np.sqrt(_sum(a * a, axis, keepdims=keepdims))


def clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    limits = ((a_min, -math.inf), (min, -math.inf), (a_max, math.inf), (max, math.inf))
    for limit, end in limits:
        if limit is not None and not (isinstance(limit, float) and limit == end):
            a = np.maximum(a, limit) if end < 0 else np.minimum(a, limit)
    return +a


COMPOSED: dict[str, Callable[..., Any]] = {
    "sum": _sum,
    "prod": _reduction(np.multiply),
    "max": _reduction(np.maximum),
    "amax": _reduction(np.maximum),
    "min": _reduction(np.minimum),
    "amin": _reduction(np.minimum),
    "all": _reduction(np.logical_and),
    "any": _reduction(np.logical_or),
    "mean": mean,
    "var": var,
    "std": lambda *args, **options: np.sqrt(var(*args, **options)),
    "norm": norm,
    "clip": clip,
}
"""Functions and methods that are written with ufuncs."""
