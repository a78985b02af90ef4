"""The normalisations. A variance is taken in two passes, about the mean.

With a `stash_type`, all but the scale and the bias is worked out in that type. 0 is the operand's own.
"""

import math
from collections.abc import Sequence

from exact.arithmetic import Arithmetic, Value, arrange, reshape
from exact.errors import ExactError
from exact.nets.operators.discrete import carried, in_type
from exact.nets.operators.elementwise import ONE
from exact.nets.operators.formulas import minus
from exact.nets.operators.operands import (
    EPSILON,
    aligned,
    memo,
    padded,
    position,
    scalar,
    single,
    sliding,
    view,
)
from exact.nets.operators.reductions import average, kept
from exact.rational import Array, Rationals

MOMENTUM, LRN_ALPHA = single(0.9), single(1e-4)


def root(ar: Arithmetic, variance: Value, epsilon: float) -> Value:
    return ar.apply("sqrt", ar.add(variance, scalar(epsilon)))


def _moments(ar: Arithmetic, x: Value, axes: Sequence[int]) -> tuple[Value, Value, Value]:
    """The mean, x less the mean, and the variance, in two passes."""
    mean = kept(ar, average, x, axes)
    centred = minus(ar, x, mean)
    return mean, centred, kept(ar, average, ar.square(centred), axes)


def _by_channel(v: Value, x: Value) -> Value:
    if v.shape[1:] != (x.shape[2:3] or (1,)):
        raise ExactError(f"{v.shape[1:]} values do not suit the channels of {x.shape[1:]}; check the sizes")
    return view(v, (v.shape[0], *(1, v.shape[1], *[1] * len(x.shape))[: len(x.shape) - 1]))


def _scaled(ar: Arithmetic, x: Value, scale: Value, bias: Value | None = None) -> Value:
    y = ar.multiply(*aligned(x, scale))
    return ar.store(y if bias is None else ar.add(*aligned(y, bias)))


def _is_shared(ar: Arithmetic, scale: Value) -> bool:
    return type(ar) is Rationals and isinstance(scale, Array) and scale.shape[0] == 1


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
    scale = _by_channel(scale, x)

    def find_gain() -> tuple[Value, Value]:
        return scale, ar.divide(scale, root(ar, spread, epsilon))

    # Irrational roots are slow, so constants keep them. The entry holds `scale`, so its id stays its own.
    _, gain = memo(spread, (ar, id(scale), epsilon), find_gain) if _is_shared(ar, scale) else find_gain()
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
    stash_type: int = 0,
) -> tuple[Value, ...]:
    inner, axes = in_type(ar, stash_type), range(position(axis, len(x.shape)), len(x.shape))
    mean, centred, variance = _moments(inner, carried(x, ar, inner), axes)
    deviation = root(inner, variance, epsilon)
    y = _scaled(ar, carried(inner.divide(centred, deviation), inner, ar), scale, bias)
    if results == 1:
        return (y,)
    return (y, inner.store(mean), inner.store(inner.divide(ONE, deviation)))[:results]


def rms_norm(
    ar: Arithmetic, x: Value, scale: Value, *, axis: int = -1, epsilon: float = EPSILON, stash_type: int = 0
) -> Value:
    inner, axes = in_type(ar, stash_type), range(position(axis, len(x.shape)), len(x.shape))
    x = carried(x, ar, inner)
    y = inner.divide(x, root(inner, kept(inner, average, inner.square(x), axes), epsilon))
    return _scaled(ar, carried(y, inner, ar), scale)


def group_norm(
    ar: Arithmetic,
    x: Value,
    scale: Value,
    bias: Value,
    *,
    num_groups: int,
    epsilon: float = EPSILON,
    stash_type: int = 0,
) -> Value:
    if x.shape[2] % num_groups:
        raise ExactError(f"{x.shape[2]} channels do not make {num_groups} groups; check the sizes")
    groups = reshape(x, (*x.shape[:2], num_groups, math.prod(x.shape[2:]) // num_groups))
    inner = in_type(ar, stash_type)
    _, centred, variance = _moments(inner, carried(groups, ar, inner), [3])
    y = reshape(inner.divide(centred, root(inner, variance, epsilon)), x.shape)
    return _scaled(ar, carried(y, inner, ar), _by_channel(scale, x), _by_channel(bias, x))


def instance_norm(ar: Arithmetic, x: Value, scale: Value, bias: Value, *, epsilon: float = EPSILON) -> Value:
    return group_norm(ar, x, scale, bias, num_groups=x.shape[2], epsilon=epsilon)


def local_response_norm(
    ar: Arithmetic, x: Value, *, size: int, alpha: float = LRN_ALPHA, beta: float = 0.75, bias: float = 1.0
) -> Value:
    widths = [((size - 1) // 2, size // 2), *[(0, 0)] * (len(x.shape) - 3)]
    near = arrange(ar.square(x), lambda a: sliding(padded(a, widths), [size], [2]))
    level = ar.add(ar.multiply(average(ar, near), scalar(alpha)), scalar(bias))
    return ar.store(ar.divide(x, ar.power(level, scalar(beta))))
