"""Reductions and softmax, each as its definition reads."""

from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np

from exact.arithmetic import Arithmetic, Value, arrange, reshape
from exact.errors import ExactError
from exact.nets.operators.elementwise import ONE, ZERO
from exact.nets.operators.formulas import magnitude, minus
from exact.nets.operators.logic import surely_infinite
from exact.nets.operators.operands import Integers, along, is_discrete, last, position, scalar
from exact.rational import Enclosure

Fold = Callable[[Arithmetic, Value], Value]
"""Removes the last axis."""


def total(ar: Arithmetic, x: Value) -> Value:
    return ar.sum(x)


def average(ar: Arithmetic, x: Value) -> Value:
    if is_discrete(x):  # truncated, and the sum does not wrap
        sums = np.asarray(x.astype(object).sum(-1), object)
        return np.asarray(np.sign(sums) * (abs(sums) // x.shape[-1])).astype(x.dtype)
    if own := getattr(ar, "average", None):  # its last axis stands for one of another length
        return own(x)
    return ar.divide(ar.sum(x), scalar(x.shape[-1]))


def squares(ar: Arithmetic, x: Value) -> Value:
    return ar.sum(ar.square(x))


def l2_norm(ar: Arithmetic, x: Value) -> Value:
    return ar.apply("sqrt", squares(ar, x))


def l1_norm(ar: Arithmetic, x: Value) -> Value:
    return ar.sum(magnitude(ar, x))


def product(ar: Arithmetic, x: Value) -> Value:
    if is_discrete(x):
        return x.prod(-1, dtype=x.dtype)
    factors = [along(x, len(x.shape) - 1, i) for i in range(x.shape[-1])]
    return reduce(ar.multiply, factors) if factors else ar.add(ar.sum(x), ONE)


def greatest(ar: Arithmetic, x: Value) -> Value:
    axis = len(x.shape) - 1
    if not x.shape[axis] and isinstance(x, np.ndarray) and x.dtype != object:
        lowest = np.iinfo(x.dtype).min if x.dtype.kind in "iu" else 0 if x.dtype == bool else -np.inf
        return np.full(x.shape[:-1], lowest, x.dtype)
    if not x.shape[axis]:
        raise ExactError("an empty axis has no greatest value; give a larger input")
    if at_once := getattr(ar, "greatest", None):
        return at_once(x)
    while (n := x.shape[axis]) > 1:  # the halves share the middle element if n is odd
        x = ar.maximum(along(x, axis, slice(n - n // 2)), along(x, axis, slice(n // 2, n)))
    return reshape(x, x.shape[:-1])


def smallest(ar: Arithmetic, x: Value) -> Value:
    return ~greatest(ar, ~x) if is_discrete(x) else ar.negate(greatest(ar, ar.negate(x)))


def log_sum_exp(ar: Arithmetic, x: Value) -> Value:
    """max x + log Σ exp(x − max x), which cannot overflow."""
    top = greatest(ar, x)
    if not x.shape[-1]:
        return top
    endless = surely_infinite(ar, top)
    shifted = minus(ar, x, along(top, len(top.shape), None))
    shifted = ar.select(endless[..., None], ZERO, shifted) if endless.any() else shifted
    return ar.add(top, ar.apply("log", ar.sum(ar.apply("exp", shifted))))


def kept(ar: Arithmetic, fold: Fold, x: Value, axes: Sequence[int]) -> Value:
    """Folded over the axes, which stay with size 1."""
    return reshape(fold(ar, last(x, axes)), [1 if i in axes else size for i, size in enumerate(x.shape)])


def reducing(fold: Fold) -> Callable[..., Value]:
    def run(
        ar: Arithmetic,
        x: Value,
        axes: Integers | None = None,
        *,
        keepdims: int = 1,
        noop_with_empty_axes: int = 0,
    ) -> Value:
        chosen = sorted({position(axis, len(x.shape)) for axis in (() if axes is None else axes.ravel())})
        if not chosen and not noop_with_empty_axes:
            chosen = list(range(1, len(x.shape)))
        return ar.store(kept(ar, fold, x, chosen) if keepdims else fold(ar, last(x, chosen)))

    return run


def pooling(fold: Fold) -> Callable[[Arithmetic, Value], Value]:
    return lambda ar, x: ar.store(kept(ar, fold, x, range(3, len(x.shape))))


def argmax(
    ar: Arithmetic, x: Value, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
) -> Value:
    axis = position(axis, len(x.shape))
    rows = last(x, [axis])
    if select_last_index:
        found = x.shape[axis] - 1 - ar.argmax(arrange(rows, lambda a: a[..., ::-1]))
    else:
        found = ar.argmax(rows)
    return np.expand_dims(found, axis) if keepdims else found


def argmin(
    ar: Arithmetic, x: Value, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
) -> Value:
    turned = ~x if is_discrete(x) else ar.negate(x)
    return argmax(ar, turned, axis=axis, keepdims=keepdims, select_last_index=select_last_index)


def _shifted(ar: Arithmetic, x: Value, axis: int) -> Value:
    """x − max x. The shift changes no exact result, and keeps floats from overflowing."""
    return x if getattr(ar, "cannot_overflow", False) else minus(ar, x, kept(ar, greatest, x, [axis]))


def shares(ar: Arithmetic, powers: Value, axis: int) -> Value:
    """Each power over their sum along the axis."""
    found = ar.divide(powers, kept(ar, total, powers, [axis]))
    if isinstance(powers, Enclosure):  # a power among zeros has a share of exactly 1, which p/p only encloses
        present = powers.upper.sign() != 0
        if (lone := present & (present.sum(axis, keepdims=True) == 1)).any():
            return ar.select(lone, ONE, found)
    return found


def softmax(ar: Arithmetic, x: Value, *, axis: int = -1) -> Value:
    axis = position(axis, len(x.shape))
    return ar.store(shares(ar, ar.apply("exp", _shifted(ar, x, axis)), axis))


def log_softmax(ar: Arithmetic, x: Value, *, axis: int = -1) -> Value:
    axis = position(axis, len(x.shape))
    shifted = _shifted(ar, x, axis)
    return ar.store(minus(ar, shifted, ar.apply("log", kept(ar, total, ar.apply("exp", shifted), [axis]))))
