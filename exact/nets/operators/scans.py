"""Cumulative sums and products.

Each prefix is a sum of its own, so a recipe's order applies to it, and bounds hold for every scan.
"""

from collections.abc import Callable
from itertools import accumulate

import numpy as np

from exact.arithmetic import Arithmetic, Value, arrange
from exact.floats import Floats
from exact.nets.operators.operands import Integers, along, broadcast, is_blank, is_discrete, joined, position
from exact.rational import Rationals, array

Scan = Callable[[Arithmetic, Value], Value]
"""Runs along the last axis, which is not empty."""


def _part(x: Value, start: int, stop: int) -> Value:
    return along(x, len(x.shape) - 1, slice(start, stop))


def _running(ar: Arithmetic, step: Callable[[Value, Value], Value], x: Value) -> Value:
    terms = (_part(x, i, i + 1) for i in range(x.shape[-1]))
    return joined(ar, list(accumulate(terms, step)), len(x.shape) - 1)


def sums(ar: Arithmetic, x: Value) -> Value:
    axis, count = len(x.shape) - 1, x.shape[-1]
    if is_discrete(x):
        return x.cumsum(-1, dtype=x.dtype)
    if at_once := getattr(ar, "prefix_sums", None):
        return at_once(x)
    if isinstance(ar, Floats) and ar.order.text == "sequential":  # each prefix continues the one before
        return _running(ar, ar.add, x)
    if isinstance(ar, Rationals):  # the order changes nothing, so each round doubles the terms in a sum
        for reach in (2**i for i in range((count - 1).bit_length())):
            later = ar.add(_part(x, 0, count - reach), _part(x, reach, count))
            x = ar.join([_part(x, 0, reach), later], axis)
        return x
    return joined(ar, [along(ar.sum(_part(x, 0, i + 1)), axis, None) for i in range(count)], axis)


def products(ar: Arithmetic, x: Value) -> Value:
    return x.cumprod(-1, dtype=x.dtype) if is_discrete(x) else _running(ar, ar.multiply, x)


def cumulative(scan: Scan, neutral: int) -> Callable[..., Value]:
    def run(ar: Arithmetic, x: Value, axis: Integers, *, exclusive: int = 0, reverse: int = 0) -> Value:
        place, step = position(axis.item(), len(x.shape)), -1 if reverse else 1
        if is_blank(x) or not x.shape[place]:
            return x
        y = scan(ar, arrange(x, lambda a: np.moveaxis(a, place, -1)[..., ::step]))
        if exclusive:
            start = np.array(neutral, x.dtype) if is_discrete(x) else array(neutral)
            y = joined(ar, [broadcast(start, (*y.shape[:-1], 1)), _part(y, 0, -1)], len(y.shape) - 1)
        return ar.store(arrange(y, lambda a: np.moveaxis(a[..., ::step], -1, place)))

    return run
