"""Reductions, softmax and the normalisations, each as its definition reads."""

import math
from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np

from exact.arithmetic import Arithmetic, Value, arrange, reshape
from exact.errors import ExactError
from exact.nets.operators.elementwise import ONE, magnitude, minus
from exact.nets.operators.operands import (
    EPSILON,
    Integers,
    aligned,
    along,
    is_discrete,
    last,
    position,
    scalar,
    single,
    view,
)

Fold = Callable[[Arithmetic, Value], Value]
"""Removes the last axis."""

MOMENTUM = single(0.9)


def total(ar: Arithmetic, x: Value) -> Value:
    return ar.sum(x)


def average(ar: Arithmetic, x: Value) -> Value:
    return ar.divide(ar.sum(x), scalar(x.shape[-1]))


def squares(ar: Arithmetic, x: Value) -> Value:
    return ar.sum(ar.multiply(x, x))


def length(ar: Arithmetic, x: Value) -> Value:
    return ar.apply("sqrt", squares(ar, x))


def taxicab(ar: Arithmetic, x: Value) -> Value:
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
    while (n := x.shape[axis]) > 1:  # the halves share the middle element if n is odd
        x = ar.maximum(along(x, axis, slice(n - n // 2)), along(x, axis, slice(n // 2, n)))
    return reshape(x, x.shape[:-1])


def _kept(ar: Arithmetic, fold: Fold, x: Value, axes: Sequence[int]) -> Value:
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
        return ar.store(_kept(ar, fold, x, chosen) if keepdims else fold(ar, last(x, chosen)))

    return run


def pooling(fold: Fold) -> Callable[[Arithmetic, Value], Value]:
    return lambda ar, x: ar.store(_kept(ar, fold, x, range(3, len(x.shape))))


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


def _exponentials(ar: Arithmetic, x: Value, axis: int) -> tuple[Value, Value, Value]:
    """d = x − max x, eᵈ and Σeᵈ. The shift changes no exact result, and keeps floats from overflowing."""
    axes = [position(axis, len(x.shape))]
    shifted = minus(ar, x, _kept(ar, greatest, x, axes))
    powers = ar.apply("exp", shifted)
    return shifted, powers, _kept(ar, total, powers, axes)


def softmax(ar: Arithmetic, x: Value, *, axis: int = -1) -> Value:
    _, powers, whole = _exponentials(ar, x, axis)
    return ar.store(ar.divide(powers, whole))


def log_softmax(ar: Arithmetic, x: Value, *, axis: int = -1) -> Value:
    shifted, _, whole = _exponentials(ar, x, axis)
    return ar.store(minus(ar, shifted, ar.apply("log", whole)))


def root(ar: Arithmetic, variance: Value, epsilon: float) -> Value:
    return ar.apply("sqrt", ar.add(variance, scalar(epsilon)))


def _moments(ar: Arithmetic, x: Value, axes: Sequence[int]) -> tuple[Value, Value, Value]:
    """The mean, x less the mean, and the variance, in two passes."""
    mean = _kept(ar, average, x, axes)
    centred = minus(ar, x, mean)
    return mean, centred, _kept(ar, average, ar.multiply(centred, centred), axes)


def _by_channel(v: Value, x: Value) -> Value:
    if v.shape[1:] != (x.shape[2:3] or (1,)):
        raise ExactError(f"{v.shape[1:]} values do not suit the channels of {x.shape[1:]}; check the sizes")
    return view(v, (v.shape[0], *(1, v.shape[1], *[1] * len(x.shape))[: len(x.shape) - 1]))


def _scaled(ar: Arithmetic, x: Value, scale: Value, bias: Value | None = None) -> Value:
    y = ar.multiply(*aligned(x, scale))
    return ar.store(y if bias is None else ar.add(*aligned(y, bias)))


def batch_norm(
    ar: Arithmetic,
    x: Value,
    scale: Value,
    bias: Value,
    mean: Value,
    variance: Value,
    *,
    results: int,
    epsilon: float = EPSILON,
    momentum: float = MOMENTUM,
    training_mode: int = 0,
) -> tuple[Value, ...]:
    running = []
    if training_mode:
        seen, centred, spread = _moments(ar, x, [i for i in range(1, len(x.shape)) if i != 2])
        keep = scalar(momentum)
        for old, new in ((mean, seen), (variance, spread))[: results - 1]:
            update = ar.multiply(reshape(new, (new.shape[0], old.shape[1])), minus(ar, ONE, keep))
            running.append(ar.store(ar.add(ar.multiply(old, keep), update)))
    else:
        centred, spread = minus(ar, x, _by_channel(mean, x)), _by_channel(variance, x)
    gain = ar.divide(_by_channel(scale, x), root(ar, spread, epsilon))
    return _scaled(ar, centred, gain, _by_channel(bias, x)), *running


def layer_norm(
    ar: Arithmetic,
    x: Value,
    scale: Value,
    bias: Value | None = None,
    *,
    results: int,
    axis: int = -1,
    epsilon: float = EPSILON,
) -> tuple[Value, ...]:
    mean, centred, variance = _moments(ar, x, range(position(axis, len(x.shape)), len(x.shape)))
    deviation = root(ar, variance, epsilon)
    y = _scaled(ar, ar.divide(centred, deviation), scale, bias)
    return (y, ar.store(mean), ar.store(ar.divide(ONE, deviation)))[:results] if results > 1 else (y,)


def rms_norm(ar: Arithmetic, x: Value, scale: Value, *, axis: int = -1, epsilon: float = EPSILON) -> Value:
    square = _kept(ar, average, ar.multiply(x, x), range(position(axis, len(x.shape)), len(x.shape)))
    return _scaled(ar, ar.divide(x, root(ar, square, epsilon)), scale)


def group_norm(
    ar: Arithmetic, x: Value, scale: Value, bias: Value, *, num_groups: int, epsilon: float = EPSILON
) -> Value:
    if x.shape[2] % num_groups:
        raise ExactError(f"{x.shape[2]} channels do not make {num_groups} groups; check the sizes")
    groups = reshape(x, (*x.shape[:2], num_groups, math.prod(x.shape[2:]) // num_groups))
    _, centred, variance = _moments(ar, groups, [3])
    y = reshape(ar.divide(centred, root(ar, variance, epsilon)), x.shape)
    return _scaled(ar, y, _by_channel(scale, x), _by_channel(bias, x))


def instance_norm(ar: Arithmetic, x: Value, scale: Value, bias: Value, *, epsilon: float = EPSILON) -> Value:
    return group_norm(ar, x, scale, bias, num_groups=x.shape[2], epsilon=epsilon)
