"""Writes updates into a copy of an array.

An element and all its updates, in their order, are the terms of one reduction, so bounds hold for atomic adds
in any order. Without a reduction, the last update of an element stays.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from exact.arithmetic import Arithmetic, Value, arrange, reshape
from exact.errors import ExactError
from exact.nets.operators import reductions
from exact.nets.operators.layout import gather_elements, gather_nd
from exact.nets.operators.operands import along, broadcast, is_blank, is_discrete, joined


def _mean(ar: Arithmetic, x: Value) -> Value:
    if is_discrete(x):  # rounded down, and the sum does not wrap
        return (x.astype(object).sum(-1) // x.shape[-1]).astype(x.dtype)
    return reductions.average(ar, x)


_FOLDS: dict[str, reductions.Fold] = {
    "none": lambda ar, x: along(x, 2, -1),
    "add": reductions.total,
    "mul": reductions.product,
    "max": reductions.greatest,
    "min": reductions.smallest,
    "mean": _mean,
}


def scatter_elements(
    ar: Arithmetic, x: Value, indices: Value, updates: Value, *, axis: int = 0, reduction: str = "none"
) -> Value:
    return _scattered(ar, x, gather_elements(ar, _numbered(x), indices, axis=axis), updates, reduction)


def scatter_nd(ar: Arithmetic, x: Value, indices: Value, updates: Value, *, reduction: str = "none") -> Value:
    return _scattered(ar, x, gather_nd(ar, _numbered(x), indices), updates, reduction)


def _numbered(x: Value) -> NDArray[np.int64]:
    """Each element's place in its sample. Gathering from these says where a scatter writes."""
    return np.arange(math.prod(x.shape[1:])).reshape(1, *x.shape[1:])


def _scattered(ar: Arithmetic, x: Value, targets: NDArray[Any], updates: Value, reduction: str) -> Value:
    if reduction not in _FOLDS:
        raise ExactError(f"reduction is {reduction!r}; choose from: {', '.join(_FOLDS)}")
    if targets.shape[1:] != tuple(updates.shape[1:]):
        raise ExactError(f"updates of shape {updates.shape[1:]} do not fill {targets.shape[1:]}; check them")
    (samples,) = np.broadcast_shapes(x.shape[:1], targets.shape[:1], updates.shape[:1])
    x, updates = (broadcast(v, (samples, *v.shape[1:])) for v in (x, updates))
    if is_blank(x):
        return x
    size = math.prod(x.shape)
    offsets = np.arange(samples)[:, None] * math.prod(x.shape[1:])
    written = (targets.reshape(len(targets), -1) + offsets).ravel()
    pool = joined(ar, [reshape(x, (1, size)), reshape(updates, (1, written.size))], 1)
    by_target = size + np.argsort(written, stable=True)
    counts = np.bincount(written, minlength=size)
    starts = np.cumsum(counts) - counts
    parts, source, filled = [along(pool, 1, slice(size))], np.arange(size), size
    for count in np.unique(counts[counts > 0]):  # the elements with as many updates are reduced together
        places = np.flatnonzero(counts == count)
        terms = np.column_stack([places, by_target[starts[places, None] + np.arange(count)]])
        parts.append(_FOLDS[reduction](ar, along(pool, 1, terms)))
        source[places] = filled + np.arange(len(places))
        filled += len(places)
    return ar.store(arrange(joined(ar, parts, 1), lambda a: a[0, source].reshape(x.shape)))
