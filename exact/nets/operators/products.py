"""Matrix products. Each is one call of `dot`, so a recipe's order applies to it whole."""

import numpy as np

from exact.arithmetic import Arithmetic, Value, arrange, reshape
from exact.errors import ExactError
from exact.nets.operators.operands import along, memo, ranked, scalar


def dense(ar: Arithmetic, x: Value, w: Value, bias: Value | None = None) -> Value:
    if len(x.shape) < 2 or x.shape[-1] != w.shape[-1]:
        raise ExactError(f"it takes {w.shape[-1]} inputs and gets shape {x.shape[1:]}; check the sizes")
    return ar.dot(x, w, bias)


def matmul(ar: Arithmetic, a: Value, b: Value) -> Value:
    if len(b.shape) == 2:
        y = _product(ar, a, reshape(b, (b.shape[0], 1, b.shape[1])))
        return reshape(y, y.shape[:-1])
    return _product(ar, a, _swapped(b))


def gemm(
    ar: Arithmetic,
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    a = _swapped(a) if transA and len(a.shape) > 2 else a
    w = b if transB else _swapped(b)
    if c is None or beta == 0:
        c = None
    else:
        c = ranked(c if beta == 1 else ar.multiply(c, scalar(beta)), len(a.shape))
    if alpha == 1:
        return _product(ar, a, w, c)
    y = ar.multiply(_product(ar, a, w), scalar(alpha))
    return ar.store(y if c is None else ar.add(y, c))


def _swapped(x: Value) -> Value:
    if len(x.shape) < 3:
        raise ExactError(f"a factor has shape {x.shape[1:]}, which is no matrix; export the model again")
    return memo(x, "swapped", lambda: arrange(x, lambda a: a.swapaxes(-1, -2)))


def _product(ar: Arithmetic, x: Value, w: Value, bias: Value | None = None) -> Value:
    """x·wᵀ + bias, for operands that all have a sample axis."""
    if len(x.shape) < 2 or x.shape[-1] != w.shape[-1]:
        raise ExactError(f"it sums {w.shape[-1]} terms and gets shape {x.shape[1:]}; check the sizes")
    if len(x.shape) == 2:
        y = _product(ar, ranked(x, 3), w, None if bias is None else ranked(bias, 3))
        return reshape(y, (*y.shape[:-2], y.shape[-1]))
    ndim = max(len(x.shape), len(w.shape))
    x, w = ranked(x, ndim), ranked(w, ndim)
    if bias is not None:
        shape = np.broadcast_shapes((*x.shape[:-1], w.shape[-2]), (w.shape[0], *[1] * (ndim - 1)), bias.shape)
        x = x if x.shape[0] == shape[0] else along(x, 0, np.zeros(shape[0], int))
        bias = arrange(bias, lambda a: np.broadcast_to(a, (*a.shape[:-1], shape[-1])))
    if all(size == 1 for size in w.shape[:-2]):
        stack = w
        w = memo(stack, "matrix", lambda: reshape(stack, stack.shape[-2:]))
    return ar.dot(x, w, bias)
